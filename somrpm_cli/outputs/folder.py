"""A folder of outputs that belong together, with metrics.json as the sign that they are whole."""

import hashlib
import json
import math
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from somrpm._runtime.changes import fingerprint
from somrpm._runtime.files import writing
from somrpm._runtime.progress import seconds_by_stage
from somrpm.cube import Location
from somrpm.io.writers import write_lonlat
from somrpm.preprocessing.bands import BandChoice
from somrpm_cli.outputs.staging import Staging, check_not_in_use, with_retries, with_sidecars
from somrpm_cli.signals import uninterrupted

METRICS, MODEL = "metrics.json", "model.npz"
LONLAT = "lonlat.tif"
MANIFEST = ".somrpm.json"

Record = tuple[str, str]  # a file's name, and the SHA-256 of what we wrote there


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def _digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _records(folder: Path) -> list[Record]:
    try:
        listed = json.loads((folder / MANIFEST).read_bytes())
        records = dict.fromkeys(msgspec.convert(listed, list[Record]))
        return [record for record in records if "\0" not in record[0]]
    except OSError, ValueError, msgspec.ValidationError:
        return []  # with no readable record, nothing counts as ours


def is_as_written(output: Path) -> bool:
    """Tell whether an output in a job's folder, and its header, are still what we wrote."""
    records = _records(output.parent)
    names = with_sidecars(output.name)
    return all((name, _digest(output.with_name(name))) in records for name in names)


class OutputFolder(Staging):
    """A context in which a folder's outputs are replaced together, or not at all."""

    def __init__(self, path: Path, inputs: Iterable[Path], names: Iterable[str] = ()) -> None:
        super().__init__(path, path, "", inputs, (*names, METRICS))

    def stage(self, name: str) -> Path:
        """Return where to write `name`. Files written beside that path are committed with it."""
        return self._stage(name)

    def write(self, name: str, data: bytes | str) -> None:
        if isinstance(data, str):
            data = data.encode(errors="replace")  # a file's name may not be valid Unicode
        with writing(self.path / name):
            self.stage(name).write_bytes(data)

    def with_lonlat(self, location: Location) -> Location:
        """Write a swath's longitudes and latitudes, and return the location that names them."""
        return write_lonlat(self.stage(LONLAT), location) if location.swath else location

    def commit(self, metrics: dict[str, Any]) -> None:
        """Put all that was staged in place of the last run's outputs."""
        with writing(self.path):
            names = self._staged_names()
            ours = [(name, _digest(self._staging / name) or "") for name in names]
            earlier = [each for each in _records(self.path) if self._is_inside(each[0])]
            left_over = [
                (name, digest)
                for name, digest in earlier
                if name not in names and self._is_unchanged_or_gone(name, digest)
            ]
            kept = [record for record in left_over if self._is_input(self.path / record[0])]
            stale = [record[0] for record in left_over if record not in kept]
            for name in stale:
                check_not_in_use(self.path / name)

            # Whatever needs space is written before the first earlier output is touched.
            self.write(METRICS, json.dumps(_plain(metrics), indent=2, allow_nan=False) + "\n")
            both_runs = self._staging / "both-runs"
            both_runs.write_text(json.dumps(earlier + ours))
            (self._staging / MANIFEST).write_text(json.dumps(kept + ours))
            with uninterrupted():
                # For the next run, if we are killed now.
                with_retries(both_runs.replace, self.path / MANIFEST)
                for name in names:
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                self._remove(METRICS)
                for name in names:
                    self._move(name)
                for name in stale:
                    self._delete(name)
                self._move(MANIFEST)
                self._move_metrics(names)
        for name, digest in ours:
            if (name, digest) not in earlier:
                self._warn_of_sidecars(name)

    def _is_unchanged_or_gone(self, name: str, digest: str) -> bool:
        return not os.path.lexists(self.path / name) or _digest(self.path / name) == digest

    def _delete(self, name: str) -> None:
        self._remove(name)
        with suppress(OSError):  # a folder stays if anything is in it
            for parent in Path(name).parents[:-1]:
                (self.path / parent).rmdir()

    def _move_metrics(self, names: list[str]) -> None:
        # File times come from a coarse clock, so Make could see a tie.
        staged = self._staging / METRICS
        newest = max(((self.path / name).stat().st_mtime_ns for name in names), default=0)
        for _ in range(50):
            os.utime(staged)
            if staged.stat().st_mtime_ns > newest:
                break
            time.sleep(0.001)
        self._move(METRICS)


def provenance(path: Path, files: Sequence[Path] = ()) -> dict[str, str]:
    """Return how metrics.json names an input, which is read from `files` or just from `path`."""
    return {"path": str(path.absolute()), "fingerprint": fingerprint(files or [path])}


def total_seconds() -> dict[str, Any]:
    return {"seconds": {"total": seconds_by_stage()["total"]}}


def band_metrics(bands: BandChoice) -> dict[str, Any]:
    dropped = [
        {
            "band": band + 1,
            "position": bands.axis and float(bands.axis.values[band]),
            "reason": reason,
        }
        for band, reason in enumerate(bands.reasons)
        if reason
    ]
    return {
        "total": bands.total,
        "used": len(bands.used),
        "unit": bands.axis and bands.axis.unit,
        "quantity": bands.axis and bands.axis.quantity,
        "unit_assumed": bands.axis and bands.axis.assumed,
        "dropped": dropped,
    }
