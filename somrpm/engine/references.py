"""Dark and white captures: whether one fits a cube, and its values at the cube's lines."""

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import BandsConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.errors import InputError
from somrpm.preprocessing.matching import comparable, nearest_bands


def _known(cube: Cube, start: int, stop: int) -> Array:
    """Read lines as stored, in float64, with NaN where the file has no data."""
    stored = cube.read(start, stop)
    values = stored.astype(float)
    if cube.nodata:
        values[stored == cube.nodata] = np.nan
    if cube.read_mask is not None:
        values[~cube.read_mask(start, stop)] = np.nan
    return values


def _physical(cube: Cube, start: int, stop: int) -> Array:
    values = _known(cube, start, stop) * (1 if cube.gain is None else cube.gain)
    return values if cube.offset is None else values + cube.offset


def frame_lines(capture: Cube | None, start: int, stop: int) -> Array | None:
    """Read a full frame at these lines of the cube. One frame may serve every slice."""
    if capture is None:
        return None
    return _physical(capture, start % capture.lines, (stop - 1) % capture.lines + 1)


def mean_line(capture: Cube | None, cube: Cube) -> Array | None:
    """Return the mean scan line of a capture that is not a full frame, or one a slice."""
    frames = ((cube.lines, cube.cols), (cube.rows, cube.cols))
    if capture is None or (capture.lines, capture.cols) in frames:
        return None
    sums, counts = np.zeros((2, capture.cols, capture.bands))
    for line in range(capture.lines):
        values = _physical(capture, line, line + 1)[0]
        sums += np.where(np.isfinite(values), values, 0)
        counts += np.isfinite(values)
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)[None]


def check_capture(capture: Cube, cube: Cube) -> None:
    if capture.bands != cube.bands or capture.cols not in (1, cube.cols):
        raise InputError(
            f"the reference {capture.path} has {capture.cols} columns and {capture.bands} bands, "
            f"but {cube.path} has {cube.cols} and {cube.bands}. Give a full frame, scan lines as "
            "wide as the cube, or one spectrum, all with the cube's bands."
        )
    if not same_axis(cube.axis, capture.axis, BandsConfig()):
        raise InputError(
            f"the bands of the reference {capture.path} lie elsewhere on the spectral axis than "
            f"those of {cube.path}. Capture both with the same settings."
        )


def same_axis(first: SpectralAxis | None, second: SpectralAxis | None, config: BandsConfig) -> bool:
    """Tell whether two axes agree band by band. An unknown axis agrees with any."""
    if first is None or second is None:
        return True
    if comparable(first, second) is None:
        return False
    return np.array_equal(nearest_bands(first, second, config), np.arange(len(second.values)))
