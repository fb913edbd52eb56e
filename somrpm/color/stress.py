"""The stress that the fitted palettes minimize, so that color difference follows distance.

A neuron's free variables are three angles, and its linear RGB is `brightness` of their sines. So
no color can leave the gamut, and one can rest on its surface.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._runtime.simd import vector_exp, vector_log
from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.color.shading import fit_shading
from somrpm.color.space import (
    TOE_END,
    TOE_SLOPE,
    TOE_START,
    XYZ_FROM_LINEAR,
    lab_to_bytes,
    linear_to_srgb,
    to_lab,
    to_linear,
)
from somrpm.rpm.distances import drop_repeats, pair_distances

WANTED, WEIGHT, LEAST = range(3)  # the tables of a pair's terms, laid out as in PairDistances
TOE = 0.15  # the share of `brightness` that is linear, so that its slope never vanishes
TINY = np.float32(1e-6)
COMFORTABLE = (35, 82)


def brightness(sines: Array) -> Array:
    level = (1 + sines) / 2
    return level * (TOE + (1 - TOE) * level)


class Stress:
    """The sum over views and pairs of weight (dE - wanted)^2 + crowding max(0, least - dE)^2."""

    def __init__(
        self,
        wanted: Array,
        weight: Array,
        least: Array,
        crowding: float,
        views: Array,
        shares: Array,
        glare: Array | None = None,
    ) -> None:
        """Take three symmetric matrices, and for each view a matrix on linear RGB and a share.

        `glare` is each neuron's penalty for a lightness beyond COMFORTABLE, where hues fade.
        """
        self.glare = glare
        neurons = len(wanted)
        own = np.arange(neurons)[:, None]
        partners = (own + 1 + np.arange(neurons // 2)) % neurons
        self.terms = np.array([term[own, partners] for term in (wanted, weight, least)], np.float32)
        drop_repeats(self.terms)
        self.crowding, self.views, self.shares = np.float32(crowding), views, shares
        self.work = np.empty((6, neurons + neurons // 2), np.float32)
        self.slopes = np.empty((6, neurons))

    def __call__(self, angles: Array) -> tuple[float, Array]:
        """Return the stress and its gradient, for angles (3, neurons) laid flat."""
        single = angles.astype(np.float32)  # NumPy vectorizes only this sine
        sines = np.sin(single)
        linear = brightness(sines).reshape(3, -1)
        value, gradient = 0.0, np.zeros(linear.shape)
        for view, share in zip(self.views, self.shares, strict=True):
            _see(linear, view, self.work, self.slopes)
            value += share * _add_pulls(self.terms, self.crowding, self.work)
            if self.glare is not None:
                lightness = self.work[0, : len(self.glare)]
                excess = lightness - lightness.clip(*COMFORTABLE)
                value += share * float(self.glare @ excess**2)
                self.work[3, : len(excess)] += self.glare * excess
            _pull_back(self.work, self.slopes, view, share, gradient)
        return value, gradient.ravel() * ((1 + (1 - TOE) * sines) / 2 * np.cos(single))


@summing_kernel
def _see(linear: Array, view: Array, work: Array, slopes: Array) -> None:
    """Put CIELAB into the first three rows of `work`, and keep the slopes of its two curves."""
    neurons = linear.shape[1]
    for c in range(3):
        for i in range(neurons):
            slopes[c, i] = (
                view[c, 0] * linear[0, i] + view[c, 1] * linear[1, i] + view[c, 2] * linear[2, i]
            )
    for c in range(3):
        for i in range(neurons):
            xyz = 0.0
            for k in range(3):
                seen = slopes[k, i]
                xyz += XYZ_FROM_LINEAR[c, k] * (0.0 if seen < 0 else 1.0 if seen > 1 else seen)
            root = vector_exp(vector_log(xyz if xyz > TOE_END else TOE_END) * (1 / 3))
            work[3 + c, i] = root if xyz > TOE_END else TOE_SLOPE * xyz + TOE_START
            slopes[3 + c, i] = 1 / (3 * root * root)
    for i in range(neurons):
        x, y, z = work[3, i], work[4, i], work[5, i]
        work[0, i], work[1, i], work[2, i] = 116 * y - 16, 500 * (x - y), 200 * (y - z)
    for c in range(3):
        for i in range(neurons, work.shape[1]):
            work[c, i] = work[c, i - neurons]
        for i in range(work.shape[1]):
            work[3 + c, i] = 0


@summing_kernel
def _add_pulls(terms: Array, crowding: np.float32, work: Array) -> float:
    """Add half the gradient in CIELAB to the last three rows of `work`, and return the stress."""
    _, neurons, partners = terms.shape
    zero = np.float32(0)
    total = 0.0
    for i in range(neurons):
        own_l, own_a, own_b = work[0, i], work[1, i], work[2, i]
        value = pull_l = pull_a = pull_b = zero
        for k in range(partners):
            j = np.uint64(i + 1 + k)
            dl, da, db = own_l - work[0, j], own_a - work[1, j], own_b - work[2, j]
            delta = math.sqrt(dl * dl + da * da + db * db + TINY)
            excess, lack = delta - terms[WANTED, i, k], terms[LEAST, i, k] - delta
            lack = lack if lack > zero else zero
            tension, pressure = terms[WEIGHT, i, k] * excess, crowding * lack
            value += tension * excess + pressure * lack
            pull = (tension - pressure) / delta
            pull_l += pull * dl
            pull_a += pull * da
            pull_b += pull * db
            work[3, j] -= pull * dl
            work[4, j] -= pull * da
            work[5, j] -= pull * db
        work[3, i] += pull_l
        work[4, i] += pull_a
        work[5, i] += pull_b
        total += float(value)
    for c in range(3, 6):
        for i in range(partners):
            work[c, i] += work[c, neurons + i]
    return total


@summing_kernel
def _pull_back(work: Array, slopes: Array, view: Array, share: float, gradient: Array) -> None:
    """Carry the gradient from CIELAB back to linear RGB."""
    for i in range(gradient.shape[1]):
        x = 500 * work[4, i] * slopes[3, i]
        y = (116 * work[3, i] - 500 * work[4, i] + 200 * work[5, i]) * slopes[4, i]
        z = -200 * work[5, i] * slopes[5, i]
        for k in range(3):
            if 0 <= slopes[k, i] <= 1:
                seen = (
                    XYZ_FROM_LINEAR[0, k] * x
                    + XYZ_FROM_LINEAR[1, k] * y
                    + XYZ_FROM_LINEAR[2, k] * z
                )
                for c in range(3):
                    gradient[c, i] += 2 * share * view[k, c] * seen


class Emphasis(NamedTuple):
    mass: float  # a neuron counts as its hits to this power
    near: float  # errors count relative to a pair's distance plus this
    least_share: float  # of its distance, by which a pair's colors should differ at least
    least_limit: float  # or by this deltaE, if that is less
    crowding: float  # the penalty for falling short of that, however few a neuron's pixels


NORMAL_VISION = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
KNEE, KNEE_SOFTNESS = 150, 20  # in deltaE: beyond it sRGB runs out, and distances are compressed
MOST_FITTED_NEURONS = 576
NOISE_GATE = 1.5  # distances below this many times the noise shrink
NOISE_CONTRAST, EVIDENCE_POWER = 7, 2.5  # the mean deltaE of mere noise, and how it grows
LEAST_CONTRAST = 3


def wanted_distances(
    weights: Array,
    hits: Array,
    metric: str,
    exponent: float,
    contrast: float,
    noise: float,
    straight: float = 0.0,
) -> tuple[Array, float]:
    """Return the neurons' distances in deltaE, and their mean, which follows the evidence."""
    neurons, shares = np.arange(len(weights)), hits / max(1, hits.sum())
    distances = pair_distances(weights, metric).between(neurons[:, None], neurons)
    if noise:
        plain = pair_distances(weights, "euclidean")
        in_noise = plain.between(neurons[:, None], neurons) * (plain.unit / noise)
        supported = NOISE_CONTRAST * float(shares @ in_noise @ shares) ** EVIDENCE_POWER
        contrast = min(contrast, max(supported, LEAST_CONTRAST))
        distances = distances * in_noise / np.hypot(in_noise, NOISE_GATE)
    near = straight * (shares @ distances @ shares)
    distances = (distances + near) ** exponent - near**exponent
    return distances * (contrast / (shares @ distances @ shares or distances.mean() or 1)), contrast


