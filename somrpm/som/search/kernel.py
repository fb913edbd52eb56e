"""The BMU search itself: score a tile of pixels, rule neurons out, and refine what is left."""

from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.simd import TILE, prefetch, splat, store
from somrpm._runtime.tiles import CACHE_LINE
from somrpm._typing import Array
from somrpm.som.search.accumulator import NO_ACCUMULATOR, Accumulator, move_changed
from somrpm.som.search.candidates import (
    Bmus,
    enqueue,
    limit_of,
    list_candidates,
    narrow_by_pairs,
    refine,
    survivors,
)
from somrpm.som.search.codebook import Codebook, Product, pixel_errors
from somrpm.som.search.lower_bounds import NO_BOUNDS, LowerBounds, panels_due, renew
from somrpm.som.search.projection import Projections, multiply_projections, project
from somrpm.som.search.storage import Rows, multiply
from somrpm.som.search.workspace import CHUNK, QUEUE_LENGTH, Workspace, own_workspace


class SearchCounts(NamedTuple):
    """The work that a search took, on average for one pixel."""

    panels: float  # that were scored
    pair_tests: float
    distances: float  # in float64


class Searched(NamedTuple):
    """The pixels to search."""

    rows: Rows
    order: Array  # lists the pixels; every array that has an entry for each pixel follows it
    projections: Projections  # used only with a projected codebook
    projector: Product  # if it has outputs, it first fills in `projections`

    @staticmethod
    def of(rows: Rows, projector: Product) -> Searched:
        projections = Projections.empty(rows.pixels, projector.outputs, np.empty)
        return Searched(rows, np.arange(rows.pixels, dtype=np.int32), projections, projector)


@bare_kernel
def find_bmus(
    pixels: Searched, begin: int, end: int, codebook: Codebook, lower_bounds: LowerBounds,
    out: Bmus, accumulator: Accumulator, work: Workspace,
) -> tuple[int, int, int]:  # fmt: skip
    """Search pixels.order[begin:end], and return the totals of `SearchCounts`.

    `begin` is a multiple of TILE. Threads may search other ranges of the same pixels meanwhile.
    """
    rows, order, projections, projector = pixels
    detailed, projected = len(out.second) > 0, codebook.projections.shape[1] > 0
    # With a plain 0, numba would compile each part that takes one of these twice.
    panels = pair_tests = distances = queued = int(np.int64(0))
    # The sums are updated after each chunk, while its pixels are still in the cache.
    for start in range(begin, end, CHUNK):
        stop = min(start + CHUNK, end)
        for first in range(start, stop, TILE):
            for ahead in range(first + 2 * TILE, first + 3 * TILE, CACHE_LINE // 4):
                prefetch(order, ahead)
                prefetch(out.bmu, ahead)
            if projector.outputs:
                project(rows, order, first, projector, projections, work)
            bmu = out.bmu[first : first + TILE]
            count = panels_due(
                lower_bounds, first // TILE, bmu, codebook.product.panel_count, work.panels
            )
            due, panels = work.panels[:count], panels + count * len(bmu)

            if projected:
                lengths, residuals = multiply_projections(projections, first, codebook, due, work)
            else:
                lengths = multiply(rows, order, first, codebook.product, due, work)
                residuals = splat(0.0)
            pixel_error = pixel_errors(lengths, residuals, codebook.margin)
            limit = limit_of(pixel_error, due, codebook, detailed, work)
            candidates = work.candidates[: list_candidates(pixel_error, limit, due, codebook, work)]
            if len(lower_bounds.bounds):
                renew(lower_bounds.bounds[first // TILE], due, lengths, limit, codebook, work)
            neurons, ambiguous = survivors(candidates, codebook)
            if ambiguous and projected and not detailed:
                pair_tests += narrow_by_pairs(
                    candidates, ambiguous, pixel_error, limit, codebook, work
                )
                neurons, ambiguous = survivors(candidates, codebook)
            store(work.lanes, 0, neurons)
            for lane in range(len(bmu)):
                bmu[lane] = np.int32(work.lanes[lane])

            ambiguous &= (1 << len(bmu)) - 1
            queued = enqueue(first, ambiguous, candidates, work.queue, queued)
            # In a long queue, most spectra can be fetched while others are refined.
            if queued >= QUEUE_LENGTH or first + TILE >= stop:
                distances += refine(rows, order, queued, codebook, out, work)
                queued = 0
        move_changed(rows, order, start, stop, out.bmu, accumulator, work.changed)
    return panels, pair_tests, distances


def search_once(pixels: Searched, codebook: Codebook, out: Bmus) -> SearchCounts:
    """Search all the pixels on this thread, with no lower bounds and no sums."""
    count, work = len(pixels.order), own_workspace(*codebook.weights.shape)
    totals = find_bmus(pixels, 0, count, codebook, NO_BOUNDS, out, NO_ACCUMULATOR, work)
    return SearchCounts(*(total / max(count, 1) for total in totals))
