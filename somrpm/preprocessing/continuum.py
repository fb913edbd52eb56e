"""Continuum removal: each spectrum over its upper convex hull (Clark and Roush, 1984).

This is a kernel because `spectral.remove_continuum` loops over the spectra in Python.
"""

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._typing import Array


def remove_continuum(spectra: Array, positions: Array) -> Array:
    """Return values from 0 to 1, in which absorptions are dips below 1.

    `spectra` are finite, and have their bands last. `positions` say where those lie, in any order;
    the hull spans gaps. Negative values count as 0, and where the hull is 0 the result is 1.
    """
    number = np.result_type(spectra, np.float32)
    values = np.ascontiguousarray(spectra, number).reshape(-1, len(positions))
    order, result = np.argsort(positions, kind="stable"), np.empty(values.shape, number)
    places = np.asarray(positions, float)[order]
    _divide_by_hull(values, order, places, np.empty(len(order)), np.empty_like(order), result)
    return result.reshape(spectra.shape)


@bare_kernel
def _divide_by_hull(
    values: Array, order: Array, x: Array, y: Array, corners: Array, result: Array
) -> None:
    """Find the hull by Andrew's monotone chain. Of bands at one place, the highest counts."""
    for pixel in range(len(values)):
        count = 0
        for k in range(len(x)):
            y[k] = max(values[pixel, order[k]], 0.0)
            if count and x[corners[count - 1]] == x[k]:
                if y[corners[count - 1]] >= y[k]:
                    continue
                count -= 1
            while count > 1:
                a, b = corners[count - 2], corners[count - 1]
                if (y[b] - y[a]) * (x[k] - x[a]) > (y[k] - y[a]) * (x[b] - x[a]):
                    break
                count -= 1
            corners[count] = k
            count += 1
        corner = 0
        for k in range(len(x)):
            if corner + 1 < count and x[k] >= x[corners[corner + 1]]:
                corner += 1
            a = corners[corner]
            hull = y[a]
            if corner + 1 < count:
                b = corners[corner + 1]
                hull += (y[b] - y[a]) * (x[k] - x[a]) / (x[b] - x[a])
            result[pixel, order[k]] = y[k] / hull if hull > y[k] else 1.0
