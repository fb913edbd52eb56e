"""Find the rare materials, which are too few to show in a covariance, and a direction for each."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._typing import Array
from somrpm.preprocessing.directions import Signal
from somrpm.preprocessing.matrix_product import standard_scores
from somrpm.preprocessing.noise_model import NoiseModel
from somrpm.preprocessing.sampling import thinned

MOST_RARE = 6
MARKED = 0.6  # an outlier needs no direction if another gives it this share of its own score
DEVIATIONS = 8  # of the scores, by which an optical outlier exceeds the median
CHANCE_DEVIANCE = 8.0  # of one band: less is not counted
LEAST_SEEN = 1.5  # one count is no surprise
LEAST_EXPECTED = 0.3  # of the mean spectrum, as a few directions can predict less than nothing
LARGEST_JUMP = 2.0  # of a score, for one count
CHANCE_DEVIATIONS, LEAST_EXCESS = 4, 36  # of a peak area; and the sum of squares beyond them
LEAST_BANDS = 3  # of an optical outlier: in fewer, it is a fault of the detector
SLACK = 0.05  # of the least score: what a bound gives away by leaving out weak components
ROUNDING = 1e-5  # of a sum of squares in float32


@dataclass(frozen=True)
class CountOutliers:
    """Scores spectra by the counts that the common directions do not explain."""

    noise: NoiseModel
    directions: Array  # about orthonormal
    least: float

    def scores(self, values: Array) -> Array:
        return self._weigh(values, np.empty((0, 0)))

    def filters(self, values: Array) -> Array:
        """Weigh each surprising band by its log-likelihood ratio."""
        self._weigh(values, ratios := np.zeros(values.shape))
        filters = ratios * self.noise.mean
        filters -= filters @ self.directions @ self.directions.T
        lengths = np.maximum(np.linalg.norm(filters, axis=1), ratios.max(axis=1) / LARGEST_JUMP)
        return filters / lengths[:, None]

    def _weigh(self, values: Array, ratios: Array) -> Array:
        noise, scores = self.noise, np.zeros(len(values))
        projected = noise.project(values, self.directions).astype(float)
        directions = np.ascontiguousarray(self.directions)
        to_counts = noise.scale * noise.mean
        with np.errstate(divide="ignore", over="ignore"):  # ignored bands have no counts
            least = (LEAST_SEEN / to_counts).astype(values.dtype)
        places = np.flatnonzero(values >= least)
        _add_deviances(values, places, to_counts, noise.mean, directions, projected, scores, ratios)
        return scores


@bare_kernel
def _add_deviances(
    values: Array, places: Array, to_counts: Array, roots: Array, directions: Array,
    projected: Array, scores: Array, ratios: Array,
) -> None:  # fmt: skip
    """Add to each pixel's score the deviances of its unexpected counts.

    Only the values at these flat `places`, which are in order, can be a surprise.
    """
    pixel = 0
    for index in range(len(places)):
        while places[index] >= (pixel + 1) * len(roots):
            pixel += 1
        band = places[index] - pixel * len(roots)
        seen = values[pixel, band] * to_counts[band]
        usual = projected[pixel, -1] * roots[band] * roots[band]
        if seen < usual:
            continue
        expected = 0.0
        for k in range(directions.shape[1]):
            expected += directions[band, k] * projected[pixel, k]
        expected = max(usual + roots[band] * expected, LEAST_EXPECTED * usual)
        if (seen > expected) & ((seen - expected) * (seen - expected) > CHANCE_DEVIANCE * expected):
            ratio = math.log(seen / expected)
            excess = 2 * (seen * ratio - seen + expected) - CHANCE_DEVIANCE
            if excess > 0:
                scores[pixel] += excess
                if len(ratios):
                    ratios[pixel, band] = ratio


@dataclass(frozen=True)
class OpticalOutliers:
    """Scores spectra by their Mahalanobis distance, as the RX detector does (Reed and Yu, 1990)."""

    noise: NoiseModel
    components: Array  # beyond these, the variance is that of noise
    variances: Array
    least: float = math.inf

    def scores(self, values: Array) -> Array:
        """Score each pixel as an outlier.

        Those that cannot reach `least` are 0, which spares most pixels most of the work.
        """
        scores, near = np.zeros(len(values), values.dtype), ~(self._bounds(values) <= self.least)
        scores[near] = self.distances(values[near])
        return scores

    def _bounds(self, values: Array) -> Array:
        """Return upper bounds of the distances: the squared length, less its strongest parts."""
        noise, variances = self.noise, np.maximum(self.variances, 1)
        strong = np.cumsum(variances[::-1] - 1)[::-1] > SLACK * self.least
        axes = self.components[:, strong] * np.sqrt(1 - 1 / variances[strong])
        length = float(np.linalg.norm(noise.mean))
        along = noise.mean / length if noise.has_brightness else np.zeros(len(axes))
        axes = np.column_stack([axes - np.outer(along, along @ axes), along])
        scores, squares = standard_scores(values, noise.mean * noise.deviations, noise.scale, axes)
        with np.errstate(over="ignore", invalid="ignore"):
            bounds = squares * (1 + ROUNDING) - np.einsum("pk,pk->p", scores, scores)
            return bounds / np.maximum(1 + scores[:, -1] / (length or 1), 1)

    def distances(self, values: Array) -> Array:
        whitened = self._whiten(self.noise.residuals(values), 0.5)
        squares = np.square(whitened, out=whitened)
        scores = squares.sum(axis=1)
        if squares.shape[1] > 4 * LEAST_BANDS:
            far = np.flatnonzero(scores > self.least)
            scores[far] -= np.sort(squares[far])[:, 1 - LEAST_BANDS :].sum(axis=1)
        if self.noise.residual_follows_brightness:  # bright pixels have more noise
            scores /= np.maximum(self.noise.brightness(values), 1)
        return scores

    def filters(self, values: Array) -> Array:
        residuals = self.noise.residuals(values.astype(float))
        filters = self._whiten(residuals, 1)
        squares = (filters * residuals).sum(axis=1, keepdims=True)
        return filters / np.sqrt(np.where(squares > 0, squares, np.inf))  # it may be all rounding

    def _whiten(self, residuals: Array, power: float) -> Array:
        components = self.components.astype(residuals.dtype)
        shrinking = (1 - np.maximum(self.variances, 1) ** -power).astype(residuals.dtype)
        return residuals - (residuals @ components * shrinking) @ components.T


@dataclass(frozen=True)
class PeakOutliers:
    """Scores spectra by the peaks that rise far above what the common directions explain.

    In a sum over thousands of bands, one ion would be lost beside the noise of a dim pixel.
    """

    noise: NoiseModel
    directions: Array  # orthonormal
    noisiest: float = math.inf  # a pixel's own noise is allowed for up to this
    least: float = math.inf

    def scores(self, values: Array) -> Array:
        errors, sizes = self.errors(values)
        scores, risen = np.zeros(len(values)), errors.max(axis=1) > CHANCE_DEVIATIONS * sizes
        scores[risen] = np.square(_excess(errors[risen], sizes[risen])).sum(axis=1)
        return scores

    def filters(self, values: Array) -> Array:
        filters = self._unexplained(_excess(*self.errors(values)).astype(float))
        return filters / np.linalg.norm(filters, axis=1, keepdims=True)

    def errors(self, values: Array) -> tuple[Array, Array]:
        """Return what is unexplained, and the size of each pixel's noise."""
        errors = self._unexplained(self.noise.residuals(values))
        return errors, np.clip(1.25 * np.abs(errors).mean(axis=1), 1, self.noisiest)

    def _unexplained(self, residuals: Array) -> Array:
        directions = self.directions.astype(residuals.dtype)
        return residuals - residuals @ directions @ directions.T


