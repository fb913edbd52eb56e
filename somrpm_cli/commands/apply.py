from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from somrpm.errors import ConfigError
from somrpm_cli import options
from somrpm_cli.console import Facts, print_plans

if TYPE_CHECKING:
    from somrpm.engine.dataset import Backend
    from somrpm.estimator import SOMRPM
    from somrpm.model import Model
    from somrpm.reduction.classifier import Classifier
    from somrpm_cli.job import Job


@click.command("apply")
@click.argument("model_path", type=options.PATH, metavar="MODEL")
@options.cubes
@options.output(
    "DIR", "The folder to write. {stem} becomes each cube's name; several cubes need it."
)
@click.option(
    "--summary",
    type=options.PATH,
    metavar="FILE",
    help="A table of the cubes. Default, for several or a --list: summary.csv above their folders.",
)
@options.polygons
@options.settings
@options.limits
@options.hardware
@options.dry_run
def command(
    model_path: Path,
    cubes: tuple[Path, ...],
    list_file: Path | None,
    output: Path,
    summary: Path | None,
    polygons: bool,
    dry_run: bool,
    **shared: Any,
) -> None:
    """Colour cubes with a stored model.

    Colours mean the same in all of them. MODEL may also be a classifier from
    `somrpm classify`: the cubes then get class maps.

    \b
    Example:
      somrpm apply model.npz flights/*.hdr -o "pictures/{stem}"
    """
    from somrpm.adapting import check_calibrations
    from somrpm.estimator import load
    from somrpm.reduction.classifier import holds_classifier, read_classifier
    from somrpm_cli.job import Invocation, listed_cubes
    from somrpm_cli.outputs.batches import folders_for, for_each_cube, summary_for
    from somrpm_cli.outputs.folder import provenance
    from somrpm_cli.scopes import APPLYING_A_CLASSIFIER, APPLYING_A_SOM

    call, paths = Invocation(**shared), listed_cubes(cubes, list_file)
    stored: Model | Classifier
    if holds_classifier(model_path):
        if call.device == "cuda":
            raise ConfigError("a classifier runs on the CPU; leave out --device cuda.")
        stored, scope = read_classifier(model_path), APPLYING_A_CLASSIFIER
        work = partial(_classify_cube, stored, polygons)
    else:
        if polygons:
            raise ConfigError(
                f"{model_path} gives colours, not classes, so there are no polygons. Leave out "
                "--polygons, and then give the result to `somrpm cluster --polygons`."
            )
        estimator, scope = load(model_path), APPLYING_A_SOM
        stored, work = estimator.model_, partial(_color_cube, estimator)
    job = call.job(call.config_over(stored.config, scope), list_file, model_path)
    check_calibrations(stored.preparation, job.config)
    if dry_run:
        from somrpm_cli.dry_run import plan_applying

        folders_for(paths, str(output))
        print_plans({str(path): partial(plan_applying, job, stored, path) for path in paths})
    else:
        if list_file and not summary:  # a script cannot know how long its list is
            summary = summary_for(str(output))
        for_each_cube(job, partial(work, provenance(model_path)), paths, str(output), summary)


def _color_cube(
    estimator: SOMRPM, source: Facts, job: Job, backend: Backend, cube: Path, output: Path
) -> Facts:
    """Write one cube's folder, and return its metrics. `source` is the model's provenance."""
    from somrpm.adapting import open_for
    from somrpm_cli.outputs.scene import SceneFolder

    scene = open_for(estimator.model_.preparation, cube, job.config)
    with (
        backend.dataset([scene], job.config) as dataset,
        SceneFolder(output, job, dataset, model_source=source) as folder,
    ):
        return folder.write_results(estimator.model_, estimator.map_dataset(dataset))


def _classify_cube(
    classifier: Classifier,
    polygons: bool,
    source: Facts,
    job: Job,
    backend: Backend,
    cube: Path,
    output: Path,
) -> Facts:
    from somrpm.adapting import open_for
    from somrpm.reduction.mapping import classify_scene, plan_features
    from somrpm_cli.outputs.classification import ClassFolder

    scene = open_for(classifier.preparation, cube, job.config)
    plan = plan_features(scene, job.config, backend.resources, len(classifier.features), 0)
    with (
        backend.dataset([scene], job.config, plan) as dataset,
        ClassFolder(output, job, dataset, [classifier.method], polygons, applying=True) as folder,
    ):
        mapped, marked = classify_scene(classifier, dataset)
        folder.write_map(classifier, mapped)
        return folder.finish_applying(classifier, marked, source)
