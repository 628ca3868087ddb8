"""Who addressed whom, and when."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from bayesseq.data.base import SessionData, keyed_alike
from bayesseq.data.clock import SECONDS, Clock, as_option
from bayesseq.data.event_checks import (
    appearing,
    one_row_an_event,
    require_consistent,
    require_like_zones,
    warn_of_doubts,
)
from bayesseq.data.files import read_table
from bayesseq.data.records import Records, key_columns
from bayesseq.data.risk import Risk
from bayesseq.data.table import WHOLE_NUMBER, Table, as_label, encode, sorted_labels
from bayesseq.errors import DataError, listing, require_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ACTORS = 20_000  # in one session
TIES = {
    "error": "none",
    "order": "taken one after another, as the rows stand",
    "simultaneous": "simultaneous, so history is frozen within each",
}


class Events(SessionData):
    """Events from a sender to a receiver, in order within sessions.

    Parameters
    ----------
    table
        A pandas or Polars frame, or the path of a CSV, TSV, gzip, Excel or Parquet file, with a row for each event.
    sender, receiver, time, session
        Column names. Each defaults to the column of its own name. Without a session column there is one session,
        and without a time column row order holds.
    actors, dyads, sessions
        Tables keyed by `actor`, by sender and receiver, and by session. The first two may also have the session, and
        a `time` from which a row holds. If `actors` lists sessions, or there is only one, it is the roster.
    start, end
        When observation began and stopped: a time, or a column of `sessions`.
    ties
        Events at one time are refused, taken in row "order", or "simultaneous", as from a message to many receivers.
    self_loops
        Events to oneself are refused, dropped, or kept; then every actor is at risk of one.
    everyone
        The receiver label that means the whole group.
    broadcast
        A 0/1 column. Its tied rows from one sender become one event to everyone.
    at_risk
        A 0/1 column of `actors` or `dyads`, or two columns of `actors`: who may send, and who may receive.
    directed
        If False, a pair is the same whichever of its actors is named first.
    time_unit
        What dates and durations are counted in: "seconds", "minutes", "hours" or "days".

    A *seat* is one actor on one session's roster. `sender_of` and `receiver_of` give each event's places on its
    session's roster, where the group comes after the last actor. A *step* is one event, or a simultaneous set.
    """

    noun = "events"

    actors: list[str]
    seat_session: np.ndarray
    seat_actor: np.ndarray
    seat_starts: np.ndarray  # each session's first seat, and the seat count
    sizes: np.ndarray  # of each session's roster
    sender_of: np.ndarray
    receiver_of: np.ndarray
    times: np.ndarray  # as numbers; without a time column, 1, 2, 3 and so on
    step_starts: np.ndarray  # each step's first row, and the row count
    start: np.ndarray  # by session, or NaN
    end: np.ndarray

    def __init__(
        self,
        table: Any,
        *,
        sender: str | None = None,
        receiver: str | None = None,
        time: str | None = None,
        session: str | None = None,
        actors: Any = None,
        dyads: Any = None,
        sessions: Any = None,
        start: Any = None,
        end: Any = None,
        ties: Literal["error", "order", "simultaneous"] = "error",
        self_loops: Literal["error", "drop", "keep"] = "error",
        everyone: Any = None,
        broadcast: str | None = None,
        at_risk: str | Sequence[str] | None = None,
        directed: bool = True,
        time_unit: str = "seconds",
    ) -> None:
        require_choice("ties", ties, list(TIES), DataError)
        require_choice("self_loops", self_loops, ["error", "drop", "keep"], DataError)
        require_choice("directed", directed, [True, False], DataError)
        require_choice("time_unit", time_unit, list(SECONDS), DataError)
        columns = {"sender": sender, "receiver": receiver, "time": time, "session": session, "broadcast": broadcast}
        keys = [sender, receiver, session, "session_id", "sender", "receiver", "session", "actor"]
        given = {"main": table, "actors": actors, "dyads": dyads, "sessions": sessions}
        tables = {
            role: read_table(source, "events" if role == "main" else role, keys, keys)
            for role, source in given.items()
            if source is not None or role == "main"
        }
        main = tables["main"]
        options: dict[str, Any] = {
            argument: main.column_for(argument, name, required=argument in ("sender", "receiver"))
            for argument, name in columns.items()
        }
        options |= {"start": as_option("start", start), "end": as_option("end", end), "time_unit": time_unit}
        options |= {"ties": ties, "self_loops": self_loops, "directed": directed}
        options["at_risk"] = list(at_risk) if isinstance(at_risk, list | tuple) else at_risk
        options["everyone"] = as_label(everyone) if everyone is not None else options["broadcast"] and "everyone"
        require_consistent(options, main)
        tables = keyed_alike(tables, options["session"])
        tables["main"], state = one_row_an_event(main, options)
        self._load(tables, options, state)
        if len(self.main) < len(main) and self.roster_is_inferred:  # someone may appear only in the merged rows
            self.__dict__.clear()
            self._load(tables | {"seats": appearing(main, options)}, options, state | {"inferred_roster": True})
        require_like_zones(self)
        warn_of_doubts(self)

    def _order(self, main: Table) -> np.ndarray | None:
        column, unit = self.options["time"], self.options["time_unit"]
        moments = main.moments(column) if column else None
        self.clock = Clock("numbers", unit) if moments is None else Clock.of(moments, unit)
        self._unsorted_times = None if moments is None else self.clock.numbers(moments)
        return self._unsorted_times

    def _prepare(self) -> None:
        options, unsorted = self.options, self._unsorted_times
        self.times = self.position + 1.0 if unsorted is None else unsorted[self.input_position]
        tied = np.append(False, (np.diff(self.times) == 0) & (np.diff(self.session_of) == 0))
        if options["ties"] == "error":
            problem = (
                '{value} occurs twice in one session. Pass ties="simultaneous" if such events happen together (as for '
                'one message to several receivers), or ties="order" to take them in row order.'
            )
            self.main.refuse(tied, options["time"], problem)
        together = tied & (options["ties"] == "simultaneous")
        self.step_starts = np.flatnonzero(np.append(~together, True))
        self._seat_actors()
        if options["self_loops"] == "error":
            problem = '{value} is also the sender. Correct it, or pass self_loops="drop" or self_loops="keep".'
            self.main.refuse(self.sender_of == self.receiver_of, options["receiver"], problem)
        self._bound_sessions()
        levels = {"actors": "actor", "dyads": "dyad"}
        self.records = {
            level: Records.match(self, self.tables[role], level)
            for role, level in levels.items()
            if role in self.tables
        }
        self.risk = Risk(self)

    def _seat_actors(self) -> None:
        main, options, everyone = self.main, self.options, self.options["everyone"]
        coded = {role: main.codes(options[role]) for role in ("sender", "receiver")}
        for role, (codes, _) in coded.items():
            advice = " An event to the whole group needs a label, named by everyone=." * (role == "receiver")
            main.refuse(codes < 0, options[role], f"the {role} is missing. Fill it in, or remove the row.{advice}")
        to_group = {
            role: (np.array(labels, dtype=object) == everyone)[codes] for role, (codes, labels) in coded.items()
        }
        main.refuse(to_group["sender"], options["sender"], "{value} means everyone, and the group never sends. Fix it.")
        if roster := self._roster_table():
            codes, labels = encode(pd.Series(roster.labels(key_columns(self, roster, "actor")[0]), dtype=object))
            key = self.session_key(roster)
            session = pd.Index(self.session_names).get_indexer(roster.labels(key)) if key else 0 * codes
            listed = [(session[session >= 0], codes[session >= 0], labels)]
        else:
            listed = [(self.session_of, *each) for each in coded.values()]
        present = {labels[code] for _, codes, labels in listed for code in np.unique(codes)}
        self.actors = sorted_labels(present - {everyone})
        self.actor_index, stride = pd.Index(self.actors, dtype=object), max(len(self.actors), 1)
        found = [(session, self.actor_index.get_indexer(labels)[codes]) for session, codes, labels in listed]
        self._seat_keys = np.unique(np.concatenate([(s * stride + actor)[actor >= 0] for s, actor in found]))
        self.seat_session, self.seat_actor = np.divmod(self._seat_keys, stride)
        self.seat_starts = np.searchsorted(self.seat_session, np.arange(self.n_sessions + 1))
        self.sizes = np.diff(self.seat_starts)
        if self.sizes.max() > MOST_ACTORS:
            raise DataError(
                f"A session has {self.sizes.max():,} actors, and the limit is {MOST_ACTORS:,}. "
                "Check sender= and receiver=, or name the sessions with session=."
            )
        self.pair_starts = np.append(0, np.cumsum(self.sizes**2))
        places = []
        for role, (codes, labels) in coded.items():
            seats = self.seats_for(self.session_of, self.actor_index.get_indexer(labels)[codes])
            group = ", or pass everyone= if it means the whole group" * (role == "receiver")
            problem = f"{{value}} is not on that session's roster. Add them to the actors table or respell them{group}."
            main.refuse((seats < 0) & ~to_group[role], options[role], problem)
            places.append(np.where(seats < 0, self.sizes[self.session_of], seats - self.seat_starts[self.session_of]))
        self.sender_of, self.receiver_of = places if options["directed"] else np.sort(places, axis=0)

    def _bound_sessions(self) -> None:
        self.start, self.end = self._bound("start"), self._bound("end")
        if ends := self.tables.get("ends"):
            key = self.session_key(ends)
            rows = pd.Index(ends.labels(key)).get_indexer(self.session_names) if key else [0]
            self.end = ends["closes"].to_numpy(dtype=float)[rows]
        for bad, problem in (
            (self.times < self.start[self.session_of], "{value} lies before start=. Correct one of them."),
            (self.times > self.end[self.session_of], "{value} lies after end=. Correct one of them."),
        ):
            self.main.refuse(bad, self.options["time"], problem)
        self.opening = np.fmin(self.start, self.times[self.starts[:-1]])

    def _bound(self, argument: str) -> np.ndarray:
        given = self.options[argument]
        if given is None or (isinstance(given, float) and self.clock.kind != "dates"):
            return np.full(self.n_sessions, np.nan if given is None else given)
        if isinstance(given, str) and (column := self.session_column(given)):
            for gap in np.flatnonzero(column.values.isna())[:1]:
                raise DataError(f"{column.place(gap)}: the session's {argument} is missing. Fill it in.")
            frame = column.values.set_axis(self.session_names).to_frame(given)
            return self.clock.read(Table(frame, "the sessions"), given)
        if isinstance(given, str) and not given[:1].isdigit():
            raise DataError(f"{argument}='{given}' is no column with one value a session. Add it to sessions=.")
        (time,) = self.clock.read(Table(pd.DataFrame({argument: [given]}), f"{argument}={given!r}"), argument)
        return np.full(self.n_sessions, time)

    @property
    def has_group(self) -> bool:
        return self.options["everyone"] is not None

    @property
    def time_scale(self) -> str:
        """What `times` counts."""
        unit = "plain numbers" if self.clock.kind == "numbers" else self.clock.unit
        return unit if self.options["time"] else "events"

    @property
    def step_of(self) -> np.ndarray:
        """Each row's step."""
        return np.repeat(np.arange(len(self.step_starts) - 1), np.diff(self.step_starts))

    def roster(self, session: int) -> list[str]:
        return [self.actors[each] for each in self.seat_actor[slice(*self.seat_starts[session : session + 2])]]

    def seats_for(self, session: np.ndarray, actor: np.ndarray) -> np.ndarray:
        """The seats of these positions in `actors`, or -1."""
        found = pd.Index(self._seat_keys).get_indexer(session * max(len(self.actors), 1) + actor)
        return np.where((session < 0) | (actor < 0), -1, found)

    def pairs_for(self, sender: np.ndarray, receiver: np.ndarray) -> np.ndarray:
        """The numbers of these pairs of seats."""
        session = self.seat_session[sender]
        places = np.array([sender, receiver]) - self.seat_starts[session]
        first, second = places if self.options["directed"] else np.sort(places, axis=0)
        return self.pair_starts[session] + first * self.sizes[session] + second

    @cached_property
    def _spellings(self) -> dict[str, Any]:
        names, spellings = pd.Series([*self.actors, self.options["everyone"] or self.actors[0]]), {}
        whole = names.str.fullmatch(WHOLE_NUMBER).all()
        for role in ("sender", "receiver"):
            numbered = np.asarray(self.main[self.options[role]].iloc[:100].tolist()).dtype.kind in "iuf"
            spellings[role] = (names.astype("int64") if whole and numbered else names).array
        return spellings

    def spelt(self, role: str, session: np.ndarray, place: np.ndarray) -> Any:
        """The actors at these places on their rosters, as the sender or receiver column spells them."""
        seat = np.where(place == self.sizes[session], -1, self.seat_starts[session] + place)
        return self._spellings[role].take(np.append(self.seat_actor, len(self.actors))[seat])

    def _by_session(self, session: np.ndarray, source: str, **columns: Any) -> Table:
        if self.options["session"]:
            columns[self.options["session"]] = np.array(self.session_names, dtype=object)[session]
        return Table(pd.DataFrame(columns), source)

    @cached_property
    def _seat_table(self) -> Table:
        names = np.array(self.actors, dtype=object)[self.seat_actor]
        return self._by_session(self.seat_session, "the roster", actor=names)

    def _frozen(self) -> tuple[dict[str, Table], dict[str, Any]]:
        return self.tables | {"seats": self._seat_table}, self.state | {"inferred_roster": self.roster_is_inferred}

    def ending(self, end: np.ndarray, main: Table | None = None, pairs: np.ndarray | None = None, **state: Any) -> Self:
        """The same data, or other rows, observed until other times. NaN stops at the last event.

        `pairs` vouches that the rows keep their sessions and steps, and hold these pairs. They are then not read.
        """
        tables, frozen = self._frozen()
        tables |= {
            "main": main or self.main,
            "ends": self._by_session(np.arange(self.n_sessions), "the ends", closes=end),
        }
        if pairs is None:
            return self.restore(tables, self.options, frozen | state)
        data, column = object.__new__(type(self)), self.options["time"]
        times = self.clock.numbers(tables["main"].moments(column)) if column else self.times
        own = vars(data)
        own |= {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}
        own |= {"tables": tables, "state": frozen | state, "input_position": np.arange(len(times))}
        own |= {"sender_of": pairs[:, 0], "receiver_of": pairs[:, 1], "times": times, "end": end}
        own["opening"] = np.fmin(self.start, times[self.starts[:-1]])
        return data

    def whole_steps(self, count: np.ndarray) -> np.ndarray:
        """Numbers of each session's leading rows, rounded up so that no simultaneous set is cut."""
        rows = np.minimum(self.starts[:-1] + count, self.starts[1:])
        return self.step_starts[np.searchsorted(self.step_starts, rows)] - self.starts[:-1]

    def window(self, start: np.ndarray, stop: np.ndarray) -> Self:
        start, stop = self.whole_steps(start), self.whole_steps(stop)
        cut = (stop < np.diff(self.starts)) & ~np.isnan(self.end)
        return SessionData.window(self.ending(np.where(cut, np.nan, self.end)) if cut.any() else self, start, stop)

    def rules(self) -> list[str]:
        """What any model of these events assumes."""
        options = self.options
        inferred = "inferred from who appears in each session, which looks ahead"
        lines = [f"roster: {inferred if self.roster_is_inferred else 'from the actors table'}", self.risk.describe()]
        if options["ties"] != "error":
            lines.append(f"ties: {TIES[options['ties']]}")
        if dropped := self.state.get("dropped_loops"):
            lines.append(f"self-loops: {dropped:,} rows of the original table were dropped")
        if merged := self.state.get("broadcasts"):
            lines.append(
                f"broadcasts: {merged[0]:,} rows of the original table became {merged[1]:,} events to everyone"
            )
        keys = {options[name] for name in ("sender", "receiver", "time", "session")}
        for table in filter(None, map(self.tables.get, ("actors", "dyads", "sessions"))):
            if shared := [name for name in table.frame.columns if (own := self.main.find(name)) and own not in keys]:
                lines.append(
                    f"also in {table.source}: {listing(shared)}; by its bare name, the events' column is meant"
                )
        return lines

    def describe(self) -> list[str]:
        options, (least, most) = self.options, (self.sizes.min(), self.sizes.max())
        each = f"{least} to {most}" if least < most else most
        unit = "" if self.clock.kind == "numbers" else f", in {self.clock.unit}"
        bounds = "".join(f", {name} {options[name]}" for name in ("start", "end") if options[name] is not None)
        lines = [
            f"actors: {len(self.actors):,} ({listing(self.actors, 6)}), {each} a session",
            *self.rules(),
            f"time: {options['time']}{unit}{bounds}" if options["time"] else "order: as the rows stand",
            f"columns: {listing(self.main.frame.columns, 12)}",
        ]
        sides = [role for role in ("actors", "dyads", "sessions") if role in self.tables]
        return lines + [f"{role} table: {listing(self.tables[role].frame.columns, 12)}" for role in sides]

    def plot(self, session: Any = None, *, kind: str = "both", label: str | None = None) -> "Figure":
        """The "network", "timeline" or "both" of a session, by default the first. `label` is a column of names."""
        from bayesseq.data.event_plots import plot_events

        require_choice("kind", kind, ["both", "network", "timeline"], DataError)
        return plot_events(self.select([self.session_names[0] if session is None else session]), kind, label)
