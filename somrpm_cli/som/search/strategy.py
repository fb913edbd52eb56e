"""Choose how to search, from a cost estimate on a few pixels. The choice changes only the time."""

from dataclasses import dataclass

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.simd import LANES, TILE
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.probe import Frame, Probe, Product, head_probe, whole_probe
from somrpm_cli.som.search.rows import Storage, choose_storage
from somrpm_cli.som.search.screen import leading_directions
from somrpm_cli.som.search.tiles import PANEL, padded

HEAD_SIZES = (4, 8, 12, 16, 24, 32, 48, 64, 96)
TRIAL_PIXELS = 192


@dataclass(frozen=True)
class Strategy:
    """Multiply stored pixels whole, or screen them in the rows of `basis`."""

    storage: Storage
    terms: int  # the most values that any pixel stores
    frame: Frame | None = None
    basis: Array | None = None

    @property
    def head(self) -> int:
        return 0 if self.basis is None else len(self.basis)

    def __str__(self) -> str:
        rows = "dense spectra" if self.storage is DenseRows else "sparse spectra"
        return f"{rows}, screened in {self.head} components" if self.head else rows

    def probe(self, weights: Array) -> Probe:
        if self.frame is None or self.basis is None:
            frame = Frame.around(weights, centred=self.storage is DenseRows)
            return whole_probe(weights, frame, self.terms, self.storage.panels)
        return head_probe(weights, self.frame, self.terms, self.basis)

    def projection(self) -> Product:
        assert self.frame is not None and self.basis is not None
        panels = self.storage.panels(self.basis, 1.0, self.frame.scale)
        return Product.of(self.frame, panels, np.zeros(self.head))


@dataclass(frozen=True)
class Job:
    """What a strategy is wanted for."""

    pixels: int
    passes: int  # over which the projection pays off
    terms: int
    largest_head: int
    detailed: bool = False


class Costs:
    """Processor cycles for one pixel, fitted to `benchmarks/strategies.py`."""

    def __init__(self, storage: Storage, bands: int, entries: float, neurons: int) -> None:
        self._dense, self._bands, self._entries = storage is DenseRows, bands, entries
        self._neurons = neurons
        self.look = 60 + 0.35 * bands
        self.fetch = 300 + (0.5 * bands if self._dense else 3 * entries + 0.1 * bands)
        self.pair = 45

    def multiply(self, outputs: int) -> float:
        if self._dense:
            return self._bands * (0.8 + 0.55 * padded(outputs, PANEL) / LANES)
        return (2.6 * self._entries + 30) * padded(outputs, TILE) / TILE

    def whole(self) -> float:
        return self.multiply(self._neurons) + 4 * self._neurons / LANES

    def heads(self, head: int) -> float:
        return (0.55 * head + 4) * padded(self._neurons, PANEL) / LANES + 0.4 * head

    def planning(self) -> float:
        """Return the cycles that one choice of strategy takes in all."""
        return 3e6 + 60 * self._neurons * (self._bands + 500)


class Planner:
    """Plans the search for pixels like `sample`. Tests and benchmarks force the rest."""

    def __init__(self, sample: Array, storage: Storage | None = None, head: int | None = None):
        self.storage = storage or choose_storage(sample)
        self._forced_head = head
        self._trial = sample[:: max(1, len(sample) // TRIAL_PIXELS)].astype(np.float64)
        self._entries = np.count_nonzero(self._trial) / len(self._trial)

    def costs(self, weights: Array) -> Costs:
        return Costs(self.storage, weights.shape[1], self._entries, len(weights))

    def plan(
        self, weights: Array, job: Job, drifted: Array | None = None
    ) -> tuple[Strategy, float]:
        """Return the cheapest strategy, and the float64 distances that it should take a pixel.

        A basis will serve for weights that have moved on. `drifted`, the weights of the epoch
        before, show how well it does that.
        """
        whole, costs = Strategy(self.storage, job.terms), self.costs(weights)
        best, least, expected = whole, costs.whole(), 0.0
        sizes = [size for size in HEAD_SIZES if size <= min(*weights.shape, job.largest_head)]
        sizes = [size for size in sizes if self._least_cost(costs, size, job) < least]
        if self._forced_head is not None:
            sizes, least = (
                [min(self._forced_head, job.largest_head, *weights.shape)]
                * bool(self._forced_head),
                np.inf,
            )
        elif least * job.pixels * job.passes < 2 * costs.planning():
            sizes = []
        if not sizes:
            return whole, 0.0
        frame = Frame.around(weights, centred=self.storage is DenseRows)
        basis = leading_directions(frame.place(weights)[0], min(sizes[-1] + 4, *weights.shape))
        trial = _Trial(
            frame.place(self._trial), frame.place(weights if drifted is None else drifted), basis
        )
        for size in sizes:
            cost = self._least_cost(costs, size, job)
            if cost >= least:
                break
            pairs, fetches, looks = trial.doubts(size, job.detailed)
            cost += pairs * costs.pair + fetches * costs.fetch + looks * costs.look
            if cost < least:
                best = Strategy(self.storage, job.terms, frame, basis[:size])
                least, expected = cost, looks
        return best, expected

    @staticmethod
    def _least_cost(costs: Costs, head: int, job: Job) -> float:
        return costs.heads(head) + costs.multiply(head) / job.passes


class _Trial:
    """The screen's bounds in plain float64, on a few pixels, for any number of leading rows."""

    def __init__(self, pixels: tuple[Array, Array], neurons: tuple[Array, Array], basis: Array):
        (pixel_points, self._pixel_lengths), (self._points, self._lengths) = pixels, neurons
        self._pixel_heads, self._heads = pixel_points @ basis.T, self._points @ basis.T
        self._leaders = (self._lengths - 2 * self._pixel_heads @ self._heads.T).argmin(axis=1)
        self._products = self._points[self._leaders] @ self._points.T

    def doubts(self, size: int, detailed: bool) -> tuple[float, float, float]:
        """Return the pair tests, spectra read and float64 distances that a pixel would take."""
        pixel_heads, heads = self._pixel_heads[:, :size], self._heads[:, :size]
        unexplained = self._pixel_lengths - (pixel_heads**2).sum(axis=1)
        reach = np.sqrt(np.maximum(unexplained, 0))[:, None]
        tails = np.maximum(self._lengths - (heads**2).sum(axis=1), 0)
        scores = self._lengths - 2 * pixel_heads @ heads.T
        error = 2 * reach * np.sqrt(tails)
        limit = np.partition(scores + error, int(detailed), axis=1)[:, int(detailed), None]
        listed = scores - error <= limit
        if detailed:
            return 0.0, 0.0, listed.sum(axis=1).mean() - 2
        leaders = self._leaders
        apart = tails + tails[leaders, None] - 2 * (self._products - heads[leaders] @ heads.T)
        gaps = scores - scores[np.arange(len(scores)), leaders, None]
        before = listed.sum(axis=1)
        after = (listed & (gaps <= 2 * reach * np.sqrt(np.maximum(apart, 0)))).sum(axis=1)
        return (before * (before > 1)).mean(), (after > 1).mean(), (after * (after > 1)).mean()
