"""The one place where users' text is decoded."""

from pathlib import Path

from somrpm_cli.errors import InputError
from somrpm_cli.readers.faults import reading

MOST_CHARACTERS = 1 << 26


def read_text(path: Path) -> str:
    """Decode a user's file, with every kind of line end turned into a newline."""
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MOST_CHARACTERS + 1)
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{path} is over {MOST_CHARACTERS >> 20} MiB: is it the text file meant?")
    text = text.rstrip("\0\x1a")  # padding, and the end-of-file mark of DOS tools
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text (UTF-16, perhaps). Save it as UTF-8.")
    return text
