"""The likelihood and its gradient in one pass over a ledger. It suits many actors, and terms of one that drift."""

import numpy as np

from bayesseq.core.kernel import helper, kernel
from bayesseq.core.vectormath import add_times, dot, exp, fill
from bayesseq.relational import lifts
from bayesseq.relational.board import CELL, HEAD, RECEIVER, SENDER, STEADY, TERM, TRANSIENT, Board, new_board
from bayesseq.relational.index import CELLS, FLIPPED, GROUP, READS, SIDES, EventIndex, Ledger, cost, ledger_of
from bayesseq.relational.lifts import D_LOGIT, LEAST_SHARE, MOST_LOGIT, SIZE
from bayesseq.relational.running_sums import (
    FACTOR,
    LEVEL,
    LOGIT,
    MASS,
    NEXT,
    SHARE,
    Sums,
    change_cells,
    expect,
    inner_mass,
    renew,
    set_inner_factor,
    settle,
    total_rate,
)
from bayesseq.relational.sheet import normalise, side_logits

LEAST_TOTAL = 1e-100  # below this, the session is left to the dense sweep
MOST_RENEWED = 1e10  # cells, after which coefficients that keep spoiling the sums are given up


@kernel
def sweep(
    index: EventIndex, s: int, theta: np.ndarray, cotangent: np.ndarray, pointwise: np.ndarray, d_theta: np.ndarray
) -> bool:
    """As `dense.sweep`. Returns False, with its work half done, if the rates are out of range."""
    ledger, features, n = ledger_of(index, s), index.features.copy(), index.sessions[s, 0]
    for f in range(len(features)):
        features[f, CELL] = 0
    board, marks, moves, most_reads = new_board(features, n, n + index.settings[GROUP]), ledger.marks, 0, 0
    for k in range(len(marks) - 2):
        moves += marks[k + 1, SIDES] > marks[k, SIDES] and marks[k, READS] > 0
        most_reads = max(most_reads, marks[k + 1, READS] - np.int64(marks[k, READS]))
    resting = moves * n < len(marks)
    for t in range(len(theta)):
        resting &= index.terms[t, 0] == STEADY
    shape = (n, board.m) if index.settings[FLIPPED] else (board.m, n)
    sums = Sums(np.ones(shape), np.zeros(shape), np.zeros((9, shape[0])), np.zeros((9, shape[1])), np.zeros(3), resting)

    atoms, work = np.zeros((len(ledger.atom_term), 2)), np.empty((6, max(len(ledger.rows), len(ledger.lifts))))
    for a, t in enumerate(ledger.atom_term):
        atoms[a, 0] = exp(theta[t] * ledger.atom_step[a]) if t < len(theta) else -1.0
    room = atoms, work, np.zeros((len(theta) + 1, board.m + 4)), np.empty(most_reads)
    if not lifts.weigh(ledger.rows, ledger.lifts, theta, work):
        return False
    return _sweep(index, s, ledger, board, sums, room, theta, cotangent, pointwise, d_theta)


@helper
def _collect(ledger: Ledger, atoms: np.ndarray, d_theta: np.ndarray) -> None:
    """Steps up and down cancel here. Left apart for long, their sums would drown the curvature of rare terms."""
    for a, term in enumerate(ledger.atom_term):
        if term < len(d_theta):
            d_theta[term] += ledger.atom_step[a] * atoms[a, 1]
        atoms[a, 1] = 0.0


