"""Room for shards whose size is not known yet, so that blocks can go there as they are read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.shards.memory import MIB, Budget
from somrpm_cli.som.search.rows import Rows

SHARD_BYTES = 256 * MIB  # memory that is never touched costs nothing
SCRATCH_SHARD_BYTES = 32 * MIB  # a shard is read in any order, so its pages must stay in the cache

Copy = Callable[[], None]


@dataclass
class _Shelf:
    rooms: list[Array]  # for each of the `pieces` that stored pixels consist of
    used: Array

    def has_room(self, lengths: Array) -> bool:
        return bool((self.used + lengths <= [len(room) for room in self.rooms]).all())


class Shelves:
    """Parts keep the order in which their room was reserved."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._shelves = budget, list[_Shelf]()
        self._example: Rows | None = None

    def reserve(self, part: Rows) -> Copy:
        """Return what copies the part to its place. Any thread may call that."""
        pieces, self._example = part.pieces(), part
        lengths = np.array([len(piece) for piece in pieces])
        if not (self._shelves and self._shelves[-1].has_room(lengths)):
            self._add_shelf(pieces, lengths)
        shelf = self._shelves[-1]
        places = [room[used:] for room, used in zip(shelf.rooms, shelf.used, strict=True)]
        shelf.used += lengths

        def copy() -> None:
            for place, piece in zip(places, pieces, strict=True):
                place[: len(piece)] = piece

        return copy

    def shards(self) -> list[Rows]:
        """Call this once, when all parts are copied."""
        self._trim_last()
        like, allocate = self._example, self._budget.allocate
        return [like.of_pieces(shelf.rooms, allocate) for shelf in self._shelves] if like else []

    def _add_shelf(self, pieces: list[Array], lengths: Array) -> None:
        """Divide it among the pieces as all pixels so far would."""
        self._trim_last()
        size = min(max(self._budget.spare, SCRATCH_SHARD_BYTES), SHARD_BYTES)
        seen = sum((shelf.used for shelf in self._shelves), lengths)
        widths = [piece.itemsize * np.prod(piece.shape[1:]) for piece in pieces]
        lengths = np.maximum(lengths, (seen * (size / (seen @ widths))).astype(np.int64))
        rooms = [
            self._budget.allocate((int(length), *piece.shape[1:]), piece.dtype)
            for piece, length in zip(pieces, lengths, strict=True)
        ]
        self._shelves.append(_Shelf(rooms, np.zeros_like(lengths)))

    def _trim_last(self) -> None:
        if self._shelves:
            last = self._shelves[-1]
            last.rooms = list(map(self._budget.trimmed, last.rooms, last.used))
