"""Vector registers as values inside numba kernels.

numba vectorizes simple loops by itself, but cannot keep a block of a matrix product in registers.
These operations lower to portable LLVM vector code. Arrays are C-contiguous, and indexed flat.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from somrpm._runtime.jit import operation, summing_kernel
from somrpm._runtime.jit.machine import FEATURES

LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
QUICK_PAIRS = "+avx2" in FEATURES  # `multiply_add_pairs` is then as quick as `multiply_add`
TILE = 2 * LANES  # float32 values in a vector: two registers, so that two chains are in flight
GROUP = 64  # float32 values in a long vector: as many as a mask has bits
WIDE = 16  # float64 values in a wide vector: the same everywhere, as it fixes an order of summing
QUAD = 4  # float64 values that are gathered at once

Vector = Any  # exists only inside kernels

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOAT, _DOUBLE, _VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
_SINGLES = ir.VectorType(ir.FloatType(), TILE)
_REGISTER = ir.VectorType(ir.FloatType(), LANES)
_LONG = ir.VectorType(ir.FloatType(), GROUP)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDE)
_QUAD = ir.VectorType(ir.DoubleType(), QUAD)


def _vector_at(builder: Any, data: Any, index: Any, width: int) -> Any:
    vector = ir.VectorType(data.type.pointee, width)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    declared = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(declared, operands)


@operation(_SINGLES, None, _INT64)
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, data, index, TILE), align=4)


@operation(_REGISTER, None, _INT64)
def load_short(builder: Any, data: Any, index: Any) -> Any:
    """Load a vector of one register, LANES values."""
    return builder.load(_vector_at(builder, data, index, LANES), align=4)


@operation(_LONG, None, _INT64)
def load_long(builder: Any, data: Any, index: Any) -> Any:
    """Load a vector of GROUP values, which are float32 or unsigned integers."""
    vector = builder.load(_vector_at(builder, data, index, GROUP), align=2)
    return vector if vector.type == _LONG else builder.uitofp(vector, _LONG)


@operation(_SINGLES, None, _INT64)
def load_integers(builder: Any, data: Any, index: Any) -> Any:
    return builder.sitofp(builder.load(_vector_at(builder, data, index, TILE), align=2), _SINGLES)


@operation(_VOID, None, _INT64, _SINGLES)
def store_rounded(builder: Any, data: Any, index: Any, vector: Any) -> None:
    """Store the nearest integers. A value that is out of range, or NaN, gives any integer."""
    nearest = _call(builder, f"llvm.rint.v{TILE}f32", _SINGLES, vector)
    integers = builder.fptosi(nearest, ir.VectorType(data.type.pointee, TILE))
    builder.store(integers, _vector_at(builder, data, index, TILE), align=2)


@operation(_VOID, None, _INT64, None)
def store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(builder, data, index, vector.type.count), align=4)


def _splat(builder: Any, value: Any, lanes: Any) -> Any:
    vector = builder.insert_element(lanes(None), value, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * lanes.count)


@operation(_SINGLES, _FLOAT)
def splat(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _SINGLES)


@operation(_REGISTER, _FLOAT)
def splat_short(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _REGISTER)


@operation(_LONG, _FLOAT)
def splat_long(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _LONG)


@operation(None, None, None, None)
def multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    name = f"llvm.fmuladd.v{first.type.count}{first.type.element.intrinsic_name}"
    return _call(builder, name, first.type, first, second, addend)


# For a product in integers, each float32 lane only lends its bits: to two int16, or to their sum.
_PAIRS, _SUMS = ir.VectorType(ir.IntType(16), 2 * TILE), ir.VectorType(_INT32, TILE)


@operation(_SINGLES, None, _INT64, _INT64)
def load_pairs(builder: Any, data: Any, first: Any, second: Any) -> Any:
    """Load two vectors of int16, and put their values side by side in each lane."""
    rows = [builder.load(_vector_at(builder, data, at, TILE), align=2) for at in (first, second)]
    order = [lane + row * TILE for lane in range(TILE) for row in (0, 1)]
    return builder.bitcast(_shuffle(builder, rows[0], rows[1], order), _SINGLES)


@operation(_SINGLES, _SINGLES, _SINGLES, _SINGLES)
def multiply_add_pairs(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    """Add both products of each lane's pairs to its sum. On x86 that is `vpmaddwd` and `vpaddd`."""
    wide = ir.VectorType(_INT32, 2 * TILE)
    products = builder.mul(
        *(builder.sext(builder.bitcast(v, _PAIRS), wide) for v in (first, second))
    )
    halves = (_shuffle(builder, products, products, list(range(k, 2 * TILE, 2))) for k in (0, 1))
    return builder.bitcast(
        builder.add(builder.add(*halves), builder.bitcast(addend, _SUMS)), _SINGLES
    )


