"""Which directions of a cube's spectra hold signal, and how large the noise is along them."""

from collections.abc import Callable
from functools import partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.noise_model import NoiseModel
from somrpm.preprocessing.statistics import by_chunks, chance_variance, transformed

MOST_DIRECTIONS = 24
SEARCHED = 32  # principal components, among which the directions are sought
MOST_EXACT_BANDS = 512
SUBSPACE, POWER_STEPS = 96, 4
FLOAT32_SQUARES = 1e4  # of a row, in units of noise: up to here, rounding is far below the noise
LEAST_PIXELS = 50  # fewer cannot tell noise from signal
BEYOND_CHANCE = 1.35
DOUBTFUL = 0.8  # once there is signal, such a direction costs little, and may hold a thin feature
LEAST_FOR_PEAKS = 1.1  # chance reaches 1.07, and a small region among 900 ions may give only 1.2
LEAST_RATIO = 1.5  # of a direction's variance to its noise
LARGEST_JUMP = 4  # of the scores, for one count in a band that is nearly always empty
EDGE_SHARE = 0.1  # of the pairs of neighbors: they lie across an edge, and tell nothing of noise
FIELDS, TOWN = 0.18, 0.52  # the usual distance between neighbors, over that between any two pixels
LEAST_CORRELATION = 0.05
FOLLOWING_TOTAL = 30  # times its variance counts as noise; see `_peak_whitening`


class Signal(NamedTuple):
    directions: Array  # (bands, at least one), each with about unit noise
    in_shape: bool  # if not, the directions only hold noise
    in_brightness: bool
    related: bool  # neighbors are alike, so that averaging can help
    evenness: float  # how far the differences between neighbors count as noise
    brightness_noise: float
    components: Array  # the residuals' principal ones, and their variances
    variances: Array


def find_signal(
    noise: NoiseModel, sample: Array, pairs: tuple[Array, Array],
    tile_halves: Callable[[], list[Array]], count: int | None,
) -> Signal:  # fmt: skip
    """Find the directions in which spectra vary by more than their noise.

    `pairs` are neighboring pixels. `tile_halves` takes a pass, and gives pairs of residuals.

    `count` is the user's number of directions.
    """
    counts, brightness = noise.kind == "counts", noise.brightness(sample)
    level_noise = float(1 / (np.linalg.norm(noise.mean) or 1))

    def in_noise_units(values: Array) -> Array:
        residuals = noise.residuals(values)
        if counts:
            residuals /= np.sqrt(np.maximum(noise.brightness(values), 0) + level_noise**2)[:, None]
        return residuals

    residuals = transformed(in_noise_units, sample)
    variances, components = _eigenpairs(residuals)
    del residuals
    variances, components = np.maximum(variances[:SEARCHED], 0), components[:, :SEARCHED]
    if len(sample) < LEAST_PIXELS:
        count = count or max(int(np.count_nonzero(variances > 1e-6 * variances[0])), 1)
        return Signal(components[:, :count], True, True, False, 0.0, 0.0, components, variances)

    first, second = (noise.project(part, components).astype(float) for part in pairs)
    by_chance = 5 / np.sqrt(max(len(first), 1))
    related = _correlations(first, second) > max(LEAST_CORRELATION, by_chance)
    chance = BEYOND_CHANCE * chance_variance(*sample.shape)
    covariance = np.eye(len(variances))
    # In fields, what differs between neighbors is as good as noise. In a town it is not.
    share = 0.0 if counts else _evenness(first[:, :-1], second[:, :-1], variances)
    if share and related[:-1].any():
        differences = first - second
        covariance += share * (_neighbor_noise(differences[:, :-1]) - covariance)
        between = np.quantile(np.abs(differences[:, -1]), 0.68) / np.sqrt(2)
        level_noise += share * max(between - level_noise, 0)
    ratios, axes = _noise_fraction(variances, covariance)
    directions = components @ axes
    # Counts that arrive together are a little wider than Poisson's in some directions.
    found = int(np.count_nonzero(ratios > max(LEAST_RATIO, chance) * (1.5 if counts else 1)))
    neighbors_alike = bool(related[:-1][:3].any()) if found else True
    peaks = noise.kind == "multiplicative"
    if counts or not found or (peaks and related[:-1].any()):
        least = LEAST_FOR_PEAKS if peaks else DOUBTFUL  # evening would lift a doubtful direction
        shared, agreeing = _shared_directions(least, *tile_halves())
        if agreeing:
            directions, found, neighbors_alike = shared, agreeing, True
            if peaks and len(first) >= LEAST_PIXELS:
                kept = shared[:, : count or min(found, MOST_DIRECTIONS)]
                directions = kept @ _peak_whitening(noise, kept, pairs)
    directions = directions[:, : count or min(max(found, 1), MOST_DIRECTIONS)]
    # Rounding decides an eigenvector's sign, and the sign decides how the map starts.
    largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    directions = directions * np.where(largest < 0, -1, 1)
    if counts:
        jumps = np.linalg.norm(directions, axis=1) / np.where(noise.mean > 0, noise.mean, np.inf)
        directions = directions / np.maximum(jumps / LARGEST_JUMP, 1)[:, None]
    varies = bool(related[-1] or brightness.var() > 2 * LEAST_RATIO * level_noise**2)
    if varies and not found:
        neighbors_alike = bool(related[-1])
    return Signal(
        directions, bool(found), varies, neighbors_alike, share, level_noise, components, variances
    )


