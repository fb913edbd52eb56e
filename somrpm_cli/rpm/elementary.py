"""log and exp as plain arithmetic. A call into the C library would keep a loop from vectorising.

The series are summed as trees (Estrin's scheme), so that products need not wait on each other.
"""

import math

import numpy as np

from somrpm_cli.jit import summing_kernel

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
