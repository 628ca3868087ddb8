"""A program run over a data set: to log how its features change, or to simulate."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesseq.errors import DataError, ModelError, require_memory
from bayesseq.relational import kernels, recorder
from bayesseq.relational.board import CELL, MEMORY, ON_RECEIVER, ON_SENDER, Log, new_board
from bayesseq.relational.drawing import Chance, new_chance
from bayesseq.relational.history import CUSTOM, HALF_LIFE, NEWEST, OLDEST, Past
from bayesseq.relational.index import EventIndex, joined
from bayesseq.relational.program import Program
from bayesseq.relational.recorder import Notes, Session
from bayesseq.relational.sheet import new_sheet

EXPLOSION = 10  # a run to a fixed horizon stops at this multiple of the observed count
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_double)
_NO_CALLBACK = _CALLBACK(lambda f, scale: None)
_NO_CHANCE = new_chance(np.zeros(0), False, False, np.zeros((0, 2)), np.zeros(0), 0.0, 0, 0)


class Simulated(NamedTuple):
    rows: np.ndarray  # of the data, whose other columns each event takes
    pairs: np.ndarray
    times: np.ndarray
    exploded: np.ndarray  # by session


class Process:
    def __init__(self, program: Program, condition_on: int, interval: bool, foresees: bool) -> None:
        self.program, self.events, self.interval = program, program.events, interval
        self.foresees, events = foresees, self.events
        conditioned = np.maximum(np.maximum(events.history, condition_on), interval & np.isnan(events.start))
        self.first_rows = events.starts[:-1] + events.whole_steps(conditioned)
        steps = events.step_starts[:-1]
        scored = steps >= self.first_rows[events.session_of[steps]]
        if not scored.any():
            advice = "Lower it" + ", or give bs.Events a start=" * interval
            raise ModelError(f"No event is left to score with condition_on={condition_on}. {advice}.")
        self.unit_rows, self.unit_sizes = steps[scored], np.diff(events.step_starts)[scored]
        self.unit_starts = np.searchsorted(self.unit_rows, events.starts)
        self.rows = np.flatnonzero(np.repeat(scored, np.diff(events.step_starts)))
        self.pairs = np.column_stack([events.sender_of, events.receiver_of])
        self.starts = np.where(self.first_rows > events.starts[:-1], events.times[self.first_rows - 1], events.start)
        self._require_room()
        self.given = program.given()

    def _require_room(self) -> None:
        program, sizes = self.program, self.events.sizes.astype(float)
        matrices = (
            program.features[:, CELL].sum() + 3 * len(program.memories) + 6 + program.streamed * len(program.terms)
        )
        remedy = "Use fewer terms of pairs, such as inertia() and otp(), or split the session."
        require_memory(8 * matrices * sizes.max() ** 2, f"A session of {sizes.max():,.0f} actors", remedy)
        pairs = np.diff(self.unit_starts) @ sizes**2
        if not program.nested and {ON_SENDER, ON_RECEIVER} <= set(program.terms[:, 0]) and pairs > kernels.MOST_DENSE:
            raise ModelError(
                "With scaling=, half_life= or recency on both the sender and the receiver, every rate changes at every "
                f"event, which would take {pairs:.0e} steps a gradient. Use window= on one side, or bs.ActorOriented."
            )
        if program.streamed and not program.nested and (cost := pairs * len(program.terms)) > kernels.MOST_DENSE:
            raise ModelError(
                'A term of pairs with half_life=, scaling="std", recency or a context changes everywhere, '
                f'which would take {cost:.0e} steps a gradient. Use window=, scaling="prop" or bs.ActorOriented.'
            )

    def _session(self, s: int, pairs: np.ndarray, times: np.ndarray, end: float, extra: int = 0) -> Session:
        """With room for `extra` more events, in copies of the last step."""
        events, (first, last) = self.events, self.events.starts[s : s + 2]
        steps = events.step_starts[slice(*np.searchsorted(events.step_starts, [first, last]))]
        rows = self._rows(s, extra)
        starts = np.concatenate([steps - first, np.arange(last - first, len(rows) + 1, last - steps[-1]), [len(rows)]])
        given = slice(*self.given[0][s : s + 2])
        return Session(
            pairs[rows],
            times[rows],
            starts,
            self.program.columns[rows],
            self.given[1][given],
            self.given[2][given],
            np.append(self.given[3][given], np.inf),
            int(np.searchsorted(steps, self.first_rows[s])),
            float(self.starts[s]),
            float(np.inf if np.isnan(end) else end),
            self.interval,
            self.foresees,
        )

    def _rows(self, s: int, extra: int) -> np.ndarray:
        first, last = self.events.starts[s : s + 2]
        closing = np.arange(self.unit_rows[self.unit_starts[s + 1] - 1], last) if extra else np.zeros(1, np.int64)
        return np.append(np.arange(first, last), np.tile(closing, extra // len(closing)))

    def _run(self, s: int, session: Session, new_draws: Callable[[], Chance] | None = None) -> tuple[Log, Notes]:
        """One pass, which is repeated with more room if the log runs out of it."""
        program, n = self.program, int(self.events.sizes[s])
        room = min(2**16 + 8 * len(program.features) * n * n + (0 if new_draws else 256 * len(session.times)), 2**25)
        edges = (program.memories[:, NEWEST] > 0).sum() + (program.memories[:, OLDEST] < np.inf).sum()
        most = 0 if new_draws else len(session.step_starts) + len(session.given_times) + edges * len(session.times)
        while True:
            board = new_board(program.features, n, n + self.events.has_group)
            log = Log(np.empty((room, 2), np.uint32), np.empty(room), np.zeros(2, np.int64))
            sizes = np.zeros((len(program.features), 2))
            notes = Notes(np.empty((most, 3), np.int64), np.empty(most), sizes, np.array([0, 0, -1]))
            sheet, errors = new_sheet(board, program.terms, n * board.m if new_draws else 0), list[BaseException]()
            past = self._past(n, board.m, session.times[0] if session.first_scored else self.events.opening[s])
            chance = new_draws() if new_draws else _NO_CHANCE
            outcome = recorder.run(board, log, past, session, notes, sheet, chance, self._callback(past, errors))
            if errors:
                raise errors[0]
            if outcome != recorder.NO_ROOM:
                break
            needed = log.cursor[0]
            if notes.counts[0] > 1:  # at the pace since the first moment
                needed += (needed - notes.moments[0, 0]) * (len(session.step_starts) / (notes.counts[1] + 1) - 1)
            remedy = 'Shares, ranks and triads of many actors change most. Use window=, or drop scaling="prop".'
            require_memory(16 * needed, "The log of the changes in the terms", remedy)
            room = int(2 * needed)  # only what is written takes memory
            del board, log, past, sheet, chance
        where = f"Step {notes.counts[1] + 1} of session '{self.events.session_names[s]}'"
        if outcome == recorder.NOT_AT_RISK:
            raise DataError(f"{where} has a pair that is not at risk. Give pairs from the risk set.")
        if outcome == recorder.NOBODY_AT_RISK:
            raise ModelError(f"{where} cannot be simulated: no pair has a rate above zero. Check params and at_risk.")
        return log, notes

    def _past(self, n: int, m: int, origin: float) -> Past:
        program, k = self.program, len(self.program.memories)
        kinds = {each.kind for each in program.statistics}
        return Past(
            program.memories,
            self.events.options["directed"],
            np.zeros((k, 2, n, n)),
            np.zeros((k, n, n)),
            np.zeros((k, 2, 2, n + 1)),
            np.zeros((k, 2), np.int64),
            np.where(program.memories[:, HALF_LIFE] < np.inf, origin, 0.0),
            np.zeros((2, n, n), np.int32),
            np.zeros(n + 2, np.int64),
            np.zeros(m + 4),
            np.zeros(n),
            np.zeros(n * n * (CUSTOM in kinds)),
        )

    def _callback(self, past: Past, errors: list[BaseException]) -> object:
        """How the pass reaches users' terms. An exception cannot cross it, so it waits in `errors`."""

        def fill(f: int, scale: float) -> None:
            statistic, counts = self.program.statistics[f], past.counts[self.program.features[f, MEMORY], 0]
            try:
                values = counts if errors else np.asarray(statistic.data(counts * scale), dtype=float)
                if values.shape != counts.shape or not np.isfinite(values).all():
                    raise ValueError("its values are not finite, or have the wrong shape")
                past.custom[:] = values.ravel()
            except Exception as error:
                errors.append(
                    ModelError(f"{statistic.name}: {error}. Its function must return a matrix like the counts.")
                )
            except BaseException as interruption:
                errors.append(interruption)

        return _CALLBACK(fill) if len(past.custom) else _NO_CALLBACK  # a callback keeps `past` alive

    def record(self, pairs: np.ndarray, times: np.ndarray, ends: np.ndarray) -> tuple[EventIndex, np.ndarray]:
        """The index of these events, as a log alone, and each feature's root mean square where it applies to one."""
        events, program = self.events, self.program
        changes, values = list[np.ndarray](), list[np.ndarray]()
        moments, waits = [np.zeros((1, 3), np.int64)], []
        sizes, counts, n_changes, n_events, kept = np.zeros((len(program.features), 2)), [0], 0, 0, []
        for s in range(events.n_sessions):
            first_unit, last_unit = self.unit_starts[s : s + 2]
            counts.append(counts[-1])
            if first_unit == last_unit:
                continue
            session = self._session(s, pairs, times, ends[s])
            log, notes = self._run(s, session)
            own = notes.moments[: notes.counts[0]]
            unit = np.minimum(own[:, 2] - session.first_scored + first_unit, last_unit - 1)
            moments.append(np.column_stack([own[:, :2] + [n_changes, n_events], np.where(own[:, 2] < 0, -1, unit)]))
            for table, kept_tables in ((log.changes, changes), (log.new_values, values)):
                table.resize((own[-1, 0], *table.shape[1:]), refcheck=False)  # in place, as a copy may not fit
                kept_tables.append(table)
            waits.append(notes.waits[: len(own)])
            kept.append(session.events)
            counts[-1] += len(own)
            n_changes, n_events, sizes = n_changes + own[-1, 0], n_events + len(session.events), sizes + notes.sizes
            copied = n_changes * (len(changes) > 1)
            require_memory(16 * copied, "The log of the changes in the terms", "Use fewer terms or sessions.")
        table = np.concatenate(moments)
        table[:, 2] = np.roll(table[:, 2], -1)
        index = EventIndex(
            np.array([self.interval, program.nested, events.has_group, program.flipped, program.streamed], np.int64),
            program.features,
            program.terms,
            program.coefficient_term,
            program.multiplier,
            program.offset,
            np.column_stack([np.append(events.sizes, 0), counts, self.unit_starts]),
            table,
            np.concatenate(waits),
            np.concatenate(kept),
            joined(changes),
            joined(values),
        )
        return index, np.sqrt(np.where(sizes[:, 0], sizes[:, 1], 1.0) / np.maximum(sizes[:, 0], 1))

    @cached_property
    def recording(self) -> tuple[EventIndex, np.ndarray]:
        return self.record(self.pairs, self.events.times, self.events.end)

    def theta(self, beta: np.ndarray) -> np.ndarray:
        program = self.program
        return kernels.term_coefficients(beta, program.coefficient_term, program.multiplier, program.offset)

    def simulate(self, arguments: Sequence[np.ndarray], rng: np.random.Generator, *, to_end: bool) -> Simulated:
        """As many events as were observed or, with `to_end`, as come before each session's end if it has one."""
        events, theta, pieces = self.events, self.theta(arguments[0]), []
        for s in range(events.n_sessions):
            n_scored = events.starts[s + 1] - self.first_rows[s]
            end = events.end[s] if to_end and self.interval and n_scored else np.nan
            extra = 0 if np.isnan(end) else (EXPLOSION - 1) * n_scored
            session = self._session(s, self.pairs, events.times, end, extra)
            gammas = rng.gamma(np.diff(session.step_starts))  # a set of k events takes as long as k single ones
            uniforms, n = rng.random((len(session.times), 2)), events.sizes[s]
            kind = self.program.nested, self.program.streamed
            chance = partial(new_chance, theta[s], *kind, uniforms, gammas, events.clock.tick, n, n + events.has_group)
            count = session.step_starts[self._run(s, session, chance)[1].counts[1]]
            exploded = [extra > 0 and count == len(session.times)]
            pieces.append((self._rows(s, extra)[:count], session.events[:count], session.times[:count], exploded))
        return Simulated(*(np.concatenate(each) for each in zip(*pieces, strict=True)))
