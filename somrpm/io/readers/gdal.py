"""What GDAL does for the readers, through rasterio."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.io import MemoryFile

from somrpm._runtime.files import reading
from somrpm._runtime.isolation import own_warning_filters
from somrpm.cube import Color, Georeference
from somrpm.io.readers.envi_header import Header

log = logging.getLogger(__name__)


PLACE_KEYS = ("map info", "projection info", "coordinate system string")


@contextmanager
def open_tiff(path: Path, page_offset: int | None = None) -> Iterator[Any]:
    """Open a TIFF with its sidecars, or just the pixels of the page at `page_offset`."""
    name, options = str(path.absolute()), {}
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "FALSE"}
    if page_offset is not None:
        name, options = f"GTIFF_DIR:off:{page_offset}:{name}", {"GEOREF_SOURCES": "NONE"}
        settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GTIFF_DIRECT_IO": "YES"}
    with (
        reading(path, RasterioError, CPLE_BaseError),
        own_warning_filters(),
        rasterio.Env(**settings),
        rasterio.open(name, driver="GTiff", **options) as dataset,
    ):
        yield dataset


def georeference(dataset: Any) -> Georeference | None:
    if dataset.transform.is_identity and not dataset.crs:
        return None
    return Georeference(dataset.crs.to_wkt() if dataset.crs else None, tuple(dataset.transform)[:6])


def envi_georeference(header: Header) -> Georeference | None:
    """Show GDAL a clean header of one pixel, so that nothing else in or beside ours can matter."""
    lines = ["ENVI", "samples = 2", "lines = 1", "bands = 1", "data type = 1", "interleave = bsq"]
    for key in PLACE_KEYS:
        if key in header.entries:
            value = " ".join(header.entries[key].split())
            if key == "map info":  # GDAL knows only "rotation=" and "units=", spelt just so
                items = [item.partition("=") for item in value.split(",")]
                value = ", ".join(
                    f"{name.strip().lower()}={setting.strip()}" if equals else name
                    for name, equals, setting in items
                )
            lines.append(f"{key} = {{{value}}}")
    with (
        reading(header.path, RasterioError, CPLE_BaseError),
        own_warning_filters(),
        MemoryFile(bytes(2), filename="x.img") as pixels,
        MemoryFile(
            "\n".join([*lines, ""]).encode(), dirname=pixels.name.split("/")[2], filename="x.hdr"
        ),
        rasterio.open(pixels.name, driver="ENVI") as dataset,
    ):
        found = georeference(dataset)
    if found is None:
        log.warning("%s: ignoring a 'map info' that gives no place", header.path)
    return found


def classes(path: Path) -> tuple[dict[int, str], dict[int, Color]]:
    """Give the names (tags such as CLASS_3, as we write them) and colors of a TIFF's values."""
    with open_tiff(path) as dataset:
        tags = {key.removeprefix("CLASS_"): name for key, name in dataset.tags(1).items()}
        table = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
    names = {int(key): name for key, name in tags.items() if key.isdecimal()}
    # TIFF pads its table with black to the size of the type.
    last = max([0, *names, *(value for value, color in table.items() if any(color[:3]))])
    return names, {value: color[:3] for value, color in table.items() if value <= last}
