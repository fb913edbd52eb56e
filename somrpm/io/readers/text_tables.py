"""Tables of numbers as people and spreadsheets save them: a spectral axis, or spectra."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from somrpm._runtime.files import read_text, reading
from somrpm._typing import Array
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.axis import ANY_UNIT, counts_bands, from_names, labeled_axis, unit_in
from somrpm.io.readers.envi_header import parse_header, stated_axis
from somrpm.io.readers.sources import in_memory, make_cube

NUMBER = re.compile(rf"([-+]?[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan)\s*({ANY_UNIT})?", re.IGNORECASE)
AXIS_LABEL = re.compile(
    r"wave|wellenl|lambda|\bwv?l\b|m/?z|mass|cent(?:er|re)|shift|raman|energ", re.IGNORECASE
)
MASS_LABEL = re.compile(
    r"#? ?(?:\w+[ _])?(?:m[/_.]?z|mass(?:es)?)(?![a-z]|.*(?:err|ppm))", re.IGNORECASE
)
ENVI_LIST = re.compile(r"wavelengths?\s*=\s*\{", re.IGNORECASE)
WIDTH_LABEL = re.compile(r"fwhm|width", re.IGNORECASE)
SPACED = re.compile(r"[-+]?\d{1,3}(?: \d{3})+(?:[.,]\d*)?")  # 1 025,5
HASH = r"#(?!N/A|[A-Z/0]+[!?])"  # begins a comment, unless a spreadsheet's error such as #DIV/0!
MISSING = re.compile(r"|-+|n/?a|nan|null|none|[-+]?inf|#[A-Z/0]+[!?]?", re.IGNORECASE)
UNHEADED = re.compile(rf"{MISSING.pattern}|unnamed: \d+", re.IGNORECASE)  # the last is from pandas
BAND_LABEL = re.compile(r"(?:band|channel|index|id|no|nr|bbl)\b[ _.]*(?:no\.?|number)?|#", re.I)
PLAIN = str.maketrans("[]{}\u2212", "    -")

Places = tuple[int, ...]  # of the cells in a line that hold numbers


@dataclass(frozen=True)
class Column:
    label: str
    values: Array


def _ambiguous(path: Path, cell: str) -> InputError:
    return InputError(
        f"{path}: '{cell}' can be read in more than one way. Write numbers with a decimal point "
        "and no thousands separator, and give each column a heading."
    )


def _comma_parts_columns(
    path: Path, lines: list[str], numeric: list[str], values_follow: bool
) -> bool:
    """Tell two columns of whole numbers from one with decimal commas."""
    if not all("," in line for line in numeric):
        return False
    if first := [line.strip() for line in lines].index(numeric[0]):
        return "," in lines[first - 1]  # the heading
    if values_follow and len(numeric) > 4:  # then the first column would be a rising axis
        return bool((np.diff([float(line.split(",")[0]) for line in numeric]) > 0).all())
    raise _ambiguous(path, numeric[0])


def _delimiter(path: Path, lines: list[str], values_follow: bool) -> str:
    """Choose a delimiter that most lines contain. A space stands for any run of blanks."""
    numeric = [line.strip() for line in lines if re.search(r"\d\W*$|^\W*\d", line)]
    for mark in ";\t|":
        if 2 * sum(mark in line for line in numeric) > len(numeric):
            return mark
    numeric = [line for line in numeric if not re.search(r"[^\W\deE]{3}", line)] or numeric
    if numeric and all(re.fullmatch(r"[-+]?\d+(,\d+)?", line) for line in numeric):
        return "," if _comma_parts_columns(path, lines, numeric, values_follow) else " "
    spaced = sum(bool(re.search(r"\d +[-+]?\d", line)) and '"' not in line for line in numeric)
    return " " if 2 * spaced > len(numeric) or not any("," in line for line in numeric) else ","


def _may_part_thousands(mark: str, words: list[str]) -> bool:
    grouped = rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+([^{mark}\d]\d*)?"
    return all(re.fullmatch(grouped, word) for word in words)


def _numbers(path: Path, cells: list[str], delimiter: str) -> Array:
    """Read one column, whose cells all use the same decimal mark."""
    words = [match[1] for cell in cells if (match := NUMBER.fullmatch(cell))]
    marked = {mark: [word for word in words if mark in word] for mark in ".,"}
    grouping = [mark for mark, some in marked.items() if some and _may_part_thousands(mark, some)]
    if all(marked.values()):
        if len(grouping) != 1:
            raise _ambiguous(path, marked[","][0])
        words = [word.replace(grouping[0], "") for word in words]
    elif grouping:
        # In "950, 1,025" the mark may separate thousands, but not in "400.125, 410".
        some = marked[grouping[0]]
        plain = [abs(float(word)) for word in words if grouping[0] not in word]
        largest = max(abs(float(word.split(grouping[0])[0])) + 1 for word in some)
        if max(plain, default=0) > 5 * largest or (grouping == [","] and delimiter == ","):
            raise _ambiguous(path, some[0])
    try:
        return np.array([word.replace(",", ".") for word in words], float)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Write one plain number in each cell.") from None


def _rows(path: Path, values_follow: bool) -> tuple[dict[int, list[str]], str]:
    """Split the lines that hold anything into cells, by line number."""
    text = unicodedata.normalize("NFKC", read_text(path)).translate(PLAIN)
    lines = {
        number: re.sub(rf"(?<=\S)\s*{HASH}.*", "", line)
        for number, line in enumerate(text.split("\n"), 1)
        if re.search(r"\w", line)
    }
    delimiter = _delimiter(path, list(lines.values()), values_follow)
    rows = {}
    with reading(path, csv.Error):
        for number, line in lines.items():
            line = " ".join(line.split()) if delimiter == " " else line
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            cells = [cell.strip(" \t'").rstrip(",;") for cell in cells]
            rows[number] = [c.replace(" ", "") if SPACED.fullmatch(c) else c for c in cells]
    return rows, delimiter


def _body(path: Path, rows: dict[int, list[str]], delimiter: str) -> tuple[list[int], Places]:
    """Find the lines of the table between any titles and footnotes, and their numeric cells."""
    places = {
        number: tuple(at for at, cell in enumerate(cells) if NUMBER.fullmatch(cell))
        for number, cells in rows.items()
        if not re.match(f"{HASH}|%|//", cells[0])
    }
    weights = Counter[Places]()
    for found in places.values():
        weights[found] += len(found)
    if not any(weights.values()):
        raise InputError(f"{path} holds no numbers. Give one value a line.")
    usual = weights.most_common(1)[0][0]
    body = [number for number, found in places.items() if found == usual]
    for number, found in places.items():
        # Just outside the table, a line with some of its numbers is a damaged row, not a title.
        spoilt = (
            number in (body[0] - 1, body[-1] + 1)
            and set() < set(found) < set(usual)
            and len(rows[number]) == len(rows[body[0]])
            and not AXIS_LABEL.search(" ".join(rows[number]))
        )
        if spoilt or (found != usual and body[0] < number < body[-1]):
            raise InputError(
                f"{path}, line {number}: '{delimiter.join(rows[number])[:60]}' does not have the "
                f"{len(usual)} number(s) of the other lines. Correct or remove it."
            )
    return body, usual


def _read_columns(path: Path, values_follow: bool) -> list[Column]:
    """Transpose a wide table. `values_follow` says that a spectrum is sought, and not an axis."""
    rows, delimiter = _rows(path, values_follow)
    body, usual = _body(path, rows, delimiter)
    if len(usual) > max(3, len(body)):
        tables = [(" ".join(rows[n][: usual[0]]), [rows[n][at] for at in usual]) for n in body]
    else:
        heading = [cells for number, cells in rows.items() if number < body[0]][-2:]
        tables = [
            (_label(heading, rows[body[0]], at, usual), [rows[n][at] for n in body]) for at in usual
        ]
    return [
        Column(f"{label} {unit_in(cells[0])}", _numbers(path, cells, delimiter))
        for label, cells in tables
    ]


def _label(heading: list[list[str]], first: list[str], at: int, numeric: Places) -> str:
    """Join what stands above a column, and any unit in the cell beside it."""
    words = []
    for cells in heading:
        cells = [cell for cell in cells if cell not in ("#", "%")]
        # A space also splits "Wavelength (nm)".
        joined = "\n".join(cells).replace("\n(", " (").split("\n")
        if len(numeric) == 1:
            words += cells
        elif len(joined) == len(first):
            words.append(joined[at])
    if at + 1 < len(first) and at + 1 not in numeric:
        words.append(unit_in(first[at + 1]))
    return " ".join(words)


def _without_numbering(columns: list[Column]) -> list[Column]:
    return [column for column in columns if not counts_bands(column.values)] or columns[-1:]


def _labelled(columns: list[Column], pattern: re.Pattern[str]) -> Column | None:
    return next((column for column in columns if pattern.search(column.label)), None)


def _tabled_axis(path: Path) -> SpectralAxis:
    columns = _read_columns(path, values_follow=False)
    if len(columns[0].values) == 1:  # a short row
        columns = [Column(columns[0].label, np.concatenate([each.values for each in columns]))]
    columns = _without_numbering(columns)
    widths = _labelled(columns, WIDTH_LABEL) if len(columns) > 1 else None
    columns = [column for column in columns if column is not widths]
    centers = _labelled(columns, AXIS_LABEL)
    if centers is None and len(columns) > 1 and np.diff(columns[0].values).min() == 1:
        raise InputError(f"{path} has several columns. Head the one to use with 'wavelength'.")
    centers = centers or columns[0]
    return labeled_axis(centers.values, centers.label, widths.values if widths else None)


def read_axis(path: Path, bands: int) -> SpectralAxis:
    """Read a table, or take the wavelengths from another cube's ENVI header."""
    text = read_text(path)
    axis = stated_axis(parse_header(text, path), bands) if ENVI_LIST.search(text) else None
    axis = axis or _tabled_axis(path)
    if len(axis.values) != bands:
        raise InputError(
            f"{path} lists {len(axis.values)} positions, but the cube has {bands} bands. "
            "Give one for each band, in the cube's order."
        )
    return axis


