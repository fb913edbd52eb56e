"""Many cubes in one call: a folder for each, and a summary table."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from somrpm._runtime.changes import noting_reads
from somrpm._runtime.files import writing
from somrpm._runtime.progress import start_stopwatch
from somrpm.config.text import STEM
from somrpm.engine import open_backend
from somrpm.engine.dataset import Backend
from somrpm.engine.patterns import stem_of
from somrpm.errors import ConfigError, SomrpmError, combined_error
from somrpm.io.writers.tables import csv_text
from somrpm_cli.console import with_options
from somrpm_cli.job import Job
from somrpm_cli.outputs.staging import OutputFile

log = logging.getLogger(__name__)

SUMMARY = "summary.csv"
# Each column of the summary, and where metrics.json has it.
COLUMNS = {
    "valid_pixels": ("pixels", "valid"),
    "novel_pixels": ("pixels", "novel"),
    "novel_share": ("pixels", "novel_share"),
    "quantization_error": ("som", "quantization_error"),
    "rank_correlation": ("color", "rank_correlation"),
    "seconds": ("seconds", "total"),
    "marked_pixels": ("pixels", "marked"),
}

Metrics = dict[str, Any]
Work = Callable[[Job, Backend, Path, Path], Metrics]  # takes a cube and its folder


def folders_for(cubes: Sequence[Path], pattern: str) -> list[Path]:
    if len(cubes) > 1 and STEM not in pattern:
        raise ConfigError(f'several cubes need a folder each: write -o "{Path(pattern) / STEM}".')
    # A folder may be given as `.` or `scene/..`, which is no name.
    cubes = [Path(os.path.abspath(cube)) for cube in cubes]  # noqa: PTH100
    names = [stem_of(cube) for cube in cubes]
    # Cubes of one name are told apart by their folders, then by their extensions, then by number.
    renamings: list[Callable[[Path, int], str]] = [
        lambda cube, _: f"{cube.parent.name}_{stem_of(cube)}",
        lambda cube, _: f"{cube.parent.name}_{cube.name}",
        lambda cube, index: f"{index + 1}_{stem_of(cube)}",
    ]
    for rename in chain(renamings, repeat(renamings[-1])):
        counts = Counter(name.casefold() for name in names)
        if len(counts) == len(names):
            break
        names = [
            rename(cube, index) if counts[name.casefold()] > 1 else name
            for index, (cube, name) in enumerate(zip(cubes, names, strict=True))
        ]
    return [Path(pattern.replace(STEM, name)) for name in names]


def summary_for(pattern: str) -> Path:
    """Return the table's usual place: above the folders that {stem} names, or in the only one."""
    above = Path(pattern.partition(STEM)[0] + "_").parent if STEM in pattern else Path(pattern)
    return above / SUMMARY


def for_each_cube(
    job: Job, work: Work, cubes: Sequence[Path], pattern: str, table: Path | None = None
) -> None:
    """Do the work on each cube, into a folder of its own.

    One bad cube does not stop the others; the call then fails at the end.
    """
    folders = folders_for(cubes, pattern)
    with ExitStack() as stack:
        backend = stack.enter_context(open_backend(job.resources))
        if len(cubes) == 1 and table is None:
            work(job, backend, cubes[0], folders[0])
            return
        summary = stack.enter_context(
            OutputFile(table or summary_for(pattern), [*cubes, *job.settings_files])
        )
        with writing(summary.path):
            summary.stage().touch()
        # A Dask worker has another working folder.
        anywhere = replace(job, settings_files=tuple(map(Path.absolute, job.settings_files)))
        places = list(zip(cubes, folders, strict=True))
        outcomes = backend.each_cube(partial(_timed, anywhere, work), places, summary.stage())
        rows, errors = [], []
        for (cube, folder), outcome in zip(places, outcomes, strict=True):
            if isinstance(outcome, SomrpmError):
                log.error("%s was skipped: %s", cube, with_options(outcome))
                errors.append(outcome)
                rows.append([str(cube), "", *[""] * len(COLUMNS), with_options(outcome)])
            else:
                figures = [outcome.get(part, {}).get(name, "") for part, name in COLUMNS.values()]
                rows.append([str(cube), str(folder), *figures, ""])
        with writing(summary.path):
            summary.stage().write_bytes(
                csv_text(["cube", "output", *COLUMNS, "error"], rows).encode(errors="replace")
            )
        summary.commit()
    if errors:
        raise combined_error(
            errors, f"{len(errors)} of {len(cubes)} cubes failed; see {summary.path}."
        )


def _timed(job: Job, work: Work, backend: Backend, cube: Path, folder: Path) -> Metrics:
    start_stopwatch()
    with noting_reads(afresh=True):
        return work(job, backend, cube, folder)
