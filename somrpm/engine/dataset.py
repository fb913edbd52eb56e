"""The scenes of one job, and the backend that makes passes over them: by default, this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from pathlib import Path

from somrpm._runtime.changes import Watch
from somrpm._runtime.isolation import one_blas_thread, own_warning_filters
from somrpm._runtime.limits import Resources
from somrpm._runtime.progress import stage, track
from somrpm._runtime.threads import map_in_order, use_threads
from somrpm._typing import Allocate, Array
from somrpm.config.schema import Config
from somrpm.engine.memory import Budget, MemoryPlan, plan_memory
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene, blocks_of
from somrpm.engine.shards import ShardBuilder, load_block
from somrpm.errors import SomrpmError
from somrpm.som.batch import Pixels
from somrpm.som.grid import Grid
from somrpm.som.quality import CurveSample
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.epochs import LocalPixels
from somrpm.som.search.planner import Planner

type BlockFunction[R] = Callable[[Scene, Block], R]


@dataclass(frozen=True)
class Dataset:
    """Opened scenes, with the settings and the limits under which they are read."""

    scenes: Sequence[Scene]
    config: Config
    plan: MemoryPlan
    backend: Backend
    watch: Watch  # over all of the scenes' files

    @property
    def scene(self) -> Scene:
        (only,) = self.scenes
        return only

    @property
    def files(self) -> list[Path]:
        return [file for scene in self.scenes for file in scene.files]

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self.scenes, self.config)

    def map[R](self, function: BlockFunction[R], doing: str) -> Iterator[tuple[Block, R]]:
        """Yield each block with its result, in order. `function` and its results must pickle."""
        results = zip(self.blocks, self.backend.map_blocks(function, self), strict=True)
        with self.watch.guard():
            yield from track(results, doing, len(self.blocks))

    def allocator(self, share: float = 1.0) -> Allocate:
        """Return what allocates in this share of the spare memory, and then in a scratch file."""
        return Budget(int(share * self.plan.spare)).allocate


@dataclass(eq=False)
class Backend:
    """Where passes and epochs run. `engine.dask` and `engine.cuda` override parts of this."""

    resources: Resources
    libraries: int = 0  # bytes of this machine's memory, which opening the backend took

    @contextmanager
    def dataset(
        self, scenes: Sequence[Scene], config: Config, plan: MemoryPlan | None = None
    ) -> Iterator[Dataset]:
        """Inside this block, work is spread over as many threads as fit into the memory limit."""
        plan = plan or plan_memory(scenes, config, self.resources, self.libraries)
        watch = Watch(file for scene in scenes for file in scene.files)
        for scene in scenes:
            if scene.cube.watch:  # it may have been opened long before
                scene.cube.watch.check()
        with own_warning_filters(), one_blas_thread(), use_threads(plan.threads):
            yield Dataset(scenes, config, plan, self, watch)

    def map_blocks[R](self, function: BlockFunction[R], dataset: Dataset) -> Iterator[R]:
        return map_in_order(lambda b: function(dataset.scenes[b.scene], b), dataset.blocks)

    @contextmanager
    def training_pixels(
        self, dataset: Dataset, reader: BlockReader, planner: Planner
    ) -> Iterator[tuple[Pixels, int]]:
        """Load the pixels for the epochs, and yield them with their count."""
        budget = Budget(dataset.plan.spare)
        builder = ShardBuilder(budget, (block.number for block in dataset.blocks))
        loaded = dataset.map(partial(load_block, reader, planner.storage, builder.put), "Loading")
        found = reduce(add, (part for _, part in loaded))
        neurons = dataset.config.som.size**2
        with stage("som"):
            pixels = LocalPixels(
                builder.shards(), found.scales(), planner, neurons, budget.allocate
            )
        yield pixels, found.count

    def curve_sample(self, sample: Array, grid: Grid, seed: int) -> CurveSample:
        return CurveSample(sample, grid, seed)

    def on_host(self, weights: Array) -> Array:
        """Return weights that the batch loop gave as a NumPy array."""
        return weights

    def bmu_search(self, weights: Array, sample: Array, pixels: int) -> BmuSearch:
        """Return what finds the BMUs of about `pixels` pixels like `sample`."""
        return BmuSearch(weights, Planner(sample), pixels)

    def each_cube[R](
        self, work: Callable[[Backend, Path, Path], R], places: Sequence[tuple[Path, Path]],
        witness: Path,
    ) -> Iterator[R | SomrpmError]:  # fmt: skip
        """Call `work` with each cube and its output, and yield its result or its error, in order.

        `witness` is a file above the outputs. A machine that cannot see it must not write them.
        """
        for cube, output in places:
            try:
                yield work(self, cube, output)
            except SomrpmError as error:
                yield type(error)(*error.args)  # its traceback would keep the cube's arrays alive
