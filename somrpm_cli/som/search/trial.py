"""Foretell what a screen will cost, by searching a few pixels with it."""

import numpy as np

from somrpm_cli.simd import TILE
from somrpm_cli.som.search.board import Effort
from somrpm_cli.som.search.probe import NO_PRODUCT, Probe, Product
from somrpm_cli.som.search.rows import Rows
from somrpm_cli.som.search.scan import scan_once
from somrpm_cli.som.search.screen import Heads
from somrpm_cli.som.search.settle import Matches


class Trial:
    """Holds the heads of some pixels, on which probes of any smaller head can be tried."""

    def __init__(self, rows: Rows, projection: Product, detailed: bool) -> None:
        self._rows, self._projection, self._detailed = rows, projection, detailed
        self._heads = Heads.room(rows.pixels, projection.outputs, np.empty)
        self._projected = 0  # pixels

    def effort(self, probe: Probe, brief: bool = False) -> Effort:
        """Return it for one pixel, on average. A `brief` look is enough to tell a failure."""
        pixels = min(TILE, self._rows.pixels) if brief else self._rows.pixels
        projection = self._projection if pixels > self._projected else NO_PRODUCT
        self._projected = max(self._projected, pixels)
        matches = Matches.empty(pixels, self._detailed)
        return scan_once(self._rows, self._heads, projection, probe, matches)
