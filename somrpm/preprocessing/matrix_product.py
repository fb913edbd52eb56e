"""Multiply many spectra by a few axes. BLAS takes up to twice as long, as it copies them first."""

import numpy as np

from somrpm._runtime.jit import compact_kernel, summing_kernel
from somrpm._runtime.simd import TILE, multiply_add
from somrpm._runtime.tiles import (
    PANEL,
    Matrix,
    aligned,
    copy_transposed,
    fetch_ahead,
    multiply_tile,
)
from somrpm._typing import Array


def scores_along(values: Array, axes: Array) -> Array:
    """Return values @ axes, in the type of the values."""
    if values.dtype != np.float32:
        return values @ axes.astype(values.dtype)
    scores, matrix = np.empty((len(values), axes.shape[1]), np.float32), Matrix.of(axes)
    _multiply(np.ascontiguousarray(values), matrix, aligned(len(axes), TILE), scores)
    return scores


@compact_kernel
def _multiply(values: Array, matrix: Matrix, tile: Array, scores: Array) -> None:
    panels, bias, every, products = matrix
    for first in range(0, len(values), TILE):
        copy_transposed(values[first:], tile)
        multiply_tile(tile, panels, bias, every, products, multiply_add, values[first + TILE :])
        copy_transposed(products, scores[first:])


def standard_scores(values: Array, mean: Array, scale: Array, axes: Array) -> tuple[Array, Array]:
    """Return the scores of (values - mean) * scale along `axes`, and its squared lengths.

    Callers have about one panel of axes, which would not pay for copying the values into tiles.
    """
    with np.errstate(over="ignore"):  # a spike may overflow
        mean, scale = mean.astype(values.dtype), scale.astype(values.dtype)
    bands, count = axes.shape
    rows = np.zeros((-(-count // PANEL), PANEL, bands), np.float32)
    rows.reshape(-1, bands)[:count] = axes.T
    # A row for each axis, as NumPy is slow along short rows.
    scores, squares = np.empty((count, len(values)), np.float32), np.empty(len(values), np.float32)
    _standardize(np.ascontiguousarray(values), mean, scale, rows, scores, squares)
    return scores.T, squares


@summing_kernel
def _standardize(
    values: Array, mean: Array, scale: Array, axes: Array, scores: Array, squares: Array
) -> None:
    for pixel in range(len(values)):
        fetch_ahead(values, pixel)
        for panel in range(len(axes)):
            a = b = c = d = e = f = length = np.float32(0)
            for k in range(values.shape[1]):
                value = np.float32((values[pixel, k] - mean[k]) * scale[k])
                length += value * value
                a, b = a + value * axes[panel, 0, k], b + value * axes[panel, 1, k]
                c, d = c + value * axes[panel, 2, k], d + value * axes[panel, 3, k]
                e, f = e + value * axes[panel, 4, k], f + value * axes[panel, 5, k]
            squares[pixel], sums, own = length, (a, b, c, d, e, f), scores[panel * PANEL :]
            for at in range(min(PANEL, len(own))):
                own[at, pixel] = sums[at]
