"""What runs on a Dask worker: passes over blocks, whole cubes, and its share of an epoch.

A job keeps a `JobState` on each worker. An actor holds it, so Dask frees it when the job ends or
dies. All messages are bytes that only workers unpickle, so the scheduler does not need somrpm.
"""

import logging
import pickle
import threading
import weakref
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import scipy.linalg  # noqa: F401  (so that its BLAS is limited to one thread too)
from distributed import get_worker
from msgspec import structs

from somrpm import __version__
from somrpm._runtime.changes import (
    Status,
    files_in,
    holds,
    known_digest,
    remember_digest,
    status_of,
)
from somrpm._runtime.isolation import one_blas_thread
from somrpm._runtime.limits import Resources, default_memory
from somrpm._runtime.scratch import Scratch, unmap_scratch_pages
from somrpm._runtime.threads import map_in_order, use_threads
from somrpm._typing import Array
from somrpm.config.schema import Config, InputConfig
from somrpm.cube import SpectralAxis
from somrpm.engine.dataset import Backend, BlockFunction, Dataset
from somrpm.engine.memory import MIB, Budget, MemoryPlan, plan_memory
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene, open_scenes
from somrpm.engine.shards import PixelRange, ShardBuilder, load_block
from somrpm.errors import InputError, ResourceError, SomrpmError
from somrpm.io.readers import AS_STORED, READING_SETTINGS
from somrpm.som.search.epochs import LocalPixels
from somrpm.som.search.planner import Planner

MEMORY_SHARE = 0.7  # of a worker's limit: Dask pauses it at 0.8, and kills it at 0.95
TRIM_EVERY_SECONDS = 0.002  # cached pages are mapped at tens of gigabytes a second


class Stamp(NamedTuple):
    """What another machine can compare of a file, which may be a copy there."""

    path: Path
    size_and_time: tuple[int, int]
    digest: bytes | None


Stamps = tuple[Stamp, ...]


def size_and_time(status: Status) -> tuple[int, int]:
    return status.size, status.modified // 10**9


def stamps(paths: Iterable[Path]) -> Stamps:
    found = ((file, status_of(file)) for path in paths for file in files_in(path.absolute()))
    return tuple(Stamp(file, size_and_time(s), known_digest(s)) for file, s in found if s)


def check_stamps(expected: Stamps, worker: str) -> None:
    for path, wanted, digest in expected:
        if (status := status_of(path)) is None:
            raise InputError(
                f"worker {worker} cannot see {path}. "
                "Put it on a file system that every worker mounts at that path."
            )
        if size_and_time(status) == wanted:
            if digest:  # so that this worker too can tell a later `touch` from a change
                remember_digest(status, digest)
        elif not (digest and holds(path, status, digest)):
            raise InputError(
                f"worker {worker} sees another file at {path} than this job did: its size or "
                "time differs. Keep it unchanged on a shared file system, or copy it with `cp -p`."
            )


@dataclass(frozen=True)
class SceneFiles:
    """All that it takes to open a scene again in another process."""

    path: Path
    stamps: Stamps
    config: InputConfig
    mass_axis: SpectralAxis | None = field(compare=False)
    mass_values: bytes  # stands for the axis where two of these are compared

    @staticmethod
    def of(scene: Scene) -> SceneFiles:
        cube = scene.cube
        axis = cube.axis if cube.read_signal else None
        config = structs.replace(
            scene.config, **{key: getattr(cube.settings, key) for key in READING_SETTINGS}
        )
        values = pickle.dumps(axis)
        return SceneFiles(cube.path.absolute(), stamps(scene.files), config, axis, values)


class Share(NamedTuple):
    """Some blocks of a dataset."""

    blocks: Sequence[Block]
    scenes: dict[int, SceneFiles]
    config: Config


class Abandoned(Exception):
    """The job has gone, or this worker was restarted and has lost its pixels."""


class Reply(NamedTuple):
    value: Any  # a result, a SomrpmError, or Abandoned
    logged: list[tuple[int, str]]


