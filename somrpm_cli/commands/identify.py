import logging
from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts

log = logging.getLogger(__name__)


@click.command("identify")
@options.output("DIR", "The folder for the map of materials, their table and their spectra.")
@options.library(required=True)
@options.polygons
@options.finished_run
def command(
    output: Path, library: Path, continuum: bool, max_angle: float | None, polygons: bool,
    dry_run: bool, **shared: Any,
) -> None:  # fmt: skip
    """Name a run's materials from a spectral library, with a map and a table.

    \b
    Example:
      somrpm identify result --library minerals.sli -o materials
    """
    from somrpm_cli.finished_run import reopened
    from somrpm_cli.naming import Naming
    from somrpm_cli.outputs.materials import material_files, write_materials

    with reopened(**shared) as run:
        naming = Naming.of(run, library, continuum, max_angle)
        if dry_run:
            print_facts(run.plan())
            return
        with run.output(output, material_files(polygons), naming.library.files) as folder:
            references, found = naming.references, naming.identified
            listed = write_materials(folder, run, references, found, polygons)
            run.commit(folder, naming.metrics() | {"materials": listed})
    count = len(listed) - 1  # the last is the unknown
    log.info(
        "Wrote %s: %d material%s on %d bands; %.1f%% of pixels are unknown (over %.2g degrees)",
        output, count, "s" * (count != 1), len(references.compared), 100 * listed[-1]["share"],
        found.max_angle,
    )  # fmt: skip
