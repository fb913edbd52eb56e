"""The torus in space on which the neurons end up."""

import numpy as np

from somrpm_cli.arrays import Array

RING_RADIUS = 1 / 3
TUBE_RADIUS = 1 / 6


def ring_points(places: Array) -> Array:
    """Return x, y and z, each within 1/2 of 0, for places (u, v)."""
    around, across = 2 * np.pi * places.T
    rho = RING_RADIUS - TUBE_RADIUS * np.cos(across)
    return np.stack([rho * np.cos(around), rho * np.sin(around), TUBE_RADIUS * np.sin(across)], 1)
