"""What the names and attributes of an array's dimensions say about its axes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from somrpm._typing import Array

Attributes = Mapping[str, Any]  # by name in lower case

AXIS_NAME = re.compile(
    r"(?:(?:cent(?:er|re|ral)|band)_?)?"
    r"(?:wave_?(?:length|number)s?|wave|wls?|wvls?|lambda|m_?zs?|mz_?(?:values|axis)|mass(?:es)?"
    r"|raman_?shifts?|energy(?:_?loss)?|energies)"
    r"(?:_[^_]{1,4})?"
)
# A role is the letter of an axis, or t for time.
NAMES = {
    "b": rf".*(band|wave|wvl|channel|spectr|mass|energy).*|c|m/z|raman.*|{AXIS_NAME.pattern}",
    "x": r"(n_?|number_of_)?(x(dim|c)?|col(umn)?s?|samples?|r?lon(gitude)?)|easting|width|"
    r"(a?cross_?track|pixels_per_line|west_east)",
    "y": r"(n_?|number_of_)?(y(dim|c)?|rows?|(scan)?lines?|r?lat(itude)?)|northing|"
    r"(down|along)_?track|south_north",
    "z": r"z|depth|slices?|lev(el)?s?",
    "t": r"t|(.*_)?(time|date)s?|years?|months?|days?",
}
STANDARD_NAMES = {
    "b": r".*radiation_(wavelength|wavenumber|frequency)|sensor_band_identifier",
    "x": r"(grid_)?longitude|projection_x(_angular)?_coordinate",
    "y": r"(grid_)?latitude|projection_y(_angular)?_coordinate",
    "t": r"time",
}
UNITS = {"x": r"degrees?_?e(ast)?", "y": r"degrees?_?n(orth)?", "t": r"\w+ since .*"}


def first_text(values: Any) -> str:
    first = np.ravel(values)[0]
    return (first.decode(errors="replace") if isinstance(first, bytes) else str(first)).strip()


def text(attributes: Attributes, *keys: str) -> str:
    """Return the first of these attributes that is there."""
    stated = (attributes[key] for key in keys if key in attributes)
    return next((first_text(values) for values in stated if np.size(values)), "")


def numbers(attributes: Attributes, *keys: str) -> Array | None:
    for key in keys:
        try:
            values = np.ravel(attributes[key])
            if values.size:
                return values if values.dtype.kind in "uif" else values.astype(float)
        except KeyError, ValueError, TypeError:
            continue
    return None


def _matching(patterns: dict[str, str], word: str) -> str:
    return next((role for role, form in patterns.items() if re.fullmatch(form, word.lower())), "")


def role_of(name: str, attributes: Attributes) -> str:
    """Return the role of a dimension or a coordinate, or "" if nothing shows it."""
    named, axis = _matching(NAMES, name), text(attributes, "axis").lower()
    return (
        _matching(STANDARD_NAMES, text(attributes, "standard_name"))
        or _matching(UNITS, text(attributes, "units"))
        or (axis if axis in NAMES and named != "b" else named)  # CF has no letter for bands
    )


def named_axes(roles: Sequence[str], slices_first: bool = True) -> str:
    """Give each of two to four dimensions its axis. Dates are bands, or slices beside bands."""
    named = {role: place for place, role in enumerate(roles) if role}
    unnamed = [place for place in range(len(roles)) if place not in named.values()]
    places = {role: named[role] for role in "yx" if role in named}
    spare = unnamed if len(unnamed) + len(places) > 2 else []

    def take(letter: str, *choices: int | None) -> None:
        places[letter] = next(at for at in choices if at is not None and at not in places.values())

    if len(roles) > 2:
        take("b", named.get("b"), *spare[::-1], named.get("t"), named.get("z"))
    if len(roles) > 3:
        take("z", named.get("z"), named.get("t"), *(unnamed if slices_first else unnamed[::-1]))
    for letter in "yx":
        if letter not in places:
            take(letter, *range(len(roles)))
    return "".join(sorted(places, key=places.__getitem__))


def is_settled(roles: Sequence[str]) -> bool:
    """Tell whether the roles show for certain which dimension holds the bands."""
    return "b" in roles or {"y", "x"} <= set(roles)
