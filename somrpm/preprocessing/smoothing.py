"""Average each pixel with those neighbors that differ from it by no more than noise.

This is adaptive weights smoothing (Polzehl and Spokoiny, 2000). Each round averages the measured
values over a wider window, and takes its weights from the estimate of the round before.

A pixel's channels are its scores along some directions, and last its brightness. They are linear
in the light, so they can be averaged. Its shape, the scores over the brightness, decides with whom.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.simd import TILE, load, multiply_add, splat, store, where_above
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
            squares = np.vdot(channels, channels)
        if not squares <= LARGEST_CHANNEL**2:
            channels = np.fmin(np.fmax(channels, -LARGEST_CHANNEL), LARGEST_CHANNEL)
        return channels.astype(np.float32, copy=False)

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
        rows, cols = (length - 2 * radius for length in last.variance.shape)
        if cols < TILE:
            # The kernel takes whole vectors. Columns of zeros take no part.
            wide = _widened(measured)
            wide = self.average(wide, wide if last is measured else _widened(last), radius)
            return Estimate(*(part[..., :cols] for part in wide))
        window, divisor = self.window, self.divisor(last.channels[-1])
        guide = last.channels / divisor
        guide[-1] = window.brightness_gain * np.log(divisor)
        with np.errstate(invalid="ignore"):
            left = last.variance / measured.variance  # NaN where a pixel takes no part
        guide_variance = np.maximum(left, window.least_variance) * measured.variance / divisor**2
        if last is not measured:
            guide_variance *= 1 + window.lone_tolerance * left**2
        result = np.empty((len(guide) + 1, rows, cols), np.float32)
        down, right, nearness = _disk(radius, max(round(radius / window.spacing), 1))
        steps, weights = down * divisor.shape[1] + right, np.empty(len(down) * TILE, np.float32)
        low, high = map(np.float32, window.limits)
        _average(*measured, guide, guide_variance, steps, nearness, low, high, weights, result)
        return Estimate(result[:-1], result[-1])


def _widened(estimate: Estimate) -> Estimate:
    return Estimate(*(np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, TILE)]) for a in estimate))


@cache
def _disk(radius: int, steps: int) -> tuple[Array, Array, Array]:
    """Return how far down and to the right each neighbor lies, and the weight of its nearness.

    Fewer `steps` than the radius skip pixels, as a copy would count as another measurement.
    """
    places = np.mgrid[-steps : steps + 1, -steps : steps + 1]
    reach = (places**2).sum(axis=0) / (steps + 0.5) ** 2
    down, right = np.rint(places[:, reach <= 1] * radius / steps).astype(np.int64)
    return down, right, np.exp(-reach[reach <= 1]).astype(np.float32)


@bare_kernel
def _average(
    values: Array, variance: Array, guide: Array, guide_variance: Array, steps: Array,
    nearness: Array, low: np.float32, high: np.float32, weights: Array, result: Array,
) -> None:  # fmt: skip
    """Compute the weighted means, and last their variance, for a vector of pixels at a time.

    `steps` lead to the neighbors in a flat plane.
    """
    (channels, height, width), (_, rows, cols) = values.shape, result.shape
    radius, zero, one = (height - rows) // 2, splat(0), splat(1)
    limit, slope = splat(high), one / splat(high - low)
    for row in range(rows):
        for start in range(0, cols, TILE):
            col = start if start + TILE < cols else cols - TILE
            here, to = (row + radius) * width + radius + col, row * cols + col
            total = left = zero
            for n in range(len(steps)):
                squares, there = zero, here + steps[n]
                for k in range(channels):
                    plane = k * height * width
                    apart = load(guide, plane + here) - load(guide, plane + there)
                    squares = multiply_add(apart, apart, squares)
                chance = load(guide_variance, here) + load(guide_variance, there)
                weight = (limit - squares / chance) * slope
                weight = where_above(weight, zero, weight, zero)  # also for NaN
                weight = where_above(weight, one, one, weight) * splat(nearness[n])
                store(weights, n * TILE, weight)
                total = total + weight
                left = multiply_add(weight * weight, load(variance, there), left)
            share = where_above(total, zero, one / total, zero)
            store(result, channels * rows * cols + to, left * share * share)
            for k in range(channels):
                sums, center = zero, k * height * width + here
                for n in range(len(steps)):
                    other = load(values, center + steps[n])
                    sums = multiply_add(load(weights, n * TILE), other, sums)
                store(result, k * rows * cols + to, sums * share)


class Averaged(NamedTuple):
    """The columns of a table of pixels. If they are not averaged, it has just their channels."""

    scores: Array  # (pixels, scores)
    brightness: Array  # averaged with the same weights
    shown_brightness: Array
    variance: Array  # of the noise that is left in a score

    @staticmethod
    def of(table: Array, scores: int) -> Averaged:
        brightness, *others = np.ascontiguousarray(table[:, scores:].T)
        shown, variance = others or (brightness, np.zeros_like(brightness))
        return Averaged(table[:, :scores], brightness, shown, variance)
