"""The likelihood with every candidate's rate computed afresh at each moment."""

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import add_times, dot
from bayesseq.relational.board import ON_SENDER, count_open, raw_line, term_line
from bayesseq.relational.index import EventIndex, advance, board_for, cost
from bayesseq.relational.sheet import bar, new_sheet, normalise, rates, refresh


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
            bar(logit, sheet.barred)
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
