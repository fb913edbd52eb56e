"""CIELAB (D65) and sRGB, through scikit-image."""

import numpy as np
from skimage import color

from somrpm_cli.arrays import Array


def to_lab(srgb: Array) -> Array:
    """Convert sRGB, either uint8 or from 0 to 1."""
    return color.rgb2lab(srgb)


def to_srgb(lab: Array) -> Array:
    """Convert colours that lie inside the gamut; scikit-image would clip others silently."""
    return color.lab2rgb(lab)


def to_bytes(srgb: Array) -> Array:
    return np.rint(255 * srgb).astype(np.uint8)
