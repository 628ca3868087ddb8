"""The kernels of P-I(1) and NB-I(1): the counts given the path of the log level, and the path's own density.

The arguments are `beta`, `scale` (kappa or sd_walk), `phi` (empty for the Poisson) and the path. The path covers the
rows past each session's history, and opens with what the filter predicts from that history. With an empty path the
filter takes its place throughout, so one compiled density serves with and without it.
"""

from typing import Any

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.core.process import PathScore
from bayesseq.core.vectormath import exp
from bayesseq.counts import level_filter
from bayesseq.counts.level_filter import MODE, SIGMA, VALUE, Q
from bayesseq.counts.series import Series, draw_count, on_rows, predictor, predictor_gradient
from bayesseq.counts.special import LOG_ROOT_TWO_PI, digamma_less_log, excess, saturated, shortfall_and_slope, stirling
from bayesseq.errors import ModelError

Array = np.ndarray
Gradients = tuple[Array, Array, Array, Array]
# Each step of a dying gamma walk exponentiates its log level. Holding a step's shape at 1e-10 keeps that a number.
LEAST_LOG_SHAPE = float(np.log(1e-10))


@kernel
def dynamics(beta: Array, scale: Array, phi: Array, series: Series) -> tuple[Array, Array, float, float]:
    """The two predictors, the log of a step's variance at level 1, and the log of alpha = 1 / phi."""
    log_step = np.log(scale[0]) * (-1.0 if series.settings[0] else 2.0)
    log_alpha = -np.log(phi[0]) if len(phi) else -np.inf
    return predictor(beta, series, False), predictor(beta, series, True), log_step, log_alpha


@kernel
def dynamics_gradient(
    beta: Array, scale: Array, phi: Array, series: Series, slopes: tuple[Array, Array, float, float], by_path: Array
) -> Gradients:
    by_eta, by_drift, by_step, by_alpha = slopes
    by_scale = np.full(1, by_step / scale[0] * (-1.0 if series.settings[0] else 2.0))
    by_phi = np.full(len(phi), -by_alpha / phi[0] if len(phi) else 0.0)
    return predictor_gradient(beta, series, by_eta, by_drift), by_scale, by_phi, by_path


@kernel
def forward(beta: Array, scale: Array, phi: Array, path: Array, series: Series) -> tuple[Array, Array]:
    eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
    rows, places, kinds = series.units[0], series.units[1], series.units[2]
    if len(path) == 0:
        work = level_filter.run(eta, drift, log_step, log_alpha, series, path)
        values = np.empty(len(rows))
        for i in range(len(rows)):
            values[i] = work[rows[i], VALUE]
    else:
        values, work, alpha = np.empty(len(rows)), np.empty((2, len(rows))), np.exp(log_alpha)
        counts, by_log_mean, by_log_alpha = np.empty(len(rows)), work[0], work[1]
        for i in range(len(rows)):
            counts[i] = series.distinct[0, kinds[i]]
            values[i] = eta[rows[i]] + path[places[i]] - series.distinct[2, kinds[i]]
        for i in range(len(rows)):
            gap = values[i]
            values[i], by_log_mean[i] = shortfall_and_slope(gap, counts[i], alpha)
            by_log_alpha[i] = by_log_mean[i] + (counts[i] * gap - values[i]) / (1 + alpha * counts[i])
    shared = np.empty(series.distinct.shape[1])
    for d in range(len(shared)):
        shared[d] = saturated(series.distinct[0, d], phi[0] if len(phi) else np.inf)
    for i in range(len(rows)):
        value = values[i] + shared[kinds[i]]
        values[i] = value if value < np.inf else -np.inf
    return values, work


