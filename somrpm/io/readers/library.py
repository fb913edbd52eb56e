"""Spectral libraries: ENVI's .sli, and tables of named spectra."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from somrpm._runtime.files import read_text, reading
from somrpm._typing import Array
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.axis import (
    ANY_UNIT,
    counts_bands,
    from_names,
    labeled_axis,
    normalized_axis,
    unit_in,
)
from somrpm.io.readers.envi import read_envi_library
from somrpm.io.readers.envi_header import stated_axis
from somrpm.io.readers.formats import header_beside, is_binary
from somrpm.io.readers.text_tables import (
    AXIS_LABEL,
    HASH,
    NUMBER,
    SPACED,
    WIDTH_LABEL,
    Column,
    choose_delimiter,
    column_numbers,
)

NO_DATA = (-999, -9999, -32767, -32768)
NO_DATA_BEYOND = 1e30  # the USGS marks deleted bands with -1.23e34
MISSING = re.compile(r"|-+|n/?a|nan|null|none|[-+]?inf|#[A-Z/0]+[!?]?", re.IGNORECASE)
UNHEADED = re.compile(rf"{MISSING.pattern}|unnamed: \d+", re.IGNORECASE)  # the last is from pandas
BAND_LABEL = re.compile(r"(?:band|channel|index|id|no|nr|bbl)\b[ _.]*(?:no\.?|number)?|#", re.I)


@dataclass(frozen=True)
class SpectralLibrary:
    path: Path
    files: tuple[Path, ...]  # all that were read
    names: tuple[str, ...]  # one for each spectrum; spectra of one name are one material
    spectra: Array  # (spectra, bands), on any scale; NaN where there is no data
    axis: SpectralAxis | None


def read_library(path: Path | str) -> SpectralLibrary:
    """Read an ENVI library, named by either of its files, or a table."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"the library {path} is not a file. Give a .sli file or a table.")
    if path.suffix.lower() in (".sli", ".hdr") or (is_binary(path) and _has_own_header(path)):
        header, data, spectra = read_envi_library(path)
        files: tuple[Path, ...] = header.path, data
        names = list(header.names("spectra names") or [""] * len(spectra))
        axis = stated_axis(header, spectra.shape[1])
        if len(names) != len(spectra):
            raise header.invalid("spectra names", f"{len(spectra)} names, with no comma in any")
    elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet of spectra as CSV UTF-8.")
    else:
        files, (names, spectra, axis) = (path,), read_spectra(path)
    spectra[np.isin(spectra, NO_DATA) | (np.abs(spectra) > NO_DATA_BEYOND)] = np.nan
    if not np.nan_to_num(spectra).any():
        raise InputError(f"{path} holds no spectra. Give a library with at least one.")
    named = tuple(name or f"spectrum {number}" for number, name in enumerate(names, 1))
    axis = axis and normalized_axis(axis, spectra.shape[1], path)
    return SpectralLibrary(path, files, named, spectra, axis)


def _has_own_header(path: Path) -> bool:
    """Tell whether an ENVI header describes this file.

    The header beside a table belongs to the .sli of the same name.
    """
    return path.suffix.lower() not in (".csv", ".tsv", ".txt") and bool(header_beside(path))


def _named_rows(path: Path) -> tuple[list[list[str]], str]:
    """Split a table whose text must stay as it is into rows of one length."""
    text = read_text(path)
    if "\ufffd" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8).")
    lines = [line for line in text.split("\n") if re.search(r"\w", line)]
    delimiter = choose_delimiter(path, lines, values_follow=True)
    if delimiter == " ":
        text = "\n".join(" ".join(line.split()) for line in lines)
    with reading(path, csv.Error):
        cells = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [[" ".join(cell.split()) for cell in row] for row in cells]
    rows = [row for row in rows if any(row)]
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows], delimiter


def _plain(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").lstrip("'")
    return cell.replace(" ", "") if SPACED.fullmatch(cell) else cell


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(_plain(cell))) and not MISSING.fullmatch(cell)


def _with_gaps(path: Path, cells: list[str], delimiter: str, label: str) -> Array:
    present = np.array([_is_number(cell) for cell in cells])
    for cell in np.array(cells, object)[~present]:
        if not MISSING.fullmatch(cell):
            raise InputError(
                f"{path}: '{cell[:60]}' in '{label[:60]}' is no number. Correct it, or empty it."
            )
    values = np.full(len(cells), np.nan)
    values[present] = column_numbers(path, [_plain(c) for c in cells if _is_number(c)], delimiter)
    return values


def _names_axis(label: str) -> bool:
    """Tell "Wavelength (nm)" from a material such as "biomass" or "shortwave paint"."""
    starts = (AXIS_LABEL.match(word) for word in re.split(r"[ _]", label.lstrip("#% ")))
    return any(starts) or bool(
        re.fullmatch(rf"\W*(?:{ANY_UNIT}|position|\u03bb.*)\W*", label, re.I)
    )


