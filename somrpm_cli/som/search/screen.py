"""Screening: score neurons in the few components that span them, and never read most spectra."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import kernel_part
from somrpm_cli.simd import (
    TILE,
    Vector,
    load,
    load_integers,
    multiply_add,
    prefetch,
    splat,
    square_root,
    store,
    store_rounded,
)
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.probe import Product
from somrpm_cli.som.search.rows import Allocate, Rows, multiply
from somrpm_cli.som.search.tiles import CACHE_LINE, aligned, multiply_tile

# A component is stored in steps of m / STEPS (see `probe`), so it is off by at most half of that:
# what STORAGE_TERMS more terms in its sum could do. Its rounding cannot take it beyond 16 bits.
STEPS = 28_000
STORAGE_TERMS = 256


class Heads(NamedTuple):
    """Each pixel's leading components, in 16 bits. A probe may use fewer than there are."""

    components: Array  # (tiles, head, TILE) int16
    lengths: Array  # (tiles, TILE) float32: |y|^2

    @staticmethod
    def room(pixels: int, head: int, allocate: Allocate) -> "Heads":
        tiles = -(-pixels // TILE)
        return Heads(
            aligned(tiles, head, TILE, dtype=np.int16, allocate=allocate),
            aligned(tiles, TILE, allocate=allocate),
        )

    def narrowed(self, head: int) -> "Heads":
        """Return the same room, for fewer components."""
        tiles = len(self.lengths)
        components = self.components.reshape(-1)[: tiles * head * TILE]
        return Heads(components.reshape(tiles, head, TILE), self.lengths)


@kernel_part
def project(
    rows: Rows, order: Array, first: int, onto: Product, heads: Heads, work: Workspace
) -> None:
    """Fill in the heads of the tile of pixels from order[first] on."""
    every = work.panels[: len(onto.panels)]
    for panel in range(len(every)):
        every[panel] = panel
    lengths = multiply(rows, order, first, onto, every, work)
    store(heads.lengths, first, lengths)
    stored, steps = heads.components[first // TILE], splat(1.0) / _step(lengths)
    for k in range(len(stored)):
        store_rounded(stored, k * TILE, load(work.scores, k * TILE) * steps)


@kernel_part
def multiply_heads(
    heads: Heads, first: int, product: Product, wanted: Array, work: Workspace
) -> tuple[Vector, Vector]:
    """Score a tile by its heads. Return its |y|^2 and |y_tail|^2."""
    stored, head = heads.components[first // TILE], product.panels.shape[1]
    for place in range(2 * stored.size, 2 * stored.size + head * TILE, CACHE_LINE // 2):
        prefetch(stored, place)
    lengths, explained = load(heads.lengths, first), splat(0.0)
    step = _step(lengths)
    for k in range(head):
        component = load_integers(stored, k * TILE) * step
        store(work.tile, k * TILE, component)
        explained = multiply_add(component, component, explained)
    multiply_tile(work.tile, product.panels, product.bias, wanted, work.scores)
    return lengths, lengths - explained


@kernel_part
def _step(lengths: Vector) -> Vector:
    return square_root(lengths + splat(1.0)) * splat(1 / STEPS)


def leading_directions(points: Array, count: int) -> Array:
    """Return orthonormal rows, strongest first, that nearly span `points`.

    Any orthonormal rows give exact results, so one round of subspace iteration is enough.
    """
    mixed = np.random.default_rng(0).standard_normal((count, len(points))) @ points
    columns = np.linalg.qr(points.T @ (points @ mixed.T))[0]
    scores = points @ columns
    return np.ascontiguousarray((columns @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]).T)
