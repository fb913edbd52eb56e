"""Move neurons towards similar ones that they touch in the scene, so that a field gets one color.

Three dimensions of color have no room for all differences, and those within a field matter least.
"""

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.pairs import neighbor_pairs
from somrpm.preprocessing.statistics import sums_of_present

REACH = 0.7  # in the units of the features: further neurons are other materials


def adjacency_sums(bmu: Array, weights: Array) -> tuple[Array, Array]:
    """Return the neurons that touch others, and the sums of their pulls and last of their touches.

    `bmu` is (rows, cols), and -1 where a pixel takes no part.
    """
    first, second = neighbor_pairs(bmu)
    own, other = np.append(first, second), np.append(second, first)
    pairs, touches = np.unique((own * len(weights) + other)[own != other], return_counts=True)
    own, other = np.divmod(pairs, len(weights))
    steps = weights[other] - weights[own]
    pulls = steps * np.exp(-(steps**2).sum(axis=1, keepdims=True) / REACH**2)
    return sums_of_present(np.column_stack([pulls, np.ones(len(own))]) * touches[:, None], own)


def mean_pulls(sums: Array) -> Array:
    return sums[:, :-1] / np.maximum(sums[:, -1:], 1)
