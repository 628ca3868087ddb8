"""The distribution of each count given only its past."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesseq.core.contract import Arguments
from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp
from bayesseq.counts.special import log1p_ratio
from bayesseq.data.counts import MOST_COUNT

CI_PROB = 0.89
GOLDEN = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly
N_STRATA = 8
MOST_MIXED = 400  # draws behind a predictive interval
MOST_ADDED = 500.0  # up to this count, nothing is lost where the probability of a zero underflows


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


@kernel
def _add_up(means: np.ndarray, sizes: np.ndarray, last: np.ndarray, share: float) -> np.ndarray:
    """Each column mixes negative binomials evenly. Their probabilities are added, up to its `last` count or a share.

    Returns the count that was reached, and the probabilities below it and through it.
    """
    result, (n, n_units) = np.empty((3, len(last))), means.shape
    mass, start, growth = np.empty(n), np.empty(n), np.empty(n)
    for i in range(n_units):
        count, below, through = -1.0, 0.0, 0.0
        for j in range(n):
            start[j], growth[j] = means[j, i], means[j, i] / max(sizes[j, i], 1e-30)
        for j in range(n):
            mass[j] = exp(-start[j] * log1p_ratio(growth[j])) / n
            start[j], growth[j] = start[j] / (1 + growth[j]), growth[j] / (1 + growth[j])
        while count < last[i] and through < share:
            count, below, added = count + 1, through, 0.0
            inverse = 1 / (count + 1)
            for j in range(n):
                added += mass[j]
                mass[j] *= (start[j] + count * growth[j]) * inverse
            through += added
        result[0, i], result[1, i], result[2, i] = count, below, through
    return result


def _cdf(count: np.ndarray, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of the same mixtures, for counts too large to add up to."""
    count, means, sizes = np.broadcast_arrays(count, means, np.maximum(sizes, 1e-300))
    result, poisson = np.empty(means.shape), sizes > 1e8 * means
    result[poisson] = special.pdtr(count[poisson], means[poisson])
    count, mean, size = count[~poisson], means[~poisson], sizes[~poisson]
    narrow = mean < size  # the smaller of the two probabilities keeps its precision
    a, b = np.where(narrow, count + 1, size), np.where(narrow, size, count + 1)
    tail = special.betainc(a, b, np.minimum(mean, size) / (mean + size))
    result[~poisson] = np.where(narrow, 1 - tail, tail)
    return result.mean(axis=0)


class Predictive(NamedTuple):
    """For each unit, a negative binomial whose log mean is `log_mean + sigma * w`, with w as in `level_filter`."""

    log_mean: np.ndarray
    size: np.ndarray
    sigma: np.ndarray | None = None
    q: np.ndarray | None = None

    def means(self, shares: np.ndarray) -> np.ndarray:
        """The negative binomials' means, at these quantiles of the level."""
        spread = 0.0 if self.sigma is None or self.q is None else self.sigma * log_gamma_quantile(shares, self.q)
        return np.exp(np.fmin(self.log_mean + spread, 300.0))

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
        means, sizes, large = np.atleast_2d(means), np.tile(self.size, (strata, 1)), counts > MOST_ADDED
        _, below, through = _add_up(means, sizes, np.where(large, -1.0, counts), np.inf)
        below[large], through[large] = (_cdf(counts[large] - less, means[:, large], sizes[:, large]) for less in (1, 0))
        return below + rng.random(len(counts)) * (through - below)


def describe(
    draws: Iterable[tuple[Arguments, np.ndarray]], one_step: Callable[[Arguments], Predictive], n_units: int
) -> pd.DataFrame:
    """The mean and the 89% interval over weighted draws, from an evenly spaced selection of them for each unit."""
    n = int(np.clip(2e6 / n_units, 25, MOST_MIXED))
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
    if (means == means[0]).all() and (sizes == sizes[0]).all():
        means, sizes = means[:1], sizes[:1]
    lower, upper = (_quantile(0.5 + sign * CI_PROB / 2, means, sizes) for sign in (-1, 1))
    return pd.DataFrame({"mean": total / n, "lower": lower, "upper": upper})


def _quantile(share: float, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of each column's even mixture. A large one is bisected within Cantelli's bounds, to 1e-4 of their distance."""
    high, _, through = _add_up(means, sizes, np.full(means.shape[1], MOST_ADDED), share)
    large = np.flatnonzero(~(through >= share))
    means, sizes = means[:, large], sizes[:, large]
    with np.errstate(all="ignore"):
        mean, odds = means.mean(axis=0), np.sqrt(share / (1 - share))
        sd = np.sqrt((means + means**2 / sizes).mean(axis=0) + means.var(axis=0))
        top = np.fmin(np.ceil(np.fmin(mean + sd * odds, mean / (1 - share))), MOST_COUNT)
        low = np.fmin(np.fmax(np.floor(mean - sd / odds) - 1, MOST_ADDED), top)
    precision = 1e-4 * (top - low)
    while len(open_ := np.flatnonzero(top - low > np.maximum(np.minimum(precision, 1e-4 * top), 1))):
        middle = np.floor((low + top)[open_] / 2)
        enough = _cdf(middle, means[:, open_], sizes[:, open_]) >= share
        top[open_[enough]], low[open_[~enough]] = middle[enough], middle[~enough]
    high[large] = top
    return high.astype(np.int64)
