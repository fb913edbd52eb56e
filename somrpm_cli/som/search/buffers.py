"""What one thread's kernels write to while they search."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.simd import TILE
from somrpm_cli.som.search.tiles import NARROWEST_PANEL, PANEL, aligned

PAIR_SLOTS = 61  # prime, so that a neuron's neighbours in other grid rows get slots of their own
NO_PARTNER = 65535
QUEUE_LENGTH = 128


class Workspace(NamedTuple):
    """Good for one set of weights."""

    scores: Array  # (neurons and padding, TILE)
    tile: Array
    starts: Array  # of the lanes' spectra
    spectrum: Array
    panels: Array  # those that the tile at hand must be multiplied by
    floors: Array  # for each of them, the least that its scores can be
    lanes: Array  # each lane's reach, and a neuron that it could not rule out
    listed: Array  # (neurons + 1, 2): a neuron, and the lanes that could not rule it out
    candidates: Array  # (TILE, neurons)
    counts: Array
    queue: Array  # the doubtful pixels, each as its place, a count, and that many neurons
    partners: Array  # with `pair_bounds`, a cache of each neuron's bounds against others
    pair_bounds: Array

    @staticmethod
    def of(neurons: int, bands: int) -> "Workspace":
        panels = neurons // NARROWEST_PANEL + 1
        return Workspace(
            aligned(neurons + PANEL + TILE, TILE),
            aligned(max(bands, TILE), TILE),
            np.empty(TILE, np.int64),
            aligned(bands),
            np.empty(panels, np.int64),
            aligned(panels, TILE),
            aligned(2, TILE),
            np.empty((neurons + 1, 2), np.int64),
            np.empty((TILE, neurons), np.uint16),
            np.zeros(TILE, np.int64),
            np.empty(QUEUE_LENGTH + TILE * (neurons + 2), np.int64),
            np.full((neurons, PAIR_SLOTS), NO_PARTNER, np.uint16),
            np.empty((neurons, PAIR_SLOTS)),
        )
