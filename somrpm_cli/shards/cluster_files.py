"""How a worker finds the client's files, and makes sure that they are the same."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from somrpm_cli.config.schema import InputConfig
from somrpm_cli.cube import SpectralAxis
from somrpm_cli.errors import InputError
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.scene import Scene, open_scenes

Stamps = tuple[tuple[Path, tuple[int, int] | None], ...]


def stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, int(status.st_mtime)
    return None


def stamps(files: Iterable[Path]) -> Stamps:
    return tuple((file.absolute(), stamp(file)) for file in files)


def check_stamps(expected: Stamps, worker: str) -> None:
    for path, wanted in expected:
        found = stamp(path)
        if found is None and wanted is not None:
            raise InputError(
                f"worker {worker} cannot see {path}. "
                "Put it on a file system that every worker mounts at that path."
            )
        if found != wanted:
            raise InputError(
                f"worker {worker} sees another file at {path} than this job did: its size or "
                "time differs. Keep it unchanged on a shared file system, or copy it with `cp -p`."
            )


@dataclass(frozen=True)
class Recipe:
    """All that it takes to open a scene again in another process."""

    path: Path
    stamps: Stamps
    config: InputConfig
    mass_axis: SpectralAxis | None = field(compare=False)
    mass_values: bytes  # stands for the axis where recipes are compared

    @staticmethod
    def of(scene: Scene) -> "Recipe":
        cube = scene.cube
        axis = cube.axis if cube.format == "imzML (processed)" else None
        values = axis.values.tobytes() if axis else b""
        return Recipe(cube.path.absolute(), stamps(scene.files), scene.config, axis, values)

    def open(self, scratch: Scratch) -> Scene:
        return open_scenes([self.path], self.config, scratch, self.mass_axis)[0]
