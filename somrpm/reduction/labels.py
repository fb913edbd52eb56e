"""Labels from a raster or from a field of shapes, as a list of labeled pixels."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.config.schema import Config
from somrpm.cube import Cube, Legend
from somrpm.engine.scene import Scene
from somrpm.errors import ConfigError, InputError
from somrpm.io.rasterize import burn, check_not_empty
from somrpm.io.readers import open_plane
from somrpm.io.readers.formats import format_of
from somrpm.io.readers.planes import read_legend
from somrpm.io.readers.shapes import Shapes, holds_shapes, read_shapes
from somrpm.io.regrid import on_grid
from somrpm.reduction.classifier import LARGEST_ID, MOST_CLASSES

log = logging.getLogger(__name__)

STRIP_PIXELS = 1 << 18
SPARED = 100  # thinning leaves a class about this many pixels, if it has them


@dataclass(frozen=True)
class Labels:
    path: Path
    files: tuple[Path, ...]
    legend: Legend
    places: Array  # flat indices into the scene, rising
    ids: Array
    shapes: Array  # the number, from 1, of the shape that gave each label; 0 for a raster


def has_fields(path: Path) -> bool:
    """Tell whether a label file is of a kind in which a field or an array can be named."""
    return holds_shapes(path) or format_of(path) in ("npz", "matlab", "hdf5")


def read_labels(
    path: Path, field: str | None, scene: Scene, config: Config,
    known: Legend | None = None,
) -> Labels:  # fmt: skip
    """Read labels from a raster or from shapes.

    Shapes that only name their class take its id from `known`.
    """
    if field is not None and not has_fields(path):
        raise ConfigError(f"{path} has no fields or named arrays, so it takes no label field.")
    cube, class_of = scene.cube, None
    if holds_shapes(path):
        shapes = read_shapes(path)
        class_of, legend = _classes(shapes, field, known or {})
        plane = burn(shapes, cube.location(), cube.rows, cube.cols, Scratch())
    else:
        plane = on_grid(open_plane(path, field), cube, scene.config.bin, Scratch(), "unlabelled")
        legend = read_legend(path)
    sizes: Counter[int] = Counter()
    for _, ids, _ in _labeled(plane, class_of, scene):
        values, counts = np.unique(ids, return_counts=True)
        sizes.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        if len(sizes) > MOST_CLASSES:
            raise InputError(
                f"{path} has more than {MOST_CLASSES} different values. Give one value for each "
                "class, not for each field or shade."
            )
    if not sizes:
        raise InputError(f"{path} labels no pixel: all are 0 or no-data. Number classes from 1.")
    if class_of is not None and (lost := sorted(set(class_of.tolist()) - {0, *sizes})):
        log.warning(
            "in %s, no pixel has the class %s: its shapes hold no pixel's centre, or lie under "
            "later ones", path, ", ".join(str(legend.get(each, [each])[0]) for each in lost),
        )  # fmt: skip
    share = config.reduction.max_labels / sizes.total()
    if share < 1:
        log.info(
            "Using about %s of the %s labels in %s (reduction.max_labels)",
            f"{config.reduction.max_labels:,}", f"{sizes.total():,}", path,
        )  # fmt: skip
    ordered = sorted(sizes)
    chances = np.array([max(share, SPARED / sizes[each]) for each in ordered])
    random, parts = np.random.default_rng(config.seed), []
    for places, ids, numbers in _labeled(plane, class_of, scene):
        kept = random.random(len(ids)) < chances[np.searchsorted(ordered, ids)]
        parts.append((places[kept], ids[kept], numbers[kept]))
    return Labels(path, plane.files, legend, *map(np.concatenate, zip(*parts, strict=True)))


def _labeled(
    plane: Cube, class_of: Array | None, scene: Scene
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the places, ids and shapes of the labeled pixels, strip by strip.

    With `class_of`, the plane holds the numbers of shapes, and else ids.
    """
    (depth, rows, cols), size = scene.shape, scene.config.bin
    strip = max(1, STRIP_PIXELS // (cols * size**2))
    for z in range(depth):
        for start in range(0, rows, strip):
            values = scene.plane_values(plane, z, slice(start, start + strip))
            if class_of is None:
                ids = _whole_ids(plane.path, values.astype(float), start * size)
                numbers = np.zeros(ids.shape, np.uint8)
            else:
                ids, numbers = class_of[values], values
            if size > 1:
                ids, numbers = _unanimous(ids, size), numbers[::size, ::size]
            places = np.flatnonzero(ids)
            yield places + (z * rows + start) * cols, ids.flat[places], numbers.flat[places]


def _whole_ids(path: Path, values: Array, first_row: int) -> Array:
    if (odd := (values != np.rint(values)) | (values < 0) | (values > LARGEST_ID)).any():
        row, col = np.argwhere(odd)[0]
        raise InputError(
            f"{path} has the value {values[row, col]:.10g} in row {first_row + row}, column {col} "
            "of the cube. Classes must be whole numbers from 1; make unlabelled pixels 0 or "
            "no-data, and resample labels only by nearest neighbour."
        )
    return values.astype(np.int64)


def _unanimous(ids: Array, size: int) -> Array:
    """Give a bin a class only if all its pixels have that class."""
    low = high = ids
    for axis, length in enumerate(ids.shape):
        edges = np.arange(0, length, size)
        low, high = np.minimum.reduceat(low, edges, axis), np.maximum.reduceat(high, edges, axis)
    return np.where(low == high, low, 0)


USUAL_FIELDS = ("class", "classid", "label", "classname")  # without case, spaces and underscores
NUMBER = re.compile(r"[+-]?[0-9]+\.?[0-9]*")


def _classes(shapes: Shapes, field: str | None, known: Legend) -> tuple[Array, Legend]:
    """Return each shape's id by its number. Names that `known` lacks go in alphabetical order."""
    check_not_empty(shapes)
    path, field = shapes.path, _field(shapes, field)
    texts = [_text(path, field, value) for value in shapes.fields[field].tolist()]
    if blank := texts.count(""):
        log.warning("%d of the shapes in %s have no %s, and label nothing", blank, path, field)
    given = sorted(set(texts) - {""}, key=lambda text: (text.casefold(), text))
    legend: Legend = {}
    if all(NUMBER.fullmatch(text) for text in given):
        ids = {text: _id(path, field, text) for text in given}
    else:
        ids = _numbered(path, given, known)
        for name in reversed(given):
            legend[ids[name]] = (name, None)
    return np.array([0, *(ids.get(text, 0) for text in texts)]), legend


def _field(shapes: Shapes, wanted: str | None) -> str:
    def plain(name: str) -> str:
        return re.sub(r"[\s_]", "", name).casefold()

    fields = list(shapes.fields)
    if not fields:
        raise InputError(f"the shapes in {shapes.path} have no fields. Give each a 'class'.")
    if wanted in fields or (wanted is None and len(fields) == 1):
        return wanted or fields[0]
    for name in USUAL_FIELDS if wanted is None else [plain(wanted)]:
        found = [field for field in fields if plain(field) == name]
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{shapes.path} has no single field named '{wanted or 'class'}'. Say which holds the "
        f"class, with `label_field`: {', '.join(fields)}."
    )


