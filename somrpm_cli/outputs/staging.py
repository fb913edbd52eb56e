"""The one way to write: into a locked dot folder, from which finished files are renamed."""

import hashlib
import logging
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from somrpm._runtime.changes import note_read
from somrpm._runtime.files import REMEDIES, write_error, writing
from somrpm.errors import ConfigError, ResourceError
from somrpm.io.writers.rasters import ENVI_SUFFIXES
from somrpm_cli.outputs.lock import OutputLock
from somrpm_cli.signals import on_stop, uninterrupted

log = logging.getLogger(__name__)

FOREIGN_SIDECARS = (".aux.xml", ".ovr", ".msk", ".hdr")
PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5, 1) if sys.platform == "win32" else ()  # in seconds


def with_retries(change: Callable[..., object], *arguments: object) -> None:
    """Rename or delete a file. Windows refuses that while a virus scanner reads it."""
    for pause in PAUSES:
        with suppress(PermissionError):
            change(*arguments)
            return
        time.sleep(pause)
    change(*arguments)


def check_not_in_use(file: Path) -> None:
    """Refuse, before any changes, a file that Windows cannot replace: open or read-only."""
    if sys.platform != "win32" or not file.is_file():
        return
    if not os.access(file, os.W_OK):
        raise ResourceError(
            f"cannot replace {file}: it is read-only. Clear that mark, or choose another output."
        )
    try:
        with_retries(file.rename, file)
    except PermissionError as error:
        raise ResourceError(
            f"cannot replace {file}: another program has it open, or you may not change it. "
            "Close it there, or choose another output."
        ) from error


