"""Reopen a finished run: its settings, its cube, its model and each pixel's BMU."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from somrpm._runtime.files import read_text
from somrpm._typing import Allocate, Array
from somrpm.adapting import adapt, open_for
from somrpm.analysis.classes import Classes, is_blank, model_classes, most_classes
from somrpm.analysis.spectra import Groups
from somrpm.config.schema import PICTURE_ONLY, Config
from somrpm.config.text import changed
from somrpm.engine.dataset import Backend, Dataset
from somrpm.engine.patterns import path_for
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import open_plane
from somrpm.io.writers.rasters import RASTER_SUFFIXES
from somrpm.model import Model, read_model
from somrpm.scene_map import Where, strips
from somrpm_cli.console import Facts
from somrpm_cli.job import Invocation, Job
from somrpm_cli.outputs.folder import (
    METRICS,
    MODEL,
    OutputFolder,
    band_metrics,
    is_as_written,
    provenance,
    total_seconds,
)
from somrpm_cli.scopes import reopening

log = logging.getLogger(__name__)


class Source(msgspec.Struct, frozen=True):
    path: str
    fingerprint: str


class RunRecord(msgspec.Struct, frozen=True):
    cube: Source
    model: Source | None
    config: Config
    som: dict[str, Any]  # only `run` and `apply` write this


def read_record(folder: Path) -> RunRecord:
    remedy = "Give the folder that `somrpm run` or `somrpm apply` wrote."
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} is not a finished run: there is no {METRICS} in it. {remedy}")
    try:
        return msgspec.convert(json.loads(read_text(folder / METRICS)), RunRecord, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{folder / METRICS} is not of a run ({error}). {remedy}") from error


def check_output(path: Path, run_dir: Path) -> None:
    if path.resolve() == run_dir.resolve():
        raise ConfigError(
            f"writing into {path} would replace the run itself. "
            f"Choose another output, such as -o {path / 'part'}."
        )


@dataclass(frozen=True)
class FinishedRun:
    job: Job
    folder: Path
    model: Model
    sources: dict[str, dict[str, str]]  # of the cube and the model
    dataset: Dataset
    allocate: Allocate

    def plan(self) -> Facts:
        from somrpm_cli.dry_run import plan_applying

        return plan_applying(self.job, self.model, self.dataset.scene.cube.path)

    def output(self, path: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> OutputFolder:
        check_output(path, self.folder)
        own = self.folder / METRICS, Path(self.sources["model"]["path"])
        return OutputFolder(
            path, [*own, *self.dataset.files, *self.job.settings_files, *inputs], names
        )

    def commit(self, folder: OutputFolder, metrics: Facts) -> None:
        head = self.job.metrics() | {"run": str(self.folder.absolute())}
        bands, denoiser = self.model.preparation.bands, self.model.preparation.denoiser
        head |= {"bands": band_metrics(bands), "denoise": denoiser and denoiser.choices.summary()}
        head["config"] = msgspec.to_builtins(self.job.config)  # for `somrpm figure`
        folder.commit(head | metrics | self.sources | total_seconds())

    @cached_property
    def bmu(self) -> Array:
        """Return (depth, rows, cols): the run's raster if that is as written, else a new search."""
        raster = self.folder / f"bmu{RASTER_SUFFIXES[self.job.config.output.format]}"
        if not is_as_written(raster):
            from somrpm.mapping import map_scene  # it takes a tenth of a second to import

            return map_scene(self.model, self.dataset).bmu
        bmu, plane = self.allocate(self.dataset.scene.shape, np.uint16), open_plane(raster)
        for z, rows in strips(bmu.shape):
            first = z * plane.rows
            bmu[z, rows] = plane.read(first + rows.start, first + rows.stop)[..., 0]
        return bmu

    def classes(self, count: int | None) -> Classes:
        som = self.model.som
        if count and count > (most := most_classes(som.means, som.hits)):
            raise ConfigError(
                f"-k {count} is too many: the model's pixels lie on only {most} distinct neurons."
            )
        if count and is_blank(self.model):
            log.warning("Nothing rose above the noise in training, so these classes divide noise.")
        return model_classes(self.model, count)

    def groups(self, at: Callable[[Where], Array], count: int) -> Groups:
        reader, _ = adapt(self.model.preparation, self.dataset)
        return Groups(self.dataset, reader, at, count, self.allocate)


@contextmanager
def reopened(
    run_dir: Path, cube: Path | None, model: Path | None, **shared: Any
) -> Iterator[FinishedRun]:
    """Reopen a finished run, with its cube and its model.

    `cube` and `model` say where those are now, if they were moved.
    """
    call, record = Invocation(**shared), read_record(run_dir)
    config = call.config_over(record.config, reopening(record.config))
    if cube is not None:
        config = _with_own_files(config, Path(record.cube.path), cube)
    # The run has accepted the cube's scale, and of its pictures only the BMUs are needed.
    job = call.job(
        changed(config, {"bands.check_scale": False, "color.shading": False} | PICTURE_ONLY)
    )
    sources = {"model": _find_model(run_dir, record.model, model)}
    stored = read_model(Path(sources["model"]["path"]))
    moved, cube = cube is not None, cube or Path(record.cube.path)
    if not (moved or cube.exists()):
        raise InputError(
            f"the cube of {run_dir}, {cube}, is gone. Say where it is now, with --cube."
        )
    scene = open_for(stored.preparation, cube, job.config)
    with Backend(job.resources).dataset([scene], job.config) as dataset:
        sources = {"cube": provenance(cube, scene.files)} | sources
        if sources["cube"]["fingerprint"] != record.cube.fingerprint:
            parts = scene.keep_mask, scene.drop_mask, scene.dark, scene.white
            names = [str(cube), *(str(part.path) for part in parts if part)]
            raise _changed(" or ".join(names), run_dir, "--cube")
        yield FinishedRun(job, run_dir, stored, sources, dataset, dataset.allocator())


def _with_own_files(config: Config, old: Path, new: Path) -> Config:
    """Return the settings with the masks and references found again.

    A renamed cube's {stem} files may keep its old name, beside it or where it was.
    """
    found: dict[str, Any] = {}
    for name in ("keep_mask", "drop_mask", "dark", "white"):
        pattern = getattr(config.input, name)
        for cube in (new.parent / old.name, new, old) if pattern else ():
            with suppress(InputError):
                found[name] = str(path_for(cube, f"input.{name}", pattern))
                break
    return msgspec.structs.replace(config, input=msgspec.structs.replace(config.input, **found))


def _find_model(run_dir: Path, recorded: Source | None, given: Path | None) -> dict[str, str]:
    if recorded is None:
        raise InputError(f"{run_dir} kept no model. Run it again with output.model=true.")
    usual = filter(Path.is_file, [run_dir / MODEL, Path(recorded.path)])
    candidates = [given] if given else list(usual)
    for source in map(provenance, candidates):
        if source["fingerprint"] == recorded.fingerprint:
            return source
    if candidates:
        raise _changed(str(candidates[0]), run_dir, "--model")
    raise InputError(
        f"the model of {run_dir}, {recorded.path}, is gone. Say where it is now, with --model."
    )


def _changed(name: str, run_dir: Path, option: str) -> InputError:
    return InputError(
        f"{name} has changed since {run_dir} was written, or is another file. "
        f"Run it again, or name the original with {option}."
    )
