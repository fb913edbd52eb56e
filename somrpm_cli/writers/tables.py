"""CSV that a spreadsheet shows as it is."""

import csv
import io
import re
from collections.abc import Iterable

import numpy as np

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def _cell(value: object) -> str:
    if isinstance(value, float | int | np.number):
        return str(value) if value == value else ""
    text = "" if value is None else str(value)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def csv_text(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """NaN and None give empty cells. Text that would pass for a formula gets a leading '."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()
