"""What the fitted palettes share: the color differences that they want, and large maps."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.color.shading import fit_shading
from somrpm.color.space import to_lab
from somrpm.color.stress import Stress
from somrpm.rpm.distances import pair_distances


class Emphasis(NamedTuple):
    mass: float  # a neuron counts as its hits to this power
    near: float  # errors count relative to a pair's distance plus this
    least_share: float  # of its distance, by which a pair's colors should differ at least
    least_limit: float  # or by this deltaE, if that is less
    crowding: float  # the penalty for falling short of that, however few a neuron's pixels
    glare: float = 0.0  # the penalty for colors so dark or pale that their hues fade


NORMAL_VISION = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
KNEE, KNEE_SOFTNESS = 150, 20  # in deltaE: beyond it sRGB runs out, and distances are compressed
MOST_FITTED_NEURONS = 576
NOISE_GATE = 1.5  # distances below this many times the noise shrink
NOISE_CONTRAST, CONTRAST_POWER = 7, 2.5  # the mean deltaE of mere noise, and how it grows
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
    """Return the neurons' distances in deltaE, and their mean, which is lower in noisy data."""
    shares, pairs = hits / max(1, hits.sum()), pair_distances(weights, metric)
    distances = pairs.square()
    if noise:
        plain = pairs if metric == "euclidean" else pair_distances(weights, "euclidean")
        in_noise = plain.square() * (plain.unit / noise)
        supported = NOISE_CONTRAST * float(shares @ in_noise @ shares) ** CONTRAST_POWER
        contrast = min(contrast, max(supported, LEAST_CONTRAST))
        distances *= in_noise / np.sqrt(in_noise**2 + NOISE_GATE**2)
    near = straight * (shares @ distances @ shares)
    distances = (distances + near) ** exponent - near**exponent
    return distances * (contrast / (shares @ distances @ shares or distances.mean() or 1)), contrast


def stress_of(
    distances: Array, hits: Array, emphasis: Emphasis, knee: float, views: Array, shares: Array
) -> tuple[Array, Stress]:
    """Return the deltaE that is wanted between neurons, and the stress to minimize."""
    wanted, beyond = distances.copy(), distances > knee
    wanted[beyond] = knee + KNEE_SOFTNESS * np.log1p((distances[beyond] - knee) / KNEE_SOFTNESS)
    mass = (hits + 1.0) ** emphasis.mass
    weight = np.outer(mass, mass) / (distances + emphasis.near) ** 2
    np.fill_diagonal(weight, 0)
    weight /= weight.sum() / 2
    occupied = hits > 0
    least = np.minimum(emphasis.least_share * distances, emphasis.least_limit)
    least *= np.outer(occupied, occupied)
    crowding = emphasis.crowding / max(1, occupied.sum() * (occupied.sum() - 1) / 2)
    glare = emphasis.glare * hits / max(hits.sum(), 1)
    return wanted, Stress.of(wanted, weight, least, crowding, views, shares, glare)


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
