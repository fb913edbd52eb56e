"""The space in which `auto` has the SOM trained: shape, brightness, and what marks rare pixels.

Its unit is the spread of the shapes, or three times the noise if that is more.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.preprocessing.directions import Signal
from somrpm.preprocessing.smoothing import Averaged, Smoother
from somrpm.preprocessing.statistics import compressed, lengths

FAR = 1.3  # further out, distances are compressed, so that no outlier takes all the colors
RARE_DISTANCE = 2.5  # at which the pixel that gave a rare direction lies
COMMON_SHARE, CLEARANCE = 0.99, 1.3  # a rare score must exceed most pixels' by this factor
UNUSUAL_SHARE = 0.04  # of the pixels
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

    def of(self, pixels: Averaged, smoother: Smoother) -> Array:
        centered, common = _root_and_shapes(pixels, smoother), len(self.matrix)
        centered -= self.center
        features = np.empty((len(centered), len(self)), np.float32)
        # The transposes keep each feature's values together, where NumPy is several times quicker.
        features[:, :common] = compressed((self.matrix.T @ centered.T[:common]).T, FAR)
        rare = np.maximum(centered[:, common:] - self.thresholds, 0) * self.gains
        features[:, common:-1] = compressed(rare, RARE_DISTANCE)
        features[:, -1] = 0
        if self.unusual:
            unusual = lengths((self.whitening.T @ centered.T[1:]).T)
            features[:, -1] = self.unusual * np.log(np.maximum(unusual, 1))
        return features


def _root_and_shapes(pixels: Averaged, smoother: Smoother) -> Array:
    columns = np.empty((pixels.scores.shape[1] + 1, len(pixels.scores)))
    columns[0], columns[1:] = np.sqrt(np.maximum(pixels.shown_brightness, 0)), pixels.scores.T
    columns[1:] /= smoother.divisor(pixels.brightness.astype(float))
    return columns.T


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
    balance, divisor = BALANCES[noise.kind], smoother.divisor(sample.brightness.astype(float))
    centered = _root_and_shapes(sample, smoother)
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
