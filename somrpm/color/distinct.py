"""Colors for classes: near the picture's, but any two clearly apart."""

import numpy as np

from somrpm._typing import Array
from somrpm.color.space import to_lab

CLEAR_DELTA_E = 25.0
LEVELS = np.arange(0, 256, 15, dtype=np.uint8)  # of each channel, for the colors that must move


def distinct_colors(wanted: Array) -> Array:
    """Take and return (n, 3) uint8 sRGB. A color moves only if it lies too near an earlier one."""
    spare = np.stack(np.meshgrid(LEVELS, LEVELS, LEVELS), axis=-1).reshape(-1, 3)
    rgb = np.concatenate([wanted, spare])
    lab, gap = to_lab(rgb), CLEAR_DELTA_E
    while len(chosen := _placed(lab, len(wanted), gap)) < len(wanted):
        gap *= 0.95
    return rgb[chosen]


def _placed(lab: Array, count: int, gap: float) -> list[int]:
    """Give each of the first colors the nearest one that is still free, while there is any."""
    chosen: list[int] = []
    free = np.arange(len(lab))
    while len(chosen) < count and len(free):
        chosen.append(free[((lab[free] - lab[len(chosen)]) ** 2).sum(axis=1).argmin()])
        free = free[((lab[free] - lab[chosen[-1]]) ** 2).sum(axis=1) >= gap**2]
    return chosen
