"""Gamma functions and the negative binomial, in forms that stay exact for huge and for tiny shapes."""

import math

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp, log

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
ASYMPTOTIC = 10.0  # from here on, the series below are good to rounding
_EXCESS_SERIES = tuple(1 / math.factorial(k) for k in range(9, 1, -1))
IN_ORDER = {"contract"}  # these cancel rounding errors on purpose, so sums must not be reordered


@kernel(fastmath=IN_ORDER)
def stirling(x: float) -> float:
    """What Stirling's formula leaves of lgamma(x)."""
    if x < ASYMPTOTIC:
        return math.lgamma(x) - (x - 0.5) * np.log(x) + x - LOG_ROOT_TWO_PI
    z = 1 / (x * x)
    return (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z * (1 / 1188 - z * 691 / 360360))))) / x


@kernel(fastmath=IN_ORDER)
def digamma_less_log(x: float) -> float:
    total, far = 0.0, x
    while 0 <= far < ASYMPTOTIC:
        total -= (2 * far + 1) / (far * (far + 1))
        far += 2
    z = 1 / (far * far)
    total -= 0.5 / far + z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z * (1 / 132 - z * 691 / 32760)))))
    return total + np.log(far / x) if far > x else total


@kernel(fastmath=IN_ORDER)
def digamma_slope(x: float) -> float:
    """The derivative of digamma(x) by log x."""
    total, far = 0.0, x
    while 0 <= far < ASYMPTOTIC:
        total += x / far / far
        far += 1
    z = 1 / (far * far)
    series = 1 / 6 - z * (1 / 30 - z * (1 / 42 - z * (1 / 30 - z * (5 / 66 - z * 691 / 2730))))
    return total + x / far * (1 + 0.5 / far + z * series)


@kernel(fastmath=IN_ORDER)
def rising(n: float, x: float) -> float:
    """lgamma(x + n) - lgamma(x) - n log x, which tends to zero as x grows."""
    if n == 0 or x == np.inf:
        return 0.0
    return (x + n - 0.5) * np.log1p(n / x) - n + stirling(x + n) - stirling(x)


@kernel(fastmath=IN_ORDER)
def rising_slope(n: float, x: float) -> float:
    if n == 0 or x == np.inf:
        return 0.0
    return np.log1p(n / x) - n / x + digamma_less_log(x + n) - digamma_less_log(x)


@kernel(fastmath=IN_ORDER, forceinline=True)
def log1p_ratio(x: float) -> float:
    """log(1 + x) / x. It vectorises."""
    rounded = 1.0 + x
    return 1.0 if rounded == 1.0 else log(rounded) / (rounded - 1.0)


@kernel(fastmath=IN_ORDER, forceinline=True)
def excess(x: float) -> float:
    """(exp(x) - 1 - x) / x^2. It vectorises."""
    series = 0.0
    for coefficient in _EXCESS_SERIES:
        series = series * x + coefficient
    direct = (exp(x) - 1.0 - x) / (x * x)
    return series if abs(x) < 0.08 else direct


@kernel(fastmath=IN_ORDER, forceinline=True)
def shortfall_and_slope(gap: float, count: float, alpha: float) -> tuple[float, float]:
    """A count's log probability, less what it would be if the mean were the count, and its derivative. It vectorises.

    `gap` is the log of the mean over the count (over 1 for a zero), and alpha is 1 / phi, or 0 for a Poisson. The
    count and phi play symmetric parts, and the smaller one leads, so that no large terms cancel.
    """
    swapped = alpha * count > 1
    size, share = (1 / alpha, 1.0) if swapped else (count, alpha * count)
    x = min(-gap if swapped else gap, 300.0)
    grown = exp(x) if count == 0 else x + x * x * excess(x)
    inverse = 1 / (1 + alpha * count)
    moved = grown * (alpha if count == 0 else share * inverse)
    bent, slope = grown * log1p_ratio(moved), grown * max(count, 1.0) * inverse / (1 + moved)
    return -bent if count == 0 else size * (x - bent), slope if swapped else -slope


@kernel(fastmath=IN_ORDER, forceinline=True)
def shortfall(gap: float, count: float, alpha: float) -> float:
    return shortfall_and_slope(gap, count, alpha)[0]


@kernel(fastmath=IN_ORDER)
def saturated(count: float, phi: float) -> float:
    """A count's log probability if the mean is the count. phi is infinite for a Poisson."""
    if count == 0:
        return 0.0
    spread = stirling(count + phi) - stirling(phi) - 0.5 * np.log1p(count / phi)
    return spread - 0.5 * np.log(count) - LOG_ROOT_TWO_PI - stirling(count)


@kernel(fastmath=IN_ORDER)
def softplus(x: float) -> tuple[float, float]:
    """log(1 + exp(x)) and log(1 + exp(-x))."""
    rest = np.log1p(np.exp(-abs(x)))
    return max(x, 0.0) + rest, max(-x, 0.0) + rest


@kernel(fastmath=IN_ORDER)
def negative_binomial(count: float, log_shape: float, log_rate: float) -> tuple[float, float, float]:
    """For a Poisson count with a gamma mean: log p + log count!, and its derivatives by the two logs."""
    shape, (above, below) = np.exp(log_shape), softplus(log_rate)
    value, by_shape = -shape * below, -shape * below
    by_rate = shape * np.exp(-above)
    if count > 0:  # the first factor of the rising product stands apart, since the shape may underflow
        value += log_shape + (count - 1) * np.log1p(shape) + rising(count - 1, shape + 1) - count * above
        by_shape += 1 + shape * (rising_slope(count - 1, shape + 1) + (count - 1) / (shape + 1))
        by_rate -= count * np.exp(-below)
    return value, by_shape, by_rate
