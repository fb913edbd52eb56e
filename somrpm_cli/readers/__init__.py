"""Open any file that users bring as a lazy Cube. A format's libraries load only for that format."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from somrpm_cli.config.schema import InputConfig
from somrpm_cli.cube import Cube, SpectralAxis
from somrpm_cli.readers.request import Request
from somrpm_cli.readers.settings import finished
from somrpm_cli.readers.signatures import format_of
from somrpm_cli.readers.text import read_text
from somrpm_cli.scratch import Scratch

__all__ = ["open_cube", "open_cubes", "read_text"]


def _open(request: Request) -> Cube:
    return finished(import_module(f"{__name__}.{format_of(request.path)}").read(request), request)


def open_cube(
    path: Path, config: InputConfig, scratch: Scratch, mass_axis: SpectralAxis | None = None
) -> Cube:
    return _open(Request(path, config, scratch))


def open_cubes(paths: Sequence[Path], config: InputConfig, scratch: Scratch) -> list[Cube]:
    return [open_cube(path, config, scratch) for path in paths]
