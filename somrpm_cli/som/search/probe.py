"""The neurons, made ready for a float32 search whose error is bounded.

Write y and v for a pixel and a neuron, centred and scaled. The nearest neuron has the least score
|v|^2 - 2 y.v. An orthonormal basis splits each into a head and a tail; with no basis, all is head.
The kernels compute a = |v|^2 - 2 y_head.v_head in float32, which misses the score by at most

    2 |y_tail| |v_tail| + c m,   where m = sqrt(|y|^2 + 1).

With g(n) = `rounding(n)`, c is the sum of

    g(head) (|v|^2 + 2 |v|)      the product itself, a sum of `head` terms;
    2 g(terms) |v_head|_1        the projection, which is off by g(terms) m in each component;
    1e-10 bands                  underflow, and the float64 distance's own rounding while |y| < FAR.

By Cauchy-Schwarz that is at most reach * slack, one number of the pixel times one of the neuron:

    reach^2 >= |y_tail|^2 + SHARE^2 m^2,       slack^2 >= 4 |v_tail|^2 + (c / SHARE)^2.

The same step bounds the error of a difference of two scores by reach times

    hypot(2 |v_tail - v'_tail|, (p + p' + 2 g(terms) sqrt(head) |v_head - v'_head|) / SHARE),

where p is c without the projection's part. That is far tighter for neurons that lie close together.
A pixel beyond FAR has infinite reach, so that every neuron gets the float64 distance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.jit import kernel_part, summing_kernel
from somrpm_cli.simd import TILE, Vector, multiply_add, splat, square_root, where_above
from somrpm_cli.som.search.tiles import PANEL, as_panels, padded

SHARE = 1 / 32
FAR = 1e6
MOST_TERMS = 1_000_000
PAIRS_KEPT = 61  # of each neuron; prime, so that other panels' neurons get places of their own
SAFETY = 1.001  # covers the few roundings in working out the bounds themselves


def rounding(terms: int) -> float:
    """Bound the relative error of a float32 sum of at most MOST_TERMS rounded products."""
    return 1.25 * (terms + 8) * 2.0**-24


class Frame(NamedTuple):
    """The coordinates y = (x - centre) * scale, in which float32 neither cancels nor overflows."""

    centre: Array  # float32
    scale: float  # a power of two

    @staticmethod
    def around(weights: Array, centred: bool) -> "Frame":
        centre = weights.mean(axis=0) if centred else np.zeros(weights.shape[1])
        centre = centre.astype(np.float32)
        spread = math.sqrt(
            Frame(centre, 1.0).place(weights, np.arange(0, len(weights), 3))[1].mean()
        )
        return Frame(centre, 2.0 ** -min(max(math.frexp(spread)[1], -100), 100))

    def place(self, points: Array, listed: Array | None = None) -> tuple[Array, Array]:
        """Return the listed float64 points, or all, in this frame, and their squared lengths."""
        listed = np.arange(len(points)) if listed is None else listed
        return _move_into(points, listed, self.centre, self.scale)


@summing_kernel
def _move_into(points: Array, listed: Array, centre: Array, scale: float) -> tuple[Array, Array]:
    moved, lengths = np.empty((len(listed), points.shape[1])), np.empty(len(listed))
    for j in range(len(listed)):
        point, length = points[listed[j]], 0.0
        for k in range(len(point)):
            moved[j, k] = (point[k] - centre[k]) * scale
            length += moved[j, k] ** 2
        lengths[j] = length
    return moved, lengths


class Product(NamedTuple):
    """out = bias + matrix y, in the form that one kind of pixel storage multiplies by."""

    frame: Frame
    panels: Array
    bias: Array
    outputs: int

    @staticmethod
    def unbiased(frame: Frame, panels: Array, outputs: int) -> "Product":
        return Product(frame, panels, np.zeros(padded(outputs, PANEL) + TILE, np.float32), outputs)


NO_PRODUCT = Product.unbiased(
    Frame(np.empty(0, np.float32), 1.0), np.empty((0, 0, 0), np.float32), 0
)


class Probe(NamedTuple):
    """The neurons stand in slots, panel by panel. All but `weights` is in the slots' order."""

    weights: Array  # float64, as given
    neurons: Array  # in each slot
    lengths: Array  # |v|^2
    product: Product
    slack: Array
    product_slack: Array  # p / SHARE
    heads: Array  # (neurons, head) in the frame; no columns if there is no basis
    projection_slack: float  # 2 g(terms) sqrt(head) / SHARE
    margin: float  # see `tail_margin`
    pair_bounds: Array  # (neurons, PAIRS_KEPT) int64, filled in as a screen needs them


