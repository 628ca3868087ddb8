"""Statistics of count series, for predictive checks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesseq.core.contract import Statistic
from bayesseq.data.counts import Counts

N_BINS, LAGS = 10, (1, 2, 3, 4, 6, 12)


def _known(leading: Mapping[str, int], counts: Counts) -> np.ndarray:
    """Without each series' `leading` counts. Replicates copy those, so one of them could be every maximum."""
    first = np.array([leading[name] for name in counts.session_names])
    return counts.counts[(counts.position >= first[counts.session_of]) & ~np.isnan(counts.counts)]


def zeros(leading: Mapping[str, int], counts: Counts) -> float:
    """The share of counts that are zero."""
    known = _known(leading, counts)
    return float((known == 0).mean()) if len(known) else np.nan


def maximum(leading: Mapping[str, int], counts: Counts) -> float:
    known = _known(leading, counts)
    return float(known.max()) if len(known) else np.nan


def defaults(leading: Mapping[str, int]) -> dict[str, Statistic]:
    return {each.__name__: partial(each, leading) for each in (zeros, maximum)}


def of_pit(pit: np.ndarray, rows: np.ndarray, session_of: np.ndarray) -> dict[str, Any]:
    """The histogram of the PIT at these rows; and the mean square and autocorrelations of its normal scores."""
    scores = np.full(len(session_of), np.nan)
    scores[rows] = ndtri(np.clip(pit, 1e-12, 1 - 1e-12))
    centred, correlations = scores - scores[rows].mean(), {}
    for lag in LAGS:
        products = (centred[lag:] * centred[:-lag])[session_of[lag:] == session_of[:-lag]]
        if np.isfinite(products).sum() > 1:
            correlations[str(lag)] = np.nansum(products) / np.nansum(centred**2)
    shares, edges = np.histogram(pit, N_BINS, (0, 1))
    return {
        "pit": pd.Series(shares / len(pit), index=[f"{edge:.1f}" for edge in edges[1:]]),
        "dispersion": float(np.mean(scores[rows] ** 2)),
        "autocorrelation": correlations,
    }


def zero_runs(counts: np.ndarray, session_of: np.ndarray) -> np.ndarray:
    """For each row, the zeros in a row up to it. A missing count neither adds to a run nor ends it."""
    is_zero = counts == 0
    total = np.cumsum(is_zero)
    restarts = (counts > 0) | np.append(True, np.diff(session_of) != 0)
    return total - np.maximum.accumulate(np.where(restarts, total - is_zero, 0))
