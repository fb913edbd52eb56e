"""Find a model's bands in another cube, and check that the cube is on the model's scale."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import BandsConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.preprocessing.bands import BandChoice
from somrpm.preprocessing.preparation import Preparation
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.steps import removes_scale

OTHER_SCALE = 20  # times beyond the brightest or darkest usual pixels of the training cubes
NAMED_BANDS = 8
ENERGY_FACTORS = {("eV", "keV"): 1e3, ("keV", "eV"): 1e-3}  # from the second to the first

Axes = tuple[SpectralAxis, SpectralAxis]


@dataclass(frozen=True)
class BandMatch:
    bands: Array  # of the cube
    resampling: Array | None = None  # (those bands, the model's used bands)

    def convert(self, values: Array) -> Array:
        return values if self.resampling is None else values @ self.resampling.astype(values.dtype)


def match_bands(model: BandChoice, cube: BandChoice, config: BandsConfig) -> BandMatch:
    """Find the model's bands among the cube's, or resample to them.

    `cube.used` are the bands that the cube can offer.
    """
    if model.axis is None or cube.axis is None:
        if model.total != cube.total:
            raise InputError(
                f"it has {cube.total} bands and the model {model.total}, and without a spectral "
                "axis on both they cannot be matched. Train a model on this sensor's bands."
            )
        found = model.used
    else:
        found = nearest_bands(model.axis, cube.axis, config)[model.used]
    lacking = ~np.isin(found, cube.used)
    if not lacking.any():
        return BandMatch(found)
    wanted, offered = model.used_axis, cube.used_axis
    axes = comparable(wanted, offered) if wanted and offered else None
    if axes is None or "m/z" in (axes[0].unit, axes[1].unit):  # peaks cannot be interpolated
        raise _lacks(model, lacking, "Train without them (bands.exclude), or on this cube too.")
    if not config.resample:
        raise _lacks(
            model, lacking, "Set bands.resample=true, or train without them (bands.exclude)."
        )
    matrix = _resampling(*axes)
    matrix[:, ~lacking] = cube.used[:, None] == found[~lacking]
    if (uncovered := matrix.sum(axis=0) == 0).any():
        raise _lacks(model, uncovered, "No band overlaps them: train without them (bands.exclude).")
    needed = matrix.any(axis=1)
    return BandMatch(cube.used[needed], matrix[needed])


def _lacks(model: BandChoice, which: Array, remedy: str) -> InputError:
    bands = model.used[which]
    listed = ", ".join(map(model.label, bands[:NAMED_BANDS]))
    if len(bands) > NAMED_BANDS:
        listed += ", ..."
    return InputError(f"it lacks {len(bands)} of the model's bands ({listed}). {remedy}")


def _scaled(axis: SpectralAxis, factor: float) -> SpectralAxis:
    widths = None if axis.widths is None else axis.widths * factor
    return replace(axis, values=axis.values * factor, widths=widths)


def _as_guessed(guess: SpectralAxis, other: SpectralAxis) -> SpectralAxis:
    """Scale `other` as the numbers of `guess` were: those under 100 became micrometers."""
    small = guess.unit == "nm" and other.unit != "nm" and other.values.max() < 100
    return _scaled(other, 1e3) if small else other


def comparable(first: SpectralAxis, second: SpectralAxis) -> Axes | None:
    """Put two axes on one scale, if they have one."""
    units = first.unit, second.unit
    if first.unit == second.unit:
        return first, second
    if factor := ENERGY_FACTORS.get(units):
        return first, _scaled(second, factor)
    # Where a unit is missing or was only assumed, the numbers as written are what counts.
    as_written = _as_guessed(second, first), _as_guessed(first, second)
    ours, theirs = (axis.values for axis in as_written)
    doubtful = any(axis.assumed is not False for axis in (first, second))
    if "" in units or (doubtful and len(ours) == len(theirs) and np.allclose(ours, theirs, 1e-3)):
        return as_written
    if first.nanometers is None or second.nanometers is None:
        return None
    return (
        first if first.unit == "nm" else SpectralAxis(first.nanometers, "nm"),
        second if second.unit == "nm" else SpectralAxis(second.nanometers, "nm"),
    )


def nearest_bands(wanted: SpectralAxis, offered: SpectralAxis, config: BandsConfig) -> Array:
    """Return, for each wanted band, the offered one at its place, or -1."""
    if (axes := comparable(wanted, offered)) is None:
        raise InputError(
            f"its spectral axis is in {offered.unit}, but {wanted.unit} is expected. "
            "Set input.unit if the file is mislabelled."
        )
    ours, theirs = (axis.values for axis in axes)
    allowed = _tolerances(ours, "m/z" in (wanted.unit, offered.unit), config)
    if len(ours) == len(theirs):
        in_order = np.arange(len(ours))
        if ((np.abs(ours - theirs) <= allowed) | _same_window(*axes, in_order)).all():
            return in_order
    order = np.argsort(theirs, kind="stable")
    nearest = np.searchsorted((theirs[order][1:] + theirs[order][:-1]) / 2, ours)
    found = np.where(np.abs(theirs[order[nearest]] - ours) <= allowed, order[nearest], -1)
    for shift in (2, -2, 1, -1, 0):  # the nearest center may be that of the next window
        near = order[np.clip(nearest + shift, 0, len(order) - 1)]
        found = np.where(_same_window(*axes, near), near, found)
    return found


def _same_window(wanted: SpectralAxis, offered: SpectralAxis, partners: Array) -> Array:
    """Tell which wanted peaks were summed over the same masses as their partners.

    An export gives the center that it measured in each window, which differs from file to file.
    Axes hold no bounds, but a width that is equal to the last digit names the window as well.
    """
    if wanted.unit != "m/z" or wanted.widths is None or offered.widths is None:
        return np.zeros(len(partners), bool)
    widths = wanted.widths
    # Where all windows are about as wide, the width says less, and the centers must be closer.
    reach = widths if np.ptp(widths) > 0.1 * widths.max() else widths / 2
    apart = np.abs(wanted.values - offered.values[partners])
    return (widths == offered.widths[partners]) & (apart < reach)


def _tolerances(places: Array, masses: bool, config: BandsConfig) -> Array:
    """Return how far from each place a band may lie and still match."""
    order = np.argsort(places, kind="stable")
    steps, allowed = np.diff(places[order]), 1e-3 * np.abs(places)
    if len(steps):
        nearest = np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
        # Where detectors overlap, two bands may all but coincide; the usual step counts there.
        allowed[order] = config.tolerance * (nearest if masses else np.median(steps))
    if masses:
        allowed = np.minimum(allowed, config.mass_tolerance * 1e-6 * places)
    return np.maximum(allowed, 1e-6 * np.abs(places))  # axes are often stored as float32


def _resampling(target: SpectralAxis, source: SpectralAxis) -> Array:
    from spectral import BandResampler

    def sorted_bands(axis: SpectralAxis) -> tuple[Array, Array, Array]:
        centers = axis.values
        order = np.argsort(centers)
        steps = np.diff(centers[order])
        # spectral's own guess at widths would stretch a band over the gap beside it.
        widths = np.full(len(centers), np.median(steps) if len(steps) else 0.0)
        if axis.widths is not None:
            widths = np.maximum(widths, axis.widths[order])
        return np.argsort(order), centers[order], widths

    (rows, centers, widths), (cols, new_centers, new_widths) = map(sorted_bands, (source, target))
    logger = logging.getLogger("spectral")
    with ExitStack() as stack, np.errstate(invalid="ignore", divide="ignore"):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)  # we name uncovered bands ourselves
        matrix = BandResampler(centers, new_centers, widths, new_widths).matrix
    return np.nan_to_num(matrix).T[np.ix_(rows, cols)]


def brightness(sample: Array, shares: list[float]) -> Array:
    """Return quantiles of the mean absolute value of the pixels that are not empty."""
    levels = np.abs(thinned(sample, 4096)).mean(axis=1, dtype=np.float64)
    levels = levels[levels > 0]
    if not len(levels):
        return np.full(len(shares), np.nan)
    return np.quantile(levels, shares, method="nearest")


def check_scale(preparation: Preparation, sample: Array) -> None:
    if removes_scale(preparation.step_names):
        return
    (level,), (low, usual, high) = brightness(sample, [0.5]), preparation.brightness
    if level > OTHER_SCALE * high or level < low / OTHER_SCALE:
        raise InputError(
            f"it is on another scale than the model: its values are around {level:.3g}, the "
            f"model's around {usual:.3g}. Correct its scale factor, or set bands.check_scale=false."
        )
