"""Pixels stored as their non-zeros, as suits counts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel, kernel_part, method_of_first
from somrpm_cli.simd import (
    LANES,
    TILE,
    Vector,
    join_low_halves,
    lanes_not_above,
    load,
    load_halves,
    lowest_lane,
    multiply_add,
    prefetch,
    splat,
    store,
    swap_halves,
    transpose,
)
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.probe import Product
from somrpm_cli.som.search.tiles import CACHE_LINE, as_panels

MAX_BANDS = 1 << 16
GROUP = 4  # each pixel's entries are padded with zeros to whole groups, for an unrolled loop
LOOK_AHEAD = 8  # pixels

_fetch, _unpack = method_of_first("fetch"), method_of_first("unpack")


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
        return as_panels(matrix, LANES, factor * scale)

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

    def multiply(
        self, order: Array, first: int, product: Product, wanted: Array, work: Workspace
    ) -> tuple[Vector, Vector]:
        """As for dense rows, but vectorised across outputs. The frame must not be centred."""
        square, last = work.tile, len(order) - 1
        for panel in wanted:
            factors = product.panels[panel]
            bias = join_low_halves(load(product.bias, panel * LANES), splat(0.0))
            for lane in range(TILE):
                pixel = order[min(first + lane, last)]
                if panel == wanted[0]:
                    _fetch(self, order[min(first + lane + LOOK_AHEAD, last)])
                sums, more = bias, splat(0.0)
                for entry in range(self.starts[pixel], self.starts[pixel + 1], GROUP):
                    sums = _add_two(self, entry, factors, sums)
                    more = _add_two(self, entry + 2, factors, more)
                sums = sums + more
                store(square, lane * TILE, sums + swap_halves(sums))
            for lane in range(0, TILE, LANES):
                transpose(square, lane * TILE, TILE, work.scores, panel * LANES * TILE + lane, TILE)
        for lane in range(TILE):
            square[0, lane] = (
                self.norms[order[min(first + lane, last)]] * product.frame.scale
            ) ** 2
        return load(square, 0), splat(0.0)

    def fetch(self, pixel: int) -> None:
        for entry in range(self.starts[pixel], self.starts[pixel + 1], CACHE_LINE // 4):
            prefetch(self.values, entry)
            prefetch(self.columns, entry)

    def unpack(self, pixel: int, buffer: Array) -> None:
        for k in range(len(buffer)):
            buffer[k] = 0
        for entry in range(np.uint64(self.starts[pixel]), np.uint64(self.starts[pixel + 1])):
            buffer[self.columns[entry]] += self.values[entry]

    def transfer(self, pixel: int, scales: Array, source: Array, target: Array) -> None:
        for entry in range(np.uint64(self.starts[pixel]), np.uint64(self.starts[pixel + 1])):
            k = self.columns[entry]
            amount = np.int64(self.values[entry] * scales[k])
            source[k] -= amount
            target[k] += amount


@kernel_part
def _add_two(rows: SparseRows, entry: int, factors: Array, sums: Vector) -> Vector:
    """Add two entries' products, one to each half of `sums`."""
    i, j = np.uint64(entry), np.uint64(entry + 1)  # unsigned: numba tests no sign then
    loaded = load_halves(factors, rows.columns[i] * LANES, rows.columns[j] * LANES)
    return multiply_add(loaded, join_low_halves(splat(rows.values[i]), splat(rows.values[j])), sums)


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
