"""The board: every feature's current value for every pair, and the index that records how it changes.

A feature is the sum of up to four *parts*: a constant, one by sender, one by receiver and one by cell. A participation
shift or a degree thus changes a few numbers an event, not a row of the matrix. What would change everywhere (decay,
a share of a growing total, standardising, the time since an event) is a map of that sum, with constants in the *head*.
A *term* is a product of features. Feature 0 is not zero for the pairs that are out of the risk set.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel

# Helpers allocate nothing and are called only from kernels, which spares them reference counts and wrappers.
helper = kernel(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, cache=False)

HEAD, SENDER, RECEIVER, CELL = range(4)  # the parts. A feature's first columns say which it has
MAPPED, RECENCY, NO_GROUP, BY_ROW, TRANSIENT, TERM, KIND, VARIANT, SCALING, MEMORY, SOURCE, OTHER = range(4, 16)
SCALE, SHIFT, CLOCK, HEAD_SIZE = 1, 2, 3, 4  # the head begins with the constant
STEADY, ON_SENDER, ON_RECEIVER, ON_PAIR = range(4)  # a term's side, in its first column; its features follow
INTERVAL, NESTED, GROUP, FLIPPED, STREAMED = range(5)  # the settings


class Board(NamedTuple):
    features: np.ndarray
    starts: np.ndarray  # features by parts. An absent part starts at 0, where a row of zeros lies
    value: np.ndarray
    n: int  # senders
    m: int  # receivers: one more, if the group is among them


class EventIndex(NamedTuple):
    """A *moment* is a stretch of time with one set of rates, closed by any events that happen together."""

    settings: np.ndarray
    features: np.ndarray
    terms: np.ndarray
    coefficient_term: np.ndarray
    multiplier: np.ndarray  # sessions by coefficients: the product of their session-level factors
    offset: np.ndarray  # sessions by terms
    sessions: np.ndarray  # the number of actors, the first moment and the first unit, with a closing row
    moments: np.ndarray  # the first change, the first event and the unit (-1 for history), with a closing row
    waits: np.ndarray  # by moment
    events: np.ndarray  # sender and receiver
    changes: np.ndarray  # 4 * feature + part, and the place in that part
    new_values: np.ndarray
    # The same, compiled by `taping`. Empty where terms change too widely.
    tape_bounds: np.ndarray
    tape_entries: np.ndarray
    tape_values: np.ndarray
    tape_changes: np.ndarray
    tape_lifts: np.ndarray
    tape_states: np.ndarray
    tape_reads: np.ndarray
    tape_waits: np.ndarray
    tape_weights: np.ndarray
    tape_events: np.ndarray


@kernel
def new_board(features: np.ndarray, n: int, m: int) -> Board:
    starts, size = np.zeros((len(features), 4), np.int64), m
    for f in range(len(features)):
        for part, length in enumerate((HEAD_SIZE, n, m, n * m)):
            if features[f, part]:
                starts[f, part] = size
                size += length
    return Board(features, starts, np.zeros(size), n, m)


@helper
def replay(board: Board, changes: np.ndarray, new_values: np.ndarray, first: int, last: int, stale: np.ndarray) -> None:
    """Apply these changes, and mark their features."""
    for c in range(first, last):
        f, part = changes[c, 0] >> 2, changes[c, 0] & 3
        board.value[board.starts[f, part] + changes[c, 1]] = new_values[c]
        stale[f] = True


@helper
def raw_at(board: Board, f: int, i: int, j: int) -> float:
    starts, value = board.starts, board.value
    cell = value[starts[f, CELL] + i * board.m + j] if starts[f, CELL] else 0.0
    return value[starts[f, HEAD]] + value[starts[f, SENDER] + i] + value[starts[f, RECEIVER] + j] + cell


@helper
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
        counts[i] = 0.0
        for j in range(board.m):
            counts[i] += raw_at(board, 0, i, j) == 0.0
        total += counts[i]
    return total


@helper
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@helper
def add_times(total: np.ndarray, factor: float, values: np.ndarray) -> None:
    for k in range(len(total)):
        total[k] += factor * values[k]


@helper
def fill(array: np.ndarray, value: float) -> None:
    for k in range(len(array)):
        array[k] = value
