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
from somrpm.io.peaks.alignment import placements_of
from somrpm.io.peaks.runs import Run, Spectrum, largest
from somrpm.io.peaks.spectra import Shape, SpectrumFile, nearest

CELLS = 8  # of the grid, in a peak width
MARGIN = 4 * CELLS
MOST_CELLS = 1 << 22
MEAN_POINTS = 1 << 25  # of profiles; a larger file's mean is that of a seeded share of its spectra
NOISE_CELLS = 256 * CELLS  # over which the noise is taken as even
FOOT = 0.03  # of its height, down to which a broad peak is followed
PROFILE_WINDOW = 2.5  # in peak widths; it holds 99.7% of a Gaussian
CENTROID_WINDOW = 4.0  # wider, as weak centroids stray further and there is no noise between them
STRONG = 0.1  # of a spectrum's base peak


class Peaks(NamedTuple):
    mz: Array  # rising
    widths: Array  # of the windows over which they are integrated
    strengths: Array  # up to 1: beside the tallest of the mean spectrum, or of some spectrum

    def take(self, which: Array) -> Peaks:
        return Peaks(*(each[which] for each in self))

    def distances(self, mz: Array) -> Array:
        """Return how many widths each mass lies from the nearest peak."""
        at = nearest(self.mz, mz)
        return np.abs(self.mz[at] - mz) / self.widths[at]

    def joined(self, other: Peaks, new: Array) -> Peaks:
        """Add the other's `new` peaks. Each of the rest raises the nearest peak to its strength."""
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
    def of(shape: Shape, low: float, high: float, reach: float = 0) -> _Grid:
        factor, power = shape.width
        power = 1 - power or 1e-6  # the limit at 0 is a logarithm
        first, last = (np.array([low * (1 - reach), high * (1 + reach)]) ** power - 1) / power
        step = max(factor / CELLS, (last - first) / MOST_CELLS)
        first, last = first - MARGIN * step, last + MARGIN * step
        places = first + step * np.arange(int((last - first) / step) + 2)
        return _Grid(first, step, power, (1 + power * places) ** (1 / power))

    def cells(self, mz: Array) -> Array:
        places = ((mz**self.power - 1) / self.power - self.start) / self.step
        return np.rint(places).clip(0, len(self.masses) - 1).astype(np.intp)

    def widths(self, mz: Array) -> Array:
        return CELLS * self.step * mz ** (1 - self.power)

    def apex_masses(self, curve: Array, cells: Array) -> Array:
        """Return the masses of the curve's maxima at these cells, by a parabola through each."""
        left, top, right = (curve[cells + side].astype(float) for side in (-1, 0, 1))
        offsets = (right - left) / np.maximum(2 * (2 * top - left - right), 1e-300)
        return self.masses[cells] + offsets * self.widths(self.masses[cells]) / CELLS


def _aligned(run: Run, scales: Array, chosen: Array, profile: bool) -> list[Spectrum]:
    """Return the chosen profiles, aligned. Centroids all come, pooled into one spectrum."""
    if profile:
        return [(mz * scales[at], y.copy()) for at in chosen for mz, y in [run.spectrum(at)]]
    mz, real = np.resize(run.mz, len(run.y)) * np.repeat(scales, np.diff(run.bounds)), run.y > 0
    return [(mz[real], run.y[real])]


def _scan(
    file: SpectrumFile, shape: Shape, picking: Picking, averaged: Array, tall: float,
    placements: Array, span: tuple[int, int],
) -> tuple[list[Spectrum], Array]:  # fmt: skip
    """Return the aligned spectra for the mean, and each strong peak's mass, height and strength."""
    run = shape.subtract_baseline(file.tidy(*span))
    mz, heights, _, bounds = landmarks = shape.landmarks(run)
    scales, bases, _ = (placed := placements_of(picking, landmarks)).T
    placements[slice(*span)] = placed
    # The weakest landmark stands for the noise, unless it is tall itself.
    least = np.maximum(STRONG * bases, np.minimum(-5 * largest(-heights, bounds), tall))
    clear = np.flatnonzero(heights >= np.repeat(least, np.diff(bounds)))
    owners = np.searchsorted(bounds, clear, "right") - 1
    strong = np.array([mz[clear] * scales[owners], heights[clear], heights[clear] / bases[owners]])
    chosen = np.flatnonzero(averaged[slice(*span)] & (bases > 0))
    return _aligned(run, scales, chosen, shape.profile), strong


