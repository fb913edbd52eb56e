"""Pixels stored as whole float32 spectra."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somrpm._runtime.simd import (
    TILE,
    Vector,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
)
from somrpm._runtime.tiles import CACHE_LINE, PANEL, as_panels, gather_tile, multiply_tile
from somrpm._typing import Array
from somrpm.som.search.codebook import Codebook, Frame, Product
from somrpm.som.search.workspace import Workspace

# Adding this to a whole number under 2^51 leaves that number in the sum's low bits. Before AVX-512,
# no vector instruction turns float64 into int64.
INTEGER_SHIFT = 1.5 * 2.0**52
INTEGER_SHIFT_BITS = int(np.float64(INTEGER_SHIFT).view(np.int64))


class DenseRows(NamedTuple):
    values: Array  # (pixels, bands)

    @staticmethod
    def of(pixels: Array) -> DenseRows:
        return DenseRows(np.require(pixels, np.float32, ["C", "W"]))

    def pieces(self) -> list[Array]:
        """Return arrays that can each be joined end to end with those of other pixels."""
        return [self.values]

    def of_pieces(self, pieces: list[Array], allocate: Callable[..., Array]) -> DenseRows:
        """Return other pixels of the same bands."""
        return DenseRows(*pieces)

    @staticmethod
    def panel_width() -> int:
        return PANEL

    @staticmethod
    def product(frame: Frame, matrix: Array, factor: float) -> Product:
        return Product.unbiased(frame, as_panels(matrix, PANEL, factor), len(matrix))

    @property
    def pixels(self) -> int:
        return len(self.values)

    @property
    def bands(self) -> int:
        return self.values.shape[1]

    @property
    def longest(self) -> int:
        return self.bands

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def take(self, pixels: Array) -> Array:
        return self.values[pixels]

    # The methods below are compiled into kernels.

    def multiply(
        self, order: Array, first: int, product: Product, wanted: Array, work: Workspace
    ) -> Vector:
        """Score the tile of pixels from order[first] on. Return its |y|^2."""
        tile, bands = work.tile, self.values.shape[1]
        gather_tile(self.values, order, first, work.starts, tile)
        lengths, scale = splat(0.0), splat(product.frame.scale)
        for k in range(bands):
            moved = (load(tile, k * TILE) - splat(product.frame.center[k])) * scale
            store(tile, k * TILE, moved)
            lengths = multiply_add(moved, moved, lengths)
        multiply_tile(tile, product.panels, product.bias, wanted, work.scores, multiply_add, None)
        return lengths

    def locate(self, pixel: int) -> None:
        prefetch(self.values, pixel * self.values.shape[1])

    def fetch(self, pixel: int) -> None:
        bands = self.values.shape[1]
        for k in range(0, min(bands + CACHE_LINE // 4, 256), CACHE_LINE // 4):
            prefetch(self.values, pixel * bands + k)

    def rule_out(self, pixel: int, slots: Array, codebook: Codebook) -> int:
        """Keep all candidates: for dense pixels, no test is cheaper than the deciding distance."""
        return len(slots)

    def unpack(self, pixel: int, buffer: Array) -> None:
        for k in range(len(buffer)):
            buffer[k] = self.values[pixel, k]

    def transfer(self, pixel: int, scales: Array, source: Array, target: Array) -> None:
        spectrum = self.values[pixel]
        for k in range(len(spectrum)):
            shifted = np.float64(np.trunc(spectrum[k] * scales[k]) + INTEGER_SHIFT)
            amount = shifted.view(np.int64) - INTEGER_SHIFT_BITS
            source[k] -= amount
            target[k] += amount
