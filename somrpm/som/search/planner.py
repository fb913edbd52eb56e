"""Choose how to search. The choice changes only the time, never a BMU.

Costs count the multiply-adds of a dense float32 product that would take as long, for one pixel.
No clock is read, so that a job always takes the same course.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from somrpm._runtime.tiles import PANEL
from somrpm._typing import Array
from somrpm.som.search.candidates import Bmus
from somrpm.som.search.codebook import (
    INTEGER_DIMENSIONS,
    NO_PRODUCT,
    Codebook,
    Frame,
    Product,
    full_codebook,
    narrowed,
    projected_codebook,
)
from somrpm.som.search.dense import DenseRows
from somrpm.som.search.groups import FEW_BANDS
from somrpm.som.search.kernel import Searched, search_once
from somrpm.som.search.projection import STORAGE_TERMS, leading_directions
from somrpm.som.search.storage import Storage, choose_storage

DIMENSIONS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128)  # that a projection may have, beside all
TRIAL_PIXELS = 256
FITTED_NEURONS = 300  # of a larger map: neighbors on the grid span much the same space


class Subspace(NamedTuple):
    frame: Frame
    basis: Array  # orthonormal rows, strongest first


@dataclass(frozen=True)
class Strategy:
    """Score pixels as they are stored, or by their projections on a subspace."""

    storage: Storage
    terms: int  # the most values that any pixel stores
    subspace: Subspace | None = None
    distances: float = 0.0  # in float64, that a pixel took when the subspace was tried

    def __str__(self) -> str:
        rows = "dense spectra" if self.storage is DenseRows else "sparse spectra"
        return f"{rows}, projected on {self.dimensions} components" if self.subspace else rows

    @property
    def dimensions(self) -> int:
        return len(self.subspace.basis) if self.subspace else 0

    @property
    def panel_width(self) -> int:
        return PANEL if self.subspace else self.storage.panel_width()

    def codebook(self, weights: Array, neurons: Array | None = None) -> Codebook:
        """Prepare the weights for this strategy.

        `neurons` is the order in which they fill the panels.
        """
        neurons = np.arange(len(weights)) if neurons is None else neurons
        if self.subspace is None:
            frame = Frame.around(weights, centered=self.storage is DenseRows)
            return full_codebook(weights, neurons, frame, self.terms, self.storage.product)
        frame, basis = self.subspace
        return projected_codebook(weights, neurons, frame, self.terms + STORAGE_TERMS, basis)

    def projector(self) -> Product:
        if self.subspace is None:
            return NO_PRODUCT
        frame, basis = self.subspace
        return self.storage.product(frame, basis, 1.0)


class Workload(NamedTuple):
    """What a strategy is wanted for."""

    pixels: float  # for each thread
    terms: int
    max_dimensions: int = DIMENSIONS[-1]
    epochs: int = 1  # for which one projection will serve
    share: float = 1.0  # of the neurons, that the lower bounds leave to be scored
    detailed: bool = False


def _projected_cost(neurons: float, dimensions: int) -> float:
    """Estimate the cost of scoring a pixel in a subspace.

    A product in integers takes two dimensions at a time, and its sums must then be converted.
    """
    each = dimensions if dimensions < INTEGER_DIMENSIONS else dimensions / 2 + 4
    return neurons * each + 16 * dimensions


class Planner:
    """Plans for pixels like `sample`. Tests and benchmarks force `storage` and `dimensions`."""

    def __init__(
        self, sample: Array, storage: Storage | None = None, dimensions: int | None = None
    ) -> None:
        self.storage, self._forced = storage or choose_storage(sample), dimensions
        self.by_groups = storage is None and dimensions is None and sample.shape[1] <= FEW_BANDS
        few = sample[np.random.default_rng(0).permutation(len(sample))[:TRIAL_PIXELS]]
        self._rows, bands = self.storage.of(few), sample.shape[1]
        # A non-zero takes as long as two dense values, since its weights must be looked up.
        self._values = bands if self.storage is DenseRows else 2 * np.count_nonzero(few) / len(few)
        # Most sparse candidates are ruled out by a cheaper test first.
        self.distance_cost = (2000 + 10 * self._values) * (2 if self.storage is DenseRows else 1)

    def product_cost(self, outputs: float) -> float:
        """Return the cost of reading a stored pixel, and multiplying it by so many vectors."""
        return self._values * (outputs + 16)

    def renewing_cost(self, weights: Array, dimensions: int, pixels: float) -> float:
        """Return the cost of a new subspace: of projecting, and a pixel's share of the planning."""
        neurons, bands = weights.shape
        planning = 5e7 + 1e5 * bands + 4000 * neurons * dimensions
        return self.product_cost(dimensions) + planning / pixels

    def plan(self, weights: Array, work: Workload, earlier: Array | None = None) -> Strategy:
        """Return the strategy that is likely to be fastest.

        A subspace is tried on the `earlier` epoch's weights, which shows how it will age.
        """
        best = Strategy(self.storage, work.terms)
        largest = min(*weights.shape, work.max_dimensions)
        if self._forced is not None:
            size = min(self._forced, largest)
            return replace(best, subspace=self._fit(weights, size) if size else None)
        scored = work.share * len(weights)
        least = self.product_cost(scored)
        sizes = {
            size: _projected_cost(scored, size)
            + self.renewing_cost(weights, size, work.pixels) / work.epochs
            for size in sorted({*DIMENSIONS, weights.shape[1]})
            if size <= largest
        }
        sizes = {size: cost for size, cost in sizes.items() if cost < least}
        if not sizes:
            return best
        widest = replace(best, subspace=(fitted := self._fit(weights, max(sizes))))
        codebook = widest.codebook(weights if earlier is None else earlier)
        pixels = Searched.of(self._rows, widest.projector())
        bmus = Bmus.empty(self._rows.pixels, work.detailed)
        for size in reversed(sizes):  # the fewer the dimensions, the more is left to refine
            counts = search_once(pixels, narrowed(codebook, work.terms + STORAGE_TERMS, size), bmus)
            pixels = pixels._replace(projector=NO_PRODUCT)
            refining = (counts.distances - 2 * work.detailed) * self.distance_cost
            if (cost := sizes[size] + refining + 500 * counts.pair_tests) < least:
                subspace = fitted._replace(basis=fitted.basis[:size])
                least, best = cost, Strategy(self.storage, work.terms, subspace, counts.distances)
            elif best.subspace or refining > least:
                break
        return best

    def _fit(self, weights: Array, size: int) -> Subspace:
        frame = Frame.around(weights, centered=self.storage is DenseRows)
        fitted = np.random.default_rng(0).permutation(len(weights))[: max(FITTED_NEURONS, 8 * size)]
        points = frame.place(weights, fitted)[0]
        return Subspace(frame, leading_directions(points, min(size + 4, *points.shape))[:size])
