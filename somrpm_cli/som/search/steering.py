"""When to plan the search anew, as the weights drift away from the basis fitted to them."""

import logging

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.strategy import Job, Planner, Strategy

log = logging.getLogger(__name__)

LONGEST_PLAN = 12  # epochs


class Steering:
    def __init__(self, planner: Planner, pixels: int, terms: int, largest_head: int) -> None:
        self._planner, self._pixels = planner, pixels
        self._terms, self._largest_head = terms, largest_head
        self._strategy = Strategy(planner.storage, terms)
        self._previous: Array | None = None
        self._epoch = self._next_plan = 0
        self._expected_looks = self._spare_looks = 0.0

    def strategy_for(self, weights: Array) -> Strategy:
        if self._epoch >= self._next_plan or (self._strategy.head and self._spare_looks < 0):
            # The weights move most at first, so plans start short and double.
            passes = min(max(self._epoch, 1), LONGEST_PLAN)
            job = Job(self._pixels, passes, self._terms, self._largest_head)
            self._strategy, looks = self._planner.plan(weights, job, self._previous)
            self._next_plan, self._expected_looks = self._epoch + passes, looks * self._pixels
            # Renew early once a stale basis has wasted as much as a new one costs.
            costs = self._planner.costs(weights)
            renewal = costs.planning() + self._pixels * costs.multiply(self._strategy.head)
            self._spare_looks = renewal / (costs.look + costs.fetch / 2)
            log.debug("epoch %d: searching %s", self._epoch + 1, self._strategy)
        self._previous = weights
        self._epoch += 1
        return self._strategy

    def record(self, looks: int) -> None:
        """Take note of how many float64 distances the last epoch took."""
        self._spare_looks -= max(looks - self._expected_looks, 0)
