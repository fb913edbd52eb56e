"""Classify by kernel ridge regression on class indicators, with self-training on the scene.

The Gaussian kernel has a bounded number of centers (the Nyström method), so that every label has a
say while time and memory grow only linearly. scikit-learn's parts would do the same, but would
hold the kernel of all labels at once, and their rounding depends on the batch.
"""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.reduction.scatter import Scatter, inverse_root

CENTERS = 1024
UNLABELED = 1000  # pixels of the scene to self-train on
RIDGE = 0.03
ROUNDS = 3
ADOPTED = 0.7  # of the unlabeled pixels: the surest ones
JITTER = 1e-10  # of the mean diagonal, for centers that coincide
FIT_BYTES = 6 * 8 * CENTERS**2


@dataclass(frozen=True)
class KernelRidge:
    """A class's score is the sum over the centers of coefficient * exp(-distance²)."""

    metric: Array  # (features, features): into the space of the centers
    centers: Array  # (centers, features)
    coefficients: Array  # (classes, centers); all 0 for a class with no training pixel

    @staticmethod
    def fit(features: Array, classes: Array, unlabeled: Array) -> KernelRidge:
        """Fit to the labels, and then again with the surest of the classes that it gave."""
        metric = _metric(features, classes)
        fitted = _solve(metric, features, classes)
        for _ in range(ROUNDS if len(unlabeled) else 0):
            found, confidence = fitted.with_confidence(unlabeled)
            sure = confidence > np.quantile(confidence, 1 - ADOPTED)
            fitted = _solve(
                metric, np.vstack([features, unlabeled[sure]]), np.append(classes, found[sure])
            )
        return fitted

    def __call__(self, features: Array) -> Array:
        return self.with_confidence(features)[0]

    def with_confidence(self, features: Array) -> tuple[Array, Array]:
        """Return each pixel's class, and that class's lead in score over the next, up to 1."""
        trained = np.flatnonzero(self.coefficients.any(axis=1))
        winners, margins = np.empty(len(features), np.uint8), np.empty(len(features), np.float32)
        _predict(
            np.ascontiguousarray(features, np.float32), self.metric, self.centers.T.copy(),
            self.coefficients[trained], winners, margins,
        )  # fmt: skip
        return trained.astype(np.uint8)[winners], margins


def _metric(features: Array, classes: Array) -> Array:
    """Whiten partly within the classes, and give the training pixels a total variance of 1."""
    scatter = Scatter.of(features - features.mean(axis=0, dtype=float), classes)
    floor = np.trace(scatter.within + 1e-6 * scatter.total) / features.shape[1] or 1.0
    whiten = inverse_root(scatter.within + floor * np.eye(features.shape[1]))
    return whiten / math.sqrt(np.trace(scatter.along(whiten).total) or 1.0)


def _gaussians(points: Array, centers: Array) -> Array:
    squares = np.square(points).sum(axis=1)[:, None] - 2 * points @ centers.T
    squares += np.square(centers).sum(axis=1)
    return np.exp(-squares.clip(0))


def _solve(metric: Array, features: Array, classes: Array) -> KernelRidge:
    """Solve the ridge regression.

    Every class weighs the same, as the sizes of labels say little about other ground.
    """
    from scipy.linalg import cho_factor, cho_solve

    sizes = np.bincount(classes)
    roots = np.sqrt(sizes[classes].mean() / sizes[classes])  # of the weights
    centers = features[_center_rows(classes)] @ metric
    normal, moments = RIDGE * _gaussians(centers, centers), np.zeros((len(centers), len(sizes)))
    for start in range(0, len(features), CENTERS):
        part = slice(start, start + CENTERS)
        design = _gaussians(features[part] @ metric, centers) * roots[part, None]
        normal += design.T @ design
        moments += design.T @ (np.eye(len(sizes))[classes[part]] * roots[part, None])
    normal[np.diag_indices_from(normal)] += JITTER * np.trace(normal) / len(normal)
    return KernelRidge(metric, centers, cho_solve(cho_factor(normal), moments).T.copy())


def _center_rows(classes: Array) -> Array:
    """Take pixels of each class in turn, in a fixed random order."""
    order, turns = np.random.default_rng(0).permutation(len(classes)), np.empty(len(classes))
    for each in np.unique(classes):
        own = order[classes[order] == each]
        turns[own] = np.arange(len(own))
    return np.argsort(turns, kind="stable")[:CENTERS]


@summing_kernel
def _predict(
    features: Array, metric: Array, centers: Array, coefficients: Array, winners: Array,
    margins: Array,
) -> None:  # fmt: skip
    """Find each pixel's class, and its margin over the second. `centers` is (features, centers)."""
    width, count = centers.shape
    values = np.empty(count)
    for pixel in range(len(features)):
        values[:] = 0.0
        for k in range(width):
            place = 0.0
            for j in range(width):
                place += features[pixel, j] * metric[j, k]
            for center in range(count):
                values[center] += (place - centers[k, center]) ** 2
        nearest = values.min()  # taken out, so that a far pixel's scores do not all round to 0
        for center in range(count):
            values[center] = math.exp(nearest - values[center])
        best = second = -math.inf
        for each in range(len(coefficients)):
            score = 0.0
            for center in range(count):
                score += coefficients[each, center] * values[center]
            if score > best:
                best, second, winners[pixel] = score, best, each
            elif score > second:
                second = score
        margins[pixel] = min((best - second) * math.exp(-nearest), 1.0)
