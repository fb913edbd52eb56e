"""Each neuron's sum of pixels, which is updated only for the pixels whose BMU has changed.

The sums are 64-bit integers, so they add in any order, and subtract without rounding errors.
"""

from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._typing import Array
from somrpm.som.search.storage import Rows, fetch, locate, transfer


def scales_for(pixels: int, peaks: Array) -> Array:
    """Return each band's power of two at which a sum of all pixels just stays below 2^62.

    A single pixel stays below 2^51, as `DenseRows.transfer` needs.
    """
    bits = min(62 - pixels.bit_length(), 51)
    return np.ldexp(1.0, bits - np.frexp(peaks.astype(np.float64))[1])


def units_of(scales: Array) -> Array:
    """Return what turns totals into sums in the pixels' units, and last their count."""
    return np.append(1 / scales, 1.0)


class Totals:
    """Sums in fixed point, with a layer for each thread. Slices come out merged, as floats.

    So a few bands at a time can be merged and used while they are in the cache.
    """

    def __init__(self, threads: int, neurons: int, scales: Array) -> None:
        # Each layer is laid out as in `Accumulator`.
        self.layers = np.zeros((threads, neurons + 1, len(scales) + 1), np.int64)
        self._units = units_of(scales)

    def __getitem__(self, key: tuple[slice, slice]) -> Array:
        neurons, columns = key
        first, stop, _ = columns.indices(len(self._units))
        sums = np.empty((self.layers.shape[1] - 1, stop - first))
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


LOOK_AHEAD = 6


class Accumulator(NamedTuple):
    assigned: Array  # the neuron in whose sum each pixel is; empty if no sums are wanted
    scales: Array
    totals: Array  # a row a neuron, with the count in its last column; a last row for "none yet"


NO_ACCUMULATOR = Accumulator(np.empty(0, np.uint16), np.empty(0), np.empty((0, 0), np.int64))


@kernel_part
def move_changed(
    rows: Rows,
    order: Array,
    start: int,
    stop: int,
    bmu: Array,
    accumulator: Accumulator,
    changed: Array,
) -> None:
    """Move the pixels order[start:stop] to the sums of their BMUs. `changed` is only a buffer."""
    assigned, count = accumulator.assigned, np.uint64(0)
    for index in range(np.uint64(start), np.uint64(min(stop, len(assigned)))):
        changed[count] = index
        count += np.uint64(assigned[index] != bmu[index])
    for index in range(count):
        locate(rows, order[changed[index]])
    for step in range(-LOOK_AHEAD, np.int64(count)):
        if step + LOOK_AHEAD < count:
            fetch(rows, order[changed[step + LOOK_AHEAD]])
        if step >= 0:
            place = changed[step]
            source, target = accumulator.totals[assigned[place]], accumulator.totals[bmu[place]]
            transfer(rows, order[place], accumulator.scales, source, target)
            source[-1] -= 1
            target[-1] += 1
            assigned[place] = bmu[place]
