"""Which of a cube's bands are used, and why the others are not."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.config.schema import BandsConfig
from somrpm.cube import SpectralAxis
from somrpm.errors import ConfigError

MARKED_BAD = "marked bad in the file"
EXCLUDED = "excluded"
MISSING = "missing in most pixels"
CONSTANT = "constant"
NOISY = "noisy"

GAP_STEPS = 3.5  # a step this many times the usual one means that bands were cut out


@dataclass(frozen=True)
class BandChoice:
    reasons: tuple[str, ...]  # for each of the cube's bands: why it was dropped, or ""
    axis: SpectralAxis | None  # of all the cube's bands
    names: tuple[str, ...] | None

    @property
    def total(self) -> int:
        return len(self.reasons)

    @cached_property
    def used(self) -> Array:
        return np.flatnonzero([not reason for reason in self.reasons])

    @property
    def used_axis(self) -> SpectralAxis | None:
        return None if self.axis is None else self.axis.take(self.used)

    @property
    def positions(self) -> Array:
        """Return where the used bands lie: on the axis, or else by their numbers."""
        return self.used.astype(float) if self.axis is None else self.axis.values[self.used]

    @cached_property
    def runs(self) -> Array:
        """Return where each stretch of neighboring bands starts among the used, and the end."""
        gaps = np.diff(self.used) > 1
        if self.used_axis is not None and self.used_axis.unit != "m/z" and len(gaps):
            steps = np.abs(np.diff(self.used_axis.values))
            gaps |= steps > GAP_STEPS * np.median(steps)
        return np.array([0, *(np.flatnonzero(gaps) + 1), len(self.used)])

    def label(self, band: int) -> str:
        """Name a band (from 0) by its place on the axis, else its name, else its number."""
        if self.axis is not None:
            return f"{self.axis.values[band]:.10g} {self.axis.unit}".strip()
        return self.names[band] if self.names and self.names[band] else f"band {band + 1}"

    def dropping(self, bands: Iterable[int], reason: str) -> BandChoice:
        """Drop these bands too. A band keeps the first reason given."""
        reasons = list(self.reasons)
        for band in bands:
            reasons[band] = reasons[band] or reason
        return replace(self, reasons=tuple(reasons))

    def keeping(self, reason: str) -> BandChoice:
        """Take back the bands that were dropped for this reason."""
        return replace(self, reasons=tuple("" if why == reason else why for why in self.reasons))

    def summary(self) -> dict[str, Any]:
        return {"bands": self.total, "used_bands": len(self.used), "dropped_bands": self.dropped()}

    def dropped(self) -> dict[str, str]:
        """Return the band numbers, as text, for each reason."""
        reasons = np.array(self.reasons)
        kinds = filter(None, dict.fromkeys(self.reasons))
        return {kind: band_numbers(np.flatnonzero(reasons == kind)) for kind in kinds}


def band_numbers(bands: Array) -> str:
    """Write bands (from 0) as users do: 1, 104-108, 220."""
    runs = np.split(bands + 1, np.flatnonzero(np.diff(bands) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def excluded_bands(config: BandsConfig, total: int, axis: SpectralAxis | None) -> Array:
    excluded = np.zeros(total, bool)
    for item in config.exclude:
        for part in str(item).split(","):
            first, last = _band_range(part, total)
            excluded[first - 1 : last] = True
    if config.exclude_ranges:
        if axis is None:
            raise ConfigError(
                "bands.exclude_ranges needs a spectral axis, and the cube has none. "
                "Give input.wavelengths, or set bands.exclude_ranges=[] and use bands.exclude."
            )
        for low, high in map(sorted, config.exclude_ranges):
            if axis.unit == "nm" and high < 100 < axis.values.min():
                raise ConfigError(
                    f"bands.exclude_ranges counts wavelengths in nm, so [{low:g}, {high:g}] "
                    f"matches nothing. For micrometres, write [{low * 1000:g}, {high * 1000:g}]."
                )
            excluded |= (axis.values >= low) & (axis.values <= high)
    return np.flatnonzero(excluded)


def _band_range(text: str, total: int) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})(?:\s*[-:\N{EN DASH}]\s*(\d{1,9}))?\s*", text)
    if match is None:
        raise ConfigError(f"bands.exclude: {text!r} is not a band number or a range like 104-108.")
    first, last = sorted((int(match[1]), int(match[2] or match[1])))
    if first < 1 or last > total:
        raise ConfigError(
            f"bands.exclude names {text.strip()}, but the cube's bands count from 1 to {total}. "
            "For places on the spectral axis, use bands.exclude_ranges."
        )
    return first, last
