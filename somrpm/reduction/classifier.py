"""The frozen result of `classify`, which maps any cube of the same bands, and its archive.

A change to what is stored takes a new format version, and a migration from the last one.
"""

import colorsys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.config.schema import PREPARATION_SECTIONS, Config, ReductionConfig
from somrpm.cube import Color
from somrpm.io.archive import Archive, open_archive, write_archive
from somrpm.preprocessing.preparation import (
    Preparation,
    PreparationText,
    pack_preparation,
    unpack_preparation,
)
from somrpm.reduction.features import Projection
from somrpm.reduction.kernel_ridge import KernelRidge
from somrpm.reduction.neighbors import Neighbors

MOST_CLASSES = 255  # so that a map takes a byte a pixel, with 0 for no data
LARGEST_ID = 2**32 - 1
STORED_SECTIONS = (*PREPARATION_SECTIONS, "reduction")
COLORS = (
    "1f6fd0", "f28c1c", "2fa148", "d62f3a", "8f5bc4", "f0d52b", "2cc4cf", "e869b4",
    "8a5530", "a4d65e", "1d3278", "ffc9a0", "0e6b5c", "801a45", "a9c9f5", "8b8b8b",
    "7f7f14", "d5b8ee", "b5f0d3", "3a3a3a",
)  # fmt: skip
GOLDEN_TURN = 0.381966


class PixelClass(NamedTuple):
    id: int
    name: str | None
    color: Color

    @property
    def title(self) -> str:
        return f"{self.id} {self.name}" if self.name else str(self.id)

    @property
    def hex(self) -> str:
        return f"#{bytes(self.color).hex()}"


def default_color(index: int) -> Color:
    if index < len(COLORS):
        red, green, blue = bytes.fromhex(COLORS[index])
    else:
        hue, saturation, value = index * GOLDEN_TURN % 1, 0.9 - index % 2 / 2, 1 - index % 3 / 4
        shares = colorsys.hsv_to_rgb(hue, saturation, value)
        red, green, blue = (round(255 * share) for share in shares)
    return red, green, blue


def color_table(classes: tuple[PixelClass, ...]) -> Array:
    """Return RGBA for each value of a map: 0 is no data, and n is the nth class."""
    return np.array([(0, 0, 0, 0), *((*each.color, 255) for each in classes)], np.uint8)


@dataclass(frozen=True)
class Extractor:
    """Turns pixels into features."""

    projection: Projection
    bandwidth: float | None  # of the filter, if the features are smoothed


type Predictor = Neighbors | KernelRidge


def fit_predictor(
    features: Array, members: Array, unlabeled: Array, config: ReductionConfig
) -> Predictor:
    if config.classifier == "kernel":
        return KernelRidge.fit(features, members, unlabeled)
    return Neighbors.fit(features, members, config.neighbors)


@dataclass(frozen=True)
class Classifier:
    config: Config
    preparation: Preparation
    extractor: Extractor
    classes: tuple[PixelClass, ...]  # by rising id
    features: Array  # of the training pixels
    members: Array  # the index of each one's class
    predictor: Predictor

    @property
    def method(self) -> MethodName:
        return self.config.reduction.method[0]


KIND = "classifier"

_Id = Annotated[int, msgspec.Meta(ge=1, le=LARGEST_ID)]
_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]


class _Description(msgspec.Struct):
    config: dict[str, Any]
    preparation: PreparationText
    bandwidth: Annotated[float, msgspec.Meta(gt=0)] | None
    classes: Annotated[
        list[tuple[_Id, str | None, tuple[_Byte, _Byte, _Byte]]],
        msgspec.Meta(max_length=MOST_CLASSES),
    ]


def write_classifier(path: Path, classifier: Classifier) -> None:
    preparation, arrays = pack_preparation(classifier.preparation)
    projection = classifier.extractor.projection
    description = _Description(
        {section: getattr(classifier.config, section) for section in STORED_SECTIONS},
        preparation,
        classifier.extractor.bandwidth,
        list(classifier.classes),
    )
    arrays |= {
        "centre": projection.center,
        "weights": projection.weights,
        "features": classifier.features,
        "members": classifier.members,
    }
    if isinstance(kernel := classifier.predictor, KernelRidge):
        arrays |= {f"kernel_{name}": values for name, values in vars(kernel).items()}
    write_archive(path, KIND, description, arrays)


def holds_classifier(path: Path) -> bool:
    with open_archive(path) as archive:
        return archive.kind == KIND


def read_classifier(path: Path) -> Classifier:
    with open_archive(path) as archive:
        text = archive.description(_Description)
        preparation = unpack_preparation(text.preparation, archive)
        bands = len(preparation.bands.used)
        center = archive.array("centre", (bands,)).astype(float)
        weights = archive.array("weights", (None, bands)).astype(float, order="C")
        features = archive.array("features", (None, len(weights)))
        members = archive.array("members", (len(features),), "u")
        if not features.size or members.max() >= len(text.classes):
            raise ValueError("its training pixels and classes disagree")
        config, members = msgspec.convert(text.config, Config), members.astype(np.uint8)
        predictor: Predictor
        if config.reduction.classifier == "kernel":
            predictor = _read_kernel(archive, len(weights), len(text.classes))
        else:
            predictor = Neighbors.fit(features, members, config.reduction.neighbors)
        return Classifier(
            config,
            preparation,
            Extractor(Projection(center, weights), text.bandwidth),
            tuple(PixelClass(*each) for each in text.classes),
            features,
            members,
            predictor,
        )


def _read_kernel(archive: Archive, features: int, classes: int) -> KernelRidge:
    metric = archive.array("kernel_metric", (features, features))
    centers = archive.array("kernel_centers", (None, features))
    coefficients = archive.array("kernel_coefficients", (classes, len(centers)))
    if not coefficients.any():
        raise ValueError("its kernel has no coefficients")
    return KernelRidge(*(each.astype(float, order="C") for each in (metric, centers, coefficients)))
