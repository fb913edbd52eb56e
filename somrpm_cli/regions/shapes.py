"""Which pixels a shape holds. Pixel (r, c) is the point (r, c): whole numbers are centres."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array

SAME_PLACE = np.array([[1.0, 0, 0], [0, 1, 0]])


@dataclass(frozen=True)
class Polygon:
    """By the even-odd rule. A centre on a top or left edge is inside, so neighbours share none."""

    corners: Array  # (corners, 2): row and column

    def covers(self, rows: Array, cols: int) -> Array:
        """Return (len(rows), cols). Each edge flips all that lies to the right of it."""
        flips = np.zeros((len(rows), cols + 1), bool)
        following = np.roll(self.corners, -1, axis=0)
        for (row0, col0), (row1, col1) in zip(self.corners, following, strict=True):
            crossed = np.flatnonzero((row0 > rows) != (row1 > rows))
            crossings = col0 + (rows[crossed] - row0) * (col1 - col0) / (row1 - row0)
            flips[crossed, np.ceil(crossings).clip(0, cols).astype(int)] ^= True
        return np.logical_xor.accumulate(flips, axis=1)[:, :cols]


@dataclass(frozen=True)
class Circle:
    centre: Array
    radius: float
    frame: Array  # (2, 3): takes (row, column, 1) to the coordinates of the centre

    def covers(self, rows: Array, cols: int) -> Array:
        squares = [
            (by_row * rows[:, None] + by_col * np.arange(cols) + (origin - centre)) ** 2
            for (by_row, by_col, origin), centre in zip(self.frame, self.centre, strict=True)
        ]
        return squares[0] + squares[1] <= self.radius**2


def map_frame(transform: Sequence[float]) -> Array:
    """Return what takes (row, column, 1) to the x and y of that pixel's centre."""
    by_col, by_row, corner = np.reshape(transform, (2, 3)).T
    return np.stack([by_row, by_col, corner + (by_row + by_col) / 2], axis=1)


def shape_of(kind: str, numbers: Sequence[float], frame: Array = SAME_PLACE) -> Polygon | Circle:
    """Make a rect, circle or polygon from numbers in the coordinates that `frame` leads to."""
    if kind == "circle":
        return Circle(np.array(numbers[:2]), numbers[2], frame)
    points = np.reshape(numbers, (-1, 2))
    if kind == "rect":
        points = np.stack([points[[0, 0, 1, 1], 0], points[[0, 1, 1, 0], 1]], axis=1)
    if frame is SAME_PLACE:
        return Polygon(points)
    # Rounded, so that a corner typed at a pixel's centre lands on it.
    return Polygon(np.linalg.solve(frame[:, :2], (points - frame[:, 2]).T).T.round(6))
