"""How many pixels, and how much ground, each class of a class raster covers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from somrpm._typing import Array
from somrpm.cube import Location
from somrpm.io.ground import AREA, PixelAreas
from somrpm.scene_map import strips

VOLUME = "volume_m3"


@dataclass(frozen=True)
class ClassAreas:
    """Each array is indexed by the raster's value, and is NaN where the size is unknown."""

    pixels: Array
    area: Array  # square meters; in a volume, the sum over its slices
    volume: Array | None  # cubic meters; None unless there are several slices

    def columns(self, value: int) -> dict[str, float]:
        """Return one class's `area_m2` and, in a volume, its `volume_m3`."""
        sizes = {AREA: self.area, VOLUME: self.volume}
        return {name: float(f"{by[value]:.12g}") for name, by in sizes.items() if by is not None}


def class_areas(
    read: Callable[[int, int, int], Array], shape: tuple[int, ...], location: Location, count: int
) -> ClassAreas:
    """Measure a raster of (depth, rows, cols) whose values run from 0 to `count` - 1.

    `read(z, row_start, row_stop)` gives (rows, cols), as it does for `write_raster`.
    """
    pixels, area = np.zeros(count, np.int64), np.zeros(count)
    pixel_areas = PixelAreas(location, shape)
    for z, rows in strips(shape):
        values = read(z, rows.start, rows.stop).reshape(-1, shape[2])
        pixels += np.bincount(values.ravel(), minlength=count)
        area += pixel_areas.totals(values, rows.start, count)
    thickness = (location.pixel_size and location.pixel_size.z) or np.nan
    return ClassAreas(pixels, area, area * thickness if shape[0] > 1 else None)
