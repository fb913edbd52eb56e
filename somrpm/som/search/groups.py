"""The search in training for pixels of few bands, such as the features of `auto`.

With so few bands, deciding to skip a neuron costs about as much as scoring it for a tile. So this
search takes a larger group of pixels, one in each lane of a long vector, and one neuron at a time.
It skips most neurons (`group_bounds`).

Write y and v for a pixel and a neuron, centered and scaled, D for their squared distance, and g for
`rounding(bands)`. The float32 score |v|^2 - 2 y.v is off by at most g (|v|^2 + 2 |y| |v|). Since
|v| <= |y| + sqrt(D), that is at most g (4 |y|^2 + 5 D). So a neuron loses to one that scores s if
its own score is above

    limit = s + g (9 |y|^2 + 11 (|y|^2 + s)),

and what it scores beyond the limit is a lower bound on the difference of their D. The neurons
within the limit are the candidates. A pixel that overflows has no limit, and all are candidates.
"""

import math
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._runtime.simd import (
    GROUP,
    Vector,
    absolute,
    lanes_not_above,
    load_long,
    lowest_lane,
    multiply_add,
    prefetch_long,
    smallest,
    splat_long,
    store,
    where_above,
    without_lowest_lane,
)
from somrpm._runtime.tiles import aligned, padded
from somrpm._typing import Array
from somrpm.som.search.candidates import squared_distance
from somrpm.som.search.codebook import rounding
from somrpm.som.search.group_bounds import (
    BOX_FROM,
    UNDERFLOW,
    bound_by_box,
    first_lanes,
    list_due,
    renew,
    set_side,
    take_drift,
)

FEW_BANDS = 32
NEAR_ZERO = 1 / 4  # of the largest weight: to subtract a smaller mean would save next to no digits


class Neurons(NamedTuple):
    """The weights, prepared for scoring. No |v| overflows, as no value in v is above 2^29."""

    weights: Array  # float64, as given
    center: Array
    scale: float  # a power of two
    factors: Array  # (neurons, bands + 1): -2 v, and last |v|^2
    columns: Array  # the same, transposed, and padded to whole vectors with neurons at infinity
    error: float  # g

    @staticmethod
    def of(weights: Array) -> Neurons:
        count, bands = weights.shape
        center = (np.full(count, 1 / count) @ weights).astype(np.float32)
        if np.abs(center).max() < NEAR_ZERO * np.abs(weights).max():  # so that zeros stay zeros
            center[:] = 0
        moved, factors = weights - center, np.empty((count, bands + 1), np.float32)
        scale = 2.0 ** -min(max(math.frexp(np.abs(moved).max())[1], -100), 100)
        factors[:, :-1] = moved * (-2 * scale)
        factors[:, -1] = np.einsum("jk,jk->j", moved, moved) * scale**2
        columns = aligned(bands + 1, padded(count, GROUP))
        columns[:, :count], columns[-1, count:] = factors.T, np.inf
        return Neurons(weights, center, scale, factors, columns, rounding(bands))


class Buffers(NamedTuple):
    """What one thread works in."""

    moved: Array  # (bands, GROUP): the y of the group at hand
    box: Array  # (bands, 2): the center and the half width of those
    central: Array  # each neuron's score at that center
    due: Array  # the neurons to score
    scores: Array  # (neurons, GROUP), in the order of `due`
    candidates: Array  # (neurons, 2): a neuron, and the lanes that could not rule it out
    found: Array  # each lane's BMU, as float32
    spectra: Array  # (GROUP, bands), of the lanes that are refined
    least: Array  # the D of those BMUs

    @staticmethod
    def of(neurons: int, bands: int) -> Buffers:
        return Buffers(
            aligned(bands, GROUP, allocate=np.empty),
            aligned(bands, 2),
            aligned(padded(neurons, GROUP)),
            np.arange(neurons),
            aligned(neurons, GROUP, allocate=np.empty),
            np.empty((neurons, 2), np.int64),
            aligned(GROUP),
            aligned(GROUP, bands),
            aligned(GROUP, dtype=np.float64),
        )


def fill_groups(groups: Array, pixels: Array) -> None:
    """Copy pixels into (groups, bands, GROUP). Spare lanes repeat the last pixel."""
    whole, rest = divmod(len(pixels), GROUP)
    groups[:whole] = pixels[: whole * GROUP].reshape(whole, GROUP, pixels.shape[1]).swapaxes(1, 2)
    if rest:
        groups[whole] = pixels[-1, :, None]
        groups[whole, :, :rest] = pixels[-rest:].T


