"""From pixels to features: a linear projection, and a bilateral filter over similar neighbors."""

import math
from dataclasses import dataclass, field

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.preprocessing.preparation import LARGEST


@dataclass(frozen=True)
class Projection:
    center: Array  # (bands,)
    weights: Array  # (features, bands)
    # Where the features are mixtures of a method's own components: by name, how to get each back.
    components: dict[str, Array] = field(default_factory=dict)

    def __call__(self, pixels: Array) -> Array:
        """Return float32 (pixels, features). Unlike BLAS, this rounds alike in any batch."""
        features = np.empty((len(pixels), len(self.weights)), np.float32)
        pixels = np.ascontiguousarray(pixels, np.float32)
        _project(pixels, self.center, self.weights, np.empty(len(self.center)), features)
        return features


@summing_kernel
def _project(
    pixels: Array, center: Array, weights: Array, centered: Array, features: Array
) -> None:
    for pixel in range(len(pixels)):
        for band in range(len(center)):
            centered[band] = pixels[pixel, band] - center[band]
        for feature in range(len(weights)):
            total = 0.0
            for band in range(len(center)):
                total += centered[band] * weights[feature, band]
            features[pixel, feature] = max(total, -LARGEST) if total < LARGEST else LARGEST


RADIUS = 4
BANDWIDTH = 4  # in median squared distances between neighbors


def fit_bandwidth(projection: Projection, differences: Array) -> float:
    """Choose the bilateral filter's bandwidth.

    `differences` are of pixels that lie side by side. Exact copies say nothing of the noise.
    """
    shifts = Projection(np.zeros(len(projection.center)), projection.weights)(differences)
    squares = np.square(shifts, dtype=np.float64).sum(axis=1)
    return BANDWIDTH * float(np.median(squares[squares > 0])) if squares.any() else 1.0


def mirrored(start: int, stop: int, length: int) -> Array:
    """Return indices from RADIUS before `start` to RADIUS after `stop`, mirrored at the ends."""
    period = max(1, 2 * length - 2)
    places = np.arange(start - RADIUS, stop + RADIUS) % period
    return np.minimum(places, period - places)


def smooth(window: Array, places: Array, bandwidth: float) -> Array:
    """Return (places, features), for valid pixels at flat places in some rows.

    `window` is (rows, cols, features): those rows with RADIUS more above and below, NaN where a
    pixel is invalid.
    """
    cols, width = window.shape[1:]
    smoothed = np.empty((len(places), width), np.float32)
    _smooth(window, mirrored(0, cols, cols), places, bandwidth, np.empty(width), smoothed)
    return smoothed


@summing_kernel
def _smooth(
    window: Array, columns: Array, places: Array, bandwidth: float, sums: Array, smoothed: Array
) -> None:
    _, cols, width = window.shape
    for pixel in range(len(places)):
        row, col = places[pixel] // cols, places[pixel] % cols
        total = 0.0
        for k in range(width):
            sums[k] = 0.0
        for near_row in range(row, row + 2 * RADIUS + 1):
            for shift in range(2 * RADIUS + 1):
                near_col, square = columns[col + shift], 0.0
                for k in range(width):
                    gap = np.float64(window[near_row, near_col, k]) - window[row + RADIUS, col, k]
                    square += gap * gap
                if square >= 0:  # not NaN
                    weight = math.exp(-square / bandwidth)
                    total += weight
                    for k in range(width):
                        sums[k] += weight * window[near_row, near_col, k]
        for k in range(width):
            smoothed[pixel, k] = sums[k] / total
