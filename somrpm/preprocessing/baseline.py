"""Baseline removal: a smooth curve that peaks do not pull up, by reweighted least squares.

It is arPLS (Baek and others, 2015) with weights that fall more slowly. With those of arPLS, the
curve lets go of a steep end in some pixels and not in their neighbors, which shows as speckles.

pybaselines takes 0.7 ms for a spectrum, and a run reads each spectrum several times. These kernels
take 0.02 ms: they fit the means of groups of bands, for many spectra at once.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.simd import WIDE, load_wide, store
from somrpm._typing import Array
from somrpm.config.schema import BaselineConfig

ORDER = 3  # of the derivative that is penalized: 2 leaves the curvature of strong fluorescence
WIDTHS = 10  # in a spectrum, unless the width is given
GROUPS_A_WIDTH = 12
STIFFNESS = 0.4  # the length over which the curve bends, in widths
NOISE_REACH = 2  # in deviations: up to here a value has full weight
ROUNDS = 16
LANES = WIDE  # spectra that are fitted together, in vector registers
LEAST_WEIGHT = 1e-6  # so that the equations can always be solved


class _Groups(NamedTuple):
    """Groups of neighboring bands. The curve is linear between their centers."""

    owners: Array  # each band's group
    sizes: Array
    left: Array  # for each band: it lies between the centers of this group and the next
    shares: Array  # of the next
    penalty: Array  # (groups, ORDER + 1, LANES): the matrix's diagonal, and what lies left of it


@lru_cache(4)
def _groups(positions: bytes, width: float | None) -> _Groups | None:
    """Group the bands, so that the curve is fitted to fewer points.

    `positions` are float64. Return None if there are too few to tell a peak from a curve.
    """
    places, band_places = np.unique(np.frombuffer(positions), return_inverse=True)
    if len(places) <= ORDER + 1:
        return None
    step = np.median(np.diff(places))
    places = (places - places[0]) / step
    bands = np.clip(width / step if width else len(places) / WIDTHS, 4, places[-1])
    size = max(1, round(min(bands, len(places)) / GROUPS_A_WIDTH))
    owners = band_places // size
    sizes, at = np.bincount(owners), places[band_places] / size
    centers = np.bincount(owners, at) / sizes
    left = np.clip(np.searchsorted(centers, at) - 1, 0, len(centers) - 2)
    shares = (at - centers[left]) / np.diff(centers)[left]
    penalty = _penalty(centers) * (STIFFNESS * bands / size) ** (2 * ORDER)
    return _Groups(owners, sizes, left, shares, np.repeat(penalty[..., None], LANES, axis=2))


def _penalty(centers: Array) -> Array:
    """Return the bands of D'D, where D takes divided differences, so that gaps count rightly."""
    rows = np.ones((len(centers), 1))  # of D, each from its diagonal on
    for order in range(1, ORDER + 1):
        # Where detectors overlap, bands may all but coincide.
        spans = np.maximum((centers[order:] - centers[:-order]) / order, 0.25)[:, None]
        rows = (np.pad(rows[1:], ((0, 0), (1, 0))) - np.pad(rows[:-1], ((0, 0), (0, 1)))) / spans
    penalty = np.zeros((len(centers), ORDER + 1))
    for last in range(ORDER + 1):
        penalty[last : last + len(rows), : last + 1] += rows[:, last, None] * rows[:, last::-1]
    return penalty


def remove_baseline(spectra: Array, positions: Array, config: BaselineConfig) -> Array:
    """Return (pixels, bands) less their baselines. `positions` may be in any order."""
    sign = -1.0 if config.peaks == "down" else 1.0
    return _remove(spectra, positions, config.width, sign, ROUNDS)


def with_direction(config: BaselineConfig, sample: Array, positions: Array) -> BaselineConfig:
    """Choose whether peaks point up or down, by the skew of the residuals from a smooth curve."""
    if config.peaks != "auto":
        return config
    rest = _remove(sample, positions, config.width, 1.0, 1).astype(float)
    skews = (rest**3).mean(axis=1) / np.maximum(rest.std(axis=1) ** 3, np.finfo(float).tiny)
    return replace(config, peaks="down" if skews.mean() < -0.05 else "up")


