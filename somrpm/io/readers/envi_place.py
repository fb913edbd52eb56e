"""Where an ENVI header puts a cube: `map info`, `geo points`, `rpc info` and `pixel size`."""

import logging
import math
import re
from contextlib import suppress
from typing import Any

from somrpm.cube import ControlPoints, Georeference, PixelSize, Rpcs
from somrpm.errors import InputError
from somrpm.io.readers.envi_header import Header
from somrpm.io.readers.lengths import meters

log = logging.getLogger(__name__)

RPC_VALUES = 90


def _items(header: Header, key: str) -> tuple[list[str], dict[str, str]]:
    """Split a list into its plain items and its settings, such as units=Meters."""
    parts = [item.partition("=") for item in header.names(key) or ()]
    settings = {name.strip().lower(): value.strip() for name, equals, value in parts if equals}
    return [name for name, equals, _ in parts if not equals], settings


def _north_up(header: Header, map_info: list[str]) -> Georeference | None:
    """Show GDAL a clean header of one pixel, so that nothing else in or beside ours can matter."""
    from rasterio.crs import CRS
    from rasterio.io import MemoryFile

    from somrpm.io.readers.gdal_files import georeference, using_gdal

    lines = ["ENVI", "samples = 2", "lines = 1", "bands = 1", "data type = 1", "interleave = bsq"]
    entries = header.entries | {"map info": ", ".join(map_info)}
    for key in ("map info", "projection info", "coordinate system string"):
        if key in entries:
            lines.append(f"{key} = {{{' '.join(entries[key].split())}}}")
    with (
        using_gdal(header.path),
        MemoryFile(bytes(2), filename="x.img") as pixels,
        MemoryFile(
            "\n".join([*lines, ""]).encode(), dirname=pixels.name.split("/")[2], filename="x.hdr"
        ),
        pixels.open(driver="ENVI") as dataset,
    ):
        found, wkt = georeference(dataset), entries.get("coordinate system string", "")
        if found and re.match(r"(PROJ|GEOG|GEOD|BOUND|COMPOUND)CRS\[", wkt):  # GDAL skips WKT 2
            return Georeference(CRS.from_wkt(wkt).to_wkt(), found.transform)
    if found and not wkt and map_info[0].lower() == "arbitrary":
        return Georeference(None, found.transform)
    return found


def _is_from_gdal(header: Header) -> bool:
    """Tell whether GDAL wrote the header: it gives the data file's name as the description."""
    name = rf"(.*[/\\])?({re.escape(header.path.stem)}(\.\w+)?|\S+\.(img|dat|bsq|bil|bip|raw))"
    return bool(re.fullmatch(name, header.entries.get("description", "")))


def _map(header: Header) -> Georeference | None:
    """Read `map info`. GDAL finds the CRS, but misplaces turned grids, so they are turned here."""
    items, settings = _items(header, "map info")
    col, row, rotation = map(float, (*items[1:3], settings.get("rotation", 0)))
    plain = [{"s": "South", "n": "North"}.get(item.lower(), item) for item in items]
    units = [f"units={settings['units']}"] if "units" in settings else []
    if (found := _north_up(header, [plain[0], "1", "1", *plain[3:], *units])) is None:
        return None
    width, _, east, _, down, north = found.transform
    cos, sin = (round(part(math.radians(rotation)), 15) for part in (math.cos, math.sin))
    a, b, d, e = width * cos, -down * sin, width * sin, down * cos
    # GDAL swaps the sizes in the terms for turning, and by 180 degrees it means south up.
    if _is_from_gdal(header) or width * down > 0:
        a, b, d = (width, 0, 0) if abs(rotation) == 180 else (a, width * sin, -down * sin)
    east, north = east - a * (col - 1) - b * (row - 1), north - d * (col - 1) - e * (row - 1)
    return Georeference(found.crs, (a, b, east, d, e, north))


def envi_georeference(header: Header) -> Georeference | None:
    with suppress(ValueError):
        if found := _map(header):
            return found
    log.warning("%s: ignoring a 'map info' that gives no place", header.path)
    return None


def _numbers(header: Header, key: str, counts: range) -> list[float]:
    with suppress(InputError):
        values = header.numbers(key)
        if values is None or len(values) in counts:
            return [] if values is None else values.tolist()
    log.warning("%s: ignoring a '%s' that gives no place", header.path, key)
    return []


def _gcps(header: Header) -> ControlPoints | None:
    if not (values := _numbers(header, "geo points", range(4, 1 << 30, 4))):
        return None
    from rasterio.crs import CRS

    quartets = zip(*(values[first::4] for first in range(4)), strict=True)
    points = tuple((col - 1, row - 1, lon, lat, 0.0) for col, row, lat, lon in quartets)
    return ControlPoints(CRS.from_epsg(4326).to_wkt(), points)


def _rpcs(header: Header) -> Rpcs | None:
    """Read `rpc info`, which may end in the row and the column at which a subset starts."""
    if not (values := _numbers(header, "rpc info", range(RPC_VALUES, RPC_VALUES + 4))):
        return None
    row, col = (*values[RPC_VALUES:], 0, 0)[:2]
    offsets = (values[0] - row, values[1] - col, *values[2:5])
    return Rpcs(offsets, tuple(values[5:10]), tuple(values[10:RPC_VALUES]))


def _pixel_size(header: Header) -> PixelSize | None:
    items, settings = _items(header, "pixel size")
    x, y = (meters(item, settings.get("units", "")) for item in [*items, "", ""][:2])
    return PixelSize(x, y) if x and y else None


def place_in(header: Header) -> dict[str, Any]:
    """Return the fields of a Cube that say where it lies, each None if the header does not."""
    return {
        "georeference": envi_georeference(header) if "map info" in header.entries else None,
        "gcps": _gcps(header),
        "rpcs": _rpcs(header),
        "pixel_size": _pixel_size(header),
    }
