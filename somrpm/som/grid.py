"""The toroidal grid, and the neighborhood function on it, which shrinks from epoch to epoch.

Neuron `row * size + col` is at that place. Odd rows of a hexagonal grid are shifted by a half.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import matmul
from typing import TYPE_CHECKING

import numpy as np

from somrpm._typing import Array

if TYPE_CHECKING:
    from somrpm.config.schema import Decay, SomConfig

NEIGHBOR_DISTANCE = 1.5


@dataclass(frozen=True)
class Grid:
    size: int
    hexagonal: bool

    @staticmethod
    def of(config: SomConfig) -> Grid:
        return Grid(config.size, config.topology == "hexagonal")

    @property
    def neurons(self) -> int:
        return self.size**2

    @property
    def row_spacing(self) -> float:
        return math.sqrt(3) / 2 if self.hexagonal else 1.0

    def places(self, neurons: Array | None = None) -> tuple[Array, Array]:
        """Return the rows of the neurons (by default all), and their columns with the shift."""
        neurons = np.arange(self.neurons) if neurons is None else neurons
        row, col = neurons // self.size, neurons % self.size
        return row, col + self.hexagonal * (row % 2) / 2

    def wrapped(self, difference: Array) -> Array:
        """Return the length of a difference of rows or of columns, the short way round."""
        return np.minimum(np.abs(difference), self.size - np.abs(difference))

    def distance(self, first: Array, second: Array) -> Array:
        """Return the grid distances between two arrays of neurons, which broadcast."""
        (row_a, col_a), (row_b, col_b) = self.places(first), self.places(second)
        return np.hypot(self.wrapped(row_a - row_b) * self.row_spacing, self.wrapped(col_a - col_b))

    @cached_property
    def around(self) -> Array:
        """Return distances by the parity of a neuron's row, and the steps in rows and in columns.

        Steps count from -size, so that they need no wrapping.
        """
        apart = self.distance(np.array([[0], [self.size]]), np.arange(self.neurons))
        apart = apart.reshape(2, self.size, self.size)
        apart[1] = np.roll(apart[1], -1, axis=0)
        return np.tile(apart, (2, 2))

    @cached_property
    def _places_around(self) -> tuple[Array, Array]:
        """Return what a first and a second neuron each add to their flat place in `around`."""
        size, (row, col) = self.size, np.divmod(np.arange(self.neurons), self.size)
        own = row * 2 * size + col
        return ((row & 1) * 2 * size + size) * 2 * size + size - own, own

    def are_neighbors(self, first: Array, second: Array) -> Array:
        start, step = self._places_around
        return self.around.take(start.take(first) + step.take(second)) < NEIGHBOR_DISTANCE


LEAST_TRIANGLE_RADIUS = 1.5  # below this, no neighbor is pulled and the map turns into k-means


def _decayed(start: float, end: float, decay: Decay, progress: float) -> float:
    left = (1 + math.cos(math.pi * progress)) / 2 if decay == "cosine" else 1 - progress
    return end + (start - end) * left


def radius(config: SomConfig, epoch: int) -> float:
    """Return the radius in grid units. Epochs count from 1."""
    sigma = _decayed(config.sigma_max, config.sigma_min, config.sigma_decay, epoch / config.epochs)
    least = LEAST_TRIANGLE_RADIUS if config.neighborhood == "triangle" else 0.0
    return max(config.size * sigma, least)


def learning_rate(config: SomConfig, epoch: int) -> float:
    return _decayed(config.lr_max, config.lr_min, config.lr_decay, epoch / config.epochs)


def pull(config: SomConfig, epoch: int, distances: Array) -> Array:
    """Return the neighborhood function at grid distances."""
    relative = distances / radius(config, epoch)
    if config.neighborhood == "triangle":
        return np.maximum(1 - relative, 0)
    return np.exp(relative * relative * -0.5)


WHOLE_MATRIX_NEURONS = 1024  # up to here, a GPU spends more on launches than on arithmetic
EPOCHS_AT_ONCE = 16  # whose matrices are built together, while the code is in the cache

Spread = Callable[[Array], Array]  # takes and returns a row for each neuron


class Neighborhood:
    """Multiplies by the neighborhood matrix H. On the CPU, it never forms that matrix."""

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
    """Smooth with a Gaussian.

    A Gaussian is a product of one along the rows and one along the columns.
    """
    size = len(down)
    along = across @ values.reshape(size // len(across), len(across), size, -1)
    return (down @ along.reshape(down.shape[1], -1)).reshape(values.shape)


def _by_near_rows(matrices: list[Array], steps: Array, values: Array) -> Array:
    """Smooth with a triangle.

    A triangle reaches only the rows that are `steps` away, alike for rows of one parity.
    """
    size = len(matrices[0])
    rows = values.reshape(size, size, -1)
    out = np.empty_like(rows)
    for row in range(size):
        near = rows[(row + steps) % size].reshape(len(steps) * size, -1)
        out[row] = matrices[row % 2].reshape(size, -1) @ near
    return out.reshape(values.shape)
