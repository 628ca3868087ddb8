"""The change of variables that makes a walk's path close to standard normal, at every value of the parameters.

Each count is replaced by a Gaussian observation of its log mean, linearised at a reference. A backward pass sums up
what the later ones say of each level (a tridiagonal Cholesky factor), and a forward pass then places each level given
the one before. So the path is centred where the counts are informative and non-centred where they are not. This
changes only the sampler's speed: the density stays exact.

`Series.guide` has four rows: the reference mean (0 where the count is missing), the Gaussian observation, a step's
variance over that at level 1, and the filter's variance of the log level. Where a row lies in history, the second holds
the filtered log mean instead.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.process import PathLaw, PathScore
from bayesseq.core.vectormath import exp, log
from bayesseq.counts import walk
from bayesseq.counts.series import Series
from bayesseq.counts.walk import Array, Gradients, dynamics, dynamics_gradient, stretches

MEAN, OBSERVED, RELATIVE_STEP, VARIANCE = range(4)
# The rows of the work array, for each level: from its own and later counts, the precision and precision times mean;
# given the level before, its mean, its variance and the step's part in that; the sd given both; the variate.
PRECISION, PULL, PRIOR_MEAN, PRIOR_VARIANCE, STEP_VARIANCE, SD = range(6)


@kernel
def _place(beta: Array, scale: Array, phi: Array, given: Array, series: Series, invert: bool) -> tuple[Array, Array]:
    """The path from the variates, or the other way round, with room for one more number; and the work array."""
    result, work = np.zeros(len(given) + 1), np.empty((6, len(series.counts)))
    eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
    alpha, step, guide, gamma = np.exp(log_alpha), np.exp(log_step), series.guide, series.settings[0] > 0
    for s, begin, end, place in stretches(series, len(given)):
        precision, pull = 0.0, 0.0
        for t in range(end - 1, begin - 1, -1):
            information = guide[MEAN, t] / (1 + alpha * guide[MEAN, t])
            precision, pull = precision + information, pull + information * (guide[OBSERVED, t] - eta[t])
            work[PRECISION, t], work[PULL, t] = precision, pull
            fade = 1 / (1 + step * guide[RELATIVE_STEP, t] * precision)
            precision, pull = precision * fade, (pull - precision * drift[t]) * fade
        level, carried = series.settings[2 + s], series.settings[1] ** 2
        if begin > series.bounds[s, 1]:
            level, carried = guide[OBSERVED, begin - 1] - eta[begin - 1], guide[VARIANCE, begin - 1]
        for t in range(begin, end):
            prior_mean, i = level + drift[t], place + t - begin
            own = exp(log_step - prior_mean) if gamma else step
            variance = carried + own
            fade = 1 / (1 + variance * work[PRECISION, t])
            mean, sd = (prior_mean + variance * work[PULL, t]) * fade, np.sqrt(variance * fade)
            level, carried = given[i] if invert else mean + sd * given[i], 0.0
            result[i] = (level - mean) / sd if invert else level
            work[PRIOR_MEAN, t], work[PRIOR_VARIANCE, t] = prior_mean, variance
            work[STEP_VARIANCE, t], work[SD, t] = own, sd
    return result, work


@kernel
def forward(beta: Array, scale: Array, phi: Array, variates: Array, series: Series) -> tuple[Array, Array]:
    (result, work), log_jacobian = _place(beta, scale, phi, variates, series, np.bool_(False)), 0.0
    for _, begin, end, _ in stretches(series, len(variates)):
        sds = work[SD, begin:end]
        for t in range(len(sds)):
            log_jacobian += log(sds[t])
    result[-1] = log_jacobian
    return result, work


@kernel
def backward(
    seeds: Array, beta: Array, scale: Array, phi: Array, variates: Array, series: Series, work: Array
) -> Gradients:
    eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
    alpha, step, guide, gamma = np.exp(log_alpha), np.exp(log_step), series.guide, series.settings[0]
    by_eta, by_drift, by_step, by_alpha = np.zeros(len(eta)), np.zeros(len(eta)), 0.0, 0.0
    by_variates, by_work, half = np.empty(len(variates)), np.empty((2, len(eta))), seeds[-1] / 2
    for s, begin, end, place in stretches(series, len(variates)):
        by_prior_mean = 0.0
        for t in range(end - 1, begin - 1, -1):
            i, variance, sd = place + t - begin, work[PRIOR_VARIANCE, t], work[SD, t]
            seed, fade = seeds[i] + by_prior_mean, sd * sd / variance
            mean = (work[PRIOR_MEAN, t] + variance * work[PULL, t]) * fade
            by_spread = seed * sd * variates[i] / 2 + half  # by the log of sd^2
            by_variates[i], by_work[PULL, t] = seed * sd, seed * sd * sd
            by_work[PRECISION, t] = -sd * sd * (seed * mean + by_spread)
            by_variance = fade * (seed * (work[PULL, t] - work[PRECISION, t] * mean) + by_spread / variance)
            by_step += by_variance * work[STEP_VARIANCE, t]
            by_drift[t] = by_prior_mean = seed * fade - gamma * by_variance * work[STEP_VARIANCE, t]
        if begin > series.bounds[s, 1]:
            by_eta[begin - 1] = -by_prior_mean
        by_precision, by_pull = 0.0, 0.0
        for t in range(begin, end):
            variance, precision = step * guide[RELATIVE_STEP, t], work[PRECISION, t]
            fade = 1 / (1 + variance * precision)
            passed = (work[PULL, t] - precision * drift[t]) * fade
            by_drift[t] -= by_pull * precision * fade
            by_step -= variance * fade * precision * (by_precision * precision * fade + by_pull * passed)
            by_precision = by_work[PRECISION, t] + fade * (
                by_precision * fade - by_pull * (drift[t] + variance * passed)
            )
            by_pull = by_work[PULL, t] + by_pull * fade
            information = guide[MEAN, t] / (1 + alpha * guide[MEAN, t])
            by_eta[t] = -by_pull * information
            by_alpha -= alpha * information**2 * (by_precision + by_pull * (guide[OBSERVED, t] - eta[t]))
    return dynamics_gradient(beta, scale, phi, series, (by_eta, by_drift, by_step, by_alpha), by_variates)


def inverse(beta: Array, scale: Array, phi: Array, path: Array, series: Series) -> Array:
    return _place(beta, scale, phi, path, series, True)[0][:-1]


LAW = PathLaw(walk.DENSITY, PathScore(forward, backward, Series, (2, 1, 1, 1), (2,)), inverse, walk.simulate_path)
