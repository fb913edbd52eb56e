"""The per-pixel results for one scene. They may be far larger than memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.cube import Location

NO_NEURON = 65535
MARKED = 65534  # in place of a neuron: the pixel lies far beyond all training pixels
STRIP_PIXELS = 1 << 20
Where = tuple[int, slice]  # a slice of the volume, and some of its rows


def strips(shape: tuple[int, ...]) -> Iterator[Where]:
    """Cut (depth, rows, cols) into parts that are small enough to compute on."""
    depth, rows, cols = shape
    step = max(1, STRIP_PIXELS // cols)
    for z in range(depth):
        for start in range(0, rows, step):
            yield z, slice(start, min(start + step, rows))


@dataclass(frozen=True)
class SceneMap:
    name: str
    location: Location
    bmu: Array  # (depth, rows, cols) uint16; NO_NEURON where the pixel is invalid; or MARKED
    distance: Array  # (depth, rows, cols) float32; NaN where invalid
    shaded: Array | None  # (depth, rows, cols, 3) uint8: the main palette, with color.shading
    false_color: Array | None  # (depth, rows, cols, 3) float32 in the cube's units, for the report
    false_color_bands: Array  # those three, counted among the used bands
    hits: Array  # each neuron's pixels in this cube, but for spikes and marked ones
    spectra: Array  # (neurons, used bands): their mean in the cube's own units; NaN with no hits

    def picture(self, palette: Palette, where: tuple[int | slice, ...], *, shade: bool) -> Array:
        """Return RGBA of part of the scene. `shade` is for the main palette only."""
        table = np.zeros((NO_NEURON + 1, 4), np.uint8)
        table[: len(palette.rgb), :3], table[: len(palette.rgb), 3] = palette.rgb, 255
        rgba = table.view(np.uint32)[:, 0].take(self.bmu[where])[..., None].view(np.uint8)
        if shade and self.shaded is not None:
            rgba[..., :3] = self.shaded[where]
        if (marked := self.bmu[where] == MARKED).any():
            rgba[marked] = _stripes(self.bmu.shape, where, marked)
        return rgba


def stripe_width(shape: tuple[int, ...]) -> int:
    """Return the width in pixels, so that stripes still show in a picture fitted to a screen."""
    return 2 + max(shape[1:]) // 400


def _stripes(shape: tuple[int, ...], where: tuple[int | slice, ...], marked: Array) -> Array:
    """Return black and white RGBA for the marked pixels. Any plain color could be a neuron's."""
    axes = np.indices(shape, np.int32, sparse=True)
    diagonals = sum(np.broadcast_to(axis, shape)[where][marked] for axis in axes)
    colors = np.array([(0, 0, 0, 255), (255, 255, 255, 255)], np.uint8)
    return colors.take(diagonals // stripe_width(shape) % 2, axis=0)
