"""Statistics of count series, for predictive checks."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesseq.core.contract import Statistic
from bayesseq.data.counts import Counts

N_BINS, LAGS = 10, (1, 2, 3, 4, 6, 12)


def _known(counts: Counts) -> np.ndarray:
    return counts.counts[counts.scored() & ~np.isnan(counts.counts)]


def zeros(counts: Counts) -> float:
    """The share of counts that are zero."""
    known = _known(counts)
    return float((known == 0).mean()) if len(known) else np.nan


def maximum(counts: Counts) -> float:
    known = _known(counts)
    return float(known.max()) if len(known) else np.nan


DEFAULTS: dict[str, Statistic] = {"zeros": zeros, "maximum": maximum}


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
