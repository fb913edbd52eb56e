"""Any local raster that GDAL opens, and what GDAL tells the other readers, through rasterio."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from msgspec import structs
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import ControlPoints, Cube, Rpcs, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.formats import raster_of
from somrpm.io.readers.gdal_files import (
    Contents,
    contents_of,
    files_of,
    georeference,
    located,
    open_raster,
    using_gdal,
)
from somrpm.io.readers.lazy_cube import flagged_bad, make_cube, only_bands
from somrpm.io.readers.lengths import meters
from somrpm.io.readers.planes import from_colors
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source, spooled

log = logging.getLogger(__name__)

Opener = Callable[[], AbstractContextManager[Any]]

FORMAT_NAMES = {
    "JP2OpenJPEG": "JPEG 2000",
    "HFA": "ERDAS Imagine",
    "EHdr": "ESRI",
    "GPKG": "GeoPackage",
}
RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


@contextmanager
def open_tiff(path: Path, page_offset: int | None = None) -> Iterator[Any]:
    """Open a TIFF with its sidecars, or just the pixels of the page at `page_offset`."""
    name, options, settings = str(path.absolute()), {}, {}
    if page_offset is not None:
        name, options = f"GTIFF_DIR:off:{page_offset}:{name}", {"GEOREF_SOURCES": "NONE"}
        settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GTIFF_DIRECT_IO": "YES"}
    with using_gdal(path, **settings), rasterio.open(name, driver="GTiff", **options) as dataset:
        yield dataset


def place_of(dataset: Any) -> dict[str, Any]:
    """Return the fields of a Cube that say where it lies."""
    found: dict[str, Any] = {"georeference": georeference(dataset)}
    gcps, crs = dataset.gcps
    if gcps:
        points = tuple((each.col, each.row, each.x, each.y, each.z or 0.0) for each in gcps)
        found["gcps"] = ControlPoints(crs.to_wkt() if crs else None, points)
    if rpcs := dataset.rpcs:
        axes = ("line", "samp", "lat", "long", "height")
        found["rpcs"] = Rpcs(
            tuple(getattr(rpcs, f"{axis}_off") for axis in axes),
            tuple(getattr(rpcs, f"{axis}_scale") for axis in axes),
            (
                *rpcs.line_num_coeff,
                *rpcs.line_den_coeff,
                *rpcs.samp_num_coeff,
                *rpcs.samp_den_coeff,
            ),
        )
    return found


def _swath(dataset: Any, cube: Cube, request: Request) -> Cube:
    """Add the arrays of longitude and latitude that GDAL's GEOLOCATION metadata names."""
    tags = dataset.tags(ns="GEOLOCATION")
    if "X_DATASET" not in tags or request.role != "cube":
        return cube
    sources, files = [], dict.fromkeys(cube.files)
    with suppress(InputError, KeyError, ValueError):
        for axis in "XY":
            name, file = located(tags[f"{axis}_DATASET"], cube.files[0].parent, cube.path)
            contents, opened = contents_of(file, name), partial(open_raster, file, name)
            with opened() as raster:
                band = int(tags.get(f"{axis}_BAND", 1)) - 1
                if raster.shape == dataset.shape and 0 <= band < raster.count:
                    source = _pixels(raster, opened, contents, request.scratch)
                    sources.append((source, band, raster.scales[band], raster.offsets[band]))
            files |= contents.files
    if len(sources) < 2 or tags.get("SRS", "").startswith("PROJ"):
        log.warning(
            "%s: its geolocation arrays are missing, or are not degrees for every pixel, so the "
            "outputs will not have them", cube.path,
        )  # fmt: skip
        return cube

    def read_lonlat(start: int, stop: int) -> Array:
        region = slice(start, min(stop, cube.rows)), slice(0, cube.cols)
        planes = [
            source.get((slice(band, band + 1), *region))[0].astype(float) * gain + offset
            for source, band, gain, offset in sources
        ]
        return np.stack(planes, axis=2)

    return replace(cube, read_lonlat=read_lonlat, files=tuple(files))


def _column(tags: list[dict[str, str]], *keys: str) -> Array | None:
    """Gather a number that every band has, under any of these keys."""
    for key in keys:
        try:
            return np.array([float(band[key]) for band in tags])
        except KeyError, ValueError:
            continue
    return None


def _band_metadata(dataset: Any, bands: list[int]) -> dict[str, Any]:
    def lowered(band: int, domain: str | None = None) -> dict[str, str]:
        return {key.lower(): value for key, value in dataset.tags(band, domain).items()}

    tags = [lowered(band + 1) | lowered(band + 1, "IMAGERY") for band in bands]
    axis, micrometers = None, _column(tags, "fwhm_um")
    if (values := _column(tags, "wavelength", "wavelengths")) is not None:
        units = lowered(0) | tags[0]
        unit = units.get("wavelength_units") or units.get("wavelength_unit", "")
        axis = SpectralAxis(values, unit, _column(tags, "fwhm", "bandwidth"))
        if axis.widths is None and micrometers is not None:
            own = meters(1, unit or ("um" if values.max() < 100 else "nm"))
            axis = replace(axis, widths=(micrometers * 1e-6 / own).round(12) if own else None)
    elif (values := _column(tags, "central_wavelength_um")) is not None:
        axis = SpectralAxis(values, "um", micrometers)
    descriptions = dataset.descriptions
    flags = _column([{"bbl": "1"} | band for band in tags], "bbl")
    return {
        "axis": axis,
        "band_names": tuple(descriptions[band] or "" for band in bands),
        "bad_bands": () if flags is None else flagged_bad(flags),
        "gain": np.array(dataset.scales)[bands],
        "offset": np.array(dataset.offsets)[bands],
        "nodata": dataset.nodata if _one_nodata(dataset) else None,
    }


