"""What `compare` writes: shares and a montage, differences between groups, and change."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.areas import class_areas
from somrpm.analysis.change import Image, Pair
from somrpm.analysis.differences import LEAST_REPLICATES, Differences
from somrpm.io.writers import write_raster
from somrpm.io.writers.tables import csv_text, write_csv
from somrpm.preprocessing.bands import BandChoice
from somrpm.scene_map import MARKED, NO_NEURON
from somrpm_cli.console import Facts
from somrpm_cli.figures.comparison_figures import SAMPLES_A_PAGE, change_map, montage
from somrpm_cli.outputs.folder import OutputFolder

log = logging.getLogger(__name__)

NOVEL = "novel"
FALSE_DISCOVERIES = 0.05
DIFFERENCE_COLUMNS = (
    "class", "position", "log2_fold_change", "p", "q", "group", "reference", "group_samples",
    "reference_samples", "band", "name", "measured_with",
)  # fmt: skip


def class_values(of_neuron: Array) -> Array:
    """Return a table by neuron: 0 for no data, the classes from 1, and last the novel pixels."""
    value_of = np.zeros(NO_NEURON + 1, np.intp)
    value_of[: len(of_neuron)], value_of[MARKED] = of_neuron + 1, of_neuron.max() + 2
    return value_of


def _write_table(folder: OutputFolder, name: str, rows: Sequence[Facts]) -> None:
    columns = dict.fromkeys(key for row in rows for key in row)
    folder.write(name, csv_text(columns, ([row.get(key) for key in columns] for row in rows)))


def write_shares(
    folder: OutputFolder, images: Sequence[Image], samples: Sequence[Facts], value_of: Array,
    colors: Array,
) -> None:  # fmt: skip
    """Write each sample's share of each class, and the montage.

    `samples` are each one's leading columns.
    """
    rows, shares = [], []
    for image, sample in zip(images, samples, strict=True):
        areas = class_areas(
            lambda z, start, stop, bmu=image.bmu: value_of[bmu[z, start:stop]],  # type: ignore[misc]
            image.bmu.shape, image.location, len(colors) + 2,
        )  # fmt: skip
        pixels = areas.pixels[1:-1]
        shares.append(pixels / (pixels.sum() or np.nan))
        for at, rgb in enumerate(colors):
            own = {"class": at + 1, "color": f"#{rgb.tobytes().hex()}", "pixels": pixels[at]}
            rows.append(sample | own | {"share": shares[-1][at]} | areas.columns(at + 1))
        if novel := areas.pixels[-1]:
            log.warning("%s pixels of %s are novel, and in no class", f"{novel:,}", image.path)
    _write_table(folder, "shares.csv", rows)
    for page, first in enumerate(range(0, len(images), SAMPLES_A_PAGE)):
        own_page = slice(first, first + SAMPLES_A_PAGE)
        titles = [list(sample.values()) for sample in samples[own_page]]
        folder.write(
            f"montage-{page + 1}.png" if page else "montage.png",
            montage(images[own_page], titles, shares[own_page], value_of, colors),
        )


def write_differences(
    folder: OutputFolder, found: Differences, groups: Sequence[str], bands: BandChoice
) -> Facts:
    """Write the differences from the first of `groups`, and return what the metrics say."""
    numbers = (bands.used + 1).tolist()
    places = numbers if bands.used_axis is None else bands.used_axis.values.tolist()

    def rows() -> Iterator[list[Any]]:
        for other, group in enumerate(groups[1:]):
            for at, counts in enumerate(found.replicates):
                values = np.column_stack([each[at, other] for each in found[:3]])
                stand_ins = " ".join(str(each + 1) for each in found.stand_ins[at])
                for place, own, number in zip(places, values, numbers, strict=True):
                    name = bands.names and bands.names[number - 1]
                    yield [
                        at + 1, place, own, group, groups[0], counts[other + 1], counts[0], number,
                        name, stand_ins,
                    ]  # fmt: skip

    write_csv(folder.stage("differences.csv"), DIFFERENCE_COLUMNS, rows())
    contrasts = []
    for other, group in enumerate(groups[1:]):
        q = found.q[:, other]
        tested, different = int(np.isfinite(q).sum()), int((q < FALSE_DISCOVERIES).sum())
        contrasts.append({"group": group, "tested": tested, "different": different})
        present = found.replicates[:, [0, other + 1]] > 0
        if len(alone := np.flatnonzero(present.sum(axis=1) == 1)):
            log.warning(
                "Classes in only one of %s and %s have empty rows (see shares.csv): %s",
                group, groups[0], " ".join(map(str, alone + 1)),
            )  # fmt: skip
        if tested:
            log.info(
                "%s against %s: %d of %d tested rows have q below %g",
                group, groups[0], different, tested, FALSE_DISCOVERIES,
            )  # fmt: skip
        else:
            log.warning(
                "%s against %s: p and q are empty, as they need %d samples of each group "
                "in a class",
                group, groups[0], LEAST_REPLICATES,
            )  # fmt: skip
    return {"reference": groups[0], "groups": contrasts}


def write_change(
    folder: OutputFolder, stem: str, names: Sequence[str], pair: Pair, change: Array,
    value_of: Array,
) -> tuple[Facts, list[Facts]]:  # fmt: skip
    """Return what the metrics say of this pair, and its rows of transitions.csv."""
    location, count = pair.earlier.location, value_of.max() + 1
    write_raster(
        folder.stage(f"{stem}.tif"), lambda z, start, stop: change[z, start:stop],
        (*change.shape, 1), np.float32, location=location, nodata=np.nan,
    )  # fmt: skip
    folder.write(f"{stem}.png", change_map(change, location, names))
    areas = class_areas(
        lambda z, start, stop: pair.transitions_at((z, slice(start, stop)), value_of, change),
        change.shape, location, 2 * count**2,
    )  # fmt: skip
    pixels, labels = areas.pixels.reshape(count, count, 2), [*range(count - 1), NOVEL]
    pixels[0] = 0
    head = {"earlier": names[0], "later": names[1]}
    rows = []
    for before, after in np.argwhere(pixels.any(axis=2)):
        own, code = pixels[before, after], 2 * (before * count + after)
        sizes = {
            key: size + areas.columns(code + 1)[key] for key, size in areas.columns(code).items()
        }
        classes = {"from": labels[before], "to": labels[after], "pixels": own.sum()}
        rows.append(head | classes | sizes | {"changed_pixels": own[1]})
    shared, changed = int(pixels.sum()), int(pixels[..., 1].sum())
    log.info("From %s to %s, %s of %s pixels changed", *names, f"{changed:,}", f"{shared:,}")
    return head | {"file": f"{stem}.tif", "pixels": shared, "changed_pixels": changed}, rows


def write_transitions(folder: OutputFolder, rows: Sequence[Facts]) -> None:
    if rows:
        _write_table(folder, "transitions.csv", rows)
