"""The default palette: the colors of the RPM's ring, relaxed within sRGB."""

from dataclasses import replace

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
from somrpm.color.stress import from_angles, to_angles

CONTRAST = 52  # the mean deltaE wanted between two pixels
STEPS = (100, 200)  # before and after turning
RING_CONTRAST = 60
MENDED = Emphasis(0.25, 8, 0.55, 20, 30, glare=0.15)
STRAIGHT = 0.15  # of the mean distance: below it the power fades, or a gradient would ripple
GAMUT_CENTER = np.array([58, 5, 8])
BRIGHTER = np.array([0.89, 0, 0.456])  # from dark blue to pale yellow, the gamut's longest way up


def mended_palette(
    ring: Palette,
    weights: Array,
    hits: Array,
    metric: str,
    exponent: float,
    statistics: NeuronStatistics,
) -> Palette:
    """Start from the ring's colors, and minimize the stress within sRGB.

    That closes the ring's tears. Brighter neurons become lighter.
    """
    levels = statistics.brightness
    if statistics.pulls is not None:
        weights = weights + statistics.pulls
    if len(weights) > MOST_FITTED_NEURONS:
        return through_landmarks(
            weights, hits, lambda some, pooled: mended_palette(
                replace(ring, lab=ring.lab[some]), weights[some], pooled, metric, exponent,
                NeuronStatistics(statistics.noise, None if levels is None else levels[some]),
            ),
        )  # fmt: skip
    distances, contrast = wanted_distances(
        weights, hits, metric, exponent, CONTRAST, statistics.noise, STRAIGHT
    )
    mass = (hits + 1.0) ** MENDED.mass
    _, stress = stress_of(distances, hits, MENDED, KNEE, np.array([NORMAL_VISION]), np.ones(1))
    shares = mass / mass.sum()
    lab = (ring.lab - shares @ ring.lab) * (contrast / RING_CONTRAST)
    srgb = from_angles(stress.fit(to_angles(lab + GAMUT_CENTER), STEPS[0])[1])
    lab = to_lab(srgb) - shares @ to_lab(srgb)
    if levels is not None and (way := (shares * (levels - shares @ levels)) @ lab).any():
        mirror = way / np.linalg.norm(way) - BRIGHTER
        lab -= 2 * np.outer(lab @ mirror, mirror) / (mirror @ mirror)
    srgb = from_angles(stress.fit(to_angles(lab + GAMUT_CENTER), STEPS[1])[1])
    return Palette("mended", ring.rigidity, to_bytes(srgb), to_lab(srgb))
