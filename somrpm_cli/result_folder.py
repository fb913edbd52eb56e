"""Read a command's folder for a figure. It needs neither the cube nor the model."""

import csv
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from somrpm._runtime.files import read_text, reading
from somrpm._runtime.scratch import unmap_scratch_pages
from somrpm._typing import Array
from somrpm.analysis.classes import group_neurons, most_classes
from somrpm.config.schema import BandsConfig, Config
from somrpm.cube import Cube, Location, SpectralAxis
from somrpm.errors import ConfigError, InputError, SomrpmError
from somrpm.io.readers import open_cube, open_plane
from somrpm.io.writers.rasters import RASTER_SUFFIXES
from somrpm.io.writers.tables import FORMULA
from somrpm.preprocessing.bands import BandChoice, excluded_bands
from somrpm.scene_map import MARKED, row_to_cut
from somrpm_cli.console import Facts
from somrpm_cli.outputs.folder import METRICS
from somrpm_cli.outputs.scene import NEURON_COLUMNS

Kind = Literal["similarity", "cluster", "identify", "classify"]
Rgba = Callable[[int, int, int, Array], Array]  # of a slice, its rows from and to, and columns
BLOCK_VALUES = 1 << 22
ALIKE_DELTA_E = 2.0  # as the noise in grouping colors: nobody sees less
REMEDY = "Give a folder that run, apply, cluster, identify or classify wrote."


class Entry(NamedTuple):
    """A class, or a group of neurons of like color."""

    name: str
    color: str
    pixels: int
    spectrum: Array | None
    neuron: int | None = None  # the one whose color it has


class Views(NamedTuple):
    """RGBA, thinned to what a figure can show."""

    top: Array
    z: int
    side: Array | None  # of a volume: (slices, cols, 4), cut along `row`
    row: int


@dataclass(frozen=True)
class Result:
    kind: Kind
    metrics: Facts
    config: Config
    bands: BandChoice
    entries: list[Entry]
    neuron_colors: list[str]  # of a similarity picture
    raster: Cube
    depth: int
    rgba: Rgba

    @property
    def shape(self) -> tuple[int, int]:
        return self.raster.rows, self.raster.cols

    @property
    def location(self) -> Location:
        return self.raster.location()

    @property
    def water_vapor(self) -> Array:
        """Return the bands, from 0, that denoising ignored."""
        numbers = (self.metrics.get("denoise") or {}).get("water_vapor_bands")
        return excluded_bands(BandsConfig((numbers,) if numbers else ()), self.bands.total, None)

    def views(self, z: int | None, most: int) -> Views:
        """Pick at most `most` pixels a side, as a mean would be no class's color."""
        z = self.depth // 2 if z is None else z
        if z >= self.depth:
            raise ConfigError(f"--slice {z}: the slices run from 0 to {self.depth - 1}.")
        slices, rows, cols = (spread(length, most) for length in (self.depth, *self.shape))
        step = max(1, BLOCK_VALUES // (self.raster.cols * self.raster.bands))
        top = np.empty((len(rows), len(cols), 4), np.uint8)
        for block in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows // step)) + 1):
            own = rows[block]
            top[block] = self.rgba(z, int(own[0]), int(own[-1]) + 1, cols)[own - own[0]]
            unmap_scratch_pages()
        if self.depth == 1:
            return Views(top, z, None, 0)
        row = int(rows[row_to_cut(top[None, ..., 3], 0)])
        side = np.concatenate([self.rgba(each, row, row + 1, cols) for each in slices.tolist()])
        return Views(top, z, side, row)


def spread(length: int, most: int) -> Array:
    """Return at most `most` evenly spaced indices."""
    count = min(length, most)
    return (2 * np.arange(count) + 1) * length // (2 * count)


def read_result(folder: Path, groups: int) -> Result:
    """Read a finished result.

    The neurons of a similarity picture are put into `groups` by their colors.
    """
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder} is no finished result: it holds no {METRICS}. {REMEDY}")
    try:
        metrics = json.loads(read_text(folder / METRICS))
        kind = _kind(folder, metrics)
        config = msgspec.convert(metrics["config"], Config, strict=False)
        if kind == "similarity":
            return _similarity(folder, metrics, config, groups)
        return _classes(folder, kind, metrics, config)
    except SomrpmError:
        raise
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError, csv.Error) as error:
        raise InputError(
            f"the tables in {folder} were edited, or come from an earlier version "
            f"({type(error).__name__}: {error}). Write the folder again."
        ) from error


def _kind(folder: Path, metrics: Facts) -> Kind:
    marks: dict[str, Kind] = {
        "som": "similarity", "k": "cluster", "materials": "identify", "classes": "classify",
    }  # fmt: skip
    for key, kind in marks.items():
        if key in metrics and "cube" in metrics:  # `compare` has classes, but of several cubes
            return kind
    raise InputError(f"{folder} holds neither a similarity picture nor a class map. {REMEDY}")


def _raster(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in RASTER_SUFFIXES.values())
    return max(filter(Path.is_file, paths), key=lambda path: path.stat().st_mtime, default=None)


def _rows(path: Path) -> Iterator[list[str]]:
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        for row in filter(None, csv.reader(file)):
            yield [cell[1:] if cell[:1] == "'" and FORMULA.match(cell, 1) else cell for cell in row]


def _numbers(cells: list[str]) -> Array:
    return np.array([float(cell or "nan") for cell in cells])


