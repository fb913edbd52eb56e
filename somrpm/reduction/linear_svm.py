"""A linear SVM for two classes, by sequential minimal optimization (Fan, Chen and Lin, 2005).

It solves the problem of scikit-learn's `SVC(kernel="linear")`. Importing and fitting that would
take a third of `classify` on Indian Pines.
"""

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array

TOLERANCE = 1e-3  # of the margin
MOST_STEPS = 1_000_000
LEAST_SQUARE = 1e-12  # stands for the distance between equal pixels


def svm_normal(first: Array, second: Array, cost: float) -> Array:
    """Return the normal of the plane between two sets of pixels. It points towards the first."""
    pixels = np.vstack([first, second])
    pixels -= pixels.mean(axis=0)  # so that float32 keeps the differences between their products
    signs = np.repeat([1.0, -1.0], [len(first), len(second)])
    weights, count = np.zeros(len(pixels)), len(pixels)
    _optimize(
        pixels.astype(np.float32), np.einsum("pk,pk->p", pixels, pixels),
        np.minimum(cost * signs, 0), np.maximum(cost * signs, 0), weights, signs,
        np.empty((count, count), np.float32), np.zeros(count, bool),
    )  # fmt: skip
    return weights @ pixels


@summing_kernel
def _optimize(
    pixels: Array, squares: Array, low: Array, high: Array, weights: Array, residuals: Array,
    products: Array, known: Array,
) -> None:  # fmt: skip
    """Move weight from one pixel to another until no such move gains.

    A weight is a pixel's multiplier times its sign, and lies from `low` to `high`. A residual is
    its sign less its product with the normal. A row of `products` is filled when first needed.
    """
    count = len(pixels)
    for _ in range(MOST_STEPS):
        up, most = 0, -np.inf
        for pixel in range(count):
            if residuals[pixel] > most and weights[pixel] < high[pixel]:
                up, most = pixel, residuals[pixel]
        _fill_row(pixels, up, products, known)
        down, gain, gain_square, widest = 0, 0.0, 1.0, 0.0
        for pixel in range(count):
            gap = most - residuals[pixel]
            if gap > 0 and weights[pixel] > low[pixel]:
                square = max(squares[up] + squares[pixel] - 2 * products[up, pixel], LEAST_SQUARE)
                widest = max(widest, gap)
                if gap * gap * gain_square > gain * square:
                    down, gain, gain_square = pixel, gap * gap, square
        if widest < TOLERANCE:
            return
        _fill_row(pixels, down, products, known)
        room, other_room = high[up] - weights[up], weights[down] - low[down]
        step = min((most - residuals[down]) / gain_square, min(room, other_room))
        weights[up] = high[up] if step == room else weights[up] + step
        weights[down] = low[down] if step == other_room else weights[down] - step
        for pixel in range(count):
            residuals[pixel] -= step * (products[up, pixel] - products[down, pixel])


@summing_kernel
def _fill_row(pixels: Array, row: int, products: Array, known: Array) -> None:
    if not known[row]:
        known[row] = True
        for pixel in range(len(pixels)):
            total = np.float32(0)
            for k in range(pixels.shape[1]):
                total += pixels[row, k] * pixels[pixel, k]
            products[row, pixel] = total
