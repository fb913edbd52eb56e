"""The matrix product for one tile of pixels, and getting pixels from memory into tiles and back.

A tile is TILE pixels, one in each lane of a vector. A panel is the few rows of a matrix that are
multiplied with it at once.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._runtime.simd import (
    LANES,
    TILE,
    Vector,
    load,
    prefetch,
    splat,
    store,
    transpose,
    transpose_listed,
)
from somrpm._typing import Array

PANEL = 6  # outputs held in registers at once: twelve registers, which AVX2 has too
CACHE_LINE, PAGE = 64, 4096  # bytes


def aligned(
    *shape: int, dtype: DTypeLike = np.float32, allocate: Callable[..., Array] = np.zeros
) -> Array:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    buffer = allocate((math.prod(shape) + CACHE_LINE,), dtype)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE // buffer.itemsize
    return buffer[start : start + math.prod(shape)].reshape(shape)


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def as_panels(matrix: Array, width: int, factor: float) -> Array:
    """Regroup factor * matrix, (outputs, inputs), as float32 (panels, inputs, width)."""
    outputs, inputs = matrix.shape
    shape = -(-outputs // width), inputs, width
    # Only sparse rows read panels as vectors, and aligning takes longer than filling small ones.
    panels = np.zeros(shape, np.float32) if width == PANEL else aligned(*shape)
    _fill_panels(matrix, factor, panels)
    return panels


@bare_kernel
def _fill_panels(matrix: Array, factor: float, panels: Array) -> None:
    width = panels.shape[2]
    for j in range(len(matrix)):
        panel, column = panels[j // width], j % width
        for k in range(len(panel)):
            panel[k, column] = matrix[j, k] * factor


class Matrix(NamedTuple):
    """What `multiply_tile` takes for a whole product, on one thread."""

    panels: Array
    bias: Array
    every: Array  # panel
    products: Array

    @staticmethod
    def of(matrix: Array, bias: Array | float = 0.0) -> Matrix:
        """Prepare for pixels @ matrix + bias."""
        panels = as_panels(np.ascontiguousarray(matrix.T, float), PANEL, 1.0)
        biases = np.zeros(len(panels) * PANEL, np.float32)
        biases[: matrix.shape[1]] = bias
        return Matrix(panels, biases, np.arange(len(panels)), aligned(len(biases), TILE))


@kernel_part
def multiply_tile(
    tile: Array, panels: Array, bias: Array, wanted: Array, out: Array, step: Callable[..., Vector],
    ahead: Array | None,
) -> None:  # fmt: skip
    """Set out[j] = bias[j] + sum over k of matrix[j, k] * tile[k], in the wanted panels.

    `step` is `multiply_add`, or `multiply_add_pairs`. The first rows of `ahead`, which make the
    next tile, are fetched from memory meanwhile.
    """
    stride = -(-TILE // max(len(wanted), 1))
    for panel in wanted:
        j = panel * PANEL
        a, b, c = splat(bias[j]), splat(bias[j + 1]), splat(bias[j + 2])
        d, e, f = splat(bias[j + 3]), splat(bias[j + 4]), splat(bias[j + 5])
        factors = panels[panel]
        for k in range(len(factors)):
            values = load(tile, k * TILE)
            if ahead is not None:
                prefetch(ahead, (panel * len(factors) + k) * stride)
            a = step(values, splat(factors[k, 0]), a)
            b = step(values, splat(factors[k, 1]), b)
            c = step(values, splat(factors[k, 2]), c)
            d = step(values, splat(factors[k, 3]), d)
            e = step(values, splat(factors[k, 4]), e)
            f = step(values, splat(factors[k, 5]), f)
        store(out, j * TILE, a)
        store(out, (j + 1) * TILE, b)
        store(out, (j + 2) * TILE, c)
        store(out, (j + 3) * TILE, d)
        store(out, (j + 4) * TILE, e)
        store(out, (j + 5) * TILE, f)


@kernel_part
def copy_transposed(source: Array, target: Array) -> None:
    """Set target[col, row] = source[row, col] wherever both arrays have that place."""
    rows, cols = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    if min(rows, cols) < LANES:
        for row in range(rows):
            for col in range(cols):
                target[col, row] = source[row, col]
        return
    wide, high = source.shape[1], target.shape[1]
    for col_step in range(0, cols, LANES):
        for row_step in range(0, rows, LANES):
            col, row = min(col_step, cols - LANES), min(row_step, rows - LANES)
            transpose(source, row * wide + col, wide, target, col * high + row, high)


@kernel_part
def gather_tile(values: Array, order: Array, first: int, starts: Array, tile: Array) -> None:
    """Copy the rows from order[first] on into a tile. Spare lanes repeat the last row.

    `starts` has room for the places of two tiles' rows, as the next tile's are fetched meanwhile.
    """
    bands, last = values.shape[1], len(order) - 1
    for lane in range(2 * TILE):
        starts[lane] = order[min(first + lane, last)] * bands
    if bands >= LANES:
        for lane in range(0, TILE, LANES):
            for step in range(0, bands, LANES):
                k = min(step, bands - LANES)
                transpose_listed(values, starts[lane:], k, tile, k * TILE + lane, TILE)
                # A few at a time, as a burst of them would stall until memory answers.
                for ahead in range(LANES):
                    prefetch(values, starts[np.uint64(TILE + lane + ahead)] + k)
    else:
        for lane in range(TILE):
            spectrum = values[order[min(first + lane, last)]]
            for k in range(bands):
                tile[k, lane] = spectrum[k]
            prefetch(values, starts[TILE + lane])


@kernel_part
def fetch_ahead(values: Array, row: int) -> None:
    """Ask for what lies a page beyond a row: the processor looks ahead only within a page."""
    start = row * values.shape[1] + PAGE // values.itemsize
    for place in range(start, start + values.shape[1], CACHE_LINE // values.itemsize):
        prefetch(values, place)
