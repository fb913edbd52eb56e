"""Read once what all the fits on a scene share: its labeled pixels, and a sample of its noise."""

import logging
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_

import numpy as np

from somrpm._typing import Allocate, Array
from somrpm.cleaning import clean_dataset
from somrpm.config import MethodName
from somrpm.config.schema import Config
from somrpm.config.text import changed
from somrpm.engine.dataset import Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.errors import InputError
from somrpm.preprocessing.masking import log_invalid
from somrpm.preprocessing.novelty import Extent
from somrpm.preprocessing.pairs import side_by_side, usable_rows
from somrpm.preprocessing.preparation import Preparation
from somrpm.preprocessing.sampling import Reservoir, ReservoirKeys, sample_size
from somrpm.reduction.classifier import (
    STORED_SECTIONS,
    Classifier,
    Extractor,
    PixelClass,
    default_color,
    fit_predictor,
)
from somrpm.reduction.features import Projection, fit_bandwidth
from somrpm.reduction.kernel_ridge import UNLABELED
from somrpm.reduction.labels import SPARED, Labels
from somrpm.reduction.mapping import places_in, scan_features
from somrpm.reduction.methods import fit_projection, load_libraries

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSet:
    """With no labels, `pixels` are the `sample`, all of one class."""

    dataset: Dataset
    reader: BlockReader
    differences: Array  # of a seeded sample of pixels that lie side by side
    sample: Array  # of the scene's pixels, if a method is fitted to it
    unlabeled: Array  # seeded places, valid or not, if the classifier self-trains
    pixels: Array
    members: Array  # the index of each one's class
    places: Array
    groups: Array  # the shape of each, numbered from 0; a raster's pixel is a group of its own
    classes: tuple[PixelClass, ...]

    @property
    def config(self) -> Config:
        return self.dataset.config

    @cached_property
    def preparation(self) -> Preparation:
        """Return what a classifier stores. Labeled or not, no pixel of the scene is novel."""
        extents = self.dataset.map(partial(_extent, self.reader), "Measuring the range")
        return self.reader.preparation.with_extent(reduce(or_, (each for _, each in extents)))

    @cached_property
    def _noise_fractions(self) -> Projection:
        """MNF takes its signal, like its noise, from the whole scene: that carries further."""
        one_class, settings = np.zeros(len(self.sample), np.uint8), self.config.reduction
        return fit_projection("mnf", self.sample, one_class, self.differences, settings, 0)

    def fit(self, method: MethodName, train: Array, seed: int) -> Extractor:
        """Fit to the pixels with these indices. Of very many, a sample of each class will do."""
        if (share := sample_size(self.pixels.shape[1]) / len(train)) < 1:
            sizes = np.maximum(share * np.bincount(self.members[train]), SPARED).astype(int)
            train = draw_by_class(train, self.members, sizes, np.random.default_rng(seed))
        settings = self.config.reduction
        if method == "mnf":
            projection = self._noise_fractions
        else:
            projection = fit_projection(
                method, self.pixels[train], self.members[train], self.differences, settings, seed
            )
        bandwidth = fit_bandwidth(projection, self.differences) if settings.smooth else None
        return Extractor(projection, bandwidth)

    def fit_all(self, method: MethodName) -> Extractor:
        extractor = self.fit(method, np.arange(len(self.pixels)), self.config.seed)
        made, wanted = len(extractor.projection.weights), self.config.reduction.features
        if made < wanted:
            log.warning(
                "%s gives %d features, not %d: the pixels vary in no more directions",
                method, made, wanted,
            )  # fmt: skip
        return extractor

    def classifier(self, method: MethodName, extractor: Extractor) -> Classifier:
        stored = Config(**{section: getattr(self.config, section) for section in STORED_SECTIONS})
        own = {"method": (method,), "label_field": None, "test_label_field": None}
        config = changed(stored, {f"reduction.{key}": value for key, value in own.items()})
        features, unlabeled = self.features(extractor), self.unlabeled_features(extractor)
        predictor = fit_predictor(features, self.members, unlabeled, config.reduction)
        return Classifier(
            config, self.preparation, extractor, self.classes, features, self.members, predictor
        )

    def features(self, extractor: Extractor) -> Array:
        """Return those of the labeled pixels. Smoothing needs their neighbors from the cube."""
        if extractor.bandwidth is None:
            return extractor.projection(self.pixels)
        return self._scanned(extractor, self.places)

    def unlabeled_features(self, extractor: Extractor) -> Array:
        return self._scanned(extractor, self.unlabeled) if len(self.unlabeled) else np.empty(0)

    def _scanned(self, extractor: Extractor, places: Array) -> Array:
        blocks = scan_features(self.dataset, self.reader, extractor, wanted=places)
        return np.concatenate([features for _, _, features in blocks])


