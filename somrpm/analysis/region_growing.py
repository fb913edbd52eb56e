"""From the pixels that a user drew to the neurons of their whole material.

The report's regions.js follows the same rule. Whole numbers make both give the same neurons.
"""

from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.model import Model
from somrpm.preprocessing.sampling import thinned

REACH = 0.3  # in features, or else in spreads of the neurons
STEPS = 256  # to one reach
BRIGHTNESS = 0.3  # of its weight in the picture, as shade should not end a material
MOST_DIMENSIONS = 32
ENRICHMENT = 1.5
MAJORITY = 0.5  # so much of the drawing always counts, even if the scene holds no less of it
LEAST_KEPT = 1 / 3  # of the drawn pixels


class Neighborhoods(NamedTuple):
    """A neuron's neighborhood is all neurons within `STEPS` of it."""

    points: Array  # (neurons, dimensions), whole numbers
    usual: Array  # the share of the training pixels in each neighborhood


def neighborhoods(model: Model) -> Neighborhoods:
    som, features = model.som, model.preparation.features
    points = som.means - np.average(som.means, 0, som.hits)
    if features:
        points[:, 0] *= BRIGHTNESS
        reach = max(REACH, features.noise)
    else:
        reach = REACH * np.sqrt(np.average((points**2).sum(axis=1), weights=som.hits)) or 1
    points /= reach
    if points.shape[1] > MOST_DIMENSIONS:
        few = thinned(points, 400)
        axes = few.T @ np.linalg.eigh(few @ few.T)[1][:, -MOST_DIMENSIONS:]
        points = points @ np.linalg.qr(axes[:, ::-1])[0]
    points = np.rint(STEPS * points).clip(-(2**22), 2**22)  # so that all sums are exact
    return Neighborhoods(points, np.maximum(_pooled(points, som.hits), 1) / som.hits.sum())


def _pooled(points: Array, counts: Array) -> Array:
    """Return the sum of the counts in each neighborhood."""
    squares, sums = (points**2).sum(axis=1), np.zeros(len(points))
    for part in np.array_split(np.flatnonzero(counts), 1 + len(points) // 256):
        near = squares[:, None] + squares[part] - 2 * points @ points[part].T <= STEPS**2
        sums += near @ counts[part]
    return sums


def material(around: Neighborhoods, drawn: Array) -> Array:
    """Return the neurons whose neighborhood is much commoner in the drawing than in training.

    `drawn` counts each neuron's pixels. A large shape on noisy data touches nearly every neuron,
    but most of them no more than chance does.
    """
    if not drawn.any():
        return np.flatnonzero(drawn)
    shares = _pooled(around.points, drawn) / drawn.sum()
    enrichment = shares / around.usual
    order = np.argsort(-enrichment, kind="stable")
    enough = order[np.searchsorted(np.cumsum(drawn[order]), LEAST_KEPT * drawn.sum())]
    return np.flatnonzero((enrichment >= min(ENRICHMENT, enrichment[enough])) | (shares > MAJORITY))
