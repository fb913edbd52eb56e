"""Pairs of neighboring pixels, and what their differences show: copies and noisy bands."""

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.statistics import Moments

SHARE_OF_GOOD_BANDS = 0.25
LEAST_COPIES = 0.05  # of the pairs
BEYOND_CHANCE = 50  # times as many as among pixels far apart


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


def neighbor_pairs(rows: Array) -> tuple[Array, Array]:
    """Like `side_by_side`, followed by the pairs that lie one above the other."""
    (left, right), (upper, lower) = side_by_side(rows), side_by_side(rows.T)
    return np.append(left, upper), np.append(right, lower)


def without_copies(first: Array, second: Array) -> tuple[tuple[Array, Array], float]:
    """Drop the pairs that are one measurement twice. Also return the measurements' spacing.

    Resampling by nearest neighbor, as onto a map, repeats pixels with their noise. In a scene
    without noise or of few counts, neighbors are equal too, but then so are pixels far apart.
    """
    copies = (first == second).all(axis=1)
    if LEAST_COPIES * len(copies) < (count := int(copies.sum())) < len(copies):
        far_apart = (first == np.random.default_rng(0).permutation(second)).all(axis=1)
        if count > BEYOND_CHANCE * far_apart.sum():
            return (first[~copies], second[~copies]), len(copies) / (len(copies) - count)
    return (first, second), 1.0


def neighbor_differences(rows: Array, values: Array) -> Moments:
    """Return the moments of neighbors' differences, both ways. `rows` is from `usable_rows`."""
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
