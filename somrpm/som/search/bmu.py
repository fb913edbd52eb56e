"""Find the BMUs of any pixels, for one fixed set of weights."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from somrpm._typing import Array
from somrpm.som.search.candidates import Bmus
from somrpm.som.search.codebook import Codebook, Product
from somrpm.som.search.groups import Neurons
from somrpm.som.search.kernel import Searched, search_once
from somrpm.som.search.leaves import find_in_leaves
from somrpm.som.search.planner import Planner, Workload
from somrpm.som.search.storage import Storage


class BmuSearch:
    """Plans a search of about `pixels` pixels on first use, which may be on another machine."""

    def __init__(self, weights: Array, planner: Planner, pixels: int) -> None:
        self._arguments = weights, planner, pixels

    def __reduce__(self) -> tuple[Any, ...]:
        return BmuSearch, self._arguments  # a codebook is laid out for one kind of processor

    @cached_property
    def _find(self) -> Callable[[Array], Bmus]:
        weights, planner, pixels = self._arguments
        if planner.by_groups:
            return partial(find_in_leaves, Neurons.of(weights))
        strategy = planner.plan(weights, Workload(pixels, weights.shape[1], detailed=True))
        return partial(
            _find_in_tiles, strategy.storage, strategy.projector(), strategy.codebook(weights)
        )

    def find(self, pixels: Array) -> Bmus:
        """Return each pixel's BMU.

        `pixels` are float32, in the coordinates of the weights. This is safe for threads.
        """
        return self._find(pixels)


def _find_in_tiles(storage: Storage, projector: Product, codebook: Codebook, pixels: Array) -> Bmus:
    bmus = Bmus.empty(len(pixels), detailed=True)
    search_once(Searched.of(storage.of(pixels), projector), codebook, bmus)
    return bmus
