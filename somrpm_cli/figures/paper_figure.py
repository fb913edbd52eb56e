"""The figure for a paper: the picture, its key and the main spectra. Sizes are in mm.

Text has one size at any width. So each part is measured first, and the height follows from them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

# They set matplotlib up, so they come first.
from somrpm_cli.figures import map_frame, plotting  # isort: split

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from somrpm.som.grid import Grid
from somrpm_cli.figures.images import one_line
from somrpm_cli.figures.place import pixel_spacing
from somrpm_cli.figures.run_figures import neuron_outlines
from somrpm_cli.figures.spectra_figures import SpectrumPlotter
from somrpm_cli.result_folder import Entry, Result, Views, spread

STYLE: dict[Any, Any] = {"font.size": 7, "axes.linewidth": 0.5, "axes.labelpad": 2} | {
    f"{axis}tick.major.{key}": value
    for axis in "xy"
    for key, value in (("size", 2), ("width", 0.5), ("pad", 1.5))
}
TWO_COLUMNS = 130  # from this width, the key and the spectra stand beside the picture
PICTURE_SHARE, WIDE_PICTURE, NARROWEST = 0.56, 1.9, 36
MARGIN, GAP, HEAD = 1.5, 5.0, 4.5  # the last holds a part's letter
TICKS, SCALE, SIDE_VIEW, AXIS_TITLE = 7.5, 7.5, 22.0, 18.0
GRID_SIDE, CURVES_HEIGHT, STICKS_HEIGHT = 32.0, (44.0, 70.0), 12.0
LABELED_PEAKS = 3


class Part(NamedTuple):
    width: float
    height: float
    draw: Callable[[float, float], None]  # at a left and a top


def main_spectra(result: Result, count: int) -> list[Entry]:
    """Return the largest entries that have a spectrum, in the legend's order."""
    hidden = np.isin(result.bands.used, result.water_vapor)  # their noise would set the scale
    known = [
        entry._replace(spectrum=np.where(hidden, np.nan, entry.spectrum))
        for entry in result.entries
        if entry.spectrum is not None and np.isfinite(entry.spectrum[~hidden]).any()
    ]
    largest = sorted(range(len(known)), key=lambda at: -known[at].pixels)[:count]
    return [known[at] for at in sorted(largest)]


def render_figure(
    result: Result, views: Views, shown: list[Entry], width: float, quantity: str, suffix: str
) -> bytes:
    with plotting.new_figure(width, width) as figure:
        rcParams.update(STYLE)  # `new_figure` restores it
        picture, key = partial(_picture, figure, result, views), partial(_key, figure, result)
        spectra = partial(_spectra, figure, result, shown, quantity)
        inner, (rows, cols) = width - 2 * MARGIN, result.shape
        placed: list[tuple[float, float, Part]] = []

        def place(part: Part, left: float, top: float) -> float:
            placed.append((left, top, part))
            return top + part.height + GAP / 2

        if width < TWO_COLUMNS:
            below = place(key(inner), 0, place(picture(inner, 1.15 * inner), 0, 0))
            place(spectra(inner), 0, below)
        elif cols / rows > WIDE_PICTURE or key(inner / 2 - GAP).height > 0.3 * width:
            below = place(first := picture(inner, 0.6 * inner), 0, 0)
            if (rest := inner - first.width - GAP) > 0.3 * inner and key(rest).height < below:
                place(key(rest), first.width + GAP, 0)
                place(spectra(inner), 0, below)
            elif (half := key(0.42 * inner)).height < CURVES_HEIGHT[1]:
                place(half, 0, below)
                place(spectra(inner - half.width - GAP, half.height), half.width + GAP, below)
            else:
                place(spectra(inner), 0, place(key(inner), 0, below))
        else:
            place(first := picture(PICTURE_SHARE * inner, 0.7 * inner), 0, 0)
            left = first.width + GAP
            below = place(key(inner - left), left, 0)
            place(spectra(inner - left, first.height - below), left, below)

        height = max(top + part.height for _, top, part in placed) + 2 * MARGIN
        plotting.resize(figure, width, height)
        for letter, (left, top, part) in zip("abc", placed, strict=True):
            if part.height:
                plotting.text_at(figure, MARGIN + left, MARGIN + top, letter, weight="bold", size=9)
                part.draw(MARGIN + left, MARGIN + top + HEAD)
        # A PNG has a whole number of dots, so its resolution gives way to keep the width.
        inches = width / plotting.MM_PER_INCH
        dpi = (np.ceil(inches * plotting.DPI) + 1e-6) / inches
        return plotting.figure_bytes(figure, suffix, dpi)


