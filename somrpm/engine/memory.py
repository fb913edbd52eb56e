"""Staying under the memory limit: what must be in memory, and what goes to the scratch file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.limits import Resources
from somrpm._runtime.scratch import HUGE_PAGE, Scratch
from somrpm._typing import Array
from somrpm.config.schema import Config
from somrpm.engine.scene import Scene
from somrpm.errors import MemoryLimitError
from somrpm.io.readers import open_cube
from somrpm.preprocessing.statistics import sample_size

MIB = 1 << 20
PROGRAM = 300 * MIB  # Python, the libraries, the compiler, and the writers' buffers
DECODING = 64 * MIB  # a piece of a compressed file
BLOCK_COPIES = 5  # of a float32 block: being read and preprocessed, and waiting to be merged
COPIES_IN_LINE = 3  # more for each of several threads: loaded blocks on the way to their shard
SAMPLE_COPIES = 3
WEIGHT_COPIES = 12


@dataclass(frozen=True)
class MemoryPlan:
    least: int  # the smallest limit that would do
    threads: int  # as many of those asked for as fit
    working: int  # what those threads take, without the pixels
    spare: int  # for pixels; what does not fit here goes to the scratch file


def plan_memory(
    scenes: Sequence[Scene], config: Config, resources: Resources, libraries: int = 0
) -> MemoryPlan:
    """`libraries` is what a backend has taken beyond the program's own."""
    bands, neurons = max(scene.cube.bands for scene in scenes), config.som.size**2
    weights = 8 * neurons * (bands + 64)
    sample = 4 * bands * min(sample_size(bands), sum(scene.pixels for scene in scenes))
    shared = PROGRAM + libraries + SAMPLE_COPIES * sample + WEIGHT_COPIES * weights
    shared += 8 * neurons**2  # the distances between neurons
    if config.som.training == "online":
        shared += 4 * sum(scene.pixels for scene in scenes)  # the shuffled order
    per_thread = 2 * weights + max(map(_block_bytes, scenes))
    least = shared + per_thread
    if resources.memory < least:
        raise too_little(resources.memory, least, f"{neurons} neurons and {bands} bands")
    per_thread += COPIES_IN_LINE * 4 * max(map(_block_values, scenes))
    threads = min(resources.threads, max((resources.memory - shared) // per_thread, 1))
    working = shared + threads * per_thread if threads > 1 else least
    return MemoryPlan(least, threads, working, resources.memory - working)


def plan_without_cube(bands: int, config: Config, resources: Resources) -> MemoryPlan:
    """Plan for a model alone, which takes what it would with a cube of one pixel."""
    return plan_memory([Scene(open_cube(np.zeros((1, 1, bands))), config.input)], config, resources)


def too_little(memory: int, least: int, job: str) -> MemoryLimitError:
    return MemoryLimitError(
        f"{memory // MIB}M of memory is too little for {job}: it takes at least "
        f"{math.ceil(least / MIB)}M. Raise `memory` or the job's own."
    )


def _block_values(scene: Scene) -> int:
    return scene.block_rows * scene.config.bin * scene.cube.cols * scene.cube.bands


def _block_bytes(scene: Scene) -> int:
    cube, values = scene.cube, _block_values(scene)
    wide = not np.can_cast(cube.dtype, np.float32) or cube.offset is not None
    copies = BLOCK_COPIES * (1 + wide) + 10 * bool(scene.dark or scene.white)
    return 4 * values * copies + cube.decoded * min(
        DECODING, cube.pixels * cube.bands * cube.dtype.itemsize
    )


class Budget:
    """Allocates in memory while that lasts, and then in the scratch file."""

    def __init__(self, spare: int) -> None:
        self.spare, self._scratch = spare, Scratch()

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self.spare:
            return self._scratch.array(shape, dtype)
        self.spare -= size
        return np.empty(shape, dtype)

    def trimmed(self, allocated: Array, length: int) -> Array:
        """Return the start of an array, and take back the rest, which must be untouched."""
        if allocated.flags.owndata:
            self.spare += max(allocated[length:].nbytes - HUGE_PAGE, 0)
        return allocated[:length]
