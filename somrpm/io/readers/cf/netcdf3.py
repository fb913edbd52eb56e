"""The variables of classic netCDF, in its three forms. (netCDF 4 is HDF5.)"""

import math
import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from somrpm._runtime.files import damaged, reading
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.io.readers.sources import Region, Shape, Source, copied, in_memory
from somrpm.io.readers.variables.packing import with_default_fill
from somrpm.io.readers.variables.selection import Dimension, Variable

SMALL_FILE, READ_AHEAD = 1 << 20, 1 << 16
_LOCK = threading.Lock()  # the netCDF library is not thread-safe


@contextmanager
def _opened(path: Path, padding: bytes = b"\0") -> Iterator[Any]:
    """Open the file from its bytes.

    Given a path, netCDF may take it for a URL, and reads a truncated file as zeros.
    """
    with _LOCK, reading(path, RuntimeError, IndexError, AttributeError), path.open("rb") as file:
        pages: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if len(pages) < SMALL_FILE:  # the library reads ahead of the header, and past the end
            pages = pages.read() + padding * READ_AHEAD
        try:
            dataset = netCDF4.Dataset("cube", memory=pages)
        except OSError as error:
            raise damaged(path, "its header cannot be read") from error
        with dataset:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            yield dataset


def _source(path: Path, scratch: Scratch, name: str, shape: Shape, dtype: np.dtype[Any]) -> Source:
    short = damaged(path, f"it ends within {name}")

    def get(region: Region, padding: bytes = b"\0") -> Array:
        with _opened(path, padding) as dataset:
            try:
                return np.asarray(dataset.variables[name][region], dtype)
            except RuntimeError as error:
                raise short from error

    last = tuple(slice(length - 1, length) for length in shape)
    if get(last).tobytes() != get(last, b"\1").tobytes():
        raise short
    source = Source(shape, dtype, get)
    if math.prod(shape) * dtype.itemsize < SMALL_FILE:
        return source
    # The library reads slowly, and for one thread at a time.
    return copied(path, scratch, source, (1,) * len(shape))


def _attributes(item: Any) -> dict[str, Any]:
    return {key.lower(): item.getncattr(key) for key in item.ncattrs()}


def _variable(path: Path, scratch: Scratch, item: Any) -> Variable:
    shape, numeric = item.shape, item.dtype.kind != "S"
    source = partial(_source, path, scratch, item.name, shape, item.dtype)

    def strings() -> Source:
        characters = np.ascontiguousarray(source().whole())
        return in_memory(np.char.decode(characters.view(f"S{shape[-1]}")[..., 0], errors="replace"))

    count = len(shape) - (not numeric)  # text has a last dimension for its characters
    return Variable(
        item.name,
        shape[:count],
        source if numeric else strings,
        dimensions=tuple(Dimension(name, name) for name in item.dimensions[:count]),
        attributes=with_default_fill(_attributes(item), item.dtype),
        numeric=numeric,
    )


def list_variables(path: Path, scratch: Scratch) -> list[Variable]:
    with _opened(path) as dataset:
        found = [_variable(path, scratch, item) for item in dataset.variables.values()]
        return [Variable.group("", _attributes(dataset)), *found]
