"""The figures of markers: each class with its spectrum and images, and depth profiles.

The sheet is drawn with `chart.py`. With matplotlib, its many panels would take most of `cluster`.
"""

from collections.abc import Sequence
from typing import NamedTuple

# It sets matplotlib up, so it comes first.
from somrpm_cli.figures import plotting  # isort: split

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize, to_hex
from PIL import Image

from somrpm._typing import Array
from somrpm.analysis.markers import Marker
from somrpm.analysis.spectra import MAPPED_MARKERS, GroupMaps
from somrpm.cube import Location
from somrpm.preprocessing.bands import BandChoice
from somrpm_cli.figures.chart import LINE, TEXT, TITLE, Box, Figure, Panel, span_of
from somrpm_cli.figures.images import font, one_line, png_bytes
from somrpm_cli.figures.place import pixel_spacing
from somrpm_cli.figures.plotting import axes_at
from somrpm_cli.figures.spectra_figures import FEW_BANDS, SpectrumPlotter

LABELED = 5
REST = "#8a8a8a"
# In dots, within a row of the sheet.
WIDTH, ROW, TOP, BOTTOM = 1712, 280, 54, 231
IMAGE_WIDTH, CLASS_MIDDLE, MARKER_MIDDLES = 207, 150, (1119, 1349, 1579)
PLOT = Box(376, TOP, 980, 219)
MARGIN = 10


class Group(NamedTuple):
    number: int  # from 0
    name: str
    color: str
    pixels: int
    mean: Array  # normalized, as is the rest's
    rest_mean: Array
    markers: Sequence[Marker]


def _label(bands: BandChoice, marker: Marker) -> str:
    """Name a band in as many digits as a figure needs."""
    if (axis := bands.used_axis) is None:
        return one_line(bands.label(bands.used[marker.band]), 18)
    if axis.unit == "m/z":
        return f"m/z {round(marker.position or float(axis.values[marker.band]), 3):.10g}"
    return one_line(f"{axis.values[marker.band]:.5g} {axis.unit}".strip(), 18)


def _arrow(marker: Marker) -> str:
    return " ↓" * (marker.auc < 0.5)


def _darkened(color: str) -> str:
    """Darken a pale color, so that a line of it shows on white."""
    rgb = np.frombuffer(bytes.fromhex(color[1:]), np.uint8) / 255
    return to_hex(tuple(rgb * min(1, 0.6 / max(float(rgb @ [0.3, 0.59, 0.11]), 0.6))))


def _image(
    row: Figure, middle: int, values: Array, ratio: float | None, colors: Colormap,
    low: float, high: float | None = None,
) -> Box:  # fmt: skip
    """Draw an image whose height over its width is `ratio`. Without one, it fills its frame."""
    wide, tall = IMAGE_WIDTH, BOTTOM - TOP
    if ratio:
        wide, tall = max(1, int(min(wide, tall / ratio))), max(1, int(min(tall, wide * ratio)))
    left, top = middle - wide // 2, (TOP + BOTTOM - tall) // 2
    box = Box(left, top, left + wide, top + tall)
    row.picture(colors(Normalize(low, high)(np.ma.masked_invalid(values)), bytes=True), box)
    row.outline(box)
    return box


def marker_sheet(
    groups: Sequence[Group], bands: BandChoice, maps: GroupMaps, location: Location, quantity: str
) -> bytes:
    rows = []
    for group in groups:
        _spectrum(row := Figure(WIDTH, ROW), bands, group, quantity)
        _images(row, bands, group, maps, location)
        rows.append(row.pixels())
    return png_bytes(Image.fromarray(np.vstack(rows)))


def _images(
    row: Figure, bands: BandChoice, group: Group, maps: GroupMaps, location: Location
) -> None:
    view, shape = maps.clearest(group.number), maps.shape[1:]
    aspect = pixel_spacing(location, shape).aspect
    ratio = shape[0] / shape[1] * aspect if view is maps.above else None
    ground = "#e4e4e4" if sum(bytes.fromhex(group.color[1:])) < 300 else "#202020"
    tint = LinearSegmentedColormap.from_list("", [ground, group.color])
    box = _image(row, CLASS_MIDDLE, view.shares[..., group.number], ratio, tint, 0)
    name = one_line(group.name, 80)  # a long one runs on above the spectrum
    row.text(
        max(CLASS_MIDDLE - font(TITLE).getlength(name) / 2, MARGIN), TOP - 37, name, size=TITLE
    )
    row.text(CLASS_MIDDLE, TOP - 14, f"{group.pixels:,} pixel{'s' * (group.pixels != 1)}", "mm")
    if ratio:
        pixels, label = plotting.scale_length(shape, location)
        length, y = pixels / shape[1] * (box.right - box.left), box.bottom + 12
        row.line([(box.left, y), (box.left + length, y)], width=4)
        row.text(box.left + length + 8, y, label)
    else:
        row.text(CLASS_MIDDLE, box.bottom + 15, "from the side", "mm")
    for middle, marker in zip(MARKER_MIDDLES, group.markers, strict=False):
        means, fold = view.of(marker.band), marker.log2_fold_change
        ends = _contrast(means, view.pixels[..., group.number])
        _image(row, middle, means, ratio, colormaps["viridis"], *ends)
        row.text(middle, box.top - 15, _label(bands, marker) + _arrow(marker), "mm", TITLE)
        times = f", log₂ fold {fold:+.1f}" if np.isfinite(fold) else ""
        row.text(middle, box.bottom + 15, f"AUC {marker.auc:.2f}{times}", "mm")
    if not group.markers:
        row.text(MARKER_MIDDLES[0], (TOP + BOTTOM) / 2, "No band stands out.", "mm")


