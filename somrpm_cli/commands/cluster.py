import logging
from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts

log = logging.getLogger(__name__)


@click.command("cluster")
@options.output("DIR", "The folder for the class map, the spectra and the markers.")
@click.option(
    "-k", "--classes", "count", type=click.IntRange(2, 255), metavar="K",
    help="How many classes. Default: as many as are distinct.",
)  # fmt: skip
@options.library()
@options.polygons
@options.finished_run
def command(
    output: Path, count: int | None, library: Path | None, continuum: bool,
    max_angle: float | None, polygons: bool, dry_run: bool, **shared: Any,
) -> None:  # fmt: skip
    """Group a run's neurons into classes, with a map, mean spectra and markers.

    \b
    Example:
      somrpm cluster result -o classes
      somrpm cluster result -o named --library minerals.sli --polygons
    """
    from somrpm_cli.finished_run import reopened
    from somrpm_cli.naming import match_text, naming_of
    from somrpm_cli.outputs.clusters import class_files, write_classes

    with reopened(**shared) as run:
        naming = naming_of(run, library, continuum, max_angle)
        if dry_run:
            print_facts(run.plan())
            return
        classes = run.classes(count)
        inputs = naming.library.files if naming else ()
        with run.output(output, class_files(run, classes, polygons), inputs) as folder:
            listed, written = write_classes(folder, run, classes, naming, polygons)
            found = {"k": len(listed), "k_chosen": count is None, "explained": classes.explained}
            run.commit(folder, found | written | {"classes": listed})
    for row in listed if naming else ():
        if row["pixels"]:
            log.info("Class %d is %s", row["class"], match_text(row))
    if len(listed) == 1:
        log.info("Wrote %s: there is one class, as no group of pixels stands apart", output)
        return
    if count is None:
        log.info("Chose %d classes; -k sets another number", len(listed))
    log.info(
        "Wrote %s: %d classes hold %.1f%% of the variance between neurons",
        output, len(listed), 100 * classes.explained,
    )  # fmt: skip
