"""Labels from a raster or from GeoJSON, as a list of the scene's labelled pixels."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.config.schema import Config
from somrpm_cli.cube import Cube
from somrpm_cli.errors import InputError
from somrpm_cli.readers import open_plane, read_legend
from somrpm_cli.readers.planes import Legend
from somrpm_cli.reduction.classifier import LARGEST_ID, MOST_CLASSES
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.scene import Scene, check_grid

log = logging.getLogger(__name__)

SHAPE_SUFFIXES = (".geojson", ".json")
STRIP_PIXELS = 1 << 18
SPARED = 100  # thinning leaves a class about this many pixels, if it has them


@dataclass(frozen=True)
class Labels:
    path: Path
    files: tuple[Path, ...]
    legend: Legend
    places: Array  # flat indices into the scene, rising
    ids: Array


@dataclass(frozen=True)
class _Source:
    read: Callable[[int, int, int], Array]  # the ids in some rows of a slice
    step: int  # its pixels for one of the scene's, a side
    files: tuple[Path, ...]
    legend: Legend


def read_labels(
    path: Path, field: str | None, scene: Scene, config: Config, scratch: Scratch,
    known: Legend | None = None,
) -> Labels:  # fmt: skip
    """Shapes that only name their class take its id from `known`."""
    if path.suffix.lower() in SHAPE_SUFFIXES:
        source = _shapes(path, field, scene, known or {})
    else:
        source = _raster(open_plane(path, scratch, field), scene)
    sizes: Counter[int] = Counter()
    for _, ids in _labelled(source, scene):
        sizes.update(dict(np.transpose(np.unique(ids, return_counts=True)).tolist()))
        if len(sizes) > MOST_CLASSES:
            raise InputError(
                f"{path} has more than {MOST_CLASSES} different values. Give one value for each "
                "class, not for each field or shade."
            )
    if not sizes:
        raise InputError(f"{path} labels no pixel: all are 0 or no-data. Number classes from 1.")
    share = config.reduction.max_labels / sizes.total()
    if share < 1:
        log.info(
            "Using about %s of the %s labels in %s (reduction.max_labels)",
            f"{config.reduction.max_labels:,}", f"{sizes.total():,}", path,
        )  # fmt: skip
    ordered = sorted(sizes)
    chances = np.array([max(share, SPARED / sizes[each]) for each in ordered])
    random, parts = np.random.default_rng(config.seed), []
    for places, ids in _labelled(source, scene):
        kept = random.random(len(ids)) < chances[np.searchsorted(ordered, ids)]
        parts.append((places[kept], ids[kept]))
    places, ids = map(np.concatenate, zip(*parts, strict=True))
    return Labels(path, source.files, source.legend, places, ids)


def _shapes(path: Path, field: str | None, scene: Scene, known: Legend) -> _Source:
    from somrpm_cli.pipeline.label_shapes import burn_classes

    plane, legend = burn_classes(path, field, scene.cube, known)
    return _Source(lambda _, start, stop: plane[start:stop], scene.config.bin, (path,), legend)


def _raster(plane: Cube, scene: Scene) -> _Source:
    check_grid(plane, scene)

    def read(z: int, start: int, stop: int) -> Array:
        first = z * plane.rows * (plane.depth > 1)  # one plane labels every slice
        lines = first + start, first + min(stop, plane.rows)
        values = plane.read(*lines)[..., 0]
        known = values == values
        if plane.nodata is not None:
            known &= values != plane.nodata
        if plane.read_mask is not None:
            known &= plane.read_mask(*lines)
        ids = np.where(known, values, 0).astype(float)
        if (odd := (ids != np.rint(ids)) | (ids < 0) | (ids > LARGEST_ID)).any():
            row, col = np.argwhere(odd)[0]
            raise InputError(
                f"{plane.path} has the value {ids[row, col]:.10g} in row {start + row}, column "
                f"{col}. Classes must be whole numbers from 1; make unlabelled pixels 0 or "
                "no-data, and resample labels only by nearest neighbour."
            )
        return ids

    on_cube = (plane.rows, plane.cols) == (scene.cube.rows, scene.cube.cols)
    return _Source(read, scene.config.bin if on_cube else 1, plane.files, read_legend(plane.path))


def _labelled(source: _Source, scene: Scene) -> Iterator[tuple[Array, Array]]:
    """Yield the places and ids of the labelled pixels, strip by strip."""
    (depth, rows, cols), step = scene.shape, source.step
    strip = max(1, STRIP_PIXELS // (cols * step**2))
    for z in range(depth):
        for start in range(0, rows, strip):
            ids = source.read(z, start * step, (start + strip) * step).astype(np.int64)
            if step > 1:  # a bin has a class only if all its pixels have that class
                edges = [np.arange(0, length, step) for length in ids.shape]
                low, high = (
                    end.reduceat(end.reduceat(ids, edges[0]), edges[1], axis=1)
                    for end in (np.minimum, np.maximum)
                )
                ids = np.where(low == high, low, 0)
            places = np.flatnonzero(ids)
            yield places + (z * rows + start) * cols, ids.reshape(-1)[places]
