"""Neuron sums as 64-bit integers, which add in any order and subtract without drift."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel


def scales_for(pixels: int, peaks: Array) -> Array:
    """Return each band's power of two at which a sum of all pixels just stays below 2^62."""
    return np.ldexp(1.0, 62 - pixels.bit_length() - np.frexp(peaks.astype(np.float64))[1])


def units_of(scales: Array) -> Array:
    """Return what turns totals into sums in the pixels' units, and last their count."""
    return np.append(1 / scales, 1.0)


@bare_kernel
def merge_as_floats(totals: Array, first: int, units: Array, sums: Array) -> None:
    """Add up the threads' totals from neuron `first` on, and multiply them by `units`."""
    for j in range(len(sums)):
        row, own = sums[j], sums[j].view(np.int64)
        for k in range(len(row)):
            own[k] = totals[0, first + j, k]
        for thread in range(1, len(totals)):
            for k in range(len(row)):
                own[k] += totals[thread, first + j, k]
        for k in range(len(row)):
            row[k] = own[k] * units[k]
