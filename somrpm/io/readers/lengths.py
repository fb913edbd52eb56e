"""The size of a pixel, from a number and a unit as a file spells them."""

import math
import re

from somrpm.io.readers.axis import UNITS

NANOMETERS = {spellings: factor for spellings, unit, factor in UNITS if unit == "nm"} | {
    r"km|kilo ?met(?:er|re)s?": 1e12,
    r"in|inch(?:es)?": 2.54e7,
    r"ft|f(?:oo|ee)t": 3.048e8,
    r"us_survey_f(?:oo|ee)t": 1.2e12 / 3937,
}


def meters(number: float | str, unit: str) -> float | None:
    """Return None unless it is a positive length."""
    try:
        length = float(number)
    except ValueError:
        return None
    for spellings, factor in NANOMETERS.items():
        if re.fullmatch(spellings, unit.strip("[]() ").lower()) and 0 < length < math.inf:
            return length * factor / 1e9
    return None
