"""The absorbing HMM's likelihood: emissions and moves, joined by the forward algorithm.

Its arguments are `initial` (states), `opening` (terms by states), `coefficients` (see `branches`), `table` (symbols by
states, for all counted emissions), `mean` and `sd` (columns by states), and `share` (one number or none).
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Score
from bayesseq.core.vectormath import log, log_of
from bayesseq.hmm.kernels import branches, chain
from bayesseq.hmm.kernels.lanes import WIDTH, load, padded, repeat, store

Array = np.ndarray


class Index(NamedTuple):
    starts: Array
    first_scored: Array
    ending: Array  # each session's last branch, or -1 if it is unfinished
    row_of: Array
    x: Array
    row_session: Array
    bounds: Array
    parent: Array
    opening_x: Array  # terms by sessions, the intercept first
    pointers: Array  # the counts, as compressed rows
    symbols: Array
    counts: Array
    mixed_pointers: Array  # likewise, the counts of words that the session has used before
    mixed_symbols: Array
    mixed_counts: Array
    background: Array  # each such word's share of the session's earlier words
    novel: Array  # each turn's words that the background could have given, had it held them
    points: Array  # turns by Gaussian columns
    scores: Array  # turns by states, as logs; or no rows
    constant: Array


@kernel
def emit(table: Array, mean: Array, sd: Array, share: Array, index: Index) -> Array:
    """Each turn's log density in each state."""
    n, turns = table.shape[1], len(index.row_of)
    logs = padded(log_of(table.ravel()).reshape(table.shape), 0.0)
    centre, sharpness, width = padded(mean, 0.0), padded(1 / sd, 0.0), logs.shape[1]
    level, result = np.full(width, -np.inf), np.empty((turns, width))
    for k in range(n):
        level[k] = 0.0
        for d in range(len(sd)):
            level[k] -= log(sd[d, k])
    pointers, symbols, counts, points = index.pointers, index.symbols, index.counts, index.points
    for t in range(turns):
        for lane in range(0, width, WIDTH):
            value = load(level, lane) + repeat(index.constant[t])
            for i in range(pointers[t], pointers[t + 1]):
                value = value + repeat(counts[i]) * load(logs, symbols[i] * width + lane)
            for d in range(len(mean)):
                z = (repeat(points[t, d]) - load(centre, d * width + lane)) * load(sharpness, d * width + lane)
                value = value - repeat(0.5) * z * z
            store(result, t * width + lane, value)
    for t in range(len(index.scores)):
        for k in range(n):
            result[t, k] += index.scores[t, k]
    for k in range(n if len(share) else 0):
        mixed, log_share = log_of(_mixed(table, k, share[0], index)), log(share[0])
        for t in range(turns):
            result[t, k] += index.novel[t] * log_share if index.novel[t] else 0.0
            for i in range(index.mixed_pointers[t], index.mixed_pointers[t + 1]):
                result[t, k] += index.mixed_counts[i] * mixed[i]
    return result


@kernel
def _mixed(table: Array, state: int, share: float, index: Index) -> Array:
    result = np.empty(len(index.background))
    for i in range(len(result)):
        result[i] = share * table[index.mixed_symbols[i], state] + (1 - share) * index.background[i]
    return result


