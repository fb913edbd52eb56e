"""A class raster as a GeoPackage, with a polygon for each patch of pixels that share edges."""

import errno
import logging
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from somrpm._runtime.files import writing
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.offline import offline
from somrpm._typing import Array
from somrpm.cube import Legend, Location
from somrpm.io.ground import AREA, PixelAreas, parts_of, swath_corners, swath_crs
from somrpm.io.rasterize import ROWS_NEGATIVE
from somrpm.io.regrid import applied, is_on_earth
from somrpm.io.writers.rasters import printable

log = logging.getLogger(__name__)

# A strip of rows is traced at once, and patches end where it does. These bound the memory.
MOST_PIXELS, MOST_BENDS = 1 << 21, 1 << 17  # a bend in an outline takes up to 500 bytes
FEATURES_AT_ONCE = 1 << 13
UNDATED = "1970-01-01T00:00:00.000Z"

Read = Callable[[int, int, int], Array]
Features = tuple[Array, dict[str, Array]]  # geometries, and the values of each field


def write_polygons(
    path: Path, read: Read, shape: tuple[int, ...], *, location: Location, legend: Legend
) -> None:
    """Write a raster of (depth, rows, cols) to a staged path, as one layer named like the file.

    `read(z, row_start, row_stop)` gives (rows, cols) whole numbers. `legend` has the name and the
    color of each value that is to get polygons. With no place on a map, x is the column and y is
    minus the row, from the first pixel's outer corner, which is where a GIS shows such a raster.
    """
    patches = _Patches(shape, location, legend)
    batches = (
        batch
        for z in range(shape[0])
        for top, classes in _strips(partial(read, z), shape, np.array(list(legend)))
        for batch in patches.features(z, top, classes)
    )
    nothing = np.empty(0, object), patches.fields(0, *np.empty((3, 0), int))
    with writing(path), TemporaryDirectory(prefix="somrpm-") as folder:
        # pyogrio takes some paths, such as one with "!", for addresses within archives.
        plain = Path(folder, path.name)
        _write_layer(plain, patches.crs, chain([next(batches, nothing)], batches))
        shutil.copyfile(plain, path)
    if patches.unplaced:
        log.warning("%s pixels have no place on the ground, so no polygon", f"{patches.unplaced:,}")


def _strips(
    read: Callable[[int, int], Array], shape: tuple[int, ...], values: Array
) -> Iterator[tuple[int, Array]]:
    """Yield each strip's first row, and its pixels' places in `values` from 1, or else 0."""
    (_, rows, cols), order = shape, np.argsort(values)
    top, bends, held = 0, 0, []
    for part in parts_of(range(rows), cols):
        block = read(part.start, part.stop).reshape(-1, cols)
        classes, listed = np.zeros(block.shape, np.int32), np.isin(block, values)
        classes[listed] = order[np.searchsorted(values[order], block[listed])] + 1
        held.append(classes)
        bends += int(np.count_nonzero(np.diff(np.diff(classes, axis=0), axis=1)))
        if bends > MOST_BENDS or (part.stop - top) * cols > MOST_PIXELS or part.stop == rows:
            yield top, np.concatenate(held)
            top, bends, held = part.stop, 0, []


def _traced(labels: Array) -> Iterator[tuple[int, Any]]:
    """Yield each label and its polygon, in columns and rows."""
    import shapely
    from rasterio.features import shapes

    for outline, label in shapes(labels, labels > 0):
        shell, *holes = outline["coordinates"]
        yield int(label), shapely.polygons(shell, list(map(shapely.linearrings, holes)) or None)


