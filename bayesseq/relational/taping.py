"""Compiling each session's ledger into a tape. No term drifts, so the inner actors are the senders."""

from typing import Any

import numpy as np

from bayesseq.core.kernel import inlined, kernel
from bayesseq.relational.board import SENDER, STEADY, TRANSIENT, raw_at
from bayesseq.relational.index import (
    ANY,
    CELLS,
    READS,
    SIDES,
    EventIndex,
    Ledger,
    Tape,
    advance,
    board_for,
    exposure_at,
    including,
    ledger_of,
    piece,
)
from bayesseq.relational.ledgers import key_of, mixed

# Beyond these, a pass over the ledger is about as quick, and a tape would take long to write.
MOST_ACTORS, MOST_CELLS = 100, 30_000_000
MOST_SPREAD = 4_000_000  # cell changes that changes of actors may spread into
MOST_ENTRIES = 30_000_000


def with_tapes(index: EventIndex) -> EventIndex:
    """If the actors are few, and the terms change sparsely."""
    sizes = index.sessions[:-1, 0]
    if not len(index.ledger_bounds) or (index.terms[:, 0] != STEADY).any() or sizes.max() > MOST_ACTORS:
        return index
    ledgers = [piece(index, Ledger, s) for s in range(len(sizes))]
    later_sides = [len(each.sides) - int(each.marks[1, SIDES]) for each in ledgers]
    if sizes @ later_sides > MOST_SPREAD or len(index.ledger_cells) + sizes @ sizes > MOST_CELLS:
        return index
    tapes, room = [], MOST_ENTRIES
    lasting = np.flatnonzero(index.features[index.terms[:, 1], TRANSIENT] == 0)
    for s, ledger in enumerate(ledgers):
        written = _written(index, s, lasting, room)
        if (room := room - len(written[2])) < 0:
            return index
        tapes.append(_sorted(ledger, 2 * sizes[s] + 2, *written))
    return including(index, tapes)


