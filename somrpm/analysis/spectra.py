"""Passes over a cube that measure groups of pixels: their spectra, markers and markers' images."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somrpm._typing import Allocate, Array
from somrpm.analysis.markers import Comparison, Marker, find_markers, located
from somrpm.engine.dataset import Dataset
from somrpm.engine.reader import BlockReader
from somrpm.engine.scene import Block, Scene
from somrpm.preprocessing.preparation import Preparation
from somrpm.preprocessing.spikes import without
from somrpm.preprocessing.statistics import Moments, group_sums
from somrpm.preprocessing.steps import FITTED_STEPS, SCALE_FREE_STEPS
from somrpm.scene_map import Where

SAMPLE_VALUES = 1 << 25
GROUP_PIXELS = (256, 8192)  # the least and the most that are asked of a group
MAPPED_MARKERS = 3
MAP_VALUES, MAP_SIDE = 1 << 22, 200
# These would change no band's ranks but spoil its fold change, or move a peak to its flanks.
SKIPPED_STEPS = (*FITTED_STEPS, "sqrt", "log", "savgol")


@dataclass(frozen=True)
class Normalization:
    """The part of a model's preprocessing that makes pixels comparable, in linear units."""

    preparation: Preparation

    @cached_property
    def _kept(self) -> Preparation:
        own = self.preparation
        steps = own.earlier_steps + (() if own.features else own.steps)
        return replace(own, earlier_steps=tuple(s for s in steps if s.name not in SKIPPED_STEPS))

    @cached_property
    def ignored(self) -> Array:
        """Return which bands the model does not see, such as those of water vapor."""
        denoiser, count = self.preparation.denoiser, len(self.preparation.bands.used)
        return denoiser.smoother.noise.scale == 0 if denoiser else np.zeros(count, bool)

    @cached_property
    def _is_mass(self) -> bool:
        axis = self.preparation.bands.axis
        return axis is not None and axis.unit == "m/z"

    @property
    def has_peaks(self) -> bool:
        """Tell whether a material only adds to the signal, so that a lower band marks nothing."""
        denoiser = self.preparation.denoiser
        return self._is_mass or (denoiser is not None and denoiser.choices.noise != "optical")

    @cached_property
    def _by_total(self) -> bool:
        denoiser = self.preparation.denoiser
        if set(self.preparation.step_names) & set(SCALE_FREE_STEPS) or (~self.ignored).sum() < 3:
            return False
        return self._is_mass or (denoiser is not None and denoiser.smoother.noise.has_brightness)

    @property
    def names(self) -> list[str]:
        return [*(step.name for step in self._kept.earlier_steps), *["tic"] * self._by_total]

    def linear(self, values: Array) -> Array:
        """Apply the steps but `snv`, after which values are no amounts and have no ratios."""
        steps = tuple(step for step in self._kept.earlier_steps if step.name != "snv")
        return replace(self._kept, earlier_steps=steps).before_denoising(values)

    def of(self, values: Array, bands: list[int] | slice = slice(None)) -> tuple[Array, Array]:
        """Return which pixels can be normalized, and their new values in these bands."""
        values = self._kept.before_denoising(values)
        if not self._by_total:
            return np.ones(len(values), bool), values[:, bands]
        totals = values.sum(axis=1, dtype=float, where=~self.ignored)
        lit = totals > 0
        values = without(values[:, bands], ~lit)
        return lit, np.divide(values, totals[lit, None], out=np.empty_like(values))


class View(NamedTuple):
    """The scene in cells of several pixels. Arrays are (down, across, ...)."""

    pixels: Array  # of each group, and last those in none
    sums: Array  # of each band's normalized values, and last the count of pixels in those sums
    bands: list[int]

    @property
    def shares(self) -> Array:
        """Return each group's share of the valid pixels."""
        return _ratio(self.pixels[..., :-1], self.pixels.sum(axis=-1, keepdims=True))

    def of(self, band: int) -> Array:
        """Return a band's mean normalized value."""
        return _ratio(self.sums[..., self.bands.index(band)], self.sums[..., -1])


class GroupMaps(NamedTuple):
    above: View
    beside: View  # with a row for each slice
    shape: tuple[int, int, int]

    @property
    def by_depth(self) -> View:
        """Return a view with one cell for each slice."""
        pixels, sums, bands = self.beside
        return View(pixels.sum(axis=1, keepdims=True), sums.sum(axis=1, keepdims=True), bands)

    def clearest(self, group: int) -> View:
        """Return the view in which the group overlaps others least: a layer shows from the side."""

        def purity(view: View) -> float:
            own = view.pixels[..., group]
            return float(np.nansum(own * _ratio(own, view.pixels.sum(axis=-1))))

        return max(self.above, self.beside, key=purity)


def _ratio(sums: Array, counts: Array) -> Array:
    return sums / np.where(counts > 0, counts, np.nan)