@bare_kernel
def search_groups(
    groups: Array, nonzero: Array, begin: int, end: int, neurons: Neurons, bounds: Array,
    drift: Array, assigned: Array, scales: Array, totals: Array, work: Buffers,
) -> None:  # fmt: skip
    """Search the pixels from `begin`, which is a multiple of GROUP, to `end`.

    A group's bands after its first `nonzero` hold only zeros. `assigned` holds the last epoch's
    BMUs. They, the `bounds` and the `totals` are brought up to date. It is padded to whole vectors,
    as are the neurons' `drift` and `bounds`.
    """
    weights, center, scale, factors, columns, error = neurons
    moved, box, central, due, scores, candidates, found, spectra, least = work
    centered = center.any()
    for first in range(begin, end, GROUP):
        pixels, row = groups[first // GROUP], bounds[first // GROUP]
        used = len(center) if centered else np.int64(nonzero[first // GROUP])
        lengths = _move(pixels, center, scale, moved[:used])
        if take_drift(row, drift) > BOX_FROM + len(drift) - len(due):
            for k in range(used):
                y = load_long(moved, k * GROUP)
                set_side(box, k, smallest(y), -smallest(splat_long(0.0) - y))
            bound_by_box(box[:used], columns, error, scale, -1, central, row)
        count = list_due(row, due)
        limit = _score(moved[:used], lengths, factors, error, due, count, scores)
        left = renew(scores, lengths, limit, scale, due, count, row, candidates)

        bmu, once, twice = splat_long(0.0), 0, 0
        for entry in range(left):
            index = candidates[entry, 0]
            score = load_long(scores, index * GROUP)
            bmu = where_above(score, limit, bmu, splat_long(due[index]))
            lanes = lanes_not_above(score, limit)
            candidates[entry, 0], candidates[entry, 1] = due[index], lanes
            once, twice = once | lanes, twice | (once & lanes)
        store(found, 0, bmu)

        if twice:
            _refine(pixels, twice, weights, candidates, left, spectra, found, least)
        present = first_lanes(end - first)
        _move_changed(pixels[:used], present, assigned[first:], found, scales, totals)


@kernel_part
def _move(pixels: Array, center: Array, scale: float, moved: Array) -> Vector:
    """Work out the y of a group, and return its |y|^2."""
    lengths = splat_long(0.0)
    for k in range(len(moved)):
        y = (load_long(pixels, k * GROUP) - splat_long(center[k])) * splat_long(scale)
        store(moved, k * GROUP, y)
        lengths = multiply_add(y, y, lengths)
        prefetch_long(pixels, (len(center) + k) * GROUP)
    return lengths


@kernel_part
def _score(
    moved: Array, lengths: Vector, factors: Array, error: float, due: Array, count: int,
    scores: Array,
) -> Vector:  # fmt: skip
    """Score the due neurons, and return the limit for the best."""
    last, best = np.uint64(factors.shape[1] - 1), splat_long(np.inf)
    for index in range(count):
        j = np.uint64(due[index])
        score = splat_long(factors[j, last])
        for k in range(len(moved)):
            score = multiply_add(load_long(moved, k * GROUP), splat_long(factors[j, k]), score)
        store(scores, index * GROUP, score)
        best = where_above(score, best, best, score)
    size = lengths * splat_long(20.0) + best * splat_long(11.0)
    return best + multiply_add(size, splat_long(error), splat_long(UNDERFLOW))


@kernel_part
def _refine(
    pixels: Array, ambiguous: int, weights: Array, candidates: Array, count: int, spectra: Array,
    found: Array, least: Array,
) -> None:  # fmt: skip
    """Find the best candidate of the `ambiguous` lanes in float64."""
    lanes = ambiguous
    while lanes:
        lane, lanes = np.uint64(lowest_lane(lanes)), without_lowest_lane(lanes)
        least[lane] = np.inf
        for k in range(len(pixels)):
            spectra[lane, k] = pixels[k, lane]
    for entry in range(count):
        j, lanes = candidates[entry, 0], candidates[entry, 1] & ambiguous
        while lanes:
            lane, lanes = np.uint64(lowest_lane(lanes)), without_lowest_lane(lanes)
            distance = squared_distance(spectra[lane], weights[j])
            # The candidates are in the neurons' order, so that the first of equals wins.
            if distance < least[lane]:
                least[lane], found[lane] = distance, j


@kernel_part
def _move_changed(
    pixels: Array, lanes: int, assigned: Array, found: Array, scales: Array, totals: Array
) -> None:
    """Move the pixels whose BMU has changed to its sum, as in `accumulator`."""
    change, bands = load_long(assigned, 0) - load_long(found, 0), len(scales)
    lanes &= ~lanes_not_above(absolute(change), splat_long(0.0))
    while lanes:
        lane, lanes = np.uint64(lowest_lane(lanes)), without_lowest_lane(lanes)
        source, target = assigned[lane], np.uint16(found[lane])
        for k in range(len(pixels)):
            amount = np.int64(pixels[k, lane] * scales[k])
            totals[source, k] -= amount
            totals[target, k] += amount
        totals[source, bands] -= 1
        totals[target, bands] += 1
        assigned[lane] = target
