"""What one thread's kernels write to while they search."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.simd import TILE
from somrpm_cli.som.search.tiles import NARROWEST_PANEL, PANEL, aligned

QUEUE_LENGTH = 128
CHUNK = 1024  # the most pixels that a thread takes on at a time


class Workspace(NamedTuple):
    """Neurons are named by their slots here."""

    scores: Array  # (neurons and padding, TILE)
    tile: Array
    starts: Array  # of the lanes' spectra
    spectrum: Array
    panels: Array  # those that the tile at hand must be multiplied by
    floors: Array  # for each of them, the least that its scores can be
    contenders: Array  # which of them hold a neuron that some lane cannot rule out
    lanes: Array
    listed: Array  # (neurons + 1, 2): a neuron, and the lanes that could not rule it out
    queue: Array  # the doubtful pixels, each as its place, a count, and that many neurons
    changed: Array  # the places of those that change neuron

    @staticmethod
    def of(neurons: int, bands: int) -> "Workspace":
        panels = neurons // NARROWEST_PANEL + 1
        # All are aligned and padded, so that no two threads write to one cache line.
        return Workspace(
            scores=aligned(neurons + PANEL + TILE, TILE),
            tile=aligned(max(bands, 2 * TILE), TILE),
            starts=aligned(TILE, dtype=np.int64),
            spectrum=aligned(bands),
            panels=aligned(panels, dtype=np.int64),
            floors=aligned(panels, TILE),
            contenders=aligned(panels, dtype=np.int64),
            lanes=aligned(TILE),
            listed=aligned(neurons + 1, 2, dtype=np.int64),
            queue=aligned(QUEUE_LENGTH + TILE * (neurons + 2), dtype=np.int64),
            changed=aligned(CHUNK, dtype=np.int64),
        )


class _Own(threading.local):
    def __init__(self) -> None:
        self.workspace = lru_cache(maxsize=1)(Workspace.of)


_own = _Own()


def own_workspace(neurons: int, bands: int) -> Workspace:
    """Return this thread's. No call of a kernel counts on what the last one left there."""
    return _own.workspace(neurons, bands)
