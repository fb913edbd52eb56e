import logging
from pathlib import Path
from typing import Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import print_facts

log = logging.getLogger(__name__)


@click.command("cluster")
@options.output("DIR", "The folder for the class map and the spectra.")
@click.option(
    "-k", "--classes", "count", type=click.IntRange(2, 255), default=6, show_default=True,
    metavar="K", help="How many classes.",
)  # fmt: skip
@options.finished_run
def command(output: Path, count: int, dry_run: bool, **shared: Any) -> None:
    """Group a run's neurons into classes, with a map and mean spectra.

    \b
    Example:
      somrpm cluster result -o classes -k 6
    """
    from somrpm.analysis.classes import group_neurons, most_classes
    from somrpm_cli.finished_run import reopened
    from somrpm_cli.outputs.regions import CLASS_FILES, write_classes

    with reopened(**shared) as run:
        if dry_run:
            print_facts(run.plan())
            return
        # The model's own hits count, so that all scenes which it colored get the same classes.
        som = run.model.som
        if count > (most := most_classes(som.weights, som.hits)):
            raise ConfigError(
                f"-k {count} is too many: the model's pixels lie on only {most} distinct neurons."
            )
        with run.output(output, CLASS_FILES) as folder:
            classes = group_neurons(som.weights, som.hits, count, run.job.config.seed)
            listed = write_classes(folder, run, classes)
            run.commit(folder, {"k": count, "explained": classes.explained, "classes": listed})
    log.info(
        "Wrote %s: %d classes hold %.1f%% of the variance between neurons",
        output, count, 100 * classes.explained,
    )  # fmt: skip
