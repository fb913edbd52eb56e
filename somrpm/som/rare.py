"""Give rare pixels neurons of their own. Training spends its neurons where the pixels are many."""

import numpy as np

from somrpm._runtime.threads import even_parts
from somrpm._typing import Array

BADLY_FITTED = 1.5  # times the squared distance within which 99% of the pixels lie
GAIN_ROWS = 32  # at a time, which stay in the cache


def move_to_rare(
    weights: Array, hits: Array, partners: Array, worst: Array, distances: Array, usual: float,
    most: int,
) -> Array:  # fmt: skip
    """Return weights in which up to `most` of the least needed neurons lie on badly fitted pixels.

    `partners` is each neuron's nearest other one. `worst` are the pixels furthest from their BMUs,
    at these `distances`, and 99% of all pixels lie within `usual`.
    """
    points, squares = worst.astype(float), distances.astype(float) ** 2
    centered = points - points.mean(axis=0)
    norms = (centered**2).sum(axis=1)
    ones = np.ones(len(points))
    between = np.column_stack([-2 * centered, norms, ones]) @ np.vstack([centered.T, ones, norms])
    np.maximum(between, 0, out=between)
    np.fill_diagonal(between, 0)  # or rounding may leave a pixel out of its own neighborhood
    gains = _gains(squares, between, np.arange(len(points)))
    # Without a neuron, its pixels go to its partner, which must then stay.
    losses = (hits + 1) * ((weights - weights[partners]) ** 2).sum(axis=1)
    weights = weights.copy()
    for _ in range(most):
        wanting = squares > BADLY_FITTED * usual**2
        if not wanting.any() or np.isinf(losses).all():
            break
        center = np.where(wanting, gains, -np.inf).argmax()
        neuron = losses.argmin()
        losses[partners == neuron] = losses[neuron] = losses[partners[neuron]] = np.inf
        weights[neuron] = points[between[center] <= squares / 2].mean(axis=0)
        to_neuron = ((points - weights[neuron]) ** 2).sum(axis=1)
        nearer = np.flatnonzero(to_neuron < squares)
        gains += _gains(to_neuron, between, nearer) - _gains(squares, between, nearer)
        squares = np.minimum(squares, to_neuron)
    return weights


def _gains(squares: Array, between: Array, listed: Array) -> Array:
    """Return by how much a neuron on each pixel would lower the sum of the listed `squares`."""
    gains = np.zeros(len(between))
    for part in even_parts(len(listed), GAIN_ROWS):
        gains += np.maximum(squares[listed[part], None] - between[listed[part]], 0).sum(axis=0)
    return gains
