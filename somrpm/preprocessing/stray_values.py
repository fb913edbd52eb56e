"""Stray values: hot or dropped readings, in a few bands of a pixel, that no neighbor shares.

They do not make their pixel a spike. Yet a few dozen would outweigh every material in a covariance,
so the denoiser is fitted without those pixels.
"""

from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.noise_model import LEAST_BANDS_FOR_FAULTS
from somrpm.preprocessing.sampling import thinned

RANGES, STEPS = 0.5, 10  # a value's least excess: of the shared range, plus usual differences
MOST_BANDS = 3  # of a pixel; in more, it has a spectrum of its own
LEAST_PAIRS = 256


class StrayValues(NamedTuple):
    low: Array  # of each band
    high: Array

    @staticmethod
    def fit(sample: Array, first: Array, second: Array) -> StrayValues | None:
        """Return limits from pairs of neighbors, or None if the sample shows no need of them."""
        apart = np.abs(thinned(first, LEAST_PAIRS) - thinned(second, LEAST_PAIRS))
        if len(first) < LEAST_PAIRS or sample.shape[1] < LEAST_BANDS_FOR_FAULTS or not apart.any():
            return None
        low, high = np.maximum(first, second).min(axis=0), np.minimum(first, second).max(axis=0)
        # Among few counts, neighbors may share none. A usual difference is then one count.
        room = RANGES * np.abs(high - low) + STEPS * np.median(apart[apart > 0])
        limits = StrayValues(low - room, high + room)
        found = limits._beyond(sample[limits.find(sample)])
        # Faults fall on any band, whereas the specks of a material all rise in the same few.
        scattered = min(len(found), int(found.any(axis=0).sum())) > MOST_BANDS
        return limits if scattered and 2 * len(found) < len(sample) else None

    def find(self, values: Array) -> Array:
        """Return which pixels have any."""
        found: Array = (beyond := self._beyond(values)).any(axis=1)
        found[found.copy()] = beyond[found].sum(axis=1) <= MOST_BANDS
        return found

    def _beyond(self, values: Array) -> Array:
        beyond: Array = (values < self.low) | (values > self.high)
        return beyond
