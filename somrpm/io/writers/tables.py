"""CSV that a spreadsheet shows as it is."""

import csv
import io
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from somrpm._runtime.files import writing

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)

Row = Iterable[object]


def _cells(value: object) -> list[str]:
    if isinstance(value, np.ndarray):
        return ("%.9g," * len(value) % tuple(value.tolist())).replace("nan", "").split(",")[:-1]
    if isinstance(value, float | int | np.number):
        return [str(value) if value == value else ""]
    text = "" if value is None else str(value)
    return [f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text]


def _write(file: IO[str], header: Row, rows: Iterable[Row]) -> None:
    writer = csv.writer(file)
    for row in chain([header], rows):
        writer.writerow(list(chain.from_iterable(map(_cells, row))))


def csv_text(header: Row, rows: Iterable[Row]) -> str:
    """Return a table as CSV.

    NaN and None give empty cells. Text that would pass for a formula gets a leading '.

    An array within a row gives a cell for each value, of nine digits.
    """
    text = io.StringIO()
    _write(text, header, rows)
    return text.getvalue()


def write_csv(path: Path, header: Row, rows: Iterable[Row]) -> None:
    """Write what `csv_text` gives to a staged path, without holding it."""
    with writing(path), path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        _write(file, header, rows)
