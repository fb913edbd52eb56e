"""The commands that train a model: run and train."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from somrpm_cli.pipeline.colouring import coloured
from somrpm_cli.pipeline.fingerprint import fingerprint
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.outputs import MODEL, check_rasters, planned_names
from somrpm_cli.pipeline.painting import Painter
from somrpm_cli.pipeline.publishing import provenance, publish, publish_model
from somrpm_cli.pipeline.training import check_settings, checkpoint_key, start_files, train_som
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.memory import Budget, plan_memory
from somrpm_cli.shards.scene import open_scenes
from somrpm_cli.writers.checkpoint import Checkpoint
from somrpm_cli.writers.files import OutputFile, name_key
from somrpm_cli.writers.folder import OutputFolder
from somrpm_cli.writers.model_archive import write_model

CHECKPOINT = ".somrpm-checkpoint"


def run(job: Job, cube: Path, output: Path) -> None:
    config = job.config
    check_settings(job)
    with job.backend() as backend, Scratch() as scratch, ExitStack() as stack:
        (scene,) = open_scenes([cube], config.input, scratch)
        plan = plan_memory([scene], config, job.resources, backend.libraries)
        check_rasters(config.output, scene.georeference)
        names = planned_names(config, scene.cube.depth) + [MODEL] * config.output.model
        inputs = [*scene.files, *start_files(config), *job.settings_files]
        folder = stack.enter_context(OutputFolder(output, inputs, names))
        cube_print = fingerprint(scene.files, plan.threads)
        checkpoint = stack.enter_context(
            Checkpoint(output / f"{CHECKPOINT}.npz", checkpoint_key(job, cube_print))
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
        plan = plan_memory(scenes, config, job.resources, backend.libraries)
        files = [file for scene in scenes for file in scene.files]
        file = stack.enter_context(
            OutputFile(output, [*files, *start_files(config), *job.settings_files])
        )
        key = checkpoint_key(job, fingerprint(files, plan.threads))
        checkpoint = stack.enter_context(
            Checkpoint(output.with_name(f"{CHECKPOINT}-{name_key(output.name)}.npz"), key)
        )
        corpus = backend.corpus(scenes, plan)
        trained = train_som(job, backend, corpus, plan, checkpoint)
        census = trained.mapper.map(corpus)
        census.log_left_out()
        som = trained.som(census)
        publish_model(file, coloured(config, trained.preparation, som, plan.threads))
