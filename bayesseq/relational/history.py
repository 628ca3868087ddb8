"""The one definition of every statistic of history: how events change the board. Each change is logged."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import helper
from bayesseq.relational.board import CELL, HEAD, KIND, MEMORY, RECEIVER, SENDER, VARIANT, Board, Log, put
from bayesseq.relational.shifts import SOMEONE, shifts_between

GIVEN, CONTEXT, COUNT, SHARE, DEGREE, TRIAD, RANK, LAST, PSHIFT, PAIR, PRODUCT, CUSTOM = range(12)  # kinds
OUT, IN, BOTH = 1, 2, 3  # variants of counts, shares, degrees, ranks and recencies
FIRST_OUT, SECOND_OUT, UNIQUE = 1, 2, 4  # bits of a triad: whether the sender, and the receiver, sent to the partner
SAME, DISTANCE, DIFFERENCE, AVERAGE, MINIMUM, MAXIMUM, TIMES, SUM = range(8)  # functions of a pair of actors
UNSCALED, PROP, RELEVENT_PROP, STD, STD_OF_SENDERS = range(5)
HALF_LIFE, NEWEST, OLDEST, WEIGHT = range(4)  # the columns of the memories
REBASE = 100.0  # half-lives after which decayed weights are restated, lest they overflow


class Past(NamedTuple):
    """A *memory* is one way to weigh past events. Under decay, new weights grow with time, and old ones stay."""

    memories: np.ndarray
    directed: bool
    counts: np.ndarray  # memories by (sum of weights, number of events) by senders by receivers
    received: np.ndarray  # those sums by receivers by senders, as reading down a column is slow
    degrees: np.ndarray  # memories by (sum, number) by (out, in) by actors, and then their total
    seen: np.ndarray  # for each memory, the events that have entered and left it
    origins: np.ndarray  # for each memory, when a weight was 1
    stamps: np.ndarray  # each pair's last step, from 1: by sender, and again by receiver
    actors: np.ndarray  # room for those of a step
    line: np.ndarray
    open: np.ndarray  # each sender's number of receivers at risk
    custom: np.ndarray  # where a user's term leaves its values


@helper
def _put_actor(board: Board, log: Log, f: int, actor: int, value: float) -> None:
    for part in range(SENDER, CELL):
        if board.features[f, part]:
            put(board, log, f, part, actor, value)


@helper
def degree_of(past: Past, memory: int, variant: int, actor: int) -> float:
    sums = past.degrees[memory, 0]
    return sums[0, actor] * (variant & OUT) + sums[1, actor] * (variant == IN or (variant == BOTH and past.directed))


@helper
def _restate_actor(board: Board, log: Log, past: Past, f: int, i: int) -> None:
    """Actor i's degree, or shares of it: inertia's (OUT), reciprocity's (IN) or past interaction's (BOTH)."""
    memory, variant = board.features[f, MEMORY], board.features[f, VARIANT]
    degree = degree_of(past, memory, variant, i)
    if board.features[f, KIND] == DEGREE:
        _put_actor(board, log, f, i, degree)
        return
    empty = 0.0 if variant == BOTH else 1 / max(board.n - 1, 1)
    counts = past.received[memory, i] if variant == IN else past.counts[memory, 0, i]
    for j in range(board.n):
        put(board, log, f, CELL, i * board.m + j, counts[j] / degree if degree > 0.0 else empty)


@helper
def _update_triads(board: Board, log: Log, past: Past, f: int, a: int, b: int, old: float) -> None:
    """After the count from a to b has changed, as either leg of a two-path."""
    memory, variant = board.features[f, MEMORY], board.features[f, VARIANT]
    new = past.counts[memory, 0, a, b]
    for leg in range(2 if a != b else 0):
        own_out, other_out = variant >> leg & 1, variant >> (1 - leg) & 1
        end, partner = (a, b) if own_out else (b, a)
        others = past.received[memory, partner] if other_out else past.counts[memory, 0, partner]
        for far in range(len(others)):
            other = others[far]
            if other > 0.0 and far != end and far != partner:
                step = (new > 0.0) * 1.0 - (old > 0.0) if variant & UNIQUE else min(new, other) - min(old, other)
                cell = far * board.m + end if leg else end * board.m + far
                total = board.value[board.starts[f, CELL] + cell] + step
                put(board, log, f, CELL, cell, total if total > -1e-11 * step else 0.0)


@helper
def _tally(pair: np.ndarray, weight: float) -> None:
    """The sum of no events is exactly zero, whatever rounding has left."""
    pair[1] += 1.0 if weight > 0.0 else -1.0
    pair[0] = max(pair[0] + weight, 0.0) if pair[1] else 0.0


@helper
def _count(board: Board, log: Log, past: Past, memory: int, a: int, b: int, weight: float) -> None:
    """An event enters a memory or, with a negative weight, leaves it."""
    n, m, counts, old = board.n, board.m, past.counts[memory, 0], 0.0
    for side in range(2 if b < n else 1):
        _tally(past.degrees[memory, :, side, b if side else a], weight)
        _tally(past.degrees[memory, :, side, n], weight)
    if b < n:
        old = counts[a, b]
        _tally(past.counts[memory, :, a, b], weight)
        past.received[memory, b, a] = counts[a, b]
    for f in range(len(board.features)):
        kind, variant = board.features[f, KIND], board.features[f, VARIANT]
        if board.features[f, MEMORY] != memory:
            continue
        if kind in (SHARE, DEGREE):
            if variant & OUT:
                _restate_actor(board, log, past, f, a)
            if variant & IN and b < n:
                _restate_actor(board, log, past, f, b)
        elif kind == COUNT and b < n:
            put(board, log, f, CELL, a * m + b if variant == OUT else b * m + a, counts[a, b])
        elif kind == TRIAD and b < n:
            _update_triads(board, log, past, f, a, b, old)


@helper
def _rebase(board: Board, log: Log, past: Past, memory: int, time: float) -> None:
    fade = 2.0 ** ((past.origins[memory] - time) / past.memories[memory, HALF_LIFE])
    past.origins[memory] = time
    for sums in (past.counts[memory, 0], past.received[memory], past.degrees[memory, 0]):
        for row in range(sums.shape[0]):
            for k in range(sums.shape[1]):
                sums[row, k] *= fade
    for f in range(len(board.features)):
        kind = board.features[f, KIND]
        if board.features[f, MEMORY] != memory or (kind == TRIAD and board.features[f, VARIANT] & UNIQUE):
            continue
        for i in range(board.n if kind == DEGREE else 0):
            _restate_actor(board, log, past, f, i)
        for cell in range(board.n * board.m if kind in (COUNT, TRIAD) else 0):
            put(board, log, f, CELL, cell, board.value[board.starts[f, CELL] + cell] * fade)


@helper
def begin(board: Board, log: Log, past: Past) -> None:
    for f in range(len(board.features)):
        for i in range(board.n if board.features[f, KIND] == SHARE else 0):
            _restate_actor(board, log, past, f, i)


@helper
def remember(
    board: Board,
    log: Log,
    past: Past,
    events: np.ndarray,
    times: np.ndarray,
    columns: np.ndarray,
    now: float,
    passed: float,
) -> None:
    """Bring each memory up to `now`, given all earlier `events`. Edges of windows up to `passed` count as crossed."""
    for memory in range(len(past.memories)):
        half_life, column = past.memories[memory, HALF_LIFE], int(past.memories[memory, WEIGHT])
        for leaving in range(2):
            age = past.memories[memory, OLDEST if leaving else NEWEST]
            while past.seen[memory, leaving] < len(events):
                e = past.seen[memory, leaving]
                if age > 0.0 and not (now - times[e] > age or times[e] + age <= passed):
                    break
                past.seen[memory, leaving] += 1
                if times[e] - past.origins[memory] > REBASE * half_life:
                    _rebase(board, log, past, memory, times[e])
                weight = (columns[e, column] if column >= 0 else 1.0) * (1 - 2 * leaving)
                weight *= 2.0 ** ((times[e] - past.origins[memory]) / half_life)
                for turn in range(0 if weight == 0.0 else 1 if past.directed or events[e, 0] == events[e, 1] else 2):
                    _count(board, log, past, memory, events[e, turn], events[e, 1 - turn], weight)


@helper
def next_edge(past: Past, times: np.ndarray, until: float) -> float:
    """When one of the events at `times` next enters or leaves a window, or infinity if not before `until`."""
    edge = np.inf
    for memory in range(len(past.memories)):
        for leaving in range(2):
            e, age = past.seen[memory, leaving], past.memories[memory, OLDEST if leaving else NEWEST]
            if e < len(times) and age > 0.0 and until - times[e] > age:
                edge = min(edge, times[e] + age, until)
    return edge


@helper
def _promote(board: Board, log: Log, f: int, i: int, j: int, stamps: np.ndarray, step: int) -> None:
    """Make j the most recent in i's row. Those whom it overtakes, or shared a rank with, move down."""
    earliest = max(stamps[j], 1)
    for other in range(len(stamps) if earliest != step else 0):
        if earliest <= stamps[other] < step and other != j:
            rank = np.rint(1 / board.value[board.starts[f, CELL] + i * board.m + other])
            put(board, log, f, CELL, i * board.m + other, 1 / (rank + 1))
    put(board, log, f, CELL, i * board.m + j, 1.0)


