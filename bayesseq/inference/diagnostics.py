"""ArviZ's diagnostics, with its two slowest steps compiled. Importing this imports ArviZ, so do it late."""

from functools import lru_cache
from typing import Any

import numpy as np
from arviz_stats.base.array import BaseArray
from arviz_stats.base.dataarray import BaseDataArray
from scipy.special import ndtri

from bayesseq.core.kernel import kernel

MOST_LAGS = 300  # beyond this, ArviZ's Fourier transform is quicker


@kernel(forceinline=True)
def _mean_product(centred: np.ndarray, lag: int) -> float:
    total = 0.0
    for chain in centred:
        later = chain[lag:]
        for i in range(len(later)):
            total += chain[i] * later[i]
    return total / centred.size


@kernel
def _correlation_time(chains: np.ndarray) -> float:
    """By Geyer's initial monotone sequence, which seldom needs more than a few lags. NaN if it cannot say."""
    (m, n), centred, means = chains.shape, np.empty(chains.shape), np.empty(len(chains))
    for c in range(m):
        means[c] = mean = chains[c].sum() / n
        for i in range(n):
            centred[c, i] = chains[c, i] - mean
    within = _mean_product(centred, 0)
    variance = within + means.var() * m / max(m - 1, 1)
    if not variance > 1e-20:
        return np.nan
    gap = 1 - within * n / (n - 1) / variance
    lag, even, odd, bound, total = 1, 1.0, gap + _mean_product(centred, 1) / variance, np.inf, 0.0
    while lag < n - 3 and even + odd > 0:
        if lag > MOST_LAGS:
            return np.nan
        bound = min(bound, even + odd)
        total += bound
        even, odd = gap + _mean_product(centred, lag + 1) / variance, gap + _mean_product(centred, lag + 2) / variance
        lag += 2
    return 2 * total - 1 + (even if even > 0 or even + odd >= 0 else 0.0)


@kernel
def _by_rank(values: np.ndarray, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    result, first = np.empty(len(values)), 0
    for last in range(len(order)):
        if last + 1 == len(order) or values[order[last + 1]] != values[order[last]]:
            for tied in range(first, last + 1):
                result[order[tied]] = scores[first + last]
            first = last + 1
    return result


@lru_cache(4)
def _normal_scores(n: int) -> np.ndarray:
    """Blom's, for the ranks 1, 1.5, 2 and so on."""
    return ndtri((np.arange(2, 2 * n + 1) / 2 - 3 / 8) / (n + 1 / 4))


class _Quick(BaseArray):
    def _ess(self, ary: np.ndarray, relative: bool = False) -> float:
        time = _correlation_time(np.array(ary, dtype=float, order="C"))
        if relative or np.isnan(time):
            return super()._ess(ary, relative)
        return ary.size / max(time, 1 / np.log10(ary.size))

    def _z_scale(self, ary: np.ndarray) -> np.ndarray:
        flat = np.array(ary, dtype=float).ravel()
        return _by_rank(flat, flat.argsort(), _normal_scores(len(flat))).reshape(ary.shape)


array_stats: Any = _Quick()
dataarray_stats = BaseDataArray(array_stats)  # for ArviZ's setting "stats.module"
