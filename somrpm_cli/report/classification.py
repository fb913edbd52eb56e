"""The report of `classify`: a page with no script. A volume shows its middle slice."""

import base64
import math
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
import numpy as np
from PIL import Image

from somrpm._typing import Array
from somrpm.config import MethodName
from somrpm.config.schema import Config
from somrpm.config.text import render_config
from somrpm.reduction.classifier import PixelClass, color_table
from somrpm.reduction.scoring import scores_by_split
from somrpm_cli.report.images import png_bytes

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


MAP_SIDE = 1600  # pixels, at most; a larger scene is thinned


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


def page_picture(class_map: Array, classes: tuple[PixelClass, ...]) -> str:
    """Return a bare map as a data URL."""
    data = png_bytes(Image.fromarray(_colored(class_map, classes)))
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"
