"""Average each pixel with those neighbors that differ from it by no more than noise.

This is adaptive weights smoothing (Polzehl and Spokoiny, 2000). Each round averages the measured
values over a wider window, and takes its weights from the estimate of the round before.

A pixel's channels are its scores along some directions, and last its brightness. They are linear
in the light, so they can be averaged. Its shape, the scores over the brightness, decides with whom.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.preprocessing.noise_model import NoiseModel
from somrpm.preprocessing.window import Window

LARGEST_CHANNEL = 1e15  # so that its square fits float32


class Estimate(NamedTuple):
    """Planes of some rows. Both are 0 at a pixel that takes no part."""

    channels: Array  # (channels, rows, cols) float32
    variance: Array  # (rows, cols): of the noise that is left in a score


@dataclass(frozen=True)
class Smoother:
    noise: NoiseModel
    directions: Array  # (bands, scores), each with about unit noise
    window: Window

    def channels(self, values: Array) -> Array:
        """Return (pixels, channels) float32."""
        with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
            channels = self.noise.project(values, self.directions)
        bounded = np.fmin(np.fmax(channels, -LARGEST_CHANNEL), LARGEST_CHANNEL)
        return bounded.astype(np.float32, copy=False)

    def divisor(self, brightness: Array) -> Array:
        """Return what turns scores into a shape."""
        if not self.noise.residual_follows_brightness:
            return np.ones_like(brightness)
        return np.maximum(brightness, 0) + self.window.dark

    def variance(self, brightness: Array, values: Array) -> Array:
        """Return that of a measured score. Both arguments have a row for each pixel."""
        if self.window.own_noise:
            return self.noise.own_variances(values)
        if self.noise.kind == "counts":
            return self.divisor(brightness)
        # Bright pixels have photon noise, and dark ones that of the detector.
        return np.maximum(brightness * self.noise.residual_follows_brightness, 1)

    def average(self, measured: Estimate, last: Estimate, radius: int) -> Estimate:
        """Make one round. Both estimates have a margin of `radius`, which the result lacks."""
        window, divisor = self.window, self.divisor(last.channels[-1])
        guide = last.channels / divisor
        guide[-1] = window.brightness_gain * np.log(divisor)
        with np.errstate(invalid="ignore"):
            left = last.variance / measured.variance  # NaN where a pixel takes no part
        doubt = np.maximum(left, window.least_variance) * measured.variance / divisor**2
        if last is not measured:
            doubt *= 1 + window.lone_tolerance * left**2
        rows, cols = (length - 2 * radius for length in divisor.shape)
        sums = np.zeros((len(guide) + 2, rows, cols), np.float32)
        low, high = map(np.float32, window.limits)
        _add_neighbors(*measured, guide, doubt, radius, low, high, sums)
        weights = np.where(sums[-1] > 0, sums[-1], np.inf)
        return Estimate(sums[:-2] / weights, sums[-2] / weights**2)


@summing_kernel
def _add_neighbors(
    values: Array, variance: Array, guide: Array, doubt: Array, radius: int, low: np.float32,
    high: np.float32, sums: Array,
) -> None:  # fmt: skip
    """Sum the weighted values, then the weighted variances, and last the weights.

    `doubt` is the variance of `guide`. Every inner loop runs along a row, so that it vectorizes.
    """
    _, rows, cols = sums.shape
    weights, zero, one = np.empty(cols, np.float32), np.float32(0), np.float32(1)
    slope = one / (high - low)
    for row in range(rows):
        for down in range(2 * radius + 1):
            for right in range(2 * radius + 1):
                reach = ((down - radius) ** 2 + (right - radius) ** 2) / (radius + 0.5) ** 2
                if reach > 1:
                    continue
                nearness = np.float32(math.exp(-reach))
                for col in range(cols):
                    weights[col] = 0
                for k in range(len(guide)):
                    own, other = guide[k, row + radius, radius:], guide[k, row + down, right:]
                    for col in range(cols):
                        weights[col] += (own[col] - other[col]) * (own[col] - other[col])
                own, other = doubt[row + radius, radius:], doubt[row + down, right:]
                for col in range(cols):
                    weight = (high - weights[col] / (own[col] + other[col])) * slope
                    weight = weight if weight > zero else zero  # also for NaN
                    weights[col] = nearness * (weight if weight < one else one)
                for k in range(len(values)):
                    total, other = sums[k, row], values[k, row + down, right:]
                    for col in range(cols):
                        total[col] += weights[col] * other[col]
                squares, total, other = sums[-2, row], sums[-1, row], variance[row + down, right:]
                for col in range(cols):
                    squares[col] += weights[col] * weights[col] * other[col]
                    total[col] += weights[col]


class Averaged(NamedTuple):
    """The columns of a table of averaged pixels."""

    scores: Array  # (pixels, scores)
    brightness: Array  # averaged with the same weights
    shown_brightness: Array
    variance: Array  # of the noise that is left in a score

    @staticmethod
    def of(table: Array) -> Averaged:
        return Averaged(table[:, :-3], *table[:, -3:].T)


def unaveraged(channels: Array) -> Array:
    """Return the table of pixels that keep their measured channels."""
    return np.column_stack([channels, channels[:, -1], np.zeros(len(channels), np.float32)])
