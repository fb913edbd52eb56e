"""A region in its own colours on a dark grey scene, with what was drawn outlined in white."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.color.palette import Palette
from somrpm_cli.scene_map import NO_NEURON

GREY_BY_LIGHTNESS = 0.9  # L* of 100 becomes 90 of 255
PIXELS_PER_OUTLINE = 600  # so that it still shows when a large picture is fitted to a screen


class Overlay:
    """Of one slice. The three planes are (rows, cols), and may be larger than memory."""

    def __init__(self, palette: Palette, bmu: Array, selected: Array, drawn: Array) -> None:
        self.shape: tuple[int, int] = bmu.shape
        self._bmu, self._selected, self._drawn = bmu, selected, drawn
        table = np.zeros((2, NO_NEURON + 1, 4), np.uint8)
        rest, region = table[:, : len(palette.rgb)]
        rest[:], region[:] = 255, 255
        rest[:, :3], region[:, :3] = palette.lab[:, :1].clip(0) * GREY_BY_LIGHTNESS, palette.rgb
        self._colours = table.view(np.uint32)[..., 0]

    def rows(self, start: int, stop: int) -> Array:
        """Return RGBA. The outline runs just outside the drawn pixels, so it hides none of them."""
        colours = self._colours[self._selected[start:stop].view(np.uint8), self._bmu[start:stop]]
        width = 1 + max(self.shape) // PIXELS_PER_OUTLINE
        margins = (max(width - start, 0), max(stop + width - self.shape[0], 0)), (width, width)
        drawn = np.pad(self._drawn[max(start - width, 0) : stop + width], margins)
        inner, near = slice(width, -width), np.zeros(colours.shape, bool)
        for shift in range(2 * width + 1):
            near |= drawn[shift:, inner][: len(near)] | drawn[inner, shift:][:, : self.shape[1]]
        colours[near & ~drawn[inner, inner]] = 0xFFFFFFFF
        return np.ascontiguousarray(colours)[..., None].view(np.uint8)
