"""Where a cube lies, from its CF coordinates and grid mapping."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from os.path import commonpath
from typing import Any

import numpy as np

from somrpm._runtime.files import IN_MEMORY
from somrpm._typing import Array
from somrpm.cube import Georeference, PixelSize
from somrpm.io.readers.axis import counts_bands
from somrpm.io.readers.lengths import meters
from somrpm.io.readers.request import Request
from somrpm.io.readers.sources import Region, Source
from somrpm.io.readers.variables.dimensions import Attributes, role_of, text
from somrpm.io.readers.variables.packing import unpacked
from somrpm.io.readers.variables.selection import Selection, Variable, coordinate_of

log = logging.getLogger(__name__)

DEGREES = {
    "x": r"(nav_|x)?lon(g|gitude)?(_vnir)?|degrees?_?e(ast)?",
    "y": r"(nav_|x)?lat(itude)?(_vnir)?|degrees?_?n(orth)?",
}
CRS_KEYS = ("crs_wkt", "spatial_ref", "esri_pe_string", "crs", "proj:code", "epsg_code", "proj4")
UNEVEN = 0.05  # of a pixel; printed coordinates are rounded
SMALLEST_MAP_PIXEL = 0.01  # meters
FAR_FROM_ORIGIN = 1e5


def _in_degrees(variable: Variable, letter: str) -> bool:
    """Tell whether it is true longitude (x) or latitude (y), and not that of a rotated grid."""
    standard = text(variable.attributes, "standard_name")
    words = [standard] if standard else [variable.leaf, variable.unit]
    return any(re.fullmatch(DEGREES[letter], word.lower()) for word in words)


def _coordinate(selection: Selection, variables: list[Variable], letter: str) -> Variable | None:
    dimension = selection.dimension(letter)
    if dimension is None or dimension.role not in (letter, ""):
        return None
    own = coordinate_of(dimension, variables)
    if own and own.numeric and (own.unit or not counts_bands(own.values())):
        return own
    lists = (each for each in variables if each.lies_along(dimension) and each is not own)
    return next((each for each in lists if role_of(each.leaf, each.attributes) == letter), None)


def _nearest(variables: list[Variable], cube: Variable) -> Variable | None:
    """Prefer what the cube names as a coordinate, and then what lies in its own group."""
    named = text(cube.attributes, "coordinates").lower().split()
    return max(
        variables,
        key=lambda each: (each.leaf in named, len(commonpath([each.name, cube.name]))),
        default=None,
    )


def _grid_mapping(cube: Variable, variables: list[Variable]) -> Attributes:
    # The long form is "crs: x y other: lat lon".
    name = re.split(r"[:\s]", text(cube.attributes, "grid_mapping").lower())[0].split("/")[-1]
    names = [name] if name else ["crs", "spatial_ref"]
    found = _nearest([each for each in variables if each.leaf in names], cube)
    holders = [found, cube, *(each for each in variables if not each.name)]
    keys = {*CRS_KEYS, "grid_mapping_name"}
    return next((each.attributes for each in holders if each and keys & set(each.attributes)), {})


def _crs(mapping: Attributes, unit: str) -> Any:
    """Return the CRS of a grid mapping, or None.

    `unit` is that of the coordinates, in which CF gives the false easting and northing.
    """
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    for key in CRS_KEYS:
        with suppress(CRSError):
            return CRS(text(mapping, key))
    parameters: dict[str, Any] = {
        key: text(mapping, key) if isinstance(value, bytes) else np.squeeze(value).tolist()
        for key, value in mapping.items()
        if key not in CRS_KEYS
    }
    with suppress(CRSError, KeyError, ValueError, TypeError):
        for key in parameters.keys() & {"false_easting", "false_northing"}:
            parameters[key] *= meters(1, unit) or 1
        crs = CRS.from_cf(parameters)
        return CRS.from_epsg(code) if (code := crs.to_epsg()) else crs
    return None


def _in_map_units(coordinate: Variable, crs: Any, mapping: Attributes) -> Array:
    values, size = coordinate.values(), meters(1, coordinate.unit)
    if coordinate.unit.startswith("rad") and "perspective_point_height" in mapping:
        size = float(text(mapping, "perspective_point_height"))  # a geostationary scan angle
    if size is None or (crs and crs.is_geographic):
        return values
    return values * (size / (crs.axis_info[0].unit_conversion_factor if crs else 1))


def _step(values: Array) -> float | None:
    """Return the distance between evenly spaced values."""
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    single = (values.astype(np.float32) == values).all()
    rounding = min(abs(step), 2e-7 * np.abs(values).max()) if single else 0
    return float(step) if np.abs(values - even).max() < UNEVEN * abs(step) + rounding else None


def _longitudes(values: Array) -> Array:
    """Return longitudes without a jump, and within -180 to 180 unless they straddle that line."""
    values = np.unwrap(values, period=360)
    step = _step(values)
    if step and abs(abs(step) * len(values) - 360) < UNEVEN * abs(step) and values.max() > 181:
        return (values + 180) % 360 - 180
    return values - 360 * np.floor((values.min() + 180 + abs(step or 0)) / 360)


def _reordered(source: Source, axis: int, order: Array) -> Source:
    if (np.diff(order) == 1).all():
        return source

    def get(region: Region) -> Array:
        wanted = order[region[axis]]
        if not len(wanted):
            return source.get(region)
        span = slice(int(wanted.min()), int(wanted.max()) + 1)
        block = source.get((*region[:axis], span, *region[axis + 1 :]))
        if (np.diff(wanted) == -1).all():
            return np.flip(block, axis)
        return block.take(wanted - span.start, axis)

    return replace(source, get=get)


def _with(selection: Selection, **fields: Any) -> Selection:
    return replace(selection, metadata=selection.metadata | fields)


def _on_grid(request: Request, selection: Selection, x: Array, y: Array, crs: Any) -> Selection:
    """Turn a file north up and west to east. An array in memory stays as its owner has it."""
    if request.path is IN_MEMORY:
        x = np.unwrap(x, period=360) if crs and crs.is_geographic else x
    else:
        x = _longitudes(x) if crs and crs.is_geographic else x
        across, down = np.argsort(x, kind="stable"), np.argsort(-y, kind="stable")
        source = _reordered(selection.source, selection.axes.index("x"), across)
        source = _reordered(source, selection.axes.index("y"), down)
        if source is not selection.source:
            log.info("%s: turning it north up and west to east", request.path)
        selection, x, y = replace(selection, source=source), x[across], y[down]
    dx, dy = _step(x), _step(y)
    if dx and dy and not (crs and crs.is_geographic and crs.is_derived):
        transform = dx, 0.0, float(x[0]) - dx / 2, 0.0, dy, float(y[0]) - dy / 2
        return _with(selection, georeference=Georeference(crs and crs.to_wkt(), transform))
    if crs is None:
        return selection
    from pyproj import Transformer

    transformer = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    if transformer.is_network_enabled:  # a change of datum might then fetch a grid
        transformer = Transformer.from_crs(crs, crs.source_crs or crs, always_xy=True)

    def read_lonlat(start: int, stop: int) -> Array:
        rows = np.arange(start, stop) % len(y)
        return _valid_degrees(*transformer.transform(*np.meshgrid(x, y[rows])))

    return _with(selection, read_lonlat=read_lonlat)


def _valid_degrees(lon: Array, lat: Array) -> Array:
    valid = (np.abs(lon) <= 720) & (np.abs(lat) <= 90)
    return np.where(
        valid[..., None], np.stack([np.where(lon > 180, lon - 360, lon), lat], -1), np.nan
    )


def _degree_image(selection: Selection, variables: list[Variable], letter: str) -> Source | None:
    """Find the longitude (x) or latitude (y) of every pixel, as rows x cols."""
    lengths = dict(zip(selection.axes, selection.source.shape, strict=True))
    shape = lengths["y"], lengths["x"]
    images = [each.squeezed(2) for each in variables if each.numeric and _in_degrees(each, letter)]
    found = _nearest(
        [each for each in images if each.shape in (shape, shape[::-1])], selection.variable
    )
    if found is None:
        return None
    source = unpacked(found.source(), found.attributes)
    turned = found.shape != shape
    if shape[0] == shape[1]:
        turned = selection.axes.index("x") < selection.axes.index("y")
        if found.dimensions and selection.dimension("x") in found.dimensions:
            turned = found.dimensions[0] == selection.dimension("x")
    return source.reversed() if turned else source


def _as_swath(selection: Selection, variables: list[Variable]) -> Selection | None:
    lon, lat = (_degree_image(selection, variables, letter) for letter in "xy")
    if lon is None or lat is None:
        return None
    rows, cols = lon.shape

    def read_lonlat(start: int, stop: int) -> Array:
        lines = np.arange(start, stop) % rows  # every slice lies in the same place
        region = (
            slice(int(lines.min(initial=rows - 1)), int(lines.max(initial=0)) + 1),
            slice(0, cols),
        )
        return _valid_degrees(lon.get(region), lat.get(region))[lines - region[0].start]

    return _with(selection, read_lonlat=read_lonlat)


def _is_map_coordinate(coordinate: Variable) -> bool:
    """Tell eastings and northings with no stated CRS from the positions of a microscope's stage."""
    values, size = coordinate.values(), meters(1, coordinate.unit)
    if text(coordinate.attributes, "standard_name").startswith("projection_"):
        return True
    if size is None:
        return not coordinate.unit and bool(np.abs(values).min() > FAR_FROM_ORIGIN)
    return size >= 1 and abs(_step(values) or 0) * size >= SMALLEST_MAP_PIXEL