@kernel
def emit_gradient(
    smoothed: Array, table: Array, mean: Array, sd: Array, share: Array, index: Index
) -> tuple[Array, Array, Array, Array]:
    n, (turns, width) = table.shape[1], smoothed.shape
    expected, centre = np.zeros((len(table), width)), padded(mean, 0.0)
    time, first, second = np.zeros(width), np.zeros(centre.shape), np.zeros(centre.shape)
    pointers, symbols, counts, points = index.pointers, index.symbols, index.counts, index.points
    for t in range(turns):
        for lane in range(0, width, WIDTH):
            weight = load(smoothed, t * width + lane)
            store(time, lane, load(time, lane) + weight)
            for i in range(pointers[t], pointers[t + 1]):
                place = symbols[i] * width + lane
                store(expected, place, load(expected, place) + repeat(counts[i]) * weight)
            for d in range(len(mean)):
                place = d * width + lane
                gap = repeat(points[t, d]) - load(centre, place)
                store(first, place, load(first, place) + weight * gap)
                store(second, place, load(second, place) + weight * gap * gap)
    d_table, d_mean, d_sd = np.empty(table.shape), np.empty(mean.shape), np.empty(sd.shape)
    d_share = np.zeros(len(share))
    for k in range(n):
        for v in range(len(table)):
            d_table[v, k] = expected[v, k] / table[v, k] if expected[v, k] else 0.0
        for d in range(len(mean)):
            d_mean[d, k] = first[d, k] / sd[d, k] ** 2
            d_sd[d, k] = (second[d, k] / sd[d, k] ** 2 - time[k]) / sd[d, k]
    for k in range(n if len(share) else 0):
        mixed = _mixed(table, k, share[0], index)
        for t in range(turns):
            d_share[0] += smoothed[t, k] * index.novel[t] / share[0]
            for i in range(index.mixed_pointers[t], index.mixed_pointers[t + 1]):
                slope, v = smoothed[t, k] * index.mixed_counts[i] / mixed[i], index.mixed_symbols[i]
                d_table[v, k] += slope * share[0]
                d_share[0] += slope * (table[v, k] - index.background[i])
    return d_table, d_mean, d_sd, d_share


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
) -> tuple[Array, Array, Array]:
    """The smoothed states, and the expected counts of first states and of moves, endings included."""
    smoothed, counts = chain.backward(weights, filtered, predicted, moves, log_moves, index.starts, index.row_of)
    n = len(log_moves)
    for s in range(len(index.ending)):
        last = index.starts[s + 1] - 1
        for k in range(n if index.ending[s] >= 0 else 0):
            counts[k, index.ending[s], index.row_of[last]] += smoothed[last, k]
    return smoothed, chain.at_turns(smoothed, index.starts[:-1], n).reshape(1, n, len(weights)), counts


@kernel
def opening_gradient(firsts: Array, local: Array, x: Array) -> Array:
    bounds = np.array([0, firsts.shape[1]])
    slopes = branches.gradient(firsts, local, 1, x, np.zeros(0, np.int64), bounds, np.full(1, -1))
    return slopes.reshape(len(x), firsts.shape[1])


@kernel
def forward(
    initial: Array,
    opening: Array,
    coefficients: Array,
    table: Array,
    mean: Array,
    sd: Array,
    share: Array,
    index: Index,
) -> tuple[Array, ...]:
    log_start, start = open_with(initial, opening, index.opening_x)
    log_moves, local = branches.probabilities(coefficients, index.x, index.row_session, index.bounds, index.parent)
    log_emit = emit(table, mean, sd, share, index)
    add_endings(log_emit, log_moves, index)
    steps, filtered, predicted, moves = chain.forward(log_start[0], log_moves, log_emit, index.starts, index.row_of)
    return chain.sums(steps, index.first_scored, index.starts), start, log_moves, local, filtered, predicted, moves


@kernel
def backward(
    weights: Array,
    initial: Array,
    opening: Array,
    coefficients: Array,
    table: Array,
    mean: Array,
    sd: Array,
    share: Array,
    index: Index,
    start: Array,
    log_moves: Array,
    local: Array,
    filtered: Array,
    predicted: Array,
    moves: Array,
) -> tuple[Array, ...]:
    """For whole sessions: a model refuses to be fitted to the later part of a split."""
    smoothed, firsts, counts = expectations(weights, filtered, predicted, moves, log_moves, index)
    d_opening, d_initial = opening_gradient(firsts, start, index.opening_x), np.zeros(len(initial))
    for k in range(len(initial)):
        d_initial[k] = d_opening[0, k] / initial[k] if initial[k] else 0.0
    d_coefficients = branches.gradient(
        counts, local, len(coefficients), index.x, index.row_session, index.bounds, index.parent
    )
    d_table, d_mean, d_sd, d_share = emit_gradient(smoothed, table, mean, sd, share, index)
    return d_initial, d_opening[1:].copy(), d_coefficients, d_table, d_mean, d_sd, d_share


SCORE = Score(forward, backward, Index, arguments=(1, 2, 4, 2, 2, 2, 1), work=(3, 3, 3, 2, 2, 3))