@kernel
def backward(
    seeds: Array, beta: Array, scale: Array, phi: Array, path: Array, series: Series, work: Array
) -> Gradients:
    by_path, by_kind = np.zeros(len(path)), np.zeros(series.distinct.shape[1])
    if len(path) == 0:
        eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
        slopes = level_filter.pull_back(on_rows(seeds, series), eta, drift, log_step, log_alpha, series, path, work)
        by_eta, by_drift, by_step, by_alpha = slopes
    else:
        by_eta, by_drift, by_step, by_alpha = np.zeros(len(series.counts)), np.zeros(len(series.counts)), 0.0, 0.0
        for i in range(len(seeds)):
            by_eta[series.units[0, i]] = by_path[series.units[1, i]] = seeds[i] * work[0, i]
            by_alpha += seeds[i] * work[1, i]
    if len(phi):
        for i in range(len(seeds)):
            by_kind[series.units[2, i]] += seeds[i]
        for d in range(len(by_kind)):
            change = digamma_less_log(series.distinct[0, d] + phi[0]) - digamma_less_log(phi[0])
            by_alpha -= by_kind[d] * phi[0] * change
    return dynamics_gradient(beta, scale, phi, series, (by_eta, by_drift, by_step, by_alpha), by_path)


@kernel
def stretches(series: Series, length: int) -> Array:
    """For each session that has a part in a path of this length: its number, its rows' bounds, and its first place."""
    result, n, place = np.empty((len(series.bounds), 4), np.int64), 0, 0
    for s in range(len(series.bounds) if length else 0):
        _, _, begin, end = series.bounds[s]
        if begin < end:
            result[n, 0], result[n, 1], result[n, 2], result[n, 3] = s, begin, end, place
            n, place = n + 1, place + end - begin
    if place != length:
        raise ModelError("The path has the wrong length. Give a log level for each period past a series' history.")
    return result[:n]


@kernel
def _openings(path: Array, series: Series) -> Array:
    opening = np.zeros(len(series.bounds))
    for s, _, _, place in stretches(series, len(path)):
        opening[s] = path[place]
    return opening


@kernel
def _steps(path: Array, drift: Array, log_step: float, gamma: bool, values: Array, slopes: Array) -> None:
    """Each later element's log density, and its derivatives by itself, the one before and the log step."""
    now, before, ahead, value = path[1:], path[:-1], drift[1:], values[1:]
    by_now, by_before, by_log_variance = slopes[0][1:], slopes[1][1:], slopes[2][1:]
    if not gamma:
        precision = np.exp(-log_step)
        for t in range(len(now)):
            step = now[t] - before[t] - ahead[t]
            value[t] = -0.5 * (precision * step * step + log_step) - LOG_ROOT_TWO_PI
            by_now[t], by_before[t] = -precision * step, precision * step
            by_log_variance[t] = 0.5 * (precision * step * step - 1)
        return
    for t in range(len(now)):
        mean = max(before[t] + ahead[t], log_step + LEAST_LOG_SHAPE)
        step, log_shape = now[t] - mean, mean - log_step
        shape, bend = exp(log_shape), step * step * excess(step)
        value[t] = 0.5 * log_shape - shape * bend - LOG_ROOT_TWO_PI - stirling(shape)
        by_now[t] = -shape * (np.expm1(step) if step < -1 else step + bend)
        by_before[t] = shape * (step - digamma_less_log(shape)) if before[t] + ahead[t] >= mean else 0.0
        by_log_variance[t] = -by_now[t] - by_before[t]


@kernel
def path_forward(beta: Array, scale: Array, phi: Array, path: Array, series: Series) -> tuple[Array, Array, Array]:
    values, slopes = np.empty(len(path)), np.empty(3 * len(path))
    if len(path) == 0:
        return values, slopes, np.empty((0, 0))
    eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
    table = level_filter.run(eta, drift, log_step, log_alpha, series, _openings(path, series))
    for _, begin, end, place in stretches(series, len(path)):
        last, values[place] = place + end - begin, table[begin, VALUE]
        gamma, own = series.settings[0] > 0, slopes[3 * place : 3 * last].reshape((3, end - begin))
        _steps(path[place:last], drift[begin:end], log_step, gamma, values[place:last], own)
    for i in range(len(values)):
        values[i] = values[i] if values[i] < np.inf else -np.inf
    return values, slopes, table


