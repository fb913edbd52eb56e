from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from somrpm_cli.cli import options

if TYPE_CHECKING:
    from somrpm_cli.pipeline.job import Job

METHODS = click.Choice(["pca", "ica", "mnf", "lda", "dica", "svm-dica"], case_sensitive=False)


def feature_options(function: Callable[..., None]) -> Callable[..., None]:
    """The options that `classify` shares."""
    for option in (
        click.option(
            "--label-field",
            metavar="NAME",
            help="The GeoJSON property with the class, or the labels' array in a .mat file.",
        ),
        click.option(
            "--smooth",
            is_flag=True,
            default=None,
            help="Pass the features through an edge-keeping 9 x 9 filter.",
        ),
        click.option("--features", type=int, metavar="N", help="How many to make. Default: 10."),
    ):
        function = option(function)
    return function


def job_with(given: dict[str, Any]) -> "Job":
    """Make the job. An option that is named as a key under `reduction` sets that key."""
    from somrpm_cli.cli.invocation import Invocation
    from somrpm_cli.config.loading import changed
    from somrpm_cli.config.schema import ReductionConfig

    keys = ReductionConfig.__struct_fields__
    call = Invocation(**{name: given[name] for name in given if name not in keys})
    changes = {f"reduction.{key}": given[key] for key in keys if given.get(key) not in (None, ())}
    return call.job(changed(call.config(), changes))


@click.command("reduce")
@click.argument("cube", type=options.PATH)
@options.output("FILE", "The reduced cube: .tif for GeoTIFF, .img for ENVI, or .npy.")
@click.option("--method", type=METHODS, help="Default: svm-dica.")
@click.option(
    "--labels",
    type=options.PATH,
    metavar="FILE",
    help="A raster or GeoJSON of classes, for lda, dica and svm-dica.",
)
@feature_options
@options.settings
@options.limits
@options.dry_run
def command(
    cube: Path, output: Path, method: str | None, labels: Path | None, dry_run: bool, **given: Any
) -> None:
    """Write a cube of a few features, and a sheet of their images.

    \b
    Example:
      somrpm reduce scene.hdr -o features.tif --method svm-dica --labels fields.geojson
    """
    from somrpm_cli.cli.facts import print_facts
    from somrpm_cli.pipeline.reducing import reduce_cube

    job = job_with(given | {"method": method and (method,)})
    if plan := reduce_cube(job, cube, labels, output, dry_run):
        print_facts(plan)
