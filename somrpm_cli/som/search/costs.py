"""What each part of a search costs, in nanoseconds. Only the ratios matter, and only to speed."""

from dataclasses import dataclass

from somrpm_cli.simd import LANES
from somrpm_cli.som.search.tiles import PANEL, padded

MULTIPLY_ADD = 0.18 / LANES  # of one value, in a dense product
RULING_OUT = 2.0 / LANES  # of one neuron
PAIR_TEST = 12.0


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
        return 40 + (0.25 * self.bands if self.dense else self.entries + 0.03 * self.bands)

    @property
    def distance(self) -> float:
        return 12 + 0.08 * self.bands

    @property
    def doubt(self) -> float:
        """One more float64 distance, with all that leads up to it."""
        return self.distance + self.fetch / 2 + 2 * PAIR_TEST

    @property
    def planning(self) -> float:
        """Fit and try a basis. This is for all pixels together, and no other thread helps."""
        return 2e6 + 10 * self.neurons * (self.bands + 700) + 3000 * self.bands

    def product(self, outputs: float) -> float:
        if self.dense:
            return 5 + self.bands * (0.35 + MULTIPLY_ADD * padded(round(outputs), PANEL))
        return 20 + (0.42 * self.entries + 8) * padded(round(outputs), LANES) / LANES

    def whole(self, share: float) -> float:
        scored = self.neurons * (share if self.dense else share**0.7)  # wider panels skip less
        return self.product(scored) + RULING_OUT * scored

    def screened(self, head: int, share: float) -> float:
        return (MULTIPLY_ADD * head + RULING_OUT) * share * padded(self.neurons, PANEL) + 0.3 * head