@kernel
def path_backward(
    seeds: Array, beta: Array, scale: Array, phi: Array, path: Array, series: Series, slopes: Array, table: Array
) -> Gradients:
    if len(path) == 0:
        return np.zeros(beta.shape), np.zeros(1), np.zeros(len(phi)), np.zeros(0)
    eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
    weights, by_path, parts = np.zeros(len(eta)), np.zeros(len(path)), stretches(series, len(path))
    for _, begin, _, place in parts:
        weights[begin] = seeds[place]
    by_eta, by_drift, by_step, by_alpha = level_filter.pull_back(
        weights, eta, drift, log_step, log_alpha, series, _openings(path, series), table
    )
    for _, begin, end, place in parts:
        n = end - begin
        by_path[place], by_eta[begin] = by_eta[begin], 0.0
        seed, own, ahead = seeds[place + 1 : place + n], by_path[place : place + n], by_drift[begin + 1 : end]
        rows = slopes[3 * place : 3 * (place + n)].reshape((3, n))
        by_now, by_before, by_variance, later = rows[0][1:], rows[1][1:], rows[2][1:], own[1:]
        for t in range(n - 1):
            ahead[t] = seed[t] * by_before[t]
            own[t] += ahead[t]
            by_step += seed[t] * by_variance[t]
        for t in range(n - 1):
            later[t] += seed[t] * by_now[t]
    return dynamics_gradient(beta, scale, phi, series, (by_eta, by_drift, by_step, by_alpha), by_path)


@kernel
def _log_gamma_variate(shape: float, rng: Any) -> float:
    """The log of a gamma variate with mean 1. For a small shape, the variate itself would underflow."""
    if not 0 <= shape < np.inf:  # NumPy's sampler would never return
        return np.nan
    return np.log(rng.standard_gamma(shape + 1) / shape) + np.log1p(-rng.random()) / shape


@kernel
def simulate_path(beta: Array, scale: Array, phi: Array, rng: Any, series: Series) -> Array:
    eta, drift, log_step, log_alpha = dynamics(beta, scale, phi, series)
    table = level_filter.run(eta, drift, log_step, log_alpha, series, np.zeros(len(series.bounds)))
    path = np.empty((series.bounds[:, 3] - series.bounds[:, 2]).sum())
    for _, begin, end, place in stretches(series, len(path)):
        q = table[begin, Q]
        variate = rng.standard_normal() if abs(q) < 1e-6 else _log_gamma_variate(1 / q**2, rng) / q
        level = table[begin, MODE] + table[begin, SIGMA] * variate
        for t in range(begin, end):
            if t > begin and series.settings[0]:
                level = max(level + drift[t], log_step + LEAST_LOG_SHAPE)
                level += _log_gamma_variate(np.exp(min(level - log_step, 100.0)), rng)
            elif t > begin:
                level += drift[t] + np.exp(log_step / 2) * rng.standard_normal()
            path[place + t - begin] = level = level if level > -1e300 else -1e300
    return path


@kernel
def simulate_counts(beta: Array, phi: Array, path: Array, series: Series, rng: Any) -> Array:
    eta, counts = predictor(beta, series, False), np.empty(series.units.shape[1])
    for i in range(len(counts)):
        counts[i] = draw_count(eta[series.units[0, i]] + path[series.units[1, i]], phi[0] if len(phi) else np.inf, rng)
    return counts


SCORE = Score(forward, backward, Series, arguments=(2, 1, 1, 1), work=(2,))
DENSITY = PathScore(path_forward, path_backward, Series, arguments=(2, 1, 1, 1), work=(1, 2))
