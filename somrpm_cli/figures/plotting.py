"""What all matplotlib figures share. `run` never imports it: see `chart.py`.

    with new_figure(120, 90) as figure:
        axes = figure.subplots()
        color_bar(axes, show_image(axes, values, location), "intensity")
        scale_bar(axes, values.shape, location)
        data = figure_bytes(figure, ".pdf")

Pass every name that comes from a user through `images.one_line`: SVG allows no control characters.
"""

# ruff: noqa: E402

import logging
import os

# While it is imported, matplotlib complains of a read-only home or a faulty matplotlibrc, and
# refuses a notebook's backend that is not installed here. None of these bears on our figures.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
os.environ.pop("MPLBACKEND", None)

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Transform, offset_copy
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar  # type: ignore[import-untyped]

from somrpm._typing import Array
from somrpm.cube import Location, SpectralAxis
from somrpm_cli.figures.images import one_line
from somrpm_cli.figures.place import pixel_spacing

MM_PER_INCH, DPI = 25.4, 300
MM_PER_POINT = MM_PER_INCH / 72
STRIPES = "stripes"  # in a legend, the color of marked pixels
SCREEN_DPI = 150  # of sheets that are not meant for print
STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "somrpm",  # else the ids are random
    "pdf.fonttype": 42,  # TrueType, which journals ask for and editors can change
}
UNDATED: dict[str, dict[str, Any]] = {
    ".png": {},
    ".pdf": {"CreationDate": None},
    ".svg": {"Date": None},
}
MOST_SIDE = 1500  # pixels of an image: 127 mm in print
LENGTH_UNITS = (("km", 1e3), ("m", 1.0), ("mm", 1e-3), ("µm", 1e-6), ("nm", 1e-9))


@contextmanager
def new_figure(width_mm: float, height_mm: float) -> Iterator[Figure]:
    """Draw and save inside this block: artists read the style late. One thread at a time."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # it shows as a box
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        size = width_mm / MM_PER_INCH, height_mm / MM_PER_INCH
        yield Figure(size, DPI, layout="compressed")


def figure_bytes(figure: Figure, suffix: str = ".png", dpi: float | None = None) -> bytes:
    """Return a .png, .pdf or .svg file, which is the same on every run."""
    data, suffix = io.BytesIO(), suffix.lower()
    if engine := figure.get_layout_engine():  # left to `savefig`, it draws all of the figure twice
        engine.execute(figure)
        figure.set_layout_engine(None)
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 2}} if suffix == ".png" else {}
    figure.savefig(data, format=suffix[1:], metadata=UNDATED[suffix], dpi=dpi, **options)
    return data.getvalue()


def resize(figure: Figure, width: float, height: float) -> None:
    """Set the size in mm, for placing parts by hand. A layout engine takes longer than drawing."""
    figure.set_layout_engine(None)
    figure.set_size_inches(width / MM_PER_INCH, height / MM_PER_INCH)


def axes_at(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Place axes in mm from the top left."""
    wide, tall = figure.get_size_inches() * MM_PER_INCH
    return figure.add_axes((left / wide, 1 - (top + height) / tall, width / wide, height / tall))


def text_at(
    figure: Figure, left: float, top: float, text: str, va: str = "top", **style: Any
) -> None:
    wide, tall = figure.get_size_inches() * MM_PER_INCH
    figure.text(left / wide, 1 - top / tall, text, va=va, **style)


def text_width(text: str) -> float:
    """Return the mm that one line takes in the current style."""
    width, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(), False)
    return width * MM_PER_POINT


def missing_letters(text: str) -> str:
    """Return those that the font lacks."""
    known = get_font(findfont("DejaVu Sans")).get_charmap()
    return "".join(dict.fromkeys(c for c in text if c.isprintable() and ord(c) not in known))


def wrapped(text: str, mm: float) -> list[str]:
    lines, letters = [text], len(text)
    while letters > 1 and (widest := max(map(text_width, lines))) > mm:
        letters = max(1, min(letters - 1, math.ceil(max(map(len, lines)) * mm / widest)))
        lines = textwrap.wrap(text, letters) or [""]
    return lines


