"""Put a spectral library onto a cube's bands."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from somrpm._typing import Array
from somrpm.config.schema import BandsConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.library import SpectralLibrary
from somrpm.preprocessing.bands import BandChoice
from somrpm.preprocessing.matching import comparable, nearest_bands

GAP = 2.5  # a step of so many usual steps is a gap
SAME_PLACE = 0.1  # of a step
OFFSETS = np.linspace(-1.25, 1.25, 51)  # at which a band's response is sampled, in FWHM
RESPONSE = 0.5 ** ((2 * OFFSETS) ** 2)
LEAST_RESPONSE = 0.75  # the share of it that the library must cover


def resample(library: SpectralLibrary, bands: BandChoice) -> Array:
    """Return (spectra, used bands), with NaN where the library has nothing to say."""
    count = library.spectra.shape[1]
    if library.axis is None or bands.used_axis is None:
        if count not in (len(bands.used), bands.total):
            raise InputError(
                f"{library.path} has {count} bands and the cube {bands.total}, and "
                f"{'the cube' if library.axis else 'the library'} has no spectral axis to match "
                "them by. Give it one, or use a library on the cube's own bands."
            )
        return library.spectra[:, bands.used] if count == bands.total else library.spectra
    if (axes := comparable(bands.used_axis, library.axis)) is None:
        raise InputError(
            f"{library.path} does not overlap the cube: it is in {library.axis.unit}, and the "
            f"cube in {bands.used_axis.unit}. Use a library from the same kind of instrument."
        )
    if "m/z" in (axes[0].unit, axes[1].unit):
        return _peaks(library.spectra, *axes)
    return _convolved(library.spectra, *axes)


def _peaks(spectra: Array, cube: SpectralAxis, library: SpectralAxis) -> Array:
    """Add each of the library's masses to the band that holds it. Peaks are never interpolated."""
    config, masses = BandsConfig(), library.values
    order = np.argsort(cube.values, kind="stable")
    centers = cube.values[order]
    band = order[np.searchsorted((centers[1:] + centers[:-1]) / 2, masses)]
    reach = config.mass_tolerance * 1e-6 * masses
    if cube.widths is not None:
        reach = np.maximum(reach, cube.widths[band] / 2)
    # Masses that were typed with few decimals are no more exact than those.
    for decimals in (2, 1, 0):
        if any((each == each.round(decimals)).all() for each in (masses, centers)):
            reach = np.maximum(reach, 0.5 * 10.0**-decimals)
    band = np.where(np.abs(cube.values[band] - masses) <= reach, band, -1)
    same = nearest_bands(library, cube, config)
    band = np.where(same >= 0, same, band)
    result = np.zeros((len(centers), len(spectra)))
    np.add.at(result, band[band >= 0], np.nan_to_num(spectra.T[band >= 0]))  # blank: no such ion
    result[~np.isin(np.arange(len(centers)), band)] = np.nan
    return result.T


def _usual_steps(places: Array) -> Array:
    """Return the usual distance between bands around each of these, which rise."""
    if len(places) < 2:
        return np.zeros(len(places))
    steps = np.median(sliding_window_view(np.pad(np.diff(places), 3, "reflect"), 7), axis=1)
    return np.append(steps, steps[-1])


def after_gaps(places: Array) -> Array:
    """Return the index of the first band after each gap. `places` rise."""
    return np.flatnonzero(np.diff(places) > GAP * _usual_steps(places)[:-1]) + 1


def _convolved(spectra: Array, cube: SpectralAxis, library: SpectralAxis) -> Array:
    """Interpolate between gaps, and blur by as much as the cube's bands are wider."""
    places, first = np.unique(library.values, return_index=True)
    steps, centers = _usual_steps(places), cube.values
    nearest = np.searchsorted((places[1:] + places[:-1]) / 2, centers)
    step = steps[nearest]
    centers = np.where(
        np.abs(places[nearest] - centers) <= SAME_PLACE * step, places[nearest], centers
    )
    widths = cube.widths
    if widths is None:  # a narrow band is then as wide as its step; few bands tell nothing
        distinct, inverse = np.unique(cube.values, return_inverse=True)
        widths = np.minimum(_usual_steps(distinct)[inverse], 0.02 * np.abs(centers))
    own = step if library.widths is None else library.widths[first][nearest]
    blur = np.sqrt(np.maximum(widths**2 - own**2, 0))
    if len(places) == len(centers) and np.isin(centers, places).all():
        blur[:] = 0  # the library is from this sensor
    points = centers[:, None] + blur[:, None] * OFFSETS
    gaps = after_gaps(places)
    broken = np.insert(places, gaps, (places[gaps - 1] + places[gaps]) / 2)
    result = np.full((len(spectra), len(centers)), np.nan)
    for target, spectrum in zip(result, spectra, strict=True):
        values = np.interp(points, broken, np.insert(spectrum[first], gaps, np.nan), np.nan, np.nan)
        covered = np.isfinite(values) @ RESPONSE
        enough = (covered >= LEAST_RESPONSE * RESPONSE.sum()) & np.isfinite(
            values[:, len(OFFSETS) // 2]
        )
        target[enough] = (np.nan_to_num(values) @ RESPONSE)[enough] / covered[enough]
    return result
