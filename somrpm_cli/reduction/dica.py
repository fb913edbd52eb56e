"""Discriminant ICA: uncorrelated components with the most negentropy and Fisher ratio."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.reduction.scatter import Scatter, principal_axes

NEGENTROPY_SCALE = 24 / (16 * math.sqrt(3) - 27)
NORMAL_MEAN = 1 / math.sqrt(2)  # of exp(-y²/2), for a standard normal y
LEAST_BETWEEN = 1e-12
MOST_STEPS = 100
MOST_HALVINGS = 60
SUFFICIENT_GAIN = 1e-4  # of what the slope promises
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Objective:
    whitened: Array  # (dimensions, pixels)
    between: Array
    within: Array  # with the ridge
    fisher_weight: float

    def __call__(self, directions: Array) -> tuple[float, Callable[[], Array]]:
        """Return the value for directions that are columns, and what works out its gradient."""
        outputs = directions.T @ self.whitened
        bells = np.exp(-0.5 * outputs**2)
        gaps = bells.mean(axis=1) - NORMAL_MEAN
        apart, spread = self.between @ directions, self.within @ directions
        between = np.maximum((directions * apart).sum(axis=0), 0) + LEAST_BETWEEN
        within = (directions * spread).sum(axis=0)
        value = NEGENTROPY_SCALE * gaps**2 + self.fisher_weight * np.log(between / within)

        def gradient() -> Array:
            pull = self.whitened @ (outputs * bells).T / outputs.shape[1]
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


def dica(centred: Array, scatter: Scatter, ridge: Array, count: int, fisher_weight: float) -> Array:
    """Return up to `count` directions as columns: fewer if the data has fewer dimensions."""
    variances, axes = principal_axes(scatter.total)
    whiten = axes / np.sqrt(variances)
    white, ridge = scatter.along(whiten), whiten.T @ ridge @ whiten
    start = np.linalg.qr(white.discriminants(ridge)[1][:, :count])[0]
    objective = Objective(whiten.T @ centred.T, white.between, white.within + ridge, fisher_weight)
    *_, directions = ascend(objective, start)
    return whiten @ directions