def whole_probe(
    weights: Array, neurons: Array, frame: Frame, terms: int, panels: Callable[..., Array]
) -> Probe:
    """Probe with whole spectra, in sums of at most `terms`, laid out by the storage's `panels`."""
    moved, lengths = frame.place(weights, neurons)
    product = Product.unbiased(frame, panels(moved, -2.0, frame.scale), len(neurons))
    return _bounded(weights, neurons, lengths, product, np.empty((len(neurons), 0)), terms)


def head_probe(weights: Array, neurons: Array, frame: Frame, terms: int, basis: Array) -> Probe:
    """Probe with heads, which were projected on the rows of `basis` in sums of at most `terms`."""
    moved, lengths = frame.place(weights, neurons)
    heads = moved @ basis.T
    return _bounded(weights, neurons, lengths, _product_of(heads, frame), heads, terms)


def narrowed(probe: Probe, terms: int, head: int) -> Probe:
    """Return what `head_probe` gives for only the first rows of the basis."""
    heads = probe.heads[:, :head].copy()
    product = _product_of(heads, probe.product.frame)
    return _bounded(probe.weights, probe.neurons, probe.lengths, product, heads, terms)


def _product_of(heads: Array, frame: Frame) -> Product:
    return Product.unbiased(frame, as_panels(heads, PANEL, -2.0), len(heads))


def _bounded(
    weights: Array, neurons: Array, lengths: Array, product: Product, heads: Array, terms: int
) -> Probe:
    (count, head), projection = heads.shape, 2 * rounding(terms) / SHARE
    probe = Probe(
        weights,
        neurons,
        lengths,
        product,
        np.empty(count, np.float32),
        np.empty(count),
        heads,
        projection * math.sqrt(head),
        tail_margin(terms, head),
        np.zeros((count if head else 0, PAIRS_KEPT), np.int64),
    )
    _set_bias_and_slacks(probe, rounding(head or terms), projection)
    return probe


@summing_kernel
def _set_bias_and_slacks(probe: Probe, product_rounding: float, projection: float) -> None:
    head, underflow = probe.heads.shape[1], 1e-10 * probe.weights.shape[1]
    for j in range(len(probe.lengths)):
        length, explained, absolute = probe.lengths[j], 0.0, 0.0
        for k in range(head):
            explained += probe.heads[j, k] ** 2
            absolute += abs(probe.heads[j, k])
        tail = max(length - explained, 0.0) if head else 0.0
        own = SAFETY * (product_rounding * (length + 2 * np.sqrt(length)) + underflow) / SHARE
        slack = SAFETY * np.sqrt(4 * tail + (own + projection * absolute) ** 2)
        probe.product.bias[j] = length
        probe.product_slack[j] = own if length < FAR**2 else np.inf
        probe.slack[j] = slack if length < FAR**2 else np.inf


def tail_margin(terms: int, head: int) -> float:
    """Return the share of m^2 to add to |y|^2 - |y_head|^2, as float32 gave them, for reach^2."""
    # |y|^2 is off by g |y|^2, and |y_head|^2 by 2 g |y| |y_head|_1 <= 2 g sqrt(head) |y|^2.
    error = rounding(max(terms, head))
    return (SHARE**2 + (2 * math.sqrt(head) + 3) * error) * (1 + error) * (1 + head * error)


@kernel_part
def reach_of(lengths: Vector, tails: Vector, margin: float) -> Vector:
    """Return the vector of reaches, from vectors of |y|^2 and |y_tail|^2."""
    reach = square_root(multiply_add(lengths + splat(1.0), splat(margin), tails))
    return where_above(splat(FAR**2), lengths, reach, splat(np.inf))
