"""The pictures that `run` writes to its folder figures/."""

from itertools import cycle

import numpy as np

from somrpm._typing import Array
from somrpm.model import Model
from somrpm.scene_map import SceneMap
from somrpm.som.grid import Grid
from somrpm_cli.figures.chart import LINE, Box, Figure, Panel, Span, span_of, ticks
from somrpm_cli.figures.neuron_maps import for_last_model, u_matrix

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


def neuron_outlines(grid: Grid) -> Array:
    """Return (neurons, corners, 2): x by column, and y by row."""
    return np.stack(grid.places()[::-1], axis=1)[:, None] + (HEXAGON if grid.hexagonal else SQUARE)


def _lattice(grid: Grid, title: str, colors: Array, right_margin: int = 130) -> Panel:
    """Draw a cell for each neuron, with row 0 on top."""
    outlines = neuron_outlines(grid)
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
    """Plot the RPM's energy.

    Rigidities have energies of unlike scale, so several are shown relative to their fall.
    """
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
