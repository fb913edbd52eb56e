"""Decide the pixels that the scores leave in doubt, by one float64 distance."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import kernel_part
from somrpm_cli.simd import WIDE, load_wide, lowest_lane, total
from somrpm_cli.som.search.buffers import Workspace
from somrpm_cli.som.search.probe import Probe
from somrpm_cli.som.search.rows import Rows, fetch, rule_out, unpack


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
def enqueue(
    rows: Rows, order: Array, first: int, lanes: int, listed: Array, queue: Array, queued: int
) -> int:
    """Add some lanes' pixels, each with the neurons `listed` for it. Return the queue's length."""
    while lanes:
        lane, end = lowest_lane(lanes), np.uint64(queued + 2)
        fetch(rows, order[first + lane])
        for entry in range(len(listed)):
            queue[end] = listed[entry, 0]
            end += np.uint64(listed[entry, 1] >> lane & 1)
        queue[queued], queue[queued + 1] = first + lane, np.int64(end) - queued - 2
        queued, lanes = int(np.int64(end)), lanes & (lanes - 1)
    return queued


@kernel_part
def settle(
    rows: Rows, order: Array, queued: int, probe: Probe, out: Matches, work: Workspace
) -> int:
    """Decide the queued pixels by their float64 distances, and return how many those were."""
    place, distances, detailed = 0, 0, len(out.second) > 0
    while place < queued:
        pixel, count = work.queue[place], work.queue[place + 1]
        slots = work.queue[place + 2 : place + 2 + count]
        place, distances = place + 2 + count, distances + count
        if not detailed:
            slots = slots[: rule_out(rows, order[pixel], slots, probe)]
        best = second = probe.neurons[slots[0]]
        if len(slots) > 1:
            unpack(rows, order[pixel], work.spectrum)
            least = next_least = np.inf
            for slot in slots:
                j = probe.neurons[slot]
                distance = squared_distance(work.spectrum, probe.weights[j])
                if _wins(distance, j, least, best):
                    best, second, least, next_least = j, best, distance, least
                elif _wins(distance, j, next_least, second):
                    second, next_least = j, distance
            if detailed:
                out.second[pixel], out.distance[pixel] = second, np.sqrt(least)
        out.best[pixel] = best
    return distances


@kernel_part
def _wins(distance: float, neuron: int, other_distance: float, other: int) -> bool:
    return distance < other_distance or (distance == other_distance and neuron < other)