def _picture(
    figure: Figure, result: Result, views: Views, most_width: float, most_height: float
) -> Part:
    rows, cols = shape = result.shape
    location, mirror = map_frame.unmirrored(map_frame.with_grid(result.location, shape), shape)
    top_view = views.top if mirror is None else np.flip(views.top, mirror)
    place, north = location.georeference, map_frame.north_angle(location, shape)
    indent = TICKS if place or views.side is not None else 0
    ratio = rows / cols * pixel_spacing(location, shape).aspect
    wide = min(most_width - indent, most_height / ratio)
    tall, ticks = wide * ratio, TICKS if place else 0
    side = 0 if views.side is None else SIDE_VIEW + 4
    width = max(indent + wide, NARROWEST)
    overhang = max(0, AXIS_TITLE - tall) / 2 if place else 0

    def draw(left: float, top: float) -> None:
        top += overhang
        axes = plotting.axes_at(figure, left + indent, top, wide, tall)
        dots = (np.array([tall, wide]) / plotting.MM_PER_INCH * plotting.DPI).astype(int) + 1
        shown = top_view[np.ix_(*map(spread, top_view.shape[:2], dots, strict=True))]
        plotting.show_image(axes, shown, location, shape=shape, most=max(shown.shape))
        if place:
            map_frame.coordinates(axes, place, shape, wide)
        plotting.scale_bar(axes, shape, location, (ticks + side + 2) / plotting.MM_PER_POINT)
        if north is not None:
            corner = left + width - 6, top + tall + ticks + side + 0.5
            map_frame.north_arrow(plotting.axes_at(figure, *corner, 6, 6), north)
        if views.side is None:
            return
        axes.set_title(f"slice {views.z}", loc="right", size=7, pad=3)
        cut = rows - views.row - 0.5 if mirror == 0 else views.row + 0.5
        _mark(axes, cut)
        axes = plotting.axes_at(figure, left + indent, top + tall + ticks + 4, wide, SIDE_VIEW)
        _side_view(axes, result, views._replace(side=views.side[:, :: -1 if mirror == 1 else 1]))

    return Part(width, HEAD + overhang + tall + ticks + side + SCALE, draw)


def _mark(axes: Axes, y: float) -> None:
    """Point from the right edge to where the other view cuts this one."""
    where = axes.get_yaxis_transform()
    axes.annotate("◂", (1, y), xycoords=where, va="center_baseline", annotation_clip=False)


def _side_view(axes: Axes, result: Result, views: Views) -> None:
    assert views.side is not None
    size = result.location.pixel_size
    step, label = (size.z * 1e6, "depth (µm)") if size and size.z else (1, "slice")
    extent = 0, 1, (result.depth - 0.5) * step, -0.5 * step
    axes.imshow(
        views.side, extent=extent, aspect="auto", interpolation="nearest",
        interpolation_stage="rgba",
    )  # fmt: skip
    axes.set(xticks=[], ylabel=label)
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=label == "slice"))
    axes.set_title(f"side view at row {views.row}", loc="right", size=7, pad=2)
    _mark(axes, views.z * step)


def _share(pixels: int, total: int) -> str:
    percent = 100 * pixels / total
    return "<0.1%" if percent < 0.1 else f"{percent:.{int(percent < 9.95)}f}%"


