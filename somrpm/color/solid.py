"""The palettes that place neurons anywhere in sRGB, so that color difference follows distance.

They minimize a stress. A neuron's free variables are three angles, and its linear RGB is
`brightness` of their sines. So no color can leave the gamut, and one can rest on its surface.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._runtime.simd import vector_exp, vector_log
from somrpm._typing import Array
from somrpm.color import Evidence, Palette
from somrpm.color.lbfgs import minimize
from somrpm.color.shading import fit_shading
from somrpm.color.space import (
    TOE_END,
    TOE_SLOPE,
    TOE_START,
    XYZ_FROM_LINEAR,
    lab_to_bytes,
    linear_to_srgb,
    to_bytes,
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


# On linear RGB, at full severity: Machado, Oliveira and Fernandes (2009).
DEUTERANOPIA = (
    (0.367322, 0.860646, -0.227968),
    (0.280085, 0.672501, 0.047413),
    (-0.011820, 0.042940, 0.968881),
)
PROTANOPIA = (
    (0.152286, 1.052583, -0.204868),
    (0.114503, 0.786281, 0.099216),
    (-0.003882, -0.048116, 1.051998),
)
NORMAL_VISION = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@dataclass(frozen=True)
class Audience:
    contrast: float  # the mean deltaE wanted between two pixels
    knee: float  # the deltaE beyond which the gamut runs out, and distances are compressed
    views: Array
    shares: Array
    starts: Array  # matrices from the three leading scores to red, green and blue


def _mirrored(*frames: list[list[float]]) -> Array:
    """Return each frame with its axes reversed in every way."""
    signs = np.array(list(product((1, -1), repeat=3)))[:, :, None]
    return np.unique(np.concatenate([signs * np.array(frame) for frame in frames]), axis=0)


# Directions in RGB. Starting along the gamut's long axes, a map need not fold to fit.
LIGHTER, YELLOWER, UNUSED = [0.6, 0.6, 0.6], [0.3, 0.3, -0.6], [0.0, 0.0, 0.0]
BLUE_TO_GREEN, CYAN_TO_RED = [-0.2, 0.4, -0.5], [0.6, 0.0, -0.3]
NAVY_TO_YELLOW, GREEN_TO_PINK, BLUER = [0.45, 0.55, -0.2], [0.5, -0.3, 0.3], [-0.2, 0.2, 0.5]
AUDIENCES = {
    "solid": Audience(
        contrast=60,
        knee=150,
        views=np.array([NORMAL_VISION]),
        shares=np.array([1.0]),
        starts=_mirrored(
            [BLUE_TO_GREEN, CYAN_TO_RED, LIGHTER], [NAVY_TO_YELLOW, GREEN_TO_PINK, BLUER]
        ),
    ),
    "colorblind": Audience(
        contrast=50,
        knee=130,
        views=np.array([DEUTERANOPIA, PROTANOPIA, NORMAL_VISION]),
        shares=np.array([0.49, 0.49, 0.02]),  # without the last, red and green vary at random
        starts=_mirrored([LIGHTER, YELLOWER, UNUSED], [YELLOWER, LIGHTER, UNUSED]),
    ),
}


class Emphasis(NamedTuple):
    mass: float  # a neuron counts as its hits to this power
    near: float  # errors count relative to a pair's distance plus this
    least_share: float  # of its distance, by which a pair's colors should differ at least
    least_limit: float  # or by this deltaE, if that is less
    crowding: float  # the penalty for falling short of that, however few a neuron's pixels


SOLID, MENDED = Emphasis(0.5, 30, 0.25, 25, 300), Emphasis(0.25, 8, 0.55, 20, 30)
KNEE_SOFTNESS = 20
# The eye sees fine detail through lightness. Among starts that fit alike, this favours its spread.
RELIEF = 0.04
TRIAL_STEPS, FINAL_STEPS = 60, 300
MOST_FITTED_NEURONS = 576
NOISE_GATE = 1.5  # distances below this many times the noise shrink
NOISE_CONTRAST, EVIDENCE_POWER = 7, 2.5  # the mean deltaE of mere noise, and how it grows
LEAST_CONTRAST = 3

MENDED_CONTRAST = 52
MENDED_STEPS = (100, 200)  # before and after turning
RING_CONTRAST = 60
GLARE = 0.15
STRAIGHT = 0.15  # of the mean distance: below it the power fades, or a gradient would ripple
GAMUT_CENTER = np.array([58, 5, 8])
BRIGHTER = np.array([0.89, 0, 0.456])  # from dark blue to pale yellow, the gamut's longest way up


def solid_palette(
    name: str, weights: Array, hits: Array, metric: str, exponent: float,
    evidence: Evidence = Evidence(),  # noqa: B008  (it is immutable)
) -> Palette:  # fmt: skip
    """Return the fit from the most promising of the audience's starts."""
    if len(weights) > MOST_FITTED_NEURONS:
        return _through_landmarks(
            weights, hits, lambda some, pooled: solid_palette(
                name, weights[some], pooled, metric, exponent, evidence
            ),
        )  # fmt: skip
    audience = AUDIENCES[name]
    distances, _ = _distances(weights, hits, metric, exponent, audience.contrast, evidence.noise)
    wanted, stress, scales = _stress(distances, hits, SOLID, audience)
    # The scores are squeezed into the gamut, short of its faces, where an angle has no slope.
    starts = 0.95 * np.arcsin(np.tanh(_leading_scores(wanted, hits) @ audience.starts))
    trials = (minimize(stress, start.T.ravel(), scales, TRIAL_STEPS) for start in starts)

    def cost(trial: tuple[float, Array]) -> float:
        lightness = to_lab(_to_srgb(trial[1]))[:, 0]
        return trial[0] - RELIEF * math.sqrt(np.cov(lightness, aweights=hits + 1, ddof=0))

    _, best = min(trials, key=cost)
    srgb = _to_srgb(minimize(stress, best, scales, FINAL_STEPS)[1])
    return Palette(name, None, to_bytes(srgb), to_lab(srgb))


