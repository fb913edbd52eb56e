"""Exact k nearest neighbours, voting by inverse distance.

A k-d tree with wide leaves, each laid out a feature at a time so that it is scanned in vectors.
"""

import math
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import bare_kernel

LEAF = 128
FARTHEST = 1e15  # in units of the training pixels' extent: float32 still holds the squares
PADDING = np.inf


@dataclass(frozen=True)
class Neighbours:
    """Node 1 is the root, and node n has the children 2n and 2n + 1. The last half are leaves."""

    scale: float
    leaves: Array  # (leaves, features, slots)
    classes: Array  # (leaves, slots)
    boxes: Array  # (nodes, low and high, features)
    count: int

    @staticmethod
    def fit(features: Array, classes: Array, count: int) -> "Neighbours":
        """`classes` are from 0 to 255."""
        scale = 2.0 ** -math.frexp(float(np.abs(features).max()))[1]
        points = _scaled(features, scale)
        leaf_count = 1 << max(0, math.ceil(math.log2(len(points) / LEAF)))
        slots = -(-len(points) // leaf_count // 32) * 32
        leaves = np.full((leaf_count, points.shape[1], slots), PADDING, np.float32)
        owners = np.zeros((leaf_count, slots), np.uint8)
        boxes = np.zeros((2 * leaf_count, 2, points.shape[1]), np.float32)
        members = {1: np.arange(len(points))}
        for node in range(1, 2 * leaf_count):
            own = members.pop(node)
            held = points[own]
            boxes[node] = held.min(axis=0), held.max(axis=0)
            if node < leaf_count:
                order = np.argsort(held[:, held.var(axis=0).argmax()], kind="stable")
                members[2 * node], members[2 * node + 1] = np.array_split(own[order], 2)
            else:
                leaves[node - leaf_count, :, : len(own)] = held.T
                owners[node - leaf_count, : len(own)] = classes[own]
        return Neighbours(scale, leaves, owners, boxes, min(count, len(points)))

    def __call__(self, features: Array) -> Array:
        """Return each pixel's class. Training pixels at distance 0 outvote all others."""
        squares = np.full((len(features), self.count), np.inf, np.float32)
        voters = np.zeros(squares.shape, np.uint8)
        _search(
            _scaled(features, self.scale), self.leaves, self.classes, self.boxes, squares, voters,
            np.empty(self.leaves.shape[2], np.float32), np.empty(64, np.int64),
            np.empty(64, np.float32),
        )  # fmt: skip
        winners = np.empty(len(features), np.uint8)
        _vote(squares, voters, np.zeros(256), winners)
        return winners


def _scaled(features: Array, scale: float) -> Array:
    scaled = np.multiply(features, scale, dtype=np.float64)
    return scaled.clip(-FARTHEST, FARTHEST).astype(np.float32, order="C")


@bare_kernel
def _search(
    queries: Array, leaves: Array, classes: Array, boxes: Array, squares: Array, voters: Array,
    scanned: Array, pending: Array, bounds: Array,
) -> None:  # fmt: skip
    """Fill each row of `squares` and `voters`, nearest first."""
    leaf_count, width, slots = leaves.shape
    last, zero = squares.shape[1] - 1, np.float32(0)
    for query in range(len(queries)):
        pending[0], bounds[0], top = 1, zero, 1
        while top:
            top -= 1
            node, worst = pending[top], squares[query, last]
            if bounds[top] >= worst:
                continue
            if node < leaf_count:
                left = right = zero
                for k in range(width):
                    value = queries[query, k]
                    gap = value - min(max(value, boxes[2 * node, 0, k]), boxes[2 * node, 1, k])
                    left += gap * gap
                    low, high = boxes[2 * node + 1, 0, k], boxes[2 * node + 1, 1, k]
                    gap = value - min(max(value, low), high)
                    right += gap * gap
                nearer = 2 * node + (right < left)
                pending[top], bounds[top] = nearer ^ 1, max(left, right)
                pending[top + 1], bounds[top + 1] = nearer, min(left, right)
                top += 2
                continue
            leaf = node - leaf_count
            for slot in range(slots):
                scanned[slot] = zero
            for k in range(width):
                value = queries[query, k]
                for slot in range(slots):
                    gap = value - leaves[leaf, k, slot]
                    scanned[slot] += gap * gap
            closer = 0
            for slot in range(slots):
                closer += scanned[slot] < worst
            for slot in range(slots if closer else 0):
                if scanned[slot] < worst:
                    place = last
                    while place and squares[query, place - 1] > scanned[slot]:
                        squares[query, place] = squares[query, place - 1]
                        voters[query, place] = voters[query, place - 1]
                        place -= 1
                    squares[query, place], voters[query, place] = scanned[slot], classes[leaf, slot]
                    worst = squares[query, last]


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
