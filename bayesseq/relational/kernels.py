"""The Score. Each session takes the cheapest route that keeps its digits: the tape, the factored sweep or the dense."""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.relational import dense, factored, tape
from bayesseq.relational.board import NESTED, STREAMED, EventIndex, fill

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
    index: EventIndex,
    s: int,
    route: float,
    theta: np.ndarray,
    cotangent: np.ndarray,
    pointwise: np.ndarray,
    d_theta: np.ndarray,
) -> float:
    """Returns the route that it took."""
    if index.settings[NESTED]:
        dense.nested_sweep(index, s, theta, cotangent, pointwise, d_theta)
        return DENSE
    if route == FACTORED and factored.sweep(index, s, theta, cotangent, pointwise, d_theta):
        return FACTORED
    fill(pointwise[index.sessions[s, 2] : index.sessions[s + 1, 2]], 0.0)
    dense.sweep(index, s, theta, cotangent, pointwise, d_theta)
    return DENSE


@kernel
def forward(beta: np.ndarray, index: EventIndex) -> tuple[np.ndarray, ...]:
    theta, bounds = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset), index.tape_bounds
    pointwise, routes, scratch = np.zeros(index.sessions[-1, 2]), np.zeros(len(theta)), _scratch(bounds)
    sizes = bounds[-1] if len(bounds) else np.zeros(8, np.int64)
    states = sizes[tape.STATES]
    work = (np.empty(sizes[tape.PATTERNS]), np.empty(states), np.empty(states), np.empty(sizes[tape.READS]))
    for s in range(len(theta)):
        if not (len(bounds) and tape.forward(index, s, theta[s], pointwise, work, scratch)):
            route = DENSE if index.settings[STREAMED] else FACTORED
            routes[s] = _sweep(index, s, route, theta[s], np.zeros(0), pointwise, np.zeros(theta.shape[1]))
    return pointwise, routes, work[0], work[1], work[2], work[3]


@kernel
def backward(
    cotangent: np.ndarray,
    beta: np.ndarray,
    index: EventIndex,
    routes: np.ndarray,
    weight: np.ndarray,
    normaliser: np.ndarray,
    totals: np.ndarray,
    seen: np.ndarray,
) -> tuple[np.ndarray]:
    theta = term_coefficients(beta, index.coefficient_term, index.multiplier, index.offset)
    d_beta, d_theta, scratch = np.zeros(beta.shape), np.empty(theta.shape[1]), _scratch(index.tape_bounds)
    unused = np.empty(len(cotangent))
    for s in range(len(theta)):
        first, last = index.sessions[s, 2], index.sessions[s + 1, 2]
        while first < last and cotangent[first] == 0.0:
            first += 1
        if first == last:
            continue
        fill(d_theta, 0.0)
        if routes[s] == TAPED:
            tape.backward(index, s, cotangent, d_theta, (weight, normaliser, totals, seen), scratch)
        else:
            _sweep(index, s, routes[s], theta[s], cotangent, unused, d_theta)
        for c in range(beta.shape[1]):
            d_beta[s if len(beta) > 1 else 0, c] += d_theta[index.coefficient_term[c]] * index.multiplier[s, c]
    return (d_beta,)


score = Score(forward, backward, EventIndex, arguments=(2,), work=(1,) * 5)
