"""The frozen result of training, which colors any cube of the same bands, and its archive.

A change to what is stored takes a new format version, and a migration from the last one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from somrpm._typing import Array
from somrpm.color import NeuronStatistics, Palette
from somrpm.config.schema import PREPARATION_SECTIONS, Config, InputConfig
from somrpm.errors import InputError
from somrpm.io.archive import Archive, open_archive, write_archive
from somrpm.preprocessing.preparation import (
    Preparation,
    PreparationText,
    pack_preparation,
    unpack_preparation,
)
from somrpm.rpm.layout import Layout
from somrpm.som.grid import Grid

MODEL_SECTIONS = (*PREPARATION_SECTIONS, "som", "rpm", "color")


def model_config(config: Config) -> Config:
    """Keep what describes the model: no path, and nothing about one cube or one call."""
    kept = {section: getattr(config, section) for section in MODEL_SECTIONS}
    kept["peaks"] = replace(config.peaks, list=None)
    kept["input"] = InputConfig(drop_off_tissue=config.input.drop_off_tissue)
    return replace(Config(**kept), som=replace(config.som, init_weights=None))


@dataclass(frozen=True)
class TrainedSom:
    grid: Grid
    weights: Array  # (neurons, used bands or features) float64, in preprocessed units
    hits: Array  # training pixels of each neuron
    means: Array  # of those pixels, so not blurred by smoothing; the weights if there are none
    quantization_error: float
    topographic_error: float
    quantization_curve: Array  # after each epoch, on a fixed sample
    topographic_curve: Array
    novel_distance: float  # 99.9% of the training pixels lay no further from their neuron
    spectra: Array | None = None  # where the weights are features: each neuron's measured mean
    pulls: Array | None = None  # see `NeuronStatistics`

    @property
    def planes(self) -> Array:
        """Return (neurons, used bands), for component planes."""
        return self.weights if self.spectra is None else self.spectra


def neuron_statistics(preparation: Preparation, som: TrainedSom) -> NeuronStatistics:
    features = preparation.features
    return (
        NeuronStatistics(features.noise, som.means[:, 0], som.pulls)
        if features
        else NeuronStatistics()
    )


@dataclass(frozen=True)
class Model:
    config: Config
    preparation: Preparation
    som: TrainedSom
    layouts: tuple[Layout, ...]  # one for each rigidity
    palettes: tuple[Palette, ...]  # the first is the main one


KIND = "som"


class _Description(msgspec.Struct):
    config: dict[str, Any]
    preparation: PreparationText
    quantization_error: float
    topographic_error: float
    novel_distance: float
    palettes: list[tuple[str, float | None]]  # name and rigidity


def write_model(path: Path, model: Model) -> None:
    som, (preparation, arrays) = model.som, pack_preparation(model.preparation)
    description = _Description(
        {section: getattr(model.config, section) for section in MODEL_SECTIONS}
        | ({"input": {"drop_off_tissue": True}} if model.config.input.drop_off_tissue else {}),
        preparation,
        som.quantization_error,
        som.topographic_error,
        som.novel_distance,
        [(palette.name, palette.rigidity) for palette in model.palettes],
    )
    arrays |= {
        "weights": som.weights,
        "hits": som.hits,
        "means": som.means,
        "quantization_curve": som.quantization_curve,
        "topographic_curve": som.topographic_curve,
        "places": np.stack([layout.places for layout in model.layouts]),
        "palettes_rgb": np.stack([palette.rgb for palette in model.palettes]),
        "palettes_lab": np.stack([palette.lab for palette in model.palettes]),
    }
    optional = {"spectra": som.spectra, "pulls": som.pulls}
    arrays |= {name: array for name, array in optional.items() if array is not None}
    for index, layout in enumerate(model.layouts):
        arrays |= {
            f"flat_energy_{index}": layout.flat_energy,
            f"ring_energy_{index}": layout.ring_energy,
        }
    write_archive(path, KIND, description, arrays)


def read_model(path: Path) -> Model:
    with open_archive(path) as archive:
        if archive.kind != KIND:
            raise InputError(f"{path} holds a {archive.kind}, not a SOM. Train one first.")
        text = archive.description(_Description)
        config = msgspec.convert(text.config, Config)
        if "rare" not in text.config.get("som", {}):  # format version 1 moved no neurons
            config = replace(config, som=replace(config.som, rare=0))
        if "peaks" not in text.config:  # such a model picked none
            config = replace(config, peaks=replace(config.peaks, pick=False))
        preparation = unpack_preparation(text.preparation, archive)
        grid = Grid.of(config.som)
        shape = grid.neurons, preparation.dimensions
        in_bands = grid.neurons, len(preparation.bands.used)
        som = TrainedSom(
            grid,
            np.ascontiguousarray(archive.array("weights", shape), float),
            archive.array("hits", (grid.neurons,), "i"),
            np.ascontiguousarray(archive.array("means", shape), float),
            text.quantization_error,
            text.topographic_error,
            archive.array("quantization_curve", (config.som.epochs,)),
            archive.array("topographic_curve", (config.som.epochs,)),
            text.novel_distance,
            archive.array("spectra", in_bands) if preparation.features else None,
            archive.optional("pulls", shape),
        )
        layouts = _layouts(archive, config.rpm.rigidities, grid.neurons)
        palettes = _palettes(archive, text.palettes, grid.neurons)
        return Model(config, preparation, som, tuple(layouts), tuple(palettes))


def _layouts(archive: Archive, rigidities: Sequence[float], neurons: int) -> Iterator[Layout]:
    places = archive.array("places", (len(rigidities), neurons, 2))
    for index, rigidity in enumerate(rigidities):
        flat = archive.array(f"flat_energy_{index}", (None,), finite=False)
        ring = archive.array(f"ring_energy_{index}", (None,), finite=False)
        yield Layout(rigidity, places[index], flat, ring)


def _palettes(
    archive: Archive, named: Sequence[tuple[str, float | None]], neurons: int
) -> Iterator[Palette]:
    shape = max(len(named), 1), neurons, 3  # with no palette at all, the archive is damaged
    rgbs, labs = archive.array("palettes_rgb", shape, "u"), archive.array("palettes_lab", shape)
    for (name, rigidity), rgb, lab in zip(named, rgbs, labs, strict=True):
        yield Palette(name, rigidity, rgb.astype(np.uint8), lab)
