"""Find one file's peaks: those common to its aligned spectra, and those strong in any of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from somrpm._runtime.progress import track
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array
from somrpm.cube import Picking
from somrpm.errors import InputError
from somrpm.io.peaks import kernels
from somrpm.io.peaks.alignment import scale_for
from somrpm.io.peaks.spectra import Shape, Spectrum, SpectrumFile, nearest

CELLS = 8  # of the grid, in a peak width
MOST_CELLS = 1 << 22
MEAN_POINTS = 1 << 26  # of profiles; a larger file's mean is that of a seeded share of its spectra
NOISE_CELLS = 256 * CELLS  # over which the noise is taken as even
STRONG = 0.1  # of a spectrum's base peak


class Peaks(NamedTuple):
    mz: Array  # rising
    widths: Array  # FWHM
    strengths: Array  # up to 1: beside the tallest of the mean spectrum, or of some spectrum

    def take(self, which: Array) -> Peaks:
        return Peaks(*(each[which] for each in self))

    def distances(self, mz: Array) -> Array:
        """Give how many widths each mass lies from the nearest peak."""
        at = nearest(self.mz, mz)
        return np.abs(self.mz[at] - mz) / self.widths[at]

    def joined(self, other: Peaks, new: Array) -> Peaks:
        """Add the other's `new` peaks. The rest lend their strength to the nearest of these."""
        strengths = self.strengths.copy()
        np.maximum.at(strengths, nearest(self.mz, other.mz[~new]), other.strengths[~new])
        own = self._replace(strengths=strengths)
        both = Peaks(*map(np.concatenate, zip(own, other.take(new), strict=True)))
        return both.take(np.argsort(both.mz, kind="stable"))


@dataclass(frozen=True)
class _Grid:
    """Masses in steps that follow the peak width, so that one filter suits all peaks."""

    start: float
    step: float
    power: float
    masses: Array

    @staticmethod
    def of(shape: Shape, low: float, high: float) -> _Grid:
        factor, power = shape.width
        power = 1 - power or 1e-6  # the limit at 0 is a logarithm
        first, last = (np.array([low * 0.99, high * 1.01]) ** power - 1) / power
        step = max(factor / CELLS, (last - first) / MOST_CELLS)
        places = first + step * np.arange(int((last - first) / step) + 2)
        return _Grid(first, step, power, (1 + power * places) ** (1 / power))

    def cells(self, mz: Array) -> Array:
        places = ((mz**self.power - 1) / self.power - self.start) / self.step
        return np.rint(places).clip(0, len(self.masses) - 1).astype(np.intp)

    def widths(self, mz: Array) -> Array:
        return CELLS * self.step * mz ** (1 - self.power)

    def summits(self, curve: Array, cells: Array) -> Array:
        """Give the masses of the curve's maxima at these cells, by a parabola through each."""
        left, top, right = (curve[cells + side].astype(float) for side in (-1, 0, 1))
        offsets = (right - left) / np.maximum(2 * (2 * top - left - right), 1e-300)
        return self.masses[cells] + offsets * self.widths(self.masses[cells]) / CELLS


def _scan(
    file: SpectrumFile, shape: Shape, picking: Picking, averaged: Array, tall: float,
    run: tuple[int, int],
) -> tuple[list[Spectrum], Array]:  # fmt: skip
    """Give the aligned spectra for the mean, and each strong peak's mass, height and strength."""
    spectra, strong = [], [np.empty((3, 0))]
    for wanted, (mz, y) in zip(averaged[slice(*run)], file.tidy(*run), strict=True):
        shape.level(mz, y)
        marks = shape.landmarks(mz, y)
        if len(heights := marks.heights):
            scale, base = scale_for(picking, marks), heights.max()
            # The weakest landmark stands for the noise, unless it is tall itself.
            clear = heights >= max(STRONG * base, min(5 * heights.min(), tall))
            strong.append(np.array([marks.mz * scale, heights, heights / base])[:, clear])
            if wanted:
                spectra.append((mz * scale, y))
    return spectra, np.concatenate(strong, axis=1)


