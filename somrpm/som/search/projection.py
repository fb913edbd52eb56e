"""Score the neurons in the few components that span them, so that most spectra need not be read."""

from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import kernel_part
from somrpm._runtime.simd import (
    TILE,
    Vector,
    load,
    load_integers,
    load_pairs,
    multiply_add,
    multiply_add_pairs,
    prefetch,
    splat,
    square_root,
    store,
    store_rounded,
    sums_as_floats,
)
from somrpm._runtime.tiles import CACHE_LINE, PANEL, aligned, multiply_tile
from somrpm._typing import Allocate, Array
from somrpm.som.search.codebook import Codebook, Product
from somrpm.som.search.storage import Rows, multiply
from somrpm.som.search.workspace import Workspace

# A component is stored as a 16-bit multiple of m / STEPS (see `codebook`). That rounds it by no
# more than STORAGE_TERMS further terms in its sum could.
STEPS = 28_000
STORAGE_TERMS = 256


class Projections(NamedTuple):
    """Each pixel's leading components, in 16 bits. A codebook may use fewer than there are."""

    components: Array  # (tiles, dimensions, TILE) int16
    lengths: Array  # (tiles, TILE) float32: |y|^2

    @staticmethod
    def empty(pixels: int, dimensions: int, allocate: Allocate) -> Projections:
        tiles = -(-pixels // TILE)
        return Projections(
            aligned(tiles, dimensions, TILE, dtype=np.int16, allocate=allocate),
            aligned(tiles, TILE, allocate=allocate),
        )

    def narrowed(self, dimensions: int) -> Projections:
        """Return the same memory, for fewer components."""
        tiles = len(self.lengths)
        components = self.components.reshape(-1)[: tiles * dimensions * TILE]
        return Projections(components.reshape(tiles, dimensions, TILE), self.lengths)


@kernel_part
def project(
    rows: Rows, order: Array, first: int, onto: Product, projections: Projections, work: Workspace
) -> None:
    """Fill in the projections of the tile of pixels from order[first] on."""
    every = work.panels[: onto.panel_count]
    for panel in range(len(every)):
        every[panel] = panel
    lengths = multiply(rows, order, first, onto, every, work)
    store(projections.lengths, first, lengths)
    stored, steps = projections.components[first // TILE], splat(1.0) / _step(lengths)
    for k in range(len(stored)):
        store_rounded(stored, k * TILE, load(work.scores, k * TILE) * steps)


@kernel_part
def multiply_projections(
    projections: Projections, first: int, codebook: Codebook, wanted: Array, work: Workspace
) -> tuple[Vector, Vector]:
    """Score a tile by its projections. Return its |y|^2 and |y_r|^2."""
    stored, dimensions = projections.components[first // TILE], codebook.projections.shape[1]
    for place in range(2 * stored.size, 2 * stored.size + dimensions * TILE, CACHE_LINE // 2):
        prefetch(stored, place)
    prefetch(projections.lengths, first + 4 * TILE)
    lengths, explained = load(projections.lengths, first), splat(0.0)
    step = _step(lengths)
    for k in range(dimensions):
        component = load_integers(stored, k * TILE) * step
        store(work.tile, k * TILE, component)
        explained = multiply_add(component, component, explained)
    if codebook.unit:
        _multiply_integers(stored, step * splat(codebook.unit), codebook, wanted, work)
    else:
        panels, bias = codebook.product.panels, codebook.product.bias
        multiply_tile(work.tile, panels, bias, wanted, work.scores, multiply_add, None)
    return lengths, lengths - explained


@kernel_part
def _multiply_integers(
    stored: Array, unit: Vector, codebook: Codebook, wanted: Array, work: Workspace
) -> None:
    """Multiply two components at a time. No sum overflows, as no vector is longer than 2^15."""
    (_, panels, zeros, neurons, _, _), last = codebook.product, codebook.projections.shape[1] - 1
    for k in range(0, last + 1, 2):
        store(work.tile, k // 2 * TILE, load_pairs(stored, k * TILE, min(k + 1, last) * TILE))
    multiply_tile(work.tile, panels, zeros, wanted, work.scores, multiply_add_pairs, None)
    for panel in wanted:
        for j in range(panel * PANEL, min((panel + 1) * PANEL, neurons)):
            sums, length = (
                sums_as_floats(load(work.scores, j * TILE)),
                codebook.lengths[np.uint64(j)],
            )
            store(work.scores, j * TILE, multiply_add(sums, unit, splat(length)))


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
