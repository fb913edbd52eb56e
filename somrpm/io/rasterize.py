"""Which pixels of a grid some shapes cover."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import Cube, Georeference, Location
from somrpm.errors import InputError
from somrpm.io.readers.lazy_cube import make_cube
from somrpm.io.readers.shapes import Shapes
from somrpm.io.regrid import applied, ground_centers, in_strips, is_on_earth, reprojected

log = logging.getLogger(__name__)

Transform = tuple[float, ...]

LON_LAT = "OGC:CRS84"
ROWS_DOWN: Transform = (1, 0, 0, 0, 1, 0)
ROWS_NEGATIVE: Transform = (1, 0, 0, 0, -1, 0)  # how QGIS lays out a raster with no place
WIDE = 1.0  # degrees; the edges of a wider shape bend visibly on a map
FIRST_MULTIPART_TYPE = 4  # of shapely's type ids


def burn(
    shapes: Shapes, location: Location, rows: int, cols: int, scratch: Scratch,
    warn_outside: bool = True,
) -> Cube:  # fmt: skip
    """Return a lazy plane: the number, from 1, of the last shape at each pixel's center, or 0.

    On a cube with no place, x counts columns and y rows, from the first pixel's outer corner.
    """
    import shapely

    check_not_empty(shapes)
    place = location.georeference
    if place is None and (shapes.crs or _could_be_degrees(shapes)) and is_on_earth(location):
        return _on_swath(shapes, location, rows, cols, scratch)
    for placed, transform, assumption in _readings(shapes, place, rows, cols):
        near = shapely.intersects(_footprint(transform, slice(0, rows), cols), placed)
        plane = _plane(shapes, placed, transform, rows, cols, scratch)
        if near.any() and _marks_any(plane):
            if assumption:
                log.info("%s names no coordinate system, so x and y %s", shapes.path, assumption)
            if warn_outside and not near.all():
                log.warning("%d of the shapes in %s lie outside the cube", sum(~near), shapes.path)
            return plane
    raise _miss(shapes, place, rows, cols)


def check_not_empty(shapes: Shapes) -> None:
    if not len(shapes.geometries):
        raise InputError(f"{shapes.path} holds no shape. Save the edits, and export it again.")


def _could_be_degrees(shapes: Shapes) -> bool:
    import shapely

    left, bottom, right, top = shapely.total_bounds(shapes.geometries)
    return bool(max(-left, right) <= 360 and max(-bottom, top) <= 90)


def _marks_any(plane: Cube) -> bool:
    return any(plane.read(row, row + 1).any() for row in range(plane.rows))


def _single_parts(geometries: Array) -> tuple[Array, Array]:
    """Return the polygons, lines and points, and the index of the geometry that each is part of."""
    import shapely

    parts, owners = shapely.get_parts(geometries, return_index=True)
    while (shapely.get_type_id(parts) >= FIRST_MULTIPART_TYPE).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        owners = owners[within]
    return parts, owners


def _on_swath(shapes: Shapes, location: Location, rows: int, cols: int, scratch: Scratch) -> Cube:
    """Burn shapes onto a swath.

    A swath has no transform to invert, so its pixels are moved into the shapes' system.
    """
    import shapely

    crs, dtype = _known_crs(shapes), np.min_scalar_type(len(shapes.geometries))
    parts, owners = _single_parts(shapes.geometries)
    is_area = shapely.get_dimensions(parts) == 2
    west = -180 if shapely.total_bounds(parts)[2] <= 180 else 0

    def moved(points: Array, source: Any) -> Array:
        flat = reprojected(points.reshape(-1, 2), source, crs).copy()
        if crs.is_geographic:
            flat[:, 0] = (flat[:, 0] - west) % 360 + west
        return flat.reshape(points.shape)

    def make(z: int, strip: slice) -> Array:
        first, last = max(strip.start - 1, 0), min(strip.stop + 1, rows)
        source, centers = ground_centers(location, range(first, last), cols)
        own = slice(strip.start - first, strip.stop - first)
        values = np.zeros((strip.stop - strip.start) * cols, dtype)

        def mark(wanted: Array, points: Array, geometries_of: Callable[[Array], Array]) -> None:
            """Number the pixels that touch the `wanted` parts.

            `points` has a few for each pixel. Those that span the antimeridian are left out.
            """
            known = np.isfinite(points).all(axis=(1, 2))
            if crs.is_geographic:
                known &= np.ptp(points[..., 0], axis=1) < 180
            tree = shapely.STRtree(geometries_of(points[known]))
            part, pixel = tree.query(parts[wanted], "intersects")
            numbers = (owners[wanted][part] + 1).astype(dtype)
            np.maximum.at(values, np.flatnonzero(known)[pixel], numbers)

        if is_area.any():
            points = moved(centers[own], source).reshape(-1, 1, 2)
            mark(is_area, points, lambda known: shapely.points(known[:, 0]))
        if not is_area.all():
            padded = np.pad(centers, [(1, 1), (1, 1), (0, 0)], "reflect", reflect_type="odd")
            corners = moved(_in_fours(padded).mean(axis=2), source)
            mark(~is_area, _in_fours(corners)[own].reshape(-1, 4, 2), shapely.polygons)
        return values.reshape(-1, cols)

    source = in_strips((1, rows, cols), dtype, scratch, make)
    plane = make_cube(shapes.path, "shapes", source, "zyx", files=shapes.files)
    if not _marks_any(plane):
        remedy = "If x and y count pixels, give a raster of the cube's size instead."
        raise InputError(
            f"the shapes in {shapes.path}, taken in {_crs_label(shapes.crs or LON_LAT)}, hold no "
            f"pixel's centre. {'Check that they belong to this scene.' if shapes.crs else remedy}"
        )
    if not (location.swath or location.gcps):
        log.warning(
            "%s is placed by the cube's RPCs at their mean height, so it may be off on hills",
            shapes.path,
        )
    return plane


def _in_fours(grid: Array) -> Array:
    """Return the four points around each cell of a grid, in turn: (rows - 1, cols - 1, 4, 2)."""
    return np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2)


def _plane(
    shapes: Shapes, parts: Array, transform: Transform, rows: int, cols: int, scratch: Scratch
) -> Cube:
    import shapely
    from rasterio import Env
    from rasterio.features import rasterize
    from rasterio.transform import Affine

    dtype = np.min_scalar_type(len(parts))
    parts, owners = _single_parts(parts)
    tree = shapely.STRtree(parts)

    def make(z: int, strip: slice) -> Array:
        values = np.zeros((strip.stop - strip.start, cols), dtype)
        # GDAL draws a line between the pixels of its ends, so it may stray into the next row.
        reach = _footprint(transform, slice(strip.start - 1, strip.stop + 1), cols)
        if pairs := [(parts[at], int(owners[at]) + 1) for at in np.sort(tree.query(reach))]:
            with Env():
                origin = Affine(*transform) @ Affine.translation(0, strip.start)
                rasterize(pairs, out=values, transform=origin)
        return values

    source = in_strips((1, rows, cols), dtype, scratch, make)
    return make_cube(shapes.path, "shapes", source, "zyx", files=shapes.files)


def _footprint(transform: Transform, rows: slice, cols: int) -> Any:
    import shapely

    return shapely.transform(
        shapely.box(0, rows.start, cols, rows.stop), partial(applied, transform)
    )


def _readings(
    shapes: Shapes, place: Georeference | None, rows: int, cols: int
) -> Iterator[tuple[Array, Transform, str]]:
    """Yield the ways in which the file's numbers may be meant, the likeliest first."""
    import shapely

    if place is None:
        if shapes.crs is not None:
            raise InputError(
                f"{shapes.path} is in map coordinates ({_crs_label(shapes.crs)}), but the cube has "
                "none. Give the cube georeferencing, or remove the file's coordinate system if x "
                "and y count pixels."
            )
        _, bottom, _, top = shapely.total_bounds(shapes.geometries)
        transform = ROWS_DOWN if bottom + top > 0 else ROWS_NEGATIVE
        yield shapes.geometries, transform, "count columns and rows, as the cube has no map"
        return
    if place.crs is not None and (shapes.crs is not None or _could_be_degrees(shapes)):
        scene = _footprint(place.transform, slice(0, rows), cols)
        assumption = "" if shapes.crs else "are taken as longitude and latitude"
        yield _reprojected(shapes, place.crs, scene), place.transform, assumption
    if place.crs is None or shapes.crs is None:
        assumption = "" if shapes.crs else "are taken as the cube's map coordinates"
        yield shapes.geometries, place.transform, assumption


