"""The text of an ENVI header, as vendors' programs and people write it.

spectral's parser fails on a byte order mark and on Latin-1, and GDAL's stops at a long line.
"""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from somrpm._runtime.files import read_text
from somrpm._typing import Array
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.axis import from_names
from somrpm.io.readers.formats import is_binary

log = logging.getLogger(__name__)

COMMENT_LINE = re.compile(r"^[^\S\n]*;.*", re.MULTILINE)
# A value is in braces, or in the brackets of a list that NumPy printed, or on one line.
ENTRY = re.compile(r"^([^=\n]*)=(?:\s*(\{)|([^=\n\[]*\[[^=\[\]]*\].*|.*))", re.MULTILINE)
BLANK = ("", "none", "null", "n/a")
LIST_MARKS = str.maketrans("[]()'\"\u2212", "      -")  # scripts write lists as Python prints them
NUMPY_WORDS = re.compile(r"\b(?:(?:np|numpy)\.\w+|array)(?=\()|\b(?:shape|dtype)=.*", re.DOTALL)
BRACE = re.compile(r"[{}]")


@dataclass(frozen=True)
class Header:
    """Keys are in lower case. Values are without their braces, and blank ones are left out."""

    path: Path
    entries: dict[str, str]

    def invalid(self, key: str, wanted: str) -> InputError:
        found = f"is '{self.entries[key][:60]}'" if key in self.entries else "is missing"
        return InputError(f"{self.path}: '{key}' {found}. Set it to {wanted}.")

    def word(self, key: str) -> str:
        """Return a single value, less any quotes and any comment after it."""
        return self.entries.get(key, "").split(";")[0].strip().strip("\"'")

    def number(self, key: str) -> float | None:
        word = self.word(key).replace("\u2212", "-")
        try:
            # A comma before exactly three digits may be for thousands or decimals, so it fails.
            return float(re.sub(r",(?!\d{3}$)", ".", word)) if word else None
        except ValueError:
            raise self.invalid(key, "a plain number, with a decimal point") from None

    def integer(self, key: str, least: int, default: int | None = None) -> int:
        value = self.number(key)
        if value is None and default is not None:
            return default
        if value is None or not value.is_integer() or value < least:
            raise self.invalid(key, f"a whole number, {least} or more")
        return int(value)

    def names(self, key: str) -> tuple[str, ...] | None:
        if key not in self.entries:
            return None
        items = self.entries[key].removesuffix(",").split(",")
        return tuple(" ".join(item.split()) for item in items)

    def numbers(self, key: str, expected: int | None = None) -> Array | None:
        if key not in self.entries:
            return None
        text = NUMPY_WORDS.sub("", self.entries[key]).translate(LIST_MARKS)
        items = re.findall(r"[^\s,;]+", text)
        spaced = [item.strip(",") for item in re.findall(r"[^\s;]*[^\s,;][^\s;]*", text)]
        if len(items) != expected and len(spaced) == expected:  # written with decimal commas
            items = [item.replace(",", ".") for item in spaced]
        try:
            return np.array(items, float)
        except ValueError as error:
            raise InputError(
                f"{self.path}: '{key}' is not a list of numbers ({error}). Correct the header."
            ) from None


def stated_axis(header: Header, bands: int) -> SpectralAxis | None:
    """Return the header's spectral axis. A bad list is ignored, with a warning."""

    def listed(key: str) -> Array | None:
        try:
            return header.numbers(key, bands)
        except InputError:
            log.warning("%s: ignoring '%s', which is not a list of numbers", header.path, key)
            return None

    key = "wavelength" if "wavelength" in header.entries else "wavelengths"
    if (with_units := from_names(header.names(key))) and with_units.unit:
        return replace(with_units, widths=listed("fwhm"))
    values, unit = listed(key), header.word("wavelength units") or header.word("wavelength unit")
    return None if values is None else SpectralAxis(values, unit, listed("fwhm"))


def _closing_brace(text: str, position: int) -> int | None:
    depth = 1
    for brace in BRACE.finditer(text, position):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return None


def _without_comment(line: re.Match[str]) -> str:
    """Return what stays of a comment: the brace that closes a list, if it ends with one."""
    return "}" if line[0].count("}") > line[0].count("{") else ""


def parse_header(text: str, path: Path) -> Header:
    text, position = COMMENT_LINE.sub(_without_comment, text), 0
    entries: dict[str, str] = {}
    while entry := ENTRY.search(text, position):
        key = " ".join(entry[1].replace("_", " ").lower().split())
        value, position = entry[3], entry.end()
        if entry[2]:
            if (end := _closing_brace(text, position)) is None:
                raise InputError(
                    f"{path}: the braces of '{key}' never close, so the header may be truncated. "
                    "Add the '}', or copy it again."
                )
            value, position = text[position:end], end + 1
        if (value := value.strip()).lower() not in BLANK:
            if entries.get(key, value) != value:
                log.warning("%s gives '%s' twice; using the last", path, key)
            entries[key] = value
    return Header(path, entries)


def read_header(path: Path) -> Header:
    if is_binary(path):
        raise InputError(
            f"{path} is a binary header, in a format that somrpm does not read. "
            "Export the cube as ENVI or TIFF."
        )
    header = parse_header(read_text(path), path)
    if header.entries.keys() & {"samples", "lines", "bands"}:
        return header
    raise InputError(
        f"{path} is not an ENVI header: it gives no 'samples =', 'lines =' or 'bands ='. "
        "Export the cube as ENVI or GeoTIFF."
    )
