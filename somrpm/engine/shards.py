"""Join blocks into large shards as they are read, so that an epoch spends its time in kernels."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.progress import stage
from somrpm._runtime.threads import for_each
from somrpm._typing import Array
from somrpm.engine.memory import MIB, Budget
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.errors import InputError
from somrpm.preprocessing.preparation import LARGEST, TOO_LARGE
from somrpm.preprocessing.statistics import value_range
from somrpm.som.search.accumulator import scales_for
from somrpm.som.search.sparse import SparseRows
from somrpm.som.search.storage import Rows, Storage

SHARD_BYTES = 256 * MIB  # memory that is never touched costs nothing
SCRATCH_SHARD_BYTES = 32 * MIB  # a shard is read in any order, so its pages must stay in the cache

Copies = list[tuple[Array, Array]]  # a place for each of the `pieces` of some stored pixels


@dataclass
class _GrowingShard:
    arrays: list[Array]  # for each of the `pieces`
    used: list[int]

    def reserve(self, pieces: list[Array]) -> Copies | None:
        copies = [
            (array[used : used + len(piece)], piece)
            for array, used, piece in zip(self.arrays, self.used, pieces, strict=True)
        ]
        if any(len(place) < len(piece) for place, piece in copies):
            return None
        self.used = [used + len(piece) for used, piece in zip(self.used, pieces, strict=True)]
        return copies


class ShardBuilder:
    """Takes the blocks with these `numbers` from any thread, and stores them in that order."""

    def __init__(self, budget: Budget, numbers: Iterable[int]) -> None:
        self._budget, self._shards = budget, list[_GrowingShard]()
        self._example: Rows | None = None
        self._due, self._lock = deque(numbers), threading.Lock()
        self._early: dict[int, list[Array]] = {}
        self._placed: list[Copies] = []

    def put(self, number: int, part: Rows) -> None:
        """Copy a block while it is in the cache. An early one is left to a later call."""
        pieces = part.pieces()
        if number != self._due[0]:  # while it waits, a view would hold a file or a larger array
            pieces = [np.require(piece, requirements="O") for piece in pieces]
        with self._lock:
            self._early[number], self._example, placed = pieces, part, []
            while self._due and self._due[0] in self._early:
                placed.append(self._reserve(self._early.pop(self._due.popleft())))
            # Each call makes up to two copies: enough to clear a backlog, yet spread over threads.
            placed += self._placed
            taken, self._placed = placed[:2], placed[2:]
        for copies in taken:
            _copy(copies)

    def shards(self) -> list[Rows]:
        """Call this once, when all parts are put."""
        for_each(_copy, self._placed)
        self._trim_last()
        like, allocate = self._example, self._budget.allocate
        self._example, self._placed = None, []
        return [like.of_pieces(shard.arrays, allocate) for shard in self._shards] if like else []

    def _reserve(self, pieces: list[Array]) -> Copies:
        if not any(map(len, pieces)):
            return []
        while not (self._shards and (copies := self._shards[-1].reserve(pieces))):
            self._add_shard(pieces)
        return copies

    def _add_shard(self, pieces: list[Array]) -> None:
        """Start a shard, whose arrays are in the proportions that the pixels have had so far."""
        self._trim_last()
        size = min(max(self._budget.spare, SCRATCH_SHARD_BYTES), SHARD_BYTES)
        least = np.array([len(piece) for piece in pieces])
        seen = sum((np.array(shard.used) for shard in self._shards), least)
        widths = [piece.itemsize * np.prod(piece.shape[1:]) for piece in pieces]
        lengths = np.maximum(least, (seen * (size / (seen @ widths))).astype(np.int64))
        arrays = [
            self._budget.allocate((int(length), *piece.shape[1:]), piece.dtype)
            for piece, length in zip(pieces, lengths, strict=True)
        ]
        self._shards.append(_GrowingShard(arrays, [0] * len(arrays)))

    def _trim_last(self) -> None:
        if self._shards:
            last = self._shards[-1]
            last.arrays = list(map(self._budget.trimmed, last.arrays, last.used, strict=True))


def _copy(copies: Copies) -> None:
    for place, piece in copies:
        place[:] = piece


ROUNDING = 16 * np.finfo(np.float32).eps  # what preprocessing can make of equal pixels


@dataclass(frozen=True)
class PixelRange:
    """What the trainer must know of all pixels before the first epoch. Parts add in any order."""

    count: int
    low: Array
    high: Array

    def __add__(self, other: PixelRange) -> PixelRange:
        return PixelRange(
            self.count + other.count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def scales(self) -> Array:
        """Return the fixed-point scales, having checked that there is something to learn."""
        peaks = np.maximum(-self.low, self.high)
        if peaks.max() >= LARGEST:
            raise InputError(TOO_LARGE)
        if not (self.high > self.low + ROUNDING * peaks).any():
            raise InputError(
                "all training pixels are identical after preprocessing, so there is nothing to "
                "colour. Leave out the step of `preprocess` that erases their differences, "
                "or raise som.max_pixels."
            )
        return scales_for(self.count, peaks)


def load_block(
    reader: BlockReader, storage: Storage, keep: Callable[[int, Rows], None], scene: Scene,
    block: Block,
) -> PixelRange:  # fmt: skip
    """Hand a block's number and training pixels to `keep`. They may be a view of the file."""
    pixels = reader.preparation.pixels(reader.training_values(scene, block))
    with stage("som"):
        rows = storage.of(pixels)
        low, high = rows.value_range() if isinstance(rows, SparseRows) else value_range(pixels)
    # Dense shards are just the preprocessed pixels, while sparse ones are the search's set-up.
    with stage("som" if storage is SparseRows else "read"):
        keep(block.number, rows)
    return PixelRange(len(pixels), low, high)