def _eigenpairs(*sides: Array) -> tuple[Array, Array]:
    """Return the eigenvalues, falling, and the vectors of the rows' symmetric mean product.

    One side is multiplied by itself. For many bands, only the eigenvalues furthest from zero are
    found, by subspace iteration.
    """
    count, bands = sides[0].shape
    basis = None
    if bands > MOST_EXACT_BANDS:
        basis = np.random.default_rng(0).standard_normal((bands, SUBSPACE)).astype(sides[0].dtype)
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(reduce(iadd, by_chunks(partial(_power_step, basis), *sides)))[0]
    product = reduce(iadd, by_chunks(partial(_product, basis), *sides)) / max(count, 1)
    values, vectors = np.linalg.eigh((product + product.T) / 2)
    return values[::-1], (vectors if basis is None else basis @ vectors)[:, ::-1]


def _power_step(basis: Array, *sides: Array) -> Array:
    return reduce(iadd, (a.T @ (b @ basis) for a, b in zip(sides, sides[::-1], strict=True)))


def _product(basis: Array | None, *sides: Array) -> Array:
    parts = [side if basis is None else side @ basis for side in sides]
    # In float32, the rounding of a strong direction would pass for weak ones.
    if not np.vdot(parts[0], parts[0]) < FLOAT32_SQUARES * len(parts[0]):
        parts = [part.astype(float, copy=False) for part in parts]
    return (parts[0].T @ parts[-1]).astype(float, copy=False)


def _shared_directions(least: float, first: Array, second: Array) -> tuple[Array, int]:
    """Order directions by how the halves of tiles agree in them, and count those beyond chance.

    The halves share no noise, and no signal gives a negative eigenvalue. So the lowest is chance.
    """
    values, vectors = _eigenpairs(first, second)
    chance = max(-values[-1], 3 / np.sqrt(max(len(first), 1)))
    if values[0] <= BEYOND_CHANCE * chance:
        return vectors, 0
    return vectors, int(np.count_nonzero(values > least * chance))


def _correlations(first: Array, second: Array) -> Array:
    if not len(first):
        return np.zeros(first.shape[1])
    variances = np.concatenate([first, second]).var(axis=0)
    between = ((first - second) ** 2).mean(axis=0) / 2
    return 1 - np.divide(between, variances, out=np.ones(len(between)), where=variances > 0)


def _evenness(first: Array, second: Array, variances: Array) -> float:
    """Return 1 where neighbors are far more alike than any two pixels, and 0 where they are not."""
    if len(first) < LEAST_PIXELS:
        return 0.0
    weights = np.maximum(variances[:8], 1) ** -0.15
    near, far = (
        np.median(np.linalg.norm((first - other)[:, :8] * weights, axis=1))
        for other in (second, np.random.default_rng(0).permutation(second))
    )
    return float(np.clip((TOWN - near / far) / (TOWN - FIELDS), 0, 1) ** 3) if far else 0.0


def _peak_whitening(noise: NoiseModel, directions: Array, pairs: tuple[Array, Array]) -> Array:
    """Return what gives these directions unit noise, although the peaks of one ion share theirs.

    Weak peaks sink below the threshold of detection as a pixel's total falls. No normalization
    undoes that, so whatever follows the total between similar neighbors counts as much more noise.
    """
    first, second = (noise.project(part, directions).astype(float) for part in pairs)
    differences = (first - second)[:, :-1]
    alike = _across_no_edge(differences)
    differences, sums = differences[alike], (first + second)[alike]
    change = (first - second)[alike, -1:] / np.where(sums[:, -1:] > 0, sums[:, -1:], np.inf)
    causes = change * np.column_stack([sums[:, :-1], np.ones(len(sums))])
    caused = causes @ np.linalg.lstsq(causes, differences)[0]
    covariance = differences.T @ differences + FOLLOWING_TOTAL * caused.T @ caused
    levels, axes = np.linalg.eigh(covariance / (2 * len(differences)))
    return axes / np.sqrt(np.maximum(levels, 1)) @ axes.T


def _neighbor_noise(differences: Array) -> Array:
    """Return the noise covariance, from the pairs of neighbors that lie across no edge."""
    kept = differences[_across_no_edge(differences)]
    return kept.T @ kept / (2 * len(kept))


def _across_no_edge(differences: Array) -> Array:
    alike = np.ones(len(differences), bool)
    for _ in range(2):
        kept = differences[alike]
        inverse = np.linalg.pinv(kept.T @ kept, hermitian=True)
        squares = ((differences @ inverse) * differences).sum(axis=1)
        alike = squares <= np.quantile(squares, 1 - EDGE_SHARE)
    return alike


def _noise_fraction(variances: Array, covariance: Array) -> tuple[Array, Array]:
    """Return MNF's ratios of variance to noise, falling, and its axes (Green and others, 1988)."""
    levels, axes = np.linalg.eigh(covariance)
    whitening = axes / np.sqrt(np.maximum(levels, 1))
    ratios, rotation = np.linalg.eigh(whitening.T * variances @ whitening)
    return ratios[::-1], (whitening @ rotation)[:, ::-1]
