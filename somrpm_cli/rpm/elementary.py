"""log and exp as plain arithmetic. A call into the C library would keep a loop from vectorising."""

import math

import numpy as np

from somrpm_cli.jit import summing_kernel

LN2 = math.log(2)
MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@summing_kernel
def vector_log(value: float) -> float:
    """The logarithm of a positive normal number, to a few units in the last place."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << MANTISSA_BITS)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    total = 0.0
    for term in ATANH_SERIES:
        total = total * (ratio * ratio) + term
    return np.int32(exponent) * LN2 + ratio * total


@summing_kernel
def vector_exp(value: float) -> float:
    """The exponential of a number between -700 and 700, to 13 digits or more."""
    exponent = np.rint(value * (1 / LN2))
    rest = value - exponent * LN2
    total = 0.0
    for term in EXP_SERIES:
        total = total * rest + term
    return total * np.int64((np.int32(exponent) + EXPONENT_BIAS) << MANTISSA_BITS).view(np.float64)
