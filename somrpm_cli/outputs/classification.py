"""What `classify` writes, and `apply` with a classifier: class maps, scores and the report."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from somrpm._typing import Array
from somrpm.analysis.areas import class_areas
from somrpm.config import MethodName
from somrpm.cube import Legend
from somrpm.engine.dataset import Dataset
from somrpm.io.writers import check_raster, write_raster
from somrpm.io.writers.polygons import write_polygons
from somrpm.io.writers.rasters import RASTER_SUFFIXES
from somrpm.io.writers.tables import csv_text
from somrpm.preprocessing.preparation import Preparation
from somrpm.reduction.classifier import Classifier, PixelClass, color_table, write_classifier
from somrpm.reduction.labels import Labels
from somrpm.reduction.mapping import ClassMap
from somrpm.reduction.scoring import Score, main_split, scores_by_split
from somrpm.reduction.training import TrainingSet
from somrpm_cli.console import Facts
from somrpm_cli.job import Job
from somrpm_cli.outputs.folder import OutputFolder, band_metrics, provenance, total_seconds
from somrpm_cli.outputs.regions import spectrum_table
from somrpm_cli.outputs.staging import with_sidecars
from somrpm_cli.report.classification import PageMap, page_map, render_classification

log = logging.getLogger(__name__)

REPORT, ACCURACY = "report.html", "accuracy.csv"


class ClassFolder(OutputFolder):
    """The first of the `methods` is the main one. `applying` leaves out all but the maps."""

    def __init__(
        self, path: Path, job: Job, dataset: Dataset, methods: Sequence[MethodName], polygons: bool,
        inputs: Sequence[Path] = (), applying: bool = False,
    ) -> None:  # fmt: skip
        self._job, self._scene, self._main = job, dataset.scene, methods[0]
        self._polygons, output = polygons, job.config.output
        self._raster = RASTER_SUFFIXES[output.format]
        self._keeps_classifiers = output.model and not applying
        self._pictures: dict[MethodName, PageMap] | None = (
            {} if output.report and not applying else None
        )
        self._extents: dict[int, Facts] = {}  # the pixels and area of each id in the main map
        names = [REPORT] if self._pictures is not None else []
        names += [] if applying else [ACCURACY]
        check_raster(Path(f"classes{self._raster}"), self._scene.location)
        for end in map(self._ending, methods):
            for raster in ("classes", "confidence"):
                names += with_sidecars(raster + end + self._raster)
            names += [f"classes{end}.csv", f"spectra{end}.csv"]
            names += [f"classes{end}.png"] * output.png + [f"classes{end}.gpkg"] * polygons
            names += [f"classifier{end}.npz"] * self._keeps_classifiers
        super().__init__(path, [*dataset.files, *inputs, *job.settings_files], names)

    def _ending(self, method: MethodName) -> str:
        """Return what the stems of a method's files end in."""
        return "" if method == self._main else f"_{method}"

    def write_map(self, classifier: Classifier, mapped: ClassMap) -> None:
        classes, end = classifier.classes, self._ending(classifier.method)
        self._write_layers(classes, mapped, end)
        self._write_tables(classifier, mapped, end)
        if self._job.config.output.png:
            from somrpm_cli.figures.sheets import class_picture

            title = f"{self._scene.cube.path.name}: {classifier.method}"
            self.write(f"classes{end}.png", class_picture(title, mapped.classes, classes))
        if self._keeps_classifiers:
            write_classifier(self.stage(f"classifier{end}.npz"), classifier)
        if self._pictures is not None:
            self._pictures[classifier.method] = page_map(mapped.classes, classes)

    def _write_layers(self, classes: tuple[PixelClass, ...], mapped: ClassMap, end: str) -> None:
        scene, location = self._scene, self.with_lonlat(self._scene.location)
        ids = np.array([0, *(each.id for each in classes)])
        ids = ids.astype(np.min_scalar_type(ids.max()))
        given = {each.id: each.name or f"class {each.id}" for each in classes}
        colormap, names = None, None
        if ids.itemsize <= 2:  # no format has a palette or names for wider values
            colormap = np.zeros((int(ids.max()) + 1, 3), np.uint8)
            colormap[ids] = color_table(classes)[:, :3]
            names = [
                "unclassified",
                *(given.get(value, "") for value in range(1, int(ids.max()) + 1)),
            ]

        def read(z: int, start: int, stop: int) -> Array:
            return ids[mapped.classes[z, start:stop, :, None]]

        write_raster(
            self.stage(f"classes{end}{self._raster}"), read, (*scene.shape, 1), ids.dtype,
            location=location, nodata=0, colormap=colormap, class_names=names,
        )  # fmt: skip
        write_raster(
            self.stage(f"confidence{end}{self._raster}"),
            lambda z, start, stop: mapped.confidence[z, start:stop, :, None], (*scene.shape, 1),
            np.float32, location=location, nodata=np.nan, band_names=["confidence"],
        )  # fmt: skip
        if self._polygons:
            legend: Legend = {each.id: (given[each.id], each.color) for each in classes}
            path = self.stage(f"classes{end}.gpkg")
            write_polygons(path, read, scene.shape, location=scene.location, legend=legend)

    def _write_tables(self, classifier: Classifier, mapped: ClassMap, end: str) -> None:
        scene, classes = self._scene, classifier.classes
        areas = class_areas(
            lambda z, start, stop: mapped.classes[z, start:stop], scene.shape, scene.location,
            len(classes) + 1,
        )  # fmt: skip
        extents = {
            each.id: {"pixels": int(areas.pixels[value])} | areas.columns(value)
            for value, each in enumerate(classes, 1)
        }
        rows = [(each.id, each.name, each.hex, *extents[each.id].values()) for each in classes]
        header = "class", "name", "color", *extents[classes[0].id]
        self.write(f"classes{end}.csv", csv_text(header, rows))
        spectra = dict(zip((f"class {each.id}" for each in classes), mapped.spectra, strict=True))
        self.write(f"spectra{end}.csv", spectrum_table(classifier.preparation.bands, spectra))
        if classifier.method == self._main:
            self._extents = extents

    def finish_applying(self, classifier: Classifier, marked: int, source: Facts) -> Facts:
        """Put the outputs in place, and return the metrics."""
        metrics = self._metrics(classifier.preparation, classifier.classes)
        valid = metrics["pixels"]["valid"] + marked
        metrics["pixels"] |= {"valid": valid, "marked": marked}
        if classifier.preparation.novelty:
            metrics["pixels"] |= {"novel": marked, "novel_share": marked / valid}
        return self._finish(metrics | {"method": classifier.method, "model": source})

    def finish_training(
        self, training: TrainingSet, scores: dict[MethodName, Score],
        classes: tuple[PixelClass, ...], labels: Labels, test: Labels | None,
    ) -> Facts:  # fmt: skip
        """Put the outputs in place with the scores, and return the metrics.

        `classes` are those of the confusion matrices.
        """
        metrics = self._metrics(training.reader.preparation, classes)
        metrics |= {
            "labels": provenance(labels.path, labels.files),
            "test_labels": test and provenance(test.path, test.files),
            "split": "test_labels" if test else main_split(training),
            "methods": scores,
        }
        sizes = dict(zip(training.classes, np.bincount(training.members).tolist(), strict=True))
        for each, facts in zip(classes, metrics["classes"], strict=True):
            facts["labelled"] = sizes.get(each, 0)
        metrics["pixels"]["labelled"] = len(training.places)
        for method, score in scores.items():
            for name, part in ((method, score), (f"{method}_blocks", score.get("blocks", {}))):
                if "confusion" in part:
                    self.write(f"confusion/{name}.csv", _confusion_table(part, classes))
        splits = scores_by_split(metrics["methods"], metrics["split"])
        self.write(ACCURACY, _accuracy_table(splits, classes))
        if self._pictures is not None:
            name, shape = self._scene.cube.path.name, self._scene.shape
            page = render_classification(name, shape, metrics, training, self._pictures)
            self.write(REPORT, page)
        return self._finish(metrics)

    def _metrics(self, preparation: Preparation, classes: tuple[PixelClass, ...]) -> Facts:
        listed = [
            {"id": each.id, "name": each.name, "color": each.hex, "pixels": 0}
            | self._extents.get(each.id, {})
            for each in classes
        ]
        valid = sum(each["pixels"] for each in self._extents.values())
        return self._job.metrics() | {
            "cube": provenance(self._scene.cube.path, self._scene.files),
            "pixels": {"total": self._scene.pixels, "valid": valid},
            "classes": listed,
            "bands": band_metrics(preparation.bands),
            "config": msgspec.to_builtins(self._job.config),
        }

    def _finish(self, metrics: Facts) -> Facts:
        self.commit(metrics := metrics | total_seconds())
        log.info("Wrote %s in %.1f s", self.path, metrics["seconds"]["total"])
        return metrics


def _accuracy_table(splits: dict[str, dict[str, Score]], classes: tuple[PixelClass, ...]) -> str:
    keys = "recall", "users_accuracy"
    rows = [
        (kind, method, each.id, each.name, *(score[key][each.id] for key in keys))
        for kind, scores in splits.items()
        for method, score in scores.items()
        if "confusion" in score
        for each in classes
    ]
    return csv_text(("split", "method", "class", "name", *keys), rows)


def _confusion_table(score: Score, classes: tuple[PixelClass, ...]) -> str:
    matrix: Array = score["confusion"]
    rows = [
        [each.title, *counts, score["recall"][each.id]]
        for each, counts in zip(classes, matrix.tolist(), strict=True)
    ]
    return csv_text(["true \\ predicted", *(each.title for each in classes), "recall"], rows)
