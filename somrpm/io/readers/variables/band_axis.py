"""Test a guess at which axis of a bare array holds the bands.

Two things mark the bands. Spectra from all over a scene share a shape, that of the illumination,
the instrument or the common ions. And a few spectra explain all the others, as pixels are mixtures.
Lines across a scene may do either, where it is striped or unevenly lit, but hardly both.

The thresholds lie between what real cubes give in the wrong order, and what they and thousands of
crops and rescalings of them give in the right one.
"""

import itertools
import math

import numpy as np

from somrpm._typing import Array
from somrpm.io.readers.sources import Source

SAMPLED = {3: 32, 4: 16}  # places along each axis, by the number of axes
SHORTEST_SIDE = 12  # of an image that can be judged
SHORTEST_NOISY_SIDE = 16
FEWEST_BANDS = {3: 3, 4: 6}  # a few slices may well differ in brightness
FEW_BANDS = 8
FEWEST_PROFILES = 36
LEAST_LIKENESS = 0.02
CHANCE_DEVIATIONS = 10
COMPONENTS = 4
FAR_SIMPLER, NO_LESS_SIMPLE = 2, 0.95  # ratios of what the components leave unexplained
FAR_MORE_ALIKE, NO_LESS_ALIKE = 5, 0.3  # ratios of the odds of likeness
LAYERED = 4


def _spread(length: int, count: int) -> Array:
    return np.linspace(0, length - 1, min(length, count)).round().astype(int)


def _sample(source: Source) -> Array:
    """Take a lattice of values, a plane at a time, so that few pages of a large file are read."""
    if source.column_major:
        return _sample(source.reversed()).T
    first, *others = (_spread(length, SAMPLED[len(source.shape)]) for length in source.shape)
    plane = [slice(0, length) for length in source.shape[1:]]
    planes = [source.get((slice(at, at + 1), *plane))[0][np.ix_(*others)] for at in first]
    with np.errstate(invalid="ignore"):  # a signaling NaN
        values = np.real(planes).astype(float)
    return np.where(np.abs(values) < 1e30, values, np.nan)


def _shapes(values: Array, axis: int) -> Array:
    """Center each profile along an axis, which comes last, and scale it to length 1, or to 0."""
    profiles = np.moveaxis(values, axis, -1)
    known = ~np.isnan(profiles)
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
    """Return the mean correlation of profiles that lie apart, and what chance alone might give."""
    varying = shapes.any(axis=-1, keepdims=True)
    pairs = _products_apart(varying)
    if varying.sum() < FEWEST_PROFILES or not pairs:
        return 0, math.inf
    chance = CHANCE_DEVIATIONS * math.sqrt(2 / (pairs * (shapes.shape[-1] - 1)))
    return _products_apart(shapes) / pairs, max(LEAST_LIKENESS, chance)


def _is_layered(shapes: Array, bands: int) -> bool:
    """Tell whether profiles change with the band and not with the place, as across layers."""
    axes = set(range(shapes.ndim - 1))
    spread = {axis: shapes.mean(tuple(axes - {axis})).var(axis=0).sum() for axis in axes}
    return bool(spread.pop(bands) > LAYERED * min(spread.values()))


def _unexplained(values: Array, axis: int, components: int) -> float:
    """Return the energy that the leading profiles along an axis leave, allowing for its length."""
    table = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    energies = np.linalg.eigvalsh(table @ table.T)[::-1].clip(0)
    rounding = 1e-12 * energies[0]
    return float(energies[components:].sum() / (1 - components / len(energies)) + rounding)


def _is_uneven_light(shapes: Array) -> bool:
    """Tell whether the profiles are all one smooth curve, give or take noise."""
    curve = shapes.reshape(-1, shapes.shape[-1]).mean(axis=0)
    smooth = np.square(np.diff(curve)).sum() < np.square(curve).sum() / 2
    return smooth and _unexplained(shapes, -1, 1) < 1.5 * _unexplained(shapes, -1, COMPONENTS)


def likenesses(source: Source) -> list[float]:
    """Return how alike the profiles along each axis are, beyond chance. Alone, it is weak."""
    values = _sample(source)
    found = (_likeness(_shapes(values, axis)) for axis in range(values.ndim))
    return [likeness if likeness > chance else 0 for likeness, chance in found]


def likelier_band_axis(source: Source, guess: int) -> int | None:
    """Return another axis than `guess`, if the values plainly show that it holds the bands."""
    shape = source.shape
    if shape[guess] < SHORTEST_SIDE or min(shape) < 2:
        return None
    values = _sample(source)
    flat = values.min(guess, keepdims=True) == values.max(guess, keepdims=True)
    # A border of fill would give all lines one shape.
    shapes = [_shapes(np.where(flat, np.nan, values), axis) for axis in range(len(shape))]
    likeness, chance = np.array([_likeness(each) for each in shapes]).T
    odds = np.maximum(likeness / np.maximum(1 - likeness, 0.01), 1e-3)
    if math.isinf(chance[guess]):
        return None
    values = np.nan_to_num(values)
    for axis in np.flatnonzero(likeness > chance).tolist():
        others = [at for at, n in enumerate(shape) if at != axis and n >= SHORTEST_SIDE]
        if axis == guess or len(others) < 2 or shape[axis] < FEWEST_BANDS[len(shape)]:
            continue
        count = min(COMPONENTS, (shape[axis] + 1) // 2)
        own = _unexplained(values, axis, count)
        simpler = min(_unexplained(values, other, count) for other in others) / own
        lead = odds[axis] / odds[others].max()
        # A few neighboring rows are simple too, so they must be far more alike as well.
        needed = FAR_MORE_ALIKE if shape[axis] < FEW_BANDS else NO_LESS_ALIKE
        if simpler > FAR_SIMPLER and lead > needed:
            return axis
        if (  # where noise hides how simple the spectra are
            min(shape[at] for at in (axis, *others)) >= SHORTEST_NOISY_SIDE
            and lead > FAR_MORE_ALIKE
            and likeness[axis] > 2 * LEAST_LIKENESS
            and simpler > NO_LESS_SIMPLE
            and not _is_uneven_light(shapes[axis])
            and not _is_layered(shapes[axis], guess - (guess > axis))
        ):
            return axis
    return None
