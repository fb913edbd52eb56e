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
UNITS = (
    (r"nm|nano ?met(?:er|re)s?", "nm", 1.0),
    (r"[u\u00b5\u03bc\ufffd]m|micro ?met(?:er|re)s?|microns?", "nm", 1e3),
    (r"mm|milli ?met(?:er|re)s?", "nm", 1e6),
    (r"1/cm|cm\^?-1|cm\u207b\u00b9|wave ?numbers?", "1/cm", 1.0),
    (r"cm|centi ?met(?:er|re)s?", "nm", 1e7),
    (r"m/z|mz|da|daltons?|amu|u|th", "m/z", 1.0),
    (r"m|met(?:er|re)s?", "nm", 1e9),
    (r"\u00e5|angstroms?", "nm", 0.1),
)
NO_UNIT = ("", "unknown", "<unspecified>", "unspecified", "undefined", "none", "n/a")
ANY_UNIT = "|".join(spellings for spellings, _, _ in UNITS)
NUMBER = r"(?<![\d.])(\d+(?:\.\d*)?(?:e[-+]?\d+)?)"
# Single letters and lengths are left out: "B2 10 m" gives a pixel size.
NAME_UNIT = "|".join(UNITS[row][0] for row in (0, 1, 3, 5))  # nm, um, 1/cm and m/z
NAME_FORMS = (  # each gives a number and a unit: "450 nm", "m/z 27.02", "X450.2"
    rf"{NUMBER}[ _]*({NAME_UNIT})(?<!\dth)(?![a-z])",
    rf"(?=(?:m/z|mz)[ _=:]*{NUMBER})(m/z|mz)",
    rf"^x?{NUMBER}()$",
)


def unit_in(label: str) -> str:
    """Find the unit in a label such as "Wavelength (nm)"."""
    found = re.findall(rf"(?<![^\W\d_])(?:{ANY_UNIT})(?![^\W_])", label.lower())
    return found[-1] if found else ""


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


def normalized_axis(axis: SpectralAxis, bands: int, path: Path) -> SpectralAxis | None:
    """Convert wavelengths to nanometres, and drop a list that cannot be an axis."""
    values, widths, word = np.asarray(axis.values, float), axis.widths, axis.unit.strip()
    unstated = word.lower() in NO_UNIT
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
        word = "um" if values.max() < 100 else "nm"
    unit, factor = next(
        ((unit, factor) for form, unit, factor in UNITS if re.fullmatch(form, word.lower())),
        (word, 1.0),
    )
    if factor != 1:
        # Rounded, so that 1.001 um is 1001 nm and not a hair outside a range that ends there.
        values = (values * factor).round(9)
        widths = None if widths is None else (widths * factor).round(9)
    if unit == "nm" and not 20 < values.max() < 3e5:
        log.warning("%s: bands reach %g nm; set input.unit if that is wrong", path, values.max())
    return SpectralAxis(values, unit, widths)
