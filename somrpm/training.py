"""From cleaned cubes to a model: train the SOM, lay its neurons out, and color them."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from somrpm._runtime.files import reading
from somrpm._runtime.limits import Resources
from somrpm._runtime.progress import stage, track
from somrpm._runtime.threads import map_in_order, submit
from somrpm._typing import Allocate, Array
from somrpm.cleaning import Cleaned
from somrpm.color.adjacency import mean_pulls
from somrpm.color.palette import fit_palettes
from somrpm.config.schema import Config
from somrpm.engine.dataset import Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.errors import ConfigError, InputError
from somrpm.mapping import MappedScene, Mapper, MapStatistics, Renderer, shows_spectra
from somrpm.model import Model, TrainedSom, model_config, neuron_statistics
from somrpm.preprocessing.preparation import LARGEST, Preparation
from somrpm.preprocessing.ranks import SCORED_PAIRS
from somrpm.preprocessing.sampling import Extremes, sample_size, thinned
from somrpm.rpm.distances import check_metric
from somrpm.rpm.layout import Layout, lay_out
from somrpm.som.batch import train_batch
from somrpm.som.grid import Grid
from somrpm.som.init import initial_weights
from somrpm.som.online import IndexedPixels, train_online
from somrpm.som.quality import Curves
from somrpm.som.rare import move_to_rare
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.codebook import MOST_TERMS
from somrpm.som.search.planner import Planner

log = logging.getLogger(__name__)

WORST_PIXELS = 1024
EVEN_DELTA_E = 10


@dataclass(frozen=True)
class Progress:
    weights: Array
    errors: Array  # (epochs so far, 2): QE and TE


class Checkpoint(Protocol):
    """Keeps a training's progress, so that it can go on after an interruption."""

    def load(self, shape: tuple[int, int]) -> Progress | None: ...

    def update(self, progress: Callable[[], Progress]) -> None: ...


@dataclass(frozen=True)
class Trained:
    """A trained SOM, with the results of its last pass over the cubes."""

    som: TrainedSom
    mapper: Mapper
    statistics: MapStatistics
    renderer: Renderer | None

    @property
    def preparation(self) -> Preparation:
        return self.mapper.reader.preparation.with_extent(self.statistics.extent)

    @stage("render")
    def scene_map(self, model: Model, dataset: Dataset, allocate: Allocate) -> MappedScene:
        """Shading needs the colors, which need the last pass. So it takes one pass more."""
        renderer, shade = self.renderer, model.config.color.shading
        if shade or renderer is None:
            renderer = Renderer.of(model, dataset, shade, allocate)
            self.mapper.map(dataset, renderer)
        return renderer.finished(self.statistics)


def check_settings(config: Config, resources: Resources) -> None:
    """Refuse now what would otherwise fail after the long work."""
    check_metric(config.rpm.metric)
    if config.som.training == "online" and (resources.scheduler or resources.device != "cpu"):
        raise ConfigError(
            "online training is sequential, so it takes neither `scheduler` nor `device=cuda`. "
            "Use som.training=batch."
        )


def train_som(
    dataset: Dataset, cleaned: Cleaned, checkpoint: Checkpoint | None, allocate: Allocate | None
) -> Trained:
    """Train the SOM on the dataset, and make the last pass.

    With `allocate`, the last pass also keeps the per-pixel results, in memory from there.
    """
    preparation, grid = cleaned.reader.preparation, Grid.of(dataset.config.som)
    with stage("read"):
        sample = preparation.pixels(cleaned.sample)
        progress = _run_epochs(dataset, cleaned.reader, sample, checkpoint)
    weights = _with_rare(dataset, cleaned, sample, progress.weights) + preparation.origin
    in_bands = preparation.features is None
    with stage("render"):
        search = dataset.backend.bmu_search(
            weights - preparation.origin, sample, cleaned.valid_pixels
        )
        measuring = not in_bands or shows_spectra(dataset.config)
        pulling = weights if not in_bands and _has_fields(preparation) else None
        mapper = Mapper(cleaned.reader, grid, search, True, measuring, pulling)
        renderer, spectra = None, weights if in_bands else cleaned.spectra
        if allocate:
            renderer = Renderer(dataset, preparation, weights, spectra, None, allocate)
        statistics = mapper.map(dataset, renderer)
    mapper.log_left_out(statistics)
    quality, hits, errors = statistics.quality, statistics.hits[:, None], progress.errors.T.copy()
    means = statistics.sums / np.maximum(hits, 1) + preparation.origin
    som = TrainedSom(
        grid, weights, statistics.hits, np.where(hits > 0, means, weights),
        quality.quantization_error, quality.topographic_error, errors[0], errors[1],
        statistics.largest.novel_distance(quality.pixels),
        None if in_bands else _measured_spectra(weights, statistics),
        None if pulling is None else mean_pulls(statistics.adjacency),
    )  # fmt: skip
    return Trained(som, mapper, statistics, renderer)


def _has_fields(preparation: Preparation) -> bool:
    """Tell whether colors should move towards those of the neurons that they touch in the scene.

    Counts are left out, as their thin features lie too near their surroundings.
    """
    choices = preparation.denoiser and preparation.denoiser.choices
    return bool(choices and choices.radius and choices.noise == "optical")


def _measured_spectra(weights: Array, statistics: MapStatistics) -> Array:
    """Return each neuron's mean measured spectrum.

    A neuron without pixels takes the spectrum of the nearest one that has some.
    """
    occupied = np.flatnonzero(statistics.hits)
    sources, known = np.arange(len(weights)), weights[occupied]
    for neuron in np.flatnonzero(statistics.hits == 0):
        sources[neuron] = occupied[((known - weights[neuron]) ** 2).sum(axis=1).argmin()]
    return statistics.measured[sources] / statistics.hits[sources, None]


