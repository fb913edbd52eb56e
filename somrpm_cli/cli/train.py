from pathlib import Path
from typing import Any

import click

from somrpm_cli.cli import options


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
    from somrpm_cli.cli.invocation import Invocation, listed_cubes

    job, paths = Invocation(**shared).job(None, list_file), listed_cubes(cubes, list_file)
    if dry_run:
        from somrpm_cli.cli.facts import print_facts
        from somrpm_cli.pipeline.inspecting import plan_training

        print_facts(plan_training(job, paths, pictures=False))
    else:
        from somrpm_cli.pipeline.run import train

        train(job, paths, output)
