"""Where a scene lies and how large its pixels are, for a page's coordinates and scale bar."""

from typing import Any

import numpy as np

from somrpm.cube import Georeference, Location, PixelSize
from somrpm.io.ground import MOST_DISTORTION
from somrpm.io.regrid import applied


def _size_on_ground(place: Georeference, crs: Any, rows: int, cols: int) -> PixelSize | None:
    """Measure the middle pixel. Degrees are no lengths, and a map's own meters may be far off."""
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    middle = np.array([cols, rows]) / 2
    points = applied(place.transform, middle + np.array([(0, 0), (1, 0), (0, 1)]))
    factor = crs.axis_info[0].unit_conversion_factor
    on_map = np.linalg.norm(points[1:] - points[0], axis=1) * factor
    if crs.geodetic_crs is None:
        return None if crs.axis_info[0].unit_name == "unknown" else PixelSize(*on_map.tolist())
    try:
        angles = Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform(*points.T)
    except ProjError:  # a few projections have no inverse
        return None
    lon, lat = np.degrees(angles) * crs.geodetic_crs.axis_info[0].unit_conversion_factor
    true = crs.get_geod().inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    if not crs.is_geographic and np.allclose(true, on_map, MOST_DISTORTION, 0):
        true = on_map
    return PixelSize(*true.tolist()) if (true > 0).all() else None


def place_data(location: Location, rows: int, cols: int) -> dict[str, Any]:
    """Sizes are in meters. The transform counts from the first pixel's outer corner."""
    place, size, crs = location.georeference, location.pixel_size, None
    if place and place.crs:
        from pyproj import CRS

        crs = CRS.from_wkt(place.crs).to_2d()
        size = _size_on_ground(place, crs, rows, cols)
    return {
        "pixelSize": size and [size.x, size.y],
        "sliceSpacing": location.pixel_size and location.pixel_size.z,
        "transform": place and place.transform[:6],
        "crs": crs and crs.name,
        "unit": crs and crs.axis_info[0].unit_name,
        "geographic": bool(crs and crs.is_geographic),
    }
