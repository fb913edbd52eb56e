"""Plots of mean spectra: curves that break where bands were dropped, or sticks for masses."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.prepare.bands import BandChoice
from somrpm_cli.report.canvas import new_figure, png_bytes

REGION_COLOUR, REST_COLOUR = "#e66100", "#4d6a85"
AXIS_TITLES = {"nm": "wavelength (nm)", "1/cm": "wavenumber (1/cm)"}
LEGEND_ENTRIES = 16


class _Axis:
    def __init__(self, bands: BandChoice) -> None:
        axis = bands.used_axis
        self.places = bands.used + 1.0 if axis is None else axis.values.astype(float)
        self.title = "band" if axis is None else AXIS_TITLES.get(axis.unit, axis.unit)
        self.sticks = axis is not None and axis.unit == "m/z"
        self._runs = bands.runs

    def plot(self, axes: Any, values: Array, **style: Any) -> None:
        if self.sticks:
            heights = np.stack([np.zeros_like(values), values, values * np.nan], axis=1)
            axes.plot(self.places.repeat(3), heights.ravel(), lw=1, **style)
            return
        lone = np.flatnonzero(np.diff(self._runs) == 1)  # a line would not show these
        marked = (self._runs[lone] + lone).tolist()
        places, values = self._broken(self.places), self._broken(values)
        axes.plot(places, values, lw=1.2, marker="." * bool(marked), markevery=marked, **style)

    def shade(self, axes: Any, mean: Array, spread: Array, colour: str) -> None:
        if not self.sticks:
            low, high = self._broken(mean - spread), self._broken(mean + spread)
            axes.fill_between(self._broken(self.places), low, high, color=colour, alpha=0.2, lw=0)

    def _broken(self, values: Array) -> Array:
        return np.insert(values, self._runs[1:-1], np.nan)


def region_plot(
    bands: BandChoice, curves: Mapping[str, tuple[Array, Array]], apart: Array, named: Array
) -> bytes:
    """Show the region's and the rest's mean and spread, and below how far each band parts them."""
    axis = _Axis(bands)
    with new_figure(9, 5.6) as figure:
        title = "Mean spectrum" + (
            ", with the rest's mirrored"
            if axis.sticks
            else " \N{PLUS-MINUS SIGN} standard deviation"
        )
        above = figure.add_axes((0.09, 0.45, 0.68, 0.48), title=title)
        below = figure.add_axes((0.09, 0.1, 0.68, 0.22), sharex=above, xlabel=axis.title)
        styles = (REGION_COLOUR, 1), (REST_COLOUR, -1 if axis.sticks else 1)
        for (label, (mean, spread)), (colour, sign) in zip(curves.items(), styles, strict=True):
            axis.shade(above, mean, spread, colour)
            axis.plot(above, sign * mean, color=colour, label=label)
        above.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1, fontsize=9)
        below.set_title("Separation: difference of the means, in standard deviations")
        below.axhline(0, color="#bbbbbb", lw=0.8)
        axis.plot(below, apart, color="#333333")
        below.plot(axis.places[named], apart[named], "o", color=REGION_COLOUR, ms=4)
        lines = [f"{bands.label(bands.used[band]):.16}:  {apart[band]:+.2f}" for band in named]
        figure.text(0.785, 0.32, "\n".join(lines), va="top", fontsize=9, linespacing=1.6)
        return png_bytes(figure)


def class_plot(bands: BandChoice, spectra: Mapping[str, Array], colours: Array) -> bytes:
    axis = _Axis(bands)
    with new_figure(9, 4.4) as figure:
        from matplotlib.patheffects import withStroke

        axes = figure.add_axes((0.09, 0.13, 0.76, 0.78), xlabel=axis.title)
        axes.set_title("Mean spectrum of each class")
        for (name, mean), rgb in zip(spectra.items(), colours, strict=True):
            # A dark rim keeps pale colours visible, and tips show the sticks behind others.
            rim = [withStroke(linewidth=1.8, foreground="#00000060")]
            tips = {"marker": "o", "markevery": (1, 3), "ms": 4, "mec": "#444444", "mew": 0.4}
            style = tips if axis.sticks else {"path_effects": rim}
            axis.plot(axes, mean, color=rgb / 255, label=name, **style)
        lines = axes.lines[:LEGEND_ENTRIES]
        axes.legend(handles=lines, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
        return png_bytes(figure)
