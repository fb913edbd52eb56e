"""Masks from rasters, quality layers and shapes, each as a plane on a cube's grid."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array
from somrpm.cube import Cube
from somrpm.errors import ConfigError, InputError
from somrpm.io.rasterize import burn
from somrpm.io.readers import open_plane
from somrpm.io.readers.lazy_cube import make_cube
from somrpm.io.readers.shapes import Shapes, holds_shapes, read_shapes
from somrpm.io.readers.sources import in_memory
from somrpm.io.regrid import known_values, on_grid

log = logging.getLogger(__name__)

Use = Literal["keep", "drop", "draw"]

UNCOVERED = {"keep": "left out", "drop": "used", "draw": "not drawn"}
# The no-data values of quality layers, by how their names end. The files need not declare them.
QUALITY_NODATA = {r"SCL(_\d\dm)?": 0, "QA_PIXEL": 1}


def read_mask(
    path: Path, use: Use, values: Sequence[int] = (), bits: Sequence[int] = ()
) -> Cube | Shapes:
    """Open a mask's file. With `values` or `bits`, it is a quality layer."""
    if holds_shapes(path):
        if values or bits:
            raise ConfigError(
                f"{path} holds shapes, so input.{use}_values and input.{use}_bits do not apply. "
                "Remove them."
            )
        return read_shapes(path)
    plane = open_plane(path)
    if values or bits:
        return _flags(plane, use, values, bits)
    if use != "draw" and _usual_nodata(path) is not None:
        log.warning(
            "%s is named as a quality layer, but every value other than 0 counts alike. Set "
            "input.%s_values or input.%s_bits", path, use, use,
        )  # fmt: skip
    return plane


def placed_mask(
    mask: Cube | Shapes, use: Use, cube: Cube, bin: int, scratch: Scratch, quality: bool = False
) -> Cube:
    """Return a plane that is not 0 where the mask marks the cube."""
    if isinstance(mask, Cube):
        if quality and use == "drop":  # a pixel of unknown quality is not clear
            return on_grid(mask, cube, bin, scratch, "left out", outside=1)
        return on_grid(mask, cube, bin, scratch, UNCOVERED[use])
    if use == "drop" and not len(mask.geometries):  # a scene without a cloud
        blank = in_memory(np.broadcast_to(np.uint8(0), (cube.rows, cube.cols)))
        return make_cube(mask.path, "shapes", blank, "yx", files=mask.files)
    return burn(mask, cube.location(), cube.rows, cube.cols, scratch, warn_outside=use == "draw")


def _usual_nodata(path: Path) -> int | None:
    for ending, value in QUALITY_NODATA.items():
        if re.search(rf"(^|[_.-]){ending}$", path.stem, re.IGNORECASE):
            return value
    return None


def _flags(layer: Cube, use: Use, values: Sequence[int], bits: Sequence[int]) -> Cube:
    """Mark the pixels that have one of these values or bits. No data is dropped, and never kept."""
    width = 8 * layer.dtype.itemsize
    if bits and max(bits) >= width:
        raise ConfigError(
            f"input.{use}_bits names bit {max(bits)}, but those of {layer.path} run from 0 to "
            f"{width - 1}. Give the bits' numbers, not their values."
        )
    nodata = _usual_nodata(layer.path) if layer.nodata is None else layer.nodata
    layer = replace(layer, nodata=None if nodata in values else nodata)
    pattern = sum(1 << bit for bit in set(bits))

    def read(start: int, stop: int) -> Array:
        stored, known = known_values(layer, start, stop)
        stored = np.where(known, stored, 0)
        if stored.dtype.kind == "f" and (stored != np.rint(stored)).any():
            raise InputError(
                f"{layer.path} has fractions, so it is no quality layer. Give the original, or "
                "resample it only by nearest neighbour."
            )
        marked = np.isin(stored, values)
        if pattern:
            marked |= (stored.astype(np.int64) & pattern) != 0
        return np.where(known, marked, use == "drop").view(np.uint8)[..., None]

    return replace(layer, read=read, dtype=np.dtype(np.uint8), nodata=None, read_mask=None)


def mask_values(plane: Cube, cube: Cube, bin: int, z: int, rows: slice) -> Array:
    """Read a plane behind some rows of the picture, in the cube's own pixels.

    It may lie on the binned grid, and one plane serves every slice. No data becomes 0.
    """
    step = bin if (plane.rows, plane.cols) == (cube.rows, cube.cols) else 1
    first = z * plane.rows if plane.depth > 1 else 0
    start, stop = first + rows.start * step, first + min(rows.stop * step, plane.rows)
    stored, known = known_values(plane, start, stop)
    values = np.where(known, stored, 0)
    if step < bin:
        values = values.repeat(bin, axis=0).repeat(bin, axis=1)
    return values[: cube.rows - rows.start * bin, : cube.cols]
