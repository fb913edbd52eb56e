"""Foretell how often a screen will be left in doubt, by working out its bounds on a few pixels."""

from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.probe import Frame


class Doubts(NamedTuple):
    """For a pixel, on average."""

    pair_tests: float
    fetches: float
    distances: float


class Trial:
    """Tries any number of the leading rows of `basis`. Rounding is left out."""

    def __init__(self, pixels: Array, weights: Array, frame: Frame, basis: Array) -> None:
        (pixels, self._pixel_lengths), (points, self._lengths) = map(frame.place, (pixels, weights))
        self._pixel_heads, self._heads = pixels @ basis.T, points @ basis.T
        self._leaders = (self._lengths - 2 * self._pixel_heads @ self._heads.T).argmin(axis=1)
        distinct, self._leader_rows = np.unique(self._leaders, return_inverse=True)
        self._products = points[distinct] @ points.T

    def doubts(self, size: int, detailed: bool, most_tests: float) -> Doubts:
        """Past `most_tests` pair tests, the rest is not worth working out."""
        pixel_heads, heads = self._pixel_heads[:, :size], self._heads[:, :size]
        reach = 2 * np.sqrt(np.maximum(self._pixel_lengths - (pixel_heads**2).sum(axis=1), 0))
        tails = np.maximum(self._lengths - (heads**2).sum(axis=1), 0)
        scores = self._lengths - (2 * pixel_heads) @ heads.T
        error, count = np.outer(reach, np.sqrt(tails)), len(scores)
        limit = np.partition(scores + error, 1)[:, 1] if detailed else (scores + error).min(axis=1)
        listed = scores - error <= limit[:, None]
        each = np.count_nonzero(listed) / count
        if detailed or each > most_tests + 1:
            return Doubts(0, 0, each - 2) if detailed else Doubts(each, 0, 0)
        pixel, neuron = np.nonzero(listed)
        leader = self._leaders[pixel]
        shared = self._products[self._leader_rows[pixel], neuron]
        shared -= np.einsum("pk,pk->p", heads[leader], heads[neuron])
        apart = np.sqrt(np.maximum(tails[neuron] + tails[leader] - 2 * shared, 0))
        close = scores[pixel, neuron] - scores[pixel, leader] <= reach[pixel] * apart
        before, after = np.bincount(pixel), np.bincount(pixel[close])
        return Doubts(
            before[before > 1].sum() / count,
            (after > 1).sum() / count,
            after[after > 1].sum() / count,
        )
