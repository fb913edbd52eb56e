"""The stress that the fitted palettes minimize, so that color difference follows distance.

A neuron's free variables are three angles, and its linear RGB is `brightness` of their sines. So
no color can leave the gamut, and one can rest on its surface.
"""

import math
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import kernel_part
from somrpm._runtime.simd import (
    TILE,
    Vector,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    where_above,
)
from somrpm._runtime.tiles import aligned, padded
from somrpm._typing import Array
from somrpm.color.lbfgs import lane_sum, minimize
from somrpm.color.space import (
    LAB_FROM_ROOTS,
    LIGHTNESS_OFFSET,
    TOE_END,
    TOE_SLOPE,
    TOE_START,
    XYZ_FROM_LINEAR,
    lab_to_bytes,
    linear_to_srgb,
    to_linear,
)

TOE = 0.15  # the share of `brightness` that is linear, so that its slope never vanishes
TINY = 1e-6
DARKEST, PALEST = 35 + LIGHTNESS_OFFSET, 82 + LIGHTNESS_OFFSET  # beyond these, hues fade
ROUNDING = 1.5 * 2**23  # a float32 of this size has no fraction
VIEW, XYZ, LAB, BACK_FROM_LAB, BACK_FROM_XYZ, BACK_FROM_VIEW = range(6)  # a view's matrices


def brightness(sines: Array) -> Array:
    level = (1 + sines) / 2
    return level * (TOE + (1 - TOE) * level)


def to_angles(lab: Array) -> Array:
    """Return the (neurons, 3) variables of colors, which are first brought inside the gamut."""
    linear = to_linear(lab_to_bytes(lab.T.copy()) / 255).clip(0.01, 0.99)
    level = (np.sqrt(TOE**2 + 4 * (1 - TOE) * linear) - TOE) / (2 * (1 - TOE))
    return np.arcsin(2 * level - 1)


def from_angles(angles: Array) -> Array:
    return linear_to_srgb(brightness(np.sin(angles)))


