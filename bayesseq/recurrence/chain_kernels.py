"""A mixture of rows of one transition matrix, each renormalised over its session's roster.

The mixture transition distribution mixes a row for each lag. A Markov chain has one row for its whole context.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.choice import pick
from bayesseq.core.kernel import helper, kernel
from bayesseq.core.ops import Score
from bayesseq.recurrence.gibbs import LEAST_LOG, draw_and_add


class Roster(NamedTuple):
    seat_starts: np.ndarray
    seat_column: np.ndarray  # -1 for a speaker whom the matrix does not know
    seat_fallback: np.ndarray  # stands in for the row of an unknown context


class ChainIndex(NamedTuple):
    """A *pair* is a context in one session. Its normaliser serves all the turns that have it."""

    seat_starts: np.ndarray
    seat_column: np.ndarray
    seat_fallback: np.ndarray
    pair_context: np.ndarray  # a row of the matrix, or -1
    pair_session: np.ndarray
    unit_pairs: np.ndarray  # units by components
    unit_seat: np.ndarray


@helper
def context(roster: Roster, seats: np.ndarray, row: int, component: int, span: int, n_speakers: int) -> int:
    """The matrix's row for the `span` turns that end `component` + 1 turns back, or -1 if a speaker is unknown."""
    code = 0
    for earlier in range(row - component - span, row - component):
        if seats[earlier] < 0 or roster.seat_column[seats[earlier]] < 0:
            return -1
        code = code * n_speakers + roster.seat_column[seats[earlier]]
    return code


@kernel
def contexts(
    roster: Roster, seats: np.ndarray, rows: np.ndarray, n_components: int, span: int, n_speakers: int
) -> np.ndarray:
    result = np.empty((len(rows), n_components), np.int64)
    for u in range(len(rows)):
        for d in range(n_components):
            result[u, d] = context(roster, seats, rows[u], d, span, n_speakers)
    return result


@kernel(inline="always")
def _entry(matrix: np.ndarray, code: int, column: int, fallback: float) -> float:
    if code < 0:
        return fallback
    return matrix[code, column] if column >= 0 else 1 / matrix.shape[1]


@helper
def _total(matrix: np.ndarray, roster: Roster, code: int, session: int) -> float:
    total = 0.0
    for seat in range(roster.seat_starts[session], roster.seat_starts[session + 1]):
        total += _entry(matrix, code, roster.seat_column[seat], roster.seat_fallback[seat])
    return total


@kernel(inline="always")
def _share(entry: float, total: float, size: int) -> float:
    """A row with nothing for anyone present leaves them equally likely."""
    return entry / total if total > 0 else 1 / size


@kernel(inline="always")
def _mixing(weights: np.ndarray) -> np.ndarray:
    """Weights of zero, as for a single component, are equal ones."""
    return weights if weights.any() else np.full(len(weights), 1 / len(weights))


@kernel
def forward(weights: np.ndarray, matrix: np.ndarray, index: ChainIndex) -> tuple[np.ndarray, ...]:
    """Each unit's log probability, its probability under each component, and each pair's normaliser."""
    roster, mixing = Roster(index.seat_starts, index.seat_column, index.seat_fallback), _mixing(weights)
    codes, sessions, pairs, starts = index.pair_context, index.pair_session, index.unit_pairs, index.seat_starts
    totals, shares, pointwise = np.empty(len(codes)), np.empty(pairs.shape), np.empty(len(pairs))
    for p in range(len(totals)):
        totals[p] = _total(matrix, roster, codes[p], sessions[p])
    for u, seat in enumerate(index.unit_seat):
        column, fallback, session = index.seat_column[seat], index.seat_fallback[seat], sessions[pairs[u, 0]]
        probability, size = 0.0, starts[session + 1] - starts[session]
        for d in range(len(mixing)):
            p = pairs[u, d]
            shares[u, d] = _share(_entry(matrix, codes[p], column, fallback), totals[p], size)
            probability += mixing[d] * shares[u, d]
        pointwise[u] = np.log(probability)
    return pointwise, shares, totals


