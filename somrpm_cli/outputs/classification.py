"""What `classify` writes, and `apply` with a classifier: class maps, scores and the report."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.engine.dataset import Dataset
from somrpm.io.writers import check_raster, write_raster
from somrpm.io.writers.rasters import RASTER_SUFFIXES
from somrpm.io.writers.tables import csv_text
from somrpm.preprocessing.preparation import Preparation
from somrpm.reduction.classifier import Classifier, PixelClass, color_table, write_classifier
from somrpm.reduction.labels import Labels
from somrpm.reduction.scoring import Score
from somrpm.reduction.training import TrainingSet
from somrpm_cli.console import Facts
from somrpm_cli.job import Job
from somrpm_cli.outputs.class_spectra import SPECTRA, class_spectra
from somrpm_cli.outputs.folder import OutputFolder, band_metrics, provenance, total_seconds
from somrpm_cli.outputs.staging import with_sidecars
from somrpm_cli.report.classification import (
    label_map,
    page_picture,
    render_classification,
)

log = logging.getLogger(__name__)

REPORT = "report.html"


class ClassFolder(OutputFolder):
    """The first of the `methods` is the main one. `applying` leaves out all but the maps."""

    def __init__(
        self, path: Path, job: Job, dataset: Dataset, methods: Sequence[MethodName],
        inputs: Sequence[Path] = (), applying: bool = False,
    ) -> None:  # fmt: skip
        self._job, self._scene, self._main, output = (
            job,
            dataset.scene,
            methods[0],
            job.config.output,
        )
        self._dataset = dataset
        self._keeps_classifiers = output.model and not applying
        self._pictures: dict[MethodName, str] | None = (
            {} if output.report and not applying else None
        )
        names = [SPECTRA, REPORT] if self._pictures is not None else [SPECTRA]
        for stem, archive in map(self._names, methods):
            check_raster(
                Path(raster := stem + RASTER_SUFFIXES[output.format]), self._scene.location
            )
            names += [*with_sidecars(raster), f"{stem}.csv"] + [f"{stem}.png"] * output.png
            names += [archive] * self._keeps_classifiers
        super().__init__(path, [*dataset.files, *inputs, *job.settings_files], names)

    def _names(self, method: MethodName) -> tuple[str, str]:
        """Return the stem of a method's map, and the name of its classifier."""
        suffix = "" if method == self._main else f"_{method}"
        return f"classes{suffix}", f"classifier{suffix}.npz"

    def write_map(self, classifier: Classifier, class_map: Array, sizes: Array) -> None:
        scene, output, classes = self._scene, self._job.config.output, classifier.classes
        stem, archive = self._names(classifier.method)
        ids = np.array([0, *(each.id for each in classes)])
        ids = ids.astype(np.min_scalar_type(ids.max()))
        colormap, names = None, None
        if ids.itemsize <= 2:  # no format has a palette or names for wider values
            colormap = np.zeros((int(ids.max()) + 1, 3), np.uint8)
            colormap[ids] = color_table(classes)[:, :3]
            given = {each.id: each.name or f"class {each.id}" for each in classes}
            names = [
                "unclassified",
                *(given.get(value, "") for value in range(1, int(ids.max()) + 1)),
            ]
        write_raster(
            self.stage(stem + RASTER_SUFFIXES[output.format]),
            lambda z, start, stop: ids[class_map[z, start:stop, :, None]],
            (*scene.shape, 1), ids.dtype, location=self.with_lonlat(scene.location), nodata=0,
            colormap=colormap, class_names=names,
        )  # fmt: skip
        rows = [
            (each.id, each.name, each.hex, size) for each, size in zip(classes, sizes, strict=True)
        ]
        self.write(f"{stem}.csv", csv_text(("class", "name", "color", "pixels"), rows))
        if classifier.method == self._main:
            self.write(SPECTRA, class_spectra(self._dataset, classifier, class_map))
        if output.png:
            from somrpm_cli.report.sheets import class_picture

            title = f"{scene.cube.path.name}: {classifier.method}"
            self.write(f"{stem}.png", class_picture(title, class_map, classes))
        if self._keeps_classifiers:
            write_classifier(self.stage(archive), classifier)
        if self._pictures is not None:
            self._pictures[classifier.method] = page_picture(class_map, classes)

    def finish_applying(
        self, classifier: Classifier, sizes: Array, marked: int, source: Facts
    ) -> Facts:
        """Put the outputs in place, and return the metrics."""
        classes = [
            {"id": each.id, "name": each.name, "color": each.hex, "pixels": int(size)}
            for each, size in zip(classifier.classes, sizes, strict=True)
        ]
        metrics = self._metrics(classifier.preparation, sizes)
        valid = metrics["pixels"]["valid"] + marked
        metrics["pixels"] |= {"valid": valid, "marked": marked}
        if classifier.preparation.novelty:
            metrics["pixels"] |= {"novel": marked, "novel_share": marked / valid}
        metrics["method"] = classifier.method
        return self._finish(metrics | {"model": source, "classes": classes})

    def finish_training(
        self, training: TrainingSet, sizes: Array, scores: dict[MethodName, Score],
        classes: tuple[PixelClass, ...], labels: Labels, test: Labels | None,
    ) -> Facts:  # fmt: skip
        """Likewise, with the scores. `classes` are those of the confusion matrices."""
        metrics = self._metrics(training.reader.preparation, sizes)
        metrics |= _label_metrics(training, classes, labels, test) | {"methods": scores}
        metrics["pixels"]["labelled"] = len(training.places)
        for method, score in scores.items():
            for name, part in ((method, score), (f"{method}_blocks", score.get("blocks", {}))):
                if "confusion" in part:
                    self.write(f"confusion/{name}.csv", _confusion_table(part, classes))
        if self._pictures is not None:
            name, shape = self._scene.cube.path.name, self._scene.shape
            truth = page_picture(
                label_map(shape, training.places, training.members), training.classes
            )
            self.write(REPORT, render_classification(name, shape, metrics, truth, self._pictures))
        return self._finish(metrics)

    def _metrics(self, preparation: Preparation, sizes: Array) -> Facts:
        return self._job.metrics() | {
            "cube": provenance(self._scene.cube.path, self._scene.files),
            "pixels": {"total": self._scene.pixels, "valid": int(sizes.sum())},
            "bands": band_metrics(preparation.bands),
            "config": msgspec.to_builtins(self._job.config),
        }

    def _finish(self, metrics: Facts) -> Facts:
        self.commit(metrics := metrics | total_seconds())
        log.info("Wrote %s in %.1f s", self.path, metrics["seconds"]["total"])
        return metrics


def _label_metrics(
    training: TrainingSet, classes: tuple[PixelClass, ...], labels: Labels, test: Labels | None
) -> dict[str, Any]:
    sizes = dict(zip(training.classes, np.bincount(training.members).tolist(), strict=True))
    return {
        "labels": provenance(labels.path, labels.files),
        "test_labels": test and provenance(test.path, test.files),
        "split": "test_labels" if test else training.config.reduction.split,
        "classes": [
            {"id": each.id, "name": each.name, "color": each.hex, "labelled": sizes.get(each, 0)}
            for each in classes
        ],
    }


def _confusion_table(score: Score, classes: tuple[PixelClass, ...]) -> str:
    matrix: Array = score["confusion"]
    rows = [
        [each.title, *counts, score["recall"][each.id]]
        for each, counts in zip(classes, matrix.tolist(), strict=True)
    ]
    return csv_text(["true \\ predicted", *(each.title for each in classes), "recall"], rows)
