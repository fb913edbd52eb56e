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
from somrpm_cli.som.search.probe import SAFETY, WHOLE_MARGIN, Probe, reach_of
from somrpm_cli.som.search.rows import Rows, fetch, multiply, unpack
from somrpm_cli.som.search.screen import Heads
from somrpm_cli.som.search.tiles import PANEL, aligned

PAIR_SLOTS = 61  # prime, so that a neuron's neighbours in other grid rows get slots of their own
QUEUE_LENGTH = 128
NO_PARTNER = 65535


class Matches(NamedTuple):
    """For each pixel. `second` and `distance` are empty where only the best is wanted."""

    best: Array  # uint16
    second: Array
    distance: Array  # float64, to the best

    @staticmethod
    def empty(pixels: int, detailed: bool) -> "Matches":
        details = pixels * detailed
        return Matches(np.empty(pixels, np.uint16), np.empty(details, np.uint16), np.empty(details))


class Workspace(NamedTuple):
    """One thread's buffers, good for one set of weights."""

    scores: Array  # (neurons and padding, TILE)
    tile: Array
    spectrum: Array
    lanes: Array  # each lane's reach, and a neuron that it could not rule out
    masks: Array  # for each neuron, the lanes that could not rule it out
    candidates: Array  # (TILE, neurons)
    counts: Array
    queue: Array  # the doubtful pixels, each as its index, a count, and that many neurons
    partners: Array  # with `pair_bounds`, a cache of each neuron's bounds against others
    pair_bounds: Array

    @staticmethod
    def of(neurons: int, bands: int) -> "Workspace":
        return Workspace(
            aligned(neurons + PANEL + TILE, TILE),
            aligned(max(bands, TILE), TILE),
            aligned(bands),
            aligned(2, TILE),
            np.empty(neurons, np.int64),
            np.empty((TILE, neurons), np.uint16),
            np.zeros(TILE, np.int64),
            np.empty(QUEUE_LENGTH + TILE * (neurons + 2), np.int64),
            np.full((neurons, PAIR_SLOTS), NO_PARTNER, np.uint16),
            np.empty((neurons, PAIR_SLOTS)),
        )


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
def _shortlist(reach: Vector, slack: Array, detailed: bool, work: Workspace) -> int:
    """List the neurons that may be a lane's best (or second best); return the lanes with several.

    A neuron is out if the least that its score can be exceeds the most that the winner's can be.
    Every comparison with NaN keeps the neuron in.
    """
    scores, neurons = work.scores, len(slack)
    limit = runner_up = splat(np.inf)
    for j in range(neurons):
        most = multiply_add(reach, splat(slack[j]), load(scores, j * TILE))
        if detailed:
            loser = where_above(limit, most, limit, most)
            runner_up = where_above(runner_up, loser, loser, runner_up)
        limit = where_above(limit, most, most, limit)
    if detailed:
        limit = runner_up
    once = twice = 0
    survivor, number, backwards = splat(0.0), splat(0.0), splat(0.0) - reach
    for j in range(neurons):
        least = multiply_add(backwards, splat(slack[j]), load(scores, j * TILE))
        survivor = where_above(least, limit, survivor, number)
        number = number + splat(1.0)
        work.masks[j] = mask = lanes_not_above(least, limit)
        twice |= once & mask
        once |= mask
    store(work.lanes, 0, reach)
    store(work.lanes, TILE, survivor)
    if twice:
        for lane in range(TILE):
            work.counts[lane] = 0
        for j in range(neurons):
            mask = work.masks[j] & twice
            while mask:
                lane = lowest_lane(mask)
                work.candidates[lane, work.counts[lane]] = j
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
def _settle(rows: Rows, queued: int, weights: Array, out: Matches, work: Workspace) -> int:
    """Decide the queued pixels by their float64 distances, and return how many those were."""
    place = looks = 0
    while place < queued:
        pixel, count = work.queue[place], work.queue[place + 1]
        candidates = work.queue[place + 2 : place + 2 + count]
        unpack(rows, pixel, work.spectrum)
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
    span: tuple[int, int],
    probe: Probe,
    out: Matches,
    work: Workspace,
) -> int:
    """Match a span of pixels that starts on a tile. Return how many float64 distances it took."""
    detailed, screened = len(out.second) > 0, probe.heads.shape[1] > 0
    looks = queued = 0
    for first in range(span[0], span[1], TILE):
        count = min(TILE, span[1] - first)
        reach = multiply(scored, first, probe.product, work.scores, work.tile)
        if not screened:
            reach = reach_of(reach, splat(0.0), WHOLE_MARGIN)
        doubtful = _shortlist(reach, probe.slack, detailed, work) & ((1 << count) - 1)
        if queued >= QUEUE_LENGTH:  # by now their spectra have arrived from memory
            looks, queued = looks + _settle(rows, queued, probe.weights, out, work), 0
        best, survivors = out.best[first : first + count], work.lanes[1]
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
                fetch(rows, first + lane)
                work.queue[queued], work.queue[queued + 1] = first + lane, left
                for index in range(left):
                    work.queue[queued + 2 + index] = work.candidates[lane, index]
                queued += 2 + left
    return looks + _settle(rows, queued, probe.weights, out, work)
