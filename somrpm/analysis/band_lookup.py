"""From what a user calls a band or an ion, such as 760.58, 0.66 um or B4, to the cube's bands."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from somrpm._typing import Array
from somrpm.cube import SpectralAxis
from somrpm.errors import ConfigError
from somrpm.io.readers.axis import UNITS
from somrpm.preprocessing.bands import BandChoice

QUANTITY = re.compile(r"(m/z|mz)?\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)", re.IGNORECASE)
BAND_NUMBER = re.compile(r"(?:band|#)[ _]*(\d{1,9})", re.IGNORECASE)
TYPED_MASS = 0.01  # masses are quoted to two decimals, rounded or cut
TABLE_REACH = 50e-6  # of the mass, in a table of peaks that states no widths
STEP_REACH = 0.6  # of the step between bands; over a half, since steps are seldom quite even
PEAK_REACH = 1.25  # FWHMs on either side: three standard deviations
LISTED = 6


@dataclass(frozen=True)
class Window:
    """The bands, from 0, whose sum makes one image."""

    label: str
    bands: Array


@dataclass(frozen=True)
class BandLookup:
    bands: BandChoice
    mean: Array | None = None  # the mean spectrum, from which a profile's peaks get their widths

    def window(self, name: str, width: str | None = None) -> Window:
        """Find a position on the axis, a band's name, or its number from 1.

        With a `width`, in the axis's unit or in ppm, sum all the bands within half of it.
        """
        name, axis = name.strip().replace("\N{MINUS SIGN}", "-"), self.bands.axis
        position = None if axis is None else _position(name, axis)
        if axis is None or position is None:
            if width is not None:
                raise ConfigError(f"`width` needs a place on a spectral axis, and {name} is none.")
            return self._single(self._named(name))
        distances = np.abs(axis.values - position)
        if width is not None:
            half = _width(width, position, axis) / 2
            if not len(inside := np.flatnonzero(distances <= half)):
                raise _nothing_at(position, axis)
            return Window(_label(axis, position, half), inside)
        if not len(near := np.flatnonzero(distances <= self._reach(axis))):
            raise _nothing_at(position, axis)
        band = int(near[distances[near].argmin()])
        if axis.unit == "m/z" and axis.widths is None and self.mean is not None:
            return _profile_peak(axis, self.mean, band) or self._single(band)
        return self._single(band)

    def _single(self, band: int) -> Window:
        axis, name = self.bands.axis, self.bands.names and self.bands.names[band]
        label = self.bands.label(band) if axis is None else _label(axis, axis.values[band])
        if axis is not None and name and not re.search(r"\d\d\d|\d\.\d", name):  # no position
            label = f"{name}: {label}"
        return Window(label, np.array([band]))

    def _named(self, name: str) -> int:
        names = [each.strip() for each in self.bands.names or ()]
        same = [band for band, each in enumerate(names) if each == name]
        same = same or [band for band, each in enumerate(names) if each.lower() == name.lower()]
        if len(same) > 1:
            raise ConfigError(f"several bands are named {name}. Give one as 'band {same[0] + 1}'.")
        if same:
            return same[0]
        number = BAND_NUMBER.fullmatch(name) or BAND_NUMBER.fullmatch(f"band {name}")
        if number and 1 <= int(number[1]) <= self.bands.total:
            return int(number[1]) - 1
        ways = [f"a band from 'band 1' to 'band {self.bands.total}'"]
        if names:
            ways.append(f"a name ({', '.join(names[:LISTED])}{', ...' * (len(names) > LISTED)})")
        if self.bands.axis is None:
            ways.append("input.wavelengths, since the cube has no spectral axis")
        else:
            ways.insert(0, f"one number with a decimal point ({self.bands.axis.title})")
        raise ConfigError(f"the cube has no band {name!r}. Give {', or '.join(ways)}.")

    def _reach(self, axis: SpectralAxis) -> Array:
        """Return how far from each band a position may lie and still mean that band."""
        if axis.unit == "m/z" and axis.widths is not None:
            return axis.widths / 2 + TYPED_MASS
        if axis.unit == "m/z" and not _is_grid(axis):
            return axis.values * TABLE_REACH + TYPED_MASS
        places, place_of = np.unique(axis.values, return_inverse=True)
        steps = np.diff(places) if len(places) > 1 else np.abs(places) / 1000
        steps = np.pad(steps, 1, "edge")
        closer = np.maximum(np.minimum(steps[:-1], steps[1:]), np.median(steps))
        return np.maximum(
            STEP_REACH * closer[place_of], 0 if axis.widths is None else axis.widths / 2
        )


def with_windows(axis: SpectralAxis, names: Sequence[str], width: str) -> SpectralAxis:
    """Cut the mass bins or picked peaks anew, so that each named window is a sum of whole bands."""
    assert axis.widths is not None
    masses = np.array([mass for name in names if (mass := _position(name.strip(), axis))])
    halves = np.array([_width(width, mass, axis) / 2 for mass in masses])

    def within(places: Array, centers: Array, reach: Array) -> Array:
        return np.array([(np.abs(centers - place) < reach).any() for place in places], bool)

    old = np.r_[axis.values - axis.widths / 2, axis.values + axis.widths / 2]
    edges = np.unique(np.r_[old[~within(old, masses, halves)], masses - halves, masses + halves])
    middles = (edges[:-1] + edges[1:]) / 2
    kept = within(middles, np.r_[axis.values, masses], np.r_[axis.widths / 2, halves])
    return replace(axis, values=middles[kept], widths=np.diff(edges)[kept])


def _position(text: str, axis: SpectralAxis) -> float | None:
    """Return a number in the axis's unit, or None if the text is no number with a known unit."""
    if (match := QUANTITY.fullmatch(text)) is None:
        return None
    number, unit = float(match[2]), match[1] or match[3]
    if not np.isfinite(number):
        return None
    if unit in ("", axis.unit):
        return number
    known = [(held, factor) for form, held, factor in UNITS if re.fullmatch(form, unit.lower())]
    if not known:
        return None
    value, units = number * known[0][1], {known[0][0], axis.unit}
    if len(units) == 1:
        return value
    if units == {"eV", "keV"}:
        return value * 1000 if axis.unit == "eV" else value / 1000
    if units == {"nm", "1/cm"} and axis.nanometers is not None and value:
        return 1e7 / value
    raise ConfigError(f"{text} is not on the cube's axis: {axis.title}. Give it in that unit.")


