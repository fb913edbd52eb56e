"""The space in which `auto` has the SOM trained: shape, brightness, and what marks rare pixels.

Its unit is the spread of the shapes, or three times the noise if that is more.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import compact_kernel, kernel_part
from somrpm._runtime.simd import (
    TILE,
    Vector,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    where_above,
)
from somrpm._runtime.tiles import Matrix, aligned, copy_transposed, multiply_tile
from somrpm._typing import Array
from somrpm.preprocessing.directions import Signal
from somrpm.preprocessing.smoothing import Averaged, Smoother
from somrpm.preprocessing.statistics import lengths

FAR = 1.3  # further out, distances are compressed, so that no outlier takes all the colors
RARE_DISTANCE = 2.5  # at which the pixel that gave a rare direction lies
COMMON_SHARE, CLEARANCE = 0.99, 1.3  # a rare score must exceed most pixels' by this factor
UNUSUAL_SHARE = 0.04  # of the pixels
LARGEST_VALUE = 1e17  # so that a sum of squares fits float32
NOISE_UNITS = 3
LEAST_SHRINKAGE = 0.3
WITHOUT_SIGNAL = 0.05  # the weight of shape or brightness where only the other holds signal
MORE_EVENING = 0.12
BRIGHTNESS = (0.3, 0.15)  # in a town, and in fields
COUNTS_BRIGHTNESS = (0.25, 0.8)


@dataclass(frozen=True)
class Features:
    """The features are brightness, the common directions, the rare ones, and unusualness."""

    center: Array  # of the root of brightness, and then of the shapes
    matrix: Array  # from brightness and the common shapes to their features
    thresholds: Array  # along the rare directions
    gains: Array  # from the excess over those to the features
    whitening: Array  # (shapes, shapes): it takes unusual shapes beyond length 1
    unusual: float  # the weight of that length's logarithm
    noise: float  # the distance that noise puts between two pixels

    def __len__(self) -> int:
        return len(self.center) + 1

    @cached_property
    def _linear(self) -> Array:
        """Map the root and the shapes to common features, rare scores and whitened shapes."""
        size, common = len(self.center), len(self.matrix)
        linear = np.eye(size, 2 * size - 1)
        linear[:common, :common], linear[1:, size:] = self.matrix, self.whitening
        if not self.unusual:  # one column of zeros keeps the last feature's place
            return np.pad(linear[:, :size], ((0, 0), (0, 1)))
        return linear

    def of(self, table: Array, smoother: Smoother) -> Array:
        """Return the features of a table of averaged pixels."""
        linear, features = self._linear, np.empty((len(table), len(self)), np.float32)
        roots, divisors = _root_and_divisor(Averaged.of(table, len(linear) - 1), smoother)
        _features(
            np.ascontiguousarray(table, np.float32), roots, divisors,
            Matrix.of(linear, -self.center @ linear), self.thresholds, self.gains, self.unusual,
            aligned(len(linear), TILE), aligned(TILE), features,
        )  # fmt: skip
        return features


def _root_and_divisor(pixels: Averaged, smoother: Smoother) -> tuple[Array, Array]:
    """Return the root of brightness, and what turns the scores into shapes."""
    root = np.sqrt(np.maximum(pixels.shown_brightness, 0))
    return root, smoother.divisor(pixels.brightness.astype(float))


@compact_kernel
def _features(
    table: Array, roots: Array, divisors: Array, matrix: Matrix, thresholds: Array, gains: Array,
    unusual: float, tile: Array, lanes: Array, features: Array,
) -> None:  # fmt: skip
    (panels, bias, every, points), last = matrix, len(tile)
    common = last - len(gains)
    for first in range(0, len(table), TILE):
        copy_transposed(table[first:], tile[1:])
        for lane in range(min(TILE, len(table) - first)):
            tile[0, lane], lanes[lane] = roots[first + lane], 1 / divisors[first + lane]
        _scale(tile[1:], lanes)
        multiply_tile(tile, panels, bias, every, points, multiply_add, None)
        for k in range(len(gains)):
            excess, zero = load(points, (common + k) * TILE) - splat(thresholds[k]), splat(0.0)
            excess = where_above(excess, zero, excess, zero)
            store(points, (common + k) * TILE, excess * splat(gains[k]))
        for start, stop, radius in ((0, common, FAR), (common, last, RARE_DISTANCE)):
            store(lanes, 0, _clipped_length(points[start:stop]) / splat(radius))
            for lane in range(TILE):
                far = lanes[lane]
                lanes[lane] = (1 + math.log(far)) / far if far > 1 else 1.0
            _scale(points[start:stop], lanes)
        store(lanes, 0, _clipped_length(points[last:]))
        for lane in range(TILE):
            points[last, lane] = unusual * math.log(lanes[lane]) if lanes[lane] > 1 else 0.0
        copy_transposed(points, features[first:])


@kernel_part
def _scale(tile: Array, factors: Array) -> None:
    for k in range(len(tile)):
        store(tile, k * TILE, load(tile, k * TILE) * load(factors, 0))


@kernel_part
def _clipped_length(tile: Array) -> Vector:
    """Clip the tile in place, so that a spike cannot overflow. Return each lane's length."""
    squares, low, high = splat(0.0), splat(-LARGEST_VALUE), splat(LARGEST_VALUE)
    for k in range(len(tile)):
        value = load(tile, k * TILE)
        value = where_above(value, high, high, where_above(value, low, value, low))
        store(tile, k * TILE, value)
        squares = multiply_add(value, value, squares)
    return square_root(squares)


class Balance(NamedTuple):
    """How the directions are weighed against each other."""

    evening: float  # a direction is scaled by its variance to minus this power
    measured: float  # the share of the squared distance that is taken in the cube's own units
    unusual: float  # all rare materials share this feature, which takes them clear of the rest
    understated: float  # a pixel picks neighbors with noise like its own, so that more is left
    weak: float = 0.0  # evening does not lift a direction whose variance is below this