def read_training_set(dataset: Dataset, labels: Labels | None, allocate: Allocate) -> TrainingSet:
    config, cleaned = dataset.config, clean_dataset(dataset)
    log_invalid(cleaned.counts, cleaned.reader.match.bands)
    load_libraries(config.reduction.method)
    reader, bands = cleaned.reader, cleaned.reader.preparation.dimensions
    needs_differences = config.reduction.smooth or "mnf" in config.reduction.method
    wanted = labels.places if labels else np.empty(0, int)
    pixels, count, usable = allocate((len(wanted), bands), np.float32), 0, []
    pairs = Reservoir(sample_size(bands), config.seed)
    gather = partial(_gather, reader, wanted, pairs.reservoir_keys if needs_differences else None)
    for _, (kept, more, drawn) in dataset.map(gather, "Gathering"):
        pixels[count : count + len(more)] = more
        count += len(more)
        usable.append(kept)
        pairs.add(*drawn)
    (differences,) = pairs.columns()
    needs_sample = labels is None or "mnf" in config.reduction.method
    sample = reader.preparation.pixels(cleaned.sample) if needs_sample else np.empty((0, bands))
    unlabeled = _unlabeled_places(dataset, cleaned.valid_pixels)
    of_scene = dataset, reader, differences, sample, unlabeled
    if labels is None:
        return TrainingSet(*of_scene, sample, np.zeros(len(sample), np.uint8), wanted, wanted, ())
    kept = np.concatenate(usable)
    if count < len(kept):
        log.warning(
            "%d of the %d labels in %s lie on invalid pixels or spikes, and are not used",
            len(kept) - count, len(kept), labels.path,
        )  # fmt: skip
    ids, members = np.unique(labels.ids[kept], return_inverse=True)
    if len(ids) < 2:
        found = f"only the class {ids[0]}" if len(ids) else "no label"
        raise InputError(
            f"{labels.path} has {found} on valid pixels. Label at least two classes; "
            "0 and no-data count as unlabelled."
        )
    shapes = labels.shapes[kept]
    groups = np.unique(shapes, return_inverse=True)[1] if shapes.any() else np.arange(count)
    return TrainingSet(
        *of_scene, pixels[:count], members.astype(np.uint8), wanted[kept],
        groups, named_classes(ids, labels),
    )  # fmt: skip


def _unlabeled_places(dataset: Dataset, valid_pixels: int) -> Array:
    """Draw from the whole scene, blind to the labels, so that they are the same in every split."""
    config, total = dataset.config, dataset.scene.pixels
    if config.reduction.classifier != "kernel":
        return np.empty(0, int)
    count = min(total, UNLABELED * total // valid_pixels)
    return np.sort(np.random.default_rng(config.seed).choice(total, count, replace=False))


def named_classes(ids: Array, labels: Labels) -> tuple[PixelClass, ...]:
    classes = []
    for index, value in enumerate(ids.tolist()):
        name, color = labels.legend.get(value, (None, None))
        classes.append(PixelClass(value, name, color or default_color(index)))
    return tuple(classes)


def _extent(reader: BlockReader, scene: Scene, block: Block) -> Extent:
    found, spikes = reader.read(scene, block)
    return reader.preparation.extent_of(reader.preparation.for_novelty(found.values), spikes)


def _gather(
    reader: BlockReader,
    wanted: Array,
    reservoir_keys: ReservoirKeys | None,
    scene: Scene,
    block: Block,
) -> tuple[Array, Array, tuple[Array, Array]]:
    """Return which of the block's labeled pixels are usable, those pixels, and differences."""
    places = places_in(wanted, scene, block)
    none = np.empty((0, len(reader.preparation.bands.used)), np.float32)
    drawn = np.empty(0), none
    if reservoir_keys is None and not len(places):
        return np.empty(0, bool), none, drawn
    found, spikes, pixels = reader.pixels(scene, block)
    index = usable_rows(found.valid, spikes)
    if reservoir_keys is not None:
        left, right = side_by_side(index)
        chosen, keys = reservoir_keys.draw(block.number, len(left))
        drawn = keys, pixels[right[chosen]] - pixels[left[chosen]]
    rows = index.reshape(-1)[places]
    return rows >= 0, pixels[rows[rows >= 0]], drawn


def draw_by_class(pool: Array, classes: Array, sizes: Array, random: np.random.Generator) -> Array:
    """Draw up to `sizes[c]` of the indices in `pool` from each class c."""
    pool = random.permutation(pool)
    owners = classes[pool]
    return np.sort(np.concatenate([pool[owners == c][:size] for c, size in enumerate(sizes)]))
