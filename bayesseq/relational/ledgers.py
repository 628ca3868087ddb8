"""Compiling the log of changes into each session's ledger."""

from typing import Any

import numpy as np

from bayesseq.core.kernel import helper, inlined, kernel
from bayesseq.errors import require_memory
from bayesseq.relational.board import CELL, HEAD, RECEIVER, SENDER, STEADY, TERM, TRANSIENT, Board, raw_at
from bayesseq.relational.history import involved
from bayesseq.relational.index import (
    ANY,
    CELLS,
    FLIPPED,
    READS,
    SIDES,
    STREAMED,
    EventIndex,
    Ledger,
    board_for,
    including,
)
from bayesseq.relational.shifts import SOMEONE

RECENT_ATOMS = 2**14  # an atom that has dropped out of so many is written again


def with_ledgers(index: EventIndex) -> EventIndex:
    """Unless a term of the pair changes everywhere."""
    if index.settings[STREAMED]:
        return index
    require_memory(12 * len(index.changes), "The ledger of the changes in the terms", "Use fewer terms or sessions.")
    features, terms = index.features, index.terms
    lasting = (features[:, TERM] >= 0) & (features[:, TRANSIENT] == 0)
    lasting[0] = True
    followed = lasting | np.isin(np.arange(len(features)), terms[terms[:, 0] != STEADY, 1:])
    transient = np.flatnonzero((terms[:, 0] == STEADY) & ~lasting[terms[:, 1]])
    roles = lasting, followed, transient, terms[transient, 1]
    return including(index, [_session_ledger(index, s, *roles) for s in range(len(index.sessions) - 1)])


@inlined
def mixed(key: int, word: int) -> int:
    """SplitMix64's finaliser. Rows, patterns and sums are told apart by these 64 bits."""
    x = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(word) + np.uint64(1)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(x ^ (x >> np.uint64(31))))


@inlined
def key_of(x: np.ndarray) -> int:
    key = 0
    for t in range(len(x)):
        if x[t]:
            key ^= mixed(mixed(0, t), np.float64(x[t]).view(np.int64))
    return key


@kernel
def _row(board: Board, i: int, j: int, rows: tuple[Any, ...]) -> int:
    """The number of a cell's row of transient terms, which is written down if new. Either actor may be `SOMEONE`."""
    (features, x, known, written), starts, value = rows, board.starts, board.value
    for t in range(len(x)):
        f = features[t]
        x[t] = value[starts[f, HEAD]] + (value[starts[f, SENDER] + i] if i != SOMEONE else 0.0)
        x[t] += value[starts[f, RECEIVER] + j] if j != SOMEONE else 0.0
        x[t] += value[starts[f, CELL] + i * board.m + j] if min(i, j) != SOMEONE and starts[f, CELL] else 0.0
    key = key_of(x)
    if key not in known:
        known[key] = len(known)
        for each in x:
            written.append(each)
    return known[key]


@kernel
def _read(i: int, j: int, lift: tuple[int, int, int, int], reads: tuple[Any, ...]) -> None:
    flipped, known, lifts, written = reads
    key = mixed(mixed(lift[0], lift[1]), lift[2] << 32 | lift[3])
    if key not in known:
        known[key] = len(known)
        for row in lift:
            lifts.append(row)
    for each in (i if flipped else j, j if flipped else i, known[key]):
        written.append(each)


@kernel
def _write_reads(board: Board, actors: np.ndarray, count: int, rows: tuple[Any, ...], reads: tuple[Any, ...]) -> None:
    """Only the `count` actors of the previous events, and the group, differ from the rest."""
    someone, every, none = np.int64(SOMEONE), np.int64(ANY), np.int64(0)
    base, receivers = _row(board, someone, someone, rows), actors[: count + board.m - board.n]
    _read(every, every, (base, none, none, none), reads)
    columns = np.empty(len(receivers), np.int64)
    for place, j in enumerate(receivers):
        columns[place] = _row(board, someone, j, rows)
        if columns[place] != base:
            _read(every, j, (columns[place], base, none, none), reads)
    for i in actors[:count]:
        row = _row(board, i, someone, rows)
        if row != base:
            _read(i, every, (row, base, none, none), reads)
        for place, j in enumerate(receivers):
            if not raw_at(board, 0, i, j):
                cell, column = _row(board, i, j, rows), columns[place]
                if not ((cell == row and column == base) or (cell == column and row == base)):
                    _read(i, j, (cell, row, column, base), reads)


