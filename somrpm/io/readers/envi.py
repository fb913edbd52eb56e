"""ENVI: a text header beside raw pixels."""

import gzip
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from somrpm._runtime.files import check_extent, check_length, reading
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.errors import InputError
from somrpm.io.readers.envi_header import Header, read_header, stated_axis
from somrpm.io.readers.envi_place import place_in
from somrpm.io.readers.formats import data_beside, header_beside, is_gzip, signature
from somrpm.io.readers.lazy_cube import flagged_bad, make_cube
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Shape, Source, Stream, mapped, streamed

log = logging.getLogger(__name__)

TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 6: "c8", 9: "c16"}
TYPES |= {12: "u2", 13: "u4", 14: "i8", 15: "u8"}
AXES = {"bsq": "byx", "bil": "ybx", "bip": "yxb"}
SCALES = ("gain", "offset")


@dataclass(frozen=True)
class RawLayout:
    axes: str
    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape
    first: int  # where the first value lies
    size: int  # of the whole file


def _extent(header: Header) -> dict[str, int]:
    keys = {"y": "lines", "x": "samples", "b": "bands"}
    return {letter: header.integer(key, 1) for letter, key in keys.items()}


def _frame_offsets(header: Header, key: str) -> tuple[int, int]:
    values = header.numbers(key)
    if values is None or not values.any():
        return 0, 0
    if len(values) != 2 or not ((values >= 0) & (values < 2**40)).all():
        raise header.invalid(key, "{bytes before, bytes after}")
    return int(values[0]), int(values[1])


def _raw_layout(header: Header) -> RawLayout:
    lengths = _extent(header)
    code, order = header.integer("data type", 1), header.integer("byte order", 0, default=0)
    if code not in TYPES:
        raise header.invalid("data type", "ENVI's code for the values: 1 to 5, or 12 to 15")
    if order > 1:
        raise header.invalid("byte order", "0 (little-endian) or 1 (big-endian)")
    dtype = np.dtype(TYPES[code]).newbyteorder(">" if order else "<")
    check_extent(header.path, lengths["y"] * lengths["x"], lengths["b"], dtype)
    interleave = header.word("interleave").lower()
    axes = AXES.get("bsq" if not interleave and lengths["b"] == 1 else interleave)
    if axes is None:
        raise header.invalid("interleave", "bsq, bil or bip")
    shape = tuple(lengths[letter] for letter in axes)
    minor, major = (_frame_offsets(header, f"{kind} frame offsets") for kind in ("minor", "major"))
    run = shape[2] * dtype.itemsize + sum(minor)
    frame = shape[1] * run + sum(major)
    offset = header.integer("header offset", 0, default=0)
    first, size = offset + major[0] + minor[0], offset + shape[0] * frame
    return RawLayout(axes, shape, dtype, (frame, run, dtype.itemsize), first, size)


