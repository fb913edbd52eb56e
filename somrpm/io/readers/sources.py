"""Lazy arrays, of which readers make their cubes.

An array is read from its file where it is stored plainly, and else decoded once into scratch.
"""

import io
import itertools
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from somrpm._runtime.files import check_expansion, check_length, reading
from somrpm._runtime.scratch import Scratch
from somrpm._typing import Array

Region = tuple[slice, ...]  # one slice an axis, each with its start and its stop
Shape = tuple[int, ...]

PIECE_BYTES = 1 << 24
SMALL_VALUES = 1 << 23
STREAM_BYTES = 1 << 20
GAP_BYTES = 1 << 13  # a gap up to this is read along, which is faster than another call
TURNED_COLS = 512  # transposed at a time, so that their cache lines are used up


@dataclass(frozen=True)
class Source:
    """An array of which `get` gives any region. It keeps no file open between calls."""

    shape: Shape
    dtype: np.dtype[Any]
    get: Callable[[Region], Array]
    decoded: bool = False
    column_major: bool = False  # whether the first axis, and not the last, varies fastest

    def whole(self) -> Array:
        """Return the whole array.

        A large array that is stored plainly is mapped, so that a few values can be sampled.
        """
        if isinstance(self.get, _Stored) and math.prod(self.shape) > SMALL_VALUES:
            with reading(self.get.path):
                raw = np.memmap(self.get.path, np.uint8, "r")
                return np.ndarray(self.shape, self.dtype, raw, self.get.offset, self.get.strides)
        return self.get(tuple(slice(0, length) for length in self.shape))

    def reversed(self) -> Source:
        def get(region: Region) -> Array:
            return self.get(region[::-1]).T

        if isinstance(self.get, _Stored):
            stored = replace(self.get, strides=self.get.strides[::-1])
            return replace(
                self, shape=self.shape[::-1], get=stored, column_major=not self.column_major
            )
        return Source(self.shape[::-1], self.dtype, get, self.decoded, not self.column_major)


def in_memory(array: Array) -> Source:
    return Source(array.shape, array.dtype, array.__getitem__)


def dense_strides(shape: Shape, dtype: np.dtype[Any]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))


def _extent(shape: Shape, dtype: np.dtype[Any], strides: Shape) -> int:
    return dtype.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


def mapped(
    path: Path, offset: int, shape: Shape, dtype: np.dtype[Any], strides: Shape | None = None
) -> Source:
    """Return an array that is stored plainly in a file, of which only what is asked for is read."""
    steps = strides or dense_strides(shape, dtype)
    check_length(path, offset + _extent(shape, dtype, steps))
    return Source(shape, dtype, _Stored(path, offset, dtype, steps))


@dataclass(frozen=True)
class _Stored:
    """Reads regions into new arrays.

    A memory map would save the copy. But it shows what is written to the file later, and kills
    the process with SIGBUS if the file is cut short or its server goes.
    """

    path: Path
    offset: int
    dtype: np.dtype[Any]
    strides: Shape

    def __call__(self, region: Region) -> Array:
        order = sorted(range(len(region)), key=lambda axis: -self.strides[axis])
        out = np.empty([region[axis].stop - region[axis].start for axis in order], self.dtype)
        if out.size:
            first = sum(part.start * step for part, step in zip(region, self.strides, strict=True))
            steps = tuple(self.strides[axis] for axis in order)
            with reading(self.path), self.path.open("rb", buffering=0) as file:
                _fill(file, self.offset + first, steps, out)
        return out.transpose(np.argsort(order))


