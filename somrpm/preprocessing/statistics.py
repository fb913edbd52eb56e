"""Statistics that are gathered block by block, and come out the same on any number of threads."""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import bare_kernel
from somrpm._typing import Array

SAMPLE_VALUES = 4_400_000
SAMPLE_PIXELS = (256, 65_536)


@dataclass(frozen=True)
class Moments:
    """Of each band. Add blocks in their order."""

    count: int
    mean: Array
    squares: Array  # about the mean
    low: Array
    high: Array

    @staticmethod
    def of(values: Array) -> Moments:
        count, bands = values.shape
        sums, squares = np.zeros((2, bands))
        low, high = value_range(values)
        if not count:
            return Moments(0, sums, squares, low, high)
        first = values[0].astype(np.float64)
        _add_moments(values, first, sums, squares)
        with np.errstate(over="ignore", invalid="ignore"):  # a spike may overflow
            return Moments(count, first + sums / count, squares - sums**2 / count, low, high)

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        with np.errstate(over="ignore", invalid="ignore"):
            step = other.mean - self.mean
            return Moments(
                count,
                self.mean + step * (other.count / count),
                self.squares + other.squares + step**2 * (self.count * other.count / count),
                np.minimum(self.low, other.low),
                np.maximum(self.high, other.high),
            )

    @property
    def variance(self) -> Array:
        return np.where(self.high > self.low, np.maximum(self.squares, 0) / max(self.count, 1), 0)


@bare_kernel
def _add_moments(values: Array, first: Array, sums: Array, squares: Array) -> None:
    for pixel in range(len(values)):
        for k in range(len(first)):
            shifted = values[pixel, k] - first[k]
            sums[k] += shifted
            squares[k] += shifted * shifted


def value_range(values: Array) -> tuple[Array, Array]:
    low, high = (np.full(values.shape[1], end, values.dtype) for end in (np.inf, -np.inf))
    if len(values):
        _widen_range(values, low, high)
    return low, high


@bare_kernel
def _widen_range(values: Array, low: Array, high: Array) -> None:
    for pixel in range(len(values)):
        for k in range(len(low)):
            low[k] = min(low[k], values[pixel, k])
            high[k] = max(high[k], values[pixel, k])


def group_sums(values: Array, groups: Array, count: int) -> Array:
    """Return (count, bands): the float64 sum of the pixels of each group."""
    sums = np.zeros((count, values.shape[1]))
    _add_to_groups(values, groups.astype(np.int64), sums)
    return sums


def sums_of_present(values: Array, groups: Array) -> tuple[Array, Array]:
    """Return the groups that occur, and their sums: a block may have far fewer than there are."""
    occurs = np.bincount(groups) > 0
    present = np.flatnonzero(occurs)
    return present, group_sums(values, np.cumsum(occurs)[groups] - 1, len(present))


@bare_kernel
def _add_to_groups(values: Array, groups: Array, sums: Array) -> None:
    for pixel in range(len(values)):
        spectrum, target = values[pixel], sums[groups[pixel]]
        for k in range(len(target)):
            target[k] += spectrum[k]


def thinned(pixels: Array, most: int) -> Array:
    """Return at most that many, evenly spread."""
    return pixels[:: max(1, math.ceil(len(pixels) / most))]


def compressed(points: Array, radius: float) -> Array:
    """Return the points with their lengths beyond `radius` shortened logarithmically."""
    far = np.maximum(np.linalg.norm(points, axis=1, keepdims=True) / radius, 1)
    return points * ((1 + np.log(far)) / far)


def chance_variance(pixels: int, bands: int) -> float:
    """Return the largest variance that unit noise shows in a sample (Marchenko and Pastur)."""
    return (1 + np.sqrt(bands / pixels)) ** 2


def sample_size(bands: int) -> int:
    return min(max(SAMPLE_VALUES // bands, SAMPLE_PIXELS[0]), SAMPLE_PIXELS[1])


@dataclass
class ReservoirKeys:
    """Gives each pixel a seeded random key. Only keys below `limit` can still enter the sample."""

    seed: int
    limit: float = 1.0

    def draw(self, block: int, pixels: int) -> tuple[Array, Array]:
        """Return the pixels of a block that may enter the sample, and their keys."""
        keys = np.random.default_rng([self.seed, block]).random(pixels)
        drawn = np.flatnonzero(keys < self.limit)
        return drawn, keys[drawn]


class Reservoir:
    """A reservoir sample: the pixels with the lowest keys, in their own order.

    Blocks may be drawn from in parallel, since an outdated limit only lets in pixels that go again.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.reservoir_keys = ReservoirKeys(seed)
        self._size = size
        self._parts: list[tuple[Array, ...]] = []
        self._held = 0

    def add(self, keys: Array, *columns: Array) -> None:
        self._parts.append((keys, *columns))
        self._held += len(keys)
        if self._held > 2 * self._size:
            self._trim()

    def columns(self) -> list[Array]:
        self._trim()
        return [np.concatenate(column) for column in zip(*self._parts, strict=True)][1:]

    def _trim(self) -> None:
        if self._held > self._size:
            keys = np.concatenate([part[0] for part in self._parts])
            self.reservoir_keys.limit = limit = np.partition(keys, self._size)[self._size]
            for index, part in enumerate(self._parts):
                self._parts[index] = tuple(column[part[0] < limit] for column in part)
            self._held = self._size


class Extremes:
    """The rows with the highest scores, highest first. Of equal ones, the earlier stay."""

    def __init__(self, size: int) -> None:
        self._size, self.scores, self.rows = size, np.empty(0), np.empty((0, 0))

    def add(self, scores: Array, rows: Array) -> None:
        least = self.scores[-1] if len(self.scores) == self._size else -np.inf
        if len(scores) > self._size:
            least = max(least, np.partition(scores, -self._size)[-self._size])
        scores, rows = scores[scores >= least], rows[scores >= least]
        if len(self.scores):
            scores, rows = np.append(self.scores, scores), np.concatenate([self.rows, rows])
        order = np.argsort(-scores, kind="stable")[: self._size]
        self.scores, self.rows = scores[order], rows[order]


SCORED_PAIRS = 20_000


def unit_ranks(values: Array, drawn: Array | slice = slice(None)) -> Array:
    """Return the ranks of `values[drawn]` with mean 0 and length 1, or zeros if all tie.

    Ties share their mean rank. Only `values` are sorted, which is quicker where draws repeat.
    """
    group = np.unique(values, return_inverse=True)[1][drawn]
    counts = np.bincount(group)
    ranks = (np.cumsum(counts) - (counts + len(group)) / 2)[group]
    return ranks / (np.sqrt(np.sum(ranks**2)) or 1)


def rank_correlation(first: Array, second: Array) -> float | None:
    """Return Spearman's correlation from two results of `unit_ranks`; None if either is constant.

    scipy.stats would take longer to import than the scores take to compute.
    """
    if not (first.any() and second.any()):
        return None
    return float(np.clip(np.sum(first * second), -1, 1))


def telling_columns(centered: Array, count: int) -> list[int]:
    """Pick up to `count` columns, each for the most variance that the earlier ones leave.

    The plain top of the variances would be neighboring bands that all show the same.
    """
    left, negligible, chosen = centered, 1e-12 * (centered**2).sum(), []
    for _ in range(count):
        variances = (left**2).sum(0)
        best = int(variances.argmax())
        if variances[best] <= negligible:
            break
        chosen.append(best)
        left = left - np.outer(left[:, best], left[:, best] @ left / variances[best])
    return chosen
