"""Passes over a scene that give its pixels' features or classes, and the memory that they take."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from somrpm._runtime.limits import Resources
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Allocate, Array
from somrpm.adapting import adapt, check_gaps, warn_of_novel
from somrpm.config.schema import Config
from somrpm.engine.dataset import Dataset
from somrpm.engine.memory import MemoryPlan, plan_memory, too_little
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.masking import PixelCounts, log_invalid
from somrpm.preprocessing.sampling import sample_size
from somrpm.preprocessing.statistics import group_sums
from somrpm.reduction.classifier import Classifier, Extractor
from somrpm.reduction.features import RADIUS, Projection, mirrored, smooth
from somrpm.reduction.kernel_ridge import FIT_BYTES

Planes = Iterator[tuple[Block, Array]]


@dataclass
class ScanCounts:
    """What a pass with a stored classifier has met."""

    pixels: PixelCounts
    marked: int = 0


def places_in(places: Array, scene: Scene, block: Block, margin: int = 0) -> Array:
    """Pick those of some rising flat indices that lie in a block, and count them from its start."""
    _, rows, cols = scene.shape
    start, stop = ((block.z * rows + row) * cols for row in (block.rows.start, block.rows.stop))
    first, last = np.searchsorted(places, [start - margin * cols, stop + margin * cols])
    return places[first:last] - start


def scan_features(
    dataset: Dataset, reader: BlockReader, extractor: Extractor,
    finish: Callable[[Array], Any] = np.asarray, wanted: Array | None = None,
    counts: ScanCounts | None = None,
) -> Iterator[tuple[Block, Array, Any]]:  # fmt: skip
    """Yield each block, the places of its valid pixels, and `finish` of their features.

    With `wanted`, only those pixels are given, and blocks far from all of them are not read.
    With `counts`, the model is a stored one: pixels that it marks are counted and left out.
    """
    (scene,), bandwidth = dataset.scenes, extractor.bandwidth

    def planes() -> Planes:
        project = partial(_project, reader, extractor.projection, wanted, counts is not None)
        for block, (plane, found, marked) in dataset.map(project, "Mapping"):
            if counts is not None:
                counts.pixels.add(found)
                counts.marked += marked
            yield block, plane

    def finish_block(item: tuple[Block, Array]) -> tuple[Block, Array, Any]:
        block, window = item
        own = (window[RADIUS:-RADIUS] if bandwidth else window).reshape(-1, window.shape[2])
        places = np.arange(len(own)) if wanted is None else places_in(wanted, scene, block)
        places = places[~np.isnan(own[places, 0])]
        features = smooth(window, places, bandwidth) if bandwidth else own[places]
        return block, places, finish(features)

    windows = _with_margins(planes(), scene.shape[1]) if bandwidth else planes()
    return map_in_order(finish_block, windows)


def _project(
    reader: BlockReader, projection: Projection, wanted: Array | None, marking: bool, scene: Scene,
    block: Block,
) -> tuple[Array, PixelCounts, int]:  # fmt: skip
    """Return (rows, cols, features), NaN where a pixel is invalid or marked."""
    shape = (block.rows.stop - block.rows.start, scene.shape[2], len(projection.weights))
    plane = np.full(shape, np.nan, np.float32)
    if wanted is not None and not len(places_in(wanted, scene, block, RADIUS)):
        return plane, PixelCounts.empty(scene.cube.bands), 0
    found, spikes, pixels = reader.pixels(scene, block)
    features, marked = projection(pixels), np.zeros_like(spikes)
    if marking:
        marked = reader.preparation.marked(
            reader.preparation.for_novelty(found.values, pixels), spikes
        )
    features[marked] = np.nan
    plane[found.valid] = features
    return plane, found.counts, int(marked.sum())


def _with_margins(planes: Iterable[tuple[Block, Array]], rows: int) -> Planes:
    """Hold each block back until the rows below it have come, and add those and the rows above."""
    lines: dict[int, Array] = {}
    waiting: deque[Block] = deque()
    for block, plane in planes:
        lines.update(enumerate(plane, block.rows.start))
        waiting.append(block)
        while waiting and min(waiting[0].rows.stop + RADIUS, rows) <= block.rows.stop:
            own = waiting[0].rows
            window = np.stack([lines[row] for row in mirrored(own.start, own.stop, rows)])
            yield waiting.popleft(), window
            lines = {row: line for row, line in lines.items() if row >= own.stop - RADIUS}


@dataclass(frozen=True)
class ClassMap:
    classes: Array  # (depth, rows, cols): 0 for no data and n for the nth class
    confidence: Array  # likewise: from 0 to 1, or NaN
    sizes: Array  # each class's pixels
    spectra: Array  # (classes, used bands): the measured means, NaN for a class with no pixel


MAP_BYTES = 5  # of a pixel


def allocate_map(scene: Scene, allocate: Allocate) -> tuple[Array, Array]:
    return allocate(scene.shape, np.uint8), allocate(scene.shape, np.float32)


def map_classes(
    classifier: Classifier, dataset: Dataset, reader: BlockReader, planes: tuple[Array, Array],
    counts: ScanCounts | None = None,
) -> ClassMap:  # fmt: skip
    """Classify the whole scene.

    The result lies in `planes`, which come from `allocate_map` and can be used again.
    """
    (class_map, confidence), count = planes, len(classifier.classes)
    sizes, predict = np.zeros(count, int), classifier.predictor.with_confidence
    blocks = scan_features(dataset, reader, classifier.extractor, predict, counts=counts)
    for block, places, (members, sure) in blocks:
        own, own_confidence = (plane[block.z, block.rows].reshape(-1) for plane in planes)
        own[:], own_confidence[:] = 0, np.nan
        own[places], own_confidence[places] = members + 1, sure
        sizes += np.bincount(members, minlength=count)
    summed = dataset.map(partial(_sum_spectra, reader, class_map, count), "Averaging spectra")
    sums = reduce(add, (each for _, each in summed))
    with np.errstate(invalid="ignore"):
        return ClassMap(class_map, confidence, sizes, sums[:, :-1] / sums[:, -1:])


def _sum_spectra(
    reader: BlockReader, class_map: Array, count: int, scene: Scene, block: Block
) -> Array:
    """Return each class's sum in every band, and last its pixels. Spikes are left out."""
    found, spikes = reader.read(scene, block)
    owners = class_map[block.z, block.rows][found.valid] * ~spikes
    sums = group_sums(found.values, owners, count + 1)
    return np.column_stack([sums, np.bincount(owners, minlength=count + 1)])[1:]


