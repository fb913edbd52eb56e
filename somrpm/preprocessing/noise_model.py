"""What kind of noise a cube has, and how large it is in each band."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.config.schema import NoiseKind
from somrpm.cube import SpectralAxis
from somrpm.preprocessing.matrix_product import scores_along
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.statistics import Moments, are_whole, by_chunks, chunks, transformed

SPARSE_ZEROS = 0.3
POISSON_RATIOS = (0.7, 1.5)  # of variance to mean
TEXTURED_RATIOS = (0.6, 3)  # the same between neighbors, which texture sets further apart
RARE_NEGATIVES = 0.05
LEAST_RELATIVE_NOISE = 0.05
PROPORTIONAL_SLOPE = 0.8  # of log noise on log level; photon noise gives 0.5
PEAK_SLOPE = 0.75
JAGGED, LEAST_JAGGED_BANDS = 0.4, 24  # the first is a step in the logarithm
TESTED_SIGNAL = (0.2, 0.6, 0.95)  # shares of it, between which lie the weak and the strong values
LEAST_BANDS_TO_TELL, LEAST_VALUES_TO_TELL, TESTED_VALUES = 8, 1000, 1 << 18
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
        self.variances, self.rounding = np.empty((2, bands))  # the second is the least credible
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


def is_poisson(sample: Array, variances: Array) -> bool:
    varying = variances > 0
    if varying.sum() < LEAST_BANDS_TO_TELL or not are_whole(sample):
        return False
    ratios = variances[varying] / sample.mean(axis=0, dtype=float)[varying]
    return bool(POISSON_RATIOS[0] < np.median(ratios) < POISSON_RATIOS[1])


def differ_as_counts(left: Array, right: Array) -> bool:
    """Stand in for `is_poisson` on a few pairs of stored neighbors, which may still hold fill."""
    left, right = (np.where(np.abs(part) < 1e9, part, 0).astype(float) for part in (left, right))
    if not len(left) or (left < 0).mean() > RARE_NEGATIVES or not are_whole(left):
        return False
    ratios = np.minimum((left - right) ** 2 / np.maximum(left + right, 1), 9).mean(axis=0)
    low, high = np.quantile(ratios, [0.25, 0.5])
    return bool(low > TEXTURED_RATIOS[0] and high < TEXTURED_RATIOS[1])


def noise_kind(sample: Array, variances: Array) -> NoiseKind:
    """Return the kind of noise that a sample shows. `variances` are those of `Unpredictable`."""
    if sample.min() < 0:
        return "optical"
    if np.count_nonzero(sample == 0) > SPARSE_ZEROS * sample.size:
        return "counts"
    if is_poisson(sample, variances):
        return "counts"
    means = sample.mean(axis=0, dtype=float)
    means, variances = means[variances > 0], variances[variances > 0]
    if len(means) < LEAST_BANDS_TO_TELL:
        return "optical"
    levels, noises = np.log(means), np.log(variances) / 2
    if np.median(noises - levels) > np.log(LEAST_RELATIVE_NOISE) and levels.std() > 0.3:
        slope = np.cov(levels, noises)[0, 1] / levels.var(ddof=1)
        if slope > PROPORTIONAL_SLOPE:
            return "multiplicative"
    return "optical"


def is_jagged(sample: Array) -> bool:
    """Tell whether the bands' means are as unlike their neighbors' as in a table of peaks."""
    means = sample.mean(axis=0, dtype=float)
    steps = np.abs(np.diff(np.log(means[means > 0])))
    return len(steps) >= LEAST_JAGGED_BANDS and bool(np.median(steps) > JAGGED)


def are_peak_areas(pairs: tuple[Array, Array]) -> bool:
    """Tell whether neighbors differ in proportion to the level, and not to its root as counts do.

    Unlike `noise_kind`, this holds where isotopes share their noise and weak peaks are 0.
    """
    first, second = (thinned(part, max(TESTED_VALUES // part.shape[1], 1)) for part in pairs)
    totals = np.array([first.sum(axis=1, dtype=float), second.sum(axis=1, dtype=float)])
    both = totals.min(axis=0) > 1e-12 * totals.max(axis=0)
    # Each band's sum is expected to divide between two pixels as their totals do.
    share, sums = (totals[0, both] / totals[:, both].sum(axis=0))[:, None], (first + second)[both]
    errors = ((first[both] - share * sums) / np.sqrt(share * (1 - share)))[sums > 0]
    if len(errors) < LEAST_VALUES_TO_TELL:
        return False
    order = np.argsort(sums := sums[sums > 0])
    signal = np.cumsum(sums[order], dtype=float)
    start, middle, stop = np.searchsorted(signal, np.multiply(TESTED_SIGNAL, signal[-1]))
    if min(middle - start, stop - middle) < LEAST_BANDS_TO_TELL:
        return False
    (weak, weak_noise), (strong, noise) = (
        (np.median(sums[part]), np.quantile(np.abs(errors[part]), 0.683))
        for part in (order[start:middle], order[middle:stop])
    )
    proportional = noise > weak_noise * (strong / weak) ** PEAK_SLOPE
    return bool(proportional and strong > 2 * weak and noise > LEAST_RELATIVE_NOISE * strong)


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


# In nm: where air passes almost no light, and how far the correction for it stays unreliable.
WATER_CORES = ((1360, 1400), (1830, 1910))
WATER_WINDOWS = ((1330, 1480), (1780, 1990), (2440, 2700))
CLEAR_WINDOWS = ((1230, 1300), (1550, 1720))
OPAQUE = 0.15  # of the level in the clear windows
NOISIER = 5  # times their relative noise


def water_vapor_bands(axis: SpectralAxis | None, means: Array, noises: Array, told: bool) -> Array:
    """Return which bands lie in water vapor, if we are `told` or see that the light crossed air.

    It has if the core of a window was left out, or is dark or noisy. In a laboratory it is neither.
    """
    places = None if axis is None else axis.nanometers
    if places is None:
        return np.zeros(len(means), bool)

    def within(*ranges: tuple[int, int]) -> Array:
        return np.any([(low <= places) & (places <= high) for low, high in ranges], axis=0)

    clear, through_air = within(*CLEAR_WINDOWS) & (means > 0), told
    for low, high in WATER_CORES if clear.any() else ():
        core = within((low, high))
        if not core.any():
            through_air |= places.min() < low and high < places.max()
            continue
        level, noise = np.median(means[core]), np.median(noises[core])
        usual = np.median(noises[clear] / means[clear])
        through_air |= level < OPAQUE * means[clear].min() or noise > NOISIER * usual * level
    inside = within(*WATER_WINDOWS)
    return inside & (through_air and not inside.all())
