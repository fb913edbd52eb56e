"""Read blocks as a model takes them: in its bands, with its spikes marked, and preprocessed."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.engine.averaging import Averager
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.masking import ValidPixels
from somrpm.preprocessing.matching import BandMatch
from somrpm.preprocessing.preparation import Preparation
from somrpm.preprocessing.spikes import alike_neighbors, without


class _ReadAhead:
    """One scene's blocks that were read for averaging, until their turn. Pickling drops all."""

    def __init__(self, room: int = 0) -> None:
        self._room, self._blocks = room, dict[tuple[int, int], tuple[ValidPixels, Array]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadAhead, ()

    def hold(self, z: int, rows: slice, found: ValidPixels, spikes: Array) -> None:
        held = sum(each.values.nbytes for each, _ in self._blocks.copy().values())
        if held + found.values.nbytes < self._room:
            self._blocks[z, rows.start] = found, spikes

    def take(self, block: Block) -> tuple[ValidPixels, Array] | None:
        return self._blocks.pop((block.z, block.rows.start), None)


@dataclass(frozen=True)
class BlockReader:
    """Reads blocks in a model's bands."""

    preparation: Preparation
    match: BandMatch
    quotas: Array | None = None  # with som.max_pixels: how many pixels of each block train
    seed: int = 0
    averager: Averager | None = None  # it goes with the preparation's denoiser
    # What the first pass has ruled out is not sought again. So these hold for its cubes alone.
    flawless: bool = False  # no pixel is fill, is saturated or has gaps
    has_spikes: bool = True
    ahead: _ReadAhead = field(default_factory=_ReadAhead)

    def averaging(self, room: int = 0) -> BlockReader:
        """Return this reader, set up for a stored denoiser if that averages.

        With `room` in bytes for a few blocks, `pixels` reads each once instead of twice.
        """
        if (denoiser := self.preparation.denoiser) is None or not denoiser.smoother.window.radii:
            return self
        reader = replace(self, ahead=_ReadAhead(room))
        return replace(reader, averager=Averager(reader.to_denoise, denoiser.smoother))

    def to_denoise(self, scene: Scene, z: int, rows: slice) -> tuple[Array, Array, Array]:
        found, spikes = self._read(scene, z, rows)
        self.ahead.hold(z, rows, found, spikes)
        return found.valid, self.preparation.before_denoising(found.values), spikes

    def pixels(self, scene: Scene, block: Block) -> tuple[ValidPixels, Array, Array]:
        """Return what `read` does, and those pixels as the SOM sees them."""
        if self.averager is None:
            found, spikes = self.read(scene, block)
            values = self.preparation.without_neighbors(found.values)
        else:
            values = self.averager.block(scene, block).table
            found, spikes = self.ahead.take(block) or self.read(scene, block)
        return found, spikes, self.preparation.pixels(values)

    def read(self, scene: Scene, block: Block) -> tuple[ValidPixels, Array]:
        """Return the valid pixels in physical units, and which of them are spikes."""
        return self._read(scene, block.z, block.rows)

    def _read(self, scene: Scene, z: int, rows: slice) -> tuple[ValidPixels, Array]:
        found = self._valid(scene, z, rows)
        if not self.has_spikes:
            return found, found.saturated
        in_patch = partial(self._in_patch, scene, z, rows, found.valid)
        return found, self.preparation.spikes.find(found.values, in_patch) | found.saturated

    def _valid(self, scene: Scene, z: int, rows: slice) -> ValidPixels:
        flags = self.preparation.zero_is_fill, self.preparation.negative_is_fill
        found = scene.read(z, rows, self.match.bands, *flags, flawless=self.flawless)
        return replace(found, values=self.match.convert(found.values))

    def _in_patch(self, scene: Scene, z: int, rows: slice, valid: Array, distances: Array) -> Array:
        """Tell which pixels have as many neighbors like them as one of a 2 x 2 square has."""
        _, height, cols = scene.shape
        plane = np.zeros((len(valid) + 2, cols))
        plane[1:-1][valid] = distances
        for margin, row in ((0, rows.start - 1), (-1, rows.stop)):
            if 0 <= row < height:
                found = self._valid(scene, z, slice(row, row + 1))
                plane[margin, found.valid[0]] = self.preparation.spikes.distances(found.values)
        return alike_neighbors(plane)[valid] >= (3 if min(height, cols) > 1 else 1)

    def training_values(self, scene: Scene, block: Block) -> Array:
        """Return what `Preparation.pixels` takes, for the pixels that train."""
        if self.averager is None:
            found, spikes = self.read(scene, block)
            values = without(found.values, spikes)
        else:
            spikes, table = self.averager.block(scene, block)
            values = without(table, spikes)
        if self.quotas is None:
            return values
        random = np.random.default_rng([self.seed, block.number, 1])
        return values[np.sort(random.choice(len(values), self.quotas[block.number], replace=False))]
