"""What `roi` and `cluster` write: a map of groups of pixels, and each group's spectrum."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.classes import Classes
from somrpm.analysis.spectra import mean_and_spread, separation
from somrpm.color.distinct import distinct_colors
from somrpm.errors import InputError
from somrpm.io.writers import write_raster
from somrpm.io.writers.envi import write_library
from somrpm.io.writers.png import write_png
from somrpm.io.writers.tables import csv_text
from somrpm.preprocessing.bands import BandChoice
from somrpm.scene_map import MARKED, NO_NEURON, MainView, strips
from somrpm_cli.console import Facts
from somrpm_cli.finished_run import FinishedRun
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.report.figures import class_plot, region_plot
from somrpm_cli.report.images import Overlay
from somrpm_cli.selection import Selection


def spectrum_table(
    bands: BandChoice, columns: Mapping[str, Array], rows: Array | slice = slice(None)
) -> str:
    """Return CSV with a row for each used band, or for those that `rows` picks."""
    leading = {"band": bands.used + 1}
    if bands.used_axis is not None:
        leading[bands.used_axis.unit or "position"] = bands.used_axis.values
    if bands.names:
        leading["name"] = np.array(bands.names, object)[bands.used]
    values = (column[rows].tolist() for column in (*leading.values(), *columns.values()))
    return csv_text([*leading, *columns], zip(*values, strict=True))


log = logging.getLogger(__name__)

REGION_FILES = ("mask.tif", "overlay.png", "spectra.csv", "bands.csv", "spectra.png")
LISTED_BANDS = 20
NAMED_BANDS = 5


def write_region(
    folder: OutputFolder, run: FinishedRun, selection: Selection, drawn: Array, mask: Array
) -> Facts:
    """Return what the metrics say about these files."""
    write_raster(
        folder.stage("mask.tif"), lambda z, start, stop: mask[z, start:stop], (*mask.shape, 1),
        np.uint8, location=run.dataset.scene.location,
    )  # fmt: skip
    return {
        "overlay_slice": _write_overlay(folder, run, selection, drawn, mask),
        "marked_pixels": _count_marked(run, "the region and the rest"),
        "parting_bands": _write_region_spectra(folder, run, mask),
    }


def _count_marked(run: FinishedRun, groups: str) -> int:
    count = sum(np.count_nonzero(run.bmu[where] == MARKED) for where in strips(run.bmu.shape))
    if count:
        log.warning("%s pixels are marked as novel, and are left out of %s", f"{count:,}", groups)
    return int(count)


def _write_overlay(
    folder: OutputFolder, run: FinishedRun, selection: Selection, drawn: Array, mask: Array
) -> str:
    """Show the slice that was drawn on, or else the one with most of the region, and name it."""
    fullest = 0 if selection.cut else int(np.argmax(list(map(np.count_nonzero, mask))))
    planes = (selection.slices(volume)[fullest] for volume in (run.bmu, mask, drawn))
    overlay = Overlay(run.model.palettes[0], *planes)
    write_png(folder.stage("overlay.png"), overlay.rows, (*overlay.shape, 4))
    return "{}={}".format(*selection.cut or ("z", fullest))


def _write_region_spectra(
    folder: OutputFolder, run: FinishedRun, mask: Array
) -> list[dict[str, Any]]:
    """Return the bands that part the region from the rest most."""
    bands = run.model.preparation.bands
    rest, region, _ = run.moments(lambda at: np.where(run.bmu[at] == MARKED, 2, mask[at]), 3)
    (mean, spread), (rest_mean, rest_spread) = mean_and_spread(region), mean_and_spread(rest)
    apart, ranked = separation(region, rest)
    columns = {"mean": mean, "std": spread, "rest_mean": rest_mean, "rest_std": rest_spread}
    table = partial(spectrum_table, bands, columns | {"separation": apart})
    folder.write("spectra.csv", table())
    folder.write("bands.csv", table(ranked[:LISTED_BANDS]))
    curves = {
        f"region: {region.count:,} pixels": (mean, spread),
        f"rest: {rest.count:,} pixels": (rest_mean, rest_spread),
    }
    folder.write("spectra.png", region_plot(bands, curves, apart, ranked[:NAMED_BANDS]))
    return [
        {"band": band + 1, "label": bands.label(band), "separation": separation}
        for band, separation in zip(bands.used[ranked[:NAMED_BANDS]], apart[ranked], strict=False)
    ]


CLASS_FILES = (
    "classes.tif", "classes.png", "classes.csv",
    "spectra.csv", "spectra.sli", "spectra.hdr", "spectra.png",
)  # fmt: skip


def write_classes(folder: OutputFolder, run: FinishedRun, classes: Classes) -> list[Facts]:
    """Return each class's row of classes.csv."""
    value_of = np.zeros(NO_NEURON + 1, np.uint8)  # by neuron; 0 is no data
    value_of[: len(classes.of_neuron)] = classes.of_neuron + 1
    colors = distinct_colors(run.model.palettes[0].rgb[classes.typical])
    names = [f"class {value + 1}" for value in range(len(colors))]
    if not any((run.bmu[where] < MARKED).any() for where in strips(run.bmu.shape)):
        raise InputError(
            f"all valid pixels of {run.folder} are marked as novel, so none can have a class. "
            "Train a model on this cube."
        )
    _count_marked(run, "every class")
    _write_maps(folder, run, value_of, colors, names)
    _write_class_spectra(folder, run, value_of, colors, names)
    return _describe(folder, run, value_of, colors)


