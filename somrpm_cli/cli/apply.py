from functools import partial
from pathlib import Path
from typing import Any

import click

from somrpm_cli.cli import options

FREE_SETTINGS = (
    "input.", "output.", "color.shading",
    "bands.resample", "bands.tolerance", "bands.mass_tolerance", "bands.check_scale",
)  # fmt: skip


@click.command("apply")
@click.argument("model_path", type=options.PATH, metavar="MODEL")
@options.cubes
@options.output(
    "DIR", "The folder to write. {stem} becomes each cube's name; several cubes need it."
)
@options.settings
@options.limits
@options.hardware
@options.dry_run
def command(
    model_path: Path,
    cubes: tuple[Path, ...],
    list_file: Path | None,
    output: Path,
    dry_run: bool,
    **shared: Any,
) -> None:
    """Colour cubes with a stored model, so that equal spectra get equal colours.

    \b
    Example:
      somrpm apply model.npz flights/*.hdr -o 'pictures/{stem}'
    """
    from somrpm_cli.cli.invocation import Invocation, listed_cubes
    from somrpm_cli.pipeline.adapting import check_calibrations
    from somrpm_cli.pipeline.apply import apply_model
    from somrpm_cli.pipeline.batches import for_each_cube
    from somrpm_cli.pipeline.fingerprint import fingerprint
    from somrpm_cli.pipeline.publishing import provenance
    from somrpm_cli.writers.model_archive import read_model

    call, paths = Invocation(**shared), listed_cubes(cubes, list_file)
    model = read_model(model_path)
    job = call.job(call.config_over(model.config, FREE_SETTINGS), list_file, model_path)
    check_calibrations(model.preparation, job.config)
    if dry_run:
        from somrpm_cli.cli.facts import print_facts
        from somrpm_cli.pipeline.inspecting import plan_applying

        for path in paths:
            print_facts(plan_applying(job, model.preparation, path))
    else:
        source = provenance(model_path, fingerprint([model_path], 1))
        for_each_cube(job, partial(apply_model, model, source), paths, str(output))
