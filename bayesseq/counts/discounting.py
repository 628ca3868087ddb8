"""The gamma filter behind P-EWMA and the Poisson-gamma model. Its shape a and rate b are kept as logs."""

from typing import Any

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.counts.series import Series, draw_count, on_rows, on_units, predictor, predictor_gradient
from bayesseq.counts.special import digamma_less_log, digamma_slope, negative_binomial, softplus

# The columns of the table: the logs of the count's prior shape and rate, and of a and b after it; P-EWMA's r.
PRIOR_SHAPE, PRIOR_RATE, SHAPE, RATE, GROWTH = range(5)


@kernel
def run(beta: np.ndarray, omega: np.ndarray, series: Series, rng: Any) -> tuple[np.ndarray, np.ndarray]:
    """The table and the counts. With a generator, the scored counts are drawn. `settings[0]` is 1 for P-EWMA."""
    eta, counts, log_omega = predictor(beta, series, False), series.counts.copy(), np.log(omega[0])
    table = np.full((len(counts), 5), np.nan)
    for s in range(len(series.bounds)):
        log_a, log_b = -np.inf, -np.inf
        for t in range(series.bounds[s, 1], series.bounds[s, 3]):
            growth = 0.0
            if series.settings[0] and log_a > -np.inf:
                a = np.exp(log_a)
                growth = digamma_less_log(a) - digamma_less_log(omega[0] * a) - log_omega
            log_a, log_b, exponent = log_a + log_omega, log_b + log_omega, eta[t] + growth
            log_rate = log_b - exponent
            table[t, PRIOR_SHAPE], table[t, PRIOR_RATE], table[t, GROWTH] = log_a, log_rate, growth
            if rng is not None:  # noqa: SIM102 (numba prunes only a plain test for None)
                if t >= series.bounds[s, 2] and counts[t] >= 0:
                    counts[t] = draw_count(log_a - log_rate, np.exp(log_a), rng)
            if counts[t] > 0:
                log_a = np.log(np.exp(log_a) + counts[t])
            if counts[t] >= 0:
                log_b = exponent + softplus(log_rate)[0]
            table[t, SHAPE], table[t, RATE] = log_a, log_b
    return table, counts


@kernel
def forward(beta: np.ndarray, omega: np.ndarray, series: Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    table, counts = run(beta, omega, series, None)
    values, slopes = np.zeros(len(counts)), np.zeros((len(counts), 2))
    for t in series.units[0]:
        values[t], slopes[t, 0], slopes[t, 1] = negative_binomial(
            counts[t], table[t, PRIOR_SHAPE], table[t, PRIOR_RATE]
        )
    return on_units(values, series, 0 < omega[0] <= 1), table, slopes


@kernel
def backward(
    cotangent: np.ndarray, beta: np.ndarray, omega: np.ndarray, series: Series, table: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weights, by_eta, by_log_omega = on_rows(cotangent, series), np.zeros(len(series.counts)), 0.0
    for s in range(len(series.bounds)):
        by_a, by_b = 0.0, 0.0
        for t in range(series.bounds[s, 3] - 1, series.bounds[s, 1] - 1, -1):
            log_shape = table[t, PRIOR_SHAPE]
            if series.counts[t] > 0:
                by_a *= np.exp(log_shape - table[t, SHAPE])
            if series.counts[t] >= 0:
                by_rate = by_b / (1 + np.exp(-table[t, PRIOR_RATE])) + weights[t] * slopes[t, 1]
                by_a, by_b, by_eta[t] = by_a + weights[t] * slopes[t, 0], by_rate, by_b - by_rate
            by_log_omega += by_a + by_b
            if series.settings[0] and log_shape > -np.inf:
                shape = np.exp(log_shape)
                slope = digamma_slope(shape)
                by_log_omega -= by_eta[t] * slope
                by_a += by_eta[t] * (digamma_slope(shape / omega[0]) - slope)
    return predictor_gradient(beta, series, by_eta, by_eta), np.full(1, by_log_omega / omega[0])


SCORE = Score(forward, backward, Series, arguments=(2, 1), work=(2, 2))
