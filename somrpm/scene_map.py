"""The per-pixel results for one scene. They may be far larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.cube import Location

NO_NEURON = 65535
MARKED = 65534  # in place of a neuron: the pixel lies far beyond all training pixels
STRIP_PIXELS = 1 << 20
Where = tuple[int, slice]  # a slice of the volume, and some of its rows


def strips(shape: tuple[int, ...]) -> Iterator[Where]:
    """Cut (depth, rows, cols) into parts that are small enough to compute on."""
    depth, rows, cols = shape
    step = max(1, STRIP_PIXELS // cols)
    for z in range(depth):
        for start in range(0, rows, step):
            yield z, slice(start, min(start + step, rows))


class Previews(NamedTuple):
    """For the report. They hold the rows and columns that `preview_steps` keeps."""

    bands: Array  # counted among the used ones
    images: Array  # (depth, rows, cols, those bands) float32 in the cube's units; NaN where invalid
    unaveraged_bmu: Array | None  # of each pixel by itself, if `bmu` is of averaged pixels


@dataclass(frozen=True)
class SceneMap:
    name: str
    location: Location
    bmu: Array  # (depth, rows, cols) uint16; NO_NEURON where the pixel is invalid; or MARKED
    distance: Array  # (depth, rows, cols) float32; NaN where invalid
    shaded: Array | None  # (depth, rows, cols, 3) uint8: the main palette, with color.shading
    false_color: Array | None  # (depth, rows, cols, 3) float32 in the cube's units, for the report
    false_color_bands: Array  # those three, counted among the used bands
    hits: Array  # each neuron's pixels in this cube, but for spikes and marked ones
    spectra: Array  # (neurons, used bands): their mean in the cube's own units; NaN with no hits
    previews: Previews | None = field(default=None, kw_only=True)

    def picture(self, palette: Palette, where: tuple[int | slice, ...], *, shade: bool) -> Array:
        """Return RGBA of part of the scene. `shade` is for the main palette only."""
        table = np.zeros((NO_NEURON + 1, 4), np.uint8)
        table[: len(palette.rgb), :3], table[: len(palette.rgb), 3] = palette.rgb, 255
        rgba = table.view(np.uint32)[:, 0].take(self.bmu[where])[..., None].view(np.uint8)
        if shade and self.shaded is not None:
            rgba[..., :3] = self.shaded[where]
        if (marked := self.bmu[where] == MARKED).any():
            rgba[marked] = _stripes(self.bmu.shape, where, marked)
        return rgba

    def main_view(self, palette: Palette, *, shade: bool, step: int = 1) -> MainView:
        return MainView(self.bmu, NO_NEURON, partial(self.picture, palette, shade=shade), step)


class MainView:
    """A map as one picture. Of a volume: the middle slice, a clear gap, and a side view.

    The side view cuts along one row and has every slice, the first on top, so that a layer of one
    slice shows. `colors` gives RGBA for an index into `labels`, which are (depth, rows, cols) and
    `empty` where there is no data. Every `step`th row and column is shown.
    """

    def __init__(
        self, labels: Array, empty: int, colors: Callable[[tuple[int | slice, ...]], Array],
        step: int = 1,
    ) -> None:  # fmt: skip
        depth, rows, cols = labels[:, ::step, ::step].shape
        self._colors, self._step, self._middle, self._slice_rows = colors, step, depth // 2, rows
        self._side_top = rows + max(2, rows // 32)
        self._thickness = max(1, rows // 2 // depth)  # of a slice, in pixels
        self._cut = row_to_cut(labels, empty) if depth > 1 else 0
        self.shape = self._side_top + depth * self._thickness if depth > 1 else rows, cols, 4

    def rows(self, start: int, stop: int) -> Array:
        step, across = self._step, slice(None, None, self._step)
        top = self._colors((self._middle, slice(start * step, stop * step, step), across))
        if stop <= self._slice_rows:
            return top
        rgba = np.zeros((stop - start, *self.shape[1:]), np.uint8)
        rgba[: len(top)] = top
        slices = np.arange(max(start - self._side_top, 0), stop - self._side_top) // self._thickness
        if len(slices):
            side = self._colors((slice(slices[0], slices[-1] + 1), self._cut, across))
            rgba[-len(slices) :] = side[slices - slices[0]]
        return rgba

    def whole(self) -> Array:
        return self.rows(0, self.shape[0])


def row_to_cut(labels: Array, empty: int) -> int:
    """Return the row nearest the middle that has at least half as much data as any."""
    counts = np.zeros(labels.shape[1], np.int64)
    for z, rows in strips(labels.shape):
        counts[rows] += np.count_nonzero(labels[z, rows] != empty, axis=1)
    full = np.flatnonzero(2 * counts >= counts.max())
    return int(full[np.abs(full - len(counts) // 2).argmin()])


def stripe_width(shape: tuple[int, ...]) -> int:
    """Return the width in pixels, so that stripes still show in a picture fitted to a screen."""
    return 2 + max(shape[1:]) // 400


def _stripes(shape: tuple[int, ...], where: tuple[int | slice, ...], marked: Array) -> Array:
    """Return black and white RGBA for the marked pixels. Any plain color could be a neuron's."""
    axes = np.indices(shape, np.int32, sparse=True)
    diagonals = sum(np.broadcast_to(axis, shape)[where][marked] for axis in axes)
    colors = np.array([(0, 0, 0, 255), (255, 255, 255, 255)], np.uint8)
    return colors.take(diagonals // stripe_width(shape) % 2, axis=0)
