"""The gamma walk's guide, for one series.

What a level's own and later counts say of it is taken to be level^A exp(-B level), so that given the level before it
is a gamma again. That is exact for Poisson zeros, after the last positive count: there A is 0, the walk may die, and
the log level has a tail that no Gaussian could follow. Before that count, A is at least 1.
"""

import math

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.counts.series import Stretch
from bayesseq.counts.special import LOG_ROOT_TWO_PI, log1p_ratio
from bayesseq.counts.walk import LEAST_LOG_SHAPE

# The rows of the work array, for each level: A, B / kappa and its own count's weight in them; the log of the step's
# shape; the derivatives of `_quantile` and of its log slope, by the variate and by the shape.
POWER, RATE, WEIGHT, LOG_SHAPE, BY_VARIATE, BY_SHAPE, BEND_BY_VARIATE, BEND_BY_SHAPE, N_ROWS = range(9)
FAR = 12.0  # a normal tail beyond this is below the rounding of any shape


@kernel
def _log_ndtr(z: float) -> float:
    if z < -30:
        return -z * z / 2 - LOG_ROOT_TWO_PI - np.log(-z) - (1 - 2.5 / (z * z)) / (z * z)
    tail = math.erfc(abs(z) * math.sqrt(0.5)) / 2
    return np.log1p(-tail) if z > 0 else np.log(tail)


@kernel
def _small_quantile(z: float, shape: float) -> tuple[float, float, float, float, float]:
    """As `_quantile`, for the distribution (1 - exp(-x))^shape. That is the gamma at shape 1, and as it nears 0."""
    log_share, log_normal = _log_ndtr(z), -z * z / 2 - LOG_ROOT_TWO_PI
    hazard, log_root = np.exp(log_normal - log_share), log_share / shape
    if log_root < -0.7:
        ratio = log1p_ratio(-np.exp(log_root))
        x, log_x = ratio * np.exp(log_root), log_root + np.log(ratio)
        rest = x - np.log(ratio)
    else:
        x = np.log(shape) - _log_ndtr(-z) if z > FAR else -np.log(-np.expm1(log_root))
        log_x = np.log(x)
        rest = x - log_x + log_root
    by_root = np.exp(min(rest, 600.0))
    log_slope = log_normal - log_share - np.log(shape) + rest
    by_log_shape = 1 / x if z > FAR else -log_root * by_root
    bend = np.exp(log_slope) * (x - 1) if z > FAR else hazard / shape * (1 + by_root * (x - 1))
    bend_by_log_shape = by_log_shape * (x - 1) - 1 if z > FAR else -log_root * (1 + by_root * (x - 1)) - 1
    return log_x, log_slope, by_log_shape / shape, bend - z - hazard, bend_by_log_shape / shape


@kernel
def _quantile(z: float, shape: float) -> tuple[float, float, float, float, float]:
    """Close to the log of a gamma's quantile at a normal variate, and rising with it.

    Then the log of its slope; its derivative by the shape; and that log's by the variate and by the shape.
    """
    found = _small_quantile(z, min(shape, 1.0))
    if shape < 1:
        return found
    skew, steepness, sd = (found[0] - z) / shape, np.exp(found[1]), 1 / np.sqrt(shape)
    slope = sd + (steepness - 1) / shape
    by_shape, bend_by_shape = (1 - sd * z / 2 - skew) / shape, (sd / 2 / slope - 1) / shape
    return np.log(shape) + sd * z + skew, np.log(slope), by_shape, steepness * found[3] / shape / slope, bend_by_shape


@kernel
def _summarise(part: Stretch, work: np.ndarray) -> None:
    """A step discounts both A - 1 and B by kappa / (kappa + B) if A is large, and is exact if it is 0 or 1."""
    power, rate = 0.0, 0.0
    for t in range(len(part.eta) - 1, -1, -1):
        weight, count = (part.counts[t] >= 0) / (1 + part.alpha * part.mean[t]), max(part.counts[t], 0.0)
        power += weight * count if power else weight * (count - 1) + 1 if count else 0.0
        rate += weight * np.exp(part.log_step + part.eta[t])
        work[POWER, t], work[RATE, t], work[WEIGHT, t] = power, rate, weight
        fade, share = 1 / (1 + rate), 1 / max(power, 1.0)
        rate = np.exp(part.drift[t]) * (share * np.log1p(rate) + (1 - share) * rate * fade)
        power = 1 + (power - 1) * fade if power else 0.0


