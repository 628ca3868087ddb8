"""The absorbing HMM's likelihood: emissions and moves, joined by the forward algorithm.

Its arguments are `initial` (states), `opening` (terms by states), `coefficients` (see `branches`), and the four of
`emitting`. Gradients are for whole sessions: a model refuses to be fitted to the later part of a split.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import log, times
from bayesseq.hmm.kernels import branches, chain, emitting
from bayesseq.hmm.kernels.index import Index, block

Array = np.ndarray
N_ARGUMENTS, _FIRST_WORK = 7, 8  # the index stands between them


class Sweep(NamedTuple):
    """What one pass over the data finds."""

    pointwise: Array
    gradients: tuple[Array, ...]  # of the weighted sum, by each argument
    firsts: Array  # states by sessions: the weighted probabilities of the first states
    time: Array  # the weighted number of turns in each state
    information: Array  # see `branches.add_information`


@kernel
def open_with(initial: Array, opening: Array, x: Array) -> tuple[Array, Array]:
    """The first state as a choice with one origin: its log probabilities, and its probabilities."""
    logits = np.empty((1, len(x), 1, len(initial)))
    for k in range(len(initial)):
        for p in range(len(x)):
            logits[0, p, 0, k] = opening[p - 1, k] if p else log(initial[k])
    return branches.probabilities(logits, x, np.zeros(0, np.int64), np.array([0, len(initial)]), np.full(1, -1))


@kernel
def add_endings(log_emit: Array, log_moves: Array, index: Index) -> None:
    """The outcome is one more thing that the last turn emits."""
    for s in range(len(index.ending)):
        last = index.starts[s + 1] - 1
        for k in range(len(log_moves) if index.ending[s] >= 0 else 0):
            log_emit[last, k] += log_moves[k, index.ending[s], index.row_of[last]]


@kernel
def expectations(
    weights: Array, filtered: Array, predicted: Array, moves: Array, log_moves: Array, index: Index
) -> tuple[Array, Array]:
    """The smoothed states, and the expected counts of moves, endings included."""
    smoothed, counts = chain.backward(
        weights, filtered, predicted, moves, log_moves, index.starts, index.later, index.row_of
    )
    for s in range(len(index.ending)):
        last = index.starts[s + 1] - 1
        for k in range(len(log_moves) if index.ending[s] >= 0 else 0):
            counts[k, index.ending[s], index.row_of[last]] += smoothed[last, k]
    return smoothed, counts


@kernel
def sweep(arguments: tuple[Array, ...], whole: Index, weights: Array, measure: bool) -> Sweep:
    """Block by block. Without `weights` it finds only `pointwise`, and without `measure` no `information`."""
    initial, opening, coefficients, table, mean, sd, share = arguments
    (_, terms, n, n_branches), n_sessions = coefficients.shape, len(whole.ending)
    emitter = emitting.emitter(table, mean, sd, share)
    tally, pointwise, firsts = emitting.empty_tally(emitter), np.empty(n_sessions), np.zeros((n, n_sessions))
    d_coefficients, d_opening = np.zeros(coefficients.shape), np.zeros((1, len(opening) + 1, 1, n))
    information = np.zeros((n * measure, terms, n_branches, terms, n_branches))
    for number in range(len(whole.blocks) - 1):
        index, first = block(whole, number), whole.blocks[number]
        log_start, start = open_with(initial, opening, index.opening_x)
        log_moves, local = branches.probabilities(coefficients, index.x, index.row_session, index.bounds, index.parent)
        log_emit = emitting.emit(emitter, index)
        add_endings(log_emit, log_moves, index)
        steps, filtered, predicted, moves = chain.forward(
            log_start[0], log_moves, log_emit, index.starts, index.later, index.row_of
        )
        for s, value in enumerate(chain.sums(steps, index.first_scored, index.starts)):
            pointwise[first + s] = value
        if not len(weights):
            continue
        smoothed, counts = expectations(weights[first:], filtered, predicted, moves, log_moves, index)
        emitting.add_to_tally(tally, smoothed, emitter, index)
        branches.add_gradient(d_coefficients, counts, local, index.x, index.row_session, index.bounds, index.parent)
        if measure:
            branches.add_information(information, counts, local, index.x, index.bounds)
        opened = chain.at_turns(smoothed, index.starts[:-1], n).reshape(start.shape)
        branches.add_gradient(
            d_opening, opened, start, index.opening_x, index.row_session, np.array([0, n]), np.full(1, -1)
        )
        for k in range(n):
            for s in range(len(index.ending)):
                firsts[k, first + s] = opened[0, k, s]
    d_logits, d_initial = d_opening.reshape(len(opening) + 1, n), np.zeros(n)
    for k in range(n):
        d_initial[k] = d_logits[0, k] / initial[k] if initial[k] else 0.0
    d_table, d_mean, d_sd, d_share = emitting.gradients(tally, emitter)
    gradients = d_initial, d_logits[1:].copy(), d_coefficients, d_table, d_mean, d_sd, d_share
    return Sweep(pointwise, gradients, firsts, tally.time[:n], information)


@kernel
def forward(*inputs: Any) -> tuple[Array]:
    return (sweep(inputs[:N_ARGUMENTS], inputs[N_ARGUMENTS], np.zeros(0), np.bool_(False)).pointwise,)


@kernel
def backward(weights: Array, *inputs: Any) -> tuple[Array, ...]:
    """It goes forward again, which costs less than keeping every turn's states."""
    return sweep(inputs[:N_ARGUMENTS], inputs[N_ARGUMENTS], weights, np.bool_(False)).gradients


@kernel
def total(*inputs: Any) -> tuple[Array, ...]:
    """The sum over sessions, with its gradients as the work arrays."""
    index = inputs[N_ARGUMENTS]
    found = sweep(inputs[:N_ARGUMENTS], index, np.ones(len(index.ending)), np.bool_(False))
    return (np.full(1, found.pointwise.sum()),) + found.gradients  # noqa: RUF005 (numba cannot unpack here)


@kernel
def total_backward(weights: Array, *inputs: Any) -> tuple[Array, ...]:
    w, (a, b, c, d, e, f, g) = weights[0], inputs[_FIRST_WORK:]
    return times(w, a), times(w, b), times(w, c), times(w, d), times(w, e), times(w, f), times(w, g)


_NDIMS = (1, 2, 4, 2, 2, 2, 1)
SCORE = Score(forward, backward, Index, arguments=_NDIMS, work=())
TOTAL = Score(total, total_backward, Index, arguments=_NDIMS, work=_NDIMS)
