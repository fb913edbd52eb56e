from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts


@click.command("recolor")
@click.argument("model_path", type=options.PATH, metavar="MODEL")
@options.output("MODEL2", "The new model to write.")
@options.settings
@options.limits
@options.dry_run
def command(model_path: Path, output: Path, dry_run: bool, **shared: Any) -> None:
    """Give a trained model new colours, without the cube.

    \b
    Example:
      somrpm recolor result/model.npz -o solid.npz --set color.palette=solid
    """
    from somrpm._runtime.isolation import one_blas_thread
    from somrpm._runtime.threads import use_threads
    from somrpm.engine.memory import plan_without_cube
    from somrpm.model import read_model
    from somrpm.rpm.distances import check_metric
    from somrpm.training import color_som, lay_out_som
    from somrpm_cli.dry_run import space_facts
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.scene import commit_model
    from somrpm_cli.outputs.staging import OutputFile
    from somrpm_cli.scopes import RECOLORING

    call, model = Invocation(**shared), read_model(model_path)
    job = call.job(call.config_over(model.config, RECOLORING), model_path)
    check_metric(job.config.rpm.metric)
    plan = plan_without_cube(model.som.weights.shape[1], job.config, job.resources)
    if dry_run:
        print_facts(model.preparation.bands.summary() | space_facts([], plan, 0))
        return
    with (
        one_blas_thread(),
        use_threads(plan.threads),
        OutputFile(output, job.settings_files) as file,
    ):
        layouts = lay_out_som(model.som, job.config)
        commit_model(file, color_som(model.preparation, model.som, layouts, job.config))
