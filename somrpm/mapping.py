"""The last pass over a cube: each pixel's BMU, the per-pixel results, and what they add up to."""

import logging
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from somrpm._runtime.progress import stage
from somrpm._typing import Allocate, Array
from somrpm.adapting import adapt, check_gaps, warn_of_novel
from somrpm.cleaning import log_off_tissue
from somrpm.color import Palette
from somrpm.color.adjacency import adjacency_sums
from somrpm.color.scores import Scores, score_picture
from somrpm.color.shading import Shading, fit_shading
from somrpm.config.schema import Config
from somrpm.engine.dataset import Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.model import Model
from somrpm.preprocessing.masking import PixelCounts, ValidPixels, log_invalid
from somrpm.preprocessing.novelty import NO_EXTENT, Extent
from somrpm.preprocessing.pairs import usable_rows
from somrpm.preprocessing.preparation import LARGEST, Preparation
from somrpm.preprocessing.sampling import Reservoir, ReservoirKeys, sample_size
from somrpm.preprocessing.spikes import without
from somrpm.preprocessing.statistics import informative_columns, sums_of_present
from somrpm.previews import OwnBmus, Previewer
from somrpm.scene_map import MARKED, NO_NEURON, Previews, SceneMap, strips
from somrpm.som.grid import Grid
from somrpm.som.quality import LargestDistances, Quality
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.candidates import Bmus

log = logging.getLogger(__name__)

TRUE_COLOR_NM = np.array([640, 550, 460])


class Layer(NamedTuple):
    dtype: type[np.generic]
    channels: tuple[int, ...]
    invalid: float  # its value where a pixel is invalid


LAYERS = {
    "bmu": Layer(np.uint16, (), NO_NEURON),
    "distance": Layer(np.float32, (), np.nan),
    "shaded": Layer(np.uint8, (3,), 0),
    "false_color": Layer(np.float32, (3,), np.nan),
}


@dataclass
class MapStatistics:
    """Totals over the mapped pixels. Spikes count as valid, and in nothing else.

    Marked pixels count in the errors, but belong to no neuron.
    """

    hits: Array
    sums: Array  # of each neuron's pixels, as the SOM sees them; zeros except in training
    measured: Array  # the sums of their spectra, in physical units; zeros unless asked for
    adjacency: Array  # see `adjacency_sums`; likewise
    counts: PixelCounts
    largest: LargestDistances
    quality: Quality = field(default_factory=Quality)
    valid: int = 0
    marked: int = 0
    extent: Extent = NO_EXTENT  # only in training

    @property
    def spikes(self) -> int:
        return self.valid - self.quality.pixels


@dataclass(frozen=True)
class MappedScene(SceneMap):
    """A scene's per-pixel results, with their totals and a sample on which to score colors."""

    statistics: MapStatistics
    sample: Array  # seeded pixels, as the SOM sees them
    sample_places: Array  # their flat indices

    def scores(self, palette: Palette, seed: int) -> Scores:
        if self.shaded is None:
            colors = palette.rgb[self.bmu.reshape(-1)[self.sample_places]]
        else:
            colors = self.shaded.reshape(-1, 3)[self.sample_places]
        return score_picture(self.sample, colors, seed)

    def novel_pixels(self, distance: float) -> int:
        """Count those that are marked, or further than this from their neuron."""
        limit = np.float32(min(distance, LARGEST))
        return sum(
            int(np.count_nonzero((self.distance[where] > limit) | (self.bmu[where] == MARKED)))
            for where in strips(self.bmu.shape)
        )


class RenderedBlock(NamedTuple):
    valid: Array
    layers: dict[str, Array]  # of the valid pixels
    sample: tuple[Array, Array, Array]  # keys for the reservoir, pixels, and places in the block
    previews: Previews | None


@dataclass(frozen=True)
class BlockRenderer:
    """Computes one block's per-pixel results. It goes to wherever the block is read."""

    reservoir_keys: ReservoirKeys
    centers: Array  # of the shading, in the coordinates of `Preparation.pixels`
    shading: Shading | None
    false_color_bands: Array
    previewer: Previewer | None

    def render(
        self, block: Block, found: ValidPixels, spikes: Array, marked: Array, pixels: Array,
        bmus: Bmus, own_bmus: OwnBmus,
    ) -> RenderedBlock:  # fmt: skip
        neurons = np.where(marked, np.uint16(MARKED), bmus.bmu)
        layers = {"bmu": neurons, "distance": np.minimum(bmus.distance, LARGEST)}
        if self.shading is not None:
            layers["shaded"] = self.shading.colors(pixels, bmus.bmu, self.centers)
        if len(self.false_color_bands):
            layers["false_color"] = found.values[:, self.false_color_bands].clip(-LARGEST, LARGEST)
        drawn, keys = self.reservoir_keys.draw(block.number, len(pixels))
        kept = ~(spikes[drawn] | marked[drawn])
        drawn, keys = drawn[kept], keys[kept]
        sample = keys, pixels[drawn], np.flatnonzero(found.valid)[drawn]
        previews = None
        if self.previewer:
            previews = self.previewer.block(block.rows.start, found.valid, found.values, own_bmus)
        return RenderedBlock(found.valid, layers, sample, previews)


