"""The fast likelihood: flat loops over a tape of running sums, with no work by actor or by pair.

A cell's weight is the exp of its *pattern*, one of a session's few distinct rows of statistics. Each change of pattern
writes three new sums: the total, the row's and the column's. A *state* is a distinct set of rates. Its normaliser is
the total, plus *reads* of the rows, columns and cells that a participation shift touches, each times a *lift*: a signed
sum of four weights. The gradient is the same tape in reverse. Positions on it count from the start of their session.
"""

import numpy as np

from bayesseq.core.vectormath import exp, log
from bayesseq.relational.board import INTERVAL, EventIndex, fill, helper

PATTERNS, ENTRIES, CHANGES, LIFTS, STATES, READS, WAITS, EVENTS = range(8)  # the columns of the bounds
MOST_LOGIT, LEAST_SHARE_OF_PEAK = 250.0, 1e-5  # beyond these, a session is left to the sweeps
ONE, TWO, THREE = np.uint64(1), np.uint64(2), np.uint64(3)


@helper
def _of(bounds: np.ndarray, s: int, column: int) -> slice:
    return slice(bounds[s, column], bounds[s + 1, column])


@helper
def _lifts(parts: np.ndarray, weight: np.ndarray, lift: np.ndarray) -> float:
    """Fill them in, and return the largest weight by which an error in a running sum can be multiplied."""
    largest = 0.0
    for k in range(len(parts)):
        a, b, c, d = weight[parts[k, 0]], weight[parts[k, 1]], weight[parts[k, 2]], weight[parts[k, 3]]
        lift[k] = a - b - c + d
        largest = max(largest, b, c, d, 0.0 if parts[k, 2] else a)
    return largest


@helper
def forward(
    index: EventIndex,
    s: int,
    theta: np.ndarray,
    pointwise: np.ndarray,
    work: tuple[np.ndarray, ...],
    scratch: np.ndarray,
) -> bool:
    """Add a session's units to `pointwise`, unless digits would be lost. `work` is kept for `backward`."""
    bounds = index.tape_bounds
    weight, normaliser = work[0][_of(bounds, s, PATTERNS)], work[1][_of(bounds, s, STATES)]
    totals, seen = work[2][_of(bounds, s, STATES)], work[3][_of(bounds, s, READS)]
    logit, lift, sums = scratch[0, : len(weight)], scratch[1], scratch[2]
    entries, values = index.tape_entries[_of(bounds, s, ENTRIES)], index.tape_values[_of(bounds, s, ENTRIES)]
    fill(logit, 0.0)
    for k in range(len(values)):
        logit[entries[k, 0]] += values[k] * theta[entries[k, 1]]
    doubtful = 0
    for p in range(len(weight)):
        weight[p] = sums[p] = exp(logit[p])
        doubtful += not abs(logit[p]) < MOST_LOGIT
    weight[0] = sums[0] = 0.0  # the pattern of pairs that are not at risk
    least = LEAST_SHARE_OF_PEAK * _lifts(index.tape_lifts[_of(bounds, s, LIFTS)], weight, lift)

    changes, total, at = index.tape_changes[_of(bounds, s, CHANGES)], 0.0, np.uint64(len(weight))
    for k in range(len(changes)):
        step = sums[changes[k, 0]] - sums[changes[k, 1]]
        row, column = sums[changes[k, 2]], sums[changes[k, 3]]
        total += step
        sums[at], sums[at + ONE], sums[at + TWO] = total, row + step, column + step
        at += THREE
    states, reads = index.tape_states[_of(bounds, s, STATES)], index.tape_reads[_of(bounds, s, READS)]
    for k in range(len(states)):
        totals[k] = total = sums[states[k, 0]]
        normaliser[k] = total * lift[states[k, 1]]
    for k in range(len(reads)):
        seen[k] = read = sums[reads[k, 0]]
        normaliser[reads[k, 2]] += read * lift[reads[k, 1]]
    peak = 0.0
    for k in range(len(states)):
        peak = totals[k] if totals[k] > peak else peak
        doubtful += not normaliser[k] > least * peak
    if doubtful:
        return False

    taken = normaliser
    if not index.settings[INTERVAL]:
        taken = sums[: len(states)]
        for k in range(len(taken)):
            taken[k] = log(normaliser[k])
    waits, weights = index.tape_waits[_of(bounds, s, WAITS)], index.tape_weights[_of(bounds, s, WAITS)]
    for k in range(len(waits)):
        pointwise[waits[k, 0]] -= weights[k] * taken[waits[k, 1]]
    events = index.tape_events[_of(bounds, s, EVENTS)]
    for k in range(len(events)):
        pointwise[events[k, 0]] += logit[events[k, 1]] + logit[events[k, 2]]
    return True


