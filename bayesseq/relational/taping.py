"""Compiling the log of changes into the tape that `tape.py` runs."""

from typing import Any

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.relational.board import (
    CELL,
    HEAD,
    INTERVAL,
    RECEIVER,
    SENDER,
    STEADY,
    TERM,
    TRANSIENT,
    Board,
    EventIndex,
    helper,
    raw_at,
)
from bayesseq.relational.dense import advance, board_for
from bayesseq.relational.history import involved
from bayesseq.relational.shifts import SOMEONE

MOST_SPREAD = 4_000_000  # cell changes that changes of actors may spread into; past that, sweeping is cheaper
MOST_CHANGES, MOST_ENTRIES = 60_000_000, 50_000_000  # writing a longer tape would take gigabytes
WIDTHS = {"entries": 2, "changes": 4, "lifts": 4, "states": 2, "reads": 3, "waits": 2, "events": 3}
NO_TAPE = {f"tape_{name}": np.zeros((0, width), np.uint32) for name, width in WIDTHS.items()} | {
    "tape_bounds": np.zeros((0, 8), np.int64),
    "tape_values": np.zeros(0),
    "tape_weights": np.zeros(0),
}


def taped(index: EventIndex) -> EventIndex:
    """The index with a tape, if its terms change sparsely enough for one."""
    if (index.terms[:, 0] != STEADY).any() or len(index.changes) + index.sessions[:, 0] @ index.sessions[
        :, 0
    ] > MOST_CHANGES:
        return index
    features, sizes = index.features, index.sessions[:-1, 0]
    lasting = (features[:, TERM] >= 0) & (features[:, TRANSIENT] == 0)
    spreads = np.outer(lasting, [False, True, True, False]).ravel()[index.changes[:, 0]]
    first, later = (index.moments[index.sessions[:-1, 1] + step, 0] for step in (0, 1))
    running = np.append(0, np.cumsum(spreads))
    if (running[np.append(first[1:], len(spreads))] - running[later]) @ sizes > MOST_SPREAD:
        return index
    pieces, room = [], MOST_ENTRIES
    for s in range(len(sizes)):
        pieces.append(_session_tape(index, s, room))
        if (room := room - len(pieces[-1][2])) < 0:
            return index
    counts = np.array([[n_patterns, *map(len, tables)] for n_patterns, tables, _, _ in pieces]) // [1, *WIDTHS.values()]
    tape = {
        f"tape_{name}": np.concatenate([each[1][k] for each in pieces]).reshape(-1, width)
        for k, (name, width) in enumerate(WIDTHS.items())
    }
    return index._replace(
        tape_bounds=np.vstack([np.zeros(8, np.int64), counts.cumsum(axis=0)]),
        tape_values=np.concatenate([each[2] for each in pieces]),
        tape_weights=np.concatenate([each[3] for each in pieces]),
        **tape,
    )


@helper
def _mixed(key: int, word: int) -> int:
    """SplitMix64's finaliser. Patterns and states are told apart by these 64 bits."""
    x = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(word) + np.uint64(1)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(x ^ (x >> np.uint64(31))))


@helper
def _row(board: Board, terms: np.ndarray, i: int, j: int, transient: bool, x: np.ndarray) -> int:
    """A cell's lasting or transient statistics, and their key. For the latter, either actor may be `SOMEONE`."""
    key, starts, value = 0, board.starts, board.value
    for t in range(len(terms)):
        f = terms[t, 1]
        if (board.features[f, TRANSIENT] != 0) != transient:
            x[t] = 0.0
        elif i == SOMEONE or j == SOMEONE:
            x[t] = value[starts[f, HEAD]] + (value[starts[f, SENDER] + i] if i != SOMEONE else 0.0)
            x[t] += value[starts[f, RECEIVER] + j] if j != SOMEONE else 0.0
        else:
            x[t] = raw_at(board, f, i, j)
        if x[t]:
            key = _mixed(_mixed(key, t), np.float64(x[t]).view(np.int64))
    return key


@kernel
def _pattern(key: int, x: np.ndarray, known: Any, entries: Any, values: Any) -> int:
    """The number of a row of statistics. A new one is written down."""
    if key not in known:
        number = known[key] = len(known)
        for t in range(len(x)):
            if x[t]:
                entries.extend((number, t))
                values.append(x[t])
    return known[key]


@kernel
def _lift(a: int, b: int, c: int, d: int, known: Any, lifts: Any) -> int:
    key = _mixed(_mixed(_mixed(_mixed(0, a), b), c), d)
    if key not in known:
        known[key] = len(lifts) // 4
        lifts.extend((a, b, c, d))
    return known[key]


@kernel
def _positions(items: Any, n_patterns: int) -> np.ndarray:
    """While the tape is written, running sums are negative. They belong after the patterns' weights."""
    result = np.empty(len(items), np.uint32)
    for k in range(len(items)):
        result[k] = items[k] if items[k] >= 0 else n_patterns - 1 - items[k]
    return result


