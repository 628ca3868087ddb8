"""Rates of all pairs, one moment at a time, in logs. It suits any terms and any coefficients, at a cost."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp
from bayesseq.relational.board import (
    GROUP,
    INTERVAL,
    ON_SENDER,
    Board,
    EventIndex,
    add_times,
    count_open,
    dot,
    helper,
    new_board,
    raw_line,
    replay,
    term_line,
)


class Sheet(NamedTuple):
    """One moment's statistics in full."""

    terms: np.ndarray
    x: np.ndarray  # terms by cells
    barred: np.ndarray  # by cell
    stale: np.ndarray  # by feature
    logit: np.ndarray
    share: np.ndarray
    scratch: np.ndarray


@kernel
def new_sheet(board: Board, terms: np.ndarray, cells: int) -> Sheet:
    x, stale = np.zeros((len(terms), cells)), np.ones(len(board.features), np.bool_)
    return Sheet(terms, x, np.zeros(cells), stale, np.zeros(cells), np.zeros(cells), np.zeros(board.m + 4))


@helper
def refresh(board: Board, sheet: Sheet) -> None:
    m = board.m
    for i in range(board.n if sheet.stale[0] else 0):
        raw_line(board, 0, i, sheet.barred[i * m : (i + 1) * m])
    for t in range(len(sheet.terms)):
        stale = sheet.stale[0]
        for f in sheet.terms[t, 1:]:
            stale |= f >= 0 and sheet.stale[f]
        for i in range(board.n if stale else 0):
            term_line(board, sheet.terms[t], i, sheet.x[t, i * m : (i + 1) * m], sheet.scratch)
    for f in range(len(sheet.stale)):
        sheet.stale[f] = False


@helper
def normalise(logit: np.ndarray, share: np.ndarray) -> float:
    """Fill in the softmax, and return the log of the total."""
    top, total = -1e300, 0.0
    for k in range(len(logit)):
        top = logit[k] if logit[k] > top else top
    for k in range(len(logit)):
        share[k] = exp(logit[k] - top)
        total += share[k]
    for k in range(len(logit) if total else 0):
        share[k] /= total
    return top + np.log(total)


@helper
def _start(logit: np.ndarray, barred: np.ndarray) -> None:
    for k in range(len(logit)):
        logit[k] = -np.inf if barred[k] else 0.0


@helper
def rates(board: Board, sheet: Sheet, theta: np.ndarray, nested: bool) -> float:
    """Fill in each cell's log rate and share, and return the log of the total rate.

    If `nested`, the senders' terms give each row's total, and the others divide it among the receivers.
    """
    _start(sheet.logit, sheet.barred)
    for t in range(len(theta)):
        if not (nested and sheet.terms[t, 0] == ON_SENDER):
            add_times(sheet.logit, theta[t], sheet.x[t])
    for i in range(board.n if nested else 0):
        row = sheet.logit[i * board.m : (i + 1) * board.m]
        lift = -max(normalise(row, sheet.share), -1e300)
        for t in range(len(theta)):
            lift += theta[t] * sheet.x[t, i * board.m] * (sheet.terms[t, 0] == ON_SENDER)
        for j in range(len(row)):
            row[j] += lift
    return normalise(sheet.logit, sheet.share)


@helper
def cost(index: EventIndex, moment: int, log_total: float) -> tuple[float, float]:
    """What a moment's total rate takes from the log-likelihood, and the derivative of that by its log."""
    if index.settings[INTERVAL]:
        expected = index.waits[moment] * np.exp(log_total) if index.waits[moment] else 0.0
        return expected, expected
    count = float(index.moments[moment + 1, 1] - index.moments[moment, 1])
    return count * log_total, count


@helper
def advance(index: EventIndex, moment: int, board: Board, stale: np.ndarray) -> slice:
    """Bring the board to a moment, and return where its events are."""
    replay(board, index.changes, index.new_values, index.moments[moment, 0], index.moments[moment + 1, 0], stale)
    return slice(index.moments[moment, 1], index.moments[moment + 1, 1])


@kernel
def board_for(index: EventIndex, s: int) -> Board:
    return new_board(index.features, index.sessions[s, 0], index.sessions[s, 0] + index.settings[GROUP])


@kernel
def sweep(
    index: EventIndex, s: int, theta: np.ndarray, cotangent: np.ndarray, pointwise: np.ndarray, d_theta: np.ndarray
) -> None:
    """Add a session's units to `pointwise` and the gradient of their weighted sum to `d_theta`."""
    board = board_for(index, s)
    sheet = new_sheet(board, index.terms, board.n * board.m)
    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        events, unit = index.events[advance(index, moment, board, sheet.stale)], index.moments[moment, 2]
        if unit < 0:
            continue
        refresh(board, sheet)
        taken, slope = cost(index, moment, rates(board, sheet, theta, False))
        pointwise[unit] -= taken
        for t in range(len(theta)):
            d_theta[t] -= cotangent[unit] * slope * dot(sheet.x[t], sheet.share)
        for e in range(len(events)):
            cell = events[e, 0] * board.m + events[e, 1]
            pointwise[unit] += sheet.logit[cell]
            for t in range(len(theta)):
                d_theta[t] += cotangent[unit] * sheet.x[t, cell]


@kernel
def nested_sweep(
    index: EventIndex, s: int, theta: np.ndarray, cotangent: np.ndarray, pointwise: np.ndarray, d_theta: np.ndarray
) -> None:
    """As `sweep`, for the actor-oriented model: one line of senders, and then one of receivers for each event."""
    board = board_for(index, s)
    sheet, open_ = new_sheet(board, index.terms, board.m), np.zeros(board.n)
    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        events, unit = index.events[advance(index, moment, board, sheet.stale)], index.moments[moment, 2]
        if sheet.stale[0]:
            count_open(board, open_)
            sheet.stale[0] = False
        for line in range(-1, len(events) if unit >= 0 else -1):
            i, size = (-1, board.n) if line < 0 else (events[line, 0], board.m)
            logit, share = sheet.logit[:size], sheet.share[:size]
            if line < 0:
                for k in range(size):
                    sheet.barred[k] = open_[k] == 0.0
            else:
                raw_line(board, 0, i, sheet.barred)
            _start(logit, sheet.barred)
            for t in range(len(theta)):
                if (index.terms[t, 0] == ON_SENDER) == (line < 0):
                    term_line(board, index.terms[t], i, sheet.x[t, :size], sheet.scratch)
                    add_times(logit, theta[t], sheet.x[t])
            log_total = normalise(logit, share)
            taken, slope = cost(index, moment, log_total) if line < 0 else (log_total, 1.0)
            pointwise[unit] -= taken
            for k in range(size):
                share[k] *= -slope
            for chosen in events[:, 0] if line < 0 else events[line : line + 1, 1]:
                pointwise[unit] += logit[chosen]
                share[chosen] += 1.0
            for t in range(len(theta)):
                if (index.terms[t, 0] == ON_SENDER) == (line < 0):
                    d_theta[t] += cotangent[unit] * dot(share, sheet.x[t])