class Legend:
    """Swatches with names, in columns. Long names wrap, and its size in mm is known beforehand."""

    SWATCH, INDENT, GAP, NARROWEST = 2.8, 4.0, 2.5, 38.0

    def __init__(
        self, entries: Sequence[tuple[str, str]], most_width: float, columns: int = 0
    ) -> None:
        """Take (name, color). Without `columns`, there are as many as fit."""
        names = [one_line(name, 200) for name, _ in entries]
        margins = self.INDENT + self.GAP
        natural = max(map(text_width, names), default=0) + margins
        room = most_width + self.GAP
        columns = columns or max(
            1, int(room // natural), int(room // self.NARROWEST) * (len(names) > 12)
        )
        pitch = min(natural, room / columns)
        texts = [wrapped(name, pitch - margins + 0.01) for name in names]
        self._line = 1.2 * matplotlib.rcParams["font.size"] * MM_PER_POINT
        heights = [len(lines) * self._line + 0.7 for lines in texts]
        self._items: list[tuple[float, float, list[str], str]] = []
        column, top, self.height = 0, 0.0, 0.0
        for lines, height, (_, color) in zip(texts, heights, entries, strict=True):
            if top >= sum(heights) / columns - 0.01:
                column, top = column + 1, 0.0
            self._items.append((column * pitch, top, lines, color))
            self.height = max(self.height, top := top + height)
        self.width = (column + 1) * pitch - self.GAP

    def draw(self, figure: Figure, left: float, top: float) -> None:
        axes = axes_at(figure, left, top, self.width, self.height)
        axes.set(xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        for x, y, lines, color in self._items:
            fill: dict[str, Any] = (
                {"fc": "w", "hatch": "/" * 8} if color == STRIPES else {"fc": color}
            )
            size = self.SWATCH, self.SWATCH
            axes.add_artist(Rectangle((x, y), *size, ec="#444", lw=0.3, clip_on=False, **fill))
            for number, line in enumerate(lines):
                axes.text(x + self.INDENT, y + (number + 0.78) * self._line, line)


def reduced(pixels: Array, most: int = MOST_SIDE) -> Array:
    """Shrink an image, which may be larger than memory, to at most `most` pixels a side.

    Values (rows, cols) are averaged, leaving out NaN. Colors (rows, cols, 3 or 4) are picked,
    since a mean would be no class's color.
    """
    down, across = (math.ceil(side / most) for side in pixels.shape[:2])
    if pixels.ndim == 3 or down == across == 1:
        return np.asarray(pixels[::down, ::across])
    starts, lines = np.arange(0, pixels.shape[1], across), []
    for start in range(0, len(pixels), down):
        strip = pixels[start : start + down]
        sums = np.add.reduceat(np.nansum(strip, axis=0, dtype=float), starts)
        counts = np.add.reduceat((~np.isnan(strip)).sum(axis=0), starts)
        lines.append((sums / np.where(counts, counts, np.nan)).astype(np.float32))
    return np.stack(lines)


def show_image(
    axes: Axes, pixels: Array, location: Location | None = None, *,
    shape: tuple[int, ...] | None = None, most: int = MOST_SIDE, **colors: Any,
) -> AxesImage:  # fmt: skip
    """Draw values or colors with sharp pixels, in their true proportions, with no ticks.

    The axes count the pixels of `shape` = (rows, cols), which is needed only if `pixels` is
    already reduced. `colors` go to `imshow`: `cmap`, `vmin` and `vmax`.
    """
    rows, cols = (shape or pixels.shape)[:2]
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_linewidth(0.4)
    return axes.imshow(
        reduced(pixels, most),
        extent=(0, cols, rows, 0),
        aspect=pixel_spacing(location, (rows, cols)).aspect,
        interpolation="nearest",  # with "none", many PDF viewers blur the pixels
        interpolation_stage="rgba",
        **colors,
    )


def scale_length(shape: tuple[int, ...], location: Location | None) -> tuple[float, str]:
    """Return the pixels and the label of a round length, for an image of (rows, cols)."""
    across, unit, _ = pixel_spacing(location, shape)
    most = max(shape[1] / 3, 1) * across * 1.01  # a length may fall just short of a round one
    power = 10.0 ** math.floor(math.log10(most))
    length = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= most)
    size = 1.0
    if unit == "m":
        unit, size = next((each for each in LENGTH_UNITS if each[1] <= most), LENGTH_UNITS[-1])
    return length / across, f"{length / size:g} {unit.removesuffix('s') if length == 1 else unit}"


def scale_bar(
    axes: Axes, shape: tuple[int, ...], location: Location | None = None, drop: float = 5
) -> None:
    """Put a bar of a round length `drop` points under an image of (rows, cols)."""
    bar = AnchoredSizeBar(
        axes.transData, *scale_length(shape, location), "upper left", pad=0, borderpad=0, sep=3,
        frameon=False, bbox_to_anchor=(0, 0), bbox_transform=below(axes, drop),
    )  # fmt: skip
    bar.size_bar.get_children()[0].set(linewidth=2, joinstyle="bevel")
    axes.add_artist(bar).set_clip_on(False)


def below(axes: Axes, points: float) -> Transform:
    """Return the axes' own coordinates, moved down."""
    return offset_copy(axes.transAxes, axes.get_figure(root=True), y=-points, units="points")


def color_bar(axes: Axes, image: ScalarMappable, label: str = "", **options: Any) -> Colorbar:
    """Put the key to an image's colors beside it. `options` go to `Figure.colorbar`."""
    bar = axes.figure.colorbar(image, ax=axes, label=one_line(label, 60), **options)
    bar.outline.set_linewidth(0.4)
    return bar


def spectral_axis(axes: Axes, axis: SpectralAxis | None) -> None:
    """Title the horizontal axis of spectra. With no axis, they are plotted by band number."""
    axes.set_xlabel("band" if axis is None else one_line(axis.title, 60))
    if axis is None:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
