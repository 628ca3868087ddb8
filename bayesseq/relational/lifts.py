"""The transient terms' part in a likelihood: from coefficients to a ledger's lifts, and the gradient's way back."""

import numpy as np

from bayesseq.core.kernel import helper
from bayesseq.core.vectormath import add_times, dot, exp

MOST_LOGIT = 230.0  # beyond this, products of weights could overflow
LEAST_SHARE = 1e-5  # a total rate below this share of what was added and taken away has lost too many digits
LOGIT, WEIGHT, D_LOGIT, LIFT, SIZE, D_LIFT = range(6)  # the rows of the work: three by row, and three by lift


@helper
def weigh(rows: np.ndarray, lifts: np.ndarray, theta: np.ndarray, work: np.ndarray) -> bool:
    """False if out of range. A lift's size is the most by which it can magnify an error in its read."""
    in_range, weight = True, work[WEIGHT]
    for r in range(len(rows)):
        work[LOGIT, r], work[D_LOGIT, r] = dot(theta, rows[r]), 0.0
        weight[r] = exp(work[LOGIT, r]) if r else 0.0
        in_range &= abs(work[LOGIT, r]) < MOST_LOGIT
    for k in range(len(lifts)):
        a, b, c, d = weight[lifts[k, 0]], weight[lifts[k, 1]], weight[lifts[k, 2]], weight[lifts[k, 3]]
        work[LIFT, k], work[D_LIFT, k] = a - b - c + d, 0.0
        work[SIZE, k] = max(b, c, d, 0.0 if lifts[k, 2] else a)  # a cell is read exactly
    return in_range


@helper
def pull_back(rows: np.ndarray, lifts: np.ndarray, work: np.ndarray, d_theta: np.ndarray) -> None:
    for k in range(len(lifts)):
        for place, sign in enumerate((1.0, -1.0, -1.0, 1.0)):
            work[D_LOGIT, lifts[k, place]] += sign * work[D_LIFT, k] * work[WEIGHT, lifts[k, place]]
    for r in range(len(rows)):
        add_times(d_theta, work[D_LOGIT, r], rows[r])
