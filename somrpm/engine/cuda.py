"""The backend for a CUDA GPU, which searches and sums. Cubes are still read on the CPU."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import add

import cupy

from somrpm._runtime.limits import Resources, own_memory
from somrpm._runtime.progress import stage
from somrpm._typing import Array
from somrpm.engine.dataset import Backend, Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.shards import load_block
from somrpm.errors import ResourceError, first_line
from somrpm.som.batch import Pixels
from somrpm.som.cuda.pixels import GpuPixels, Store
from somrpm.som.cuda.search import GpuCurveSample, GpuSearch, searches_rightly
from somrpm.som.grid import Grid
from somrpm.som.quality import CurveSample
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.dense import DenseRows
from somrpm.som.search.planner import Planner
from somrpm.som.search.storage import Rows

log = logging.getLogger(__name__)

REMEDY = "or use `device=cpu`."


@contextmanager
def open_gpu(resources: Resources, memory_before: int) -> Iterator[Backend]:
    """Try the GPU out, and yield its backend.

    `memory_before` is what the process held before it imported CuPy.
    """
    try:
        _try_out()
        yield GpuBackend(resources, libraries=max(own_memory() - memory_before, 0))
    except cupy.cuda.memory.OutOfMemoryError:
        raise ResourceError(
            f"the GPU is out of memory. Choose a free one with CUDA_VISIBLE_DEVICES, {REMEDY}"
        ) from None


def _try_out() -> None:
    try:
        cupy.cuda.runtime.memGetInfo()
    except (RuntimeError, OSError) as error:
        raise ResourceError(
            f"`device=cuda` found no usable GPU ({first_line(error)}). "
            f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, {REMEDY}"
        ) from None
    try:
        # CuPy loads its compiler and cuBLAS on first use, which should not be after the reading.
        sound = searches_rightly()
        cupy.zeros((2, 2)) @ cupy.zeros((2, 2))
    except (ImportError, RuntimeError, OSError, cupy.cuda.compiler.CompileException) as error:
        raise ResourceError(
            f"CuPy cannot run on this GPU ({first_line(error)}). "
            f"Install or load the CUDA toolkit that it was built for, {REMEDY}"
        ) from None
    if not sound:
        raise ResourceError(f"this GPU gave wrong neurons in a trial. Try another, {REMEDY}")


class GpuBackend(Backend):
    @contextmanager
    def training_pixels(
        self, dataset: Dataset, reader: BlockReader, planner: Planner
    ) -> Iterator[tuple[Pixels, int]]:
        everything = sum(scene.pixels for scene in dataset.scenes)
        most = everything if reader.quotas is None else int(reader.quotas.sum())
        neurons = dataset.config.som.size**2
        store = Store(most, len(reader.preparation.origin), neurons, dataset.allocator())

        def upload(number: int, rows: Rows) -> None:
            with stage("som"):
                store.add(rows.values)

        loaded = dataset.map(partial(load_block, reader, DenseRows, upload), "Loading")
        found = reduce(add, (part for _, part in loaded))
        if streamed := store.count - len(store.resident):
            log.info("%s pixels do not fit on the GPU, and are streamed", f"{streamed:,}")
        yield GpuPixels(store, found.scales(), neurons), found.count

    def curve_sample(self, sample: Array, grid: Grid, seed: int) -> CurveSample:
        return GpuCurveSample(sample, grid, seed)

    def on_host(self, weights: Array) -> Array:
        return cupy.asnumpy(weights)

    def bmu_search(self, weights: Array, sample: Array, pixels: int) -> BmuSearch:
        return GpuSearch(weights)