@kernel
def _floats(items: Any) -> np.ndarray:
    result = np.empty(len(items))
    for k in range(len(items)):
        result[k] = items[k]
    return result


@kernel
def _session_tape(index: EventIndex, s: int, room: int) -> tuple[int, tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
    """The number of patterns, and the tables. They are of no use if the patterns' entries outgrow the `room`."""
    board, terms, nothing = board_for(index, s), index.terms, np.int64(0)
    n, m, x, stale = board.n, board.m, np.zeros(len(terms)), np.zeros(len(index.features), np.bool_)
    entries, changes, lifts, states = [0][:0], [0][:0], [0][:0], [0][:0]
    reads, waits, chosen, values, weights = [0][:0], [0][:0], [0][:0], [0.0][:0], [0.0][:0]
    patterns, known_lifts, known_states = {-1: 0}, {-1: 0}, {-1: 0}
    pattern, row_sum, column_sum = np.zeros(n * m, np.int64), np.zeros(n, np.int64), np.zeros(m, np.int64)
    dirty, is_dirty, n_dirty = np.arange(n * m), np.ones(n * m, np.bool_), n * m
    actors, columns = np.zeros(n + 2, np.int64), np.zeros(n + 2, np.int64)
    total, lasting_key, transient_key, before = 0, 0, 0, index.events[:0]

    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        events, unit = index.events[advance(index, moment, board, stale)], index.moments[moment, 2]
        for c in range(index.moments[moment, 0], index.moments[moment + 1, 0]):
            f, part, place = index.changes[c, 0] >> 2, index.changes[c, 0] & 3, np.int64(index.changes[c, 1])
            if f == 0 or (index.features[f, TERM] >= 0 and not index.features[f, TRANSIENT]):
                first, stride = (place * m, 1) if part == SENDER else (place, m)
                for cell in range(first, first + stride * (1 if part == CELL else m if part == SENDER else n), stride):
                    if not is_dirty[cell]:
                        dirty[n_dirty], is_dirty[cell] = cell, True
                        n_dirty += 1
        if unit >= 0 and len(values) <= room:
            for cell in dirty[:n_dirty]:
                if len(values) > room:
                    break
                i, j, is_dirty[cell] = cell // m, cell % m, False
                new, old = 0, pattern[cell]
                if not raw_at(board, 0, i, j):
                    new = _pattern(_row(board, terms, i, j, False, x), x, patterns, entries, values)
                if new != old:
                    total = -1 - 3 * (len(changes) // 4)
                    changes.extend((new, old, row_sum[i], column_sum[j]))
                    pattern[cell], row_sum[i], column_sum[j] = new, total - 1, total - 2
                    lasting_key ^= _mixed(_mixed(0, cell), old) ^ _mixed(_mixed(0, cell), new)
            n_dirty, count = 0, involved(before, n, actors)
            transient_key = _row(board, terms, SOMEONE, SOMEONE, True, x)
            base = _pattern(transient_key, x, patterns, entries, values)
            for e in range(len(before)):
                transient_key = _mixed(_mixed(transient_key, before[e, 0]), before[e, 1])
            key = _mixed(lasting_key, transient_key)
            if key not in known_states:
                state = known_states[key] = len(states) // 2
                states.extend((total, _lift(base, nothing, nothing, nothing, known_lifts, lifts)))
                for k in range(count + m - n):
                    columns[k] = own = _pattern(
                        _row(board, terms, SOMEONE, actors[k], True, x), x, patterns, entries, values
                    )
                    if own != base:
                        lift = _lift(own, base, nothing, nothing, known_lifts, lifts)
                        reads.extend((column_sum[actors[k]], lift, state))
                for i in actors[:count]:
                    row = _pattern(_row(board, terms, i, SOMEONE, True, x), x, patterns, entries, values)
                    if row != base:
                        reads.extend((row_sum[i], _lift(row, base, nothing, nothing, known_lifts, lifts), state))
                    for k in range(count + m - n):
                        weight = pattern[i * m + actors[k]]
                        if weight != 0:
                            own = _pattern(_row(board, terms, i, actors[k], True, x), x, patterns, entries, values)
                            if not ((own == row and columns[k] == base) or (own == columns[k] and row == base)):
                                reads.extend((weight, _lift(own, row, columns[k], base, known_lifts, lifts), state))
            waits.extend((unit, known_states[key]))
            weights.append(index.waits[moment] if index.settings[INTERVAL] else float(len(events)))
            for e in range(len(events)):
                own = _pattern(_row(board, terms, events[e, 0], events[e, 1], True, x), x, patterns, entries, values)
                chosen.extend((unit, pattern[events[e, 0] * m + events[e, 1]], own))
        if len(events):
            before = events
    size = len(patterns)
    tables = (
        _positions(entries, size),
        _positions(changes, size),
        _positions(lifts, size),
        _positions(states, size),
        _positions(reads, size),
        _positions(waits, size),
        _positions(chosen, size),
    )
    return size, tables, _floats(values), _floats(weights)
