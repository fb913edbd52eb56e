"""One set of weights on the card, and the launches that find the neurons of some pixels."""

import math
from typing import NamedTuple

import cupy
import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.simd import WIDE
from somrpm_cli.som.cuda.device import (
    BRICK_BANDS,
    PANEL,
    TILE_WARPS,
    WARP,
    WARP_PIXELS,
    OnCard,
    launch,
    parts,
)
from somrpm_cli.som.search.tiles import padded
from somrpm_cli.threads import even_parts

RECORD_BYTES = 16  # of a Gauge, a Verdict and a Case
WORK_BYTES = 512 << 20  # for the verdicts and cases of one span of pixels
FRAME_POINTS = 128
MOST_TEAMS = 1 << 15  # enough to fill a card
NO_NEURON = (1, 0, 0, np.inf)  # a Gauge


class Digits(NamedTuple):
    """Rows as digits.cu writes them."""

    bricks: OnCard
    gauges: OnCard


def digit_bytes(bands: int) -> int:
    """Return what the digits of one row take, without its gauge."""
    return 2 * padded(bands, BRICK_BANDS)


def spans(pixels: int, neurons: int) -> list[slice]:
    step = max(1, WORK_BYTES // (RECORD_BYTES * (parts(neurons, PANEL) + 1)))
    return even_parts(pixels, step)


def _frame(points: Array) -> tuple[Array, float]:
    """Return a centre and a scale for most of the points. A few hot ones spoil neither."""
    few = np.array(points[:: parts(len(points), FRAME_POINTS)], np.float64)
    tame = few[np.argsort(np.abs(few).max(axis=1))[: len(few) - len(few) // 8]]
    centre = tame.mean(axis=0)
    return centre, 2.0 ** -min(max(math.frexp(np.abs(tame - centre).max())[1], -200), 200)


class Search:
    """Good for any pixels and weights, and quick for those near `points`."""

    def __init__(self, points: Array, neurons: int) -> None:
        self.neurons, self.bands = neurons, points.shape[1]
        centre, scale = _frame(points)
        self._frame = cupy.asarray(centre), np.float64(scale)
        slots = padded(neurons, PANEL)
        self._neurons = Digits(
            cupy.zeros((slots, digit_bytes(self.bands)), np.int8),
            cupy.asarray(np.full((slots, 4), NO_NEURON, np.float32)),
        )
        self._weights: OnCard = None

    def aim(self, weights: Array | OnCard) -> None:
        self._weights = cupy.asarray(weights, np.float64, "C")
        self._digitise("digitise_neurons", self._weights, self._neurons)

    def digits(self, rows: OnCard) -> Digits:
        slots = padded(len(rows), WARP_PIXELS)
        digits = Digits(
            cupy.empty((slots, digit_bytes(self.bands)), np.int8),
            cupy.empty((len(rows), 4), np.float32),
        )
        self._digitise("digitise_pixels", rows, digits)
        return digits

    def _digitise(self, kernel: str, rows: OnCard, digits: Digits) -> None:
        launch(kernel, len(rows) * WARP, rows, len(rows), self.bands, *self._frame, *digits)

    def move_changed(
        self, rows: OnCard, digits: Digits, held: OnCard, scales: OnCard, totals: OnCard
    ) -> None:
        self._settle("move_changed", rows, self.shortlist(digits, held), held, scales, totals)

    def match(self, rows: OnCard, digits: Digits) -> OnCard:
        """Return (pixels, 3): the best neuron, the second, and the distance to the best."""
        matches = cupy.empty((len(rows), 3), np.float64)
        self._settle("match", rows, self.shortlist(digits, None), matches)
        return matches

    def shortlist(self, digits: Digits, held: OnCard | None) -> tuple[OnCard, OnCard, OnCard]:
        """Return the verdicts, the cases, and their count. Nothing here waits for the card."""
        pixels, panels = len(digits.gauges), parts(self.neurons, PANEL)
        verdicts = cupy.empty((panels, pixels, RECORD_BYTES), np.uint8)
        cases, count = cupy.empty((pixels, 4), np.int32), cupy.empty(1, np.int32)
        warps = parts(pixels, WARP_PIXELS * TILE_WARPS) * TILE_WARPS * panels
        launch(
            "score", warps * WARP, *digits, pixels, *self._neurons, self.neurons, self.bands,
            held is None, verdicts, count,
        )  # fmt: skip
        launch("shortlist", pixels, verdicts, pixels, self.neurons, held, cases, count)
        return verdicts, cases, count

    def _settle(self, kernel: str, rows: OnCard, found: tuple[OnCard, ...], *rest: OnCard) -> None:
        launch(
            kernel, min(len(rows), MOST_TEAMS) * WIDE, rows, len(rows), self.bands, self._weights,
            self.neurons, *found, *rest,
        )  # fmt: skip
