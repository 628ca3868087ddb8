"""From the board to rates: of all pairs in logs, which suits any terms and coefficients, or of one side's actors."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, kernel
from bayesseq.core.vectormath import add_times, exp
from bayesseq.relational.board import ON_RECEIVER, ON_SENDER, SENDER, Board, raw_line, term_line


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
    x, stale = np.empty((len(terms), cells)), np.ones(len(board.features), np.bool_)
    return Sheet(terms, x, np.empty(cells), stale, np.empty(cells), np.empty(cells), np.zeros(board.m + 4))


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
def bar(logit: np.ndarray, barred: np.ndarray) -> None:
    for k in range(len(logit)):
        logit[k] = -np.inf if barred[k] else 0.0


@helper
def rates(board: Board, sheet: Sheet, theta: np.ndarray, nested: bool) -> float:
    """Fill in each cell's log rate and share, and return the log of the total rate.

    If `nested`, the senders' terms give each row's total, and the others divide it among the receivers.
    """
    bar(sheet.logit, sheet.barred)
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
