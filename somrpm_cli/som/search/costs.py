"""What each part of a search costs, in nanoseconds. Only the ratios matter, and only to speed."""

from dataclasses import dataclass
from functools import cached_property

from somrpm_cli.simd import LANES
from somrpm_cli.som.search.board import Effort
from somrpm_cli.som.search.tiles import PANEL, padded

MULTIPLY_ADD = 0.18 / LANES  # of one value, in a dense product
RULING_OUT = 2.0 / LANES  # of one neuron
PAIR_TEST = 10.0
OWN_CACHE_VALUES, SHARED_CACHE_VALUES = 1 << 17, 1 << 21  # float64 weights; stored pixels


@dataclass(frozen=True)
class Costs:
    """For one pixel. `share` is that of the neurons which their leads do not let it skip."""

    dense: bool
    bands: int
    entries: float  # non-zero values of a pixel
    neurons: int
    pixels: float  # for each thread

    @property
    def streaming(self) -> float:
        """Wait for a stored pixel in a pass over all of them, unless they stay in the cache."""
        values = self.bands if self.dense else self.entries
        return values * (0.2 if self.dense else 0.3) * (values * self.pixels > SHARED_CACHE_VALUES)

    @property
    def fetch(self) -> float:
        """Bring a spectrum from memory for its float64 distances."""
        return 30 + (0.25 * self.bands if self.dense else 0.2 * self.entries)

    @property
    def whole_distance(self) -> float:
        return 12 + 0.08 * self.bands

    @property
    def distance(self) -> float:
        return self.whole_distance if self.dense else 12 + 0.45 * self.entries

    @cached_property
    def doubt(self) -> float:
        """One more candidate to settle, with all that leads up to it."""
        return self.distance + self.fetch / 2 + 2 * PAIR_TEST

    @property
    def pair_bound(self) -> float:
        """Two distances, and the wait for the weights of a map that outgrows a core's cache."""
        missed = max(1 - OWN_CACHE_VALUES / (self.neurons * self.bands), 0)
        return 2 * self.whole_distance + missed * (60 + 0.3 * self.bands)

    def probing(self, head: int) -> float:
        """What a screen adds to an epoch's probe."""
        return (1e4 + self.neurons * (100 + 0.03 * head * self.bands)) / self.pixels

    def planning(self, head: int) -> float:
        """Fit and try a basis."""
        fitting = (head + 4) * (2e4 + 60 * self.bands)
        return (5e5 + 2 * self.neurons * (self.bands + 1000) + fitting) / self.pixels

    def doubting(self, effort: Effort, detailed: bool) -> float:
        """All that follows the scores. A `detailed` search has its two distances in any case."""
        if detailed:
            return (effort.distances - 2) * self.whole_distance
        # Each pair's bound is worked out once in an epoch.
        partners = min(8 + 18 * effort.pair_tests, self.neurons / 3)
        bounds = min(effort.pair_tests, partners * self.neurons / self.pixels)
        return (
            effort.pair_tests * PAIR_TEST
            + bounds * self.pair_bound
            + effort.doubts * self.fetch
            + effort.distances * self.distance
        )

    def product(self, outputs: float) -> float:
        if self.dense:
            products = self.bands * (0.15 + MULTIPLY_ADD * padded(round(outputs), PANEL))
            return 5 + self.streaming + products
        panels = padded(round(outputs), LANES) / LANES
        return 20 + self.streaming + (0.36 * self.entries + 8) * panels

    def whole(self, share: float) -> float:
        scored = self.neurons * (share if self.dense else share**0.7)  # wider panels skip less
        return self.product(scored) + RULING_OUT * scored

    def screened(self, head: int, share: float) -> float:
        return (MULTIPLY_ADD * head + RULING_OUT) * share * padded(self.neurons, PANEL) + 0.3 * head