def _by_stretch(values: Array, level: Callable[[Array], float], cells: Array) -> Array:
    parts = np.array_split(values, len(values) // NOISE_CELLS + 1)
    centers = (np.arange(len(parts)) + 0.5) * len(values) / len(parts)
    levels = np.array(list(map(level, parts)))
    if len(parts) > 2:  # the ends lie partly beyond the measured range
        levels[[0, -1]] = np.maximum(levels[[0, -1]], levels[[1, -2]])
    return np.interp(cells, centers, levels)


def _maxima(curve: Array, apart: int) -> Array:
    """Return the cells above zero that are the first highest within `apart` cells."""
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


def _relative_widths(mean: Array, cells: Array) -> Array:
    """Return how many times the usual width each peak is, by how far its flanks keep falling."""
    usual, reach = round(PROFILE_WINDOW * CELLS / 2), np.zeros(len(cells))
    for side in (-1, 1):
        flanks = mean.take(cells[:, None] + side * np.arange(usual - 1, 3 * usual), mode="clip")
        falling = (np.diff(flanks) < 0) & (flanks[:, 1:] > FOOT * mean[cells, None])
        alone = flanks[:, 0] < 0.5 * mean[cells]  # else it sits on the flank of another
        reach = np.maximum(reach, alone * falling.cumprod(axis=1).sum(axis=1))
    return 1 + reach / usual


def _spread(values: Array) -> float:
    """Estimate the standard deviation by the extremes, which also suits noise of rare spikes."""
    sizes = np.abs(values)
    extremes = sizes[_maxima(sizes, 1)]
    return float(np.quantile(extremes, 0.75)) / 1.5 if len(extremes) else 0.0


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


def window_of(shape: Shape) -> float:
    return PROFILE_WINDOW if shape.profile else CENTROID_WINDOW


def mean_of(run: Run, scales: Array, shape: Shape) -> Spectrum:
    """Average aligned spectra on a common grid. Centroids are drawn as wide as they scatter."""
    ends = np.array([mz[[0, -1]] for mz, _ in run.spectra()]) * scales[:, None]
    grid = _Grid.of(shape, ends.min(), ends.max())
    total = np.zeros(len(grid.masses))
    for mz, y in _aligned(run, scales, np.arange(len(scales)), shape.profile):
        if shape.profile:
            kernels.add_profile(mz, y, grid.masses, CELLS, total)
        else:
            total = CELLS * _smoothed(np.bincount(grid.cells(mz), y, len(total)), CELLS / 3)
    return grid.masses, total / len(scales)


def find_peaks(
    file: SpectrumFile, sample: list[Spectrum], shape: Shape, picking: Picking, placements: Array
) -> Peaks:
    """Find a file's peaks, common and rare, in one pass.

    `sample` has had its baseline subtracted. `placements` is filled by `placements_of`.
    """
    grid = _Grid.of(shape, *file.mass_range, picking.reach)
    count, min_snr = len(file.lengths), picking.config.min_snr
    share = MEAN_POINTS / file.lengths.sum() if shape.profile else 1
    averaged = np.random.default_rng(0).random(count) < share
    tall = 0.25 * float(np.quantile([y.max() for _, y in sample], 0.9))
    # For profiles, two halves of the spectra; for centroids, their intensities and their number.
    sums, added = np.zeros((2, len(grid.masses))), 0
    tallest, strengths = np.zeros((2, len(grid.masses)), np.float32)
    spans = list(file.runs(0, count))
    scans = map_in_order(partial(_scan, file, shape, picking, averaged, tall, placements), spans)
    for spectra, (mz, heights, beside_base) in track(scans, "Finding peaks", len(spans)):
        np.maximum.at(tallest, cells := grid.cells(mz), heights.astype(np.float32))
        np.maximum.at(strengths, cells, beside_base.astype(np.float32))
        for mz, y in spectra:
            if shape.profile:
                kernels.add_profile(mz, y, grid.masses, CELLS, sums[added % 2])
                added += 1
            else:
                np.add.at(sums[0], cells := grid.cells(mz), y.astype(float))
                np.add.at(sums[1], cells, 1.0)

    if shape.profile:
        mz = max((mz for mz, _ in sample), key=len)
        step = CELLS * np.median(np.diff(mz) / grid.widths(mz[1:]))  # between points, in cells
        curve, cells = _in_profiles(sums, min_snr, float(np.clip(0.7 * step, CELLS / 6, CELLS)))
        mean = sums.sum(axis=0) / max(added, 1)
        low, high = grid.cells(np.array(file.mass_range))  # a baseline bends where it ends
        cells = cells[(cells > low + 0.75 * CELLS) & (cells < high - 0.75 * CELLS)]
    else:
        curve, cells = _in_centroids(sums[1], min_snr)
        mean = _smoothed(sums[0], CELLS / 3) / count
    if not len(cells := cells[mean[cells] > 0]):
        raise InputError(
            f"the spectra of {file.xml} have no peak in common. Check the export, or give the "
            "peaks' width (peaks.width) or your own list (peaks.list)."
        )
    mz, window = grid.apex_masses(curve, cells), window_of(shape)
    widths = window * grid.widths(mz) * (_relative_widths(mean, cells) if shape.profile else 1)
    common = Peaks(mz, widths, mean[cells] / mean[cells].max())

    rare = _maxima(tallest, CELLS)
    mz = grid.masses[rare]
    away = common.distances(mz)
    new = away > 0.45
    if shape.profile:  # it may also tower over a common peak beside it
        new |= (away > 0.12) & (tallest[rare] > 15 * mean[cells][nearest(common.mz, mz)])
    return common.joined(Peaks(mz, window * grid.widths(mz), strengths[rare]), new)
