"""Test a guess at which axis of a bare array holds the bands.

Spectra from all over a scene share a shape: that of the illumination, the instrument or the common
ions. Lines across the scene share none, if they lie apart and are taken in different bands.
"""

import itertools
import math

import numpy as np

from somrpm._typing import Array
from somrpm.io.readers.sources import Source

SAMPLED = {3: 32, 4: 16}  # places along each axis, by the number of axes
FEWEST_BANDS = {3: 3, 4: 6}  # a few slices may well differ in brightness
FEWEST_PROFILES = 36
LEAST_LIKENESS = 0.02
CHANCE_DEVIATIONS = 10
LEAD = 5  # how many times better another axis must do than all the rest
LAYERED = 4


def _sample(source: Source) -> Array:
    """Take a lattice of values, a plane at a time, so that few pages of a large file are read."""
    if source.column_major:
        return _sample(source.reversed()).T
    count = SAMPLED[len(source.shape)]
    first, *others = (
        np.linspace(0, n - 1, min(n, count)).round().astype(int) for n in source.shape
    )
    plane = [slice(0, length) for length in source.shape[1:]]
    return np.array(
        [source.get((slice(at, at + 1), *plane))[0][np.ix_(*others)] for at in first], float
    )


def _shapes(values: Array, axis: int) -> Array:
    """Center each profile along an axis, which comes last, and scale it to length 1, or to 0."""
    profiles = np.moveaxis(values, axis, -1)
    known = np.abs(profiles) < 1e30
    profiles = np.where(known, profiles, 0)
    means = profiles.sum(-1, keepdims=True) / np.maximum(known.sum(-1, keepdims=True), 1)
    centered = (profiles - means) * known
    lengths = np.linalg.norm(centered, axis=-1, keepdims=True)
    return centered / np.where(lengths > 1e-9 * np.abs(means), lengths, np.inf)


def _products_apart(profiles: Array) -> float:
    """Sum the dot products of all pairs that differ in every index, by inclusion and exclusion."""
    axes = range(profiles.ndim - 1)
    return sum(
        (-1) ** (len(axes) - count) * float(np.square(profiles.sum(summed)).sum())
        for count in range(len(axes) + 1)
        for summed in itertools.combinations(axes, count)
    )


def _likeness(shapes: Array) -> tuple[float, float]:
    """Give the mean correlation of profiles that lie apart, and what chance alone might give."""
    varying = shapes.any(axis=-1, keepdims=True)
    pairs = _products_apart(varying)
    if varying.sum() < FEWEST_PROFILES or not pairs:
        return 0, math.inf
    chance = CHANCE_DEVIATIONS * math.sqrt(2 / (pairs * (shapes.shape[-1] - 1)))
    return _products_apart(shapes) / pairs, max(LEAST_LIKENESS, chance)


def _is_layered(shapes: Array, bands: int) -> bool:
    """Whether profiles change with the band and not with the place, as those across layers do."""
    axes = set(range(shapes.ndim - 1))
    spread = {axis: shapes.mean(tuple(axes - {axis})).var(axis=0).sum() for axis in axes}
    return bool(spread.pop(bands) > LAYERED * min(spread.values()))


def likelier_band_axis(source: Source, guess: int) -> int | None:
    """Give another axis than `guess`, if the values plainly show that it holds the bands."""
    if min(source.shape) < 2 or source.shape[guess] < 8:  # so few are hardly an image's side
        return None
    values = _sample(source)
    flat = values.min(guess, keepdims=True) == values.max(guess, keepdims=True)
    values = np.where(flat, np.nan, values)  # a border of fill would give all lines one shape
    shapes = [_shapes(values, axis) for axis in range(values.ndim)]
    likeness, chance = np.array([_likeness(each) for each in shapes]).T
    odds = likeness / np.maximum(1 - likeness, 0.01)
    second, best = map(int, np.argsort(odds)[-2:])
    plain = likeness[best] > chance[best] and odds[best] > LEAD * odds[second]
    if (
        best == guess
        or not plain
        or source.shape[best] < FEWEST_BANDS[values.ndim]
        or math.isinf(chance[guess])
    ):
        return None
    return None if _is_layered(shapes[best], guess - (guess > best)) else best
