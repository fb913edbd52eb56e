"""The buffers in which a thread searches tiles of pixels, and how many pixels one call takes.

A panel is the few neurons that are multiplied with a tile at once, and a slot is a neuron's place
in the order of the panels.
"""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somrpm._runtime.simd import LANES, TILE
from somrpm._runtime.tiles import PANEL, aligned
from somrpm._typing import Array

NARROWEST_PANEL = min(PANEL, LANES)  # sparse rows have panels of LANES
MOST_PRODUCTS = 2e10  # in one call of a kernel, since only Python can respond to a signal
LEAST_WORK = 1e6  # pixels x (neurons + 64) in one call, so that Python's overhead stays small


def pixels_per_call(neurons: int, bands: int) -> tuple[float, float]:
    """Return the least and the most pixels that one call of a kernel should search."""
    return LEAST_WORK / (neurons + 64), MOST_PRODUCTS / neurons / bands


QUEUE_LENGTH = 512
CHUNK = 1024  # pixels that are searched between two updates of the sums


class Workspace(NamedTuple):
    """One thread's buffers. They name neurons by their slots."""

    scores: Array  # (neurons and padding, TILE)
    tile: Array
    starts: Array  # of the lanes' spectra, in this tile and the next
    spectrum: Array
    panels: Array  # those that the tile at hand must be multiplied by
    floors: Array  # for each of them, the least that its scores can be
    contenders: Array  # which of them hold a neuron that some lane cannot rule out
    lanes: Array
    candidates: Array  # (neurons + 1, 2): a neuron, and the lanes that could not rule it out
    queue: Array  # the pixels to refine, each as its place, a count, and that many neurons
    changed: Array  # the places of those that change neuron

    @staticmethod
    def of(neurons: int, bands: int) -> Workspace:
        panels = neurons // NARROWEST_PANEL + 1
        # All are aligned and padded, so that no two threads write to one cache line.
        return Workspace(
            scores=aligned(neurons + PANEL + TILE, TILE),
            tile=aligned(max(bands, 2 * TILE), TILE),
            starts=aligned(2 * TILE, dtype=np.int64),
            spectrum=aligned(bands),
            panels=aligned(panels, dtype=np.int64),
            floors=aligned(panels, TILE),
            contenders=aligned(panels, dtype=np.int64),
            lanes=aligned(TILE),
            candidates=aligned(neurons + 1, 2, dtype=np.int64),
            queue=aligned(QUEUE_LENGTH + TILE * (neurons + 2), dtype=np.int64),
            changed=aligned(CHUNK, dtype=np.int64),
        )


class _Own(threading.local):
    def __init__(self) -> None:
        self.workspace = lru_cache(maxsize=1)(Workspace.of)


_own = _Own()


def own_workspace(neurons: int, bands: int) -> Workspace:
    """Return this thread's buffers. They carry nothing from one call of a kernel to the next."""
    return _own.workspace(neurons, bands)
