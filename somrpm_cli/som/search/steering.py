"""When to plan the search anew and to regroup the pixels, as the weights move on."""

import logging
import math

from somrpm_cli.arrays import Array
from somrpm_cli.simd import TILE
from somrpm_cli.som.search.leads import Moves
from somrpm_cli.som.search.probe import Probe
from somrpm_cli.som.search.span import Orders
from somrpm_cli.som.search.strategy import Job, Planner, Screen, Strategy

log = logging.getLogger(__name__)

LONGEST_PLAN = 12  # epochs
FIRST_REGROUPING = 4  # before that, most pixels change neuron in each epoch


class Steering:
    def __init__(self, planner: Planner, pixels: int, terms: int, largest_head: int) -> None:
        self._planner, self._pixels = planner, pixels
        self._terms, self._largest_head = terms, largest_head
        self._strategy = Strategy(planner.storage, terms)
        self._previous: Probe | None = None
        self._epoch = self._next_plan = 0
        self._expected_distances = self._spare_distances = 0.0
        self._share, self._lifetime = 1.0, 1.0
        self._projected_at = self._regroupings = 0
        self._next_regrouping = FIRST_REGROUPING

    def orders_for(self, weights: Array) -> Orders:
        regroup, projection = self._epoch == self._next_regrouping, None
        if regroup:  # ever more seldom, as the map settles
            self._regroupings += 1
            self._next_regrouping += self._regroupings * LONGEST_PLAN
        if regroup or self._spare_distances < 0 or self._epoch >= self._next_plan:
            projected = None if regroup else self._strategy.screen
            self._plan(weights, projected)
            if self._strategy.screen is not projected:
                projection, self._projected_at = self._strategy.projection(), self._epoch
        probe = self._strategy.probe(weights)
        moves = Moves.between(None if regroup else self._previous, probe)
        self._previous, self._epoch = probe, self._epoch + 1
        return Orders(probe, moves, regroup, projection)

    def _plan(self, weights: Array, projected: Screen | None) -> None:
        # The weights move most at first, so plans start short and double.
        length = min(max(self._epoch, 1), LONGEST_PLAN)
        if self._spare_distances < 0:
            # The next basis will age as fast, and waste as much again as it costs.
            self._lifetime = max((self._epoch - self._projected_at) / 2, 1)
        elif projected is not None or self._epoch <= FIRST_REGROUPING:
            self._lifetime = LONGEST_PLAN
        passes = min(length, self._lifetime)
        drifted = self._previous.weights if self._previous else None
        job = Job(
            self._pixels,
            passes,
            self._terms,
            self._largest_head,
            False,
            self._share,
            projected,
            drifted,
        )
        self._strategy, _, distances = self._planner.plan(weights, job)
        self._next_plan, self._expected_distances = self._epoch + length, distances * self._pixels
        # Plan again early, once an ageing basis has wasted as much as a new one costs.
        costs = self._planner.costs(weights)
        renewal = costs.planning + self._pixels * costs.product(self._strategy.head)
        per_distance = costs.distance + costs.fetch / 2
        self._spare_distances = renewal / per_distance if self._strategy.screen else math.inf
        log.debug("epoch %d: searching %s", self._epoch + 1, self._strategy)

    def record(self, panels: int, distances: int) -> None:
        """Take note of how many panels and float64 distances the last epoch took."""
        assert self._previous is not None
        self._share = min(1.0, panels * TILE / self._pixels / len(self._previous.product.panels))
        self._spare_distances -= max(distances - self._expected_distances, 0)
