"""Arithmetic for kernels, written so that it compiles to SIMD.

`exp` and `log` have no branches or calls, and are good to 2 in the last place. The C library's are scalar, and would be
most of the cost of a gradient. The loops over vectors compile far faster than numba's array expressions.
"""

import math

import numpy as np

from bayesseq.core.kernel import inlined, kernel

_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@kernel(fastmath={"contract"}, forceinline=True)
def exp(x: float) -> float:
    """Zero below -708 and infinite above 709."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -708.0 else (np.inf if x > 709.0 else float(series * scale))


@kernel(fastmath={"contract"}, forceinline=True)
def log(x: float) -> float:
    tiny = x < 2.3e-308
    bits = np.float64(x * 2.0**54 if tiny else x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    power = np.float64(np.int32(exponent)) - (54.0 if tiny else 0.0)
    result = float(power * _LN2_HIGH + (series * ratio + power * _LN2_LOW))
    return result if 0.0 < x < np.inf else (-np.inf if x == 0.0 else (x if x > 0.0 else np.nan))


@kernel
def exp_of(values: np.ndarray) -> np.ndarray:
    result = np.empty(len(values))
    for i in range(len(values)):
        result[i] = exp(values[i])
    return result


@kernel
def log_of(values: np.ndarray) -> np.ndarray:
    result = np.empty(len(values))
    for i in range(len(values)):
        result[i] = log(values[i])
    return result


@inlined
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@inlined
def add_times(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    for k in range(len(total)):
        total[k] += factor * values[k]


@inlined
def fill(array: np.ndarray, value: float) -> None:
    for k in range(len(array)):
        array[k] = value


@inlined
def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] = source[k]


@kernel
def times(factor: float, array: np.ndarray) -> np.ndarray:
    result = np.zeros(array.shape)
    add_times(result.ravel(), factor, array.ravel())
    return result
