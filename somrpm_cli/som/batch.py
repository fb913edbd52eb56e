"""The batch loop. It asks for sums, and does not know where the pixels are.

Nothing here names an array library when it touches the sums, so they may live on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.runtime import even_parts, share_out
from somrpm_cli.som.neighbourhood import Neighbourhood, Spread

if TYPE_CHECKING:
    from somrpm_cli.config.schema import SomConfig

PART_VALUES = 1 << 16  # fits a core's cache; fixed, so that rounding does not depend on the threads
LEAST_PART_BANDS = 64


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
    if type(sums) is not np.ndarray:  # a card takes longer to launch a step than to do it
        pulled = spread(sums)
        return _means(pulled[:, :-1], pulled[:, -1:], np.asarray(weights, like=sums))
    counts, moved = spread(sums[:, -1:]), np.empty(weights.shape)

    def move(bands: slice) -> None:
        moved[:, bands] = _means(spread(sums[:, bands]), counts, weights[:, bands])

    neurons, bands = weights.shape
    share_out(move, even_parts(bands, max(PART_VALUES // neurons, LEAST_PART_BANDS)), threads)
    return moved


def _means(sums: Array, counts: Array, weights: Array) -> Array:
    """A neuron that no pixel reaches keeps its weights."""
    reached = counts >= np.finfo(np.float64).tiny
    if type(reached) is np.ndarray and reached.all():  # asking a card would wait for it
        return sums / counts
    with np.errstate(all="ignore"):
        return np.where(reached, sums / counts, weights)
