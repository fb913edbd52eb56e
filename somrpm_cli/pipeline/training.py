"""From cubes to a trained SOM."""

import json
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import msgspec
import numpy as np

from somrpm_cli import __version__
from somrpm_cli.arrays import Array
from somrpm_cli.config.schema import Config
from somrpm_cli.errors import ConfigError, InputError
from somrpm_cli.model import TrainedSom
from somrpm_cli.pipeline.fingerprint import fingerprint
from somrpm_cli.pipeline.job import Job
from somrpm_cli.pipeline.mapping import Census, Mapper
from somrpm_cli.pipeline.preparing import Prepared, prepare
from somrpm_cli.prepare.preparation import LARGEST, Preparation
from somrpm_cli.progress import track
from somrpm_cli.readers.faults import reading
from somrpm_cli.rpm.distances import check_metric
from somrpm_cli.shards.backend import Backend
from somrpm_cli.shards.corpus import Corpus
from somrpm_cli.shards.memory import MemoryPlan
from somrpm_cli.som.batch import train_batch
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.online import IndexedPixels, train_online
from somrpm_cli.som.quality import Curves, CurveSample
from somrpm_cli.som.search.planner import Planner
from somrpm_cli.som.search.probe import MOST_TERMS
from somrpm_cli.som.start import start_weights
from somrpm_cli.threads import beside, timed
from somrpm_cli.writers.checkpoint import Checkpoint, Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """Final weights, whose hits and errors still take a pass of `mapper`."""

    weights: Array  # in preprocessed units
    errors: Array  # (epochs, 2)
    mapper: Mapper

    @property
    def preparation(self) -> Preparation:
        return self.mapper.feed.preparation

    def som(self, census: Census) -> TrainedSom:
        fit, hits = census.fit, census.hits[:, None]
        means = census.sums / np.maximum(hits, 1) + self.preparation.origin
        return TrainedSom(
            self.mapper.grid,
            self.weights,
            census.hits,
            np.where(hits > 0, means, self.weights),
            fit.quantization_error,
            fit.topographic_error,
            self.errors[:, 0].copy(),
            self.errors[:, 1].copy(),
            census.farthest.novel_distance(fit.pixels),
        )


def check_settings(job: Job) -> None:
    check_metric(job.config.rpm.metric)
    resources = job.resources
    if job.config.som.training == "online" and (resources.scheduler or resources.device != "cpu"):
        raise ConfigError(
            "online training is sequential, so it takes neither --scheduler nor --device cuda. "
            "Use som.training=batch."
        )


def start_files(config: Config) -> list[Path]:
    return [Path(config.som.init_weights)] if config.som.init_weights else []


def checkpoint_key(job: Job, cubes_fingerprint: str) -> str:
    """Return a text that differs if anything does that could change the weights."""
    config = job.config
    settings = config.seed, config.input, config.bands, config.preprocess, config.savgol, config.som
    inputs = cubes_fingerprint, fingerprint(start_files(config), 1)
    return json.dumps([__version__, job.resources.device, inputs, msgspec.to_builtins(settings)])


def train_som(
    job: Job,
    backend: Backend,
    corpus: Corpus,
    plan: MemoryPlan,
    checkpoint: Checkpoint | None = None,
    prepared: Prepared | None = None,
) -> Trained:
    config, grid = job.config, Grid.of(job.config.som)
    prepared = prepared or prepare(corpus, config, config.som.max_pixels)
    preparation, valid = prepared.feed.preparation, prepared.valid_pixels
    feed, sample = prepared.feed, preparation.pixels(prepared.sample)
    del prepared
    job.stopwatch.lap(read=1)

    shape = grid.neurons, sample.shape[1]
    if shape[1] > MOST_TERMS:
        raise ConfigError(
            f"a model takes up to {MOST_TERMS:,} bands; leave some out with bands.exclude."
        )
    given = (checkpoint.load(shape) if checkpoint else None) or _given_start(
        config, preparation, shape
    )
    job.stopwatch.lap(som=1)

    # The start is nearly all BLAS, so it leaves the GIL to the loading of the kernels.
    starting = beside(partial(timed, partial(_start, config, sample, given)), plan.threads)
    (planner, measured), rehearsing = timed(partial(_rehearse, backend, config, sample))
    with backend.training_pixels(corpus, feed, planner, grid.neurons, plan) as (pixels, extent):
        start, seconds = starting()
        weights, done, curves = start.weights, len(start.errors), Curves(measured, start.errors)
        job.stopwatch.lap(read=extent.reading, som=extent.packing + seconds + rehearsing)
        log.info(
            "Training %d x %d neurons on %s pixels of %d bands",
            grid.size,
            grid.size,
            f"{extent.count:,}",
            shape[1],
        )
        if config.som.training == "online":
            epochs = train_online(
                cast(IndexedPixels, pixels), weights, config.som, config.seed, done
            )
        else:
            epochs = train_batch(pixels, weights, config.som, done, plan.threads)
        for epoch, moved in enumerate(track(epochs, "Training", config.som.epochs, done), done + 1):
            weights = moved
            curves.follow(weights)
            if checkpoint is not None:
                checkpoint.update(partial(_progress, backend, weights, curves, epoch))
    weights = backend.on_host(weights) + preparation.origin
    errors = curves.errors(config.som.epochs)
    job.stopwatch.lap(som=1)
    matcher = backend.matcher(weights - preparation.origin, sample, valid)
    return Trained(weights, errors, Mapper(feed, grid, matcher, wants_sums=True))


def _progress(backend: Backend, weights: Array, curves: Curves, epoch: int) -> Progress:
    return Progress(backend.on_host(weights), curves.errors(epoch))


def _start(config: Config, sample: Array, given: Progress | None) -> Progress:
    return given or Progress(start_weights(sample, config.som, config.seed), np.empty((0, 2)))


def _rehearse(backend: Backend, config: Config, sample: Array) -> tuple[Planner, CurveSample]:
    """Measure some pixels as if they were weights, which loads the search's kernels."""
    grid = Grid.of(config.som)
    measured = backend.curve_sample(sample, grid, config.seed)
    measured.measure(sample[np.arange(grid.neurons) % len(sample)].astype(np.float64)).result()
    return Planner(sample), measured


def _given_start(
    config: Config, preparation: Preparation, shape: tuple[int, int]
) -> Progress | None:
    if not config.som.init_weights:
        return None
    given = _given_weights(Path(config.som.init_weights), Grid.of(config.som), shape)
    return Progress(given - preparation.origin, np.empty((0, 2)))


def _given_weights(path: Path, grid: Grid, shape: tuple[int, int]) -> Array:
    if path.suffix.lower() == ".npz":
        raise ConfigError(
            "som.init_weights takes a .npy file: save the archive's `weights` as one."
        )
    with reading(path):
        given = np.lib.format.open_memmap(path, "r")
    if (
        given.shape not in (shape, (grid.size, grid.size, shape[1]))
        or given.dtype.kind not in "iuf"
    ):
        raise InputError(
            f"som.init_weights: {path} holds {given.dtype} of shape {given.shape}, but this "
            f"map needs numbers of shape {shape}: neurons x the bands left after cleaning."
        )
    weights = np.array(given, np.float64, order="C").reshape(shape)
    if not (np.abs(weights) < LARGEST).all():
        raise InputError(f"som.init_weights: {path} holds NaN or infinite values.")
    return weights
