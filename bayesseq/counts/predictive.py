"""The distribution of each count given only its past."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesseq.core.contract import Arguments
from bayesseq.data.counts import MOST_COUNT

CI_PROB = 0.89
GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly
N_STRATA = 8


def log_gamma_quantile(share: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Of the level filter's standardised log level. Wilson and Hilferty's cube is as good where q is small."""
    share, q = np.broadcast_arrays(share, np.where(np.abs(q) < 1e-8, 1e-8, q))
    with np.errstate(all="ignore"):
        result = 3 * np.log1p(q * (special.ndtri(share) / 3 - q / 9)) / q
        if (skewed := np.abs(q) > 0.3).any():
            q, share = q[skewed], share[skewed]
            result[skewed] = np.log(q**2 * special.gammaincinv(q**-2, np.where(q > 0, share, 1 - share))) / q
    return result


def log_gamma_moment(sigma: np.ndarray, q: np.ndarray) -> np.ndarray:
    """log E exp(sigma w). A right tail too heavy for that is an artefact of matching cumulants, and is cut."""
    q = np.maximum(q, -0.9 / sigma)
    shape, power = np.maximum(np.abs(q), 1e-4) ** -2, sigma / np.where(np.abs(q) < 1e-4, 1.0, q)
    skewed = special.gammaln(shape + power) - special.gammaln(shape) - power * np.log(shape)
    return np.where(np.abs(q) < 1e-4, sigma**2 / 2, skewed)


def cdf(count: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Of a negative binomial, or of a Poisson where `size` is infinite."""
    whole, size = np.maximum(count, 0), np.clip(size, 1e-300, 1e8 * (1 + mean))
    narrow = mean < size  # the smaller of the two probabilities keeps its precision
    a, b = np.where(narrow, whole + 1, size), np.where(narrow, size, whole + 1)
    tail = special.betainc(a, b, np.minimum(mean, size) / (mean + size))
    return np.where(count < 0, 0.0, np.where(narrow, 1 - tail, tail))


class Predictive(NamedTuple):
    """For each unit, a negative binomial whose log mean is `log_mean + sigma * w`, with w as in `level_filter`."""

    log_mean: np.ndarray
    size: np.ndarray
    sigma: np.ndarray | None = None
    q: np.ndarray | None = None

    def means(self, shares: np.ndarray) -> np.ndarray:
        """The negative binomials' means, at these quantiles of the level."""
        spread = 0.0 if self.sigma is None or self.q is None else self.sigma * log_gamma_quantile(shares, self.q)
        return np.exp(np.fmin(self.log_mean + spread, 600.0))

    @property
    def mean(self) -> np.ndarray:
        spread = 0.0 if self.sigma is None or self.q is None else log_gamma_moment(self.sigma, self.q)
        return np.exp(np.fmin(self.log_mean + spread, 600.0))

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        size = np.clip(self.size, 1e-300, 1e15)
        mean = self.means(rng.random(len(size))) * (rng.standard_gamma(size) / size)
        return np.minimum(rng.poisson(np.fmin(mean, MOST_COUNT)), MOST_COUNT).astype(float)

    def pit(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The randomised probability integral transform, which is uniform if the counts come from here."""
        strata = 1 if self.sigma is None else N_STRATA
        means = self.means((np.arange(strata)[:, None] + rng.random(len(counts))) / strata)
        below, through = (np.atleast_2d(cdf(each, means, self.size)).mean(axis=0) for each in (counts - 1, counts))
        return below + rng.random(len(counts)) * (through - below)


def describe(
    draws: Iterable[tuple[Arguments, np.ndarray]], one_step: Callable[[Arguments], Predictive], n_units: int
) -> pd.DataFrame:
    """The mean and the 89% interval over weighted draws, from an evenly spaced selection of them for each unit."""
    n = int(np.clip(2e6 / n_units, 25, 400))
    means, sizes, total, passed = np.zeros((n, n_units)), np.ones((n, n_units)), np.zeros(n_units), np.zeros(n_units)
    shares, filled = (np.argsort(np.argsort(np.arange(n) * GOLDEN % 1))[:, None] + 0.5) / n, np.zeros(n_units, int)
    for arguments, weights in draws:
        passed = passed + weights
        reached = np.minimum(np.floor(n * passed + 0.5), n).astype(int)
        if (moved := reached > filled).any():
            predictive, slots = one_step(arguments), np.arange(filled[moved].min(), reached[moved].max())
            chosen = (slots[:, None] >= filled) & (slots[:, None] < reached)
            means[slots] = np.where(chosen, predictive.means(shares[slots]), means[slots])
            sizes[slots] = np.where(chosen, predictive.size, sizes[slots])
            total, filled = total + (reached - filled) * predictive.mean, reached
    lower, upper = (_quantile(0.5 + sign * CI_PROB / 2, means, sizes) for sign in (-1, 1))
    return pd.DataFrame({"mean": total / n, "lower": lower, "upper": upper})


def _quantile(share: float, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of each column's even mixture, by bisection. Markov's inequality bounds it."""
    low, high = np.full(means.shape[1], -1.0), np.fmin(np.ceil(means.mean(axis=0) / (1 - share)), MOST_COUNT)
    while len(open_ := np.flatnonzero(high - low > 1)):
        middle = np.floor((low + high)[open_] / 2)
        enough = cdf(middle, means[:, open_], sizes[:, open_]).mean(axis=0) >= share
        high[open_[enough]], low[open_[~enough]] = middle[enough], middle[~enough]
    return high.astype(np.int64)
