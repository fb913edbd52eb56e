"""Change between two images of the same ground, in units of their noise, and its transitions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy  # it loads its parts, which is slow, only once they are used

from somrpm._runtime.jit import summing_kernel
from somrpm._runtime.progress import track
from somrpm._runtime.scratch import Scratch
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Allocate, Array
from somrpm.analysis.spectra import Groups
from somrpm.cube import Cube, Location
from somrpm.engine.scene import Block, Scene
from somrpm.io.regrid import on_grid
from somrpm.scene_map import NO_NEURON, Where, strips

WINDOWS = (1, 5)  # pixels a side; the second finds what is too faint to show in one pixel
THRESHOLD = 4.0  # standard deviations
EDGE = 0.5  # of the highest score nearby
CHANNELS, PIXELS_A_CHANNEL = (8, 128), 16
SAMPLE_PIXELS, TILE = 4096, 48
CACHED_PIXELS = 256  # scored at once
THREAD_BYTES = 16 << 20  # for the tile that a thread works on
ROUNDS, KEPT_DEVIATIONS = 5, 3.0
COMMON_DIRECTIONS = 12
ROUNDING = 1e-3  # of the mean value: a smaller difference is never a change
LEAST_SPREAD = math.sqrt(2 / 9)  # that of the cube root of chi-square
TINY = 1e-30

type Tile = tuple[int, int, int]  # its slice, top and left


class Image(NamedTuple):
    path: Path
    location: Location
    bmu: Array  # (depth, rows, cols)

    @property
    def is_mapped(self) -> bool:
        return bool(self.location.georeference and self.location.georeference.crs)


@dataclass(frozen=True)
class Pair:
    earlier: Image
    later: Image
    places: Cube  # on the earlier grid: the later image's pixel, counted from 1, or 0 for none

    @staticmethod
    def of(earlier: Image, later: Image) -> Pair:
        """Raise an InputError unless they overlap on a map, or else are of one size."""

        def numbered(image: Image) -> Cube:
            depth, rows, cols = image.bmu.shape

            def read(start: int, stop: int) -> Array:
                return np.arange(start * cols + 1, stop * cols + 1).reshape(-1, cols, 1)

            return Cube(
                image.path, "", (), rows, cols, 1, np.dtype(int), read, depth,
                georeference=image.location.georeference,
            )  # fmt: skip

        places = on_grid(numbered(later), numbered(earlier), 1, Scratch(), "not compared")
        return Pair(earlier, later, places)

    def places_at(self, where: Where) -> Array:
        """Return flat indices into the later image, and -1 where either has no data."""
        z, rows = where
        first = z * self.places.rows
        places = self.places.read(first + rows.start, first + rows.stop)[..., 0] - 1
        empty = (self.earlier.bmu[where] == NO_NEURON) | (self.later.bmu.take(places) == NO_NEURON)
        return np.where(empty, -1, places)

    def classes_at(self, where: Where, value_of: Array) -> tuple[Array, Array]:
        """Return both images' values, from a table by neuron, and 0 where either has no data."""
        places = self.places_at(where)
        both = value_of[self.earlier.bmu[where]], value_of[self.later.bmu.take(places)]
        return both[0] * (places >= 0), both[1] * (places >= 0)

    def transitions_at(self, where: Where, value_of: Array, change: Array) -> Array:
        """Return flat indices into (from, to, changed). An unchanged pixel keeps its class."""
        (before, after), changed = self.classes_at(where, value_of), change[where] > 0
        count = value_of.max() + 1
        codes = 2 * (before * count + np.where(changed, after, before)) + changed
        return np.where(np.isnan(change[where]), 0, codes)

    def looks_alike(self, value_of: Array) -> bool:
        """Tell whether one's classes predict the other's, with at most half of chance's errors.

        This is Goodman and Kruskal's lambda, which holds even if other light renames the classes.
        """
        count = value_of.max() + 1
        table = np.zeros(count * count, np.int64)
        for where in strips(self.earlier.bmu.shape):
            before, after = self.classes_at(where, value_of)
            table += np.bincount((before * count + after).ravel(), minlength=len(table))
        table = table.reshape(count, count)[1:, 1:]
        return bool(table.any()) and any(
            2 * (way.sum() - way.max(axis=1).sum()) <= way.sum() - way.sum(axis=0).max()
            for way in (table, table.T)
        )