def _identity(path: Path) -> tuple[int, int | Path] | None:
    """Return what all names of one file share: its symbolic links, hard links and other cases."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino or path.resolve()  # some network drives give no number
    return None


def _discard(staging: Path) -> None:
    """Rename it first, so that a thread or a job that is still writing can add nothing."""
    with suppress(OSError):
        staging = staging.rename(staging.with_suffix(".old"))
    shutil.rmtree(staging, ignore_errors=True)


class Staging:
    """Holds the lock and the unfinished files of one job. `key` tells jobs in one folder apart."""

    def __init__(
        self, path: Path, folder: Path, key: str, inputs: Iterable[Path], names: Iterable[str]
    ) -> None:
        self.path = path
        self._folder = folder
        self._prefix = f".somrpm{key}"
        # A job that was suspended may lose its lease. It must then not write among the next one's.
        self._staging = folder / f"{self._prefix}.{secrets.token_hex(4)}.tmp"
        self._lock = OutputLock(folder / self._prefix)
        self._inputs = {_identity(file): file for file in inputs}
        for file in self._inputs.values():
            note_read(file)  # a later fingerprint must be of what was read
        self._inputs.pop(None, None)
        self._planned = tuple(names)
        self._made_folders: list[Path] = []
        self._on_exit = ExitStack()

    def __enter__(self) -> Self:
        with writing(self.path), ExitStack() as stack:
            for name in self._planned:
                self._check(name)
            stack.enter_context(on_stop(self._clear))
            stack.callback(self._clear)
            with uninterrupted():
                self._make_folder()
            if not self._lock.acquire():
                raise ResourceError(
                    f"another somrpm job is writing {self.path}. "
                    "Wait for it to end, or choose another output."
                )
            for ending in ("tmp", "old"):  # what a killed job left
                for left in list(self._folder.glob(f"{self._prefix}.*{ending}")):
                    _discard(left)
            self._staging.mkdir()
            with (self._staging / "probe").open("wb") as probe:
                probe.write(b"\0")
            with_retries((self._staging / "probe").unlink)
            self._on_exit = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ousted = not self._staging.exists()
        self._on_exit.close()
        if ousted and isinstance(error, Exception):
            raise ResourceError(
                f"another job or program has removed the unfinished files of {self.path}. "
                "Run this again, with an output of its own."
            ) from error
        if isinstance(error, OSError):
            staged = self._staging.name in str(error.filename)
            if staged or error.errno in REMEDIES:
                raise write_error(error.filename if staged else self.path, error) from error

    def _make_folder(self) -> None:
        for folder in reversed((self._folder, *self._folder.parents)):
            if not folder.is_dir():
                with suppress(FileExistsError):  # another job may be making it too
                    folder.mkdir()
                    self._made_folders.append(folder)
                if not folder.is_dir():
                    raise ResourceError(f"{folder} is not a folder. Choose another output.")

    def _clear(self) -> None:
        with uninterrupted():
            _discard(self._staging)
            self._lock.release()
            for folder in reversed(self._made_folders):
                with suppress(OSError):  # it stays if anything is in it
                    folder.rmdir()

    def _is_input(self, path: Path) -> bool:
        return _identity(path) in self._inputs

    def _is_inside(self, name: str) -> bool:
        parent = Path(os.path.realpath((self._folder / name).parent))
        return Path(name).name != ".." and parent.is_relative_to(os.path.realpath(self._folder))

    def _check(self, name: str) -> None:
        target = self._folder / name
        if self._is_input(target):
            raise ConfigError(
                f"the output {target} would replace the input {self._inputs[_identity(target)]}. "
                "Choose another output."
            )
        if not self._is_inside(name):
            raise ConfigError(
                f"the output {target} leads out of {self._folder}. "
                "Remove that link, or choose another output."
            )
        if target.exists() and not target.is_file():
            raise ResourceError(
                f"cannot write {target}: it is a folder or a device. Choose another output."
            )
        check_not_in_use(target)
        for parent in target.parents[: len(Path(name).parents) - 1]:
            if os.path.lexists(parent) and not (parent.is_dir() and os.access(parent, os.W_OK)):
                raise ResourceError(
                    f"cannot write {target}: {parent} is not a folder that you can write to. "
                    "Move it away, or choose another output."
                )
        if target.suffix.lower() == ".hdr":
            self._check_header(target)

    def _check_header(self, header: Path) -> None:
        """Refuse a header that a reader could take for that of an input: x.hdr beside x.img.hdr."""
        names = {file.name.casefold(): file for file in self._inputs.values()}
        for name, file in names.items():
            own_headers = {f"{name}.hdr", f"{Path(name).stem}.hdr"}
            if (
                header.name.casefold() in own_headers
                and not own_headers.isdisjoint(names)
                and _identity(file.parent) == _identity(header.parent)
            ):
                raise ConfigError(
                    f"the output {header} would pass for the header of the input {file}. "
                    "Choose another output."
                )

    def _stage(self, name: str) -> Path:
        with writing(self._folder / name):
            self._check(name)
            folder = self._staging
            for part in Path(name).parent.parts:
                folder /= part
                folder.mkdir(exist_ok=True)
        return self._staging / name

    def _staged_names(self) -> list[str]:
        """List all that was written, sidecars too, and check that each may go into place."""
        files = (file for file in self._staging.rglob("*") if file.is_file())
        names = sorted(file.relative_to(self._staging).as_posix() for file in files)
        for name in names:
            self._check(name)
        return names

    def _move(self, name: str) -> None:
        with_retries((self._staging / name).replace, self._folder / name)

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            with_retries((self._folder / name).unlink)

    def _warn_of_sidecars(self, name: str) -> None:
        """Warn of files that describe an earlier raster of this name.

        A GIS leaves these beside a raster, and trusts them. They are not ours to delete.
        """
        for suffix in FOREIGN_SIDECARS:
            sidecar = self._folder / (name + suffix)
            if os.path.lexists(sidecar):
                log.warning("%s describes an earlier %s; delete it", sidecar, Path(name).name)


def with_sidecars(name: str) -> list[str]:
    """List the files that make up one output. An ENVI header comes last."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    if suffix.lower() == ".imzml":
        return [name, f"{stem}.ibd"]
    return [name, f"{stem}.hdr"] if suffix.lower() in ENVI_SUFFIXES else [name]


def name_key(name: str) -> str:
    """Return a short stand-in for a file's name, which may be too long to add anything to."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


class OutputFile(Staging):
    """A context in which one file is replaced whole, or not at all."""

    def __init__(self, path: Path, inputs: Iterable[Path]) -> None:
        names = with_sidecars(path.name)
        super().__init__(path, path.parent, f"-{name_key(names[-1])}", inputs, names)

    def _check_header(self, header: Path) -> None:
        super()._check_header(header)
        for suffix in ("", *ENVI_SUFFIXES):
            owner = header.with_suffix(suffix)
            if suffix != self.path.suffix.lower() and owner.is_file() and header.exists():
                raise ConfigError(
                    f"the output {self.path} would replace {header}, the header of {owner}. "
                    "Choose another output."
                )

    def stage(self) -> Path:
        """Return where to write. Files written beside that path are committed with it."""
        return self._stage(self.path.name)

    def commit(self) -> None:
        with writing(self.path), uninterrupted():
            sidecars = [name for name in self._staged_names() if name != self.path.name]
            for name in sidecars:  # so that a crash cannot pair an old header with new data
                self._remove(name)
            for name in (self.path.name, *sidecars):
                self._move(name)
        self._warn_of_sidecars(self.path.name)