PIXEL_COPIES = 3.5  # in float64, of the pixels that a method is fitted to
MATRIX_COPIES = 14  # of a covariance
LABEL_BYTES = 120  # of a labeled pixel: its place, its class and its part in the splits
FEATURE_COPIES = 6  # of the labeled pixels' features
SCORED_COPIES = 4  # of those, for each thread: waiting, and being voted on
WINDOWS = 6  # of features, on their way through a thread


def plan_features(
    scene: Scene, config: Config, resources: Resources, labeled: int, fitted: int
) -> MemoryPlan:
    """Plan for `labeled` training pixels, and fits to `fitted` pixels on each thread."""
    bands, settings = scene.cube.bands, config.reduction
    if fitted and "mnf" in settings.method:
        fitted = scene.pixels
    features, fitted = min(settings.features, bands), min(fitted, sample_size(bands))
    shared = labeled * (LABEL_BYTES + 4 * features * FEATURE_COPIES)
    scoring = labeled * 4 * features * SCORED_COPIES if fitted else 0
    rows = scene.block_rows(config) + 2 * RADIUS * settings.smooth
    window = 4 * features * scene.shape[2] * rows
    fit = 8 * int(PIXEL_COPIES * fitted * bands + MATRIX_COPIES * min(fitted, bands) ** 2)
    fit += FIT_BYTES if fitted and settings.classifier == "kernel" else 0

    def need(threads: int) -> int:
        unlimited = replace(resources, threads=threads, memory=1 << 62)
        reading = plan_memory([scene], config, unlimited)  # denoised pixels go to the scratch file
        own = shared + threads * (fit + scoring + WINDOWS * window)
        return reading.working - reading.averaged + own

    memory = resources.memory
    if memory < need(1):
        raise too_little(memory, need(1), f"{bands} bands and {labeled:,} labelled pixels")
    threads = next(count for count in range(resources.threads, 0, -1) if need(count) <= memory)
    return MemoryPlan(need(1), threads, need(threads), memory - need(threads))


def classify_scene(classifier: Classifier, dataset: Dataset) -> tuple[ClassMap, int]:
    """Map a dataset's one scene with a stored classifier.

    Return the map, and the count of marked pixels, which get no class.
    """
    scene, (reader, sample) = dataset.scene, adapt(classifier.preparation, dataset)
    planes = allocate_map(scene, dataset.allocator())
    counts = ScanCounts(PixelCounts.empty(scene.cube.bands))
    mapped = map_classes(classifier, dataset, reader, planes, counts)
    check_gaps(reader, scene, counts.pixels, dataset.config)
    log_invalid(counts.pixels, reader.match.bands)
    marked, valid = counts.marked, int(mapped.sizes.sum()) + counts.marked
    warn_of_novel(classifier.preparation, scene, sample, valid, marked, marked, "left unclassified")
    return mapped, marked
