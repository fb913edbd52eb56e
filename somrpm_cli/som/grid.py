"""The toroidal grid. Neuron `row * size + col`; odd rows of a hexagonal grid shift by a half."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from somrpm_cli.arrays import Array

if TYPE_CHECKING:
    from somrpm_cli.config.schema import SomConfig

NEIGHBOUR_DISTANCE = 1.5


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

    def are_neighbours(self, first: Array, second: Array) -> Array:
        size, row, other_row = self.size, first // self.size, second // self.size
        rows = (row & 1) * 2 * size + size + other_row - row
        cols = size + (second - other_row * size) - (first - row * size)
        return self.around.take(rows * 2 * size + cols) < NEIGHBOUR_DISTANCE
