"""Agglomerative clustering with a modified Ward cost, which keeps small distinct groups apart.

A group counts as about the root of its pixels. A distance counts for less where the two groups
spread along it, where noise explains it, and where one group is a mixture.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array

SCENE_WEIGHT = 175  # of all pixels together, so that a larger scene does not get more classes
FEWEST_PIXELS = 1000  # a smaller scene weighs less
PARTICLE_WEIGHT = 4  # what a few dozen pixels keep, however large the scene is
STRAYS = 6  # pixels: the weight of a group falls steeply below this
LEAST_SPREAD = 0.07
FEW_GROUPS = 48  # mixtures are sought among no more than these
LARGER = 3  # times the pixels of a mixture, in each of the groups that it mixes
MIXTURE_ANGLE, LEAST_DISCOUNT = 0.5, 0.1  # the angle is given as its sine
TINY = 1e-30


class Merge(NamedTuple):
    kept: int
    gone: int
    cost: float


def merges(points: Array, hits: Array, noise: float) -> Iterator[Merge]:
    """Join the cheapest two groups until one is left. A group is named by one of its points.

    `points` have a spread of about 1, and noise puts the distance `noise` between two pixels.
    """
    count, names = len(points), np.arange(len(points))
    labels, means, sizes = names.copy(), points.copy(), hits.astype(float)

    def costs_from(group: int) -> Array:
        steps, offsets, own = means - means[group], points - means[labels], labels == group
        squares, weights = (steps**2).sum(axis=1) + TINY, _weights(sizes, hits.sum())
        along = np.bincount(labels, hits * (offsets * steps[labels]).sum(axis=1) ** 2, count)
        along = along / sizes + (steps @ offsets[own].T) ** 2 @ hits[own] / sizes[group]
        spread = np.sqrt(along / squares + LEAST_SPREAD**2 + noise**2 / 8)
        ward = squares / (1 / weights + 1 / weights[group])
        costs = ward / spread * squares / (squares + noise**2)
        return np.where((labels == names) & ~own, costs, np.inf)

    costs = np.array([costs_from(group) for group in range(count)])
    for left in range(count, 1, -1):
        groups, current = names, costs
        if left <= FEW_GROUPS:
            groups = np.unique(labels)
            current = costs[np.ix_(groups, groups)] * _discounts(means[groups], sizes[groups])
        pair = groups[list(divmod(current.argmin(), len(groups)))]
        kept, gone = pair.tolist()
        yield Merge(kept, gone, float(current.min()))
        means[kept] = np.average(means[pair], 0, sizes[pair])
        sizes[kept] += sizes[gone]
        labels[labels == gone] = kept
        costs[kept] = costs[:, kept] = costs_from(kept)
        costs[gone] = costs[:, gone] = np.inf


def _weights(sizes: Array, total: float) -> Array:
    total = max(total, FEWEST_PIXELS)
    by_share = SCENE_WEIGHT * (sizes / total) ** max(math.log(SCENE_WEIGHT, total), 0.5)
    by_count = np.minimum(np.sqrt(sizes), PARTICLE_WEIGHT)
    return np.maximum(by_share, by_count) / (1 + (STRAYS / sizes) ** 3)


def _discounts(means: Array, sizes: Array) -> Array:
    """Return factors below 1 at [i, j] if i lies on the way from j to another large group.

    The mixed pixels of an edge lie so.
    """
    squares = ((means[:, None] - means) ** 2).sum(axis=2) + TINY
    to_own, across, rest = squares[:, :, None], squares[None], squares[:, None]
    projected = (to_own + across - rest) / 2
    larger = sizes >= LARGER * sizes[:, None]
    between = larger[:, :, None] & larger[:, None] & (projected > 0) & (to_own <= rest)
    sines = np.where(between & (rest < across), 1 - projected**2 / (to_own * across), 1)
    return np.clip(sines.min(axis=2) / MIXTURE_ANGLE**2, LEAST_DISCOUNT, 1)
