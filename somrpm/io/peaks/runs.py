"""Mass spectra of any lengths, laid end to end so that one call can work on many."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array

Spectrum = tuple[Array, Array]  # m/z and intensities


def bounds_of(lengths: Sequence[int] | Array) -> Array:
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def parts(bounds: Array) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(bounds.tolist()))


def largest(values: Array, bounds: Array) -> Array:
    """Return the largest of each part, or 0 for one that is empty."""
    filled, most = bounds[1:] > bounds[:-1], np.zeros(len(bounds) - 1, values.dtype)
    most[filled] = np.maximum.reduceat(values, bounds[:-1][filled])
    return most


class Run(NamedTuple):
    """Spectra with rising float64 m/z, and finite float32 intensities that may be overwritten."""

    mz: Array  # of every spectrum, or just once if they share it
    y: Array
    starts: Array  # of each spectrum in `mz`
    bounds: Array  # of the spectra in `y`, with the end of the last

    @staticmethod
    def of(mz: Array, y: Array, lengths: Sequence[int] | Array) -> Run:
        bounds = bounds_of(lengths)
        return Run(mz, y, bounds[:-1] * (len(mz) == len(y)), bounds)

    @staticmethod
    def joined(spectra: Sequence[Spectrum]) -> Run:
        masses, values = zip(*spectra, strict=True)
        shared = all(np.array_equal(mz, masses[0]) for mz in masses)
        mz = masses[0] if shared else np.concatenate(masses)
        return Run.of(mz, np.concatenate(values), list(map(len, values)))

    def spectrum(self, number: int) -> Spectrum:
        y = self.y[self.bounds[number] : self.bounds[number + 1]]
        return self.mz[self.starts[number] :][: len(y)], y

    def spectra(self) -> list[Spectrum]:
        return list(map(self.spectrum, range(len(self.starts))))
