"""The palettes that read a neuron's colour off its point on the ring."""

import numpy as np

from somrpm_cli.color.palette import Palette
from somrpm_cli.color.space import to_bytes, to_lab, to_srgb
from somrpm_cli.rpm.layout import Layout
from somrpm_cli.rpm.ring import ring_points

# Placed, tilted and sized so that the whole ring just fits inside sRGB.
RING_CENTRE = np.array([57.6, 13.9, 5.7])
RING_AXES = 103 * np.array([[-0.3616, 0.9323, 0], [0, 0, 1], [0.9323, 0.3616, 0]])  # x, y, z


def torus_palette(layout: Layout) -> Palette:
    lab = RING_CENTRE + ring_points(layout.places) @ RING_AXES
    return Palette("torus", layout.rigidity, to_bytes(to_srgb(lab)), lab)


def rgb_palette(layout: Layout) -> Palette:
    srgb = ring_points(layout.places) + 0.5
    return Palette("rgb", layout.rigidity, to_bytes(srgb), to_lab(srgb))
