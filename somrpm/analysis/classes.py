"""Group neurons by k-means on their weights, each neuron counting as often as it was hit.

Importing scikit-learn's k-means would more than double the time of `cluster`, on any scene.
"""

from typing import NamedTuple

import numpy as np

from somrpm._typing import Array

STARTS = 50
MOST_STEPS = 300


class Classes(NamedTuple):
    of_neuron: Array  # from 0, the class with the most hits first
    typical: Array  # each class's occupied neuron that is nearest to its mean
    explained: float  # share of the variance between neurons that lies between classes


def most_classes(weights: Array, hits: Array) -> int:
    return len({row.tobytes() for row in weights[hits > 0]})


def group_neurons(weights: Array, hits: Array, count: int, seed: int) -> Classes:
    """Keep the best of several seeded starts. A neuron with no hits joins the nearest class."""
    occupied = np.flatnonzero(hits)
    shares = hits[occupied] / hits.sum()
    centered = weights - shares @ weights[occupied]
    points, random = centered[occupied], np.random.default_rng(seed)
    norms = (points**2).sum(axis=1)
    starts = (_spread_out(points, norms, shares, count, random) for _ in range(STARTS))
    left, labels, means = min(
        (_settled(points, norms, shares, start) for start in starts), key=lambda fit: fit[0]
    )
    squares = _squares(centered, (centered**2).sum(axis=1), means)
    of_neuron = squares.argmin(axis=1)
    of_neuron[occupied] = labels
    members = labels[:, None] == np.arange(count)
    typical = occupied[np.where(members, squares[occupied], np.inf).argmin(axis=0)]
    order = np.lexsort((typical, -np.bincount(of_neuron, hits)))
    return Classes(np.argsort(order)[of_neuron], typical[order], 1 - left / (shares @ norms))


def _squares(points: Array, norms: Array, means: Array) -> Array:
    return np.maximum(norms[:, None] - 2 * (points @ means.T) + (means**2).sum(axis=1), 0)


def _spread_out(
    points: Array, norms: Array, shares: Array, count: int, random: np.random.Generator
) -> Array:
    """Draw a start by k-means++."""
    chosen, nearest = [], np.ones(len(points))
    for step in range(count):
        odds = np.cumsum(shares * nearest)
        chosen.append(int(np.searchsorted(odds, random.random() * odds[-1])))
        squares = _squares(points, norms, points[chosen[-1:]])[:, 0]
        nearest = np.minimum(nearest, squares) if step else squares
    return points[chosen]


def _settled(
    points: Array, norms: Array, shares: Array, means: Array
) -> tuple[float, Array, Array]:
    """Run Lloyd's steps. Return the variance left within classes, the labels and the means."""
    each, classes, labels = np.arange(len(points)), np.arange(len(means)), np.empty(0, int)
    for _ in range(MOST_STEPS):
        squares = _squares(points, norms, means)
        earlier, labels = labels, squares.argmin(axis=1)
        for empty in np.flatnonzero(np.bincount(labels, minlength=len(means)) == 0):
            can_leave = np.bincount(labels)[labels] > 1
            labels[np.where(can_leave, shares * squares[each, labels], -1).argmax()] = empty
        if np.array_equal(labels, earlier):
            break
        members = (labels == classes[:, None]) * shares
        means = members @ points / members.sum(axis=1, keepdims=True)
    return float(shares @ squares[each, labels]), labels, means
