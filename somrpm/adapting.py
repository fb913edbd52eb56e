"""Set up the reading of another cube in a stored model's bands, or say why that cannot be done."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from somrpm._runtime.progress import stage
from somrpm._typing import Array
from somrpm.cleaning import calibrations, inspect_cubes, no_valid_pixel
from somrpm.config.schema import Config
from somrpm.engine.dataset import Dataset
from somrpm.engine.kept_signal import kept_signals
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Scene, open_scenes
from somrpm.errors import ConfigError, InputError
from somrpm.io.readers import AS_STORED, CubeLike
from somrpm.preprocessing.bands import CONSTANT, MISSING
from somrpm.preprocessing.masking import RARE_ZEROS, PixelCounts
from somrpm.preprocessing.matching import brightness, check_scale, match_bands
from somrpm.preprocessing.preparation import Preparation
from somrpm.preprocessing.sampling import thinned
from somrpm.preprocessing.spikes import SPIKE_FACTOR, SpikeRule, without

log = logging.getLogger(__name__)

PREVIEW_BLOCKS = 4
PREVIEW_PIXELS = 256  # from each
CLEARLY = 2
MOST_SPIKES = 0.02
MANY_NOVEL = 0.1  # of the valid pixels
OTHER_LEVEL = 4  # times as bright or as dark as the training cubes


def check_calibrations(preparation: Preparation, config: Config) -> None:
    if lacking := [
        name for name in preparation.calibrations if name not in calibrations(config.input)
    ]:
        keys = " and ".join(f"input.{name}" for name in lacking)
        raise ConfigError(
            f"the model was trained with {keys}, and this call has none. Each cube has its own "
            "references and binning, so give them again."
        )


def open_for(preparation: Preparation, cube: CubeLike, config: Config, **options: Any) -> Scene:
    """Open a cube, with its mass spectra in the model's bands. See `open_cubes` for `options`."""
    axis = preparation.bands.axis
    masses = axis if axis and axis.unit == "m/z" else None
    return open_scenes([cube], config.input, AS_STORED, mass_axis=masses, **options)[0]


@stage("read")
def adapt(preparation: Preparation, dataset: Dataset) -> tuple[BlockReader, Array]:
    """Return how to read the dataset's one scene, and a few of its pixels in physical units."""
    scene, config = dataset.scene, dataset.config
    kept_signals(dataset)  # which refuses mass spectra that lack the model's peaks
    bands = (
        inspect_cubes(dataset, scene.bands, config.seed).bands.keeping(CONSTANT)
        if config.bands.resample
        else scene.bands
    )
    with _mismatch(scene):
        reader = BlockReader(preparation, match_bands(preparation.bands, bands, config.bands))
    counts, sample = _preview(_changed(reader, zero_is_fill=True), dataset)
    # The model's rule for empty pixels holds, unless this cube is clearly of the other kind.
    zeros = counts.zero_share(reader.match.bands)
    if len(sample) and not RARE_ZEROS / CLEARLY < zeros < RARE_ZEROS * CLEARLY:
        reader = _changed(reader, zero_is_fill=zeros < RARE_ZEROS)
    if not len(sample) and not len(sample := _preview(reader, dataset)[1]):
        check_gaps(reader, scene, counts, config)
        raise no_valid_pixel(scene.cube.path)
    if config.bands.check_scale:
        with _mismatch(scene):
            check_scale(preparation, sample)
    far = preparation.spikes.distances(sample) > preparation.spikes.radius
    if far.mean() > MOST_SPIKES:  # then the whole cube is brighter
        reader = _changed(reader, spikes=SpikeRule.fit(sample))
    return reader.averaging(dataset.plan.averaged), sample  # no later pass needs that room


def _changed(reader: BlockReader, **changes: Any) -> BlockReader:
    return replace(reader, preparation=replace(reader.preparation, **changes))


def _preview(reader: BlockReader, dataset: Dataset) -> tuple[PixelCounts, Array]:
    """Read seeded blocks until a few have held valid pixels."""
    (scene,) = dataset.scenes
    counts, parts = PixelCounts.empty(scene.cube.bands), []
    for number in np.random.default_rng(0).permutation(len(dataset.blocks)):
        found, _ = reader.read(scene, dataset.blocks[number])
        counts.add(found.counts)
        if len(values := without(found.values, found.saturated)):
            parts.append(thinned(values, PREVIEW_PIXELS).copy())
        if len(parts) == PREVIEW_BLOCKS:
            break
    return counts, np.concatenate(parts or [found.values])


def check_gaps(reader: BlockReader, scene: Scene, counts: PixelCounts, config: Config) -> None:
    """Refuse a scene in which a pass found one of the model's bands missing in most pixels."""
    if not config.bands.resample:
        with _mismatch(scene):
            present = scene.bands.dropping(np.flatnonzero(counts.mostly_missing), MISSING)
            match_bands(reader.preparation.bands, present, config.bands)


def warn_of_novel(
    preparation: Preparation, scene: Scene, sample: Array, valid: int, marked: int, novel: int,
    consequence: str,
) -> None:  # fmt: skip
    """Warn if pixels are marked, if many are novel, or if the brightness is unlike training's.

    `sample` is from `adapt`. `novel` includes the `marked` pixels, and `consequence` says what
    becomes of those.
    """
    findings = []
    if marked:
        findings.append(
            f"{marked:,} of {valid:,} lie far beyond all training pixels, and are {consequence}"
        )
    if novel - marked > MANY_NOVEL * valid:
        findings.append(
            f"{(novel - marked) / valid:.0%}{' more' * bool(marked)} fit the model worse than "
            "nearly all training pixels did"
        )
    levels = brightness(sample, [0.01, 0.5, 0.99])
    ratios = levels / preparation.brightness
    if preparation.sees_brightness and max(ratios.min(), 1 / ratios.max()) > OTHER_LEVEL:
        findings.append(
            f"its values are around {levels[1]:.3g}, the model's around "
            f"{preparation.brightness[1]:.3g}"
        )
    if preparation.novelty is None and not (findings or preparation.removes_background):
        usual = preparation.spikes.radius / SPIKE_FACTOR
        if (preparation.spikes.distances(sample) > CLEARLY * usual).mean() > MOST_SPIKES:
            findings.append("some lie far from the training pixels")
    if findings:
        older = "" if preparation.novelty else " This model is too old to mark them."
        log.warning(
            "%s has novel pixels: %s.%s Check its scale and its clouds, or train on it too.",
            scene.cube.path, "; ".join(findings), older,
        )  # fmt: skip


@contextmanager
def _mismatch(scene: Scene) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{scene.cube.path} does not match the model: {error}") from None
