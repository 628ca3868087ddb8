"""Rates as an outer actor's factor, times an inner actor's, times a cell's weight: a cost by actors, not by pairs.

It suits terms of one actor that change everywhere, such as shares of degree. `lines` holds each outer actor's running
sum of weights times inner factors. For the gradient, a cell's *mass* (its expected events so far, less the observed)
is `settled + weight * factor * pending`. A steady statistic then needs the mass only when it changes, and at the end.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp
from bayesseq.relational.board import (
    CELL,
    FLIPPED,
    HEAD,
    ON_RECEIVER,
    ON_SENDER,
    RECEIVER,
    SENDER,
    TERM,
    Board,
    EventIndex,
    add_times,
    dot,
    fill,
    helper,
    raw_at,
    term_line,
)
from bayesseq.relational.dense import board_for, cost, normalise

MOST_LOGIT, LEAST_TOTAL = 250.0, 1e-100  # beyond these, the session is left to the dense sweep
LEAST_SHARE_OF_PEAK, MOST_PENDING = 1e-4, 1e5  # beyond these, the running sums would lose digits, and are renewed


class Sums(NamedTuple):
    weight: np.ndarray  # inner by outer actors
    settled: np.ndarray
    factor: np.ndarray  # by inner actor
    inner_mass: np.ndarray
    lines: np.ndarray  # by outer actor
    peak: np.ndarray
    pending: np.ndarray


class Logits(NamedTuple):
    steady: np.ndarray  # by part: the constant, the senders' and the receivers'
    cells: np.ndarray  # inner by outer actors
    inner: np.ndarray
    inner_factor: np.ndarray
    outer: np.ndarray
    outer_share: np.ndarray


@helper
def _settle(sums: Sums) -> None:
    """Move all that is pending to the cells, and note how much each inner actor gets."""
    pending = sums.pending
    for k in range(len(sums.factor)):
        weight, settled, factor, total = sums.weight[k], sums.settled[k], sums.factor[k], 0.0
        for o in range(len(pending)):
            mass = weight[o] * factor * pending[o]
            settled[o] += mass
            total += mass
        sums.inner_mass[k] = total
    fill(pending, 0.0)


@helper
def _renew(sums: Sums) -> None:
    fill(sums.lines, 0.0)
    for k in range(len(sums.factor)):
        add_times(sums.lines, sums.factor[k], sums.weight[k])
    for o in range(len(sums.lines)):
        sums.peak[o] = sums.lines[o]


@helper
def _set_factor(sums: Sums, k: int, factor: float) -> None:
    step, weight, settled = factor - sums.factor[k], sums.weight[k], sums.settled[k]
    if abs(step * dot(weight, sums.pending)) > MOST_PENDING:
        _settle(sums)
    sums.factor[k] = factor
    lines, peak, pending = sums.lines, sums.peak, sums.pending
    for o in range(len(weight)):
        settled[o] -= weight[o] * step * pending[o]
        lines[o] += weight[o] * step
        peak[o] = lines[o] if lines[o] > peak[o] else peak[o]


@helper
def _line_mass(sums: Sums, place: int, inner: bool) -> float:
    total = 0.0
    if inner:
        for mass in sums.settled[place]:
            total += mass
        return total + sums.factor[place] * dot(sums.weight[place], sums.pending)
    for k in range(len(sums.factor)):
        total += sums.settled[k, place] + sums.weight[k, place] * sums.factor[k] * sums.pending[place]
    return total


@helper
def side_logits(
    board: Board, terms: np.ndarray, theta: np.ndarray, part: int, level: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    """The senders' or receivers' logits. Their drifting terms are left in `x`, whose last row is scratch."""
    barred = board.value[board.starts[0, part] :]
    for k in range(len(out)):
        out[k] = -np.inf if barred[k] else level[k]
    for t in range(len(terms)):
        if terms[t, 0] == (ON_SENDER if part == SENDER else ON_RECEIVER):
            term_line(board, terms[t], -1 if part == SENDER else 0, x[t, : len(out)], x[len(terms)])
            add_times(out, theta[t], x[t])


@helper
def _change_cells(sums: Sums, cells: np.ndarray, weights: np.ndarray) -> bool:
    """`weights` holds the new logits of the `cells`, each an inner and an outer actor. False if out of range."""
    weight, settled, factor, lines, peak, pending = (
        sums.weight,
        sums.settled,
        sums.factor,
        sums.lines,
        sums.peak,
        sums.pending,
    )
    too_high = 0
    for c in range(len(weights)):
        too_high += not weights[c] < MOST_LOGIT
        weights[c] = exp(weights[c])
    for c in range(0 if too_high else len(weights)):
        k, o = cells[c, 0], cells[c, 1]
        step = (weights[c] - weight[k, o]) * factor[k]
        if abs(step * pending[o]) > MOST_PENDING:
            _settle(sums)
        weight[k, o] = weights[c]
        settled[k, o] -= step * pending[o]
        lines[o] = line = lines[o] + step
        peak[o] = line if line > peak[o] else peak[o]
    return not too_high


@kernel
def sweep(
    index: EventIndex, s: int, theta: np.ndarray, cotangent: np.ndarray, pointwise: np.ndarray, d_theta: np.ndarray
) -> bool:
    """As `dense.sweep`. Returns False, with its work half done, if the rates are out of range."""
    board, most = board_for(index, s), 0
    n_inner, n_outer = (board.n, board.m) if index.settings[FLIPPED] else (board.m, board.n)
    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        most = max(most, index.moments[moment + 1, 0] - index.moments[moment, 0])
    by_inner, by_outer, cells = np.zeros((4, n_inner)), np.zeros((5, n_outer)), np.zeros((3, n_inner, n_outer))
    sums = Sums(cells[0], cells[1], by_inner[0], by_inner[1], by_outer[0], by_outer[1], by_outer[2])
    fill(sums.weight.ravel(), 1.0)
    logits = Logits(np.zeros((3, board.m)), cells[2], by_inner[2], by_inner[3], by_outer[3], by_outer[4])
    room = (np.zeros((len(theta) + 1, board.m + 4)), np.empty((most, 2), np.uint32), np.empty(most))
    return _sweep(index, s, board, sums, logits, room, theta, cotangent, pointwise, d_theta)


@helper
def _sweep(
    index: EventIndex,
    s: int,
    board: Board,
    sums: Sums,
    logits: Logits,
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
    theta: np.ndarray,
    cotangent: np.ndarray,
    pointwise: np.ndarray,
    d_theta: np.ndarray,
) -> bool:
    terms, changes, flipped, (x, cells, weights) = index.terms, index.changes, index.settings[FLIPPED] != 0, room
    value, starts, m = board.value, board.starts, np.uint32(board.m)
    outer, inner = (RECEIVER, SENDER) if flipped else (SENDER, RECEIVER)
    levels, cell_level, inner_logit, factor, outer_logit, share = logits
    weight, settled, pending, lines = sums.weight, sums.settled, sums.pending, sums.lines
    inner_drifts, total_mass = False, 0.0
    for t in range(len(terms)):
        inner_drifts |= terms[t, 0] == inner

    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        count, inner_moved = np.uint64(0), inner_drifts or moment == index.sessions[s, 1]
        for c in range(np.uint64(index.moments[moment, 0]), np.uint64(index.moments[moment + 1, 0])):
            f, part, place = np.uint64(changes[c, 0] >> 2), np.uint64(changes[c, 0] & 3), changes[c, 1]
            t, slot = index.features[f, TERM], np.uint64(starts[f, part] + place)
            step, value[slot] = index.new_values[c] - value[slot], index.new_values[c]
            if part != CELL:
                inner_moved |= part == inner
                if t >= 0:
                    levels[part, place] += theta[t] * step
                    d_theta[t] += step * (total_mass if part == HEAD else _line_mass(sums, place, part == inner))
            elif t >= 0 or f == 0:
                i, j = place // m, place % m
                k, o = (i, j) if flipped else (j, i)
                if t >= 0:
                    cell_level[k, o] += theta[t] * step
                    d_theta[t] += step * (settled[k, o] + weight[k, o] * sums.factor[k] * pending[o])
                cells[count, 0], cells[count, 1] = k, o
                weights[count] = -np.inf if value[np.uint64(starts[0, CELL] + place)] else cell_level[k, o]
                count += np.uint64(1)
        if not _change_cells(sums, cells, weights[:count]):
            return False
        if inner_moved:
            side_logits(board, terms, theta, inner, levels[inner], x, inner_logit)
            too_high = 0
            for a in range(len(factor)):
                factor[a] = exp(inner_logit[a])
                too_high += not inner_logit[a] < MOST_LOGIT
            if too_high:
                return False
            for a in range(len(factor)):
                if inner_drifts:
                    sums.factor[a] = factor[a]
                elif factor[a] != sums.factor[a]:
                    _set_factor(sums, a, factor[a])
        unit = index.moments[moment, 2]
        if unit < 0:
            continue

        side_logits(board, terms, theta, outer, levels[outer], x, outer_logit)
        log_scale = normalise(outer_logit, share) + levels[HEAD, 0]
        if inner_drifts or not dot(share, lines) > LEAST_SHARE_OF_PEAK * dot(share, sums.peak):
            _renew(sums)
        total, seed = dot(share, lines), cotangent[unit]
        if not total > LEAST_TOTAL:
            return False
        taken, slope = cost(index, moment, log_scale + np.log(total))
        pointwise[unit] -= taken
        add_times(pending, seed * slope / total, share)
        total_mass += seed * slope
        if inner_drifts:
            _settle(sums)
        for a in range(len(share)):
            share[a] *= lines[a] * (seed * slope / total)
        for t in range(len(terms)):
            if terms[t, 0]:
                d_theta[t] -= dot(sums.inner_mass if terms[t, 0] == inner else share, x[t])
        for e in range(index.moments[moment, 1], index.moments[moment + 1, 1]):
            a, b = index.events[e, 1 - flipped], index.events[e, 0 + flipped]
            pointwise[unit] += levels[HEAD, 0] + inner_logit[a] + outer_logit[b] + cell_level[a, b]
            settled[a, b] -= seed
            total_mass -= seed
            for t in range(len(terms)):
                if terms[t, 0]:
                    d_theta[t] += seed * x[t, a if terms[t, 0] == inner else b]

    _settle(sums)
    for t in range(len(terms)):
        own = terms[t, 1]
        for a in range(0 if terms[t, 0] else len(factor)):
            for b in range(len(share)):
                d_theta[t] -= settled[a, b] * (raw_at(board, own, a, b) if flipped else raw_at(board, own, b, a))
    return True
