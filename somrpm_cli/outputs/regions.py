"""What `roi` writes: the region's mask, and its size, spectrum and markers."""

import logging
from collections.abc import Mapping

import numpy as np
from PIL import ImageColor

from somrpm._typing import Array
from somrpm.analysis.areas import class_areas
from somrpm.analysis.library import Match
from somrpm.analysis.spectra import mean_and_spread, separation
from somrpm.cube import Legend
from somrpm.errors import ConfigError
from somrpm.io.writers import write_raster
from somrpm.io.writers.png import write_png
from somrpm.io.writers.polygons import write_polygons
from somrpm.io.writers.tables import csv_text
from somrpm.preprocessing.bands import BandChoice
from somrpm.scene_map import MARKED, Where, strips
from somrpm_cli.console import Facts
from somrpm_cli.figures.images import Overlay
from somrpm_cli.figures.run_figures import REGION_COLOR, REST_COLOR
from somrpm_cli.finished_run import FinishedRun
from somrpm_cli.naming import Naming, match_columns
from somrpm_cli.outputs.folder import OutputFolder
from somrpm_cli.outputs.markers import marker_files, marker_table, write_marker_figures
from somrpm_cli.selection import REGION_MASK, Selection

log = logging.getLogger(__name__)

NAMED_BANDS = 5
REGION_TABLE, REGION_POLYGONS = "region.csv", "region.gpkg"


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


def region_files(run: FinishedRun, polygons: bool) -> list[str]:
    own = [REGION_MASK, REGION_TABLE, "overlay.png", "spectra.csv", "bands.csv", "spectra.png"]
    own += [REGION_POLYGONS] * polygons
    return own + marker_files(2, run.dataset.scene.shape[0], sheet=False)


def write_region(
    folder: OutputFolder, run: FinishedRun, selection: Selection, drawn: Array, mask: Array,
    other: Array | None, naming: Naming | None, polygons: bool,
) -> Facts:  # fmt: skip
    """Return what the metrics say about these files."""

    def read(z: int, start: int, stop: int) -> Array:
        return mask[z, start:stop].view(np.uint8)

    location = run.dataset.scene.location
    write_raster(folder.stage(REGION_MASK), read, (*mask.shape, 1), np.uint8, location=location)
    facts = {
        "overlay_slice": _write_overlay(folder, run, selection, drawn, mask),
        "marked_pixels": count_marked(run, "the region and the rest"),
        "versus_pixels": None if other is None else _count_other(run, mask, other),
    }
    match, measured = _write_region_spectra(folder, run, mask, other, naming)
    areas = class_areas(read, mask.shape, location, 2)
    row: Facts = {"name": "region", "pixels": areas.pixels[1], **areas.columns(1)}
    row |= match_columns(match) if match else {}
    folder.write(REGION_TABLE, csv_text(row, [row.values()]))
    if polygons:
        legend: Legend = {1: (row["name"], ImageColor.getrgb(REGION_COLOR)[:3])}
        write_polygons(
            folder.stage(REGION_POLYGONS), read, mask.shape, location=location, legend=legend
        )
    return {"region": row} | facts | measured | (naming.metrics() if naming else {})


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


def count_marked(run: FinishedRun, groups: str) -> int:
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
    folder: OutputFolder, run: FinishedRun, mask: Array, other: Array | None, naming: Naming | None
) -> tuple[Match | None, Facts]:
    from somrpm_cli.figures.spectra_figures import region_plot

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
    match = naming.match(mean[None])[0] if naming else None
    title = f"region ({match.name})" if match else "region"
    curves = {
        f"{title}: {region.count:,} pixels": (mean, spread),
        f"{others}: {rest.count:,} pixels": (rest_mean, rest_spread),
    }
    folder.write("spectra.png", region_plot(bands, curves, auc, ranked[:NAMED_BANDS]))
    colors = {title: REGION_COLOR, others: REST_COLOR}
    write_marker_figures(folder, groups, found, colors, sheet=False)
    parting = [
        {"band": band + 1, "label": bands.label(band), "separation": apart[at], "auc": auc[at]}
        for at, band in zip(ranked[:NAMED_BANDS], bands.used[ranked], strict=False)
    ]
    return match, {"parting_bands": parting, "normalisation": groups.normalization.names}
