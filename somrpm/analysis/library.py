"""Name spectra by their spectral angle to those of a library (Kruse and others, 1993).

references = References.of(read_library(path), preparation.bands, ignored=water_vapor)
matches = references.match(spectra)
print(matches[0].name, matches[0].angle, matches[0].runners_up)
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array
from somrpm.analysis.resampling import resample
from somrpm.cube import SpectralAxis
from somrpm.errors import InputError
from somrpm.io.readers.library import SpectralLibrary
from somrpm.preprocessing.bands import BandChoice
from somrpm.preprocessing.continuum import remove_continuum

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
RUNNERS_UP = 2
LEAST_BANDS = 3
LEAST_OVERLAP = 0.1  # of the cube's bands, or of the library's if it has fewer
WELL_MATCHED = 0.1  # the share of a scene that shows how well this library can fit it
USUAL = 0.75  # of the pixels that match
TOLERANCE = 3  # times the angle within which such a share lies
LEAST_LIMIT = 0.75  # degrees: resampling alone can cost so much
MOST_LIMIT, MOST_MASS_LIMIT = 15.0, 30.0  # sparse mass spectra lie much further apart


class Match(NamedTuple):
    """Angles are in degrees. A spectrum that is empty has a NaN angle, and no nearest."""

    name: str  # `nearest`, or UNKNOWN if that is a poor match
    angle: float
    nearest: str
    runners_up: tuple[tuple[str, float], ...]  # the next materials, each with its angle
    reference: int  # the nearest's row in `References.spectra`


@dataclass(frozen=True)
class References:
    """A library's spectra on the bands that it shares with a cube."""

    names: tuple[str, ...]
    spectra: Array  # (references, compared bands); NaN where one has no data
    compared: Array  # those bands, counted among the cube's used ones
    positions: Array  # on the cube's axis, or else their numbers
    is_mass: bool
    continuum: bool

    @staticmethod
    def of(
        library: SpectralLibrary, bands: BandChoice, *, ignored: Array | None = None,
        continuum: bool = False,
    ) -> References:  # fmt: skip
        """Put a library onto a cube's bands.

        `ignored` marks used bands that are not to count, such as those of water vapor.
        """
        spectra, axis = resample(library, bands), bands.used_axis
        known = np.isfinite(spectra) & (True if ignored is None else ~ignored)
        counts, is_mass = known.sum(axis=1), axis is not None and axis.unit == "m/z"
        possible = min(len(bands.used), library.spectra.shape[1])
        # On a few bands anything matches, so a short spectrum would win unfairly.
        least = max(min(LEAST_BANDS, max(len(bands.used), 2)), LEAST_OVERLAP * possible)
        usable = (counts >= max(least, counts.max() / 2)) & (known & (spectra != 0)).any(axis=1)
        if not usable.any():
            raise InputError(
                f"{library.path}{_span(library.axis)} does not overlap the cube{_span(axis)}: "
                f"it covers {counts.max()} of its {len(bands.used)} bands. Check the units of "
                "both, or use a library for this range."
            )
        if not usable.all():
            log.warning(
                "%s: left out %d spectra that are empty on most of the cube's bands, such as '%s'",
                library.path, (~usable).sum(), library.names[usable.argmin()],
            )  # fmt: skip
        compared = np.flatnonzero(known[usable].any(axis=0))
        # UNKNOWN must mean only that nothing matched.
        names = (f"{name} (library)" if name == UNKNOWN else name for name in library.names)
        return References(
            tuple(name for name, kept in zip(names, usable, strict=True) if kept),
            spectra[np.ix_(usable, compared)], compared,
            (bands.used + 1.0 if axis is None else axis.values)[compared], is_mass, continuum,
        )  # fmt: skip

    def take(self, rows: Array) -> References:
        return replace(self, names=tuple(self.names[i] for i in rows), spectra=self.spectra[rows])

    def as_compared(self, spectra: Array) -> Array:
        """Remove the continuum, if that was chosen, from spectra on the compared bands."""
        if not self.continuum:
            return spectra
        removed = remove_continuum(np.nan_to_num(spectra), self.positions)
        return np.where(np.isnan(spectra), np.nan, removed)

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        spectra = self.as_compared(self.spectra)
        filled = np.nan_to_num(spectra)
        known = np.isfinite(spectra).T.astype(float)
        return filled.T / np.linalg.norm(filled, axis=1), known[:, :1] if known.all() else known

    def angles(self, spectra: Array) -> Array:
        """Return (spectra, references) in degrees, for spectra on the cube's used bands."""
        measured = spectra.take(self.compared, axis=1)
        if not np.isfinite(measured).all():
            measured = np.nan_to_num(measured.astype(float))
        measured = measured.astype(float, copy=False)
        values, (directions, known) = self.as_compared(measured), self._directions
        lengths = np.sqrt(values**2 @ known)
        if self.continuum:
            lengths *= measured.any(axis=1, keepdims=True)
        cosines = values @ directions / np.where(lengths > 0, lengths, np.inf)
        return np.degrees(np.arccos(cosines.clip(-1, 1)))

    def angle_limit(self, angles: Array, weights: Array) -> float:
        """Return the angle beyond which a match is poor, given a scene's best angles.

        A library from the same instrument fits to within the noise, so that a degree is a
        misfit. One from another sensor and year is degrees away from everything.
        """
        most = MOST_MASS_LIMIT if self.is_mass else MOST_LIMIT

        def beyond(share: float, among: Array) -> float:
            angle = np.quantile(angles, share, weights=weights * among, method="inverted_cdf")
            return float(np.clip(TOLERANCE * angle, LEAST_LIMIT, most))

        limit = beyond(WELL_MATCHED, weights > 0)
        # Natural materials vary, so the limit grows for as long as the angles within it come near.
        while limit < most and (wider := beyond(USUAL, angles <= limit)) > limit:
            limit = wider
        return limit

    def ranked(self, angles: Array, first: int | None = None) -> Match:
        """Rank the materials by one row of `angles`. `first` is a reference already chosen."""
        order = np.argsort(angles, kind="stable").tolist()
        first = order[0] if first is None else first
        by_name: dict[str, float] = {}
        for at in (first, *order):
            by_name.setdefault(self.names[at], float(angles[at]))
            if len(by_name) > RUNNERS_UP:
                break
        (name, angle), *others = by_name.items()
        return Match(name, angle, name, tuple(others), first)

    def match(self, spectra: Array, max_angle: float | None = None) -> list[Match]:
        """Name mean spectra, (spectra, used bands). By default their angles set the limit."""
        angles, present = self.angles(spectra), np.nan_to_num(spectra[:, self.compared]).any(axis=1)
        if max_angle is None and present.any():
            max_angle = self.angle_limit(angles.min(axis=1)[present], np.ones(present.sum()))
        empty = Match(UNKNOWN, np.nan, "", (), 0)
        matches = (
            self.ranked(row) if some else empty for row, some in zip(angles, present, strict=True)
        )
        return [m if m.angle <= (max_angle or 0) else m._replace(name=UNKNOWN) for m in matches]


def _span(axis: SpectralAxis | None) -> str:
    if axis is None:
        return ""
    return f" ({f'{axis.values.min():g} to {axis.values.max():g} {axis.unit}'.strip()})"
