"""Discriminant ICA (DICA), and SVM + DICA.

DICA finds uncorrelated components with the most negentropy and Fisher ratio. SVM + DICA takes the
directions of pairwise linear SVMs first, and lets DICA work orthogonally to them.
"""

import math
from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.config.schema import ReductionConfig
from somrpm.reduction.linear_svm import svm_normal
from somrpm.reduction.scatter import NEGLIGIBLE, Scatter, inverse_root, principal_axes

NEGENTROPY_SCALE = 24 / (16 * math.sqrt(3) - 27)
NORMAL_MEAN = 1 / math.sqrt(2)  # of exp(-y²/2), for a standard normal y
LEAST_BETWEEN = 1e-12
MOST_STEPS = 100
MOST_HALVINGS = 60
SUFFICIENT_GAIN = 1e-4  # of what the slope promises
TOLERANCE = 1e-6
TILE_PIXELS = 256  # so few can be summed in float32
VECTOR = 16  # rows that are a multiple of this long leave no slow remainder in a loop


class Objective:
    def __init__(self, whitened: Array, between: Array, within: Array, weight: float) -> None:
        """`whitened` is (pixels, dimensions), and `within` includes the ridge."""
        self.pixels, self.padding = len(whitened), -len(whitened) % TILE_PIXELS
        padded = np.pad(whitened, ((0, self.padding), (0, -whitened.shape[1] % VECTOR)))
        self.tiles = padded.reshape(-1, TILE_PIXELS, padded.shape[1])
        self.turned = self.tiles.mT.copy()
        self.between, self.within, self.fisher_weight = between, within, weight

    def __call__(self, directions: Array) -> tuple[float, Callable[[], Array]]:
        """Return the value for directions that are columns, and what works out its gradient."""
        dimensions, count = directions.shape
        rows = np.zeros((1, count, self.tiles.shape[2]), self.tiles.dtype)
        rows[0, :, :dimensions] = directions.T
        outputs = _products(rows, self.tiles)
        bells = np.exp(-0.5 * outputs**2)  # 1 in the padding
        gaps = (bells.sum(axis=(0, 2), dtype=float) - self.padding) / self.pixels - NORMAL_MEAN
        apart, spread = self.between @ directions, self.within @ directions
        between = np.maximum((directions * apart).sum(axis=0), 0) + LEAST_BETWEEN
        within = (directions * spread).sum(axis=0)
        value = NEGENTROPY_SCALE * gaps**2 + self.fisher_weight * np.log(between / within)

        def gradient() -> Array:
            pulls = _products(outputs * bells, self.turned)[..., :dimensions]
            pull = pulls.sum(axis=0, dtype=float).T / self.pixels
            fisher = self.fisher_weight * (apart / between - spread / within)
            return 2 * (fisher - NEGENTROPY_SCALE * gaps * pull)

        return float(value.sum()), gradient


def _products(few: Array, tiles: Array) -> Array:
    """Return `few @ tiles.mT`. With so few rows, BLAS takes over half as long again."""
    products = np.empty((len(tiles), few.shape[1], tiles.shape[1]), tiles.dtype)
    _multiply(few, tiles, tiles.dtype.type(0), products)
    return products


@summing_kernel
def _multiply(few: Array, tiles: Array, zero: float, products: Array) -> None:
    """Take two rows by four at a time, which stay in registers. A last, odd row is taken twice."""
    for tile in range(len(tiles)):
        own, many, out = few[tile % len(few)], tiles[tile], products[tile]
        for row in range(0, len(many), 4):
            for a in range(0, len(own), 2):
                b = min(a + 1, len(own) - 1)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
                for k in range(many.shape[1]):
                    x, y = own[a, k], own[b, k]
                    a0, b0 = a0 + x * many[row, k], b0 + y * many[row, k]
                    a1, b1 = a1 + x * many[row + 1, k], b1 + y * many[row + 1, k]
                    a2, b2 = a2 + x * many[row + 2, k], b2 + y * many[row + 2, k]
                    a3, b3 = a3 + x * many[row + 3, k], b3 + y * many[row + 3, k]
                out[a, row], out[a, row + 1], out[a, row + 2], out[a, row + 3] = a0, a1, a2, a3
                out[b, row], out[b, row + 1], out[b, row + 2], out[b, row + 3] = b0, b1, b2, b3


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
    whitened = np.matmul(centered, whiten, dtype=np.float32)  # every step reads all of it
    objective = Objective(whitened, white.between, white.within + shrinkage, fisher_weight)
    *_, directions = ascend(objective, start)
    return whiten @ directions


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
    groups = [np.flatnonzero(classes == each) for each in np.unique(classes)]
    seen = [centered[_spread_out(group)] @ precondition for group in groups]
    cost *= min(1, np.sqrt(COST_PIXELS / sum(map(len, seen))))
    normals = np.array([svm_normal(first, second, cost) for first, second in combinations(seen, 2)])
    return normals.T * np.sqrt([a * b / (a + b) for a, b in combinations(map(len, groups), 2)])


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
