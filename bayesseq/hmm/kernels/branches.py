"""Moves as a tree of softmaxes, once for each distinct row of covariates.

Choice c is among the branches `bounds[c]` up to `bounds[c + 1]`, and follows the branch `parent[c]` (or none, -1).
Coefficients are sessions (or one row) by terms by origins by branches, and `x` is terms by rows. Results are origins by
branches by rows, so that every inner loop is long.
"""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp, log


@kernel
def probabilities(
    coefficients: np.ndarray, x: np.ndarray, session: np.ndarray, bounds: np.ndarray, parent: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log probability of reaching each branch, and its probability within its own choice."""
    (groups, terms, origins, n_branches), rows = coefficients.shape, x.shape[1]
    log_p, local = np.zeros((origins, n_branches, rows)), np.empty((origins, n_branches, rows))
    for k in range(origins):
        for c in range(len(parent)):
            top, mass = np.full(rows, -np.inf), np.zeros(rows)
            for b in range(bounds[c], bounds[c + 1]):
                logit = log_p[k, b]
                for p in range(terms):
                    column, shared = x[p], coefficients[0, p, k, b]
                    if groups > 1:
                        for r in range(rows):
                            logit[r] += column[r] * coefficients[session[r], p, k, b]
                    else:
                        for r in range(rows):
                            logit[r] += column[r] * shared
                for r in range(rows):
                    top[r] = logit[r] if logit[r] > top[r] else top[r]
            for b in range(bounds[c], bounds[c + 1]):
                logit, weight = log_p[k, b], local[k, b]
                for r in range(rows):
                    logit[r] -= top[r]
                    weight[r] = exp(logit[r])
                    mass[r] += weight[r]
            for r in range(rows):
                top[r] = log(mass[r])
            for r in range(rows if parent[c] >= 0 else 0):
                top[r] -= log_p[k, parent[c], r]
            for b in range(bounds[c], bounds[c + 1]):
                logit, weight = log_p[k, b], local[k, b]
                for r in range(rows):
                    logit[r] -= top[r]
                    weight[r] /= mass[r]
    return log_p, local


@kernel
def _chances(counts: np.ndarray, first: int, last: int) -> np.ndarray:
    chances = np.zeros(counts.shape[1])
    for b in range(first, last):
        taken = counts[b]
        for r in range(len(chances)):
            chances[r] += taken[r]
    return chances


@kernel
def add_gradient(
    result: np.ndarray,
    counts: np.ndarray,
    local: np.ndarray,
    x: np.ndarray,
    session: np.ndarray,
    bounds: np.ndarray,
    parent: np.ndarray,
) -> None:
    """By the coefficients, from the expected `counts` of the leaves. It fills in those of the inner branches."""
    (groups, terms, origins, _), rows = result.shape, x.shape[1]
    for k in range(origins):
        for c in range(len(parent) - 1, -1, -1):
            chances = _chances(counts[k], bounds[c], bounds[c + 1])
            for r in range(rows if parent[c] >= 0 else 0):
                counts[k, parent[c], r] = chances[r]
            for b in range(bounds[c], bounds[c + 1]):
                taken, share = counts[k, b], local[k, b]
                for p in range(terms):
                    column, shared = x[p], 0.0
                    if groups > 1:
                        for r in range(rows):
                            result[session[r], p, k, b] += column[r] * (taken[r] - chances[r] * share[r])
                    else:
                        for r in range(rows):
                            shared += column[r] * (taken[r] - chances[r] * share[r])
                    result[0, p, k, b] += shared


@kernel
def add_information(
    result: np.ndarray, counts: np.ndarray, local: np.ndarray, x: np.ndarray, bounds: np.ndarray
) -> None:
    """Minus the Hessian if the moves were seen, as origins by (terms by branches) twice. `add_gradient` comes first."""
    (origins, _, rows), terms = counts.shape, len(x)
    weight = np.empty(rows)
    for k in range(origins):
        for c in range(len(bounds) - 1):
            chances = _chances(counts[k], bounds[c], bounds[c + 1])
            for b in range(bounds[c], bounds[c + 1]):
                for d in range(bounds[c], b + 1):
                    one, other, same = local[k, b], local[k, d], 1.0 * (b == d)
                    for r in range(rows):
                        weight[r] = chances[r] * one[r] * (same - other[r])
                    for p in range(terms):
                        for q in range(p + 1):
                            left, right, value = x[p], x[q], 0.0
                            for r in range(rows):
                                value += weight[r] * left[r] * right[r]
                            value += result[k, p, b, q, d]
                            result[k, p, b, q, d] = result[k, q, b, p, d] = value
                            result[k, p, d, q, b] = result[k, q, d, p, b] = value
