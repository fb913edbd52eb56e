"""Plain charts, drawn with Pillow. Places and sizes count finished pixels, from the top left.

They are for the figures of the default `run`, and for the sheets of markers. matplotlib takes about
eight times as long for those of `run`, which would be a large share of a small job.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from somrpm._typing import Array
from somrpm_cli.figures.images import font, one_line, png_bytes

OVERSAMPLING = 2  # Pillow smooths no edges, so we draw larger and shrink
TITLE, TEXT, SMALL = 17, 15, 13  # font sizes
LINE, TICK = 20, 5
TICK_SPACING = 60  # at least
TINY = 1e-300  # a twentieth of a subnormal number may be 0
TICK_LETTERS = 8  # a longer number gets a smaller font

Color = str | tuple[int, ...]
Span = tuple[float, float]


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Figure:
    def __init__(self, width: int, height: int) -> None:
        self._image = Image.new("RGB", (OVERSAMPLING * width, OVERSAMPLING * height), "white")
        self._pen = ImageDraw.Draw(self._image, "RGBA")

    def text(
        self, x: float, y: float, text: str, anchor: str = "lm", size: int = TEXT,
        color: Color = "black", bold: bool = False,
    ) -> None:  # fmt: skip
        place, face = (OVERSAMPLING * x, OVERSAMPLING * y), font(OVERSAMPLING * size)
        self._pen.text(place, one_line(text, 80), color, face, anchor, stroke_width=0.8 * bold)

    def text_upwards(self, x: int, y: int, text: str) -> None:
        """Write from the bottom to the top, around this middle."""
        length, size = self._image.height, OVERSAMPLING * TEXT
        letters = Image.new("L", (length, 2 * size))
        ImageDraw.Draw(letters).text((length / 2, size), text, 255, font(size), "mm")
        corner = OVERSAMPLING * x - size, OVERSAMPLING * y - length // 2
        self._pen.bitmap(corner, letters.rotate(90, expand=True), "black")

    def outline(self, box: Box) -> None:
        self._pen.rectangle([OVERSAMPLING * edge for edge in box], outline="black")

    def line(self, points: ArrayLike, color: Color = "black", width: float = 1) -> None:
        self._pen.line(_oversampled(points), color, round(OVERSAMPLING * width))

    def polygon(self, points: ArrayLike, color: Color) -> None:
        self._pen.polygon(_oversampled(points), color)

    def dots(self, points: Array, color: Color, radius: float) -> None:
        for point in points:
            self._pen.ellipse(_oversampled([point - radius, point + radius]), color)

    def picture(self, pixels: Array, box: Box) -> None:
        """Stretch RGB or RGBA over a box."""
        left, top, right, bottom = (OVERSAMPLING * edge for edge in box)
        size = right - left, bottom - top
        image = Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST).convert("RGBA")
        self._image.paste(image, (left, top), image)

    def legend(self, x: int, y: int, entries: Sequence[tuple[str, Color]]) -> None:
        for index, (name, color) in enumerate(entries):
            middle = y + LINE * index
            self.line([(x, middle), (x + 16, middle)], color, 4)
            self.text(x + 24, middle, name, size=SMALL)

    def pixels(self) -> Array:
        return np.asarray(self._image.reduce(OVERSAMPLING))

    def png(self) -> bytes:
        return png_bytes(self._image.reduce(OVERSAMPLING))


def _oversampled(points: ArrayLike) -> list[float]:
    return (OVERSAMPLING * np.ravel(points)).round().tolist()


@dataclass(frozen=True)
class Panel:
    """A pair of axes, which maps values to pixels."""

    figure: Figure
    box: Box
    x: Span  # the values at its left and its right
    y: Span  # at its bottom and its top

    def places(self, x: ArrayLike, y: ArrayLike) -> Array:
        left, top, right, bottom = self.box
        across = (np.asarray(x, float) - self.x[0]) / (self.x[1] - self.x[0])
        up = (np.asarray(y, float) - self.y[0]) / (self.y[1] - self.y[0])
        places = left + across * (right - left), bottom + up * (top - bottom)
        return np.stack(np.broadcast_arrays(*places), axis=-1)

    def frame(self, title: str, x_title: str, whole_x: bool = False, whole_y: bool = False) -> None:
        """Draw the titles and both axes. `whole_x` and `whole_y` keep ticks on whole numbers."""
        figure, (left, top, right, bottom) = self.figure, self.box
        figure.text(left, top - LINE, title, size=TITLE)
        figure.text((left + right) / 2, bottom + 2 * LINE, x_title, "mm")
        figure.line([(left, top), (left, bottom), (right, bottom)])
        for value, label in ticks(self.x, (right - left) // TICK_SPACING, whole_x).items():
            x, _ = self.places(value, self.y[0])
            figure.line([(x, bottom), (x, bottom + TICK)])
            figure.text(x, bottom + TICK + 2, label, "ma", _tick_size(label))
        for value, label in ticks(self.y, max(5, (bottom - top) // TICK_SPACING), whole_y).items():
            _, y = self.places(self.x[0], value)
            figure.line([(left - TICK, y), (left, y)])
            figure.text(left - TICK - 3, y, label, "rm", _tick_size(label))

    def curve(self, x: Array, y: Array, color: Color, width: float = 1.5) -> None:
        """Join the points, with a gap at each that is not finite. A lone point becomes a dot."""
        points = self.places(x, y)
        for run in finite_runs(points):
            if len(run) == 1:
                self.figure.dots(run, color, 1 + width)
            else:
                self.figure.line(run, color, width)

    def spectrum(self, x: Array, y: Array, color: Color, width: float = 1.5) -> None:
        """Draw a long curve by the points that show: the lowest and highest in each column."""
        dots = (OVERSAMPLING * self.places(x, 0)[:, 0]).round()
        columns = np.cumsum(np.diff(dots, prepend=np.nan) != 0)
        order, lasts = np.lexsort((y, columns)), np.flatnonzero(np.diff(columns, append=0))
        shown = np.union1d(order[lasts], order[np.append(0, lasts[:-1] + 1)])
        self.curve(x[shown], y[shown], color, width)


def _tick_size(label: str) -> int:
    return min(TEXT, TEXT * TICK_LETTERS // len(label))


def finite_runs(rows: Array) -> list[Array]:
    """Return the stretches of rows in which all is finite."""
    edges = np.flatnonzero(np.diff(np.isfinite(rows).all(axis=1), prepend=False, append=False))
    return [rows[start:stop] for start, stop in edges.reshape(-1, 2)]


def span_of(*values: ArrayLike) -> Span:
    """Return what holds all the finite values with a margin, and is never empty."""
    joined = np.concatenate([np.ravel(part) for part in values]).astype(float)
    finite = joined[np.isfinite(joined)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    largest = max(-low, high)
    margin = (high - low if high - low > 1e-12 * largest else largest or 1) / 20
    return low - margin - TINY, high + margin + TINY


def ticks(span: Span, most: int, whole: bool = False) -> dict[float, str]:
    """Return round values within a span, at most `most` steps from end to end, and their labels."""
    low, high = sorted(span)
    least_step = max((high - low) / max(most, 1), whole)
    power = math.floor(math.log10(least_step))
    step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= least_step)
    digits = max(6, math.floor(math.log10(max(-low, high))) - power + 1)
    values = (step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1))
    return {value: f"{value:.{digits}g}" for value in values}
