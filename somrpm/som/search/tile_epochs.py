"""The search by tiles in batch training, with bounds and sums carried from epoch to epoch."""

import logging
from collections.abc import Sequence
from itertools import chain

import numpy as np

from somrpm._runtime.simd import TILE
from somrpm._runtime.threads import (
    even_parts,
    for_each,
    run_on_threads,
    shrinking_ranges,
    thread_count,
)
from somrpm._typing import Allocate, Array
from somrpm.som.search.accumulator import Accumulator, Totals
from somrpm.som.search.candidates import Bmus
from somrpm.som.search.codebook import NO_PRODUCT, Codebook, Product
from somrpm.som.search.kernel import Searched, find_bmus
from somrpm.som.search.lower_bounds import Drift, LowerBounds, order_neurons
from somrpm.som.search.planner import DIMENSIONS, Planner, Strategy, Workload
from somrpm.som.search.projection import Projections
from somrpm.som.search.storage import Rows
from somrpm.som.search.workspace import NARROWEST_PANEL, own_workspace, pixels_per_call

log = logging.getLogger(__name__)

# Until this epoch, most pixels change their BMU every time, and the neurons leave any subspace.
FIRST_SORT = 3
SORT_INTERVAL = 12  # epochs, and this many more each time, as the map moves less and less
SORT_AHEAD = 8  # epochs
SORTED_PIXELS = 50_000  # so many can be sorted within a core's cache
SORTED_PER_NEURON = 400  # at least, so that few tiles hold the pixels of several neurons
PROJECTION_BYTES = 64 << 20


def projection_bytes(pixel_bytes: float, pixels: int, bands: int) -> int:
    """Return the memory for projections: a small share of the pixels' own, or a fixed amount."""
    room = max(PROJECTION_BYTES, min(pixel_bytes / 2, 4 * pixels * bands / 6))
    return int(min(room, 2 * pixels * min(bands, DIMENSIONS[-1])))


