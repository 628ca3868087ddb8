"""What every kernel of the family knows of the data, and the linear predictor that they share."""

from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.data.counts import MOST_COUNT


class Series(NamedTuple):
    """Rows run through one session after another. The *units* are the scored rows."""

    counts: np.ndarray  # -1 where missing
    design: np.ndarray  # coefficients by rows
    offset: np.ndarray
    lasting: np.ndarray  # whether each coefficient acts on the level
    bounds: np.ndarray  # for each session: its first row, the first that is read, the first past its history, its end
    units: np.ndarray  # for each unit: its row, its place among the rows past history, and its count's in `distinct`
    distinct: np.ndarray  # the units' distinct counts, the logs of their factorials, and their logs (0 for a zero)
    settings: np.ndarray  # each model's own
    guide: np.ndarray  # for a walk, a reference for each row


class Stretch(NamedTuple):
    """What a walk's guide knows of one session's rows past its history."""

    counts: np.ndarray
    mean: np.ndarray  # at the reference
    observed: np.ndarray
    eta: np.ndarray
    drift: np.ndarray
    level: float  # before the first row: the mean of its log, or under the gamma walk the log of its mean
    variance: float  # of that log, or of the level over its mean
    log_step: float
    alpha: float


@kernel
def predictor(beta: np.ndarray, series: Series, lasting: bool) -> np.ndarray:
    """Each row's offset and effects on its own count, or else its lasting effects on the level."""
    result = np.zeros(len(series.counts)) if lasting else series.offset.copy()
    for k in range(beta.shape[1]):
        for s in range(len(beta) if series.lasting[k] == lasting else 0):
            start, end = (series.bounds[s, 0], series.bounds[s, 3]) if len(beta) > 1 else (0, len(result))
            total, column, coefficient = result[start:end], series.design[k, start:end], beta[s, k]
            for t in range(len(total)):
                total[t] += coefficient * column[t]
    return result


@kernel
def predictor_gradient(beta: np.ndarray, series: Series, by_own: np.ndarray, by_lasting: np.ndarray) -> np.ndarray:
    result = np.zeros(beta.shape)
    for k in range(beta.shape[1]):
        seeds = by_lasting if series.lasting[k] else by_own
        for s in range(len(beta)):
            start, end = (series.bounds[s, 0], series.bounds[s, 3]) if len(beta) > 1 else (0, len(seeds))
            seed, column, total = seeds[start:end], series.design[k, start:end], 0.0
            for t in range(len(seed)):
                total += seed[t] * column[t]
            result[s, k] = total
    return result


@kernel
def on_rows(by_unit: np.ndarray, series: Series) -> np.ndarray:
    result = np.zeros(len(series.counts))
    for i in range(len(by_unit)):
        result[series.units[0, i]] = by_unit[i]
    return result


@kernel
def on_units(by_row: np.ndarray, series: Series, allowed: bool) -> np.ndarray:
    """The units' log-likelihoods, from values for the rows that still lack each count's factorial.

    Parameters that are not `allowed`, and values that are not numbers, give no probability.
    """
    result = np.empty(series.units.shape[1])
    for i in range(len(result)):
        value = by_row[series.units[0, i]] - series.distinct[1, series.units[2, i]]
        result[i] = value if allowed and value < np.inf else -np.inf
    return result


@kernel
def draw_count(log_mean: float, size: float, rng: Any) -> float:
    """From a negative binomial, or from a Poisson if `size` is infinite. A run that explodes stays at the limit."""
    mixing = rng.standard_gamma(size) / size if 0 < size < 1e15 else 1.0 * (size > 0)
    mean = np.exp(log_mean + np.log(mixing)) if mixing > 0 else 0.0
    return min(float(rng.poisson(mean)), MOST_COUNT) if mean < MOST_COUNT else MOST_COUNT
