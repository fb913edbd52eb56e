"""Some pixels of a shard, with all that the search remembers of them from epoch to epoch."""

from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.fixed_point import move_changed
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.leads import Leads, Moves
from somrpm_cli.som.search.probe import Probe, Product
from somrpm_cli.som.search.rows import Allocate, Rows
from somrpm_cli.som.search.scan import Matches, scan
from somrpm_cli.som.search.screen import Heads, project
from somrpm_cli.som.search.tiles import CACHE_LINE, NARROWEST_PANEL, on_cache_line


@dataclass(frozen=True)
class Orders:
    """What every span is to do in one epoch."""

    probe: Probe
    moves: Moves
    regroup: bool  # sort the pixels by neuron first; the moves are then infinite
    projection: Product | None  # if the heads must be made anew


class Span:
    def __init__(
        self, rows: Rows, pixels: range, neurons: int, largest_head: int, allocate: Allocate
    ) -> None:
        self._rows, count = rows, len(pixels)
        self._order = allocate((count,), np.int32)
        self._order[:] = np.arange(pixels.start, pixels.stop)
        # The neuron in whose sum each pixel now is, and the one that the search found.
        self._held, best = allocate((2, count), np.uint16)
        self._held[:] = best[:] = neurons
        self._matches = Matches.empty(0, detailed=False)._replace(best=best)
        shape = Heads.shape(count, largest_head)
        self._head_room = allocate((int(np.prod(shape)) + CACHE_LINE,), np.float32)
        self._bounds = allocate((shape[0], neurons // NARROWEST_PANEL + 1), np.float32)
        self._scored: Rows | Heads = rows

    def update(
        self, orders: Orders, scales: Array, totals: Array, work: Workspace
    ) -> tuple[int, int]:
        """Search, and move the changed pixels in `totals`. Return what `scan` does."""
        rows, order, held, best = self._rows, self._order, self._held, self._matches.best
        if orders.regroup:
            by_neuron = np.argsort(held, kind="stable")
            order[:], held[:] = order[by_neuron], held[by_neuron]
        if not orders.probe.heads.shape[1]:
            self._scored = rows
        elif orders.projection is not None:
            shape = Heads.shape(len(order), orders.projection.outputs)
            self._scored = Heads(on_cache_line(self._head_room, shape))
            project(rows, order, orders.projection, self._scored, work)
        leads = Leads(self._bounds, orders.moves)
        effort = scan(rows, self._scored, order, orders.probe, leads, self._matches, work)
        move_changed(rows, order, held, best, np.empty(len(held), np.int64), scales, totals)
        return effort
