"""Shapes in GeoJSON, and the pixels that they cover."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from somrpm._runtime.files import read_text
from somrpm._typing import Array
from somrpm.cube import Georeference
from somrpm.errors import InputError

log = logging.getLogger(__name__)

Geometry = dict[str, Any]
Transform = tuple[float, ...]

SIMPLE_KINDS = ("Point", "LineString", "Polygon")
LON_LAT = "OGC:CRS84"
ROWS_DOWN: Transform = (1, 0, 0, 0, 1, 0)
ROWS_NEGATIVE: Transform = (1, 0, 0, 0, -1, 0)  # how QGIS lays out a raster with no place


@dataclass(frozen=True)
class Feature:
    geometry: tuple[Geometry, ...]  # its points, lines and polygons
    properties: dict[str, Any]


@dataclass(frozen=True)
class Shapes:
    path: Path
    features: tuple[Feature, ...]  # those with a geometry
    crs: str | None  # as the file names it


def read_shapes(path: Path) -> Shapes:
    try:
        document = json.loads(read_text(path))
        kind = document["type"]
        entries = document["features"] if kind == "FeatureCollection" else [document]
        features = [
            Feature(tuple(_parts(entry["geometry"])), dict(entry.get("properties") or {}))
            if entry["type"] == "Feature"
            else Feature(tuple(_parts(entry)), {})
            for entry in entries
        ]
        crs = _crs_name(document.get("crs"))
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not GeoJSON ({cause}). Export it as GeoJSON.") from error
    if not any(feature.geometry for feature in features):
        raise InputError(f"{path} holds no shape. Save the edits, and export it again.")
    return Shapes(path, tuple(feature for feature in features if feature.geometry), crs)


def _crs_name(member: Any) -> str | None:
    if member is None or isinstance(member, str):
        return member
    named = member["properties"]
    return f"EPSG:{named['code']}" if "code" in named else str(named["name"])


def _parts(geometry: Any) -> Iterator[Geometry]:
    if geometry is None:
        return
    if geometry["type"] == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _parts(member)
        return
    kind = str(geometry["type"]).removeprefix("Multi")
    if kind not in SIMPLE_KINDS:
        raise ValueError(f"the type {geometry['type']!r} is no kind of shape")
    nested = geometry["coordinates"]
    for part in filter(None, [nested] if kind == geometry["type"] else nested):
        if kind == "Polygon":
            yield {"type": kind, "coordinates": [_closed(_positions(ring, 3)) for ring in part]}
        else:
            points = _positions([part], 1)[0] if kind == "Point" else _positions(part, 2)
            yield {"type": kind, "coordinates": points}


def _closed(ring: list[list[float]]) -> list[list[float]]:
    return ring if len(ring) > 3 and ring[0] == ring[-1] else [*ring, ring[0]]


def _positions(listed: Any, least: int) -> list[list[float]]:
    points = np.array([point[:2] for point in listed], float)
    if points.shape[1:] != (2,) or len(points) < least or not np.isfinite(points).all():
        raise ValueError("a shape has too few points, or one that is not two numbers")
    return points.tolist()


def burn(
    shapes: Shapes,
    values: Sequence[int] | Array,
    georeference: Georeference | None,
    rows: int,
    cols: int,
) -> Array:
    """Return (rows, cols): each feature's value where it holds a pixel's center, and else 0.

    Later features cover earlier ones. With no georeferencing, x counts columns and y rows, from
    the first pixel's outer corner.
    """
    from rasterio import Env
    from rasterio.features import rasterize
    from rasterio.transform import Affine

    parts = [part for feature in shapes.features for part in feature.geometry]
    burnt = np.repeat(values, [len(feature.geometry) for feature in shapes.features])
    dtype = np.result_type(np.min_scalar_type(burnt.min()), np.min_scalar_type(burnt.max()))
    with Env():
        for placed, transform in _readings(shapes, parts, georeference):
            near = [_overlap(_bounds([part]), _extent(transform, rows, cols)) for part in placed]
            if not any(near):
                continue
            pairs = [(placed[index], int(burnt[index])) for index in np.flatnonzero(near)]
            plane = rasterize(pairs, (rows, cols), transform=Affine(*transform), dtype=dtype)
            if plane.any() or not burnt.any():
                if outside := near.count(False):
                    log.warning("%d of the shapes in %s lie outside the cube", outside, shapes.path)
                return plane
    raise _miss(shapes, parts, georeference, rows, cols)


def _readings(
    shapes: Shapes, parts: list[Geometry], place: Georeference | None
) -> Iterator[tuple[list[Geometry], Transform]]:
    """Yield the ways in which the file's numbers may be meant, the likeliest first."""
    left, bottom, right, top = _bounds(parts)
    if place is None:
        if shapes.crs is not None:
            raise InputError(
                f"{shapes.path} is in map coordinates ({shapes.crs}), but the cube has none. Give "
                "the cube georeferencing, or remove the file's crs if x and y count pixels."
            )
        log.info("The cube has no map, so x and y in %s count columns and rows", shapes.path)
        yield parts, ROWS_DOWN if bottom + top > 0 else ROWS_NEGATIVE
        return
    could_be_degrees = max(-left, right) <= 360 and max(-bottom, top) <= 90
    if place.crs is not None and (shapes.crs is not None or could_be_degrees):
        yield _reprojected(shapes, parts, place.crs), place.transform
    if place.crs is None or shapes.crs is None:
        yield parts, place.transform


