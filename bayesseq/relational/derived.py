"""What follows from the history's counts: functions of pairs, products, users' terms and each feature's scaling."""

from typing import Any

import numpy as np

from bayesseq.core.kernel import helper
from bayesseq.core.vectormath import fill
from bayesseq.relational.board import (
    BY_ROW,
    CELL,
    CLOCK,
    HEAD,
    KIND,
    MEMORY,
    OTHER,
    RECEIVER,
    RECENCY,
    SCALE,
    SCALING,
    SENDER,
    SHIFT,
    SOURCE,
    VARIANT,
    Board,
    Log,
    add_moments,
    has_changed,
    put,
    raw_line,
    standardising,
    value_at,
)
from bayesseq.relational.history import (
    BOTH,
    CUSTOM,
    HALF_LIFE,
    PAIR,
    PRODUCT,
    RELEVENT_PROP,
    STD,
    STD_OF_SENDERS,
    UNSCALED,
    Past,
    degree_of,
)


@helper
def _of_pair(variant: int, x: float, y: float) -> float:
    return ((x == y) * 1.0, abs(x - y), x - y, (x + y) / 2, min(x, y), max(x, y), x * y, x + y)[variant]


@helper
def _derive(board: Board, log: Log, f: int) -> None:
    """Recompute a function of other features wherever they have just changed."""
    features, n, m = board.features, board.n, board.m
    source, other, is_pair = features[f, SOURCE], features[f, OTHER], features[f, KIND] == PAIR
    own = CELL if features[f, CELL] else SENDER if features[f, SENDER] else RECEIVER if features[f, RECEIVER] else HEAD
    for c in range(log.cursor[1], min(log.cursor[0], len(log.new_values))):
        changed, part, place = log.changes[c, 0] >> 2, log.changes[c, 0] & 3, np.int64(log.changes[c, 1])
        for turn in range(0 if changed != source and changed != other else 1 + is_pair):
            at = RECEIVER if turn else part
            row = place // m if at == CELL else place if at == SENDER else -1
            column = place % m if at == CELL else place if at == RECEIVER else -1
            for i in range(max(row, 0), row + 1 if row >= 0 else n if own & SENDER else 1):
                for j in range(max(column, 0), column + 1 if column >= 0 else m if own & RECEIVER else 1):
                    if is_pair:
                        actors = board.value[board.starts[source, SENDER] :]
                        value = _of_pair(features[f, VARIANT], actors[i], actors[j]) if j < n else 0.0
                    else:
                        value = value_at(board, source, i, j) * (value_at(board, other, i, j) if other >= 0 else 1.0)
                    put(board, log, f, own, i * m + j if own == CELL else i + j, value)


@helper
def _standardise(board: Board, past: Past, f: int) -> tuple[float, float]:
    """Over the pairs at risk, or over the senders who have any."""
    sums, features = past.line[:4], board.features
    fill(sums, 0.0)
    if features[f, RECEIVER] or features[f, CELL]:
        for i in range(board.n):
            raw_line(board, f, i, past.line[4:])
            add_moments(board, f, i, past.line[4:], sums)
    else:
        line = past.line[4 : 4 + board.n]
        raw_line(board, f, -1, line)
        for i in range(board.n):
            weight = min(past.open[i], 1.0) if features[f, SCALING] == STD_OF_SENDERS else past.open[i]
            sums[3] = sums[3] if sums[0] else line[i]
            for power in range(3):
                sums[power] += weight * (line[i] - sums[3]) ** power
    return standardising(sums[0], sums[1], sums[2], sums[3])


@helper
def follow(board: Board, log: Log, past: Past, now: float, previous: float, origin: float, custom: Any) -> None:
    """Update derived features and heads. Recencies are read at `now`. `previous` is the last event's time, or NaN."""
    features, n = board.features, board.n
    for f in range(1, len(features)):
        kind, scaling, memory = features[f, KIND], features[f, SCALING], features[f, MEMORY]
        scale, shift = 1.0, 0.0
        if memory >= 0 and previous == previous:
            scale = 2.0 ** ((past.origins[memory] - previous) / past.memories[memory, HALF_LIFE])
        if kind in (PAIR, PRODUCT):
            _derive(board, log, f)
        elif kind == CUSTOM:
            custom(f, scale)
            for cell in range(n * n):
                put(board, log, f, CELL, cell // n * board.m + cell % n, past.custom[cell])
        if features[f, RECENCY]:
            put(board, log, f, HEAD, CLOCK, now - origin + 2)
        if scaling < 0 or features[f, BY_ROW]:
            continue
        if scaling >= STD:
            if not (has_changed(log, f) or has_changed(log, 0)):
                continue
            scale, shift = _standardise(board, past, f)
        elif scaling != UNSCALED:
            total = degree_of(past, memory, BOTH if kind == PAIR else features[f, VARIANT], n)
            scale = 1 / total if total > 0.0 else 0.0
            if total == 0.0 and (previous != previous or scaling == RELEVENT_PROP):
                even = 1 / max(n - (scaling == RELEVENT_PROP), 1)
                sides = features[f, SENDER] + features[f, RECEIVER]
                shift = _of_pair(features[f, VARIANT], even, even) if kind == PAIR else even * sides
        put(board, log, f, HEAD, SCALE, scale)
        put(board, log, f, HEAD, SHIFT, shift)
    log.cursor[1] = log.cursor[0]
