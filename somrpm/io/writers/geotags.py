"""Let GDAL put georeferencing and names into words, in a raster of one pixel held in memory.

GDAL never writes our files itself: on a full disk it may only print, or say nothing.
"""

import io
from typing import Any

import rasterio
from rasterio.io import MemoryFile
from rasterio.transform import Affine

from somrpm._runtime.isolation import own_warning_filters
from somrpm.cube import Georeference
from somrpm.io.writers.rasters import Raster, printable

# Pixel scale, tie point, transformation, three lists of GeoKeys, and GDAL's metadata.
COPIED_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112)


def _create(file: Any, driver: str, count: int, georeference: Georeference | None) -> Any:
    place = {}
    if georeference is not None:
        place = {"crs": georeference.crs, "transform": Affine(*georeference.transform)}
    with own_warning_filters():
        return file.open(driver=driver, width=1, height=1, count=count, dtype="uint8", **place)


def tiff_tags(raster: Raster) -> list[tuple[int, int, int, Any, bool]]:
    """Return the GeoTIFF tags of a raster, as tifffile's `extratags`."""
    import tifffile

    names = raster.band_names or ()
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), MemoryFile() as file:
        with _create(file, "GTiff", len(names) or 1, raster.georeference) as stub:
            for band, name in enumerate(names, 1):
                stub.set_band_description(band, printable(name))
            for value, name in enumerate(raster.class_names or ()):
                if name:
                    stub.update_tags(1, **{f"CLASS_{value}": printable(name)})
        data = file.read()
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return [
            (tag.code, tag.dtype, tag.count, data[tag.valueoffset :][: tag.valuebytecount], True)
            for tag in tiff.pages.first.tags
            if tag.code in COPIED_TAGS
        ]


def envi_fields(crs: str | None) -> dict[str, str]:
    """Return the header's fields on projection, without braces. `map info` is of a dummy place."""
    with (
        rasterio.Env(GDAL_PAM_ENABLED="NO"),
        MemoryFile(filename="x.img") as file,
        MemoryFile(dirname=file.name.split("/")[2], filename="x.hdr") as header,
    ):
        _create(file, "ENVI", 1, Georeference(crs, (2, 0, 2, 0, -2, 2))).close()
        text = bytes(header.getbuffer()).decode(errors="replace")
    fields = (line.partition(" = ") for line in text.splitlines())
    wanted = ("map info", "projection info", "coordinate system string")
    return {key: value.strip("{}") for key, _, value in fields if key in wanted}
