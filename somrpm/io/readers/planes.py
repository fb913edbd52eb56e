"""Masks and label rasters: one value a pixel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from somrpm._runtime.files import reading
from somrpm._typing import Array
from somrpm.cube import Color, Cube, Legend
from somrpm.errors import InputError
from somrpm.io.readers.envi import header_of, sidecar_of
from somrpm.io.readers.envi_header import Header
from somrpm.io.readers.formats import format_of, raster_of
from somrpm.io.readers.lazy_cube import by_lines, make_cube
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source, in_memory


def from_colors(cube: Cube) -> Cube:
    """Give each color a number: its gray level if all are gray, else 0xRRGGBB. Clear is 0."""
    red, green, blue = np.moveaxis(cube.read(0, cube.rows), 2, 0).astype(np.uint32)
    gray = np.array_equal(red, green) and np.array_equal(red, blue)
    values = red if gray else red << 16 | green << 8 | blue
    if cube.read_mask is not None and not (painted := cube.read_mask(0, cube.rows)).all():
        values = np.where(painted, np.maximum(values, 1), 0)  # black paint on a clear layer counts
    plane = make_cube(cube.path, cube.format, in_memory(values), "yx", files=cube.files)
    return replace(plane, georeference=cube.georeference)


def bands_as_slices(cube: Cube) -> Cube:
    if cube.bands == 1:
        return cube
    if cube.depth > 1:
        raise InputError(f"{cube.path} has both slices and bands. Give one value for each pixel.")

    def get(region: Region) -> Array:
        return cube.read(region[0].start, region[0].stop)[:, region[1], region[2]]

    source = Source((cube.rows, cube.cols, cube.bands), cube.dtype, get, cube.decoded)
    plane = make_cube(
        cube.path, cube.format, source, "yxz",
        files=cube.files, nodata=cube.nodata, georeference=cube.georeference,
        pixel_size=cube.pixel_size,
    )  # fmt: skip
    if (read_mask := cube.read_mask) is None:
        return plane

    def get_mask(region: Region) -> Array:
        return read_mask(region[0].start, region[0].stop)[:, region[1], None]

    masks = by_lines(Source(source.shape, np.dtype(bool), get_mask), "yxz")
    return replace(plane, read_mask=lambda start, stop: masks(start, stop)[..., 0])


def _envi_classes(header: Header) -> tuple[dict[int, str], dict[int, Color]]:
    lookup = header.numbers("class lookup")
    if lookup is not None and (len(lookup) % 3 or not ((lookup >= 0) & (lookup < 256)).all()):
        raise header.invalid("class lookup", "three numbers from 0 to 255 for each class")
    table = [] if lookup is None else lookup.astype(int).reshape(-1, 3).tolist()
    colors = {value: (red, green, blue) for value, (red, green, blue) in enumerate(table)}
    return dict(enumerate(header.names("class names") or ())), colors


def read_legend(path: Path) -> Legend:
    """Return the name and the color that a label raster states for each value, if any."""
    kind = format_of(path)
    names: dict[int, str] = {}
    colors: dict[int, Color] = {}
    header = header_of(path) if kind == "envi" else None
    if kind in ("tiff", "gdal"):
        from somrpm.io.readers.gdal_files import classes

        names, colors = classes(raster_of(path))
        header = sidecar_of(path) if kind == "tiff" else None
    if header is not None:
        more_names, more_colors = _envi_classes(header)
        names, colors = names | more_names, colors | more_colors
    return {
        value: (names.get(value) or None, colors.get(value)) for value in sorted(names | colors)
    }


def _blank_index(image: Any, indices: Array) -> Array:
    """Make a palette's transparent entries 0, or else its black ones, wherever they stand."""
    colors = np.asarray(image.convert("RGBA"))
    clear = colors[..., 3] == 0
    blank = clear if clear.any() else ~colors[..., :3].any(axis=2)
    if not blank.any():
        return indices
    return np.where(blank, 0, np.where(indices == 0, indices[blank][0], indices))


def read(request: Request) -> Cube:
    """Open a PNG, as paint programs save masks."""
    from PIL import Image

    path = request.path
    if request.role != "plane":
        raise InputError(
            f"{path} is a PNG picture, which can only be a mask or labels. Give a cube."
        )
    request.refuse_array_settings("PNG")
    with (
        reading(path, SyntaxError, Image.DecompressionBombError),
        Image.open(path, formats=["PNG"]) as image,
    ):
        colored = image.mode in ("RGB", "RGBA", "LA")
        values = np.asarray(image.convert("RGBA") if colored else image)
        if image.mode == "P":
            values = _blank_index(image, values)
    if not colored:
        return make_cube(path, "PNG", in_memory(values), "yx")
    cube = make_cube(path, "PNG", in_memory(values[..., :3]), "yxb")
    return from_colors(replace(cube, read_mask=lambda start, stop: values[start:stop, :, 3] > 0))