def _one_nodata(dataset: Any) -> bool:
    """Tell whether one no-data value and one mask serve all bands."""
    own_masks = [] in map(list, dataset.mask_flag_enums)
    return len(set(map(str, dataset.nodatavals))) == 1 and not own_masks


def _dataset_mask(cube: Cube, opened: Opener, scratch: Scratch) -> Source:
    def decode(region: Region, out: Array) -> None:
        with opened() as dataset:
            out[:] = dataset.read_masks(1, window=Window.from_slices(*region)) != 0

    shape = cube.rows, cube.cols
    return spooled(_largest(cube.files), scratch, shape, np.dtype(bool), (1, cube.cols), decode)


def _with_masks(cube: Cube, alphas: list[int], bands: list[int], mask: Source | None) -> Cube:
    stored = cube.read

    def read_mask(start: int, stop: int) -> Array:
        lines = slice(start, min(stop, cube.rows))
        valid: Any = True if mask is None else mask.get((lines, slice(0, cube.cols)))
        if alphas:
            valid = valid & stored(start, stop)[..., alphas].all(axis=2)
        return np.asarray(valid)

    return replace(only_bands(cube, bands), read_mask=read_mask)


def described(cube: Cube, dataset: Any, request: Request, opened: Opener) -> Cube:
    """Add what GDAL knows of the bands, the masks and the place. `opened` opens it again."""
    roles, flags = dataset.colorinterp, dataset.mask_flag_enums[0]
    alphas = [band for band in range(1, cube.bands) if roles[band] == ColorInterp.alpha]
    bands = [band for band in range(cube.bands) if band not in alphas]
    mask = None
    if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
        mask = _dataset_mask(cube, opened, request.scratch)
    if alphas or mask:
        cube = _with_masks(cube, alphas, bands, mask)
    cube = replace(cube, **place_of(dataset), **_band_metadata(dataset, bands))
    if request.role == "plane" and cube.bands == 3 and roles[:3] == RGB:
        return from_colors(cube)
    return _swath(dataset, cube, request)


def _largest(files: tuple[Path, ...]) -> Path:
    """Return the file against which to judge the pixels' size, since a label or a VRT is tiny."""
    return max(files, key=lambda file: file.stat().st_size)


def _pixels(dataset: Any, opened: Opener, contents: Contents, scratch: Scratch) -> Source:
    """Decode as (bands, rows, cols). Where bands differ in what they lack, that becomes NaN."""
    types = [np.dtype(name.replace("complex_int16", "complex64")) for name in dataset.dtypes]
    as_nan = not _one_nodata(dataset)
    dtype = np.result_type(*types, *[np.float32] * as_nan)
    together = len(set(types)) == 1 and not as_nan

    def decode(region: Region, out: Array) -> None:
        bands = range(region[0].start + 1, region[0].stop + 1)
        window = Window.from_slices(*region[1:])
        with opened() as raster:
            if together:
                raster.read(list(bands), out=out, window=window)
                return
            for band, plane in zip(bands, out, strict=True):
                plane[:] = raster.read(band, window=window)
                if as_nan:
                    plane[raster.read_masks(band, window=window) == 0] = np.nan

    shape, file = (dataset.count, *dataset.shape), _largest(tuple(contents.files))
    return spooled(file, scratch, shape, dtype, contents.block, decode, growth=(2, 1, 0))


def _subdataset(request: Request, dataset: Any) -> str | None:
    """Return GDAL's name for the raster that is meant, in a file that holds several."""
    listed = dataset.tags(ns="SUBDATASETS")
    names = [name for key, name in listed.items() if key.endswith("_NAME")]
    wanted = request.config.variable
    if not names or (wanted is None and dataset.count):
        return None
    own = [name.partition(":")[2].replace(dataset.name, "") for name in names]
    short = [re.sub(r'^[":/]+|[":]+$', "", each) for each in own]
    found = [
        name
        for name, each in zip(names, short, strict=True)
        if wanted is None or wanted.strip("/").lower() == each.lower()
    ]
    if len(found) != 1:
        setting = "`label_field`" if request.role == "plane" else "input.variable"
        problem = "holds several rasters" if wanted is None else f"has no raster named '{wanted}'"
        raise InputError(f"{request.path} {problem}. Set {setting} to one of: {', '.join(short)}.")
    return found[0]


def read(request: Request) -> Cube:
    path = raster_of(request.path)
    contents = contents_of(path)
    with open_raster(path) as dataset:
        name = _subdataset(request, dataset)
    if name is not None:
        contents = contents_of(path, name)
        request = replace(request, config=structs.replace(request.config, variable=None))
    opened = partial(open_raster, path, name)
    with opened() as dataset:
        kind = FORMAT_NAMES.get(dataset.driver, dataset.driver)
        request.refuse_array_settings(kind)
        if not dataset.count:
            raise InputError(f"{path} holds no raster. Give an image cube.")
        if request.role == "plane" and dataset.driver == "JPEG":
            log.warning("%s is a JPEG, which adds stray values at edges; a PNG is exact", path)
        source = _pixels(dataset, opened, contents, request.scratch)
        cube = make_cube(request.path, kind, source, "byx", files=files_of(path, contents))
        return described(cube, dataset, request, opened)
