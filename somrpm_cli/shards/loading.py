"""Turn blocks into the shards that training passes over again and again."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.errors import InputError
from somrpm_cli.prepare.preparation import LARGEST
from somrpm_cli.prepare.statistics import value_range
from somrpm_cli.shards.corpus import Block, Feed
from somrpm_cli.shards.scene import Scene
from somrpm_cli.shards.shelves import Shelves
from somrpm_cli.som.fixed_point import scales_for
from somrpm_cli.som.search.rows import Rows, Storage
from somrpm_cli.som.search.sparse import SparseRows
from somrpm_cli.threads import timed

ROUNDING = 16 * np.finfo(np.float32).eps  # what preprocessing can make of equal pixels


@dataclass(frozen=True)
class Extent:
    """What the trainer must know of all pixels before the first epoch. Parts add in any order."""

    count: int
    low: Array
    high: Array
    reading: float  # seconds of work on the way to preprocessed pixels
    packing: float  # and from there on, which is the search's set-up

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(
            self.count + other.count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.reading + other.reading,
            self.packing + other.packing,
        )

    def scales(self) -> Array:
        """Return the fixed-point scales, having checked that there is something to learn."""
        peaks = np.maximum(-self.low, self.high)
        if peaks.max() >= LARGEST:
            raise InputError(
                "the cube holds values too large to compute with (3e38 or more). "
                "If they mark missing data, set input.nodata."
            )
        if not (self.high > self.low + ROUNDING * peaks).any():
            raise InputError(
                "all training pixels are identical after preprocessing, so there is nothing to "
                "colour. Leave out the step of `preprocess` that erases their differences, "
                "or raise som.max_pixels."
            )
        return scales_for(self.count, peaks)


def pack(feed: Feed, storage: Storage, scene: Scene, block: Block) -> tuple[Rows, Extent]:
    """The rows may be a view of the block's file, which stays open as long as they are kept."""
    started = time.thread_time()
    pixels = feed.preparation.pixels(feed.training_values(scene, block))
    read = time.thread_time()
    rows, (low, high) = storage.of(pixels), value_range(pixels)
    return rows, Extent(len(pixels), low, high, read - started, time.thread_time() - read)


def shelve(feed: Feed, storage: Storage, shelves: Shelves, scene: Scene, block: Block) -> Extent:
    rows, extent = pack(feed, storage, scene, block)
    _, seconds = timed(partial(shelves.put, block.number, rows))
    # Dense shards are the preprocessed pixels themselves; sparse ones are the search's own form.
    if storage is SparseRows:
        return replace(extent, packing=extent.packing + seconds)
    return replace(extent, reading=extent.reading + seconds)
