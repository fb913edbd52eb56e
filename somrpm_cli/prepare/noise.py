"""Signal to noise of each band, judged from how much neighbouring pixels differ."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.prepare.statistics import Moments

SHARE_OF_GOOD_BANDS = 0.25


def neighbour_differences(usable: Array, values: Array) -> Moments:
    """`usable` is (lines, cols), and `values` holds its true pixels."""
    index = np.full(usable.shape, -1)
    index[usable] = np.arange(len(values))
    moments = Moments.of(values[:0])
    for first, second in ((index[:, :-1], index[:, 1:]), (index[:-1], index[1:])):
        both = (first >= 0) & (second >= 0)
        moments += Moments.of(values[first[both]] - values[second[both]])
    return moments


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
