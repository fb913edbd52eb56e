"""The CF conventions, for netCDF, Zarr, HDF5 and xarray alike: axes, values, dates and place."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from somrpm._runtime.files import IN_MEMORY
from somrpm._typing import Array
from somrpm.cube import Cube, SpectralAxis
from somrpm.io.readers.axis import counts_bands
from somrpm.io.readers.cf.coordinates import placed
from somrpm.io.readers.formats import signature
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, in_memory, spooled
from somrpm.io.readers.variables.dimensions import AXIS_NAME, numbers, role_of, text
from somrpm.io.readers.variables.packing import as_declared, scaling, unpacked, with_one_nodata
from somrpm.io.readers.variables.selection import (
    Dimension,
    Selection,
    Variable,
    coordinate_of,
    select,
)

SHORTEST_WAVELENGTH = 300  # a lower number in a name counts the bands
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


def _stack(request: Request, name: str, bands: list[Variable]) -> Variable:
    shape, dtype = (len(bands), *bands[0].shape), np.dtype(np.float32)

    def decode(region: Region, out: Array) -> None:
        for target, band in zip(out, bands[region[0]], strict=True):
            target[...] = unpacked(band.source(), band.attributes).get(region[1:])

    source = partial(spooled, IN_MEMORY, request.scratch, shape, dtype, (1, *shape[1:]), decode)
    return Variable(
        name, shape, source,
        dimensions=(Dimension("", name, "b"), *bands[0].dimensions),
        attributes={key: text(bands[0].attributes, key) for key in ("grid_mapping", "coordinates")},
        metadata={"band_names": tuple(each.name.split("/")[-1] for each in bands)},
    )  # fmt: skip


def _stack_axis(numbering: tuple[int, ...], bands: tuple[Variable, ...]) -> SpectralAxis | None:
    stated = [numbers(each.attributes, "wavelength", "radiation_wavelength") for each in bands]
    if len(values := [each[0] for each in stated if each is not None]) == len(bands):
        unit = text(bands[0].attributes, "wavelength_units", "wavelength_unit")
        return SpectralAxis(np.array(values, float), unit)
    named = numbering[0] >= SHORTEST_WAVELENGTH
    return SpectralAxis(np.array(numbering, float), "") if named else None


def _stacks(request: Request, variables: list[Variable]) -> Iterator[Variable]:
    """Join numbered images into cubes: GDAL's Band1, Band2, or the Rrs_412, Rrs_443 of a sensor."""
    groups = defaultdict(list)
    for each in (variable.squeezed(2) for variable in variables):
        named = re.fullmatch(r"(.*?[a-z_])(\d+)a?", each.name, re.IGNORECASE)
        if named and each.numeric and len(each.dimensions) == 2 and each.size:
            groups[named[1], each.shape, each.dimensions].append((int(named[2]), each))
    for (prefix, *_), members in groups.items():
        if len(members) > 1:
            members.sort(key=lambda member: (member[0], member[1].name))
            numbering, bands = zip(*members, strict=True)
            stack = _stack(request, prefix + "*", list(bands))
            yield replace(stack, metadata=stack.metadata | {"axis": _stack_axis(numbering, bands)})


def _dates(values: Array) -> list[str]:
    """Write dates in ISO form, with the time of day only if some have one."""
    stamps = [str(value).replace(" ", "T")[:19] for value in values]
    whole_days = all(stamp.endswith("T00:00:00") for stamp in stamps)
    return [stamp[:10] for stamp in stamps] if whole_days else stamps


def _band_names(selection: Selection, variables: list[Variable]) -> list[str] | None:
    dimension = selection.dimension("b")
    own = dimension and coordinate_of(dimension, variables)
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
    config = request.config
    if request.role != "plane" and not config.shape and len(config.axes or "yxb") == 3:
        variables += list(_stacks(request, variables))
    selection = select(request, variables, order)
    attributes = selection.variable.attributes
    source, nodata = as_declared(selection.source, attributes), None
    if config.nodata is None:
        source, nodata = with_one_nodata(source, attributes)
    names = _band_names(selection, variables)
    more = {"nodata": nodata, "band_names": names and tuple(names), **scaling(attributes)}
    selection = replace(selection, source=source, metadata=more | selection.metadata)
    return placed(request, selection, variables).cube(request, kind)


def read(request: Request) -> Cube:
    """Open classic netCDF, or Zarr."""
    if request.path.is_file() and signature(request.path) == "cf":
        from somrpm.io.readers.cf.netcdf3 import list_variables

        return read_labeled(request, "netCDF 3", list_variables(request.path, request.scratch))
    from somrpm.io.readers.cf.zarr_store import Store

    store, inner = Store.holding(request.path)
    cube = read_labeled(request, "Zarr", store.variables(request.scratch, inner))
    return replace(cube, files=(store.path,))
