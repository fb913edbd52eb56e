"""The whole RPM: relax on a flat torus, choose how it wraps onto the ring, and relax there."""

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.config.schema import RpmConfig
from somrpm_cli.rpm.distances import PairDistances, pair_distances
from somrpm_cli.rpm.layout import Layout
from somrpm_cli.rpm.ranks import SCORED_PAIRS, rank_correlation, unit_ranks
from somrpm_cli.rpm.ring import ring_points
from somrpm_cli.rpm.stage import Stage, relax
from somrpm_cli.som.grid import Grid


def lay_out(
    weights: Array, hits: Array, grid: Grid, config: RpmConfig, rigidity: float, seed: int
) -> Layout:
    distances = pair_distances(weights, config.metric)
    limits = config.rate_decay, config.max_iterations
    places, flat_energy = np.stack(grid.places(), 1) / grid.size, np.empty(0)
    if config.flat_stage:
        flat = Stage(False, config.flat_rate, config.flat_patience, *limits)
        places, flat_energy = relax(places, distances, rigidity, flat)
    places = orient(places, distances, hits, config.rotations, seed)
    ring = Stage(True, config.ring_rate, config.ring_patience, *limits)
    places, ring_energy = relax(places, distances, rigidity, ring)
    return Layout(float(rigidity), places, flat_energy, ring_energy)


def orient(
    places: Array, distances: PairDistances, hits: Array, rotations: int, seed: int
) -> Array:
    """Swap and shift the axes so that distances in space best follow those of typical pixels."""
    shares = hits / hits.sum() if hits.any() else None
    first, second = np.random.default_rng(seed).choice(len(hits), (2, SCORED_PAIRS), p=shares)
    wanted = unit_ranks(distances.between(first, second))

    def faithfulness(candidate: Array) -> float:
        squares = sum((axis[first] - axis[second]) ** 2 for axis in ring_points(candidate).T)
        return rank_correlation(wanted, unit_ranks(np.asarray(squares))) or 0.0

    candidates = (
        (axes + np.array([0, shift / rotations])) % 1
        for axes in (places, places[:, ::-1])
        for shift in range(rotations)
    )
    return max(candidates, key=faithfulness)
