"""The matrix product for one tile of pixels, and the buffers that it works in.

A tile is TILE pixels, one in each lane of a vector. A panel is the few neurons that are multiplied
with it at once, and a slot is a neuron's place in the order of the panels.
"""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._runtime.simd import LANES, TILE, Vector, load, splat, store
from somrpm._typing import Array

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


@kernel_part
def multiply_tile(
    tile: Array, panels: Array, bias: Array, wanted: Array, out: Array, step: Callable[..., Vector]
) -> None:
    """Set out[j] = bias[j] + sum over k of matrix[j, k] * tile[k], in the wanted panels.

    `step` is `multiply_add`, or `multiply_add_pairs`.
    """
    for panel in wanted:
        j = panel * PANEL
        a, b, c = splat(bias[j]), splat(bias[j + 1]), splat(bias[j + 2])
        d, e, f = splat(bias[j + 3]), splat(bias[j + 4]), splat(bias[j + 5])
        factors = panels[panel]
        for k in range(len(factors)):
            values = load(tile, k * TILE)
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


MOST_PRODUCTS = 2e10  # in one call of a kernel, since only Python can respond to a signal
LEAST_WORK = 1e6  # pixels x (neurons + 64) in one call, so that Python's overhead stays small


def pixels_per_call(neurons: int, bands: int) -> tuple[float, float]:
    """Return the least and the most pixels that one call of a kernel should search."""
    return LEAST_WORK / (neurons + 64), MOST_PRODUCTS / neurons / bands


QUEUE_LENGTH = 512
CHUNK = 1024  # pixels that are searched between two updates of the sums


class Workspace(NamedTuple):
    """One thread's buffers. They name neurons by their slots."""

    scores: Array  # (neurons and padding, TILE)
    tile: Array
    starts: Array  # of the lanes' spectra, in this tile and the next
    spectrum: Array
    panels: Array  # those that the tile at hand must be multiplied by
    floors: Array  # for each of them, the least that its scores can be
    contenders: Array  # which of them hold a neuron that some lane cannot rule out
    lanes: Array
    candidates: Array  # (neurons + 1, 2): a neuron, and the lanes that could not rule it out
    queue: Array  # the pixels to refine, each as its place, a count, and that many neurons
    changed: Array  # the places of those that change neuron

    @staticmethod
    def of(neurons: int, bands: int) -> Workspace:
        panels = neurons // NARROWEST_PANEL + 1
        # All are aligned and padded, so that no two threads write to one cache line.
        return Workspace(
            scores=aligned(neurons + PANEL + TILE, TILE),
            tile=aligned(max(bands, 2 * TILE), TILE),
            starts=aligned(2 * TILE, dtype=np.int64),
            spectrum=aligned(bands),
            panels=aligned(panels, dtype=np.int64),
            floors=aligned(panels, TILE),
            contenders=aligned(panels, dtype=np.int64),
            lanes=aligned(TILE),
            candidates=aligned(neurons + 1, 2, dtype=np.int64),
            queue=aligned(QUEUE_LENGTH + TILE * (neurons + 2), dtype=np.int64),
            changed=aligned(CHUNK, dtype=np.int64),
        )


class _Own(threading.local):
    def __init__(self) -> None:
        self.workspace = lru_cache(maxsize=1)(Workspace.of)


_own = _Own()


def own_workspace(neurons: int, bands: int) -> Workspace:
    """Return this thread's buffers. They carry nothing from one call of a kernel to the next."""
    return _own.workspace(neurons, bands)
