"""Vector registers as values inside numba kernels.

numba vectorizes simple loops by itself, but cannot keep a block of a matrix product in registers.
These operations lower to portable LLVM vector code. Arrays are C-contiguous, and indexed flat.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from somrpm._runtime.jit import summing_kernel

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
TILE = 2 * LANES  # float32 values in a vector: two registers, so that two chains are in flight
GROUP = 64  # float32 values in a long vector: as many as a mask has bits
WIDE = 16  # float64 values in a wide vector: the same everywhere, as it fixes an order of summing

Vector = Any  # exists only inside kernels

_INT32 = ir.IntType(32)
_SINGLES = ir.VectorType(ir.FloatType(), TILE)
_REGISTER = ir.VectorType(ir.FloatType(), LANES)
_LONG = ir.VectorType(ir.FloatType(), GROUP)
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDE)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: Any) -> None:
        self.lanes = lanes
        super().__init__(f"vector{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.lanes)


_VECTOR, _SHORT_VECTOR, _LONG_VECTOR = map(_Vector, (_SINGLES, _REGISTER, _LONG))
_WIDE_VECTOR = _Vector(_DOUBLES)


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a kernel operation of a function that emits LLVM code.

    A parameter of None takes any type, and a result of None has that of the first. An array
    arrives as a pointer to its first element.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            emitted = emit(builder, *operands)
            return context.get_dummy_value() if emitted is None else emitted

        def typed(*given: Any) -> Any:
            if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in given):
                return None
            wanted = [g if p is None else p for p, g in zip(parameters, given, strict=True)]
            return (result or wanted[0])(*wanted), generate

        by_count = (
            lambda context: typed(),
            lambda context, a: typed(a),
            lambda context, a, b: typed(a, b),
            lambda context, a, b, c: typed(a, b, c),
            lambda context, a, b, c, d: typed(a, b, c, d),
            lambda context, a, b, c, d, e: typed(a, b, c, d, e),
            lambda context, a, b, c, d, e, f: typed(a, b, c, d, e, f),
        )
        return intrinsic(by_count[len(parameters)])

    return define


def _vector_at(builder: Any, data: Any, index: Any, width: int) -> Any:
    vector = ir.VectorType(data.type.pointee, width)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


def _call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


@_operation(_VECTOR, None, types.intp)
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, data, index, TILE), align=4)


@_operation(_SHORT_VECTOR, None, types.intp)
def load_short(builder: Any, data: Any, index: Any) -> Any:
    """Load a vector of one register, LANES values."""
    return builder.load(_vector_at(builder, data, index, LANES), align=4)


@_operation(_LONG_VECTOR, None, types.intp)
def load_long(builder: Any, data: Any, index: Any) -> Any:
    """Load a vector of GROUP values, which are float32 or unsigned integers."""
    vector = builder.load(_vector_at(builder, data, index, GROUP), align=2)
    return vector if vector.type == _LONG else builder.uitofp(vector, _LONG)


@_operation(_VECTOR, None, types.intp)
def load_integers(builder: Any, data: Any, index: Any) -> Any:
    return builder.sitofp(builder.load(_vector_at(builder, data, index, TILE), align=2), _SINGLES)


@_operation(types.void, None, types.intp, _VECTOR)
def store_rounded(builder: Any, data: Any, index: Any, vector: Any) -> None:
    """Store the nearest integers. A value that is out of range, or NaN, gives any integer."""
    nearest = _call(builder, f"llvm.rint.v{TILE}f32", _SINGLES, vector)
    integers = builder.fptosi(nearest, ir.VectorType(data.type.pointee, TILE))
    builder.store(integers, _vector_at(builder, data, index, TILE), align=2)


@_operation(types.void, None, types.intp, None)
def store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(builder, data, index, vector.type.count), align=4)


def _splat(builder: Any, value: Any, lanes: Any) -> Any:
    vector = builder.insert_element(lanes(None), value, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * lanes.count)


@_operation(_VECTOR, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _SINGLES)


@_operation(_SHORT_VECTOR, types.float32)
def splat_short(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _REGISTER)


@_operation(_LONG_VECTOR, types.float32)
def splat_long(builder: Any, value: Any) -> Any:
    return _splat(builder, value, _LONG)


@_operation(None, None, None, None)
def multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{first.type.count}f32", first.type, first, second, addend)


@_operation(None, None)
def square_root(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{vector.type.count}f32", vector.type, vector)


@_operation(None, None)
def absolute(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{vector.type.count}f32", vector.type, vector)


@_operation(None, None, None, None, None)
def where_above(builder: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """Pick `then` where first > second. NaN is above nothing, and nothing is above NaN."""
    return builder.select(builder.fcmp_ordered(">", first, second), then, otherwise)


@_operation(types.int64, None, None)
def lanes_not_above(builder: Any, first: Any, second: Any) -> Any:
    """Return a bit for each lane, set unless first > second."""
    bits = builder.bitcast(
        builder.fcmp_unordered("<=", first, second), ir.IntType(first.type.count)
    )
    return builder.zext(bits, ir.IntType(64))


@_operation(_VECTOR, types.int64, _VECTOR, _VECTOR)
def where_set(builder: Any, bits: Any, then: Any, otherwise: Any) -> Any:
    """Pick `then` in the lanes whose bit is set."""
    flags = ir.VectorType(ir.IntType(1), TILE)
    return builder.select(
        builder.bitcast(builder.trunc(bits, ir.IntType(TILE)), flags), then, otherwise
    )


@_operation(types.int64, types.int64)
def lowest_lane(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_operation(types.int64, types.int64)
def without_lowest_lane(builder: Any, bits: Any) -> Any:
    """In numba itself, `bits - 1` is undefined when only the highest lane is set."""
    return builder.and_(bits, builder.sub(bits, bits.type(1)))


@_operation(types.int64, types.int64)
def count_lanes(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


def _store_transposed(
    builder: Any, source: Any, starts: list[Any], target: Any, to: Any, stride: Any
) -> None:
    rows = [builder.load(_vector_at(builder, source, start, LANES), align=4) for start in starts]
    half = LANES // 2
    zips = [[side + i // 2 + i % 2 * LANES for i in range(LANES)] for side in (0, half)]
    for _ in range(half.bit_length()):
        rows = [_shuffle(builder, rows[i], rows[i + half], z) for i in range(half) for z in zips]
    for start, vector in zip(_strided(builder, to, stride), rows, strict=True):
        builder.store(vector, _vector_at(builder, target, start, LANES), align=4)


def _strided(builder: Any, start: Any, stride: Any) -> list[Any]:
    return [builder.add(start, builder.mul(stride, stride.type(row))) for row in range(LANES)]


@_operation(types.void, None, types.intp, types.intp, None, types.intp, types.intp)
def transpose(builder: Any, source: Any, start: Any, stride: Any, *target: Any) -> None:
    """Copy a square of LANES x LANES values, turning its rows into columns.

    The target, like the source, is an array, a start and a stride.
    """
    _store_transposed(builder, source, _strided(builder, start, stride), *target)


@_operation(types.void, None, None, types.intp, None, types.intp, types.intp)
def transpose_listed(builder: Any, source: Any, starts: Any, shift: Any, *target: Any) -> None:
    """Like `transpose`, for rows that lie `shift` beyond the first LANES of `starts`."""
    listed = [builder.load(builder.gep(starts, [_INT32(row)])) for row in range(LANES)]
    _store_transposed(builder, source, [builder.add(start, shift) for start in listed], *target)


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))


@_operation(types.void, None, types.intp)
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Ask for a value to be brought into the second cache. It may lie outside the array."""
    _prefetch(builder, data, index)


