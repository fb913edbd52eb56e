"""Tables of numbers as people and spreadsheets save them: an axis, a peak list or a spectrum."""

import csv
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
from somrpm.io.readers.axis import ANY_UNIT, counts_bands, labeled_axis, unit_in
from somrpm.io.readers.envi_header import parse_header, stated_axis
from somrpm.io.readers.lazy_cube import make_cube
from somrpm.io.readers.sources import in_memory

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


def _comma_separates_columns(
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


def choose_delimiter(path: Path, lines: list[str], values_follow: bool) -> str:
    """Choose a delimiter that most lines contain. A space stands for any run of blanks."""
    numeric = [line.strip() for line in lines if re.search(r"\d\W*$|^\W*\d", line)]
    for mark in ";\t|":
        if 2 * sum(mark in line for line in numeric) > len(numeric):
            return mark
    numeric = [line for line in numeric if not re.search(r"[^\W\deE]{3}", line)] or numeric
    if numeric and all(re.fullmatch(r"[-+]?\d+(,\d+)?", line) for line in numeric):
        return "," if _comma_separates_columns(path, lines, numeric, values_follow) else " "
    spaced = sum(bool(re.search(r"\d +[-+]?\d", line)) and '"' not in line for line in numeric)
    return " " if 2 * spaced > len(numeric) or not any("," in line for line in numeric) else ","


def _may_separate_thousands(mark: str, words: list[str]) -> bool:
    grouped = rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+([^{mark}\d]\d*)?"
    return all(re.fullmatch(grouped, word) for word in words)


def column_numbers(path: Path, cells: list[str], delimiter: str) -> Array:
    """Read one column, whose cells all use the same decimal mark."""
    words = [match[1] for cell in cells if (match := NUMBER.fullmatch(cell))]
    marked = {mark: [word for word in words if mark in word] for mark in ".,"}
    grouping = [
        mark for mark, some in marked.items() if some and _may_separate_thousands(mark, some)
    ]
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
    delimiter = choose_delimiter(path, list(lines.values()), values_follow)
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
        Column(f"{label} {unit_in(cells[0])}", column_numbers(path, cells, delimiter))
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


def _labeled(columns: list[Column], pattern: re.Pattern[str]) -> Column | None:
    return next((column for column in columns if pattern.search(column.label)), None)


def _tabled_axis(path: Path) -> SpectralAxis:
    columns = _read_columns(path, values_follow=False)
    if len(columns[0].values) == 1:  # a short row
        columns = [Column(columns[0].label, np.concatenate([each.values for each in columns]))]
    columns = _without_numbering(columns)
    widths = _labeled(columns, WIDTH_LABEL) if len(columns) > 1 else None
    columns = [column for column in columns if column is not widths]
    centers = _labeled(columns, AXIS_LABEL)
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
            return column_numbers(path, [cells[at] for cells in body.values()], delimiter)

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
    positions = _labeled(columns, AXIS_LABEL) or columns[0]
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
