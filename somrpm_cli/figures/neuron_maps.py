"""Values for each neuron, to show on the grid, and where one color hides different spectra."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from somrpm._typing import Array
from somrpm.color import Palette
from somrpm.model import Model
from somrpm.preprocessing.statistics import informative_columns
from somrpm.previews import CANDIDATE_BANDS
from somrpm.scene_map import SceneMap, strips


def for_last_model[R](function: Callable[[Model], R]) -> Callable[[Model], R]:
    """Keep what depends only on the model, while `apply` goes through many cubes."""
    last: list[tuple[Model, R]] = []

    @wraps(function)
    def remembered(model: Model) -> R:
        for known, result in last:
            if known is model:
                return result
        result = function(model)
        last[:] = [(model, result)]
        return result

    return remembered


@for_last_model
def u_matrix(model: Model) -> Array:
    """Return each neuron's mean distance, in weights, to its neighbors on the torus."""
    grid, weights = model.som.grid, model.som.weights
    steps = np.arange(-1, 2)
    result = np.empty(grid.neurons)
    for row, neurons in enumerate(np.arange(grid.neurons).reshape(grid.size, -1)):
        rows = (row + steps) % grid.size
        cols = (neurons[:, None] + steps) % grid.size
        around = np.sort((rows[:, None] * grid.size + cols[:, None, :]).reshape(grid.size, -1))
        counted = grid.are_neighbors(neurons[:, None], around) & (around != neurons[:, None])
        counted[:, 1:] &= around[:, 1:] != around[:, :-1]  # a torus of side 2 meets itself
        distances = np.linalg.norm(weights[around] - weights[neurons, None], axis=2)
        result[neurons] = (distances * counted).sum(1) / counted.sum(1)
    return result


@for_last_model
def band_variances(model: Model) -> Array:
    """Return how much each used band varies over the map, with neurons weighted by their hits."""
    return _variances(model.som.planes, model.som.hits)


def _variances(rows: Array, hits: Array) -> Array:
    shares = hits / hits.sum()
    return shares @ (rows - shares @ rows) ** 2


def informative_bands(model: Model, count: int) -> list[int]:
    """Pick the most informative used bands, with neurons weighted by their hits."""
    shares = model.som.hits / model.som.hits.sum()
    candidates = np.argsort(-band_variances(model), kind="stable")[:CANDIDATE_BANDS]
    planes = model.som.planes[:, candidates]
    centered = (planes - shares @ planes) * np.sqrt(shares)[:, None]
    return candidates[informative_columns(centered, count)].tolist()


ALIKE_DELTA_E = 10
LISTED_PAIRS = 6
MOST_PRODUCTS = 2e9  # beyond this, partners are sought in a random projection of the weights
PROJECTED_BANDS = 48


@dataclass(frozen=True)
class DistanceScale:
    different: float  # neurons further apart than this hold very different spectra
    far: float  # a pixel further than this from its neuron is not described by it
    features: Array  # a row for each neuron, about as far apart as the weights, over `different`


@for_last_model
def distance_scale(model: Model) -> DistanceScale:
    """Return what counts as far: the RMS distance between two BMUs, or else the noise."""
    weights, noise = model.som.weights, model.som.quantization_error
    spread = math.sqrt(2 * _variances(weights, model.som.hits).sum())
    different = max(spread, noise) or 1.0
    features = weights
    if len(weights) * weights.size > MOST_PRODUCTS and weights.shape[1] > PROJECTED_BANDS:
        directions = np.random.default_rng(0).normal(size=(weights.shape[1], PROJECTED_BANDS))
        features = weights @ directions / math.sqrt(PROJECTED_BANDS)
    features = ((features - features.mean(0)) / different).astype(np.float32)
    return DistanceScale(different, max(spread / 2, 2 * noise), features)


def _squared_distances(points: Array, others: Array) -> Array:
    return (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T


def look_alikes(model: Model, palette: Palette, hits: Array) -> dict[str, Any]:
    """Find the occupied neurons that have a very different one in nearly their color."""
    scale, weights = distance_scale(model), model.som.weights
    occupied = np.flatnonzero(hits)
    occupied = occupied[np.argsort(palette.lab[occupied, 1], kind="stable")]
    lab, features = palette.lab[occupied].astype(np.float32), scale.features[occupied]
    found: list[tuple[Any, ...]] = []
    for start in range(0, len(occupied), 128):
        block = slice(start, start + 128)
        reach = lab[block][[0, -1], 1] + [-ALIKE_DELTA_E, ALIKE_DELTA_E]
        near = slice(*np.searchsorted(lab[:, 1], reach))  # sorted by a*, so only these can be alike
        alike = _squared_distances(lab[block], lab[near]) < ALIKE_DELTA_E**2
        apart = np.where(alike, _squared_distances(features[block], features[near]), -1)
        neurons, partners = occupied[block], occupied[near][apart.argmax(1)]
        ratios = np.linalg.norm(weights[neurons] - weights[partners], axis=1) / scale.different
        found += zip(
            *(part[ratios > 1].tolist() for part in (ratios, neurons, partners)), strict=True
        )

    pairs: list[dict[str, Any]] = []
    listed: set[int] = set()
    for ratio, *pair in sorted(found, reverse=True):
        if len(pairs) < LISTED_PAIRS and listed.isdisjoint(pair):
            listed.update(pair)
            delta_e = float(np.linalg.norm(palette.lab[pair[0]] - palette.lab[pair[1]]))
            pairs.append({"neurons": sorted(pair), "ratio": ratio, "deltaE": delta_e})
    return {"neurons": sorted({neuron for _, *pair in found for neuron in pair}), "pairs": pairs}


def far_pixels(model: Model, scene: SceneMap) -> Array:
    """Count each neuron's pixels that lie far from it, in the whole scene."""
    counts, limit = np.zeros(model.som.grid.neurons, np.int64), distance_scale(model).far
    for where in strips(scene.bmu.shape):
        counts += np.bincount(
            scene.bmu[where][scene.distance[where] > limit], minlength=len(counts)
        )[: len(counts)]
    return counts
