from pathlib import Path
from typing import Any

import click

from somrpm_cli.cli import options


@click.command("recolor")
@click.argument("model_path", type=options.PATH, metavar="MODEL")
@options.output("MODEL2", "The new model to write.")
@options.settings
@options.limits
def command(model_path: Path, output: Path, **shared: Any) -> None:
    """Give a trained model new colours, without the cube.

    \b
    Example:
      somrpm recolor result/model.npz -o solid.npz --set color.palette=solid
    """
    from somrpm_cli.cli.invocation import Invocation
    from somrpm_cli.pipeline.run import recolor
    from somrpm_cli.writers.model_archive import read_model

    call, model = Invocation(**shared), read_model(model_path)
    config = call.config_over(model.config, ("seed", "rpm.", "color.", "input.", "output."))
    recolor(call.job(config), model, model_path, output)