def _row_of_positions(row: list[str]) -> bool:
    """Tell the heading of a table with a spectrum in each row: it ends in ordered numbers."""
    found = [
        re.fullmatch(r"(?:[a-z/]{1,10}[ _]?)?(\d[\d.,]*) ?\D{0,4}", _plain(c), re.I)
        for c in row
        if not UNHEADED.fullmatch(c)
    ]
    tail = [match for match in found[len(found) // 2 :] if match]
    if _is_number(row[0]) or len(found) < 4 or len(tail) < len(found) - len(found) // 2:
        return False
    texts = [match[0] for match in tail]
    return all(map(_is_number, texts)) or from_names(texts) is not None


def _band_columns(
    path: Path, heading: list[str], body: list[list[str]], named: list[int]
) -> list[int]:
    """Find the bands of a table with a spectrum in each row. The `named` columns hold no number."""
    unheaded = [bool(UNHEADED.fullmatch(cell)) for cell in heading]
    bands = [at for at, cell in enumerate(heading) if at and re.search(r"\d", cell)]
    bands = [
        at for at in bands if (at not in named and not unheaded[at]) or _is_number(heading[at])
    ]
    for at in sorted(set(range(1, len(heading))) - {*named, *bands}) if bands else ():
        cells = [row[at] for row in body]
        numbering = any(cells == [str(n + first) for n in range(len(body))] for first in (0, 1))
        beside = at in (bands[0] - 1, bands[-1] + 1) and unheaded[at] and not numbering
        if beside or bands[0] < at < bands[-1]:
            stated = f"is headed '{heading[at][:60]}'" if heading[at] else "has no heading"
            side = (
                f"after '{heading[at - 1][:60]}'"
                if at > bands[0]
                else f"before '{heading[at + 1][:60]}'"
            )
            raise InputError(
                f"{path}: the column of numbers {side} {stated}. Head it with its band's "
                "position, or remove it."
            )
    return bands


def _heading_and_body(path: Path, rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Leave out titles and footnotes, and turn a table with a spectrum in each row."""
    counts = [sum(map(_is_number, row)) for row in rows]
    filled = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 1]
    widest = max((sum(map(bool, row)) for row in rows), default=0)
    top = next((at for at in filled if 2 * sum(map(bool, rows[at])) > widest), 0)
    body = [row for at, row in enumerate(rows) if at > top and counts[at] and row != rows[top]]
    if not body:
        raise InputError(
            f"{path} holds no spectra. Give a table with a column of wavelengths and a column "
            "for each material, or an ENVI spectral library (.sli)."
        )
    body = [row for row in body if not re.fullmatch("total|sum", row[0], re.IGNORECASE)]
    used = [at for at in range(len(rows[0])) if any(row[at] for row in body) or rows[top][at]]
    heading, *body = ([row[at] for at in used] for row in (rows[top], *body))
    if _is_number(heading[0]):
        raise InputError(f"{path} names no materials. Head each spectrum with its name.")
    named = [at for at in range(len(used)) if not any(_is_number(row[at]) for row in body)]
    leads_with_axis = 0 not in named and (_names_axis(heading[0]) or not named)
    if leads_with_axis or not _row_of_positions(heading):
        return heading, [row for row in body if not re.match(HASH, row[0])]
    bands = _band_columns(path, heading, body, named)
    name = next((at for at in named if "name" in heading[at].lower()), (named or [0])[0])
    labels = [heading[at] for at in bands]
    axis = None if all(map(_is_number, labels)) else from_names(labels)
    places = [str(v) for v in axis.values] if axis else labels
    unit = (axis and axis.unit) or (unit_in(heading[0]) if _names_axis(heading[0]) else "")
    turned = [[place, *(row[at] for row in body)] for place, at in zip(places, bands, strict=True)]
    return [f"position {unit}", *(row[name] for row in body)], turned


def read_spectra(path: Path) -> tuple[list[str], Array, SpectralAxis | None]:
    """Read named spectra, in columns or in rows: names, (spectra, bands) and their axis."""
    rows, delimiter = _named_rows(path)
    heading, body = _heading_and_body(path, rows)
    # Columns of text, such as band names, hold no spectrum.
    columns = [
        Column(label, _with_gaps(path, list(cells), delimiter, label))
        for label, *cells in zip(heading, *body, strict=True)
        if 2 * sum(map(_is_number, cells)) > sum(not MISSING.fullmatch(cell) for cell in cells)
    ]
    numbering = [
        column for column in columns
        if BAND_LABEL.fullmatch(column.label) or (not column.label and counts_bands(column.values))
    ]  # fmt: skip
    columns = [column for column in columns if not any(column is each for each in numbering)]
    widths = next((c for c in columns if WIDTH_LABEL.match(c.label)), None)
    columns, axis = [column for column in columns if column is not widths], None

    def is_ordered(column: Column) -> bool:
        rising = np.mean(np.diff(column.values) > 0) if len(column.values) > 1 else 0
        return not 0.1 < rising < 0.9

    places = next((c for c in columns[:1] if _names_axis(c.label)), None)
    places = places or next((c for c in columns if _names_axis(c.label) and is_ordered(c)), None)
    if places is None and columns and not numbering and is_ordered(columns[0]):
        places = columns[0]
    if places is not None:
        if np.isnan(places.values).any():
            raise InputError(
                f"{path}: '{places.label[:60]}' lacks a number in one cell. Fill it in."
            )
        label = f"{places.label} {unit_in(body[0][heading.index(places.label)])}"
        axis = labeled_axis(places.values, label, widths.values if widths else None)
    columns = [column for column in columns if column is not places]
    spectra = np.array([column.values for column in columns]).reshape(len(columns), len(body))
    # A leading apostrophe is how spreadsheets, and our own tables, keep a formula as text.
    return [re.sub(r"^'(?=[=+\-@])", "", column.label) for column in columns], spectra, axis
