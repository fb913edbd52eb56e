"""What `roi` and `cluster` write: a map of groups of pixels, and each group's spectrum."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.classes import Classes
from somrpm.analysis.spectra import mean_and_spread, separation
from somrpm.color.distinct import distinct_colors
from somrpm.errors import ConfigError, InputError
from somrpm.io.writers import write_raster
from somrpm.io.writers.envi import write_library
from somrpm.io.writers.png import write_png
from somrpm.io.writers.tables import csv_text
from somrpm.preprocessing.bands import BandChoice
from somrpm.preprocessing.statistics import Moments
from somrpm.scene_map import MARKED, NO_NEURON, MainView, Where, strips
from somrpm_cli.console import Facts
from somrpm_cli.finished_run import FinishedRun
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.markers import marker_files, marker_table, write_marker_figures
from somrpm_cli.report.figures import REGION_COLOR, REST_COLOR, class_plot, region_plot
from somrpm_cli.report.images import Overlay
from somrpm_cli.selection import REGION_MASK, Selection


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

NAMED_BANDS = 5


def region_files(run: FinishedRun) -> list[str]:
    own = [REGION_MASK, "overlay.png", "spectra.csv", "bands.csv", "spectra.png"]
    return own + marker_files(2, run.dataset.scene.shape[0], sheet=False)


def write_region(
    folder: OutputFolder, run: FinishedRun, selection: Selection, drawn: Array, mask: Array,
    other: Array | None,
) -> Facts:  # fmt: skip
    """Return what the metrics say about these files."""
    write_raster(
        folder.stage(REGION_MASK), lambda z, start, stop: mask[z, start:stop], (*mask.shape, 1),
        np.uint8, location=run.dataset.scene.location,
    )  # fmt: skip
    return {
        "overlay_slice": _write_overlay(folder, run, selection, drawn, mask),
        "marked_pixels": _count_marked(run, "the region and the rest"),
        "versus_pixels": None if other is None else _count_other(run, mask, other),
    } | _write_region_spectra(folder, run, mask, other)


def _count_other(run: FinishedRun, mask: Array, other: Array) -> int:
    own = shared = 0
    for where in strips(mask.shape):
        own += int(np.count_nonzero(other[where] & ~mask[where] & (run.bmu[where] < MARKED)))
        shared += int(np.count_nonzero(other[where] & mask[where]))
    if not own:
        raise ConfigError(
            "--versus holds no valid pixel outside the region. Name another place, or keep the "
            "region to the drawn pixels with --mode selection."
        )
    if shared:
        log.warning("%s pixels of --versus lie in the region, and count only there", f"{shared:,}")
    return own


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
    folder: OutputFolder, run: FinishedRun, mask: Array, other: Array | None
) -> Facts:
    def groups_at(where: Where) -> Array:
        outside = 1 if other is None else np.where(other[where], 1, 2)
        return np.where(run.bmu[where] >= MARKED, 2, np.where(mask[where], 0, outside))

    bands, groups = run.model.preparation.bands, run.groups(groups_at, 2)
    (region, rest), found = groups.compare(both_ways=other is not None)
    (mean, spread), (rest_mean, rest_spread) = mean_and_spread(region), mean_and_spread(rest)
    auc, apart = found.auc[0], separation(region, rest)
    columns = {
        "mean": mean, "std": spread, "rest_mean": rest_mean, "rest_std": rest_spread,
        "separation": apart, "auc": auc, "log2_fold_change": found.log2_fold_change[0],
    }  # fmt: skip
    ranked = np.array([marker.band for marker in found.markers[0]], int)
    folder.write("spectra.csv", spectrum_table(bands, columns))
    folder.write("bands.csv", spectrum_table(bands, columns, ranked))
    folder.write("markers.csv", marker_table(bands, found, ["region"]))
    others = "rest" if other is None else "versus"
    curves = {
        f"region: {region.count:,} pixels": (mean, spread),
        f"{others}: {rest.count:,} pixels": (rest_mean, rest_spread),
    }
    folder.write("spectra.png", region_plot(bands, curves, auc, ranked[:NAMED_BANDS]))
    colors = {"region": REGION_COLOR, others: REST_COLOR}
    write_marker_figures(folder, groups, found, colors, sheet=False)
    parting = [
        {"band": band + 1, "label": bands.label(band), "separation": apart[at], "auc": auc[at]}
        for at, band in zip(ranked[:NAMED_BANDS], bands.used[ranked], strict=False)
    ]
    return {"parting_bands": parting, "normalisation": groups.normalization.names}


def class_files(run: FinishedRun, classes: Classes) -> list[str]:
    return [
        "classes.tif", "classes.png", "classes.csv",
        "spectra.csv", "spectra.sli", "spectra.hdr", "spectra.png",
        *marker_files(len(classes.typical), run.dataset.scene.shape[0], sheet=True),
    ]  # fmt: skip


def write_classes(
    folder: OutputFolder, run: FinishedRun, classes: Classes
) -> tuple[list[Facts], Facts]:
    """Return each class's row of classes.csv, and what the metrics say about the markers."""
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
    listed, bands = _describe(folder, run, value_of, colors), run.model.preparation.bands
    group_of = np.where(value_of, value_of - 1, len(names))
    groups = run.groups(lambda where: group_of[run.bmu[where]], len(names))
    moments, found = groups.compare()
    _write_class_spectra(folder, bands, moments, colors, names)
    folder.write("markers.csv", marker_table(bands, found, range(1, len(names) + 1)))
    named_colors = {name: each["color"] for name, each in zip(names, listed, strict=True)}
    write_marker_figures(folder, groups, found, named_colors, sheet=True)
    return listed, {"normalisation": groups.normalization.names}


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
    folder: OutputFolder, bands: BandChoice, moments: list[Moments], colors: Array, names: list[str]
) -> None:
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
