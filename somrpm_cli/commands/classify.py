import logging
from pathlib import Path
from typing import Any

import click

from somrpm_cli import options
from somrpm_cli.console import print_facts, show

log = logging.getLogger(__name__)

SPLIT_KEYS = ("train_fraction", "split", "folds", "repeats", "block_size")


@click.command("classify")
@click.argument("cube", type=options.PATH)
@click.option(
    "--labels",
    required=True,
    type=options.PATH,
    metavar="FILE",
    help="A raster or shapes of classes; 0 and no-data are unlabelled.",
)
@options.output("DIR", "The folder for the class map, the classifier, the scores and the report.")
@click.option(
    "--method",
    type=options.METHODS,
    multiple=True,
    help="Repeatable; the first is the main one. Default: svm-dica.",
)
@options.feature_options
@click.option(
    "--classifier",
    type=click.Choice(["knn", "kernel"]),
    help="Default: knn. kernel also learns from unlabelled pixels, and suits --method mnf.",
)
@click.option(
    "--train-fraction",
    type=float,
    metavar="SHARE",
    help="Of each class, to train on when scoring. Default: 0.1, unless labels are few.",
)
@click.option(
    "--split",
    type=click.Choice(["auto", "random", "folds", "blocks"]),
    help="Default: folds for few labels, else random; the score on blocks goes beside it.",
)
@click.option(
    "--repeats", type=int, metavar="N", help="Splits to average over. Default: 5; fewer of folds."
)
@click.option(
    "--test-labels",
    type=options.PATH,
    metavar="FILE",
    help="Score on these instead of splitting. Nothing is learnt from them.",
)
@options.polygons
@options.settings
@options.limits
@options.dry_run
def command(
    cube: Path, labels: Path, output: Path, test_labels: Path | None, polygons: bool, dry_run: bool,
    **given: Any,
) -> None:  # fmt: skip
    """Reduce a labelled cube, classify it, score that, and map the whole scene.

    \b
    Example:
      somrpm classify scene.hdr --labels fields.tif -o result --method svm-dica --method pca
    """
    from somrpm._runtime.threads import submit
    from somrpm.engine.dataset import Backend
    from somrpm.engine.scene import open_scenes
    from somrpm.reduction.labels import read_labels, read_test_labels
    from somrpm.reduction.mapping import MAP_BYTES, allocate_map, map_classes, plan_features
    from somrpm.reduction.scoring import score_map, score_splits, scored_classes
    from somrpm.reduction.training import read_training_set
    from somrpm_cli.dry_run import plan_reduction
    from somrpm_cli.job import Invocation
    from somrpm_cli.outputs.classification import ClassFolder
    from somrpm_cli.scopes import reducing

    call = Invocation.for_reduction(given)
    job = call.job()
    config, methods = job.config, list(dict.fromkeys(job.config.reduction.method))
    unused = SPLIT_KEYS if test_labels else ["test_label_field"]
    idle = ["neighbors"] if config.reduction.classifier == "kernel" else []
    call.warn_of_unused(reducing(config.reduction, [*unused, *idle]))

    (scene,) = open_scenes([cube], config.input, config.peaks, job.resources)
    known = read_labels(labels, config.reduction.label_field, scene, config)
    test = read_test_labels(test_labels, known, scene, config) if test_labels else None
    count, inputs = len(known.places), [*known.files, *(test.files if test else ())]
    plan = plan_features(
        scene, config, job.resources, count + (len(test.places) if test else 0), count
    )
    with Backend(job.resources).dataset([scene], config, plan) as dataset:
        if dry_run:
            print_facts(plan_reduction(dataset, count, maps=MAP_BYTES))
            return
        with ClassFolder(output, job, dataset, methods, polygons, inputs) as folder:
            allocate = dataset.allocator()
            training = read_training_set(dataset, known, allocate)
            classes = scored_classes(training, test) if test else training.classes
            extractors = [submit(training.fit_all, method) for method in methods]
            scores = {} if test else score_splits(training, methods)
            planes = allocate_map(scene, allocate)
            for method, extractor in zip(methods, extractors, strict=True):
                classifier = training.classifier(method, extractor.result())
                mapped = map_classes(classifier, dataset, training.reader, planes)
                folder.write_map(classifier, mapped)
                if test:
                    scores[method] = score_map(training, mapped.classes, test, classes)
            metrics = folder.finish_training(training, scores, classes, known, test)
    if not call.quiet:
        _print_scores(metrics)


def _print_scores(metrics: dict[str, Any]) -> None:
    from somrpm.reduction.scoring import SCORES, scores_by_split

    splits = scores_by_split(metrics["methods"], metrics["split"])
    show(f"{'split':<13}{'method':<10}{'OA':<17}{'AA':<17}kappa")
    for kind, scores in splits.items():
        for method, score in scores.items():
            cells = [_cell(score[name], score.get(f"{name}_std")) for name in SCORES]
            show(f"{kind:<13}{method:<10}{''.join(cells)}".rstrip())
    if "random" in splits or "folds" in splits:
        log.info("Only the score on blocks predicts accuracy on new ground; others are too high.")


def _cell(mean: float | None, spread: float | None) -> str:
    text = "none" if mean is None else f"{mean:.3f}"
    if spread is not None:
        text += f" +- {spread:.3f}"
    return text.ljust(17)
