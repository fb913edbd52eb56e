"""One search with fixed weights: each pixel's best and second-best neuron, and its distance."""

from collections.abc import Callable

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.search.planner import Job, Planner
from somrpm_cli.som.search.rows import Rows
from somrpm_cli.som.search.scan import single_scan
from somrpm_cli.som.search.screen import NO_HEADS, Heads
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
        return self.search(self._strategy.storage.of(pixels))()

    def search(self, rows: Rows) -> Callable[[], Matches]:
        """Do Python's part. Return what runs the kernel."""
        head, matches = self._projection.outputs, Matches.empty(rows.pixels, detailed=True)
        heads = Heads.room(rows.pixels, head, np.empty) if head else NO_HEADS
        scan = single_scan(rows, heads, self._projection, self._probe, matches)

        def run() -> Matches:
            scan()
            return matches

        return run
