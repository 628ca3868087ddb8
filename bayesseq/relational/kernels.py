"""The Score. Each session takes the cheapest route that keeps its digits: the tape, the factored sweep or the dense."""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.relational import dense, factored, tape
from bayesseq.relational.board import NESTED, STREAMED, EventIndex, add_times, fill, helper

TAPED, FACTORED, DENSE = 0.0, 1.0, 2.0


@kernel
def term_coefficients(
    beta: np.ndarray, coefficient_term: np.ndarray, multiplier: np.ndarray, offset: np.ndarray
) -> np.ndarray:
    """Sessions by terms. Coefficients that differ only by a session's covariates share a term."""
    theta = offset.copy()
    for s in range(len(theta)):
        for c in range(len(coefficient_term)):
            theta[s, coefficient_term[c]] += beta[s if len(beta) > 1 else 0, c] * multiplier[s, c]
    return theta


@helper
def add_by_coefficient(
    d_beta: np.ndarray, s: int, d_theta: np.ndarray, coefficient_term: np.ndarray, multiplier: np.ndarray
) -> None:
    for c in range(len(coefficient_term)):
        d_beta[s if len(d_beta) > 1 else 0, c] += d_theta[coefficient_term[c]] * multiplier[s, c]


@kernel
def _scratch(bounds: np.ndarray) -> np.ndarray:
    size = 0
    for s in range(len(bounds) - 1):
        for column, each in ((tape.CHANGES, 3), (tape.LIFTS, 1), (tape.STATES, 1)):
            own = bounds[s + 1, tape.PATTERNS] - bounds[s, tape.PATTERNS]
            size = max(size, own + each * (bounds[s + 1, column] - bounds[s, column]))
    return np.empty((5, size))


@kernel
def _sweep(
    index: EventIndex, s: int, theta: np.ndarray, cotangent: np.ndarray, pointwise: np.ndarray, d_theta: np.ndarray
) -> float:
    """Returns the route that it took."""
    if index.settings[NESTED]:
        dense.nested_sweep(index, s, theta, cotangent, pointwise, d_theta)
        return DENSE
    if not index.settings[STREAMED] and factored.sweep(index, s, theta, cotangent, pointwise, d_theta):
        return FACTORED
    fill(pointwise[index.sessions[s, 2] : index.sessions[s + 1, 2]], 0.0)
    fill(d_theta, 0.0)
    dense.sweep(index, s, theta, cotangent, pointwise, d_theta)
    return DENSE


@kernel
def forward(beta: np.ndarray, index: EventIndex) -> tuple[np.ndarray, ...]:
    theta, bounds = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset), index.tape_bounds
    pointwise, routes, scratch = np.zeros(index.sessions[-1, 2]), np.zeros(len(theta)), _scratch(bounds)
    sizes = bounds[-1] if len(bounds) else np.zeros(8, np.int64)
    states = sizes[tape.STATES]
    work = (np.empty(sizes[tape.PATTERNS]), np.empty(states), np.empty(states), np.empty(sizes[tape.READS]))
    slopes, ones = np.zeros(theta.shape), np.ones(0)
    for s in range(len(theta)):
        if not (len(bounds) and tape.forward(index, s, theta[s], pointwise, work, scratch)):
            ones = ones if len(ones) else np.ones(len(pointwise))
            routes[s] = _sweep(index, s, theta[s], ones, pointwise, slopes[s])
    return pointwise, routes, slopes, work[0], work[1], work[2], work[3]


@kernel
def backward(
    cotangent: np.ndarray,
    beta: np.ndarray,
    index: EventIndex,
    routes: np.ndarray,
    slopes: np.ndarray,
    weight: np.ndarray,
    normaliser: np.ndarray,
    totals: np.ndarray,
    seen: np.ndarray,
) -> tuple[np.ndarray]:
    """A sweep finds the gradient of its session's sum on the way, so it runs again only for uneven weights."""
    theta = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset)
    d_beta, d_theta, scratch = np.zeros(beta.shape), np.empty(theta.shape[1]), _scratch(index.tape_bounds)
    for s in range(len(theta)):
        own, uneven = cotangent[index.sessions[s, 2] : index.sessions[s + 1, 2]], 0
        for k in range(len(own)):
            uneven += own[k] != own[0]
        if len(own) == 0 or not (uneven or own[0]):
            continue
        fill(d_theta, 0.0)
        if routes[s] == TAPED:
            tape.backward(index, s, cotangent, d_theta, (weight, normaliser, totals, seen), scratch)
        elif uneven:
            _sweep(index, s, theta[s], cotangent, np.empty(len(cotangent)), d_theta)
        else:
            add_times(d_theta, own[0], slopes[s])
        add_by_coefficient(d_beta, s, d_theta, index.coefficient_term, index.multiplier)
    return (d_beta,)


score = Score(forward, backward, EventIndex, arguments=(2,), work=(1, 2, 1, 1, 1, 1))
