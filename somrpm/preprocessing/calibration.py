"""From stored lines to rows of pixels in physical units: transposing, gain and offset, binning."""

import math
from types import SimpleNamespace

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.simd import LANES
from somrpm._runtime.tiles import copy_transposed
from somrpm._typing import Array
from somrpm.preprocessing.statistics import group_sums


def in_physical_units(
    values: Array, valid: Array, bands: Array, gains: Array | None, offsets: Array | None
) -> Array:
    """Pick pixels and bands, and apply gain and offset. Copy only if that changes anything."""
    unscaled = gains is None and offsets is None
    if unscaled and np.array_equal(bands, np.arange(values.shape[1])):
        return values if valid.all() else values.compress(valid, axis=0)
    scaled = bands[:0] if unscaled else bands
    gain = np.ones(len(scaled)) if gains is None else gains[scaled]
    offset = np.zeros(len(scaled)) if offsets is None else offsets[scaled]
    chosen = np.empty((np.count_nonzero(valid), len(bands)), values.dtype)
    runs = np.append(np.flatnonzero(np.diff(bands, prepend=-2) != 1), len(bands))
    _gather(values, valid, bands[runs[:-1]].astype(np.int64), runs, gain, offset, chosen)
    return chosen


@bare_kernel
def _gather(
    values: Array, valid: Array, firsts: Array, runs: Array, gain: Array, offset: Array, out: Array
) -> None:
    """Copy runs of neighboring bands. They begin at `firsts`, and at `runs` in `out`."""
    row = 0
    for pixel in range(len(values)):
        if valid[pixel]:
            for run in range(len(firsts)):
                first, start = np.uint64(firsts[run]), np.uint64(runs[run])
                for k in range(np.uint64(runs[run + 1]) - start):
                    out[row, start + k] = values[pixel, first + k]
            for band in range(len(gain)):
                out[row, band] = out[row, band] * gain[band] + offset[band]
            row += 1


def binned(valid: Array, values: Array, size: int) -> tuple[Array, Array]:
    """Average the valid pixels of each square. Squares at the edges may be smaller."""
    rows, cols = (math.ceil(length / size) for length in valid.shape)
    row, col = np.nonzero(valid)
    squares = row // size * cols + col // size
    counts = np.bincount(squares, minlength=rows * cols)
    means = group_sums(values, squares, len(counts))[counts > 0] / counts[counts > 0, None]
    return counts.reshape(rows, cols) > 0, means.astype(values.dtype)


def as_pixels(lines: Array, dtype: type) -> Array:
    """Return (pixels, bands), C-contiguous. NumPy transposes several times slower."""
    count, cols, bands = lines.shape
    planar = abs(lines.strides[2]) > abs(lines.strides[1]) and min(cols, bands) >= LANES
    if not planar:
        return _for_kernels(lines, dtype).reshape(-1, bands)
    pixels = np.empty((count * cols, bands), dtype)
    for line in range(count):
        planes = _for_kernels(lines[line].T, dtype)
        copy_transposed(planes, pixels[line * cols : (line + 1) * cols])
    return pixels


def _for_kernels(values: Array, dtype: type) -> Array:
    """Return a contiguous array, mapped straight from the file if that is how the file has it.

    Nothing writes to it. It only claims to be writable, or numba would compile each kernel twice.
    """
    values = np.require(values, dtype, ["C", "A"])
    interface = values.__array_interface__
    interface["data"] = (interface["data"][0], False)
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=values))
