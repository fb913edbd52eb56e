"""Search pixels of few bands once, for their two best neurons. See `groups` for the symbols.

The pixels are split into the leaves of a k-d tree. A neuron that two others beat everywhere in a
leaf's bounding box is skipped, and the rest are scored.

Adding |y|^2 to a score gives a rough D. Its lowest b bits make way for the neuron's number, so that
minima and maxima alone rank the neurons. It is then off by at most

    g (5 |y|^2 + 6 D) + 2^(b - 23) D.

So a neuron loses to one whose rough D is r if its own is above

    limit = r + 11 g |y|^2 + (14 g + 2^(b - 21)) r.

That usually settles both places. Where it does not, float64 distances do.
"""

from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import compact_kernel, kernel_part
from somrpm._runtime.simd import (
    GROUP,
    TILE,
    greater_keys,
    lesser_keys,
    load,
    multiply_add,
    smallest,
    sort_keys,
    splat,
    store,
    where_above,
)
from somrpm._runtime.tiles import PANEL, aligned, gather_tile, padded
from somrpm._typing import Array
from somrpm.som.search.candidates import Bmus, squared_distance
from somrpm.som.search.group_bounds import UNDERFLOW, bound_by_box, list_due, set_side
from somrpm.som.search.groups import Neurons
from somrpm.som.search.kd_leaves import kd_leaves

LEAF = 192  # pixels, at most: fewer rule out more neurons, but share the cost of that among fewer


class _Buffers(NamedTuple):
    starts: Array  # for `gather_tile`
    moved: Array  # (tiles, bands, TILE): the y of the leaf at hand
    box: Array  # as in `groups`, like the next
    central: Array
    bounds: Array  # (2, neurons and padding): by each of two pivots
    due: Array  # the neurons to score, and room for a whole last panel
    rough: Array  # (neurons, TILE), in the order of `due`
    ranked: Array  # (4, TILE): the three least of those, and |y|^2


