"""Screening: score neurons in the few components that span them, and never read most spectra."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel
from somrpm_cli.simd import TILE, Vector, load, multiply_add, splat, store
from somrpm_cli.som.search.probe import Product, reach_of
from somrpm_cli.som.search.rows import Rows, multiply
from somrpm_cli.som.search.tiles import multiply_tile


class Heads(NamedTuple):
    tiles: Array  # (tiles, head + 1, TILE): each pixel's components, and last its reach

    def multiply(self, first: int, product: Product, out: Array, unused: Array) -> Vector:
        """Write the product for one tile, and return its reaches. Compiled into kernels."""
        tile = self.tiles[first // TILE]
        multiply_tile(tile, product.panels, product.bias, out, tile)
        return load(tile, (len(tile) - 1) * TILE)


def leading_directions(points: Array, count: int) -> Array:
    """Return orthonormal rows, strongest first, that nearly span `points`.

    Any orthonormal rows give exact results, so one round of subspace iteration is enough.
    """
    mixed = np.random.default_rng(0).standard_normal((count, len(points))) @ points
    columns = np.linalg.qr(points.T @ np.linalg.qr(points @ mixed.T)[0])[0]
    scores = points @ columns
    return np.ascontiguousarray((columns @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]).T)


@bare_kernel
def project(
    rows: Rows,
    span: tuple[int, int],
    onto: Product,
    margin: float,
    heads: Heads,
    out: Array,
    work: Array,
) -> None:
    """Fill the heads of a span of pixels."""
    head = heads.tiles.shape[1] - 1
    for first in range(span[0], span[1], TILE):
        tile = heads.tiles[first // TILE]
        lengths, explained = multiply(rows, first, onto, out, work), splat(0.0)
        for k in range(head):
            component = load(out, k * TILE)
            store(tile, k * TILE, component)
            explained = multiply_add(component, component, explained)
        store(tile, head * TILE, reach_of(lengths, lengths - explained, margin))