def mended_palette(
    ring: Palette, weights: Array, hits: Array, metric: str, exponent: float, evidence: Evidence
) -> Palette:
    """Let the ring's colors leave it, which closes its tears. Brighter neurons become lighter."""
    levels = evidence.brightness
    if len(weights) > MOST_FITTED_NEURONS:
        return _through_landmarks(
            weights, hits, lambda some, pooled: mended_palette(
                replace(ring, lab=ring.lab[some]), weights[some], pooled, metric, exponent,
                Evidence(evidence.noise, None if levels is None else levels[some]),
            ),
        )  # fmt: skip
    distances, contrast = _distances(
        weights, hits, metric, exponent, MENDED_CONTRAST, evidence.noise, STRAIGHT
    )
    mass = (hits + 1.0) ** MENDED.mass
    _, stress, scales = _stress(distances, hits, MENDED, AUDIENCES["solid"])
    shares, stress.glare = mass / mass.sum(), GLARE * hits / max(hits.sum(), 1)
    lab = (ring.lab - shares @ ring.lab) * (contrast / RING_CONTRAST)
    srgb = _to_srgb(minimize(stress, _angles(lab + GAMUT_CENTER), scales, MENDED_STEPS[0])[1])
    lab = to_lab(srgb) - shares @ to_lab(srgb)
    if levels is not None and (way := (shares * (levels - shares @ levels)) @ lab).any():
        mirror = way / np.linalg.norm(way) - BRIGHTER
        lab -= 2 * np.outer(lab @ mirror, mirror) / (mirror @ mirror)
    srgb = _to_srgb(minimize(stress, _angles(lab + GAMUT_CENTER), scales, MENDED_STEPS[1])[1])
    return Palette("mended", ring.rigidity, to_bytes(srgb), to_lab(srgb))


def _distances(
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


def _stress(
    distances: Array, hits: Array, emphasis: Emphasis, audience: Audience
) -> tuple[Array, Stress, Array]:
    """Return the deltaE wanted, the stress, and a guess at each angle's inverse curvature."""
    beyond = np.maximum(distances - audience.knee, 0)
    wanted = np.minimum(distances, audience.knee) + KNEE_SOFTNESS * np.log1p(beyond / KNEE_SOFTNESS)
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
    return wanted, Stress(wanted, weight, least, crowding, audience.views, audience.shares), scales


def _angles(lab: Array) -> Array:
    """Return the variables of colors, which are first brought well inside the gamut."""
    linear = to_linear(lab_to_bytes(lab.T.copy()) / 255).clip(0.01, 0.99)
    level = (np.sqrt(TOE**2 + 4 * (1 - TOE) * linear) - TOE) / (2 * (1 - TOE))
    return np.arcsin(2 * level - 1).T.ravel()


def _to_srgb(angles: Array) -> Array:
    return linear_to_srgb(brightness(np.sin(angles)).reshape(3, -1).T)


def _leading_scores(distances: Array, hits: Array) -> Array:
    """Classical scaling into three dimensions, in units of the first one's deviation."""
    shares = (hits + 1.0) / (hits + 1.0).sum()
    products = -(distances**2) / 2
    products -= shares @ products
    products -= (products @ shares)[:, None]
    root = np.sqrt(shares)[:, None]
    variances, vectors = np.linalg.eigh(root * products * root.T)
    variances, vectors = np.maximum(variances[:-4:-1], 0), vectors[:, :-4:-1]
    return vectors / root * np.sqrt(variances / (variances[0] or 1))


def _through_landmarks(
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