def _reprojected(shapes: Shapes, parts: list[Geometry], target: str) -> list[Geometry]:
    from rasterio._err import CPLE_BaseError
    from rasterio.crs import CRS
    from rasterio.warp import transform_geom

    try:
        source = _known_crs(shapes.crs or LON_LAT)
    except ValueError as error:
        raise InputError(
            f"{shapes.path} names an unknown coordinate system, {shapes.crs}. Export it in the "
            "cube's system, or in longitude and latitude."
        ) from error
    try:
        return transform_geom(source, CRS.from_wkt(target), parts)
    except CPLE_BaseError:  # the numbers lie outside the system's reach, so far from the cube
        return []


def _known_crs(name: str) -> Any:
    """Look a name up in PROJ's tables. GDAL's own parser would also open files and addresses."""
    from rasterio.crs import CRS

    if "[" in name:
        return CRS.from_wkt(name)
    words = name.strip().upper().replace("/", ":").replace("#", ":").split(":")
    authority = "OGC" if words[-1].startswith("CRS") else "ESRI" if "ESRI" in words else "EPSG"
    if not words[-1].isalnum():
        raise ValueError(name)
    return CRS.from_user_input(f"{authority}:{words[-1]}")


def _bounds(parts: Sequence[Geometry]) -> Array:
    from rasterio.features import bounds

    boxes = np.array([bounds(part) for part in parts])
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _extent(transform: Transform, rows: int, cols: int) -> Array:
    corners = np.reshape(transform, (2, 3)) @ [[0, cols, 0, cols], [0, 0, rows, rows], [1] * 4]
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)])


def _overlap(first: Array, second: Array) -> bool:
    return bool((first[:2] <= second[2:]).all() and (second[:2] <= first[2:]).all())


def _miss(
    shapes: Shapes, parts: list[Geometry], place: Georeference | None, rows: int, cols: int
) -> InputError:
    span = "x from {0:.10g} to {2:.10g} and y from {1:.10g} to {3:.10g}".format
    own = f" in {shapes.crs}" if shapes.crs else ""
    system = (place.crs_name or "its own map units") if place else "pixels"
    extent = _extent(place.transform if place else ROWS_DOWN, rows, cols)
    return InputError(
        f"the shapes in {shapes.path} hold no pixel's centre. They span {span(*_bounds(parts))}"
        f"{own}, and the cube {span(*extent)} in {system}. Check that they were drawn on this "
        "scene, and in which coordinate system they were saved."
    )