def _sorted(
    ledger: Ledger,
    n_lines: int,
    n_patterns: int,
    entries: np.ndarray,
    values: np.ndarray,
    steps: np.ndarray,
    reads: np.ndarray,
    states: np.ndarray,
    chosen: np.ndarray,
    exposure: np.ndarray,
) -> Tape:
    """The tables were written in order of time, with the k-th running sum as -1 - k."""

    def grouped(table: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
        groups = table[:, 0].astype(np.min_scalar_type(n_groups))  # which sorts by counting
        return np.argsort(groups, kind="stable"), np.append(0, np.bincount(groups, minlength=n_groups).cumsum())

    n_terms = ledger.rows.shape[1]
    by_term, term_starts = grouped(entries, n_terms)
    by_line, line_starts = grouped(steps, n_lines)
    by_lift, lift_starts = grouped(reads, len(ledger.lifts))
    position = np.arange(n_patterns + len(steps))
    position[-1 - by_line] = n_patterns + np.arange(len(steps))
    reads[:, 1] = position[reads[:, 1]]
    observed = np.bincount(ledger.chosen, minlength=len(ledger.rows)) @ ledger.rows
    observed += np.bincount(entries[:, 0], values * np.bincount(chosen, minlength=n_patterns)[entries[:, 1]], n_terms)
    lines = n_patterns + line_starts, position[steps[by_line, 1:]]
    terms = term_starts, entries[by_term, 1], values[by_term]
    return Tape(*terms, *lines, lift_starts, reads[by_lift, 1:], states, chosen, exposure, observed)


@inlined
def _marked(dirty: np.ndarray, is_dirty: np.ndarray, count: int, cell: Any) -> int:
    if is_dirty[cell]:
        return count
    dirty[count], is_dirty[cell] = cell, True
    return count + 1


@kernel
def _numbered(known: Any, key: int, otherwise: int) -> int:
    if key not in known:
        known[key] = otherwise
    return known[key]


@kernel
def _sum_of(line: int, now: np.ndarray, written: np.ndarray, known: Any, steps: Any, spare: np.ndarray) -> int:
    """A line's sum: one with the same parts if there is any, or else its last written one, brought up to date."""
    key = 0
    for part in now:
        key += mixed(0, part) * (part != 0)
    if key not in known:
        n_new = n_old = 0
        for k in range(len(now)):
            if now[k] != written[k]:
                spare[0, n_new], spare[1, n_old], written[k] = now[k], written[k], now[k]
                n_new, n_old = n_new + (spare[0, n_new] != 0), n_old + (spare[1, n_old] != 0)
        for a in range(n_new - 1, -1, -1):  # a part that only moved along the line cancels
            for b in range(n_old):
                if spare[0, a] == spare[1, b]:
                    n_new, n_old = n_new - 1, n_old - 1
                    spare[0, a], spare[1, b] = spare[0, n_new], spare[1, n_old]
                    break
        for k in range(max(n_new, n_old)):
            for each in (line, spare[0, k] * (k < n_new), spare[1, k] * (k < n_old)):
                steps.append(each)
        known[key] = -(len(steps) // 3)
    return known[key]


@kernel
def _written(index: EventIndex, s: int, lasting: np.ndarray, room: int) -> tuple[Any, ...]:
    """The arguments of `_sorted`. They are of no use if the patterns' entries outgrow the `room`."""
    board, ledger, first = board_for(index, s), ledger_of(index, s), index.sessions[s, 1]
    n, m, marks, x = board.n, board.m, ledger.marks, np.zeros(len(lasting))
    stale, whole, first_event = np.zeros(len(index.features), np.bool_), 2 * n + 1, index.moments[first, 1]
    entries, steps, values, exposure = [0][:0], [0][:0], [0.0][:0], [0.0][:0]
    reads: list[Any] = [0][:0]
    patterns, known_sums, known_states = {-1: 0}, {0: 0}, {-1: 0}
    now, written = np.zeros((whole + 1, m), np.int64), np.zeros((whole + 1, m), np.int64)  # each line's parts
    sums, outdated, spare = np.zeros(whole + 1, np.int64), np.zeros(whole + 1, np.bool_), np.zeros((2, m), np.int64)
    dirty, is_dirty, n_dirty = np.arange(n * m), np.ones(n * m, np.bool_), n * m
    states, chosen = np.zeros(len(marks) - 2, np.int64), np.zeros(len(ledger.chosen), np.int64)
    seen = np.zeros(n * m + whole + 1, np.int64)

    for k in range(len(marks) - 2):
        events = advance(index, first + k, board, stale)
        for code in ledger.cells[marks[k, CELLS] : marks[k + 1, CELLS], 0]:
            n_dirty = _marked(dirty, is_dirty, n_dirty, (code >> 16) * m + (code & 0xFFFF))
        for c in ledger.sides[marks[k, SIDES] : marks[k + 1, SIDES]]:
            part, actor = index.changes[c, 0] & 3, np.int64(index.changes[c, 1])
            for other in range(m if part == SENDER else n):
                n_dirty = _marked(dirty, is_dirty, n_dirty, actor * m + other if part == SENDER else other * m + actor)
        if index.moments[first + k, 2] < 0 or len(values) > room:
            continue
        for cell in dirty[:n_dirty]:
            i, j, is_dirty[cell], pattern = cell // m, cell % m, False, 0
            if not raw_at(board, 0, i, j):
                for place, t in enumerate(lasting):
                    x[place] = raw_at(board, index.terms[t, 1], i, j)
                size = len(patterns)
                pattern = _numbered(patterns, key_of(x), size)
                for place in range(len(x) if pattern == size else 0):
                    if x[place]:
                        entries.extend((lasting[place], pattern))
                        values.append(x[place])
            if pattern != now[i, j]:
                now[i, j] = now[n + j, i] = pattern
                outdated[i] = outdated[n + j] = outdated[whole] = True
        for line in range(0 if len(exposure) else n + m):  # lines that begin alike then share the long first sum
            sums[line] = _sum_of(line, now[line], written[line], known_sums, steps, spare)
            if sums[line] and steps[3 * (-1 - sums[line])] != line:
                steps.extend((line, sums[line], 0))
                for place in range(m):
                    written[line, place] = now[line, place]
        for i in range(n if outdated[whole] else 0):
            if outdated[i]:
                sums[i], outdated[i] = _sum_of(i, now[i], written[i], known_sums, steps, spare), False
                now[whole, i] = sums[i]
        n_dirty, key, own = 0, 0, ledger.reads[marks[k, READS] : marks[k + 1, READS]]
        for r in range(len(own)):
            i, j = np.int64(own[r, 0]), np.int64(own[r, 1])
            line = int(i if i != ANY else n + j if j != ANY else whole)
            if outdated[line]:
                sums[line], outdated[line] = _sum_of(line, now[line], written[line], known_sums, steps, spare), False
            seen[r] = now[i, j] if i != ANY and j != ANY else sums[line]
            key += mixed(mixed(0, own[r, 2]), seen[r])
        states[k] = state = _numbered(known_states, key, len(exposure))
        if state == len(exposure):
            exposure.append(0.0)
            for r in range(len(own)):
                reads.extend((np.int64(own[r, 2]), seen[r], state))
        exposure[state] += exposure_at(index, first + k)
        for e in range(events.start, events.stop):
            chosen[e - first_event] = now[index.events[e, 0], index.events[e, 1]]
    tables = np.array(entries).reshape(-1, 2), np.array(values), np.array(steps).reshape(-1, 3)
    return (
        len(patterns),
        tables[0],
        tables[1],
        tables[2],
        np.array(reads).reshape(-1, 3),
        states,
        chosen,
        np.array(exposure),
    )
