"""One pass through a session, which logs the board's changes. To simulate, the same pass draws each event first."""

from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.kernel import helper, in_place, inlined
from bayesseq.relational.board import HEAD, KIND, VARIANT, Board, Log, count_open, has_changed, put, raw_at, value_at
from bayesseq.relational.derived import follow
from bayesseq.relational.drawing import Chance, draw_pair, log_total
from bayesseq.relational.history import CONTEXT, Past, absorb, begin, next_edge, remember
from bayesseq.relational.sheet import Sheet

DONE, NO_ROOM, NOT_AT_RISK, NOBODY_AT_RISK = range(4)


class Session(NamedTuple):
    events: np.ndarray
    times: np.ndarray
    step_starts: np.ndarray  # with an empty last step, for the wait after the last event
    columns: np.ndarray  # weights and context, by event
    given: np.ndarray  # changes of covariates and of risk, in order of time
    given_values: np.ndarray
    given_times: np.ndarray  # with a closing infinity
    first_scored: int  # a step
    start: float  # of the first scored wait
    end: float  # infinite if observation stops at the last event
    interval: bool
    foresees: bool  # windows and recencies are read at the end of a wait, as if its length were known


class Notes(NamedTuple):
    """What a pass writes down beside the log."""

    moments: np.ndarray  # the end of its changes, the end of its events, and its step (-1 for history)
    waits: np.ndarray
    sizes: np.ndarray  # by feature: how often it is not zero at an event, and its sum of squares there
    counts: np.ndarray  # of moments and of steps, and then the pairs at risk


@helper
def _read(
    board: Board,
    log: Log,
    past: Past,
    session: Session,
    notes: Notes,
    step: int,
    now: float,
    passed: float,
    custom: Any,
) -> None:
    """Bring the board up to `now`, with the steps before this one as its history."""
    first = session.step_starts[step]
    for f in range(len(board.features)):
        if board.features[f, KIND] == CONTEXT:
            put(board, log, f, HEAD, 0, session.columns[min(first, len(session.times) - 1), board.features[f, VARIANT]])
    remember(board, log, past, session.events[:first], session.times, session.columns, now, passed)
    if has_changed(log, 0) or notes.counts[2] < 0:
        notes.counts[2] = count_open(board, past.open)
    previous = session.times[first - 1] if first else np.nan
    clock = previous if first and not session.foresees else now
    follow(board, log, past, clock, previous, session.times[0] if first else now, custom)


@inlined
def _give(board: Board, log: Log, session: Session, given: int, now: float) -> int:
    while session.given_times[given] <= now and given < len(session.given):
        f, part = session.given[given, 0] >> 2, session.given[given, 0] & 3
        put(board, log, f, part, session.given[given, 1], session.given_values[given])
        given += 1
    return given


@inlined
def _note(notes: Notes, log: Log, last_event: int, step: int, wait: float) -> None:
    k = notes.counts[0]
    notes.moments[k, 0], notes.moments[k, 1], notes.moments[k, 2] = log.cursor[0], last_event, step
    notes.waits[k], notes.counts[0] = wait, k + 1


@in_place
def run(
    board: Board, log: Log, past: Past, session: Session, notes: Notes, sheet: Sheet, chance: Chance, custom: Any
) -> int:
    """Returns how it ended. `notes.counts[1]` is then the number of steps that are complete."""
    events, times, starts, n_steps = session.events, session.times, session.step_starts, len(session.step_starts) - 2
    simulating, given, now, log_rate, room = len(chance.uniforms) > 0, 0, session.start, np.nan, len(log.new_values)
    edge, passed = np.inf, -np.inf  # the next edge of a window, and the last
    begin(board, log, past)
    for step in range(n_steps + (session.interval and session.end < np.inf and not simulating)):
        first, last, scored, wait = starts[step], starts[step + 1], step >= session.first_scored, 0.0
        until = times[first] if step < n_steps else session.end
        remaining = chance.gammas[step] if simulating else 0.0
        while scored and session.interval:  # a change of covariate or of risk, or a window's edge, splits the wait
            given = _give(board, log, session, given, now)
            if simulating or not session.foresees:
                _read(board, log, past, session, notes, step, now, passed, custom)
                edge = max(next_edge(past, times[:first], np.inf if simulating else until), now)
            change = min(session.given_times[given], edge)
            if simulating:
                if log.cursor[0] > room:
                    return NO_ROOM
                log_rate = log_total(board, log, sheet, chance, log_rate)
                until = now + max(remaining * np.exp(-log_rate), chance.tick, 4e-16 * abs(now), 1e-300)
                remaining -= (change - now) * np.exp(log_rate)
                if min(until, change) > session.end:
                    return DONE
                if not min(until, change) < np.inf:
                    return NOBODY_AT_RISK
            if change > until:
                wait, now = until - now, until
                break
            if not simulating:
                if session.foresees:
                    _read(board, log, past, session, notes, step, change, passed, custom)
                if notes.counts[2] and change > now:
                    _note(notes, log, first, step, change - now)
            now, passed = change, change if change == edge < until else passed
        given = _give(board, log, session, given, until)
        _read(board, log, past, session, notes, step, until, passed, custom)
        if log.cursor[0] > room:
            return NO_ROOM
        if simulating:
            log_rate = log_total(board, log, sheet, chance, log_rate)
        elif notes.counts[2] or first < last:
            _note(notes, log, last, step if scored else -1, wait)
        for e in range(first, last if scored else first):
            if simulating:
                (events[e, 0], events[e, 1]), times[e] = draw_pair(board, sheet, chance, e), until
                if min(events[e, 0], events[e, 1]) < 0:
                    return NOBODY_AT_RISK
            elif raw_at(board, 0, events[e, 0], events[e, 1]):
                return NOT_AT_RISK
            for f in range(0 if simulating else len(board.features)):
                value = value_at(board, f, events[e, 0], events[e, 1])
                notes.sizes[f, 0] += value != 0.0
                notes.sizes[f, 1] += value * value
        if step < n_steps - 1 or (step < n_steps and session.interval and session.end < np.inf):
            before = events[starts[max(step - 1, 0)] : first]
            absorb(board, log, past, before, events[first:last], step, until - times[0])
        notes.counts[1] = min(step + 1, n_steps)
    return NO_ROOM if log.cursor[0] > room else DONE