class Stress(NamedTuple):
    """The sum over views and pairs of weight (dE - wanted)^2 + crowding max(0, least - dE)^2.

    The neurons are taken a tile at a time, one in each lane. Each step pairs the tile, lane by
    lane, with the neurons from `others[step]` on. Colors lie flat, as three padded rows.
    """

    terms: Array  # (steps, 3, TILE): wanted, weight and least
    others: Array
    first_steps: Array  # of each tile
    crowding: float
    glare: Array
    matrices: Array  # (views, 6, 3, 3)
    shares: Array
    scales: Array
    work: tuple[Array, ...]
    stiffness: Array  # of the pairs of the tile at hand
    reactions: Array  # the pulls on `others`, a row for each shift within a tile

    @staticmethod
    def of(
        wanted: Array, weight: Array, least: Array, crowding: float, views: Array, shares: Array,
        glare: Array | float = 0.0,
    ) -> Stress:  # fmt: skip
        """Take three symmetric matrices, and for each view a matrix on linear RGB and a share.

        `glare` is each neuron's penalty for a lightness beyond DARKEST or PALEST.
        """
        neurons = len(wanted)
        width = padded(neurons, TILE) + TILE
        later = np.arange(width).reshape(-1, TILE).T.ravel()  # by shift, then by tile
        tile, place = np.nonzero((later > np.arange(0, neurons, TILE)[:, None]) & (later < neurons))
        pairs = (tile * TILE * width + later[place])[:, None] + np.arange(TILE) * (width + 1)
        terms, square = aligned(len(pairs), 3, TILE), aligned(width, width)
        for index, term in enumerate((wanted, weight, least)):
            square[:neurons, :neurons] = term
            terms[:, index] = square.take(pairs)

        matrices = [
            [
                view, XYZ_FROM_LINEAR, LAB_FROM_ROOTS,
                2 * share * LAB_FROM_ROOTS.T, XYZ_FROM_LINEAR.T, view.T,
            ]
            for view, share in zip(views, shares, strict=True)
        ]  # fmt: skip
        glares, scales = aligned(width), np.zeros((3, width))
        glares[:neurons] = glare
        # A guess at each angle's inverse curvature, which grows with the weight of its pairs.
        scales[:, :neurons] = 1e-4 * neurons / np.sqrt(neurons * weight.sum(1) + 0.2)
        return Stress(
            terms, later[place], np.searchsorted(tile, np.arange(width // TILE)), float(crowding),
            glares, np.array(matrices, np.float32), shares, scales.ravel(),
            tuple(aligned(7, 3 * width)), aligned(neurons * TILE), aligned(3 * width * TILE),
        )  # fmt: skip

    def fit(self, angles: Array, steps: int) -> tuple[float, Array]:
        """Return the least stress found from (neurons, 3) angles, and its angles."""
        start = np.pad(angles.T, ((0, 0), (0, len(self.glare) - len(angles))))
        value, found = minimize(self, start.ravel(), self.scales, steps)
        return value, found.reshape(3, -1).T[: len(angles)].astype(np.float64)

    def evaluate(self, angles: Array, gradient: Array) -> float:
        """Fill in the gradient, and return the stress. This is compiled into `minimize`."""
        linear, angle_slopes, gamut_slopes, root_slopes, first, second, pulls = self.work
        zero, one, value = splat(0.0), splat(1.0), 0.0
        for i in range(0, len(angles), TILE):
            sine, cosine = _sine_and_cosine(load(angles, i))
            level = (one + sine) * splat(0.5)
            store(linear, i, level * (splat(TOE) + splat(1 - TOE) * level))
            store(angle_slopes, i, (splat(TOE / 2) + splat(1 - TOE) * level) * cosine)
            store(gradient, i, zero)
        for view in range(len(self.shares)):
            matrices = self.matrices[view]
            _mix(matrices, VIEW, linear, first)
            for i in range(0, len(angles), TILE):
                seen = load(first, i)
                store(first, i, _clipped(seen, zero, one))
                store(gamut_slopes, i, where_above(zero, seen * (one - seen), zero, one))
            _mix(matrices, XYZ, first, second)
            for i in range(0, len(angles), TILE):
                root, slope = _lab_curve(load(second, i))
                store(second, i, root)
                store(root_slopes, i, slope)
                store(pulls, i, zero)
            _mix(matrices, LAB, second, first)
            value += self.shares[view] * _add_pulls(
                self.terms, self.others, self.first_steps, self.crowding, self.glare, first, pulls,
                self.stiffness, self.reactions,
            )  # fmt: skip
            _mix(matrices, BACK_FROM_LAB, pulls, first)
            _multiply(first, root_slopes)
            _mix(matrices, BACK_FROM_XYZ, first, second)
            _multiply(second, gamut_slopes)
            _mix(matrices, BACK_FROM_VIEW, second, first)
            for i in range(0, len(angles), TILE):
                store(gradient, i, load(gradient, i) + load(first, i) * load(angle_slopes, i))
        return value


@kernel_part
def _add_pulls(
    terms: Array, others: Array, first_steps: Array, crowding: float, glare: Array, lab: Array,
    pulls: Array, stiffness: Array, reactions: Array,
) -> float:  # fmt: skip
    """Add half the gradient in CIELAB to `pulls`, and return the stress."""
    a, b, zero, total = len(glare), 2 * len(glare), splat(0.0), 0.0
    for tile in range(len(first_steps) - 1):
        i, begin = tile * TILE, first_steps[tile]
        partners = others[begin : first_steps[tile + 1]]
        own_l, own_a, own_b = load(lab, i), load(lab, a + i), load(lab, b + i)
        excess = own_l - _clipped(own_l, splat(DARKEST), splat(PALEST))
        store(pulls, i, load(pulls, i) + load(glare, i) * excess)
        value = load(glare, i) * excess * excess
        # As one loop, these two would run out of registers, and take twice as long.
        for step in range(len(partners)):
            j, term = partners[step], 3 * TILE * (begin + step)
            dl, da, db = own_l - load(lab, j), own_a - load(lab, a + j), own_b - load(lab, b + j)
            squares = multiply_add(dl, dl, multiply_add(da, da, multiply_add(db, db, splat(TINY))))
            delta = square_root(squares)
            excess, lack = delta - load(terms, term), load(terms, term + 2 * TILE) - delta
            lack = where_above(lack, zero, lack, zero)
            tension, pressure = load(terms, term + TILE) * excess, splat(crowding) * lack
            value = multiply_add(tension, excess, multiply_add(pressure, lack, value))
            store(stiffness, step * TILE, (tension - pressure) / delta)
        for row in range(0, len(lab), len(glare)):
            own, own_pull = load(lab, row + i), zero
            for step in range(len(partners)):
                j = partners[step]
                pull = load(stiffness, step * TILE) * (own - load(lab, row + j))
                # A store that is not aligned is slow, so each shift has its own sums.
                place = row + j + (j & (TILE - 1)) * (len(lab) - 1)
                store(reactions, place, load(reactions, place) - pull)
                own_pull = own_pull + pull
            store(pulls, row + i, load(pulls, row + i) + own_pull)
        total += lane_sum(value, stiffness[:TILE])
    for shift in range(TILE):
        for i in range(0, len(lab) - TILE, TILE):
            store(pulls, i + shift, load(pulls, i + shift) + load(reactions, shift * len(lab) + i))
            store(reactions, shift * len(lab) + i, zero)
    return total


@kernel_part
def _mix(matrices: Array, which: int, colors: Array, out: Array) -> None:
    """Multiply each color by a matrix."""
    width = len(colors) // 3
    for row in range(matrices.shape[1]):
        factors = matrices[which, row]
        x, y, z = splat(factors[0]), splat(factors[1]), splat(factors[2])
        for i in range(0, width, TILE):
            mixed = x * load(colors, i) + y * load(colors, width + i)
            store(out, row * width + i, mixed + z * load(colors, 2 * width + i))


@kernel_part
def _multiply(values: Array, factors: Array) -> None:
    for i in range(0, len(values), TILE):
        store(values, i, load(values, i) * load(factors, i))


@kernel_part
def _clipped(values: Vector, low: Vector, high: Vector) -> Vector:
    return where_above(values, high, high, where_above(values, low, values, low))


@kernel_part
def _sine_and_cosine(angles: Vector) -> tuple[Vector, Vector]:
    """Return both from their Taylor series at half the angle, less any whole turns."""
    turns = angles * splat(1 / math.tau)
    half = (turns - (turns + splat(ROUNDING) - splat(ROUNDING))) * splat(math.pi)
    one = sine = cosine = splat(1.0)
    for power in range(12, 0, -2):
        sine = one - sine * half * half * splat(1 / (power * (power + 1)))
        cosine = one - cosine * half * half * splat(1 / (power * (power - 1)))
    sine = sine * half
    return (sine + sine) * cosine, one - (sine + sine) * sine


@kernel_part
def _lab_curve(xyz: Vector) -> tuple[Vector, Vector]:
    """Return CIELAB's cube root, with its straight toe, and the slope."""
    end = splat(TOE_END)
    cube = where_above(xyz, end, xyz, end)
    root = square_root(square_root(cube * square_root(square_root(cube))))  # the power 5/16
    for _ in range(3):  # Newton's method
        root = (root + root + cube / (root * root)) * splat(1 / 3)
    toe = splat(TOE_SLOPE) * xyz + splat(TOE_START)
    return where_above(xyz, end, root, toe), splat(1 / 3) / (root * root)