def stress_of(
    distances: Array, hits: Array, emphasis: Emphasis, knee: float, views: Array, shares: Array
) -> tuple[Array, Stress, Array]:
    """Return the deltaE wanted, the stress, and a guess at each angle's inverse curvature."""
    beyond = np.maximum(distances - knee, 0)
    wanted = np.minimum(distances, knee) + KNEE_SOFTNESS * np.log1p(beyond / KNEE_SOFTNESS)
    mass = (hits + 1.0) ** emphasis.mass
    weight = np.outer(mass, mass) / (distances + emphasis.near) ** 2
    np.fill_diagonal(weight, 0)
    weight /= weight.sum() / 2
    occupied = hits > 0
    least = np.minimum(emphasis.least_share * distances, emphasis.least_limit)
    least *= np.outer(occupied, occupied)
    crowding = emphasis.crowding / max(1, occupied.sum() * (occupied.sum() - 1) / 2)
    # A color's curvature grows with the weight of its pairs.
    scales = np.tile(1 / np.sqrt(len(hits) * weight.sum(1) + 0.2), 3) * len(hits) * 1e-4
    return wanted, Stress(wanted, weight, least, crowding, views, shares), scales


def to_angles(lab: Array) -> Array:
    """Return the variables of colors, which are first brought well inside the gamut."""
    linear = to_linear(lab_to_bytes(lab.T.copy()) / 255).clip(0.01, 0.99)
    level = (np.sqrt(TOE**2 + 4 * (1 - TOE) * linear) - TOE) / (2 * (1 - TOE))
    return np.arcsin(2 * level - 1).T.ravel()


def from_angles(angles: Array) -> Array:
    return linear_to_srgb(brightness(np.sin(angles)).reshape(3, -1).T)


def through_landmarks(
    weights: Array, hits: Array, fit: Callable[[Array, Array], Palette]
) -> Palette:
    """Fit neurons that are far apart, which include the rare ones, and shade the rest from them."""
    centered = weights - weights.mean(0)
    centered /= np.abs(centered).max() or 1
    norms = np.einsum("ij,ij->i", centered, centered)
    landmarks = np.full(MOST_FITTED_NEURONS, hits.argmax())
    nearest, gaps = np.zeros(len(hits), np.uint16), np.full(len(hits), np.inf)
    for slot in range(MOST_FITTED_NEURONS):
        if slot:
            landmarks[slot] = gaps.argmax()
        squares = norms - 2 * (centered @ centered[landmarks[slot]]) + norms[landmarks[slot]]
        nearest[squares < gaps] = slot
        gaps = np.minimum(gaps, squares)
    pooled_hits = np.bincount(nearest, hits, MOST_FITTED_NEURONS)
    fitted = fit(landmarks, pooled_hits)
    shading = fit_shading(centered[landmarks], fitted)
    rgb = shading.colors(centered.astype(np.float32, order="C"), nearest, centered[landmarks])
    return replace(fitted, rgb=rgb, lab=to_lab(rgb))
