"""Which of a cube's bands are used, and why the others are not."""

from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.cube import SpectralAxis


@dataclass(frozen=True)
class BandChoice:
    reasons: tuple[str, ...]  # for each of the cube's bands: why it was dropped, or ""
    axis: SpectralAxis | None  # of all the cube's bands
    names: tuple[str, ...] | None

    @property
    def total(self) -> int:
        return len(self.reasons)

    @property
    def used(self) -> Array:
        return np.flatnonzero([not reason for reason in self.reasons])

    @property
    def used_axis(self) -> SpectralAxis | None:
        return None if self.axis is None else self.axis.take(self.used)

    def label(self, band: int) -> str:
        """Name a band (from 0) by its place on the axis, else its name, else its number."""
        if self.axis is not None:
            return f"{self.axis.values[band]:.10g} {self.axis.unit}".strip()
        return self.names[band] if self.names and self.names[band] else f"band {band + 1}"
