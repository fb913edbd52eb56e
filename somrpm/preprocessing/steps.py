"""The preprocessing steps. None gives NaN: where a divisor is 0, the result is 0."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.simd import vector_log
from somrpm._typing import Array
from somrpm.config.schema import (
    DENOISING_STEPS,
    BaselineConfig,
    DenoiseConfig,
    SavgolConfig,
    StepName,
)
from somrpm.preprocessing.bands import BandChoice, band_numbers
from somrpm.preprocessing.baseline import remove_baseline
from somrpm.preprocessing.continuum import remove_continuum
from somrpm.preprocessing.cosmic_rays import narrow_lines, remove_rays
from somrpm.preprocessing.noise_model import Unpredictable
from somrpm.preprocessing.statistics import Moments, lengths
from somrpm.preprocessing.water_vapor import water_vapor_bands

log = logging.getLogger(__name__)

FITTED_STEPS = ("poisson", "keenan", "standardize", "pareto", "minmax", "despike")
SCALE_FREE_STEPS = ("tic", "l2", "snv", "continuum")
BACKGROUND_STEPS = (*SCALE_FREE_STEPS, "savgol", "baseline")  # they take out a factor or a curve
# A factor on x is one on the result.
SCALE_KEEPING_STEPS = ("sqrt", "savgol", "poisson", "keenan", "baseline", "despike")
LEAST_BANDS_FOR_NOISE = 32  # in fewer, a spectrum's bends are signal


def stored_parts(name: StepName) -> tuple[str, ...]:
    """Return which arrays a `Step` of this name has."""
    if name in ("despike", "continuum"):
        return ("scale",)
    return ("shift", "scale") if name in FITTED_STEPS else ()


def removes_scale(steps: Iterable[StepName]) -> bool:
    """Tell whether a factor on a spectrum leaves the result of these steps as it is."""
    return next((name for name in steps if name not in SCALE_KEEPING_STEPS), "") in SCALE_FREE_STEPS


def steps_before_denoising(steps: Iterable[StepName]) -> set[StepName]:
    return set(takewhile(lambda name: name not in DENOISING_STEPS, steps))


def hides_noise_level(steps: Iterable[StepName], bands: int) -> bool:
    """Tell whether denoising must measure each pixel's noise, as its brightness no longer tells.

    The noise of fluorescence stays when its light is gone, and a continuum enlarges that of shade.
    """
    return bands >= LEAST_BANDS_FOR_NOISE and bool(
        steps_before_denoising(steps) & {"baseline", "continuum"}
    )


@dataclass(frozen=True)
class Step:
    """A fitted step gives (x - shift) * scale. `keenan` also divides by a number of the pixel.

    `despike` and `continuum` act on the bands whose `scale` is 1, and have no `shift`.
    """

    name: StepName
    shift: Array | None = None
    scale: Array | None = None

    @staticmethod
    def moments(name: StepName, values: Array) -> Moments:
        """Return what `fit` needs to know of these pixels."""
        if name == "despike":
            values = (remove_rays(values) < values).astype(values.dtype)
        return Moments.of(values)

    @staticmethod
    def fit(name: StepName, moments: Moments) -> Step:
        if name == "despike":
            return Step(name, scale=1.0 - narrow_lines(moments))
        shift, divisor = np.zeros(len(moments.mean)), np.sqrt(np.abs(moments.mean))
        if name in ("standardize", "pareto"):
            deviation = np.sqrt(moments.variance)
            shift, divisor = moments.mean, np.sqrt(deviation) if name == "pareto" else deviation
        elif name == "minmax":
            shift = moments.low.astype(np.float64)
            divisor = moments.high - shift
        scale = np.divide(1.0, divisor, out=np.zeros(len(divisor)), where=divisor != 0)
        return Step(name, shift, scale)

    @staticmethod
    def continuum(sample: Array, bands: BandChoice, config: DenoiseConfig) -> Step:
        """Leave out the bands in water vapor, whose noise would lift the hull of all others."""
        wet = np.zeros(len(bands.used), bool)
        if config.water_vapor != "keep":
            means, noises = sample.mean(axis=0, dtype=float), Unpredictable(sample).variances ** 0.5
            wet = water_vapor_bands(bands.used_axis, means, noises, config.water_vapor == "ignore")
        if wet.any():
            log.info(
                "The continuum ignores water vapour in bands %s", band_numbers(bands.used[wet])
            )
        return Step("continuum", scale=1.0 - wet)

    @property
    def is_affine(self) -> bool:
        return self.shift is not None and self.name != "keenan"


def _by_pixel(values: Array, divisor: Array, out: Array | None = None) -> Array:
    divisor = np.where(divisor == 0, np.inf, divisor).astype(values.dtype)
    return np.divide(values, divisor[:, None], out=out)


@bare_kernel
def rescale(values: Array, shift: Array, scale: Array, limit: float, out: Array) -> None:
    """Compute (x - shift) * scale, worked out in float64 and held within -limit to limit."""
    for pixel in range(len(values)):
        for k in range(len(scale)):
            value = (values[pixel, k] - shift[k]) * scale[k]
            out[pixel, k] = max(value, -limit) if value < limit else limit


def apply_step(
    step: Step, values: Array, bands: BandChoice, savgol: SavgolConfig, baseline: BaselineConfig
) -> Array:
    """Return new values of the same type."""
    if step.name == "despike":
        return np.where(step.scale == 0, values, remove_rays(values))
    if step.name == "continuum":
        dry, result = np.flatnonzero(step.scale == 1), np.ones_like(values)
        result[:, dry] = remove_continuum(values.take(dry, axis=1), bands.positions[dry])
        return result
    if step.shift is not None and step.scale is not None:
        scaled = np.empty_like(values)
        rescale(values, step.shift, step.scale, np.inf, scaled)
        if step.name == "keenan":
            _by_pixel(scaled, np.sqrt(np.abs(values.mean(axis=1, dtype=np.float64))), scaled)
        return scaled
    if step.name == "tic":
        return _by_pixel(values, values.sum(axis=1, dtype=np.float64))
    if step.name == "l2":
        return _by_pixel(values, lengths(values))
    if step.name == "snv":
        centered = values - values[:, :1]  # so that a flat pixel becomes exactly 0
        centered -= centered.mean(axis=1, dtype=np.float64, keepdims=True).astype(values.dtype)
        return _by_pixel(centered, lengths(centered) / np.sqrt(values.shape[1]), centered)
    if step.name == "savgol":
        return _savgol(values, savgol, bands.runs)
    if step.name == "baseline":
        return remove_baseline(values, bands.positions, baseline)
    if step.name == "sqrt":
        result = np.abs(values)
        return np.copysign(np.sqrt(result, out=result), values, out=result)
    _signed_log(np.ascontiguousarray(values), result := np.empty(values.shape, values.dtype))
    return result


@bare_kernel
def _signed_log(values: Array, out: Array) -> None:
    """Compute log(1 + |x|), with the sign of x.

    NumPy's log1p is vectorized only for AVX-512. The quotient restores what 1 + x rounds off.
    """
    for pixel in range(len(values)):
        for k in range(values.shape[1]):
            size = abs(np.float64(values[pixel, k]))
            rounded = 1 + size
            logarithm = vector_log(rounded) + (size - (rounded - 1)) / rounded
            logarithm = logarithm if size < np.inf else size
            out[pixel, k] = logarithm if values[pixel, k] >= 0 else -logarithm


def _savgol(values: Array, config: SavgolConfig, runs: Array) -> Array:
    """Filter as scipy.signal.savgol_filter does. Importing that would add 13% to a large `run`."""
    from numpy.polynomial.polynomial import polyder, polyvander
    from scipy.ndimage import correlate1d

    result = np.empty_like(values)
    for start, stop in pairwise(runs):
        run, out = values[:, start:stop], result[:, start:stop]
        window = min(config.window, stop - start)
        half = window // 2
        # Row i evaluates, at place i of a window, the polynomial fitted to that window.
        places = np.linspace(-1, 1, window)
        degree = min(config.order, window - 1)
        fit = np.linalg.pinv(polyvander(places, degree))
        derived = polyder(fit, config.derivative, scl=2 / max(window - 1, 1))
        rows = polyvander(places, len(derived) - 1) @ derived
        correlate1d(run, rows[half], axis=1, output=out)
        out[:, :half] = run[:, :window] @ rows[:half].T
        out[:, stop - start - half :] = run[:, -window:] @ rows[window - half :].T
    return result
