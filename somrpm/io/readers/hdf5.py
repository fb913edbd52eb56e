"""HDF5, which includes MATLAB 7.3 and netCDF 4."""

import itertools
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from somrpm._runtime.files import check_type, reading
from somrpm._typing import Array
from somrpm.cube import Cube, Georeference
from somrpm.errors import InputError
from somrpm.io.readers.envi_header import Header
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source, in_memory, mapped, spooled
from somrpm.io.readers.variables import AXIS_NAME, Variable, read_variables

DEFLATE, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
SMALLEST_OWN_CHUNK = 1 << 13  # bytes; below this, Python's loop costs more than threads gain
SPECTRAL_DIMENSION = re.compile(r"band|wave|wvl|channel|spectr|mass|^mz$")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Many cluster file systems refuse HDF5's locks.
    with reading(path, KeyError, RuntimeError, TypeError), h5py.File(path, locking=False) as file:
        yield file


def _own_filters(dataset: Any) -> list[int] | None:
    """The dataset's filters, if we can undo them ourselves."""
    chunks, properties = dataset.chunks, dataset.id.get_create_plist()
    filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
    for number in filters:
        if not h5py.h5z.filter_avail(number):
            raise InputError(
                f"{dataset.file.filename} is packed with HDF5 filter {number}, which is not "
                "installed. Set HDF5_PLUGIN_PATH, or repack it with: h5repack -f GZIP=4 IN OUT"
            )
    if filters not in ([DEFLATE], [SHUFFLE, DEFLATE]):
        return None
    count = math.prod(math.ceil(n / step) for n, step in zip(dataset.shape, chunks, strict=True))
    large = math.prod(chunks) * dataset.dtype.itemsize >= SMALLEST_OWN_CHUNK
    return filters if large and dataset.id.get_num_chunks() == count else None


def _inflate(dataset: Any, filters: list[int], region: Region, out: Array) -> None:
    """Decode chunks outside h5py, whose one lock would make threads take turns."""
    chunks, size = dataset.chunks, out.itemsize
    starts = [range(part.start, part.stop, step) for part, step in zip(region, chunks, strict=True)]
    length = math.prod(chunks) * size
    for corner in itertools.product(*starts):
        skipped, data = dataset.id.read_direct_chunk(corner)
        used = [kind for bit, kind in enumerate(filters) if not skipped >> bit & 1]
        if DEFLATE in used:
            data = zlib.decompress(data, bufsize=length)
        raw = np.frombuffer(data, np.uint8)
        if SHUFFLE in used:
            raw = np.stack(list(raw.reshape(size, -1)), axis=1)
        places = zip(corner, region, chunks, strict=True)
        target = out[tuple(slice(at - p.start, at - p.start + n) for at, p, n in places)]
        target[...] = raw.view(out.dtype).reshape(chunks)[tuple(map(slice, target.shape))]


def _source(request: Request, name: str) -> Source:
    path = request.path
    with _opened(path) as file:
        dataset = file[name]
        shape, dtype, from_matlab = dataset.shape, dataset.dtype, "MATLAB_class" in dataset.attrs
        check_type(path, np.dtype(complex) if dtype.names else dtype)
        for part in dataset.virtual_sources() if dataset.is_virtual else ():
            if not (path.parent / part.file_name).exists():
                raise InputError(
                    f"{path} takes its data from {part.file_name}. Put that beside it."
                )
        exact = dataset.id.get_type() == h5py.h5t.py_create(dtype)
        offset = dataset.id.get_offset() if exact and dataset.id.get_storage_size() else None
        filters = _own_filters(dataset)
        chunks = dataset.chunks or (1,) * len(shape)

    def decode(region: Region, out: Array) -> None:
        with _opened(path) as file:
            if filters and exact:
                _inflate(file[name], filters, region, out)
            else:
                out[...] = file[name][region]

    if offset is not None:
        source = mapped(path, offset, shape, dtype)
    else:
        source = spooled(path, request.scratch, shape, dtype, chunks, decode)
    return source.reversed() if from_matlab else source