@inlined
def _write_cell(tables: tuple[np.ndarray, ...], k: Any, o: Any, term: int, step: float) -> None:
    cells, atom_term, atom_step, recent, counts = tables
    slot = mixed(term, np.float64(step).view(np.int64)) & (len(recent) - 1)
    atom = recent[slot]
    if atom < 0 or atom_term[atom] != term or atom_step[atom] != step:
        atom = recent[slot] = counts[1]
        atom_term[atom], atom_step[atom], counts[1] = term, step, atom + 1
    cells[counts[0], 0], cells[counts[0], 1] = k << 16 | o, atom
    counts[0] += 1


@helper
def _write_all(
    tables: tuple[np.ndarray, ...], board: Board, lasting: np.ndarray, n_terms: int, flipped: bool, sign: float
) -> None:
    """Every cell's values, as steps up from zero or back to it."""
    for k in range(board.n if flipped else board.m):
        for f in range(len(lasting)):
            if lasting[f] and board.starts[f, CELL]:
                for o in range(board.m if flipped else board.n):
                    value = board.value[board.starts[f, CELL] + (k * board.m + o if flipped else o * board.m + k)]
                    if value:
                        _write_cell(tables, k, o, board.features[f, TERM] if f else n_terms, sign * value)


@kernel
def _session_ledger(
    index: EventIndex, s: int, lasting: np.ndarray, followed: np.ndarray, transient: np.ndarray, features: np.ndarray
) -> Ledger:
    """`lasting` and `followed` mark features. `transient` lists terms, and `features` theirs."""
    board, flipped, n_terms = board_for(index, s), index.settings[FLIPPED] != 0, len(index.terms)
    n, m, moments = board.n, board.m, index.moments[index.sessions[s, 1] : index.sessions[s + 1, 1] + 1]
    room = 0
    for code in index.changes[moments[0, 0] : moments[-1, 0], 0]:
        room += 2 * (code & 3 == CELL and lasting[code >> 2])
    cells, counts = np.empty((room, 2), np.uint32), np.zeros(2, np.int64)
    tables = (cells, np.empty(room, np.uint32), np.empty(room), np.full(RECENT_ATOMS, -1, np.int32), counts)
    marks, chosen = np.zeros((len(moments) + 1, 3), np.uint32), np.zeros(moments[-1, 1] - moments[0, 1], np.uint32)
    sides, reads, lifts, values = [0][:0], [0][:0], [0, 0, 0, 0], [0.0] * len(transient)
    rows, reading = (features, np.zeros(len(transient)), {-1: 0}, values), (flipped, {-1: 0}, lifts, reads)
    actors, before, begun = np.zeros(n + 2, np.int64), index.events[:0], False

    for k in range(len(moments) - 1):
        for c in range(moments[k, 0], moments[k + 1, 0]):
            f, part, at = index.changes[c, 0] >> 2, index.changes[c, 0] & 3, np.int64(index.changes[c, 1])
            slot, i, j = board.starts[f, part] + at, at // m, at % m
            step, board.value[slot] = index.new_values[c] - board.value[slot], index.new_values[c]
            if part != CELL and followed[f]:
                sides.append(c)
            elif begun and lasting[f]:
                term = index.features[f, TERM] if f else n_terms
                _write_cell(tables, i if flipped else j, j if flipped else i, term, step)
        events = index.events[moments[k, 1] : moments[k + 1, 1]]
        if moments[k, 2] >= 0:
            if not begun:
                _write_all(tables, board, lasting, n_terms, flipped, 1.0)
            begun = True
            _write_reads(board, actors, involved(before, n, actors), rows, reading)
            for e in range(len(events)):
                chosen[moments[k, 1] - moments[0, 1] + e] = _row(board, events[e, 0], events[e, 1], rows)
        if len(events):
            before = events
        marks[k + 1, CELLS], marks[k + 1, SIDES], marks[k + 1, READS] = counts[0], len(sides), len(reads) // 3
    _write_all(tables, board, lasting, n_terms, flipped, -1.0)
    marks[-1, CELLS] = counts[0]
    table = np.zeros((len(rows[2]), n_terms))
    for place, value in enumerate(values):
        table[place // len(transient), transient[place % len(transient)]] = value
    return Ledger(
        marks,
        cells[: counts[0]],
        np.array(sides),
        np.array(reads).reshape(-1, 3),
        tables[1][: counts[1]],
        tables[2][: counts[1]],
        np.array(lifts).reshape(-1, 4),
        table,
        chosen,
    )
