"""The pictures of `reduce` and `classify`, and the latter's report: a page with no script.

A volume shows its middle slice, and `class_picture` adds a side view.
"""

import base64
import math
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
import numpy as np
from PIL import Image, ImageDraw

from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.config.schema import Config
from somrpm.config.text import render_config
from somrpm.reduction.classifier import PixelClass, color_table
from somrpm.reduction.scoring import scores_by_split
from somrpm.scene_map import MainView
from somrpm_cli.report.images import font, one_line, png_bytes

MOST_MATRIX_CLASSES = 40


def render_classification(
    name: str, shape: tuple[int, int, int], metrics: dict[str, Any], labels: str,
    maps: Mapping[MethodName, str],
) -> str:  # fmt: skip
    """`labels` and `maps` are pictures, as data URLs."""
    page, style = (
        files(__package__).joinpath("assets", asset).read_text(encoding="utf-8")
        for asset in ("classification.html", "style.css")
    )
    config = msgspec.convert(metrics["config"], Config)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(page).render(
        name=name,
        shape=shape,
        style=style,
        metrics=metrics,
        settings=config.reduction,
        splits=scores_by_split(metrics["methods"], metrics["split"]),
        labels=labels,
        maps=maps,
        show_matrices=len(metrics["classes"]) <= MOST_MATRIX_CLASSES,
        config=render_config(config),
    )


TEXT, HEADING = 15, 18  # sizes
MARGIN, LINE = 14, 24  # dots
MAP_SIDE = 1600  # pixels, at most; a larger scene is thinned
SMALL_MAP_SIDE = 720  # a small scene is enlarged to about this
LEGEND_ROWS = 32
NAME_LETTERS = 48
SHEET_COLUMNS = 5
SHEET_PANELS = 30  # of each kind
PANEL_SIDE = 300
SHEET_VALUES = 1 << 21
NO_DATA = (190, 215, 255)


def _thinning(rows: int, cols: int, side: int) -> int:
    return math.ceil(max(rows, cols) / side)


def _colored(class_map: Array, classes: tuple[PixelClass, ...]) -> Array:
    step = _thinning(class_map.shape[1], class_map.shape[2], MAP_SIDE)
    return color_table(classes)[class_map[len(class_map) // 2, ::step, ::step]]


def label_map(shape: tuple[int, int, int], places: Array, members: Array) -> Array:
    """Return the labels as a class map at the picture's resolution, keeping every label."""
    step = _thinning(*shape[1:], MAP_SIDE)
    z, rows, cols = np.unravel_index(places, shape)
    thinned = np.zeros((1, math.ceil(shape[1] / step), math.ceil(shape[2] / step)), np.uint8)
    shown = z == shape[0] // 2
    thinned[0, rows[shown] // step, cols[shown] // step] = members[shown] + 1
    return thinned


def _titled(title: str, width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    """Return a white sheet, whose title takes two lines at the top."""
    title = one_line(title, 2 * NAME_LETTERS)
    width = max(width, round(font(HEADING).getlength(title)) + 2 * MARGIN)
    sheet = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((MARGIN, MARGIN), title, "black", font(HEADING))
    return sheet, draw


def page_picture(class_map: Array, classes: tuple[PixelClass, ...]) -> str:
    """Return a bare map as a data URL."""
    data = png_bytes(Image.fromarray(_colored(class_map, classes)))
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def class_picture(title: str, class_map: Array, classes: tuple[PixelClass, ...]) -> bytes:
    """Draw the map with a whole number of dots for each pixel, and a legend."""
    table, step = color_table(classes), _thinning(class_map.shape[1], class_map.shape[2], MAP_SIDE)
    colors = MainView(class_map, 0, lambda where: table[class_map[where]], step).whole()
    zoom = max(1, SMALL_MAP_SIDE // max(colors.shape[:2]))
    picture = Image.fromarray(colors.repeat(zoom, axis=0).repeat(zoom, axis=1))
    names = [one_line(each.title, NAME_LETTERS) for each in classes]
    columns = math.ceil(len(names) / LEGEND_ROWS)
    lines = math.ceil(len(names) / columns)
    column_width = 30 + round(max(map(font(TEXT).getlength, names))) + MARGIN
    left, top = picture.width + 2 * MARGIN, 2 * LINE
    height = top + max(picture.height, lines * LINE) + MARGIN
    sheet, draw = _titled(title, left + columns * column_width, height)
    sheet.paste(picture, (MARGIN, top), picture)
    for index, (each, name) in enumerate(zip(classes, names, strict=True)):
        x, y = left + index // lines * column_width, top + index % lines * LINE
        draw.rectangle((x, y, x + 22, y + 16), each.color, "gray")
        draw.text((x + 30, y), name, "black", font(TEXT))
    return png_bytes(sheet)


def sheet_step(rows: int, cols: int, features: int) -> int:
    """Return by how much to thin a scene's features for `component_sheet`."""
    by_size = math.ceil(math.sqrt(rows * cols * features / SHEET_VALUES))
    return max(by_size, _thinning(rows, cols, 2 * PANEL_SIDE))


def component_sheet(title: str, features: Array, components: dict[str, Array]) -> bytes:
    """`features` is (rows, cols, features), and `components` says how to mix further images."""
    rows, cols, count = features.shape
    bands = {str(index + 1): features[..., index] for index in range(min(count, SHEET_PANELS))}
    groups = {"The bands of the reduced cube": bands}
    if components:
        groups["The components that those bands mix"] = {
            name: features @ components[name] for name in list(components)[:SHEET_PANELS]
        }
    across = min(SHEET_COLUMNS if cols < 3 * rows else 2, count)
    zoom = PANEL_SIDE * min(SHEET_COLUMNS / max(across, 2) / cols, 1.5 / rows)
    tall, wide = (max(1, round(zoom * length)) for length in (rows, cols))
    cell_width, cell_height = max(wide, 60) + MARGIN, LINE + tall + MARGIN // 2
    group_height = LINE + math.ceil(len(bands) / across) * cell_height + MARGIN // 2
    width = max(MARGIN + across * cell_width, 400)
    sheet, draw = _titled(title, width, 2 * LINE + len(groups) * group_height)
    for number, (heading, images) in enumerate(groups.items()):
        top = 2 * LINE + number * group_height
        draw.text((MARGIN, top), heading, "black", font(HEADING))
        for index, (name, image) in enumerate(images.items()):
            x, y = MARGIN + index % across * cell_width, top + LINE + index // across * cell_height
            draw.text((x, y + 4), name, "black", font(TEXT))
            panel = Image.fromarray(_stretched(image))
            sheet.paste(panel.resize((wide, tall), Image.Resampling.NEAREST), (x, y + LINE))
    return png_bytes(sheet)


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
