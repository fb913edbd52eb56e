"""Screening: score neurons in the few components that span them, and never read most spectra."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel
from somrpm_cli.simd import TILE, Vector, load, multiply_add, prefetch, splat, store
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.probe import Product
from somrpm_cli.som.search.rows import Rows, multiply
from somrpm_cli.som.search.tiles import CACHE_LINE, multiply_tile


class Heads(NamedTuple):
    tiles: (
        Array  # (tiles, head + 1, TILE): each pixel's |y|^2 and components; a probe may use fewer
    )

    @staticmethod
    def shape(pixels: int, head: int) -> tuple[int, int, int]:
        return -(-pixels // TILE), head + 1, TILE

    def multiply(
        self, order: Array, first: int, product: Product, wanted: Array, work: Workspace
    ) -> tuple[Vector, Vector]:
        """As for dense rows. The tiles already lie in `order`. Compiled into kernels."""
        tile, head = self.tiles[first // TILE], product.panels.shape[1]
        for place in range(tile.size, tile.size + (head + 1) * TILE, CACHE_LINE // 4):
            prefetch(tile, place)
        explained = splat(0.0)
        for k in range(1, head + 1):
            component = load(tile, k * TILE)
            explained = multiply_add(component, component, explained)
        multiply_tile(tile[1:], product.panels, product.bias, wanted, work.scores)
        lengths = load(tile, 0)
        return lengths, lengths - explained


def leading_directions(points: Array, count: int) -> Array:
    """Return orthonormal rows, strongest first, that nearly span `points`.

    Any orthonormal rows give exact results, so one round of subspace iteration is enough.
    """
    mixed = np.random.default_rng(0).standard_normal((count, len(points))) @ points
    columns = np.linalg.qr(points.T @ np.linalg.qr(points @ mixed.T)[0])[0]
    scores = points @ columns
    return np.ascontiguousarray((columns @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]).T)


@bare_kernel
def project(rows: Rows, order: Array, onto: Product, heads: Heads, work: Workspace) -> None:
    """Fill `heads` with the pixels listed in `order`."""
    head, every = heads.tiles.shape[1] - 1, work.panels[: len(onto.panels)]
    for panel in range(len(every)):
        every[panel] = panel
    for first in range(0, len(order), TILE):
        tile = heads.tiles[first // TILE]
        store(tile, 0, multiply(rows, order, first, onto, every, work)[0])
        for k in range(head):
            store(tile, (k + 1) * TILE, load(work.scores, k * TILE))
