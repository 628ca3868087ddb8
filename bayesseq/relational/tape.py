"""The likelihood as flat loops over a tape, in which each distinct pattern, sum and state is computed once.

It suits few actors and sparse changes. The gradient is the same tape in reverse.
"""

from typing import Any

import numpy as np

from bayesseq.core.kernel import helper, kernel
from bayesseq.core.vectormath import add_times, dot, exp, fill, log
from bayesseq.relational import lifts
from bayesseq.relational.index import INTERVAL, EventIndex, Ledger, Tape, exposure_at, ledger_of, tape_of
from bayesseq.relational.lifts import D_LIFT, D_LOGIT, LEAST_SHARE, LIFT, MOST_LOGIT, SIZE

LOGITS, D_LOGITS, SUMS, D_SUMS, TOTALS, D_TOTALS = range(6, 12)  # the rows of the work, after those of `lifts`


@kernel
def new_work(index: EventIndex) -> np.ndarray:
    size: Any = 0
    for s in range(len(index.tape_bounds) - 1):
        ledger, tape = ledger_of(index, s), tape_of(index, s)
        size = max(size, len(ledger.rows), len(ledger.lifts), len(tape.exposure), np.int64(tape.line_starts[-1]))
    return np.empty((D_TOTALS + 1, size))


@helper
def _totals(ledger: Ledger, tape: Tape, theta: np.ndarray, work: np.ndarray) -> bool:
    """Fill in each state's total rate. False if digits would be lost."""
    logit, sums, totals = work[LOGITS, : tape.line_starts[0]], work[SUMS], work[TOTALS, : len(tape.exposure)]
    doubtful = 0 + (not lifts.weigh(ledger.rows, ledger.lifts, theta, work))
    fill(logit, 0.0)
    for t, coefficient in enumerate(theta):
        for k in range(tape.term_starts[t], tape.term_starts[t + 1]):
            logit[tape.entries[k]] += tape.values[k] * coefficient
    for p in range(len(logit)):
        sums[p] = exp(logit[p])
        doubtful += not abs(logit[p]) < MOST_LOGIT
    sums[0], starts, peak, largest = 0.0, tape.line_starts, 0.0, 0.0
    for line in range(len(starts) - 1):
        steps, own, total = tape.steps[starts[line] - starts[0] :], sums[starts[line] : starts[line + 1]], 0.0
        for k in range(len(own)):
            own[k] = total = _plus(total, sums[steps[k, 0]], sums[steps[k, 1]])
    fill(totals, 0.0)
    for k in range(len(ledger.lifts)):
        lift, largest = work[LIFT, k], max(largest, work[SIZE, k])
        for r in range(tape.lift_starts[k], tape.lift_starts[k + 1]):
            totals[tape.reads[r, 1]] += lift * sums[tape.reads[r, 0]]
    for total in sums[starts[-2] : starts[-1]]:
        peak = total if total > peak else peak
    for k in range(len(totals)):
        doubtful += not totals[k] > LEAST_SHARE * largest * peak
    return not doubtful


@kernel(fastmath=False, forceinline=True)
def _plus(total: float, new: float, old: float) -> float:
    """In this order, a running sum waits for one addition and not two."""
    return total + (new - old)


@helper
def unwind(line_starts: np.ndarray, steps: np.ndarray, d_sums: np.ndarray) -> None:
    """Carry the derivatives by the running sums back to the patterns' weights."""
    for line in range(len(line_starts) - 2, -1, -1):
        own, d_total = d_sums[line_starts[line] : line_starts[line + 1]], 0.0
        own_steps, k = steps[line_starts[line] - line_starts[0] :], np.uint64(len(own))
        while k:
            k -= np.uint64(1)
            d_total += own[k]
            d_sums[own_steps[k, 0]] += d_total
            d_sums[own_steps[k, 1]] -= d_total


