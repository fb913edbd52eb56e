"""Exact k nearest neighbors, voting by inverse distance.

A k-d tree, laid out so that one vector holds the distances to several pixels, or to the boxes of
several nodes. With 250,000 training pixels of 10 features, scipy's KDTree takes about ten times as
long.
"""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._runtime.simd import (
    TILE,
    Vector,
    lanes_not_above,
    load,
    lowest_lane,
    multiply_add,
    splat,
    store,
    where_above,
)
from somrpm._typing import Array

LEAF = 64  # pixels, at most
STRIDE = TILE.bit_length() - 1  # the levels that a search goes down at once
SPLIT_SAMPLE = 256  # pixels of a node, which choose the feature to split it by
FARTHEST = 1e15  # in units of the training pixels' extent: float32 still holds the squares
TINY = 1e-30  # stands for a squared distance of 0
NEGLIGIBLE = 1e-12  # a vote from beyond this squared distance is lost in rounding beside one of 0
MOST_PENDING = 16 * TILE
MIXED, NO_CLASS = -1, -2


@dataclass(frozen=True)
class Neighbors:
    """Node 1 is the root, and node n has the children 2n and 2n + 1. The last half are leaves.

    A search goes from node n straight to the TILE nodes from TILE * n on. It starts at node 0, and
    the levels that it never visits have empty boxes.
    """

    scale: float
    leaves: Array  # (leaves, features, slots)
    classes: Array  # (leaves, slots)
    boxes: Array  # (nodes / TILE, features, low and high, TILE)
    sole: Array  # (nodes,): the class of all of a node's pixels, or MIXED
    count: int

    @staticmethod
    def fit(features: Array, classes: Array, count: int) -> Neighbors:
        """Build the tree. `classes` are from 0 to 255."""
        scale = 2.0 ** -math.frexp(float(np.abs(features).max()))[1]
        (pixels, width), points = features.shape, _scaled(features.T, scale)
        depth = max(0, math.ceil(math.log2(pixels / LEAF)))
        members = _leaf_members(points, depth)
        held, owners = points.take(members, axis=1, mode="wrap"), classes.take(members, mode="wrap")
        boxes = np.full((width, 2, max(2 << depth, TILE)), np.inf, np.float32)
        sole = np.full(boxes.shape[2], MIXED, np.int16)
        low, high = held.min(axis=2), held.max(axis=2)
        for level in range(depth, -1, -STRIDE):
            nodes = slice(1 << level, 2 << level)
            boxes[:, 0, nodes] = low.reshape(width, 1 << level, -1).min(axis=2)
            boxes[:, 1, nodes] = high.reshape(width, 1 << level, -1).max(axis=2)
            own = owners.reshape(1 << level, -1).astype(np.int16)
            sole[nodes] = np.where(np.ptp(own, axis=1), MIXED, own[:, 0])
        held[:, members >= pixels] = np.inf
        padding = 0, -members.shape[1] % TILE
        leaves = np.pad(held, ((0, 0), (0, 0), padding), constant_values=np.inf)
        return Neighbors(
            scale, leaves.swapaxes(0, 1).copy(), np.pad(owners, ((0, 0), padding)).astype(np.uint8),
            np.moveaxis(boxes.reshape(width, 2, -1, TILE), 2, 0).copy(), sole, min(count, pixels),
        )  # fmt: skip

    def __call__(self, features: Array) -> Array:
        """Return each pixel's class. Training pixels at distance 0 outvote all others."""
        squares, voters, passed = self._nearest(features, hasty=True)
        # Nearer pixels of the class that was passed over cannot change a vote that it wins whole.
        again = (passed != NO_CLASS) & (voters != passed[:, None]).any(axis=1)
        squares[again], voters[again], _ = self._nearest(features[again])
        return _winners(squares, voters)

    def with_confidence(self, features: Array) -> tuple[Array, Array]:
        """Also return the winner's share of the votes, beside as many neighbors of other classes.

        Its share among the nearest alone would be 1 for most pixels, right or wrong.
        """
        squares, voters, _ = self._nearest(features)
        winners = _winners(squares, voters)
        rivals = self._nearest(features, winners, np.where(squares[:, :1], np.inf, NEGLIGIBLE))[0]
        own, other = (
            (1 / np.sqrt(each.clip(TINY))).sum(axis=1)
            for each in (np.where(voters == winners[:, None], squares, np.inf), rivals)
        )
        return winners, own / (own + other)

    def _nearest(
        self, features: Array, barred: Array | int = NO_CLASS, reach: Array | float = np.inf,
        hasty: bool = False,
    ) -> tuple[Array, Array, Array]:  # fmt: skip
        """Return squared distances up to `reach`, their classes, and the class passed over.

        Each pixel's search leaves out its `barred` class.
        """
        squares = np.full((len(features), self.count), reach, np.float32)
        voters, passed = np.zeros(squares.shape, np.uint8), np.full(len(features), NO_CLASS, "i2")
        _search(
            _scaled(features, self.scale), np.full_like(passed, barred), hasty, self.leaves,
            self.classes, self.boxes, self.sole, squares, voters, passed,
            np.empty(TILE, np.float32), np.empty(MOST_PENDING, np.int64),
            np.empty(MOST_PENDING, np.float32),
        )  # fmt: skip
        return squares, voters, passed


