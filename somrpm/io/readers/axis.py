"""The spectral axis. Readers give it in the file's own words, and `normalized_axis` converts it."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from somrpm._typing import Array
from somrpm.cube import SpectralAxis

log = logging.getLogger(__name__)

# Spellings, the unit held, and the factor to it. U+FFFD is a micro sign that was not UTF-8.
NANOMETERS = r"nm|nano ?met(?:er|re)s?"
MICROMETERS = r"[u\u00b5\u03bc\ufffd]m|micro ?met(?:er|re)s?|microns?"
WAVENUMBERS = r"1 ?/ ?cm|(?:/|per )cm|cm[ $^*{(]*[-\u2212\u207b][1\u00b9][$})]*|wave[ _]?numbers?"
MASSES = r"m/z|mz|da|daltons?|amu|u|th"
UNITS = (
    (NANOMETERS, "nm", 1.0),
    (MICROMETERS, "nm", 1e3),
    (r"mm|milli ?met(?:er|re)s?", "nm", 1e6),
    (WAVENUMBERS, "1/cm", 1.0),
    (r"cm|centi ?met(?:er|re)s?", "nm", 1e7),
    (MASSES, "m/z", 1.0),
    (r"m|met(?:er|re)s?", "nm", 1e9),
    (r"\u00e5|a\u030a|[a\u00e5]ngstr(?:o|oe|\u00f6)ms?", "nm", 0.1),
    (r"pm|pico ?met(?:er|re)s?", "nm", 1e-3),
    (r"ev|electron ?volts?", "eV", 1.0),
    (r"kev", "keV", 1.0),
)
# What a label may name in place of a unit: its spellings, its usual unit, and its title.
QUANTITIES = (
    (r"raman(?:[ _]?shifts?)?", "1/cm", "Raman shift"),
    (r"(?:energy[ _]?)?loss", "eV", "energy loss"),
    (r"mass(?:es)?|mz(?:s|values|axis)", "m/z", ""),
    (r"energy|energies", "energy", ""),  # in eV or keV, as the numbers suggest
)
NO_UNIT = ("", "unknown", "<unspecified>", "unspecified", "undefined", "none", "n/a")
ANY_UNIT = "|".join(spellings for spellings, _, _ in UNITS)
NUMBER = r"(?<![\d.])(\d+(?:\.\d*)?(?:e[-+]?\d+)?)"
# Single letters and lengths are left out: "B2 10 m" gives a pixel size.
NAME_UNIT = f"{NANOMETERS}|{MICROMETERS}|{WAVENUMBERS}|{MASSES}|k?ev"
NAME_FORMS = (  # each gives a number and a unit: "450 nm", "m/z 27.02", "X450.2"
    rf"{NUMBER}[ _]*({NAME_UNIT})(?<!\dth)(?![a-z])",
    rf"(?=(?:m/z|mz)[ _=:]*{NUMBER})(m/z|mz)",
    rf"^x?{NUMBER}()$",
)


def _words(spellings: str, label: str) -> list[str]:
    return re.findall(rf"(?<![^\W\d_])(?:{spellings})(?![^\W_])", label.lower())


def _known(word: str) -> tuple[str, float]:
    """Return the unit that is held for this one, and the factor to it."""
    plain = word.lower().strip("[]() ")
    found = ((unit, factor) for form, unit, factor in UNITS if re.fullmatch(form, plain))
    return next(found, (word, 1.0))


def _quantity(label: str) -> tuple[str, str]:
    found = ((unit, title) for form, unit, title in QUANTITIES if _words(form, label))
    return next(found, ("", ""))


def unit_in(label: str) -> str:
    """Find the unit in a label such as "Wavelength (nm)", or else the one that its name implies."""
    found = _words(ANY_UNIT, label.lower().replace("m_z", "mz"))
    return found[-1] if found else _quantity(label)[0]


def labeled_axis(
    values: Array, label: str, widths: Array | None = None, unit: str = ""
) -> SpectralAxis:
    """Make the axis of a column or variable. `unit` is one that the file states apart from it."""
    return SpectralAxis(values, unit or unit_in(label), widths, _quantity(label)[1])


def from_names(names: Sequence[str] | None) -> SpectralAxis | None:
    """Read positions from band names, if each has one."""
    if not names:
        return None
    for form in NAME_FORMS:
        matches = [re.search(form, name.strip().lower()) for name in names]
        found = [match.groups() for match in matches if match]
        if len(found) < len(matches) or len({unit for _, unit in found}) > 1:
            continue
        values, unit = np.array([float(value) for value, _ in found]), found[0][1]
        if len(values) > 1 and not np.ptp(values):  # part of a file's name, perhaps
            continue
        whole = (values == values.round()).all()
        numbering = whole and (values.min() < 100 or (np.diff(values) == 1).all())
        if unit or not numbering:
            return SpectralAxis(values, unit)
    return None


def counts_bands(values: Array) -> bool:
    return any(np.array_equal(values, np.arange(len(values)) + first) for first in (0, 1))


def _could_be_wavelengths(nm: Array) -> bool:
    """Tell whether a camera could have these bands. Wavenumbers and masses mostly fail."""
    low, high, steps = nm.min(), nm.max(), np.diff(np.sort(nm))
    if low < 300 or high > 15_000 or len(nm) > 2500:
        return False
    if high > 2600:  # a thermal camera, or thermal bands far from the others; FTIR ends at 4000
        return bool(high > 4500 and (high < 2.2 * low or steps.max() > 1500))
    if len(nm) > 40 and np.mean(np.abs(steps - np.median(steps)) < np.median(steps) / 2) < 0.6:
        return False  # a list of peaks
    return not (1100 < high < 2400 and nm[0] == high and len(nm) > 1)  # wavenumbers often fall


def _guessed_unit(values: Array, word: str, path: Path) -> str:
    """Choose a unit for an axis that has none, or that is only called energy, and say so."""
    if word == "energy":  # X-rays are counted in keV; light and energy losses are counted in eV
        unit = "keV" if 7 < values.max() < 200 else "eV"
    else:
        fitting = (u for u in ("nm", "um", "m") if _could_be_wavelengths(values * _known(u)[1]))
        unit = next(fitting, "")
    log.warning(
        "%s: its spectral axis, %g to %g, has no unit, and %s. Set input.unit to state one, "
        "such as nm, um, 1/cm, m/z or eV.",
        path, values[0], values[-1],
        f"is assumed to be in {unit}" if unit else "is kept as plain numbers",
    )  # fmt: skip
    return unit


def normalized_axis(axis: SpectralAxis, bands: int, path: Path) -> SpectralAxis | None:
    """Convert wavelengths to nanometers, and drop a list that cannot be an axis."""
    values, widths, word = np.asarray(axis.values, float), axis.widths, axis.unit.strip()
    unstated = word.lower() in (*NO_UNIT, "energy")
    if word.lower() == "index" or (unstated and counts_bands(values)) or not values.any():
        return None
    if len(values) != bands or not np.isfinite(values).all():
        usable = np.isfinite(values).sum()
        log.warning("%s: ignoring %d wavelengths given for %d bands", path, usable, bands)
        return None
    if widths is not None and (len(widths) != bands or not (widths > 0).all()):
        log.warning("%s: ignoring band widths, as they are not one positive value a band", path)
        widths = None
    if unstated:
        word = _guessed_unit(values, word.lower(), path)
    unit, factor = _known(word)
    if factor != 1:
        # Rounded, so that 1.001 um is 1001 nm and not a hair outside a range that ends there.
        values = (values * factor).round(9)
        widths = None if widths is None else (widths * factor).round(9)
    if unit == "nm" and not 20 < values.max() < 3e5:
        log.warning("%s: bands reach %g nm; set input.unit if that is wrong", path, values.max())
    quantity = axis.quantity if _quantity(axis.quantity)[0] == unit else ""
    return SpectralAxis(values, unit, widths, quantity, assumed=unstated and bool(unit))