class Deferred:
    """Unpickling this calls the function, and gives its result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


_states: weakref.WeakValueDictionary[str, JobState] = weakref.WeakValueDictionary()
_one_at_a_time = threading.Lock()  # each piece of work uses all of a worker's threads and memory


def state_of(job: str, version: str) -> JobState:
    if version != __version__:
        raise ImportError(f"it has somrpm {__version__}, and this machine has {version}")
    return _states.get(job) or _states.setdefault(job, JobState())


def run_task(job: str, version: str, message: bytes) -> bytes:
    return state_of(job, version).call(message)


class JobState(Backend):
    """The scenes that a job has opened on this worker, and the training pixels that it holds."""

    def __init__(self) -> None:
        self._worker = worker = get_worker()
        limit = worker.memory_manager.memory_limit or default_memory()
        super().__init__(Resources(worker.state.nthreads, int(MEMORY_SHARE * limit)))
        self._scratch, self._scenes = Scratch(), dict[SceneFiles, Scene]()
        self._function = lru_cache(1)(pickle.loads)  # so that a pass plans its search only once
        self._was_actor = False
        self._loaded: Callable[[Array], LocalPixels] | None = None  # it still lacks the scales
        self._pixels: LocalPixels | None = None

    def call(self, message: bytes) -> bytes:
        """Run a pickled function of this object, and return a pickled `Reply`."""
        with _one_at_a_time, _gathered_log() as logged, one_blas_thread(), self._trimming():
            try:
                value = copy_context().run(pickle.loads(message), self)
            except (SomrpmError, Abandoned) as error:
                value = type(error)(*error.args)  # its traceback would keep this object alive
            except MemoryError:
                value = ResourceError(
                    f"worker {self._worker.address} is out of memory. "
                    "Start it with a --memory-limit that its job really has."
                )
        return pickle.dumps(Reply(value, logged), pickle.HIGHEST_PROTOCOL)

    @contextmanager
    def _trimming(self) -> Iterator[None]:
        """Dask counts mapped pages as memory, and would kill a worker for reading its scratch."""
        finished, process = threading.Event(), psutil.Process()

        def watch() -> None:
            while not finished.wait(TRIM_EVERY_SECONDS):
                if process.memory_info().rss > self.resources.memory:
                    unmap_scratch_pages()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _while_wanted(self, function: BlockFunction[Any], scene: Scene, block: Block) -> Any:
        """Dask cannot stop a running task, so each block checks that the job is still there."""
        is_actor = id(self) in map(id, list(self._worker.state.actors.values()))
        if self._was_actor and not is_actor:
            raise Abandoned
        self._was_actor |= is_actor
        return function(scene, block)

    def map_blocks(self, function: BlockFunction[Any], dataset: Dataset) -> Iterator[Any]:
        return super().map_blocks(partial(self._while_wanted, function), dataset)

    def map_share(self, pickled: bytes, share: Share) -> list[Any]:
        return self._results(self._function(pickled), share, self._plan(share))

    def work_on_cube(
        self, work: Callable[..., Any], cube: Path, output: Path, seen: Stamps, witness: Path
    ) -> Any:
        check_stamps(seen, self._worker.address)
        if not witness.exists():
            raise ResourceError(
                f"worker {self._worker.address} cannot see the folder above {output}. "
                "Write to a file system that every worker mounts at that path."
            )
        return work(self, cube, output)

    def load(self, share: Share, reader: BlockReader, planner: Planner) -> PixelRange:
        self.unload()
        plan = self._plan(share)
        budget = Budget(plan.spare)
        builder = ShardBuilder(budget, (block.number for block in share.blocks))
        found = self._results(
            partial(load_block, reader, planner.storage, builder.put), share, plan
        )
        self._threads, neurons = plan.threads, share.config.som.size**2
        self._loaded = partial(
            LocalPixels,
            builder.shards(),
            planner=planner,
            neurons=neurons,
            allocate=budget.allocate,
        )
        return reduce(add, found)

    def totals(self, weights: Array, scales: Array) -> Array:
        if self._loaded is None:
            raise Abandoned
        with use_threads(self._threads):
            self._pixels = self._pixels or self._loaded(scales)
            return self._pixels.totals(weights)

    def unload(self) -> None:
        self._loaded = self._pixels = None

    def _plan(self, share: Share) -> MemoryPlan:
        for files in share.scenes.values():
            if files not in self._scenes:  # from then on, each read checks the files
                check_stamps(files.stamps, self._worker.address)
                (self._scenes[files],) = open_scenes(
                    [files.path], files.config, AS_STORED, mass_axis=files.mass_axis,
                    scratch=self._scratch,
                )  # fmt: skip
        scenes = [self._scenes[files] for files in share.scenes.values()]
        least = plan_memory(scenes, share.config, Resources(1, 1 << 62)).least
        if least > self.resources.memory:
            raise ResourceError(
                f"worker {self._worker.address} has too little memory for this job. Start the "
                "workers with a --memory-limit of at least "
                f"{int(least / MEMORY_SHARE / MIB) + 1}MiB."
            )
        return plan_memory(scenes, share.config, self.resources)

    def _results(self, function: BlockFunction[Any], share: Share, plan: MemoryPlan) -> list[Any]:
        def work(block: Block) -> Any:
            return self._while_wanted(function, self._scenes[share.scenes[block.scene]], block)

        with use_threads(plan.threads):
            return list(map_in_order(work, share.blocks))


class _Gatherer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.logged: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != "somrpm._runtime.progress":  # stale by the time it arrives
            self.logged.append((record.levelno, record.getMessage()))


@contextmanager
def _gathered_log() -> Iterator[list[tuple[int, str]]]:
    """Collect what the library and the command log, for the job to show."""
    gatherer = _Gatherer()
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("somrpm", "somrpm_cli")):
            stack.callback(
                vars(logger).update, handlers=logger.handlers, propagate=logger.propagate
            )
            stack.callback(logger.setLevel, logger.level)
            logger.handlers, logger.propagate = [gatherer], False
            logger.setLevel(logging.DEBUG)
        yield gatherer.logged
