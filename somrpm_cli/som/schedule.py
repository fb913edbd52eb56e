"""How the radius and the learning rate fall, and how far a neuron's pull reaches."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from somrpm_cli.arrays import Array

if TYPE_CHECKING:
    from somrpm_cli.config.schema import Decay, SomConfig

LEAST_TRIANGLE_RADIUS = 1.5  # below this, no neighbour is pulled and the map turns into k-means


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
    """Return the neighbourhood function at grid distances."""
    relative = distances / radius(config, epoch)
    if config.neighborhood == "triangle":
        return np.maximum(1 - relative, 0)
    return np.exp(relative * relative * -0.5)
