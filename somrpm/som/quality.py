"""Quantization and topographic error."""

import math
from dataclasses import dataclass, field

import numpy as np

from somrpm._runtime.threads import for_each
from somrpm._typing import Array
from somrpm.som.grid import Grid
from somrpm.som.search.candidates import Bmus
from somrpm.som.search.codebook import NO_PRODUCT
from somrpm.som.search.groups import FEW_BANDS, Neurons
from somrpm.som.search.kernel import Searched, search_once
from somrpm.som.search.leaves import find_in_leaves
from somrpm.som.search.planner import Strategy
from somrpm.som.search.storage import choose_storage

CURVE_PIXELS = 512
MOST_WAITING, WAITING_VALUES = 20, 1 << 21  # epochs that wait to be measured, and their weights
NOVEL_SHARE = 0.001


@dataclass
class Quality:
    """How well some pixels fit the map. Blocks add up, in order, to the whole."""

    pixels: int = 0
    distance_sum: float = 0.0
    folds: int = 0  # pixels whose two best neurons are not neighbors

    @staticmethod
    def of(bmus: Bmus, grid: Grid) -> Quality:
        beside = grid.are_neighbors(bmus.bmu, bmus.second)
        return Quality(len(beside), float(bmus.distance.sum()), int(np.count_nonzero(~beside)))

    def add(self, other: Quality) -> None:
        self.pixels += other.pixels
        self.distance_sum += other.distance_sum
        self.folds += other.folds

    @property
    def quantization_error(self) -> float:
        return self.distance_sum / self.pixels if self.pixels else math.nan

    @property
    def topographic_error(self) -> float:
        return self.folds / self.pixels if self.pixels else math.nan


def curve_pixels(sample: Array, seed: int) -> Array:
    return sample[np.random.default_rng(seed).permutation(len(sample))[:CURVE_PIXELS]]


class CurveSample:
    """A few fixed pixels, on which the errors are followed from epoch to epoch."""

    def __init__(self, sample: Array, grid: Grid, seed: int) -> None:
        self._grid, self._drawn = grid, curve_pixels(sample, seed)
        storage = choose_storage(sample)
        rows = storage.of(self._drawn)
        self._strategy = Strategy(storage, rows.longest)
        self._pixels = Searched.of(rows, NO_PRODUCT)

    def measure(self, weights: Array) -> Quality:
        if weights.shape[1] <= FEW_BANDS:
            return Quality.of(find_in_leaves(Neurons.of(weights), self._drawn), self._grid)
        bmus = Bmus.empty(len(self._drawn), detailed=True)
        search_once(self._pixels, self._strategy.codebook(weights), bmus)
        return Quality.of(bmus, self._grid)


class Curves:
    """QE and TE after each epoch. Several epochs are measured at a time, on all threads."""

    def __init__(self, sample: CurveSample, earlier: Array) -> None:
        """Go on from the `errors` of some earlier epochs."""
        self._sample, self._earlier = sample, earlier
        self._epochs: list[Quality | Array] = []  # the weights, until they have been measured

    def follow(self, weights: Array) -> None:
        self._epochs.append(weights)
        batch = min(max(WAITING_VALUES // math.prod(weights.shape), 2), MOST_WAITING)
        if (count := len(self._epochs)) % batch == 0:
            for_each(self._measured, range(count - batch, count))

    def _measured(self, epoch: int) -> Quality:
        if not isinstance(found := self._epochs[epoch], Quality):
            found = self._epochs[epoch] = self._sample.measure(found)
        return found

    def errors(self, epochs: int) -> Array:
        """Return (epochs, 2), for so many of the first epochs. A signal handler may call this."""
        found = map(self._measured, range(epochs - len(self._earlier)))
        rows = [(each.quantization_error, each.topographic_error) for each in found]
        return np.vstack([self._earlier, np.reshape(rows, (-1, 2))])


@dataclass
class LargestDistances:
    """Keeps just enough of the largest distances to tell their 99.9th percentile."""

    most_pixels: int
    _kept: Array = field(default_factory=lambda: np.empty(0))
    _floor: float = -1.0

    def add(self, distances: Array) -> None:
        keep = int(self.most_pixels * NOVEL_SHARE) + 1
        self._kept = np.concatenate([self._kept, distances[distances > self._floor]])
        if len(self._kept) > 2 * keep:
            self._kept = np.partition(self._kept, -keep)[-keep:]
            self._floor = self._kept[0]

    def novel_distance(self, pixels: int) -> float:
        return float(np.sort(self._kept)[-1 - int(pixels * NOVEL_SHARE)])
