"""The batch loop. It asks for each neuron's sum of pixels, and does not know where they are.

The sums may be NumPy or CuPy arrays, so that the weight update can stay on a GPU.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from somrpm._runtime.threads import PART_VALUES, even_parts, for_each
from somrpm._typing import Array
from somrpm.som.grid import Neighborhood, Spread

if TYPE_CHECKING:  # so that a GPU node needs only NumPy and numba to test this
    from somrpm.config.schema import SomConfig

LEAST_PART_BANDS = 64
TINY = np.finfo(np.float64).tiny


class Sums(Protocol):
    """(neurons, bands + 1): the sum of each neuron's pixels, and last their count."""

    def __getitem__(self, key: tuple[slice, slice], /) -> Array: ...


class Pixels(Protocol):
    def sums(self, weights: Array) -> Sums:
        """Return each neuron's sum of pixels. What this returns holds until the next call."""


def train_batch(
    pixels: Pixels, weights: Array, config: SomConfig, done: int = 0
) -> Iterator[Array]:
    """Yield the weights after each epoch that follows the first `done`.

    A neuron that no pixel reaches keeps its weights.
    """
    neighborhood = Neighborhood(config)
    parts = even_parts(weights.shape[1], max(PART_VALUES // len(weights), LEAST_PART_BANDS))
    for epoch in range(done + 1, config.epochs + 1):
        sums = pixels.sums(weights)
        hits = sums[:, -1:]
        spread = neighborhood.at(epoch, like=hits)
        if type(hits) is np.ndarray:
            weights = _means_in_parts(weights, sums, spread(hits), spread, parts)
        else:
            weights = _means_at_once(weights, spread(sums[:, :]))
        yield weights


def _means_at_once(weights: Array, pulled: Array) -> Array:
    """Use few operations and no branch, since a GPU spends its time on launches and waits."""
    counts = pulled[:, -1:]
    with np.errstate(all="ignore"):
        means = pulled[:, :-1] / counts
    return np.where(counts >= TINY, means, np.asarray(weights, like=means))


def _means_in_parts(
    weights: Array, sums: Sums, counts: Array, spread: Spread, parts: list[slice]
) -> Array:
    means, reached = np.empty(weights.shape), counts >= TINY
    everywhere = np.count_nonzero(reached) == len(reached)
    divisors = counts if everywhere else np.where(reached, counts, 1.0)

    def fill(bands: slice) -> None:
        np.divide(spread(sums[:, bands]), divisors, out=means[:, bands])

    if len(parts) > 2:  # waking a thread and waiting for it takes as long as one part
        for_each(fill, parts)
    else:
        for part in parts:
            fill(part)
    return means if everywhere else np.where(reached, means, weights)
