"""Training pixels held by this process, in memory or in a scratch file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.runtime import on_each_thread
from somrpm_cli.shards.memory import head_bytes
from somrpm_cli.som.fixed_point import as_floats
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.rows import Allocate, Rows
from somrpm_cli.som.search.span import Span
from somrpm_cli.som.search.steering import Steering
from somrpm_cli.som.search.strategy import Job, Planner

SPAN_PRODUCTS = 2e10  # the most work between returns to Python, where signals are seen
SPANS_PER_THREAD = 6
SHORT_SPAN = 8192  # with fewer pixels, tiles are less alike, and Python's share grows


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
        largest_head = head_bytes(pixel_bytes, self.count, bands) // (4 * self.count)
        terms = max(part.longest for part in rows)
        self._steering = Steering(
            planner, Job(self.count / room.threads, 1, terms, largest_head), self.count
        )
        share = self.count / room.threads
        length = min(
            share / min(max(share // SHORT_SPAN, 1), SPANS_PER_THREAD),
            SPAN_PRODUCTS / neurons / bands,
        )
        spans = [(part, pixels) for part in rows for pixels in _split(part.pixels, length)]
        spans.sort(key=lambda span: -len(span[1]))  # so that threads end together
        self._spans = [Span(*span, neurons, largest_head, room.allocate) for span in spans]
        self._totals = np.zeros((min(room.threads, len(spans)), neurons + 1, bands + 1), np.int64)

    def sums(self, weights: Array) -> Array:
        return as_floats(self.totals(weights), self._scales)

    def totals(self, weights: Array) -> Array:
        """Return the sums in fixed point, which add to those of other processes."""
        orders, spans = self._steering.orders_for(weights), iter(self._spans)

        def work(thread: int) -> list[tuple[int, int]]:
            buffers, totals = Workspace.of(*weights.shape), self._totals[thread]
            return [span.update(orders, self._scales, totals, buffers) for span in spans]

        efforts = chain.from_iterable(on_each_thread(work, len(self._totals)))
        self._steering.record(*map(sum, zip(*efforts, strict=True)))
        return reduce(np.add, self._totals)

    def take(self, pixels: Array) -> Array:
        ends = np.cumsum([rows.pixels for rows in self._rows])
        owners = np.searchsorted(ends, pixels, side="right")
        spectra = np.empty((len(pixels), len(self._scales)), np.float32)
        for owner in np.unique(owners):
            rows, own = self._rows[owner], owners == owner
            spectra[own] = rows.take(pixels[own] - (ends[owner] - rows.pixels))
        return spectra


def _split(count: int, length: float) -> list[range]:
    parts = min(count, max(1, round(count / length)))
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
