"""Run a grid of settings on one cube, sharing all the work that they have in common."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from somrpm_cli.arrays import Array
from somrpm_cli.config.schema import Config, InputConfig
from somrpm_cli.errors import ConfigError, InputError, SomrpmError, gravest
from somrpm_cli.model import Model
from somrpm_cli.pipeline.describing import Facts
from somrpm_cli.pipeline.fingerprint import fingerprint
from somrpm_cli.pipeline.inspecting import plan_training
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.outputs import write_picture
from somrpm_cli.pipeline.painting import Painter
from somrpm_cli.pipeline.preparing import prepare
from somrpm_cli.pipeline.publishing import provenance
from somrpm_cli.pipeline.training import (
    Trained,
    check_settings,
    checkpoint_key,
    start_files,
    train_som,
)
from somrpm_cli.prepare.bands import excluded_bands
from somrpm_cli.report.contact_sheet import contact_sheet, thumbnail, tile_side
from somrpm_cli.scene_map import SceneMap
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.backend import Backend
from somrpm_cli.shards.corpus import Corpus
from somrpm_cli.shards.memory import Budget, MemoryPlan, plan_memory
from somrpm_cli.shards.scene import Scene, check_grid, open_scenes
from somrpm_cli.writers.folder import OutputFolder
from somrpm_cli.writers.model_archive import write_model
from somrpm_cli.writers.tables import csv_text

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
    fault: SomrpmError | None = None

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
        files = dict.fromkeys(self.files) if self.fault else self.files
        error = self.fault and str(self.fault)
        return {"number": int(self.name), **self.chosen, **self.figures, **files, "error": error}


def sweep(job: Job, cube: Path, variants: Variants, output: Path) -> None:
    """A combination that fails on the data does not stop the others; the call fails at the end."""
    with job.backend() as backend, Scratch() as scratch:
        trials = list(_checked_trials(job, cube, variants, scratch, backend.libraries))
        inputs = {file for t in trials for file in (*t.scene.files, *start_files(t.job.config))}
        names = [TABLE, SHEET, *(name for trial in trials for name in trial.files.values())]
        with OutputFolder(output, [*inputs, *job.settings_files], names) as folder:
            source = provenance(cube, fingerprint(trials[0].scene.files, trials[0].plan.threads))
            for alike in _sharing(trials, _preparation_key):
                with _noting_fault(alike):
                    _prepare_and_train(backend, folder, alike, tile_side(len(trials)))
            faults = [trial.fault for trial in trials if trial.fault]
            if len(faults) == len(trials):
                raise faults[0]
            rows = [trial.row() for trial in trials]
            folder.write(TABLE, csv_text(rows[0], (row.values() for row in rows)))
            folder.write(SHEET, _sheet(trials))
            folder.commit({
                **job.signature, "cube": source,
                "trainings": len(_sharing(trials, _training_key)),
                "runs": rows, "seconds": job.stopwatch.seconds(),
            })  # fmt: skip
    log.info("Wrote %s in %.1f s", output, job.stopwatch.seconds()["total"])
    if faults:
        raise gravest(faults, f"{len(faults)} of {len(trials)} failed; see {output / TABLE}.")


def plans_of_sweep(job: Job, cube: Path, variants: Variants) -> dict[str, Callable[[], Facts]]:
    """Return what makes the dry run of each distinct training, by its first combination."""

    def plan(trial: Trial) -> Facts:
        return {"training": trial.title, **plan_training(trial.job, [cube], pictures=True)}

    with Scratch() as scratch:
        groups = _sharing(_checked_trials(job, cube, variants, scratch), _training_key)
    return {first.title: partial(plan, first) for first, *_ in groups}


def _sharing(trials: Iterable[Trial], key: Callable[[Job], Hashable]) -> list[list[Trial]]:
    groups: dict[Hashable, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial.job), []).append(trial)
    return list(groups.values())


def _training_key(job: Job) -> Hashable:
    return checkpoint_key(job, "")


def _preparation_key(job: Job) -> Hashable:
    config = job.config
    steps = config.preprocess, config.savgol
    return config.seed, repr(config.input), config.bands, steps, config.som.max_pixels


def _checked_trials(
    job: Job, cube: Path, variants: Variants, scratch: Scratch, libraries: int = 0
) -> Iterator[Trial]:
    """Refuse all that the settings and the cube's header show to be wrong."""
    opened: dict[InputConfig, Scene] = {}  # a compressed cube stays decoded in these
    for number, (chosen, config) in enumerate(variants, 1):
        # With no report and no table of neurons, mapping skips the sums that those need.
        lean = structs.replace(config.output, report=False, neurons=False)
        own = replace(job, config=structs.replace(config, output=lean))
        try:
            check_settings(own)
            if (unbinned := structs.replace(config.input, bin=1)) not in opened:
                (opened[unbinned],) = open_scenes([cube], config.input, scratch)
            scene = replace(opened[unbinned], config=config.input)
            for mask in filter(None, (scene.keep_mask, scene.drop_mask)):
                check_grid(mask, scene)
            excluded_bands(config.bands, scene.cube.bands, scene.cube.axis)
            fingerprint(start_files(config), 1)
            plan = plan_memory([scene], config, job.resources, libraries)
        except SomrpmError as error:
            raise type(error)(f"with {' '.join(_assignments(chosen))}: {error}") from None
        yield Trial(f"{number:0{len(str(len(variants)))}}", chosen, own, scene, plan)


