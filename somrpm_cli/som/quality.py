"""Quantization and topographic error."""

import math
from dataclasses import dataclass, field

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.search.matcher import Matcher
from somrpm_cli.som.search.rows import choose_storage
from somrpm_cli.som.search.settle import Matches
from somrpm_cli.som.search.strategy import Strategy
from somrpm_cli.threads import Errand

CURVE_PIXELS = 512
LARGEST_BATCH, BATCH_VALUES = 4, 1 << 18  # epochs, and their weights
NOVEL_SHARE = 0.001


@dataclass
class Fit:
    """How well some pixels fit the map. Blocks add up, in order, to the whole."""

    pixels: int = 0
    distance_sum: float = 0.0
    folds: int = 0  # pixels whose two best neurons are not neighbours

    @staticmethod
    def of(matches: Matches, grid: Grid) -> "Fit":
        beside = grid.are_neighbours(matches.best.astype(np.int32), matches.second.astype(np.int32))
        return Fit(len(beside), float(matches.distance.sum()), int(np.count_nonzero(~beside)))

    def add(self, other: "Fit") -> None:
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
    """A fixed few pixels, on which the errors are followed from epoch to epoch."""

    def __init__(self, sample: Array, grid: Grid, seed: int) -> None:
        storage = choose_storage(sample)
        self._grid, self._rows = grid, storage.of(curve_pixels(sample, seed))
        self._strategy = Strategy(storage, self._rows.longest)

    def measure(self, weights: Array) -> Errand[Fit]:
        return Errand(
            lambda: Fit.of(Matcher(weights, self._strategy).match_rows(self._rows), self._grid)
        )


class Curves:
    """QE and TE after each epoch. They are measured beside later epochs, which need neither."""

    def __init__(self, sample: CurveSample, earlier: Array) -> None:
        """Go on from the `errors` of some earlier epochs."""
        self._sample, self._earlier = sample, earlier
        self._fits: list[Errand[Fit]] = []

    def follow(self, weights: Array) -> None:
        self._fits.append(self._sample.measure(weights))
        # Each epoch drives Python out of the caches, so several in a row are far quicker.
        batch = min(max(BATCH_VALUES // math.prod(weights.shape), 1), LARGEST_BATCH)
        if len(self._fits) % batch == 0:
            for fit in self._fits[-2 * batch : -batch]:
                fit.result()  # until then it holds on to its weights
            for fit in self._fits[-batch:]:
                fit.send()

    def errors(self, epochs: int) -> Array:
        """Return (epochs, 2), for as many of the first epochs."""
        fits = [fit.result() for fit in self._fits[: epochs - len(self._earlier)]]
        rows = [(fit.quantization_error, fit.topographic_error) for fit in fits]
        return np.vstack([self._earlier, np.reshape(rows, (-1, 2))])


@dataclass
class Farthest:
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