@_operation(types.void, None, types.intp)
def prefetch_long(builder: Any, data: Any, index: Any) -> None:
    """Like `prefetch`, for the cache lines of GROUP float32 values."""
    for step in range(0, GROUP, 16):
        _prefetch(builder, data, builder.add(index, index.type(step)))


@_operation(_WIDE_VECTOR, None, types.intp)
def load_wide(builder: Any, data: Any, index: Any) -> Any:
    vector = builder.load(_vector_at(builder, data, index, WIDE), align=4)
    return vector if vector.type == _DOUBLES else builder.fpext(vector, _DOUBLES)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        low, high = (list(range(start, start + half)) for start in (0, half))
        vector = combine(*(_shuffle(builder, vector, vector, part) for part in (low, high)))
    return builder.extract_element(vector, _INT32(0))


@_operation(types.float64, _WIDE_VECTOR)
def total(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, builder.fadd)


@_operation(types.float32, None)
def smallest(builder: Any, vector: Any) -> Any:
    """Return the least lane of a vector without NaN."""
    return _fold(
        builder, vector, lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )


def _define_operator(symbol: Any, instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return a if isinstance(a, _Vector) and a == b else None

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, instruction)(*operands)

    type_callable(symbol)(lambda context: result)
    lower_builtin(symbol, _Vector, _Vector)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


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
    """The logarithm of a positive normal number, to a few units in the last place."""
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
    """The exponential of a number between -700 and 700, to 13 digits or more."""
    exponent = np.rint(value * (1 / LN2))
    c, x = EXP_SERIES, value - exponent * LN2
    x2 = x * x
    x4 = x2 * x2
    low = (c[0] + c[1] * x) + (c[2] + c[3] * x) * x2
    middle = (c[4] + c[5] * x) + (c[6] + c[7] * x) * x2
    high = (c[8] + c[9] * x) + (c[10] + c[11] * x) * x2
    total = low + (middle + high * x4) * x4
    return total * np.int64((np.int32(exponent) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float64)
