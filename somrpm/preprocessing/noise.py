"""Noisy bands, and spikes: pixels so far out that one would drain the color from a picture."""

from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.preprocessing.statistics import Moments, thinned

SHARE_OF_GOOD_BANDS = 0.25


def usable_rows(valid: Array, spikes: Array) -> Array:
    """Return (lines, cols): each pixel's row among the valid ones; -1 if invalid or a spike."""
    rows = np.full(valid.shape, -1)
    rows[valid] = np.where(spikes, -1, np.arange(len(spikes)))
    return rows


def side_by_side(rows: Array) -> tuple[Array, Array]:
    """Return the usable pixels that have a usable one to their right, and those."""
    left, right = rows[:, :-1], rows[:, 1:]
    both = (left >= 0) & (right >= 0)
    return left[both], right[both]


def neighbor_differences(rows: Array, values: Array) -> Moments:
    """Along lines and across them. `rows` is from `usable_rows`."""
    along, across = (
        Moments.of(values[a] - values[b]) for a, b in map(side_by_side, (rows, rows.T))
    )
    return along + across


def noisy_bands(pixels: Moments, differences: Moments, min_snr: float) -> Array:
    """Return which bands are noisy, judged by how much neighboring pixels differ.

    Fine texture looks like noise in every band, so a band must also be far below the good ones.
    """
    noise = (differences.variance + differences.mean**2) / 2
    snr = np.divide(pixels.variance, noise, out=np.full(len(noise), np.inf), where=noise > 0) - 1
    good = np.quantile(snr, 0.75, method="lower")
    if good * np.sqrt(differences.count) < 5:  # neighbors are unrelated: nothing can be told
        return np.zeros(len(snr), bool)
    return snr < min(min_snr, SHARE_OF_GOOD_BANDS * good)


SPIKE_FACTOR = 100
MEDIAN_PIXELS = 1024


@dataclass(frozen=True)
class SpikeRule:
    median: Array  # of each band, in physical units
    radius: float

    @staticmethod
    def fit(sample: Array) -> SpikeRule:
        few = np.sort(thinned(sample, MEDIAN_PIXELS).T)
        median = few[:, (few.shape[1] - 1) // 2].astype(np.float64)
        # Interpolating would let the spike of a small cube raise its own threshold.
        usual = np.quantile(_distances(sample, median), 0.999, method="lower")
        return SpikeRule(median, float(SPIKE_FACTOR * usual) if usual > 0 else np.inf)

    def find(self, values: Array) -> Array:
        return _distances(values, self.median) > self.radius


def without(values: Array, unwanted: Array) -> Array:
    """Drop rows, without a copy in the usual case that there are none."""
    return values[~unwanted] if unwanted.any() else values


@summing_kernel
def _distances(values: Array, median: Array) -> Array:
    distances = np.empty(len(values))
    for pixel in range(len(values)):
        squares = 0.0
        for k in range(len(median)):
            squares += (values[pixel, k] - median[k]) ** 2
        distances[pixel] = np.sqrt(squares)
    return distances
