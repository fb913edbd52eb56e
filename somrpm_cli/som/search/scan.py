"""The search itself: rule neurons out by their bounded scores, and settle the rest in float64."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel, kernel_part
from somrpm_cli.simd import (
    TILE,
    WIDE,
    Vector,
    lanes_not_above,
    load,
    load_wide,
    lowest_lane,
    multiply_add,
    splat,
    store,
    total,
    where_above,
)
from somrpm_cli.som.search.buffers import PAIR_SLOTS, QUEUE_LENGTH, Workspace
from somrpm_cli.som.search.leads import Leads, panels_due, renew
from somrpm_cli.som.search.probe import SAFETY, Probe, reach_of
from somrpm_cli.som.search.rows import Rows, fetch, multiply, unpack
from somrpm_cli.som.search.screen import Heads


class Matches(NamedTuple):
    """For each pixel. `second` and `distance` are empty where only the best is wanted."""

    best: Array  # uint16
    second: Array
    distance: Array  # float64, to the best

    @staticmethod
    def empty(pixels: int, detailed: bool) -> "Matches":
        details = pixels * detailed
        return Matches(np.empty(pixels, np.uint16), np.empty(details, np.uint16), np.empty(details))


@kernel_part
def squared_distance(first: Array, second: Array) -> float:
    """The one distance that decides: float64, summed in an order that no compiler may change."""
    bands, result = len(first), 0.0
    if bands >= WIDE:
        difference = load_wide(first, 0) - load_wide(second, 0)
        sums = difference * difference
        for k in range(WIDE, bands - WIDE + 1, WIDE):
            difference = load_wide(first, k) - load_wide(second, k)
            sums = sums + difference * difference
        result = total(sums)
    for k in range(bands - bands % WIDE, bands):
        result += (np.float64(first[k]) - second[k]) ** 2
    return result


@kernel_part
def _limit(reach: Vector, due: Array, probe: Probe, detailed: bool, scores: Array) -> Vector:
    """Return the most that each lane's best (or second best) score can be."""
    slack, width = probe.slack, probe.product.panels.shape[2]
    limit = runner_up = splat(np.inf)
    for panel in due:
        for j in range(np.uint64(panel * width), np.uint64(min((panel + 1) * width, len(slack)))):
            most = multiply_add(reach, splat(slack[j]), load(scores, np.int64(j) * TILE))
            if detailed:
                loser = where_above(limit, most, limit, most)
                runner_up = where_above(runner_up, loser, loser, runner_up)
            limit = where_above(limit, most, most, limit)
    return runner_up if detailed else limit


@kernel_part
def _shortlist(reach: Vector, limit: Vector, due: Array, probe: Probe, work: Workspace) -> int:
    """List each lane's neurons whose score can be within its limit; return the lanes with several.

    Every comparison with NaN keeps the neuron in.
    """
    slack, width, backwards = probe.slack, probe.product.panels.shape[2], splat(0.0) - reach
    once = twice = 0
    listed, survivor = np.uint64(0), splat(0.0)
    for index in range(len(due)):
        start, floor = due[index] * width, splat(np.inf)
        number = splat(start)
        for j in range(np.uint64(start), np.uint64(min(start + width, len(slack)))):
            least = multiply_add(backwards, splat(slack[j]), load(work.scores, np.int64(j) * TILE))
            floor = where_above(floor, least, least, floor)
            survivor = where_above(least, limit, survivor, number)
            number = number + splat(1.0)
            mask = lanes_not_above(least, limit)
            work.listed[listed, 0], work.listed[listed, 1] = j, mask
            listed += np.uint64(mask != 0)
            twice |= once & mask
            once |= mask
        store(work.floors, index * TILE, floor)
    store(work.lanes, 0, reach)
    store(work.lanes, TILE, survivor)
    if twice:
        for lane in range(TILE):
            work.counts[lane] = 0
        for entry in range(listed):
            mask = work.listed[entry, 1] & twice
            while mask:
                lane = lowest_lane(mask)
                work.candidates[lane, work.counts[lane]] = work.listed[entry, 0]
                work.counts[lane] += 1
                mask &= mask - 1
    return twice


