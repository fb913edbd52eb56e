"""Let GDAL put georeferencing and names into words, in a raster of one pixel held in memory.

GDAL never writes our files itself: on a full disk it may only print, or say nothing.
"""

import io
import math
import re
from typing import Any

import rasterio
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import MemoryFile
from rasterio.transform import Affine

from somrpm._runtime.isolation import own_warning_filters
from somrpm.cube import Location
from somrpm.io.writers.rasters import Raster, printable

# Pixel scale, tie point, transformation, three lists of GeoKeys, and GDAL's metadata.
COPIED_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42112)
SYSTEM = "coordinate system string"
RPC_TAG = 50844
MOST_GCPS = 10_922  # that GDAL puts in a tag


def _create(file: Any, driver: str, count: int, **place: Any) -> Any:
    with own_warning_filters():
        return file.open(driver=driver, width=1, height=1, count=count, dtype="uint8", **place)


def _place(raster: Raster) -> dict[str, Any]:
    georeference, gcps = raster.location.georeference, raster.location.gcps
    if georeference and gcps:
        raster.warn("A GeoTIFF cannot hold the cube's control points beside its transform")
    if georeference:
        return {"crs": georeference.crs, "transform": Affine(*georeference.transform)}
    if gcps is None:
        return {}
    step = math.ceil(len(gcps.points) / MOST_GCPS)
    if step > 1:
        raster.warn(f"A GeoTIFF holds only 1 in {step} of the cube's control points")
    points = [GroundControlPoint(row, col, *ground) for col, row, *ground in gcps.points[::step]]
    return {"crs": gcps.crs or CRS(), "gcps": points}


def _name_swath(stub: Any, location: Location) -> None:
    """Let `gdalwarp` find the longitudes and latitudes, and know them to be of pixels' centers."""
    centers = {"GEOREFERENCING_CONVENTION": "PIXEL_CENTER"}
    if location.lonlat_file is None:
        stub.update_tags(**centers)
        return
    tags = centers | {"SRS": CRS.from_epsg(4326).to_wkt()}
    for band, axis, grid in (("1", "X", "PIXEL"), ("2", "Y", "LINE")):
        tags |= {f"{axis}_DATASET": location.lonlat_file, f"{axis}_BAND": band}
        tags |= {f"{axis}_DATASET_RELATIVE_TO_SOURCE": "YES"}
        tags |= {f"{grid}_OFFSET": "0", f"{grid}_STEP": "1"}
    stub.update_tags(ns="GEOLOCATION", **tags)


def tiff_tags(raster: Raster) -> list[tuple[int, int, int, Any, bool]]:
    """Return the GeoTIFF tags of a raster, as tifffile's `extratags`."""
    import tifffile

    names, place = raster.band_names or (), _place(raster)
    with rasterio.Env(GDAL_PAM_ENABLED="NO"), MemoryFile() as file:
        with _create(file, "GTiff", len(names) or 1, **place) as stub:
            for band, name in enumerate(names, 1):
                stub.set_band_description(band, printable(name))
            for value, name in enumerate(raster.class_names or ()):
                if name:
                    stub.update_tags(1, **{f"CLASS_{value}": printable(name)})
            if raster.location.swath:
                _name_swath(stub, raster.location)
        data = file.read()
        with own_warning_filters(), rasterio.open(file.name) as written:
            if place.get("crs") and not (written.crs or written.gcps[1]):
                raster.warn("A GeoTIFF cannot hold the cube's coordinate system; ENVI can")
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        tags = [
            (tag.code, tag.dtype, tag.count, data[tag.valueoffset :][: tag.valuebytecount], True)
            for tag in tiff.pages.first.tags
            if tag.code in COPIED_TAGS
        ]
    if rpcs := raster.location.rpcs:
        values = (-1, -1, *rpcs.offsets, *rpcs.scales, *rpcs.coefficients)  # errors are unknown
        tags.append((RPC_TAG, tifffile.DATATYPE.DOUBLE, len(values), values, True))
    return tags


def envi_fields(crs: str | None) -> dict[str, str]:
    """Return the header's fields on projection, without braces. `map info` is of a dummy place."""
    with (
        rasterio.Env(GDAL_PAM_ENABLED="NO"),
        MemoryFile(filename="x.img") as file,
        MemoryFile(dirname=file.name.split("/")[2], filename="x.hdr") as header,
    ):
        _create(file, "ENVI", 1, crs=crs, transform=Affine(2, 0, 2, 0, -2, 2)).close()
        text = bytes(header.getbuffer()).decode(errors="replace")
    fields = (line.partition(" = ") for line in text.splitlines())
    wanted = ("map info", "projection info", SYSTEM)
    found = {key: value.strip("{}") for key, _, value in fields if key in wanted}
    # ESRI's dialect has no words for a datum shift, nor for some projections.
    if crs and (SYSTEM not in found or re.search(r"TOWGS84|BOUNDCRS|\+sweep", crs)):
        found[SYSTEM] = printable(CRS.from_wkt(crs).to_wkt()).translate(str.maketrans("{}", "()"))
    return found
