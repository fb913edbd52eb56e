"""Training pixels on the GPU. Those that do not fit cross the bus again in each epoch."""

import threading
from collections.abc import Iterator

import cupy
import numpy as np

from somrpm._typing import Allocate, Array
from somrpm.som.cuda.device import OnGpu, free_bytes, upload
from somrpm.som.cuda.search import RECORD_BYTES, WORK_BYTES, Digits, Search, digit_bytes, spans
from somrpm.som.search.accumulator import units_of

GPU_SHARE = 0.9  # of the free memory
STREAM_BYTES = 64 << 20
WEIGHT_COPIES = 12

Span = tuple[OnGpu, Digits, OnGpu]  # pixels, their digits, and the neurons that hold them


class Store:
    """Takes up to `most` pixels, block by block: onto the GPU, and then into `allocate`."""

    def __init__(self, most: int, bands: int, neurons: int, allocate: Allocate):
        self._allocate = allocate
        reserved = 2 * (WORK_BYTES + STREAM_BYTES + most) + WEIGHT_COPIES * 8 * neurons * bands
        pixel_bytes = 4 * bands + digit_bytes(bands) + RECORD_BYTES
        fitting = max(0, int(GPU_SHARE * free_bytes() - reserved) // pixel_bytes)
        self._room = cupy.empty((min(most, fitting), bands), np.float32)
        self._part_pixels = max(1, STREAM_BYTES // pixel_bytes)
        self._parts: list[Array] = []
        self._most, self.count = most, 0
        self._lock = threading.Lock()

    @property
    def resident(self) -> OnGpu:
        return self._room[: self.count]

    def add(self, pixels: Array) -> None:
        """Store pixels. Many threads may add at once: the order of the pixels changes no sum."""
        with self._lock:
            fitting = len(target := self._room[self.count : self.count + len(pixels)])
            self.count += fitting
            self._keep_on_host(pixels[fitting:])
        upload(target, pixels[:fitting])

    def _keep_on_host(self, pixels: Array) -> None:
        while len(pixels):
            filled = (self.count - len(self._room)) % self._part_pixels
            if not filled:
                length = min(self._part_pixels, self._most - self.count)
                self._parts.append(self._allocate((length, pixels.shape[1]), np.float32))
            taken = min(self._part_pixels - filled, len(pixels))
            self._parts[-1][filled : filled + taken] = pixels[:taken]
            pixels, self.count = pixels[taken:], self.count + taken

    def streamed(self) -> Iterator[tuple[int, OnGpu]]:
        """Yield the pixels that are not resident, part by part, each with its first's number."""
        for number, part in enumerate(self._parts):
            first = len(self._room) + number * self._part_pixels
            rows = cupy.empty(part[: self.count - first].shape, np.float32)
            upload(rows, part[: len(rows)])
            yield first, rows


class GpuPixels:
    """Keeps each neuron's sum between epochs, and moves only the pixels that change neuron."""

    def __init__(self, store: Store, scales: Array, neurons: int) -> None:
        self._store = store
        self._scales, self._units = cupy.asarray(scales), cupy.asarray(units_of(scales))
        self._assigned = cupy.full(store.count, neurons, np.uint16)
        self._totals = cupy.zeros((neurons + 1, len(scales) + 1), np.int64)
        self._resident: list[Span] | None = None

    def sums(self, weights: Array | OnGpu) -> OnGpu:
        return self.totals(weights)[:-1] * self._units

    def totals(self, weights: Array | OnGpu) -> OnGpu:
        if self._resident is None:
            self._search = Search(cupy.asnumpy(weights), len(weights))
            self._resident = list(self._spans(0, self._store.resident))
        self._search.set_weights(weights)
        for span in self._resident:
            self._search.move_changed(*span, self._scales, self._totals)
        for first, rows in self._store.streamed():
            for span in self._spans(first, rows):
                self._search.move_changed(*span, self._scales, self._totals)
        return self._totals

    def _spans(self, first: int, rows: OnGpu) -> Iterator[Span]:
        for span in spans(len(rows), self._search.neurons):
            yield rows[span], self._search.digits(rows[span]), self._assigned[first + span.start :]
