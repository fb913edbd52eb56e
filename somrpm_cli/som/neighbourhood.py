"""Multiplying by the neighbourhood matrix H, on the CPU without forming it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import matmul
from typing import TYPE_CHECKING

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.som.grid import Grid
from somrpm_cli.som.schedule import pull

if TYPE_CHECKING:
    from somrpm_cli.config.schema import SomConfig

WHOLE_MATRIX_NEURONS = 1024  # up to here, a GPU spends more on launches than on arithmetic
EPOCHS_AT_ONCE = 16  # a search drives Python out of the caches, so several in a row are quicker

Spread = Callable[[Array], Array]  # takes and returns a row for each neuron


class Neighbourhood:
    def __init__(self, config: SomConfig) -> None:
        self._config = config
        self._grid = grid = Grid.of(config)
        steps = np.arange(grid.size)
        self._row_distances = grid.wrapped(steps[:, None] - steps) * grid.row_spacing
        # By the parities of the two rows, then by the two columns.
        cols = grid.places(np.arange(2 * grid.size))[1].reshape(2, grid.size)
        self._col_distances = grid.wrapped(cols[:, None, :, None] - cols[None, :, None, :])
        # Each row is spread across once for every kind of row, and a row draws on its own kind.
        kinds = np.arange(1 + grid.hexagonal)
        # Rows of one kind share their matrix.
        self._across = np.hstack([self._col_distances[kind, kinds] for kind in kinds])
        own = (steps % len(kinds))[:, None, None] == kinds
        self._down = np.where(own, self._row_distances[..., None], np.inf).reshape(grid.size, -1)
        self._distances: Array | None = None
        self._gaussians: dict[int, Spread] = {}

    def at(self, epoch: int, like: Array) -> Spread:
        """Return what multiplies by that epoch's H, for arrays of the same library as `like`."""

        def weigh(distances: Array, epoch: int = epoch) -> Array:
            return np.asarray(pull(self._config, epoch, distances), like=like)

        if type(like) is not np.ndarray and len(like) <= WHOLE_MATRIX_NEURONS:
            if self._distances is None:
                each = np.asarray(np.arange(len(like)), like=like)
                self._distances = self._grid.distance(each[:, None], each)
            return partial(matmul, pull(self._config, epoch, self._distances))
        if self._config.neighborhood == "gaussian":
            if epoch not in self._gaussians:
                self._gaussians = {
                    later: partial(_by_axes, weigh(self._across, later), weigh(self._down, later))
                    for later in range(epoch, self._config.epochs + 1)[:EPOCHS_AT_ONCE]
                }
            return self._gaussians[epoch]
        steps = np.flatnonzero(pull(self._config, epoch, self._row_distances[0]))
        apart = self._row_distances[0, steps, None]
        matrices = [
            weigh(np.hypot(cols[(kind + steps) % 2].transpose(1, 0, 2), apart))
            for kind, cols in enumerate(self._col_distances)
        ]
        return partial(_by_near_rows, matrices, steps)


def _by_axes(across: Array, down: Array, values: Array) -> Array:
    """A Gaussian is a product of one along the rows and one along the columns."""
    size = len(down)
    along = across @ values.reshape(size // len(across), len(across), size, -1)
    return (down @ along.reshape(down.shape[1], -1)).reshape(values.shape)


def _by_near_rows(matrices: list[Array], steps: Array, values: Array) -> Array:
    """A triangle reaches only the rows that are `steps` away, alike for rows of one parity."""
    size = len(matrices[0])
    rows = values.reshape(size, size, -1)
    out = np.empty_like(rows)
    for row in range(size):
        near = rows[(row + steps) % size].reshape(len(steps) * size, -1)
        out[row] = matrices[row % 2].reshape(size, -1) @ near
    return out.reshape(values.shape)