def find_in_leaves(neurons: Neurons, pixels: Array) -> Bmus:
    """Search on this thread, with details."""
    (count, bands), pixels = neurons.weights.shape, np.require(pixels, np.float32, ["C", "W"])
    width, out = padded(count, GROUP), Bmus.empty(len(pixels), detailed=True)
    work = _Buffers(
        np.empty(2 * TILE, np.int64), aligned(LEAF // TILE, bands, TILE), aligned(bands, 2),
        aligned(width), aligned(2, width), np.zeros(count + PANEL, np.uint64),
        aligned(count + PANEL, TILE), aligned(4, TILE),
    )  # fmt: skip
    _search(pixels, *kd_leaves(pixels, LEAF), neurons, (count - 1).bit_length(), work, out)
    return out


@compact_kernel
def _search(
    pixels: Array, order: Array, ends: Array, neurons: Neurons, bits: int, work: _Buffers, out: Bmus
) -> None:
    weights, center, scale, factors, columns, error = neurons
    starts, moved, box, central, bounds, due, rough, ranked = work
    mask, slack = (1 << bits) - 1, 1 + 14 * error + (1 << bits) / 2**21
    for number in range(len(ends)):
        leaf = order[ends[number - 1] if number else 0 : ends[number]]
        tiles = moved[: -(-len(leaf) // TILE)]
        _move(pixels, leaf, center, scale, starts, tiles, box)
        bounds[:], pivot = 0, -1
        for rank in range(2):
            pivot = bound_by_box(box, columns, error, scale, pivot, central, bounds[rank])
        for j in range(len(central)):
            bounds[0, j] = min(bounds[0, j], bounds[1, j])
        count = list_due(bounds[0], due[: len(weights)])
        for at in range(len(leaf)):
            pixel, lane = leaf[at], at % TILE
            if not lane:
                _rank(tiles[at // TILE], factors, due, count, mask, rough, ranked)
            best, runner_up = ranked[0, lane], ranked[1, lane]
            floor = 11 * error * ranked[3, lane] + UNDERFLOW
            limit = runner_up * slack + floor
            if runner_up > best * slack + floor and ranked[2, lane] > limit:
                bmu, second = _neuron_in(best, mask), _neuron_in(runner_up, mask)
                least = squared_distance(pixels[pixel], weights[bmu])
            else:
                bmu, second, least = _refine(
                    pixels[pixel], weights, due, rough[:count, lane], limit
                )
            out.bmu[pixel], out.second[pixel], out.distance[pixel] = bmu, second, np.sqrt(least)


@kernel_part
def _move(
    pixels: Array, leaf: Array, center: Array, scale: float, starts: Array, tiles: Array, box: Array
) -> None:
    """Work out the y of a leaf, and their box."""
    for tile in range(len(tiles)):
        gather_tile(pixels, leaf, tile * TILE, starts, tiles[tile])
    for k in range(len(center)):
        low, high = splat(np.inf), splat(-np.inf)
        for place in range(k * TILE, tiles.size, len(center) * TILE):
            y = (load(tiles, place) - splat(center[k])) * splat(scale)
            store(tiles, place, y)
            low, high = where_above(low, y, y, low), where_above(y, high, y, high)
        set_side(box, k, smallest(low), -smallest(splat(0.0) - high))


@kernel_part
def _rank(
    tile: Array, factors: Array, due: Array, count: int, mask: int, rough: Array, ranked: Array
) -> None:
    """Fill in `rough` and `ranked` for one tile and the first `count` of `due`."""
    bands, lengths = len(tile), splat(0.0)
    for k in range(bands):
        lengths = multiply_add(load(tile, k * TILE), load(tile, k * TILE), lengths)
    for at in range(0, count, PANEL):
        panel = due[at:]
        p, q, r = factors[panel[0]], factors[panel[1]], factors[panel[2]]
        s, t, u = factors[panel[3]], factors[panel[4]], factors[panel[5]]
        a, b, c = splat(p[bands]), splat(q[bands]), splat(r[bands])
        d, e, f = splat(s[bands]), splat(t[bands]), splat(u[bands])
        for k in range(bands):
            y = load(tile, k * TILE)
            a, b = multiply_add(y, splat(p[k]), a), multiply_add(y, splat(q[k]), b)
            c, d = multiply_add(y, splat(r[k]), c), multiply_add(y, splat(s[k]), d)
            e, f = multiply_add(y, splat(t[k]), e), multiply_add(y, splat(u[k]), f)
        store(rough, at * TILE, a + lengths)
        store(rough, (at + 1) * TILE, b + lengths)
        store(rough, (at + 2) * TILE, c + lengths)
        store(rough, (at + 3) * TILE, d + lengths)
        store(rough, (at + 4) * TILE, e + lengths)
        store(rough, (at + 5) * TILE, f + lengths)
    best = second = third = splat(np.inf)
    for at in range(count):
        key = sort_keys(load(rough, at * TILE), mask, np.int64(due[at]))
        best, key = lesser_keys(best, key), greater_keys(best, key)
        second, key = lesser_keys(second, key), greater_keys(second, key)
        third = lesser_keys(third, key)
    store(ranked, 0, best)
    store(ranked, TILE, second)
    store(ranked, 2 * TILE, third)
    store(ranked, 3 * TILE, lengths)


@kernel_part
def _neuron_in(key: float, mask: int) -> np.uint64:
    return np.uint64(np.float32(key).view(np.uint32) & mask)


@kernel_part
def _refine(
    spectrum: Array, weights: Array, due: Array, rough: Array, limit: float
) -> tuple[np.uint64, np.uint64, float]:
    """Return the two best of the neurons within the limit, and the D of the first."""
    bmu = second = np.uint64(0)
    least = next_least = np.inf
    for at in range(len(rough)):  # in the neurons' order, so that the first of equals wins
        if not rough[at] > limit:
            distance = squared_distance(spectrum, weights[due[at]])
            if distance < least:
                bmu, second, least, next_least = due[at], bmu, distance, least
            elif distance < next_least:
                second, next_least = due[at], distance
    return bmu, second, least
