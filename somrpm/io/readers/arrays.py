"""Cubes that the caller already holds: NumPy arrays, and xarray's labeled arrays."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from somrpm._runtime.files import IN_MEMORY, check_type
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.config.schema import InputConfig
from somrpm.cube import Cube
from somrpm.errors import InputError
from somrpm.io.readers.cf.reader import described, read_labeled
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source, copied, in_memory
from somrpm.io.readers.variables.dimensions import Attributes, is_settled, named_axes, numbers
from somrpm.io.readers.variables.packing import LIMIT_KEYS, scaling, valid_range
from somrpm.io.readers.variables.selection import Dimension, Variable


def is_labeled(array: object) -> bool:
    return "xarray" in sys.modules and isinstance(array, sys.modules["xarray"].DataArray)


def read_array(array: Any, request: Request) -> Cube:
    """Return an array as a cube. Nothing is copied: it is read a few lines at a time."""
    check_type(IN_MEMORY, array.dtype)
    if not (array.ndim and array.size):
        raise InputError(f"the array has the shape {array.shape}. Give rows x cols x bands.")
    if is_labeled(array):
        variables = _labeled_variables(array, request.config.axes, request.scratch)
    else:
        variables = [Variable("it", array.shape, partial(_source, array))]
        if (given := request.wavelengths) is not None:  # their number shows which axis is spectral
            variables.append(Variable("wavelengths", given.shape, partial(in_memory, given)))
    request = replace(request, config=structs.replace(request.config, variable="it"))
    return replace(read_labeled(request, "array", variables), files=())


def _source(array: Array) -> Source:
    if not np.ma.is_masked(array):
        return in_memory(np.asarray(array))
    dtype = np.result_type(array.dtype, np.float32)
    return Source(
        array.shape, dtype, lambda region: np.ma.filled(array[region].astype(dtype), np.nan)
    )


def _attributes(array: Any) -> Attributes:
    """Return a labeled array's attributes, by lower-case name.

    xarray unpacks values as it reads them, but leaves their valid range as it was stored.
    """
    attributes, encoding = (
        {str(key).lower(): value for key, value in each.items()}
        for each in (array.attrs, array.encoding)
    )
    if array.dtype.kind in "mM":
        return attributes | {"axis": "T"}
    # rioxarray keeps the name of the grid mapping in the encoding.
    attributes = {"grid_mapping": encoding.get("grid_mapping", "")} | attributes
    limits = {key: each for key in LIMIT_KEYS if (each := numbers(attributes, key)) is not None}
    stored = np.dtype(encoding.get("dtype", array.dtype))
    if array.dtype.kind != "f" or not limits:
        return attributes
    others = {key: value for key, value in attributes.items() if key not in limits}
    if stored.kind not in "iu":  # arithmetic drops the encoding, but short integers betray it
        packed = any(each.dtype.kind in "iu" and each.itemsize < 4 for each in limits.values())
        return others if packed else attributes
    if str(encoding.get("_unsigned")).lower() == "true":
        stored = np.dtype(stored.str.replace("i", "u"))
    gain, offset = scaling(encoding).values()
    ends = np.array(valid_range(encoding | limits, stored), float) + np.array([-0.5, 0.5])
    ends = ends * (1 if gain is None else gain[0]) + (0 if offset is None else offset[0])
    return others | {"valid_range": np.sort(ends)}


def _labeled_source(array: Any, scratch: Scratch) -> Source:
    def get(region: Region) -> Array:
        return np.asarray(array.variable[region])

    source = Source(array.shape, array.dtype, get)
    if not array.chunks:
        return source
    # Dask would compute a whole chunk again for every few lines.
    chunk = tuple(map(max, array.chunks))
    return copied(IN_MEMORY, scratch, source, chunk)


def _labeled_variables(array: Any, axes: str | None, scratch: Scratch) -> list[Variable]:
    """List the array and its coordinates. Its axes are as stated, as named, or else yxzb."""
    cube, *coordinates = described([
        Variable(
            str(name), each.shape, partial(_labeled_source, each, scratch),
            dimensions=tuple(Dimension(str(dim), str(dim)) for dim in each.dims),
            attributes=_attributes(each), numeric=each.dtype.kind in "buif",
        )
        for name, each in [("it", array), *array.coords.items()]
    ])  # fmt: skip
    cube = cube.squeezed(len(axes or "yxzb"))
    if axes is None and 2 <= len(cube.shape) <= 4:
        axes = named_axes(cube.roles, slices_first=False)
    return [replace(cube, axes=axes, guessed=not is_settled(cube.roles)), *coordinates]


def spatial_dimensions(array: Any, settings: InputConfig) -> list[Any]:
    """Return the names of a labeled array's slices (if it has any), rows and columns."""
    cube = _labeled_variables(array, settings.axes, Scratch())[0]
    names = {str(name): name for name in array.dims}
    by_letter = dict(zip((cube.axes or "").lower(), cube.dimensions, strict=False))
    return [names[by_letter[letter].name] for letter in "zyx" if letter in by_letter]


def like(cube: Any, result: Array, settings: InputConfig) -> Any:
    """Shape (depth, rows, cols, ...) for the caller, with a labeled cube's own coordinates."""
    if not is_labeled(cube) or settings.shape:
        return result if len(result) > 1 else result[0]
    names = spatial_dimensions(cube, settings)
    spatial = {name: c.variable for name, c in cube.coords.items() if set(c.dims) <= set(names)}
    coordinates = sys.modules["xarray"].Dataset(coords=spatial)
    if settings.bin > 1:
        sizes = {name: settings.bin for name in names[-2:] if name in coordinates.dims}
        coordinates = coordinates.coarsen(sizes, boundary="pad").mean()
    values = result if len(names) == 3 else result[0]
    return type(cube)(values, coordinates.coords, [*names, "rgba"][: values.ndim])
