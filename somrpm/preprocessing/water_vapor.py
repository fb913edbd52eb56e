"""Find the bands that the atmosphere's water vapor has spoiled."""

import numpy as np

from somrpm._typing import Array
from somrpm.cube import SpectralAxis

# In nm: where air passes almost no light, and how far the correction for it stays unreliable.
WATER_CORES = ((1360, 1400), (1830, 1910))
WATER_WINDOWS = ((1330, 1480), (1780, 1990), (2440, 2700))
CLEAR_WINDOWS = ((1230, 1300), (1550, 1720))
OPAQUE = 0.15  # of the level in the clear windows
NOISIER = 5  # times their relative noise


def water_vapor_bands(axis: SpectralAxis | None, means: Array, noises: Array, told: bool) -> Array:
    """Return which bands lie in water vapor, if we are `told` or see that the light crossed air.

    It has if the core of a window was left out, or is dark or noisy. In a laboratory it is neither.
    """
    places = None if axis is None else axis.nanometers
    if places is None:
        return np.zeros(len(means), bool)

    def within(*ranges: tuple[int, int]) -> Array:
        return np.any([(low <= places) & (places <= high) for low, high in ranges], axis=0)

    clear, through_air = within(*CLEAR_WINDOWS) & (means > 0), told
    for low, high in WATER_CORES if clear.any() else ():
        core = within((low, high))
        if not core.any():
            through_air |= places.min() < low and high < places.max()
            continue
        level, noise = np.median(means[core]), np.median(noises[core])
        usual = np.median(noises[clear] / means[clear])
        through_air |= level < OPAQUE * means[clear].min() or noise > NOISIER * usual * level
    inside = within(*WATER_WINDOWS)
    return inside & (through_air and not inside.all())
