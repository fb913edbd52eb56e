"""Set up the reading of another cube in a stored model's bands, or say why that cannot be done."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.config.schema import Config
from somrpm_cli.errors import ConfigError, InputError
from somrpm_cli.pipeline.preparing import calibrations
from somrpm_cli.pipeline.survey import no_valid_pixel, survey
from somrpm_cli.prepare.bands import MISSING
from somrpm_cli.prepare.gate import RARE_ZEROS, Tally
from somrpm_cli.prepare.matching import check_scale, match_bands
from somrpm_cli.prepare.preparation import Preparation
from somrpm_cli.prepare.spikes import SpikeRule
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.corpus import Corpus, Feed
from somrpm_cli.shards.scene import Scene, open_scenes

GLANCE_BLOCKS = 4
GLANCE_PIXELS = 256  # from each
CLEARLY = 2
MOST_SPIKES = 0.02


def check_calibrations(preparation: Preparation, config: Config) -> None:
    if lacking := [
        name for name in preparation.calibrations if name not in calibrations(config.input)
    ]:
        keys = " and ".join(f"input.{name}" for name in lacking)
        raise ConfigError(
            f"the model was trained with {keys}, and this call has none. Each cube has its own "
            "references and binning, so give them with --set or -c."
        )


def open_for(preparation: Preparation, path: Path, config: Config, scratch: Scratch) -> Scene:
    axis = preparation.bands.axis
    return open_scenes(
        [path], config.input, scratch, axis if axis and axis.unit == "m/z" else None
    )[0]


def adapt(preparation: Preparation, corpus: Corpus, config: Config) -> tuple[Feed, Array]:
    """Return how to read the corpus's one scene, and a few of its pixels in physical units."""
    (scene,) = corpus.scenes
    bands = survey(corpus, scene.bands, config.seed).bands if config.bands.resample else scene.bands
    with _mismatch(scene):
        feed = Feed(preparation, match_bands(preparation.bands, bands, config.bands))
    tally, sample = _glance(_changed(feed, zero_is_fill=True), corpus)
    # The model's own verdict on empty pixels stands, unless this cube is clearly of the other kind.
    zeros = tally.zero_share(feed.match.bands)
    if len(sample) and not RARE_ZEROS / CLEARLY < zeros < RARE_ZEROS * CLEARLY:
        feed = _changed(feed, zero_is_fill=zeros < RARE_ZEROS)
    if not len(sample) and not len(sample := _glance(feed, corpus)[1]):
        check_gaps(feed, scene, tally, config)
        raise no_valid_pixel(scene.cube.path)
    if config.bands.check_scale:
        with _mismatch(scene):
            check_scale(preparation, sample)
    if preparation.spikes.find(sample).mean() > MOST_SPIKES:  # it is only brighter
        feed = _changed(feed, spikes=SpikeRule.fit(sample))
    return feed, sample


def _changed(feed: Feed, **changes: Any) -> Feed:
    return replace(feed, preparation=replace(feed.preparation, **changes))


def _glance(feed: Feed, corpus: Corpus) -> tuple[Tally, Array]:
    """Read seeded blocks until a few have held valid pixels."""
    (scene,) = corpus.scenes
    tally, parts = Tally.empty(scene.cube.bands), []
    for number in np.random.default_rng(0).permutation(len(corpus.blocks)):
        found, _ = feed.read(scene, corpus.blocks[number])
        tally.add(found.tally)
        if len(found.values):
            parts.append(found.values[:: -(-len(found.values) // GLANCE_PIXELS)].copy())
        if len(parts) == GLANCE_BLOCKS:
            break
    return tally, np.concatenate(parts or [found.values])


def check_gaps(feed: Feed, scene: Scene, tally: Tally, config: Config) -> None:
    """Refuse a scene in which a pass found one of the model's bands missing in most pixels."""
    if not config.bands.resample:
        with _mismatch(scene):
            present = scene.bands.dropping(np.flatnonzero(tally.mostly_missing), MISSING)
            match_bands(feed.preparation.bands, present, config.bands)


@contextmanager
def _mismatch(scene: Scene) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{scene.cube.path} does not match the model: {error}") from None