def _assignments(chosen: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in chosen.items()]


@contextmanager
def _noting_fault(trials: Sequence[Trial]) -> Iterator[None]:
    try:
        yield
    except (ConfigError, InputError) as error:
        for trial in trials:
            log.error("%s failed: %s", trial.title, error)
            trial.fault = error


def _prepare_and_train(
    backend: Backend, folder: OutputFolder, alike: Sequence[Trial], side: int
) -> None:
    """These trials clean and preprocess the cube in the same way."""
    scene, config = alike[0].scene, alike[0].job.config
    prepared = prepare(backend.corpus([scene], alike[0].plan), config, config.som.max_pixels)
    for group in _sharing(alike, _training_key):
        job, plan = group[0].job, group[0].plan
        with _noting_fault(group):
            corpus = backend.corpus([scene], plan)
            trained = train_som(job, backend, corpus, plan, prepared=prepared)
            _paint(folder, group, trained, corpus, side)


def _paint(
    folder: OutputFolder, group: Sequence[Trial], trained: Trained, corpus: Corpus, side: int
) -> None:
    """The trials of a group differ in their colours only."""
    plan = group[0].plan
    with Scratch() as shared:
        allocate = Budget(plan.spare // 2, shared).allocate
        painter = Painter([trial.job for trial in group], trained, corpus, allocate, plan.threads)
        for trial in group:
            with _noting_fault([trial]), Scratch() as own:
                allocate = Budget(plan.spare // 2, own).allocate
                _keep(folder, trial, side, *painter.paint(trial.job, allocate))


def _keep(
    folder: OutputFolder, trial: Trial, side: int,
    model: Model, scene: SceneMap, metrics: dict[str, Any],
) -> None:  # fmt: skip
    palette = model.palettes[0]
    write_picture(folder.stage(trial.files["picture"]), scene, palette, True, trial.plan.threads)
    if "model" in trial.files:
        write_model(folder.stage(trial.files["model"]), model)
    trial.thumbnail = thumbnail(scene, palette, side)
    trial.figures = {column: metrics[part][name] for column, (part, name) in COLUMNS.items()}
    trial.job.stopwatch.lap(render=1)
    log.info("%s  %s: %s", trial.name, trial.title, _scores(trial))


def _scores(trial: Trial) -> str:
    correlation, contrast = trial.figures["rank_correlation"], trial.figures["mean_delta_e"]
    if correlation is None:
        return "failed" if trial.fault else "no score"
    return f"correlation {correlation:.3f}, contrast {contrast:.0f}"


def _sheet(trials: Sequence[Trial]) -> bytes:
    """The last setting that was varied runs along the rows."""
    *_, last = trials[0].chosen
    captions = [[f"{t.name}:  {_scores(t)}", *_assignments(t.chosen)] for t in trials]
    across = len({trial.chosen[last] for trial in trials})
    return contact_sheet([trial.thumbnail for trial in trials], captions, across)
