"""The matrix product on one tile of pixels, held as rows of TILE values: a lane for each pixel."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel, kernel_part
from somrpm_cli.simd import LANES, TILE, load, multiply_add, splat, store

PANEL = 6  # outputs held in registers at once: twelve registers, which AVX2 has too
NARROWEST_PANEL = min(PANEL, LANES)  # sparse rows have panels of LANES
CACHE_LINE = 64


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
    # Only panels of LANES are read as vectors, and aligning takes longer than filling small ones.
    panels = aligned(*shape) if width == LANES else np.zeros(shape, np.float32)
    _fill_panels(matrix, factor, panels)
    return panels


@bare_kernel
def _fill_panels(matrix: Array, factor: float, panels: Array) -> None:
    width = panels.shape[2]
    for j in range(len(matrix)):
        panel, column = panels[j // width], j % width
        for k in range(len(panel)):
            panel[k, column] = matrix[j, k] * factor


@kernel_part
def multiply_tile(tile: Array, panels: Array, bias: Array, wanted: Array, out: Array) -> None:
    """Set out[j] = bias[j] + sum over k of matrix[j, k] * tile[k], in the wanted panels."""
    for panel in wanted:
        j = panel * PANEL
        a, b, c = splat(bias[j]), splat(bias[j + 1]), splat(bias[j + 2])
        d, e, f = splat(bias[j + 3]), splat(bias[j + 4]), splat(bias[j + 5])
        factors = panels[panel]
        for k in range(len(factors)):
            values = load(tile, k * TILE)
            a = multiply_add(values, splat(factors[k, 0]), a)
            b = multiply_add(values, splat(factors[k, 1]), b)
            c = multiply_add(values, splat(factors[k, 2]), c)
            d = multiply_add(values, splat(factors[k, 3]), d)
            e = multiply_add(values, splat(factors[k, 4]), e)
            f = multiply_add(values, splat(factors[k, 5]), f)
        store(out, j * TILE, a)
        store(out, (j + 1) * TILE, b)
        store(out, (j + 2) * TILE, c)
        store(out, (j + 3) * TILE, d)
        store(out, (j + 4) * TILE, e)
        store(out, (j + 5) * TILE, f)
