"""Many small pictures on one sheet, each above its caption."""

import io
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from somrpm_cli.arrays import Array

SIDES = (120, 320)  # of a tile: the least and the most
TILE_PIXELS = 8_000_000  # all tiles together
USUAL_COLUMNS = range(2, 9)
GAP, LINE, FONT_SIZE = 12, 18, 13
CAPTION_LETTERS = 60


def tile_side(count: int) -> int:
    return min(max(math.isqrt(TILE_PIXELS // count), SIDES[0]), SIDES[1])


def thumbnail(read: Callable[[slice, slice], Array], shape: tuple[int, int], side: int) -> Array:
    """Scale RGBA to that longer side by picking pixels: a mean would be no neuron's colour."""
    step = max(1, max(shape) // (2 * side))
    picture = Image.fromarray(read(slice(None, None, step), slice(None, None, step)))
    rows, cols = (max(1, round(length * side / max(shape))) for length in shape)
    return np.asarray(picture.resize((cols, rows), Image.Resampling.NEAREST))


def contact_sheet(
    tiles: Sequence[Array | None], captions: Sequence[Sequence[str]], across: int
) -> bytes:
    """Return a PNG with `across` tiles in a row, if that makes a sheet that one can read."""
    if across not in USUAL_COLUMNS or len(tiles) > USUAL_COLUMNS.stop * across:
        across = math.ceil(math.sqrt(len(tiles)) / across) * across if across < 9 else 8
    font = ImageFont.load_default(FONT_SIZE)
    texts = [[_shortened(line) for line in caption] for caption in captions]
    tall, wide = np.max([tile.shape[:2] for tile in tiles if tile is not None], axis=0).tolist()
    longest = max(math.ceil(font.getlength(line)) for text in texts for line in text)
    width, height = max(wide, longest) + GAP, tall + LINE * len(texts[0]) + 2 * GAP
    size = GAP + across * width, GAP + math.ceil(len(tiles) / across) * height
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    for index, (tile, text) in enumerate(zip(tiles, texts, strict=True)):
        left, top = GAP + index % across * width, GAP + index // across * height
        if tile is not None:
            picture = Image.fromarray(tile)
            sheet.paste(picture, (left, top), picture)
        for number, line in enumerate(text):
            pen.text((left, top + tall + 4 + LINE * number), line, "black", font)
    data = io.BytesIO()
    sheet.save(data, "png", compress_level=2)
    return data.getvalue()


def _shortened(line: str) -> str:
    """Keep both ends: a path differs from the next in its last part."""
    line = "".join(letter if letter.isprintable() else " " for letter in line)
    half = CAPTION_LETTERS // 2
    return line if len(line) <= CAPTION_LETTERS else f"{line[:half]}...{line[-half:]}"
