"""From bounded scores to BMUs: list each pixel's candidates, and refine them in float64.

A tile's pixels are the lanes of a vector, and a set of them is a bit mask. See `codebook` for the
bounds.
"""

from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import kernel_part
from somrpm._runtime.simd import (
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
    where_set,
)
from somrpm._typing import Array
from somrpm.som.search.codebook import PAIRS_KEPT, SAFETY, Codebook
from somrpm.som.search.storage import Rows, fetch, locate, rule_out, unpack
from somrpm.som.search.workspace import Workspace

FETCHED_AHEAD = 16  # places in the queue, which hold about four pixels


@kernel_part
def _slots(panel: int, codebook: Codebook) -> range:
    width = codebook.product.width
    return range(
        np.uint64(panel * width), np.uint64(min((panel + 1) * width, len(codebook.errors)))
    )


@kernel_part
def limit_of(
    pixel_error: Vector, due: Array, codebook: Codebook, detailed: bool, work: Workspace
) -> Vector:
    """Return the most that each lane's best (or second) score can be, and set `work.floors`."""
    limit = runner_up = splat(np.inf)
    backwards = splat(0.0) - pixel_error
    for index in range(len(due)):
        floor = splat(np.inf)
        for j in _slots(due[index], codebook):
            score, errors = load(work.scores, np.int64(j) * TILE), splat(codebook.errors[j])
            least, most = (
                multiply_add(backwards, errors, score),
                multiply_add(pixel_error, errors, score),
            )
            floor = where_above(floor, least, least, floor)
            if detailed:
                loser = where_above(limit, most, limit, most)
                runner_up = where_above(runner_up, loser, loser, runner_up)
            limit = where_above(limit, most, most, limit)
        store(work.floors, index * TILE, floor)
    return runner_up if detailed else limit


@kernel_part
def list_candidates(
    pixel_error: Vector, limit: Vector, due: Array, codebook: Codebook, work: Workspace
) -> int:
    """Fill `work.candidates` with the neurons that can score within the limit; return how many.

    A score that overflowed is NaN, which floors pass over. If the pixel caused it, the limit is
    infinite and every neuron stays in. If the neuron did, it loses to any with a finite score.
    """
    contenders, count, backwards = np.uint64(0), np.uint64(0), splat(0.0) - pixel_error
    for index in range(len(due)):
        work.contenders[contenders] = due[index]
        contenders += np.uint64(lanes_not_above(load(work.floors, index * TILE), limit) != 0)
    for index in range(contenders):
        for j in _slots(work.contenders[index], codebook):
            score = load(work.scores, np.int64(j) * TILE)
            lanes = lanes_not_above(
                multiply_add(backwards, splat(codebook.errors[j]), score), limit
            )
            work.candidates[count, 0], work.candidates[count, 1] = j, lanes
            count += np.uint64(lanes != 0)
    return int(np.int64(count))


@kernel_part
def survivors(candidates: Array, codebook: Codebook) -> tuple[Vector, int]:
    """Return one of each lane's listed neurons, and the lanes that have several."""
    neurons, once, twice = splat(0.0), 0, 0
    for entry in range(len(candidates)):
        lanes = candidates[entry, 1]
        neurons = where_set(
            lanes, splat(codebook.neurons[np.uint64(candidates[entry, 0])]), neurons
        )
        twice |= once & lanes
        once |= lanes
    return neurons, twice


@kernel_part
def narrow_by_pairs(
    candidates: Array,
    ambiguous: int,
    pixel_error: Vector,
    limit: Vector,
    codebook: Codebook,
    work: Workspace,
) -> int:
    """Drop the candidates that lose to the leading one by the tighter bound for a pair.

    Return how many pairs were tested.
    """
    tests = 0
    for first in range(len(candidates)):
        leader = candidates[first, 0]
        leading = load(work.scores, leader * TILE)
        most = multiply_add(pixel_error, splat(codebook.errors[np.uint64(leader)]), leading)
        led = lanes_not_above(most, limit) & ambiguous
        if not led:
            continue
        ambiguous &= ~led
        for entry in range(len(candidates)):
            if candidates[entry, 1] & led and entry != first:
                other = candidates[entry, 0]
                bound = splat(_kept_pair_bound(leader, other, codebook))
                gap = load(work.scores, other * TILE) - leading
                candidates[entry, 1] &= lanes_not_above(gap, pixel_error * bound)
                tests += 1
    return tests


