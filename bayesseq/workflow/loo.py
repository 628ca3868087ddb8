"""Pareto-smoothed leave-one-out (Vehtari and others, 2024) from one pass over the draws.

ArviZ needs all draws of a unit at once, and a third of a millisecond for each. Only the lowest few hundred
log-likelihoods are smoothed, so it is enough to keep those, and sums of the rest.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp, log
from bayesseq.threads import spread

UNITS_AT_ONCE = 128  # so that their draws stay in the cache


def tail_length(n_draws: int, efficiency: float) -> int:
    length = 3 * np.sqrt(n_draws / efficiency) if n_draws * efficiency > 225 else n_draws / 5
    return int(min(length, n_draws - 1))


@kernel
def _log_sum(values: np.ndarray, sign: float) -> float:
    """Of exp(sign * values)."""
    top, total = -np.inf, 0.0
    for value in values:
        top = max(top, sign * value)
    for i in range(len(values)):
        total += exp(sign * values[i] - top)
    return top + np.log(total) if abs(top) < np.inf else top


@kernel
def _add(rows: np.ndarray, origin: np.ndarray, sums: np.ndarray) -> None:
    """For each unit: the log of its summed densities, and its sum and sum of squares about `origin`."""
    for u, row in enumerate(rows):
        total, squares, centre = 0.0, 0.0, origin[u]
        for i in range(len(row)):
            total += row[i] - centre
            squares += (row[i] - centre) ** 2
        sums[u, 0] = np.logaddexp(sums[u, 0], _log_sum(row, 1.0))
        sums[u, 1] += total
        sums[u, 2] += squares


@kernel
def _add_ratios(rows: np.ndarray, first: int, sums: np.ndarray) -> None:
    for u, row in enumerate(rows):
        sums[u, 3] = np.logaddexp(sums[u, 3], _log_sum(row[first:], -1.0))


@kernel(forceinline=True)
def _mean_log(excess: np.ndarray, rate: float) -> float:
    total = 0.0
    for i in range(len(excess)):
        total += log(1.0 - rate * excess[i])
    return total / len(excess)


@kernel
def _pareto(excess: np.ndarray) -> tuple[float, float]:
    """The shape and scale of a generalised Pareto distribution for a rising sample, by Zhang and Stephens (2009)."""
    n, quartile = len(excess), excess[int(len(excess) / 4 - 0.5)]
    size = 30 + int(np.sqrt(n))
    rates, profile = np.empty(size), np.empty(size)
    for j in range(size):
        rates[j] = 1 / excess[-1] + (1 - np.sqrt(size / (j + 0.5))) / (3 * quartile)
        shape = _mean_log(excess, rates[j])
        profile[j] = n * (np.log(-rates[j] / shape) - shape - 1)
    rate, normaliser = 0.0, _log_sum(profile, 1.0)
    for j in range(size):
        rate += rates[j] * exp(profile[j] - normaliser)
    shape = _mean_log(excess, rate)
    return (n * shape + 5) / (n + 10), -shape / rate  # the shape is drawn towards 0.5, as by ten more draws


@kernel
def _smoothed(lowest: np.ndarray, log_rest: np.ndarray, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's LOO and Pareto k, from its sorted lowest log-likelihoods and the log of its other ratios' sum."""
    n = lowest.shape[1] - 1  # the last is the threshold
    elpd, k, excess, log_survival = np.empty(len(lowest)), np.zeros(len(lowest)), np.empty(n), np.empty(n)
    for i in range(n):
        log_survival[i] = np.log1p(-(i + 0.5) / n)
    for u, row in enumerate(lowest):
        least, threshold, scale = row[0], exp(row[0] - row[n]), np.nan
        for i in range(n):
            excess[i] = exp(least - row[n - 1 - i]) - threshold
        if excess[-1] > 1e-10 and excess[int(n / 4 - 0.5)] > excess[0]:
            k[u], scale = _pareto(excess)
        elif not excess[-1] < 0.5:  # a few draws carry all the weight. Else no parameter touches the unit
            k[u] = np.inf
        k[u] = shape = k[u] if abs(k[u]) < np.inf else np.inf
        weights, densities = threshold + exp(log_rest[u] + least), float(n_draws - n)
        for i in range(n):
            quantile = threshold + scale * (exp(-shape * log_survival[i]) - 1.0) / shape
            weight = min(quantile, 1.0) if scale > 0 else threshold + excess[i]
            weights += weight
            densities += exp(log(weight) + row[n - 1 - i] - least) if scale > 0 else 1.0
        elpd[u] = least + np.log(densities / weights)
    return elpd, k


class Tally:
    """What LOO, WAIC and DIC need to know of some units' log-likelihoods. Draws are added a batch at a time."""

    def __init__(self, first_draw: np.ndarray, tail: int) -> None:
        self.origin, self.n_draws = first_draw.copy(), 0
        self.lowest = np.full((len(first_draw), tail + 1), np.inf)
        self.sums = np.tile([-np.inf, 0.0, 0.0, -np.inf], (len(first_draw), 1))
        self.parts = [slice(first, first + UNITS_AT_ONCE) for first in range(0, len(first_draw), UNITS_AT_ONCE)]

    def add(self, batch: np.ndarray) -> None:
        """Draws by units."""
        kept = self.lowest.shape[1]

        def add_part(units: slice) -> None:
            rows = np.array(batch[:, units].T, order="C")
            _add(rows, self.origin[units], self.sums[units])
            rows = np.hstack([self.lowest[units], rows])
            rows.partition(kept - 1, axis=1)
            self.lowest[units] = rows[:, :kept]
            _add_ratios(rows, kept, self.sums[units])

        list(spread(add_part, self.parts))
        self.n_draws += len(batch)

    def results(self) -> np.ndarray:
        """Rows with each unit's LOO, Pareto k, log mean density, variance and mean."""
        n, (log_total, total, squares, log_rest) = self.n_draws, self.sums.T.copy()
        self.lowest.sort(axis=1)
        smoothed = np.hstack(list(spread(lambda units: _smoothed(self.lowest[units], log_rest[units], n), self.parts)))
        return np.vstack([smoothed, log_total - np.log(n), (squares - total**2 / n) / (n - 1), self.origin + total / n])
