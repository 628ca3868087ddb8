"""The one definition of every statistic of history: how events change the board. Each change is logged."""

from typing import Any, NamedTuple

import numpy as np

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
    add_moments,
    fill,
    helper,
    raw_line,
    standardising,
    value_at,
)
from bayesseq.relational.shifts import SOMEONE, shifts_between

GIVEN, CONTEXT, COUNT, SHARE, DEGREE, TRIAD, RANK, LAST, PSHIFT, PAIR, PRODUCT, CUSTOM = range(12)  # kinds
OUT, IN, BOTH = 1, 2, 3  # variants of counts, shares, degrees, ranks and recencies
FIRST_OUT, SECOND_OUT, UNIQUE = 1, 2, 4  # bits of a triad: whether the sender, and the receiver, sent to the partner
SAME, DISTANCE, DIFFERENCE, AVERAGE, MINIMUM, MAXIMUM, TIMES, SUM = range(8)  # functions of a pair of actors
UNSCALED, PROP, RELEVENT_PROP, STD, STD_OF_SENDERS = range(5)
HALF_LIFE, NEWEST, OLDEST, WEIGHT = range(4)  # the columns of the memories
REBASE = 100.0  # half-lives after which decayed weights are restated, lest they overflow


class Log(NamedTuple):
    changes: np.ndarray
    new_values: np.ndarray
    cursor: np.ndarray  # the number of changes, which may pass the room for them; and how many were followed


class Past(NamedTuple):
    """A *memory* is one way to weigh past events. Under decay, new weights grow with time, and old ones stay."""

    memories: np.ndarray
    directed: bool
    counts: np.ndarray  # memories by (sum of weights, number of events) by senders by receivers
    degrees: np.ndarray  # memories by (sum, number) by (out, in) by actors, and then their total
    seen: np.ndarray  # for each memory, the events that have entered and left it
    origins: np.ndarray  # for each memory, when a weight was 1
    stamps: np.ndarray  # each pair's last step, from 1
    actors: np.ndarray  # room for those of a step
    line: np.ndarray
    open: np.ndarray  # each sender's number of receivers at risk
    custom: np.ndarray  # where a user's term leaves its values


@helper
def put(board: Board, log: Log, f: int, part: int, place: int, value: float) -> None:
    slot = board.starts[f, part] + place
    if board.value[slot] != value:
        board.value[slot], c = value, log.cursor[0]
        if c < len(log.new_values):
            log.changes[c, 0], log.changes[c, 1], log.new_values[c] = 4 * f + part, place, value
        log.cursor[0] = c + 1


@helper
def _put_actor(board: Board, log: Log, f: int, actor: int, value: float) -> None:
    for part in range(SENDER, CELL):
        if board.features[f, part]:
            put(board, log, f, part, actor, value)


@helper
def _degree(past: Past, memory: int, variant: int, actor: int) -> float:
    sums = past.degrees[memory, 0]
    return sums[0, actor] * (variant & OUT) + sums[1, actor] * (variant == IN or (variant == BOTH and past.directed))


@helper
def _restate_actor(board: Board, log: Log, past: Past, f: int, i: int) -> None:
    """Actor i's degree, or shares of it: inertia's (OUT), reciprocity's (IN) or past interaction's (BOTH)."""
    memory, variant = board.features[f, MEMORY], board.features[f, VARIANT]
    degree, counts = _degree(past, memory, variant, i), past.counts[memory, 0]
    if board.features[f, KIND] == DEGREE:
        _put_actor(board, log, f, i, degree)
        return
    empty = 0.0 if variant == BOTH else 1 / max(board.n - 1, 1)
    for j in range(board.n):
        count = counts[j, i] if variant == IN else counts[i, j]
        put(board, log, f, CELL, i * board.m + j, count / degree if degree > 0.0 else empty)


@helper
def _update_triads(board: Board, log: Log, counts: np.ndarray, f: int, a: int, b: int, old: float) -> None:
    """After the count from a to b has changed, as either leg of a two-path."""
    variant, new = board.features[f, VARIANT], counts[a, b]
    for leg in range(2 if a != b else 0):
        own_out, other_out = variant >> leg & 1, variant >> (1 - leg) & 1
        end, partner = (a, b) if own_out else (b, a)
        for far in range(board.n):
            other = counts[far, partner] if other_out else counts[partner, far]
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
            _update_triads(board, log, counts, f, a, b, old)


@helper
def _rebase(board: Board, log: Log, past: Past, memory: int, time: float) -> None:
    fade = 2.0 ** ((past.origins[memory] - time) / past.memories[memory, HALF_LIFE])
    past.origins[memory] = time
    for sums in (past.counts[memory, 0], past.degrees[memory, 0]):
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
    board: Board, log: Log, past: Past, events: np.ndarray, times: np.ndarray, columns: np.ndarray, now: float
) -> None:
    """Bring each memory up to `now`, given all earlier `events`."""
    for memory in range(len(past.memories)):
        half_life, column = past.memories[memory, HALF_LIFE], int(past.memories[memory, WEIGHT])
        for leaving in range(2):
            age = past.memories[memory, OLDEST if leaving else NEWEST]
            while past.seen[memory, leaving] < len(events):
                e = past.seen[memory, leaving]
                if age > 0.0 and not now - times[e] > age:
                    break
                past.seen[memory, leaving] += 1
                if times[e] - past.origins[memory] > REBASE * half_life:
                    _rebase(board, log, past, memory, times[e])
                weight = (columns[e, column] if column >= 0 else 1.0) * (1 - 2 * leaving)
                weight *= 2.0 ** ((times[e] - past.origins[memory]) / half_life)
                for turn in range(0 if weight == 0.0 else 1 if past.directed or events[e, 0] == events[e, 1] else 2):
                    _count(board, log, past, memory, events[e, turn], events[e, 1 - turn], weight)


@helper
def _promote(board: Board, log: Log, f: int, i: int, j: int, stamps: np.ndarray, step: int) -> None:
    """Make j the most recent in i's row. Those whom it overtakes, or shared a rank with, move down."""
    for other in range(board.n if stamps[j] != step else 0):
        if other != j and max(stamps[j], 1) <= stamps[other] < step:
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
                _promote(board, log, f, i, j, past.stamps[i, :] if variant == OUT else past.stamps[:, i], step + 1)
            elif kind == LAST and variant == BOTH and b < board.n:
                put(board, log, f, CELL, a * board.m + b, time + 1)
            elif kind == LAST and (variant == OUT or (variant == IN and b < board.n)):
                _put_actor(board, log, f, a if variant == OUT else b, time + 1)
        if b < board.n:
            past.stamps[a, b] = step + 1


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
def has_changed(log: Log, f: int) -> bool:
    found = False
    for c in range(log.cursor[1], min(log.cursor[0], len(log.new_values))):
        found |= log.changes[c, 0] >> 2 == f
    return found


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
    """Update derived features and every head. `previous` is the time of the last event, or NaN."""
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
            total = _degree(past, memory, BOTH if kind == PAIR else features[f, VARIANT], n)
            scale = 1 / total if total > 0.0 else 0.0
            if total == 0.0 and (previous != previous or scaling == RELEVENT_PROP):
                even = 1 / max(n - (scaling == RELEVENT_PROP), 1)
                sides = features[f, SENDER] + features[f, RECEIVER]
                shift = _of_pair(features[f, VARIANT], even, even) if kind == PAIR else even * sides
        put(board, log, f, HEAD, SCALE, scale)
        put(board, log, f, HEAD, SHIFT, shift)
    log.cursor[1] = log.cursor[0]