@kernel_part
def _kept_pair_bound(first: int, second: int, codebook: Codebook) -> np.float32:
    """Look the bound up in a cache, or else compute it and put it there.

    An entry is one word, so that threads can share the cache without a lock: the bound, rounded up,
    with the high byte of the other slot in its lowest bits. Infinity becomes NaN, to like effect.
    """
    first, second = min(first, second), max(first, second)
    tag, place = second // PAIRS_KEPT, second % PAIRS_KEPT
    entry = codebook.pair_bounds[first, place]
    if not entry or entry & 0xFF != tag:
        bits = np.float32(_pair_bound(first, second, codebook)).view(np.uint32)
        codebook.pair_bounds[first, place] = entry = np.uint32((bits | 0xFF) + 1 + tag)
    return np.uint32(entry).view(np.float32)


@kernel_part
def _pair_bound(first: int, second: int, codebook: Codebook) -> float:
    weights, neurons = codebook.weights, codebook.neurons
    projections = squared_distance(codebook.projections[first], codebook.projections[second])
    whole = squared_distance(weights[neurons[first]], weights[neurons[second]])
    residuals = max(whole * codebook.product.frame.scale**2 - projections, 0.0)
    rounding = codebook.product_errors[first] + codebook.product_errors[second]
    return SAFETY * np.sqrt(
        4 * residuals + (rounding + codebook.projection_error * np.sqrt(projections)) ** 2
    )


class Bmus(NamedTuple):
    """For each pixel. `second` and `distance` are empty where only the BMU is wanted."""

    bmu: Array  # uint16
    second: Array
    distance: Array  # float64, to the BMU

    @staticmethod
    def empty(pixels: int, detailed: bool) -> Bmus:
        details = pixels * detailed
        return Bmus(np.empty(pixels, np.uint16), np.empty(details, np.uint16), np.empty(details))


@kernel_part
def squared_distance(first: Array, second: Array) -> float:
    """Return the distance that decides, in float64 and in an order that no compiler may change."""
    bands, result = len(first), 0.0
    if bands >= WIDE:
        difference = load_wide(first, 0) - load_wide(second, 0)
        sums = difference * difference
        for k in range(WIDE, bands - WIDE + 1, WIDE):
            difference = load_wide(first, k) - load_wide(second, k)
            sums = sums + difference * difference
        result = total(sums)
    for k in range(np.uint64(bands - bands % WIDE), np.uint64(bands)):
        apart = np.float64(first[k]) - second[k]
        result += apart * apart
    return result


@kernel_part
def enqueue(first: int, lanes: int, candidates: Array, queue: Array, queued: int) -> int:
    """Queue some lanes' pixels, each with its candidates. Return the queue's new length."""
    while lanes:
        lane, end = lowest_lane(lanes), np.uint64(queued + 2)
        for entry in range(len(candidates)):
            queue[end] = candidates[entry, 0]
            end += np.uint64(candidates[entry, 1] >> lane & 1)
        queue[queued], queue[queued + 1] = first + lane, np.int64(end) - queued - 2
        queued, lanes = int(np.int64(end)), lanes & (lanes - 1)
    return queued


@kernel_part
def refine(
    rows: Rows, order: Array, queued: int, codebook: Codebook, out: Bmus, work: Workspace
) -> int:
    """Decide the queued pixels by their float64 distances, and return how many those were."""
    place = 0
    while place < queued:
        locate(rows, order[work.queue[place]])
        place += 2 + work.queue[place + 1]
    place, ahead, distances, detailed = 0, 0, 0, len(out.second) > 0
    while place < queued:
        while ahead < min(place + FETCHED_AHEAD, queued):
            fetch(rows, order[work.queue[ahead]])
            ahead += 2 + work.queue[ahead + 1]
        pixel, count = work.queue[place], work.queue[place + 1]
        slots = work.queue[place + 2 : place + 2 + count]
        place, distances = place + 2 + count, distances + count
        if not detailed:
            slots = slots[: rule_out(rows, order[pixel], slots, codebook)]
        bmu = second = codebook.neurons[slots[0]]
        if len(slots) > 1:
            unpack(rows, order[pixel], work.spectrum)
            least = next_least = np.inf
            for slot in slots:
                j = codebook.neurons[slot]
                distance = squared_distance(work.spectrum, codebook.weights[j])
                if _wins(distance, j, least, bmu):
                    bmu, second, least, next_least = j, bmu, distance, least
                elif _wins(distance, j, next_least, second):
                    second, next_least = j, distance
            if detailed:
                out.second[pixel], out.distance[pixel] = second, np.sqrt(least)
        out.bmu[pixel] = bmu
    return distances


@kernel_part
def _wins(distance: float, neuron: int, other_distance: float, other: int) -> bool:
    return distance < other_distance or (distance == other_distance and neuron < other)
