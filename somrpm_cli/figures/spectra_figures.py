"""Mean spectra as curves or sticks, and the `spectra.png` of `roi` and `cluster`."""

from collections.abc import Mapping
from typing import Any

# It sets matplotlib up, so it comes first.
from somrpm_cli.figures import plotting  # isort: split

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patheffects import withStroke

from somrpm._typing import Array
from somrpm.analysis.markers import profile_steps
from somrpm.preprocessing.bands import BandChoice
from somrpm_cli.figures.images import one_line
from somrpm_cli.figures.run_figures import REGION_COLOR, REST_COLOR

FEW_BANDS = 16  # each of so few gets a dot
PALE = 0.72  # a lighter color gets a dark rim, to show on white
LEGEND_ENTRIES = 20


class SpectrumPlotter:
    """Draws values of the used bands: sticks for peaks, or else a curve with gaps."""

    def __init__(self, bands: BandChoice) -> None:
        self.axis = axis = bands.used_axis
        self.places = bands.used + 1.0 if axis is None else axis.values.astype(float)
        self.masses = axis is not None and axis.unit == "m/z"
        self.sticks = bool(axis and self.masses and 2 * profile_steps(axis).sum() < len(bands.used))
        self._runs = bands.runs

    def frame(self, axes: Axes, quantity: str = "") -> None:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_ylabel(quantity)
        plotting.spectral_axis(axes, self.axis)

    def plot(self, axes: Axes, values: Array, color: str, base: float = 0) -> None:
        style: dict[str, Any] = {"color": color, "linewidth": 0.9}
        if np.dot(to_rgb(color), (0.3, 0.59, 0.11)) > PALE:
            style["path_effects"] = [withStroke(linewidth=1.4, foreground="#555555")]
        if self.sticks:
            axes.vlines(self.places, base, values, **style)
            return
        axes.plot(self._broken(self.places), self._broken(values), **style)
        dots = self._runs[:-1][np.diff(self._runs) == 1] if len(values) >= FEW_BANDS else ...
        axes.plot(self.places[dots], values[dots], ".", markersize=3, **style)

    def shade(self, axes: Axes, low: Array, high: Array, color: str) -> None:
        x, low, high = map(self._broken, (self.places, low, high))
        axes.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0)

    def _broken(self, values: Array) -> Array:
        return np.insert(values, self._runs[1:-1], np.nan)


def region_plot(
    bands: BandChoice, curves: Mapping[str, tuple[Array, Array]], auc: Array, named: Array
) -> bytes:
    """Show the region's and the rest's mean and spread, and how well each band separates them."""
    plotter, colors = SpectrumPlotter(bands), (REGION_COLOR, REST_COLOR)
    with plotting.new_figure(186, 112) as figure:
        plotting.resize(figure, 186, 112)
        above, below = (plotting.axes_at(figure, 19, y, 117, h) for y, h in ((7, 50), (75, 26)))
        below.sharex(above)
        for (mean, spread), color in reversed(list(zip(curves.values(), colors, strict=True))):
            plotter.plot(above, -mean if plotter.masses and color == REST_COLOR else mean, color)
            if not plotter.masses:
                plotter.shade(above, mean - spread, mean + spread, color)
        ending = ", with the rest's mirrored" if plotter.masses else " ± standard deviation"
        above.set_title(f"Mean spectrum{ending}", loc="left")
        plotter.frame(above)
        plotting.Legend(list(zip(curves, colors, strict=True)), 45, 1).draw(figure, 140, 8)

        below.axhline(0.5, color="#bbbbbb", linewidth=0.6)
        plotter.plot(below, auc, "#333333", base=0.5)
        below.plot(plotter.places[named], auc[named], "o", color=REGION_COLOR, markersize=3.5)
        title = "AUC: the chance that a normalised pixel of the region is the higher"
        below.set_title(title, loc="left")
        below.set_ylim(-0.04, 1.04)
        plotter.frame(below)
        lines = (f"{one_line(bands.label(bands.used[at]), 18)}:  {auc[at]:.2f}" for at in named)
        plotting.text_at(figure, 140, 77, "\n".join(lines), linespacing=1.5)
        return plotting.figure_bytes(figure, dpi=plotting.SCREEN_DPI)


def class_plot(bands: BandChoice, spectra: Mapping[str, Array], colors: Array) -> bytes:
    plotter = SpectrumPlotter(bands)
    entries = [(name, to_hex(rgb / 255)) for name, rgb in zip(spectra, colors, strict=True)]
    with plotting.new_figure(170, 92) as figure:
        legend = plotting.Legend(entries[:LEGEND_ENTRIES], 70, 1)
        plotting.resize(figure, 150 + legend.width, max(92, legend.height + 10))
        axes = plotting.axes_at(figure, 19, 7, 124, 73)
        for name, color in entries:
            plotter.plot(axes, spectra[name], color)
            if plotter.sticks:  # tips show the sticks that stand behind others
                axes.plot(plotter.places, spectra[name], ".", color=color, markersize=4)
        axes.set_title("Mean spectrum of each class", loc="left")
        plotter.frame(axes)
        legend.draw(figure, 147, 7)
        return plotting.figure_bytes(figure, dpi=plotting.SCREEN_DPI)
