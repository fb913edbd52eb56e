"""One set of weights on the GPU, and the launches that find the neurons of some pixels."""

import math
import threading
from typing import NamedTuple

import cupy
import numpy as np

from somrpm._runtime.simd import WIDE
from somrpm._runtime.threads import even_parts
from somrpm._runtime.tiles import padded
from somrpm._typing import Array
from somrpm.som.cuda.device import (
    FRAGMENT_BANDS,
    PANEL,
    TILE_WARPS,
    WARP,
    WARP_PIXELS,
    OnGpu,
    launch,
    parts,
    upload,
)
from somrpm.som.grid import Grid
from somrpm.som.quality import CurveSample, Quality, curve_pixels
from somrpm.som.search.bmu import BmuSearch
from somrpm.som.search.candidates import Bmus

RECORD_BYTES = 16  # of a RowScale, a PanelBounds and a Query
WORK_BYTES = 512 << 20  # for the bounds and queries of one span of pixels
FRAME_POINTS = 128
MOST_GROUPS = 1 << 15  # enough to fill a GPU
NO_NEURON = (1, 0, 0, np.inf)  # a RowScale


class Digits(NamedTuple):
    """Rows as digits.cu writes them."""

    fragments: OnGpu
    row_scales: OnGpu


def digit_bytes(bands: int) -> int:
    """Return what the digits of one row take, without its RowScale."""
    return 2 * padded(bands, FRAGMENT_BANDS)


def spans(pixels: int, neurons: int) -> list[slice]:
    step = max(1, WORK_BYTES // (RECORD_BYTES * (parts(neurons, PANEL) + 1)))
    return even_parts(pixels, step)


def _frame(points: Array) -> tuple[Array, float]:
    """Return a center and a scale for most of the points. A few hot ones spoil neither."""
    few = np.array(points[:: parts(len(points), FRAME_POINTS)], np.float64)
    tame = few[np.argsort(np.abs(few).max(axis=1))[: len(few) - len(few) // 8]]
    center = tame.mean(axis=0)
    return center, 2.0 ** -min(max(math.frexp(np.abs(tame - center).max())[1], -200), 200)


class Search:
    """Good for any pixels and weights, and quick for those near `points`."""

    def __init__(self, points: Array, neurons: int) -> None:
        self.neurons, self.bands = neurons, points.shape[1]
        center, scale = _frame(points)
        self._frame = cupy.asarray(center), np.float64(scale)
        slots = padded(neurons, PANEL)
        self._neurons = Digits(
            cupy.zeros((slots, digit_bytes(self.bands)), np.int8),
            cupy.asarray(np.full((slots, 4), NO_NEURON, np.float32)),
        )
        self._weights: OnGpu = None

    def set_weights(self, weights: Array | OnGpu) -> None:
        self._weights = cupy.asarray(weights, np.float64, "C")
        self._digitize("digitize_neurons", self._weights, self._neurons)

    def digits(self, rows: OnGpu) -> Digits:
        slots = padded(len(rows), WARP_PIXELS)
        digits = Digits(
            cupy.empty((slots, digit_bytes(self.bands)), np.int8),
            cupy.empty((len(rows), 4), np.float32),
        )
        self._digitize("digitize_pixels", rows, digits)
        return digits

    def _digitize(self, kernel: str, rows: OnGpu, digits: Digits) -> None:
        launch(kernel, len(rows) * WARP, rows, len(rows), self.bands, *self._frame, *digits)

    def move_changed(
        self, rows: OnGpu, digits: Digits, assigned: OnGpu, scales: OnGpu, totals: OnGpu
    ) -> None:
        self._refine(
            "move_changed", rows, self.shortlist(digits, assigned), assigned, scales, totals
        )

    def match(self, rows: OnGpu, digits: Digits) -> OnGpu:
        """Return (pixels, 3): the best neuron, the second, and the distance to the best."""
        matches = cupy.empty((len(rows), 3), np.float64)
        self._refine("match", rows, self.shortlist(digits, None), matches)
        return matches

    def shortlist(self, digits: Digits, assigned: OnGpu | None) -> tuple[OnGpu, OnGpu, OnGpu]:
        """Return the bounds, the queries, and their count. Nothing here waits for the GPU."""
        pixels, panels = len(digits.row_scales), parts(self.neurons, PANEL)
        bounds = cupy.empty((panels, pixels, RECORD_BYTES), np.uint8)
        queries, count = cupy.empty((pixels, 4), np.int32), cupy.empty(1, np.int32)
        warps = parts(pixels, WARP_PIXELS * TILE_WARPS) * TILE_WARPS * panels
        launch(
            "score", warps * WARP, *digits, pixels, *self._neurons, self.neurons, self.bands,
            assigned is None, bounds, count,
        )  # fmt: skip
        launch("shortlist", pixels, bounds, pixels, self.neurons, assigned, queries, count)
        return bounds, queries, count

    def _refine(self, kernel: str, rows: OnGpu, found: tuple[OnGpu, ...], *rest: OnGpu) -> None:
        launch(
            kernel, min(len(rows), MOST_GROUPS) * WIDE, rows, len(rows), self.bands, self._weights,
            self.neurons, *found, *rest,
        )  # fmt: skip


def _on_gpu(pixels: Array) -> OnGpu:
    rows = cupy.empty(pixels.shape, np.float32)
    upload(rows, pixels)
    return rows


def _as_bmus(table: Array) -> Bmus:
    best, second, distance = table.T
    return Bmus(best.astype(np.uint16), second.astype(np.uint16), distance.copy())


class GpuSearch(BmuSearch):
    """Thread-safe: each call has its own buffers, and all threads share one stream."""

    def __init__(self, weights: Array) -> None:
        self._search = Search(weights, len(weights))
        self._search.set_weights(weights)

    def find(self, pixels: Array) -> Bmus:
        table = np.empty((len(pixels), 3))
        for span in spans(len(pixels), self._search.neurons):
            rows = _on_gpu(pixels[span])
            table[span] = self._search.match(rows, self._search.digits(rows)).get()
        return _as_bmus(table)


class GpuCurveSample(CurveSample):
    def __init__(self, sample: Array, grid: Grid, seed: int) -> None:
        drawn = curve_pixels(sample, seed)
        self._grid, self._drawn, self._search = grid, _on_gpu(drawn), Search(drawn, grid.neurons)
        self._digits = self._search.digits(self._drawn)
        self._lock = threading.RLock()  # a signal handler may come in while this thread holds it

    def measure(self, weights: OnGpu) -> Quality:
        with self._lock:
            self._search.set_weights(weights)
            table = self._search.match(self._drawn, self._digits).get()
        return Quality.of(_as_bmus(table), self._grid)


def searches_rightly() -> bool:
    """Try the GPU, as the integer product is laid out by hand for its tensor cores."""
    points = np.random.default_rng(0).standard_normal((110, 70))
    pixels, weights = points[:70].astype(np.float32), points[70:]
    nearest = np.argsort(((pixels[:, None] - weights) ** 2).sum(axis=2))[:, :2]
    return np.array_equal(GpuSearch(weights).find(pixels)[:2], nearest.T)
