"""Discriminant ICA (DICA), and SVM + DICA.

DICA finds uncorrelated components with the most negentropy and Fisher ratio. SVM + DICA takes the
directions of pairwise linear SVMs first, and lets DICA work orthogonally to them.
"""

import math
from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import ReductionConfig
from somrpm.reduction.scatter import NEGLIGIBLE, Scatter, inverse_root, principal_axes

NEGENTROPY_SCALE = 24 / (16 * math.sqrt(3) - 27)
NORMAL_MEAN = 1 / math.sqrt(2)  # of exp(-y²/2), for a standard normal y
LEAST_BETWEEN = 1e-12
MOST_STEPS = 100
MOST_HALVINGS = 60
SUFFICIENT_GAIN = 1e-4  # of what the slope promises
TOLERANCE = 1e-6
TILE = 256  # pixels; BLAS multiplies tiles three times as fast as one long, thin matrix


class Objective:
    def __init__(self, whitened: Array, between: Array, within: Array, weight: float) -> None:
        """`whitened` is (pixels, dimensions), and `within` includes the ridge."""
        self.pixels, self.padding = len(whitened), -len(whitened) % TILE
        padded = np.pad(whitened, ((0, self.padding), (0, 0)))
        self.tiles = padded.reshape(-1, TILE, whitened.shape[1])
        self.between, self.within, self.fisher_weight = between, within, weight

    def __call__(self, directions: Array) -> tuple[float, Callable[[], Array]]:
        """Return the value for directions that are columns, and what works out its gradient."""
        outputs = (self.tiles @ directions.astype(self.tiles.dtype)).mT.copy()
        bells = np.exp(-0.5 * outputs**2)  # 1 in the padding
        gaps = (bells.sum(axis=(0, 2), dtype=float) - self.padding) / self.pixels - NORMAL_MEAN
        apart, spread = self.between @ directions, self.within @ directions
        between = np.maximum((directions * apart).sum(axis=0), 0) + LEAST_BETWEEN
        within = (directions * spread).sum(axis=0)
        value = NEGENTROPY_SCALE * gaps**2 + self.fisher_weight * np.log(between / within)

        def gradient() -> Array:
            pull = ((outputs * bells) @ self.tiles).sum(axis=0, dtype=float).T / self.pixels
            fisher = self.fisher_weight * (apart / between - spread / within)
            return 2 * (fisher - NEGENTROPY_SCALE * gaps * pull)

        return float(value.sum()), gradient


def ascend(objective: Objective, directions: Array) -> Iterator[Array]:
    """Yield the start and each step: Barzilai-Borwein step sizes, halved until they gain."""
    yield directions
    value, gradient = objective(directions)
    slope, rate = _tangent(directions, gradient()), 1 / (1 + objective.fisher_weight)
    for _ in range(MOST_STEPS):
        for _ in range(MOST_HALVINGS):
            # The polar factor, V (VᵀV)^(-1/2), by a way that a long step cannot make singular.
            left, _, right = np.linalg.svd(directions + rate * slope, full_matrices=False)
            moved = left @ right
            reached, gradient = objective(moved)
            if reached - value >= SUFFICIENT_GAIN * rate * np.vdot(slope, slope):
                break
            rate /= 2
        else:
            return
        yield moved
        if reached - value < TOLERANCE * max(1, abs(reached)):
            return
        step, turned = moved - directions, _tangent(moved, gradient())
        if curvature := abs(np.vdot(step, turned - slope)):
            rate = np.vdot(step, step) / curvature
        directions, value, slope = moved, reached, turned


def _tangent(directions: Array, gradient: Array) -> Array:
    overlap = directions.T @ gradient
    return gradient - directions @ (overlap + overlap.T) / 2


def dica(
    centered: Array, scatter: Scatter, basis: Array, ridge: float, count: int, fisher_weight: float
) -> Array:
    """Return up to `count` directions as columns, within the span of the columns of `basis`."""
    variances, axes = principal_axes(scatter.along(basis).total)
    whiten = basis @ axes / np.sqrt(variances)
    white, shrinkage = scatter.along(whiten), ridge * whiten.T @ whiten
    start = np.linalg.qr(white.discriminants(shrinkage)[1][:, :count])[0]
    whitened = (centered @ whiten).astype(np.float32)  # every step reads all of it three times
    objective = Objective(whitened, white.between, white.within + shrinkage, fisher_weight)
    *_, directions = ascend(objective, start)
    return whiten @ directions


CACHE_MEGABYTES = 32
MOST_CLASS_PIXELS = 600  # an SVM's time grows with the square of its pixels
COST_PIXELS = 1000  # the loss is a sum, so with more pixels than this a fixed cost would overfit


def svm_dica(
    centered: Array, classes: Array, scatter: Scatter, ridge: float, config: ReductionConfig
) -> tuple[Array, Array]:
    """Return the SVMs' directions and DICA's, as columns. The data must have full rank.

    The two sets are orthogonal once the data is whitened within its classes.
    """
    precondition = inverse_root(scatter.within + ridge * np.eye(centered.shape[1]))
    normals = _svm_normals(centered, precondition, classes, config.svm_cost)
    merged = _merged(normals, scatter.along(precondition).total)
    count = min(config.svm_features, config.features, merged.shape[1])
    basis = precondition @ np.linalg.qr(merged[:, :count], mode="complete")[0]
    margins, rest = basis[:, :count], basis[:, count:]
    if count == min(config.features, centered.shape[1]):
        return margins, rest[:, :0]
    others = config.features - count
    return margins, dica(centered, scatter, rest, ridge, others, config.fisher_weight)


def _svm_normals(centered: Array, precondition: Array, classes: Array, cost: float) -> Array:
    """Return a column for each pair of classes, weighted by how well their sizes determine it."""
    from sklearn import config_context
    from sklearn.svm import SVC

    groups = [np.flatnonzero(classes == each) for each in np.unique(classes)]
    sizes = list(map(len, groups))
    seen = np.concatenate([_spread_out(group) for group in groups])
    cost *= min(1, np.sqrt(COST_PIXELS / len(seen)))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        machine = SVC(C=cost, kernel="linear", cache_size=CACHE_MEGABYTES)
        machine.fit(centered[seen] @ precondition, classes[seen])
    return machine.coef_.T * np.sqrt([a * b / (a + b) for a, b in combinations(sizes, 2)])


def _spread_out(group: Array) -> Array:
    count = min(len(group), MOST_CLASS_PIXELS)
    return group[np.arange(count) * len(group) // count]


def _merged(normals: Array, covariance: Array) -> Array:
    """Return the mixtures of the normals along which the data varies most, in falling order."""
    variances, axes = principal_axes(covariance)
    _, strengths, mixtures = np.linalg.svd(
        (axes * np.sqrt(variances)).T @ normals, full_matrices=False
    )
    return normals @ mixtures[strengths**2 > NEGLIGIBLE * strengths[0] ** 2].T