@operation(_SINGLES, _SINGLES)
def sums_as_floats(builder: Any, sums: Any) -> Any:
    return builder.sitofp(builder.bitcast(sums, _SUMS), _SINGLES)


@operation(_SINGLES, _SINGLES, _INT64, _INT64)
def sort_keys(builder: Any, vector: Any, mask: Any, tag: Any) -> Any:
    """Return the absolute values, with `tag` in place of the low bits of `mask`."""
    kept, tag = (builder.trunc(a, _INT32) for a in (builder.xor(mask, _INT64(2**31 - 1)), tag))
    bits = builder.and_(builder.bitcast(vector, _SUMS), _splat(builder, kept, _SUMS))
    return builder.bitcast(builder.or_(bits, _splat(builder, tag, _SUMS)), _SINGLES)


def _as_integers(name: str) -> Any:
    """Compare keys by their bits, which keeps a tag on zero and puts NaN last."""

    def emit(builder: Any, *keys: Any) -> Any:
        bits = (builder.bitcast(key, _SUMS) for key in keys)
        return builder.bitcast(_call(builder, f"llvm.{name}.v{TILE}i32", _SUMS, *bits), _SINGLES)

    return operation(_SINGLES, _SINGLES, _SINGLES)(emit)


lesser_keys, greater_keys = _as_integers("smin"), _as_integers("smax")


