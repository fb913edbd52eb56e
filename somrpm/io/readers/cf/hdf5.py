"""HDF5, which includes MATLAB 7.3 and netCDF 4."""

import itertools
import logging
import math
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from somrpm._runtime.files import IN_MEMORY, check_length, check_type, reading
from somrpm._typing import Array
from somrpm.cube import Cube, Georeference
from somrpm.errors import InputError
from somrpm.io.readers.cf.reader import read_labeled
from somrpm.io.readers.envi_header import Header
from somrpm.io.readers.envi_place import envi_georeference
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source, in_memory, mapped, spooled
from somrpm.io.readers.variables.dimensions import first_text, text
from somrpm.io.readers.variables.packing import with_default_fill
from somrpm.io.readers.variables.selection import MOST_LISTED, PICTURE_CHANNELS, Dimension, Variable

log = logging.getLogger(__name__)

DEFLATE, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE
SMALLEST_OWN_CHUNK = 1 << 13  # bytes; below this, Python's loop costs more than threads gain
UNLINKED = "//"  # in the name of a scale that no link leads to; no HDF5 name has it
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Many cluster file systems refuse HDF5's locks.
    with reading(path, KeyError, RuntimeError, TypeError), h5py.File(path, locking=False) as file:
        yield file


def _own_filters(dataset: Any) -> list[int] | None:
    """Return the dataset's filters, if we can undo them ourselves."""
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


def _virtual_parts(dataset: Any) -> list[tuple[Path, str]]:
    """List the files and datasets that a virtual dataset joins, found as HDF5 finds them."""
    own, parts = Path(dataset.file.filename), []
    for part in dataset.virtual_sources() if dataset.is_virtual else ():
        path = own if part.file_name == "." else own.parent / part.file_name
        parts.append((path if path.exists() else own.parent / path.name, part.dset_name))
    return list(dict.fromkeys(parts))


def _raw_parts(dataset: Any) -> list[tuple[Path, int, int]]:
    """List the plain files that hold a dataset's values, each with an offset and a length."""
    folder, left, parts = Path(dataset.file.filename).parent, dataset.nbytes, []
    for name, offset, size in dataset.external or ():
        if length := min(size, left):
            beside = folder / name
            parts.append((beside if beside.exists() else folder / beside.name, offset, length))
            left -= length
    return parts


def _raw_source(dataset: Any) -> Source:
    """Return a dataset that is stored in an external raw file.

    HDF5 would look for these files in the working folder, and pad a short one with zeros.
    """
    own, parts = dataset.file.filename, _raw_parts(dataset)
    for path, offset, length in parts:
        if not path.is_file():
            raise InputError(f"{own} takes its data from {path.name}. Put that beside it.")
        check_length(path, offset + length)
    if len(parts) > 1:
        raise InputError(
            f"{own} keeps {dataset.name} in several raw files. Put it in one with: "
            "h5repack -l CONTI IN OUT"
        )
    return mapped(*parts[0][:2], dataset.shape, dataset.dtype)


def _check_parts(dataset: Any) -> None:
    """Refuse a virtual dataset with a missing part, which HDF5 would read as fill."""
    own = dataset.file.filename
    for path, name in _virtual_parts(dataset):
        if not path.is_file():
            raise InputError(f"{own} takes its data from {path.name}. Put that beside it.")
        with _opened(path) as file:
            if not isinstance(part := file.get(name), h5py.Dataset):
                raise InputError(f"{own} takes its data from {name} in {path}, which lacks it.")
            if part != dataset:
                _check_parts(part)


def _source(request: Request, start: Path, name: str) -> Source:
    with _opened(start) as file:
        dataset = file[name]
        path = Path(dataset.file.filename)  # another, after an external link
        shape, dtype, from_matlab = dataset.shape, dataset.dtype, "MATLAB_class" in dataset.attrs
        if h5py.check_string_dtype(dtype):
            return in_memory(dataset.asstr("utf-8", "replace")[...])
        check_type(path, np.dtype(complex) if dtype.names else dtype)
        if dataset.external:
            return _raw_source(dataset)
        _check_parts(dataset)
        holder = IN_MEMORY if dataset.is_virtual else path  # whose size bounds the array's
        exact = dataset.id.get_type() == h5py.h5t.py_create(dtype)
        offset = dataset.id.get_offset() if exact and dataset.id.get_storage_size() else None
        filters = _own_filters(dataset)
        chunks = dataset.chunks or (1,) * len(shape)

    def decode(region: Region, out: Array) -> None:
        with _opened(start) as file:
            if filters and exact:
                _inflate(file[name], filters, region, out)
            else:
                out[...] = file[name][region]

    if offset is not None:
        source = mapped(path, offset, shape, dtype)
    else:
        source = spooled(holder, request.scratch, shape, dtype, chunks, decode)
    return source.reversed() if from_matlab else source


def _attributes(item: Any) -> dict[str, Any]:
    found = {}
    for key in item.attrs:
        if key not in ("DIMENSION_LIST", "REFERENCE_LIST"):
            with suppress(OSError, TypeError):  # of a type that NumPy lacks
                found[key.lower().replace(" ", "_")] = item.attrs[key]
    return found


