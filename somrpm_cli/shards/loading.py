"""Turn blocks into the shards that training passes over again and again."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.errors import InputError
from somrpm_cli.prepare.preparation import LARGEST
from somrpm_cli.prepare.statistics import value_range
from somrpm_cli.runtime import share_out
from somrpm_cli.shards.corpus import Block, Feed
from somrpm_cli.shards.memory import SHARD_BYTES
from somrpm_cli.shards.scene import Scene
from somrpm_cli.som.fixed_point import scales_for
from somrpm_cli.som.search.rows import Allocate, Rows, Storage
from somrpm_cli.som.search.sparse import SparseRows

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
    started = time.thread_time()
    pixels = feed.preparation.pixels(feed.training_values(scene, block))
    if storage is not SparseRows:  # a view would keep its file open until the shard is joined
        pixels = np.require(pixels, requirements="O")
    read = time.thread_time()
    rows, (low, high) = storage.of(pixels), value_range(pixels)
    return rows, Extent(len(pixels), low, high, read - started, time.thread_time() - read)


def join_into_shards(
    packed: Iterable[tuple[Rows, Extent]], allocate: Allocate, threads: int
) -> tuple[list[Rows], Extent]:
    """Join small parts, so that an epoch spends its time in kernels and not between them."""
    shards: list[Rows] = []
    waiting: list[Rows] = []
    extents: list[Extent] = []
    join = _Joiner(allocate, threads)

    def flush() -> None:
        if waiting:
            shards.append(waiting[0].joined(waiting, join))  # type: ignore[arg-type]
        waiting.clear()

    size = 0
    for rows, extent in packed:
        extents = [sum(extents, extent)]
        waiting += [rows] * bool(rows.pixels)
        if (size := size + rows.nbytes) >= SHARD_BYTES:
            flush()
            size = 0
    flush()
    (whole,) = extents
    # Dense shards are the preprocessed pixels themselves; sparse ones are the search's own form.
    if any(isinstance(shard, SparseRows) for shard in shards):
        return shards, replace(whole, packing=whole.packing + join.seconds)
    return shards, replace(whole, reading=whole.reading + join.seconds)


@dataclass
class _Joiner:
    """Concatenates on threads, as touching new memory can take longer than reading into it."""

    allocate: Allocate
    threads: int
    seconds: float = 0.0  # of work

    def __call__(self, arrays: list[Array]) -> Array:
        ends = np.cumsum([len(array) for array in arrays])
        whole = self.allocate((int(ends[-1]), *arrays[0].shape[1:]), arrays[0].dtype)

        def copy(index: int) -> float:
            started = time.thread_time()
            whole[ends[index] - len(arrays[index]) : ends[index]] = arrays[index]
            return time.thread_time() - started

        self.seconds += sum(share_out(copy, range(len(arrays)), self.threads))
        return whole
