"""Write a raster in the format that its name asks for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.files import writing
from somrpm._typing import Array
from somrpm.cube import Location
from somrpm.errors import ConfigError
from somrpm.io.writers.rasters import ENVI_SUFFIXES, TIFF_SUFFIXES, Raster

NO_DEGREES = -9999


def check_raster(path: Path, location: Location | None = None) -> None:
    """Refuse now what `write_raster` would refuse after the long work."""
    if path.suffix.lower() not in TIFF_SUFFIXES + ENVI_SUFFIXES:
        raise ConfigError(
            f"cannot tell the format of the output {path.name}. "
            f"End its name in .tif for GeoTIFF, or in one of {', '.join(ENVI_SUFFIXES)} for ENVI."
        )
    if path.suffix.lower() in ENVI_SUFFIXES and location and location.georeference:
        from somrpm.io.writers.envi import pixel_size_and_rotation

        pixel_size_and_rotation(location.georeference)


def write_raster(
    path: Path,
    read: Callable[[int, int, int], Array],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    *,
    location: Location,
    nodata: float | None = None,
    rgba: bool = False,
    colormap: Array | None = None,
    class_names: Sequence[str] | None = None,
    band_names: Sequence[str] | None = None,
) -> None:
    """Write `shape` = (depth, rows, cols, channels) in blocks, to a staged path.

    `read(z, row_start, row_stop)` gives (rows, cols, channels). It is called once for each block,
    in order and on this thread, so it may use threads itself. `colormap` is (values, 3) uint8 and,
    like `class_names`, is indexed by the pixel's value.
    """
    check_raster(path)
    depth, rows, cols, channels = shape
    raster = Raster(
        read, depth, rows, cols, channels, np.dtype(dtype).newbyteorder("<"),
        location, nodata, rgba, colormap, class_names, band_names,
    )  # fmt: skip
    with writing(path):
        if path.suffix.lower() in ENVI_SUFFIXES:
            from somrpm.io.writers.envi import write_envi

            write_envi(path, raster)
        else:
            from somrpm.io.writers.tiff import write_geotiff, write_stack

            (write_geotiff if depth == 1 else write_stack)(path, raster)


def write_lonlat(path: Path, location: Location) -> Location:
    """Write a swath's longitudes and latitudes, if any, to a staged path that ends in .tif.

    Return the location for the rasters beside it, which then name it to GDAL.
    """
    if (swath := location.swath) is None:
        return location
    write_raster(
        path, lambda z, start, stop: np.nan_to_num(swath.read(start, stop), nan=NO_DEGREES),
        (1, *swath.shape, 2), np.float64,
        location=location, nodata=NO_DEGREES, band_names=("longitude", "latitude"),
    )  # fmt: skip
    return replace(location, lonlat_file=path.name)
