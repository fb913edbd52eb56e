"""A single output file, with its header if it has one."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from somrpm_cli.errors import ConfigError
from somrpm_cli.stopping import uninterrupted
from somrpm_cli.writers.staging import ENVI_SUFFIXES, Staging, writing


def with_sidecars(name: str) -> list[str]:
    """List the files that make up one output. An ENVI header comes last."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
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
            for name in sidecars:  # no header is better than another file's
                (self._folder / name).unlink(missing_ok=True)
            for name in (self.path.name, *sidecars):
                self._move(name)
        self._warn_of_sidecars(self.path.name)