@stage("som")
def _with_rare(dataset: Dataset, cleaned: Cleaned, sample: Array, weights: Array) -> Array:
    """Make a pass for the pixels that fit their neurons worst, and move some neurons there."""
    if not (most := math.ceil(dataset.config.som.rare * len(weights))):
        return weights
    search = dataset.backend.bmu_search(weights, sample, cleaned.valid_pixels)
    usual = float(np.quantile(search.find(thinned(sample, 8192)).distance, 0.99))
    size = min(WORST_PIXELS, sample_size(weights.shape[1]))
    hits, worst = np.zeros(len(weights), np.int64), Extremes(size)
    work = partial(_worst_fitted, cleaned.reader, search, usual, size)
    for _, (bmu, distances, pixels) in dataset.map(work, "Seeking rare pixels"):
        hits += np.bincount(bmu, minlength=len(hits))
        worst.add(distances, pixels)
    if not len(worst.scores):
        return weights
    own = search.find(weights.astype(np.float32))
    partners = np.where(own.bmu == np.arange(len(weights)), own.second, own.bmu)
    return move_to_rare(weights, hits, partners, worst.rows, worst.scores, usual, most)


def _worst_fitted(
    reader: BlockReader, search: BmuSearch, usual: float, size: int, scene: Scene, block: Block
) -> tuple[Array, Array, Array]:
    pixels, worst = reader.preparation.pixels(reader.training_values(scene, block)), Extremes(size)
    bmus = search.find(pixels)
    worst.add(bmus.distance[bmus.distance > usual], pixels[bmus.distance > usual])
    return bmus.bmu, worst.scores, worst.rows


@stage("rpm")
def lay_out_som(som: TrainedSom, config: Config) -> tuple[Layout, ...]:
    """Return the RPM's layout for each rigidity."""
    one = partial(lay_out, som.weights, som.hits, som.grid, config.rpm, seed=config.seed)
    return tuple(map_in_order(one, config.rpm.rigidities))


@stage("rpm")
def color_som(
    preparation: Preparation, som: TrainedSom, layouts: tuple[Layout, ...], config: Config
) -> Model:
    palettes = fit_palettes(
        som.means, som.hits, layouts, config, neuron_statistics(preparation, som)
    )
    if not preparation.denoiser or preparation.denoiser.choices.signal:
        _warn_if_even(palettes[0].lab, som.hits)
    return Model(model_config(config), preparation, som, layouts, palettes)


def _warn_if_even(lab: Array, hits: Array) -> None:
    first, second = np.random.default_rng(0).choice(lab, (2, SCORED_PAIRS), p=hits / hits.sum())
    if (contrast := np.linalg.norm(first - second, axis=1).mean()) < EVEN_DELTA_E:
        log.warning(
            "The picture is nearly even (mean deltaE %.0f): most pixels differ little, beside the "
            "noise or a few extreme ones. If those are faults, set input.nodata or a mask.",
            contrast,
        )


def _run_epochs(
    dataset: Dataset, reader: BlockReader, sample: Array, checkpoint: Checkpoint | None
) -> Progress:
    config, seed, backend = dataset.config.som, dataset.config.seed, dataset.backend
    grid = Grid.of(config)
    shape = grid.neurons, sample.shape[1]
    if shape[1] > MOST_TERMS:
        raise ConfigError(
            f"a model takes up to {MOST_TERMS:,} bands; leave some out with bands.exclude."
        )
    given = checkpoint.load(shape) if checkpoint else None
    if given is None and config.init_weights:
        weights = _given_weights(Path(config.init_weights), grid, shape)
        given = Progress(weights - reader.preparation.origin, np.empty((0, 2)))
    starting = submit(_start, dataset.config, sample, given)  # while the kernels and pixels load
    with stage("som"):
        measured = backend.curve_sample(sample, grid, seed)
        measured.measure(np.resize(sample[: shape[0]], shape).astype(float))

    def progress(weights: Array, epoch: int) -> Progress:
        return Progress(backend.on_host(weights), curves.errors(epoch))

    with backend.training_pixels(dataset, reader, Planner(sample)) as (pixels, count), stage("som"):
        start = starting.result()
        weights, done = start.weights, len(start.errors)
        curves = Curves(measured, start.errors)
        size = f"{grid.size} x {grid.size}"
        unit = "features" if reader.preparation.features else "bands"
        log.info("Training %s neurons on %s pixels of %d %s", size, f"{count:,}", shape[1], unit)
        if config.training == "online":
            epochs = train_online(cast(IndexedPixels, pixels), weights, config, seed, done)
        else:
            epochs = train_batch(pixels, weights, config, done)
        for epoch, weights in enumerate(track(epochs, "Training", config.epochs, done), done + 1):
            if epoch.bit_count() == 1:  # ever more seldom
                log.debug("epoch %d: done", epoch)
            curves.follow(weights)
            if checkpoint is not None:
                checkpoint.update(partial(progress, weights, epoch))
        return progress(weights, config.epochs)


@stage("som")
def _start(config: Config, sample: Array, given: Progress | None) -> Progress:
    return given or Progress(initial_weights(sample, config.som, config.seed), np.empty((0, 2)))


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
            f"map needs numbers of shape {shape}: neurons x the bands left after cleaning, or "
            "x the features of `auto`. To give bands, set preprocess=[]."
        )
    weights = np.array(given, np.float64, order="C").reshape(shape)
    if not (np.abs(weights) < LARGEST).all():
        raise InputError(f"som.init_weights: {path} holds NaN or infinite values.")
    return weights