def _by_stretch(values: Array, level: Callable[[Array], float], cells: Array) -> Array:
    parts = np.array_split(values, len(values) // NOISE_CELLS + 1)
    centers = (np.arange(len(parts)) + 0.5) * len(values) / len(parts)
    return np.interp(cells, centers, list(map(level, parts)))


def _maxima(curve: Array, apart: int) -> Array:
    """Give the cells above zero that are the first highest within `apart` cells."""
    inner = curve[1:-1]
    cells = 1 + np.flatnonzero((inner > 0) & (inner > curve[:-2]) & (inner >= curve[2:]))
    for away in range(2, apart + 1):
        before, after = (curve.take(cells + side, mode="clip") for side in (-away, away))
        cells = cells[(curve[cells] > before) & (curve[cells] >= after)]
    return cells


def _smoothed(values: Array, sigma: float) -> Array:
    weights = np.exp(-0.5 * (np.arange(-int(5 * sigma), int(5 * sigma) + 1) / sigma) ** 2)
    margin = len(weights) // 2
    return np.convolve(values, (weights / weights.sum()).astype(values.dtype))[margin:-margin]


def _spread(values: Array) -> float:
    return 1.48 * float(np.median(np.abs(values[values != 0]))) if values.any() else 0.0


def _in_profiles(halves: Array, min_snr: float, sigma: float) -> tuple[Array, Array]:
    """Find where the mean bends down, which also shows a peak on the flank of another.

    The difference between the sums of two halves of the spectra gives the noise.
    """
    bend, noise = (
        -np.diff(_smoothed(each, sigma), 2, prepend=0, append=0)
        for each in (halves[0] + halves[1], halves[0] - halves[1])
    )
    cells = _maxima(bend, CELLS // 2)
    least = np.maximum(min_snr * _by_stretch(noise, _spread, cells), 1e-6 * bend.max())
    return bend, cells[bend[cells] > least]


def _in_centroids(counts: Array, min_snr: float) -> tuple[Array, Array]:
    """Find where more spectra have a centroid than chance would give."""
    density = _smoothed(counts, CELLS / 3)
    cells = _maxima(density, CELLS)
    near = np.convolve(counts, np.ones(2 * CELLS + 1, counts.dtype))[CELLS:-CELLS]
    chance = _by_stretch(near, lambda part: np.median(part) + np.mean(part == 1), cells)
    return density, cells[near[cells] > 1 + chance + 1.25 * min_snr * np.sqrt(chance)]


def find_peaks(file: SpectrumFile, sample: list[Spectrum], shape: Shape, picking: Picking) -> Peaks:
    """`sample` has had its baseline subtracted."""
    grid = _Grid.of(shape, *file.mass_range)
    count, min_snr = len(file.lengths), picking.config.min_snr
    share = MEAN_POINTS / file.lengths.sum() if shape.profile else 1
    averaged = np.random.default_rng(0).random(count) < share
    tall = 0.25 * float(np.quantile([y.max() for _, y in sample], 0.9))
    # For profiles, two halves of the spectra; for centroids, their intensities and their number.
    sums, added = np.zeros((2, len(grid.masses))), 0
    tallest, strengths = np.zeros((2, len(grid.masses)), np.float32)
    runs = list(file.runs(0, count))
    scans = map_in_order(partial(_scan, file, shape, picking, averaged, tall), runs)
    for spectra, (mz, heights, beside_base) in track(scans, "Finding peaks", len(runs)):
        np.maximum.at(tallest, cells := grid.cells(mz), heights.astype(np.float32))
        np.maximum.at(strengths, cells, beside_base.astype(np.float32))
        if shape.profile:
            for number, spectrum in enumerate(spectra, added):
                kernels.add_profile(*spectrum, grid.masses, CELLS, sums[number % 2])
        elif spectra:
            mz, y = map(np.concatenate, zip(*spectra, strict=True))
            np.add.at(sums[0], cells := grid.cells(mz[y > 0]), y[y > 0].astype(float))
            np.add.at(sums[1], cells, 1.0)
        added += len(spectra)

    if shape.profile:
        mz = max((mz for mz, _ in sample), key=len)
        step = CELLS * np.median(np.diff(mz) / grid.widths(mz[1:]))  # between points, in cells
        curve, cells = _in_profiles(sums, min_snr, float(np.clip(0.7 * step, CELLS / 6, CELLS)))
        mean = sums.sum(axis=0) / max(added, 1)
    else:
        curve, cells = _in_centroids(sums[1], min_snr)
        mean = _smoothed(sums[0], CELLS / 3) / added
    if not len(cells := cells[mean[cells] > 0]):
        raise InputError(
            f"the spectra of {file.xml} have no peak in common. Check the export, or give the "
            "peaks' width (peaks.width) or your own list (peaks.list)."
        )
    mz = grid.summits(curve, cells)
    common = Peaks(mz, grid.widths(mz), mean[cells] / mean[cells].max())

    rare = _maxima(tallest, CELLS)
    mz = grid.masses[rare]
    away = common.distances(mz)
    new = away > 1.25
    if shape.profile:  # it may also tower over a common peak beside it
        new |= (away > 0.3) & (tallest[rare] > 15 * mean[cells][nearest(common.mz, mz)])
    return common.joined(Peaks(mz, grid.widths(mz), strengths[rare]), new)
