"""How far a set of colours is from the wanted differences, as some viewers see it.

A neuron's free variables are three angles, and its linear RGB is `brightness` of their sines.
So no colour can leave the gamut, and one can rest on its surface at a finite angle.
"""

import math

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.color.space import TOE_END, TOE_SLOPE, TOE_START, XYZ_FROM_LINEAR
from somrpm_cli.jit import summing_kernel
from somrpm_cli.rpm.distances import drop_repeats
from somrpm_cli.rpm.elementary import vector_exp, vector_log

WANTED, WEIGHT, LEAST = range(3)  # the tables of a pair's terms, laid out as in PairDistances
TOE = 0.15  # the share of `brightness` that is linear, so that its slope never vanishes
TINY = np.float32(1e-6)


def brightness(sines: Array) -> Array:
    level = (1 + sines) / 2
    return level * (TOE + (1 - TOE) * level)


class Stress:
    """The sum over views and pairs of weight (dE - wanted)^2 + crowding max(0, least - dE)^2."""

    def __init__(
        self,
        wanted: Array,
        weight: Array,
        least: Array,
        crowding: float,
        views: Array,
        shares: Array,
    ) -> None:
        """Take three symmetric matrices, and for each view a matrix on linear RGB and a share."""
        neurons = len(wanted)
        own = np.arange(neurons)[:, None]
        partners = (own + 1 + np.arange(neurons // 2)) % neurons
        self.terms = np.array([term[own, partners] for term in (wanted, weight, least)], np.float32)
        drop_repeats(self.terms)
        self.crowding, self.views, self.shares = np.float32(crowding), views, shares
        self.work = np.empty((6, neurons + neurons // 2), np.float32)
        self.slopes = np.empty((6, neurons))

    def __call__(self, angles: Array) -> tuple[float, Array]:
        """Return the stress and its gradient, for angles (3, neurons) laid flat."""
        single = angles.astype(np.float32)  # NumPy vectorises only this sine
        sines = np.sin(single)
        linear = brightness(sines).reshape(3, -1)
        value, gradient = 0.0, np.zeros(linear.shape)
        for view, share in zip(self.views, self.shares, strict=True):
            _see(linear, view, self.work, self.slopes)
            value += share * _add_pulls(self.terms, self.crowding, self.work)
            _pull_back(self.work, self.slopes, view, share, gradient)
        return value, gradient.ravel() * ((1 + (1 - TOE) * sines) / 2 * np.cos(single))


@summing_kernel
def _see(linear: Array, view: Array, work: Array, slopes: Array) -> None:
    """Put CIELAB into the first three rows of `work`, and keep the slopes of its two curves."""
    neurons = linear.shape[1]
    for c in range(3):
        for i in range(neurons):
            slopes[c, i] = (
                view[c, 0] * linear[0, i] + view[c, 1] * linear[1, i] + view[c, 2] * linear[2, i]
            )
    for c in range(3):
        for i in range(neurons):
            xyz = 0.0
            for k in range(3):
                seen = slopes[k, i]
                xyz += XYZ_FROM_LINEAR[c, k] * (0.0 if seen < 0 else 1.0 if seen > 1 else seen)
            root = vector_exp(vector_log(xyz if xyz > TOE_END else TOE_END) * (1 / 3))
            work[3 + c, i] = root if xyz > TOE_END else TOE_SLOPE * xyz + TOE_START
            slopes[3 + c, i] = 1 / (3 * root * root)
    for i in range(neurons):
        x, y, z = work[3, i], work[4, i], work[5, i]
        work[0, i], work[1, i], work[2, i] = 116 * y - 16, 500 * (x - y), 200 * (y - z)
    for c in range(3):
        for i in range(neurons, work.shape[1]):
            work[c, i] = work[c, i - neurons]
        for i in range(work.shape[1]):
            work[3 + c, i] = 0


@summing_kernel
def _add_pulls(terms: Array, crowding: np.float32, work: Array) -> float:
    """Add half the gradient in CIELAB to the last three rows of `work`, and return the stress."""
    _, neurons, partners = terms.shape
    zero = np.float32(0)
    total = 0.0
    for i in range(neurons):
        own_l, own_a, own_b = work[0, i], work[1, i], work[2, i]
        value = pull_l = pull_a = pull_b = zero
        for k in range(partners):
            j = np.uint64(i + 1 + k)
            dl, da, db = own_l - work[0, j], own_a - work[1, j], own_b - work[2, j]
            delta = math.sqrt(dl * dl + da * da + db * db + TINY)
            excess, lack = delta - terms[WANTED, i, k], terms[LEAST, i, k] - delta
            lack = lack if lack > zero else zero
            tension, pressure = terms[WEIGHT, i, k] * excess, crowding * lack
            value += tension * excess + pressure * lack
            pull = (tension - pressure) / delta
            pull_l += pull * dl
            pull_a += pull * da
            pull_b += pull * db
            work[3, j] -= pull * dl
            work[4, j] -= pull * da
            work[5, j] -= pull * db
        work[3, i] += pull_l
        work[4, i] += pull_a
        work[5, i] += pull_b
        total += float(value)
    for c in range(3, 6):
        for i in range(partners):
            work[c, i] += work[c, neurons + i]
    return total


@summing_kernel
def _pull_back(work: Array, slopes: Array, view: Array, share: float, gradient: Array) -> None:
    """Carry the gradient from CIELAB back to linear RGB."""
    for i in range(gradient.shape[1]):
        x = 500 * work[4, i] * slopes[3, i]
        y = (116 * work[3, i] - 500 * work[4, i] + 200 * work[5, i]) * slopes[4, i]
        z = -200 * work[5, i] * slopes[5, i]
        for k in range(3):
            if 0 <= slopes[k, i] <= 1:
                seen = (
                    XYZ_FROM_LINEAR[0, k] * x
                    + XYZ_FROM_LINEAR[1, k] * y
                    + XYZ_FROM_LINEAR[2, k] * z
                )
                for c in range(3):
                    gradient[c, i] += 2 * share * view[k, c] * seen
