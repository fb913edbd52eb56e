"""The batch loop. It asks for sums, and does not know where the pixels are.

Nothing here names an array library when it touches the sums, so they may live on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.schedule import pull

if TYPE_CHECKING:
    from somrpm_cli.config.schema import SomConfig

WHOLE_MATRIX_NEURONS = 1024  # up to here, a GPU spends more on launches than on arithmetic


class Pixels(Protocol):
    def sums(self, weights: Array) -> Array:
        """Return (neurons, bands + 1): the sum of each neuron's pixels, and last their count."""


def train_batch(
    pixels: Pixels, weights: Array, config: SomConfig, done: int = 0
) -> Iterator[Array]:
    """Yield the weights after each epoch that follows the first `done`."""
    neighbourhood = _Neighbourhood(config)
    for epoch in range(done + 1, config.epochs + 1):
        spread = neighbourhood.spread(pixels.sums(weights), epoch)
        reached = spread[:, -1:] >= np.finfo(np.float64).tiny
        moved = spread[:, :-1] / np.where(reached, spread[:, -1:], 1.0)
        weights = (
            moved if reached.all() else np.where(reached, moved, np.asarray(weights, like=moved))
        )
        yield weights


class _Neighbourhood:
    """Multiplies by the neighbourhood matrix H, on the CPU without forming it."""

    def __init__(self, config: SomConfig) -> None:
        self._config = config
        self._grid = grid = Grid.of(config)
        steps = np.arange(grid.size)
        self._row_distances = grid.wrapped(steps[:, None] - steps) * grid.row_spacing
        # By the parities of the two rows, then by the two columns.
        cols = grid.places(np.arange(2 * grid.size))[1].reshape(2, grid.size)
        self._col_distances = grid.wrapped(cols[:, None, :, None] - cols[None, :, None, :])
        self._distances: Array | None = None

    def spread(self, sums: Array, epoch: int) -> Array:
        def weigh(distances: Array) -> Array:
            return np.asarray(pull(self._config, epoch, distances), like=sums)

        if type(sums) is not np.ndarray and len(sums) <= WHOLE_MATRIX_NEURONS:
            if self._distances is None:
                each = np.arange(len(sums))
                self._distances = np.asarray(self._grid.distance(each[:, None], each), like=sums)
            return pull(self._config, epoch, self._distances) @ sums
        size = self._grid.size
        rows = sums.reshape(size, size, -1)
        out = np.empty_like(rows)
        if self._config.neighborhood == "triangle":
            for row, apart in enumerate(self._row_distances):
                near = np.flatnonzero(pull(self._config, epoch, apart))
                across = self._col_distances[row % 2, near % 2].transpose(1, 0, 2)
                matrix = weigh(np.hypot(across, apart[near, None]).reshape(size, -1))
                out[row] = matrix @ rows[near].reshape(len(near) * size, -1)
        else:
            # A Gaussian is a product of one along the rows and one along the columns.
            across, down = weigh(self._col_distances), weigh(self._row_distances)
            kinds = 2 if self._grid.hexagonal else 1
            for kind in range(kinds):
                along = np.empty_like(rows)
                for source in range(kinds):
                    along[source::kinds] = across[kind, source] @ rows[source::kinds]
                block = down[kind::kinds] @ along.reshape(size, -1)
                out[kind::kinds] = block.reshape(-1, *rows.shape[1:])
        return out.reshape(sums.shape)
