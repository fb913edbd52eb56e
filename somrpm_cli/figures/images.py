"""Pictures made with Pillow: the font of `chart.py`, a region's overlay, and thumbnails."""

import io
import math
from functools import cache
from importlib.metadata import distribution

import numpy as np
from PIL import Image, ImageFont

from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.scene_map import NO_NEURON, SceneMap

FONT = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"  # Pillow's own has no Greek or subscripts


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(FONT)), size)


def one_line(text: str, letters: int) -> str:
    """Keep both ends of a long text: a path differs from the next in its last part."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    half = (letters - 1) // 2
    return text if len(text) <= letters else f"{text[:half]}…{text[-half:]}"


def png_bytes(image: Image.Image) -> bytes:
    data = io.BytesIO()
    image.save(data, "png", compress_level=1)
    return data.getvalue()


GRAY_BY_LIGHTNESS = 0.9  # L* of 100 becomes 90 of 255
PIXELS_PER_OUTLINE = 600  # so that it still shows when a large picture is fitted to a screen


class Overlay:
    """A region on its dimmed scene. The three planes of its slice may be larger than memory."""

    def __init__(self, palette: Palette, bmu: Array, selected: Array, drawn: Array) -> None:
        self.shape: tuple[int, int] = bmu.shape
        self._bmu, self._selected, self._drawn = bmu, selected, drawn
        table = np.zeros((2, NO_NEURON + 1, 4), np.uint8)
        rest, region = table[:, : len(palette.rgb)]
        rest[:], region[:] = 255, 255
        rest[:, :3], region[:, :3] = palette.lab[:, :1].clip(0) * GRAY_BY_LIGHTNESS, palette.rgb
        self._colors = table.view(np.uint32)[..., 0]

    def rows(self, start: int, stop: int) -> Array:
        """Return RGBA. The outline runs just outside the drawn pixels, so it hides none of them."""
        colors = self._colors[self._selected[start:stop].view(np.uint8), self._bmu[start:stop]]
        width = 1 + max(self.shape) // PIXELS_PER_OUTLINE
        margins = (max(width - start, 0), max(stop + width - self.shape[0], 0)), (width, width)
        drawn = np.pad(self._drawn[max(start - width, 0) : stop + width], margins)
        inner, near = slice(width, -width), np.zeros(colors.shape, bool)
        for shift in range(2 * width + 1):
            near |= drawn[shift:, inner][: len(near)] | drawn[inner, shift:][:, : self.shape[1]]
        colors[near & ~drawn[inner, inner]] = 0xFFFFFFFF
        return np.ascontiguousarray(colors)[..., None].view(np.uint8)


SIDES = (120, 320)  # of a tile: the least and the most
TILE_PIXELS = 8_000_000  # all tiles together


def tile_side(count: int) -> int:
    return min(max(math.isqrt(TILE_PIXELS // count), SIDES[0]), SIDES[1])


def thumbnail(scene: SceneMap, palette: Palette, side: int) -> Array:
    """Shrink the main view by picking pixels, since a mean would be no neuron's color."""
    step = max(1, max(scene.bmu.shape[1:]) // (2 * side))
    picture = Image.fromarray(scene.main_view(palette, shade=True, step=step).whole())
    shape = picture.height, picture.width
    rows, cols = (max(1, round(length * side / max(shape))) for length in shape)
    return np.asarray(picture.resize((cols, rows), Image.Resampling.NEAREST))
