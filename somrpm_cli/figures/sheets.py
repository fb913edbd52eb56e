"""Sheets for the screen: those of `sweep` and `reduce`, and the map of `classify`.

Sizes are in dots, so that a picture's pixels reach the sheet as they are. They hold only pictures
and lines of text, for which importing matplotlib would add a fifth to a small `reduce`.
"""

import math
import textwrap
from collections.abc import Sequence
from itertools import batched

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from somrpm._typing import Array
from somrpm.reduction.classifier import PixelClass, color_table
from somrpm.scene_map import MainView
from somrpm_cli.figures.images import font, one_line, png_bytes

FONT_SIZE, GAP, LINE, LETTERS = 14, 14, 20, 60
MOST_COLUMNS, MOST_ROWS = 8, 9  # of a contact sheet; beyond those rows, several stand side by side
MAP_SIDES = 720, 1600  # a small scene is enlarged to about the one, a large thinned to the other
LEGEND_ROWS, LEGEND_LETTERS, SWATCH = 32, 44, 12
PANEL_COLUMNS, MOST_PANELS, PANEL_SIDE = 5, 30, 300
NO_DATA = (190, 215, 255)

Text = tuple[int, int, str]  # left, top, and a line
Picture = tuple[int, int, Array]  # left, top, and RGB or RGBA


def _width(text: str) -> int:
    return math.ceil(font(FONT_SIZE).getlength(text))


def _png(texts: Sequence[Text], pictures: Sequence[Picture]) -> bytes:
    """Draw these on a sheet that just holds them."""
    ends = [(x + _width(text), y + LINE) for x, y, text in texts]
    ends += [(x + pixels.shape[1], y + len(pixels)) for x, y, pixels in pictures]
    sheet = Image.new("RGB", (np.max(ends, axis=0) + GAP).tolist(), "white")
    pen = ImageDraw.Draw(sheet)
    for x, y, text in texts:
        pen.text((x, y + 0.75 * LINE), text, "black", font(FONT_SIZE), "ls")
    for x, y, pixels in pictures:
        picture = Image.fromarray(pixels).convert("RGBA")
        sheet.paste(picture, (x, y), picture)
    return png_bytes(sheet)


def contact_sheet(
    tiles: Sequence[Array | None], captions: Sequence[Sequence[str]], across: int
) -> bytes:
    """Return a PNG with `across` tiles in a row, if that makes a sheet that one can read."""
    if across > MOST_COLUMNS:
        across = MOST_COLUMNS
    elif across == 1 or len(tiles) > MOST_ROWS * across:
        across *= math.ceil(math.sqrt(len(tiles)) / across)
    captions = [[one_line(line, LETTERS) for line in caption] for caption in captions]
    tall, wide = np.max([tile.shape[:2] for tile in tiles if tile is not None], axis=0).tolist()
    texts: list[Text] = []
    pictures: list[Picture] = []
    width = max(wide, *(_width(line) for caption in captions for line in caption)) + GAP
    height = tall + LINE * len(captions[0]) + GAP
    for index, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        left, top = GAP + index % across * width, GAP + index // across * height
        pictures += [] if tile is None else [(left, top, tile)]
        texts += [(left, top + tall + LINE * at, line) for at, line in enumerate(caption)]
    return _png(texts, pictures)


def class_picture(title: str, class_map: Array, classes: tuple[PixelClass, ...]) -> bytes:
    """Draw the map with a whole number of dots for each pixel, and a legend."""
    table, step = color_table(classes), math.ceil(max(class_map.shape[1:]) / MAP_SIDES[1])
    colors = MainView(class_map, 0, lambda where: table[class_map[where]], step).whole()
    zoom = max(1, MAP_SIDES[0] // max(colors.shape[:2]))
    picture = colors.repeat(zoom, axis=0).repeat(zoom, axis=1)
    texts, pictures = [(GAP, GAP, one_line(title, 2 * LETTERS))], [(GAP, 2 * LINE, picture)]
    left, columns = picture.shape[1] + 2 * GAP, math.ceil(len(classes) / LEGEND_ROWS)
    for column in batched(classes, math.ceil(len(classes) / columns), strict=False):
        top, widest = 2 * LINE, 0
        for each in column:
            swatch = ImageOps.expand(Image.new("RGB", (SWATCH, SWATCH), each.color), 1, "#444")
            pictures.append((left, top + (LINE - SWATCH) // 2 - 1, np.asarray(swatch)))
            for line in textwrap.wrap(one_line(each.title, 200), LEGEND_LETTERS):
                texts.append((left + LINE, top, line))
                top, widest = top + LINE, max(widest, _width(line))
        left += LINE + widest + GAP
    return _png(texts, pictures)


def component_sheet(title: str, features: Array, components: dict[str, Array]) -> bytes:
    """Draw each feature as a gray image.

    `features` is (rows, cols, features), and `components` says how to mix further images.
    """
    rows, cols, count = features.shape
    bands = {str(index + 1): features[..., index] for index in range(min(count, MOST_PANELS))}
    groups = {"The bands of the reduced cube": bands}
    if components:
        groups["The components that those bands mix"] = {
            name: features @ components[name] for name in list(components)[:MOST_PANELS]
        }
    across = min(PANEL_COLUMNS if cols < 3 * rows else 2, count)
    zoom = PANEL_SIDE * min(PANEL_COLUMNS / max(across, 2) / cols, 1.5 / rows)
    tall, wide = (max(1, round(zoom * length)) for length in (rows, cols))
    width, height = max(wide, 60) + GAP, LINE + tall + GAP // 2
    texts, pictures, top = [(GAP, GAP, one_line(title, 2 * LETTERS))], [], 2 * LINE
    for heading, images in groups.items():
        texts.append((GAP, top, heading))
        for index, (name, image) in enumerate(images.items()):
            x, y = GAP + index % across * width, top + LINE + index // across * height
            panel = Image.fromarray(_stretched(image)).resize(
                (wide, tall), Image.Resampling.NEAREST
            )
            texts.append((x, y, name))
            pictures.append((x, y + LINE, np.asarray(panel)))
        top += LINE + math.ceil(len(images) / across) * height
    return _png(texts, pictures)


def _stretched(image: Array) -> Array:
    """Return RGB: gray from the 2nd to the 98th percentile, and light blue for no data."""
    valid = np.isfinite(image)
    values = image[valid].astype(float)
    rgb = np.full((*image.shape, 3), NO_DATA, np.uint8)
    if len(values):
        low, high = np.percentile(values, [2, 98])
        if low == high:
            low, high = values.min(), values.max()
        rgb[valid] = (255 * ((values - low) / (high - low or 1)).clip(0, 1))[:, None]
    return rgb
