"""Online training: every neuron moves a little for each pixel in turn."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.som.grid import Grid, learning_rate, pull

if TYPE_CHECKING:
    from somrpm.config.schema import SomConfig

STEP_VALUES = 1 << 27  # weights updated between returns to Python, where signals are seen
STEP_PIXEL_VALUES = 1 << 20


class IndexedPixels(Protocol):
    count: int

    def take(self, pixels: Array) -> Array:
        """Return the given pixels as float32 spectra."""


def train_online(
    pixels: IndexedPixels, weights: Array, config: SomConfig, seed: int, done: int = 0
) -> Iterator[Array]:
    """Yield the weights after each epoch that follows the first `done`."""
    distances = Grid.of(config).around
    step = max(1, min(STEP_VALUES // weights.size, STEP_PIXEL_VALUES // weights.shape[1]))
    for epoch in range(done + 1, config.epochs + 1):
        order = np.arange(pixels.count, dtype=np.min_scalar_type(pixels.count))
        if config.shuffle:
            np.random.default_rng([seed, epoch]).shuffle(order)
        rates = learning_rate(config, epoch) * pull(config, epoch, distances)
        weights = weights.copy()
        for start in range(0, pixels.count, step):
            spectra = pixels.take(order[start : start + step].astype(np.int64))
            _learn(spectra.astype(np.float64), weights, rates)
        yield weights


@summing_kernel
def _learn(spectra: Array, weights: Array, rates: Array) -> None:
    """In one pass over the weights for each pixel, learn the last pixel and find the next BMU."""
    size, bands = rates.shape[1] // 2, weights.shape[1]
    winner_row = winner_col = 0
    for index in range(len(spectra) + 1):
        learned, measured = spectra[max(index - 1, 0)], spectra[min(index, len(spectra) - 1)]
        around = rates[winner_row % 2, size - winner_row :, size - winner_col :]
        least = np.inf
        for row in range(size):
            for col in range(size):
                rate = around[row, col] if index else 0.0
                neuron, distance = weights[row * size + col], 0.0
                for k in range(bands):
                    value = neuron[k] + rate * (learned[k] - neuron[k])
                    neuron[k] = value
                    distance += (measured[k] - value) ** 2
                if distance < least:
                    least, winner_row, winner_col = distance, row, col