BALANCES = {
    "counts": Balance(0.05, 0.0, 0.0, 1.6),
    "optical": Balance(0.15, 0.35, 3.5, 2.0),
    "multiplicative": Balance(0.4, 0.0, 3.5, 1.6, 9.0),
}


def fit_features(
    sample: Averaged, smoother: Smoother, signal: Signal, rare_spectra: Array, loadings: Array,
    brightness: float | None,
) -> tuple[Features, float]:  # fmt: skip
    """Return the features, and the weight of brightness, which the user may have given.

    `rare_spectra` gave the rare directions, and `loadings` are what each common direction adds to
    a spectrum.
    """
    noise, common = smoother.noise, 1 + signal.directions.shape[1]
    balance, (root, divisor) = BALANCES[noise.kind], _root_and_divisor(sample, smoother)
    centered = np.vstack([root, sample.scores.T / divisor]).T
    centered -= (center := centered.mean(axis=0))
    shapes, root_spread = centered[:, 1:common], centered[:, 0].std()
    weighted = shapes * divisor[:, None] if noise.kind == "counts" else shapes
    covariance = weighted.T @ shapes / (divisor.sum() if noise.kind == "counts" else len(shapes))
    left = float(np.median(sample.variance / divisor**2)) if signal.brightness_noise else 0.0
    left *= balance.understated

    if brightness is None:
        brightness = _brightness_weight(smoother, signal, root_spread, np.trace(covariance))
    matrix = np.zeros((common, common))
    matrix[0, 0] = brightness / (root_spread or np.inf)
    # Normalized spectra vary less in brightness than noise would make them. That is only rounding.
    if root_spread < (least := math.sqrt(left) * signal.brightness_noise / 2):
        matrix[0, 0] *= (root_spread / least) ** 2
    if noise.kind == "optical":  # texture that counts as noise has evened the directions already
        balance = balance._replace(evening=balance.evening + MORE_EVENING * (1 - signal.evenness))
    matrix[1:, 1:] = _shape_matrix(covariance, left, loadings, balance)
    if signal.in_brightness and brightness and not signal.in_shape:
        matrix[1:] *= WITHOUT_SIGNAL * brightness
    root_noise = matrix[0, 0] * signal.brightness_noise / 2
    noise_distance = np.sqrt(2 * left * (np.sum(matrix[1:] ** 2) + root_noise**2))
    if not (signal.in_shape or (signal.in_brightness and brightness)):
        noise_distance = np.sqrt(2 * (centered[:, :common] @ matrix).var(axis=0).sum())
    unit = max(1, NOISE_UNITS * noise_distance)

    thresholds = CLEARANCE * np.quantile(np.abs(centered[:, common:]), COMMON_SHARE, axis=0)
    channels = smoother.channels(rare_spectra)
    own = np.diag(channels[:, common - 1 : -1]) / smoother.divisor(channels[:, -1])
    unusual = balance.unusual / unit if signal.in_shape else 0.0
    distance = RARE_DISTANCE / 2 if unusual else RARE_DISTANCE  # being unusual adds the rest
    gains = distance / np.maximum(np.maximum(own - thresholds, thresholds), 1e-9)
    features = Features(
        center, matrix / unit, thresholds, gains, _whitening(centered[:, 1:], left), float(unusual),
        float(noise_distance / unit),
    )  # fmt: skip
    return features, float(brightness)


def _brightness_weight(
    smoother: Smoother, signal: Signal, root_spread: float, shape_variance: float
) -> float:
    """Return the weight of brightness among the features.

    For counts, it rises with how much more the totals vary than the shapes, as in a cell wall.
    """
    noise = smoother.noise
    if not noise.has_brightness or (noise.kind == "multiplicative" and signal.in_shape):
        return 0.0
    if not signal.in_brightness:
        return WITHOUT_SIGNAL
    if not signal.in_shape:
        return 1.0
    if noise.kind != "counts":
        return float(np.interp(signal.evenness, (0, 1), BRIGHTNESS))
    ratio = 2 * root_spread * np.linalg.norm(noise.mean) / np.sqrt(shape_variance or np.inf)
    return float(np.clip(0.4 * ratio, *COUNTS_BRIGHTNESS))


def _shape_matrix(covariance: Array, left: float, loadings: Array, balance: Balance) -> Array:
    """Return what gives the shapes a spread of 1. Directions with much noise `left` shrink."""
    variances, axes = np.linalg.eigh(covariance)
    variances = np.maximum(variances, max(left / 4, 1e-12 * variances.max()) or 1)
    covariance = (axes * variances) @ axes.T
    gains = (variances + balance.weak) ** -balance.evening
    gains *= np.maximum(1 - left / variances, LEAST_SHRINKAGE)
    evened, measured = (axes * gains**2) @ axes.T, loadings @ loadings.T
    metric = sum(
        share * part / (np.sum(part * covariance) or np.inf)
        for share, part in ((1 - balance.measured, evened), (balance.measured, measured))
    )
    squares, axes = np.linalg.eigh(metric)
    return (axes * np.sqrt(np.maximum(squares, 0)))[:, ::-1]


def _whitening(shapes: Array, left: float) -> Array:
    variances, axes = np.linalg.eigh(shapes.T @ shapes / len(shapes))
    whitening = axes / np.sqrt(np.maximum(variances, max(left, 1e-9 * variances.max()) or 1))
    gaussian = np.sqrt(len(variances)) + 2  # noise and even gradients stay within this
    return whitening / max(np.quantile(lengths(shapes @ whitening), 1 - UNUSUAL_SHARE), gaussian)
