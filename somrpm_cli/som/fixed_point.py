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


class Totals:
    """Sums in fixed point, with a layer for each thread. Slices come out merged, as floats.

    So a few bands at a time can be merged and used while they are in the cache.
    """

    def __init__(self, threads: int, neurons: int, scales: Array) -> None:
        self.layers = np.zeros((threads, neurons + 1, len(scales) + 1), np.int64)  # see `Ledger`
        self._neurons, self._units = neurons, units_of(scales)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        neurons, columns = key
        first, stop, _ = columns.indices(len(self._units))
        sums = np.empty((self._neurons, stop - first))
        _merge(self.layers, first, self._units[columns], np.empty(stop - first, np.int64), sums)
        return sums[neurons]


@bare_kernel
def _merge(layers: Array, first: int, units: Array, buffer: Array, sums: Array) -> None:
    for j in range(len(sums)):
        for thread in range(len(layers)):
            totals = layers[thread, j, first:]
            for k in range(len(buffer)):
                buffer[k] = totals[k] + (buffer[k] if thread else 0)
        for k in range(len(buffer)):
            sums[j, k] = buffer[k] * units[k]
