"""Tiled GeoTIFFs with overviews, and stacks that ImageJ opens."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import deflate
import numpy as np
import tifffile

from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.cube import PixelSize
from somrpm.io.writers.rasters import Raster

TILE = 256
LONGEST_WITHOUT_OVERVIEW = 1024
CLASSIC_TIFF_BYTES = 4_200_000_000  # under 4 GiB, even if nothing compresses
GDAL_NODATA = 42113


def _deflate(pixels: Array) -> bytes:
    return bytes(deflate.zlib_compress(np.ascontiguousarray(pixels).data, 1))


def _page_options(raster: Raster) -> dict[str, Any]:
    options: dict[str, Any] = {
        "dtype": raster.dtype,
        "compression": "adobe_deflate",
        "photometric": "minisblack",
        "software": "somrpm",
        "metadata": None,
        "extratags": [],
    }
    if raster.nodata is not None:
        options["extratags"] = [(GDAL_NODATA, "s", 0, f"{raster.nodata:.17g}", False)]
    if raster.rgba:
        options |= {"photometric": "rgb", "extrasamples": ["unassalpha"]}
    if raster.colormap is not None:
        table = np.zeros((3, 256**raster.dtype.itemsize), np.uint16)
        table[:, : len(raster.colormap)] = np.asarray(raster.colormap, np.uint16).T * 257
        options |= {"photometric": "palette", "colormap": table}
    return options


def _geotags(raster: Raster) -> list[Any]:
    if not (raster.location.on_ground or raster.band_names or raster.class_names):
        return []
    from somrpm.io.writers.geotags import tiff_tags

    return tiff_tags(raster)


def _resolution(size: PixelSize | None, meters: float, unit: str) -> dict[str, Any]:
    """Return the tags for pixels in a length of `meters`. They hold 32-bit fractions."""
    if size is None:
        return {}
    counts = [min(max(meters / length, 1e-9), 4e9) for length in (size.x, size.y)]
    return {"resolution": counts, "resolutionunit": unit}


def _tiles(
    blocks: Iterable[Array], tile: tuple[int, int], halved: IO[bytes] | None
) -> Iterator[Array]:
    """Cut rows of tiles, and keep every second pixel of every second row for the next overview."""
    for block in blocks:
        if halved is not None:
            halved.write(block[::2, ::2].tobytes())
        for col in range(0, block.shape[1], tile[1]):
            part = block[:, col : col + tile[1]]
            padded = np.zeros((*tile, block.shape[2]), block.dtype)
            padded[: part.shape[0], : part.shape[1]] = part
            yield padded


def _read_spool(spool: IO[bytes], level: Raster, z: int, start: int, stop: int) -> Array:
    spool.seek(start * level.line_bytes)
    return np.frombuffer(spool.read((stop - start) * level.line_bytes), level.dtype)


def write_geotiff(path: Path, raster: Raster) -> None:
    options = _page_options(raster)
    tags = _geotags(raster)
    # Tiles are multiples of 16 a side: smaller for a small raster, and flatter for many bands.
    tile_rows = min(TILE, -(-raster.block_rows // 16) * 16)
    tile = tile_rows, min(TILE, -(-raster.cols // 16) * 16)
    padded_bytes = (
        (raster.rows + tile[0]) * (raster.cols + tile[1]) * raster.line_bytes / raster.cols
    )
    big = padded_bytes * 4 / 3 > CLASSIC_TIFF_BYTES  # overviews add a third
    channels = [raster.channels] if raster.channels > 1 else []

    with tifffile.TiffWriter(path, bigtiff=big, byteorder="<") as tiff, ExitStack() as spools:
        level, centimeter = raster, 0.01
        while True:
            spool = None
            if max(level.rows, level.cols) > LONGEST_WITHOUT_OVERVIEW:
                spool = spools.enter_context(tempfile.TemporaryFile(dir=path.parent))
            tiff.write(
                map_in_order(_deflate, _tiles(level.blocks(0, tile_rows), tile, spool)),
                shape=(level.rows, level.cols, *channels),
                planarconfig="contig" if channels else None,
                tile=tile,
                subfiletype=int(level is not raster),
                **_resolution(raster.location.pixel_size, centimeter, "CENTIMETER"),
                **options | {"extratags": options["extratags"] + tags},
            )
            if spool is None:
                return
            level = replace(level, rows=-(-level.rows // 2), cols=-(-level.cols // 2))
            level, tags = replace(level, read=partial(_read_spool, spool, level)), []
            centimeter /= 2


def write_stack(path: Path, raster: Raster) -> None:
    """Write a page for each slice, or for each channel of each slice unless they are RGBA."""
    planes = 1 if raster.rgba else raster.channels
    # ImageJ misreads the lengths of exactly two short strips.
    strip_rows = raster.rows if raster.rows <= 2 * raster.block_rows else raster.block_rows

    def pieces() -> Iterator[Array]:
        for z in range(raster.depth):
            for block in raster.blocks(z, strip_rows):
                yield from [block] if raster.rgba else np.moveaxis(block, 2, 0)

    def strips() -> Iterator[bytes]:
        """Blocks hold all channels, and pages one: reorder a slice's strips once compressed."""
        compressed = map_in_order(_deflate, pieces())
        for _ in range(raster.depth):
            ready = [next(compressed) for _ in range(-(-raster.rows // strip_rows) * planes)]
            for plane in range(planes):
                yield from ready[plane::planes]

    pages = raster.depth * planes
    description = f"ImageJ=1.11a\nimages={pages}\nchannels={planes}\nslices={raster.depth}\n"
    if planes > 1:
        description += "hyperstack=true\nmode=grayscale\n"
    if size := raster.location.pixel_size:
        description += "unit=micron\n" + (f"spacing={size.z * 1e6:.12g}\n" if size.z else "")
    options = _page_options(raster) | _resolution(size, 1e-6, "NONE")
    options["extratags"] += _geotags(replace(raster, band_names=None, class_names=None))
    big = raster.depth * raster.rows * raster.line_bytes > CLASSIC_TIFF_BYTES
    with tifffile.TiffWriter(path, bigtiff=big, byteorder="<") as tiff:
        tiff.write(
            strips(),
            shape=(pages, raster.rows, raster.cols, *([4] if raster.rgba else [])),
            rowsperstrip=strip_rows,
            description=description,
            **options,
        )
