"""The variables of classic netCDF, in its three forms. (netCDF 4 is HDF5.)"""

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
from somrpm._typing import Array
from somrpm.io.readers.packing import with_default_fill
from somrpm.io.readers.sources import Region, Shape, Source, in_memory
from somrpm.io.readers.variables import Dimension, Variable

_LOCK = threading.Lock()  # the netCDF library is not thread-safe


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Given a path, netCDF may take it for a URL, and reads a truncated file as zeros."""
    with _LOCK, reading(path, RuntimeError, IndexError, AttributeError), path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            dataset = netCDF4.Dataset("cube", memory=pages)  # type: ignore[arg-type]
        except OSError as error:
            raise damaged(path, "its header cannot be read") from error
        with dataset:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            yield dataset


def _source(path: Path, name: str, shape: Shape, dtype: np.dtype[Any]) -> Source:
    def get(region: Region) -> Array:
        with _opened(path) as dataset:
            try:
                return np.asarray(dataset.variables[name][region], dtype)
            except RuntimeError as error:
                raise damaged(path, f"it ends within {name}") from error

    get(tuple(slice(length - 1, length) for length in shape))
    return Source(shape, dtype, get)


def _attributes(item: Any) -> dict[str, Any]:
    return {key.lower(): item.getncattr(key) for key in item.ncattrs()}


def _variable(path: Path, item: Any) -> Variable:
    shape, numeric = item.shape, item.dtype.kind != "S"
    source = partial(_source, path, item.name, shape, item.dtype)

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


def list_variables(path: Path) -> list[Variable]:
    with _opened(path) as dataset:
        found = [_variable(path, item) for item in dataset.variables.values()]
        return [Variable.group("", _attributes(dataset)), *found]
