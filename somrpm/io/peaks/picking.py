"""From files of raw spectra to one list of peaks, and from a spectrum to the areas of those."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import PeaksConfig
from somrpm.cube import Picking, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.peaks import kernels
from somrpm.io.peaks.alignment import fit_alignment, onto, placements_of
from somrpm.io.peaks.finding import Peaks, find_peaks, mean_of, window_of
from somrpm.io.peaks.runs import Run, Spectrum
from somrpm.io.peaks.spectra import Shape, SpectrumFile, is_profile, sample_of, shape_of

log = logging.getLogger(__name__)

SAME_PEAK = 0.3  # of a window: two files' peaks within this are one
FEW_SHARED = 0.1  # of the peaks that chance would leave unmatched


@dataclass(frozen=True)
class RawFile:
    """A file, and what a sample of its spectra shows."""

    file: SpectrumFile
    config: PeaksConfig

    def _sample(self) -> list[Spectrum]:
        if not (sample := sample_of(self.file)):
            raise InputError(
                f"{self.file.xml} holds only empty spectra: none has a peak above zero. "
                "Export it as imzML again."
            )
        return sample

    @property
    def profile(self) -> bool:
        return is_profile(sample_of(self.file), self.config)

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self._sample(), self.config)

    def sample_less_baseline(self) -> Run:
        return self.shape.subtract_baseline(Run.joined(self._sample()))

    def mean_spectrum(self, picking: Picking, among: Array | None) -> Spectrum:
        """Return the aligned mean, less its baseline, of a sample of spectra: all, or `among`."""
        if not (sample := sample_of(self.file, among)):
            return np.zeros(1), np.zeros(1)
        run = self.shape.subtract_baseline(Run.joined(sample))
        return mean_of(run, placements_of(picking, self.shape.landmarks(run))[:, 0], self.shape)

    @cached_property
    def placements(self) -> Array:
        """What `placements_of` gives, kept from the search for peaks; NaN if there was none."""
        return np.full((len(self.file.lengths), 3), np.nan)

    def areas(self, picking: Picking, edges: Array, start: int, out: Array) -> Array:
        """Fill `out` with the areas between the edges, for the spectra from `start` on.

        Return each one's signal, the part of it in the bands, and its base peak's height and m/z.
        """
        shape, stop, totals = self.shape, start + len(out), np.empty(len(out))
        run, placements = (
            shape.subtract_baseline(self.file.tidy(start, stop)),
            self.placements[start:stop],
        )
        if np.isnan(placements).any():
            placements = placements_of(picking, shape.landmarks(run))
        kernels.integrate(*run, edges, placements[:, 0].copy(), shape.profile, out, totals)
        signal = np.column_stack([totals, out.sum(axis=1, dtype=float), placements[:, 1:]])
        np.maximum(out, 0, out=out)  # noise reaches under the baseline
        return signal


def _merged(files: Sequence[RawFile], picking: Picking) -> Peaks:
    found = []
    for raw in files:
        sample = raw.sample_less_baseline().spectra()
        if len(sample) < 2:
            raise InputError(
                f"{raw.file.xml} holds a single spectrum with any signal, and a picture needs "
                "many. Export the whole image."
            )
        found.append((raw, find_peaks(raw.file, sample, raw.shape, picking, raw.placements)))
    # A profile's windows take in the same peak's centroids, so profiles come first.
    found.sort(key=lambda each: not each[0].shape.profile)
    (first, merged), *others = found
    for raw, peaks in others:
        away = merged.distances(peaks.mz)
        shared = np.mean(away < SAME_PEAK)
        chance = np.mean(merged.distances(peaks.mz + 3 * peaks.widths) < SAME_PEAK)
        if shared - chance < FEW_SHARED * (1 - chance) or not shared:
            problem = (
                f"{raw.file.xml} has {'next to ' * bool(shared)}no peak in common with "
                f"{first.file.xml}. Train on files of one polarity and range of masses, or raise "
                f"peaks.align if they are offset by more than {picking.reach * 1e6:.0f} ppm."
            )
            if not shared:
                raise InputError(problem)
            log.warning("%s", problem)
        merged = merged.joined(peaks, away >= SAME_PEAK)
    return merged


def pick_peaks(
    files: Sequence[RawFile], config: PeaksConfig, listed: tuple[Array, Array | None] | None
) -> SpectralAxis:
    """Return the bands for all these files, and with them how a spectrum is aligned.

    `listed` are the user's own masses, and perhaps their widths.
    """
    landmarks, tolerances = [], []
    for raw in files:
        landmarks += raw.shape.landmarks(raw.sample_less_baseline()).each()
        middle = np.median(raw.file.mass_range, keepdims=True)
        tolerances.append((raw.shape.width.at(middle) / middle).item() / (1 + raw.shape.profile))
    picking = fit_alignment(landmarks, max(tolerances), config)
    if listed:
        masses, widths = listed
        if widths is None or config.width != "auto":
            widths = np.max(
                [raw.shape.width.at(masses) * window_of(raw.shape) for raw in files], axis=0
            )
        return SpectralAxis(masses, "m/z", widths, picking=onto(picking, masses))
    peaks = _merged(files, picking)
    if len(peaks.mz) > config.limit:
        log.warning(
            "keeping the strongest %s of %s peaks; raise peaks.limit for more",
            f"{config.limit:,}", f"{len(peaks.mz):,}",
        )  # fmt: skip
        peaks = peaks.take(np.sort(np.argsort(-peaks.strengths, kind="stable")[: config.limit]))
    return SpectralAxis(peaks.mz.round(6), "m/z", peaks.widths.round(6), picking=picking)
