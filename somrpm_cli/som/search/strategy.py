"""Choose how to search, from a cost estimate on a few pixels. The choice changes only the time."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.costs import PAIR_TEST, Costs
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.probe import Frame, Probe, Product, head_probe, whole_probe
from somrpm_cli.som.search.rows import Storage, choose_storage
from somrpm_cli.som.search.screen import leading_directions
from somrpm_cli.som.search.trial import Trial

HEAD_SIZES = (4, 8, 12, 16, 24, 32, 48, 64, 96)
TRIAL_PIXELS = 160
SPARE_COST = 1.25  # what a projection may cost with spare components, which later plans can use


class Screen(NamedTuple):
    frame: Frame
    basis: Array  # orthonormal rows, strongest first


@dataclass(frozen=True)
class Strategy:
    """Multiply stored pixels whole, or only their first `head` components in a screen."""

    storage: Storage
    terms: int  # the most values that any pixel stores
    screen: Screen | None = None
    head: int = 0

    def __str__(self) -> str:
        rows = "dense spectra" if self.storage is DenseRows else "sparse spectra"
        return f"{rows}, screened in {self.head} components" if self.screen else rows

    def probe(self, weights: Array) -> Probe:
        if self.screen is None:
            frame = Frame.around(weights, centred=self.storage is DenseRows)
            return whole_probe(weights, frame, self.terms, self.storage.panels)
        return head_probe(weights, self.screen.frame, self.terms, self.screen.basis[: self.head])

    def projection(self) -> Product | None:
        if self.screen is None:
            return None
        frame, basis = self.screen
        return Product.of(frame, self.storage.panels(basis, 1.0, frame.scale), np.zeros(len(basis)))


@dataclass(frozen=True)
class Job:
    """What a strategy is wanted for."""

    pixels: float  # for each thread
    passes: int  # over which a projection pays off
    terms: int
    largest_head: int
    detailed: bool = False
    share: float = 1.0  # of the neurons, that a pixel is scored against
    ageing: float = 0.0  # what a pixel will waste in a pass, as a basis falls behind the weights
    projected: Screen | None = None  # the screen whose heads are at hand
    drifted: Array | None = None  # the epoch before's weights: they show how a new basis will age


class Plan(NamedTuple):
    strategy: Strategy
    cost: float  # for a pixel in a pass
    distances: float = 0.0  # likewise


class Planner:
    """Plans the search for pixels like `sample`. Tests and benchmarks force the rest."""

    def __init__(self, sample: Array, storage: Storage | None = None, head: int | None = None):
        self.storage = storage or choose_storage(sample)
        self._forced_head = head
        self._pixels = sample[:: max(1, len(sample) // TRIAL_PIXELS)].astype(np.float64)
        self._entries = np.count_nonzero(self._pixels) / len(self._pixels)

    def costs(self, weights: Array) -> Costs:
        return Costs(self.storage is DenseRows, weights.shape[1], self._entries, len(weights))

    def plan(self, weights: Array, job: Job) -> Plan:
        costs, largest = self.costs(weights), min(*weights.shape, job.largest_head)
        best = Plan(Strategy(self.storage, job.terms), costs.whole(job.share))
        if self._forced_head is not None:
            head = min(self._forced_head, largest)
            screen = self._fit(weights, head) if head else None
            return Plan(replace(best.strategy, screen=screen, head=head), 0.0, math.inf)
        if job.projected is not None:
            best = self._better(best, job.projected, weights, job, new=False)
        planning = costs.planning / (job.pixels * job.passes)
        hopeful = [
            size
            for size in HEAD_SIZES
            if size <= largest
            and self._least_cost(costs, size, job, new=True) + planning < best.cost
        ]
        if not hopeful:
            return best
        screen = self._fit(weights, min(hopeful[-1] + 4, *weights.shape))
        best = self._better(
            best, screen, weights if job.drifted is None else job.drifted, job, new=True
        )
        if best.strategy.screen is not screen:
            return best
        head = best.strategy.head
        affordable = SPARE_COST * costs.product(head) * (job.passes > 2)
        kept = max([head, *(size for size in hopeful if costs.product(size) <= affordable)])
        return best._replace(
            strategy=replace(best.strategy, screen=screen._replace(basis=screen.basis[:kept]))
        )

    def _fit(self, weights: Array, size: int) -> Screen:
        frame = Frame.around(weights, centred=self.storage is DenseRows)
        return Screen(frame, leading_directions(frame.place(weights)[0], size))

    def _better(self, best: Plan, screen: Screen, weights: Array, job: Job, new: bool) -> Plan:
        """Return the cheapest plan with this screen, or `best` if that is cheaper."""
        costs, trial = (
            self.costs(weights),
            Trial(self._pixels[:: 1 + len(weights) // 1024], weights, *screen),
        )
        for size in HEAD_SIZES:
            cost = self._least_cost(costs, size, job, new)
            if size > min(len(screen.basis), job.largest_head) or cost >= best.cost:
                break
            pair_tests, fetches, distances = trial.doubts(
                size, job.detailed, (best.cost - cost) / PAIR_TEST
            )
            cost += pair_tests * PAIR_TEST + fetches * costs.fetch + distances * costs.distance
            if cost < best.cost:
                best = Plan(Strategy(self.storage, job.terms, screen, size), cost, distances)
        return best

    @staticmethod
    def _least_cost(costs: Costs, head: int, job: Job, new: bool) -> float:
        return costs.screened(head, job.share) + job.ageing + new * costs.product(head) / job.passes
