"""What places a picture on the ground: coordinates along its edges, and an arrow to the north.

Pixels are never resampled, so a rotated grid stays as it is and its coordinate lines slant.
"""

import math
from dataclasses import replace

# It sets matplotlib up, so it comes first.
from somrpm_cli.figures import plotting  # isort: split

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.transform import Affine
from rasterio.warp import transform

from somrpm._typing import Array
from somrpm.cube import Georeference, Location
from somrpm_cli.figures.place import on_globe_of, pixel_spacing

MOST_MISFIT = 0.01  # of the picture's longer side, between control points and a plain grid
MOST_TURN = 15  # degrees: near a pole, north differs by more between the corners
UNIT_SYMBOLS = {"metre": "m", "meter": "m", "foot": "ft", "US survey foot": "US ft"}


def with_grid(location: Location, shape: tuple[int, ...]) -> Location:
    """Give control points a grid, if they lie on one as far as a figure can show."""
    if location.georeference or not location.gcps or len(location.gcps.points) < 4:
        return location
    points = np.array(location.gcps.points)
    ground = np.column_stack([points[:, 2:4] - points[0, 2:4], np.ones(len(points))])
    fit, _, rank, _ = np.linalg.lstsq(ground, points[:, :2])
    to_pixels = Affine(*fit.T.ravel()) @ Affine.translation(*-points[0, 2:4])
    misfit = np.abs(ground @ fit - points[:, :2]).max()
    if rank < 3 or to_pixels.is_degenerate or misfit > MOST_MISFIT * max(shape):
        return location
    return replace(location, georeference=Georeference(location.gcps.crs, (~to_pixels)[:6]))


def _compass(place: Georeference, col: float, row: float) -> Array | None:
    """Return the (col, row) steps that lead east, and true north."""
    if not place.crs:
        return None
    crs, grid = CRS.from_wkt(place.crs), Affine(*place.transform)
    x, y = zip(*(grid @ at for at in ((col, row), (col + 1, row), (col, row + 1))), strict=True)
    try:
        if not crs.is_geographic:
            x, y = transform(crs, on_globe_of(crs, "longlat"), x, y)
            x = np.unwrap(x, period=360)
        steps = np.linalg.inv([np.subtract(x[1:], x[0]), np.subtract(y[1:], y[0])]).T
    except CPLE_BaseError, np.linalg.LinAlgError:
        return None
    return steps if np.isfinite(steps).all() else None


def unmirrored(location: Location, shape: tuple[int, ...]) -> tuple[Location, int | None]:
    """A grid whose rows run north would show as a mirror image. Return the axis to reverse."""
    (rows, cols), place = shape[:2], location.georeference
    compass = _compass(place, cols / 2, rows / 2) if place else None
    if place is None or compass is None or np.linalg.det(compass) < 0:
        return location, None
    axis = 0 if compass[1, 1] > 0 else 1
    mirror = (Affine(1, 0, 0, 0, -1, rows), Affine(-1, 0, cols, 0, 1, 0))[axis]
    grid = (Affine(*place.transform) @ mirror)[:6]
    return replace(location, georeference=Georeference(place.crs, grid)), axis


def north_angle(location: Location, shape: tuple[int, ...]) -> float | None:
    """Return true north on the page, in degrees clockwise from up, if there is one direction."""
    (rows, cols), place, angles = shape[:2], location.georeference, []
    aspect = pixel_spacing(location, shape).aspect
    for at in ((cols / 2, rows / 2), (0, 0), (cols, 0), (0, rows), (cols, rows)):
        if place and (compass := _compass(place, *at)) is not None:
            angles.append(math.degrees(math.atan2(compass[1, 0], -compass[1, 1] * aspect)))
    if not angles or any(abs((each - angles[0] + 180) % 360 - 180) > MOST_TURN for each in angles):
        return None
    return angles[0]


def north_arrow(axes: Axes, angle: float) -> None:
    """Fill a small square with the arrow. Its letter stands beside it."""
    sin, cos = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    outline = np.array([(0, 1), (0.42, -0.9), (0, -0.45), (-0.42, -0.9)])
    axes.fill(*(outline @ [(cos, -sin), (sin, cos)]).T, color="black", linewidth=0, gid="north")
    axes.text(-1.15, 0, "N", ha="right", va="center", fontweight="bold")
    axes.set(xlim=(-1, 1), ylim=(-1, 1))
    axes.set_axis_off()


def coordinates(axes: Axes, place: Georeference, shape: tuple[int, ...], width_mm: float) -> None:
    """Mark where round coordinates cross the bottom and the left edge of (rows, cols)."""
    (rows, cols), grid = shape[:2], Affine(*place.transform)
    crs = CRS.from_wkt(place.crs) if place.crs else CRS()
    degrees = crs.is_geographic and crs.units_factor[0] == "degree"
    corner, *ends = np.array([grid @ at for at in ((0, rows), (cols, rows), (0, 0))])
    along_bottom = int(abs(grid.d * grid.b) > abs(grid.a * grid.e))  # 1 if y changes more there
    height_mm = width_mm * rows / cols * float(axes.get_aspect())
    edges = (
        (axes.xaxis, along_bottom, (0, cols), width_mm),
        (axes.yaxis, 1 - along_bottom, (rows, 0), height_mm),
    )
    for (axis, which, (first, last), length), end in zip(edges, ends, strict=True):
        start, stop = corner[which], end[which]
        values, labels = _round_values(start, stop, length, ("EW", "NS")[which] * degrees)
        axis.set_ticks(first + (values - start) / (stop - start) * (last - first), labels)
        axis.set_label_text(_title(crs, which, degrees))
        if abs(grid.b) + abs(grid.d) > 1e-6 * (abs(grid.a) + abs(grid.e)):
            for value in values:
                on_line = np.array([corner, corner + np.abs(end - corner).max()])
                on_line[:, which] = value
                points = (~grid @ tuple(point) for point in on_line)
                axes.axline(*points, color="#bbbbbb", linewidth=0.3)
    axes.set(xlim=(0, cols), ylim=(rows, 0))
    for label in axes.get_yticklabels():
        label.set(rotation=90, verticalalignment="center")


def _title(crs: CRS, which: int, degrees: bool) -> str:
    if degrees:
        return ("longitude", "latitude")[which]
    if not crs.is_projected:
        return f"{'xy'[which]} (map units)"
    unit = UNIT_SYMBOLS.get(crs.linear_units, crs.linear_units)
    return f"{('easting', 'northing')[which]} ({unit})"


def _round_values(start: float, stop: float, mm: float, sides: str) -> tuple[Array, list[str]]:
    """Return as many as have room for their labels. `sides` are the letters for degrees."""
    low, high = sorted((start, stop))
    for most in range(8, 0, -1):
        ticks = MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(low, high)
        step = ticks[1] - ticks[0]
        digits = max(0, -math.floor(math.log10(step) + 1e-6))
        values = np.array([value for value in ticks if low <= value <= high])
        labels = [_label(value, digits, sides) for value in values]
        room = max(map(plotting.text_width, labels), default=0) * (high - low) / mm
        if 1.35 * room < step:
            break
    inside = (values > low + 0.45 * room) & (values < high - 0.45 * room)
    kept = np.flatnonzero(inside | (not inside.any()))
    return values[kept], [labels[at] for at in kept]


def _label(value: float, digits: int, sides: str) -> str:
    if not sides:
        return f"{value:z.{digits}f}".replace("-", "\N{MINUS SIGN}")
    value = round((value + 180) % 360 - 180, digits)
    return f"{abs(value):.{digits}f}°{sides[int(value < 0)] if value % 180 else ''}"
