"""Statistics that are gathered block by block, and come out the same on any number of threads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from somrpm._runtime.jit import bare_kernel
from somrpm._runtime.threads import even_parts, map_in_order
from somrpm._typing import Array

CHUNK_VALUES = 1 << 18  # what is made of them stays in the processor's cache
FOLDED_VALUES = 2048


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

    @staticmethod
    def range_of(values: Array) -> Moments:
        """Find only the count and the range, which takes a quarter of the time."""
        unknown = np.full(values.shape[1], np.nan)
        return Moments(len(values), unknown, unknown, *value_range(values))

    def of_bands(self, chosen: Array) -> Moments:
        parts = self.mean, self.squares, self.low, self.high
        return Moments(self.count, *(part[chosen] for part in parts))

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
    """Return each band's lowest and highest value. NumPy is quick only along long rows."""
    count, bands = values.shape
    fold = max(FOLDED_VALUES // max(bands, 1), 1)
    whole = count - count % fold
    folded, rest = values[:whole].reshape(whole // fold, fold * bands), values[whole:]
    low, high = (
        end.reduce(np.vstack([end.reduce(folded, initial=start).reshape(fold, bands), rest]))
        for end, start in ((np.fmin, np.inf), (np.fmax, -np.inf))
    )
    return low, high


def chunks(sample: Array) -> list[slice]:
    """Split a sample's rows into parts that depend on its shape alone."""
    return even_parts(len(sample), max(CHUNK_VALUES // sample.shape[1], 256)) or [slice(0)]


def by_chunks[R](function: Callable[..., R], *samples: Array) -> Iterator[R]:
    """Yield the results for each chunk of these samples, in order, from the pool's threads."""
    return map_in_order(lambda rows: function(*(s[rows] for s in samples)), chunks(samples[0]))


def transformed(function: Callable[[Array], Array], sample: Array) -> Array:
    """Apply, chunk by chunk, a function that keeps the shape and type of its rows."""
    result = np.empty_like(sample)
    list(by_chunks(lambda out, rows: np.copyto(out, function(rows)), result, sample))
    return result


def are_whole(sample: Array) -> bool:
    return all(np.array_equal(sample[rows], np.rint(sample[rows])) for rows in chunks(sample))


def group_sums(values: Array, groups: Array, count: int, dtype: DTypeLike = float) -> Array:
    """Return (count, bands): the sum of the pixels of each group."""
    sums = np.zeros((count, values.shape[1]), dtype)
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


def lengths(points: Array) -> Array:
    return np.sqrt(np.einsum("pk,pk->p", points, points, dtype=np.float64))


def chance_variance(pixels: int, bands: int) -> float:
    """Return the largest variance that unit noise shows in a sample (Marchenko and Pastur)."""
    return (1 + np.sqrt(bands / pixels)) ** 2


def informative_columns(centered: Array, count: int) -> list[int]:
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
