"""L-BFGS with a backtracking line search, in float32.

Every report fits three palettes, beside other work. With scipy's L-BFGS-B, each of their thousand
steps would wait for the GIL, and its import alone would take longer than the fits.
"""

from typing import Any

import numpy as np

from somrpm._runtime.jit import compact_kernel, kernel_part, method_of_first
from somrpm._runtime.simd import TILE, Vector, load, multiply_add, splat, store
from somrpm._typing import Array

MEMORY = 8
SLOTS = MEMORY + 1  # the newest pair is stored before it is known to be of use
SUFFICIENT_DECREASE = 1e-4
SHORTEST_STEP = 2.0**-11

_evaluate = method_of_first("evaluate")


def minimize(objective: Any, start: Array, scales: Array, steps: int) -> tuple[float, Array]:
    """Return the least value found, and where.

    `objective` is a NamedTuple whose method `evaluate(point, gradient)` is compiled: it fills in
    the gradient and returns the value. `scales` guesses each variable's inverse curvature. The
    number of variables is a multiple of TILE.
    """
    point = np.array(start, np.float32)
    gradient, direction, trial, trial_gradient = np.zeros((4, len(point)), np.float32)
    moves, changes = np.zeros((2, SLOTS, len(point)), np.float32)
    products, factors = np.zeros((2, SLOTS))
    value = _descend(
        objective, point, scales.astype(np.float32), steps, gradient, direction, trial,
        trial_gradient, moves, changes, products, factors, np.zeros(TILE, np.float32),
    )  # fmt: skip
    return value, point


@compact_kernel
def _descend(
    objective: Any, point: Array, scales: Array, steps: int, gradient: Array, direction: Array,
    trial: Array, trial_gradient: Array, moves: Array, changes: Array, products: Array,
    factors: Array, lanes: Array,
) -> float:  # fmt: skip
    # The first trial is the start itself, so that the objective is compiled into one place.
    value, slope, length, size, stored = np.inf, 0.0, 1.0, 1.0, 0
    while steps >= 0 and length >= SHORTEST_STEP:
        _add(point, -length, direction, trial)
        trial_value = _evaluate(objective, trial, trial_gradient)
        if not trial_value < value - SUFFICIENT_DECREASE * length * slope:
            length /= 2
            continue

        slot = stored % SLOTS
        move, change = moves[slot], changes[slot]
        product = curvature = splat(0.0)
        for i in range(0, len(point), TILE):
            moved = load(trial, i) - load(point, i)
            changed = load(trial_gradient, i) - load(gradient, i)
            product = multiply_add(moved, changed, product)
            curvature = multiply_add(changed * load(scales, i), changed, curvature)
            store(move, i, moved)
            store(change, i, changed)
            store(point, i, load(trial, i))
            store(gradient, i, load(trial_gradient, i))
            store(direction, i, load(trial_gradient, i))
        products[slot] = lane_sum(product, lanes)
        if products[slot] > 0:
            size = products[slot] / lane_sum(curvature, lanes)
            stored += 1

        # The two-loop recursion multiplies the gradient by the inverse Hessian.
        oldest = stored - MEMORY if stored > MEMORY else 0
        for age in range(stored - 1, oldest - 1, -1):
            slot = age % SLOTS
            factors[slot] = _dot(moves[slot], direction, lanes) / products[slot]
            _add(direction, -factors[slot], changes[slot], direction)
        for i in range(0, len(point), TILE):
            store(direction, i, load(direction, i) * load(scales, i) * splat(size))
        for age in range(oldest, stored):
            slot = age % SLOTS
            excess = _dot(changes[slot], direction, lanes) / products[slot]
            _add(direction, factors[slot] - excess, moves[slot], direction)
        value, slope, length, steps = trial_value, _dot(direction, gradient, lanes), 1.0, steps - 1
    return value


@kernel_part
def _add(first: Array, factor: float, second: Array, out: Array) -> None:
    for i in range(0, len(out), TILE):
        store(out, i, multiply_add(splat(factor), load(second, i), load(first, i)))


@kernel_part
def _dot(first: Array, second: Array, lanes: Array) -> float:
    sums = splat(0.0)
    for i in range(0, len(first), TILE):
        sums = multiply_add(load(first, i), load(second, i), sums)
    return lane_sum(sums, lanes)


@kernel_part
def lane_sum(vector: Vector, lanes: Array) -> float:
    store(lanes, 0, vector)
    total = 0.0
    for lane in lanes:
        total += lane
    return total