def _walk(file: Any, wanted: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return all that the file's links lead to, and the links that lead nowhere, both by name.

    A group or an image comes once, under the `wanted` name or else its own. A list comes under each
    of its names, as any of them may be the one that shows what it is.
    """
    items, broken, seen = {}, {}, set()
    queue = deque([wanted.strip("/"), ""] if wanted and _linked(file, wanted) else [""])
    while queue:
        name = queue.popleft()
        if (item := _linked(file, name or "/")) is None:
            broken[name] = file.get(name, getlink=True)
            if not isinstance(broken[name], h5py.SoftLink | h5py.ExternalLink):
                raise KeyError(f"{name} cannot be opened")
        elif item not in seen or getattr(item, "ndim", 0) == 1:
            seen.add(item)
            items[name] = item
            for key in list(item)[::-1] if isinstance(item, h5py.Group) else ():
                direct = isinstance(item.get(key, getlink=True), h5py.HardLink)
                (queue.appendleft if direct else queue.append)(f"{name}/{key}".lstrip("/"))
    return items, broken


def _linked(file: Any, name: str) -> Any:
    try:
        return file[name]
    except KeyError, RuntimeError, ValueError:
        return None


def _scale(dimension: Any) -> Any:
    with suppress(RuntimeError, KeyError, ValueError):  # a copy may have lost its scales
        return dimension[0] if len(dimension) else None
    return None


def _dimensions(name: str, dataset: Any, names: dict[Any, str]) -> tuple[Dimension, ...]:
    """Return a dataset's dimensions. `names` has the name under which each dataset is listed."""
    if dataset.is_scale and dataset.ndim == 1:
        return (Dimension(PurePosixPath(name).name, name),)
    if not {"DIMENSION_LIST", "DIMENSION_LABELS"} & set(dataset.attrs):
        return ()
    found = []
    for place, dimension in enumerate(dataset.dims):
        label, scale = dimension.label, _scale(dimension)
        path = names.get(scale) or str(PurePosixPath(name).parent / (label or f"{name}:{place}"))
        found.append(Dimension(label or (PurePosixPath(path).name if scale else ""), path))
    return tuple(found)


def _variable(
    request: Request, name: str, item: Any, names: dict[Any, str], netcdf: bool
) -> Variable:
    attributes = _attributes(item)
    matlab_class = text(attributes, "matlab_class")
    if (
        not isinstance(item, h5py.Dataset)
        or not item.shape
        or name.startswith("#subsystem#")
        or "matlab_empty" in attributes
        or text(attributes, "name").startswith(BARE_DIMENSION)
    ):
        return Variable.group(name, attributes)
    place = (Path(item.file.filename), item.name) if UNLINKED in name else (request.path, name)
    numeric = item.dtype.kind in "buifc" or item.dtype.names == ("real", "imag")
    return Variable(
        name.replace("_nc4_non_coord_", ""),
        item.shape[::-1] if matlab_class else item.shape,
        partial(_source, request, *place),
        dimensions=_dimensions(name, item, names),
        attributes=with_default_fill(attributes, item.dtype) if netcdf else attributes,
        numeric=numeric and matlab_class != "char",
    )


def _files(items: list[Any]) -> Iterator[Path]:
    for item in items:
        yield Path(item.file.filename)
        if isinstance(item, h5py.Dataset):
            parts = [part[0] for part in _virtual_parts(item)]
            yield from filter(Path.is_file, parts + [part[0] for part in _raw_parts(item)])


def _map_info(path: Path, items: dict[str, Any]) -> Georeference | None:
    """Read ENVI's `map info` from a dataset, where NEON keeps it."""
    found = [item for name, item in items.items() if re.search(r"(?i)map[ _]info$", name)]
    if len(set(found)) != 1 or getattr(found[0], "size", 0) != 1:
        return None
    stated = first_text(found[0][()]).strip("{} ")
    return envi_georeference(Header(path, {"map info": stated}))


def _lost(broken: dict[str, Any]) -> str:
    links = (
        f"{name} is a link to {getattr(link, 'filename', link.path)}"
        for name, link in list(broken.items())[:MOST_LISTED]
    )
    return f"{' and '.join(links)}, which cannot be opened"


def read(request: Request) -> Cube:
    path, config = request.path, request.config
    with _opened(path) as file:
        items, broken = _walk(file, config.variable)
        names = {item: name for name, item in reversed(items.items())}
        for name, item in list(items.items()):  # a linked dataset's scales stay in its own file
            for place, dimension in enumerate(item.dims if "DIMENSION_LIST" in item.attrs else ()):
                if (scale := _scale(dimension)) is not None and scale not in names:
                    names[scale] = f"{name}{UNLINKED}{place}{scale.name}"
                    items[names[scale]] = scale
        netcdf = any({"_NCProperties", "_Netcdf4Dimid"} & set(each.attrs) for each in names)
        grid = _map_info(path, items)
        variables = [_variable(request, *pair, names, netcdf) for pair in items.items()]
        files = {each.resolve(): each for each in _files(list(names)[::-1])} | {
            path.resolve(): path
        }
    from_matlab = any("matlab_class" in each.attributes for each in variables)
    kind = "MATLAB 7.3" if from_matlab else "netCDF 4" if netcdf else "HDF5"
    try:
        cube = read_labeled(request, kind, variables, "F" if from_matlab else "C")
    except InputError as error:
        if broken:
            raise InputError(f"{error} Its {_lost(broken)}.") from error
        raise
    if broken and config.variable is None:
        if request.role == "cube" and cube.bands <= PICTURE_CHANNELS:
            raise InputError(
                f"{path}: {_lost(broken)}, and may be the cube. Put that beside it, or set "
                "input.variable to another array."
            )
        log.warning("%s: %s", path, _lost(broken))
    return replace(cube, files=tuple(files.values()), georeference=cube.georeference or grid)
