"""Put a mask or label raster on a cube's grid, and convert coordinates between grids."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from somrpm._runtime.files import IN_MEMORY
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import Cube, Georeference, Location
from somrpm.errors import InputError
from somrpm.io.readers.lazy_cube import make_cube
from somrpm.io.readers.sources import Region, Source, spooled

log = logging.getLogger(__name__)

GRID_TOLERANCE = 0.1  # pixels
ON_EDGE = 1e-6  # a center on the edge between two pixels takes the later one, despite rounding
STRIP_PIXELS = 1 << 16
SURVEY_POINTS = 128  # a side, to judge how much of one grid another covers
RPC_AXES = ("line", "samp", "lat", "long", "height")
RPC_TERMS = ("line_num_coeff", "line_den_coeff", "samp_num_coeff", "samp_den_coeff")


def applied(transform: tuple[float, ...], points: Array) -> Array:
    """Turn (n, 2) columns and rows into x and y."""
    a, b, c, d, e, f = transform
    cols, rows = points.T
    return np.column_stack([a * cols + b * rows + c, d * cols + e * rows + f])


def reprojected(points: Array, source: Any, target: Any) -> Array:
    """Convert (n, 2) x and y between two rasterio CRSs. Those out of reach become NaN."""
    from rasterio import Env
    from rasterio._err import CPLE_AppDefinedError, CPLE_NotSupportedError
    from rasterio.warp import transform

    if source == target or not len(points):
        return points
    if source.is_geographic:  # GDAL would raise an error for each such point, without end
        points = np.where(np.abs(points[:, 1:]) <= 90, points, np.nan)
    try:
        with Env():
            moved = np.column_stack(transform(source, target, *points.T.tolist()))
    except CPLE_NotSupportedError:  # one of the systems is not tied to the Earth
        return np.full(points.shape, np.nan)
    except CPLE_AppDefinedError:  # one bad point fails all, until GDAL has reported 20 of them
        halves = np.array_split(points, 2) if len(points) > 1 else []
        parts = [reprojected(half, source, target) for half in halves]
        return np.concatenate(parts or [np.full((1, 2), np.nan)])
    return np.where(np.isfinite(moved), moved, np.nan)


def is_on_earth(location: Location) -> bool:
    """Whether `ground_centers` can place the pixels of a cube that has no map grid."""
    return bool(location.swath or (location.gcps.crs if location.gcps else location.rpcs))


def ground_centers(location: Location, rows: range, cols: int) -> tuple[Any, Array]:
    """Return a CRS, and (rows, cols, 2) x and y in it, by a swath's degrees, GCPs or RPCs."""
    from rasterio import Env
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.rpc import RPC
    from rasterio.transform import GCPTransformer, RPCTransformer

    crs, height = CRS.from_epsg(4326), 0.0
    if location.swath:
        return crs, location.swath.read(rows.start, rows.stop)
    with Env():
        if gcps := location.gcps:
            points = [GroundControlPoint(row, col, x, y) for col, row, x, y, _ in gcps.points]
            crs, transformer = CRS.from_wkt(gcps.crs), GCPTransformer(points, tps=True)
        elif rpcs := location.rpcs:
            names = [f"{name}_{kind}" for kind in ("off", "scale") for name in RPC_AXES]
            terms = np.reshape(rpcs.coefficients, (4, -1)).tolist()
            stated = zip([*names, *RPC_TERMS], [*rpcs.offsets, *rpcs.scales, *terms], strict=True)
            transformer, height = RPCTransformer(RPC(**dict(stated))), rpcs.offsets[-1]
        with transformer:
            across, down = (each.ravel() for each in np.meshgrid(range(cols), rows))
            x, y = transformer.xy(down, across, np.full(len(down), height))
    return crs, np.column_stack([x, y]).reshape(len(rows), cols, 2)