@helper
def _pull_back(ledger: Ledger, tape: Tape, work: np.ndarray, d_theta: np.ndarray) -> None:
    """From the derivatives by the totals, and any by the logits."""
    sums, d_sums, d_totals = work[SUMS], work[D_SUMS, : tape.line_starts[-1]], work[D_TOTALS]
    fill(d_sums, 0.0)
    for k in range(len(ledger.lifts)):
        lift, d_lift = work[LIFT, k], 0.0
        for r in range(tape.lift_starts[k], tape.lift_starts[k + 1]):
            seed, place = d_totals[tape.reads[r, 1]], tape.reads[r, 0]
            d_sums[place] += seed * lift
            d_lift += seed * sums[place]
        work[D_LIFT, k] = d_lift
    unwind(tape.line_starts, tape.steps, d_sums)
    d_logit = work[D_LOGITS, : tape.line_starts[0]]
    for p in range(len(d_logit)):
        d_logit[p] += d_sums[p] * sums[p]
    for t in range(len(d_theta)):
        total = 0.0
        for k in range(tape.term_starts[t], tape.term_starts[t + 1]):
            total += tape.values[k] * d_logit[tape.entries[k]]
        d_theta[t] += total
    lifts.pull_back(ledger.rows, ledger.lifts, work, d_theta)


@kernel
def summed(index: EventIndex, s: int, theta: np.ndarray, work: np.ndarray, d_theta: np.ndarray) -> float:
    """A session's log-likelihood, whose gradient is added to `d_theta`; or NaN if digits would be lost."""
    ledger, tape = ledger_of(index, s), tape_of(index, s)
    if not _totals(ledger, tape, theta, work):
        return np.nan
    exposure, totals, d_totals, taken = tape.exposure, work[TOTALS], work[D_TOTALS, : len(tape.exposure)], 0.0
    if index.settings[INTERVAL]:
        taken = dot(exposure, totals)
        for k in range(len(exposure)):
            d_totals[k] = -exposure[k]
    else:
        for k in range(len(exposure)):
            taken += exposure[k] * log(totals[k])
            d_totals[k] = -exposure[k] / totals[k]
    fill(work[D_LOGITS, : tape.line_starts[0]], 0.0)
    _pull_back(ledger, tape, work, d_theta)
    add_times(d_theta, 1.0, tape.observed)
    return dot(theta, tape.observed) - taken


@kernel
def forward(index: EventIndex, s: int, theta: np.ndarray, work: np.ndarray, pointwise: np.ndarray) -> bool:
    """Add a session's units to `pointwise`, unless digits would be lost."""
    ledger, tape, moments = ledger_of(index, s), tape_of(index, s), index.moments[index.sessions[s, 1] :]
    if not _totals(ledger, tape, theta, work):
        return False
    taken = work[TOTALS, : len(tape.exposure)]
    for k in range(0 if index.settings[INTERVAL] else len(taken)):
        taken[k] = log(taken[k])
    for k, state in enumerate(tape.states):
        if moments[k, 2] >= 0:
            total = -exposure_at(index, index.sessions[s, 1] + k) * taken[state]
            for e in range(moments[k, 1] - moments[0, 1], moments[k + 1, 1] - moments[0, 1]):
                total += work[LOGITS, tape.chosen[e]] + work[lifts.LOGIT, ledger.chosen[e]]
            pointwise[moments[k, 2]] += total
    return True


@kernel
def backward(
    index: EventIndex, s: int, theta: np.ndarray, work: np.ndarray, cotangent: np.ndarray, d_theta: np.ndarray
) -> None:
    """The gradient of a weighted sum of the units, where `forward` has succeeded."""
    ledger, tape, moments = ledger_of(index, s), tape_of(index, s), index.moments[index.sessions[s, 1] :]
    _totals(ledger, tape, theta, work)
    d_totals = work[D_TOTALS, : len(tape.exposure)]
    fill(d_totals, 0.0)
    fill(work[D_LOGITS, : tape.line_starts[0]], 0.0)
    for k, state in enumerate(tape.states):
        if moments[k, 2] >= 0:
            seed = cotangent[moments[k, 2]]
            d_totals[state] -= seed * exposure_at(index, index.sessions[s, 1] + k)
            for e in range(moments[k, 1] - moments[0, 1], moments[k + 1, 1] - moments[0, 1]):
                work[D_LOGITS, tape.chosen[e]] += seed
                work[D_LOGIT, ledger.chosen[e]] += seed
    for k in range(0 if index.settings[INTERVAL] else len(d_totals)):
        d_totals[k] /= work[TOTALS, k]
    _pull_back(ledger, tape, work, d_theta)
