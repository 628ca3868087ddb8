"""The kernels of PAR(p). `shares` holds each lag's rho, and then what they leave to the covariates."""

from typing import Any

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import exp_of
from bayesseq.counts.series import Series, draw_count, on_rows, on_units, predictor, predictor_gradient
from bayesseq.counts.special import negative_binomial

# The rows of the table: g, m, and the count or its stand-in. For pests, s and the running moments behind it.
BASE, MEAN, FILLED, RATE, COUNT_VARIANCE, BASE_VARIANCE, BASE_MEAN = range(7)


@kernel
def run(beta: np.ndarray, shares: np.ndarray, series: Series, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """The table and the counts. With a generator, the scored counts are drawn. `settings[0]` is 1 for pests."""
    base, counts, order = exp_of(predictor(beta, series, False)), series.counts.copy(), len(shares) - 1
    table, squares = np.empty((7, len(counts))), 0.0
    for lag in range(order):
        squares += shares[lag] ** 2
    for s in range(len(series.bounds)):
        start = series.bounds[s, 0]
        seen, count_mean, count_squares, base_mean, base_squares = 0, 0.0, 0.0, 0.0, 0.0
        for t in range(start, series.bounds[s, 3]):
            mean, rate = base[t], np.inf
            if t >= start + order:
                mean *= shares[order]
                for lag in range(order):
                    mean += shares[lag] * table[FILLED, t - 1 - lag]
            if series.settings[0]:
                of_counts, of_base = count_squares / max(seen - 1, 1), base_squares / max(t - start - 1, 1)
                rate = squares * of_counts + (1 - squares) * of_base
                table[COUNT_VARIANCE, t], table[BASE_VARIANCE, t], table[BASE_MEAN, t] = of_counts, of_base, base_mean
            if rng is not None:  # noqa: SIM102 (numba prunes only a plain test for None)
                if t >= series.bounds[s, 2] and counts[t] >= 0:
                    counts[t] = draw_count(np.log(mean), rate * mean, rng)
            table[BASE, t], table[MEAN, t], table[RATE, t] = base[t], mean, rate
            table[FILLED, t] = counts[t] if counts[t] >= 0 else mean
            if series.settings[0]:
                gap = base[t] - base_mean
                base_mean += gap / (t - start + 1)
                base_squares += gap * (base[t] - base_mean)
                if counts[t] >= 0:
                    gap, seen = counts[t] - count_mean, seen + 1
                    count_mean += gap / seen
                    count_squares += gap * (counts[t] - count_mean)
    return table, counts


@kernel
def forward(beta: np.ndarray, shares: np.ndarray, series: Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    table, counts = run(beta, shares, series, None)
    values, slopes = np.zeros(len(counts)), np.zeros((2, len(counts)))  # by the mean, and by the rate
    for t in series.units[0]:
        mean, rate = table[MEAN, t], table[RATE, t]
        if series.settings[0]:
            values[t], by_shape, by_rate = negative_binomial(counts[t], np.log(mean * rate), np.log(rate))
            slopes[0, t], slopes[1, t] = by_shape / mean, (by_shape + by_rate) / rate
        elif counts[t] > 0:
            values[t], slopes[0, t] = counts[t] * np.log(mean) - mean, counts[t] / mean - 1
        else:
            values[t], slopes[0, t] = -mean, -1.0
    return on_units(values, series, shares.min() >= 0), table, slopes


@kernel
def backward(
    cotangent: np.ndarray, beta: np.ndarray, shares: np.ndarray, series: Series, table: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weights, order = on_rows(cotangent, series), len(shares) - 1
    by_eta, by_filled, by_shares = np.zeros(len(weights)), np.zeros(len(weights)), np.zeros(order + 1)
    squares, by_squares = 0.0, 0.0
    for lag in range(order):
        squares += shares[lag] ** 2
    for s in range(len(series.bounds)):
        start, later, later_means = series.bounds[s, 0], 0.0, 0.0  # sums over the later rows' variances of g
        for t in range(series.bounds[s, 3] - 1, start - 1, -1):
            by_mean = weights[t] * slopes[0, t] + (by_filled[t] if series.counts[t] < 0 else 0.0)
            by_base = by_mean
            if t >= start + order:
                by_base *= shares[order]
                by_shares[order] += by_mean * table[BASE, t]
                for lag in range(order):
                    by_shares[lag] += by_mean * table[FILLED, t - 1 - lag]
                    by_filled[t - 1 - lag] += by_mean * shares[lag]
            if series.settings[0]:
                by_base += later * table[BASE, t] - later_means
                by_rate = weights[t] * slopes[1, t]
                by_squares += by_rate * (table[COUNT_VARIANCE, t] - table[BASE_VARIANCE, t])
                factor = 2 * by_rate * (1 - squares) / max(t - start - 1, 1)
                later, later_means = later + factor, later_means + factor * table[BASE_MEAN, t]
            by_eta[t] = by_base * table[BASE, t]
    for lag in range(order):
        by_shares[lag] += 2 * shares[lag] * by_squares
    return predictor_gradient(beta, series, by_eta, by_eta), by_shares


SCORE = Score(forward, backward, Series, arguments=(2, 1), work=(2, 2))
