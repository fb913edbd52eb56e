"""Pixels stored as their non-zeros, as suits counts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel, method_of_first
from somrpm_cli.simd import (
    LANES,
    TILE,
    Vector,
    lanes_not_above,
    load,
    lowest_lane,
    multiply_add,
    prefetch,
    splat,
    store,
    transpose,
)
from somrpm_cli.som.search.probe import Product
from somrpm_cli.som.search.tiles import CACHE_LINE, as_panels

MAX_BANDS = 1 << 16
GROUP = 4  # each pixel's entries are padded with zeros to whole groups, for an unrolled loop


class SparseRows(NamedTuple):
    starts: Array  # (pixels + 1): where each pixel's entries begin
    columns: Array  # uint16
    values: Array
    norms: Array  # float64, of each pixel
    bands: int

    @staticmethod
    def of(pixels: Array) -> "SparseRows":
        pixels = np.require(pixels, np.float32, ["C", "W"])
        count, bands = pixels.shape
        room = count * (bands + GROUP)
        starts, norms = np.zeros(count + 1, np.int64), np.empty(count)
        rows = SparseRows(
            starts, np.empty(room, np.uint16), np.empty(room, np.float32), norms, bands
        )
        _compress(pixels, rows)
        used = starts[-1]
        return rows._replace(columns=rows.columns[:used].copy(), values=rows.values[:used].copy())

    @staticmethod
    def joined(parts: Sequence["SparseRows"], allocate: Callable[..., Array]) -> "SparseRows":
        def join(arrays: list[Array]) -> Array:
            return np.concatenate(arrays, out=allocate((sum(map(len, arrays)),), arrays[0].dtype))

        starts = join([parts[0].starts[:1], *(np.diff(part.starts) for part in parts)])
        return SparseRows(
            np.cumsum(starts, out=starts),
            join([part.columns for part in parts]),
            join([part.values for part in parts]),
            join([part.norms for part in parts]),
            parts[0].bands,
        )

    @staticmethod
    def panels(matrix: Array, factor: float, scale: float) -> Array:
        return as_panels(matrix, TILE, factor * scale)

    @property
    def pixels(self) -> int:
        return len(self.norms)

    @property
    def longest(self) -> int:
        return int(np.diff(self.starts).max(initial=0))

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes + self.norms.nbytes

    def take(self, pixels: Array) -> Array:
        out = np.empty((len(pixels), self.bands), np.float32)
        _expand(self, pixels, out)
        return out

    # The methods below are compiled into kernels.

    def multiply(self, first: int, product: Product, out: Array, square: Array) -> Vector:
        """As for dense rows, but vectorised across outputs. The frame must not be centred."""
        last = len(self.norms) - 1
        columns, values = self.columns, self.values
        for panel in range(len(product.panels)):
            factors = product.panels[panel]
            for lane in range(TILE):
                pixel = min(first + lane, last)
                a, b = load(product.bias, panel * TILE), splat(0.0)
                c, d = b, b
                for entry in range(self.starts[pixel], self.starts[pixel + 1], GROUP):
                    i = np.uint64(entry)  # unsigned, so that numba does not test for a negative
                    j, k, m = i + np.uint64(1), i + np.uint64(2), i + np.uint64(3)
                    a = multiply_add(load(factors, columns[i] * TILE), splat(values[i]), a)
                    b = multiply_add(load(factors, columns[j] * TILE), splat(values[j]), b)
                    c = multiply_add(load(factors, columns[k] * TILE), splat(values[k]), c)
                    d = multiply_add(load(factors, columns[m] * TILE), splat(values[m]), d)
                store(square, lane * TILE, (a + b) + (c + d))
            for corner in range(4):
                lane, output = corner // 2 * LANES, corner % 2 * LANES
                target = (panel * TILE + output) * TILE + lane
                transpose(square, lane * TILE + output, TILE, out, target, TILE)
        for lane in range(TILE):
            square[0, lane] = (self.norms[min(first + lane, last)] * product.frame.scale) ** 2
        return load(square, 0)

    def fetch(self, pixel: int) -> None:
        for entry in range(self.starts[pixel], self.starts[pixel + 1], CACHE_LINE // 4):
            prefetch(self.values, entry)
            prefetch(self.columns, entry)

    def unpack(self, pixel: int, buffer: Array) -> None:
        for k in range(len(buffer)):
            buffer[k] = 0
        for entry in range(self.starts[pixel], self.starts[pixel + 1]):
            buffer[self.columns[entry]] += self.values[entry]

    def transfer(self, pixel: int, scales: Array, source: Array, target: Array) -> None:
        for entry in range(self.starts[pixel], self.starts[pixel + 1]):
            k = self.columns[entry]
            amount = np.int64(self.values[entry] * scales[k])
            source[k] -= amount
            target[k] += amount


@bare_kernel
def _compress(pixels: Array, rows: SparseRows) -> None:
    bands, zero, used = pixels.shape[1], splat(0.0), 0
    whole = bands - bands % TILE
    for pixel in range(len(pixels)):
        spectrum = pixels[pixel]
        for first in range(0, whole, TILE):
            values = load(spectrum, first)
            zeros = lanes_not_above(values, zero) & lanes_not_above(zero, values)
            present = ~zeros & ((1 << TILE) - 1)
            while present:
                rows.columns[used] = first + lowest_lane(present)
                used += 1
                present &= present - 1
        for k in range(whole, bands):
            rows.columns[used] = k
            used += spectrum[k] != 0
        length = 0.0
        for entry in range(rows.starts[pixel], used):
            rows.values[entry] = spectrum[rows.columns[entry]]
            length += np.float64(rows.values[entry]) ** 2
        while used % GROUP:
            rows.columns[used], rows.values[used] = 0, 0
            used += 1
        rows.starts[pixel + 1], rows.norms[pixel] = used, np.sqrt(length)


@bare_kernel
def _expand(rows: SparseRows, pixels: Array, out: Array) -> None:
    for index in range(len(pixels)):
        _unpack(rows, pixels[index], out[index])


_unpack = method_of_first("unpack")
