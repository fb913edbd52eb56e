"""Clear errors for files that cannot be read or written, and reading a user's text."""

import errno
import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from somrpm._runtime.changes import note_read
from somrpm.errors import InputError, ResourceError, SomrpmError

IN_MEMORY = Path("the array")  # the path of a cube that has no file
MOST_BANDS = 10_000_000
MOST_PIXELS = 10_000_000_000
MOST_EXPANSION = 10_000
ALWAYS_DECODED = 1 << 30


def damaged(path: Path, detail: object) -> InputError:
    return InputError(f"{path} is truncated or damaged ({detail}). Copy or export it again.")


@contextmanager
def reading(path: Path, *more: type[Exception]) -> Iterator[None]:
    """Turn what a library raises about a bad file into one plain message."""
    kinds: tuple[type[Exception], ...]
    kinds = (OSError, EOFError, ValueError, struct.error, zlib.error, *more)
    note_read(path)
    try:
        yield
    except SomrpmError:
        raise
    except kinds as error:
        number = error.errno if isinstance(error, OSError) else None
        if number in (errno.ENOMEM, errno.EMFILE):
            raise ResourceError(
                f"cannot read {path}: {error}. Raise the job's limit (see ulimit -a)."
            ) from error
        if isinstance(error, OSError) and number and error.filename:
            raise InputError(
                f"cannot read {path}: {error.strerror}. Check the path and its permissions."
            ) from error
        raise damaged(path, error.__cause__ or error) from error


def check_length(path: Path, needed: int) -> None:
    with reading(path):
        size = path.stat().st_size
    if size < needed:
        raise damaged(path, f"it has {size:,} bytes, and its header needs {needed:,}")


def check_expansion(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse a small file that claims to decode into a vast array."""
    if path is IN_MEMORY:
        return
    with reading(path):
        size = path.stat().st_size
    decoded = math.prod(shape) * dtype.itemsize
    if decoded > max(ALWAYS_DECODED, MOST_EXPANSION * size):
        raise damaged(
            path,
            f"its {size:,} bytes claim to hold {decoded:,}, over {MOST_EXPANSION:,} times more",
        )


def check_type(path: Path, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif":
        kind = "complex numbers" if dtype.kind == "c" else f"values of type {dtype}"
        raise InputError(f"{path} holds {kind}. Export it as real numbers.")


def check_extent(path: Path, pixels: int, bands: int, dtype: np.dtype[Any]) -> None:
    check_type(path, dtype)
    if not (0 < pixels <= MOST_PIXELS and 0 < bands <= MOST_BANDS):
        raise InputError(
            f"{path} declares {pixels:,} pixels and {bands:,} bands; the limits are 1 to "
            f"{MOST_PIXELS:,} pixels and 1 to {MOST_BANDS:,} bands. Check how it was exported."
        )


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


REMEDIES = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some of your quota, or write to another disk.",
    errno.EFBIG: "Raise the limit on file size (ulimit -f), or write to another disk.",
}
STAGING_PART = re.compile(r"\.somrpm[-.\w]*\.tmp[/\\]")


def write_error(path: Path | str, error: OSError) -> ResourceError:
    remedy = REMEDIES.get(error.errno or 0, "Choose a place that you can write to.")
    final = STAGING_PART.sub("", str(path))
    return ResourceError(f"cannot write {final}: {error.strerror or error}. {remedy}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that names the file as the user knows it."""
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from error