def _text(value: Any) -> str:
    first = np.ravel(value)[0] if np.size(value) else ""
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first)


def _attributes(item: Any) -> dict[str, Any]:
    wanted = re.compile(r"fill|missing|no_?data|ignore|scale|offset|unit|matlab_|fwhm")
    keys = {key: key.lower().replace(" ", "_") for key in item.attrs}
    return {
        name: item.attrs[key]
        for key, name in keys.items()
        if wanted.search(name) or AXIS_NAME.fullmatch(name)
    }


def _numbers(attributes: dict[str, Any], *keys: str) -> Array | None:
    for key in keys:
        try:
            if (values := np.ravel(attributes[key]).astype(float)).size:
                return values
        except KeyError, ValueError, TypeError:
            continue
    return None


def _calibration(attributes: dict[str, Any]) -> dict[str, Any]:
    nodata = _numbers(attributes, "_fillvalue", "data_ignore_value", "missing_value", "nodata")
    gain = _numbers(attributes, "scale_factor")
    # CF multiplies by its scale factor. NEON, which its no-data attribute identifies, divides.
    if gain is not None and "data_ignore_value" in attributes and (gain > 1).all():
        gain = 1 / gain
    return {
        "nodata": None if nodata is None else float(nodata[0]),
        "gain": gain,
        "offset": _numbers(attributes, "add_offset"),
    }


def _stated_axes(dataset: Any) -> str | None:
    """Take the order from the names of the dimensions, if one is plainly spectral."""
    if dataset.ndim not in (3, 4):
        return None
    names = [
        (dimension.label or (dimension[0].name if len(dimension) else "")).split("/")[-1].lower()
        for dimension in dataset.dims
    ]
    letters = [
        "b" if SPECTRAL_DIMENSION.search(name) else name if name in ("x", "y", "z") else ""
        for name in names
    ]
    free = (letter for letter in "zyx"[4 - dataset.ndim :] if letter not in letters)
    axes = "".join(letter or next(free, "") for letter in letters)
    return axes if sorted(axes) == sorted("yxbz"[: dataset.ndim]) else None


def _variables(request: Request, name: str, item: Any) -> Iterator[Variable]:
    attributes = _attributes(item)
    for key in attributes:
        values = _numbers(attributes, key)
        if values is not None and values.size > 1 and (key == "fwhm" or AXIS_NAME.fullmatch(key)):
            unit = _text(attributes.get("wavelength_units", ""))
            label = f"{name}/{key}".lstrip("/")
            yield Variable(label, values.shape, partial(in_memory, values), unit=unit)
    if not isinstance(item, h5py.Dataset) or not item.shape or name.startswith("#subsystem#"):
        return
    matlab_class = _text(attributes.get("matlab_class", ""))
    numeric = item.dtype.kind in "buifc" or item.dtype.names == ("real", "imag")
    if numeric and matlab_class != "char" and "matlab_empty" not in attributes:
        yield Variable(
            name,
            item.shape[::-1] if matlab_class else item.shape,
            partial(_source, request, name),
            _stated_axes(item),
            _text(attributes.get("units", attributes.get("unit", ""))),
            _calibration(attributes),
        )


def _georeference(path: Path, items: dict[str, Any]) -> Georeference | None:
    """NEON keeps ENVI's 'map info' in a dataset."""
    found = [item for name, item in items.items() if name.lower().endswith("map_info")]
    if len(found) != 1 or not isinstance(found[0], h5py.Dataset) or found[0].size != 1:
        return None
    from somrpm.io.readers.gdal import envi_georeference

    return envi_georeference(Header(path, {"map info": _text(found[0][()]).strip("{} ")}))


def read(request: Request) -> Cube:
    with _opened(request.path) as file:
        items = {"": file}
        file.visititems(items.__setitem__)
        variables = [each for pair in items.items() for each in _variables(request, *pair)]
        from_matlab = any("MATLAB_class" in item.attrs for item in items.values())
        place = _georeference(request.path, items)
    kind, order = ("MATLAB 7.3", "F") if from_matlab else ("HDF5", "C")
    return replace(read_variables(request, kind, variables, order), georeference=place)