def _remove(
    spectra: Array, positions: Array, width: float | None, sign: float, rounds: int
) -> Array:
    if (groups := _groups(positions.astype(float).tobytes(), width)) is None:
        return spectra - spectra.min(axis=1, keepdims=True)
    count, result = len(groups.sizes), np.empty(spectra.shape, spectra.dtype)
    means, weights = np.ones((2, count, LANES))
    # Rows of zeros before and after spare the solver a test for the ends.
    curve = np.zeros((count + 2 * ORDER, LANES))
    factors, sums = np.zeros((len(curve), ORDER + 1, LANES)), np.empty((2, LANES))
    _subtract_curves(
        np.ascontiguousarray(spectra), groups, sign, rounds, result,
        means, weights, curve, factors, sums, np.ones(LANES),
    )  # fmt: skip
    return result


@bare_kernel
def _subtract_curves(
    spectra: Array, groups: _Groups, sign: float, rounds: int, result: Array,
    means: Array, weights: Array, curve: Array, factors: Array, sums: Array, ones: Array,
) -> None:  # fmt: skip
    for first in range(0, len(spectra), LANES):
        lanes = min(LANES, len(spectra) - first)
        for lane in range(lanes):
            spectrum = spectra[first + lane]
            for group in range(len(means)):
                means[group, lane], weights[group, lane] = 0.0, 1.0
            for band, group in enumerate(groups.owners):
                means[group, lane] += np.float64(spectrum[band]) - spectrum[0]
            for group in range(len(means)):
                means[group, lane] *= sign / groups.sizes[group]
        for done in range(rounds):
            if done:
                _reweigh(means, curve, sums, weights)
            _solve(groups.penalty, weights, means, ones, factors, curve)
        for lane in range(lanes):
            spectrum = spectra[first + lane]
            for band, left in enumerate(groups.left):
                low, high = curve[ORDER + left, lane], curve[ORDER + left + 1, lane]
                level = sign * (low + (high - low) * groups.shares[band])
                result[first + lane, band] = np.float64(spectrum[band]) - spectrum[0] - level


@bare_kernel
def _solve(
    penalty: Array, weights: Array, means: Array, ones: Array, factors: Array, curve: Array
) -> None:
    """Solve (W + penalty) curve = W means by L D L'. `factors` hold 1 / D, and L's three bands."""
    row = (ORDER + 1) * LANES  # of `factors` and `penalty`, whose flat places these are
    for k in range(len(means)):
        own, at = (k + ORDER) * row, (k + ORDER) * LANES
        one, two, three = own - row, own - 2 * row, own - 3 * row
        weight, p3 = load_wide(weights, k * LANES), load_wide(penalty, k * row + 3 * LANES)
        e2 = load_wide(penalty, k * row + 2 * LANES) - p3 * load_wide(factors, two + LANES)
        e1 = load_wide(penalty, k * row + LANES) - p3 * load_wide(factors, one + 2 * LANES)
        e1 = e1 - e2 * load_wide(factors, one + LANES)
        l1, l2 = e1 * load_wide(factors, one), e2 * load_wide(factors, two)
        l3 = p3 * load_wide(factors, three)
        pivot = weight + load_wide(penalty, k * row) - e1 * l1 - e2 * l2 - p3 * l3
        store(factors, own, load_wide(ones, 0) / pivot)
        store(factors, own + LANES, l1)
        store(factors, own + 2 * LANES, l2)
        store(factors, own + 3 * LANES, l3)
        known = l1 * load_wide(curve, at - LANES) + l2 * load_wide(curve, at - 2 * LANES)
        rest = weight * load_wide(means, k * LANES) - known
        store(curve, at, rest - l3 * load_wide(curve, at - 3 * LANES))
    for i in range(len(means) + ORDER - 1, ORDER - 1, -1):
        rest = load_wide(curve, i * LANES) * load_wide(factors, i * row)
        for ahead in range(ORDER, 0, -1):
            factor = load_wide(factors, (i + ahead) * row + ahead * LANES)
            rest = rest - factor * load_wide(curve, (i + ahead) * LANES)
        store(curve, i * LANES, rest)


@bare_kernel
def _reweigh(means: Array, curve: Array, sums: Array, weights: Array) -> None:
    """Set the weights for the next fit.

    What lies below the curve is noise. Far above that, weights fall with the height squared.
    """
    for n in range(LANES):
        sums[0, n] = sums[1, n] = 0.0
    for k in range(len(means)):
        for n in range(LANES):
            below = min(means[k, n] - curve[k + ORDER, n], 0.0)
            sums[0, n] += below < 0
            sums[1, n] += below * below
    for n in range(LANES):
        sums[1, n] *= NOISE_REACH**2 / max(sums[0, n], 1.0)
    for k in range(len(means)):
        for n in range(LANES):
            square = max(means[k, n] - curve[k + ORDER, n], 0.0) ** 2
            weights[k, n] = max(sums[1, n] / square, LEAST_WEIGHT) if square > sums[1, n] else 1.0
