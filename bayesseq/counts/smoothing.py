"""A walk's level given all the counts, from a Gaussian backward pass over the filter's table."""

import numpy as np
from scipy.optimize import minimize

from bayesseq.core.contract import Arguments
from bayesseq.core.kernel import kernel
from bayesseq.counts import level_filter, walk
from bayesseq.counts.level_filter import MODE, OF_LEVEL, SIGMA, Q
from bayesseq.counts.predictive import log_gamma_quantile
from bayesseq.counts.series import Series

WIDEST = 3.0  # the sd of a log level, beyond which a dying gamma walk's means nothing


def _is_read(series: Series) -> np.ndarray:
    start, first, _, end = series.bounds.T
    return np.arange(len(series.counts)) >= np.repeat(first, end - start)


def filtered(arguments: Arguments, series: Series) -> np.ndarray:
    """The filter's table, with NaN for the rows before it starts."""
    table = level_filter.run(*walk.dynamics(*arguments[:3], series), series, np.zeros(0))
    table[~_is_read(series)] = np.nan
    return table


def _gaussian(table: np.ndarray, gamma: bool) -> np.ndarray:
    """The mean and variance of each row's log level after its count, and before it."""
    result = []
    for mode, sigma, q in (level_filter.updated(table, gamma), table[:, [MODE, SIGMA, Q]].T):
        sigma, q = np.minimum(sigma, WIDEST), np.minimum(q, 1.0)
        result += [mode - sigma * (q / 2 + q**3 / 12), sigma**2 * (1 + q**2 / 2 + q**4 / 6)]
    return np.array(result)


@kernel
def _backwards(gaussian: np.ndarray, bounds: np.ndarray, known: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A path for each row of noise, through the known levels; and in a last row, the variances."""
    mean, variance, prior_mean, prior_variance = gaussian[0], gaussian[1], gaussian[2], gaussian[3]
    result = np.full((len(noise) + 1, len(mean)), np.nan)
    for s in range(len(bounds)):
        for t in range(bounds[s, 3] - 1, bounds[s, 1] - 1, -1):
            is_last = t == bounds[s, 3] - 1
            gain = 0.0 if is_last else min(variance[t] / prior_variance[t + 1], 1.0)
            left = variance[t] * (1 - gain)
            result[-1, t] = left if is_last else left + gain * gain * result[-1, t + 1]
            for i in range(len(noise)):
                centre = mean[t] if is_last else mean[t] + gain * (result[i, t + 1] - prior_mean[t + 1])
                result[i, t] = centre + np.sqrt(left) * noise[i, t] if np.isnan(known[t]) else known[t]
    return result


def moments(arguments: Arguments, series: Series) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of each row's smoothed log level."""
    gaussian, n = _gaussian(filtered(arguments, series), bool(series.settings[0])), len(series.counts)
    mean, variance = _backwards(gaussian, series.bounds, np.full(n, np.nan), np.zeros((1, n)))
    return mean, np.sqrt(variance)


def draws(arguments: Arguments, series: Series, known: np.ndarray, rng: np.random.Generator, n: int) -> np.ndarray:
    """`n` draws of the smoothed log levels, which keep those that are `known`."""
    gaussian = _gaussian(filtered(arguments, series), bool(series.settings[0]))
    return _backwards(gaussian, series.bounds, known, rng.standard_normal((n, len(known))))[:-1]


def filtered_draws(arguments: Arguments, series: Series, rng: np.random.Generator, n: int) -> np.ndarray:
    mode, sigma, q = level_filter.updated(filtered(arguments, series), bool(series.settings[0]))
    return mode + sigma * log_gamma_quantile(rng.random((n, len(mode))), q)


def openings(series: Series) -> tuple[np.ndarray, Series]:
    """Each session's history and the row after it, and those rows alone. Later ones say no more, given that level."""
    start, _, begin, end = series.bounds.T
    stop = np.minimum(begin + 1, end)
    rows = np.flatnonzero(np.arange(len(series.counts)) < np.repeat(stop, end - start))
    bounds = np.minimum(series.bounds, stop[:, None]) + (np.cumsum(stop - start) - stop)[:, None]
    design = np.ascontiguousarray(series.design[:, rows])
    return rows, series._replace(counts=series.counts[rows], design=design, offset=series.offset[rows], bounds=bounds)


def reference(beta: np.ndarray, unit: np.ndarray, starts: np.ndarray, series: Series) -> np.ndarray:
    """`Series.guide`, from a rough fit that needs no compiled model. `starts` holds the scale, and any phi."""
    weights, nothing = np.ones(series.units.shape[1]), np.zeros(0)
    # The counts' size sets how far a coefficient may move, and L-BFGS has no other way to know.
    unit = np.append(np.tile(unit, len(beta)) / np.sqrt(len(weights) / len(beta)), np.full(len(starts), 0.3))

    def arguments(x: np.ndarray) -> list[np.ndarray]:
        coefficients, positive = np.split(x * unit, [beta.size])
        return [coefficients.reshape(beta.shape), *np.split(starts * np.exp(np.clip(positive, -15, 15)), [1])]

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        at, ridge = arguments(x), np.append(np.full(beta.size, len(beta) / len(weights)), [0.09] * len(starts)) / 4
        values, (by_beta, by_scale, by_phi, _) = walk.SCORE.gradients([*at, nothing], series, weights)
        gradient = np.concatenate([by_beta.ravel(), by_scale * at[1], by_phi * at[2]]) * unit
        if not np.isfinite(values.sum() + gradient.sum()):
            return 1e100, np.zeros(len(x))
        return ridge @ x**2 / 2 - values.sum(), ridge * x - gradient

    best = arguments(
        minimize(
            loss, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options={"maxfun": 40, "gtol": 0.05, "ftol": 0}
        ).x
    )
    eta, gamma = walk.dynamics(*best, series)[0], bool(series.settings[0])
    level, sd = moments(best, series)
    table = filtered(best, series)
    carried = [table[:, OF_LEVEL], np.exp(np.minimum(table[:, OF_LEVEL + 1], 12))] if gamma else _gaussian(table, gamma)
    with np.errstate(all="ignore"):
        mean = np.exp(np.clip(eta + level + sd**2 / 2, -30, 30))
        start, _, begin, end = series.bounds.T
        in_history = np.arange(len(mean)) < np.repeat(begin, end - start)
        observed = eta + np.where(in_history, carried[0], level + series.counts / mean - 1)
        return np.nan_to_num([mean * (series.counts >= 0), observed, carried[1]])