@dataclass(frozen=True)
class Groups:
    """`at` gives the groups of some rows, from 0. A pixel of `count` or more is in none."""

    dataset: Dataset
    reader: BlockReader
    at: Callable[[Where], Array]
    count: int
    allocate: Allocate

    @cached_property
    def normalization(self) -> Normalization:
        return Normalization(self.reader.preparation)

    def labels(self, block: Block) -> Array:
        return np.minimum(self.at((block.z, block.rows)).astype(np.intp), self.count)

    def _sizes(self, labels: Array) -> Array:
        return np.bincount(labels.ravel(), minlength=self.count + 1)[:-1]

    def compare(self, both_ways: bool = False) -> tuple[list[Moments], Comparison]:
        """Return each group's moments in the cube's own units, and its markers, without spikes.

        Markers come from a seeded sample of each large group, and from all of a small one.
        `both_ways` lists lower ions after the higher. Absorptions are always listed.
        """
        blocks, bands = self.dataset.blocks, self.reader.preparation.bands
        sizes = np.sum([self._sizes(self.labels(block)) for block in blocks], axis=0)
        wanted = np.clip(SAMPLE_VALUES // (self.count * len(bands.used)), *GROUP_PIXELS)
        chances, normalization = np.append(wanted / np.maximum(sizes, 1), 0), self.normalization

        def drawn(block: Block, labels: Array) -> Array:
            return np.random.default_rng(block.number).random(labels.shape) < chances[labels]

        def measure(scene: Scene, block: Block) -> tuple[dict[int, Moments], Array, Array]:
            (found, spikes), labels = self.reader.read(scene, block), self.labels(block)
            own, picked = (without(a[found.valid], spikes) for a in (labels, drawn(block, labels)))
            values = without(found.values, spikes)
            present = np.flatnonzero(self._sizes(own)).tolist()
            moments = {group: Moments.of(without(values, own != group)) for group in present}
            lit, normalized = normalization.of(without(values, ~picked))
            return moments, own[picked][lit], normalized

        most = sum(np.count_nonzero(drawn(block, self.labels(block))) for block in blocks)
        sample, labels, held = self.allocate((len(bands.used), most), np.float32).T, [], 0
        totals = [Moments.of(np.empty((0, len(bands.used)), np.float32))] * self.count
        for _, (parts, own, values) in self.dataset.map(measure, "Measuring spectra"):
            for group, part in parts.items():
                totals[group] += part
            sample[held : (held := held + len(own))] = values
            labels.append(own)
        every = np.concatenate(labels)
        comparison = find_markers(
            sample[:held], every, bands, sizes=self._sizes(every) / np.minimum(chances[:-1], 1),
            raised_only=normalization.has_peaks and not both_ways, ignored=normalization.ignored,
        )  # fmt: skip
        if normalization.has_peaks:
            for markers in comparison.markers:
                markers.sort(key=lambda marker: marker.auc < 0.5)
        if self.dataset.scene.cube.mean_spectrum and bands.used_axis:
            comparison = located(comparison, bands.used_axis, self._mean_spectra(drawn), sizes)
        return totals, comparison

    def _mean_spectra(
        self, drawn: Callable[[Block, Array], Array]
    ) -> Iterator[tuple[Array, Array]]:
        """Return each group's raw mean spectrum. Of a binned pixel, only the first is read."""
        cube, size, parts = self.dataset.scene.cube, self.dataset.scene.config.bin, []
        assert cube.mean_spectrum
        for block in self.dataset.blocks:
            rows, cols = np.nonzero(drawn(block, labels := self.labels(block)))
            lines = block.z * cube.rows + (block.rows.start + rows) * size
            parts.append([lines * cube.cols + cols * size, labels[rows, cols]])
        pixels, groups = np.concatenate(parts, axis=1)
        return (cube.mean_spectrum(pixels[groups == group]) for group in range(self.count))

    def maps(self, markers: Sequence[Sequence[Marker]]) -> GroupMaps:
        """Map the groups, and the best of each one's markers."""
        bands = sorted({marker.band for own in markers for marker in own[:MAPPED_MARKERS]})
        (depth, rows, cols), groups = self.dataset.scene.shape, self.count + 1
        side = min(MAP_SIDE, math.isqrt(MAP_VALUES // (groups + len(bands))))
        row_cells, col_cells = (np.arange(n) // -(-n // side) for n in (rows, cols))
        across, normalization = col_cells[-1] + 1, self.normalization

        def measure(scene: Scene, block: Block) -> tuple[Array, Array]:
            found, spikes = self.reader.read(scene, block)
            down = row_cells[block.rows] - row_cells[block.rows.start]
            cells, shape = (down[:, None] * across + col_cells)[found.valid], (down[-1] + 1, across)
            places = cells * groups + self.labels(block)[found.valid]
            pixels = np.bincount(places, minlength=math.prod(shape) * groups)
            lit, values = normalization.of(without(found.values, spikes), bands)
            values = np.column_stack([values, np.ones(len(values), values.dtype)])
            sums = group_sums(values, without(cells, spikes)[lit], math.prod(shape))
            return pixels.reshape(*shape, -1), sums.reshape(*shape, -1)

        def zeros(down: int, layers: int) -> Array:
            array = self.allocate((down, across, layers), float)
            array[...] = 0
            return array

        above, beside = (
            View(zeros(n, groups), zeros(n, len(bands) + 1), bands)
            for n in (row_cells[-1] + 1, depth)
        )
        for block, parts in self.dataset.map(measure, "Mapping markers"):
            for top, flank, part in zip(above[:2], beside[:2], parts, strict=True):
                top[row_cells[block.rows.start] :][: len(part)] += part
                flank[block.z] += part.sum(axis=0)
        return GroupMaps(above, beside, (depth, rows, cols))


def mean_and_spread(moments: Moments) -> tuple[Array, Array]:
    """Return each band's mean and standard deviation, which are NaN if there is no pixel."""
    if not moments.count:
        return (np.full(len(moments.mean), np.nan),) * 2
    return moments.mean, np.sqrt(moments.variance)


def separation(region: Moments, rest: Moments) -> Array:
    """Return each band's difference of means, in pooled deviations."""
    (mean, spread), (rest_mean, rest_spread) = mean_and_spread(region), mean_and_spread(rest)
    with np.errstate(divide="ignore", invalid="ignore"):
        apart = (mean - rest_mean) / np.sqrt((spread**2 + rest_spread**2) / 2)
    apart[mean == rest_mean] = 0
    return apart
