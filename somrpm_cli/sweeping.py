"""Run a grid of settings on one cube, sharing all the work that they have in common."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from somrpm._runtime.changes import fingerprint
from somrpm._runtime.progress import seconds_by_stage, stage
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.cleaning import clean_dataset
from somrpm.config.schema import PICTURE_ONLY, Config
from somrpm.config.text import changed
from somrpm.cube import Cube
from somrpm.engine import open_backend
from somrpm.engine.dataset import Backend
from somrpm.engine.memory import MemoryPlan, plan_memory
from somrpm.engine.scene import Scene, open_scenes, scenes_of
from somrpm.errors import ConfigError, InputError, SomrpmError, combined_error
from somrpm.io.readers import READING_SETTINGS
from somrpm.io.regrid import check_size
from somrpm.io.writers.tables import csv_text
from somrpm.mapping import MappedScene
from somrpm.model import Model, TrainedSom, write_model
from somrpm.preprocessing.bands import excluded_bands
from somrpm.rpm.layout import Layout
from somrpm.training import check_settings, color_som, lay_out_som, train_som
from somrpm_cli.console import Facts, with_options
from somrpm_cli.dry_run import plan_training
from somrpm_cli.figures.images import thumbnail, tile_side
from somrpm_cli.job import Job
from somrpm_cli.outputs.checkpoint import checkpoint_key, start_files
from somrpm_cli.outputs.folder import OutputFolder, provenance
from somrpm_cli.outputs.scene import scene_metrics, write_picture

log = logging.getLogger(__name__)

TABLE, SHEET = "sweep.csv", "contact_sheet.png"
# Each column of the table, and where a run's metrics.json has it.
COLUMNS = {
    "rank_correlation": ("color", "rank_correlation"),
    "mean_delta_e": ("color", "mean_delta_e"),
    "quantization_error": ("som", "quantization_error"),
    "topographic_error": ("som", "topographic_error"),
    "valid_pixels": ("pixels", "valid"),
    "used_bands": ("bands", "used"),
}

Variants = Sequence[tuple[dict[str, str], Config]]  # the varied settings as typed, and the result


@dataclass
class Trial:
    name: str
    chosen: dict[str, str]  # the varied settings, as they were typed
    job: Job
    scene: Scene
    plan: MemoryPlan
    figures: dict[str, Any] = field(default_factory=lambda: dict.fromkeys(COLUMNS))
    thumbnail: Array | None = None
    error: SomrpmError | None = None

    @property
    def files(self) -> dict[str, str]:
        files = {"picture": f"pictures/{self.name}.png"}
        if self.job.config.output.model:
            files["model"] = f"models/{self.name}.npz"
        return files

    @property
    def title(self) -> str:
        return " ".join(_assignments(self.chosen))

    def row(self) -> dict[str, Any]:
        files = dict.fromkeys(self.files) if self.error else self.files
        error = self.error and with_options(self.error)
        return {"number": int(self.name), **self.chosen, **self.figures, **files, "error": error}


def sweep(job: Job, cube: Path, variants: Variants, output: Path) -> None:
    """Run each combination of settings, and write their table and their sheet.

    A combination that fails on the data does not stop the others; the call fails at the end.
    """
    with open_backend(job.resources) as backend:
        trials = list(_checked_trials(job, cube, variants, backend.libraries))
        inputs = {file for t in trials for file in (*t.scene.files, *start_files(t.job.config))}
        names = [TABLE, SHEET, *(name for trial in trials for name in trial.files.values())]
        with OutputFolder(output, [*inputs, *job.settings_files], names) as folder:
            source = provenance(cube, trials[0].scene.files)
            for alike in _sharing(trials, _cleaning_key):
                with _noting_error(alike):
                    _clean_and_train(backend, folder, alike, tile_side(len(trials)))
            errors = [trial.error for trial in trials if trial.error]
            if len(errors) == len(trials):
                raise errors[0]
            rows = [trial.row() for trial in trials]
            folder.write(TABLE, csv_text(rows[0], (row.values() for row in rows)))
            folder.write(SHEET, _sheet(trials))
            trainings, seconds = len(_sharing(trials, _training_key)), seconds_by_stage()
            metrics = {"cube": source, "trainings": trainings, "runs": rows, "seconds": seconds}
            folder.commit(job.metrics() | metrics)
    log.info("Wrote %s in %.1f s", output, seconds["total"])
    if errors:
        raise combined_error(
            errors, f"{len(errors)} of {len(trials)} failed; see {output / TABLE}."
        )


def plans_of_sweep(job: Job, cube: Path, variants: Variants) -> dict[str, Callable[[], Facts]]:
    """Return what makes the dry run of each distinct training, by its first combination."""

    def plan(trial: Trial) -> Facts:
        return {"training": trial.title, **plan_training(trial.job, [cube], pictures=True)}

    groups = _sharing(_checked_trials(job, cube, variants), _training_key)
    return {first.title: partial(plan, first) for first, *_ in groups}


def _sharing(trials: Iterable[Trial], key: Callable[[Job], Hashable]) -> list[list[Trial]]:
    groups: dict[Hashable, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial.job), []).append(trial)
    return list(groups.values())


def _training_key(job: Job) -> Hashable:
    return checkpoint_key(job.config, job.resources.device, "")


def _cleaning_key(job: Job) -> Hashable:
    config = job.config
    steps = config.preprocess, config.denoise, config.savgol, config.baseline
    return (
        config.seed,
        repr((config.input, config.peaks)),
        config.bands,
        steps,
        config.som.max_pixels,
    )


def _checked_trials(
    job: Job, cube: Path, variants: Variants, libraries: int = 0
) -> Iterator[Trial]:
    """Refuse all that the settings and the cube's header show to be wrong."""
    cubes: dict[object, Cube] = {}  # these keep their peaks, and stay decoded
    opened: dict[object, Scene] = {}
    for number, (chosen, config) in enumerate(variants, 1):
        own = replace(job, config=changed(config, PICTURE_ONLY))
        try:
            check_settings(config, job.resources)
            reading = config.peaks, *(getattr(config.input, key) for key in READING_SETTINGS)
            if (unbinned := (structs.replace(config.input, bin=1), config.peaks)) not in opened:
                (opened[unbinned],) = (
                    scenes_of([cubes[reading]], config.input)
                    if reading in cubes
                    else open_scenes([cube], config.input, config.peaks, job.resources)
                )
                cubes[reading] = opened[unbinned].cube
            scene = replace(opened[unbinned], config=config.input)
            for mask in filter(None, (scene.keep_mask, scene.drop_mask)):
                check_size(mask, scene.cube, config.input.bin)
            excluded_bands(config.bands, scene.cube.bands, scene.cube.axis)
            fingerprint(start_files(config))
            plan = plan_memory([scene], config, job.resources, libraries)
        except SomrpmError as error:
            raise type(error)(f"with {' '.join(_assignments(chosen))}: {error}") from None
        yield Trial(f"{number:0{len(str(len(variants)))}}", chosen, own, scene, plan)


