"""A deterministic filter for the level of a walk, which gives each count's density given only its past.

Before each count, the log level is taken to be `mode + sigma * w`, where w has the density exp(-(e^qw - 1 - qw) / q^2)
up to a constant (Prentice's log gamma). That is a normal at q = 0, and the level is a gamma at q = sigma, so one step
from a known level is exact for both walks. The count is absorbed by quadrature. What is carried on is three cumulants:
of the log level for the log walk, and of the level for the gamma walk. Both walks propagate those exactly.

`settings` holds whether it is the gamma walk, the sd of the first log level (0 if the level before it is known),
and then that level's mean for each session.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp
from bayesseq.counts.dying import after_zero
from bayesseq.counts.series import Series
from bayesseq.counts.special import LOG_ROOT_TWO_PI, excess, rising, shortfall, stirling

# The inputs of a step. It inherits the first six: the log level's mean, log variance and skew; and the log of the
# level's mean, the log of its variance over mean^2, and its third cumulant times mean over variance^2.
# At an opening, the path's first value stands in for ETA.
OF_LOG, OF_LEVEL, DRIFT, LOG_STEP, ETA, LOG_ALPHA, N_INPUTS = 0, 3, 6, 7, 8, 9, 10
# The columns of the table, after the six that are carried on: the count's log density less `saturated`; the prediction.
VALUE, MODE, SIGMA, Q, N_COLUMNS = range(6, 11)
COUNT, OPENING = 0, 2  # kinds of step. Add 1 for one that starts from the first level's prior

DIFFERENCE = 1e-4
UNSEEN = -1000.0  # a zero with this log mean says nothing, as a missing count does
WIDE = 0.35  # beyond this sigma the tails are exponential, and Gauss-Hermite nodes do not reach them
_z, _weights = np.polynomial.hermite_e.hermegauss(16)
_t, _spacing = np.linspace(-4.5, 4.0, 64, retstep=True)
_NODES = np.concatenate([_z, np.sinh(_t)])
_LOG_WEIGHTS = np.concatenate([np.log(_weights) + _z**2 / 2, np.log(_spacing * np.cosh(_t))])


@kernel
def _level_moments(x: np.ndarray) -> tuple[float, float, float]:
    """After a gamma step: the log of the level's mean, its variance over mean^2, and the third as it is carried."""
    log_mean, carried = x[OF_LEVEL] + x[DRIFT], np.exp(x[OF_LEVEL + 1])
    variance = min(carried + np.exp(min(x[LOG_STEP] - log_mean, 400.0)), 1e100)
    share = min(carried / variance, 1.0)
    return log_mean, variance, x[OF_LEVEL + 2] * share**2 + (1 - share) * (2 + share)


@kernel
def _from_level_moments(log_mean: float, variance: float, third: float) -> tuple[float, float, float]:
    # The level to this power is a gamma. Where the level is all but dead, only a plain gamma can hold its variance.
    power = 1 + max(-2.0, min(2.0, (2 - third) / (1 + variance))) / (1 + variance**2)
    power = power if abs(power) > 1e-5 else 1e-5
    shape = 1 / np.expm1(np.log1p(variance) * power**2) + (power - 1) / power
    q = np.copysign(1 / np.sqrt(shape), power)
    return log_mean - rising(1 / power, shape), q / power, q


@kernel
def _from_log_cumulants(mean: float, carried: float, skew: float, step: float) -> tuple[float, float, float]:
    variance = carried + step
    skew *= (carried / variance) * np.sqrt(carried / variance)
    q = -skew / np.sqrt(1 + skew * skew / 2)
    sigma = np.sqrt(variance / (1 + q**2 / 2 + q**4 / 6))
    return mean + sigma * (q / 2 + q**3 / 12), sigma, q


@kernel
def _heaviness(log_variance: float, third: float) -> float:
    """From 0 to 1, as the level's moments come to tell only of a long right tail. A small phi leaves one at first."""
    share = max(0.0, min(1.0, (third - 2) / (1 + np.exp(-log_variance)) - 0.5))
    return share**3 * (10 - 15 * share + 6 * share**2)


