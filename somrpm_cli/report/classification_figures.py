"""Class maps and the sheet of components, as pictures. A volume shows its middle slice."""

import base64
import io
import math

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.reduction.classifier import PixelClass, colour_table
from somrpm_cli.report.canvas import new_figure, png_bytes

MAP_SIDE = 1600  # pixels, at most; a larger scene is thinned
SMALL_MAP_SIDE = 720  # a small scene is enlarged to about this
LEGEND_ROWS = 32
LEGEND_LETTERS = 36
SHEET_COLUMNS = 5
SHEET_PANELS = 30  # of each kind
PANEL_SIDE = 300
SHEET_VALUES = 1 << 22
DPI = 110
NO_DATA = (190, 215, 255, 255)


def _thinning(rows: int, cols: int, side: int) -> int:
    return -(-max(rows, cols) // side)


def _coloured(class_map: Array, classes: tuple[PixelClass, ...]) -> Array:
    step = _thinning(*class_map.shape[1:], MAP_SIDE)
    return colour_table(classes)[class_map[len(class_map) // 2, ::step, ::step]]


def label_map(shape: tuple[int, int, int], places: Array, members: Array) -> Array:
    """Return the labels as a class map, as thinned as its picture will be, with none left out."""
    step = _thinning(*shape[1:], MAP_SIDE)
    z, rows, cols = np.unravel_index(places, shape)
    thinned = np.zeros((1, -(-shape[1] // step), -(-shape[2] // step)), np.uint8)
    shown = z == shape[0] // 2
    thinned[0, rows[shown] // step, cols[shown] // step] = members[shown] + 1
    return thinned


def page_picture(class_map: Array, classes: tuple[PixelClass, ...]) -> str:
    """Return a bare map as a data URL."""
    from PIL import Image

    data = io.BytesIO()
    Image.fromarray(_coloured(class_map, classes)).save(data, "png", compress_level=2)
    return f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"


def _line(text: str, letters: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= letters else text[: letters - 1] + "…"


def class_picture(title: str, class_map: Array, classes: tuple[PixelClass, ...]) -> bytes:
    """Draw the map with a whole number of dots for each pixel, and a legend."""
    picture = _coloured(class_map, classes)
    zoom = max(1, SMALL_MAP_SIDE // max(picture.shape[:2]))
    picture = picture.repeat(zoom, axis=0).repeat(zoom, axis=1)
    names = [_line(each.title, LEGEND_LETTERS) for each in classes]
    columns = -(-len(names) // LEGEND_ROWS)
    lines, column_width = -(-len(names) // columns), 50 + 10 * max(map(len, names))
    margin, top, line_height = 16, 44, 22
    left = picture.shape[1] + 2 * margin
    width = max(left + columns * column_width, 480)
    height = top + max(picture.shape[0], lines * line_height) + margin
    with new_figure(width / DPI, height / DPI) as figure:
        from matplotlib.patches import Rectangle

        figure.figimage(picture, margin, height - top - picture.shape[0])
        figure.text(margin, height - 28, _line(title, width // 10), size=11, transform=None)
        for index, (each, name) in enumerate(zip(classes, names, strict=True)):
            column, line = divmod(index, lines)
            x, y = left + column * column_width, height - top - line * line_height - 15
            swatch = Rectangle((x, y), 22, 15, fc=each.hex, ec="0.4", lw=0.5)
            swatch.set_transform(None)
            figure.add_artist(swatch)
            figure.text(x + 29, y + 2, name, transform=None)
        return png_bytes(figure)


def sheet_step(rows: int, cols: int, features: int) -> int:
    """Return by how much to thin a scene's features for `component_sheet`."""
    by_size = math.ceil(math.sqrt(rows * cols * features / SHEET_VALUES))
    return max(by_size, _thinning(rows, cols, 2 * PANEL_SIDE))


def component_sheet(title: str, features: Array, components: dict[str, Array]) -> bytes:
    """`features` is (rows, cols, features), and `components` says how to mix further images."""
    groups = {
        "The bands of the reduced cube": {
            str(index + 1): features[..., index]
            for index in range(features.shape[2])[:SHEET_PANELS]
        },
        "The method's components, which those bands mix": {
            name: features @ components[name] for name in list(components)[:SHEET_PANELS]
        },
    }
    groups = {heading: images for heading, images in groups.items() if images}
    rows, cols = features.shape[:2]
    across = min(SHEET_COLUMNS if cols < 3 * rows else 2, features.shape[2])
    zoom = min(SHEET_COLUMNS * PANEL_SIDE / max(across, 2) / cols, 1.5 * PANEL_SIDE / rows)
    tall, wide = (max(1, round(zoom * length)) for length in (rows, cols))
    picked = np.ix_(np.arange(tall) * rows // tall, np.arange(wide) * cols // wide)
    margin, caption, heading_height = 12, 24, 34
    cell_width, cell_height = max(wide, 60) + margin, tall + caption
    width = max(margin + across * cell_width, 640)
    height = margin + heading_height
    height += sum(
        heading_height + -(-len(each) // across) * cell_height for each in groups.values()
    )
    with new_figure(width / DPI, height / DPI) as figure:
        y = height - heading_height
        figure.text(
            margin, y + 6, _line(title, width // 11), size=12, weight="bold", transform=None
        )
        for heading, images in groups.items():
            y -= heading_height
            figure.text(margin, y + 6, heading, size=11, transform=None)
            for index, (name, image) in enumerate(images.items()):
                y -= cell_height * (index % across == 0)
                x = margin + index % across * cell_width
                figure.figimage(_stretched(image)[picked], x, y)
                figure.text(x, y + tall + 4, name, transform=None)
        return png_bytes(figure)


def _stretched(image: Array) -> Array:
    """Return RGBA: grey from the 2nd to the 98th percentile, and light blue for no data."""
    valid = np.isfinite(image)
    values = image[valid].astype(float)
    rgba = np.full((*image.shape, 4), NO_DATA, np.uint8)
    if len(values):
        low, high = np.percentile(values, [2, 98])
        if low == high:
            low, high = values.min(), values.max()
        rgba[valid, :3] = (255 * ((values - low) / (high - low or 1)).clip(0, 1))[:, None]
    return rgba
