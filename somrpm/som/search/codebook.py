"""The neurons' weights, prepared for a float32 search whose error is bounded.

Write y and v for a pixel and a neuron, centered and scaled. The BMU has the least score
|v|^2 - 2 y.v. An orthonormal basis of k rows splits each into a projection (y_p, v_p) and a
residual (y_r, v_r). Without a basis, the projection is the whole spectrum. The kernels compute
|v|^2 - 2 y_p.v_p in float32, which misses the score by at most

    2 |y_r| |v_r| + c m,   where m = sqrt(|y|^2 + 1).

With g(n) = `rounding(n)`, c is the sum of

    g(k) (|v|^2 + 2 |v|)      for the product itself, a sum of k terms;
    2 |d| (1 + g(terms) sqrt(k))
                              for rounding v_p by d, if the product is in integers;
    2 g(terms) |v_p|_1        for projecting, which is off by g(terms) m in each component;
    1e-10 bands               for underflow, and the float64 distance's rounding while |y| < FAR.

By Cauchy-Schwarz that is at most E e, the pixel's error factor times the neuron's:

    E^2 >= |y_r|^2 + SHARE^2 m^2,       e^2 >= 4 |v_r|^2 + (c / SHARE)^2.

The same step bounds the error of a difference of two scores by E times

    hypot(2 |v_r - v'_r|, (p + p' + 2 g(terms) sqrt(k) |v_p - v'_p|) / SHARE),

where p is c without the part for projecting. That is far tighter for neurons that lie close
together. A pixel beyond FAR has an infinite E, so that every neuron gets the float64 distance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somrpm._runtime.jit import kernel_part, summing_kernel
from somrpm._runtime.simd import (
    QUICK_PAIRS,
    TILE,
    Vector,
    multiply_add,
    splat,
    square_root,
    where_above,
)
from somrpm._runtime.threads import PART_VALUES, even_parts, for_each
from somrpm._runtime.tiles import PANEL, as_panels, padded
from somrpm._typing import Array

SHARE = 1 / 32
FAR = 1e6
MOST_TERMS = 1_000_000
INTEGER_DIMENSIONS = 32 if QUICK_PAIRS else math.inf  # from which a product in integers pays
PAIRS_KEPT = 256  # of each neuron
SAFETY = 1.001  # covers the few roundings in working out the bounds themselves


def rounding(terms: int) -> float:
    """Bound the relative error of a float32 sum of at most MOST_TERMS rounded products."""
    return 1.25 * (terms + 8) * 2.0**-24


class Frame(NamedTuple):
    """The coordinates y = (x - center) * scale, in which float32 neither cancels nor overflows."""

    center: Array  # float32
    scale: float  # a power of two

    @staticmethod
    def around(weights: Array, centered: bool) -> Frame:
        center = weights.mean(axis=0) if centered else np.zeros(weights.shape[1])
        center = center.astype(np.float32)
        spread = math.sqrt(
            Frame(center, 1.0).place(weights, np.arange(0, len(weights), 3))[1].mean()
        )
        return Frame(center, 2.0 ** -min(max(math.frexp(spread)[1], -100), 100))

    def place(self, points: Array, listed: Array | None = None) -> tuple[Array, Array]:
        """Return the listed float64 points, or all, in this frame, and their squared lengths."""
        listed = np.arange(len(points)) if listed is None else listed
        moved, lengths = np.empty((len(listed), points.shape[1])), np.empty(len(listed))
        _move_into(points, listed, self.center, self.scale, moved, lengths)
        return moved, lengths


@summing_kernel
def _move_into(
    points: Array, listed: Array, center: Array, scale: float, moved: Array, lengths: Array
) -> None:
    for j in range(len(listed)):
        point, length = points[listed[j]], 0.0
        for k in range(len(point)):
            moved[j, k] = (point[k] - center[k]) * scale
            length += moved[j, k] ** 2
        lengths[j] = length


class Product(NamedTuple):
    """out = bias + matrix y, in the form that one kind of pixel storage multiplies by."""

    frame: Frame
    panels: Array
    bias: Array
    outputs: int
    width: int  # outputs in a panel; sparse rows keep several panels in each entry of `panels`
    panel_count: int

    @staticmethod
    def unbiased(frame: Frame, panels: Array, outputs: int, width: int = PANEL) -> Product:
        bias = np.zeros(padded(outputs, PANEL) + TILE, np.float32)
        return Product(frame, panels, bias, outputs, width, -(-outputs // width))


NO_PRODUCT = Product.unbiased(
    Frame(np.empty(0, np.float32), 1.0), np.empty((0, 0, 0), np.float32), 0
)


class Codebook(NamedTuple):
    """The neurons stand in slots, panel by panel. All but `weights` is in the slots' order."""

    weights: Array  # float64, as given
    neurons: Array  # in each slot
    lengths: Array  # |v|^2
    product: Product
    unit: float  # of the product's panels, if they hold pairs of int16; otherwise 0
    errors: Array  # the factors e
    product_errors: Array  # p / SHARE
    projections: Array  # (neurons, k) in the frame; no columns if there is no basis
    projection_error: float  # 2 g(terms) sqrt(k) / SHARE
    margin: float  # see `residual_margin`
    pair_bounds: Array  # (neurons, PAIRS_KEPT): a cache, in which 0 is an empty place


