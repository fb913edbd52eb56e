"""The tables and figures of markers and of depth, which `cluster` and `roi` share."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.markers import Comparison, Marker
from somrpm.analysis.spectra import MAPPED_MARKERS, GroupMaps, Groups
from somrpm.io.writers.tables import csv_text
from somrpm.preprocessing.bands import BandChoice
from somrpm_cli.outputs.folder import OutputFolder

GROUPS_A_PAGE = 12
MARKER_COLUMNS = (
    "rank", "position", "auc", "log2_fold_change", "band", "name", "from", "to", "isotopes",
    "normalised_mean", "normalised_rest_mean",
)  # fmt: skip


def _pages(stem: str, groups: int) -> list[str]:
    count = -(-groups // GROUPS_A_PAGE)
    return [f"{stem}.png", *(f"{stem}-{page}.png" for page in range(2, count + 1))]


def marker_files(groups: int, depth: int, sheet: bool) -> list[str]:
    names = ["markers.csv", *_pages("markers", groups) * sheet]
    return [*names, "depth.csv", *_pages("depth", groups)] if depth > 1 else names


def marker_table(bands: BandChoice, found: Comparison, classes: Sequence[int | str]) -> str:
    """Return the markers as CSV.

    `classes` name the first groups. With no axis, a position is a band's number.
    """
    numbers = bands.used + 1
    places = (numbers if bands.used_axis is None else bands.used_axis.values).tolist()

    def cells(group: int, marker: Marker) -> list[Any]:
        band = marker.band
        return [
            marker.position or places[band], marker.auc, marker.log2_fold_change, numbers[band],
            bands.names and bands.names[bands.used[band]],
            *sorted((places[marker.first], places[marker.last])),
            " ".join(f"{places[isotope]:.10g}" for isotope in marker.isotopes),
            found.mean[group, band], found.rest_mean[group, band],
        ]  # fmt: skip

    rows = (
        [name, rank, *cells(group, marker)]
        for group, name in enumerate(classes)
        for rank, marker in enumerate(found.markers[group], 1)
    )
    return csv_text(["class", *MARKER_COLUMNS], rows)


def write_marker_figures(
    folder: OutputFolder, groups: Groups, found: Comparison, colors: dict[str, str], sheet: bool
) -> None:
    """Write the sheet of markers if asked, and a volume's profiles. `colors` go by group title."""
    scene, bands = groups.dataset.scene, groups.reader.preparation.bands
    if not sheet and scene.shape[0] == 1:
        return
    from somrpm_cli.figures.marker_figures import Group, depth_plot, marker_sheet

    maps, names = groups.maps(found.markers), groups.normalization.names
    quantity = "share of total" if names[-1:] == ["tic"] else ", ".join(names) or "as measured"
    sizes = maps.above.pixels.sum(axis=(0, 1)).astype(int).tolist()
    shown = [
        Group(at, name, color, sizes[at], found.mean[at], found.rest_mean[at], found.markers[at])
        for at, (name, color) in enumerate(colors.items())
        if sizes[at]
    ]
    pages = list(batched(shown, GROUPS_A_PAGE, strict=False))
    if sheet:
        for name, page in zip(_pages("markers", len(shown)), pages, strict=True):
            folder.write(name, marker_sheet(page, bands, maps, scene.location, quantity))
    if scene.shape[0] > 1:
        size = scene.location.pixel_size
        depths = (1e6 * size.z * np.arange(scene.shape[0])).round(9) if size and size.z else None
        folder.write("depth.csv", _depth_table(bands, found, maps, list(colors), depths))
        for name, page in zip(_pages("depth", len(shown)), pages, strict=False):
            folder.write(name, depth_plot(page, bands, maps, depths, quantity))


def _depth_table(
    bands: BandChoice, found: Comparison, maps: GroupMaps, names: list[str], depths: Array | None
) -> str:
    profile = maps.by_depth
    columns = {"slice": np.arange(maps.shape[0])}
    if depths is not None:
        columns["depth_um"] = depths
    columns["pixels"] = profile.pixels[:, 0].sum(axis=1).astype(int)
    columns |= {name: profile.shares[:, 0, group] for group, name in enumerate(names)}
    for name, markers in zip(names, found.markers, strict=False):
        for rank, marker in enumerate(markers[:MAPPED_MARKERS], 1):
            title = f"{name} marker {rank}: {bands.label(bands.used[marker.band])}"
            columns[title] = profile.of(marker.band)[:, 0]
    return csv_text(columns, zip(*(column.tolist() for column in columns.values()), strict=True))
