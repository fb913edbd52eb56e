"""Exact k nearest neighbors, voting by inverse distance.

A k-d tree with wide leaves, each laid out a feature at a time so that it is scanned in vectors.
With 250,000 training pixels of 10 features, it is about ten times as fast as scipy's KDTree.
"""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._runtime.simd import TILE, lanes_not_above, load, lowest_lane, splat, store
from somrpm._typing import Array

LEAF = 128
FARTHEST = 1e15  # in units of the training pixels' extent: float32 still holds the squares
TINY = 1e-30  # stands for a squared distance of 0
MOST_DEPTH = 64
MIXED, NO_CLASS = -1, -2


@dataclass(frozen=True)
class Neighbors:
    """Node 1 is the root, and node n has the children 2n and 2n + 1. The last half are leaves."""

    scale: float
    leaves: Array  # (leaves, features, slots)
    classes: Array  # (leaves, slots)
    boxes: Array  # (nodes, low and high, features)
    sole: Array  # (nodes,): the class of all of a node's pixels, or MIXED
    count: int

    @staticmethod
    def fit(features: Array, classes: Array, count: int) -> Neighbors:
        """`classes` are from 0 to 255."""
        scale = 2.0 ** -math.frexp(float(np.abs(features).max()))[1]
        pixels, width = features.shape
        points = _scaled(features.T, scale)
        leaf_count = 1 << max(0, math.ceil(math.log2(pixels / LEAF)))
        slots = math.ceil(pixels / leaf_count / TILE) * TILE
        leaves = np.full((leaf_count, width, slots), np.inf, np.float32)
        owners = np.zeros((leaf_count, slots), np.uint8)
        boxes = np.zeros((2 * leaf_count, 2, width), np.float32)
        sole = np.full(2 * leaf_count, MIXED, np.int16)
        members = {1: np.arange(pixels)}
        for node in range(1, 2 * leaf_count):
            own = members.pop(node)
            held = points.take(own, axis=1)
            boxes[node] = held.min(axis=1), held.max(axis=1)
            if not np.ptp(classes[own]):
                sole[node] = classes[own[0]]
            if node < leaf_count:
                order = np.argsort(held[held.var(axis=1).argmax()], kind="stable")
                members[2 * node], members[2 * node + 1] = np.array_split(own[order], 2)
            else:
                leaves[node - leaf_count, :, : len(own)] = held
                owners[node - leaf_count, : len(own)] = classes[own]
        return Neighbors(scale, leaves, owners, boxes, sole, min(count, pixels))

    def __call__(self, features: Array) -> Array:
        """Return each pixel's class. Training pixels at distance 0 outvote all others."""
        return _winners(*self._nearest(features, np.full(len(features), NO_CLASS)))

    def with_confidence(self, features: Array) -> tuple[Array, Array]:
        """Also return the winner's share of the votes, beside as many neighbors of other classes.

        Its share among the nearest alone would be 1 for most pixels, right or wrong.
        """
        squares, voters = self._nearest(features, np.full(len(features), NO_CLASS))
        winners = _winners(squares, voters)
        rivals, _ = self._nearest(features, winners.astype(int))
        own, other = (
            (1 / np.sqrt(each.clip(TINY))).sum(axis=1)
            for each in (np.where(voters == winners[:, None], squares, np.inf), rivals)
        )
        return winners, own / (own + other)

    def _nearest(self, features: Array, barred: Array) -> tuple[Array, Array]:
        """Return squared distances and classes. Each pixel's search skips its `barred` class."""
        squares = np.full((len(features), self.count), np.inf, np.float32)
        voters = np.zeros(squares.shape, np.uint8)
        _search(
            _scaled(features, self.scale), barred, self.leaves, self.classes, self.boxes, self.sole,
            squares, voters, np.empty(TILE, np.float32), np.empty(MOST_DEPTH, np.int64),
            np.empty(MOST_DEPTH, np.float32),
        )  # fmt: skip
        return squares, voters


def _winners(squares: Array, voters: Array) -> Array:
    winners = np.empty(len(squares), np.uint8)
    _vote(squares, voters, np.zeros(256), winners)
    return winners


def _scaled(features: Array, scale: float) -> Array:
    scaled = np.multiply(features, scale, dtype=np.float64)
    return scaled.clip(-FARTHEST, FARTHEST).astype(np.float32, order="C")


@bare_kernel
def _search(
    queries: Array, barred: Array, leaves: Array, classes: Array, boxes: Array, sole: Array,
    squares: Array, voters: Array, scanned: Array, pending: Array, bounds: Array,
) -> None:  # fmt: skip
    """Fill each row of `squares` and `voters`, nearest first. The last three are work space.

    `pending` is a stack of nodes, and `bounds` holds the squared distance to each one's box.
    """
    leaf_count, width, slots = leaves.shape
    last, zero = squares.shape[1] - 1, np.float32(0)
    for query in range(len(queries)):
        pending[0], bounds[0], top = 1, zero, 1
        while top:
            top -= 1
            node = pending[top]
            if bounds[top] >= squares[query, last] or sole[node] == barred[query]:
                continue
            if node < leaf_count:
                left = _square_to_box(queries[query], boxes[2 * node])
                right = _square_to_box(queries[query], boxes[2 * node + 1])
                nearer = 2 * node + (right < left)
                pending[top], bounds[top] = nearer ^ 1, max(left, right)
                pending[top + 1], bounds[top + 1] = nearer, min(left, right)
                top += 2
                continue
            leaf = node - leaf_count
            for start in range(0, slots, TILE):
                sums = splat(zero)
                for k in range(width):
                    gaps = splat(queries[query, k]) - load(
                        leaves, (leaf * width + k) * slots + start
                    )
                    sums = sums + gaps * gaps
                store(scanned, 0, sums)
                candidates = lanes_not_above(sums, splat(squares[query, last]))
                while candidates:
                    lane = lowest_lane(candidates)
                    candidates &= candidates - 1
                    voter = classes[leaf, start + lane]
                    if voter != barred[query]:
                        _insert(squares[query], voters[query], scanned[lane], voter)


@kernel_part
def _square_to_box(point: Array, box: Array) -> float:
    """Summed in the same order as the distances to points, so it exceeds none of those inside."""
    square = zero = np.float32(0)
    for k in range(len(point)):
        below, above = box[0, k] - point[k], point[k] - box[1, k]
        gap = below if below > above else above
        gap = gap if gap > zero else zero
        square += gap * gap
    return float(square)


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