def _bands(metrics: Facts, places: list[str]) -> BandChoice:
    """Rebuild the choice of bands from the metrics.

    `places` begin with the used bands' positions, if the cube had an axis.
    """
    facts = metrics["bands"]
    reasons, values = [""] * facts["total"], np.zeros(facts["total"])
    for each in facts["dropped"]:
        reasons[each["band"] - 1], values[each["band"] - 1] = each["reason"], each["position"] or 0
    bands = BandChoice(tuple(reasons), None, None)
    if facts["unit"] is None:
        return bands
    values[bands.used] = [float(place.split()[0]) for place in places]
    axis = SpectralAxis(values, facts["unit"], quantity=facts.get("quantity") or "")
    return BandChoice(bands.reasons, axis, None)


def _by_value(plane: Cube, colors: dict[int, str]) -> Rgba:
    """Color a plane by its values. A value without a color stays clear."""
    values = np.array(sorted(colors))
    table = np.array([[*bytes.fromhex(colors[value][1:]), 255] for value in values], np.uint8)

    def rgba(z: int, start: int, stop: int, cols: Array) -> Array:
        found = plane.read(z * plane.rows + start, z * plane.rows + stop)[:, cols, 0]
        index = np.searchsorted(values, found).clip(max=len(values) - 1)
        return table[index] * (values[index] == found)[..., None]

    return rgba


def _classes(folder: Path, kind: Kind, metrics: Facts, config: Config) -> Result:
    stem, key = ("materials", "material") if kind == "identify" else ("classes", "class")
    if (path := _raster(folder, stem)) is None:
        raise InputError(f"{folder} has lost its map, {stem}.tif or .img. Write the folder again.")
    header, *rows = _rows(folder / f"{stem}.csv")
    listed = {int(each[key]): each for each in (dict(zip(header, r, strict=True)) for r in rows)}
    table = list(zip(*_rows(folder / "spectra.csv"), strict=True))
    columns = {title: cells for title, *cells in table}
    entries = []
    for value, each in listed.items():
        name = each.get("name") or f"class {value}"
        column = columns.get(name if kind == "identify" else f"class {value}")
        spectrum = None if column is None else _numbers(column)
        entries.append(Entry(name, each["color"], int(each["pixels"]), spectrum))
    plane, bands = open_plane(path), _bands(metrics, list(table[1][1:]))
    rgba = _by_value(plane, {value: each["color"] for value, each in listed.items()})
    present = [entry for entry in entries if entry.pixels]
    return Result(kind, metrics, config, bands, present, [], plane, plane.depth, rgba)


def _similarity(folder: Path, metrics: Facts, config: Config, groups: int) -> Result:
    if not (table := folder / "neurons.csv").is_file():
        raise InputError(
            f"{folder} has no neurons.csv, from which the colour key and the spectra come. "
            "Write it again with output.neurons=true."
        )
    lead, rows = len(NEURON_COLUMNS), _rows(table)
    bands = _bands(metrics, next(rows)[lead:])
    neurons = [dict(zip(NEURON_COLUMNS, row, strict=False)) for row in rows]
    colors = [each["color"] for each in neurons]
    if len(colors) != config.som.size**2:
        raise ValueError(f"{len(colors)} neurons")
    entries = _main_colors(table, neurons, len(bands.used), groups)
    raster, depth, rgba = _picture(folder, metrics, colors)
    return Result("similarity", metrics, config, bands, entries, colors, raster, depth, rgba)


def _main_colors(table: Path, neurons: list[dict[str, Any]], bands: int, most: int) -> list[Entry]:
    """Group by color, not by spectrum, since a reader looks a color up."""
    lab = np.array([[float(each[key]) for key in "Lab"] for each in neurons])
    hits = np.array([int(each["hits"]) for each in neurons])
    if not hits.any():
        return []
    found = group_neurons(lab, hits, ALIKE_DELTA_E, min(most, most_classes(lab, hits)))
    sums, rows = np.zeros((len(found.typical), bands)), _rows(table)
    next(rows)
    for row, group, count in zip(rows, found.of_neuron, hits, strict=True):
        if count:  # a row at a time, as the table may be larger than memory
            sums[group] += count * _numbers(row[len(NEURON_COLUMNS) :])
    pixels = np.bincount(found.of_neuron, hits).astype(int).tolist()
    return [
        Entry(str(at + 1), neurons[neuron]["color"], pixels[at], sums[at] / pixels[at], neuron)
        for at, neuron in enumerate(found.typical.tolist())
    ]


def _picture(folder: Path, metrics: Facts, colors: list[str]) -> tuple[Cube, int, Rgba]:
    if path := _raster(folder, "similarity"):
        cube = open_cube(path)
        depth = metrics["pixels"]["total"] // (cube.rows * cube.cols)

        def rgba(z: int, start: int, stop: int, cols: Array) -> Array:
            page, first = (z, 0) if cube.depth > 1 else (0, 4 * z)  # ENVI has slices as bands
            lines = page * cube.rows + start, page * cube.rows + stop
            pixels = cube.read(*lines)[..., first : first + 4][:, cols]
            if cube.bands > 3:
                return pixels
            valid = cube.read_mask(*lines)[:, cols] if cube.read_mask else pixels[..., 0] >= 0
            return np.dstack([pixels, valid * np.uint8(255)])

        return cube, depth, rgba
    if path := _raster(folder, "bmu"):
        plane = open_plane(path)
        return plane, plane.depth, _by_value(plane, dict(enumerate(colors)) | {MARKED: "#000000"})
    raise InputError(
        f"{folder} has no raster of the picture. Write it again with output.similarity=true."
    )