def _key(figure: Figure, result: Result, width: float) -> Part:
    total = sum(entry.pixels for entry in result.entries)
    entries = [(f"{e.name} ({_share(e.pixels, total)})", e.color) for e in result.entries]
    if not result.neuron_colors:
        legend = plotting.Legend(entries or [("no class", "white")], width)
        return Part(legend.width, HEAD + legend.height, partial(legend.draw, figure))
    if result.metrics["pixels"].get("marked"):
        entries.append(("novel", plotting.STRIPES))
    grid = Grid.of(result.config.som)
    wide = min(GRID_SIDE + 4, width / 2)
    tall = wide * grid.row_spacing
    legend = plotting.Legend(
        entries or [("none", "white")], width - wide - 4, 1 + len(entries) // 11
    )

    def draw(left: float, top: float) -> None:
        axes, outlines = plotting.axes_at(figure, left, top, wide, tall), neuron_outlines(grid)
        colors = result.neuron_colors  # edges too, or seams would show between the cells
        axes.add_collection(PolyCollection(list(outlines), color=colors, linewidth=0.2))
        (x0, y0), (x1, y1) = outlines.min((0, 1)), outlines.max((0, 1))
        axes.set(xlim=(x0, x1), ylim=(y1, y0))
        axes.set_axis_off()
        inset = 1.6 / wide * (x1 - x0)
        for entry in result.entries:
            x, y = outlines[entry.neuron].mean(axis=0)
            x, y = np.clip((x, y), (x0 + inset, y0 + inset), (x1 - inset, y1 - inset))
            axes.plot(x, y, "o", markersize=8.5, color="white", mec="black", mew=0.4)
            axes.text(x, y, entry.name, ha="center", va="center_baseline", size=6)
        plotting.text_at(figure, left, top + tall + 1, f"SOM, {grid.size} x {grid.size} neurons")
        legend.draw(figure, left + wide + 4, top)

    return Part(wide + 4 + legend.width, HEAD + max(tall + 4, legend.height), draw)


def _spectra(
    figure: Figure, result: Result, shown: list[Entry], quantity: str, width: float,
    room: float = 0,
) -> Part:  # fmt: skip
    """Lay out the spectra.

    Curves share their axes. Spectra of peaks would hide each other, so each has its own.
    """
    if not shown:
        return Part(0, 0, lambda left, top: None)
    plotter, spectra = SpectrumPlotter(result.bands), [np.asarray(e.spectrum) for e in shown]
    stacked = plotter.masses or (result.metrics.get("denoise") or {}).get("noise") == "counts"
    height = float(np.clip(room - HEAD - TICKS, *CURVES_HEIGHT))
    height = max(height, STICKS_HEIGHT * len(shown) * stacked)
    largest = max(float(np.nanmax(np.abs(each))) for each in spectra)
    digits = "00000" if largest >= 5000 else "0000" if largest > 0.5 else "0.0000"
    negative = any(np.nanmin(each) < 0 for each in spectra)
    indent = 5 + plotting.text_width("+" * negative + digits)
    wide = width - indent - 2

    def draw(left: float, top: float) -> None:
        each_height, panels = height / (len(shown) if stacked else 1), list[Axes]()
        for at, (entry, spectrum) in enumerate(zip(shown, spectra, strict=True)):
            if stacked or not panels:
                box = left + indent, top + at * each_height, wide, each_height - 1.5 * stacked
                panels.append(axes := plotting.axes_at(figure, *box))
                plotter.frame(axes)
                axes.locator_params(axis="x", nbins=max(3, int(wide / 10)))
                axes.locator_params(axis="y", nbins=2 if stacked else 5)
                axes.ticklabel_format(axis="y", scilimits=(-3, 5))
            plotter.plot(axes, spectrum, entry.color)
            if stacked:
                _annotate_peaks(axes, plotter, entry, wide)
        for axes in panels[:-1]:
            axes.set(xlabel="", xticklabels=[])
        label = one_line(quantity, 60)
        plotting.text_at(figure, left, top + height / 2, label, rotation=90, va="center")

    return Part(width, HEAD + height + TICKS, draw)


def _annotate_peaks(axes: Axes, plotter: SpectrumPlotter, entry: Entry, wide: float) -> None:
    """Name the spectrum above its panel, and its tallest peaks where their labels have room."""
    spectrum, taken = np.nan_to_num(np.asarray(entry.spectrum)), list[float]()
    axes.set_ylim(min(0, spectrum.min()), 1.7 * spectrum.max() or 1)
    name = one_line(entry.name, int(wide / 1.6))
    axes.text(1, 1, name, transform=axes.transAxes, ha="right", va="top", weight="bold", size=6)
    low, high = axes.get_xlim()
    for peak in np.argsort(-spectrum, kind="stable")[:50]:
        x, label = plotter.places[peak], f"{round(plotter.places[peak], 2):g}"
        room = plotting.text_width(label) / wide * abs(high - low)
        at = float(np.clip(x, low + room / 2, high - room / 2))
        hidden = (spectrum[np.abs(plotter.places - at) < room / 2] > spectrum[peak]).any()
        if not hidden and len(taken) < LABELED_PEAKS and all(abs(at - x) > room for x in taken):
            axes.text(at, spectrum[peak], label, ha="center", va="bottom", size=6)
            taken.append(at)
