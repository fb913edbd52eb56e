"""The weights that training starts from."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.runtime import map_in_order

if TYPE_CHECKING:
    from somrpm_cli.config.schema import SomConfig

BLOCK_ROWS = 1024  # fixed, so that the sums do not depend on the threads
LANCZOS_FROM = 600  # from here on, a full decomposition costs more than importing ARPACK
MISSING_VARIANCE = 1e-14  # of the first component's: what is left is rounding


def start_weights(sample: Array, config: SomConfig, seed: int, threads: int) -> Array:
    neurons = config.size**2
    if config.init == "random":
        drawn = np.random.default_rng(seed).permutation(len(sample))
        return sample[np.resize(drawn, neurons)].astype(np.float64)
    mean = sample.mean(axis=0, dtype=np.float64)
    first, second = _leading_components(sample, mean, threads)
    steps = np.linspace(-1, 1, config.size)
    return (mean + steps[:, None, None] * first + steps[:, None] * second).reshape(neurons, -1)


def _leading_components(sample: Array, mean: Array, threads: int) -> Array:
    """Return two rows: each leading component times its standard deviation."""
    count, bands = sample.shape
    wide = bands > count  # then the pixels' Gram matrix is the smaller, with the same eigenvalues

    def part(start: int) -> Array:
        span = slice(start, start + BLOCK_ROWS)
        return (sample[:, span] - mean[span]).T if wide else sample[span] - mean

    def gram(start: int) -> Array:
        block = part(start)
        return block.T @ block

    starts = range(0, max(count, bands), BLOCK_ROWS)
    values, vectors = _leading_eigenvectors(sum(map_in_order(gram, starts, threads), np.zeros(())))
    present = values > MISSING_VARIANCE * values[0]
    values, vectors = values[present], vectors[:, present]
    scaled = np.vstack([part(s) @ vectors for s in starts]) if wide else vectors * np.sqrt(values)
    components = np.zeros((2, bands))
    components[: len(values)] = scaled.T / np.sqrt(count)
    largest = components[[0, 1], np.abs(components).argmax(axis=1)]
    return components * np.sign(largest)[:, None]


def _leading_eigenvectors(matrix: Array) -> tuple[Array, Array]:
    """Return the two largest eigenvalues and their vectors, as far as there are two."""
    if len(matrix) > LANCZOS_FROM and matrix.any():
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).standard_normal(len(matrix))
        values, vectors = eigsh(matrix / np.abs(matrix.diagonal()).max(), 2, which="LA", v0=start)
        values *= np.abs(matrix.diagonal()).max()
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[:-3:-1], vectors[:, :-3:-1]
