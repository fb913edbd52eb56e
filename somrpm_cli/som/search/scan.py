"""The search itself: score a tile of pixels, rule neurons out, and settle what is left."""

from functools import partial
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel
from somrpm_cli.simd import TILE, count_lanes, prefetch, splat, store
from somrpm_cli.som.search.board import Effort, Turn, begin_turn, end_turn, search_spans, take
from somrpm_cli.som.search.buffers import CHUNK, QUEUE_LENGTH, Workspace, own_workspace
from somrpm_cli.som.search.leads import NO_LEADS, Leads, panels_due, renew
from somrpm_cli.som.search.ledger import NO_LEDGER, Ledger, move_changed
from somrpm_cli.som.search.probe import Probe, Product, reach_of
from somrpm_cli.som.search.rows import Rows, multiply
from somrpm_cli.som.search.screen import Heads, multiply_heads, project
from somrpm_cli.som.search.settle import Matches, enqueue, settle
from somrpm_cli.som.search.shortlist import limit_of, narrow_by_pairs, shortlist, survivors
from somrpm_cli.som.search.tiles import CACHE_LINE

CHUNK_SCORES = 200_000  # a large map gets short chunks, so that the threads end together


class Stretch(NamedTuple):
    """Pixels to search. Threads that scan the same stretch share it out among themselves."""

    rows: Rows
    order: Array  # lists the pixels; all that is kept for them follows it
    heads: Heads  # unused, unless the probe is a screen's
    projection: Product  # which fills in the heads first, unless it has no outputs


@bare_kernel
def scan(
    stretch: Stretch, probe: Probe, leads: Leads, out: Matches, ledger: Ledger, work: Workspace,
    turn: Turn,
) -> int:  # fmt: skip
    """Match the pixels, and move them while they are in the cache. Return the next turn's span."""
    begin_turn(turn)
    rows, order, heads = stretch.rows, stretch.order, stretch.heads
    detailed, screened = len(out.second) > 0, probe.heads.shape[1] > 0
    # With a plain 0, numba would compile each part that takes one of these twice.
    done = panels = pair_tests = doubts = distances = queued = int(np.int64(0))
    chunk = min((CHUNK_SCORES // len(probe.slack) // TILE + 1) * TILE, CHUNK)
    start = len(order) - take(turn, chunk)
    while start < len(order):
        stop = min(start + chunk, len(order))
        for first in range(start, stop, TILE):
            for ahead in range(first + 2 * TILE, first + 3 * TILE, CACHE_LINE // 4):
                prefetch(order, ahead)
                prefetch(out.best, ahead)
            if stretch.projection.outputs:
                project(rows, order, first, stretch.projection, heads, work)
            best = out.best[first : first + TILE]
            count = panels_due(leads, first // TILE, best, len(probe.product.panels), work.panels)
            due, panels = work.panels[:count], panels + count * len(best)

            if screened:
                lengths, tails = multiply_heads(heads, first, probe.product, due, work)
            else:
                lengths, tails = multiply(rows, order, first, probe.product, due, work), splat(0.0)
            reach = reach_of(lengths, tails, probe.margin)
            limit = limit_of(reach, due, probe, detailed, work)
            listed = work.listed[: shortlist(reach, limit, due, probe, work)]
            if len(leads.bounds):
                renew(leads.bounds[first // TILE], due, lengths, limit, probe, work)
            neurons, doubtful = survivors(listed, probe)
            if doubtful and screened and not detailed:
                pair_tests += narrow_by_pairs(listed, doubtful, reach, limit, probe, work)
                neurons, doubtful = survivors(listed, probe)
            store(work.lanes, 0, neurons)
            for lane in range(len(best)):
                best[lane] = np.int32(work.lanes[lane])

            doubtful &= (1 << len(best)) - 1
            queued = enqueue(rows, order, first, doubtful, listed, work.queue, queued)
            doubts += count_lanes(doubtful)
            # Wait for a full queue: by then the first spectra have arrived from memory.
            if queued >= QUEUE_LENGTH or first + TILE >= stop:
                distances += settle(rows, order, queued, probe, out, work)
                queued = 0
        move_changed(rows, order, start, stop, out.best, ledger, work.changed)
        done += stop - start
        start = len(order) - take(turn, chunk)
    return end_turn(turn, done, (panels, pair_tests, doubts, distances))


def scan_once(rows: Rows, heads: Heads, projection: Product, probe: Probe, out: Matches) -> Effort:
    """Match as many of the first pixels as `out` holds, and remember nothing but their heads."""
    order = np.arange(len(out.best), dtype=np.int32)
    stretch = Stretch(rows, order, heads, projection)
    work = own_workspace(*probe.weights.shape)
    search = partial(scan, stretch, probe, NO_LEADS, out, NO_LEDGER, work)
    return search_spans(search, [len(order)], threads=1)
