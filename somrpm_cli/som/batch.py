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


class Pixels(Protocol):
    def sums(self, weights: Array) -> Array:
        """Return (neurons, bands + 1): the sum of each neuron's pixels, and last their count."""


def train_batch(
    pixels: Pixels, weights: Array, config: SomConfig, done: int = 0, threads: int = 1
) -> Iterator[Array]:
    """Yield the weights after each epoch that follows the first `done`."""
    neighbourhood = Neighbourhood(config)
    for epoch in range(done + 1, config.epochs + 1):
        sums = pixels.sums(weights)
        weights = _updated(weights, sums, neighbourhood.at(epoch, like=sums), threads)
        yield weights


def _updated(weights: Array, sums: Array, spread: Spread, threads: int) -> Array:
    """A neuron that no pixel reaches keeps its weights."""
    on_host = type(sums) is np.ndarray
    if on_host:
        counts = spread(sums[:, -1:])
        moved = _means_in_parts(sums[:, :-1], counts, spread, threads)
    else:  # a card takes longer to launch a step than to do it
        pulled = spread(sums)
        counts = pulled[:, -1:]
        with np.errstate(all="ignore"):
            moved = pulled[:, :-1] / counts
    reached = counts >= TINY
    if on_host and reached.all():  # asking a card would wait for it
        return moved
    return np.where(reached, moved, np.asarray(weights, like=moved))


def _means_in_parts(sums: Array, counts: Array, spread: Spread, threads: int) -> Array:
    means, counts = np.empty(sums.shape), np.where(counts >= TINY, counts, 1.0)

    def fill(bands: slice) -> None:
        np.divide(spread(sums[:, bands]), counts, out=means[:, bands])

    neurons, bands = sums.shape
    share_out(fill, even_parts(bands, max(PART_VALUES // neurons, LEAST_PART_BANDS)), threads)
    return means
