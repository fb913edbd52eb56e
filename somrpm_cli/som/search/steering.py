"""When to plan the search anew and to regroup the pixels, as the weights move on."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.board import Effort
from somrpm_cli.som.search.leads import Moves
from somrpm_cli.som.search.lineup import line_up
from somrpm_cli.som.search.planner import HEAD_SIZES, Job, Plan, Planner
from somrpm_cli.som.search.probe import NO_PRODUCT, Probe
from somrpm_cli.som.search.span import Orders
from somrpm_cli.som.search.strategy import Strategy
from somrpm_cli.threads import Errand

log = logging.getLogger(__name__)

LONGEST_PLAN = 12  # epochs
SETTLED = 4  # epochs; before that, most pixels change neuron in each one
HEAD_GROWTH = 2  # from one plan to the next, as a wider basis takes longer to fit and try
BACK_OFF = 3  # times as many epochs, before a screen that failed is tried again
PLANNING_SHARE = 0.3  # of the search's own cost, at most


class Steering:
    """It counts work and never reads a clock, so a job always takes the same course."""

    def __init__(self, planner: Planner, job: Job, neurons: int) -> None:
        self._planner, self._job, self._costs = planner, job, planner.costs(neurons, job)
        self._plan = Plan(Strategy(planner.storage, job.terms), 0.0)
        self._planning: Errand[Plan] | None = None
        self._lining_up: Errand[Array] | None = None  # for the next epoch's regrouping
        self._previous: Probe | None = None
        self._epoch = self._next_plan = self._projected_at = self._regroupings = 0
        self._next_regrouping = SETTLED
        self._wasted = 0.0  # for a pixel, on more doubts than the plan foresaw
        self._plan_cost = self._projecting = 0.0  # for a pixel, of another basis like this one
        self._share = job.share

    def orders_for(self, weights: Array) -> Orders:
        epoch, screen = self._epoch, self._plan.strategy.screen
        if epoch < SETTLED:
            self._planning = self._plan_if_due(epoch, weights)
        if self._planning is not None:
            self._adopt(self._planning.result())
        strategy, projection = self._plan.strategy, NO_PRODUCT
        regroup = epoch == self._next_regrouping
        if strategy.screen and (regroup or strategy.screen is not screen):
            projection, self._projected_at = strategy.projection(), epoch
        if regroup:  # ever more seldom, as the map settles
            self._regroupings += 1
            self._next_regrouping += self._regroupings * LONGEST_PLAN
        probe = strategy.probe(weights, self._lineup(weights, strategy.panel_width))
        moves = Moves.between(self._previous, probe)
        # Settled weights foretell the next epoch's, so its plan can be made while this one runs.
        self._planning = self._plan_if_due(epoch + 1, weights) if epoch + 1 >= SETTLED else None
        self._lining_up = None
        if epoch + 1 == self._next_regrouping:
            self._lining_up = Errand(partial(line_up, weights, strategy.panel_width)).send()
        self._previous, self._epoch = probe, epoch + 1
        slots = np.argsort(probe.neurons).astype(np.uint16) if regroup else None
        components = len(strategy.screen.basis) if strategy.screen else 0
        return Orders(probe, moves, slots, projection, components)

    def record(self, effort: Effort) -> None:
        """Take note of what a pixel took in the last epoch."""
        assert self._previous is not None
        self._share = effort.panels / len(self._previous.product.panels)
        unforeseen = max(effort.distances - self._plan.distances, 0)
        self._wasted += unforeseen * self._costs.doubt

    def _plan_if_due(self, epoch: int, weights: Array) -> Errand[Plan] | None:
        strategy, regroup = self._plan.strategy, epoch == self._next_regrouping
        # A basis is stale once it has wasted as much as a new one costs. A regrouping projects
        # the pixels in any case, so a plan that is the smaller part is worth making then.
        stale = self._wasted > self._projecting + self._plan_cost
        cheap = regroup and self._plan_cost < self._projecting
        if epoch < self._next_plan and not (strategy.screen and (stale or cheap)):
            return None
        length, age = _plan_length(epoch), epoch - self._projected_at
        aged = stale and epoch > SETTLED
        widest = HEAD_GROWTH * max(strategy.head, 8)
        if epoch > 1 and not strategy.screen:  # a narrow screen has failed; a wide one may not
            widest = HEAD_SIZES[-1]
        if epoch >= SETTLED and not strategy.screen:  # the next chance is a while off
            length = _plan_length((BACK_OFF - 1) * epoch)
        job = replace(
            self._job,
            passes=min(length, age) if aged else length,  # the next basis will age as fast
            share=self._share,
            ageing=self._wasted / age if aged else 0.0,
            largest_head=min(self._job.largest_head, widest),
            projected=None if regroup else strategy.screen,
            drifted=self._previous.weights if self._previous else None,
        )
        return Errand(lambda: self._planner.plan(weights, job)).send()

    def _adopt(self, plan: Plan) -> None:
        self._plan, self._wasted, epoch = plan, 0.0, self._epoch
        self._plan_cost = self._costs.planning(plan.strategy.head)
        self._projecting = self._costs.product(plan.strategy.head)
        self._next_plan = epoch + _plan_length(epoch)
        if epoch >= SETTLED and plan.strategy.screen is None:
            self._next_plan = BACK_OFF * epoch
        elif epoch >= SETTLED and plan.cost:  # with few pixels, only a stale basis is worth a plan
            wait = int(self._plan_cost / (PLANNING_SHARE * plan.cost))
            self._next_plan = max(self._next_plan, epoch + wait)
        log.debug("epoch %d: searching %s", epoch + 1, plan.strategy)

    def _lineup(self, weights: Array, width: int) -> Array:
        """Return the neurons in the order of the slots. A new one voids all leads."""
        if self._previous and self._previous.product.panels.shape[2] == width:
            return self._lining_up.result() if self._lining_up else self._previous.neurons
        return line_up(weights, width) if self._epoch >= SETTLED else np.arange(len(weights))


def _plan_length(epoch: int) -> int:
    """The weights move most at first, so plans start short and double."""
    return min(max(epoch, 1), LONGEST_PLAN)
