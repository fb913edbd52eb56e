"""The report of `classify`: the scores, and every slice of the maps."""

import base64
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypedDict

import msgspec
import numpy as np

from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.config.schema import Config
from somrpm.config.text import render_config
from somrpm.reduction.classifier import PixelClass
from somrpm.reduction.scoring import scores_by_split
from somrpm.reduction.training import TrainingSet
from somrpm_cli.report.templates import script, template

MOST_MATRIX_CLASSES = 40
MAP_SIDE = 1600  # pixels, at most
MAP_LETTERS = 2_500_000  # at most, so that the labels and every method's map stay under 25 MB


class PageMap(TypedDict):
    """One pixel in `step` each way. Each slice is deflated, with n for the nth of the `ids`."""

    ids: list[int]
    step: int
    slices: list[str]


def render_classification(
    name: str, shape: tuple[int, int, int], metrics: dict[str, Any], training: TrainingSet,
    maps: Mapping[MethodName, PageMap],
) -> str:  # fmt: skip
    config = msgspec.convert(metrics["config"], Config)
    splits = scores_by_split(metrics["methods"], metrics["split"])
    splits = dict(sorted(splits.items(), key=lambda split: split[0] != "blocks"))
    labeled = np.bincount(training.places // (shape[1] * shape[2]), minlength=shape[0])
    return template("classification.html").render(
        name=name,
        shape=shape,
        metrics=metrics,
        settings=config.reduction,
        splits=splits,
        data={
            "shape": shape,
            "colors": {each["id"]: each["color"] for each in metrics["classes"]},
            "labelled": labeled.tolist(),
            "maps": [_label_map(shape, training), *maps.values()],
        },
        first_slice=int(labeled.argmax()),
        methods=list(maps),
        show_matrices=len(metrics["classes"]) <= MOST_MATRIX_CLASSES,
        worst_classes=_worst_classes,
        config=render_config(config),
        script=script("class_maps"),
    )


def _worst_classes(scores: Mapping[int, float | None]) -> list[int]:
    """Return the classes with the lowest score, or none if all that were tested score alike."""
    tested = {key: score for key, score in scores.items() if score is not None and score >= 0}
    if len(set(tested.values())) < 2:
        return []
    lowest = min(tested.values())
    return [key for key, score in tested.items() if score == lowest]


def _fitted(
    shape: tuple[int, ...], classes: tuple[PixelClass, ...],
    thinned: Callable[[int], Iterator[Array]],
) -> PageMap:  # fmt: skip
    """Thin a map until it fits the page. No slice is left out."""
    side = max(shape[1:])
    step = math.ceil(side / MAP_SIDE)
    while True:
        slices = [base64.b64encode(zlib.compress(z.tobytes())).decode() for z in thinned(step)]
        excess = sum(map(len, slices)) / MAP_LETTERS
        if excess <= 1 or step >= side:
            return {"ids": [each.id for each in classes], "step": step, "slices": slices}
        step = math.ceil(step * math.sqrt(excess))


def page_map(class_map: Array, classes: tuple[PixelClass, ...]) -> PageMap:
    return _fitted(class_map.shape, classes, lambda step: iter(class_map[:, ::step, ::step]))


def _label_map(shape: tuple[int, int, int], training: TrainingSet) -> PageMap:
    """Return the map of labels. Unlike a class map, it is thinned so that a lone label shows."""
    depths, rows, cols = np.unravel_index(training.places, shape)

    def thinned(step: int) -> Iterator[Array]:
        for z in range(shape[0]):
            plane = np.zeros((math.ceil(shape[1] / step), math.ceil(shape[2] / step)), np.uint8)
            here = depths == z
            plane[rows[here] // step, cols[here] // step] = training.members[here] + 1
            yield plane

    return _fitted(shape, training.classes, thinned)
