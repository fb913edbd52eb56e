"""The RPM: relax the neurons on a flat torus, choose how that wraps onto the ring, and relax again.

Each stage takes damped Newton steps until its energy stops falling.
"""

import math
from dataclasses import dataclass

import numpy as np

from somrpm._runtime.jit import kernel_part, summing_kernel
from somrpm._runtime.simd import vector_exp, vector_log
from somrpm._typing import Array
from somrpm.config.schema import RpmConfig
from somrpm.preprocessing.ranks import SCORED_PAIRS, unit_ranks
from somrpm.rpm.distances import PairDistances, pair_distances
from somrpm.som.grid import Grid

RING_RADIUS = 1 / 3
TUBE_RADIUS = 1 / 6


def ring_points(places: Array) -> Array:
    """Return x, y and z, each within 1/2 of 0, for places (u, v)."""
    around, across = 2 * np.pi * places.T
    rho = RING_RADIUS - TUBE_RADIUS * np.cos(across)
    return np.stack([rho * np.cos(around), rho * np.sin(around), TUBE_RADIUS * np.sin(across)], 1)


LEAST_MAP_DISTANCE = 1e-9
LEAST_RIGIDITY = 1e-9  # nearer to 0, rounding hides the changes of D / (p d^p); its limit is used
PAIRS_PER_CALL = 1 << 25  # of a kernel, since only Python can respond to a signal
INDEX_MASK = (1 << SCORED_PAIRS.bit_length()) - 1

# Rows of the work array. Each repeats half of the neurons at its end, so that no index wraps.
U, V, LENGTH_U, PUSH_U, PUSH_V, STIFFNESS_U, STIFFNESS_V = range(7)
MAP_DISTANCE, POTENTIAL = range(2)  # rows of the array for one neuron's pairs


@dataclass(frozen=True)
class Stage:
    on_ring: bool
    rate: float
    patience: int
    rate_decay: float
    max_iterations: int