def channel_count(*images: Image) -> int:
    """Return into how many channels the bands are summed: small images cannot calibrate many."""
    return int(np.clip(min(each.bmu.size for each in images) // PIXELS_A_CHANNEL, *CHANNELS))


def read_channels(neurons: Groups, most: int, allocate: Allocate) -> Array:
    """Return (depth, rows, cols, channels): sums of neighboring bands; NaN for spikes and gaps."""
    normalization = neurons.normalization
    seen = np.flatnonzero(~normalization.ignored)
    starts = np.unique(np.arange(most) * len(seen) // most)
    widths = np.diff(starts, append=len(seen))

    def measure(scene: Scene, block: Block) -> Array:
        found, spikes = neurons.reader.read(scene, block)
        values = normalization.linear(found.values)
        sums = values.take(seen[starts], axis=1)
        for offset in range(1, widths.max()):  # `np.add.reduceat` is far slower
            sums += values.take(seen.take(starts + offset, mode="clip"), axis=1) * (offset < widths)
        sums[spikes] = np.nan
        channels = np.full((*found.valid.shape, len(starts)), np.nan, np.float32)
        channels[found.valid] = sums
        return channels

    image = allocate((*neurons.dataset.scene.shape, len(starts)), np.float32)
    for block, channels in neurons.dataset.map(measure, "Reading spectra"):
        image[block.z, block.rows] = channels
    return image


class _Noise(NamedTuple):
    """How two spectra of unchanged ground differ."""

    gains: Array  # of each channel, from the earlier light to the later
    variances: Array  # (3, channels): constant, in proportion to the level, and to its square
    common: Array  # (channels, few): differences all over the scene, such as haze, scaled to damp
    center: float = 0.0
    spread: float = LEAST_SPREAD

    def differences(self, before: Array, after: Array) -> tuple[Array, Array]:
        """Return the differences at equal brightness, and the level that their noise follows."""
        differences, levels = np.empty((2, *before.shape))
        before, after = (np.ascontiguousarray(each, float) for each in (before, after))
        _differ(before, after, np.sqrt(self.gains), differences, levels)
        return differences, levels

    def standardized(self, differences: Array, levels: Array) -> Array:
        constant, linear, square = self.variances
        return differences / np.sqrt(constant + levels * (linear + levels * square))

    def deviations(self, before: Array, after: Array) -> Array:
        count = 1 + len(before) // CACHED_PIXELS
        parts = (np.array_split(each, count) for each in (before, after))
        return np.concatenate(list(map(self._deviations, *parts, strict=True)))

    def _deviations(self, before: Array, after: Array) -> Array:
        differences, levels = self.differences(before, after)
        scores = self.standardized(differences, levels)
        squares = np.vecdot(scores, scores) - ((scores @ self.common) ** 2).sum(axis=1)
        # Chi-square becomes normal by a cube root (Wilson and Hilferty). Empty channels add none.
        freedom = np.maximum((levels > 0).sum(axis=1, dtype=np.int32), 1)
        normal = (np.cbrt(squares / freedom) - 1 + 2 / (9 * freedom)) * np.sqrt(freedom)
        return (normal - self.center) / self.spread


@summing_kernel
def _differ(before: Array, after: Array, root: Array, differences: Array, levels: Array) -> None:
    """Each spectrum goes halfway to the other's light, by the `root` of the gains."""
    for pixel in range(len(before)):
        first = second = 0.0
        for k in range(len(root)):
            first += abs(before[pixel, k] * root[k])
            second += abs(after[pixel, k] / root[k])
        length = math.hypot(first + TINY, second + TINY)
        first, second = (first + TINY) / length, (second + TINY) / length
        share = first * second
        if len(root) < 3:  # brightness is all that there is
            first, second, share = 1.0, 1.0, 0.5
        for k in range(len(root)):
            earlier, later = before[pixel, k] * root[k], after[pixel, k] / root[k]
            differences[pixel, k] = first * later - second * earlier
            levels[pixel, k] = abs(earlier + later) * share


def _fit_noise(before: Array, after: Array) -> _Noise:
    """Fit to the pixels that agree best, and then to all that this fit calls unchanged."""
    channels = before.shape[1]
    least = (ROUNDING * np.abs(before).mean()) ** 2 + TINY
    shifted = (np.abs(each) + np.abs(each).mean() / 10 + TINY for each in (after, before))
    gains, kept = np.median(np.divide(*shifted), axis=0), np.ones(len(before), bool)
    noise = _Noise(gains, np.ones((3, channels)), np.zeros((channels, 0)))
    for turn in range(ROUNDS):
        if turn:
            sums = [np.abs(each[kept]).sum(axis=0) + TINY for each in (after, before)]
            overall = sums[0].sum() / sums[1].sum()
            noise = noise._replace(
                gains=np.where(np.minimum(*sums) > TINY, np.divide(*sums), overall)
            )
        differences, levels = noise.differences(before[kept], after[kept])
        variances = np.column_stack(
            list(map(_variance_terms, differences.T.copy(), levels.T.copy(), strict=True))
        )
        variances[0] += least
        noise = _Noise(noise.gains, variances, np.zeros((channels, 0)))
        if turn > 1:  # by now, changed pixels are out, and cannot pass for a common difference
            noise = noise._replace(common=_common(noise.standardized(differences, levels)))
        deviations = noise.deviations(before, after)
        center = float(np.median(deviations[kept]))
        spread = max(1.4826 * float(np.median(np.abs(deviations[kept] - center))), 1.0)
        noise = noise._replace(center=center * LEAST_SPREAD, spread=spread * LEAST_SPREAD)
        kept = deviations <= center + (KEPT_DEVIATIONS * spread if turn else 0)
    return noise


def _variance_terms(differences: Array, levels: Array) -> Array:
    """Fit one channel's squared differences, by least squares that are weighed by the last fit."""
    unit, squares = levels.mean() + TINY, differences**2
    terms = np.array([np.ones(len(levels)), levels / unit, (levels / unit) ** 2]).T
    fitted = np.full(len(squares), usual := squares.mean() + TINY)
    for _ in range(3):
        weights = 1 / (fitted + usual / 20)
        found = scipy.optimize.nnls(terms * weights[:, None], squares * weights)[0]
        fitted = terms @ found
    return found / unit ** np.arange(3)


def _common(scores: Array) -> Array:
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    few = slice(-min(COMMON_DIRECTIONS, len(variances) // 2) or len(variances), None)
    chance = variances.mean() * (1 + math.sqrt(len(variances) / len(scores))) ** 2
    usual = max(float(np.median(variances)), TINY)
    return (axes * np.sqrt(1 - usual / np.where(variances > chance, variances.clip(usual), usual)))[
        :, few
    ]


def find_change(pair: Pair, earlier: Array, later: Array, allocate: Allocate) -> Array:
    """Return each pixel's change in standard deviations of noise, or 0 if it is within noise.

    `earlier` and `later` are from `read_channels`. The result is NaN where either has no data.
    """
    depth, rows, cols, channels = earlier.shape

    def spectra(window: int, tile: Tile) -> tuple[Array, Array, Array]:
        """Return which of a tile's windows hold data, and both images' sums in those."""
        (z, top, left), reach = tile, window // 2
        down = slice(max(top - reach, 0), min(top + TILE + reach, rows))
        across = slice(max(left - reach, 0), min(left + TILE + reach, cols))
        where = places[z, down, across]
        both = np.stack([earlier[z, down, across], later.reshape(-1, channels).take(where, axis=0)])
        valid = (where >= 0) & np.isfinite(both).all(axis=(0, 3))
        both[:, ~valid] = 0
        margins = (
            (reach - (top - down.start), reach - max(down.stop - top - TILE, 0)),
            (reach - (left - across.start), reach - max(across.stop - left - TILE, 0)),
        )
        counts = _window_sums(valid.astype(np.float32), margins, window)
        filled = counts > 0
        # Over the root of the count, the noise of a window that is cut short stays the same.
        roots = np.sqrt(counts[filled])[:, None]
        before, after = (_window_sums(each, margins, window)[filled] / roots for each in both)
        return filled, before, after

    def drawn(window: int, tile: Tile) -> Array:
        _, before, after = spectra(window, tile)
        picked = np.random.default_rng(tile).random(len(before)) * shared < SAMPLE_PIXELS
        return np.stack([before[picked], after[picked]], dtype=float)

    def scored(window: int, noise: _Noise, tile: Tile) -> tuple[Array, Array]:
        filled, before, after = spectra(window, tile)
        return filled, noise.deviations(before, after)

    def over_tiles[R](function: Callable[[Tile], R]) -> Iterator[R]:
        return track(map_in_order(function, tiles), "Finding change", len(tiles))

    places, shared = allocate((depth, rows, cols), np.int64), 0
    for where in strips(places.shape):
        places[where] = pair.places_at(where)
        shared += int(np.count_nonzero(places[where] >= 0))
    tiles = [
        (z, top, left)
        for z in range(depth) for top in range(0, rows, TILE) for left in range(0, cols, TILE)
    ]  # fmt: skip
    change, scores = allocate((2, depth, rows, cols), np.float32)
    change[...] = 0
    for window in WINDOWS:
        sample = np.concatenate(list(over_tiles(partial(drawn, window))), axis=1)
        scores[...] = np.nan if window == 1 else 0
        if sample.size:
            results = over_tiles(partial(scored, window, _fit_noise(*sample)))
            for (z, top, left), (filled, deviations) in zip(tiles, results, strict=True):
                scores[z, top : top + TILE, left : left + TILE][filled] = deviations
        for where in strips(scores.shape):
            found = scores[where] if window == 1 else _within_edges(scores, where, window)
            change[where] = np.maximum(change[where], np.where(found <= THRESHOLD, 0, found))
            places[where][change[where] > 0] = -1  # or it would show in every window around it
    return change


def _window_sums(image: Array, margins: tuple[tuple[int, int], ...], window: int) -> Array:
    """Return the sum of every whole window, once the rows and columns have margins of zeros."""
    if window == 1:
        return image
    image = np.pad(image, (*margins, *[(0, 0)] * (image.ndim - 2)))
    for _ in range(2):
        length = len(image) - window + 1
        sums = image[:length].copy()
        for shift in range(1, window):
            sums += image[shift : shift + length]
        image = sums.swapaxes(0, 1)
    return image


def _within_edges(scores: Array, where: Where, window: int) -> Array:
    """Return the windows' scores, but 0 where a window only reaches into a patch, or is alone."""
    z, rows = where
    start = max(rows.start - window, 0)
    around = scores[z, start : rows.stop + window]
    inside = around > EDGE * scipy.ndimage.maximum_filter(around, window)
    inside &= scipy.ndimage.median_filter(around, 3) > THRESHOLD
    return (around * inside)[rows.start - start : rows.stop - start]
