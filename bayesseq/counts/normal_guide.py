"""The log walk's guide, for one series.

Each count is replaced by a Gaussian observation of its log mean, linearised at a reference. A backward pass sums up
what the later ones say of each level (a tridiagonal Cholesky factor), and a forward pass then places each level given
the one before. Every recursion is a scan of its own, so that all other arithmetic vectorises.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import log
from bayesseq.counts.series import Stretch

# The rows of the work array, for each level. From its own and later counts: the precision, and that times the mean.
# Given the level before: the share of a move in that which it follows, its sd and its mean. Its own count's precision.
PRECISION, PULL, FADE, SD, MEAN, INFORMATION, N_ROWS = range(7)


@kernel
def _scan(terms: np.ndarray, factors: np.ndarray) -> None:
    """Adds to each term but the first the new one before it, times its factor. Pairs halve the wait for that."""
    carried = terms[0]
    for pair in range((len(terms) - 1) // 2):
        t = 2 * pair
        first, second = terms[t + 1], terms[t + 2] + factors[t + 1] * terms[t + 1]
        terms[t + 1] = first + factors[t] * carried
        terms[t + 2] = carried = second + (factors[t] * factors[t + 1]) * carried
    if len(terms) % 2 == 0:
        terms[-1] += factors[-1] * carried


@kernel
def _summarise(part: Stretch, work: np.ndarray) -> None:
    precision, pull, fade, sd, information = work[PRECISION], work[PULL], work[FADE], work[SD], work[INFORMATION]
    step, alpha, n = np.exp(part.log_step), part.alpha, len(part.eta)
    for t in range(n):
        information[t] = part.mean[t] / (1 + alpha * part.mean[t])
        pull[t] = information[t] * (part.observed[t] - part.eta[t])
    above, below = 0.0, 1.0  # the precision that is passed on, as a fraction, so that no step waits for a division
    for last in range(n, 0, -8):
        for t in range(last - 1, max(last - 8, 0) - 1, -1):
            above += information[t] * below
            precision[t] = above / below
            below += step * above
        above, below = above / below, 1.0
    for t in range(n):
        fade[t] = 1 / (1 + step * precision[t])
        sd[t] = np.sqrt(step * fade[t])
    later_precision, later_drift, later_fade = precision[1:], part.drift[1:], fade[1:]
    for t in range(n - 1):
        pull[t] -= later_precision[t] * later_drift[t] * later_fade[t]
    _scan(pull[::-1], later_fade[::-1])
    fade[0] = 1 / (1 + (step + part.variance) * precision[0])
    sd[0] = np.sqrt((step + part.variance) * fade[0])


@kernel
def place(part: Stretch, variates: np.ndarray, path: np.ndarray, work: np.ndarray) -> float:
    """Fills in the path, and returns the log of the Jacobian."""
    _summarise(part, work)
    pull, fade, sd, mean, log_jacobian = work[PULL], work[FADE], work[SD], work[MEAN], 0.0
    for t in range(len(path)):
        path[t] = fade[t] * part.drift[t] + sd[t] * (sd[t] * pull[t] + variates[t])
        log_jacobian += log(sd[t])
    path[0] += fade[0] * part.level
    _scan(path, fade[1:])
    for t in range(len(path)):
        mean[t] = path[t] - sd[t] * variates[t]
    return log_jacobian


@kernel
def invert(part: Stretch, path: np.ndarray, variates: np.ndarray, work: np.ndarray) -> None:
    _summarise(part, work)
    for t in range(len(path)):
        followed = work[FADE, t] * ((path[t - 1] if t else part.level) + part.drift[t])
        variates[t] = (path[t] - followed) / work[SD, t] - work[SD, t] * work[PULL, t]


@kernel
def pull_back(
    part: Stretch,
    variates: np.ndarray,
    work: np.ndarray,
    by_jacobian: float,
    seeds: np.ndarray,
    by_eta: np.ndarray,
    by_drift: np.ndarray,
) -> tuple[float, float, float]:
    """Turns the path's seeds into the variates'. Returns the slopes by the level before, log step and log alpha."""
    precision, pull, fade, sd, mean = work[PRECISION], work[PULL], work[FADE], work[SD], work[MEAN]
    step, n, by_step, by_alpha = np.exp(part.log_step), len(seeds), 0.0, 0.0
    by_pull, by_precision, squares = np.empty(n), np.empty(n), np.empty(n - 1)
    _scan(seeds[::-1], fade[1:][::-1])
    for t in range(n):
        seed, variance = seeds[t], sd[t] * sd[t]
        by_spread = (seed * sd[t] * variates[t] + by_jacobian) / 2  # by the log of that variance
        by_pull[t], by_precision[t] = seed * variance, -variance * (seed * mean[t] + by_spread)
        by_drift[t], seeds[t] = seed * fade[t], seed * sd[t]
        share = step / (step + part.variance) if t == 0 else 1.0
        by_step += share * (seed * variance * (pull[t] - precision[t] * mean[t]) + by_spread * fade[t])
    by_level = by_drift[0]
    # From here on, an index is that of a step from one level to the next.
    precision, pull, fade, drift, by_drift = precision[1:], pull[1:], fade[1:], part.drift[1:], by_drift[1:]
    _scan(by_pull, fade)
    by_later = by_precision[1:]
    for t in range(n - 1):
        passed, moved = (pull[t] - precision[t] * drift[t]) * fade[t], by_pull[t] * fade[t]
        by_drift[t] -= moved * precision[t]
        by_later[t] -= moved * (drift[t] + step * passed)
        by_step -= step * moved * precision[t] * passed
        squares[t] = fade[t] * fade[t]
    _scan(by_precision, squares)
    for t in range(n - 1):
        by_step -= step * squares[t] * precision[t] * precision[t] * by_precision[t]
    information = work[INFORMATION]
    for t in range(n):
        by_eta[t] = -by_pull[t] * information[t]
        by_alpha -= information[t] ** 2 * (by_precision[t] + by_pull[t] * (part.observed[t] - part.eta[t]))
    return by_level, by_step, part.alpha * by_alpha
