"""Drawing the next event from the board.

Where a rate is a sender's factor times a receiver's times a cell's weight, each sender's sum over receivers is kept up
to date, and a draw costs by the actors. Otherwise it costs by the pairs. When strong effects take a factor or a weight
out of range, the actors' logits so far move into the weights, as *bases*, and the factors start again from 1.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, inlined
from bayesseq.core.vectormath import add_times, dot, exp, fill
from bayesseq.relational.board import CELL, HEAD, RECEIVER, SENDER, STEADY, TERM, Board, Log
from bayesseq.relational.sheet import Sheet, normalise, rates, refresh, side_logits

MOST_LOGIT, LEAST_TOTAL, LEAST_SHARE_OF_PEAK = 150.0, 1e-100, 1e-6
# The rows of `Chance.lines`. The first three hold each part's steady logits.
WORK, SHARE, FACTOR, SUM, PEAK, SENDER_BASE, RECEIVER_BASE = range(3, 10)


class Chance(NamedTuple):
    """What a simulation needs. It has no uniforms otherwise."""

    theta: np.ndarray
    nested: bool
    streamed: bool
    uniforms: np.ndarray  # two for each event
    gammas: np.ndarray  # by step: its wait, times the total rate
    tick: float
    weight: np.ndarray  # by cell, and again by receiver and sender
    lines: np.ndarray  # each sender's share of the rate, each receiver's factor, and each sender's sum and its peak
    x: np.ndarray
    is_dense: np.ndarray  # whether the sheet's shares stand in for the weights


def new_chance(
    theta: np.ndarray,
    nested: bool,
    streamed: bool,
    uniforms: np.ndarray,
    gammas: np.ndarray,
    tick: float,
    n: int,
    m: int,
) -> Chance:
    work = np.ones((2, n * m)), np.zeros((RECEIVER_BASE + 1, m)), np.zeros((len(theta) + 1, m + 4)), np.zeros(1, bool)
    return Chance(theta, nested, streamed, uniforms, gammas, tick, *work)


@inlined
def _weight(logit: float) -> float:
    return exp(logit) if logit < MOST_LOGIT else np.nan


@helper
def _follow_steady_terms(board: Board, log: Log, terms: np.ndarray, chance: Chance) -> None:
    starts, value, theta, lines, weight = board.starts, board.value, chance.theta, chance.lines, chance.weight
    for c in range(log.cursor[0]):
        f, part, place, level = log.changes[c, 0] >> 2, log.changes[c, 0] & 3, np.int64(log.changes[c, 1]), 0.0
        if f and board.features[f, TERM] < 0:
            continue
        for t in range(len(terms)):
            if terms[t, 0] == STEADY and starts[terms[t, 1], part]:
                level += theta[t] * value[starts[terms[t, 1], part] + place]
        if part != CELL:
            lines[part, place] = level
            continue
        i, j = place // board.m, place % board.m
        level += lines[SENDER_BASE, i] + lines[RECEIVER_BASE, j]
        new = 0.0 if value[starts[0, CELL] + place] else _weight(level)
        lines[SUM, i] += (new - weight[0, place]) * lines[FACTOR, j]
        lines[PEAK, i] = max(lines[PEAK, i], lines[SUM, i])
        weight[0, place] = weight[1, j * board.n + i] = new


@helper
def _rebase(board: Board, terms: np.ndarray, chance: Chance, logit: np.ndarray) -> None:
    """Make the weights the rates as they now stand, over their total. `logit` is scratch, by cell."""
    n, m, lines, starts = board.n, board.m, chance.lines, board.starts
    senders, receivers, barred = lines[SENDER_BASE, :n], lines[RECEIVER_BASE], board.value[starts[0, CELL] :]
    for part, base in ((SENDER, senders), (RECEIVER, receivers)):
        side_logits(board, terms, chance.theta, part, lines[part], chance.x, base)
        for k in range(len(base)):
            base[k] = max(base[k], -1e300)  # one who comes back into the risk set is then out of range
    for i in range(n):
        for j in range(m):
            logit[i * m + j] = -np.inf if barred[i * m + j] else senders[i] + receivers[j]
    for t in range(len(terms)):
        if terms[t, 0] == STEADY and starts[terms[t, 1], CELL]:
            add_times(logit, chance.theta[t], board.value[starts[terms[t, 1], CELL] :])
    log_scale = max(normalise(logit, chance.weight[0]), -1e100)
    fill(lines[FACTOR], 1.0)
    for i in range(n):
        senders[i] -= log_scale
        lines[SUM, i] = lines[PEAK, i] = dot(lines[FACTOR], chance.weight[0, i * m :])
        for j in range(m):
            chance.weight[1, j * n + i] = chance.weight[0, i * m + j]


@helper
def _factored(board: Board, terms: np.ndarray, chance: Chance) -> float:
    """The log of the total rate, or NaN if it is out of range."""
    n, m, lines = board.n, board.m, chance.lines
    work, factor, share, sums, peak = lines[WORK], lines[FACTOR], lines[SHARE, :n], lines[SUM, :n], lines[PEAK, :n]
    side_logits(board, terms, chance.theta, RECEIVER, lines[RECEIVER], chance.x, work)
    for j in range(m):
        work[j] = _weight(work[j] - lines[RECEIVER_BASE, j])
    for j in range(m):
        if work[j] != factor[j]:
            step, factor[j], column = work[j] - factor[j], work[j], chance.weight[1, j * n :]
            for i in range(len(sums)):
                sums[i] += step * column[i]
                peak[i] = sums[i] if sums[i] > peak[i] else peak[i]
    side_logits(board, terms, chance.theta, SENDER, lines[SENDER], chance.x, work[:n])
    add_times(work[:n], -1.0, lines[SENDER_BASE])
    log_scale = lines[HEAD, 0] + normalise(work[:n], share)
    for i in range(0 if dot(share, sums) > LEAST_SHARE_OF_PEAK * dot(share, peak) else n):
        sums[i] = peak[i] = dot(factor, chance.weight[0, i * m :])
    total = dot(share, sums)
    for i in range(len(share)):
        share[i] *= sums[i]
    return log_scale + np.log(total) if total > LEAST_TOTAL else np.nan


@helper
def log_total(board: Board, log: Log, sheet: Sheet, chance: Chance, known: float) -> float:
    """Of the rates as they now stand; `known` if nothing has changed. A simulation keeps no log."""
    if log.cursor[0] == 0 and known == known:
        return known
    result = np.nan
    if not chance.streamed:
        _follow_steady_terms(board, log, sheet.terms, chance)
        result = _factored(board, sheet.terms, chance)
        if result != result:
            _rebase(board, sheet.terms, chance, sheet.logit)
            result = _factored(board, sheet.terms, chance)
    for c in range(log.cursor[0]):
        sheet.stale[log.changes[c, 0] >> 2] = True
    log.cursor[0] = log.cursor[1] = 0
    chance.is_dense[0] = result != result
    if chance.is_dense[0]:
        refresh(board, sheet)
        result = rates(board, sheet, chance.theta, chance.nested)
        fill(chance.lines[WORK], 1.0)
        for i in range(board.n):
            chance.lines[SHARE, i] = dot(chance.lines[WORK], sheet.share[i * board.m :])
    return result


@inlined
def _pick(weights: np.ndarray, uniform: float) -> int:
    chosen, rest = -1, 0.0
    for k in range(len(weights)):
        rest += weights[k]
    rest *= uniform
    for k in range(len(weights)):
        if weights[k] > 0.0:
            chosen, rest = k, rest - weights[k]
            if rest < 0.0:
                break
    return chosen


@helper
def draw_pair(board: Board, sheet: Sheet, chance: Chance, event: int) -> tuple[int, int]:
    """From the rates that `log_total` last saw. The sender is -1 if no pair has any."""
    i = _pick(chance.lines[SHARE, : board.n], chance.uniforms[event, 0])
    line, factor, first = chance.lines[WORK], chance.lines[FACTOR], max(i, 0) * board.m
    if chance.is_dense[0]:
        return i, _pick(sheet.share[first : first + board.m], chance.uniforms[event, 1])
    weights = chance.weight[0, first:]
    for j in range(len(line)):
        line[j] = weights[j] * factor[j]
    return i, _pick(line, chance.uniforms[event, 1])
