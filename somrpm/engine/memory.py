"""Staying under the memory limit: what must be in memory, and what goes to the scratch file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.address_space import bytes_that_fit
from somrpm._runtime.limits import Resources
from somrpm._runtime.scratch import HUGE_PAGE, Scratch
from somrpm._typing import Array
from somrpm.config.schema import Config
from somrpm.engine.averaging import held_results
from somrpm.engine.scene import Scene
from somrpm.errors import MemoryLimitError
from somrpm.io.readers import open_cube
from somrpm.preprocessing.directions import SEARCHED
from somrpm.preprocessing.rare import MOST_RARE
from somrpm.preprocessing.sampling import sample_size
from somrpm.preprocessing.window import WIDE_RADIUS, radii_up_to

MIB = 1 << 20
PROGRAM = 300 * MIB  # Python, the libraries, the compiler, and the writers' buffers
DECODING = 64 * MIB  # a piece of a compressed file
BLOCK_COPIES = 5  # of a float32 block: being read and preprocessed, and waiting to be merged
COPIES_IN_LINE = 3  # more for each of several threads: loaded blocks on the way to their shard
SAMPLE_COPIES = 3
WEIGHT_COPIES = 12
DENOISING_SAMPLES = 3  # neighboring pixels, and the halves of tiles
WINDOW_COPIES = 6  # of a block with its margin


@dataclass(frozen=True)
class MemoryPlan:
    least: int  # the smallest limit that would do
    threads: int  # as many of those asked for as fit
    working: int  # what those threads take, without the pixels
    spare: int  # for pixels; what does not fit here goes to the scratch file
    averaged: int = 0  # part of `working`: for denoised pixels, which later passes use again
    averaged_overflow: int = 0  # the most of those that goes to the scratch file


def plan_memory(
    scenes: Sequence[Scene], config: Config, resources: Resources, libraries: int = 0
) -> MemoryPlan:
    """Divide the memory limit among threads, averaged pixels and the pixels for training.

    `libraries` is what a backend has taken beyond the program's own.
    """
    bands, neurons = max(scene.cube.bands for scene in scenes), config.som.size**2
    weights = 8 * neurons * (bands + 64)
    sample = 4 * bands * min(sample_size(bands), sum(scene.pixels for scene in scenes))
    shared = PROGRAM + libraries + SAMPLE_COPIES * sample + WEIGHT_COPIES * weights
    shared += 8 * neurons**2  # the distances between neurons
    if config.som.training == "online":
        shared += 4 * sum(scene.pixels for scene in scenes)  # the shuffled order
    per_thread = 2 * weights + max(_block_bytes(scene, config) for scene in scenes)
    averaged = 0
    if config.denoises:
        pixel = 4 * (min(bands, SEARCHED) + MOST_RARE + 4)
        averaged = pixel * sum(scene.pixels for scene in scenes)
        held, working = np.max(
            [_averaging_pixels(each, config) for each in scenes], axis=0
        ).tolist()
        # Those samples are gone before the averaging begins, so one thread can have their room.
        shared += max(pixel * held, DENOISING_SAMPLES * sample - pixel * working)
        per_thread += pixel * working
    least = shared + per_thread
    if resources.memory < least:
        raise too_little(resources.memory, least, f"{neurons} neurons and {bands} bands")
    per_thread += COPIES_IN_LINE * 4 * max(_block_values(scene, config) for scene in scenes)
    threads = min(resources.threads, max((resources.memory - shared) // per_thread, 1))
    working = shared + threads * per_thread if threads > 1 else least
    kept = min(averaged, (resources.memory - working) // 3)
    working += kept
    return MemoryPlan(least, threads, working, resources.memory - working, kept, averaged - kept)


def _averaging_pixels(scene: Scene, config: Config) -> tuple[int, int]:
    """Return how many pixels' channels are held for their neighbors, and by each thread."""
    radius = WIDE_RADIUS if config.denoise.radius == "auto" else config.denoise.radius
    radii, (_, rows, cols), step = radii_up_to(radius), scene.shape, scene.block_rows(config)
    shared, more = (held_results(radii, step, threads) * step for threads in (0, 1))
    window = (step + 2 * radius) * (cols + 2 * radius)
    return min(shared, (len(radii) + 1) * scene.shape[0] * rows) * cols, (
        (more - shared) * cols + WINDOW_COPIES * window
    )


def plan_without_cube(bands: int, config: Config, resources: Resources) -> MemoryPlan:
    """Plan for a model alone, which takes what it would with a cube of one pixel."""
    return plan_memory([Scene(open_cube(np.zeros((1, 1, bands))), config.input)], config, resources)


def too_little(memory: int, least: int, job: str) -> MemoryLimitError:
    return MemoryLimitError(
        f"{memory // MIB}M of memory is too little for {job}: it takes at least "
        f"{math.ceil(least / MIB)}M. Raise `memory` or the job's own."
    )


def _block_values(scene: Scene, config: Config) -> int:
    return scene.block_rows(config) * scene.config.bin * scene.cube.cols * scene.cube.bands


def _block_bytes(scene: Scene, config: Config) -> int:
    cube, values = scene.cube, _block_values(scene, config)
    wide = not np.can_cast(cube.dtype, np.float32) or cube.offset is not None
    copies = BLOCK_COPIES * (1 + wide) + 10 * bool(scene.dark or scene.white)
    stored = cube.dtype.itemsize * (cube.pixels * cube.bands if cube.decoded else values)
    return 4 * values * copies + (min(DECODING, stored) if cube.decoded else stored)


class Budget:
    """Allocates in memory while that lasts, and then in the scratch file."""

    def __init__(self, spare: int) -> None:
        self.spare, self._scratch = bytes_that_fit(spare), Scratch()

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