@kernel
def slopes(
    cotangent: np.ndarray,
    weights: np.ndarray,
    matrix: np.ndarray,
    index: ChainIndex,
    shares: np.ndarray,
    totals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradient by the weights, and that by the matrix as a gain from being chosen and a cost in normalisers."""
    mixing, codes, pairs, columns = _mixing(weights), index.pair_context, index.unit_pairs, index.seat_column
    d_weights, d_totals = np.zeros(len(mixing)), np.zeros(len(totals))
    gain, cost = np.zeros(matrix.shape), np.zeros(matrix.shape)
    for u, seat in enumerate(index.unit_seat):
        if cotangent[u] == 0.0:
            continue
        probability = 0.0
        for d in range(len(mixing)):
            probability += mixing[d] * shares[u, d]
        seed = cotangent[u] / probability
        for d in range(len(mixing)):
            p = pairs[u, d]
            d_weights[d] += seed * shares[u, d]
            if codes[p] >= 0 and totals[p] > 0:
                slope = seed * mixing[d] / totals[p]
                d_totals[p] += slope * shares[u, d]
                if columns[seat] >= 0:
                    gain[codes[p], columns[seat]] += slope
    for p, session in enumerate(index.pair_session):
        for seat in range(index.seat_starts[session], index.seat_starts[session + 1]):
            if codes[p] >= 0 and columns[seat] >= 0:
                cost[codes[p], columns[seat]] += d_totals[p]
    return d_weights, gain, cost


@kernel
def backward(
    cotangent: np.ndarray,
    weights: np.ndarray,
    matrix: np.ndarray,
    index: ChainIndex,
    shares: np.ndarray,
    totals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    d_weights, gain, cost = slopes(cotangent, weights, matrix, index, shares, totals)
    return d_weights, gain - cost


@helper
def _add_candidates(
    result: np.ndarray,
    mixing: np.ndarray,
    matrix: np.ndarray,
    roster: Roster,
    seats: np.ndarray,
    span: int,
    session: int,
    row: int,
    times: float,
) -> None:
    """Add so many `times` the probability of each seat of the session at this row."""
    first, size = roster.seat_starts[session], roster.seat_starts[session + 1] - roster.seat_starts[session]
    columns, fallbacks = roster.seat_column, roster.seat_fallback
    for d in range(len(mixing)):
        code = context(roster, seats, row, d, span, matrix.shape[1])
        total, weight = _total(matrix, roster, code, session), times * mixing[d]
        for o in range(size):
            result[o] += weight * _share(_entry(matrix, code, columns[first + o], fallbacks[first + o]), total, size)


@kernel
def _candidates(
    weights: np.ndarray, matrix: np.ndarray, roster: Roster, seats: np.ndarray, span: int, session: int, row: int
) -> np.ndarray:
    result = np.zeros(roster.seat_starts[session + 1] - roster.seat_starts[session])
    _add_candidates(result, _mixing(weights), matrix, roster, seats, span, session, row, 1.0)
    return result


@kernel
def add_probabilities(
    weights: np.ndarray,
    matrix: np.ndarray,
    roster: Roster,
    seats: np.ndarray,
    span: int,
    session_of: np.ndarray,
    rows: np.ndarray,
    unit_weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    mixing = _mixing(weights)
    for u, row in enumerate(rows):
        if unit_weights[u]:
            _add_candidates(totals[u], mixing, matrix, roster, seats, span, session_of[row], row, unit_weights[u])


@kernel
def simulate(
    weights: np.ndarray,
    matrix: np.ndarray,
    roster: Roster,
    observed: np.ndarray,
    span: int,
    session_of: np.ndarray,
    rows: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Each turn's seat, drawn anew at these rows."""
    seats = observed.copy()
    for u, row in enumerate(rows):
        probabilities = _candidates(weights, matrix, roster, seats, span, session_of[row], row)
        seats[row] = roster.seat_starts[session_of[row]] + pick(np.log(probabilities), uniforms[u])
    return seats


@kernel
def redraw(
    weights: np.ndarray,
    matrix: np.ndarray,
    roster: Roster,
    seats: np.ndarray,
    span: int,
    session_of: np.ndarray,
    modelled: np.ndarray,
    gaps: np.ndarray,
    uniforms: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A Gibbs sweep over the gaps. A candidate is weighed by its own turn and by those whose contexts hold it."""
    for g, row in enumerate(gaps):
        session = session_of[row]
        first = roster.seat_starts[session]
        score = np.zeros(roster.seat_starts[session + 1] - first)
        for o in range(len(score)):
            seats[row] = first + o
            for later in range(row, min(row + span + len(weights), len(seats))):
                if session_of[later] == session and modelled[later] and seats[later] >= 0:
                    probability = _candidates(weights, matrix, roster, seats, span, session, later)[
                        seats[later] - first
                    ]
                    score[o] += max(np.log(probability), LEAST_LOG)
        seats[row] = first + draw_and_add(score, uniforms[g], totals[g])


score = Score(forward, backward, ChainIndex, arguments=(1, 2), work=(2, 1))
