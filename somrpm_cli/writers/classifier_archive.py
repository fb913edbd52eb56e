"""classifier.npz. Changing what is stored takes a new format version, and a migration."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from somrpm_cli.config.schema import Config
from somrpm_cli.reduction.classifier import (
    LARGEST_ID,
    MOST_CLASSES,
    STORED_SECTIONS,
    Classifier,
    Extractor,
    PixelClass,
)
from somrpm_cli.reduction.projection import Projection
from somrpm_cli.writers.archive import open_archive, write_archive
from somrpm_cli.writers.preparation_archive import (
    PreparationText,
    pack_preparation,
    unpack_preparation,
)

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
        "centre": projection.centre,
        "weights": projection.weights,
        "features": classifier.features,
        "members": classifier.members,
    }
    write_archive(path, KIND, description, arrays)


def holds_classifier(path: Path) -> bool:
    with open_archive(path) as archive:
        return archive.kind == KIND


def read_classifier(path: Path) -> Classifier:
    with open_archive(path) as archive:
        text = archive.description(_Description)
        preparation = unpack_preparation(text.preparation, archive)
        bands = len(preparation.bands.used)
        centre = archive.array("centre", (bands,)).astype(float)
        weights = archive.array("weights", (None, bands)).astype(float, order="C")
        features = archive.array("features", (None, len(weights)))
        members = archive.array("members", (len(features),), "u")
        if not features.size or members.max() >= len(text.classes):
            raise ValueError("its training pixels and classes disagree")
        return Classifier(
            msgspec.convert(text.config, Config),
            preparation,
            Extractor(Projection(centre, weights), text.bandwidth),
            tuple(PixelClass(*each) for each in text.classes),
            features,
            members.astype(np.uint8),
        )
