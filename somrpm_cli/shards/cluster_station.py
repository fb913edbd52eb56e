"""What one job keeps on one worker: open scenes, the function of a pass, and training shards."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import psutil

from somrpm_cli.arrays import Array
from somrpm_cli.config.schema import Config
from somrpm_cli.errors import ResourceError
from somrpm_cli.runtime import Resources
from somrpm_cli.scratch import Scratch, unmap_scratch_pages
from somrpm_cli.shards.backend import Backend
from somrpm_cli.shards.cluster_agent import MEMORY_SHARE, Forgotten
from somrpm_cli.shards.cluster_files import Recipe, Stamps, check_stamps, stamp
from somrpm_cli.shards.corpus import Block, Corpus, Feed
from somrpm_cli.shards.loading import Extent, shelve
from somrpm_cli.shards.local import LocalPixels, Room
from somrpm_cli.shards.memory import MIB, Budget, MemoryPlan, plan_memory
from somrpm_cli.shards.scene import Scene
from somrpm_cli.shards.shelves import Shelves
from somrpm_cli.som.search.planner import Planner
from somrpm_cli.threads import map_in_order

TRIM_EVERY_SECONDS = 0.002  # cached pages are mapped at tens of gigabytes a second


@dataclass(frozen=True)
class Share:
    """Some blocks of a corpus."""

    blocks: Sequence[Block]
    recipes: dict[int, Recipe]  # of their scenes
    config: Config


def _while_wanted(
    wanted: Callable[[], bool], function: Callable[[Scene, Block], Any], scene: Scene, block: Block
) -> Any:
    if not wanted():  # the client has gone
        raise Forgotten
    return function(scene, block)


@dataclass(frozen=True)
class _WatchedCorpus(Corpus):
    wanted: Callable[[], bool]

    def _results(self, function: Callable[[Scene, Block], Any]) -> Iterator[Any]:
        return super()._results(partial(_while_wanted, self.wanted, function))


@dataclass(frozen=True)
class _WatchedBackend(Backend):
    wanted: Callable[[], bool]

    def corpus(self, scenes: Sequence[Scene], plan: MemoryPlan) -> Corpus:
        return _WatchedCorpus(scenes, plan.threads, self.wanted)


class Station:
    def __init__(self, address: str, resources: Resources, wanted: Callable[[], bool]) -> None:
        self.address, self._resources, self._wanted = address, resources, wanted
        self._decoded, self._spill = Scratch(), Scratch()
        self._scenes: dict[Recipe, Scene] = {}
        self._function: Callable[..., Any] | None = None
        self._start_training: Callable[[Array], LocalPixels] | None = None
        self._pixels: LocalPixels | None = None

    @contextmanager
    def trimming(self) -> Iterator[None]:
        """Dask counts mapped pages as memory, and would kill a worker for reading its spill."""
        finished, process = threading.Event(), psutil.Process()

        def watch() -> None:
            while not finished.wait(TRIM_EVERY_SECONDS):
                if process.memory_info().rss > self._resources.memory:
                    unmap_scratch_pages()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def function(self, pickled: bytes | None) -> Callable[..., Any]:
        """Return the function of the current pass, which is sent only when it has changed."""
        if pickled is not None:
            self._function = pickle.loads(pickled)
        if self._function is None:
            raise Forgotten
        return self._function

    def map_blocks(self, pickled: bytes | None, share: Share) -> list[Any]:
        function = self.function(pickled)
        return list(self._results(function, share, self._plan(share)))

    def work_on_cube(
        self, pickled: bytes | None, cube: Path, folder: Path, seen: Stamps, beacon: Path
    ) -> Any:
        work = self.function(pickled)
        check_stamps(seen, self.address)
        if stamp(beacon) is None:
            raise ResourceError(
                f"worker {self.address} cannot see the folder above {folder}. "
                "Write to a file system that every worker mounts at that path."
            )
        return work(_WatchedBackend(self._wanted), self._resources, cube, folder)

    def load(self, share: Share, feed: Feed, planner: Planner, neurons: int) -> Extent:
        self.unload()
        plan = self._plan(share)
        budget = Budget(plan.spare, self._spill)
        shelves = Shelves(budget, (block.number for block in share.blocks))
        loaded = self._results(partial(shelve, feed, planner.storage, shelves), share, plan)
        extent = reduce(add, loaded)
        shards, room = shelves.shards(plan.threads), Room(plan.threads, budget.allocate)
        self._start_training = lambda scales: LocalPixels(shards, scales, planner, neurons, room)
        return extent

    def totals(self, weights: Array, scales: Array) -> Array:
        if self._start_training is None:
            raise Forgotten
        if self._pixels is None:
            self._pixels = self._start_training(scales)
        return self._pixels.totals(weights)

    def unload(self) -> None:
        self._start_training = self._pixels = None
        self._spill.close()
        self._spill = Scratch()

    def _plan(self, share: Share) -> MemoryPlan:
        for recipe in share.recipes.values():
            check_stamps(recipe.stamps, self.address)
            if recipe not in self._scenes:
                self._scenes[recipe] = recipe.open(self._decoded)
        scenes = [self._scenes[recipe] for recipe in share.recipes.values()]
        least = plan_memory(scenes, share.config, Resources(1, 1 << 62)).least
        if least > self._resources.memory:
            raise ResourceError(
                f"worker {self.address} has too little memory for this job. Start the workers "
                f"with a --memory-limit of at least {int(least / MEMORY_SHARE / MIB) + 1}MiB."
            )
        return plan_memory(scenes, share.config, self._resources)

    def _results(
        self, function: Callable[[Scene, Block], Any], share: Share, plan: MemoryPlan
    ) -> Iterator[Any]:
        scenes = {index: self._scenes[recipe] for index, recipe in share.recipes.items()}

        def work(block: Block) -> Any:
            return _while_wanted(self._wanted, function, scenes[block.scene], block)

        return map_in_order(work, share.blocks, plan.threads)