@helper
def _sweep(
    index: EventIndex,
    s: int,
    ledger: Ledger,
    board: Board,
    sums: Sums,
    room: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    theta: np.ndarray,
    cotangent: np.ndarray,
    pointwise: np.ndarray,
    d_theta: np.ndarray,
) -> bool:
    terms, marks, flipped, (atoms, work, x, seen) = index.terms, ledger.marks, index.settings[FLIPPED] != 0, room
    inner, outer, (outer_part, inner_part) = (
        sums.inner,
        sums.outer,
        (RECEIVER, SENDER) if flipped else (SENDER, RECEIVER),
    )
    first_event, log_scale, renewed, begun = index.moments[index.sessions[s, 1], 1], 0.0, 0, False
    collected = np.int64(0)
    drifting, moved = 0, SENDER | RECEIVER  # sides, as bits
    for t in range(len(terms)):
        drifting |= terms[t, 0]

    for step in range(len(marks) - 2):
        if sums.resting and begun and marks[step + 1, SIDES] > marks[step, SIDES]:
            settle(sums)
        for c in ledger.sides[marks[step, SIDES] : marks[step + 1, SIDES]]:
            f, part, place = index.changes[c, 0] >> 2, index.changes[c, 0] & 3, index.changes[c, 1]
            t, slot, moved = index.features[f, TERM], board.starts[f, part] + place, moved | part
            change, board.value[slot] = index.new_values[c] - board.value[slot], index.new_values[c]
            if t >= 0 and not index.features[f, TRANSIENT] and part != HEAD:
                (inner if part == inner_part else outer)[LEVEL, place] += theta[t] * change
                if begun:
                    d_theta[t] += change * (inner_mass(sums, place) if part == inner_part else outer[MASS, place])
        moment = index.sessions[s, 1] + step
        unit = index.moments[moment, 2]
        if unit < 0:
            continue
        if not change_cells(sums, ledger.cells[marks[step, CELLS] : marks[step + 1, CELLS]], atoms):
            return False
        if marks[step + 1, CELLS] > collected + 4 * len(atoms):
            _collect(ledger, atoms, d_theta)
            collected = np.int64(marks[step + 1, CELLS])

        afresh = not begun or drifting & inner_part != 0 or (sums.resting and moved != 0)
        if (moved | drifting) & outer_part:
            side_logits(board, terms, theta, outer_part, outer[LEVEL], x, outer[LOGIT])
            log_scale = normalise(outer[LOGIT], outer[FACTOR])
        if (moved | drifting) & inner_part:
            logit, factor, too_high = inner[LOGIT], inner[FACTOR if afresh else NEXT], 0
            side_logits(board, terms, theta, inner_part, inner[LEVEL], x, logit)
            for k in range(len(factor)):
                factor[k] = exp(logit[k])
                too_high += not logit[k] < MOST_LOGIT
            if too_high:
                return False
            for k in range(0 if afresh else len(factor)):
                if factor[k] != inner[FACTOR, k]:
                    set_inner_factor(sums, k, factor[k])
        reads, begun, moved = ledger.reads[marks[step, READS] : marks[step + 1, READS]], True, 0
        while True:
            if afresh:
                renew(sums)
            total, size, peak_size = total_rate(sums, reads, work, seen)
            if afresh or total > LEAST_SHARE * peak_size:
                break
            afresh, renewed = True, renewed + sums.weight.size
        if (
            not (max(LEAST_SHARE * size, LEAST_TOTAL * work[SIZE, reads[0, 2]]) < total < np.inf)
            or renewed > MOST_RENEWED
        ):
            return False

        seed, (taken, slope) = cotangent[unit], cost(index, moment, log_scale + np.log(total))
        if drifting & inner_part:
            fill(inner[SHARE], 0.0)
        expect(sums, reads, work, seen, seed * slope / total)
        for e in range(index.moments[moment, 1], index.moments[moment + 1, 1]):
            k, o, row = index.events[e, 1 - flipped], index.events[e, 0 + flipped], ledger.chosen[e - first_event]
            taken -= inner[LOGIT, k] + outer[LOGIT, o] + np.log(sums.weight[k, o]) + work[lifts.LOGIT, row]
            sums.settled[k, o] -= seed
            inner[SHARE, k] -= seed
            outer[SHARE, o] -= seed
            work[D_LOGIT, row] += seed
        pointwise[unit] -= taken
        if not sums.resting:
            add_times(outer[MASS], 1.0, outer[SHARE])
        if drifting & inner_part:
            settle(sums)
        for t in range(len(terms) if drifting else 0):
            if terms[t, 0]:
                d_theta[t] -= dot((inner if terms[t, 0] == inner_part else outer)[SHARE], x[t])

    settle(sums)
    for k in range(len(sums.weight)):
        inner[MASS, k] = inner_mass(sums, k)
    for t in range(len(terms)):
        if terms[t, 0] == STEADY and not index.features[terms[t, 1], TRANSIENT]:
            d_theta[t] -= dot(inner[MASS], board.value[board.starts[terms[t, 1], inner_part] :])
            d_theta[t] -= dot(outer[MASS], board.value[board.starts[terms[t, 1], outer_part] :])
    for c in range(marks[-2, CELLS], marks[-1, CELLS]):
        atoms[ledger.cells[c, 1], 1] += sums.settled[ledger.cells[c, 0] >> 16, ledger.cells[c, 0] & 0xFFFF]
    _collect(ledger, atoms, d_theta)
    lifts.pull_back(ledger.rows, ledger.lifts, work, d_theta)
    return True
