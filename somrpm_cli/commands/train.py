from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts


@click.command("train")
@options.cubes
@options.output("MODEL.npz", "The model to write.")
@options.settings
@options.limits
@options.hardware
@options.dry_run
def command(
    cubes: tuple[Path, ...], list_file: Path | None, output: Path, dry_run: bool, **shared: Any
) -> None:
    """Train one model on one or many cubes.

    \b
    Example:
      somrpm train flights/*.hdr -o model.npz --memory 4G
    """
    from somrpm._runtime.changes import fingerprint
    from somrpm.estimator import SOMRPM
    from somrpm.training import check_settings
    from somrpm_cli.dry_run import plan_training
    from somrpm_cli.first_run import compiling_for_training
    from somrpm_cli.job import Invocation, listed_cubes
    from somrpm_cli.outputs.checkpoint import checkpoint_in, start_files
    from somrpm_cli.outputs.scene import commit_model
    from somrpm_cli.outputs.staging import OutputFile

    job, paths = Invocation(**shared).job(None, list_file), listed_cubes(cubes, list_file)
    if dry_run:
        print_facts(plan_training(job, paths, pictures=False))
        return
    check_settings(job.config, job.resources)
    estimator = SOMRPM(config=job.config)
    with (
        job.open(paths) as dataset,
        compiling_for_training(dataset),
        OutputFile(output, [*dataset.files, *start_files(job.config), *job.settings_files]) as file,
        checkpoint_in(output.parent, job, fingerprint(dataset.files), output.name) as checkpoint,
    ):
        estimator.fit_dataset(dataset, checkpoint)
        commit_model(file, estimator.model_)