def _write_maps(
    folder: OutputFolder, run: FinishedRun, value_of: Array, colors: Array, names: list[str]
) -> None:
    bmu = run.bmu
    rgba = np.zeros((len(colors) + 1, 4), np.uint8)  # by value; 0 stays clear
    rgba[1:, :3], rgba[1:, 3] = colors, 255
    write_raster(
        folder.stage("classes.tif"),
        lambda z, start, stop: value_of[bmu[z, start:stop]],
        (*bmu.shape, 1),
        np.uint8,
        location=run.dataset.scene.location,
        nodata=0,
        colormap=rgba[:, :3],
        class_names=["no data", *names],
    )
    by_neuron = rgba[value_of]
    view = MainView(bmu, NO_NEURON, lambda where: by_neuron.take(bmu[where], axis=0))
    write_png(folder.stage("classes.png"), view.rows, view.shape)


def _write_class_spectra(
    folder: OutputFolder, run: FinishedRun, value_of: Array, colors: Array, names: list[str]
) -> None:
    bands, bmu = run.model.preparation.bands, run.bmu
    _, *moments = run.moments(lambda where: value_of[bmu[where]], len(names) + 1)
    means = np.array([mean_and_spread(each)[0] for each in moments])
    columns = dict(zip(names, means, strict=True))
    folder.write("spectra.csv", spectrum_table(bands, columns))
    folder.write("spectra.png", class_plot(bands, columns, colors))
    present = np.flatnonzero([each.count for each in moments])
    write_library(
        folder.stage("spectra.sli"), means[present], [names[i] for i in present], bands.used_axis
    )


def _describe(
    folder: OutputFolder, run: FinishedRun, value_of: Array, colors: Array
) -> list[dict[str, Any]]:
    pixels = np.zeros(len(colors) + 1, np.int64)
    for where in strips(run.bmu.shape):
        pixels += np.bincount(value_of[run.bmu[where]].ravel(), minlength=len(pixels))
    listed: list[dict[str, Any]] = [
        {
            "class": value,
            "color": f"#{rgb.tobytes().hex()}",
            "pixels": pixels[value],
            "share": pixels[value] / pixels[1:].sum(),
            "neurons": np.flatnonzero(value_of == value),
        }
        for value, rgb in enumerate(colors, 1)
    ]
    # Spaces, as a spreadsheet may take 3,4 for one number.
    rows = ((each | {"neurons": " ".join(map(str, each["neurons"]))}).values() for each in listed)
    folder.write("classes.csv", csv_text(listed[0], rows))
    return listed
