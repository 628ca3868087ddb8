"""Drawing the next event from the board.

Where a rate is a sender's factor times a receiver's times a cell's weight, each sender's sum over receivers is kept up
to date, and a draw costs by the actors. Otherwise, or out of range, it costs by the pairs.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, inlined
from bayesseq.core.vectormath import dot, exp, fill
from bayesseq.relational.board import CELL, HEAD, RECEIVER, SENDER, STEADY, TERM, Board, Log
from bayesseq.relational.sheet import Sheet, normalise, rates, refresh, side_logits

MOST_LOGIT, LEAST_TOTAL, LEAST_SHARE_OF_PEAK = 150.0, 1e-100, 1e-6
# The rows of `Chance.lines`. The first three hold each part's steady logits.
WORK, SHARE, FACTOR, SUM, PEAK = range(3, 8)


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
    work = np.ones((2, n * m)), np.zeros((PEAK + 1, m)), np.zeros((len(theta) + 1, m + 4)), np.zeros(1, bool)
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
        i, j, new = place // board.m, place % board.m, 0.0 if value[starts[0, CELL] + place] else _weight(level)
        lines[SUM, i] += (new - weight[0, place]) * lines[FACTOR, j]
        lines[PEAK, i] = max(lines[PEAK, i], lines[SUM, i])
        weight[0, place] = weight[1, j * board.n + i] = new


@helper
def _factored(board: Board, log: Log, terms: np.ndarray, chance: Chance) -> float:
    """The log of the total rate, or NaN if it is out of range."""
    n, m, lines = board.n, board.m, chance.lines
    work, factor, share, sums, peak = lines[WORK], lines[FACTOR], lines[SHARE, :n], lines[SUM, :n], lines[PEAK, :n]
    _follow_steady_terms(board, log, terms, chance)
    side_logits(board, terms, chance.theta, RECEIVER, lines[RECEIVER], chance.x, work)
    for j in range(m):
        work[j] = _weight(work[j])
    for j in range(m):
        if work[j] != factor[j]:
            step, factor[j], column = work[j] - factor[j], work[j], chance.weight[1, j * n :]
            for i in range(len(sums)):
                sums[i] += step * column[i]
                peak[i] = sums[i] if sums[i] > peak[i] else peak[i]
    side_logits(board, terms, chance.theta, SENDER, lines[SENDER], chance.x, work[:n])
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
    result = np.nan if chance.streamed else _factored(board, log, sheet.terms, chance)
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
