"""Export the peak cube: the measured values of a scene's valid pixels, as imzML."""

from functools import partial
from pathlib import Path

import numpy as np

from somrpm._typing import Array
from somrpm.cleaning import CubeStatistics, inspect_dataset
from somrpm.config.schema import PeaksConfig
from somrpm.engine.dataset import Dataset
from somrpm.engine.scene import Block, Scene
from somrpm.errors import ConfigError
from somrpm.io.peaks.spectra import is_profile
from somrpm.io.writers.imzml import write_imzml
from somrpm.preprocessing.bands import CONSTANT
from somrpm.preprocessing.masking import log_invalid
from somrpm.preprocessing.sampling import thinned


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
    masses, profile = bands.used_axis.values, _is_profile(found, dataset.config.peaks)
    write_imzml(path, blocks, masses, scene.shape, scene.location.pixel_size, profile)


def _is_profile(found: CubeStatistics, config: PeaksConfig) -> bool:
    """Tell whether the bands are a profile's points, whose peaks were not picked."""
    axis = found.bands.used_axis
    if axis is None or axis.widths is not None:
        return False
    order = np.argsort(axis.values)
    spectra = thinned(found.sample, 16)[:, order].astype(np.float32)
    return is_profile([(axis.values[order], spectrum) for spectrum in spectra], config)


def _measured(
    bands: Array, zero_is_fill: bool, negative_is_fill: bool, scene: Scene, block: Block
) -> tuple[Array, Array]:
    found = scene.read(block.z, block.rows, bands, zero_is_fill, negative_is_fill)
    return found.valid, found.values