def read_masses(path: Path) -> tuple[Array, Array | None]:
    """Read a list of peaks: rising m/z, and the widths if a column is headed just "width".

    Only those columns must hold numbers, as lists have names and gaps in the others.
    """
    rows, delimiter = _rows(path, values_follow=False)
    top = next((n for n, cells in rows.items() if any(map(MASS_LABEL.match, cells))), None)
    if top is None or delimiter == " ":
        masses, widths = _tabled_axis(path).values, None
    else:
        heading = [cell.lower() for cell in rows[top]]
        at = next(at for at, cell in enumerate(heading) if MASS_LABEL.match(cell))
        body = {
            number: cells + [""] * len(heading)
            for number, cells in rows.items()
            if number > top and len(cells) > at and cells[at] and not re.match(HASH, cells[0])
        }

        def column(at: int) -> Array:
            for number, cells in body.items():
                if not NUMBER.fullmatch(cells[at]):
                    raise InputError(
                        f"{path}, line {number}: '{cells[at][:60]}' is no number. Correct it."
                    )
            return _numbers(path, [cells[at] for cells in body.values()], delimiter)

        masses, widths = column(at), column(heading.index("width")) if "width" in heading else None
    if not (
        len(masses) and all(((v > 0) & (v < 1e9)).all() for v in (masses, widths) if v is not None)
    ):
        raise InputError(f"{path} must list masses, and any widths, above zero. Correct it.")
    masses, first = np.unique(masses, return_index=True)
    return masses, None if widths is None else widths[first]


