"""Signal to noise of each band, judged from how much neighbouring pixels differ."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.prepare.statistics import Moments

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


def neighbour_differences(rows: Array, values: Array) -> Moments:
    """Along lines and across them. `rows` is from `usable_rows`."""
    along, across = (
        Moments.of(values[a] - values[b]) for a, b in map(side_by_side, (rows, rows.T))
    )
    return along + across


def noisy_bands(pixels: Moments, differences: Moments, min_snr: float) -> Array:
    """Return which bands are noisy.

    Fine texture looks like noise in every band alike, so it must also be far below the good ones.
    """
    noise = (differences.variance + differences.mean**2) / 2
    snr = np.divide(pixels.variance, noise, out=np.full(len(noise), np.inf), where=noise > 0) - 1
    good = np.quantile(snr, 0.75, method="lower")
    if good * np.sqrt(differences.count) < 5:  # neighbours are unrelated: nothing can be told
        return np.zeros(len(snr), bool)
    return snr < min(min_snr, SHARE_OF_GOOD_BANDS * good)
