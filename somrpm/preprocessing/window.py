"""How far the filter seeks neighbors, and how alike they must be, for a cube's kind of noise."""

import math
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from somrpm._typing import Array
from somrpm.config.schema import DenoiseConfig
from somrpm.preprocessing.directions import Signal
from somrpm.preprocessing.noise_model import NoiseModel

RADIUS, WIDE_RADIUS = 4, 7


def radii_up_to(radius: int) -> tuple[int, ...]:
    return tuple(sorted({math.ceil(radius / part) for part in (4, 2, 1)} - {0}))


class Window(Struct, frozen=True):
    """A model stores all of this, so that no later choice of constants changes its pictures."""

    radii: tuple[int, ...]  # of the rounds
    brightness_round: int  # the one whose brightness is shown, which may need less averaging
    limits: tuple[float, float]  # of chi-squared, through which a weight falls from 1 to 0
    least_variance: float  # as a share of the measured one, for texture does not average out
    lone_tolerance: float  # a pixel that found no similar neighbors is more often noise than rare
    dark: float  # is added to a brightness that divides, as the shape of darker pixels is noise
    brightness_gain: float  # gives the logarithm of brightness its weight beside the shape
    own_noise: bool = False  # whether each pixel's noise is measured in its spectrum
    spacing: Annotated[float, Meta(ge=1)] = 1.0  # of the measurements; pixels between are copies


class _Tolerance(NamedTuple):
    limits: tuple[float, float]  # in deviations of chi-squared above its mean
    least_variance: float
    lone_tolerance: float
    brightness: float


# Counts get narrow limits, to keep faint edges, and much tolerance for their long tails.
TOLERANCES = {
    "counts": _Tolerance((-1.0, 1.25), 0.0, 10.0, 0.25),
    "optical": _Tolerance((0.0, 2.5), 0.2, 2.0, 0.8),
    "multiplicative": _Tolerance((0.0, 2.5), 0.05, 10.0, 0.0),
}
FEW_COUNTS = 2.5  # a pixel: they take the wide radius
LITTLE_NOISE = 0.02  # of the scores' spread
FLAWLESS = 0.002  # likewise, for the sensor's noise alone
COUNTS_FOR_BRIGHTNESS = 60
DARK = 0.4
LEAST_FREEDOM = 6


def choose_window(
    noise: NoiseModel, signal: Signal, scores: Array, directions: int, spacing: float,
    config: DenoiseConfig,
) -> Window:  # fmt: skip
    """Choose how far to average, and how similar the neighbors must be.

    `scores` are a sample's along the common directions; `directions` counts the rare too.
    """
    counts, tolerance = noise.kind == "counts", TOLERANCES[noise.kind]
    total, ignore = float(noise.mean @ noise.mean) or 1.0, config.brightness == "ignore"
    radius = config.radius
    if radius == "auto":
        if signal.in_shape:
            clear = float(scores.var(axis=0).mean()) * LITTLE_NOISE**2 > 1
            clear |= float(signal.variances[: scores.shape[1]].mean()) * FLAWLESS**2 > 1
        else:
            clear = signal.in_brightness and signal.brightness_noise < 1e-4
        wanted = WIDE_RADIUS if counts and total < FEW_COUNTS else round(RADIUS * spacing)
        radius = 0 if clear or not signal.related else min(wanted, WIDE_RADIUS)
    radii = radii_up_to(radius)
    areas = [math.pi * (each / spacing + 0.5) ** 2 for each in radii]
    enough = [counts and total * area > COUNTS_FOR_BRIGHTNESS for area in areas]
    dark = min(max(1 / total, 0.02), 1.0) if counts else min(total**-0.5, DARK) if ignore else DARK
    gain = 0.0
    if noise.residual_follows_brightness and signal.brightness_noise and not ignore:
        gain = tolerance.brightness / signal.brightness_noise
    freedom = directions + bool(gain)
    low, high = (freedom + limit * math.sqrt(2 * freedom) for limit in tolerance.limits)
    if freedom < LEAST_FREEDOM:  # chi-squared then has a long tail, which would stay as dots
        high += 2 * (LEAST_FREEDOM - freedom)
    return Window(
        radii, enough.index(True) + 1 if any(enough) else len(radii), (low, high + 3),
        tolerance.least_variance, tolerance.lone_tolerance, dark, float(gain), spacing=spacing,
    )  # fmt: skip
