"""Multiply many spectra by a few axes. BLAS takes up to twice as long, as it copies them first."""

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array

AT_ONCE = 6  # axes, whose sums stay in registers
MOST_AXES = 18  # with more, BLAS is quicker


def scores_along(values: Array, axes: Array) -> Array:
    """Return values @ axes, in the type of the values."""
    if axes.shape[1] > MOST_AXES:
        return values @ axes.astype(values.dtype)
    return _multiplied(values, None, None, axes, values.dtype.type)[0]


def standard_scores(values: Array, mean: Array, scale: Array, axes: Array) -> tuple[Array, Array]:
    """Return the scores of (values - mean) * scale along `axes`, and its squared lengths."""
    with np.errstate(over="ignore"):  # a spike may overflow
        mean, scale = mean.astype(values.dtype), scale.astype(values.dtype)
    return _multiplied(values, mean, scale, axes, np.float32)


def _multiplied(
    values: Array,
    mean: Array | None,
    scale: Array | None,
    axes: Array,
    number: type[np.floating],
) -> tuple[Array, Array]:
    bands, count = axes.shape
    rows = np.zeros((-(-count // AT_ONCE), AT_ONCE, bands), number)
    rows.reshape(-1, bands)[:count] = axes.T
    scores, squares = np.empty((len(values), count), number), np.empty(len(values), number)
    _multiply(np.ascontiguousarray(values), mean, scale, rows, scores, squares)
    return scores, squares


@summing_kernel
def _multiply(
    values: Array, mean: Array | None, scale: Array | None, axes: Array, scores: Array,
    squares: Array,
) -> None:  # fmt: skip
    number = scores.dtype.type
    for pixel in range(len(values)):
        for panel in range(len(axes)):
            a = b = c = d = e = f = length = number(0)
            for k in range(values.shape[1]):
                value = number(values[pixel, k])
                if mean is not None and scale is not None:
                    value = number((values[pixel, k] - mean[k]) * scale[k])
                    length += value * value
                a, b = a + value * axes[panel, 0, k], b + value * axes[panel, 1, k]
                c, d = c + value * axes[panel, 2, k], d + value * axes[panel, 3, k]
                e, f = e + value * axes[panel, 4, k], f + value * axes[panel, 5, k]
            squares[pixel], sums, own = length, (a, b, c, d, e, f), scores[pixel, panel * AT_ONCE :]
            for at in range(min(AT_ONCE, len(own))):
                own[at] = sums[at]
