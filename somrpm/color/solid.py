"""The `solid` and `colorblind` palettes, which place neurons anywhere in sRGB, without the ring."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from somrpm._typing import Array
from somrpm.color import NeuronStatistics, Palette
from somrpm.color.fitting import (
    KNEE,
    MOST_FITTED_NEURONS,
    NORMAL_VISION,
    Emphasis,
    stress_of,
    through_landmarks,
    wanted_distances,
)
from somrpm.color.space import to_bytes, to_lab
from somrpm.color.stress import from_angles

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


@dataclass(frozen=True)
class PaletteTarget:
    contrast: float  # the mean deltaE wanted between two pixels
    knee: float  # the deltaE beyond which the gamut runs out, and distances are compressed
    views: Array
    shares: Array
    starts: Array  # matrices from the three leading scores to red, green and blue
    final_steps: int


def _mirrored(*frames: list[list[float]]) -> Array:
    """Return each frame with its axes reversed in every way."""
    signs = np.array(list(product((1, -1), repeat=3)))[:, :, None]
    return np.unique(np.concatenate([signs * np.array(frame) for frame in frames]), axis=0)


# Directions in RGB. Starting along the gamut's long axes, a map need not fold to fit.
LIGHTER, YELLOWER, UNUSED = [0.6, 0.6, 0.6], [0.3, 0.3, -0.6], [0.0, 0.0, 0.0]
BLUE_TO_GREEN, CYAN_TO_RED = [-0.2, 0.4, -0.5], [0.6, 0.0, -0.3]
NAVY_TO_YELLOW, GREEN_TO_PINK, BLUER = [0.45, 0.55, -0.2], [0.5, -0.3, 0.3], [-0.2, 0.2, 0.5]
TARGETS = {
    "solid": PaletteTarget(
        contrast=60,
        knee=KNEE,
        views=np.array([NORMAL_VISION]),
        shares=np.array([1.0]),
        starts=_mirrored(
            [BLUE_TO_GREEN, CYAN_TO_RED, LIGHTER], [NAVY_TO_YELLOW, GREEN_TO_PINK, BLUER]
        ),
        final_steps=300,
    ),
    "colorblind": PaletteTarget(
        contrast=50,
        knee=130,
        views=np.array([DEUTERANOPIA, PROTANOPIA, NORMAL_VISION]),
        shares=np.array([0.49, 0.49, 0.02]),  # without the last, red and green vary at random
        starts=_mirrored([LIGHTER, YELLOWER, UNUSED], [YELLOWER, LIGHTER, UNUSED]),
        final_steps=150,
    ),
}


SOLID = Emphasis(0.5, 30, 0.25, 25, 300)
# The eye sees fine detail through lightness. Among starts that fit alike, this favours its spread.
RELIEF = 0.04
TRIAL_STEPS = (10, 30)  # after each round, the best quarter of the starts go on
SUBSPACE = 12


def solid_palette(
    name: str, weights: Array, hits: Array, metric: str, exponent: float,
    statistics: NeuronStatistics = NeuronStatistics(),  # noqa: B008  (it is immutable)
) -> Palette:  # fmt: skip
    """Fit the palette from several starting orientations, and return the most promising fit."""
    if len(weights) > MOST_FITTED_NEURONS:
        return through_landmarks(
            weights, hits, lambda some, pooled: solid_palette(
                name, weights[some], pooled, metric, exponent, statistics
            ),
        )  # fmt: skip
    target = TARGETS[name]
    distances, _ = wanted_distances(
        weights, hits, metric, exponent, target.contrast, statistics.noise
    )
    wanted, stress = stress_of(distances, hits, SOLID, target.knee, target.views, target.shares)
    # The scores are squeezed into the gamut, short of its faces, where an angle has no slope.
    starts = 0.95 * np.arcsin(np.tanh(_leading_scores(wanted, hits) @ target.starts))

    def cost(trial: tuple[float, Array]) -> float:
        lightness = to_lab(from_angles(trial[1]))[:, 0]
        return trial[0] - RELIEF * math.sqrt(np.cov(lightness, aweights=hits + 1, ddof=0))

    for steps in TRIAL_STEPS:
        trials = sorted((stress.fit(start, steps) for start in starts), key=cost)
        starts = np.array([angles for _, angles in trials[: max(2, len(trials) // 4)]])
    srgb = from_angles(stress.fit(starts[0], target.final_steps)[1])
    return Palette(name, None, to_bytes(srgb), to_lab(srgb))


def _leading_scores(distances: Array, hits: Array) -> Array:
    """Classical scaling into three dimensions, in units of the first one's deviation."""
    shares = (hits + 1.0) / (hits + 1.0).sum()
    products = -(distances**2) / 2
    products -= shares @ products
    products -= (products @ shares)[:, None]
    root = np.sqrt(shares)[:, None]
    products *= root * root.T
    # Subspace iteration is enough for a start, and far quicker than finding every eigenvector.
    basis = np.random.default_rng(0).standard_normal((len(hits), SUBSPACE))
    for _ in range(3):
        basis = np.linalg.qr(products @ basis)[0]
    variances, vectors = np.linalg.eigh(basis.T @ products @ basis)
    variances, vectors = np.maximum(variances[:-4:-1], 0), basis @ vectors[:, :-4:-1]
    return vectors / root * np.sqrt(variances / (variances[0] or 1))
