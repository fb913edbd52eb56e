"""A raster that is still to be written, as every format's writer sees it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.cube import Location

log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 24


def printable(name: str) -> str:
    """Blank out line ends, control codes and broken Unicode, which no header can hold."""
    return "".join(letter if letter.isprintable() else " " for letter in name)


@dataclass(frozen=True)
class Raster:
    read: Callable[[int, int, int], Array]
    depth: int
    rows: int
    cols: int
    channels: int
    dtype: np.dtype[Any]  # little-endian
    location: Location
    nodata: float | None
    rgba: bool
    colormap: Array | None
    class_names: Sequence[str] | None
    band_names: Sequence[str] | None

    def warn(self, loss: str) -> None:
        """Say what a format cannot hold of the location, once for all rasters of a scene."""
        if loss not in self.location.warned:
            self.location.warned.add(loss)
            log.warning(loss)

    @property
    def line_bytes(self) -> int:
        return self.cols * self.channels * self.dtype.itemsize

    @property
    def block_rows(self) -> int:
        return min(self.rows, max(1, BLOCK_BYTES // self.line_bytes))

    def blocks(self, z: int, rows: int) -> Iterator[Array]:
        """Yield one slice from the top, as arrays of (rows, cols, channels)."""
        for start in range(0, self.rows, rows):
            block = np.asarray(self.read(z, start, min(start + rows, self.rows)), self.dtype)
            yield block.reshape(-1, self.cols, self.channels)


ENVI_SUFFIXES = (".img", ".dat", ".raw", ".bsq", ".bil", ".bip")
TIFF_SUFFIXES = (".tif", ".tiff")


RASTER_SUFFIXES = {"geotiff": ".tif", "envi": ".img"}