class Renderer:
    """Gathers the per-pixel results of a dataset's one scene, block by block."""

    def __init__(
        self, dataset: Dataset, preparation: Preparation, weights: Array, spectra: Array,
        shading: Shading | None, allocate: Allocate,
    ) -> None:  # fmt: skip
        """The report shows the bands that vary most among `spectra`."""
        self._scene, output = dataset.scene, dataset.config.output
        self._sample = Reservoir(sample_size(weights.shape[1]), dataset.config.seed)
        shown = _false_color_bands(preparation, spectra) if output.report else np.empty(0, int)
        previewer = Previewer.of(self._scene.shape, preparation, spectra) if output.report else None
        self._previews = previewer.empty(self._scene.shape, allocate) if previewer else None
        self.blocks = BlockRenderer(
            self._sample.reservoir_keys, weights - preparation.origin, shading, shown, previewer
        )
        optional = {"shaded": shading is not None, "false_color": output.report}
        self._layers = {
            name: allocate(self._scene.shape + layer.channels, layer.dtype)
            for name, layer in LAYERS.items()
            if optional.get(name, True)
        }

    @staticmethod
    def of(model: Model, dataset: Dataset, shade: bool, allocate: Allocate) -> Renderer:
        shading = fit_shading(model.som.means, model.palettes[0]) if shade else None
        som = model.som
        spectra = som.means if som.spectra is None else som.spectra
        return Renderer(dataset, model.preparation, som.means, spectra, shading, allocate)

    def add(self, block: Block, rendered: RenderedBlock) -> None:
        for name, values in rendered.layers.items():
            target = self._layers[name][block.z, block.rows]
            if rendered.valid.all():
                target[...] = values.reshape(target.shape)
            else:
                target[...] = LAYERS[name].invalid
                target[rendered.valid] = values
        if self.blocks.previewer and rendered.previews and self._previews:
            self.blocks.previewer.place(
                rendered.previews, block.z, block.rows.start, self._previews
            )
        _, rows, cols = self._scene.shape
        keys, pixels, places = rendered.sample
        self._sample.add(keys, pixels, places + (block.z * rows + block.rows.start) * cols)

    def finished(self, statistics: MapStatistics) -> MappedScene:
        layers, hits = self._layers, statistics.hits
        spectra = statistics.measured / np.where(hits > 0, hits, np.nan)[:, None]
        return MappedScene(
            self._scene.cube.path.name, self._scene.location, layers["bmu"], layers["distance"],
            layers.get("shaded"), layers.get("false_color"), self.blocks.false_color_bands,
            hits, spectra, statistics, *self._sample.columns(), previews=self._previews,
        )  # fmt: skip


def _false_color_bands(preparation: Preparation, weights: Array) -> Array:
    """Pick red, green and blue if the cube has them, else three bands that tell unlike things."""
    axis = preparation.bands.used_axis
    if axis is not None and axis.nanometers is not None:
        apart = np.abs(axis.nanometers[:, None] - TRUE_COLOR_NM)
        if apart.min(axis=0).max() < 40:
            return apart.argmin(axis=0)
    centered = weights - weights.mean(axis=0, dtype=float)  # squares may not fit float32
    return np.resize(informative_columns(centered, 3) or [0], 3)


class _MappedBlock(NamedTuple):
    bmus: Bmus  # of the pixels that are neither spikes nor marked
    valid: int
    marked: int
    extent: Extent
    quality: Quality
    counts: PixelCounts
    sums: tuple[Array, Array] | None  # the neurons that were hit, and their pixels' sums
    measured: tuple[Array, Array] | None
    adjacency: tuple[Array, Array] | None
    rendered: RenderedBlock | None


