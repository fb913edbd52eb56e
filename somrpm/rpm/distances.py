"""Distances between neurons, each pair once, in rows of equal length that vectorize well."""

import logging
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.errors import ConfigError

log = logging.getLogger(__name__)

MOST_FLOAT64_NEURONS = 4096  # larger tables are float32
ROWS_PER_CALL = 16  # of a kernel, since only Python can respond to a signal
USUAL_METRICS = "euclidean, cityblock, cosine, correlation or chebyshev"


@dataclass(frozen=True)
class PairDistances:
    """`table[i, k]` is the distance from neuron i to neuron (i + 1 + k) mod n, in `unit`s.

    With even n, opposite neurons would meet twice, so their second entry is 0.
    """

    table: Array  # (n, n // 2), at most 1
    unit: float

    def between(self, first: Array, second: Array) -> Array:
        neurons, partners = self.table.shape
        low, high = np.minimum(first, second), np.maximum(first, second)
        wraps = high - low > partners
        ahead = np.where(wraps, neurons - (high - low), high - low)
        return np.where(ahead > 0, self.table[np.where(wraps, high, low), ahead - 1], 0)

    def square(self) -> Array:
        """Return the symmetric matrix of all distances."""
        neurons, partners = self.table.shape
        # Read with rows that are one shorter, row i moves i places to the right.
        skewed = np.zeros((neurons, 2 * neurons + 1), self.table.dtype)
        skewed[:, 1 : 1 + partners] = self.table
        ahead = skewed.reshape(-1)[:-neurons].reshape(neurons, 2, neurons).sum(axis=1)
        return ahead + ahead.T


def check_metric(name: str) -> None:
    """Refuse a name that scipy does not know, or that cannot tell near spectra from far ones."""
    if name == "euclidean":
        return
    from scipy.spatial.distance import pdist

    probe = np.array([[2, 3, 5], [2.1, 3.2, 5.1], [9, 4, 2], [3, 8, 4], [6, 7, 9], [7, 2, 8]])
    try:
        near, far = pdist(probe, name)[:2]
    except ValueError:
        raise ConfigError(
            f"rpm.metric {name!r} is not a metric of scipy's pdist; use one such as {USUAL_METRICS}"
        ) from None
    if not 0 < near < far:
        raise ConfigError(
            f"rpm.metric {name!r} compares yes-or-no values, not spectra; "
            f"use one such as {USUAL_METRICS}"
        )


def pair_distances(weights: Array, metric: str) -> PairDistances:
    weights = np.ascontiguousarray(weights, np.float64)
    neurons = len(weights)
    dtype = np.float64 if neurons <= MOST_FLOAT64_NEURONS else np.float32
    table = np.empty((neurons, neurons // 2), dtype)
    if metric == "euclidean":
        unit = _fill_euclidean(table, weights)
    elif metric.lower() in ("seuclidean", "se", "s"):
        unit = _fill_euclidean(table, _standardized(weights))
    elif metric.lower() in ("mahalanobis", "mahal", "mah"):
        unit = _fill_euclidean(table, _whitened(weights))
    else:
        unit = _fill_from_scipy(table, weights, metric)
    if neurons % 2 == 0:
        table[neurons // 2 :, -1] = 0
    largest = _power_of_two_above(table.max())
    table /= largest
    return PairDistances(table, unit * largest)


def _power_of_two_above(value: float) -> float:
    """Return a divisor that causes no rounding."""
    return 2.0 ** int(np.frexp(value)[1])


def _standardized(weights: Array) -> Array:
    shifted = weights - weights[0]  # a constant band becomes exactly 0
    deviation = shifted.std(0, ddof=1)
    return shifted / np.where(deviation > 0, deviation, 1)


def _whitened(weights: Array) -> Array:
    """Whiten within the weights' span: scipy's inverse fails with fewer neurons than bands."""
    standard = _standardized(weights)
    scores, strengths, _ = np.linalg.svd(standard - standard.mean(0), full_matrices=False)
    return np.ascontiguousarray(
        scores * (strengths > 1e-7 * strengths[0]) * (len(scores) - 1) ** 0.5
    )


@summing_kernel
def _euclidean_rows(table: Array, points: Array, start: int, stop: int) -> None:
    neurons, partners = table.shape
    for ahead in range(start + 1, stop + partners):  # outermost, so that it stays in the cache
        j = ahead % neurons
        for i in range(max(start, ahead - partners), min(stop, ahead)):
            total = 0.0
            for band in range(points.shape[1]):
                difference = points[i, band] - points[j, band]
                total += difference * difference
            table[i, ahead - i - 1] = np.sqrt(total)


def _fill_euclidean(table: Array, points: Array) -> float:
    unit = _power_of_two_above(np.ptp(points, axis=0).max())
    points = points / unit
    for start in range(0, len(table), ROWS_PER_CALL):
        _euclidean_rows(table, points, start, min(start + ROWS_PER_CALL, len(table)))
    return unit


def _fill_from_scipy(table: Array, weights: Array, metric: str) -> float:
    from scipy.spatial.distance import cdist

    neurons, partners = table.shape
    first_row = cdist(weights[:1], weights, metric)  # its scale keeps the rest within float32
    unit = _power_of_two_above(first_row.max(where=np.isfinite(first_row), initial=0))
    twice = np.concatenate([weights, weights[:partners]])
    undefined = 0
    for i in range(neurons):
        others = twice[i + 1 : i + 1 + partners]
        row = cdist(weights[i : i + 1], others, metric)[0] / unit
        row[(others == weights[i]).all(1)] = 0
        undefined += int(np.count_nonzero(~np.isfinite(row)))
        table[i] = np.where(np.isfinite(row), np.maximum(row, 0), np.nan)
    if undefined > table.size / 2:
        raise ConfigError(
            f"rpm.metric {metric!r} is undefined for most of these spectra (too few bands, "
            "or negative values); use euclidean"
        )
    if undefined:  # such as the angle to a spectrum of zeros
        log.warning(
            "rpm.metric %s is undefined for %d pairs of neurons; they count as the furthest apart.",
            metric,
            undefined,
        )
        np.nan_to_num(table, copy=False, nan=np.nanmax(table) or 1)
    return unit
