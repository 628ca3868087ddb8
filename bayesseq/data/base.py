"""What every data set shares: rows grouped into sessions, side tables, selecting and splitting."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesseq.data.columns import Column, main_column, reconcile, side_column
from bayesseq.data.table import Table, as_label, fold
from bayesseq.errors import DataError, generator, listing, require_count, suggestion, warn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ID_ENDINGS = ("", "_id", "id", ".id", "_name", "_number", "_no")
ORDER_LIKE = ("turn", "time", "timestamp", "datetime", "date")


def warn_of_near_duplicates(labels: Iterable[str], what: str) -> None:
    seen: dict[str, str] = {}
    firsts = ((seen.setdefault(fold(label).rstrip("."), label), label) for label in labels)
    if pairs := [f"'{first}' and '{label}'" for first, label in firsts if first != label]:
        warn(
            f"These {what} differ only in case or spacing, or in a final stop, and count as different: "
            f"{listing(pairs)}. Respell them."
        )


def keyed_alike(tables: dict[str, Table], session: str | None) -> dict[str, Table]:
    """With a side table's `session_id` under the name of the main table's session column."""

    def renamed(table: Table) -> Table:
        key = table.find("session_id") if session and not table.find(session, "session") else None
        return Table(table.frame.rename(columns={key: session}), table.source) if key else table

    return {role: renamed(table) for role, table in tables.items()}


def _sorting(session: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    if order is None:
        return np.argsort(session, kind="stable")
    steps = np.diff(session)
    is_sorted = ((steps > 0) | ((steps == 0) & (order[1:] >= order[:-1]))).all()
    return np.arange(len(session)) if is_sorted else np.lexsort((order, session))


class SessionData(ABC):
    """Rows in order within sessions. Immutable, and fully described by `tables`, `options` and `state`.

    A subclass's constructor reads its tables, settles its column names and calls `_load`.
    """

    kinds: ClassVar[dict[str, type["SessionData"]]] = {}
    noun: ClassVar[str]  # what a row is, in the plural
    session_like: ClassVar[tuple[str, ...]] = ("meeting", "conversation", "sequence", "dialogue", "episode", "lesson")

    tables: dict[str, Table]  # "main", sorted by session and order, and the side tables
    options: dict[str, Any]  # column names and rules, as JSON
    state: dict[str, Any]  # JSON, such as `history` and `full_lengths` by session
    session_names: list[str]  # in order of first appearance
    session_of: np.ndarray  # each row's session
    starts: np.ndarray  # each session's first row, and the row count
    input_position: np.ndarray  # each row's position before sorting

    def __init_subclass__(cls) -> None:
        SessionData.kinds[cls.__name__] = cls

    @classmethod
    def restore(cls, tables: dict[str, Table], options: dict[str, Any], state: dict[str, Any]) -> Self:
        data = cls.__new__(cls)
        data._load(tables, options, state)
        return data

    def _load(self, tables: dict[str, Table], options: dict[str, Any], state: dict[str, Any]) -> None:
        self.tables, self.options, self.state = dict(tables), options, state
        main = tables["main"]
        if options["session"] is None:
            session, self.session_names = np.zeros(len(main), np.int64), ["1"]
        else:
            codes, labels = main.keys(options["session"])
            session, appearing = pd.factorize(codes)
            self.session_names = [labels[code] for code in appearing.tolist()]
        self.input_position = _sorting(session, self._order(main))
        self.tables["main"] = main.take(self.input_position)
        self.session_of = session[self.input_position]
        self.starts = np.searchsorted(self.session_of, np.arange(self.n_sessions + 1))
        self._require_fitting_state()
        if "sessions" in tables:
            self._session_rows = self._match_sessions(tables["sessions"])
        self._prepare()
        self._sealed = True

    def _require_fitting_state(self) -> None:
        """It may come from a file, and kernels count rows by it."""
        for key in self.state.keys() & {"history", "lengths"}:
            if not all(isinstance(n, numbers.Integral) and 0 <= int(n) < 2**31 for n in self.state[key].values()):
                raise DataError(f"The sessions' {key} must be whole numbers of rows. Make the data set again.")

    def __setattr__(self, name: str, value: Any) -> None:
        if "_sealed" in self.__dict__:
            raise AttributeError(f"{type(self).__name__} cannot be changed. Make a new one from .to_frame().")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).restore, (self.unsorted_tables(), self.options, self.state)

    @abstractmethod
    def _order(self, main: Table) -> np.ndarray | None:
        """What sorts the rows within a session, or None for row order."""

    @abstractmethod
    def _prepare(self) -> None:
        """Check the sorted tables and derive codes from them."""

    def _reread(self, earlier: Self) -> None:
        """As `_load`, for a copy of `earlier` whose rows keep their sessions and order. A subclass may save work."""
        self._load(self.tables, self.options, self.state)

    @abstractmethod
    def describe(self) -> list[str]:
        """Lines for the printout, after the size."""

    @abstractmethod
    def plot(self) -> "Figure": ...

    def _frozen(self) -> tuple[dict[str, Table], dict[str, Any]]:
        """Tables and state for a data set derived from this one, with whatever was inferred from the rows fixed."""
        return self.tables, self.state

    def warn_of_sessions(self) -> bool:
        """Returns whether a column that was not named seems to hold the sessions."""
        warn_of_near_duplicates(self.session_names, "sessions")
        spellings = (name + ending for name in ("session", *self.session_like) for ending in ID_ENDINGS)
        column = None if self.options["session"] else self.main.find(*spellings)
        if overlooked := column is not None and self.main[column].nunique() > 1:
            warn(f"All {self.noun} count as one session. If '{column}' names the sessions, pass session='{column}'.")
        return overlooked

    def warn_of_order(self, keyword: str) -> None:
        """Of a column that looks like the one that `keyword` would name, and runs against the rows."""
        for column in filter(None, map(self.main.find, ORDER_LIKE)) if self.options[keyword] is None else ():
            with suppress(DataError):
                values = self.main.moments(column).to_numpy()
                if ((values[1:] < values[:-1]) & (self.position[1:] > 0)).any():
                    remedy = f"To sort by that, pass {keyword}='{column}'."
                    warn(f"The rows' order is used, and '{column}' runs against it. {remedy}")
                return

    def _roster_table(self) -> Table | None:
        """What lists who could act in each session, if anything does."""
        actors = self.tables.get("actors")
        lists_roster = actors is not None and (self.session_key(actors) is not None or self.n_sessions == 1)
        return self.tables.get("seats", actors if lists_roster else None)

    @property
    def roster_is_inferred(self) -> bool:
        return self.state.get("inferred_roster", self._roster_table() is None)

    def _match_sessions(self, sessions: Table) -> np.ndarray:
        key = self.session_key(sessions)
        if key is None and len(sessions) == self.n_sessions == 1:
            return np.zeros(1, np.int64)
        if key is None:
            raise DataError(
                f"{sessions.source} cannot be matched to the {self.noun}. "
                f"Give both tables a column '{self.options['session'] or 'session'}'."
            )
        names = pd.Index(sessions.labels(key))
        sessions.refuse(names.duplicated(), key, "session {value} is listed twice. Keep one row for each session.")
        return names.get_indexer(self.session_names)

    def session_key(self, side: Table) -> str | None:
        """A side table's session column."""
        key = side.find(self.options["session"], "session")
        if key is not None and self.options["session"] is None:
            if side[key].nunique() > 1:
                raise DataError(
                    f"{side.source} lists several sessions, but {self.main.source} has no session column. "
                    "Name it with session=, or keep one session's rows."
                )
            return None
        return key

    @property
    def main(self) -> Table:
        return self.tables["main"]

    @property
    def n_sessions(self) -> int:
        return len(self.session_names)

    @property
    def position(self) -> np.ndarray:
        """Each row's place in its session, from 0."""
        return np.arange(len(self.main)) - self.starts[self.session_of]

    @property
    def history(self) -> np.ndarray:
        """For each session, the leading rows that belong to the earlier part of a `split(after=)`."""
        known = self.state.get("history")
        return (
            np.array([known.get(name, 0) for name in self.session_names]) if known else np.zeros(self.n_sessions, int)
        )

    @property
    def full_lengths(self) -> np.ndarray:
        """Each session's number of rows, including any that a `split(after=)` has cut off."""
        known = self.state.get("lengths", {})
        return np.array([known.get(name, n) for name, n in zip(self.session_names, np.diff(self.starts), strict=True)])

    def scored(self, condition_on: int = 0) -> np.ndarray:
        """Whether each row lies past its session's history and past the first `condition_on` rows."""
        leading = np.maximum(self.history, condition_on)
        return self.position >= leading[self.session_of] if leading.any() else np.ones(len(self.main), bool)

    def __len__(self) -> int:
        return int(self.scored().sum())

    def to_frame(self) -> pd.DataFrame:
        """The rows, in order within each session."""
        return self.main.frame[self.scored()].reset_index(drop=True)

    def unsorted_tables(self) -> dict[str, Table]:
        return self.tables | {"main": self.main.take(np.argsort(self.input_position))}

    def column_names(self) -> list[str]:
        return ["session", *(column for table in self.tables.values() for column in table.frame.columns)]

    def row_column(self, name: str) -> Column | None:
        found = self.main.find(name)
        if found is None:
            return None
        return Column(found, "row", self.main[found].reset_index(drop=True), lambda row: self.main.place(row, found))

    def session_column(self, name: str) -> Column | None:
        """A column of `sessions`, or one of the main table that is constant within sessions."""
        if name not in self._session_columns:
            self._session_columns[name] = self._read_session_column(name)
        return self._session_columns[name]

    @cached_property
    def _session_columns(self) -> dict[str, Column | None]:
        return {}

    def _read_session_column(self, name: str) -> Column | None:
        names = self.session_names
        if fold(name) in ("session", fold(self.options["session"] or "session")):
            return Column("session", "session", pd.Series(names, dtype=object), lambda s: f"session '{names[s]}'")
        side = None
        if "sessions" in self.tables and (found := self.tables["sessions"].find(name)):
            side = side_column(self.tables["sessions"], found, "session", self._session_rows, names)
        if (found := self.main.find(name)) is None:
            return side
        own = main_column(self.main, found, "session", self.session_of, names)
        return own and reconcile(own, side)

    def with_rows(self, main: Table, **state: Any) -> Self:
        """A data set with other rows, and the same side tables and rosters. `main.assign(...)` is the quick case."""
        tables, frozen_state = self._frozen()
        tables, state = tables | {"main": main}, frozen_state | state
        keys = [name for name in map(self.options.get, ("session", "order", "time")) if name]
        if len(main) != len(self.main) or not all(main.shares(name, self.main) for name in keys):
            return self.restore(tables, self.options, state)
        data, kind = object.__new__(type(self)), type(self)
        vars(data).update({name: value for name, value in vars(self).items() if not hasattr(kind, name)})
        vars(data).update(tables=tables, state=state, input_position=np.arange(len(main)))
        del data._sealed
        data._reread(self)
        vars(data)["_sealed"] = True
        return data

    def shuffled(self, rng: np.random.Generator, stay: Sequence[str] = ()) -> Self:
        """Rows in random order within sessions. The order or time column, and those in `stay`, keep their place."""
        return self.reordered(np.lexsort((rng.random(len(self.main)), self.session_of)), stay)

    def reordered(self, rows: np.ndarray, stay: Sequence[str] = ()) -> Self:
        """As `shuffled`, in a given order that keeps each row in its session."""
        fixed = {*stay, *map(self.options.get, ("session", "order", "time"))}
        moved = {name: self.main[name].array.take(rows) for name in self.main.frame.columns if name not in fixed}
        return self.with_rows(self.main.assign(moved))

    def select(self, sessions: Sequence[Any], *, rename: Sequence[str] | None = None) -> Self:
        """Whole sessions, by name. With `rename`, they get new names and may repeat."""
        names = [as_label(name) for name in (sessions if pd.api.types.is_list_like(sessions) else [sessions])]
        if not names or len(rename or names) != len(names):
            raise DataError("select() needs one or more sessions, and any rename= a new name for each.")
        if unknown := sorted(set(names) - set(self.session_names)):
            raise DataError(f"There is no session '{unknown[0]}'. {suggestion(unknown[0], self.session_names)}")
        new_names = list(rename or names)
        tables, state = self._frozen()
        chosen = {}
        for role, table in tables.items():
            key = self.options["session"] if role == "main" else self.session_key(table)
            if key is not None:
                rows = table.rows_with(key, names)
                table = table.take(np.concatenate(rows))
                if rename:
                    table = table.assign({key: np.repeat(new_names, [len(each) for each in rows])})
            chosen[role] = table
        pairs = list(zip(names, new_names, strict=True))
        by_session = {
            key: {new: state[key][old] for old, new in pairs if old in state[key]}
            for key in state.keys() & {"history", "lengths"}
        }
        return self.restore(chosen, self.options, state | by_session)

    def window(self, start: np.ndarray, stop: np.ndarray) -> Self:
        """Each session's rows from `start` up to `stop`, with the earlier ones as history."""
        start = np.maximum(start, self.history)
        stop = np.minimum(stop, np.diff(self.starts))
        rows = (self.position < stop[self.session_of]) & (start < stop)[self.session_of]
        if not rows.any():
            raise DataError(f"One part would hold no {self.noun}. Split at an earlier point.")
        history = {name: int(n) for name, n in zip(self.session_names, start, strict=True) if n}
        lengths = dict(zip(self.session_names, self.full_lengths.tolist(), strict=True))
        return self.with_rows(self.main.take(np.flatnonzero(rows)), history=history, lengths=lengths)

    def split(
        self, *, test: float | Sequence[Any] | None = None, after: int | None = None, random_seed: int | None = None
    ) -> tuple[Self, Self]:
        """Two parts, for fitting and for testing.

        `test` holds out whole sessions: a list of names, or a number or share of them (the last ones, or a random
        choice if `random_seed` is given). `after` cuts each session after that many rows; the later part keeps the
        earlier one as its history.
        """
        if (test is None) == (after is None):
            raise DataError("split() takes either test= (whole sessions) or after= (a cut within each session).")
        if after is not None:
            cut = self.history + require_count("after", after, error=DataError)
            return self.window(self.history, cut), self.window(cut, np.diff(self.starts))
        if isinstance(test, numbers.Real):
            share = float(test)
            n = max(1, round(share * self.n_sessions)) if 0 < share < 1 else require_count("test", test, 1, DataError)
            pool = self.session_names[::-1]
            held = (pool if random_seed is None else list(generator(random_seed).permutation(pool)))[:n]
        else:
            held = [as_label(name) for name in np.atleast_1d(np.array(test, dtype=object))]
        kept = pd.Index(self.session_names).difference(held, sort=False).tolist()
        if not kept or not held:
            raise DataError(
                f"test={test!r} leaves one part without a session (there are {self.n_sessions}). "
                "Hold out fewer, or cut within sessions with after=."
            )
        place = {name: number for number, name in enumerate(self.session_names)}
        return self.select(kept), self.select(sorted(set(held), key=lambda name: place.get(name, -1)))

    def size(self) -> str:
        lengths = np.diff(self.starts) - self.history
        spread = f"s ({lengths.min():,} to {lengths.max():,} each)" if self.n_sessions > 1 else ""
        earlier = f", after {self.history.sum():,} as history" if self.history.any() else ""
        return f"{len(self):,} {self.noun} in {self.n_sessions:,} session{spread}{earlier}"

    def __repr__(self) -> str:
        return "\n  ".join([f"{type(self).__name__}: {self.size()}", *self.describe()])
