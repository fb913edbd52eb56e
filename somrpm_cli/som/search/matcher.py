"""One search with fixed weights: each pixel's best and second-best neuron, and its distance."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.planner import Job, Planner
from somrpm_cli.som.search.rows import Rows
from somrpm_cli.som.search.scan import scan_once
from somrpm_cli.som.search.screen import Heads
from somrpm_cli.som.search.settle import Matches
from somrpm_cli.som.search.strategy import Strategy


class Matcher:
    """Thread-safe. `match` takes float32 pixels in the coordinates of the weights."""

    def __init__(self, weights: Array, strategy: Strategy) -> None:
        self._strategy = strategy
        self._probe = strategy.probe(weights, np.arange(len(weights)))
        self._projection = strategy.projection()

    @staticmethod
    def planned(weights: Array, planner: Planner, pixels: int) -> "Matcher":
        bands = weights.shape[1]
        job = Job(pixels, passes=1, terms=bands, largest_head=bands, detailed=True)
        return Matcher(weights, planner.plan(weights, job).strategy)

    def match(self, pixels: Array) -> Matches:
        return self.match_rows(self._strategy.storage.of(pixels))

    def match_rows(self, rows: Rows) -> Matches:
        head, matches = self._projection.outputs, Matches.empty(rows.pixels, detailed=True)
        heads = Heads.room(rows.pixels, head, np.empty)
        scan_once(rows, heads, self._projection, self._probe, matches)
        return matches
