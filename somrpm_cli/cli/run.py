from pathlib import Path
from typing import Any

import click

from somrpm_cli.cli import options


@click.command("run")
@click.argument("cube", type=options.PATH)
@options.output("DIR", "The folder for the picture, the model and the report.")
@options.settings
@options.limits
@options.hardware
@options.dry_run
def command(cube: Path, output: Path, dry_run: bool, **shared: Any) -> None:
    """Train on a cube and colour it: the main job.

    \b
    Example:
      somrpm run scene.hdr -o result -c airborne --set som.size=20
    """
    from somrpm_cli.cli.invocation import Invocation

    job = Invocation(**shared).job()
    if dry_run:
        from somrpm_cli.cli.facts import print_facts
        from somrpm_cli.pipeline.inspecting import plan_training

        print_facts(plan_training(job, [cube], pictures=True))
    else:
        from somrpm_cli.pipeline.batches import folders_for
        from somrpm_cli.pipeline.run import run

        run(job, cube, *folders_for([cube], str(output)))