class _Patches:
    def __init__(self, shape: tuple[int, ...], location: Location, legend: Legend) -> None:
        self._shape, self._location, self._areas = shape, location, PixelAreas(location, shape)
        place = location.georeference
        self._is_swath = place is None and is_on_earth(location)
        self._transform = place.transform if place else ROWS_NEGATIVE
        self.crs = swath_crs(location) if self._is_swath else place.crs if place else None
        self.unplaced = 0
        entries = legend.values()
        self._legend = {
            "class": np.array(list(legend), np.int64),
            "name": np.array([name and printable(name) for name, _ in entries], object),
            "color": np.array([rgb and f"#{bytes(rgb).hex()}" for _, rgb in entries], object),
        }

    def fields(self, z: int, classes: Array, pixels: Array, areas: Array) -> dict[str, Array]:
        fields = {name: column[classes - 1] for name, column in self._legend.items()}
        fields |= {"pixels": pixels, AREA: areas.astype(float)}
        return fields | ({"slice": np.full(len(classes), z)} if self._shape[0] > 1 else {})

    def features(self, z: int, top: int, classes: Array) -> Iterator[Features]:
        import shapely
        from skimage.measure import label

        corners = self._corners(top, classes) if self._is_swath else None
        labels = label(classes, connectivity=1).astype(np.int32)
        pixels = np.bincount(labels.ravel())
        areas, class_of = self._areas.totals(labels, top, len(pixels)), np.zeros_like(pixels)
        class_of[labels] = classes
        for batch in batched(_traced(labels), FEATURES_AT_ONCE, strict=False):
            at, polygons = map(np.array, zip(*batch, strict=True))
            if corners is None:
                placed = shapely.transform(
                    polygons, lambda points: applied(self._transform, points + np.array([0, top]))
                )
            else:
                placed = _bent(polygons, corners)
            yield placed, self.fields(z, class_of[at], pixels[at], areas[at])

    def _corners(self, top: int, classes: Array) -> Array:
        """Return those of a strip of a swath, and clear the classes of pixels that lack one."""
        corners = np.empty((len(classes) + 1, classes.shape[1] + 1, 2))
        for rows in parts_of(range(top, top + len(classes)), classes.shape[1]):
            part = swath_corners(self._location, self._shape, rows)
            corners[rows.start - top : rows.stop - top + 1] = part
        unknown = np.isnan(corners).any(axis=2)
        lacking = unknown[1:, 1:] | unknown[1:, :-1] | unknown[:-1, 1:] | unknown[:-1, :-1]
        self.unplaced += int(np.count_nonzero(classes[lacking]))
        classes[lacking] = 0
        return corners


def _bent(polygons: Array, corners: Array) -> Array:
    """Move every pixel's corner on the outlines. Where scan lines overlap, outlines may cross."""
    import shapely

    def moved(points: Array) -> Array:
        cols, rows = points.round().astype(int).T
        return corners[rows, cols]

    placed = shapely.transform(shapely.segmentize(polygons, 1), moved)
    crossed = ~shapely.is_valid(placed)
    placed[crossed] = shapely.make_valid(placed[crossed], method="structure", keep_collapsed=False)
    return placed


def _write_layer(path: Path, crs: str | None, batches: Iterable[Features]) -> None:
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    count = 0
    with own_warning_filters(), offline("pyogrio", OGR_CURRENT_DATE=UNDATED):
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            for geometries, fields in batches:
                pyogrio.raw.write(
                    path, shapely.to_wkb(geometries), list(fields.values()), list(fields),
                    layer=path.stem, driver="GPKG", geometry_type="MultiPolygon", crs=crs,
                    promote_to_multi=True, append=count > 0,
                )  # fmt: skip
                count += len(geometries)
            stored = pyogrio.read_info(path)["features"]
        except (DataLayerError, DataSourceError) as error:
            # GDAL keeps the system's reason to itself, and we may write in a folder that we made.
            raise OSError(errno.ENOSPC, "GDAL could not finish it under TMPDIR") from error
    if stored != count:  # GDAL reports no failure of its last write
        raise OSError(errno.ENOSPC, f"TMPDIR took only {stored:,} of {count:,} polygons")
