"""One search with fixed weights: each pixel's best and second-best neuron, and its distance."""

from somrpm_cli.arrays import Array
from somrpm_cli.simd import TILE
from somrpm_cli.som.search.probe import tail_margin
from somrpm_cli.som.search.rows import Rows
from somrpm_cli.som.search.scan import Matches, Workspace, scan
from somrpm_cli.som.search.screen import Heads, project
from somrpm_cli.som.search.strategy import Job, Planner, Strategy
from somrpm_cli.som.search.tiles import aligned, padded


class Matcher:
    """Thread-safe. `match` takes float32 pixels in the coordinates of the weights."""

    def __init__(self, weights: Array, strategy: Strategy) -> None:
        self._strategy = strategy
        self._probe = strategy.probe(weights)
        self._projection = strategy.projection() if strategy.head else None

    @staticmethod
    def planned(weights: Array, planner: Planner, pixels: int) -> "Matcher":
        bands = weights.shape[1]
        job = Job(pixels, passes=1, terms=bands, largest_head=bands, detailed=True)
        return Matcher(weights, planner.plan(weights, job)[0])

    def match(self, pixels: Array) -> Matches:
        return self.match_rows(self._strategy.storage.of(pixels))

    def match_rows(self, rows: Rows) -> Matches:
        work, span = Workspace.of(*self._probe.weights.shape), (0, rows.pixels)
        scored: Rows | Heads = rows
        if self._projection is not None:
            head = self._strategy.head
            scored = Heads(aligned(padded(rows.pixels, TILE) // TILE, head + 1, TILE))
            margin = tail_margin(self._strategy.terms, head)
            project(rows, span, self._projection, margin, scored, work.scores, work.tile)
        matches = Matches.empty(rows.pixels, detailed=True)
        scan(rows, scored, span, self._probe, matches, work)
        return matches
