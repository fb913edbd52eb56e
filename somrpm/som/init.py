"""The weights that training starts from."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from somrpm._typing import Array

if TYPE_CHECKING:
    from somrpm.config.schema import SomConfig

BLOCK_ROWS = 1024
KRYLOV_FROM = 400  # bands; with fewer, a full decomposition is as quick
KRYLOV_BLOCK, KRYLOV_CHECK = 4, 8
MISSING_VARIANCE = 1e-14  # of the first component's: what is left is rounding


def initial_weights(sample: Array, config: SomConfig, seed: int) -> Array:
    neurons = config.size**2
    if config.init == "random":
        drawn = np.random.default_rng(seed).permutation(len(sample))
        return sample[np.resize(drawn, neurons)].astype(np.float64)
    mean = sample.mean(axis=0, dtype=np.float64)
    first, second = _leading_components(sample, mean)
    steps = np.linspace(-1, 1, config.size)
    return (mean + steps[:, None, None] * first + steps[:, None] * second).reshape(neurons, -1)


def _leading_components(sample: Array, mean: Array) -> Array:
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
    values, vectors = _leading_eigenvectors(sum(map(gram, starts), np.zeros(())))
    present = values > MISSING_VARIANCE * values[0]
    values, vectors = values[present], vectors[:, present]
    scaled = np.vstack([part(s) @ vectors for s in starts]) if wide else vectors * np.sqrt(values)
    components = np.zeros((2, bands))
    components[: len(values)] = scaled.T / np.sqrt(count)
    largest = components[[0, 1], np.abs(components).argmax(axis=1)]
    return components * np.sign(largest)[:, None]


def _leading_eigenvectors(matrix: Array) -> tuple[Array, Array]:
    """Return the two largest eigenvalues and their vectors, as far as there are two."""
    size = len(matrix)
    if size < KRYLOV_FROM:
        values, vectors = np.linalg.eigh(matrix)
        return values[:-3:-1], vectors[:, :-3:-1]
    # Block Lanczos. Importing ARPACK would take ten times as long as this does.
    basis = images = np.empty((0, size))
    random, jitter = np.random.default_rng(0), 1e-18 * (matrix.diagonal().max() or 1)
    block = np.zeros((KRYLOV_BLOCK, size))
    for step in itertools.count(1):
        # Random jitter starts the iteration, and restarts it if the basis becomes invariant.
        block = (block + jitter * random.standard_normal(block.shape))[: size - len(basis)]
        for _ in range(3):  # a block that is nearly in the span loses orthogonality when scaled up
            block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T
        basis, images = np.vstack([basis, block]), np.vstack([images, block := block @ matrix])
        if step % KRYLOV_CHECK == 0 or len(basis) == size:
            values, mixes = np.linalg.eigh(images @ basis.T)
            values, mixes = values[:-3:-1], mixes[:, :-3:-1]
            vectors = basis.T @ mixes
            if (
                len(basis) == size
                or np.abs(images.T @ mixes - vectors * values).max() <= 1e-14 * values[0]
            ):
                break
    return values, vectors
