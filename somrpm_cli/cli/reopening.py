"""The argument and options of the commands that start from a finished run."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from somrpm_cli.cli import options

if TYPE_CHECKING:
    from somrpm_cli.pipeline.job import Job
    from somrpm_cli.pipeline.reopening import RunPlace

MOVABLE_INPUTS = ("keep_mask", "drop_mask", "dark", "white", "wavelengths")


def finished_run(command: Callable[..., None]) -> Callable[..., None]:
    command = click.argument("run_dir", type=options.PATH)(
        options.settings(options.limits(command))
    )
    for name in ("model", "cube"):
        meaning = f"Where the run's {name} is now, if it was moved."
        command = click.option(f"--{name}", type=options.PATH, metavar="FILE", help=meaning)(
            command
        )
    return command


def job_and_place(
    run_dir: Path, cube: Path | None, model: Path | None, **shared: Any
) -> tuple["Job", "RunPlace"]:
    """The run's own settings hold; only the paths of the files that it read can change."""
    from somrpm_cli.cli.invocation import Invocation
    from somrpm_cli.pipeline.run_record import read_record

    call, record = Invocation(**shared), read_record(run_dir)
    free = tuple(f"input.{name}" for name in MOVABLE_INPUTS if getattr(record.config.input, name))
    job = call.job(call.config_over(record.config, free))
    from somrpm_cli.pipeline.reopening import RunPlace

    return job, RunPlace(run_dir, record, cube, model)
