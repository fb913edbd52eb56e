"""Regions of a scene: the pixels inside a shape, and all pixels that are like those.

Pixel (r, c) is the point (r, c), so whole numbers are the pixels' centers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from somrpm._typing import Allocate, Array
from somrpm.analysis.region_growing import material, neighborhoods
from somrpm.errors import ConfigError
from somrpm.model import Model
from somrpm.rpm.layout import ring_points
from somrpm.scene_map import MARKED, NO_NEURON, strips

SAME_PLACE = np.array([[1.0, 0, 0], [0, 1, 0]])


@dataclass(frozen=True)
class Polygon:
    """By the even-odd rule. A center on a top or left edge is inside, so neighbors share none."""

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
    center: Array
    radius: float
    frame: Array  # (2, 3): takes (row, column, 1) to the coordinates of the center

    def covers(self, rows: Array, cols: int) -> Array:
        squares = [
            (by_row * rows[:, None] + by_col * np.arange(cols) + (origin - center)) ** 2
            for (by_row, by_col, origin), center in zip(self.frame, self.center, strict=True)
        ]
        return squares[0] + squares[1] <= self.radius**2


def map_frame(transform: Sequence[float]) -> Array:
    """Return what takes (row, column, 1) to the x and y of that pixel's center."""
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
    # Rounded, so that a corner typed at a pixel's center lands on it.
    return Polygon(np.linalg.solve(frame[:, :2], (points - frame[:, 2]).T).T.round(6))


def most_used(counts: Array, share: float) -> Array:
    """Return neurons, most used first, until they cover that share. Ties go to the lower index."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    covered_before = np.cumsum(counts[order]) - counts[order]
    return order[covered_before / counts.sum() < share]


def within(neurons: Array, points: Array, distance: float) -> Array:
    """Return, in order, these neurons and all whose points lie within `distance` of theirs."""
    near = np.isin(np.arange(len(points)), neurons)
    if distance > 0:
        for point in points[neurons]:
            near |= ((points - point) ** 2).sum(axis=1) <= distance**2
    return np.flatnonzero(near)


@dataclass(frozen=True)
class Rule:
    """How drawn pixels become a region."""

    neurons: Sequence[int]  # taken whole, beside what is drawn
    mode: str
    top_p: float
    distance: float
    invert: bool


def select_region(
    model: Model, bmu: Array, drawn: Array, rule: Rule, allocate: Allocate
) -> tuple[Array, dict[str, Any]]:
    """Return the region's mask, and its counts of pixels and its neurons as plain data."""
    count = model.som.grid.neurons
    counts = np.zeros(count, np.int64)
    for where in strips(bmu.shape):
        counts += np.bincount(bmu[where][drawn[where]], minlength=count)[:count]
    if not counts.any() and not rule.neurons:
        raise ConfigError(
            "all that is drawn lies on invalid pixels (no-data or masked), which are clear in "
            "similarity.png, or on novel ones, which are striped. Draw on its coloured part."
        )
    whole = np.array(rule.neurons, int)
    if rule.mode == "similar":
        seeds = np.concatenate([whole, most_used(counts, rule.top_p)])
        whole = within(seeds, ring_points(model.layouts[0].places), rule.distance)
    elif rule.mode == "material":
        whole = np.union1d(whole, material(neighborhoods(model), counts))
    is_whole = np.isin(np.arange(NO_NEURON + 1), whole)
    mask, valid_pixels, selected = allocate(bmu.shape, bool), 0, 0
    for where in strips(bmu.shape):
        valid, chosen = bmu[where] < MARKED, is_whole.take(bmu[where])
        if rule.mode == "selection":
            chosen |= drawn[where]
        mask[where] = (chosen != rule.invert) & valid
        valid_pixels += int(np.count_nonzero(valid))
        selected += int(np.count_nonzero(mask[where]))
    touched = np.flatnonzero(counts) if rule.mode == "selection" else whole
    pixels = {"total": bmu.size, "valid": valid_pixels, "drawn": counts.sum(), "selected": selected}
    settings = {name: getattr(rule, name) for name in ("mode", "top_p", "distance", "invert")}
    return mask, settings | {"pixels": pixels, "neurons": np.union1d(whole, touched)}
