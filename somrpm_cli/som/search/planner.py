"""Choose how to search, from a cost estimate on a few pixels. The choice changes only the time."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.costs import Costs
from somrpm_cli.som.search.dense import DenseRows
from somrpm_cli.som.search.probe import Frame, narrowed
from somrpm_cli.som.search.rows import Storage, choose_storage
from somrpm_cli.som.search.screen import leading_directions
from somrpm_cli.som.search.strategy import Screen, Strategy
from somrpm_cli.som.search.trial import Trial

HEAD_SIZES = (4, 8, 12, 16, 24, 32, 48, 64, 96)
TRIAL_PIXELS = 256
FITTED_NEURONS = 300  # of a larger map; neighbours on the grid span much the same
SPARE_COST = 1.25  # what a projection may cost with spare components, which later plans can use
HOPE = 0.85  # a screen is not worth trying unless it costs this share at best
LEAST_TRIED = 16  # components: a plan that can afford fewer would seldom find enough
HOPELESS = 3  # times the best cost so far, on the first tile of a trial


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
        few = sample[np.random.default_rng(0).permutation(len(sample))[:TRIAL_PIXELS]]
        self._rows, self._entries = self.storage.of(few), np.count_nonzero(few) / len(few)

    def costs(self, neurons: int, job: Job) -> Costs:
        dense = self.storage is DenseRows
        return Costs(dense, self._rows.bands, self._entries, neurons, job.pixels)

    def plan(self, weights: Array, job: Job) -> Plan:
        costs, largest = self.costs(len(weights), job), min(*weights.shape, job.largest_head)
        best = Plan(Strategy(self.storage, job.terms), costs.whole(job.share))
        if self._forced_head is not None:
            head = min(self._forced_head, largest)
            screen = self._fit(weights, head) if head else None
            return Plan(replace(best.strategy, screen=screen, head=head), 0.0, math.inf)
        if job.projected is not None:
            best = self._better(best, job.projected, weights, job)
        hopeful = [
            size for size in HEAD_SIZES if size <= largest and _worth_trying(costs, size, job, best)
        ]
        if not hopeful:
            return best
        screen = self._fit(weights, hopeful[-1])
        best = self._better(best, screen, weights if job.drifted is None else job.drifted, job)
        if best.strategy.screen is not screen:
            return best
        head = best.strategy.head
        affordable = SPARE_COST * costs.product(head) * (job.passes > 2)
        kept = max([head, *(size for size in hopeful if costs.product(size) <= affordable)])
        screen = screen._replace(basis=screen.basis[:kept])
        return best._replace(strategy=replace(best.strategy, screen=screen))

    def _fit(self, weights: Array, size: int) -> Screen:
        frame = Frame.around(weights, centred=self.storage is DenseRows)
        fitted = np.random.default_rng(0).permutation(len(weights))[: max(FITTED_NEURONS, 8 * size)]
        points = frame.place(weights, fitted)[0]
        return Screen(frame, leading_directions(points, min(size + 4, *points.shape))[:size])

    def _better(self, best: Plan, screen: Screen, weights: Array, job: Job) -> Plan:
        """Return the cheapest plan with this screen, or `best` if that is cheaper."""
        costs, new = self.costs(len(weights), job), screen is not job.projected
        widest = Strategy(self.storage, job.terms, screen, len(screen.basis))
        probe = widest.probe(weights, np.arange(len(weights)))
        trial = Trial(self._rows, widest.projection(), job.detailed)
        doubting = 0.0  # it only grows as the head shrinks
        for size in reversed([size for size in HEAD_SIZES if size <= widest.head]):
            least = _least_cost(costs, size, job, new)
            if least + doubting >= best.cost:
                continue
            tried = narrowed(probe, widest.head_terms, size)
            glimpse = trial.effort(tried, brief=True)
            if costs.doubting(glimpse, job.detailed) > HOPELESS * best.cost:
                break
            effort = trial.effort(tried)
            doubting = costs.doubting(effort, job.detailed)
            if least + doubting < best.cost:
                best = Plan(replace(widest, head=size), least + doubting, effort.distances)
            elif best.strategy.screen is screen:
                break
        return best


def _worth_trying(costs: Costs, head: int, job: Job, best: Plan) -> bool:
    planning = costs.planning(max(head, LEAST_TRIED)) / job.passes
    return _least_cost(costs, head, job, new=True) + planning < HOPE * best.cost


def _least_cost(costs: Costs, head: int, job: Job, new: bool) -> float:
    each_pass = costs.screened(head, job.share) + costs.probing(head) + job.ageing
    return each_pass + new * costs.product(head) / job.passes
