"""The pictures in figures/, and the plots of mean spectra that `roi` and `cluster` write."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np

from somrpm._typing import Array
from somrpm.model import Model
from somrpm.preprocessing.bands import BandChoice
from somrpm.scene_map import SceneMap
from somrpm.som.grid import Grid
from somrpm_cli.report.chart import (
    LINE,
    SMALL,
    Box,
    Color,
    Figure,
    Panel,
    Span,
    finite_runs,
    span_of,
    ticks,
)
from somrpm_cli.report.images import one_line
from somrpm_cli.report.neuron_maps import for_last_model, u_matrix

MODEL_FIGURES = ("color_som", "u_matrix", "som_errors", "rpm_energy")
LEFT, TOP, BELOW = 90, 40, 56  # margins of a panel
LATTICE_SIDE, SLICE_SIDE = 440, 300
SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
HEXAGON = np.array([(0, -4), (3, -2), (3, 2), (0, 4), (-3, 2), (-3, -2)]) / 6
VIRIDIS = np.array(
    [(68, 1, 84), (65, 68, 135), (42, 120, 142), (34, 168, 132), (122, 209, 81), (253, 231, 37)]
)
LIGHT_TO_DARK = np.array([(255, 255, 255), (167, 199, 199), (84, 84, 116), (0, 0, 0)])
EMPTY_NEURON = 232
CURVE_COLORS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2")

Curve = tuple[Array, Array]


def figure_names(depth: int) -> list[str]:
    names = [*MODEL_FIGURES, "hits", *(["orthogonal_slices"] if depth > 1 else [])]
    return [f"figures/{name}.png" for name in names]


def draw_figures(model: Model, scene: SceneMap) -> dict[str, bytes]:
    depth = len(scene.bmu)
    figures = [*_model_figures(model), _hits(model.som.grid, scene.hits)]
    if depth > 1:
        figures.append(_orthogonal_slices(model, scene))
    return dict(zip(figure_names(depth), figures, strict=True))


@for_last_model
def _model_figures(model: Model) -> tuple[bytes, ...]:
    palette = model.palettes[0]
    color_som = _lattice(model.som.grid, f"Colour SOM: {palette.name} palette", palette.rgb, 30)
    return color_som.figure.png(), _u_matrix(model), _errors(model), _energy(model)


def _lattice(grid: Grid, title: str, colors: Array, right_margin: int = 130) -> Panel:
    """Draw a cell for each neuron, with row 0 on top."""
    centers = np.stack(grid.places()[::-1], axis=1)
    outlines = centers[:, None] + (HEXAGON if grid.hexagonal else SQUARE)
    (left, top), (right, bottom) = outlines.min((0, 1)), outlines.max((0, 1))
    box = Box(50, TOP, 50 + LATTICE_SIDE, TOP + round(LATTICE_SIDE * grid.row_spacing))
    figure = Figure(box.right + right_margin, box.bottom + BELOW)
    panel = Panel(figure, box, (left, right), (bottom, top))
    cells = panel.places(outlines[..., 0], outlines[..., 1])
    for cell, color in zip(cells, colors.tolist(), strict=True):
        figure.polygon(cell, tuple(color))
    panel.frame(title, "column; rows run down", whole_x=True, whole_y=True)
    return panel


def _ramp(stops: Array, span: Span, values: Array) -> Array:
    places = np.linspace(*span, len(stops))
    channels = [np.interp(values, places, channel) for channel in stops.T]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


def _with_scale(lattice: Panel, stops: Array, span: Span, labels: dict[float, str]) -> bytes:
    figure, (_, top, right, bottom) = lattice.figure, lattice.box
    bar = Panel(figure, Box(right + 14, top, right + 30, bottom), (0, 1), span)
    figure.picture(_ramp(stops, span, np.linspace(*span, 256)[::-1, None]), bar.box)
    for value, label in labels.items():
        x, y = bar.places(1, value)
        figure.line([(x, y), (x + 5, y)])
        figure.text(x + 8, y, label)
    return figure.png()


def _u_matrix(model: Model) -> bytes:
    span = span_of(distances := u_matrix(model))
    title = "U-matrix: mean distance to the neighbours"
    lattice = _lattice(model.som.grid, title, _ramp(LIGHT_TO_DARK, span, distances))
    return _with_scale(lattice, LIGHT_TO_DARK, span, ticks(span, 6))


def _hits(grid: Grid, hits: Array) -> bytes:
    most = max(2, int(hits.max()))
    span = 0.0, np.log(most)
    colors = _ramp(VIRIDIS, span, np.log(np.maximum(hits, 1)))
    colors[hits == 0] = EMPTY_NEURON
    lattice = _lattice(grid, "Hits: pixels of each neuron (grey: none)", colors)
    labels = {np.log(count): f"{count:,.0f}" for count in np.geomspace(1, most, 5).round()}
    return _with_scale(lattice, VIRIDIS, span, labels)


def _side_by_side(figure: Figure, panels: dict[str, list[Curve]], x_title: str) -> None:
    for left, (title, curves) in zip((LEFT, LEFT + 440), panels.items(), strict=True):
        x_span, y_span = (span_of(*parts) for parts in zip(*curves, strict=True))
        panel = Panel(figure, Box(left, TOP, left + 320, 296), x_span, y_span)
        panel.frame(title, x_title, whole_x=True)
        for curve, color in zip(curves, cycle(CURVE_COLORS)):
            panel.curve(*curve, color)


def _errors(model: Model) -> bytes:
    som, figure = model.som, Figure(880, 352)
    epochs = np.arange(len(som.quantization_curve)) + 1
    panels = {
        "Quantization error": [(epochs, som.quantization_curve)],
        "Topographic error": [(epochs, som.topographic_curve)],
    }
    _side_by_side(figure, panels, "epoch")
    return figure.png()


def _energy(model: Model) -> bytes:
    """Rigidities have energies of unlike scale, so several are shown relative to their fall."""
    layouts, several = model.layouts, len(model.layouts) > 1

    def curve(energy: Array) -> Curve:
        if several and len(energy):
            energy = (energy - energy.min()) / (np.ptp(energy) or 1)
        return np.arange(len(energy)), energy

    scaled = ", scaled" if several else ""
    flat_note = scaled if len(layouts[0].flat_energy) else ", turned off"
    panels = {
        f"RPM energy: flat stage{flat_note}": [curve(each.flat_energy) for each in layouts],
        f"RPM energy: ring stage{scaled}": [curve(each.ring_energy) for each in layouts],
    }
    figure = Figure(1040 if several else 880, max(352, TOP + LINE * len(layouts)))
    _side_by_side(figure, panels, "iteration")
    if several:
        names = [f"rigidity {layout.rigidity:g}" for layout in layouts]
        figure.legend(870, TOP, list(zip(names, cycle(CURVE_COLORS))))
    return figure.png()


def _orthogonal_slices(model: Model, scene: SceneMap) -> bytes:
    sizes, names = scene.bmu.shape, ("slice", "row", "column")
    figure = Figure(3 * (LEFT + SLICE_SIDE) + 30, TOP + SLICE_SIDE + BELOW)
    for fixed, (down, across) in enumerate(((1, 2), (0, 2), (0, 1))):
        where: list[int | slice] = [slice(0, n, 1 + n // (4 * SLICE_SIDE)) for n in sizes]
        where[fixed] = sizes[fixed] // 2
        width = height = SLICE_SIDE  # the slices' thickness is not known
        if fixed == 0:
            width, height = (max(1, SLICE_SIDE * n // max(sizes[1:])) for n in (sizes[2], sizes[1]))
        left = LEFT + fixed * (LEFT + SLICE_SIDE)
        box = Box(left, TOP, left + width, TOP + height)
        figure.picture(scene.picture(model.palettes[0], tuple(where), shade=True), box)
        panel = Panel(figure, box, (-0.5, sizes[across] - 0.5), (sizes[down] - 0.5, -0.5))
        x_title = f"{names[across]}; {names[down]}s run down"
        panel.frame(f"{names[fixed]} {where[fixed]}", x_title, whole_x=True, whole_y=True)
    return figure.png()


REGION_COLOR, REST_COLOR = "#e66100", "#4d6a85"
FAINT = "33"  # opacity, to follow a color
RIM_COLOR = "#00000060"  # keeps pale colors visible
LEGEND_ENTRIES = 20


class _Axis:
    def __init__(self, bands: BandChoice) -> None:
        axis = bands.used_axis
        self.places = bands.used + 1.0 if axis is None else axis.values.astype(float)
        self.title = "band" if axis is None else axis.title
        self.sticks = axis is not None and axis.unit == "m/z"
        self._numbered, self._gaps = axis is None, bands.runs[1:-1]

    def panel(self, figure: Figure, box: Box, title: str, *values: Array) -> Panel:
        """Draw a frame that holds these values."""
        heights = span_of(*values, [0] if self.sticks else [])
        panel = Panel(figure, box, span_of(self.places), heights)
        panel.frame(title, self.title, whole_x=self._numbered)
        return panel

    def plot(
        self, panel: Panel, values: Array, color: Color, width: float = 1.5, base: float = 0
    ) -> None:
        if self.sticks:
            heights = np.stack([np.full_like(values, base), values, np.nan * values], axis=1)
            panel.curve(self.places.repeat(3), heights.ravel(), color, width)
        else:
            panel.curve(self._broken(self.places), self._broken(values), color, width)

    def shade(self, panel: Panel, low: Array, high: Array, color: Color) -> None:
        edges = (panel.places(self._broken(self.places), self._broken(y)) for y in (low, high))
        for run in finite_runs(np.hstack(list(edges))):
            panel.figure.polygon(np.vstack([run[:, :2], run[::-1, 2:]]), color)

    def _broken(self, values: Array) -> Array:
        return np.insert(values, self._gaps, np.nan)


def region_plot(
    bands: BandChoice, curves: Mapping[str, tuple[Array, Array]], auc: Array, named: Array
) -> bytes:
    """Show the region's and the rest's mean and spread, and how well each band separates them."""
    axis, figure, box = _Axis(bands), Figure(990, 640), Box(90, 40, 750, 330)
    (mean, spread), (rest, rest_spread) = curves.values()
    if axis.sticks:
        rest = -rest
        above = axis.panel(figure, box, "Mean spectrum, with the rest's mirrored", mean, rest)
    else:
        edges = mean - spread, mean + spread, rest - rest_spread, rest + rest_spread
        above = axis.panel(figure, box, "Mean spectrum ± standard deviation", *edges)
        axis.shade(above, *edges[:2], REGION_COLOR + FAINT)
        axis.shade(above, *edges[2:], REST_COLOR + FAINT)
    axis.plot(above, rest, REST_COLOR)
    axis.plot(above, mean, REGION_COLOR)
    figure.legend(770, 50, list(zip(curves, (REGION_COLOR, REST_COLOR), strict=True)))

    title = "AUC: the chance that a normalised pixel of the region is the higher"
    below = Panel(figure, Box(90, 430, 750, 580), above.x, (-0.04, 1.04))
    below.frame(title, axis.title)
    figure.line(below.places(below.x, 0.5), "#bbbbbb")
    axis.plot(below, auc, "#333333", base=0.5)
    figure.dots(below.places(axis.places[named], auc[named]), REGION_COLOR, 3.5)
    for index, band in enumerate(named):
        line = f"{one_line(bands.label(bands.used[band]), 16)}:  {auc[band]:.2f}"
        figure.text(770, 440 + LINE * index, line, size=SMALL)
    return figure.png()


def class_plot(bands: BandChoice, spectra: Mapping[str, Array], colors: Array) -> bytes:
    axis, figure = _Axis(bands), Figure(990, 484)
    title = "Mean spectrum of each class"
    panel = axis.panel(figure, Box(90, 40, 840, 424), title, *spectra.values())
    entries = list(zip(spectra, map(tuple, colors.tolist()), strict=True))
    for name, color in entries:
        mean = spectra[name]
        axis.plot(panel, mean, RIM_COLOR, 2.5)
        axis.plot(panel, mean, color)
        if axis.sticks:  # tips show the sticks that stand behind others
            tips = panel.places(axis.places, mean)[np.isfinite(mean)]
            figure.dots(tips, RIM_COLOR, 3.5)
            figure.dots(tips, color, 2.5)
    figure.legend(860, 50, entries[:LEGEND_ENTRIES])
    return figure.png()
