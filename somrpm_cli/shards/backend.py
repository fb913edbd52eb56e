"""Where the passes over cubes and the epochs run: here, in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import TypeVar

from somrpm_cli.arrays import Array
from somrpm_cli.errors import SomrpmError
from somrpm_cli.runtime import Resources
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.corpus import Corpus, Feed
from somrpm_cli.shards.loading import Extent, shelve
from somrpm_cli.shards.local import LocalPixels, Room
from somrpm_cli.shards.memory import Budget, MemoryPlan
from somrpm_cli.shards.scene import Scene
from somrpm_cli.shards.shelves import Shelves
from somrpm_cli.som.batch import Pixels
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.quality import CurveSample
from somrpm_cli.som.search.matcher import Matcher
from somrpm_cli.som.search.planner import Planner

R = TypeVar("R")
CubeWork = Callable[["Backend", Resources, Path, Path], R]  # takes a cube and its folder


class Backend:
    libraries = 0  # bytes of this machine's memory, which opening it took

    def corpus(self, scenes: Sequence[Scene], plan: MemoryPlan) -> Corpus:
        return Corpus(scenes, plan.threads)

    @contextmanager
    def training_pixels(
        self, corpus: Corpus, feed: Feed, planner: Planner, neurons: int, plan: MemoryPlan
    ) -> Iterator[tuple[Pixels, Extent]]:
        with Scratch() as scratch:
            budget = Budget(plan.spare, scratch)
            shelves = Shelves(budget, (block.number for block in corpus.blocks))
            loaded = corpus.map(partial(shelve, feed, planner.storage, shelves), "Loading")
            extent = reduce(add, (part for _, part in loaded))
            shards, room = shelves.shards(plan.threads), Room(plan.threads, budget.allocate)
            yield LocalPixels(shards, extent.scales(), planner, neurons, room), extent

    def curve_sample(self, sample: Array, grid: Grid, seed: int) -> CurveSample:
        return CurveSample(sample, grid, seed)

    def on_host(self, weights: Array) -> Array:
        """Return weights that the batch loop gave as a NumPy array."""
        return weights

    def matcher(self, weights: Array, sample: Array, pixels: int) -> Matcher:
        """Return what finds the neurons of about `pixels` pixels like `sample`."""
        return Matcher.planned(weights, Planner(sample), pixels)

    def each_cube(
        self, work: CubeWork[R], resources: Resources, places: Sequence[tuple[Path, Path]],
        beacon: Path,
    ) -> Iterator[R | SomrpmError]:  # fmt: skip
        """Yield the result or the fault of each cube, in order. `work` must pickle.

        `beacon` is a file above the folders: a machine that cannot see it must not write them.
        """
        for cube, folder in places:
            try:
                yield work(self, resources, cube, folder)
            except SomrpmError as error:
                yield error
