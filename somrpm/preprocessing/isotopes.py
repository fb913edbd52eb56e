"""Which peaks of a mass spectrum are isotopes of one ion.

A peak follows another only if its place, its height and its image all say so. In a crowded
spectrum, or one of whole masses, some peak lies one mass unit above nearly every other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somrpm._typing import Array

CARBON_STEP = 1.00335  # from carbon-12 to carbon-13
# The second peak over the first, for each dalton: in a lipid, and in pure carbon.
USUAL_RISE, HIGHEST_RISE = 6e-4, 9e-4
UNRESOLVED = 0.25  # from this width on, a peak's place says no more than its whole mass
# An element's lightest common isotope, and the mass and relative height of the others.
ELEMENTS = {
    23.985: ((24.986, 0.127), (25.983, 0.139)),  # Mg
    27.977: ((28.976, 0.051), (29.974, 0.034)),  # Si
    31.972: ((33.968, 0.045),),  # S
    34.969: ((36.966, 0.320),),  # Cl
    38.964: ((40.962, 0.072),),  # K
    57.935: ((59.931, 0.385),),  # Ni
    62.930: ((64.928, 0.446),),  # Cu
    63.929: ((65.926, 0.564), (67.925, 0.375)),  # Zn
    68.926: ((70.925, 0.664),),  # Ga
    78.918: ((80.916, 0.973),),  # Br
    106.905: ((108.905, 0.929),),  # Ag
}


class Isotopes(NamedTuple):
    first: Array  # for each peak, the index of its group's first peak; its own if it has no other
    place: Array  # how many neutrons it has more than that peak: 0 for M, 1 for M+1


def isotope_groups(
    mz: Array, widths: Array, heights: Array, correlation: Array | None = None
) -> Isotopes:
    """Group the peaks of singly charged ions, which may come in any order.

    `widths` are full widths at half height, in m/z, and `heights` are mean intensities.
    `correlation` is (peaks, peaks), over pixels, and may hold NaN. Without it, peaks that are
    as wide as whole masses are never grouped.
    """
    peaks = _Peaks(mz, widths, heights, correlation)
    first, place = np.arange(len(mz)), np.zeros(len(mz), int)
    for peak in peaks.order:
        if first[peak] == peak and heights[peak] > 0:
            for isotope in list(peaks.of_element(peak)) or peaks.of_molecule(peak):
                peaks.taken[isotope] = True
                first[isotope], place[isotope] = peak, round(mz[isotope] - mz[peak])
    return Isotopes(first, place)


class _Peaks:
    def __init__(self, mz: Array, widths: Array, heights: Array, correlation: Array | None) -> None:
        self.mz, self.widths, self.heights, self.correlation = mz, widths, heights, correlation
        self.order = np.argsort(mz, kind="stable")
        self.ascending = mz[self.order]
        self.taken = np.zeros(len(mz), bool)

    def of_element(self, peak: int) -> Iterator[int]:
        mz, height = self.mz[peak], self.heights[peak]
        for lightest, others in ELEMENTS.items():
            if abs(mz - lightest) <= max(self._tolerance(peak), 0.005):
                for mass, ratio in others:
                    expected = ratio * height
                    found = self._find(peak, mz + mass - lightest, 0.75 * expected, 1.3 * expected)
                    if found is not None:
                        yield found

    def of_molecule(self, peak: int) -> Iterator[int]:
        """Yield the isotopes that follow this peak.

        The count of heavy atoms is close to Poisson's, so peak n is rise / n of the last.
        """
        mz, last, place = self.mz[peak], peak, 1
        while True:
            scale = self.heights[last] * mz / place
            # From M+2 on, oxygen and sulfur add to carbon's share.
            highest = (1.25 if place == 1 else 2) * HIGHEST_RISE * scale
            found = self._find(peak, mz + place * CARBON_STEP, USUAL_RISE * scale / 4, highest)
            if found is None:
                return
            yield found
            last, place = found, place + 1

    def _tolerance(self, peak: int) -> float:
        return float(np.clip(0.4 * self.widths[peak], 4e-6 * self.mz[peak], 0.4))

    def _find(self, peak: int, mz: float, lowest: float, highest: float) -> int | None:
        """Return the nearest free peak to `mz` whose height and image suit an isotope of `peak`."""
        reach = self._tolerance(peak)
        near = self.order[slice(*np.searchsorted(self.ascending, [mz - reach, mz + reach]))]
        for other in near[np.argsort(np.abs(self.mz[near] - mz), kind="stable")]:
            suits = lowest <= self.heights[other] <= highest and not self.taken[other]
            if suits and self._same_image(peak, other):
                return int(other)
        return None

    def _same_image(self, peak: int, other: int) -> bool:
        """Tell whether two peaks have the same image.

        Noise lowers all of a weak peak's correlations, so compare with its highest.
        """
        resolved = self.widths[peak] < UNRESOLVED
        if self.correlation is None:
            return bool(resolved)
        row = np.nan_to_num(self.correlation[other])
        row[other] = 0
        # The peak's own isotopes may agree with it better than the first peak does.
        least, slack = (0.1, 1.5) if resolved else (0.6, 1.1)
        return bool(row[peak] >= least and 1 - row[peak] <= slack * (1 - row.max()) + 0.02)
