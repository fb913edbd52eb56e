"""Cubes that the caller already holds: NumPy arrays, and xarray's labeled arrays."""

import re
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from somrpm._runtime.files import IN_MEMORY, check_type
from somrpm._typing import Array
from somrpm.config.schema import InputConfig
from somrpm.cube import Cube
from somrpm.errors import InputError
from somrpm.io.readers.axis import counts_bands
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source, in_memory, spooled
from somrpm.io.readers.variables import AXIS_NAME, Variable, read_variables

DIMENSION_NAMES = {
    "b": rf"bands?|channels?|energy|spectral.*|m/z|{AXIS_NAME.pattern}",
    "y": r"y|rows?|lines?|lat(itude)?|northing|downtrack",
    "x": r"x|col(umn)?s?|samples?|lon(gitude)?|easting|crosstrack",
    "z": r"z|depth|slices?",
}


def is_labeled(array: object) -> bool:
    return "xarray" in sys.modules and isinstance(array, sys.modules["xarray"].DataArray)


def read_array(array: Any, request: Request) -> Cube:
    """Nothing is copied: the array is read a few lines at a time."""
    check_type(IN_MEMORY, array.dtype)
    if not (array.ndim and array.size):
        raise InputError(f"the array has the shape {array.shape}. Give rows x cols x bands.")
    if is_labeled(array):
        variables = _labeled_variables(array, request)
    else:
        variables = [Variable("it", array.shape, partial(_source, array))]
        if (given := request.wavelengths) is not None:  # their number shows which axis is spectral
            variables.append(Variable("wavelengths", given.shape, partial(in_memory, given)))
    request = replace(request, config=structs.replace(request.config, variable="it"))
    return replace(read_variables(request, "array", variables), files=())


def _source(array: Array) -> Source:
    if not np.ma.is_masked(array):
        return in_memory(np.asarray(array))
    dtype = np.result_type(array.dtype, np.float32)
    return Source(
        array.shape, dtype, lambda region: np.ma.filled(array[region].astype(dtype), np.nan)
    )


def _dimensions(array: Any, axes: str | None) -> dict[str, Any]:
    """Return the dimension of each axis: as stated, else by its name, else in the order yxzb."""
    if axes is not None:
        return dict(zip(axes.lower(), array.dims, strict=False))
    letters = "yxb"[: array.ndim] if array.ndim < 4 else "yxzb"
    named = {
        letter: name
        for letter in letters
        for name in array.dims
        if re.fullmatch(DIMENSION_NAMES[letter], str(name).lower())
    }
    others = (name for name in array.dims if name not in named.values())
    return {letter: named[letter] if letter in named else next(others, None) for letter in letters}


def _labeled_variables(array: Any, request: Request) -> list[Variable]:
    def get(region: Region) -> Array:
        return np.asarray(array.variable[region])

    def source() -> Source:
        if not array.chunks:
            return Source(array.shape, array.dtype, get)
        # Dask would compute a whole chunk again for every few lines.
        chunk = tuple(map(max, array.chunks))
        return spooled(
            IN_MEMORY, request.scratch, array.shape, array.dtype, chunk,
            lambda region, out: np.copyto(out, get(region)),
        )  # fmt: skip

    dimensions = _dimensions(array, request.config.axes)
    letters = {name: letter for letter, name in dimensions.items()}
    # xarray moves these out of `attrs` once it has applied them.
    keys = {
        "_FillValue": "nodata",
        "nodata": "nodata",
        "scale_factor": "gain",
        "add_offset": "offset",
    }
    metadata: dict[str, Any] = {
        field: np.ravel(value).astype(float) if field != "nodata" else value
        for key, field in keys.items()
        if (value := array.attrs.get(key)) is not None
    }
    lists = []
    for name, coordinate in array.coords.items():
        if coordinate.dims == (dimensions.get("b"),):
            values, unit = coordinate.values, str(coordinate.attrs.get("units", ""))
            if name in array.dims and unit:
                name = name if AXIS_NAME.fullmatch(str(name).lower()) else "wavelength"
            elif name in array.dims and not AXIS_NAME.fullmatch(str(name).lower()):
                metadata["band_names"] = None if counts_bands(values) else tuple(map(str, values))
            if values.dtype.kind in "buif":
                lists.append(Variable(name, values.shape, partial(in_memory, values), unit=unit))
    axes = "".join(letters.get(name, "") for name in array.dims)
    return [Variable("it", array.shape, source, axes, metadata=metadata), *lists]


def spatial_dimensions(array: Any, settings: InputConfig) -> list[Any]:
    """Return the names of a labeled array's slices (if it has any), rows and columns."""
    dimensions = _dimensions(array, settings.axes)
    return [dimensions[letter] for letter in "zyx" if letter in dimensions]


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
