"""What a file's spectra are like: profiles or centroids, and how wide their peaks are."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import PeaksConfig
from somrpm.io.peaks import kernels
from somrpm.io.peaks.runs import Run, Spectrum, bounds_of, parts

SAMPLE_PAIRS = 64
SAMPLE_POINTS = 1 << 22
STRETCHES = 512  # a spectrum has about half as many landmarks
MOST_LANDMARKS = 4 * STRETCHES  # of a profile
BASELINE_BLOCKS = 32  # in a stretch of the baseline; each is two peak widths long
LEAST_WIDTH, UNKNOWN_WIDTH = 3e-6, 10e-6  # of centroids, relative to their mass


class SpectrumFile(Protocol):
    @property
    def xml(self) -> Path: ...

    @property
    def lengths(self) -> Array: ...

    @property
    def mass_range(self) -> tuple[float, float]: ...

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]: ...

    def tidy(self, start: int, stop: int) -> Run: ...


class Landmarks(NamedTuple):
    """The taller peaks of some spectra, end to end, and by mass within each."""

    mz: Array
    heights: Array
    widths: Array
    bounds: Array

    def each(self) -> list[Landmarks]:
        cut = [(self.mz[at], self.heights[at], self.widths[at]) for at in parts(self.bounds)]
        return [Landmarks(*own, bounds_of([len(own[0])])) for own in cut]


class Width(NamedTuple):
    """FWHM = factor * mz ** power: about 1 for TOF, 1.5 for an Orbitrap, 2 for FT-ICR."""

    factor: float
    power: float = 1.0

    def at(self, mz: Array) -> Array:
        return self.factor * mz**self.power


@dataclass(frozen=True)
class Shape:
    profile: bool
    width: Width  # of centroids: how far they scatter from spectrum to spectrum
    baseline: tuple[int, int] | None = None  # points in a block, and blocks in a stretch

    def leveled(self, run: Run) -> Run:
        """Subtract the baseline, in place."""
        if self.baseline:
            block, blocks = self.baseline
            kernels.subtract_baseline(*run, block, np.empty(blocks, np.float32))
        return run

    def landmarks(self, run: Run) -> Landmarks:
        lengths = np.diff(run.bounds)
        maxima = np.empty((len(lengths), STRETCHES), np.float32)
        kernels.stretch_maxima(run.y.view(np.int32), run.bounds, maxima.view(np.int32))
        least = np.partition(maxima, STRETCHES // 2)[:, STRETCHES // 2] * np.float32(0.999)
        if not self.profile:
            tall = np.flatnonzero(run.y > np.repeat(least, lengths))
            mz, bounds = run.mz[tall % len(run.mz)], np.searchsorted(tall, run.bounds)
            return Landmarks(mz, run.y[tall].astype(float), np.zeros(len(tall)), bounds)
        found, bounds = np.empty((3, len(lengths) * MOST_LANDMARKS)), np.zeros_like(run.bounds)
        words = np.zeros(lengths.max() // 8 + 1, np.uint64)
        flags, tops = words.view(np.uint8), np.empty(8 * len(words), np.int64)
        kernels.apexes(*run, least, flags, words, tops, found, bounds[1:])
        mz, heights, widths = found[:, : bounds[-1]].copy()
        return Landmarks(mz, heights, widths, bounds)


def sample_of(file: SpectrumFile, among: Array | None = None) -> list[Spectrum]:
    """Read pairs of neighboring spectra that are not empty, from all over the image or `among`."""
    filled = np.flatnonzero(file.lengths) if among is None else among
    pairs = int(np.clip(SAMPLE_POINTS // (2 * file.lengths.max()), 4, SAMPLE_PAIRS))
    random, sample = np.random.default_rng(0), list[Spectrum]()
    for part in np.array_split(filled, max(1, min(pairs, len(filled) // 2))):
        order = np.roll(part, -random.integers(max(len(part) - 1, 1))).tolist()
        spectra = (file.tidy(at, at + 1).spectrum(0) for at in order)
        sample += itertools.islice((each for each in spectra if (each[1] > 0).any()), 2)
    return sample


def is_profile(sample: Sequence[Spectrum], config: PeaksConfig) -> bool:
    """Tell by the points around the tallest ones, as writers often state the wrong kind."""
    if config.kind != "auto":
        return config.kind == "profile"
    even = [np.zeros(1, bool)]
    for mz, y in sample:
        if len(y) >= 16:
            tops = np.argpartition(y[1:-1], -4)[-4:] + 1
            left, right = mz[tops] - mz[tops - 1], mz[tops + 1] - mz[tops]
            close = left < np.maximum(0.4, 250e-6 * mz[tops])
            even.append(close & (np.abs(left - right) < 0.25 * left))
    if np.concatenate(even).mean() <= 0.5:
        return False
    if not all(np.array_equal(mz, sample[0][0]) for mz, _ in sample):
        return True
    # A table of peaks may have even bins too, but its neighboring columns are unrelated.
    mean = sum(y.astype(float) for _, y in sample)
    return bool(np.mean(np.diff(mean) ** 2) < 1.2 * np.var(mean))


def _fitted(mz: Array, widths: Array, quantile: float) -> Width:
    """Fit a power law through a quantile of the widths in each sixth of the range of masses."""
    sixths = np.digitize(mz, np.geomspace(mz.min(), mz.max(), 7)[1:-1])
    filled = [sixths == each for each in range(6) if (sixths == each).sum() >= 8]
    points = np.array([(np.median(mz[p]), np.quantile(widths[p], quantile)) for p in filled])
    power = 1.0
    if len(points) >= 3 and points.all() and points[-1, 0] > 1.5 * points[0, 0]:
        power = float(np.clip(np.polyfit(np.log(points[:, 0]), np.log(points[:, 1]), 1)[0], 0, 2))
    return Width(float(np.quantile(widths / mz**power, quantile)), power)


def _profile_width(sample: Sequence[Spectrum]) -> Width:
    rough = Shape(True, Width(UNKNOWN_WIDTH), (32, BASELINE_BLOCKS))
    found = []
    for marks in rough.landmarks(rough.leveled(Run.joined(sample))).each():
        if len(marks.mz):
            clear = marks.heights >= min(4 * marks.heights.min(), marks.heights.max() / 2)
            found.append(np.array(marks[:3])[:, clear])
    if not found:
        return rough.width
    mz, heights, widths = np.concatenate(found, axis=1)
    tall = heights >= np.median(heights)  # spectra of mere noise have narrow peaks
    return _fitted(mz[tall], widths[tall], 0.45)  # under the median, as overlaps only widen


def nearest(rising: Array, values: Array) -> Array:
    return np.searchsorted((rising[1:] + rising[:-1]) / 2, values)


def _scatter(sample: Sequence[Spectrum], aligned: bool) -> Width:
    """Measure how far tall centroids lie from their like in another spectrum."""
    unknown = Shape(False, Width(UNKNOWN_WIDTH))
    marks = unknown.landmarks(Run.joined(sample)).each()
    if not aligned:  # then drift counts as scatter, so compare distant spectra
        marks = [marks[at] for at in np.random.default_rng(0).permutation(len(marks))]
    masses, errors, tried = [np.empty(0)], [np.empty(0)], 0
    for one, other in zip(marks[::2], marks[1::2], strict=False):
        mz = one.mz[np.argsort(-one.heights, kind="stable")[: max(8, len(one.mz) // 4)]]
        error = other.mz[nearest(other.mz, mz)] / mz - 1
        # Few peaks come this close by chance.
        close = np.abs(error) * mz < min(0.3, 0.1 * (1 + np.ptp(other.mz)) / len(other.mz))
        if aligned and close.sum() > 2 * kernels.LEAST_MATCHES:
            error -= np.median(error[close])
        masses.append(mz[close])
        errors.append(np.abs(error * mz)[close])
        tried += len(mz)
    mz, error = np.concatenate(masses), np.concatenate(errors)
    if len(mz) <= 0.35 * tried:
        return unknown.width
    # Two errors differ by 1.6 sigma at this quantile, so the width is 3.5 sigma.
    factor, power = _fitted(mz, 2.2 * error, 0.75)
    return Width(max(factor, LEAST_WIDTH * float(np.median(mz)) ** (1 - power)), power)


def shape_of(sample: Sequence[Spectrum], config: PeaksConfig) -> Shape:
    profile = is_profile(sample, config)
    if config.width != "auto":
        width = Width(config.width * 1e-6)
    else:
        width = _profile_width(sample) if profile else _scatter(sample, bool(config.align))
    shape = Shape(profile, width)
    mz = max((mz for mz, _ in sample), key=len)
    if not (profile and config.baseline and len(mz) > 1):
        return shape
    steps = np.maximum(np.diff(mz), 1e-9)
    block = int(np.clip(2 * np.median(width.at(mz[1:]) / steps), kernels.LEAST_BLOCK, 4096))
    blocks = BASELINE_BLOCKS
    if config.baseline is not True:
        blocks = round(config.baseline / np.median(steps) / block)
    return replace(shape, baseline=(block, max(2, min(blocks, len(mz) // block))))
