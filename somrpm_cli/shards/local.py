"""Training pixels held by this process, in memory or in a scratch file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.runtime import even_parts, share_out
from somrpm_cli.shards.memory import head_bytes
from somrpm_cli.simd import TILE
from somrpm_cli.som.fixed_point import merge_as_floats, units_of
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.planner import Job, Planner
from somrpm_cli.som.search.rows import Allocate, Rows
from somrpm_cli.som.search.scan import Effort
from somrpm_cli.som.search.span import Shard, Span
from somrpm_cli.som.search.steering import Steering
from somrpm_cli.som.search.tiles import CACHE_LINE

SPAN_PRODUCTS = 2e10  # the most work between returns to Python, where signals are seen
LEAST_THREAD_WORK = 4e5  # pixels x (neurons + 64); in less, Python's share grows
MERGED_AT_ONCE = 1 << 17  # values


@dataclass(frozen=True)
class Room:
    """What training may use."""

    threads: int
    allocate: Allocate


class _Desk(NamedTuple):
    """What one thread at a time writes to."""

    totals: Array
    work: Workspace


class LocalPixels:
    """Keeps each neuron's sum between epochs, and moves only the pixels that change neuron."""

    def __init__(
        self, rows: Sequence[Rows], scales: Array, planner: Planner, neurons: int, room: Room
    ) -> None:
        self.count, bands = sum(part.pixels for part in rows), len(scales)
        self._rows, self._scales, self._units = rows, scales, units_of(scales)
        pixel_bytes = sum(part.nbytes for part in rows)
        largest_head = head_bytes(pixel_bytes, self.count, bands) // (2 * self.count)
        terms = max(part.longest for part in rows)
        self._steering = Steering(planner, Job(self.count / room.threads, 1, terms, largest_head))
        self._shards = [Shard(part, neurons, room.allocate) for part in rows]
        longest = max(int(SPAN_PRODUCTS / neurons / bands), TILE)
        self._spans = [
            Span(shard, part, neurons, largest_head, room.allocate)
            for shard in self._shards
            for part in even_parts(shard.rows.pixels, longest)
        ]
        self._span_pixels = np.array([span.pixels for span in self._spans])
        busy = max(len(self._spans), int(self.count * (neurons + 64) / LEAST_THREAD_WORK))
        self._threads = min(room.threads, busy)
        self._totals = np.zeros((self._threads, neurons + 1, bands + 1), np.int64)
        self._desks = [_Desk(own, Workspace.of(neurons, bands)) for own in self._totals]

    def sums(self, weights: Array) -> Array:
        self._move_pixels(weights)
        sums = np.empty((len(weights), len(self._scales) + 1))

        def merge(neurons: slice) -> None:
            merge_as_floats(self._totals, neurons.start, self._units, sums[neurons])

        parts = even_parts(len(sums), max(MERGED_AT_ONCE // len(self._scales), 1))
        share_out(merge, parts, self._threads)
        return sums

    def totals(self, weights: Array) -> Array:
        """Return the sums in fixed point, which add to those of other processes."""
        self._move_pixels(weights)
        return self._totals[:, :-1].sum(axis=0)

    def _move_pixels(self, weights: Array) -> None:
        orders = self._steering.orders_for(weights)
        if (slots := orders.slots) is not None:
            share_out(lambda shard: shard.regroup(slots), self._shards, self._threads)

        claimed = np.zeros((len(self._spans), CACHE_LINE // 8), np.int64)
        untouched, efforts = iter(range(len(self._spans))), list[Effort]()

        def least_advanced() -> Iterator[int]:
            while (left := self._span_pixels - claimed[:, 0]).max() > 0:
                yield int(left.argmax())

        def work(desk: _Desk) -> None:
            """Take whole spans while there are any, and then help the others with theirs."""
            for index in chain(untouched, least_advanced()):
                span = self._spans[index]
                efforts.append(span.update(orders, claimed[index], self._scales, *desk))

        share_out(work, self._desks, self._threads)
        self._steering.record(
            Effort(*(sum(part) / self.count for part in zip(*efforts, strict=True)))
        )

    def take(self, pixels: Array) -> Array:
        ends = np.cumsum([rows.pixels for rows in self._rows])
        owners = np.searchsorted(ends, pixels, side="right")
        spectra = np.empty((len(pixels), len(self._scales)), np.float32)
        for owner in np.unique(owners):
            rows, own = self._rows[owner], owners == owner
            spectra[own] = rows.take(pixels[own] - (ends[owner] - rows.pixels))
        return spectra
