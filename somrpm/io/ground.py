"""Where the corners of a raster's pixels lie on the ground, and the true area of each pixel."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.cube import Georeference, Location
from somrpm.io.regrid import STRIP_PIXELS, applied, ground_centers, is_on_earth, reprojected

AREA = "area_m2"  # the name of the column in every table
# Where a map's own areas are this near to the ellipsoid's, as in UTM, they are the ones to quote.
MOST_DISTORTION = 0.005
PROBES = 7  # pixels a side at which that is judged
MOST_LATITUDE = np.radians(91)  # a global grid may have its first centers on the pole


def _mean_of_known(stack: list[Array]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.nansum(stack, axis=0) / np.isfinite(stack).sum(axis=0)


def _half_steps(centers: Array, axis: int) -> Array:
    """Return half the way to the next pixel, judged from whichever neighbors have a place."""
    steps = np.diff(centers, axis=axis, prepend=np.nan, append=np.nan)
    return _mean_of_known([np.delete(steps, end, axis) for end in (0, -1)]) / 2


def parts_of(rows: range, cols: int) -> Iterator[range]:
    step = max(8, STRIP_PIXELS // cols)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def swath_crs(location: Location) -> str:
    """Return a system in which a swath does not jump at a pole or at the antimeridian."""
    from rasterio.crs import CRS

    return (location.gcps and location.gcps.crs) or CRS.from_epsg(4326).to_wkt()


def swath_corners(location: Location, shape: tuple[int, ...], rows: range) -> Array:
    """Return (rows + 1, cols + 1, 2) in `swath_crs`, by a swath's degrees, GCPs or RPCs.

    A corner is NaN if no pixel beside it has a place.
    """
    from rasterio.crs import CRS

    around = range(max(rows.start - 2, 0), min(rows.stop + 2, shape[-2]))
    source, centers = ground_centers(location, around, shape[-1])
    target = CRS.from_wkt(swath_crs(location))
    centers = reprojected(centers.reshape(-1, 2), source, target).reshape(centers.shape)
    down, across = _half_steps(centers, 0), _half_steps(centers, 1)
    estimates = [
        np.pad(
            centers + (2 * low - 1) * down + (2 * right - 1) * across,
            [(low, 1 - low), (right, 1 - right), (0, 0)], constant_values=np.nan,
        )
        for low, right in np.ndindex(2, 2)
    ]  # fmt: skip
    return _mean_of_known(estimates)[rows.start - around.start :][: len(rows) + 1]


class _Ellipsoid:
    """That of a coordinate system, which need not be the Earth's."""

    def __init__(self, crs: Any) -> None:
        from pyproj import Transformer

        self._to_angles = Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)
        self._radians = crs.geodetic_crs.axis_info[0].unit_conversion_factor
        self._major, self._minor = crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre

    def areas(self, corners: Array) -> Array:
        """Return the areas of a grid's cells, each taken as flat between its corners in space."""
        angles = np.array(self._to_angles.transform(corners[..., 0], corners[..., 1]))
        angles *= self._radians
        lon, lat = np.where(np.abs(angles[1]) <= MOST_LATITUDE, angles, np.nan)
        outward, upward = self._major**2 * np.cos(lat), self._minor**2 * np.sin(lat)
        points = np.stack([outward * np.cos(lon), outward * np.sin(lon), upward], axis=-1)
        points /= np.hypot(outward / self._major, upward / self._minor)[..., None]
        normals = np.cross(points[1:, 1:] - points[:-1, :-1], points[1:, :-1] - points[:-1, 1:])
        return np.linalg.norm(normals, axis=-1) / 2


class PixelAreas:
    """The areas of the pixels of a raster of (..., rows, cols), in square meters."""

    def __init__(self, location: Location, shape: tuple[int, ...]) -> None:
        self._location, self._shape = location, shape
        self._ellipsoid: _Ellipsoid | None = None  # only where the pixels differ
        size, place = location.pixel_size, location.georeference
        self._each = size.x * size.y if size else np.nan
        if place and place.crs:
            self._measure_map(place)
        elif not place and is_on_earth(location):
            self._measure_on(swath_crs(location))

    def _measure_on(self, wkt: str | None) -> Any:
        from pyproj import CRS
        from pyproj.exceptions import ProjError

        crs = CRS.from_wkt(wkt or "").to_2d()
        with suppress(ProjError):  # a few projections have no inverse
            self._ellipsoid = _Ellipsoid(crs) if crs.geodetic_crs else None
        return crs

    def _measure_map(self, place: Georeference) -> None:
        crs = self._measure_on(place.crs)
        if crs.is_geographic or crs.axis_info[0].unit_name == "unknown":
            return
        a, b, _, d, e, _ = place.transform
        self._each = abs(a * e - b * d) * crs.axis_info[0].unit_conversion_factor ** 2
        rows, cols = (np.linspace(0, size - 1, PROBES, dtype=int) for size in self._shape[-2:])
        probes = [
            self._measured(range(row, row + 1), range(col, col + 1)) for row in rows for col in cols
        ]
        if not (np.abs(np.array(probes) - self._each) > MOST_DISTORTION * self._each).any():
            self._ellipsoid = None

    def _measured(self, rows: range, cols: range) -> Array:
        if self._ellipsoid is None:
            return np.full((len(rows), len(cols)), self._each)
        if (place := self._location.georeference) is None:
            return self._ellipsoid.areas(swath_corners(self._location, self._shape, rows))
        grid = np.stack(np.meshgrid([*cols, cols.stop], [*rows, rows.stop]), axis=-1)
        corners = applied(place.transform, grid.reshape(-1, 2))
        return self._ellipsoid.areas(corners.reshape(grid.shape))

    def totals(self, labels: Array, top: int, count: int) -> Array:
        """Return the area of each label below `count`, in (rows, cols) that start at row `top`.

        Pixels without a place are taken to be as large as the others in their rows.
        """
        if self._ellipsoid is None:
            return np.bincount(labels.ravel(), minlength=count) * self._each
        totals, cols = np.zeros(count), labels.shape[1]
        for rows in parts_of(range(top, top + len(labels)), cols):
            areas = self._measured(rows, range(cols)).ravel()
            if (known := np.isfinite(areas)).any():
                areas[~known] = areas[known].mean()
            totals += np.bincount(labels[rows.start - top : rows.stop - top].ravel(), areas, count)
        return totals
