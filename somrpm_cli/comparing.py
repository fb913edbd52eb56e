"""The steps of `compare` that reopen its runs. One is open at a time, however many there are."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somrpm._runtime.isolation import one_blas_thread
from somrpm._runtime.scratch import Scratch, unmap_scratch_pages
from somrpm._runtime.threads import use_threads
from somrpm._typing import Array
from somrpm.analysis.change import (
    THREAD_BYTES,
    Image,
    Pair,
    channel_count,
    find_change,
    read_channels,
)
from somrpm.analysis.differences import Sample, measure_sample
from somrpm.analysis.spectra import Groups
from somrpm.errors import ConfigError, InputError
from somrpm_cli.finished_run import FinishedRun, RunRecord, read_record, reopened
from somrpm_cli.outputs.folder import METRICS

log = logging.getLogger(__name__)


def _names(folders: Sequence[Path]) -> list[str]:
    """Name each folder by as few of its path's last parts as tell it from the others."""
    paths = [Path(os.path.abspath(folder)).parts for folder in folders]  # noqa: PTH100  (links)
    names: dict[int, str] = {}
    for length in range(1, max(map(len, paths)) + 1):
        counts = Counter(parts[-length:] for parts in paths)
        for at, parts in enumerate(paths):
            if counts[parts[-length:]] == 1:
                names.setdefault(at, Path(*parts[-length:]).as_posix())
    return [names[at] for at in range(len(paths))]


class Measured(NamedTuple):
    images: list[Image]
    samples: list[Sample]  # only if spectra were asked for
    files: list[Path]


@dataclass(frozen=True)
class Runs:
    folders: list[Path]
    names: list[str]
    records: list[RunRecord]
    cube: str | None  # where the cubes are now, with {name} for each one's file name
    shared: dict[str, Any]
    scratch: Scratch = field(default_factory=Scratch)

    @staticmethod
    def of(given: Sequence[Path], cube: str | None, shared: dict[str, Any]) -> Runs:
        distinct: dict[Path, Path] = {}
        for folder in given:
            if folder.resolve() in distinct:
                log.warning("%s is given twice, and counts once", folder)
            distinct.setdefault(folder.resolve(), folder)
        folders = list(distinct.values())
        records = list(map(read_record, folders))
        if len(folders) < 2:
            raise ConfigError("name at least two runs. `somrpm cluster` gives the classes of one.")
        models = [record.model and record.model.fingerprint for record in records]
        for folder, model in zip(folders, models, strict=True):
            if model != models[0]:
                raise InputError(
                    f"{folders[0]} and {folder} are runs of different models, so their colours "
                    "and classes do not match. Make one model with `somrpm train` on all cubes, "
                    "and then use `somrpm apply`."
                )
        return Runs(folders, _names(folders), records, cube, shared)

    def open(self, at: int) -> AbstractContextManager[FinishedRun]:
        name = Path(self.records[at].cube.path).name
        cube = Path(self.cube.replace("{name}", name)) if self.cube else None
        return reopened(self.folders[at], cube, **self.shared)

    def independent(self, groups: dict[str, list[int]]) -> list[list[int]]:
        """Return each group's samples. Two runs of one cube are one replicate."""
        kept = []
        for members in groups.values():
            firsts: dict[str, int] = {}
            for at in members:
                if (first := firsts.setdefault(self.records[at].cube.fingerprint, at)) != at:
                    twins = self.names[first], self.names[at]
                    log.warning("%s and %s are of one cube, so they are one replicate", *twins)
            kept.append(list(firsts.values()))
        return kept

    def measure(self, spectra: bool) -> Measured:
        found = Measured([], [], [])
        for at, folder in enumerate(self.folders):
            with self.open(at) as run:
                bmu = self.scratch.array(run.bmu.shape, np.uint16)
                bmu[...] = run.bmu
                found.images.append(Image(folder, run.dataset.scene.location, bmu))
                found.files.extend([folder / METRICS, *run.dataset.files])
                if spectra:
                    found.samples.append(measure_sample(_neurons(run), self.scratch.array))
            unmap_scratch_pages()
        return found

    def change(self, places: tuple[int, int], pair: Pair) -> Array:
        scratch, count, channels = Scratch(), channel_count(pair.earlier, pair.later), []
        for at in places:
            with self.open(at) as run:
                channels.append(read_channels(_neurons(run), count, scratch.array))
                plan = run.dataset.plan
        threads = max(1, min(plan.threads, plan.spare // THREAD_BYTES))
        with one_blas_thread(), use_threads(threads):
            return find_change(pair, channels[0], channels[1], scratch.array)


def _neurons(run: FinishedRun) -> Groups:
    return run.groups(lambda where: run.bmu[where], run.model.som.grid.neurons)


def same_ground(
    images: Sequence[Image], value_of: Array, grouped: bool, forced: bool
) -> Iterator[tuple[tuple[int, int], Pair]]:
    """Pair each image with the last before it that shows the same ground.

    Off a map, one size proves nothing: an instrument gives it to every sample. Such images must
    follow each other and look alike, and those that have groups are taken for separate samples.
    """
    for later, image in enumerate(images):
        for earlier in reversed(range(later)):
            other = images[earlier]
            mapped = image.is_mapped and other.is_mapped
            if len(other.bmu) != len(image.bmu):
                continue
            if not mapped and (earlier < later - 1 or (grouped and not forced)):
                continue
            with suppress(InputError):  # they do not overlap
                pair = Pair.of(other, image)
                if not (mapped or forced or pair.looks_alike(value_of)):
                    log.info(
                        "%s and %s are of one size, but do not look like the same ground; "
                        "--change says that they are", other.path, image.path,
                    )  # fmt: skip
                    continue
                yield (earlier, later), pair
                break
