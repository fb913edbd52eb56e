"""Training pixels held by this process, in memory or in a scratch file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.runtime import on_each_thread
from somrpm_cli.shards.memory import head_bytes
from somrpm_cli.simd import TILE
from somrpm_cli.som.fixed_point import as_floats, move_changed
from somrpm_cli.som.search.probe import Probe, Product, tail_margin
from somrpm_cli.som.search.rows import Allocate, Rows
from somrpm_cli.som.search.scan import Matches, Workspace, scan
from somrpm_cli.som.search.screen import Heads, project
from somrpm_cli.som.search.steering import Steering
from somrpm_cli.som.search.strategy import Planner, Strategy
from somrpm_cli.som.search.tiles import CACHE_LINE, on_cache_line, padded

SPAN_CYCLES = 1e9  # the most work between returns to Python, where signals are seen
SPANS_PER_THREAD = 4


@dataclass(frozen=True)
class Room:
    """What training may use."""

    threads: int
    allocate: Allocate


@dataclass
class _Shard:
    rows: Rows
    held: Array  # the neuron in whose sum each pixel now is
    matches: Matches
    head_room: Array

    def heads(self, head: int) -> Heads:
        tiles = padded(self.rows.pixels, TILE) // TILE
        return Heads(on_cache_line(self.head_room, (tiles, head + 1, TILE)))


class LocalPixels:
    """Keeps each neuron's sum between epochs, and moves only the pixels that change neuron."""

    def __init__(
        self, rows: Sequence[Rows], scales: Array, planner: Planner, neurons: int, room: Room
    ) -> None:
        self.count = sum(part.pixels for part in rows)
        self._scales, self._threads = scales, room.threads
        pixel_bytes = sum(part.nbytes for part in rows)
        largest_head = head_bytes(pixel_bytes, self.count, len(scales)) // (4 * self.count)
        terms = max(part.longest for part in rows)
        self._steering = Steering(planner, self.count, terms, largest_head)
        self._shards = [self._shard(part, neurons, largest_head, room) for part in rows]
        self._totals = np.zeros((room.threads, neurons + 1, len(scales) + 1), np.int64)
        self._projected: Strategy | None = None

    @staticmethod
    def _shard(rows: Rows, neurons: int, largest_head: int, room: Room) -> _Shard:
        held, best = room.allocate((2, rows.pixels), np.uint16)
        held[:] = neurons
        values = padded(rows.pixels, TILE) * (largest_head + 1) + CACHE_LINE
        matches = Matches.empty(0, detailed=False)._replace(best=best)
        return _Shard(rows, held, matches, room.allocate((values,), np.float32))

    def sums(self, weights: Array) -> Array:
        return as_floats(self.totals(weights), self._scales)

    def totals(self, weights: Array) -> Array:
        """Return the sums in fixed point, which add to those of other processes."""
        strategy = self._steering.strategy_for(weights)
        probe = strategy.probe(weights)
        fresh = strategy.head > 0 and strategy is not self._projected
        projection = strategy.projection() if fresh else None
        spans = iter(list(self._spans(weights.size)))  # a list's iterator is safe to share

        def work(thread: int) -> int:
            return self._update(spans, strategy, probe, projection, self._totals[thread])

        self._steering.record(sum(on_each_thread(work, self._threads)))
        self._projected = strategy
        return self._totals.sum(axis=0) if self._threads > 1 else self._totals[0]

    def _spans(self, weight_count: int) -> Iterator[tuple[_Shard, tuple[int, int]]]:
        share = self.count / (self._threads * SPANS_PER_THREAD)
        longest = max(1, min(share, 8 * SPAN_CYCLES / weight_count))
        for shard in self._shards:
            pixels = shard.rows.pixels
            length = padded(int(pixels / max(1, round(pixels / longest))) + 1, TILE)
            for first in range(0, pixels, length):
                yield shard, (first, min(first + length, pixels))

    def _update(
        self,
        spans: Iterator[tuple[_Shard, tuple[int, int]]],
        strategy: Strategy,
        probe: Probe,
        projection: Product | None,
        totals: Array,
    ) -> int:
        work, looks = Workspace.of(*probe.weights.shape), 0
        for shard, span in spans:
            rows = shard.rows
            scored: Rows | Heads = rows
            if strategy.head:
                scored = shard.heads(strategy.head)
                if projection is not None:
                    margin = tail_margin(strategy.terms, strategy.head)
                    project(rows, span, projection, margin, scored, work.scores, work.tile)
            looks += scan(rows, scored, span, probe, shard.matches, work)
            held, best = shard.held[slice(*span)], shard.matches.best[slice(*span)]
            changed = np.empty(len(held), np.int64)
            move_changed(rows, span[0], held, best, changed, self._scales, totals)
        return looks

    def take(self, pixels: Array) -> Array:
        ends = np.cumsum([shard.rows.pixels for shard in self._shards])
        owners = np.searchsorted(ends, pixels, side="right")
        spectra = np.empty((len(pixels), len(self._scales)), np.float32)
        for owner in np.unique(owners):
            rows, own = self._shards[owner].rows, owners == owner
            spectra[own] = rows.take(pixels[own] - (ends[owner] - rows.pixels))
        return spectra
