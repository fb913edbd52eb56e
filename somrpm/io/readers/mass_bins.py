"""A common axis for mass spectra that each have their own.

A fixed grid would cut some peaks in two and turn their jitter into contrast. So intensity is
summed in cells a fifth of a bin wide, and each bin is centered on the strongest cell still free.
"""

import math
from collections.abc import Iterable

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import InputConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import ConfigError, InputError

MASS_BIN_SETTINGS = ("mass_bin_width", "mass_bin_unit", "mass_bins")
REACH = 2  # cells on either side of a bin's center
CELLS_A_BIN = 2 * REACH + 1
MOST_CELLS = 50_000_000
CANDIDATES = 4  # bins formed for each one kept, as a broad peak may outweigh a taller one


def _cell_width(config: InputConfig) -> float:
    width = config.mass_bin_width
    return (math.log1p(width * 1e-6) if config.mass_bin_unit == "ppm" else width) / CELLS_A_BIN


def _cell_totals(peaks: Iterable[tuple[Array, Array]], config: InputConfig) -> tuple[int, Array]:
    """Return the number of the first cell, and the intensity in it and in each that follows."""
    first, totals = 0, np.zeros(0)
    for mz, intensity in peaks:
        real = (intensity > 0) & (intensity < np.inf) & (mz > 0) & (mz < np.inf)
        if not real.all():
            mz, intensity = mz[real], intensity[real]
        if not len(mz):
            continue
        scaled = np.log(mz, dtype=float) if config.mass_bin_unit == "ppm" else mz.astype(float)
        cells = np.rint(scaled / _cell_width(config))
        low, high = int(cells.min()), int(cells.max())
        first = first if len(totals) else low
        before, after = max(0, first - low), max(0, high + 1 - first - len(totals))
        if before + len(totals) + after > MOST_CELLS:
            raise ConfigError(
                f"bins of {config.mass_bin_width:g} {config.mass_bin_unit} cut the range of masses "
                f"into more than {MOST_CELLS // CELLS_A_BIN:,}. Raise input.mass_bin_width."
            )
        if before or after:
            first, totals = first - before, np.pad(totals, (before, after))
        np.add.at(totals, (cells - first).astype(np.intp), intensity.astype(float))
    return first, totals


def choose_bins(peaks: Iterable[tuple[Array, Array]], config: InputConfig) -> SpectralAxis:
    """Pick the strongest bins from runs of (m/z, intensity), and list them by mass."""
    first, totals = _cell_totals(peaks, config)
    if not totals.any():
        raise InputError(
            "no spectrum has a peak above zero, so no pixel is valid. Check the export."
        )
    first, totals = first - REACH, np.pad(totals, REACH)
    occupied, taken = np.flatnonzero(totals), np.zeros(len(totals), bool)
    strongest = occupied[np.argsort(-totals[occupied], kind="stable")]
    spans: list[tuple[int, int]] = []
    for center in strongest[: CANDIDATES * CELLS_A_BIN * config.mass_bins].tolist():
        if not taken[center]:
            start, stop = center, center + 1
            while start > center - REACH and not taken[start - 1]:
                start -= 1
            while stop <= center + REACH and not taken[stop]:
                stop += 1
            taken[start:stop] = True
            spans.append((start, stop))
    spans.sort(key=lambda span: -totals[span[0] : span[1]].sum())
    edges = (np.array(sorted(spans[: config.mass_bins])) + (first - 0.5)) * _cell_width(config)
    low, high = (np.exp(edges) if config.mass_bin_unit == "ppm" else edges).T
    return SpectralAxis((low + high) / 2, "m/z", high - low)


class Binning:
    """Sums peaks into the bins of an axis. Where two bins overlap, the border lies halfway."""

    def __init__(self, values: Array, widths: Array) -> None:
        order = np.argsort(values, kind="stable")
        centers = values[order].astype(float)
        reach = widths[order] / 2 + centers * 1e-12  # rounding must open no gap between bins
        low, high = centers - reach, centers + reach
        halfway = np.clip((high[:-1] + low[1:]) / 2, centers[:-1], centers[1:])
        low[1:], high[:-1] = np.maximum(low[1:], halfway), np.minimum(high[:-1], halfway)
        self.edges = np.column_stack([low, high]).ravel()
        # Between two edges lies a bin or a gap, in turn. Gaps go to a spare last column.
        self._columns = np.full(len(self.edges) + 1, len(values))
        self._columns[1::2] = order

    def holds(self, mz: Array) -> Array:
        return np.searchsorted(self.edges, mz, side="right") % 2 == 1

    def bins_of(self, mz: Array) -> Array:
        """Return each mass's bin, or the number of bins if it is in none."""
        return self._columns[np.searchsorted(self.edges, mz, side="right")]

    def sums(self, mz: Array, intensity: Array, lengths: Array) -> Array:
        """Return (spectra, bins) from the joined peaks of spectra of these lengths."""
        width = len(self.edges) // 2 + 1
        places = self.bins_of(mz)
        places += np.repeat(np.arange(len(lengths)) * width, lengths)
        return np.bincount(places, intensity, len(lengths) * width).reshape(-1, width)[:, :-1]


def stated_widths(values: Array, config: InputConfig) -> Array:
    ppm = config.mass_bin_unit == "ppm"
    return config.mass_bin_width * (values * 1e-6 if ppm else np.ones(len(values)))


def asks_for_bins(config: InputConfig) -> list[str]:
    """Return the settings of fixed bins that were changed."""
    return [key for key in MASS_BIN_SETTINGS if getattr(config, key) != getattr(InputConfig(), key)]
