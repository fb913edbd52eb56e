"""Training pixels, with all that the search remembers of them from epoch to epoch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.board import Turn
from somrpm_cli.som.search.buffers import own_workspace
from somrpm_cli.som.search.leads import Leads, Moves
from somrpm_cli.som.search.ledger import Ledger
from somrpm_cli.som.search.probe import Probe, Product
from somrpm_cli.som.search.rows import Allocate, Rows
from somrpm_cli.som.search.scan import Stretch, scan
from somrpm_cli.som.search.screen import Heads
from somrpm_cli.som.search.settle import Matches
from somrpm_cli.som.search.tiles import NARROWEST_PANEL
from somrpm_cli.threads import even_parts

GROUP_PIXELS = 50_000  # as many are sorted within a core's cache
NEURON_PIXELS = 400  # of each neuron in a group, so that few tiles hold the pixels of several


@dataclass(frozen=True)
class Orders:
    """What every span is to do in one epoch."""

    probe: Probe
    moves: Moves
    slots: Array | None  # of each neuron, if the shards are to regroup; the moves are then infinite
    projection: Product  # with no outputs, unless the heads must be made anew
    components: int  # that the heads hold


class Group(NamedTuple):
    """A stretch of a shard's order, which one thread sorts."""

    order: Array
    held: Array

    def regroup(self, slots: Array) -> None:
        by_slot = np.argsort(slots.take(self.held), kind="stable")
        self.order[:], self.held[:] = self.order.take(by_slot), self.held.take(by_slot)


class Shard:
    """Stored pixels, in an order that keeps those of one neuron together."""

    def __init__(self, rows: Rows, neurons: int, allocate: Allocate) -> None:
        self.rows = rows
        self.order = allocate((rows.pixels,), np.int32)
        self.order[:] = np.arange(rows.pixels)
        # The neuron in whose sum each pixel now is, and the one that the search found.
        self.held, self.best = allocate((2, rows.pixels), np.uint16)
        self.held[:] = self.best[:] = neurons

    def groups(self, neurons: int) -> list[Group]:
        parts = even_parts(self.rows.pixels, max(GROUP_PIXELS, NEURON_PIXELS * neurons))
        return [Group(self.order[part], self.held[part]) for part in parts]


class Span:
    """A stretch of a shard's order: what one call of the kernel searches."""

    def __init__(
        self, shard: Shard, part: slice, neurons: int, largest_head: int, allocate: Allocate
    ) -> None:
        self._rows, self._order, self._held = shard.rows, shard.order[part], shard.held[part]
        self._matches = Matches.empty(0, detailed=False)._replace(best=shard.best[part])
        self._head_room = Heads.room(len(self._order), largest_head, allocate)
        tiles = len(self._head_room.lengths)
        self._bounds = allocate((tiles, neurons // NARROWEST_PANEL + 1), np.float32)
        self.pixels = len(self._order)

    def update(self, orders: Orders, turn: Turn, scales: Array, totals: Array) -> int:
        """Search, and move the changed pixels in `totals`. Return the next turn's span.

        Several threads may do so at once, and one may come when its epoch is long over. So only
        the kernel changes anything, for the pixels that it takes on.
        """
        heads = self._head_room.narrowed(orders.components)
        stretch = Stretch(self._rows, self._order, heads, orders.projection)
        leads, ledger = Leads(self._bounds, orders.moves), Ledger(self._held, scales, totals)
        work = own_workspace(*orders.probe.weights.shape)
        return scan(stretch, orders.probe, leads, self._matches, ledger, work, turn)
