"""The figures of `identify`: the map with its legend, and each spectrum over its match."""

import math

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.identification import Material
from somrpm.analysis.library import UNKNOWN, Match, References
from somrpm.analysis.resampling import after_gaps
from somrpm.cube import Location
from somrpm.preprocessing.bands import BandChoice
from somrpm.scene_map import MainView
from somrpm_cli.console import Facts
from somrpm_cli.figures import plotting
from somrpm_cli.figures.images import one_line

LEGEND_ROWS, MOST_SHOWN = 30, 60
PANEL_COLUMNS, PANEL_MM = 4, (56, 38)


def material_map(raster: Array, rgba: Array, location: Location, listed: list[Facts]) -> bytes:
    """Draw the map with its legend. `listed` are the rows of materials.csv."""
    step = math.ceil(max(raster.shape[1:]) / plotting.MOST_SIDE)
    pixels = MainView(raster, 0, lambda where: rgba.take(raster[where], axis=0), step).whole()
    shape = pixels.shape[0] * step, raster.shape[2]
    *named, unknown = listed
    shown = [*named[: MOST_SHOWN - 1], unknown]
    columns, left_out = math.ceil(len(shown) / LEGEND_ROWS), len(listed) - len(shown)
    with plotting.new_figure(130 + 75 * columns, 135) as figure:
        axes = figure.subplots()
        plotting.show_image(axes, pixels, location, shape=shape)
        plotting.scale_bar(axes, shape, location)
        keys = [axes.plot([], [], "s", color=row["color"], markersize=7)[0] for row in shown]
        labels = [f"{one_line(row['name'], 40)} ({row['share']:.1%})" for row in shown]
        title = f"{left_out} rarer materials are in materials.csv" if left_out else None
        figure.legend(keys, labels, loc="outside right center", ncols=columns, title=title,
                      fontsize=7)  # fmt: skip
        return plotting.figure_bytes(figure)


def match_plots(
    bands: BandChoice, references: References, materials: list[Material], rgba: Array
) -> bytes:
    """Draw each material's mean spectrum, and its match scaled to it, as they were compared."""
    *named, unknown = materials
    shown = [(each, each.match) for each in (*named[: MOST_SHOWN - 1], unknown) if each.match]
    columns = min(PANEL_COLUMNS, max(len(shown), 1))
    rows = max(1, math.ceil(len(shown) / columns))
    width, height = max(PANEL_MM[0] * columns, 110), PANEL_MM[1] * rows + 22
    order = np.argsort(references.positions, kind="stable")
    places = references.positions[order]
    gaps = after_gaps(places)
    with plotting.new_figure(width, height) as figure:
        # Fixed margins, as fitting them to dozens of panels takes seconds.
        figure.set_layout_engine(None)
        figure.set_dpi(200)
        margins = {"left": 20 / width, "right": 1 - 4 / width, "top": 1 - 15 / height}
        grid = figure.add_gridspec(rows, columns, bottom=12 / height, hspace=0.65, wspace=0.3,
                                   **margins)  # fmt: skip
        for at, (material, match) in enumerate(shown):
            axes, color = figure.add_subplot(grid[at]), rgba[material.value, :3] / 255
            measured, fitted = (each[order] for each in _curves(references, material, match))
            if references.is_mass:
                axes.vlines(places, 0, measured, color=color, linewidth=1.5)
                axes.plot(places[fitted > 0], fitted[fitted > 0], "k.", markersize=2)
            else:
                x, *curves = (np.insert(each, gaps, np.nan) for each in (places, measured, fitted))
                axes.plot(x, curves[0], color=color, linewidth=2)
                axes.plot(x, curves[1], "k--", linewidth=0.7)
            name = f"unknown; nearest {match.nearest}" if material.name == UNKNOWN else match.name
            axes.set_title(f"{one_line(name, 32)}, {match.angle:.1f}°", fontsize=7)
            axes.tick_params(labelsize=6)
            if at + columns >= len(shown):
                plotting.spectral_axis(axes, bands.used_axis)
        label = "continuum removed" if references.continuum else "mean value"
        figure.supylabel(label, x=2 / width, fontsize=8)
        title = "Colour: the pixels' mean. Black: the library's spectrum, scaled to it."
        figure.suptitle(title, y=1 - 3 / height, fontsize=8)
        return plotting.figure_bytes(figure)


def _curves(references: References, material: Material, match: Match) -> tuple[Array, Array]:
    pair = [material.spectrum[references.compared], references.spectra[match.reference]]
    measured, reference = references.as_compared(np.array(pair))
    return measured, reference * np.nansum(measured * reference) / np.nansum(reference**2)
