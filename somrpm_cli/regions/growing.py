"""From the neurons of drawn pixels to the neurons of all that is like them."""

import numpy as np

from somrpm_cli.arrays import Array


def most_used(counts: Array, share: float) -> Array:
    """Return neurons, most used first, until they cover that share. Ties go to the lower index."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    covered_before = np.cumsum(counts[order]) - counts[order]
    return order[covered_before / counts.sum() < share]


def within(neurons: Array, points: Array, distance: float) -> Array:
    """Return, in order, these neurons and all whose points lie within `distance` of theirs."""
    near = np.isin(np.arange(len(points)), neurons)
    if distance > 0:
        for point in points[neurons]:
            near |= ((points - point) ** 2).sum(axis=1) <= distance**2
    return np.flatnonzero(near)
