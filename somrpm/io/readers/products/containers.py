"""Read a product that is one HDF5 file, as its row of the table describes it."""

import logging
import re
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from msgspec import structs
from rasterio.crs import CRS

from somrpm._runtime.files import reading
from somrpm._typing import Array
from somrpm.config.schema import InputConfig
from somrpm.cube import Cube, Georeference, SpectralAxis
from somrpm.io.readers.cf import hdf5
from somrpm.io.readers.formats.products import Container, find
from somrpm.io.readers.products.joining import joined, looked_up
from somrpm.io.readers.request import Request
from somrpm.io.readers.variables.dimensions import first_text

log = logging.getLogger(__name__)


def _values(file: Any, pattern: str) -> dict[str, Array]:
    return {
        path: np.ravel(item[()] if isinstance(item, h5py.Dataset) else item)
        for path, item in find(file, pattern).items()
    }


def _value(file: Any, pattern: str) -> Array:
    if not (values := _values(file, pattern)):
        raise KeyError(f"it has no {pattern.rpartition('/')[2]}")
    return next(iter(values.values()))


def _number(file: Any, pattern: str) -> float:
    return float(_value(file, pattern)[0])


def _text(file: Any, pattern: str) -> str:
    return first_text(_value(file, pattern))


def _north_up(epsg: float, left: float, top: float, width: float, height: float) -> Georeference:
    return Georeference(CRS.from_epsg(int(epsg)).to_wkt(), (width, 0, left, 0, -height, top))


def _geotransform(file: Any, cube: Cube) -> Georeference:
    c, a, b, f, d, e = _value(file, "geotransform").tolist()
    return Georeference(
        CRS.from_user_input(_text(file, "spatial_ref")).to_wkt(), (a, b, c, d, e, f)
    )


def _corners(file: Any, cube: Cube) -> Georeference:
    """Return PRISMA's grid, from the centers of its corner pixels, given in single precision."""
    left, top, right, bottom = (
        _number(file, f"Product_{corner}corner_{axis}")
        for corner in ("UL", "LR")
        for axis in ("easting", "northing")
    )
    width, height = (
        round(length / max(count - 1, 1), 2)
        for length, count in ((right - left, cube.cols), (top - bottom, cube.rows))
    )
    return _north_up(_number(file, "Epsg_Code"), left - width / 2, top + height / 2, width, height)


def _hdf_eos(file: Any, cube: Cube) -> Georeference:
    text = _text(file, r"HDFEOS INFORMATION/StructMetadata\.0")
    stated = dict(re.findall(r"(\w+)\s*=\s*\(?([^)\n]*)", text))
    left, top = map(float, stated["UpperLeftPointMtrs"].split(","))
    right, bottom = map(float, stated["LowerRightMtrs"].split(","))
    try:
        epsg = _number(file, "HDFEOS/GRIDS/.+/epsg_code")
    except KeyError:
        zone = int(stated["ZoneCode"])
        epsg = 32600 + zone if zone > 0 else 32700 - zone
    return _north_up(epsg, left, top, (right - left) / cube.cols, (top - bottom) / cube.rows)


GRIDS = {"geotransform": _geotransform, "corners": _corners, "hdf_eos": _hdf_eos}


def _on_grid(cube: Cube, request: Request, file: Any, row: Container) -> Cube:
    """Put the cube on its product's map grid.

    A swath stays as it is, and so does a copy that has lost its grid.
    """
    names = row.look_up or ()
    if row.grid is None or not all(find(file, name) for name in names):
        return cube
    configs = [InputConfig(variable=name, axes="yx") for name in names]
    table = [hdf5.read(Request(request.path, each, request.scratch, "plane")) for each in configs]
    gridded = looked_up(cube, *table) if table else cube
    try:
        return replace(gridded, georeference=GRIDS[row.grid](file, gridded), read_lonlat=None)
    except KeyError:
        return cube


def _detector(request: Request, file: Any, row: Container, detector: str, name: str) -> Cube:
    config = request.config
    bands = file[name].shape[(config.axes or row.axes).lower().find("b")]

    def number(pattern: str) -> float:
        return _number(file, pattern.format(detector))

    def per_band(pattern: str) -> dict[str, Array]:
        found = _values(file, pattern.format(detector)).items()
        return {path: values.astype(float) for path, values in found if values.size == bands}

    lists = per_band(row.wavelengths)
    # The general reader sees no attribute of the root, and elsewhere may find rival lists.
    listed = request.axis_variable or next((path for path in lists if "/" in path), None)
    config = structs.replace(
        config, variable=name, axes=config.axes or row.axes, wavelengths=listed
    )
    cube = hdf5.read(replace(request, config=config))
    centers, widths, good = (
        next(iter(each.values()), None)
        for each in (lists, per_band(row.widths), per_band(row.good_bands))
    )
    bad = np.zeros(bands, bool) if good is None else good == 0
    if centers is None:
        log.warning("%s: no list of wavelengths fits the %d bands of %s", cube.path, bands, name)
    else:
        for low, high in _values(file, row.bad_ranges).values():
            bad |= (centers >= low) & (centers <= high)
        if request.axis_variable is None:
            cube = replace(cube, axis=SpectralAxis(centers, "nm", widths))
    if row.scale:
        gain, offset = row.scale(number)
        cube = replace(cube, gain=np.array([gain]), offset=np.array([offset]))
    if row.nodata is not None:
        cube = replace(cube, nodata=row.nodata)
    return replace(cube, bad_bands=tuple(np.flatnonzero(bad).tolist()))


def read_container(request: Request, row: Container) -> Cube:
    """Open a product that is held in one HDF5 file.

    `input.variable` may name one detector's cube. Any other array is read as a bare one.
    """
    path, wanted = request.path, "/" + (request.config.variable or "").strip("/").lower()
    with (
        reading(path, KeyError, RuntimeError, TypeError, ArithmeticError),
        h5py.File(path, locking=False) as file,
    ):
        parts = []
        for detector in row.detectors:
            names = list(find(file, row.cube.format(detector)))
            if wanted != "/":
                names = [name for name in names if f"/{name.lower()}".endswith(wanted)]
            parts += [_detector(request, file, row, detector, name) for name in names[:1]]
        if not parts:
            return hdf5.read(request)
        cube = joined(parts) if len(row.detectors) > 1 else parts[0]
        cube = _on_grid(cube, request, file, row)
    if cube.georeference is None and cube.read_lonlat is None:
        log.warning("%s has lost its place, so the outputs will not lie on a map", path)
    return replace(cube, format=row.name, files=parts[0].files)
