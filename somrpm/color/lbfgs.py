"""L-BFGS with a backtracking line search.

Every report fits two palettes. scipy's L-BFGS-B, with its import, would add 11% to a `run` on a
large scene, and 17% on a small one.
"""

from collections.abc import Callable

import numpy as np

from somrpm._runtime.jit import summing_kernel
from somrpm._typing import Array

MEMORY = 8
SUFFICIENT_DECREASE = 1e-4
MOST_HALVINGS = 12


def minimize(
    objective: Callable[[Array], tuple[float, Array]], start: Array, scales: Array, steps: int
) -> tuple[float, Array]:
    """Return the least value found, and where.

    `objective` gives a value and its gradient; `scales` guesses each variable's inverse curvature.
    """
    point = start
    value, gradient = objective(point)
    moves, changes = np.zeros((2, MEMORY, len(point)))
    products, factors = np.zeros((2, MEMORY))
    stored, size = 0, 1.0
    for _ in range(steps):
        move = -gradient
        _apply_inverse_hessian(move, moves, changes, products, factors, stored, size * scales)
        slope = move @ gradient
        for _ in range(MOST_HALVINGS):
            trial = point + move
            trial_value, trial_gradient = objective(trial)
            if trial_value < value + SUFFICIENT_DECREASE * slope:
                break
            move /= 2
            slope /= 2
        else:
            break
        change = trial_gradient - gradient
        if (product := move @ change) > 0:
            slot = stored % MEMORY
            moves[slot], changes[slot], products[slot] = move, change, product
            size = product / (change @ (scales * change))
            stored += 1
        point, value, gradient = trial, trial_value, trial_gradient
    return value, point


@summing_kernel
def _apply_inverse_hessian(
    vector: Array,
    moves: Array,
    changes: Array,
    products: Array,
    factors: Array,
    stored: int,
    scales: Array,
) -> None:
    """The two-loop recursion, in place."""
    oldest = stored - MEMORY if stored > MEMORY else 0
    for age in range(stored - 1, oldest - 1, -1):
        slot, total = age % MEMORY, 0.0
        for i in range(len(vector)):
            total += moves[slot, i] * vector[i]
        factor = factors[slot] = total / products[slot]
        for i in range(len(vector)):
            vector[i] -= factor * changes[slot, i]
    for i in range(len(vector)):
        vector[i] *= scales[i]
    for age in range(oldest, stored):
        slot, total = age % MEMORY, 0.0
        for i in range(len(vector)):
            total += changes[slot, i] * vector[i]
        factor = factors[slot] - total / products[slot]
        for i in range(len(vector)):
            vector[i] += factor * moves[slot, i]
