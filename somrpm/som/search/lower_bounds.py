"""Skip whole panels of neurons by lower bounds on their distances.

This adapts Elkan's use of the triangle inequality (ICML 2003) and the group filter of Yinyang
k-means (Ding and others, ICML 2015). For each tile of pixels and panel of neurons we keep a lower
bound on d(x, w) - d(x, BMU of x), over the tile's pixels x and the panel's neurons w. When the
neurons move, that can shrink by at most the largest drift in the panel plus the largest drift of
the tile's BMUs; a pixel's new BMU can only be nearer than its old one. While the bound stays above
0, the panel holds no BMU of these pixels. Otherwise the panel is scored, which gives a new bound.
"""

from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import kernel_part, summing_kernel
from somrpm._runtime.simd import (
    TILE,
    Vector,
    load,
    multiply_add,
    smallest,
    splat,
    square_root,
    where_above,
)
from somrpm._runtime.threads import PART_VALUES, even_parts, for_each
from somrpm._typing import Array
from somrpm.som.search.codebook import SAFETY, Codebook
from somrpm.som.search.workspace import Workspace

SHRINK = np.float32(1 - 2.0**-20)  # outweighs the rounding of each subtraction
LEAST_DRIFT = 1e-37  # and this its underflow
LARGEST_BOUND = np.float32(1e38)


class Drift(NamedTuple):
    """How far the neurons have moved since the last search, in float32, rounded up."""

    of_neurons: Array  # with one more entry, for pixels that have no neuron yet
    of_panels: Array

    @staticmethod
    def between(before: Codebook | None, now: Codebook) -> Drift:
        """Return how far each neuron and each panel has moved.

        With no `before`, or one with other panels or unbounded scores, all are infinite.
        """
        count, bands = now.weights.shape
        moves = np.full(count + 1, np.inf, np.float32)
        if before and before.neurons is now.neurons and before.errors.max() < np.inf:
            for_each(
                lambda part: _measure(before.weights[part], now.weights[part], moves[part]),
                even_parts(count, max(PART_VALUES // bands, 1)),
            )
        starts = np.arange(0, count, now.product.width)
        return Drift(moves, np.maximum.reduceat(moves[now.neurons], starts))


@summing_kernel
def _measure(before: Array, now: Array, moves: Array) -> None:
    for j in range(len(now)):
        squares = 0.0
        for k in range(now.shape[1]):
            squares += (now[j, k] - before[j, k]) ** 2
        moves[j] = SAFETY * np.sqrt(squares) + LEAST_DRIFT


class LowerBounds(NamedTuple):
    bounds: Array  # (tiles, at least the panels) float32, in the pixels' units; no tiles if unused
    drift: Drift


NO_BOUNDS = LowerBounds(np.empty((0, 0), np.float32), Drift(*np.empty((2, 0), np.float32)))


@kernel_part
def panels_due(lower_bounds: LowerBounds, tile: int, bmu: Array, panels: int, due: Array) -> int:
    """Take the drift off a tile's bounds, and list the panels that must be scored again."""
    if not len(lower_bounds.bounds):
        for panel in range(panels):
            due[panel] = panel
        return panels
    bounds, own, count = lower_bounds.bounds[tile], np.float32(0), 0
    for lane in range(len(bmu)):
        move = lower_bounds.drift.of_neurons[bmu[lane]]
        own = move if move > own else own
    for panel in range(panels):
        bounds[panel] = bounds[panel] * SHRINK - (lower_bounds.drift.of_panels[panel] + own)
    for panel in range(panels):
        due[count] = panel
        count += not bounds[panel] > 0
    return count


@kernel_part
def renew(
    bounds: Array, due: Array, lengths: Vector, limit: Vector, codebook: Codebook, work: Workspace
) -> None:
    """Set the bounds of the panels just scored. `limit` is the most that the best score can be."""
    # With d^2 = |y|^2 + score, d - d' = (score - score') / (d + d'), so |y|^2 may be overestimated.
    most, zero = multiply_add(lengths + splat(1.0), splat(codebook.margin), lengths), splat(0.0)
    nearest, unit = square_root(most + limit), 1 / (SAFETY * codebook.product.frame.scale)
    for index in range(len(due)):
        floor = load(work.floors, index * TILE)
        gap = (floor - limit) / (square_root(most + floor) + nearest)
        bounds[due[index]] = min(smallest(where_above(gap, zero, gap, zero)) * unit, LARGEST_BOUND)


SKETCH = 12  # random directions, which keep distances well enough for this


def order_neurons(weights: Array, width: int) -> Array:
    """Order the neurons so that each panel of `width` holds similar ones, for tight bounds.

    They are halved again and again along their widest direction. The grid's own order is worse: its
    panels are strips, and a torus lies folded in the data.
    """
    count = len(weights)
    sketch = weights @ np.random.default_rng(0).standard_normal((weights.shape[1], SKETCH))
    order, starts = np.arange(count), np.zeros(1, np.int64)
    while (sizes := np.diff(starts, append=count)).max() > width:
        group, points = np.repeat(np.arange(len(starts)), sizes), sketch[order]
        points -= (np.add.reduceat(points, starts) / sizes[:, None])[group]
        points /= np.abs(points).max() or 1
        along = points[:, 0]
        for _ in range(3):  # power iteration, in all groups at once
            directions = np.add.reduceat(points * along[:, None], starts)
            along = np.einsum("jk,jk->j", points, directions[group])
        order = order[np.lexsort((along, group))]
        starts = np.union1d(starts, starts + -(-sizes // width) // 2 * width)
    return order