def relax(
    places: Array, distances: PairDistances, rigidity: float, stage: Stage
) -> tuple[Array, Array]:
    """Return the places of lowest energy, and the energy at the start and after each step."""
    neurons, partners = distances.table.shape
    work = np.zeros((STIFFNESS_V + 1, neurons + partners))
    work[[U, V], :neurons] = places.T
    pairs = np.ones((2, math.ceil(partners / 8) * 8))  # whole vectors
    best = np.array(places, np.float64, order="C")
    energy = np.empty(stage.max_iterations + 1)
    rates = stage.rate * stage.rate_decay ** np.arange(len(energy)) / max(1, rigidity + 1)
    power = float(rigidity) if abs(rigidity) >= LEAST_RIGIDITY else None
    batch = max(1, PAIRS_PER_CALL // distances.table.size)
    done = lowest = 0
    while done < (stop := min(len(energy), lowest + stage.patience + 1, done + batch)):
        lowest = _iterate(
            distances.table, power, stage.on_ring, rates, work, pairs, energy, best, lowest, done,
            stop,
        )  # fmt: skip
        done = stop
    return best, energy[:done] * distances.unit


@summing_kernel
def _iterate(
    table: Array,
    power: float | None,
    on_ring: bool,
    rates: Array,
    work: Array,
    pairs: Array,
    energy: Array,
    best: Array,
    lowest: int,
    start: int,
    stop: int,
) -> int:
    """Run iterations `start` to `stop`, and return the number of the one with the lowest energy."""
    neurons, partners = table.shape
    length_v = 2 * math.pi * TUBE_RADIUS if on_ring else 1.0
    for iteration in range(start, stop):
        for i in range(neurons):
            work[LENGTH_U, i] = 1.0
            if on_ring:
                rho = RING_RADIUS - TUBE_RADIUS * math.cos(2 * math.pi * work[V, i])
                work[LENGTH_U, i] = 2 * math.pi * rho
        for row in range(PUSH_U):
            for i in range(partners):
                work[row, neurons + i] = work[row, i]
        for row in range(PUSH_U, len(work)):
            for i in range(neurons + partners):
                work[row, i] = 0.0

        energy[iteration] = _add_forces(table, power, length_v, work, pairs)
        if energy[iteration] < energy[lowest]:
            lowest = iteration
            for i in range(neurons):
                best[i, 0], best[i, 1] = work[U, i], work[V, i]

        for row in range(PUSH_U, len(work)):
            for i in range(partners):
                work[row, i] += work[row, neurons + i]
        for axis in range(2):
            for i in range(neurons):
                stiffness = work[STIFFNESS_U + axis, i]
                if stiffness > 0:
                    place = work[axis, i] + rates[iteration] * work[PUSH_U + axis, i] / stiffness
                    place -= np.floor(place)
                    work[axis, i] = place if place < 1 else 0.0  # just below 0 rounds up to 1
    return lowest


@kernel_part
def _add_forces(table: Array, power: float | None, b: float, work: Array, pairs: Array) -> float:
    """Add each pair's push and stiffness to both its neurons, and return the energy."""
    neurons, partners = table.shape
    energy = 0.0
    for i in range(neurons):
        # Three short loops overlap in the processor far better than one long one.
        u, v, length_u = work[U, i], work[V, i], work[LENGTH_U, i]
        for k in range(partners):
            j = np.uint64(i + 1 + k)
            du, dv = _wrap(u - work[U, j]), _wrap(v - work[V, j])
            a = work[LENGTH_U, j] if work[LENGTH_U, j] < length_u else length_u
            d = a * abs(du) + b * abs(dv)
            pairs[MAP_DISTANCE, k] = d if d > LEAST_MAP_DISTANCE else LEAST_MAP_DISTANCE
        for k in range(pairs.shape[1]):
            pairs[POTENTIAL, k] = -vector_log(pairs[MAP_DISTANCE, k])
        if power is not None:  # numba decides this when it compiles
            for k in range(pairs.shape[1]):
                pairs[POTENTIAL, k] = vector_exp(power * pairs[POTENTIAL, k])
        push_u = push_v = stiffness_u = stiffness_v = 0.0
        for k in range(partners):
            j = np.uint64(i + 1 + k)
            du, dv = _wrap(u - work[U, j]), _wrap(v - work[V, j])
            a = work[LENGTH_U, j] if work[LENGTH_U, j] < length_u else length_u
            inverse = 1 / pairs[MAP_DISTANCE, k]
            potential = table[i, k] * pairs[POTENTIAL, k]
            energy += potential
            force = (table[i, k] if power is None else potential) * inverse
            along_u = math.copysign(a * force, du) if du != 0 else 0.0
            along_v = math.copysign(b * force, dv) if dv != 0 else 0.0
            curve_u, curve_v = a * a * (force * inverse), b * b * (force * inverse)
            push_u += along_u
            push_v += along_v
            stiffness_u += curve_u
            stiffness_v += curve_v
            work[PUSH_U, j] -= along_u
            work[PUSH_V, j] -= along_v
            work[STIFFNESS_U, j] += curve_u
            work[STIFFNESS_V, j] += curve_v
        work[PUSH_U, i] += push_u
        work[PUSH_V, i] += push_v
        work[STIFFNESS_U, i] += stiffness_u
        work[STIFFNESS_V, i] += stiffness_v
    return energy if power is None else energy / power


@kernel_part
def _wrap(difference: float) -> float:
    return difference - np.rint(difference)


@dataclass(frozen=True)
class Layout:
    rigidity: float
    places: Array  # (neurons, 2): u and v in [0, 1)
    flat_energy: Array  # by iteration; empty if the stage is off
    ring_energy: Array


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
    # Each distinct pair is ranked once, and stands for all its draws.
    keys = np.minimum(first, second) * len(hits) + np.maximum(first, second)
    pairs, drawn = np.unique(np.where(first == second, 0, keys), return_inverse=True)
    first, second = np.divmod(pairs, len(hits))
    counts, wanted_sums = np.bincount(drawn).astype(float), np.bincount(drawn, wanted)

    def faithfulness(candidate: Array) -> float:
        """Return Spearman's correlation between the distances on the torus and those wanted."""
        points = ring_points(candidate)
        steps = points.take(first, axis=0) - points.take(second, axis=0)
        # Positive floats sort as their bits do. With the index in the lowest, none needs argsort.
        bits = np.einsum("ij,ij->i", steps, steps).view(np.int64)
        order = np.sort(bits & ~INDEX_MASK | np.arange(len(bits))) & INDEX_MASK
        draws = counts.take(order)
        ranks = np.cumsum(draws) - (draws + SCORED_PAIRS) / 2
        return float(
            np.sum(wanted_sums.take(order) * ranks) / (np.sqrt(np.sum(draws * ranks**2)) or 1)
        )

    candidates = (
        (axes + np.array([0, shift / rotations])) % 1
        for axes in (places, places[:, ::-1])
        for shift in range(rotations)
    )
    return max(candidates, key=faithfulness)
