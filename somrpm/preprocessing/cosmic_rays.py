"""Cosmic rays: up to three bands of one spectrum that stand far above the bands beside them."""

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._typing import Array
from somrpm.preprocessing.statistics import Moments

LEAST_HEIGHT = 5  # in mean steps between neighboring bands, which is 5.6 deviations of noise
SHARPNESS = 3  # a ray rises above its shoulders by this many times their own height
WINDOW = 7
REACH = 5  # bands to either side, among which a peak's foot is sought
LEAST_REPEATS = 4


def remove_rays(spectra: Array) -> Array:
    """Return (pixels, bands), with the median of seven bands in the place of each ray."""
    result = np.array(spectra, order="C")
    if spectra.shape[1] > 4 * REACH:
        _flatten_rays(np.ascontiguousarray(spectra), result)
    return result


def narrow_lines(hits: Moments) -> Array:
    """Return the bands that are hit more often than chance allows: real peaks, though narrow.

    `hits` are the moments of 1 for each value that looks like a ray, and 0 for the others.
    """
    counts = np.rint(hits.mean * hits.count)
    usual = np.minimum(counts, np.quantile(counts, 0.9) + 1).mean()
    often = counts >= usual + 4 * np.sqrt(usual) + LEAST_REPEATS
    return np.convolve(often, np.ones(3))[1:-1] > 0


@bare_kernel
def _flatten_rays(spectra: Array, result: Array) -> None:
    bands = spectra.shape[1]
    for pixel in range(len(spectra)):
        y, total = spectra[pixel], 0.0
        for k in range(1, bands):
            total += abs(y[k] - y[k - 1])
        limit, total, count = LEAST_HEIGHT * total / bands, 0.0, 1
        for k in range(1, bands):  # again, without the rays themselves
            step = abs(y[k] - y[k - 1])
            if step <= limit:
                total, count = total + step, count + 1
        limit = LEAST_HEIGHT * total / count
        for k in range(bands):
            # To be far above the median of seven, it must be far above one of any three neighbors.
            if 0 < k < bands - 2 and y[k] - min(y[k - 1], y[k + 1], y[k + 2]) <= limit:
                continue
            before = after = y[k]
            for far in range(1, REACH + 1):
                before = min(before, y[max(k - far, 0)])
                after = min(after, y[min(k + far, bands - 1)])
            if y[k] - min(before, after) > limit:
                median = _median(y, min(max(k - WINDOW // 2, 0), bands - WINDOW))
                foot = max(before, after)  # on the flank of a real peak, the higher side counts
                if y[k] - median > max(limit, SHARPNESS * (median - foot)):
                    result[pixel, k] = median


@kernel_part
def _median(y: Array, start: int) -> float:
    median = np.inf
    for k in range(start, start + WINDOW):
        rank = 0
        for other in range(start, start + WINDOW):
            rank += y[other] <= y[k]
        if rank > WINDOW // 2:
            median = min(median, y[k])
    return median