def _width(text: str, position: float, axis: SpectralAxis) -> float:
    number, ppm, _ = text.strip().lower().partition("ppm")
    width = _position(number.strip() if ppm else text.strip(), replace(axis, quantity="width"))
    if width is None or width <= 0:
        raise ConfigError(f"`width` must be a number above 0, such as 0.2 or 50ppm, not {text!r}.")
    return width * abs(position) * 1e-6 if ppm else width


def _label(axis: SpectralAxis, position: float, half: float = 0) -> str:
    around = f" ± {half:.3g}" if half else ""
    if axis.unit == "m/z":
        return f"m/z {round(position, 4):.10g}{around}"
    return f"{position:.6g}{around} {axis.unit}".strip()


def _nothing_at(position: float, axis: SpectralAxis) -> ConfigError:
    values, kind = axis.values, "peak" if axis.unit == "m/z" else "band"
    missing = f"the cube has no {kind} at {_label(axis, position)}"
    if not values.min() < position < values.max():
        first, last = (_label(axis, end) for end in (values.min(), values.max()))
        return ConfigError(
            f"{missing}: its {kind}s run from {first} to {last}. "
            "Give a place among those, or a band's number as 'band 1'."
        )
    below, above = values[values < position].max(), values[values > position].min()
    return ConfigError(
        f"{missing}. The nearest are {_label(axis, below)} and {_label(axis, above)}. "
        "Give one of those, or a `width` to sum over."
    )


def _is_grid(axis: SpectralAxis) -> bool:
    """Tell an instrument's channels, whose steps change slowly, from a table of peaks."""
    steps = np.abs(np.diff(axis.values))
    return len(steps) > 2 and bool(np.mean(np.abs(np.diff(steps)) < 0.02 * steps[1:]) > 0.8)


def _profile_peak(axis: SpectralAxis, mean: Array, band: int) -> Window | None:
    """Sum the peak that a profile's channel lies in. Its width in the mean includes any drift."""
    from scipy.signal import find_peaks

    if not _is_grid(axis) or not 0 < (step := np.median(np.abs(np.diff(axis.values)))) < 0.3:
        return None  # a table of peaks, or of whole masses
    with warnings.catch_warnings(action="ignore"):  # of plateaus, which are no peaks
        _, peaks = find_peaks(mean, width=0.5, wlen=max(5, round(1 / step)))
    left, right = peaks["left_ips"], peaks["right_ips"]  # at half the height
    if not len(over := np.flatnonzero((left - 1 <= band) & (band <= right + 1))):
        return None
    peak = over[peaks["prominences"][over].argmax()]
    middle, half = (left[peak] + right[peak]) / 2, PEAK_REACH * (right[peak] - left[peak])
    inside = np.flatnonzero(np.abs(np.arange(len(mean)) - middle) <= max(half, 1))
    ends = axis.values[inside[[0, -1]]]
    return Window(_label(axis, ends.mean(), np.ptp(ends) / 2), inside)