def _text(path: Path, field: str, value: object) -> str:
    if isinstance(value, dict | list | np.ndarray):
        raise InputError(f"{path}: {field} is {value!s:.60}, not a class. Give a number or a name.")
    if value is None or value != value:
        return ""
    text = str(value).encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", text).split())


def _id(path: Path, field: str, text: str) -> int:
    if not (float(text).is_integer() and 0 <= float(text) <= LARGEST_ID):
        raise InputError(
            f"{path}: {field} is {text:.60}, but classes must be names, or whole numbers from 1. "
            "Correct it, or choose another field with `label_field`."
        )
    return int(float(text))


def _numbered(path: Path, names: list[str], known: Legend) -> dict[str, int]:
    """Return an id for each name. Names that differ only in case are one class."""
    ids = {name.casefold(): value for value, (name, _) in known.items() if name and value}
    if known and not ids.keys() & {name.casefold() for name in names}:
        raise InputError(
            f"{path} names its classes ({', '.join(names[:5])}), and no training class has any of "
            "those names. Use the same names or numbers in both files."
        )
    unused = count(max(known, default=0) + 1)
    for name in names:
        if name.casefold() not in ids:
            ids[name.casefold()] = next(unused)
    return {name: ids[name.casefold()] for name in names}


def read_test_labels(path: Path, training: Labels, scene: Scene, config: Config) -> Labels:
    """Read the labels to score on, without the pixels that the classifier will have learned."""
    settings = config.reduction
    known = dict.fromkeys(np.unique(training.ids).tolist(), (None, None)) | training.legend
    field = settings.test_label_field
    if field is None and has_fields(path):
        field = settings.label_field
    test = read_labels(path, field, scene, config, known)
    fresh = ~np.isin(test.places, training.places)
    if not fresh.any():
        raise InputError(
            f"every pixel of {test.path} is also labelled in {training.path}, so none is left to "
            "test on. Take the test pixels out of the training labels."
        )
    if not fresh.all():
        log.warning(
            "%d pixels of %s are training pixels too, and are not scored", (~fresh).sum(), test.path
        )
    return replace(test, places=test.places[fresh], ids=test.ids[fresh], shapes=test.shapes[fresh])
