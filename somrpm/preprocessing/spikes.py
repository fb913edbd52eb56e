"""Spikes: pixels so far out that one would drain the color from a picture."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._runtime.tiles import fetch_ahead
from somrpm._typing import Array
from somrpm.preprocessing.sampling import thinned

SPIKE_FACTOR = 100
MEDIAN_PIXELS = 1024
MANY_BANDS = 8  # a cosmic ray may span a few
NOTICEABLE = 0.02  # of a pixel's largest difference from the median
ALIKE = 0.25  # a neighbor that is this share as far out belongs to the same object
# How many times as far out as a lone pixel a patch may be, if it differs in few bands or in many.
PATCH_REACH = (10, 1000)


@dataclass(frozen=True)
class SpikeRule:
    median: Array  # of each band, in physical units
    radius: float

    @staticmethod
    def fit(sample: Array) -> SpikeRule:
        few = np.sort(thinned(sample, MEDIAN_PIXELS).T)
        median = few[:, (few.shape[1] - 1) // 2].astype(np.float64)
        # Interpolating would let the spike of a small cube raise its own threshold.
        usual = np.quantile(SpikeRule(median, np.inf).distances(sample), 0.999, method="lower")
        return SpikeRule(median, float(SPIKE_FACTOR * usual) if usual > 0 else np.inf)

    def distances(self, values: Array) -> Array:
        _distances(np.ascontiguousarray(values), self.median, distances := np.empty(len(values)))
        return distances

    def excludes(self, low: Array, high: Array) -> bool:
        """Tell whether no pixel can be a spike if its bands lie in these ranges."""
        corner = np.where(high - self.median > self.median - low, high, low)
        return bool(self.distances(corner[None])[0] < self.radius)

    def find(self, values: Array, in_patch: Callable[[Array], Array] | None = None) -> Array:
        """Return which pixels are faults: those beyond the radius that are no real object.

        `in_patch` tells from all the distances which pixels lie among others as far out.
        """
        distances = self.distances(values)
        spikes: Array = distances > self.radius
        if not spikes.any():
            return spikes
        # The radius is small on an even background, where an object may well be this much brighter.
        reach = max(self.radius, SPIKE_FACTOR * float(np.linalg.norm(self.median)))
        spectral = self._have_spectra(values[spikes])
        limits = np.where(spectral, reach, 0)
        if in_patch is not None:
            patch_limits = reach * np.where(spectral, PATCH_REACH[1], PATCH_REACH[0])
            limits = np.where(in_patch(distances)[spikes], patch_limits, limits)
        spikes[spikes.copy()] = distances[spikes] > limits
        return spikes

    def _have_spectra(self, values: Array) -> Array:
        """Return which pixels differ in many bands, and are neither flat nor evenly raised."""
        with np.errstate(over="ignore", invalid="ignore"):
            apart = values - self.median
            least = NOTICEABLE * np.abs(apart).max(axis=1)
            flat = np.minimum(np.ptp(values, axis=1), np.ptp(apart, axis=1)) <= least
        differing = (np.abs(apart) > least[:, None]).sum(axis=1)
        many: Array = differing >= min(MANY_BANDS, max(len(self.median) // 2, 2))
        return many & ~flat


def alike_neighbors(distances: Array) -> Array:
    """Count each pixel's neighbors that are about as far out. The first and last row are margin."""
    padded, own = np.pad(distances, ((0, 0), (1, 1))), distances[1:-1]
    rows, cols = own.shape
    around = [padded[y : y + rows, x : x + cols] for y in range(3) for x in range(3)]
    counts: Array = np.sum([part >= ALIKE * own for part in around], axis=0) - 1
    return counts


def without(values: Array, unwanted: Array) -> Array:
    """Drop rows, without a copy in the usual case that there are none."""
    return values[~unwanted] if unwanted.any() else values


@summing_kernel
def _distances(values: Array, median: Array, distances: Array) -> None:
    for pixel in range(len(values)):
        squares = 0.0
        fetch_ahead(values, pixel)
        for k in range(len(median)):
            squares += (values[pixel, k] - median[k]) ** 2
        distances[pixel] = np.sqrt(squares)
