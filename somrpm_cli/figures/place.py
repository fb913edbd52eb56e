"""Where a scene lies and how large its pixels are, for coordinates and scale bars."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from somrpm.cube import Georeference, Location

if TYPE_CHECKING:
    from rasterio.crs import CRS


class Spacing(NamedTuple):
    """A pixel's width, in "m", "map units" or "pixels", and its height over its width."""

    across: float = 1.0
    unit: str = "pixels"
    aspect: float = 1.0


def pixel_spacing(location: Location | None, shape: tuple[int, ...]) -> Spacing:
    """Return the spacing at the middle of an image of (rows, cols, ...)."""
    if location and location.georeference:
        return _map_spacing(location.georeference, shape[0] / 2, shape[1] / 2)
    if location and (size := location.pixel_size):
        return Spacing(size.x, "m", size.y / size.x)
    return Spacing()


def on_globe_of(crs: CRS, projection: str) -> CRS:
    """Return another system on the same ellipsoid, which need not be the Earth's."""
    terms = crs.to_dict()
    globe = {key: terms[key] for key in ("datum", "ellps", "R", "a", "b", "rf") if key in terms}
    return crs.from_dict(proj=projection, **globe)


def _map_spacing(georeference: Georeference, row: float, col: float) -> Spacing:
    from rasterio.crs import CRS
    from rasterio.warp import transform

    a, b, c, d, e, f = georeference.transform
    across, down = math.hypot(a, d), math.hypot(b, e)
    crs = CRS.from_wkt(georeference.crs) if georeference.crs else CRS()
    x, y, terms = a * col + b * row + c, d * col + e * row + f, crs.to_dict()
    # Degrees, and the meters of these two projections, shrink on the ground towards the poles.
    if (crs.is_geographic and abs(y) + down < 90) or terms.get("proj") in ("merc", "eqc"):
        corners = [x, x + a, x + b], [y, y + d, y + e], [0.0] * 3
        middle, right, below = zip(
            *transform(crs, on_globe_of(crs, "geocent"), *corners), strict=True
        )
        across, down = math.dist(middle, right), math.dist(middle, below)
        return Spacing(across, "m", down / across)
    if crs.is_projected:
        return Spacing(across * crs.linear_units_factor[1], "m", down / across)
    return Spacing(across, "map units", down / across)


def place_data(location: Location, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return a scene's place, for a page.

    Sizes are in meters. The transform counts from the first pixel's outer corner.
    """
    place, (across, unit, aspect) = location.georeference, pixel_spacing(location, shape)
    data: dict[str, Any] = {
        "pixelSize": [across, across * aspect] if unit == "m" and 0 < across < math.inf else None,
        "sliceSpacing": location.pixel_size and location.pixel_size.z,
        "transform": place and place.transform,
        "crs": None,
        "unit": None,
        "geographic": False,
    }
    if place and place.crs:
        from rasterio.crs import CRS

        crs = CRS.from_wkt(place.crs)
        data |= {
            "crs": place.crs_name,
            "unit": crs.units_factor[0],
            "geographic": crs.is_geographic,
        }
    return data
