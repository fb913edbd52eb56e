"""A swath's longitudes and latitudes, as control points and at the pixels of a binned raster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somrpm._typing import Array

GRID_POINTS = 20  # control points a side: a thin-plate spline through them is still quick


def _wrapped(degrees: Array) -> Array:
    return np.where(np.abs(degrees) > 180, (degrees + 180) % 360 - 180, degrees)


def _at_centers(values: Array, places: Array, axis: int) -> Array:
    """Interpolate linearly, the short way round the globe, and extrapolate beyond the last."""
    last = values.shape[axis] - 1
    before = np.minimum(places.astype(int), last)
    other = np.where(before < last, before + 1, max(last - 1, 0))
    share = ((places - before) * (other - before)).reshape(-1, *[1] * (2 - axis))
    near = values.take(before, axis)
    return near + np.where(share == 0, 0, share * _wrapped(values.take(other, axis) - near))


@dataclass(frozen=True)
class Swath:
    """`read_lonlat` is that of a cube of `rows` x `cols`, whose rasters are binned by `bin`."""

    read_lonlat: Callable[[int, int], Array]
    rows: int
    cols: int
    bin: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.rows // self.bin), -(-self.cols // self.bin)

    def _lines(self, start: int, stop: int) -> Array:
        """Fill becomes NaN: it lies off the globe, or is zero in both."""
        degrees = np.array(self.read_lonlat(start, stop), float)
        lon, lat = np.moveaxis(degrees, 2, 0)
        real = (np.abs(lat) <= 90) & (np.abs(lon) <= 360) & degrees.any(axis=2)
        degrees[~real] = np.nan
        return _wrapped(degrees)

    def read(self, start: int, stop: int) -> Array:
        """Return (rows, cols, 2) degrees at the centers of these binned rows, NaN where unknown.

        Across the antimeridian, longitudes run on past 180.
        """
        degrees = self._lines(start, stop) if self.bin == 1 else self._binned(start, stop)
        if self.crosses_antimeridian:
            degrees[..., 0] %= 360
        return degrees

    def _binned(self, start: int, stop: int) -> Array:
        middle, lines = (self.bin - 1) / 2, []
        across = np.arange(self.shape[1]) * self.bin + middle
        for center in np.arange(start, stop) * self.bin + middle:
            first = max(0, min(int(center), self.rows - 2))
            pair = self._lines(first, min(first + 2, self.rows))
            lines.append(_at_centers(_at_centers(pair, np.array([center - first]), 0), across, 1))
        return _wrapped(np.concatenate(lines))

    def _points_of_first(self, rows: range) -> list[tuple[float, ...]]:
        """Spread points along the first of these rows that has any place."""
        for row in rows:
            line = self._lines(row, row + 1)[0]
            if len(known := np.flatnonzero(np.isfinite(line[:, 0]))):
                cols = known[np.linspace(0, len(known) - 1, GRID_POINTS).round().astype(int)]
                return [
                    ((col + 0.5) / self.bin, (row + 0.5) / self.bin, *line[col]) for col in cols
                ]
        return []

    @cached_property
    def _points(self) -> Array:
        edges = np.linspace(0, self.rows, GRID_POINTS).astype(int).tolist()
        spans = [*map(range, edges[:-1], edges[1:], strict=True), range(self.rows)[::-1]]
        found = {point for rows in spans for point in self._points_of_first(rows)}
        return np.array(sorted(found)).reshape(-1, 4)

    @property
    def crosses_antimeridian(self) -> bool:
        lon = self._points[:, 2]
        return bool(len(lon) and np.ptp(lon % 360) <= 180 < np.ptp(lon))

    def grid(self) -> tuple[str, Array]:
        """Return a CRS and (points, 4) of col, row, x and y, which do not jump anywhere.

        GDAL fits no degrees across the antimeridian or round a pole, so those are projected.
        """
        from rasterio.crs import CRS
        from rasterio.warp import transform

        crs, (cols, rows, lon, lat) = CRS.from_epsg(4326), self._points.T
        if self.crosses_antimeridian:
            center = round(lat.mean())
        elif len(lon) and np.ptp(lon) > 180 and (lat.min() > 45 or lat.max() < -45):
            center = 90 if lat[0] > 0 else -90
        else:
            return crs.to_wkt(), self._points
        plane = CRS.from_proj4(f"+proj=stere +lat_0={center} +lon_0=180 +datum=WGS84")
        return plane.to_wkt(), np.column_stack([cols, rows, *transform(crs, plane, lon, lat)])
