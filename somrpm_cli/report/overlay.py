"""A region in its own colours on a dark grey scene, with what was drawn outlined in white."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.color.palette import Palette
from somrpm_cli.scene_map import NO_NEURON

GREY_BY_LIGHTNESS = 0.9  # L* of 100 becomes 90 of 255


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
        margins = (int(start == 0), int(stop == self.shape[0])), (1, 1)
        drawn = np.pad(self._drawn[max(start - 1, 0) : stop + 1], margins)
        beside = drawn[:-2, 1:-1] | drawn[2:, 1:-1] | drawn[1:-1, :-2] | drawn[1:-1, 2:]
        colours[beside & ~drawn[1:-1, 1:-1]] = 0xFFFFFFFF
        return np.ascontiguousarray(colours)[..., None].view(np.uint8)
