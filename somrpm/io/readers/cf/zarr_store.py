"""The variables of Zarr 2 and 3, in a folder or a ZIP archive."""

import base64
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

import zarr
from zarr.storage import LocalStore, ZipStore

from somrpm._runtime.files import IN_MEMORY, reading
from somrpm._runtime.isolation import own_warning_filters
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.io.readers.formats import ZARR_MARKS
from somrpm.io.readers.sources import Region, Source, in_memory, spooled
from somrpm.io.readers.variables.selection import Dimension, Variable

ERRORS = (LookupError, RuntimeError, TypeError, AttributeError, BadZipFile)


def _attributes(item: Any) -> dict[str, Any]:
    attributes = {key.lower(): value for key, value in item.attrs.items()}
    if isinstance(crs := attributes.get("_crs"), dict):  # as GDAL writes it
        attributes["crs_wkt"] = crs.get("wkt", "")
    # xarray keeps the fill value in Zarr 2's own field, and packs a float one for Zarr 3.
    fill = attributes.get("_fillvalue")
    if isinstance(fill, str) and len(fill) == 12 and fill.endswith("="):
        attributes["_fillvalue"] = struct.unpack("<d", base64.b64decode(fill))[0]
    elif "_array_dimensions" in attributes and fill is None and item.ndim > 1:
        attributes["_fillvalue"] = item.metadata.fill_value
    return attributes


def _dimension_names(array: Any, group: dict[str, Any]) -> list[str]:
    """Return the names of an array's dimensions, if it has them.

    `group` has the attributes of the array's group, where OME-Zarr names the axes.
    """
    images = group.get("ome", group).get("multiscales") or [{}]
    axes = images[0].get("axes", ()) if isinstance(images, list) else ()
    names = (
        getattr(array.metadata, "dimension_names", None)
        or array.attrs.get("_ARRAY_DIMENSIONS")
        or [axis["name"] if isinstance(axis, dict) else axis for axis in axes]
    )
    return [name or "" for name in names] if len(names) == array.ndim else []


@dataclass(frozen=True)
class Store:
    path: Path
    root: str = ""  # the folder inside an archive

    @classmethod
    def holding(cls, path: Path) -> tuple[Store, str]:
        """Return the store, and the array in it that `path` names, if any."""
        if path.is_file():
            with reading(path, BadZipFile), ZipFile(path) as archive:
                marks = [name for name in archive.namelist() if name.endswith(ZARR_MARKS)]
            return cls(path, min(marks, key=lambda name: name.count("/")).rpartition("/")[0]), ""
        with cls(path).opened() as top:
            inner = isinstance(top, zarr.Array)
        if inner and any((path.parent / mark).is_file() for mark in ZARR_MARKS) and path.name:
            return cls(path.parent), path.name  # its coordinates lie beside it
        return cls(path), ""

    @contextmanager
    def opened(self, name: str = "") -> Iterator[Any]:
        """Open the array `name`, or else the top of the store.

        Only these two stores are used, as zarr would take a path with "://" for a URL.
        """
        with reading(self.path, *ERRORS):
            path, inside = self.path, f"{self.root}/{name}".strip("/")
            store = ZipStore(path, mode="r") if path.is_file() else LocalStore(path, read_only=True)
            with store:
                if name:
                    yield zarr.open_array(store, path=inside, mode="r")
                else:
                    top = zarr.open(store, path=inside, mode="r")
                    if isinstance(top, zarr.Group):  # a summary of the metadata may be stale
                        top = zarr.open_group(store, path=inside, mode="r", use_consolidated=False)
                    yield top

    def _source(self, name: str, scratch: Scratch) -> Source:
        with self.opened(name) as array:
            if array.dtype.kind not in "buifc":
                return in_memory(array[...])
            shape, dtype, chunks = array.shape, array.dtype, array.chunks

        def decode(region: Region, out: Array) -> None:
            with self.opened(name) as array:
                out[...] = array[region]

        return spooled(
            self.path if self.path.is_file() else IN_MEMORY, scratch, shape, dtype, chunks, decode
        )

    def variables(self, scratch: Scratch, only: str = "") -> list[Variable]:
        """List the store's arrays. `only` names the one array that may be the cube."""
        with self.opened() as top, own_warning_filters():
            warnings.filterwarnings("ignore", "Object at ")  # other files may lie in the folder
            members = top.members(max_depth=None) if isinstance(top, zarr.Group) else ()
            items = dict(sorted([("", top), *members], key=lambda pair: pair[0]))
            found = []
            for name, item in items.items():
                if isinstance(item, zarr.Group):
                    found.append(Variable.group(name, _attributes(item)))
                    continue
                group = dict(items[name.rpartition("/")[0]].attrs)
                dimensions = []
                for dimension in _dimension_names(item, group):
                    paths = [str(folder / dimension) for folder in PurePosixPath(name).parents]
                    path = next((path for path in paths if path in items), dimension)
                    dimensions.append(Dimension(dimension, path))
                variable = Variable(
                    name or "the array", item.shape, partial(self._source, name, scratch),
                    dimensions=tuple(dimensions), attributes=_attributes(item),
                    numeric=item.dtype.kind in "buifc",
                )  # fmt: skip
                if not only or name == only or item.ndim < 3:
                    found.append(variable)
        return found