class TileShard:
    """Stored pixels, and what the search remembers of them. Other arrays follow `order`."""

    def __init__(self, rows: Rows, neurons: int, dimensions: int, allocate: Allocate) -> None:
        self.rows = rows
        self.order = allocate((rows.pixels,), np.int32)
        self.order[:] = np.arange(rows.pixels)
        self.assigned, bmu = allocate((2, rows.pixels), np.uint16)  # see `Accumulator`
        self.assigned[:] = bmu[:] = neurons
        self.bmus = Bmus.empty(0, detailed=False)._replace(bmu=bmu)
        self.projections = Projections.empty(rows.pixels, dimensions, allocate)
        tiles = len(self.projections.lengths)
        self.bounds = allocate((tiles, neurons // NARROWEST_PANEL + 1), np.float32)

    def sort(self, part: slice, slots: Array) -> None:
        """Put pixels with one BMU side by side, which makes the lower bounds of a tile tight."""
        order, assigned = self.order[part], self.assigned[part]
        by_slot = np.argsort(slots.take(assigned), kind="stable")
        order[:], assigned[:] = order.take(by_slot), assigned.take(by_slot)


class TileEpochs:
    """Holds pixels of many bands as they are stored, and replans their search as the map moves."""

    def __init__(
        self, rows: Sequence[Rows], scales: Array, planner: Planner, neurons: int,
        allocate: Allocate,
    ) -> None:  # fmt: skip
        self.count, bands = sum(part.pixels for part in rows), len(scales)
        room = projection_bytes(sum(part.nbytes for part in rows), self.count, bands)
        dimensions = room // (2 * self.count)
        self._shards = [TileShard(part, neurons, dimensions, allocate) for part in rows]
        lengths = [part.pixels for part in rows]
        self._ranges = list(shrinking_ranges(lengths, TILE, *pixels_per_call(neurons, bands)))
        self._threads = min(thread_count(), len(self._ranges))
        self._scales, self._totals = scales, Totals(self._threads, neurons, scales)
        terms = max(part.longest for part in rows)
        self._planner, self._work = planner, Workload(self.count / self._threads, terms, dimensions)
        self._strategy = Strategy(planner.storage, terms)
        self._previous: Codebook | None = None
        self._epoch, self._sorts, self._next_sort = 0, 0, FIRST_SORT
        self._excess = 0.0  # float64 distances for a pixel, beyond those that the plan foresaw

    def sums(self, weights: Array) -> Totals:
        early, stale = self._epoch < FIRST_SORT, self._is_stale(weights)
        # Sorting voids the projections, so it goes with a new subspace where it can.
        sorting = not early and self._epoch + SORT_AHEAD * stale >= self._next_sort
        projector = self._replan(weights) if early or stale or sorting else NO_PRODUCT
        codebook = self._strategy.codebook(weights, self._neuron_order(weights, sorting))
        if sorting:
            self._sort(codebook)
        drift, queue = Drift.between(self._previous, codebook), iter(self._ranges)
        inputs = [
            Searched(s.rows, s.order, s.projections.narrowed(self._strategy.dimensions), projector)
            for s in self._shards
        ]

        def search(thread: int) -> list[tuple[int, int, int]]:
            work, layer, counts = own_workspace(*weights.shape), self._totals.layers[thread], []
            for number, start, stop in queue:
                shard = self._shards[number]
                counts.append(find_bmus(
                    inputs[number], start, stop, codebook, LowerBounds(shard.bounds, drift),
                    shard.bmus, Accumulator(shard.assigned, self._scales, layer), work,
                ))  # fmt: skip
            return counts

        counts = chain.from_iterable(run_on_threads(search, self._threads))
        panels, _, distances = (sum(each) / self.count for each in zip(*counts, strict=True))
        self._work = self._work._replace(share=panels / codebook.product.panel_count)
        self._excess += max(distances - self._strategy.distances, 0)
        self._previous, self._epoch = codebook, self._epoch + 1
        return self._totals

    def _is_stale(self, weights: Array) -> bool:
        """Tell whether the subspace, which ages, has wasted as much time as a new one takes."""
        planner, dimensions = self._planner, self._strategy.dimensions
        renewing = planner.renewing_cost(weights, dimensions, self._work.pixels)
        return dimensions > 0 and self._excess * planner.distance_cost > renewing

    def _replan(self, weights: Array) -> Product:
        """Choose a strategy, and return what projects the pixels for it."""
        work, dimensions = self._work, self._strategy.dimensions
        widest = 2 * max(dimensions, 8) if dimensions or self._epoch < 2 else DIMENSIONS[-1]
        work = work._replace(
            epochs=min(max(self._epoch, 1), SORT_INTERVAL),
            max_dimensions=min(work.max_dimensions, widest),
        )
        # The first subspaces are replaced before they can age.
        earlier = self._previous.weights if self._previous and self._epoch >= FIRST_SORT else None
        self._strategy, self._excess = self._planner.plan(weights, work, earlier), 0.0
        log.debug("epoch %d: searching %s", self._epoch + 1, self._strategy)
        return self._strategy.projector()

    def _neuron_order(self, weights: Array, sorting: bool) -> Array:
        """Keep the order between sorts, since a new one voids all lower bounds."""
        previous, width = self._previous, self._strategy.panel_width
        if previous and not sorting and previous.product.width == width:
            return previous.neurons
        early = self._epoch < FIRST_SORT
        return np.arange(len(weights)) if early else order_neurons(weights, width)

    def _sort(self, codebook: Codebook) -> None:
        slots = np.argsort(codebook.neurons).astype(np.uint16)
        longest = max(SORTED_PIXELS, SORTED_PER_NEURON * len(slots))
        parts = [(s, part) for s in self._shards for part in even_parts(s.rows.pixels, longest)]
        for_each(lambda item: item[0].sort(item[1], slots), parts)
        self._sorts += 1
        self._next_sort += self._sorts * SORT_INTERVAL
