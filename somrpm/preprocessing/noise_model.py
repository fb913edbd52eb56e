"""How large a cube's noise is in each band."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.config.schema import NoiseKind
from somrpm.preprocessing.matrix_product import scores_along
from somrpm.preprocessing.noise_kinds import LEAST_BANDS_TO_TELL
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.statistics import Moments, by_chunks, chunks, transformed

REGRESSION_BANDS = 128
PIXELS_A_BAND = 4
LEAST_NOISE = 1e-4  # of a band's deviation: less is rounding
CLOSURE = 30  # the second least variance over the least; noise alone gives about 1
USUAL_BEND = 1.65  # the median size of a second difference of unit noise


class Unpredictable:
    """What the other bands cannot predict of each band (Roger and Arnold, 1996).

    Many bands are split into interleaved groups, each of which still spans the whole spectrum.
    """

    def __init__(self, sample: Array) -> None:
        count, bands = sample.shape
        groups = -(-bands // max(1, min(REGRESSION_BANDS, count // PIXELS_A_BAND)))
        self._groups = [slice(first, None, groups) for first in range(groups)]
        self._sample, self._means = sample, sample.mean(axis=0, dtype=float)
        self.variances = np.empty(bands)
        self.rounding = np.empty(bands)  # a variance below this is no noise
        self._weights = list(map_in_order(self._regress, self._groups))

    def _regress(self, group: slice) -> Array:
        """Set the group's variances, and return the matrix that gives its errors."""
        values, means = self._sample[:, group], self._means[group]
        products = np.zeros((len(means), len(means)))
        for rows in chunks(self._sample):
            centered = values[rows] - means
            products += centered.T @ centered
        lengths = np.sqrt(np.diag(products))
        units = np.where(lengths > 0, lengths, 1)
        correlation = products / units / units[:, None] + LEAST_NOISE**2 * np.eye(len(means))
        inverse = np.linalg.inv(_without_closure(correlation, lengths))
        self.variances[group] = lengths**2 / np.diag(inverse) / max(len(values) - len(means), 1)
        self.rounding[group] = (LEAST_NOISE * lengths) ** 2 / len(values)
        weights = (inverse * (lengths / np.diag(inverse)) / units[:, None]).T
        fit = np.abs(weights).max() < np.finfo(values.dtype).max  # not beside a very faint band
        return weights.astype(values.dtype if fit else float)

    @cached_property
    def extremes(self) -> Array:
        """Return the size that one error in a thousand exceeds."""
        count, extremes = len(self._sample), np.empty(len(self.variances))
        rank = count - 1 - max(count // 1000, 2) * (count > 2)

        def measure(index: int) -> None:
            group, weights = self._groups[index], self._weights[index]
            means = self._means[group].astype(weights.dtype)
            errors = np.empty((len(means), count), np.float32)
            for rows in chunks(self._sample):
                np.abs(weights @ (self._sample[rows, group] - means).T, out=errors[:, rows])
            errors.partition(rank)
            extremes[group] = errors[:, rank]

        list(map_in_order(measure, range(len(self._groups))))
        return extremes


def _without_closure(correlation: Array, lengths: Array) -> Array:
    """Put noise back along the one direction that normalizing spectra to their total has emptied.

    Otherwise each band would follow exactly from the others, and seem to have no noise.
    """
    if (bands := np.count_nonzero(lengths)) < 3:
        return correlation
    levels, axes = np.linalg.eigh(correlation + np.diag(lengths == 0))
    # In few bands, the second least variance may be signal, so the gap alone tells nothing.
    is_total = abs(axes[:, 0] @ lengths) > 0.999 * np.linalg.norm(lengths)
    if levels[1] < CLOSURE * levels[0] or not (is_total or bands >= LEAST_BANDS_TO_TELL):
        return correlation
    return correlation + levels[1] * np.outer(axes[:, 0], axes[:, 0])


@dataclass(frozen=True)
class NoiseModel:
    """Puts spectra in units of their noise, and splits them into a brightness and a residual.

    Brightness is 1 on average. A residual is what the mean spectrum at that brightness leaves.
    """

    kind: NoiseKind
    scale: Array  # 1 / noise of each band, or 0 if the band is ignored
    mean: Array  # in units of noise
    to_brightness: Array  # a spectrum times this is its brightness; zeros if it has none
    floor: Array | None = None  # for multiplicative noise: it is added before the logarithm

    @property
    def has_brightness(self) -> bool:
        """Whether spectra have a brightness, which centered or logarithmic data lack."""
        return bool(self.to_brightness.any())

    @property
    def residual_follows_brightness(self) -> bool:
        return self.has_brightness and self.floor is None

    @property
    def deviations(self) -> Array:
        return np.divide(1, self.scale, out=np.zeros(len(self.scale)), where=self.scale > 0)

    def brightness(self, values: Array) -> Array:
        if not self.has_brightness:
            return np.ones(len(values), values.dtype)
        return values @ self.to_brightness.astype(values.dtype)

    def residuals(self, values: Array) -> Array:
        scale, mean = self.scale.astype(values.dtype), self.mean.astype(values.dtype)
        brightness = self.brightness(values)[:, None]
        if self.floor is not None:
            residuals = _logarithms(values, brightness, self.floor)
            residuals *= scale
            residuals -= mean
        else:
            residuals = values * scale
            residuals -= brightness * mean
        return residuals

    def own_variances(self, values: Array) -> Array:
        """Return how many times the usual variance each pixel's noise has, and at least 1."""
        with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
            bends = np.abs(np.diff(self.residuals(values)[:, self.scale > 0], 2))
            return np.fmax(np.square(np.median(bends, axis=1) / USUAL_BEND), 1)

    def evened(self, values: Array) -> Array:
        """Shrink the residuals of noisy pixels, whose noise would pass for directions of signal."""
        residuals = self.residuals(values) / np.sqrt(self.own_variances(values))[:, None]
        return self.spectra(residuals, self.brightness(values)).astype(values.dtype)

    def project(self, values: Array, directions: Array) -> Array:
        """Return the residuals' scores along the directions, and last the brightness."""
        if not self.residual_follows_brightness:
            scores = self.residuals(values) @ directions.astype(values.dtype)
            return np.column_stack([scores, self.brightness(values)])
        joined = self.scale[:, None] * directions
        joined -= np.outer(self.to_brightness, self.mean @ directions)
        return scores_along(values, np.column_stack([joined, self.to_brightness]))

    def spectra(self, residuals: Array, brightness: Array) -> Array:
        """Undo the split. An ignored band comes back as 0."""
        noise = self.deviations
        if self.floor is None:
            return (residuals + brightness[:, None] * self.mean) * noise
        return (np.exp((residuals + self.mean) * noise) - self.floor) * brightness[:, None]


def _logarithms(values: Array, brightness: Array, floor: Array) -> Array:
    shares = np.maximum(values, 0)
    shares /= np.where(brightness > 0, brightness, np.inf)
    shares += floor.astype(values.dtype)
    return np.log(shares, out=shares)


FAULTY, TOLERATED = 6, 4  # extremes, in deviations; those of Gaussian noise are 3.3
LEAST_BANDS_FOR_FAULTS = 24
FLOOR_PEAKS = 2  # times the usual peak: it is added to a band's mean to give its floor
QUIETEST = 0.5  # of the usual variance of a peak, for a band that is nearly always empty
MOST_UNLIT = 0.1  # of the pixels: with more below zero, the cube has no brightness
# The least noise whose reciprocal can be computed with. The tail of a simulated peak has less.
FAINTEST = {"float32": 1e-37, "float64": 1e-100}
BLANK = 0.2  # of the mean brightness: a spectrum with no peak may lie so far below zero


def fit_noise_model(
    kind: NoiseKind,
    sample: Array,
    errors: Unpredictable,
    pairs: tuple[Array, Array],
    ignored: Array,
    flattened: bool = False,
) -> NoiseModel:
    """Estimate the size of each band's noise.

    `errors` are the sample's, and `pairs` are neighboring pixels.

    `flattened` spectra have lost their baseline: they are 0 between peaks, but not centered.
    """
    means, floor, (first, second) = sample.mean(axis=0, dtype=float), None, pairs
    to_brightness = ~ignored / (means[~ignored].sum() or np.inf)
    has_neighbors = len(first) >= len(sample) / 4
    if kind == "counts":
        means = np.maximum(means, 0) + means[means > 0].min(initial=1) * (means <= 0)
        variances = means * _gain(pairs, means, to_brightness)
    elif kind == "multiplicative":
        # Below the floor, noise is that of the baseline, and a logarithm would blow it up.
        floor = np.maximum(means, 0) + FLOOR_PEAKS * np.median(thinned(sample[sample > 0], 1 << 16))
        weights = to_brightness.astype(sample.dtype)
        sample, first, second = (
            transformed(lambda v: _logarithms(v, (v @ weights)[:, None], floor), part)
            for part in (sample, first, second)
        )
        means = sample.mean(axis=0, dtype=float)
        if has_neighbors:  # an ion's isotopes predict each other's noise, so regression misses it
            variances = np.minimum(_between(first, second), Moments.of(sample).variance)
        else:
            variances = Unpredictable(sample).variances
        variances = np.maximum(variances, QUIETEST * _usual(variances))
    else:
        variances = errors.variances
        if has_neighbors:  # their differences bound the noise from above
            variances = np.minimum(variances, np.maximum(_between(first, second), errors.rounding))
        # A faulty detector element must not pass for a material. In few bands, it may be one.
        if len(means) >= LEAST_BANDS_FOR_FAULTS:
            faulty = errors.extremes > FAULTY * np.sqrt(errors.variances)
            variances = np.where(faulty, (errors.extremes / TOLERATED) ** 2, variances)
        # A band that the sample shows as even may still vary in a rare material.
        variances = np.where(variances > 0, variances, _usual(variances))
    scale = ~ignored / np.maximum(np.sqrt(variances), FAINTEST[sample.dtype.name])
    if kind == "optical":
        to_brightness = means * scale**2 / (np.sum((means * scale) ** 2) or np.inf)
        brightness = sample @ to_brightness.astype(sample.dtype)
        centered = not flattened and (means < 0).mean() > 2 * MOST_UNLIT
        if centered or (brightness < -BLANK * flattened).mean() > MOST_UNLIT:
            to_brightness = np.zeros(len(means))
    return NoiseModel(kind, scale, means * scale, to_brightness, floor)


def _usual(variances: Array) -> float:
    return float(np.median(variances[variances > 0])) if variances.any() else 1.0


def _between(first: Array, second: Array) -> Array:
    """Return each band's noise variance by neighbors, without edges; infinite where it is 0."""
    squares = np.square(
        np.sort(np.abs(thinned(first, 2048) - thinned(second, 2048)).T), dtype=float
    )
    usual = squares[:, round(0.683 * (squares.shape[1] - 1))]
    estimates = np.array([squares.mean(axis=1), 1.25 * usual]) / 2
    return estimates.min(axis=0, where=estimates > 0, initial=np.inf)


def _gain(pairs: tuple[Array, Array], means: Array, to_brightness: Array) -> float:
    """Return the value of one count, which is not 1 in scaled or averaged data."""

    def squares(first: Array, second: Array) -> Array:
        differences = np.subtract(first, second, dtype=float)
        differences -= np.outer(differences @ to_brightness, means)
        return np.einsum("pk,pk->k", differences, differences)

    ratios = np.sum(list(by_chunks(squares, *pairs)), axis=0) / (2 * max(len(pairs[0]), 1) * means)
    if not ratios.any():
        return float(means.mean())
    return float(np.median(ratios[ratios > 1e-3 * ratios.mean()]))
