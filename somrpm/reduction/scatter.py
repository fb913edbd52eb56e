"""Covariances between and within classes, and the directions that tell classes apart."""

from dataclasses import dataclass

import numpy as np

from somrpm._typing import Array

NEGLIGIBLE = 1e-10  # of the largest eigenvalue
# n classes differ in only n - 1 directions. This share of the total covariance orders the others
# by variance and gives them a small weight, where rounding errors would otherwise decide.
TIE_BREAK = 1e-9


@dataclass(frozen=True)
class Scatter:
    between: Array
    within: Array

    @staticmethod
    def of(centered: Array, classes: Array) -> Scatter:
        ids, sizes = np.unique(classes, return_counts=True)
        sums = np.array([centered[classes == each].sum(axis=0) for each in ids])
        between = (sums.T / sizes) @ sums / len(centered)
        return Scatter(between, centered.T @ centered / len(centered) - between)

    @property
    def total(self) -> Array:
        return self.between + self.within

    def along(self, directions: Array) -> Scatter:
        """Return the scatter of the data's projections on these columns."""
        return Scatter(*(directions.T @ part @ directions for part in (self.between, self.within)))

    def discriminants(self, ridge: Array) -> tuple[Array, Array]:
        """Solve between a = ratio (within + ridge) a. Return the ratios, falling, and each a.

        Each a has unit variance under (within + ridge).
        """
        whiten = np.linalg.inv(np.linalg.cholesky(self.within + ridge)).T
        ratios, vectors = np.linalg.eigh(
            whiten.T @ (self.between + TIE_BREAK * self.total) @ whiten
        )
        return np.maximum(ratios[::-1], 0), whiten @ vectors[:, ::-1]


def principal_axes(covariance: Array) -> tuple[Array, Array]:
    """Return the variances that are not negligible, falling, and their axes."""
    variances, axes = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > NEGLIGIBLE * max(variances[-1], 0))[::-1]
    return variances[kept], axes[:, kept]


def inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(values) @ vectors.T


def output_metric(scatter: Scatter, directions: Array, ridge: float, exponent: float) -> Array:
    """Return the square matrix that mixes components into features which suit kNN.

    Distances between those features depend only on the span of `directions`.
    """
    ratios, mixing = scatter.along(directions).discriminants(ridge * directions.T @ directions)
    return mixing * ratios**exponent
