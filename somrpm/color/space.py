"""CIELAB (D65) and sRGB, with scikit-image's constants. Its import would take a tenth of a run."""

import math
from functools import cache

import numpy as np

from somrpm._runtime.jit import bare_kernel, kernel_part
from somrpm._typing import Array

WHITE = np.array([[0.95047], [1], [1.08883]])
XYZ_FROM_LINEAR = (
    (0.412453, 0.357580, 0.180423),
    (0.212671, 0.715160, 0.072169),
    (0.019334, 0.119193, 0.950227),
) / WHITE  # as shares of the white point
LINEAR_FROM_XYZ = np.linalg.inv(XYZ_FROM_LINEAR)

# CIELAB is linear in the cube roots of X, Y and Z, with a straight toe below TOE_END.
LAB_FROM_ROOTS = np.array([[0.0, 116, 0], [500, -500, 0], [0, 200, -200]])
LIGHTNESS_OFFSET = 16
TOE_END, TOE_SLOPE, TOE_START = 0.008856, 7.787, 16 / 116
ROOT_OF_TOE_END = TOE_END ** (1 / 3)


def to_linear(srgb: Array) -> Array:
    """Convert sRGB, either uint8 or from 0 to 1."""
    if srgb.dtype == np.uint8:
        return to_linear(np.arange(256) / 255)[srgb]
    return np.where(srgb > 0.04045, ((np.abs(srgb) + 0.055) / 1.055) ** 2.4, srgb / 12.92)


def linear_to_srgb(linear: Array) -> Array:
    linear = linear.clip(0, 1)
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def to_lab(srgb: Array) -> Array:
    """Convert sRGB, either uint8 or from 0 to 1."""
    xyz = to_linear(srgb) @ XYZ_FROM_LINEAR.T
    roots = np.where(xyz > TOE_END, np.cbrt(xyz), TOE_SLOPE * xyz + TOE_START)
    return roots @ LAB_FROM_ROOTS.T - (LIGHTNESS_OFFSET, 0, 0)


def to_srgb(lab: Array) -> Array:
    """Convert colors that lie inside the gamut. Others would be clipped silently."""
    roots = np.add(lab, (LIGHTNESS_OFFSET, 0, 0)) @ np.linalg.inv(LAB_FROM_ROOTS).T
    xyz = np.where(roots > ROOT_OF_TOE_END, roots**3, (roots - TOE_START) / TOE_SLOPE)
    return linear_to_srgb(xyz @ LINEAR_FROM_XYZ.T)


def to_bytes(srgb: Array) -> Array:
    return np.rint(255 * srgb).astype(np.uint8)


CELLS = 4096  # of linear light; each is narrower than the darkest step of sRGB
PROJECTIONS = 12
LONGEST_PROJECTION = 8.0  # deltaE; the gamut's faces are curved, so longer steps go astray
TOLERANCE = 1e-4


def lab_to_bytes(lab: Array) -> Array:
    """Convert (3, n) CIELAB to (n, 3) uint8. A color outside sRGB moves to the nearest inside."""
    rgb = np.empty((lab.shape[1], 3), np.uint8)
    _convert(lab, *_encoding_tables(), rgb)
    return rgb


@cache
def _encoding_tables() -> tuple[Array, Array]:
    """Return the light at which each byte ends, and the byte at the start of each cell."""
    halfway = (np.arange(256) + 0.5) / 255
    ends = to_linear(halfway)
    return ends, np.searchsorted(ends, np.arange(CELLS + 1) / CELLS).astype(np.uint8)


@kernel_part
def _cube(root: float) -> tuple[float, float]:
    """Return the inverse of CIELAB's curve, and its slope."""
    cubic = root > ROOT_OF_TOE_END
    value = root * root * root if cubic else (root - TOE_START) * (1 / TOE_SLOPE)
    return value, 3 * root * root if cubic else 1 / TOE_SLOPE


@bare_kernel
def _convert(lab: Array, ends: Array, cells: Array, rgb: Array) -> None:
    for i in range(len(rgb)):
        lightness, a, b = lab[0, i], lab[1, i], lab[2, i]
        for attempt in range(PROJECTIONS + 1):
            root = (lightness + 16) * (1 / 116)
            (x, slope_x), (y, slope_y) = _cube(root + a * (1 / 500)), _cube(root)
            z, slope_z = _cube(root - b * (1 / 200))
            worst, worst_excess = 0, 0.0
            for c in range(3):
                light = (
                    LINEAR_FROM_XYZ[c, 0] * x
                    + LINEAR_FROM_XYZ[c, 1] * y
                    + LINEAR_FROM_XYZ[c, 2] * z
                )
                inside = light if light > 0 else 0.0
                inside = inside if inside < 1 else 1.0
                if abs(light - inside) > abs(worst_excess):
                    worst, worst_excess = c, light - inside
                byte = cells[np.uint32(inside * CELLS)]
                rgb[i, c] = byte + (inside > ends[byte])
            if abs(worst_excess) < TOLERANCE or attempt == PROJECTIONS:
                break
            # A Newton step towards the nearest color in CIELAB at which that channel fits.
            slope_x *= LINEAR_FROM_XYZ[worst, 0]
            slope_y *= LINEAR_FROM_XYZ[worst, 1]
            slope_z *= LINEAR_FROM_XYZ[worst, 2]
            dl, da, db = (slope_x + slope_y + slope_z) / 116, slope_x / 500, -slope_z / 200
            slope = math.sqrt(dl * dl + da * da + db * db)
            step = max(-LONGEST_PROJECTION, min(worst_excess / slope, LONGEST_PROJECTION)) / slope
            lightness, a, b = lightness - step * dl, a - step * da, b - step * db
