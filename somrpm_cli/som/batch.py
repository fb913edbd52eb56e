"""The batch loop. It asks for sums, and does not know where the pixels are.

Nothing here names an array library when it touches the sums, so they may live on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.neighbourhood import Neighbourhood, Spread
from somrpm_cli.threads import even_parts, share_out

if TYPE_CHECKING:
    from somrpm_cli.config.schema import SomConfig

PART_VALUES = 1 << 16  # fits a core's cache; fixed, so that rounding does not depend on the threads
LEAST_PART_BANDS = 64
TINY = np.finfo(np.float64).tiny


class Sums(Protocol):
    """(neurons, bands + 1): the sum of each neuron's pixels, and last their count."""

    def __getitem__(self, key: tuple[slice, slice], /) -> Array: ...


class Pixels(Protocol):
    def sums(self, weights: Array) -> Sums:
        """What this returns holds until the next call."""


def train_batch(
    pixels: Pixels, weights: Array, config: SomConfig, done: int = 0, threads: int = 1
) -> Iterator[Array]:
    """Yield the weights after each epoch that follows the first `done`.

    A neuron that no pixel reaches keeps its weights.
    """
    neighbourhood = Neighbourhood(config)
    parts = even_parts(weights.shape[1], max(PART_VALUES // len(weights), LEAST_PART_BANDS))
    for epoch in range(done + 1, config.epochs + 1):
        sums = pixels.sums(weights)
        hits = sums[:, -1:]
        spread = neighbourhood.at(epoch, like=hits)
        if type(hits) is np.ndarray:
            weights = _means_in_parts(weights, sums, spread(hits), spread, parts, threads)
        else:
            weights = _means_at_once(weights, spread(sums[:, :]))
        yield weights


def _means_at_once(weights: Array, pulled: Array) -> Array:
    """A card takes longer to launch a step than to do it, and no answer of it is waited for."""
    counts = pulled[:, -1:]
    with np.errstate(all="ignore"):
        means = pulled[:, :-1] / counts
    return np.where(counts >= TINY, means, np.asarray(weights, like=means))


def _means_in_parts(
    weights: Array, sums: Sums, counts: Array, spread: Spread, parts: list[slice], threads: int
) -> Array:
    means, reached = np.empty(weights.shape), counts >= TINY
    everywhere = np.count_nonzero(reached) == len(reached)
    divisors = counts if everywhere else np.where(reached, counts, 1.0)

    def fill(bands: slice) -> None:
        np.divide(spread(sums[:, bands]), divisors, out=means[:, bands])

    # To wake a thread and wait for it takes as long as a part does.
    share_out(fill, parts, threads if len(parts) > 2 else 1)
    return means if everywhere else np.where(reached, means, weights)
