"""What each part of a search costs, in nanoseconds. Only the ratios matter, and only to speed."""

from dataclasses import dataclass

from somrpm_cli.simd import LANES
from somrpm_cli.som.search.board import Effort
from somrpm_cli.som.search.tiles import PANEL, padded

MULTIPLY_ADD = 0.18 / LANES  # of one value, in a dense product
RULING_OUT = 2.0 / LANES  # of one neuron
PAIR_TEST = 10.0


@dataclass(frozen=True)
class Costs:
    """For one pixel. `share` is that of the neurons which their leads do not let it skip."""

    dense: bool
    bands: int
    entries: float  # non-zero values of a pixel
    neurons: int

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

    @property
    def doubt(self) -> float:
        """One more candidate to settle, with all that leads up to it."""
        return self.distance + self.fetch / 2 + 2 * PAIR_TEST

    def planning(self, head: int) -> float:
        """Fit and try a basis. This is for all pixels together."""
        return 5e5 + 2 * self.neurons * (self.bands + 1000) + (head + 4) * (2e4 + 90 * self.bands)

    def doubting(self, effort: Effort, pixels: float, detailed: bool) -> float:
        """All that follows the scores. A `detailed` search has its two distances in any case."""
        if detailed:
            return (effort.distances - 2) * self.whole_distance
        # Each pair's bound is worked out once in an epoch.
        partners = min(8 + 18 * effort.pair_tests, self.neurons / 3)
        bounds = min(effort.pair_tests, partners * self.neurons / pixels)
        return (
            effort.pair_tests * PAIR_TEST
            + bounds * 2 * self.whole_distance
            + effort.doubts * self.fetch
            + effort.distances * self.distance
        )

    def product(self, outputs: float) -> float:
        if self.dense:
            return 5 + self.bands * (0.35 + MULTIPLY_ADD * padded(round(outputs), PANEL))
        panels = padded(round(outputs), LANES) / LANES
        return 20 + 0.3 * self.entries + (0.36 * self.entries + 8) * panels

    def whole(self, share: float) -> float:
        scored = self.neurons * (share if self.dense else share**0.7)  # wider panels skip less
        return self.product(scored) + RULING_OUT * scored

    def screened(self, head: int, share: float) -> float:
        return (MULTIPLY_ADD * head + RULING_OUT) * share * padded(self.neurons, PANEL) + 0.3 * head
