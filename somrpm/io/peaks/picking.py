"""From files of raw spectra to one list of peaks, and from a spectrum to the areas of those."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import PeaksConfig
from somrpm.cube import Picking, SpectralAxis
from somrpm.errors import InputError
from somrpm.io.peaks import kernels
from somrpm.io.peaks.alignment import fit_alignment, onto, scale_for
from somrpm.io.peaks.finding import Peaks, find_peaks
from somrpm.io.peaks.spectra import Shape, Spectrum, SpectrumFile, is_profile, sample_of, shape_of

log = logging.getLogger(__name__)

PROFILE_WINDOW = 2.5  # in peak widths; it holds 99.7% of a Gaussian
CENTROID_WINDOW = 4.0  # wider, as weak centroids stray further and there is no noise between them
LEAST_SHARED = 0.02  # of a file's peaks, by strength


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

    def leveled_sample(self) -> list[Spectrum]:
        for spectrum in (sample := self._sample()):
            self.shape.level(*spectrum)
        return sample

    def areas(self, picking: Picking, edges: Array, spectrum: Spectrum, out: Array) -> Array:
        """Fill `out` with the areas between the edges.

        Return all of the signal, the part in the bands, and the base peak's height and m/z.
        """
        mz, y = spectrum
        self.shape.level(mz, y)
        marks = self.shape.landmarks(mz, y)
        scale = scale_for(picking, marks)
        total = kernels.integrate(mz, y, edges, 1 / scale, self.shape.profile, out)
        kept = out.sum()
        np.maximum(out, 0, out=out)  # noise reaches under the baseline
        base = marks.heights.argmax() if len(marks.mz) else None
        peak = (0, 0) if base is None else (marks.heights[base], marks.mz[base] * scale)
        return np.array([total, kept, *peak])


def _merged(files: Sequence[RawFile], picking: Picking) -> Peaks:
    """Give all files' peaks, with each band's window as its width."""
    found = []
    for raw in files:
        sample = raw.leveled_sample()
        if len(sample) < 2:
            raise InputError(
                f"{raw.file.xml} holds a single spectrum with any signal, and a picture needs "
                "many. Export the whole image."
            )
        peaks = find_peaks(raw.file, sample, raw.shape, picking)
        found.append((raw, peaks._replace(widths=peaks.widths * _window(raw))))
    # A profile's windows take in the same peak's centroids, so profiles come first.
    found.sort(key=lambda each: not each[0].shape.profile)
    (first, merged), *others = found
    for raw, peaks in others:
        away = merged.distances(peaks.mz)
        if np.average(away < 0.5, weights=peaks.strengths) < LEAST_SHARED:
            raise InputError(
                f"{raw.file.xml} has next to no peak in common with {first.file.xml}. Train on "
                "files of one polarity and range of masses, or raise peaks.align if they are "
                f"offset by more than {picking.reach * 1e6:.0f} ppm."
            )
        merged = merged.joined(peaks, away > (0.25 if raw.shape.profile else 0.4))
    return merged


def _window(raw: RawFile) -> float:
    return PROFILE_WINDOW if raw.shape.profile else CENTROID_WINDOW


def pick_peaks(files: Sequence[RawFile], config: PeaksConfig) -> SpectralAxis:
    """Give the bands for all these files, and with them how a spectrum is aligned."""
    marks, tolerances = [], []
    for raw in files:
        marks += [raw.shape.landmarks(*spectrum) for spectrum in raw.leveled_sample()]
        middle = np.median(raw.file.mass_range, keepdims=True)
        tolerances.append((raw.shape.width.at(middle) / middle).item() / (1 + raw.shape.profile))
    picking = fit_alignment(marks, max(tolerances), config)
    if config.list is not None:
        from somrpm.io.readers.text_tables import read_masses

        masses, widths = read_masses(Path(config.list))
        if widths is None or config.width != "auto":
            widths = np.max([raw.shape.width.at(masses) * _window(raw) for raw in files], axis=0)
        return SpectralAxis(masses, "m/z", widths, picking=onto(picking, masses))
    peaks = _merged(files, picking)
    if len(peaks.mz) > config.limit:
        log.warning(
            "keeping the strongest %s of %s peaks; raise peaks.limit for more",
            f"{config.limit:,}", f"{len(peaks.mz):,}",
        )  # fmt: skip
        peaks = peaks.take(np.sort(np.argsort(-peaks.strengths, kind="stable")[: config.limit]))
    return SpectralAxis(peaks.mz.round(6), "m/z", peaks.widths.round(6), picking=picking)