@kernel_part
def _pair_bound(first: int, second: int, probe: Probe) -> float:
    heads = squared_distance(probe.heads[first], probe.heads[second])
    whole = squared_distance(probe.weights[first], probe.weights[second])
    tails = max(whole * probe.product.frame.scale**2 - heads, 0.0)
    rounding = probe.product_slack[first] + probe.product_slack[second]
    return SAFETY * np.sqrt(4 * tails + (rounding + probe.projection_slack * np.sqrt(heads)) ** 2)


@kernel_part
def _narrow_by_pairs(lane: int, probe: Probe, work: Workspace) -> None:
    """Drop the candidates that the tighter bound on a pair shows to lose to the leading one."""
    candidates, scores, reach = work.candidates[lane], work.scores, np.float64(work.lanes[0, lane])
    leader, kept = candidates[0], 0
    for index in range(1, work.counts[lane]):
        if scores[candidates[index], lane] < scores[leader, lane]:
            leader = candidates[index]
    for index in range(work.counts[lane]):
        j = candidates[index]
        slot = j % PAIR_SLOTS
        if work.partners[leader, slot] != j:
            work.partners[leader, slot] = j
            work.pair_bounds[leader, slot] = _pair_bound(j, leader, probe)
        gap = np.float64(scores[j, lane]) - scores[leader, lane]
        candidates[kept] = j
        kept += not gap > reach * work.pair_bounds[leader, slot]
    work.counts[lane] = kept


@kernel_part
def _settle(
    rows: Rows, order: Array, queued: int, weights: Array, out: Matches, work: Workspace
) -> int:
    """Decide the queued pixels by their float64 distances, and return how many those were."""
    place = looks = 0
    while place < queued:
        pixel, count = work.queue[place], work.queue[place + 1]
        candidates = work.queue[place + 2 : place + 2 + count]
        unpack(rows, order[pixel], work.spectrum)
        best = second = candidates[0]
        least = next_least = np.inf
        for j in candidates:  # ascending, so the lowest index wins a tie
            distance = squared_distance(work.spectrum, weights[j])
            if distance < least:
                best, second, least, next_least = j, best, distance, least
            elif distance < next_least:
                second, next_least = j, distance
        out.best[pixel] = best
        if len(out.second):
            out.second[pixel], out.distance[pixel] = second, np.sqrt(least)
        place, looks = place + 2 + count, looks + count
    return looks


@bare_kernel
def scan(
    rows: Rows,
    scored: Rows | Heads,
    order: Array,
    probe: Probe,
    leads: Leads,
    out: Matches,
    work: Workspace,
) -> tuple[int, int]:
    """Match the pixels listed in `order`. Return how many panels and float64 distances it took."""
    detailed, screened = len(out.second) > 0, probe.heads.shape[1] > 0
    panels = looks = queued = 0
    for first in range(0, len(order), TILE):
        count = min(TILE, len(order) - first)
        best, survivors = out.best[first : first + count], work.lanes[1]
        due = work.panels[
            : panels_due(leads, first // TILE, best, len(probe.product.panels), work.panels)
        ]
        panels += len(due)
        lengths, tails = multiply(scored, order, first, probe.product, due, work)
        reach = reach_of(lengths, tails, probe.margin)
        limit = _limit(reach, due, probe, detailed, work.scores)
        doubtful = _shortlist(reach, limit, due, probe, work) & ((1 << count) - 1)
        if len(leads.bounds):
            renew(leads.bounds[first // TILE], due, lengths, limit, probe, work)
        if queued >= QUEUE_LENGTH:  # by now their spectra have arrived from memory
            looks, queued = looks + _settle(rows, order, queued, probe.weights, out, work), 0
        for lane in range(count):
            best[lane] = np.int32(survivors[lane])
        while doubtful:
            lane = lowest_lane(doubtful)
            doubtful &= doubtful - 1
            if screened and not detailed:
                _narrow_by_pairs(lane, probe, work)
            left = work.counts[lane]
            best[lane] = work.candidates[lane, 0]
            if left > 1:
                fetch(rows, order[first + lane])
                work.queue[queued], work.queue[queued + 1] = first + lane, left
                for index in range(left):
                    work.queue[queued + 2 + index] = work.candidates[lane, index]
                queued += 2 + left
    return panels, looks + _settle(rows, order, queued, probe.weights, out, work)
