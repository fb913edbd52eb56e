"""Give rare pixels neurons of their own. Training spends its neurons where the pixels are many."""

import numpy as np

from somrpm._typing import Array

BADLY_FITTED = 1.5  # times the squared distance within which 99% of the pixels lie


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
    between = np.maximum(norms[:, None] + norms - 2 * centered @ centered.T, 0)
    # Without a neuron, its pixels go to its partner, which must then stay.
    losses = (hits + 1) * ((weights - weights[partners]) ** 2).sum(axis=1)
    weights = weights.copy()
    for _ in range(most):
        wanting = squares > BADLY_FITTED * usual**2
        if not wanting.any() or np.isinf(losses).all():
            break
        center = np.where(wanting, np.maximum(squares - between, 0).sum(axis=1), -1).argmax()
        neuron = losses.argmin()
        losses[partners == neuron] = losses[neuron] = losses[partners[neuron]] = np.inf
        weights[neuron] = points[between[center] <= squares / 2].mean(axis=0)
        squares = np.minimum(squares, ((points - weights[neuron]) ** 2).sum(axis=1))
    return weights
