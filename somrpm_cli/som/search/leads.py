"""Skip whole panels of neurons while they cannot have caught up.

For each tile of pixels and panel of neurons, `leads` holds a lower bound on
d(x, w) - d(x, best neuron of x), over the tile's pixels x and the panel's neurons w. When neurons
move, the triangle inequality lets that shrink by at most the panel's longest move plus the longest
move of the tile's best neurons; a pixel's new best can only be nearer than its old one. While the
bound stays above 0, no neuron of the panel is any of these pixels' best. Once it is used up, the
panel is scored again, and that gives a new bound. This pays where a tile's pixels are alike.
"""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import kernel_part, summing_kernel
from somrpm_cli.simd import (
    TILE,
    Vector,
    load,
    multiply_add,
    smallest,
    splat,
    square_root,
    where_above,
)
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.probe import SAFETY, Probe

SHRINK = np.float32(1 - 2.0**-20)  # outweighs the rounding of each subtraction
LEAST_MOVE = 1e-37  # and this its underflow
LONGEST_LEAD = 1e38


class Moves(NamedTuple):
    """How far the neurons have moved since the last search, in float32, rounded up."""

    of_neurons: Array  # with one more entry, for pixels that have no neuron yet
    of_panels: Array

    @staticmethod
    def between(before: Probe | None, now: Probe) -> "Moves":
        """With no `before`, or one with other panels or unbounded scores, all are infinite."""
        panels, _, width = now.product.panels.shape
        moves = Moves(np.empty(len(now.weights) + 1, np.float32), np.empty(panels, np.float32))
        if before and before.neurons is now.neurons:
            _measure(before.weights, before.slack, now.weights, now.neurons, width, moves)
        else:
            moves.of_neurons[:] = moves.of_panels[:] = np.inf
        return moves


@summing_kernel
def _measure(
    before: Array, slack: Array, now: Array, neurons: Array, width: int, moves: Moves
) -> None:
    least = LEAST_MOVE
    for slot in range(len(slack)):
        least = least if slack[slot] < np.inf else np.inf
    for panel in range(len(moves.of_panels)):
        longest = least
        for j in neurons[panel * width : (panel + 1) * width]:
            squares = 0.0
            for k in range(now.shape[1]):
                squares += (now[j, k] - before[j, k]) ** 2
            moves.of_neurons[j] = move = SAFETY * np.sqrt(squares) + least
            longest = max(longest, move)
        moves.of_panels[panel] = longest
    moves.of_neurons[-1] = np.inf


class Leads(NamedTuple):
    bounds: Array  # (tiles, at least the panels) float32, in the pixels' units; no tiles if unused
    moves: Moves


NO_LEADS = Leads(np.empty((0, 0), np.float32), Moves(*np.empty((2, 0), np.float32)))


@kernel_part
def panels_due(leads: Leads, tile: int, best: Array, panels: int, due: Array) -> int:
    """Use up a tile's bounds, and list the panels with none left. `best` is the last search's."""
    if not len(leads.bounds):
        for panel in range(panels):
            due[panel] = panel
        return panels
    bounds, own, count = leads.bounds[tile], np.float32(0), 0
    for lane in range(len(best)):
        move = leads.moves.of_neurons[best[lane]]
        own = move if move > own else own
    for panel in range(panels):
        bounds[panel] = bounds[panel] * SHRINK - (leads.moves.of_panels[panel] + own)
    for panel in range(panels):
        due[count] = panel
        count += not bounds[panel] > 0
    return count


@kernel_part
def renew(
    bounds: Array, due: Array, lengths: Vector, limit: Vector, probe: Probe, work: Workspace
) -> None:
    """Set the bounds of the panels just scored. `limit` is the most that the best score can be."""
    # With d^2 = |y|^2 + score, d - d' = (score - score') / (d + d'), so |y|^2 may be overestimated.
    most, zero = multiply_add(lengths + splat(1.0), splat(probe.margin), lengths), splat(0.0)
    nearest, unit = square_root(most + limit), 1 / (SAFETY * probe.product.frame.scale)
    for index in range(len(due)):
        floor = load(work.floors, index * TILE)
        lead = (floor - limit) / (square_root(most + floor) + nearest)
        bounds[due[index]] = min(smallest(where_above(lead, zero, lead, zero)) * unit, LONGEST_LEAD)
