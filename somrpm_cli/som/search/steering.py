"""When to plan the search anew and to regroup the pixels, as the weights move on."""

import logging
from dataclasses import replace

from somrpm_cli.arrays import Array
from somrpm_cli.simd import TILE
from somrpm_cli.som.search.leads import Moves
from somrpm_cli.som.search.probe import Probe
from somrpm_cli.som.search.span import Orders
from somrpm_cli.som.search.strategy import Job, Plan, Planner, Screen, Strategy

log = logging.getLogger(__name__)

LONGEST_PLAN = 12  # epochs
FIRST_REGROUPING = 4  # before that, most pixels change neuron in each epoch
GROWTH = 3  # of the head from one plan to the next, and of the wait after a screen has failed


class Steering:
    """It counts work and never reads a clock, so a job always takes the same course."""

    def __init__(self, planner: Planner, job: Job, pixels: int) -> None:
        """`job` is one thread's share of the `pixels`."""
        self._planner, self._job, self._pixels = planner, job, pixels
        self._plan = Plan(Strategy(planner.storage, job.terms), 0.0)
        self._previous: Probe | None = None
        self._epoch = self._next_plan = self._projected_at = self._regroupings = 0
        self._next_regrouping = FIRST_REGROUPING
        self._wasted = 0.0  # for a pixel, on more doubts than the plan foresaw

    def orders_for(self, weights: Array) -> Orders:
        regroup, costs = self._epoch == self._next_regrouping, self._planner.costs(weights)
        if regroup:  # ever more seldom, as the map settles
            self._regroupings += 1
            self._next_regrouping += self._regroupings * LONGEST_PLAN
        strategy, projection = self._plan.strategy, None
        # A basis is stale once it has wasted as much as a new one costs.
        stale = self._wasted > costs.product(strategy.head) + costs.planning / self._job.pixels
        if self._epoch >= self._next_plan or (strategy.screen and (stale or regroup)):
            projected = None if regroup else strategy.screen
            strategy = self._replan(weights, projected, stale)
            if strategy.screen is not projected:
                projection, self._projected_at = strategy.projection(), self._epoch
        probe = strategy.probe(weights)
        moves = Moves.between(None if regroup else self._previous, probe)
        self._previous, self._epoch = probe, self._epoch + 1
        return Orders(probe, moves, regroup, projection)

    def _replan(self, weights: Array, projected: Screen | None, stale: bool) -> Strategy:
        # The weights move most at first, so plans start short and double.
        length, age = min(max(self._epoch, 1), LONGEST_PLAN), self._epoch - self._projected_at
        aged = stale and self._epoch > FIRST_REGROUPING
        job = replace(
            self._job,
            passes=min(length, age) if aged else length,  # the next basis will age as fast
            ageing=self._wasted / age if aged else 0.0,
            largest_head=min(self._job.largest_head, GROWTH * max(self._plan.strategy.head, 8)),
            projected=projected,
            drifted=self._previous.weights if self._previous else None,
        )
        self._plan, self._wasted = self._planner.plan(weights, job), 0.0
        failed = self._plan.strategy.screen is None and self._epoch >= FIRST_REGROUPING
        self._next_plan = GROWTH * self._epoch if failed else self._epoch + length
        log.debug("epoch %d: searching %s", self._epoch + 1, self._plan.strategy)
        return self._plan.strategy

    def record(self, panels: int, distances: int) -> None:
        """Take note of how many panels and float64 distances the last epoch took."""
        assert self._previous is not None
        share = panels * TILE / self._pixels / len(self._previous.product.panels)
        self._job = replace(self._job, share=min(share, 1.0))
        unforeseen = max(distances / self._pixels - self._plan.distances, 0)
        self._wasted += unforeseen * self._planner.costs(self._previous.weights).doubt