@kernel
def _prediction(x: np.ndarray, gamma: bool, first: bool) -> tuple[float, float, float]:
    if first:
        return x[OF_LOG], np.exp(x[OF_LOG + 1] / 2), 0.0
    mean, carried, skew = x[OF_LOG] + x[DRIFT], np.exp(x[OF_LOG + 1]), x[OF_LOG + 2]
    if not gamma:
        return _from_log_cumulants(mean, carried, skew, np.exp(x[LOG_STEP]))
    own, weight = _from_level_moments(*_level_moments(x)), _heaviness(x[OF_LEVEL + 1], x[OF_LEVEL + 2])
    if weight == 0:
        return own
    step = np.log1p(np.exp(x[LOG_STEP] - mean - carried / 2))  # as a lognormal factor
    mode, sigma, q = _from_log_cumulants(mean - step / 2, carried, skew, step)
    rest = 1 - weight
    return weight * mode + rest * own[0], sigma**weight * own[1] ** rest, weight * q + rest * own[2]


@kernel
def updated(table: np.ndarray, gamma: bool) -> np.ndarray:
    """The mode, sigma and q of each row's log level after its count."""
    result, x = np.empty((3, len(table))), np.zeros(N_INPUTS)
    x[LOG_STEP] = -np.inf
    for t in range(len(table)):
        for i in range(DRIFT):
            x[i] = table[t, i]
        result[0, t], result[1, t], result[2, t] = _prediction(x, gamma, np.bool_(False))
    return result


@kernel
def _log_normaliser(sigma: float, q: float) -> float:
    return np.log(sigma) + LOG_ROOT_TWO_PI + stirling(1 / (q * q))


@kernel
def _peak(log_mean: float, sigma: float, q: float, count: float, alpha: float, tilt: float) -> tuple[float, float]:
    """The mode of the log level after the count, as a distance from the mode before it, and the sd there."""
    if tilt:  # of the density times the level, where the gamma's shape is so small that its mode means nothing
        distance = -np.log((1 / sigma**2 + (np.exp(log_mean) if count == 0 else 0.0)) / (1 + 1 / sigma**2))
    elif count < 0:
        return 0.0, sigma
    else:
        information = sigma**2 * (count + 0.5) / (1 + alpha * count)
        distance = (np.log(count + 0.5) - log_mean) * information / (1 + information)
    for _ in range(200):
        w = distance / sigma
        bend, mean = excess(q * w), exp(min(log_mean + distance, 300.0)) if count >= 0 else 0.0
        shrink = 1 / (1 + alpha * mean)
        slope = tilt - w * (1 + q * w * bend) / sigma + (max(count, 0.0) - mean) * shrink
        curvature = exp(q * w) / sigma**2 + mean * shrink * (1 + alpha * count) * shrink
        reach = 1 + abs(distance) / 8
        distance += max(-reach, min(reach, slope / curvature))
        if not slope * slope > 4e-4 * curvature:
            break
    return distance, 1 / np.sqrt(curvature)


@kernel
def _sums(
    nodes: np.ndarray,
    log_weights: np.ndarray,
    peak: float,
    scale: float,
    sigma: float,
    q: float,
    gap: float,
    count: float,
    alpha: float,
    origin: float,
) -> tuple[float, float, float, float, float]:
    """The log of the integrand at the peak, and four moments relative to it.

    They are of the level over that at the peak, less `origin`; or if `origin` is negative, of its log.
    """
    inverse = 1 / sigma
    top = -((peak * inverse) ** 2) * excess(q * peak * inverse) + shortfall(gap, count, alpha)
    total, first, second, third = 0.0, 0.0, 0.0, 0.0
    for k in range(len(nodes)):
        step = min(scale * nodes[k], 100.0)
        w, ratio = (peak + step) * inverse, exp(step)
        value = shortfall(gap + step, count, alpha) - w * w * excess(q * w)
        weight, x = exp(value - top + log_weights[k]), step if origin < 0 else ratio - origin
        total += weight
        first += weight * x
        second += weight * x * x
        third += weight * x * x * x
    return top, total, first, second, third


@kernel
def _central(total: float, first: float, second: float, third: float) -> tuple[float, float, float]:
    """The mean, the variance, and the third cumulant over the variance."""
    first, second, third = first / total, second / total, third / total
    variance = second - first * first
    return first, variance, (third - 3 * first * second + 2 * first**3) / variance


