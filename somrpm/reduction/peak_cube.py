"""Export the peak cube: the measured values of a scene's valid pixels, as imzML."""

from functools import partial
from pathlib import Path

from somrpm._typing import Array
from somrpm.cleaning import inspect_dataset
from somrpm.engine.dataset import Dataset
from somrpm.engine.scene import Block, Scene
from somrpm.errors import ConfigError
from somrpm.io.writers.imzml import write_imzml
from somrpm.preprocessing.bands import CONSTANT
from somrpm.preprocessing.masking import log_invalid


def check_masses(scene: Scene) -> None:
    if (axis := scene.cube.axis) is None or axis.unit != "m/z":
        raise ConfigError(
            f"imzML holds mass spectra, and {scene.cube.path} has no m/z axis. If its bands are "
            "masses, give input.wavelengths and input.unit=m/z. If not, write a .tif of features."
        )


def write_peak_cube(path: Path, dataset: Dataset) -> None:
    """Write to a staged path. A constant band stays, so that the peak list is whole."""
    scene, found = dataset.scene, inspect_dataset(dataset)
    log_invalid(found.counts, found.bands.used)
    bands = found.bands.keeping(CONSTANT)
    assert bands.used_axis is not None
    read = partial(_measured, bands.used, found.zero_is_fill, found.negative_is_fill)
    blocks = (block for _, block in dataset.map(read, "Writing"))
    write_imzml(path, blocks, bands.used_axis.values, scene.shape, scene.location.pixel_size)


def _measured(
    bands: Array, zero_is_fill: bool, negative_is_fill: bool, scene: Scene, block: Block
) -> tuple[Array, Array]:
    found = scene.read(block.z, block.rows, bands, zero_is_fill, negative_is_fill)
    return found.valid, found.values
