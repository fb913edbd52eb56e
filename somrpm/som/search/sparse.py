"""Pixels stored as their non-zeros, as suits counts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part, method_of_first
from somrpm._runtime.simd import (
    LANES,
    QUAD,
    TILE,
    Vector,
    count_lanes,
    gather_quad,
    lanes_not_above,
    load,
    load_quad,
    load_short,
    lowest_lane,
    multiply_add,
    prefetch,
    splat,
    splat_quad,
    splat_short,
    store,
    total,
    transpose,
)
from somrpm._runtime.tiles import CACHE_LINE, as_panels
from somrpm._typing import Array
from somrpm.som.search.codebook import Codebook, Frame, Product
from somrpm.som.search.workspace import Workspace

MAX_BANDS = 1 << 16
GROUP = QUAD  # each pixel's entries are padded with zeros to whole groups, for unrolled loops
LINE = CACHE_LINE // 4  # float32 values
LOOK_AHEAD = 8  # pixels
FETCHED_LINES = 8
LISTED_AT_ONCE = TILE // 4  # non-zeros: one round is nearly always enough
PANELS_AT_ONCE = 4  # they share the loads of each entry

_fetch, _unpack = method_of_first("fetch"), method_of_first("unpack")


class SparseRows(NamedTuple):
    starts: Array  # (pixels + 1): where each pixel's entries begin
    columns: Array  # uint16
    values: Array
    norms: Array  # float64, of each pixel
    bands: int

    @staticmethod
    def of(pixels: Array) -> SparseRows:
        pixels = np.require(pixels, np.float32, ["C", "W"])
        count, bands = pixels.shape
        room = count * (bands + GROUP) + LISTED_AT_ONCE
        starts, norms = np.zeros(count + 1, np.int64), np.empty(count)
        rows = SparseRows(
            starts, np.empty(room, np.uint16), np.empty(room, np.float32), norms, bands
        )
        _compress(pixels, rows)
        used = starts[-1]
        return rows._replace(columns=rows.columns[:used], values=rows.values[:used])

    def pieces(self) -> list[Array]:
        return [np.diff(self.starts).astype(np.int32), self.columns, self.values, self.norms]

    def of_pieces(self, pieces: list[Array], allocate: Callable[..., Array]) -> SparseRows:
        entries, columns, values, norms = pieces
        starts = allocate((len(entries) + 1,), np.int64)
        starts[0], starts[1:] = 0, entries
        return SparseRows(np.cumsum(starts, out=starts), columns, values, norms, self.bands)

    @staticmethod
    def panel_width() -> int:
        return LANES

    @staticmethod
    def product(frame: Frame, matrix: Array, factor: float) -> Product:
        """Panels lie side by side, so that a non-zero uses all of each cache line it loads."""
        panels = as_panels(matrix, LINE if len(matrix) > LANES else LANES, factor * frame.scale)
        return Product.unbiased(frame, panels, len(matrix), LANES)

    @property
    def pixels(self) -> int:
        return len(self.norms)

    @property
    def longest(self) -> int:
        return int(np.diff(self.starts).max(initial=0))

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes + self.norms.nbytes

    def value_range(self) -> tuple[Array, Array]:
        """Return each band's least and greatest value."""
        low, high = np.full((2, self.bands), [[np.inf], [-np.inf]], np.float32)
        counts = np.zeros(self.bands, np.int64)
        _widen_range(self.columns, self.values, low, high, counts)
        zeros = counts < self.pixels
        return np.minimum(low, 0, out=low, where=zeros), np.maximum(high, 0, out=high, where=zeros)

    def take(self, pixels: Array) -> Array:
        out = np.empty((len(pixels), self.bands), np.float32)
        _expand(self, pixels, out)
        return out

    # The methods below are compiled into kernels.

    def multiply(
        self, order: Array, first: int, product: Product, wanted: Array, work: Workspace
    ) -> Vector:
        """As for dense rows, but vectorized across outputs. The frame must not be centered."""
        square, last, stride = work.tile, len(order) - 1, PANELS_AT_ONCE * LANES
        for done in range(0, len(wanted), PANELS_AT_ONCE):
            panels = wanted[done : done + PANELS_AT_ONCE]
            for lane in range(TILE):
                if not done:
                    prefetch(self.starts, order[min(first + lane + 2 * LOOK_AHEAD, last)])
                    _fetch(self, order[min(first + lane + LOOK_AHEAD, last)])
                pixel = order[min(first + lane, last)]
                _multiply_pixel(self, pixel, product, panels, square, lane * stride)
            for index in range(len(panels)):
                for lane in range(0, TILE, LANES):
                    source, target = lane * stride + index * LANES, panels[index] * LANES * TILE
                    transpose(square, source, stride, work.scores, target + lane, TILE)
        for lane in range(TILE):
            square[0, lane] = (
                self.norms[order[min(first + lane, last)]] * product.frame.scale
            ) ** 2
        return load(square, 0)

    def locate(self, pixel: int) -> None:
        prefetch(self.values, self.starts[pixel])
        prefetch(self.columns, self.starts[pixel])
        prefetch(self.norms, pixel)

    def fetch(self, pixel: int) -> None:
        """Prefetch a pixel.

        The count of prefetches is fixed, so that no branch waits for `starts` to arrive.
        """
        start, last = self.starts[pixel], self.starts[pixel + 1] - 1
        for step in range(FETCHED_LINES):
            prefetch(self.values, min(start + step * LINE, last))
        for step in range(FETCHED_LINES // 2):
            prefetch(self.columns, min(start + step * (CACHE_LINE // 2), last))
        prefetch(self.norms, pixel)

    def rule_out(self, pixel: int, slots: Array, codebook: Codebook) -> int:
        """Keep the candidates that float64 scores from the non-zeros leave in; return how many.

        Such a score, and the deciding distance, each have under `bands + 8` roundings of at most
        2^-53 (|y| + |v|)^2. The error taken here is over twice their sum, and covers underflow.
        """
        scale, kept, last = codebook.product.frame.scale, 0, len(slots) - 1
        floor = limit = np.inf  # the least and the most that the best score so far can be
        length = (self.norms[pixel] * scale) ** 2
        shared = next_shared = 0.0
        for index in range(len(slots)):
            slot, shared = slots[index], next_shared
            if index % 2 == 0:
                one, other = codebook.neurons[slot], codebook.neurons[slots[min(index + 1, last)]]
                shared, next_shared = _dots(
                    self, pixel, codebook.weights[one], codebook.weights[other]
                )
            score = codebook.lengths[slot] - 2 * shared * scale**2
            error = 1e-15 * (self.bands + 8) * (length + codebook.lengths[slot] + 1)
            kept *= not score + error < floor
            slots[kept] = slot
            kept += not score - error > limit
            floor, limit = min(floor, score - error), min(limit, score + error)
        return kept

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
def _multiply_pixel(
    rows: SparseRows, pixel: int, product: Product, panels: Array, out: Array, place: int
) -> None:
    """Write one pixel's outputs in up to four panels, side by side from `place` on."""
    count = len(panels)
    p, q, r, s = panels[0], panels[min(1, count - 1)], panels[min(2, count - 1)], panels[count - 1]
    a, b = load_short(product.bias, p * LANES), load_short(product.bias, q * LANES)
    c, d = load_short(product.bias, r * LANES), load_short(product.bias, s * LANES)
    for entry in range(rows.starts[pixel], rows.starts[pixel + 1], GROUP):
        a = a + _multiply_group(rows, entry, product.panels, p)
        if count > 1:
            b = b + _multiply_group(rows, entry, product.panels, q)
            if count > 2:
                c = c + _multiply_group(rows, entry, product.panels, r)
                if count > 3:
                    d = d + _multiply_group(rows, entry, product.panels, s)
    store(out, place, a)
    store(out, place + LANES, b)
    store(out, place + 2 * LANES, c)
    store(out, place + 3 * LANES, d)


@kernel_part
def _multiply_group(rows: SparseRows, first: int, factors: Array, panel: int) -> Vector:
    entry = np.uint64(first)  # unsigned: numba tests no sign then
    line, place, stride = panel * LANES // LINE, panel * LANES % LINE, factors.shape[2]
    start = line * LINE * rows.bands + place
    loaded = load_short(factors, start + rows.columns[entry] * stride)
    sums = loaded * splat_short(rows.values[entry])
    for step in range(1, GROUP):
        entry = np.uint64(first + step)
        loaded = load_short(factors, start + rows.columns[entry] * stride)
        sums = multiply_add(loaded, splat_short(rows.values[entry]), sums)
    return sums


@kernel_part
def _dots(rows: SparseRows, pixel: int, one: Array, other: Array) -> tuple[float, float]:
    """Multiply a pixel by two neurons, which share the loads of each entry."""
    sums = other_sums = splat_quad(0.0)
    for entry in range(rows.starts[pixel], rows.starts[pixel + 1], GROUP):
        values = load_quad(rows.values, entry)
        sums = multiply_add(values, gather_quad(one, rows.columns, entry), sums)
        other_sums = multiply_add(values, gather_quad(other, rows.columns, entry), other_sums)
    return total(sums), total(other_sums)


@bare_kernel
def _compress(pixels: Array, rows: SparseRows) -> None:
    used = 0
    for pixel in range(len(pixels)):
        spectrum, start, length = pixels[pixel], used, 0.0
        used += _list_non_zeros(spectrum, rows.columns[start:])
        for entry in range(np.uint64(start), np.uint64(used)):
            rows.values[entry] = value = spectrum[rows.columns[entry]]
            length += np.float64(value) ** 2
        while used % GROUP:
            rows.columns[used], rows.values[used] = 0, 0
            used += 1
        rows.starts[pixel + 1], rows.norms[pixel] = used, np.sqrt(length)


@kernel_part
def _list_non_zeros(spectrum: Array, columns: Array) -> int:
    """Return how many there are. Up to LISTED_AT_ONCE columns beyond those are overwritten."""
    whole, zero, count = len(spectrum) - len(spectrum) % TILE, splat(0.0), 0
    for first in range(0, whole, TILE):
        values = load(spectrum, first)
        zeros = lanes_not_above(values, zero) & lanes_not_above(zero, values)
        present = ~zeros & ((1 << TILE) - 1)
        start, count = count, count + count_lanes(present)
        for place in range(start, max(count, start + 1), LISTED_AT_ONCE):
            for step in range(LISTED_AT_ONCE):
                columns[np.uint64(place + step)] = first + lowest_lane(present)
                present &= present - 1
    for k in range(whole, len(spectrum)):
        columns[count] = k
        count += spectrum[k] != 0
    return count


@bare_kernel
def _widen_range(columns: Array, values: Array, low: Array, high: Array, counts: Array) -> None:
    for entry in range(len(values)):
        k, value = columns[entry], values[entry]
        if value:  # and not padding
            low[k], high[k], counts[k] = min(low[k], value), max(high[k], value), counts[k] + 1


@bare_kernel
def _expand(rows: SparseRows, pixels: Array, out: Array) -> None:
    for index in range(len(pixels)):
        _unpack(rows, pixels[index], out[index])
