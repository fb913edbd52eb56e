"""What `cluster` writes: a map of the classes, and each one's size, spectrum and markers."""

from collections.abc import Callable

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.areas import class_areas
from somrpm.analysis.classes import Classes
from somrpm.analysis.spectra import mean_and_spread
from somrpm.color.distinct import distinct_colors
from somrpm.cube import Legend
from somrpm.errors import InputError
from somrpm.io.writers import write_raster
from somrpm.io.writers.envi import write_library
from somrpm.io.writers.png import write_png
from somrpm.io.writers.polygons import write_polygons
from somrpm.io.writers.tables import csv_text
from somrpm.scene_map import MARKED, NO_NEURON, MainView, strips
from somrpm_cli.console import Facts
from somrpm_cli.finished_run import FinishedRun
from somrpm_cli.naming import Naming, match_columns
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.markers import marker_files, marker_table, write_marker_figures
from somrpm_cli.outputs.regions import count_marked, spectrum_table

POLYGONS = "classes.gpkg"


def class_files(run: FinishedRun, classes: Classes, polygons: bool) -> list[str]:
    return [
        "classes.tif", "classes.png", "classes.csv", *[POLYGONS] * polygons,
        "spectra.csv", "spectra.sli", "spectra.hdr", "spectra.png",
        *marker_files(len(classes.typical), run.dataset.scene.shape[0], sheet=True),
    ]  # fmt: skip


def write_classes(
    folder: OutputFolder, run: FinishedRun, classes: Classes, naming: Naming | None, polygons: bool
) -> tuple[list[Facts], Facts]:
    """Return each class's row of classes.csv, and what else the metrics say."""
    from somrpm_cli.figures.spectra_figures import class_plot

    value_of = np.zeros(NO_NEURON + 1, np.uint8)  # by neuron; 0 is no data
    value_of[: len(classes.of_neuron)] = classes.of_neuron + 1
    colors = distinct_colors(run.model.palettes[0].rgb[classes.typical])
    names = [f"class {value + 1}" for value in range(len(colors))]
    if not any((run.bmu[where] < MARKED).any() for where in strips(run.bmu.shape)):
        raise InputError(
            f"all valid pixels of {run.folder} are marked as novel, so none can have a class. "
            "Train a model on this cube."
        )
    count_marked(run, "every class")
    listed, bands = _described(run, value_of, colors), run.model.preparation.bands
    group_of = np.where(value_of, value_of - 1, len(names))
    groups = run.groups(lambda where: group_of[run.bmu[where]], len(names))
    moments, found = groups.compare()
    means = np.array([mean_and_spread(each)[0] for each in moments])
    facts: Facts = {"normalisation": groups.normalization.names}
    titles = names
    if naming:
        matches = naming.match(means)
        listed = [row | match_columns(match) for row, match in zip(listed, matches, strict=True)]
        titles = [f"{name}: {match.name}" for name, match in zip(names, matches, strict=True)]
        facts |= naming.metrics()

    # Spaces, as a spreadsheet may take 3,4 for one number.
    rows = ((each | {"neurons": " ".join(map(str, each["neurons"]))}).values() for each in listed)
    folder.write("classes.csv", csv_text(listed[0], rows))
    _write_maps(folder, run, value_of, colors, titles)
    if polygons:
        legend: Legend = {
            row["class"]: (row.get("name", name), tuple(rgb))
            for row, name, rgb in zip(listed, names, colors.tolist(), strict=True)
        }
        read, location = _reader(run, value_of), run.dataset.scene.location
        write_polygons(
            folder.stage(POLYGONS), read, run.bmu.shape, location=location, legend=legend
        )
    folder.write("spectra.csv", spectrum_table(bands, dict(zip(names, means, strict=True))))
    folder.write("spectra.png", class_plot(bands, dict(zip(titles, means, strict=True)), colors))
    present = np.flatnonzero([each.count for each in moments])
    write_library(
        folder.stage("spectra.sli"), means[present], [titles[i] for i in present], bands.used_axis
    )
    folder.write("markers.csv", marker_table(bands, found, range(1, len(names) + 1)))
    named_colors = {title: each["color"] for title, each in zip(titles, listed, strict=True)}
    write_marker_figures(folder, groups, found, named_colors, sheet=True)
    return listed, facts


def _reader(run: FinishedRun, value_of: Array) -> Callable[[int, int, int], Array]:
    return lambda z, start, stop: value_of[run.bmu[z, start:stop]]


def _write_maps(
    folder: OutputFolder, run: FinishedRun, value_of: Array, colors: Array, names: list[str]
) -> None:
    bmu = run.bmu
    rgba = np.zeros((len(colors) + 1, 4), np.uint8)  # by value; 0 stays clear
    rgba[1:, :3], rgba[1:, 3] = colors, 255
    write_raster(
        folder.stage("classes.tif"),
        _reader(run, value_of),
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


def _described(run: FinishedRun, value_of: Array, colors: Array) -> list[Facts]:
    scene = run.dataset.scene
    areas = class_areas(_reader(run, value_of), scene.shape, scene.location, len(colors) + 1)
    return [
        {
            "class": value,
            "color": f"#{rgb.tobytes().hex()}",
            "pixels": areas.pixels[value],
            "share": areas.pixels[value] / areas.pixels[1:].sum(),
            "neurons": np.flatnonzero(value_of == value),
            **areas.columns(value),
        }
        for value, rgb in enumerate(colors, 1)
    ]
