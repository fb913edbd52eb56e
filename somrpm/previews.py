"""What the mapping pass gathers for the report alone. A large scene is reduced in each slice."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np

from somrpm._typing import Allocate, Array
from somrpm.preprocessing.preparation import LARGEST, Preparation
from somrpm.preprocessing.statistics import informative_columns
from somrpm.scene_map import NO_NEURON, Previews

NEURON_PIXELS = 2048**2  # of 2 bytes
OTHER_PIXELS = 1024**2  # of distance, false color, shading and band images
LONGEST_SIDE = 16384  # of a canvas, in every browser
MOST_IMAGES = 16
IMAGE_VALUES = 6 * OTHER_PIXELS  # of all band images together
CANDIDATE_BANDS = 512

# It takes places among a block's valid pixels, and gives their neurons without averaging.
type OwnBmus = Callable[[Array | slice], Array]


def _reduced(shape: tuple[int, ...], step: int) -> tuple[int, int, int]:
    depth, rows, cols = shape
    return depth, -(-rows // step), -(-cols // step)


def preview_steps(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return how far apart the kept rows and columns lie: for neurons, and for all else."""

    def least(pixels: int) -> int:
        steps = count(-(-max(shape[1:]) // LONGEST_SIDE))
        return next(s for s in steps if math.prod(_reduced(shape, s)) <= max(pixels, shape[0]))

    return least(NEURON_PIXELS), least(OTHER_PIXELS)


def _informative(rows: Array, chosen: list[int], most: int) -> list[int]:
    """Add bands up to `most`. Once the picked ones explain the rows, start again on the others."""
    strongest = np.argsort(-(rows**2).sum(axis=0), kind="stable")[:CANDIDATE_BANDS]
    while len(left := strongest[~np.isin(strongest, chosen)]):
        if not (more := informative_columns(rows[:, left], most - len(chosen))):
            break
        chosen = chosen + left[more].tolist()
    return chosen


def _bands_to_show(preparation: Preparation, spectra: Array, most: int) -> Array:
    """Half vary most among `spectra`. The others carry the signal's directions, rare ones too."""
    centered, chosen = spectra - spectra.mean(axis=0, dtype=float), []
    if denoiser := preparation.denoiser:
        lengths = np.linalg.norm(denoiser.loadings, axis=1, keepdims=True)
        directions = denoiser.loadings / np.where(lengths > 0, lengths, 1)
        chosen = _informative(directions, _informative(centered, [], most // 2), most)
    return np.array(_informative(centered, chosen, most), int)


@dataclass(frozen=True)
class Previewer:
    """Computes one block's part of the previews. It goes to wherever the block is read."""

    bands: Array
    neuron_step: int
    image_step: int
    averaged: bool

    @staticmethod
    def of(shape: tuple[int, ...], preparation: Preparation, spectra: Array) -> Previewer:
        neuron_step, image_step = preview_steps(shape)
        most = min(MOST_IMAGES, IMAGE_VALUES // math.prod(_reduced(shape, image_step)))
        denoiser = preparation.denoiser
        averaged = bool(denoiser and denoiser.smoother.window.radii)
        bands = _bands_to_show(preparation, spectra, most)
        return Previewer(bands, neuron_step, image_step, averaged)

    def empty(self, shape: tuple[int, ...], allocate: Allocate) -> Previews:
        images = allocate((*_reduced(shape, self.image_step), len(self.bands)), np.float32)
        bmu = allocate(_reduced(shape, self.neuron_step), np.uint16) if self.averaged else None
        return Previews(self.bands, images, bmu)

    def block(self, top: int, valid: Array, values: Array, own_bmus: OwnBmus) -> Previews:
        """Return the previews of the rows from `top`, whose valid pixels are `values`."""
        kept, rows = _thinned(valid, top, self.image_step)
        images = np.full((*kept.shape, len(self.bands)), np.nan, np.float32)
        images[kept] = values[rows].take(self.bands, axis=1).clip(-LARGEST, LARGEST)
        if not self.averaged:
            return Previews(self.bands, images, None)
        kept, rows = _thinned(valid, top, self.neuron_step)
        bmu = np.full(kept.shape, NO_NEURON, np.uint16)
        bmu[kept] = own_bmus(rows)
        return Previews(self.bands, images, bmu)

    def place(self, part: Previews, z: int, top: int, whole: Previews) -> None:
        for rows, target, step in (
            (part.images, whole.images, self.image_step),
            (part.unaveraged_bmu, whole.unaveraged_bmu, self.neuron_step),
        ):
            if rows is not None and target is not None:
                target[z, -(-top // step) :][: len(rows)] = rows


def _thinned(valid: Array, top: int, step: int) -> tuple[Array, Array | slice]:
    """Return which of the kept pixels are valid, and where those are among all valid ones."""
    if step == 1:
        return valid, slice(None)
    kept = np.s_[-top % step :: step, ::step]
    return valid[kept], (np.cumsum(valid).reshape(valid.shape) - 1)[kept][valid[kept]]
