"""Pixels stored as whole float32 spectra."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.simd import (
    LANES,
    TILE,
    Vector,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    transpose,
)
from somrpm_cli.som.search.probe import Product
from somrpm_cli.som.search.tiles import CACHE_LINE, PANEL, as_panels, multiply_tile


class DenseRows(NamedTuple):
    values: Array  # (pixels, bands)

    @staticmethod
    def of(pixels: Array) -> "DenseRows":
        return DenseRows(np.require(pixels, np.float32, ["C", "W"]))

    @staticmethod
    def joined(parts: Sequence["DenseRows"], allocate: Callable[..., Array]) -> "DenseRows":
        values = allocate((sum(part.pixels for part in parts), parts[0].bands), np.float32)
        return DenseRows(np.concatenate([part.values for part in parts], out=values))

    @staticmethod
    def panels(matrix: Array, factor: float, scale: float) -> Array:
        return as_panels(matrix, PANEL, factor)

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

    def multiply(self, first: int, product: Product, out: Array, tile: Array) -> Vector:
        """Write the product for the tile that starts at pixel `first`, and return its |y|^2."""
        values = self.values
        count, bands = min(TILE, len(values) - first), values.shape[1]
        if count == TILE and bands >= LANES:
            for lane in range(0, TILE, LANES):
                for step in range(0, bands, LANES):
                    k = min(step, bands - LANES)
                    start = (first + lane) * bands + k
                    transpose(values, start, bands, tile, k * TILE + lane, TILE)
        else:
            for lane in range(TILE):
                spectrum = values[first + min(lane, count - 1)]
                for k in range(bands):
                    tile[k, lane] = spectrum[k]
        lengths, scale = splat(0.0), splat(product.frame.scale)
        for k in range(bands):
            moved = (load(tile, k * TILE) - splat(product.frame.centre[k])) * scale
            store(tile, k * TILE, moved)
            lengths = multiply_add(moved, moved, lengths)
        multiply_tile(tile, product.panels, product.bias, out, values[first : first + count])
        return lengths

    def fetch(self, pixel: int) -> None:
        bands = self.values.shape[1]
        for k in range(0, min(bands + CACHE_LINE // 4, 256), CACHE_LINE // 4):
            prefetch(self.values, pixel * bands + k)

    def unpack(self, pixel: int, buffer: Array) -> None:
        for k in range(len(buffer)):
            buffer[k] = self.values[pixel, k]

    def transfer(self, pixel: int, scales: Array, source: Array, target: Array) -> None:
        spectrum = self.values[pixel]
        for k in range(len(spectrum)):
            amount = np.int64(spectrum[k] * scales[k])
            source[k] -= amount
            target[k] += amount
