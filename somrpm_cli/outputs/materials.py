"""What `identify` writes: a map of named materials, their table and their spectra."""

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.areas import class_areas
from somrpm.analysis.identification import Identified
from somrpm.analysis.library import UNKNOWN, Match, References
from somrpm.color.distinct import distinct_colors
from somrpm.cube import Legend
from somrpm.io.writers import write_raster
from somrpm.io.writers.png import write_png
from somrpm.io.writers.polygons import write_polygons
from somrpm.io.writers.tables import csv_text
from somrpm.scene_map import MainView
from somrpm_cli.console import Facts
from somrpm_cli.figures.material_figures import match_plots, material_map
from somrpm_cli.finished_run import FinishedRun
from somrpm_cli.naming import match_columns
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.regions import spectrum_table

POLYGONS = "materials.gpkg"
UNKNOWN_COLOR = np.full(3, 128, np.uint8)
NO_MATCH = Match(UNKNOWN, np.nan, "", (), 0)


def material_files(polygons: bool) -> list[str]:
    own = ["materials.tif", "materials.png", "materials.csv", "map.png"]
    return [*own, "spectra.csv", "spectra.png", *[POLYGONS] * polygons]


def write_materials(
    folder: OutputFolder, run: FinishedRun, references: References, found: Identified,
    polygons: bool,
) -> list[Facts]:  # fmt: skip
    """Return the rows of materials.csv: the largest material first, and the unknown last."""
    raster, location, bands = found.raster, run.dataset.scene.location, run.model.preparation.bands

    def read(z: int, start: int, stop: int) -> Array:
        return raster[z, start:stop]

    areas = class_areas(read, raster.shape, location, len(found.names))
    *named, unknown = found.materials
    named.sort(key=lambda material: -areas.pixels[material.value])
    materials, values = [*named, unknown], [material.value for material in named]
    rgba = np.zeros((len(found.names), 4), np.uint8)  # by value; 0 stays clear
    wanted = np.vstack([UNKNOWN_COLOR, run.model.palettes[0].rgb[found.neurons[values]]])
    rgba[[unknown.value, *values], :3], rgba[1:, 3] = distinct_colors(wanted), 255
    listed: list[Facts] = [
        {
            "material": each.value,
            "name": each.name,
            "color": f"#{rgba[each.value, :3].tobytes().hex()}",
            "pixels": areas.pixels[each.value],
            "share": areas.pixels[each.value] / areas.pixels[1:].sum(),
        }
        | areas.columns(each.value)
        | match_columns((each.match or NO_MATCH)._replace(name=each.name))
        for each in materials
    ]
    folder.write("materials.csv", csv_text(listed[0], (row.values() for row in listed)))
    write_raster(
        folder.stage("materials.tif"), read, (*raster.shape, 1), raster.dtype.type,
        location=location, nodata=0, colormap=rgba[:, :3], class_names=found.names,
    )  # fmt: skip
    if polygons:
        legend: Legend = {m.value: (m.name, tuple(rgba[m.value, :3].tolist())) for m in materials}
        write_polygons(folder.stage(POLYGONS), read, raster.shape, location=location, legend=legend)
    view = MainView(raster, 0, lambda where: rgba.take(raster[where], axis=0))
    write_png(folder.stage("materials.png"), view.rows, view.shape)
    folder.write("map.png", material_map(raster, rgba, location, listed))
    spectra = {each.name: each.spectrum for each in materials if each.match}
    folder.write("spectra.csv", spectrum_table(bands, spectra))
    folder.write("spectra.png", match_plots(bands, references, materials, rgba))
    return listed