def _assignments(chosen: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in chosen.items()]


@contextmanager
def _noting_error(trials: Sequence[Trial]) -> Iterator[None]:
    try:
        yield
    except (ConfigError, InputError) as error:
        for trial in trials:
            log.error("%s failed: %s", trial.title, with_options(error))
            trial.error = error


def _clean_and_train(
    backend: Backend, folder: OutputFolder, alike: Sequence[Trial], side: int
) -> None:
    """Run trials that clean and preprocess the cube in the same way, which is done once."""
    with backend.dataset([alike[0].scene], alike[0].job.config, alike[0].plan) as dataset:
        cleaned = clean_dataset(dataset, dataset.config.som.max_pixels)
    for group in _sharing(alike, _training_key):  # its trials differ in their colors only
        first, shaded = group[0], all(trial.job.config.color.shading for trial in group)
        with (
            _noting_error(group),
            backend.dataset([first.scene], first.job.config, first.plan) as dataset,
        ):
            trained = train_som(dataset, cleaned, None, None if shaded else dataset.allocator(0.5))
            same_rpm = _sharing(group, lambda job: job.config.rpm)
            laid_out = map_in_order(partial(_lay_out, trained.som), same_rpm)
            for trials, layouts in zip(same_rpm, list(laid_out), strict=True):
                for trial in trials if layouts else ():
                    with _noting_error([trial]):
                        model = color_som(
                            trained.preparation, trained.som, layouts, trial.job.config
                        )
                        scene = trained.scene_map(model, dataset, dataset.allocator(0.5))
                        _keep(folder, trial, side, model, scene)


def _lay_out(som: TrainedSom, trials: Sequence[Trial]) -> tuple[Layout, ...]:
    with _noting_error(trials):
        return lay_out_som(som, trials[0].job.config)
    return ()


@stage("render")
def _keep(folder: OutputFolder, trial: Trial, side: int, model: Model, scene: MappedScene) -> None:
    palette, metrics = model.palettes[0], scene_metrics(trial.job, model, scene)
    write_picture(folder.stage(trial.files["picture"]), scene, palette, True)
    if "model" in trial.files:
        write_model(folder.stage(trial.files["model"]), model)
    trial.thumbnail = thumbnail(scene, palette, side)
    trial.figures = {column: metrics[part][name] for column, (part, name) in COLUMNS.items()}
    log.info("%s  %s: %s", trial.name, trial.title, _scores(trial))


def _scores(trial: Trial) -> str:
    correlation, contrast = trial.figures["rank_correlation"], trial.figures["mean_delta_e"]
    if correlation is None:
        return "failed" if trial.error else "no score"
    return f"correlation {correlation:.3f}, contrast {contrast:.0f}"


def _sheet(trials: Sequence[Trial]) -> bytes:
    """Draw the contact sheet. The last setting that was varied runs along the rows."""
    from somrpm_cli.figures.sheets import contact_sheet

    *_, last = trials[0].chosen
    captions = [[f"{t.name}:  {_scores(t)}", *_assignments(t.chosen)] for t in trials]
    across = len({trial.chosen[last] for trial in trials})
    return contact_sheet([trial.thumbnail for trial in trials], captions, across)
