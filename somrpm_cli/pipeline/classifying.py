"""`classify`: score the methods, then fit each to all the training labels and map the scene."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from somrpm_cli.arrays import Array
from somrpm_cli.config.methods import MethodName
from somrpm_cli.config.schema import Config
from somrpm_cli.pipeline import class_maps
from somrpm_cli.pipeline.describing import Facts
from somrpm_cli.pipeline.fingerprint import fingerprint
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.labels import Labels, has_fields, read_labels
from somrpm_cli.pipeline.publishing import provenance
from somrpm_cli.pipeline.reduction_memory import describe_fitting, plan_features
from somrpm_cli.pipeline.scoring import Score, score_map, score_splits, scored_classes, unseen
from somrpm_cli.pipeline.studying import Study, study
from somrpm_cli.reduction.classifier import STORED_SECTIONS, Classifier, Extractor, PixelClass
from somrpm_cli.report.classification_figures import label_map, page_picture
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.memory import Budget
from somrpm_cli.shards.scene import Scene, open_scenes
from somrpm_cli.threads import map_in_order
from somrpm_cli.writers.classifier_archive import write_classifier
from somrpm_cli.writers.folder import OutputFolder
from somrpm_cli.writers.tables import csv_text

REPORT = "report.html"


def classify(
    job: Job, cube: Path, label_file: Path, test_file: Path | None, output: Path, dry_run: bool
) -> Facts:
    """Return the metrics, or for a dry run the plan."""
    config = job.config
    methods = list(dict.fromkeys(config.reduction.method))
    with job.backend() as backend, Scratch() as scratch:
        (scene,) = open_scenes([cube], config.input, scratch)
        labels, test = _read_labels(label_file, test_file, scene, config, scratch)
        labelled = len(labels.places)
        plan = plan_features(scene, job, labelled + (len(test.places) if test else 0), labelled)
        if dry_run:
            return describe_fitting(scene, job, plan, labelled, maps=1)
        inputs = [*scene.files, *labels.files, *(test.files if test else ()), *job.settings_files]
        with OutputFolder(output, inputs, _output_names(methods, config, scene)) as folder:
            allocate = Budget(plan.spare, scratch).allocate
            studied = study(backend.corpus([scene], plan), config, labels, allocate)
            classes = scored_classes(studied, test) if test else studied.classes
            scores = {} if test else score_splits(studied, methods)
            class_map, pictures = allocate(scene.shape, np.uint8), {}
            extractors = list(map_in_order(studied.fit_all, methods, plan.threads))
            for method, extractor in zip(methods, extractors, strict=True):
                classifier = _classifier(studied, method, extractor)
                sizes = _map_and_write(folder, studied, classifier, class_map)
                if test:
                    scores[method] = score_map(studied, class_map, test, classes)
                if config.output.report:
                    pictures[method] = page_picture(class_map, studied.classes)
            metrics = class_maps.scene_metrics(job, classifier, scene, sizes, plan.threads)
            metrics |= _label_metrics(studied, classes, labels, test) | {"methods": scores}
            metrics["pixels"]["labelled"] = len(studied.places)
            _write_confusion(folder, scores, classes)
            if config.output.report:
                folder.write(REPORT, _report(studied, metrics, pictures))
            class_maps.commit(job, folder, metrics)
    return metrics


def _names(method: MethodName, config: Config) -> tuple[str, str]:
    """Return the stem of a method's map, and the name of its classifier."""
    suffix = "" if method == config.reduction.method[0] else f"_{method}"
    return class_maps.MAP + suffix, f"classifier{suffix}.npz"


def _output_names(methods: list[MethodName], config: Config, scene: Scene) -> list[str]:
    names = [REPORT] if config.output.report else []
    for method in methods:
        stem, archive = _names(method, config)
        names += class_maps.map_names(stem, config.output, scene)
        if config.output.model:
            names.append(archive)
    return names


def _map_and_write(
    folder: OutputFolder, studied: Study, classifier: Classifier, class_map: Array
) -> Array:
    """Fill `class_map`, and return how many pixels each class has in it."""
    corpus, output = studied.corpus, studied.config.output
    stem, archive = _names(classifier.method, studied.config)
    sizes = class_maps.map_classes(classifier, corpus, studied.feed, class_map)
    class_maps.write_map(folder, stem, classifier, corpus, class_map, sizes, output)
    if output.model:
        write_classifier(folder.stage(archive), classifier)
    return sizes


def _read_labels(
    label_file: Path, test_file: Path | None, scene: Scene, config: Config, scratch: Scratch
) -> tuple[Labels, Labels | None]:
    settings = config.reduction
    labels = read_labels(label_file, settings.label_field, scene, config, scratch)
    if test_file is None:
        return labels, None
    known = dict.fromkeys(np.unique(labels.ids).tolist(), (None, None)) | labels.legend
    field = settings.test_label_field
    if field is None and has_fields(test_file):
        field = settings.label_field
    return labels, unseen(read_labels(test_file, field, scene, config, scratch, known), labels)


def _classifier(studied: Study, method: MethodName, extractor: Extractor) -> Classifier:
    config = Config(**{section: getattr(studied.config, section) for section in STORED_SECTIONS})
    settings = replace(config.reduction, method=(method,), label_field=None, test_label_field=None)
    return Classifier(
        replace(config, reduction=settings), studied.feed.preparation, extractor, studied.classes,
        studied.features(extractor), studied.members,
    )  # fmt: skip


def _label_metrics(
    studied: Study, classes: tuple[PixelClass, ...], labels: Labels, test: Labels | None
) -> dict[str, Any]:
    sizes = dict(zip(studied.classes, np.bincount(studied.members).tolist(), strict=True))
    return {
        "labels": provenance(labels.path, fingerprint(labels.files, 1)),
        "test_labels": test and provenance(test.path, fingerprint(test.files, 1)),
        "split": "test_labels" if test else studied.config.reduction.split,
        "classes": [
            {"id": each.id, "name": each.name, "color": each.hex, "labelled": sizes.get(each, 0)}
            for each in classes
        ],
    }


def _write_confusion(
    folder: OutputFolder, scores: dict[MethodName, Score], classes: tuple[PixelClass, ...]
) -> None:
    for method, score in scores.items():
        for name, part in ((method, score), (f"{method}_blocks", score.get("blocks", {}))):
            if "confusion" in part:
                folder.write(f"confusion/{name}.csv", _confusion_table(part, classes))


def _confusion_table(score: Score, classes: tuple[PixelClass, ...]) -> str:
    matrix: Array = score["confusion"]
    rows = [
        [each.title, *counts, score["recall"][each.id]]
        for each, counts in zip(classes, matrix.tolist(), strict=True)
    ]
    return csv_text(["true \\ predicted", *(each.title for each in classes), "recall"], rows)


def _report(studied: Study, metrics: dict[str, Any], pictures: dict[MethodName, str]) -> str:
    from somrpm_cli.report.classification import render_classification

    scene = studied.scene
    truth = page_picture(label_map(scene.shape, studied.places, studied.members), studied.classes)
    return render_classification(scene.cube.path.name, scene.shape, metrics, truth, pictures)
