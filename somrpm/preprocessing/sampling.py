"""Samples of pixels: evenly spread, drawn at random block by block, or the most extreme."""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._typing import Array

SAMPLE_VALUES = 4_400_000
SAMPLE_PIXELS = (256, 65_536)


def thinned(pixels: Array, most: int) -> Array:
    """Return at most that many, evenly spread."""
    return pixels[:: max(1, math.ceil(len(pixels) / most))]


def sample_size(bands: int) -> int:
    return min(max(SAMPLE_VALUES // bands, SAMPLE_PIXELS[0]), SAMPLE_PIXELS[1])


@dataclass
class ReservoirKeys:
    """Gives each pixel a seeded random key. Only keys below `limit` can still enter the sample."""

    seed: int
    limit: float = 1.0

    def draw(self, block: int, pixels: int) -> tuple[Array, Array]:
        """Return the pixels of a block that may enter the sample, and their keys."""
        keys = np.random.default_rng([self.seed, block]).random(pixels)
        drawn = np.flatnonzero(keys < self.limit)
        return drawn, keys[drawn]


class Reservoir:
    """A reservoir sample: the pixels with the lowest keys, in their own order.

    Blocks may be drawn from in parallel, since an outdated limit only lets in pixels that go again.
    """

    def __init__(self, size: int, seed: int, among: float = 0) -> None:
        """`among` is the least number of pixels to expect. It spares copying most of the rest.

        Where there are fewer after all, the sample may end smaller than `size`.
        """
        self.reservoir_keys = ReservoirKeys(seed, size / max(among, size))
        # A pixel that enters takes the slot of one that has left, so that the others never move.
        self._size, self._free = size, np.arange(size + size // 4 + 1)
        self._keys, self._arrivals = np.full(len(self._free), np.inf), np.zeros_like(self._free)
        self._slots: list[Array] = []
        self._arrived = 0

    def add(self, keys: Array, *columns: Array) -> None:
        if not self._slots:
            self._slots = [np.empty((len(self._keys), *c.shape[1:]), c.dtype) for c in columns]
        if np.count_nonzero(keys < self.reservoir_keys.limit) > len(self._free):
            self._trim(keys)
        entering = np.flatnonzero(keys < self.reservoir_keys.limit)
        taken, self._free = self._free[: len(entering)], self._free[len(entering) :]
        self._keys[taken], self._arrivals[taken] = keys[entering], self._arrived + entering
        self._arrived += len(keys)
        for index, column in enumerate(columns):
            if not np.can_cast(column.dtype, self._slots[index].dtype):  # cubes may differ in type
                with np.errstate(invalid="ignore"):  # free slots hold anything
                    self._slots[index] = self._slots[index].astype(column.dtype)
            self._slots[index][taken] = column if len(entering) == len(keys) else column[entering]

    def columns(self) -> list[Array]:
        self._trim(np.empty(0))
        held = np.flatnonzero(self._keys < self.reservoir_keys.limit)
        order = held[np.argsort(self._arrivals[held])]
        return [slots.take(order, axis=0) for slots in self._slots]

    def _trim(self, waiting: Array) -> None:
        """Free all slots but those of the sample, as it will be once these keys have come."""
        keys = np.concatenate([self._keys, waiting])
        limit = min(self.reservoir_keys.limit, np.partition(keys, self._size)[self._size])
        self.reservoir_keys.limit, self._free = limit, np.flatnonzero(self._keys >= limit)


class Extremes:
    """The rows with the highest scores, highest first. Of equal ones, the earlier stay."""

    def __init__(self, size: int) -> None:
        self._size, self.scores, self.rows = size, np.empty(0), np.empty((0, 0))

    def add(self, scores: Array, rows: Array) -> None:
        least = self.scores[-1] if len(self.scores) == self._size else -np.inf
        if len(scores) > self._size:
            least = max(least, np.partition(scores, -self._size)[-self._size])
        scores, rows = scores[scores >= least], rows[scores >= least]
        if len(self.scores):
            scores, rows = np.append(self.scores, scores), np.concatenate([self.rows, rows])
        order = np.argsort(-scores, kind="stable")[: self._size]
        self.scores, self.rows = scores[order], rows[order]
