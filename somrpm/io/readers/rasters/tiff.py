"""GeoTIFF, and TIFF stacks. tifffile finds the pages, and GDAL decodes the compressed ones."""

import logging
import math
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from rasterio.windows import Window

from somrpm._runtime.files import check_length, damaged, reading
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.errors import InputError
from somrpm.io.readers.envi import sidecar_of, with_sidecar
from somrpm.io.readers.gdal_files import contents_of, files_of
from somrpm.io.readers.lazy_cube import make_cube
from somrpm.io.readers.rasters.gdal import described, open_tiff, place_of
from somrpm.io.readers.rasters.microscopy import calibrated
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Shape, Source, dense_strides, mapped, spooled
from somrpm.io.readers.variables.band_axis import likelier_band_axis, likenesses
from somrpm.io.readers.variables.selection import Variable, read_variables

log = logging.getLogger(__name__)

Stack = tuple[list[Any], dict[str, int]]  # its pages, and the lengths of the axes that they span

FEWEST_ROWS = 8
NARROW = 50  # a page this many times longer than wide is hardly a picture
# What tifffile raises from a damaged directory, beyond its own ValueError.
TIFFFILE_ERRORS = (SyntaxError, IndexError, KeyError, TypeError, RuntimeError, ArithmeticError)

# It logs what it skips, and remarks on good files too. We check for ourselves.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def full_pages(path: Path, file: tifffile.TiffFile) -> list[Any]:
    """List the pages that are neither previews nor masks, after checking that all are whole."""
    pages = [page.aspage() for page in file.pages]
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (following,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    if following or not pages:
        raise damaged(path, f"page {len(pages) + 1} is missing")
    for page in pages:
        if page.imagedepth > 1:
            raise InputError(f"{path} is tiled in three dimensions. Save it as a stack of pages.")
        if page.dtype is None or len(page.dataoffsets) != math.prod(page.chunked):
            raise damaged(path, f"page {page.index} does not say where or what its pixels are")
    check_length(path, max(max(map(sum, _segments(page))) for page in pages))
    check_length(path, _end_of_tags(file))
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]


