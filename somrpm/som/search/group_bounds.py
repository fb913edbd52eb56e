"""Skip neurons for a whole group of pixels, by lower bounds. See `groups` for the symbols.

For each group and neuron w we keep a lower bound on d(x, w) - d(x, BMU of x) over the group's
pixels x, in the pixels' units. It shrinks as the neurons drift, as in `lower_bounds`, and a neuron
is due to be scored unless its bound is above 0. Scoring gives a new bound. When many neurons are
due, the group's bounding box gives weaker ones for all at once, as in the filtering algorithm for
k-means (Kanungo and others, IEEE PAMI 2002).
"""

import numpy as np

from somrpm._runtime.jit import kernel_part
from somrpm._runtime.simd import (
    GROUP,
    Vector,
    absolute,
    count_lanes,
    lanes_not_above,
    load_long,
    lowest_lane,
    multiply_add,
    prefetch_long,
    smallest,
    splat_long,
    square_root,
    store,
    where_above,
    without_lowest_lane,
)
from somrpm._typing import Array
from somrpm.som.search.codebook import SAFETY
from somrpm.som.search.lower_bounds import LARGEST_BOUND, SHRINK

BOX_FROM = 40  # neurons due; with fewer, the box takes longer than it saves
UNDERFLOW = 1e-30  # the most that underflow can change a score, generously


@kernel_part
def first_lanes(count: int) -> int:
    return ~(-1 << count) if count < GROUP else -1


@kernel_part
def take_drift(bounds: Array, drift: Array) -> int:
    """Lower a group's bounds. Return how many rule nothing out, with those of the padding."""
    own = zero = splat_long(0.0)  # minus the longest drift of a neuron that may have been a BMU
    for j in range(0, len(drift), GROUP):
        move = where_above(load_long(bounds, j), zero, zero, zero - load_long(drift, j))
        own = where_above(own, move, move, own)
    own, count = splat_long(smallest(own)), 0
    for j in range(0, len(drift), GROUP):
        left = load_long(bounds, j) * splat_long(SHRINK) + (own - load_long(drift, j))
        store(bounds, j, left)
        count += count_lanes(lanes_not_above(left, zero))
        prefetch_long(bounds, len(drift) + j)
    return count


@kernel_part
def list_due(bounds: Array, due: Array) -> int:
    """List the neurons that their bounds do not rule out, and return how many they are."""
    count = 0
    for j in range(0, len(bounds), GROUP):
        lanes = lanes_not_above(load_long(bounds, j), splat_long(0.0)) & first_lanes(len(due) - j)
        while lanes:
            due[np.uint64(count)] = j + lowest_lane(lanes)
            count, lanes = count + 1, without_lowest_lane(lanes)
    return count


@kernel_part
def renew(
    scores: Array, lengths: Vector, limit: Vector, scale: float, due: Array, count: int,
    bounds: Array, candidates: Array,
) -> int:  # fmt: skip
    """Set the bounds of the neurons just scored. List the places in `due` of those that stay in."""
    most, left = splat_long(0.0) - lengths - limit, 0
    # The most that a BMU's D can be. If it is infinite, no bound comes out above 0.
    farthest = -smallest(where_above(most, splat_long(-np.inf), most, splat_long(-np.inf)))
    radius, unit = np.sqrt(farthest) / SHRINK, np.float32(1 / (SAFETY * scale))
    for index in range(count):
        gap = smallest(load_long(scores, index * GROUP) - limit)
        bound = (np.sqrt(farthest + gap) - radius) * unit
        bounds[np.uint64(due[index])] = LARGEST_BOUND if bound > LARGEST_BOUND else bound
        candidates[np.uint64(left), 0] = index
        left += not bound > 0
    return left


@kernel_part
def set_side(box: Array, band: int, low: float, high: float) -> None:
    """Set a box's center and half width in one band."""
    box[band, 0], box[band, 1] = (high + low) / 2, (high - low) / 2


@kernel_part
def bound_by_box(
    box: Array, columns: Array, error: float, scale: float, barred: int, central: Array,
    bounds: Array,
) -> int:  # fmt: skip
    """Raise the bounds of the neurons that a pivot beats everywhere in a box. Return the pivot.

    The pivot v' is the neuron nearest to the box's center. One that is `barred` counts as beaten.
    If h are the box's half widths, then nowhere in it is v's score less that of v' lower than at
    the center by more than 2 h.|v - v'|. The roundings add up to under 4 g (|v|^2 + |v'|^2 + m^2),
    where m is the box's largest |y|. In any further bands than `box` has, y is 0.
    """
    bands, width, corner = len(columns) - 1, len(bounds), 0.0
    for k in range(len(box)):
        corner += (abs(box[k, 0]) + box[k, 1]) ** 2
    for j in range(0, width, GROUP):
        score = load_long(columns, bands * width + j)
        for k in range(len(box)):
            score = multiply_add(load_long(columns, k * width + j), splat_long(box[k, 0]), score)
        store(central, j, score)
    if barred >= 0:
        central[barred] = np.inf
    least = splat_long(np.inf)
    for j in range(0, width, GROUP):
        score = load_long(central, j)
        least = where_above(score, least, least, score)
    least, pivot = splat_long(smallest(least)), 0
    for j in range(0, width, GROUP):
        lanes = lanes_not_above(load_long(central, j), least)
        pivot = j + lowest_lane(lanes) if lanes else pivot
    farthest = slack = 4 * error * (columns[bands, pivot] + corner) + UNDERFLOW
    for k in range(bands):  # the most that the pivot's D can be
        center, half = (box[k, 0], box[k, 1]) if k < len(box) else (0.0, 0.0)
        farthest += (abs(center + columns[k, pivot] / 2) + half) ** 2
    radius = np.sqrt(np.float32(farthest)) / SHRINK  # if that overflows, no bound is raised
    for j in range(0, width, GROUP):
        gap = load_long(columns, bands * width + j) * splat_long(-4 * error)
        gap = gap + (load_long(central, j) - splat_long(central[pivot] + slack))
        for k in range(len(box)):
            step = load_long(columns, k * width + j) - splat_long(columns[k, pivot])
            gap = multiply_add(absolute(step), splat_long(-box[k, 1]), gap)
        new = square_root(splat_long(farthest) + gap) - splat_long(radius)
        new, old = new * splat_long(1 / (SAFETY * scale)), load_long(bounds, j)
        new = where_above(new, splat_long(LARGEST_BOUND), splat_long(LARGEST_BOUND), new)
        store(bounds, j, where_above(new, old, new, old))
    return pivot