def placed(request: Request, selection: Selection, variables: list[Variable]) -> Selection:
    """Add the georeference, the longitudes and latitudes, or the pixel size that the file gives."""
    x, y = (_coordinate(selection, variables, letter) for letter in "xy")
    cube = selection.variable
    mapping = _grid_mapping(cube, variables)
    crs = _crs(mapping, x.unit if x else "") if mapping else None
    if x and y and _in_degrees(x, "x") and _in_degrees(y, "y") and not (crs and crs.is_geographic):
        crs = _crs({"crs": "EPSG:4326"}, "")
    named = bool(text(cube.attributes, "grid_mapping"))
    six = re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", text(mapping, "geotransform").lower())
    if crs and len(six) == 6 and not (x and y):  # a rotated grid has no coordinate lists
        c, a, b, f, d, e = map(float, six)
        return _with(selection, georeference=Georeference(crs.to_wkt(), (a, b, c, d, e, f)))
    if not (x and y and crs) and (swath := _as_swath(selection, variables)):
        return swath
    if x and y:
        across, down = (_in_map_units(each, crs, mapping) for each in (x, y))
        if crs or (_is_map_coordinate(x) and _is_map_coordinate(y)):
            selection, named = _on_grid(request, selection, across, down, crs), True
        elif (
            meters(1, x.unit)
            and meters(1, y.unit)
            and (dx := _step(across))
            and (dy := _step(down))
        ):
            return _with(selection, pixel_size=PixelSize(abs(dx), abs(dy)))
    degrees = any(each.size > 1 and _in_degrees(each, "y") for each in variables)
    has_outputs = request.role == "cube" and request.path is not IN_MEMORY
    if (named or degrees) and not (x and y and crs) and has_outputs:
        lack = "coordinate system" if x and y else "coordinates that fit its pixels"
        log.warning("%s: the outputs will not lie on a map, as we find no %s", request.path, lack)
    return selection
