"""Group a model's neurons into classes, and choose how many if nobody says."""

from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.merging import merges
from somrpm.model import Model
from somrpm.preprocessing.statistics import lengths

MOST_CLASSES = 255
DISTINCT = 30.0  # groups that cost more than this to merge stay classes
BRIGHTNESS = 0.3  # of its weight in the picture, as shade should not split a material
NOISE_UNITS = 3
MOST_POINTS, MOST_DIMENSIONS = 512, 48  # merging takes the cube of the one, times the other
LLOYD_STEPS = 2  # they tidy the borders; more would let large classes push small ones around


class Classes(NamedTuple):
    of_neuron: Array  # from 0, the class with the most hits first
    typical: Array  # each class's occupied neuron that is nearest to its mean
    explained: float  # share of the variance between neurons that lies between classes


def most_classes(means: Array, hits: Array) -> int:
    return len({row.tobytes() for row in means[hits > 0]})


def is_blank(model: Model) -> bool:
    denoiser = model.preparation.denoiser
    return denoiser is not None and not denoiser.choices.signal


def model_classes(model: Model, count: int | None) -> Classes:
    """Group the neurons by their training hits, so that all of a model's scenes share classes."""
    som, features = model.som, model.preparation.features
    if count is None and is_blank(model):
        count = 1
    noise = features.noise if features else som.quantization_error
    return group_neurons(som.means, som.hits, noise, count, features is not None)


def group_neurons(
    means: Array, hits: Array, noise: float, count: int | None, brightness_first: bool = False
) -> Classes:
    """Group the neurons into classes. An empty neuron joins the nearest class.

    `noise` is the distance between two pixels of one material.
    """
    centered, occupied = means - np.average(means, 0, hits), np.flatnonzero(hits)
    points, noise = _evened(centered, hits, noise, brightness_first)
    own, sizes = points[occupied], hits[occupied]
    pieces = _pieces(own)
    labels = _merged(_means(own, sizes, pieces), np.bincount(pieces, sizes), noise, count)[pieces]
    for _ in range(LLOYD_STEPS):
        nearest = _squares(own, _means(own, sizes, labels)).argmin(axis=1)
        if len(np.unique(nearest)) > labels.max():
            labels = nearest
    squares = _squares(points, _means(own, sizes, labels))
    of_neuron = squares.argmin(axis=1)
    of_neuron[occupied] = labels
    members = labels[:, None] == np.arange(labels.max() + 1)
    typical = occupied[np.where(members, squares[occupied], np.inf).argmin(axis=0)]
    pixels = np.bincount(labels, sizes)
    order = np.lexsort((typical, -pixels))
    between = _variance(_means(centered[occupied], sizes, labels), pixels)
    explained = between / _variance(centered, hits) if len(order) > 1 else 0.0
    return Classes(np.argsort(order)[of_neuron], typical[order], explained)


def _variance(centered: Array, hits: Array) -> float:
    return float(np.average((centered**2).sum(axis=1), weights=hits))


def _evened(
    centered: Array, hits: Array, noise: float, brightness_first: bool
) -> tuple[Array, float]:
    """Return points of spread 1, or less if noise is most of that, and the noise in their unit."""
    points, spread = centered.copy(), np.sqrt(_variance(centered, hits))
    unit = max(spread, NOISE_UNITS * noise) or 1.0
    if brightness_first and spread:
        points[:, 0] *= BRIGHTNESS
        points *= spread / np.sqrt(_variance(points, hits))
    if points.shape[1] > MOST_DIMENSIONS:
        # Every neuron counts alike here, so that a rare material keeps its direction.
        points = (
            points @ np.linalg.svd(points[hits > 0], full_matrices=False)[2][:MOST_DIMENSIONS].T
        )
    # Far distances are compressed, or the variety of one odd material would take all the classes.
    far = np.maximum(lengths(points) / unit, 1)[:, None]
    return points * ((1 + np.log(far)) / far) / unit, noise / unit


def _pieces(points: Array) -> Array:
    """Choose seeds by farthest-point sampling, and label each point by its nearest seed."""
    labels, nearest = np.zeros(len(points), int), np.full(len(points), np.inf)
    for piece in range(min(len(points), MOST_POINTS)):
        seed = nearest.argmax()
        squares = ((points - points[seed]) ** 2).sum(axis=1)
        squares[seed] = -1  # it keeps its piece even beside an equal point
        labels[squares < nearest] = piece
        nearest = np.minimum(nearest, squares)
    return labels


def _merged(points: Array, hits: Array, noise: float, count: int | None) -> Array:
    """Label the points from 0. Without `count`, stop before the first merge of distinct groups."""
    labels = np.arange(len(points))
    for left, merge in zip(range(len(points), 1, -1), merges(points, hits, noise), strict=True):
        if left <= count if count else left <= MOST_CLASSES and merge.cost > DISTINCT:
            break
        labels[labels == merge.gone] = merge.kept
    return np.unique(labels, return_inverse=True)[1]


def _means(points: Array, hits: Array, labels: Array) -> Array:
    sums = np.zeros((labels.max() + 1, points.shape[1]))
    np.add.at(sums, labels, points * hits[:, None])
    return sums / np.bincount(labels, hits)[:, None]


def _squares(points: Array, means: Array) -> Array:
    return np.stack([((points - mean) ** 2).sum(axis=1) for mean in means], axis=1)
