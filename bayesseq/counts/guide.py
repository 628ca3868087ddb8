"""The change of variables that makes a walk's path close to standard normal, at every value of the parameters.

Each level is placed by its approximate distribution given the level before and all the counts. So the path is centred
where the counts are informative and non-centred where they are not. This changes only the sampler's speed: the density
stays exact. `normal_guide` and `gamma_guide` do it for one series of each walk.

`Series.guide` has three rows: the reference mean (0 where the count is missing), a Gaussian observation of its log, and
a variance. Where a row lies in history, the last two describe the filtered mean, as `Stretch.level` and `variance` do.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.process import PathLaw, PathScore
from bayesseq.counts import gamma_guide, normal_guide, walk
from bayesseq.counts.series import Series, Stretch
from bayesseq.counts.walk import Array, Gradients, dynamics, dynamics_gradient, stretches

MEAN, OBSERVED, VARIANCE = range(3)


@kernel
def _part(series: Series, s: int, eta: Array, drift: Array, log_step: float, log_alpha: float) -> Stretch:
    (_, first, begin, end), guide = series.bounds[s], series.guide
    level, variance = series.settings[2 + s], series.settings[1] ** 2
    if begin > first:
        level, variance = guide[OBSERVED, begin - 1] - eta[begin - 1], guide[VARIANCE, begin - 1]
    elif series.settings[0]:  # a gamma whose log has about the prior's mean and variance
        level, variance = level + variance / 2, 2 * variance / (1 + np.sqrt(1 + 4 * variance))
    rows = series.counts[begin:end], guide[MEAN][begin:end], guide[OBSERVED][begin:end]
    return Stretch(*rows, eta[begin:end], drift[begin:end], level, variance, log_step, np.exp(log_alpha))


@kernel
def _n_rows(series: Series) -> int:
    return gamma_guide.N_ROWS if series.settings[0] else normal_guide.N_ROWS


@kernel
def _own(work: Array, series: Series, place: int, last: int) -> Array:
    rows = _n_rows(series)
    return work[rows * place : rows * last].reshape((rows, last - place))


@kernel
def forward(beta: Array, scale: Array, phi: Array, variates: Array, series: Series) -> tuple[Array, Array]:
    """The path, followed by the log of the Jacobian."""
    result, work, log_jacobian = np.empty(len(variates) + 1), np.empty(_n_rows(series) * len(variates)), 0.0
    given = dynamics(beta, scale, phi, series)
    for s, begin, end, place in stretches(series, len(variates)):
        last = place + end - begin
        own = _part(series, s, *given), variates[place:last], result[place:last], _own(work, series, place, last)
        log_jacobian += gamma_guide.place(*own) if series.settings[0] else normal_guide.place(*own)
    result[-1] = log_jacobian
    return result, work


@kernel
def inverse(beta: Array, scale: Array, phi: Array, path: Array, series: Series) -> Array:
    variates, work = np.empty(len(path)), np.empty(_n_rows(series) * len(path))
    given = dynamics(beta, scale, phi, series)
    for s, begin, end, place in stretches(series, len(path)):
        last = place + end - begin
        own = _part(series, s, *given), path[place:last], variates[place:last], _own(work, series, place, last)
        if series.settings[0]:
            gamma_guide.invert(*own)
        else:
            normal_guide.invert(*own)
    return variates


@kernel
def backward(
    seeds: Array, beta: Array, scale: Array, phi: Array, variates: Array, series: Series, work: Array
) -> Gradients:
    given, n = dynamics(beta, scale, phi, series), len(series.counts)
    by_variates, by_eta, by_drift, by_step, by_alpha = seeds[:-1].copy(), np.zeros(n), np.zeros(n), 0.0, 0.0
    for s, begin, end, place in stretches(series, len(variates)):
        last, part = place + end - begin, _part(series, s, *given)
        own = (
            _own(work, series, place, last),
            seeds[-1],
            by_variates[place:last],
            by_eta[begin:end],
            by_drift[begin:end],
        )
        if series.settings[0]:
            slopes = gamma_guide.pull_back(part, *own)
        else:
            slopes = normal_guide.pull_back(part, variates[place:last], *own)
        by_step, by_alpha = by_step + slopes[1], by_alpha + slopes[2]
        if begin > series.bounds[s, 1]:
            by_eta[begin - 1] = -slopes[0]
    return dynamics_gradient(beta, scale, phi, series, (by_eta, by_drift, by_step, by_alpha), by_variates)


LAW = PathLaw(walk.DENSITY, PathScore(forward, backward, Series, (2, 1, 1, 1), (1,)), inverse, walk.simulate_path)