def full_codebook(
    weights: Array, neurons: Array, frame: Frame, terms: int, product_of: Callable[..., Product]
) -> Codebook:
    """Score whole spectra, in sums of at most `terms`, laid out by the storage's `product`."""
    moved, lengths = frame.place(weights, neurons)
    product = product_of(frame, moved, -2.0)
    return _bounded(weights, neurons, lengths, product, np.empty((len(neurons), 0)), terms)


def projected_codebook(
    weights: Array, neurons: Array, frame: Frame, terms: int, basis: Array
) -> Codebook:
    """Score pixels that were projected on the rows of `basis` in sums of at most `terms`."""
    projections, lengths = np.empty((len(neurons), len(basis))), np.empty(len(neurons))

    def project(slots: slice) -> None:
        moved, lengths[slots] = frame.place(weights, neurons[slots])
        projections[slots] = moved @ basis.T

    for_each(project, even_parts(len(neurons), max(PART_VALUES // weights.shape[1], 1)))
    return _of_projections(weights, neurons, lengths, frame, projections, terms)


def narrowed(codebook: Codebook, terms: int, dimensions: int) -> Codebook:
    """Return what `projected_codebook` gives for only the first rows of the basis."""
    weights, neurons, lengths, product = codebook[:4]
    projections = codebook.projections[:, :dimensions].copy()
    return _of_projections(weights, neurons, lengths, product.frame, projections, terms)


def _of_projections(
    weights: Array, neurons: Array, lengths: Array, frame: Frame, projections: Array, terms: int
) -> Codebook:
    (count, dimensions), longest = projections.shape, math.sqrt(lengths.max())
    if dimensions < INTEGER_DIMENSIONS or not 1 / FAR < longest < FAR:
        product = Product.unbiased(frame, as_panels(projections, PANEL, -2.0), count)
        return _bounded(weights, neurons, lengths, product, projections, terms)
    step = longest / (2**15 - 1)
    integers = np.zeros((padded(count, PANEL), padded(dimensions, 2)), np.int16)
    integers[:count, :dimensions] = nearest = np.rint(projections / step)
    panels = integers.view(np.float32).reshape(-1, PANEL, integers.shape[1] // 2).swapaxes(1, 2)
    product = Product.unbiased(frame, panels.copy(), count)
    missed = np.linalg.norm(nearest * step - projections, axis=1)
    return _bounded(weights, neurons, lengths, product, projections, terms, -2 * step, missed)


def _bounded(
    weights: Array, neurons: Array, lengths: Array, product: Product, projections: Array,
    terms: int, unit: float = 0.0, missed: Array | float = 0.0,
) -> Codebook:  # fmt: skip
    """Return a codebook with its error bounds.

    `unit` and `missed`, which is |d|, are for a product in integers.
    """
    (count, dimensions), projection = projections.shape, 2 * rounding(terms) / SHARE
    codebook = Codebook(
        weights,
        neurons,
        lengths,
        product,
        unit,
        np.empty(count, np.float32),
        np.full(count, 2 * missed * (1 + rounding(terms) * math.sqrt(dimensions))),
        projections,
        projection * math.sqrt(dimensions),
        residual_margin(terms, dimensions),
        np.zeros((count if dimensions else 0, PAIRS_KEPT), np.uint32),
    )
    _set_bias_and_errors(codebook, rounding(dimensions or terms), projection)
    return codebook


@summing_kernel
def _set_bias_and_errors(codebook: Codebook, product_rounding: float, projection: float) -> None:
    """Fill in each neuron's bias and error bounds.

    On entry, `product_errors` holds the part of p that is due to a product in integers.
    """
    dimensions, underflow = codebook.projections.shape[1], 1e-10 * codebook.weights.shape[1]
    for j in range(len(codebook.lengths)):
        length, explained, absolute = codebook.lengths[j], 0.0, 0.0
        for k in range(dimensions):
            explained += codebook.projections[j, k] ** 2
            absolute += abs(codebook.projections[j, k])
        residual = max(length - explained, 0.0) if dimensions else 0.0
        own = product_rounding * (length + 2 * np.sqrt(length)) + codebook.product_errors[j]
        own = SAFETY * (own + underflow) / SHARE
        errors = SAFETY * np.sqrt(4 * residual + (own + projection * absolute) ** 2)
        codebook.product.bias[j] = 0.0 if codebook.unit else length
        codebook.product_errors[j] = own if length < FAR**2 else np.inf
        codebook.errors[j] = errors if length < FAR**2 else np.inf


def residual_margin(terms: int, dimensions: int) -> float:
    """Return the share of m^2 to add to |y|^2 - |y_p|^2, as float32 gave them, for E^2."""
    # |y|^2 is off by g |y|^2, and |y_p|^2 by 2 g |y| |y_p|_1 <= 2 g sqrt(k) |y|^2.
    error = rounding(max(terms, dimensions))
    return (
        (SHARE**2 + (2 * math.sqrt(dimensions) + 3) * error)
        * (1 + error)
        * (1 + dimensions * error)
    )


@kernel_part
def pixel_errors(lengths: Vector, residuals: Vector, margin: float) -> Vector:
    """Return the vector of the factors E, from vectors of |y|^2 and |y_r|^2."""
    pixel_error = square_root(multiply_add(lengths + splat(1.0), splat(margin), residuals))
    return where_above(splat(FAR**2), lengths, pixel_error, splat(np.inf))