def _end_of_tags(file: tifffile.TiffFile) -> int:
    """Return how long the file must be to hold its first page's tags.

    Both libraries skip a tag that is cut off, though it may hold no-data or a stack's order.
    """
    form, handle, end = file.tiff, file.filehandle, 0
    handle.seek(file.pages.first.offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    for _, kind, items, value in struct.iter_unpack(
        form.tagformat1 + form.tagformat2[1:], handle.read(count * form.tagsize)
    ):
        size = items * struct.calcsize(tifffile.TIFF.DATA_FORMATS.get(kind, ""))
        if size > len(value):
            end = max(end, struct.unpack(form.offsetformat, value)[0] + size)
    return end


def _segments(page: Any) -> list[tuple[int, int]]:
    return list(zip(page.dataoffsets, page.databytecounts, strict=True))


def _plain_offset(page: Any) -> int | None:
    """Return where the page starts, if it lies in the file as one plain array."""
    whole = page.is_final and all(page.databytecounts) and sum(page.databytecounts) >= page.nbytes
    return page.dataoffsets[0] if whole and page.dataoffsets[0] else None


def _plain_tiles(path: Path, page: Any) -> Source | None:
    """Map uncompressed tiles that lie in order, as (samples, rows, cols).

    Reading them through rasterio takes over ten times as long.
    """
    dtype = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
    size = math.prod(page.chunks) * dtype.itemsize
    codings = (page.compression, page.predictor, page.fillorder)
    if not page.is_tiled or codings != (1, 1, 1) or page.bitspersample != 8 * dtype.itemsize:
        return None
    if set(page.databytecounts) != {size} or (np.diff(page.dataoffsets) != size).any():
        return None
    planes, _, rows, cols, together = page.shaped
    height, width = page.tilelength, page.tilewidth
    shape = (planes, math.ceil(rows / height), math.ceil(cols / width), height, width, together)
    tiles = mapped(path, page.dataoffsets[0], shape, dtype)

    def get(region: Region) -> Array:
        start, stop = region[1].start, region[1].stop
        lines = np.empty((planes, stop - start, shape[2], width, together), dtype)
        for top in range(start - start % height, stop, height):
            first, last = max(start, top), min(stop, top + height)
            part = [slice(0, length) for length in shape]
            part[1] = slice(top // height, top // height + 1)
            part[3] = slice(first - top, last - top)
            lines[:, first - start : last - start] = tiles.get(tuple(part))[:, 0].swapaxes(1, 2)
        lines = lines.reshape(planes, stop - start, shape[2] * width, together)
        samples = lines[..., 0] if planes > 1 else np.moveaxis(lines[0], 2, 0)
        return samples[region[0], :, region[2]]

    return Source((planes * together, rows, cols), dtype, get)


def _decoded(path: Path, pages: list[Any], outer: Shape, scratch: Scratch) -> Source:
    """Decode equal pages as (*outer, samples, rows, cols), which is fastest for GDAL."""
    first, offsets = pages[0], np.reshape([page.offset for page in pages], outer)
    shape = (first.samplesperpixel, first.imagelength, first.imagewidth)
    block = (
        (first.tilelength, first.tilewidth) if first.is_tiled else (first.rowsperstrip, shape[2])
    )
    together = 1 if first.planarconfig == tifffile.PLANARCONFIG.SEPARATE else shape[0]
    dtype = np.dtype({"?": "u1", "e": "f4"}.get(first.dtype.char, first.dtype))
    chunk = (*(1 for _ in outer), together, *block)

    def decode(region: Region, out: Array) -> None:
        samples, rows, cols = region[-3:]
        with open_tiff(path, offsets[region[:-3]].item()) as dataset:
            dataset.read(
                list(range(samples.start + 1, samples.stop + 1)),
                out=out[(0,) * len(outer)],
                window=Window.from_slices(rows, cols),
            )

    return spooled(path, scratch, outer + shape, dtype, chunk, decode, growth=(-1, -3, -2))


def pages_source(path: Path, pages: list[Any], outer: Shape, scratch: Scratch) -> Source:
    """Join pages of one shape into one array: the axes of `outer`, then those of a page."""
    first = pages[0]
    starts = [_plain_offset(page) or 0 for page in pages]
    # ImageJ describes only the first page of a stack over 4 GB; the others follow it directly.
    steps = set(np.diff(starts).tolist()) or {first.nbytes}
    if all(starts) and len(steps) == 1 and min(steps) > 0:
        dtype = np.dtype(first.dtype).newbyteorder(first.parent.byteorder)
        strides = [min(steps) * step for step in dense_strides(outer, np.dtype(np.uint8))]
        strides += dense_strides(first.shape, dtype)
        return mapped(path, starts[0], outer + first.shape, dtype, tuple(strides))
    if len(pages) != math.prod(outer):
        raise damaged(path, f"it has {len(pages)} of {math.prod(outer)} pages")
    source = (None if outer else _plain_tiles(path, first)) or _decoded(path, pages, outer, scratch)
    count = len(outer)

    def get(region: Region) -> Array:
        parts = {"S": slice(0, 1)} | dict(zip(first.axes, region[count:], strict=True))
        block = source.get((*region[:count], *(parts[letter] for letter in "SYX")))
        if "S" not in first.axes:
            return block.squeeze(count)
        return np.moveaxis(block, count, count + first.axes.index("S"))

    return Source(outer + first.shape, source.dtype, get, source.decoded)


def _letters(axes: str) -> str:
    """Channels, or else the innermost axis that is not spatial, are bands; another is depth."""
    others = [place for place, letter in enumerate(axes) if letter not in "YX"]
    bands = max(others, key=lambda place: (axes[place] in "CES", axes[place] != "Z", place))
    return "".join(
        "b" if place == bands else "z" if place in others else letter.lower()
        for place, letter in enumerate(axes)
    )


def _variable(request: Request, name: str, pages: list[Any], outer: dict[str, int]) -> Variable:
    first, lengths = pages[0], tuple(outer.values())
    return Variable(
        name,
        lengths + first.shape,
        partial(pages_source, request.path, pages, lengths, request.scratch),
        axes=_letters("".join(outer) + first.axes),
        # Asked for ImageJ's or OME's format, tifffile calls any first axis channels.
        guessed=first.ndim == 2 and (len(outer) == 1 or all(map(str.isdecimal, outer))),
    )


def _declared(path: Path, file: tifffile.TiffFile, series: Any) -> Stack:
    pages = list(series.pages)
    if any(page is None or page.parent is not file for page in pages):
        raise InputError(
            f"{path} is one part of a stack that spans several files. Export the stack as one file."
        )
    axes = series.axes[: series.ndim - series.keyframe.ndim]
    # Unnamed axes share the letter Q, so each gets a digit instead.
    names = [str(at) if name == "Q" else name for at, name in enumerate(axes)]
    outer = dict(zip(names, series.shape, strict=False)) or {"I": 1}
    return [page.aspage() for page in pages], outer


def _by_shape(path: Path, pages: list[Any]) -> list[Stack]:
    alike: dict[object, list[Any]] = {}
    for page in pages:
        alike.setdefault((page.shape, page.dtype), []).append(page)
    if len({page.shape for page in pages}) < len(alike):
        raise InputError(f"the pages of {path} differ in type. Save them in one type.")
    return [(members, {"I": len(members)}) for members in alike.values()]


def _as_saved(path: Path, array: Variable) -> Variable:
    """Tell from the values whether the pages are bands or rows, and set the axes.

    tifffile makes pages of an array's first axis, whichever that is.
    """
    source, (pages, lines, values) = array.source(), array.shape
    if likelier_band_axis(source, 0) == 2:
        log.info("%s: reading its pages as rows, since its spectra lie along their lines", path)
        return replace(array, axes="yxb", guessed=False)
    if lines == values or likelier_band_axis(source, 2) == 0:
        return array
    first, _, last = likenesses(source)
    if pages >= FEWEST_ROWS and (pages == lines or NARROW * values < lines or last > first):
        raise InputError(
            f"{path} does not say which way its {pages} x {lines} x {values} values lie. Use "
            f"`input.axes=yxb` if it has {values} bands, or `input.axes=byx` if it has {pages}."
        )
    log.warning(
        "%s: taking its %d pages as bands; if it was saved from an array of rows x cols x "
        "bands, set input.axes to yxb",
        path,
        pages,
    )
    return array


def read_stack(request: Request, file: tifffile.TiffFile, pages: list[Any]) -> Cube:
    """Read the stacks that the file declares, or else those that pages of one shape make."""
    kind = file.series[0].kind
    appended = kind == "shaped" and len(file.series) > 1  # each such page counts as a series
    if appended or kind in ("generic", "uniform"):
        stacks = _by_shape(request.path, pages)
    else:
        stacks = [_declared(request.path, file, series) for series in file.series]
    notes = file.imagej_metadata or {}
    if math.prod(stacks[0][1].values()) < notes.get("images", 0):
        raise damaged(request.path, f"it lacks some of its {notes['images']} images")
    variables = [_variable(request, f"stack{n}", *stack) for n, stack in enumerate(stacks, 1)]
    unstated = kind == "shaped" and file.series[0].axes == "QYX" and request.config.axes is None
    if unstated and request.role != "plane" and not appended:
        variables = [_as_saved(request.path, variables[0])]
    cube = read_variables(request, "TIFF stack", variables)
    named = [each.name == request.config.variable for each in variables]
    chosen = named if any(named) else [each.size for each in variables]
    cube = calibrated(cube, file, int(np.argmax(chosen)))
    labels = notes.get("Labels")
    if isinstance(labels, list):
        names = tuple(label.split("\n")[0] for label in labels[: cube.bands])
        return replace(cube, band_names=names)
    return cube


def _read_page(request: Request, page: tifffile.TiffPage) -> Cube:
    request.refuse_array_settings("GeoTIFF")
    path = request.path
    source = pages_source(path, [page], (), request.scratch)
    axes, files = page.axes.lower().replace("s", "b"), files_of(path, contents_of(path))
    cube = make_cube(path, "GeoTIFF", source, axes, files=files)
    with open_tiff(path) as dataset:
        return described(cube, dataset, request, partial(open_tiff, path))


def read_alone(request: Request) -> Cube:
    with reading(request.path, *TIFFFILE_ERRORS), tifffile.TiffFile(request.path) as file:
        pages = full_pages(request.path, file)
        declared = (file.imagej_metadata or {}).get("images", 1)
        # Listing a GeoTIFF's series would load tifffile's large tables of projections.
        plain = file.is_geotiff and not (pages[0].description or file.is_stk)
        if len(pages) > 1 or declared > 1 or (not plain and file.series[0].size > pages[0].size):
            cube = read_stack(request, file, pages)
            files = files_of(request.path, contents_of(request.path))
            with open_tiff(request.path) as dataset:
                return replace(cube, files=files, nodata=dataset.nodata, **place_of(dataset))
        return calibrated(_read_page(request, pages[0]), file)


def read(request: Request) -> Cube:
    return with_sidecar(read_alone(request), sidecar_of(request.path))
