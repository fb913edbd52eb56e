"""The figures of markers: each class with its spectrum and images, and depth profiles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

# It sets matplotlib up, so it comes first.
from somrpm_cli.report import plotting  # isort: split

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from somrpm._typing import Array
from somrpm.analysis.markers import Marker, profile_steps
from somrpm.analysis.spectra import MAPPED_MARKERS, GroupMaps
from somrpm.cube import Location
from somrpm.preprocessing.bands import BandChoice
from somrpm_cli.report.images import one_line
from somrpm_cli.report.plotting import axes_at

LABELLED = 5
WIDTH, ROW, MARGIN = 290, 46, 8  # in mm
REST = "#8a8a8a"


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


def _ink(color: str) -> Array:
    """Darken a pale color, so that a line of it shows on white."""
    rgb = np.frombuffer(bytes.fromhex(color[1:]), np.uint8) / 255
    return rgb * min(1, 0.6 / max(float(rgb @ [0.3, 0.59, 0.11]), 0.6))


def _png(figure: Figure) -> bytes:
    figure.set_layout_engine(None)
    return plotting.figure_bytes(figure, dpi=plotting.SCREEN_DPI)


def marker_sheet(
    groups: Sequence[Group], bands: BandChoice, maps: GroupMaps, location: Location, quantity: str
) -> bytes:
    with plotting.new_figure(WIDTH, ROW * len(groups) + 3) as figure:
        for row, group in enumerate(groups):
            top = MARGIN + ROW * row
            _spectrum(axes_at(figure, 62, top, 104, 28), bands, group, quantity)
            view = maps.clearest(group.number)
            shape = maps.shape[1:] if view is maps.above else None
            tint = LinearSegmentedColormap.from_list("", ["#202020", group.color])
            if sum(bytes.fromhex(group.color[1:])) < 300:
                tint = LinearSegmentedColormap.from_list("", ["#e4e4e4", group.color])
            axes = axes_at(figure, 8, top, 35, 30)
            _image(axes, view.shares[..., group.number], shape, location, cmap=tint, vmin=0)
            axes.set_title(f"{group.name}: {group.pixels:,} pixel{'s' * (group.pixels != 1)}")
            if shape:
                plotting.scale_bar(axes, shape, location)
            else:
                axes.set_xlabel("from the side")
            inside = view.pixels[..., group.number]
            for place, marker in enumerate(group.markers[:MAPPED_MARKERS]):
                axes, means = axes_at(figure, 172 + 39 * place, top, 35, 30), view.of(marker.band)
                low, high = _contrast(means, inside)
                _image(axes, means, shape, location, cmap="viridis", vmin=low, vmax=high)
                axes.set_title(_label(bands, marker) + _arrow(marker))
                fold = marker.log2_fold_change
                times = f", log₂ fold {fold:+.1f}" if np.isfinite(fold) else ""
                axes.set_xlabel(f"AUC {marker.auc:.2f}{times}")
            if not group.markers:
                figure.text(0.6, 1 - (top + 15) / (ROW * len(groups) + 3), "No band stands out.")
        return _png(figure)


def _contrast(means: Array, inside: Array) -> tuple[float, float]:
    """Cut off hot spots, but never the group itself, which may be a few pixels."""
    known = np.isfinite(means)
    ends = np.percentile(means[known], [1, 98])
    own = np.average(means[known], weights=inside[known])
    return min(ends[0], own), max(ends[1], own)


def _image(
    axes: Axes, values: Array, shape: tuple[int, ...] | None, location: Location, **colors: Any
) -> None:
    """A side view has no `shape`, and fills its frame."""
    plotting.show_image(axes, values, location if shape else None, shape=shape, **colors)
    if shape is None:
        axes.set_aspect("auto")


def _spectrum(axes: Axes, bands: BandChoice, group: Group, quantity: str) -> None:
    axis = bands.used_axis
    places = bands.used + 1.0 if axis is None else axis.values.astype(float)
    mass = axis is not None and axis.unit == "m/z"
    rest = -group.rest_mean if mass else group.rest_mean
    for values, color in ((rest, REST), (group.mean, _ink(group.color))):
        if axis is not None and mass and 2 * profile_steps(axis).sum() < len(places):
            axes.vlines(places, 0, values, color=color, linewidth=0.7)
        else:
            x, y = (np.insert(each, bands.runs[1:-1], np.nan) for each in (places, values))
            axes.plot(x, y, color=color, linewidth=0.9, marker="." if len(places) < 16 else "")
    if mass and (tallest := group.mean.max()) > 0:  # the others' matrix must not flatten the group
        axes.set_ylim(-0.6 * tallest, 1.05 * tallest)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(axis="y", nbins=4)
    axes.set_ylabel(quantity)
    plotting.spectral_axis(axes, axis)
    note = "grey: all others" + ", mirrored" * mass
    axes.annotate(note, (1, 0), (0, -24), "axes fraction", "offset points", ha="right", color=REST)
    # Labels stand side by side above the plot, in the order of their bands, so none hides another.
    labelled = sorted(group.markers[:LABELLED], key=lambda marker: places[marker.band])
    for slot, marker in enumerate(labelled):
        point = places[marker.band], group.mean[marker.band]
        axes.plot(*point, "o", color="black", markersize=2)
        axes.annotate(
            _label(bands, marker).removeprefix("m/z ") + _arrow(marker), point,
            ((slot + 0.5) / len(labelled), 1.06), textcoords="axes fraction", ha="center",
            fontweight="bold" if marker is group.markers[0] else "normal",
            arrowprops={"arrowstyle": "-", "linewidth": 0.4, "color": "#555555"},
        )  # fmt: skip


def depth_plot(
    groups: Sequence[Group], bands: BandChoice, maps: GroupMaps, depths: Array | None, quantity: str
) -> bytes:
    """Show the groups' shares above, and below them each group's best markers."""
    profile = maps.by_depth
    x = np.arange(maps.shape[0]) if depths is None else depths
    with plotting.new_figure(180, 58 + 30 * len(groups)) as figure:
        panels = [axes_at(figure, 22, 5, 118, 36)]
        panels[0].set(ylabel="share of the slice (%)", ylim=(-4, 104))
        for row, group in enumerate(groups):
            shares, ink = 100 * profile.shares[:, 0, group.number], _ink(group.color)
            panels[0].plot(x, shares, ".-", color=ink, label=group.name, markersize=3)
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
            axes.set_title(f"Markers of {group.name}, over its share", loc="left", pad=2)
            axes.set_ylabel(quantity)
            axes.locator_params(axis="y", nbins=3)
        for axes in panels:
            axes.set_xlim(panels[0].get_xlim())
            axes.locator_params(axis="x", integer=depths is None)
            if axes.lines:
                columns = 1 + (len(axes.lines) > 8)
                axes.legend(
                    loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, handlelength=1.4
                )
        panels[-1].set_xlabel("slice" if depths is None else "depth (µm)")
        return _png(figure)
