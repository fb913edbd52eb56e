"""Cubes are read and preprocessed here; their pixels are searched and summed on the card."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import add

import cupy

from somrpm_cli.arrays import Array
from somrpm_cli.scratch import Scratch
from somrpm_cli.shards.backend import Backend
from somrpm_cli.shards.corpus import Block, Corpus, Feed
from somrpm_cli.shards.loading import Extent, pack
from somrpm_cli.shards.memory import Budget, MemoryPlan
from somrpm_cli.shards.scene import Scene
from somrpm_cli.som.batch import Pixels
from somrpm_cli.som.cuda.matching import CardCurveSample, CardMatcher
from somrpm_cli.som.cuda.pixels import CardPixels, Store
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.quality import CurveSample
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.matcher import Matcher
from somrpm_cli.som.search.planner import Planner
from somrpm_cli.threads import timed

log = logging.getLogger(__name__)


class CardBackend(Backend):
    def __init__(self, libraries: int) -> None:
        self.libraries = libraries

    @contextmanager
    def training_pixels(
        self, corpus: Corpus, feed: Feed, planner: Planner, neurons: int, plan: MemoryPlan
    ) -> Iterator[tuple[Pixels, Extent]]:
        everything = sum(scene.pixels for scene in corpus.scenes)
        most = everything if feed.quotas is None else int(feed.quotas.sum())
        with Scratch() as scratch:
            bands, allocate = len(feed.preparation.origin), Budget(plan.spare, scratch).allocate
            store = Store(most, bands, neurons, plan.threads, allocate)
            loaded = corpus.map(partial(_load, feed, store), "Loading")
            extent = reduce(add, (part for _, part in loaded))
            if streamed := store.count - len(store.resident):
                log.info("%s pixels do not fit on the card, and are streamed", f"{streamed:,}")
            yield CardPixels(store, extent.scales(), neurons), extent

    def curve_sample(self, sample: Array, grid: Grid, seed: int) -> CurveSample:
        return CardCurveSample(sample, grid, seed)

    def on_host(self, weights: Array) -> Array:
        return cupy.asnumpy(weights)

    def matcher(self, weights: Array, sample: Array, pixels: int) -> Matcher:
        return CardMatcher(weights)


def _load(feed: Feed, store: Store, scene: Scene, block: Block) -> Extent:
    rows, extent = pack(feed, DenseRows, scene, block)
    _, seconds = timed(partial(store.add, rows.values))
    return replace(extent, packing=extent.packing + seconds)
