"""The pictures in figures/. Axes have fixed places, as a layout engine would double the time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.model import Model
from somrpm_cli.report.canvas import new_figure, png_bytes
from somrpm_cli.report.memo import for_last_model
from somrpm_cli.report.neuron_maps import u_matrix
from somrpm_cli.scene_map import SceneMap
from somrpm_cli.som.grid import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MODEL_FIGURES = ("color_som", "u_matrix", "som_errors", "rpm_energy")
LONGEST_SLICE_SIDE = 1000
EMPTY_NEURON = "#e8e8e8"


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
    grid, palette = model.som.grid, model.palettes[0]
    return (
        _lattice(grid, f"Colour SOM: {palette.name} palette", facecolors=palette.rgb / 255),
        _lattice(
            grid, "U-matrix: mean distance to the neighbours", array=u_matrix(model), cmap="bone_r"
        ),
        _errors(model),
        _energy(model),
    )


def _lattice(grid: Grid, title: str, ticks: list[int] | None = None, **colouring: Any) -> bytes:
    """Draw a cell for each neuron, with row 0 on top."""
    with new_figure(5.6 if "array" in colouring else 4.8, 0.9 + 4 * grid.row_spacing) as figure:
        from matplotlib.collections import PolyCollection

        width, height = figure.get_size_inches()
        bottom, tall = 0.5 / height, 4 * grid.row_spacing / height
        axes = figure.add_axes((0.6 / width, bottom, 4 / width, tall), frameon=False, title=title)
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
        if grid.hexagonal:
            corners = np.array([(0, -4), (3, -2), (3, 2), (0, 4), (-3, 2), (-3, -2)]) / 6
        outlines = np.stack(grid.places()[::-1], 1)[:, None] + corners
        cells = PolyCollection(outlines, edgecolors="face", linewidths=0.3, **colouring)
        axes.add_collection(cells, autolim=False)
        (left, top), (right, low) = outlines.min((0, 1)), outlines.max((0, 1))
        marks = range(0, grid.size, -(-grid.size // 4))
        axes.set(xticks=marks, yticks=marks, xlabel="column", ylabel="row")
        axes.set(xlim=(left, right), ylim=(low, top))
        axes.tick_params(length=0)
        if "array" in colouring:
            bar = figure.add_axes((4.72 / width, bottom, 0.14 / width, tall))
            figure.colorbar(cells, bar, ticks=ticks, format="{x:,.0f}" if ticks else "{x:.4g}")
            bar.minorticks_off()
        return png_bytes(figure)


def _hits(grid: Grid, hits: Array) -> bytes:
    import matplotlib  # `_model_figures` has set it up

    most = max(2, int(hits.max()))
    return _lattice(
        grid,
        "Hits: pixels of each neuron (grey: none)",
        ticks=sorted({round(count) for count in np.geomspace(1, most, 5)}),
        array=np.ma.masked_equal(hits, 0),
        cmap=matplotlib.colormaps["viridis"].with_extremes(bad=EMPTY_NEURON),
        norm=matplotlib.colors.LogNorm(1, most),
    )


def _panels(figure: "Figure", titles: tuple[str, str], xlabel: str) -> list[Any]:
    panels = []
    for left, title in zip((0.1, 0.6), titles, strict=True):
        axes = figure.add_axes((left, 0.16, 0.37, 0.7), xlabel=xlabel)
        axes.set_title(title, pad=14)
        axes.locator_params(axis="x", nbins=4, integer=True, min_n_ticks=1)
        axes.locator_params(axis="y", nbins=4)
        panels.append(axes)
    return panels


def _errors(model: Model) -> bytes:
    curves = model.som.quantization_curve, model.som.topographic_curve
    with new_figure(8, 3.2) as figure:
        panels = _panels(figure, ("Quantization error", "Topographic error"), "epoch")
        for axes, curve in zip(panels, curves, strict=True):
            axes.plot(np.arange(len(curve)) + 1, curve, marker="." if len(curve) < 30 else "")
        return png_bytes(figure)


def _energy(model: Model) -> bytes:
    """Rigidities have energies of unlike scale, so several are shown relative to their fall."""
    several = len(model.layouts) > 1
    with new_figure(8, 3.2) as figure:
        flat, ring = _panels(
            figure, ("RPM energy: flat stage", "RPM energy: ring stage"), "iteration"
        )
        for layout in model.layouts:
            for axes, energy in ((flat, layout.flat_energy), (ring, layout.ring_energy)):
                if several and len(energy):
                    energy = (energy - energy.min()) / (np.ptp(energy) or 1)
                axes.plot(energy, label=f"rigidity {layout.rigidity:g}")
        if several:
            flat.set_ylabel("scaled to 0..1")
            ring.legend(loc="upper right", fontsize=8, ncols=1 + len(model.layouts) // 11)
        if not len(model.layouts[0].flat_energy):
            flat.set(xticks=[], yticks=[])
            flat.text(0.5, 0.5, "turned off", ha="center", transform=flat.transAxes)
        return png_bytes(figure)


def _orthogonal_slices(model: Model, scene: SceneMap) -> bytes:
    sizes, names = scene.bmu.shape, ("slice", "row", "column")
    with new_figure(11, 4) as figure:
        for fixed, (down, across) in enumerate(((1, 2), (0, 2), (0, 1))):
            where: list[int | slice] = [slice(0, n, -(-n // LONGEST_SLICE_SIDE)) for n in sizes]
            where[fixed] = sizes[fixed] // 2
            axes = figure.add_axes((0.06 + 0.33 * fixed, 0.13, 0.265, 0.76))
            axes.imshow(
                scene.picture(model.palettes[0], tuple(where), shade=True),
                extent=(-0.5, sizes[across] - 0.5, sizes[down] - 0.5, -0.5),
                aspect="auto" if fixed else "equal",  # the slices' thickness is not known
                interpolation="nearest",
            )
            axes.set(
                title=f"{names[fixed]} {where[fixed]}", xlabel=names[across], ylabel=names[down]
            )
            axes.locator_params(nbins=4, integer=True, min_n_ticks=1)
        return png_bytes(figure)
