"""The board: every feature's current value for every pair.

A feature is the sum of up to four *parts*: a constant, one by sender, one by receiver and one by cell. A participation
shift or a degree thus changes a few numbers an event, not a row of the matrix. What would change everywhere (decay,
a share of a growing total, standardising, the time since an event) is a map of that sum, with constants in the *head*.
A *term* is a product of features. Feature 0 is not zero for the pairs that are out of the risk set.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, inlined, kernel

HEAD, SENDER, RECEIVER, CELL = range(4)  # the parts. A feature's first columns say which it has
MAPPED, RECENCY, NO_GROUP, BY_ROW, TRANSIENT, TERM, KIND, VARIANT, SCALING, MEMORY, SOURCE, OTHER = range(4, 16)
SCALE, SHIFT, CLOCK, HEAD_SIZE = 1, 2, 3, 4  # the head begins with the constant
STEADY, ON_SENDER, ON_RECEIVER, ON_PAIR = range(4)  # a term's side, in its first column; its features follow


class Board(NamedTuple):
    features: np.ndarray
    starts: np.ndarray  # features by parts. An absent part starts at 0, where a row of zeros lies
    value: np.ndarray
    n: int  # senders
    m: int  # receivers: one more, if the group is among them


@kernel
def new_board(features: np.ndarray, n: int, m: int) -> Board:
    starts, size = np.zeros((len(features), 4), np.int64), m
    for f in range(len(features)):
        for part, length in enumerate((HEAD_SIZE, n, m, n * m)):
            if features[f, part]:
                starts[f, part] = size
                size += length
    return Board(features, starts, np.zeros(size), n, m)


class Log(NamedTuple):
    changes: np.ndarray
    new_values: np.ndarray
    cursor: np.ndarray  # the number of changes, which may pass the room for them; and how many were followed


@inlined
def put(board: Board, log: Log, f: int, part: int, place: int, value: float) -> None:
    slot = board.starts[f, part] + place
    if board.value[slot] != value:
        board.value[slot], c = value, log.cursor[0]
        if c < len(log.new_values):
            log.changes[c, 0], log.changes[c, 1], log.new_values[c] = 4 * f + part, place, value
        log.cursor[0] = c + 1


@helper
def has_changed(log: Log, f: int) -> bool:
    found = False
    for c in range(log.cursor[1], min(log.cursor[0], len(log.new_values))):
        found |= log.changes[c, 0] >> 2 == f
    return found


@helper
def replay(board: Board, changes: np.ndarray, new_values: np.ndarray, first: int, last: int, stale: np.ndarray) -> None:
    """Apply these changes, and mark their features."""
    for c in range(first, last):
        f, part = changes[c, 0] >> 2, changes[c, 0] & 3
        board.value[board.starts[f, part] + changes[c, 1]] = new_values[c]
        stale[f] = True


@inlined
def raw_at(board: Board, f: int, i: int, j: int) -> float:
    starts, value = board.starts, board.value
    cell = value[starts[f, CELL] + i * board.m + j] if starts[f, CELL] else 0.0
    return value[starts[f, HEAD]] + value[starts[f, SENDER] + i] + value[starts[f, RECEIVER] + j] + cell


@inlined
def value_at(board: Board, f: int, i: int, j: int) -> float:
    """For a feature that is neither a recency nor standardised by row."""
    if j == board.n and board.features[f, NO_GROUP]:
        return 0.0
    head, raw = board.starts[f, HEAD], raw_at(board, f, i, j)
    return raw * board.value[head + SCALE] + board.value[head + SHIFT] if board.features[f, MAPPED] else raw


@helper
def raw_line(board: Board, f: int, i: int, out: np.ndarray) -> None:
    """Sender i's row before scaling or, if i is -1, the column of a feature of senders alone."""
    starts, value = board.starts, board.value
    base = value[starts[f, HEAD]] + (value[starts[f, SENDER] + i] if i >= 0 else 0.0)
    along = value[starts[f, RECEIVER if i >= 0 else SENDER] :]
    cells = value[starts[f, CELL] + i * board.m if starts[f, CELL] and i >= 0 else 0 :]
    for k in range(len(out)):
        out[k] = base + along[k] + cells[k]
    if board.features[f, RECENCY]:  # the raw value is 1 more than the last time, and the clock 2 more than now
        clock = value[starts[f, HEAD] + CLOCK]
        for k in range(len(out)):
            out[k] = 1.0 / (clock - out[k]) if out[k] > 0.0 else 0.0


@helper
def standardising(count: float, total: float, squares: float, origin: float) -> tuple[float, float]:
    """The scale and shift that standardise values with these sums about `origin`. Zero if they have no spread."""
    variance = (squares - total * total / count) / (count - 1) if count > 1 else 0.0
    if not variance > 1e-24 * origin * origin:
        return 0.0, 0.0
    return 1 / np.sqrt(variance), -(origin + total / count) / np.sqrt(variance)


@helper
def add_moments(board: Board, f: int, i: int, line: np.ndarray, sums: np.ndarray) -> None:
    """Add a row's candidates to `sums`: the four arguments of `standardising`."""
    for j in range(board.n if board.features[f, NO_GROUP] else board.m):
        if raw_at(board, 0, i, j) == 0.0:
            sums[3] = sums[3] if sums[0] else line[j]
            sums[0] += 1.0
            sums[1] += line[j] - sums[3]
            sums[2] += (line[j] - sums[3]) ** 2


@helper
def term_line(board: Board, term: np.ndarray, i: int, out: np.ndarray, scratch: np.ndarray) -> None:
    """A term's values along a line, as in `raw_line`. `scratch` has 4 more places than there are receivers."""
    for place in range(1, len(term)):
        f = term[place]
        if f < 0:
            break
        line, sums = out if place == 1 else scratch[4 : 4 + len(out)], scratch[:4]
        raw_line(board, f, i, line)
        if board.features[f, MAPPED]:
            scale, shift = board.value[board.starts[f, HEAD] + SCALE], board.value[board.starts[f, HEAD] + SHIFT]
            if board.features[f, BY_ROW]:
                sums[0] = sums[1] = sums[2] = sums[3] = 0.0
                add_moments(board, f, i, line, sums)
                scale, shift = standardising(sums[0], sums[1], sums[2], sums[3])
            for k in range(len(line)):
                line[k] = line[k] * scale + shift
            if i >= 0 and board.m > board.n and board.features[f, NO_GROUP]:
                line[board.n] = 0.0
        for k in range(len(line) if place > 1 else 0):
            out[k] *= line[k]


@helper
def count_open(board: Board, counts: np.ndarray) -> float:
    """Fill in how many receivers each sender has at risk, and return the total."""
    total = 0.0
    for i in range(board.n):
        count = 0
        for j in range(board.m):
            count += raw_at(board, 0, i, j) == 0.0
        counts[i] = count
        total += count
    return total
