"""The Score. Each session takes the cheapest route that keeps its digits: the tape, the factored sweep or the dense."""

import numpy as np

from bayesseq.core.kernel import helper, kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import add_times, fill, times
from bayesseq.relational import dense, factored, tape
from bayesseq.relational.index import NESTED, EventIndex

TAPED, FACTORED, DENSE = 0.0, 1.0, 2.0
MOST_DENSE = 2e11  # moments times pairs times terms: minutes for one gradient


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
def _sweep(
    index: EventIndex, s: int, theta: np.ndarray, cotangent: np.ndarray, pointwise: np.ndarray, d_theta: np.ndarray
) -> float:
    """Returns the route that it took. Where none is both exact and affordable, the results are NaN."""
    own = pointwise[index.sessions[s, 2] : index.sessions[s + 1, 2]]
    if index.settings[NESTED]:
        dense.nested_sweep(index, s, theta, cotangent, pointwise, d_theta)
        return DENSE
    if len(index.ledger_bounds) and factored.sweep(index, s, theta, cotangent, pointwise, d_theta):
        return FACTORED
    affordable = len(own) * float(index.sessions[s, 0]) ** 2 * len(theta) <= MOST_DENSE
    fill(own, 0.0 if affordable else np.nan)
    fill(d_theta, 0.0 if affordable else np.nan)
    if affordable:
        dense.sweep(index, s, theta, cotangent, pointwise, d_theta)
    return DENSE


@kernel
def forward(beta: np.ndarray, index: EventIndex) -> tuple[np.ndarray, ...]:
    theta = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset)
    pointwise, routes, work = np.zeros(index.sessions[-1, 2]), np.zeros(len(theta)), tape.new_work(index)
    slopes, ones = np.zeros(theta.shape), np.ones(0)
    for s in range(len(theta)):
        if not (len(index.tape_bounds) and tape.forward(index, s, theta[s], work, pointwise)):
            ones = ones if len(ones) else np.ones(len(pointwise))
            routes[s] = _sweep(index, s, theta[s], ones, pointwise, slopes[s])
    return pointwise, routes, slopes


@kernel
def backward(
    cotangent: np.ndarray, beta: np.ndarray, index: EventIndex, routes: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray]:
    """A sweep finds the gradient of its session's sum on the way, so it runs again only for uneven weights."""
    theta = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset)
    d_beta, d_theta, work = np.zeros(beta.shape), np.empty(theta.shape[1]), tape.new_work(index)
    for s in range(len(theta)):
        own, uneven = cotangent[index.sessions[s, 2] : index.sessions[s + 1, 2]], 0
        for k in range(len(own)):
            uneven += own[k] != own[0]
        if len(own) == 0 or not (uneven or own[0]):
            continue
        fill(d_theta, 0.0)
        if routes[s] == TAPED:
            tape.backward(index, s, theta[s], work, cotangent, d_theta)
        elif uneven:
            _sweep(index, s, theta[s], cotangent, np.zeros(len(cotangent)), d_theta)
        else:
            add_times(d_theta, own[0], slopes[s])
        add_by_coefficient(d_beta, s, d_theta, index.coefficient_term, index.multiplier)
    return (d_beta,)


@kernel
def summed(beta: np.ndarray, index: EventIndex) -> tuple[np.ndarray, np.ndarray]:
    """The sum of all units, and its gradient."""
    theta = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset)
    d_beta, d_theta, work = np.zeros(beta.shape), np.empty(theta.shape[1]), tape.new_work(index)
    total, ones, pointwise = 0.0, np.ones(0), np.zeros(0)
    for s in range(len(theta)):
        fill(d_theta, 0.0)
        own = tape.summed(index, s, theta[s], work, d_theta) if len(index.tape_bounds) else np.nan
        if own != own:
            if not len(ones):
                ones, pointwise = np.ones(index.sessions[-1, 2]), np.zeros(index.sessions[-1, 2])
            _sweep(index, s, theta[s], ones, pointwise, d_theta)
            own = pointwise[index.sessions[s, 2] : index.sessions[s + 1, 2]].sum()
        total += own
        add_by_coefficient(d_beta, s, d_theta, index.coefficient_term, index.multiplier)
    return np.full(1, total), d_beta


@kernel
def scaled(cotangent: np.ndarray, beta: np.ndarray, index: object, d_beta: np.ndarray) -> tuple[np.ndarray]:
    """The backward kernel of a sum whose gradient is known already."""
    return (times(cotangent[0], d_beta),)


score = Score(forward, backward, EventIndex, arguments=(2,), work=(1, 2))
total_score = Score(summed, scaled, EventIndex, arguments=(2,), work=(2,))
