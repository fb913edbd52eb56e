"""Color within a neuron: each has a linear map from spectral difference to CIELAB difference."""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.color.space import lab_to_bytes

NEIGHBORS = 18
RIDGE = 0.1  # times the neighbors' mean squared distance
LONGEST_STEP = 100.0  # deltaE from the neuron's color, for spikes and pixels new to the model
NEURONS_PER_BLOCK = 64


@dataclass(frozen=True)
class Shading:
    lab: Array  # (neurons, 3)
    maps: Array  # (neurons, 3, bands) float32

    def colors(self, pixels: Array, bmu: Array, centers: Array) -> Array:
        """Return uint8 sRGB. `centers` are the neurons in the float32 pixels' coordinates."""
        lab = np.empty((3, len(pixels)))
        _shade(pixels, bmu, np.ascontiguousarray(centers, np.float32), self.maps, self.lab, lab)
        return lab_to_bytes(lab)


def fit_shading(weights: Array, palette: Palette) -> Shading:
    """Fit each neuron's map by ridge regression over its nearest neurons."""
    neurons, bands = weights.shape
    lab = np.ascontiguousarray(palette.lab, np.float64)
    count = min(NEIGHBORS, neurons - 1)
    centered = weights - weights.mean(0)
    norms = np.einsum("ij,ij->i", centered, centered)
    maps = np.empty((neurons, 3, bands), np.float32)
    for start in range(0, neurons, NEURONS_PER_BLOCK):
        own = np.arange(start, min(start + NEURONS_PER_BLOCK, neurons))
        remoteness = norms - 2 * centered[own] @ centered.T
        remoteness[own - start, own] = np.inf
        near = np.argpartition(remoteness, count - 1)[:, :count]
        differences = centered[near] - centered[own, None]
        products = differences @ differences.mT
        # Among copies of itself, a neuron has only rounding errors to learn from.
        ridge = RIDGE * np.trace(products, axis1=1, axis2=2) / count + (1e-12 * norms.mean() or 1)
        products += ridge[:, None, None] * np.eye(count)
        maps[own] = np.linalg.solve(products, lab[near] - lab[own, None]).mT @ differences
    return Shading(lab, maps)


@summing_kernel
def _shade(pixels: Array, bmu: Array, centers: Array, maps: Array, base: Array, lab: Array) -> None:
    for i in range(len(pixels)):
        neuron = bmu[i]
        sum_l = sum_a = sum_b = np.float32(0)
        for band in range(pixels.shape[1]):
            difference = pixels[i, band] - centers[neuron, band]
            sum_l += maps[neuron, 0, band] * difference
            sum_a += maps[neuron, 1, band] * difference
            sum_b += maps[neuron, 2, band] * difference
        length = math.sqrt(np.float64(sum_l) ** 2 + np.float64(sum_a) ** 2 + np.float64(sum_b) ** 2)
        share = 1.0 if length <= LONGEST_STEP else LONGEST_STEP / length
        if not share > 0:  # a value near float32's limit overflowed
            share, sum_l, sum_a, sum_b = 0.0, np.float32(0), np.float32(0), np.float32(0)
        lab[0, i] = base[neuron, 0] + share * sum_l
        lab[1, i] = base[neuron, 1] + share * sum_a
        lab[2, i] = base[neuron, 2] + share * sum_b