def in_strips(
    shape: tuple[int, int, int], dtype: np.dtype[Any], scratch: Scratch,
    make: Callable[[int, slice], Array],
) -> Source:  # fmt: skip
    """Return slices x rows x cols, of which `make(z, rows)` computes each fixed strip once."""

    def decode(region: Region, out: Array) -> None:
        out[0] = make(region[0].start, region[1])

    strip = (1, max(1, STRIP_PIXELS // shape[2]), shape[2])
    return spooled(IN_MEMORY, scratch, shape, dtype, strip, decode, growth=[2])


def known_values(plane: Cube, start: int, stop: int) -> tuple[Array, Array]:
    """Return some lines of a plane as stored, and where they hold data."""
    values = plane.read(start, stop)[..., 0]
    known = ~np.isnan(values)
    if plane.nodata is not None:
        known &= values != plane.nodata
    if plane.read_mask is not None:
        known &= plane.read_mask(start, stop)
    return values, known


def on_grid(
    plane: Cube, cube: Cube, bin: int, scratch: Scratch, meaning: str, outside: int = 0
) -> Cube:
    """Give each pixel of the cube the plane's value at its center, if both lie on a map.

    Pixels beyond the plane get the value `outside`, and the log says that they are `meaning`.
    """
    if plane.georeference is None or cube.georeference is None or _same_grid(plane, cube):
        check_size(plane, cube, bin)
        return plane
    covered = _covered_share(cube, plane)
    if not (covered or _covered_share(plane, cube)):
        raise InputError(
            f"{plane.path} ({_grid(plane)}) does not overlap {cube.path} ({_grid(cube)}). "
            "Check that it belongs to this scene, and its coordinate system."
        )
    log.info("Resampling %s (%s) by nearest neighbour", plane.path, _grid(plane))
    if covered < 1:
        log.warning(
            "%s covers only about %d%% of %s; the other pixels are %s",
            plane.path, np.clip(round(100 * covered), 1, 99), cube.path, meaning,
        )  # fmt: skip
    dtype = plane.dtype.newbyteorder("=")

    def make(z: int, rows: slice) -> Array:
        lines, cols = _pixels_under(cube, range(rows.start, rows.stop), range(cube.cols), plane)
        values = np.full(len(lines), outside, dtype)
        inside = np.flatnonzero(lines >= 0)
        values[inside] = _gathered(plane, z * plane.rows + lines[inside], cols[inside])
        return values.reshape(-1, cube.cols)

    source = in_strips((plane.depth, cube.rows, cube.cols), dtype, scratch, make)
    placed = make_cube(plane.path, plane.format, source, "zyx", files=plane.files)
    check_size(placed, cube, bin)
    return replace(placed, georeference=cube.georeference)


def check_size(plane: Cube, cube: Cube, bin: int) -> None:
    """Refuse a plane that has neither the cube's size nor the binned one."""
    if plane.depth not in (1, cube.depth):
        raise InputError(
            f"{plane.path} has {plane.depth} bands or pages, and {cube.path} is {_grid(cube)}. "
            "Give one band, or one for each slice of a volume."
        )
    sizes = [(math.ceil(cube.rows / size), math.ceil(cube.cols / size)) for size in (1, bin)]
    if (plane.rows, plane.cols) not in sizes:
        raise InputError(
            f"{plane.path} is on another grid ({_grid(plane)}) than {cube.path} ({_grid(cube)}). "
            "Resample it onto the cube's grid, or give both georeferencing."
        )


def _pixels_under(cube: Cube, rows: Any, cols: Any, other: Cube) -> tuple[Array, Array]:
    """Return the row and column of `other` under each of these centers, or -1 for none."""
    from rasterio.crs import CRS
    from rasterio.transform import Affine

    ours, theirs = _place(cube), _place(other)
    points = applied(ours.transform, np.stack(np.meshgrid(cols, rows), -1).reshape(-1, 2) + 0.5)
    if ours.crs and theirs.crs:
        points = reprojected(points, CRS.from_wkt(ours.crs), CRS.from_wkt(theirs.crs))
    pixels = np.floor(applied(tuple(~Affine(*theirs.transform))[:6], points) + ON_EDGE)
    pixels[~((pixels >= 0) & (pixels < (other.cols, other.rows))).all(axis=1)] = -1
    return pixels[:, 1].astype(int), pixels[:, 0].astype(int)


def _place(cube: Cube) -> Georeference:
    place = cube.georeference
    if place is None or not abs(np.linalg.det(np.reshape(place.transform, (2, 3))[:, :2])) > 0:
        raise InputError(f"the pixels of {cube.path} have no size. Correct its georeferencing.")
    return place


def _covered_share(cube: Cube, other: Cube) -> float:
    rows, cols = (np.linspace(0, n - 1, min(n, SURVEY_POINTS)) for n in (cube.rows, cube.cols))
    return float(np.mean(_pixels_under(cube, rows, cols, other)[0] >= 0))


def _gathered(plane: Cube, lines: Array, cols: Array) -> Array:
    """Read these pixels, a few lines at a time. No data becomes 0."""
    found = np.empty(len(lines), plane.dtype)
    groups = lines // max(1, 16 * STRIP_PIXELS // plane.cols)
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group)
        first, last = int(lines[own].min()), int(lines[own].max())
        values, known = known_values(plane, first, last + 1)
        where = lines[own] - first, cols[own]
        found[own] = np.where(known[where], values[where], 0)
    return found


def _same_grid(plane: Cube, cube: Cube) -> bool:
    own, wanted = plane.georeference, cube.georeference
    if not (own and wanted and (plane.rows, plane.cols) == (cube.rows, cube.cols)):
        return False
    corners = np.array([[0, 0], [plane.cols, 0], [0, plane.rows]])
    shift = np.abs(applied(own.transform, corners) - applied(wanted.transform, corners)).max()
    if shift > GRID_TOLERANCE * np.abs(np.reshape(wanted.transform, (2, 3))[:, :2]).max():
        return False
    return own.crs is None or wanted.crs is None or own.crs_name == wanted.crs_name


def _grid(cube: Cube) -> str:
    slices = f" x {cube.depth}" if cube.depth > 1 else ""
    size = f"{cube.rows} x {cube.cols}{slices} pixels"
    if (place := cube.georeference) is None:
        return size
    a, _, x, d, _, y = place.transform
    where = f" in {place.crs_name}" if place.crs else ""
    return f"{size} of {np.hypot(a, d):g} from ({x:.10g}, {y:.10g}){where}"
