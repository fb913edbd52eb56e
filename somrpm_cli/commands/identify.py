import logging
import math
from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts

log = logging.getLogger(__name__)


@click.command("identify")
@options.output("DIR", "The folder for the map of materials, their table and their spectra.")
@click.option(
    "--library", "path", type=options.PATH, required=True, metavar="FILE",
    help="A spectral library: ENVI .sli, or a table of named spectra.",
)  # fmt: skip
@click.option("--continuum", is_flag=True, help="Remove the continuum before comparing.")
@click.option(
    "--max-angle", type=click.FloatRange(0, 90, min_open=True), metavar="DEGREES",
    help="A match beyond this angle is unknown. Default: set from how well the scene matches.",
)  # fmt: skip
@options.polygons
@options.finished_run
def command(
    output: Path, path: Path, continuum: bool, max_angle: float | None, polygons: bool,
    dry_run: bool, **shared: Any,
) -> None:  # fmt: skip
    """Name a run's materials from a spectral library, with a map and a table.

    \b
    Example:
      somrpm identify result --library minerals.sli -o materials
    """
    from somrpm.adapting import adapt
    from somrpm.analysis.identification import Identifier
    from somrpm.analysis.library import References
    from somrpm.analysis.spectra import Normalization
    from somrpm.io.readers.library import read_library
    from somrpm_cli.finished_run import reopened
    from somrpm_cli.outputs.folder import provenance
    from somrpm_cli.outputs.materials import material_files, write_materials

    if max_angle is not None and math.isnan(max_angle):
        raise click.BadParameter("give a number of degrees.", param_hint="--max-angle")
    library = read_library(path)
    with reopened(**shared) as run:
        preparation = run.model.preparation
        references = References.of(
            library, preparation.bands, ignored=Normalization(preparation).ignored,
            continuum=continuum,
        )  # fmt: skip
        if dry_run:
            print_facts(run.plan())
            return
        with run.output(output, material_files(polygons), library.files) as folder:
            reader, _ = adapt(preparation, run.dataset)
            found = Identifier(
                run.dataset, reader, run.bmu, len(run.model.som.hits), references, run.allocate
            ).identify(max_angle)
            listed = write_materials(folder, run, references, found, polygons)
            facts = {
                "library": provenance(path, library.files),
                "library_spectra": len(references.names),
                "compared_bands": len(references.compared),
                "continuum": continuum,
                "max_angle": found.max_angle,
                "max_angle_chosen": max_angle is None,
                "materials": listed,
            }
            run.commit(folder, facts)
    log.info(
        "Wrote %s: %d material(s) on %d bands; %.1f%% of pixels are unknown (over %.2g degrees)",
        output, len(listed) - 1, len(references.compared), 100 * listed[-1]["share"],
        found.max_angle,
    )  # fmt: skip