@helper
def involved(events: np.ndarray, n: int, actors: np.ndarray) -> int:
    """List the actors of these events, and then the group. Returns the number of actors."""
    count = 0
    for k in range(2 * len(events)):
        actor = events[k >> 1, k & 1]
        new = actor < n
        for place in range(count):
            new &= actors[place] != actor
        actors[count] = actor
        count += new
    actors[count] = n
    return count


@helper
def _write_shift(board: Board, log: Log, f: int, before: np.ndarray, actors: np.ndarray, size: float) -> None:
    """Times `size`, which is 0 to erase it. Only the actors of the previous events differ from the rest."""
    bits, n, count = board.features[f, VARIANT], board.n, involved(before, board.n, actors)
    base = size * (shifts_between(before, SOMEONE, SOMEONE, n) & bits != 0)
    if size:
        put(board, log, f, HEAD, 0, base)
    for i in actors[:count]:
        put(board, log, f, SENDER, i, size * (shifts_between(before, i, SOMEONE, n) & bits != 0) - base)
    for j in actors[: count + board.m - n if board.features[f, CELL] else 0]:
        column = size * (shifts_between(before, SOMEONE, j, n) & bits != 0) - base
        put(board, log, f, RECEIVER, j, column)
        for i in actors[:count]:
            rest = base + column + board.value[board.starts[f, SENDER] + i]
            put(board, log, f, CELL, i * board.m + j, size * (shifts_between(before, i, j, n) & bits != 0) - rest)


@helper
def absorb(board: Board, log: Log, past: Past, before: np.ndarray, events: np.ndarray, step: int, time: float) -> None:
    """Let a step's `events` change shifts, ranks and recencies. `time` counts from the session's opening."""
    features = board.features
    for f in range(len(features)):
        if features[f, KIND] == PSHIFT:
            _write_shift(board, log, f, before, past.actors, 0.0)
            _write_shift(board, log, f, events, past.actors, 1.0)
    for e in range(len(events)):
        a, b = events[e, 0], events[e, 1]
        for f in range(len(features)):
            kind, variant = features[f, KIND], features[f, VARIANT]
            if kind == RANK and b < board.n:
                i, j = (a, b) if variant == OUT else (b, a)
                _promote(board, log, f, i, j, past.stamps[variant - OUT, i], step + 1)
            elif kind == LAST and variant == BOTH and b < board.n:
                put(board, log, f, CELL, a * board.m + b, time + 1)
            elif kind == LAST and (variant == OUT or (variant == IN and b < board.n)):
                _put_actor(board, log, f, a if variant == OUT else b, time + 1)
        if b < board.n:
            past.stamps[0, a, b] = past.stamps[1, b, a] = step + 1