@dataclass(frozen=True)
class Mapper:
    reader: BlockReader
    grid: Grid
    search: BmuSearch
    training: bool = False  # then it sums each neuron's pixels, and marks none
    measuring: bool = False  # then it also sums their measured spectra
    pulling: Array | None = None  # given the weights, it also sums the pulls between neighbors

    def map(self, dataset: Dataset, renderer: Renderer | None = None) -> MapStatistics:
        neurons, preparation = self.grid.neurons, self.reader.preparation
        totals = MapStatistics(
            np.zeros(neurons, np.int64),
            np.zeros((neurons, preparation.dimensions)),
            np.zeros((neurons, len(preparation.bands.used))),
            np.zeros((neurons, preparation.dimensions + 1)),
            PixelCounts.empty(dataset.scenes[0].cube.bands),
            LargestDistances(sum(scene.pixels for scene in dataset.scenes)),
        )
        map_block = partial(self._map_block, renderer.blocks if renderer else None)
        for block, mapped in dataset.map(map_block, "Mapping"):
            totals.hits += np.bincount(mapped.bmus.bmu, minlength=len(totals.hits))
            totals.largest.add(mapped.bmus.distance)
            totals.quality.add(mapped.quality)
            totals.counts.add(mapped.counts)
            totals.valid += mapped.valid
            totals.marked += mapped.marked
            totals.extent |= mapped.extent
            for name in ("sums", "measured", "adjacency"):
                if (part := getattr(mapped, name)) is not None:
                    getattr(totals, name)[part[0]] += part[1]
            if renderer and mapped.rendered:
                renderer.add(block, mapped.rendered)
        return totals

    def log_left_out(self, statistics: MapStatistics) -> None:
        log_invalid(statistics.counts, self.reader.match.bands)
        if statistics.spikes:
            log.info("Spikes, coloured but left out of every statistic: %d", statistics.spikes)

    def _own_bmus(self, values: Array, judged: Array, rows: Array | slice) -> Array:
        """Return the neurons of some of a block's pixels, with no neighbor averaged in."""
        return self.search.find(self.reader.preparation.own_pixels(values, judged, rows)).bmu

    def _map_block(
        self, renderer: BlockRenderer | None, scene: Scene, block: Block
    ) -> _MappedBlock:
        found, spikes, pixels = self.reader.pixels(scene, block)
        preparation, marked, extent = self.reader.preparation, np.zeros_like(spikes), NO_EXTENT
        with stage("render" if self.training else "som"):
            judged = preparation.for_novelty(found.values, pixels)
            if self.training:
                extent = preparation.extent_of(judged, spikes)
            else:
                marked = preparation.marked(judged, spikes)
            bmus, left_out = self.search.find(pixels), spikes | marked
            usual = Bmus(*(without(part, left_out) for part in bmus))
            rendered = None
            if renderer:
                own_bmus = partial(self._own_bmus, found.values, judged)
                rendered = renderer.render(block, found, spikes, marked, pixels, bmus, own_bmus)
        sums = sums_of_present(without(pixels, spikes), usual.bmu) if self.training else None
        measured = adjacency = None
        if self.pulling is not None:
            rows = usable_rows(found.valid, spikes)
            adjacency = adjacency_sums(np.append(bmus.bmu, -1)[rows], self.pulling)
        if self.measuring:
            measured = sums_of_present(without(found.values, left_out), usual.bmu)
        quality = Quality.of(Bmus(*(without(part, spikes) for part in bmus)), self.grid)
        return _MappedBlock(
            usual, len(pixels), int(marked.sum()), extent, quality, found.counts, sums, measured,
            adjacency, rendered,
        )  # fmt: skip


def shows_spectra(config: Config) -> bool:
    return config.output.report or config.output.neurons


@stage("read")
def map_scene(model: Model, dataset: Dataset) -> MappedScene:
    """Map a dataset's one scene with a trained model. Nothing is fitted again."""
    preparation, scene, config = model.preparation, dataset.scene, dataset.config
    reader, sample = adapt(preparation, dataset)
    if config.input.drop_off_tissue:
        log_off_tissue(dataset)
    weights = model.som.weights - preparation.origin
    few = preparation.pixels(preparation.without_neighbors(sample))
    search = dataset.backend.bmu_search(weights, few, scene.pixels)
    mapper = Mapper(reader, model.som.grid, search, measuring=shows_spectra(config))
    renderer = Renderer.of(model, dataset, config.color.shading, dataset.allocator())
    statistics = mapper.map(dataset, renderer)
    check_gaps(reader, scene, statistics.counts, config)
    mapper.log_left_out(statistics)
    mapped = renderer.finished(statistics)
    counts = statistics.valid, statistics.marked, mapped.novel_pixels(model.som.novel_distance)
    warn_of_novel(preparation, scene, sample, *counts, "marked with stripes")
    return mapped
