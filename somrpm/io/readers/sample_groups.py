"""The table that says which group each sample belongs to, as spreadsheets save it."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from somrpm._runtime.files import read_text
from somrpm.errors import InputError

COLUMNS = ("sample", "group")


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _loosely(group: str) -> str:
    return unicodedata.normalize("NFKC", group).casefold().rstrip(".")


def _pairs(path: Path) -> list[tuple[int, str, str]]:
    """Return the line, sample and group of each row below the headings."""
    text = read_text(path)
    if "\ufffd" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                headings = [_plain(cell).lower() for cell in row]
                if set(COLUMNS) <= set(headings):
                    sample, group = map(headings.index, COLUMNS)
                    rows = ((reader.line_num, cells + [""] * len(row)) for cells in reader)
                    return [(n, _plain(cells[sample]), _plain(cells[group])) for n, cells in rows]
        except csv.Error as error:
            raise InputError(f"{path} is not a table: {error}. Save it as CSV.") from None
    raise InputError(f"{path} has no columns headed `sample` and `group`. Add those headings.")


def read_groups(path: Path, samples: Sequence[str]) -> dict[str, list[int]]:
    """Return each group's samples, by their places in `samples`. Groups keep the file's order."""
    # Our own tables put a ' before a name that a spreadsheet would take for a formula.
    places = {mark + _plain(name): at for mark in ("'", "") for at, name in enumerate(samples)}
    group_of: dict[int, str] = {}
    spellings: dict[str, str] = {}
    unknown = []
    for line, sample, group in _pairs(path):
        if not (sample or group) or (sample.lower(), group.lower()) == COLUMNS:
            continue
        if (at := places.get(sample.rstrip("/\\"))) is None:
            unknown.append(f"'{sample}' (line {line})")
        elif not group:
            raise InputError(f"{path}, line {line}: '{sample}' has no group. Give it one.")
        elif (first := spellings.setdefault(_loosely(group), group)) != group:
            raise InputError(
                f"{path}, line {line}: is '{group}' the group '{first}'? Spell it one way, or "
                "give it a name of its own."
            )
        elif group_of.setdefault(at, group) != group:
            raise InputError(
                f"{path}, line {line}: '{sample}' is in both '{group_of[at]}' and '{group}'. "
                "Give it one group."
            )
    missing = [f"'{name}'" for at, name in enumerate(samples) if at not in group_of]
    problems = [
        f"{problem} {', '.join(names)}"
        for problem, names in (("names no run in", unknown), ("lacks the samples", missing))
        if names
    ]
    if problems:
        raise InputError(
            f"{path} {', and '.join(problems)}. Give one row to each run, with its folder's name. "
            "In a spreadsheet, a name such as 001 needs a column formatted as text."
        )
    if len(spellings) < 2:
        raise InputError(f"{path} has only one group. Put the samples into two or more.")
    return {
        group: sorted(at for at, own in group_of.items() if own == group)
        for group in spellings.values()
    }