def _contrast(means: Array, inside: Array) -> tuple[float, float]:
    """Cut off hot spots, but never the group itself, which may be a few pixels."""
    known = np.isfinite(means)
    ends = np.percentile(means[known], [1, 98])
    own = np.average(means[known], weights=inside[known])
    return min(ends[0], own), max(ends[1], own)


def _spectrum(row: Figure, bands: BandChoice, group: Group, quantity: str) -> None:
    kind = SpectrumPlotter(bands)
    places, rest = kind.places, -group.rest_mean if kind.masses else group.rest_mean
    heights = span_of(rest, group.mean, [0] * kind.sticks)
    if kind.masses and (tallest := float(group.mean.max())) > 0:
        heights = -0.6 * tallest, 1.05 * tallest  # the others' matrix must not flatten the group
    panel = Panel(row, PLOT, span_of(places), heights)
    for values, color in (
        (rest.clip(*heights), REST),
        (group.mean.clip(*heights), _darkened(group.color)),
    ):
        if kind.sticks:
            panel.curve(places.repeat(3), np.outer(values, [0, 1, 0]).ravel(), color, 1)
            continue
        for run in np.split(np.arange(len(places)), bands.runs[1:-1]):
            panel.spectrum(places[run], values[run], color)
        if len(places) < FEW_BANDS:
            row.dots(panel.places(places, values)[np.isfinite(values)], color, 3)
    panel.frame("", one_line(kind.axis.title, 36) if kind.axis else "band", whole_x=not kind.axis)
    row.text_upwards(PLOT.left - 86, (PLOT.top + PLOT.bottom) // 2, quantity)
    note = "grey: all others" + ", mirrored" * kind.masses
    middle = PLOT.right - font(TEXT).getlength(note) / 2
    row.text(middle, PLOT.bottom + 2 * LINE, note, "mm", color=REST)
    # Labels stand side by side above the plot, in the order of their bands, so none hides another.
    labeled = sorted(group.markers[:LABELED], key=lambda marker: places[marker.band])
    for slot, marker in enumerate(labeled):
        point = panel.places(places[marker.band], np.clip(group.mean[marker.band], *heights))
        x = PLOT.left + (slot + 0.5) / len(labeled) * (PLOT.right - PLOT.left)
        row.line([x, TOP - 6, *point], "#555555", 0.5)
        row.dots(point[None], "black", 2.5)
        label = _label(bands, marker).removeprefix("m/z ") + _arrow(marker)
        row.text(x, TOP - 17, label, "mm", bold=marker is group.markers[0])


def depth_plot(
    groups: Sequence[Group], bands: BandChoice, maps: GroupMaps, depths: Array | None, quantity: str
) -> bytes:
    """Show the groups' shares above, and below them each group's best markers."""
    profile = maps.by_depth
    x = np.arange(maps.shape[0]) if depths is None else depths
    names, columns = [one_line(group.name, 40) for group in groups], 1 + (len(groups) > 8)
    with plotting.new_figure(1, 1) as figure:
        legend = columns * (max(map(plotting.text_width, names)) + 10)
        plotting.resize(figure, 140 + max(legend, 40), 58 + 30 * len(groups))
        panels = [axes_at(figure, 22, 5, 118, 36)]
        panels[0].set(ylabel="share of the slice (%)", ylim=(-4, 104))
        for row, group in enumerate(groups):
            shares, ink = 100 * profile.shares[:, 0, group.number], _darkened(group.color)
            panels[0].plot(x, shares, ".-", color=ink, label=names[row], markersize=3)
            panels.append(axes := axes_at(figure, 22, 51 + 30 * row, 118, 20))
            axes.fill_between(
                x, shares / 100, step="mid", color=ink, alpha=0.2, linewidth=0,
                transform=axes.get_xaxis_transform(),
            )  # fmt: skip
            for marker, dashes in zip(
                group.markers[:MAPPED_MARKERS], ("-", "--", ":"), strict=False
            ):
                label = _label(bands, marker) + _arrow(marker)
                axes.plot(x, profile.of(marker.band)[:, 0], dashes, color=ink, label=label)
            axes.set_title(f"Markers of {names[row]}, over its share", loc="left", pad=2)
            axes.set_ylabel(quantity)
            axes.locator_params(axis="y", nbins=3)
        for axes in panels:
            axes.set_xlim(panels[0].get_xlim())
            axes.locator_params(axis="x", integer=depths is None)
            if axes.lines:
                across = columns if axes is panels[0] else 1
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=across, handlelength=1.4)
        panels[-1].set_xlabel("slice" if depths is None else "depth (µm)")
        return plotting.figure_bytes(figure, dpi=plotting.SCREEN_DPI)