@kernel
def _gamma(part: Stretch, t: int, before: float, work: np.ndarray) -> tuple[float, float]:
    """A level's shape, and the log of its scale. The first step starts from a level that has a variance."""
    work[LOG_SHAPE, t] = max(before + part.drift[t] - part.log_step, LEAST_LOG_SHAPE)
    shape = np.exp(work[LOG_SHAPE, t])
    rate = 1 / (1 + part.variance * shape) if t == 0 else 1.0
    return shape * rate + work[POWER, t], part.log_step - np.log(rate + work[RATE, t])


@kernel
def place(part: Stretch, variates: np.ndarray, path: np.ndarray, work: np.ndarray) -> float:
    """Fills in the path, and returns the log of the Jacobian."""
    _summarise(part, work)
    level, log_jacobian = part.level, 0.0
    for t in range(len(path)):
        shape, log_scale = _gamma(part, t, level, work)
        level, log_slope, work[BY_SHAPE, t], work[BEND_BY_VARIATE, t], work[BEND_BY_SHAPE, t] = _quantile(
            variates[t], shape
        )
        path[t] = level = level + log_scale
        work[BY_VARIATE, t], log_jacobian = np.exp(log_slope), log_jacobian + log_slope
    return log_jacobian


@kernel
def invert(part: Stretch, path: np.ndarray, variates: np.ndarray, work: np.ndarray) -> None:
    """By Newton's method on asinh of the variate, within a bracket."""
    _summarise(part, work)
    for t in range(len(path)):
        shape, log_scale = _gamma(part, t, path[t - 1] if t else part.level, work)
        low, high, angle = -20.0, 20.0, 0.0
        for _ in range(100):
            found = _quantile(np.sinh(angle), shape)
            gap = path[t] - log_scale - found[0]
            low, high = (angle, high) if gap > 0 else (low, angle)
            move = gap * np.exp(-found[1]) / np.cosh(angle)
            if not abs(move) > 1e-13:
                break
            angle = angle + move if low < angle + move < high and abs(move) < 2 else (low + high) / 2
        variates[t] = np.nan if np.isnan(path[t] + shape) else np.sinh(angle)


@kernel
def pull_back(
    part: Stretch,
    work: np.ndarray,
    by_jacobian: float,
    seeds: np.ndarray,
    by_eta: np.ndarray,
    by_drift: np.ndarray,
) -> tuple[float, float, float]:
    """Turns the path's seeds into the variates'. Returns the slopes by the level before, log step and log alpha."""
    n, by_level, by_step, by_alpha = len(seeds), 0.0, 0.0, 0.0
    by_powers, by_rates = np.empty(n), np.empty(n)
    for t in range(n - 1, -1, -1):
        seed, shape = seeds[t] + by_level, np.exp(work[LOG_SHAPE, t])
        rate = 1 / (1 + part.variance * shape) if t == 0 else 1.0
        seeds[t] = seed * work[BY_VARIATE, t] + by_jacobian * work[BEND_BY_VARIATE, t]
        by_powers[t] = seed * work[BY_SHAPE, t] + by_jacobian * work[BEND_BY_SHAPE, t]
        by_rates[t] = -seed / (rate + work[RATE, t])
        by_level = rate * (by_powers[t] * shape * rate - by_rates[t] * (1 - rate))
        by_drift[t] = by_level = by_level if work[LOG_SHAPE, t] > LEAST_LOG_SHAPE else 0.0
        by_step += seed - by_level
    by_power, by_rate = 0.0, 0.0  # of what each level passes to the one before
    for t in range(n):
        power, rate, weight = work[POWER, t], work[RATE, t], work[WEIGHT, t]
        fade, share, passed = 1 / (1 + rate), 1 / max(power, 1.0), by_rate * np.exp(part.drift[t])
        exact, discounted = np.log1p(rate), rate * fade
        by_drift[t] += passed * (share * exact + (1 - share) * discounted)
        by_rate = by_rates[t] + passed * fade * (share + (1 - share) * fade) - by_power * max(power - 1, 0.0) * fade**2
        by_power = by_powers[t] + by_power * fade + passed * share**2 * (discounted - exact) if power else 0.0
        by_eta[t] = by_rate * weight * np.exp(part.log_step + part.eta[t])
        is_last = power > 0 and (t == n - 1 or work[POWER, t + 1] == 0)
        by_step += by_eta[t]
        by_alpha -= (1 - weight) * (by_eta[t] + by_power * weight * (part.counts[t] - is_last))
    return by_level, by_step, by_alpha
