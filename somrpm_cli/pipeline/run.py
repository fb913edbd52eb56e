"""The commands that make a model: run, train and recolor."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from somrpm_cli.model import Model
from somrpm_cli.pipeline.colouring import coloured
from somrpm_cli.pipeline.fingerprint import fingerprint
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.outputs import check_rasters, planned_names
from somrpm_cli.pipeline.painting import Painter
from somrpm_cli.pipeline.publishing import provenance, publish
from somrpm_cli.pipeline.training import check_settings, checkpoint_key, start_files, train_som
from somrpm_cli.rpm.distances import check_metric
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.memory import Budget, plan_memory
from somrpm_cli.shards.scene import open_scenes
from somrpm_cli.writers.checkpoint import Checkpoint
from somrpm_cli.writers.files import OutputFile, name_key
from somrpm_cli.writers.folder import OutputFolder
from somrpm_cli.writers.model_archive import write_model

log = logging.getLogger(__name__)

MODEL = "model.npz"
CHECKPOINT = ".somrpm-checkpoint.npz"


def run(job: Job, cube: Path, output: Path) -> None:
    config = job.config
    check_settings(job)
    with job.backend() as backend, Scratch() as scratch, ExitStack() as stack:
        (scene,) = open_scenes([cube], config.input, scratch)
        plan = plan_memory([scene], config, job.resources)
        check_rasters(config.output, scene.georeference)
        names = planned_names(config, scene.cube.depth) + [MODEL] * config.output.model
        inputs = [*scene.files, *start_files(config), *job.settings_files]
        folder = stack.enter_context(OutputFolder(output, inputs, names))
        cube_print = fingerprint(scene.files, plan.threads)
        checkpoint = stack.enter_context(
            Checkpoint(output / CHECKPOINT, checkpoint_key(job, cube_print))
        )
        corpus = backend.corpus([scene], plan)
        trained = train_som(job, backend, corpus, plan, checkpoint)
        allocate = Budget(plan.spare, scratch).allocate
        painter = Painter([job], trained, corpus, allocate, plan.threads)
        model, picture, metrics = painter.paint(job, allocate)
        metrics |= {"cube": provenance(cube, cube_print), "model": None}
        if config.output.model:
            write_model(staged := folder.stage(MODEL), model)
            metrics["model"] = provenance(output / MODEL, fingerprint([staged], 1))
        publish(job, folder, model, picture, metrics, plan.threads)


def train(job: Job, cubes: Sequence[Path], output: Path) -> None:
    config = job.config
    check_settings(job)
    with job.backend() as backend, Scratch() as scratch, ExitStack() as stack:
        scenes = open_scenes(cubes, config.input, scratch)
        plan = plan_memory(scenes, config, job.resources)
        files = [file for scene in scenes for file in scene.files]
        file = stack.enter_context(
            OutputFile(output, [*files, *start_files(config), *job.settings_files])
        )
        key = checkpoint_key(job, fingerprint(files, plan.threads))
        checkpoint = stack.enter_context(
            Checkpoint(output.with_name(f"{CHECKPOINT[:-4]}-{name_key(output.name)}.npz"), key)
        )
        corpus = backend.corpus(scenes, plan)
        trained = train_som(job, backend, corpus, plan, checkpoint)
        census = trained.mapper.map(corpus)
        census.log_left_out()
        som = trained.som(census)
        _save(file, coloured(config, trained.preparation, som, plan.threads))


def recolor(job: Job, model: Model, source: Path, output: Path) -> None:
    check_metric(job.config.rpm.metric)
    with job.backend(), OutputFile(output, [source, *job.settings_files]) as file:
        _save(file, coloured(job.config, model.preparation, model.som, job.resources.threads))


def _save(file: OutputFile, model: Model) -> None:
    write_model(file.stage(), model)
    file.commit()
    som = model.som
    log.info(
        "Wrote %s (QE %.4g, TE %.3f)", file.path, som.quantization_error, som.topographic_error
    )
