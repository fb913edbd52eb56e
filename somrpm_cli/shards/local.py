"""Training pixels held by this process, in memory or in a scratch file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.shards.memory import head_bytes
from somrpm_cli.simd import TILE
from somrpm_cli.som.fixed_point import Totals
from somrpm_cli.som.search.board import Turn, search_spans
from somrpm_cli.som.search.planner import Job, Planner
from somrpm_cli.som.search.rows import Allocate, Rows
from somrpm_cli.som.search.span import Shard, Span
from somrpm_cli.som.search.steering import Steering
from somrpm_cli.threads import even_parts, share_out, start_errands

SPAN_PRODUCTS = 2e10  # the most work between returns to Python, where signals are seen
LEAST_THREAD_WORK = 4e5  # pixels x (neurons + 64); in less, Python's share grows
MANY_WEIGHTS = 1 << 17  # work on them is mostly in kernels, so errands can go on beside it


@dataclass(frozen=True)
class Room:
    """What training may use."""

    threads: int
    allocate: Allocate


class LocalPixels:
    """Keeps each neuron's sum between epochs, and moves only the pixels that change neuron."""

    def __init__(
        self, rows: Sequence[Rows], scales: Array, planner: Planner, neurons: int, room: Room
    ) -> None:
        self.count, bands = sum(part.pixels for part in rows), len(scales)
        self._rows, self._scales = rows, scales
        pixel_bytes = sum(part.nbytes for part in rows)
        largest_head = head_bytes(pixel_bytes, self.count, bands) // (2 * self.count)
        shards = [Shard(part, neurons, room.allocate) for part in rows]
        self._groups = [group for shard in shards for group in shard.groups(neurons)]
        longest = max(int(SPAN_PRODUCTS / neurons / bands), TILE)
        self._spans = [
            Span(shard, part, neurons, largest_head, room.allocate)
            for shard in shards
            for part in even_parts(shard.rows.pixels, longest)
        ]
        self._span_pixels = [span.pixels for span in self._spans]
        busy = max(len(self._spans), int(self.count * (neurons + 64) / LEAST_THREAD_WORK))
        self._threads = min(room.threads, busy)
        job = Job(self.count / self._threads, 1, max(part.longest for part in rows), largest_head)
        self._steering = Steering(planner, job, neurons)
        self._totals = Totals(self._threads, neurons, scales)

    def sums(self, weights: Array) -> Totals:
        self._move_pixels(weights)
        return self._totals

    def totals(self, weights: Array) -> Array:
        """Return the sums in fixed point, which add to those of other processes."""
        self._move_pixels(weights)
        return self._totals.layers[:, :-1].sum(axis=0)

    def _move_pixels(self, weights: Array) -> None:
        if weights.size >= MANY_WEIGHTS:
            start_errands(self._threads)
        orders = self._steering.orders_for(weights)
        if (slots := orders.slots) is not None:
            share_out(lambda group: group.regroup(slots), self._groups, self._threads)

        def search(turn: Turn) -> int:
            own = self._totals.layers[turn.thread]
            return self._spans[turn.span].update(orders, turn, self._scales, own)

        self._steering.record(search_spans(search, self._span_pixels, self._threads))

    def take(self, pixels: Array) -> Array:
        ends = np.cumsum([rows.pixels for rows in self._rows])
        owners = np.searchsorted(ends, pixels, side="right")
        spectra = np.empty((len(pixels), len(self._scales)), np.float32)
        for owner in np.unique(owners):
            rows, own = self._rows[owner], owners == owner
            spectra[own] = rows.take(pixels[own] - (ends[owner] - rows.pixels))
        return spectra