def _excess(errors: Array, sizes: Array) -> Array:
    """Return how far each error exceeds chance, or 0 beside a band that has been emptied.

    A centroid that has slipped out of the next band is no new ion.
    """
    errors = errors / sizes[:, None]
    emptied = np.pad(errors < -CHANCE_DEVIATIONS, ((0, 0), (1, 1)))
    return np.maximum(errors - CHANCE_DEVIATIONS, 0) * ~(emptied[:, :-2] | emptied[:, 2:])


type Outliers = CountOutliers | OpticalOutliers | PeakOutliers


def outlier_detector(noise: NoiseModel, signal: Signal, sample: Array, pixels: int) -> Outliers:
    """Return a detector whose `least` score lies beyond chance."""
    if noise.kind == "counts":
        return CountOutliers(noise, signal.directions, 2 * math.log(pixels * sample.shape[1]))
    if noise.kind == "multiplicative":
        peaks, few = PeakOutliers(noise, np.linalg.qr(signal.directions)[0]), thinned(sample, 4096)
        peaks = replace(peaks, noisiest=float(np.quantile(peaks.errors(few)[1], 0.99)))
        return replace(peaks, least=LEAST_EXCESS + 4 * float(np.quantile(peaks.scores(few), 0.95)))
    detector = OpticalOutliers(noise, signal.components, signal.variances)
    low, high = np.quantile(detector.distances(thinned(sample, 4096)), [0.5, 0.84])
    return replace(detector, least=float(low + DEVIATIONS * (high - low + 2)))


class Rare(NamedTuple):
    directions: Array  # (bands, rare)
    spectra: Array  # (rare, bands): the outliers that gave them


def rare_directions(detector: Outliers, outliers: Array) -> Rare:
    """Give the outliers, strongest first, a direction each, unless an earlier one marks them."""
    filters, residuals = detector.filters(outliers), detector.noise.residuals(outliers)
    own = (residuals * filters).sum(axis=1)
    chosen, left = list[int](), own > 0
    while left.any() and len(chosen) < MOST_RARE:
        chosen.append(first := int(left.argmax()))
        left &= residuals @ filters[first] < MARKED * own
    return Rare(filters[chosen].T, outliers[chosen])