def _check_surplus(data: Path, surplus: int, layout: RawLayout) -> None:
    """Allow padding after the pixels, but not an amount that another type or shape explains."""
    if not surplus:
        return
    values = layout.shape[0] * layout.strides[0]
    # A wrong length of the outermost axis shifts nothing; of the others, it shears the picture.
    planes = [values // length for length in layout.shape[1:] if 1 < length < values / 64]
    sheared = surplus % layout.strides[0] and any(surplus % plane == 0 for plane in planes)
    if 2 * surplus >= values or sheared:
        raise InputError(
            f"{data} is larger than the size that its header gives, {layout.size:,} bytes. "
            "Correct the header's data type, samples, lines, bands or header offset."
        )
    log.warning("%s: ignoring %d bytes after the pixels that its header gives", data, surplus)


def _gzipped(data: Path, layout: RawLayout, scratch: Scratch) -> Source:
    @contextmanager
    def opened() -> Iterator[Stream]:
        with gzip.open(data) as stream:
            yield stream
            _check_surplus(data, stream.seek(2 * layout.size) - layout.size, layout)

    raw = streamed(data, scratch, (layout.size,), np.dtype(np.uint8), opened)

    def get(region: Region) -> Array:
        array: Array = np.ndarray(
            layout.shape, layout.dtype, raw.whole(), layout.first, layout.strides
        )
        return array[region] if array.flags.aligned else array[region].copy("K")

    return Source(layout.shape, layout.dtype, get, decoded=True)


def _pixels(data: Path, header: Header, scratch: Scratch) -> tuple[Source, str]:
    layout = _raw_layout(header)
    # Content decides: people unpack a file, or pack one, and leave its header as it was.
    if is_gzip(data) and (header.number("file compression") or data.stat().st_size != layout.size):
        return _gzipped(data, layout, scratch), layout.axes
    check_length(data, layout.size)
    _check_surplus(data, data.stat().st_size - layout.size, layout)
    return mapped(data, layout.first, layout.shape, layout.dtype, layout.strides), layout.axes


def _scales(header: Header, bands: int) -> dict[str, Array | None]:
    """Return gain and offset: those to reflectance, if there are also some to radiance."""
    gain, offset = (header.numbers(f"data reflectance {each} values", bands) for each in SCALES)
    if gain is not None and gain.any() and (gain != 1).any():
        return {"gain": gain, "offset": offset}
    gain, own = (header.numbers(f"data {each} values", bands) for each in SCALES)
    offset = offset if own is None and gain is None else own
    if factor := header.number("reflectance scale factor"):
        gain = (np.ones(1) if gain is None else gain) / factor
        offset = None if offset is None else offset / factor
    return {"gain": gain, "offset": offset}


def _described(cube: Cube, header: Header) -> Cube:
    """Add what the header says about the bands and the place."""
    found: dict[str, Any] = {
        "nodata": header.number("data ignore value"),
        "axis": stated_axis(header, cube.bands),
        "band_names": header.names("band names"),
        **_scales(header, cube.bands),
        **{name: getattr(cube, name) or value for name, value in place_in(header).items()},
    }
    if (flags := header.numbers("bbl", cube.bands)) is not None:
        if len(flags) == cube.bands:
            found["bad_bands"] = flagged_bad(flags)
        else:
            log.warning("%s: ignoring a bbl of %d for %d bands", cube.path, len(flags), cube.bands)
    found = {name: value for name, value in found.items() if value is not None}
    return replace(cube, files=(header.path, *cube.files), **found)


def _find_data(header: Header) -> Path | None:
    if "tiff" in header.word("file type").lower():
        return data_beside(header.path, None, is_tiff=True)
    return data_beside(header.path, _raw_layout(header).size)


def sidecar_of(tiff: Path) -> Header | None:
    """Find the ENVI header of a TIFF. One that has raw data of its own is not that."""
    path = header_beside(tiff)
    try:
        header = None if path is None else read_header(path)
        return header if header and _find_data(header) == tiff else None
    except InputError as error:
        log.warning("ignoring the header beside %s: %s", tiff, error)
        return None


def with_sidecar(cube: Cube, header: Header | None) -> Cube:
    if header is None:
        return cube
    if _extent(header) != {"y": cube.rows, "x": cube.cols, "b": cube.bands}:
        raise InputError(
            f"{header.path} does not describe the TIFF beside it, which has {cube.rows} lines, "
            f"{cube.cols} samples and {cube.bands} bands. Correct the header, or move it away."
        )
    return _described(cube, header)


def header_of(path: Path) -> Header:
    found = path if path.suffix.lower() == ".hdr" else header_beside(path)
    if found is None:
        raise InputError(
            f"{path} is in no format that somrpm knows, and has no ENVI header ({path.stem}.hdr) "
            "beside it. Export it as ENVI, TIFF or another raster that GDAL opens, or as .npy, "
            "MATLAB (v5 or later), HDF5 or imzML."
        )
    return read_header(found)


def _is_library(header: Header) -> bool:
    return "spectral library" in header.word("file type").lower()


def _data_of(path: Path, header: Header, suffixes: str) -> Path:
    data = _find_data(header) if path == header.path else path
    if data is None:
        raise InputError(
            f"found no data file beside the header {header.path}, such as "
            f"{header.path.stem}{suffixes}. Put it there, or name the data file instead."
        )
    return data


def read_envi_library(path: Path) -> tuple[Header, Path, Array]:
    """Return the header, the data file and (spectra, bands), with NaN for no data."""
    if path.suffix.lower() != ".hdr" and header_beside(path) is None:
        raise InputError(f"{path} has no ENVI header ({path.stem}.hdr) beside it. Put it there.")
    header = header_of(path)
    header = replace(header, entries={"bands": "1"} | header.entries)
    if _extent(header)["b"] > 1 or not (_is_library(header) or "spectra names" in header.entries):
        raise InputError(
            f"{header.path} is an image, not a spectral library. Give a .sli file or a table."
        )
    data, layout = _data_of(path, header, ".sli"), _raw_layout(header)
    check_length(data, layout.size)
    _check_surplus(data, data.stat().st_size - layout.size, layout)
    with reading(data):
        raw = data.read_bytes()
    stored: Array = np.ndarray(layout.shape, layout.dtype, raw, layout.first, layout.strides)
    stored = stored.reshape(_extent(header)["y"], -1)
    spectra = stored.real.astype(float)
    if (nodata := header.number("data ignore value")) is not None:
        spectra[np.isclose(spectra, nodata, rtol=1e-7, atol=0)] = np.nan
    flags = header.numbers("bbl", spectra.shape[1])
    if flags is not None and len(flags) == spectra.shape[1] and flags.any():
        spectra[:, flags == 0] = np.nan
    return header, data, spectra


def read_envi(request: Request, read_tiff: Callable[[Request], Cube]) -> Cube:
    """Open an ENVI cube. `read_tiff` opens the data if the header turns out to describe a TIFF."""
    header = header_of(request.path)
    request.refuse_array_settings("ENVI")
    if _is_library(header):
        raise InputError(f"{header.path} is a spectral library, not an image. Give an image cube.")
    data = _data_of(request.path, header, ".img or .raw")
    if signature(data) == "tiff":
        cube = with_sidecar(read_tiff(replace(request, path=data)), header)
    else:
        cube = _described(make_cube(data, "ENVI", *_pixels(data, header, request.scratch)), header)
    return replace(cube, path=request.path)
