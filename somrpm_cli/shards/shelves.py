"""Join blocks into shards as they are read, so that an epoch spends its time in kernels."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.shards.memory import MIB, Budget
from somrpm_cli.som.search.rows import Rows
from somrpm_cli.threads import share_out

SHARD_BYTES = 256 * MIB  # memory that is never touched costs nothing
SCRATCH_SHARD_BYTES = 32 * MIB  # a shard is read in any order, so its pages must stay in the cache

Copies = list[tuple[Array, Array]]  # a place for each of the `pieces` of some stored pixels


@dataclass
class _Shelf:
    rooms: list[Array]  # for each of the `pieces`
    used: list[int]

    def reserve(self, pieces: list[Array]) -> Copies | None:
        copies = [
            (room[used : used + len(piece)], piece)
            for room, used, piece in zip(self.rooms, self.used, pieces, strict=True)
        ]
        if any(len(place) < len(piece) for place, piece in copies):
            return None
        self.used = [used + len(piece) for used, piece in zip(self.used, pieces, strict=True)]
        return copies


class Shelves:
    """Parts come from any thread, and end up in the order of their `numbers`."""

    def __init__(self, budget: Budget, numbers: Iterable[int]) -> None:
        self._budget, self._shelves = budget, list[_Shelf]()
        self._example: Rows | None = None
        self._due, self._lock = deque(numbers), threading.Lock()
        self._early: dict[int, list[Array]] = {}
        self._placed: list[Copies] = []

    def put(self, number: int, part: Rows) -> None:
        """Copy a part while it is in the cache. One that is early is left to a later call."""
        pieces = part.pieces()
        if number != self._due[0]:  # while it waits, a view would hold a file or a larger array
            pieces = [np.require(piece, requirements="O") for piece in pieces]
        with self._lock:
            self._early[number], self._example, placed = pieces, part, []
            while self._due and self._due[0] in self._early:
                placed.append(self._reserve(self._early.pop(self._due.popleft())))
            # With two for each call, no thread is held up for long, and no more pile up.
            placed += self._placed
            taken, self._placed = placed[:2], placed[2:]
        for copies in taken:
            _copy(copies)

    def shards(self, threads: int) -> list[Rows]:
        """Call this once, when all parts are put."""
        share_out(_copy, self._placed, threads)
        self._trim_last()
        like, allocate = self._example, self._budget.allocate
        self._example, self._placed = None, []
        return [like.of_pieces(shelf.rooms, allocate) for shelf in self._shelves] if like else []

    def _reserve(self, pieces: list[Array]) -> Copies:
        if not any(map(len, pieces)):
            return []
        while not (self._shelves and (copies := self._shelves[-1].reserve(pieces))):
            self._add_shelf(pieces)
        return copies

    def _add_shelf(self, pieces: list[Array]) -> None:
        """Divide it among the pieces as all pixels so far would."""
        self._trim_last()
        size = min(max(self._budget.spare, SCRATCH_SHARD_BYTES), SHARD_BYTES)
        least = np.array([len(piece) for piece in pieces])
        seen = sum((np.array(shelf.used) for shelf in self._shelves), least)
        widths = [piece.itemsize * np.prod(piece.shape[1:]) for piece in pieces]
        lengths = np.maximum(least, (seen * (size / (seen @ widths))).astype(np.int64))
        rooms = [
            self._budget.allocate((int(length), *piece.shape[1:]), piece.dtype)
            for piece, length in zip(pieces, lengths, strict=True)
        ]
        self._shelves.append(_Shelf(rooms, [0] * len(rooms)))

    def _trim_last(self) -> None:
        if self._shelves:
            last = self._shelves[-1]
            last.rooms = list(map(self._budget.trimmed, last.rooms, last.used))


def _copy(copies: Copies) -> None:
    for place, piece in copies:
        place[:] = piece
