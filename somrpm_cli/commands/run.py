from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts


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
      somrpm run scene.hdr -o result -c airborne --set som.size=24
    """
    from somrpm.estimator import SOMRPM
    from somrpm.training import check_settings
    from somrpm_cli.first_run import compiling_for_training
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.batches import folders_for
    from somrpm_cli.outputs.checkpoint import checkpoint_in, start_files
    from somrpm_cli.outputs.scene import SceneFolder

    job = Invocation(**shared).job()
    if dry_run:
        from somrpm_cli.dry_run import plan_training

        print_facts(plan_training(job, [cube], pictures=True))
        return
    check_settings(job.config, job.resources)
    (output,), estimator = folders_for([cube], str(output)), SOMRPM(config=job.config)
    with (
        job.open([cube]) as dataset,
        compiling_for_training(dataset),
        SceneFolder(output, job, dataset, start_files(job.config)) as folder,
        checkpoint_in(output, job, folder.cube["fingerprint"]) as checkpoint,
    ):
        scene = estimator.fit_map_dataset(dataset, checkpoint, folder.begin_report)
        folder.write_results(estimator.model_, scene)