@kernel
def _carry_past_zero(x: np.ndarray, count: float, out: np.ndarray) -> None:
    """Or past a missing count. Where the moments tell only of a long tail, those in `out` stay."""
    trust, (log_mean, variance, third) = 1 - _heaviness(x[OF_LEVEL + 1], x[OF_LEVEL + 2]), _level_moments(x)
    if trust > 0:
        change, log_variance = 0.0, np.log(variance)
        if count == 0:
            rule = _NODES[16:], _LOG_WEIGHTS[16:]
            change, log_variance, third = after_zero(log_mean + x[ETA], variance, third, np.exp(x[LOG_ALPHA]), *rule)
        for i, value in enumerate((log_mean + change, log_variance, third)):
            out[OF_LEVEL + i] = value if trust == 1 else trust * value + (1 - trust) * out[OF_LEVEL + i]


@kernel
def _step(x: np.ndarray, count: float, kind: int, gamma: bool, wide: bool, out: np.ndarray) -> None:
    """Fills in what is carried on, and the log density of the count (or, at an opening, of the log level)."""
    _absorb(x, _prediction(x, gamma, kind % 2 == 1), count, kind, gamma, wide, out)


@kernel
def _absorb(
    x: np.ndarray,
    predicted: tuple[float, float, float],
    count: float,
    kind: int,
    gamma: bool,
    wide: bool,
    out: np.ndarray,
) -> None:
    mode, sigma, q = predicted
    constant = _log_normaliser(sigma, q)
    for i in range(DRIFT):
        out[i] = 0.0
    if kind >= OPENING:
        w = (x[ETA] - mode) / sigma
        out[VALUE] = -w * w * excess(q * w) - constant
        return
    alpha, dying = np.exp(x[LOG_ALPHA]), gamma and min(sigma, q) > 1 and count <= 0
    peak, sd = _peak(mode + x[ETA], sigma, q, count, alpha, 1.0 * dying)
    low, high, scale = (16, len(_NODES), min(sd, 1 + sd / 5)) if wide else (0, 16, sd)
    rule = (_NODES[low:high], _LOG_WEIGHTS[low:high], peak, scale, sigma, q)
    gap = mode + x[ETA] + peak - np.log(max(count, 1.0)) if count >= 0 else UNSEEN
    seen, origin = max(count, 0.0), 1.0 - dying if gamma else -1.0
    top, total, first, second, third = _sums(*rule, gap, seen, alpha, origin)
    if dying:  # most of the mass lies below the lowest node, where a zero is certain
        prior_top, prior_total, _, _, _ = _sums(*rule, UNSEEN, 0.0, alpha, origin)
        total += np.exp(constant - top) / scale - prior_total * np.exp(prior_top - top)
    out[VALUE] = top + np.log(total * scale) - constant
    if gamma:
        mean, variance, third = _central(total, first, second, third)
        mean += origin
        out[OF_LEVEL], out[OF_LEVEL + 1] = mode + peak + np.log(mean), np.log(variance / mean / mean)
        out[OF_LEVEL + 2] = third * (mean / variance)
        if count <= 0 and kind == COUNT:
            _carry_past_zero(x, count, out)
        if _heaviness(out[OF_LEVEL + 1], out[OF_LEVEL + 2]) == 0:
            return
        _, total, first, second, third = _sums(*rule, gap, seen, alpha, -1.0)
    mean, variance, third = _central(total, first, second, third)
    out[OF_LOG], out[OF_LOG + 1], out[OF_LOG + 2] = mode + peak + mean, np.log(variance), third / np.sqrt(variance)


@kernel
def _load(x: np.ndarray, table: np.ndarray, series: Series, s: int, t: int) -> bool:
    """Put what row t inherits into x. Returns whether the row starts from the first level's prior."""
    if t > series.bounds[s, 1]:
        for i in range(DRIFT):
            x[i] = table[t - 1, i]
        return False
    for i in (OF_LOG, OF_LEVEL):
        x[i], x[i + 1], x[i + 2] = series.settings[2 + s], 2 * np.log(series.settings[1]), 0.0
    return series.settings[1] > 0