def read_spectrum(path: Path) -> Cube:
    """Read a cube of one pixel from values, alone or after their wavelengths."""
    columns = _without_numbering(_read_columns(path, values_follow=True))
    positions = _labelled(columns, AXIS_LABEL) or columns[0]
    # A single column holds the values, unless its heading and its order suggest an axis.
    ordered = len(np.unique(np.sign(np.diff(positions.values)))) == 1
    if len(columns) > 1 or (ordered and AXIS_LABEL.search(positions.label)):
        columns = [column for column in columns if column is not positions]
        axis = labeled_axis(positions.values, positions.label)
    else:
        axis = None
    if len(columns) != 1:
        raise InputError(
            f"{path} has {len(columns)} columns of values. Give one, with or without wavelengths."
        )
    return make_cube(path, "text", in_memory(columns[0].values[None, None]), "yxb", axis=axis)


def _named_rows(path: Path) -> tuple[list[list[str]], str]:
    """Split a table whose text must stay as it is into rows of one length."""
    text = read_text(path)
    if "\ufffd" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8).")
    lines = [line for line in text.split("\n") if re.search(r"\w", line)]
    delimiter = _delimiter(path, lines, values_follow=True)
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
    values[present] = _numbers(path, [_plain(c) for c in cells if _is_number(c)], delimiter)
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