@helper
def unwind(changes: np.ndarray, d_sums: np.ndarray) -> None:
    """Carry the derivatives by the running sums back to the patterns' weights."""
    d_total, at, c = 0.0, np.uint64(len(d_sums)), np.uint64(len(changes))
    while c:
        at, c = at - THREE, c - ONE
        d_total += d_sums[at]
        d_row, d_column = d_sums[at + ONE], d_sums[at + TWO]
        d_step = d_total + (d_row + d_column)
        d_sums[changes[c, 2]] += d_row
        d_sums[changes[c, 3]] += d_column
        d_sums[changes[c, 0]] += d_step
        d_sums[changes[c, 1]] -= d_step


@helper
def backward(
    index: EventIndex,
    s: int,
    cotangent: np.ndarray,
    d_theta: np.ndarray,
    work: tuple[np.ndarray, ...],
    scratch: np.ndarray,
) -> None:
    bounds = index.tape_bounds
    weight, normaliser = work[0][_of(bounds, s, PATTERNS)], work[1][_of(bounds, s, STATES)]
    totals, seen = work[2][_of(bounds, s, STATES)], work[3][_of(bounds, s, READS)]
    changes, parts = index.tape_changes[_of(bounds, s, CHANGES)], index.tape_lifts[_of(bounds, s, LIFTS)]
    d_logit, lift, d_sums = scratch[0, : len(weight)], scratch[1], scratch[2, : len(weight) + 3 * len(changes)]
    d_state, d_lift = scratch[3, : len(normaliser)], scratch[4, : len(parts)]
    for array in (d_logit, d_sums, d_state, d_lift):
        fill(array, 0.0)
    _lifts(parts, weight, lift)
    events = index.tape_events[_of(bounds, s, EVENTS)]
    waits, weights = index.tape_waits[_of(bounds, s, WAITS)], index.tape_weights[_of(bounds, s, WAITS)]
    for k in range(len(events)):
        seed = cotangent[events[k, 0]]
        d_logit[events[k, 1]] += seed
        d_logit[events[k, 2]] += seed
    for k in range(len(waits)):
        d_state[waits[k, 1]] -= weights[k] * cotangent[waits[k, 0]]
    for k in range(0 if index.settings[INTERVAL] else len(d_state)):
        d_state[k] /= normaliser[k]

    states, reads = index.tape_states[_of(bounds, s, STATES)], index.tape_reads[_of(bounds, s, READS)]
    for k in range(len(states)):
        seed, which = d_state[k], states[k, 1]
        d_sums[states[k, 0]] += seed * lift[which]
        d_lift[which] += seed * totals[k]
    for k in range(len(reads)):
        seed, which = d_state[reads[k, 2]], reads[k, 1]
        d_sums[reads[k, 0]] += seed * lift[which]
        d_lift[which] += seed * seen[k]
    unwind(changes, d_sums)
    for k in range(len(parts)):
        for place, sign in enumerate((1.0, -1.0, -1.0, 1.0)):
            d_sums[parts[k, place]] += sign * d_lift[k]
    for p in range(len(weight)):
        d_logit[p] += d_sums[p] * weight[p]
    entries, values = index.tape_entries[_of(bounds, s, ENTRIES)], index.tape_values[_of(bounds, s, ENTRIES)]
    for k in range(len(values)):
        d_theta[entries[k, 1]] += values[k] * d_logit[entries[k, 0]]