def _fill(file: io.FileIO, first: int, steps: Shape, out: Array) -> None:
    """Fill a C-ordered array from values that lie `steps` bytes apart along its axes."""
    dense = [n == 1 or a == b for n, a, b in zip(out.shape, steps, out.strides, strict=True)]
    inner = _extent(out.shape[1:], out.dtype, steps[1:])
    if all(dense):
        _read_runs(file, first, 0, out.reshape(1, -1))
    elif steps[0] - inner <= GAP_BYTES and inner <= STREAM_BYTES:
        count = max(1, STREAM_BYTES // max(steps[0], 1))
        for start in range(0, len(out), count):
            part = out[start : start + count]
            raw = np.empty((1, _extent(part.shape, out.dtype, steps)), np.uint8)
            _read_runs(file, first + start * steps[0], 0, raw)
            part[...] = np.ndarray(part.shape, out.dtype, raw, 0, steps)
    elif all(dense[1:]):
        _read_runs(file, first, steps[0], out.reshape(len(out), -1))
    else:
        for index, part in enumerate(out):
            _fill(file, first + index * steps[0], steps[1:], part)


def _read_runs(file: io.FileIO, first: int, step: int, runs: Array) -> None:
    target, size = runs.reshape(-1).view(np.uint8).data, runs[0].nbytes
    for index in range(len(runs)):
        read_into(target[index * size : (index + 1) * size], file, first + index * step)


def read_into(target: memoryview, file: io.FileIO, offset: int) -> None:
    """Fill `target` from this offset.

    `preadv` spares a call to `seek`, and each call hands over the GIL.
    """
    while True:
        if hasattr(os, "preadv"):
            count = os.preadv(file.fileno(), [target], offset)
        else:
            file.seek(offset)
            count = file.readinto(target) or 0
        if count == len(target):
            return
        if not count:
            raise EOFError("it ends before its last pixel")
        target, offset = target[count:], offset + count


def _piece_shape(shape: Shape, dtype: np.dtype[Any], chunk: Shape, growth: Sequence[int]) -> Shape:
    piece = [min(step, length) for step, length in zip(chunk, shape, strict=True)]
    for axis in growth:
        times = max(1, PIECE_BYTES // (math.prod(piece) * dtype.itemsize))
        piece[axis] = min(shape[axis], piece[axis] * times)
    return tuple(piece)


class _Spool:
    """An array in scratch space, whose pieces are decoded by whichever thread first needs them."""

    def __init__(
        self, allocate: Callable[[], Array], piece: Shape, decode: Callable[[Region, Array], object]
    ) -> None:
        self._allocate, self._piece, self._decode = allocate, piece, decode
        self._array: Array | None = None
        self._busy: set[Shape] = set()
        self._done: set[Shape] = set()
        self._change = threading.Condition()

    def get(self, region: Region) -> Array:
        with self._change:
            if self._array is None:
                self._array = self._allocate()
        spans = [
            range(part.start // step, math.ceil(part.stop / step))
            for part, step in zip(region, self._piece, strict=True)
        ]
        while (index := self._claim(spans, self._array.shape)) is not None:
            self._fill(index, self._array)
        view = self._array[region]
        view.flags.writeable = False
        return view

    def _claim(self, spans: list[range], shape: Shape) -> Shape | None:
        """Pick a piece for this thread to decode, or None once all in `spans` are ready."""
        # Threads read neighboring lines, so all want one piece. The spare ones decode later pieces.
        onward = [
            range(span.start, math.ceil(length / step))
            for span, length, step in zip(spans, shape, self._piece, strict=True)
        ]
        with self._change:
            while not self._done.issuperset(itertools.product(*spans)):
                for index in itertools.chain(itertools.product(*spans), itertools.product(*onward)):
                    if index not in self._done and index not in self._busy:
                        self._busy.add(index)
                        return index
                self._change.wait()
        return None

    def _fill(self, index: Shape, array: Array) -> None:
        region = tuple(
            slice(number * step, min(length, (number + 1) * step))
            for number, step, length in zip(index, self._piece, array.shape, strict=True)
        )
        filled = False
        try:
            self._decode(region, array[region])
            filled = True
        finally:
            with self._change:
                self._busy.remove(index)
                if filled:
                    self._done.add(index)
                self._change.notify_all()


def spooled(
    path: Path,
    scratch: Scratch,
    shape: Shape,
    dtype: np.dtype[Any],
    chunk: Shape,
    decode: Callable[[Region, Array], object],
    growth: Sequence[int] = (),
) -> Source:
    """Have `decode(region, out)` fill each piece once, when first needed, on any thread.

    A piece is several of the file's chunks, joined along the axes in `growth`, or else along all,
    from the last to the first.
    """
    check_expansion(path, shape, dtype)
    piece = _piece_shape(shape, dtype, chunk, growth or range(len(shape))[::-1])
    spool = _Spool(lambda: scratch.array(shape, dtype), piece, decode)
    return Source(shape, dtype, spool.get, decoded=True)


def copied(path: Path, scratch: Scratch, source: Source, chunk: Shape) -> Source:
    """Spool an array that is slow to read a few lines at a time."""

    def decode(region: Region, out: Array) -> None:
        out[...] = source.get(region)

    return spooled(path, scratch, source.shape, source.dtype, chunk, decode)


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def streamed(
    path: Path,
    scratch: Scratch,
    shape: Shape,
    dtype: np.dtype[Any],
    opened: Callable[[], AbstractContextManager[Stream]],
) -> Source:
    """Spool a compressed stream, which can only be decoded from its start."""

    def decode(region: Region, out: Array) -> None:
        target, filled = out.reshape(-1).view(np.uint8), 0
        with reading(path), opened() as stream:
            while filled < len(target):
                data = stream.read(min(STREAM_BYTES, len(target) - filled))
                if not data:
                    raise EOFError(f"it ends after {filled:,} of {len(target):,} bytes")
                target[filled : filled + len(data)] = np.frombuffer(data, np.uint8)
                filled += len(data)

    return spooled(path, scratch, shape, dtype, shape, decode)


def folded(table: Source, rows: int, cols: int, order: str) -> Source:
    """Fold a table of pixels x bands into rows x cols x bands."""
    bands, column_major = table.shape[1], table.column_major and order == "F"
    if isinstance(table.get, _Stored):
        pixel, band = table.get.strides
        steps = (pixel, rows * pixel) if order == "F" else (cols * pixel, pixel)
        stored = replace(table.get, strides=(*steps, band))
        return Source((rows, cols, bands), table.dtype, stored, column_major=column_major)

    def get(region: Region) -> Array:
        if order == "F":
            return table.whole().reshape(cols, rows, bands).swapaxes(0, 1)[region]
        start, stop = region[0].start, region[0].stop
        lines = table.get((slice(start * cols, stop * cols), slice(0, bands)))
        return lines.reshape(stop - start, cols, bands)[:, region[1], region[2]]

    return Source((rows, cols, bands), table.dtype, get, table.decoded, column_major)


def line_major(path: Path, scratch: Scratch, source: Source, axes: str) -> tuple[Source, str]:
    """Transpose a large column-major array once, as each block would touch all of its pages."""
    fastest = axes[0 if source.column_major else -1]
    if fastest not in "yz" or math.prod(source.shape) < SMALL_VALUES:
        return source, axes
    turned = "".join(letter for letter in "bzyx" if letter in axes)
    order = [axes.index(letter) for letter in turned]
    shape = tuple(source.shape[axis] for axis in order)

    def decode(region: Region, out: Array) -> None:
        block = source.get(tuple(region[turned.index(letter)] for letter in axes)).transpose(order)
        for start in range(0, out.shape[-1], TURNED_COLS):
            part = slice(start, start + TURNED_COLS)
            out[..., part] = block[..., part]

    chunk = tuple(n if letter in "zy" else 1 for letter, n in zip(turned, shape, strict=True))
    return spooled(path, scratch, shape, source.dtype, chunk, decode), turned
