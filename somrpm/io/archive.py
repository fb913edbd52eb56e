"""Archives: plain arrays and one JSON text in an .npz file, read back with every shape checked."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from somrpm._runtime.changes import Watch
from somrpm._runtime.files import writing
from somrpm._typing import Array
from somrpm.errors import InputError, SomrpmError

FORMAT_VERSION = 2
DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, msgspec.DecodeError
MOST_BYTES = 1 << 34
MOST_EXPANSION = 50  # we store plainly, but a user may have compressed an archive again


def write_archive(path: Path, kind: str, description: Any, arrays: dict[str, Array]) -> None:
    """Write arrays and a JSON description as an .npz file.

    Equal contents give equal bytes: NumPy dates every member 1980.
    """
    texts = {"kind": kind.encode(), "description": msgspec.json.encode(description)}
    members: dict[str, Any] = {"format_version": FORMAT_VERSION, **texts, **arrays}
    with writing(path), path.open("wb") as file:
        np.savez(file, **members)


class Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._file.namelist()

    @property
    def kind(self) -> str:
        return self.array("kind", (), "S").item().decode()

    def description[T](self, schema: type[T]) -> T:
        return msgspec.json.decode(self.array("description", (), "S").item(), type=schema)

    def array(
        self, name: str, shape: tuple[int | None, ...], kinds: str = "f", finite: bool = True
    ) -> Array:
        """Read one member. None in `shape` takes any length."""
        if name not in self:
            raise ValueError(f"it lacks {name}")
        member = self._file.getinfo(f"{name}.npy")
        with self._file.open(member) as stream:
            np.lib.format.read_magic(stream)
            found, _, dtype = np.lib.format.read_array_header_1_0(stream)
            fits = len(found) == len(shape) and all(
                w in (None, f) for w, f in zip(shape, found, strict=True)
            )
            if (
                not fits
                or dtype.kind not in kinds
                or math.prod(found) * dtype.itemsize > member.file_size
            ):
                raise ValueError(f"{name} has the wrong shape or type")
            stream.seek(0)
            array = np.lib.format.read_array(stream, allow_pickle=False)
        if finite and dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        return array

    def optional(self, name: str, shape: tuple[int | None, ...]) -> Array | None:
        return self.array(name, shape) if name in self else None


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        with Watch([path]).guard(), zipfile.ZipFile(path) as file:
            archive = Archive(file)
            if "format_version" not in archive:
                raise InputError(f"{path} is not a somrpm model. Train one first.")
            size = sum(member.file_size for member in file.infolist())
            if size > min(MOST_BYTES, (1 << 26) + MOST_EXPANSION * path.stat().st_size):
                raise ValueError(f"it claims to hold {size / 2**30:,.1f} GiB")
            if (version := archive.array("format_version", (), "iu").item()) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, from a newer somrpm; this one reads up "
                    f"to version {FORMAT_VERSION}. Upgrade somrpm."
                )
            yield archive
    except SomrpmError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is not a somrpm model, or is truncated or damaged ({error}). "
            "Copy it again, or train a new one."
        ) from error
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror or error}.") from error


def is_archive(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile):
        if path.is_file():  # opening a pipe would wait
            with zipfile.ZipFile(path) as file:
                return "format_version" in Archive(file) and "description" in Archive(file)
    return False
