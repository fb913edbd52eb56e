"""peaks.csv, its figure, and what metrics.json says of the signal that the peaks keep."""

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import OutputConfig
from somrpm.cube import Cube, SpectralAxis
from somrpm.engine.dataset import Dataset
from somrpm.engine.kept_signal import kept_signals
from somrpm.engine.scene import Block, Scene
from somrpm.io.writers.tables import write_csv
from somrpm.preprocessing.isotopes import isotope_groups
from somrpm_cli.console import Facts
from somrpm_cli.outputs.folder import OutputFolder

TABLE, FIGURE = "peaks.csv", "figures/peaks.png"
COLUMNS = ("band", "mz", "width", "mean", "max", "isotope_group", "isotope")
CORRELATED_PIXELS = 512
MOST_CORRELATED = 5000  # peaks, whose correlations take 100 MB


def peak_names(cube: Cube, output: OutputConfig) -> list[str]:
    return [TABLE, *[FIGURE] * output.figures] if cube.mean_spectrum else []


def peak_metrics(dataset: Dataset) -> Facts | None:
    (kept,), cube = kept_signals(dataset), dataset.scene.cube
    if kept is None:
        return None
    return {
        "picked": cube.mean_spectrum is not None,
        "count": cube.bands,
        "signal_kept": kept.share,
        "base_peaks_lost": len(kept.lost),
    }


def _areas(scene: Scene, block: Block) -> tuple[Array, Array, Array, int]:
    """Return the sums, the maxima, a few pixels and the count of those that hold any signal."""
    areas = scene.cube.read(*scene.lines(block.z, block.rows)).reshape(-1, scene.cube.bands)
    step = scene.cube.pixels // CORRELATED_PIXELS + 1
    areas = areas[areas.any(axis=1)]
    few = areas[block.number % step :: step].copy()
    return areas.sum(axis=0, dtype=float), areas.max(axis=0, initial=0), few, len(areas)


def _isotopes(axis: SpectralAxis, means: Array, pixels: Array) -> tuple[Array, Array]:
    from somrpm.io.peaks.finding import PROFILE_WINDOW

    assert axis.widths is not None
    correlation = None
    if len(pixels) > 2 and len(means) <= MOST_CORRELATED:
        shares = np.sqrt(pixels / pixels.sum(axis=1, keepdims=True))
        shares -= shares.mean(axis=0)
        shares /= np.maximum(np.linalg.norm(shares, axis=0), 1e-30)
        correlation = shares.T @ shares
    return isotope_groups(axis.values, axis.widths / PROFILE_WINDOW, means, correlation)


def write_peaks(folder: OutputFolder, dataset: Dataset, output: OutputConfig) -> None:
    cube = dataset.scene.cube
    if not (cube.mean_spectrum and (axis := cube.axis) and axis.widths is not None):
        return
    totals, maxima, few, count = np.zeros(cube.bands), np.zeros(cube.bands, np.float32), [], 0
    for _, (sums, most, pixels, filled) in dataset.map(_areas, "Listing peaks"):
        totals, maxima, count = totals + sums, np.maximum(maxima, most), count + filled
        few.append(pixels)
    means = (totals / count).astype(np.float32)
    first, place = _isotopes(axis, means, np.concatenate(few))
    columns = range(1, cube.bands + 1), axis.values, axis.widths, means, maxima, first + 1, place
    write_csv(folder.stage(TABLE), COLUMNS, zip(*columns, strict=True))
    if output.figures:
        from somrpm_cli.figures.peak_figure import peak_figure

        folder.write(FIGURE, peak_figure(*cube.mean_spectrum(), axis.values, axis.widths, means))