@kernel
def _stop(series: Series, s: int, opening: np.ndarray) -> int:
    _, _, begin, end = series.bounds[s]
    return end if len(opening) == 0 else (begin + 1 if begin < end else 0)


@kernel
def run(
    eta: np.ndarray, drift: np.ndarray, log_step: float, log_alpha: float, series: Series, opening: np.ndarray
) -> np.ndarray:
    """The table. `log_step` is the log of a step's variance at level 1, and alpha is 1 / phi.

    Given each session's `opening`, the first log level past its history, it stops there and scores that value.
    """
    table, x, gamma = np.empty((len(eta), N_COLUMNS)), np.empty(N_INPUTS), series.settings[0] > 0
    x[LOG_STEP], x[LOG_ALPHA] = log_step, log_alpha
    for s in range(len(series.bounds)):
        for t in range(series.bounds[s, 1], _stop(series, s, opening)):
            first, opens = _load(x, table, series, s, t), len(opening) > 0 and t == series.bounds[s, 2]
            x[DRIFT], x[ETA] = drift[t], opening[s] if opens else eta[t]
            table[t, MODE], table[t, SIGMA], table[t, Q] = predicted = _prediction(x, gamma, first)
            _absorb(x, predicted, series.counts[t], OPENING * opens + first, gamma, table[t, SIGMA] > WIDE, table[t])
    return table


@kernel
def pull_back(
    weights: np.ndarray,
    eta: np.ndarray,
    drift: np.ndarray,
    log_step: float,
    log_alpha: float,
    series: Series,
    opening: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The gradient of the rows' weighted values. The chain rule runs over each step's own central differences."""
    by_eta, by_drift, by_step, by_alpha = np.zeros(len(eta)), np.zeros(len(eta)), 0.0, 0.0
    x, slopes, seeds = np.zeros(N_INPUTS), np.zeros(N_INPUTS), np.zeros(VALUE + 1)
    ahead, behind, gamma = np.zeros(VALUE + 1), np.zeros(VALUE + 1), series.settings[0] > 0
    x[LOG_STEP], x[LOG_ALPHA], lasting = log_step, log_alpha, series.lasting.any()
    for s in range(len(series.bounds)):
        slopes[:] = 0.0
        for t in range(_stop(series, s, opening) - 1, series.bounds[s, 1] - 1, -1):
            first, opens = _load(x, table, series, s, t), len(opening) > 0 and t == series.bounds[s, 2]
            x[DRIFT], x[ETA] = drift[t], opening[s] if opens else eta[t]
            for i in range(DRIFT):
                seeds[i] = slopes[i]
            seeds[VALUE], kind, wide = weights[t], OPENING * opens + first, table[t, SIGMA] > WIDE
            low = OF_LEVEL if gamma and _heaviness(x[OF_LEVEL + 1], x[OF_LEVEL + 2]) == 0 else OF_LOG
            high = low if t == series.bounds[s, 1] else DRIFT if gamma else OF_LEVEL  # the inherited inputs that matter
            for i in range(N_INPUTS):
                unused = (i == DRIFT and not lasting) or (first and i < ETA) or (opens and i == LOG_ALPHA)
                slopes[i], centre = 0.0, x[i]
                if unused or (i < DRIFT and not low <= i < high) or centre == -np.inf:
                    continue
                step = DIFFERENCE * (
                    min(table[t, SIGMA], 1.0) if opens and i in (OF_LOG, OF_LEVEL, DRIFT, ETA) else 1.0
                )
                x[i] = centre + step
                _step(x, series.counts[t], kind, gamma, wide, ahead)
                x[i] = centre - step
                _step(x, series.counts[t], kind, gamma, wide, behind)
                x[i] = centre
                for j in range(VALUE + 1):
                    slopes[i] += seeds[j] * (ahead[j] - behind[j]) / (2 * step)
            by_eta[t], by_drift[t] = slopes[ETA], slopes[DRIFT]
            by_step, by_alpha = by_step + slopes[LOG_STEP], by_alpha + slopes[LOG_ALPHA]
    return by_eta, by_drift, by_step, by_alpha
