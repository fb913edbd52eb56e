"""CIELAB (D65) and sRGB. scikit-image converts; kernels take their constants from it."""

import numpy as np
from skimage import color

from somrpm_cli.arrays import Array

# CIELAB is linear in the cube roots of X, Y and Z, with a straight toe below TOE_END.
XYZ_FROM_LINEAR = np.ascontiguousarray(
    (color.rgb2xyz(np.eye(3)) / color.lab2xyz(np.array([100.0, 0, 0]))).T
)  # as shares of the white point
LINEAR_FROM_XYZ = np.linalg.inv(XYZ_FROM_LINEAR)
TOE_END, TOE_SLOPE, TOE_START = 0.008856, 7.787, 16 / 116


def to_lab(srgb: Array) -> Array:
    """Convert sRGB, either uint8 or from 0 to 1."""
    return color.rgb2lab(srgb)


def to_srgb(lab: Array) -> Array:
    """Convert colours that lie inside the gamut; scikit-image would clip others silently."""
    return color.lab2rgb(lab)


def linear_to_srgb(linear: Array) -> Array:
    return color.xyz2rgb(linear @ color.rgb2xyz(np.eye(3)))


def to_bytes(srgb: Array) -> Array:
    return np.rint(255 * srgb).astype(np.uint8)


def to_linear(srgb: Array) -> Array:
    return color.rgb2xyz(srgb) @ np.linalg.inv(color.rgb2xyz(np.eye(3)))
