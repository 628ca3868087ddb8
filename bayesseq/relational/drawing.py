"""Drawing the next event from the board. Where rates factor as in `factored.py`, it takes no exp for each pair."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.vectormath import exp
from bayesseq.relational.board import CELL, HEAD, RECEIVER, SENDER, STEADY, Board, add_times, dot, fill, helper
from bayesseq.relational.dense import Sheet, normalise, rates, refresh
from bayesseq.relational.factored import LEAST_TOTAL, MOST_LOGIT, side_logits
from bayesseq.relational.history import Log


class Chance(NamedTuple):
    """What a simulation needs. It has no uniforms otherwise."""

    theta: np.ndarray
    nested: bool
    streamed: bool
    uniforms: np.ndarray  # two for each event
    gammas: np.ndarray  # by step: its wait, times the total rate
    tick: float
    weight: np.ndarray  # by cell, from 1
    lines: np.ndarray  # for work; at SENDER each sender's share of the rate, and at RECEIVER each receiver's factor
    x: np.ndarray
    is_dense: np.ndarray  # whether the sheet's shares stand in for the weights


@helper
def _factored(board: Board, log: Log, terms: np.ndarray, chance: Chance) -> float:
    """The log of the total rate, or NaN if it is out of range."""
    starts, value, theta, lines, m = board.starts, board.value, chance.theta, chance.lines, board.m
    for c in range(log.cursor[0]):
        if log.changes[c, 0] & 3 == CELL:
            cell, level = log.changes[c, 1], 0.0
            for t in range(len(terms)):
                if terms[t, 0] == STEADY and starts[terms[t, 1], CELL]:
                    level += theta[t] * value[starts[terms[t, 1], CELL] + cell]
            chance.weight[cell] = 0.0 if value[starts[0, CELL] + cell] else exp(level) if level < MOST_LOGIT else np.nan
    log_scale = 0.0
    for part in range(HEAD, CELL):
        steady = lines[HEAD, : (1, board.n, m)[part]]
        fill(steady, 0.0)
        for t in range(len(terms)):
            if terms[t, 0] == STEADY:
                add_times(steady, theta[t], value[starts[terms[t, 1], part] :])
        if part != HEAD:
            side_logits(board, terms, theta, part, steady, chance.x, steady)
        log_scale += normalise(steady, lines[max(part, SENDER)])
    total = 0.0
    for i in range(board.n):
        lines[SENDER, i] *= dot(lines[RECEIVER], chance.weight[i * m :])
        total += lines[SENDER, i]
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
        fill(chance.lines[RECEIVER], 1.0)
        for i in range(board.n):
            chance.lines[SENDER, i] = dot(chance.lines[RECEIVER], sheet.share[i * board.m :])
    return result


@helper
def _pick(weights: np.ndarray, uniform: float) -> int:
    chosen, rest = -1, 0.0
    for weight in weights:
        rest += uniform * weight
    for k in range(len(weights)):
        if weights[k] > 0.0:
            chosen, rest = k, rest - weights[k]
            if rest < 0.0:
                break
    return chosen


@helper
def draw_pair(board: Board, sheet: Sheet, chance: Chance, event: int) -> tuple[int, int]:
    """From the rates that `log_total` last saw. The sender is -1 if no pair has any."""
    i, line = _pick(chance.lines[SENDER, : board.n], chance.uniforms[event, 0]), chance.lines[HEAD]
    weights = (sheet.share if chance.is_dense[0] else chance.weight)[max(i, 0) * board.m :]
    for j in range(board.m):
        line[j] = weights[j] * chance.lines[RECEIVER, j]
    return i, _pick(line, chance.uniforms[event, 1])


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
    work = np.ones(n * m), np.zeros((3, m)), np.zeros((len(theta) + 1, m + 4)), np.zeros(1, bool)
    return Chance(theta, nested, streamed, uniforms, gammas, tick, *work)