def _leaf_members(points: Array, depth: int) -> Array:
    """Halve each node by its widest feature, and return the pixels of each leaf.

    Indices beyond the last pixel wrap around. Those copies make all nodes of a level equally large.
    """
    pixels = points.shape[1]
    members = np.arange(pixels + -pixels % (1 << depth))[None]
    points = points.take(members[0], axis=1, mode="wrap")
    for _ in range(depth):
        size = members.shape[1]
        few = points.take(members[:, :: 1 + size // SPLIT_SAMPLE], axis=1)
        values = points.take(few.var(axis=2).argmax(axis=0)[:, None] * points.shape[1] + members)
        order = np.argpartition(values, size // 2)
        members = np.take_along_axis(members, order, 1).reshape(-1, size // 2)
    return members


def _winners(squares: Array, voters: Array) -> Array:
    winners = np.empty(len(squares), np.uint8)
    _vote(squares, voters, np.zeros(256), winners)
    return winners


def _scaled(features: Array, scale: float) -> Array:
    scaled = np.multiply(features, scale, dtype=np.float64)
    return scaled.clip(-FARTHEST, FARTHEST).astype(np.float32, order="C")


@bare_kernel
def _search(
    queries: Array, barred: Array, hasty: bool, leaves: Array, classes: Array, boxes: Array,
    sole: Array, squares: Array, voters: Array, passed: Array, scanned: Array, pending: Array,
    bounds: Array,
) -> None:  # fmt: skip
    """Fill each row of `squares` and `voters`, nearest first. The last three are work space.

    `pending` is a stack of nodes, and `bounds` holds the squared distance to each one's box. Once
    its voters agree, a `hasty` search passes over the nodes of their class, and notes that class.
    """
    leaf_count, _, slots = leaves.shape
    for query in range(len(queries)):
        point, nearest, own, avoided = queries[query], squares[query], voters[query], barred[query]
        pending[0], bounds[0], top, reach = 0, 0, 1, nearest[-1]
        while top:
            top -= 1
            node = pending[top]
            if bounds[top] >= reach or sole[node] == avoided:
                continue
            if node < leaf_count:
                bottom = top
                lanes = _within(_squares_to_boxes(point, boxes[node]), reach, scanned)
                while lanes:
                    lane = lowest_lane(lanes)
                    lanes &= lanes - 1
                    place, top = top, top + 1
                    while place > bottom and bounds[place - 1] < scanned[lane]:
                        pending[place], bounds[place] = pending[place - 1], bounds[place - 1]
                        place -= 1
                    pending[place], bounds[place] = TILE * node + lane, scanned[lane]
                continue
            leaf = node - leaf_count
            for start in range(0, slots, TILE):
                lanes = _within(_squares_to_pixels(point, leaves[leaf], start), reach, scanned)
                while lanes:
                    lane = lowest_lane(lanes)
                    lanes &= lanes - 1
                    if classes[leaf, start + lane] != barred[query]:
                        _insert(nearest, own, scanned[lane], classes[leaf, start + lane])
                reach = nearest[-1] if nearest[0] else min(nearest[-1], np.float32(NEGLIGIBLE))
            if hasty and avoided == NO_CLASS and sole[node] != MIXED and _all_are(own, sole[node]):
                avoided = passed[query] = sole[node]


@kernel_part
def _all_are(voters: Array, value: int) -> bool:
    same = True
    for rank in range(len(voters)):
        same &= voters[rank] == value
    return same


@kernel_part
def _within(squares: Vector, reach: float, scanned: Array) -> int:
    store(scanned, 0, squares)
    return lanes_not_above(squares, splat(reach))


@kernel_part
def _squares_to_pixels(point: Array, leaf: Array, start: int) -> Vector:
    sums = splat(np.float32(0))
    for k in range(len(point)):
        gaps = splat(point[k]) - load(leaf, k * leaf.shape[1] + start)
        sums = multiply_add(gaps, gaps, sums)
    return sums


@kernel_part
def _squares_to_boxes(point: Array, boxes: Array) -> Vector:
    """Return the squared distances to TILE boxes.

    They are summed in the same order as those to pixels, so they exceed none of those inside.
    """
    sums = splat(np.float32(0))
    for k in range(len(point)):
        value = splat(point[k])
        low, high = load(boxes, 2 * k * TILE), load(boxes, (2 * k + 1) * TILE)
        inside = where_above(low, value, low, value)
        gaps = value - where_above(inside, high, high, inside)
        sums = multiply_add(gaps, gaps, sums)
    return sums


@kernel_part
def _insert(squares: Array, voters: Array, square: float, voter: int) -> None:
    place = len(squares) - 1
    if square < squares[place]:
        while place and squares[place - 1] > square:
            squares[place], voters[place] = squares[place - 1], voters[place - 1]
            place -= 1
        squares[place], voters[place] = square, voter


@bare_kernel
def _vote(squares: Array, voters: Array, votes: Array, winners: Array) -> None:
    for query in range(len(squares)):
        for rank in range(squares.shape[1]):
            square = np.float64(squares[query, rank])
            weight = 1 / math.sqrt(square) if squares[query, 0] else np.float64(square == 0)
            votes[voters[query, rank]] += weight
        most = 0.0
        for rank in range(squares.shape[1]):  # a tie goes to the class with the nearest pixel
            voter = voters[query, rank]
            if votes[voter] > most:
                most, winners[query] = votes[voter], voter
            votes[voter] = 0
