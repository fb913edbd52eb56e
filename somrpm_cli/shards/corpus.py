"""The blocks of one or many scenes, and the one way to pass over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.prepare.gate import Clean, clean
from somrpm_cli.prepare.matching import BandMatch
from somrpm_cli.prepare.preparation import Preparation
from somrpm_cli.prepare.spikes import without
from somrpm_cli.progress import track
from somrpm_cli.shards.scene import Scene
from somrpm_cli.threads import map_in_order

R = TypeVar("R")


class Block(NamedTuple):
    number: int  # among all blocks of the corpus; it seeds this block's random choices
    scene: int
    z: int
    rows: slice  # of the picture, so after binning


@dataclass(frozen=True)
class Corpus:
    scenes: Sequence[Scene]
    threads: int

    @cached_property
    def blocks(self) -> list[Block]:
        places = [
            (index, z, slice(start, min(start + scene.block_rows, scene.shape[1])))
            for index, scene in enumerate(self.scenes)
            for z in range(scene.shape[0])
            for start in range(0, scene.shape[1], scene.block_rows)
        ]
        return [Block(number, *place) for number, place in enumerate(places)]

    def map(self, function: Callable[[Scene, Block], R], doing: str) -> Iterator[tuple[Block, R]]:
        """Yield each block with its result, in order. `function` and its results must pickle."""
        return track(
            zip(self.blocks, self._results(function), strict=True), doing, len(self.blocks)
        )

    def _results(self, function: Callable[[Scene, Block], R]) -> Iterator[R]:
        return map_in_order(
            lambda block: function(self.scenes[block.scene], block), self.blocks, self.threads
        )


@dataclass(frozen=True)
class Feed:
    """Reads blocks in a model's bands."""

    preparation: Preparation
    match: BandMatch
    quotas: Array | None = None  # with som.max_pixels: how many pixels of each block train
    seed: int = 0

    def read(self, scene: Scene, block: Block) -> tuple[Clean, Array]:
        """Return the valid pixels in physical units, and which of them are spikes."""
        preparation, stored = self.preparation, scene.stored(block.z, block.rows)
        found = clean(
            stored, self.match.bands, preparation.zero_is_fill, preparation.negative_is_fill
        )
        values = self.match.convert(found.values)
        return Clean(found.valid, values, found.tally), preparation.spikes.find(values)

    def training_values(self, scene: Scene, block: Block) -> Array:
        found, spikes = self.read(scene, block)
        values = without(found.values, spikes)
        if self.quotas is None:
            return values
        random = np.random.default_rng([self.seed, block.number, 1])
        return values[np.sort(random.choice(len(values), self.quotas[block.number], replace=False))]
