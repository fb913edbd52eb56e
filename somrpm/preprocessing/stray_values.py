"""Stray values: hot or dropped readings that lie far beyond all that neighbors share.

They do not make their pixel a spike. Yet a few dozen would outweigh every material in a covariance,
so the denoiser is fitted without those pixels.
"""

from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.directions import MOST_DIRECTIONS
from somrpm.preprocessing.noise_model import LEAST_BANDS_FOR_FAULTS
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.statistics import lengths

RANGES, STEPS = 0.5, 10  # a value's least excess: of the shared range, plus usual differences
LEAST_PAIRS = 256
ALIKE = 0.9  # the cosine between two pixels of one kind
HARMLESS_KINDS = 3
UNLIKE_SHARE = 0.2  # of the pixels: noise may set this many specks apart from their kind
SPECKS_OF_A_KIND = 3  # pixels: with more, on average, they are materials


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
        found = sample[limits.find(sample)]
        if not 0 < 2 * len(found) < len(sample):
            return None
        return limits if _are_faults(found - np.median(thinned(sample, 256), axis=0)) else None

    def find(self, values: Array) -> Array:
        """Return which pixels have any."""
        found: Array = ((values < self.low) | (values > self.high)).any(axis=1)
        return found


def _are_faults(deviations: Array) -> bool:
    """Tell whether these pixels fit no few kinds, as the specks of some materials would."""
    left = deviations / np.fmax(lengths(deviations), np.finfo(float).tiny)[:, None]
    kinds = np.clip(len(left) // SPECKS_OF_A_KIND, HARMLESS_KINDS, MOST_DIRECTIONS)
    for _ in range(kinds):
        left = left[left @ left[0] < ALIKE] if len(left) else left
    return len(left) > UNLIKE_SHARE * len(deviations)