@operation(None, None)
def square_root(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{vector.type.count}f32", vector.type, vector)


@operation(None, None)
def absolute(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{vector.type.count}f32", vector.type, vector)


@operation(None, None, None, None, None)
def where_above(builder: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """Pick `then` where first > second. NaN is above nothing, and nothing is above NaN."""
    return builder.select(builder.fcmp_ordered(">", first, second), then, otherwise)


@operation(_INT64, None, None)
def lanes_not_above(builder: Any, first: Any, second: Any) -> Any:
    """Return a bit for each lane, set unless first > second."""
    bits = builder.bitcast(
        builder.fcmp_unordered("<=", first, second), ir.IntType(first.type.count)
    )
    return builder.zext(bits, ir.IntType(64))


@operation(_SINGLES, _INT64, _SINGLES, _SINGLES)
def where_set(builder: Any, bits: Any, then: Any, otherwise: Any) -> Any:
    """Pick `then` in the lanes whose bit is set."""
    flags = ir.VectorType(ir.IntType(1), TILE)
    return builder.select(
        builder.bitcast(builder.trunc(bits, ir.IntType(TILE)), flags), then, otherwise
    )


@operation(_INT64, _INT64)
def lowest_lane(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@operation(_INT64, _INT64)
def without_lowest_lane(builder: Any, bits: Any) -> Any:
    """Clear the lowest lane that is set.

    In numba itself, `bits - 1` is undefined when only the highest lane is set.
    """
    return builder.and_(bits, builder.sub(bits, bits.type(1)))


@operation(_INT64, _INT64)
def count_lanes(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


def _store_transposed(
    builder: Any, source: Any, starts: list[Any], target: Any, to: Any, stride: Any
) -> None:
    rows = [builder.load(_vector_at(builder, source, start, LANES), align=4) for start in starts]
    # Shuffles are quickest within blocks of four lanes. So first put those blocks in place ...
    for step in (size for size in (8, 4) if size < LANES):
        low = [lane + bool(lane & step) * (LANES - step) for lane in range(LANES)]
        rows = [
            _shuffle(builder, rows[i & ~step], rows[i | step], [lane + (i & step) for lane in low])
            for i in range(LANES)
        ]
    # ... and then transpose each, by zipping its rows twice.
    zips = [[(i & ~3) + side + i % 4 // 2 + i % 2 * LANES for i in range(LANES)] for side in (0, 2)]
    firsts = [i for i in range(LANES) if i % 4 < 2]
    for _ in range(2):
        rows = [_shuffle(builder, rows[i], rows[i + 2], z) for i in firsts for z in zips]
    for start, vector in zip(_strided(builder, to, stride), rows, strict=True):
        builder.store(vector, _vector_at(builder, target, start, LANES), align=4)


def _strided(builder: Any, start: Any, stride: Any) -> list[Any]:
    return [builder.add(start, builder.mul(stride, stride.type(row))) for row in range(LANES)]


@operation(_VOID, None, _INT64, _INT64, None, _INT64, _INT64)
def transpose(builder: Any, source: Any, start: Any, stride: Any, *target: Any) -> None:
    """Copy a square of LANES x LANES values, turning its rows into columns.

    The target, like the source, is an array, a start and a stride.
    """
    _store_transposed(builder, source, _strided(builder, start, stride), *target)


@operation(_VOID, None, None, _INT64, None, _INT64, _INT64)
def transpose_listed(builder: Any, source: Any, starts: Any, shift: Any, *target: Any) -> None:
    """Like `transpose`, for rows that lie `shift` beyond the first LANES of `starts`."""
    listed = [builder.load(builder.gep(starts, [_INT32(row)])) for row in range(LANES)]
    _store_transposed(builder, source, [builder.add(start, shift) for start in listed], *target)


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), ir.IntType(8).as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


@operation(_VOID, None, _INT64)
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Ask for a value to be brought into the second cache. It may lie outside the array."""
    _prefetch(builder, data, index)


@operation(_VOID, None, _INT64)
def prefetch_long(builder: Any, data: Any, index: Any) -> None:
    """Like `prefetch`, for the cache lines of GROUP float32 values."""
    for step in range(0, GROUP, 16):
        _prefetch(builder, data, builder.add(index, index.type(step)))


@operation(_DOUBLES, None, _INT64)
def load_wide(builder: Any, data: Any, index: Any) -> Any:
    vector = builder.load(_vector_at(builder, data, index, WIDE), align=4)
    return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)


@operation(_QUAD, _DOUBLE)
def splat_quad(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _QUAD)


@operation(_QUAD, None, _INT64)
def load_quad(builder: Any, data: Any, index: Any) -> Any:
    """Load QUAD float32 values as float64."""
    return builder.fpext(builder.load(_vector_at(builder, data, index, QUAD), align=4), _QUAD)


@operation(_QUAD, None, None, _INT64)
def gather_quad(builder: Any, data: Any, places: Any, index: Any) -> Any:
    """Load the float64 values at QUAD of the unsigned `places`, from `index` on."""
    vector = _QUAD(None)
    for lane in range(QUAD):
        place = builder.load(builder.gep(places, [builder.add(index, _INT64(lane))]))
        value = builder.load(builder.gep(data, [builder.zext(place, _INT64)]))
        vector = builder.insert_element(vector, value, _INT32(lane))
    return vector


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        low, high = (list(range(start, start + half)) for start in (0, half))
        vector = combine(*(_shuffle(builder, vector, vector, part) for part in (low, high)))
    return builder.extract_element(vector, _INT32(0))


@operation(_DOUBLE, None)
def total(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, builder.fadd)


@operation(_FLOAT, None)
def smallest(builder: Any, vector: Any) -> Any:
    """Return the least lane of a vector without NaN."""
    return _fold(
        builder, vector, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )


# log and exp as plain arithmetic, since a call into the C library keeps a loop from vectorizing.
# The series are summed as trees (Estrin's scheme), so that products need not wait on each other.
LN2 = math.log(2)
MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
ATANH_SERIES = tuple(2 / power for power in range(1, 20, 2))
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12))


@summing_kernel
def vector_log(value: float) -> float:
    """Return the logarithm of a positive normal number, to a few units in the last place."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << MANTISSA_BITS)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    c, x = ATANH_SERIES, ratio * ratio
    x2 = x * x
    x4 = x2 * x2
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    high = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2 + (c[8] + c[9] * x) * x4
    return np.int32(exponent) * LN2 + ratio * (low + high * x4)


@summing_kernel
def vector_exp(value: float) -> float:
    """Return the exponential of a number between -700 and 700, to 13 digits or more."""
    exponent = np.rint(value * (1 / LN2))
    c, x = EXP_SERIES, value - exponent * LN2
    x2 = x * x
    x4 = x2 * x2
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * x2
    total = low + (middle + high * x4) * x4
    return total * np.int64((np.int32(exponent) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float64)
