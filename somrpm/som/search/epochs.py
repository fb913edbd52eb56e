"""Training pixels that this process holds, in memory or in a scratch file."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from somrpm._typing import Allocate, Array
from somrpm.som.search.accumulator import Totals
from somrpm.som.search.group_epochs import GroupEpochs, group_bytes
from somrpm.som.search.groups import FEW_BANDS
from somrpm.som.search.planner import Planner
from somrpm.som.search.storage import Rows
from somrpm.som.search.tile_epochs import TileEpochs, projection_bytes


def search_bytes(pixel_bytes: float, pixels: int, bands: int, neurons: int) -> int:
    """Return about how much memory batch training takes, beside that of the pixels."""
    if bands <= FEW_BANDS:
        return group_bytes(pixels, bands, neurons)
    return projection_bytes(pixel_bytes, pixels, bands)


class LocalPixels:
    """Batch training asks for `sums`, and online training only for `take`."""

    def __init__(
        self, rows: Sequence[Rows], scales: Array, planner: Planner, neurons: int,
        allocate: Allocate = np.empty,
    ) -> None:  # fmt: skip
        self.count = sum(part.pixels for part in rows)
        self._rows, self._scales, self._planner = rows, scales, planner
        self._neurons, self._allocate = neurons, allocate

    @cached_property
    def _search(self) -> GroupEpochs | TileEpochs:
        if self._planner.by_groups:
            pixels = [part.values for part in self._rows]
            return GroupEpochs(pixels, self._scales, self._neurons, self._allocate)
        return TileEpochs(self._rows, self._scales, self._planner, self._neurons, self._allocate)

    def sums(self, weights: Array) -> Totals:
        """Find every pixel's BMU, and return each neuron's sum of pixels, and their count."""
        return self._search.sums(weights)

    def totals(self, weights: Array) -> Array:
        """Like `sums`, but in fixed point, so that they add to those of other processes."""
        return self.sums(weights).layers[:, :-1].sum(axis=0)

    def take(self, pixels: Array) -> Array:
        ends = np.cumsum([rows.pixels for rows in self._rows])
        owners = np.searchsorted(ends, pixels, side="right")
        spectra = np.empty((len(pixels), len(self._scales)), np.float32)
        for owner in np.unique(owners):
            rows, own = self._rows[owner], owners == owner
            spectra[own] = rows.take(pixels[own] - (ends[owner] - rows.pixels))
        return spectra
