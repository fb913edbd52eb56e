"""The CF conventions, for netCDF, Zarr, HDF5 and xarray alike: axes, values, dates and place."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.io.readers.axis import counts_bands
from somrpm.io.readers.coordinates import placed
from somrpm.io.readers.dimensions import AXIS_NAME, numbers, role_of, text
from somrpm.io.readers.formats import signature
from somrpm.io.readers.packing import as_declared, scaling, with_one_nodata
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import in_memory
from somrpm.io.readers.variables import Dimension, Selection, Variable, select

REFERENCES = ("ancillary_variables", "bounds", "coordinates")


def described(variables: list[Variable]) -> list[Variable]:
    """Work out each variable's unit, the roles of its dimensions, and whether it serves another."""
    along: dict[str, list[Variable]] = defaultdict(list)
    for each in variables:
        if len(each.dimensions) == 1:
            along[each.dimensions[0].path].append(each)
    serving = {
        name.split("/")[-1].lower()
        for each in variables
        for key in REFERENCES
        for name in text(each.attributes, key).split()
    }

    def with_role(dimension: Dimension) -> Dimension:
        lists = along[dimension.path]
        own = next((each.attributes for each in lists if each.name == dimension.path), {})
        others = {role_of(each.leaf, each.attributes) for each in lists} - {""}
        others = {"b"} if any(AXIS_NAME.fullmatch(each.leaf) for each in lists) else others
        role = role_of(dimension.name, own) or (others.pop() if len(others) == 1 else "")
        return dimension._replace(role=role)

    return [
        replace(
            each,
            unit=each.unit or text(each.attributes, "units", "unit"),
            dimensions=tuple(map(with_role, each.dimensions)),
            auxiliary=each.leaf in serving,
        )
        for each in variables
    ]


def _lists_in_attributes(variable: Variable) -> Iterator[Variable]:
    for key in variable.attributes:
        if key == "fwhm" or AXIS_NAME.fullmatch(key):
            values = numbers(variable.attributes, key)
            if values is not None and values.size > 1:
                name = f"{variable.name}/{key}".lstrip("/")
                unit = text(variable.attributes, "wavelength_units")
                yield Variable(name, values.shape, partial(in_memory, values), unit=unit)


def _dates(values: Array) -> list[str]:
    """Write dates in ISO form, with the time of day only if some have one."""
    stamps = [str(value).replace(" ", "T")[:19] for value in values]
    whole_days = all(stamp.endswith("T00:00:00") for stamp in stamps)
    return [stamp[:10] for stamp in stamps] if whole_days else stamps


def _band_names(selection: Selection, variables: list[Variable]) -> list[str] | None:
    dimension = selection.dimension("b")
    lists = [each for each in variables if dimension and each.lies_along(dimension)]
    own = next((each for each in lists if dimension and each.name == dimension.path), None)
    if dimension is None or own is None:
        return None
    values = own.values()
    if values.dtype.kind == "M":
        return _dates(values.astype("M8[s]"))
    if not own.numeric:
        return _dates(values) if hasattr(values[0], "calendar") else list(map(str, values))
    if " since " in own.unit and np.isfinite(values).all():
        from cftime import num2date

        calendar = text(own.attributes, "calendar") or "standard"
        with suppress(ValueError, OverflowError):  # then the numbers serve
            return _dates(num2date(values, own.unit, calendar))
    if dimension.role in ("t", "z"):
        return [f"{dimension.name} {value:.10g}" for value in values]
    if "axis" in selection.metadata or counts_bands(values):
        return None
    return [f"{value:.10g}" for value in values]


def read_labeled(request: Request, kind: str, variables: list[Variable], order: str = "C") -> Cube:
    """Open the cube among these variables. Groups are among them too, with no shape."""
    variables = described(variables)
    variables += [each for holder in variables for each in _lists_in_attributes(holder)]
    selection = select(request, variables, order)
    attributes = selection.variable.attributes
    source, nodata = as_declared(selection.source, attributes), None
    if request.config.nodata is None:
        source, nodata = with_one_nodata(source, attributes)
    names = _band_names(selection, variables)
    more = {"nodata": nodata, "band_names": names and tuple(names), **scaling(attributes)}
    selection = replace(selection, source=source, metadata=selection.metadata | more)
    return placed(request, selection, variables).cube(request, kind)


def read(request: Request) -> Cube:
    """Open classic netCDF, or Zarr."""
    if request.path.is_file() and signature(request.path) == "cf":
        from somrpm.io.readers.netcdf3 import list_variables

        return read_labeled(request, "netCDF 3", list_variables(request.path))
    from somrpm.io.readers.zarr_store import Store

    store, inner = Store.holding(request.path)
    cube = read_labeled(request, "Zarr", store.variables(request.scratch, inner))
    return replace(cube, files=store.files())
