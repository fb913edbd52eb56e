import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import print_facts

if TYPE_CHECKING:
    from somrpm_cli.job import Job

log = logging.getLogger(__name__)

LABEL_KEYS = ("label_field", "max_labels")
NOT_FOR_PEAKS = ("preprocess", "savgol.", "baseline.", "reduction.", "output.png")


@click.command("reduce")
@click.argument("cube", type=options.PATH)
@options.output("FILE", "Features as .tif (GeoTIFF), .img (ENVI) or .npy; or peaks as .imzML.")
@click.option("--method", type=options.METHODS, help="Default: svm-dica.")
@click.option(
    "--labels",
    type=options.PATH,
    metavar="FILE",
    help="A raster or shapes of classes, for lda, dica and svm-dica.",
)
@options.feature_options
@options.settings
@options.limits
@options.dry_run
def command(
    cube: Path, output: Path, method: str | None, labels: Path | None, dry_run: bool, **given: Any
) -> None:
    """Write a cube of a few features, and a sheet of their images.

    An output that ends in .imzML gets the measured peaks of mass spectra instead.

    \b
    Example:
      somrpm reduce scene.hdr -o features.tif --method svm-dica --labels fields.geojson
      somrpm reduce section.imzML -o peaks.imzML
    """
    from somrpm.engine.dataset import Backend
    from somrpm.engine.scene import open_scenes
    from somrpm.reduction.labels import read_labels
    from somrpm.reduction.mapping import plan_features
    from somrpm.reduction.methods import needs_labels
    from somrpm.reduction.training import read_training_set
    from somrpm_cli.dry_run import plan_reduction
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.features import checked_output, write_features
    from somrpm_cli.outputs.staging import OutputFile
    from somrpm_cli.scopes import Scope, reducing

    call = Invocation.for_reduction(given | {"method": method and (method,)})
    job = call.job(None, labels)
    if output.suffix.lower() in (".imzml", ".ibd"):
        if method or labels or given["features"] is not None or given["smooth"]:
            raise ConfigError(
                "imzML holds peaks, and features have no m/z. Leave out --method, --labels, "
                "--features and --smooth, or end the output's name in .tif."
            )
        call.warn_of_unused(Scope(NOT_FOR_PEAKS))
        _export_peaks(cube, output, job, dry_run)
        return
    config, (first, *others) = job.config, job.config.reduction.method
    if others:
        log.warning("of the methods in reduction.method, `reduce` uses only the first, %s", first)
    call.warn_of_unused(reducing(config.reduction, () if needs_labels(first) else LABEL_KEYS))
    if needs_labels(first) and labels is None:
        raise ConfigError(f"{first} needs --labels. Without labels, use --method pca, ica or mnf.")
    if labels and not needs_labels(first):
        log.warning("%s uses no labels, so %s is not read", first, labels)
        labels = None

    (scene,) = open_scenes([cube], config.input, config.peaks, job.resources)
    output = checked_output(output, scene)
    known = read_labels(labels, config.reduction.label_field, scene, config) if labels else None
    count = len(known.places) if known else 0
    inputs = [*scene.files, *job.settings_files, *(known.files if known else ())]
    plan = plan_features(scene, config, job.resources, count, count or scene.pixels)
    with Backend(job.resources).dataset([scene], config, plan) as dataset:
        if dry_run:
            print_facts(plan_reduction(dataset, count, maps=0))
            return
        with (
            OutputFile(output, inputs) as file,
            OutputFile(output.with_name(f"{output.stem}_components.png"), inputs) as sheet,
        ):
            training = read_training_set(dataset, known, dataset.allocator())
            write_features(file, sheet, training, first, training.fit_all(first))


def _export_peaks(cube: Path, output: Path, job: Job, dry_run: bool) -> None:
    from somrpm._runtime.progress import seconds_by_stage
    from somrpm.engine.dataset import Backend
    from somrpm.engine.scene import open_scenes
    from somrpm.reduction.mapping import plan_features
    from somrpm.reduction.peak_cube import check_masses, write_peak_cube
    from somrpm_cli.dry_run import plan_reduction
    from somrpm_cli.outputs.staging import OutputFile

    if output.suffix.lower() == ".ibd":
        output = output.with_suffix(".imzML")
    (scene,) = open_scenes([cube], job.config.input, job.config.peaks, job.resources)
    check_masses(scene)
    plan = plan_features(scene, job.config, job.resources, 0, 0)
    with Backend(job.resources).dataset([scene], job.config, plan) as dataset:
        if dry_run:
            print_facts(plan_reduction(dataset, 0, maps=0))
            return
        with OutputFile(output, [*scene.files, *job.settings_files]) as file:
            write_peak_cube(file.stage(), dataset)
            file.commit()
    log.info("Wrote %s and its .ibd in %.1f s", output, seconds_by_stage()["total"])