def _reprojected(shapes: Shapes, crs: str, scene: Any) -> Array:
    """Return the shapes in the cube's system, and None for those beyond its reach."""
    import shapely
    from rasterio.crs import CRS

    source, target = _known_crs(shapes), CRS.from_wkt(crs)
    geometries = shapes.geometries.copy()
    if source.is_geographic and not target.is_geographic:
        # A country or a continent may reach far beyond the cube's projection, so it is cut first.
        boxes = shapely.bounds(geometries)
        wide = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) > WIDE
        outline = shapely.get_coordinates(shapely.segmentize(scene, scene.length / 64))
        outline = reprojected(outline, target, source)
        if wide.any() and np.isfinite(outline).all():
            around = shapely.box(*outline.min(axis=0) - WIDE, *outline.max(axis=0) + WIDE)
            cut = shapely.intersection(shapely.make_valid(geometries[wide]), around)
            geometries[wide] = shapely.segmentize(cut, WIDE / 100)
    points, owners = shapely.get_coordinates(geometries, return_index=True)
    points = reprojected(points, source, target)
    lost = np.isin(owners, owners[np.isnan(points).any(axis=1)])
    geometries[owners[lost]] = None
    return shapely.set_coordinates(geometries, points[~lost])


def _known_crs(shapes: Shapes) -> Any:
    """Look a name up in PROJ's tables. GDAL's own parser would also open files and addresses."""
    from rasterio import Env
    from rasterio.crs import CRS

    name = shapes.crs or LON_LAT
    words = name.strip().upper().replace("/", ":").replace("#", ":").split(":")
    authority = "OGC" if words[-1].startswith("CRS") else "ESRI" if "ESRI" in words else "EPSG"
    with suppress(ValueError), Env():
        if "[" in name:
            return CRS.from_wkt(name)
        if words[-1].isalnum():
            return CRS.from_user_input(f"{authority}:{words[-1]}")
    raise InputError(
        f"{shapes.path} names an unknown coordinate system, {_crs_label(name)}. Export it in the "
        "cube's system, or in longitude and latitude."
    )


def _crs_label(name: str) -> str:
    """Shorten WKT to the name that it begins with."""
    return name.split('"')[1] if '"' in name else name


def _miss(shapes: Shapes, place: Georeference | None, rows: int, cols: int) -> InputError:
    import shapely

    span = "x from {0:.10g} to {2:.10g} and y from {1:.10g} to {3:.10g}".format
    own = f"in {_crs_label(shapes.crs)}" if shapes.crs else "with no coordinate system named"
    system = (place.crs_name or "its own map units") if place else "pixels"
    extent = _footprint(place.transform if place else ROWS_DOWN, slice(0, rows), cols).bounds
    return InputError(
        f"the shapes in {shapes.path} hold no pixel's centre. They span "
        f"{span(*shapely.total_bounds(shapes.geometries))} {own}, and the cube {span(*extent)} in "
        f"{system}. Check that they were drawn on this scene, and in which coordinate system they "
        "were saved."
    )
