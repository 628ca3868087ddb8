"""The rows of an `actors` or `dyads` table, matched to rosters and placed in time."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesseq.data.columns import Column
from bayesseq.data.table import Table, encode
from bayesseq.errors import DataError

if TYPE_CHECKING:
    from bayesseq.data.events import Events


@dataclass(frozen=True)
class Records:
    """Sorted by member and time. A member is a seat (level "actor") or a pair of seats (level "dyad")."""

    events: "Events"
    table: Table
    level: str
    member: np.ndarray
    time: np.ndarray  # from which the row holds
    row: np.ndarray  # -1 where a row is needed and there is none

    @classmethod
    def match(cls, events: "Events", table: Table, level: str) -> "Records":
        keys = key_columns(events, table, level)
        session_key, time_key = events.session_key(table), table.find(events.options["time"], "time")
        time = events.clock.read(table, time_key) if time_key else np.full(len(table), -np.inf)
        labels = [table.labels(key) for key in (*keys, *filter(None, [session_key]))]
        problem = "{value} is listed twice. Keep one row for each, or give the rows a session or a time."
        table.refuse(pd.DataFrame(dict(enumerate([*labels, time]))).duplicated(), keys[0], problem)
        actors = [events.actor_index.get_indexer(each) for each in labels[: len(keys)]]
        if session_key or events.n_sessions == 1:
            row = np.arange(len(table))
            session = pd.Index(events.session_names).get_indexer(labels[-1]) if session_key else 0 * row
        else:
            seats = pd.DataFrame({"actor": events.seat_actor, "session": events.seat_session})
            joined = pd.DataFrame({"actor": actors[0], "row": np.arange(len(table))}).merge(seats)
            row, session = joined["row"].to_numpy(), joined["session"].to_numpy()
        found = np.array([events.seats_for(session, each[row]) for each in actors])
        known = (found >= 0).all(axis=0)
        member = found[0, known] if level == "actor" else events.pairs_for(*found[:, known])
        return cls(events, table, level, member, time[row[known]], row[known]).sorted()

    def sorted(self) -> "Records":
        return self.take(np.lexsort((self.time, self.member)))

    def take(self, chosen: np.ndarray) -> "Records":
        return replace(self, member=self.member[chosen], time=self.time[chosen], row=self.row[chosen])

    @property
    def n_members(self) -> int:
        return len(self.events.seat_session) if self.level == "actor" else int(self.events.pair_starts[-1])

    def places(self, member: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each member's session, and the places of its one or two actors on that session's roster."""
        events = self.events
        if self.level == "actor":
            return events.seat_session[member], member - events.seat_starts[events.seat_session[member]]
        session = np.searchsorted(events.pair_starts, member, side="right") - 1
        return session, *np.divmod(member - events.pair_starts[session], events.sizes[session])

    def first_time(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each member, the time of the first of the chosen records, or infinity."""
        first = np.full(self.n_members, np.inf)
        np.minimum.at(first, self.member[chosen], self.time[chosen])
        return first

    def covering(self, entry: np.ndarray) -> "Records":
        """The records of members who ever enter the risk set, and a missing one for each who does so without a row."""
        opening = self.events.opening[self.places(np.arange(self.n_members))[0]]
        late = np.flatnonzero(self.first_time() > np.maximum(entry, opening))
        kept = self.take(entry[self.member] < np.inf)
        return replace(
            kept,
            member=np.append(kept.member, late),
            time=np.append(kept.time, np.full(len(late), -np.inf)),
            row=np.append(kept.row, np.full(len(late), -1)),
        ).sorted()

    def holding(self, member: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The record in force for each of these members at its time, or -1."""
        times = np.unique(self.time)
        keys = self.member * len(times) + np.searchsorted(times, self.time)
        found = np.searchsorted(keys, member * len(times) + np.searchsorted(times, time, side="right")) - 1
        return np.where(np.append(self.member, -1)[found] == member, found, -1)

    def column(self, name: str) -> Column:
        """A value for each record."""
        table, events = self.table, self.events

        def place(record: int) -> str:
            if self.row[record] >= 0:
                return table.place(self.row[record], name)
            session, *seats = (int(each[0]) for each in self.places(self.member[[record]]))
            who = " to ".join(f"'{events.roster(session)[seat]}'" for seat in seats)
            return f"{table.source} (no row for {who} when first at risk in session '{events.session_names[session]}')"

        values = table.at_rows(name, self.row)
        if (twice := (np.diff(self.member) == 0) & (self.time[1:] == self.time[:-1])).any():
            for record in np.flatnonzero(twice & (np.diff(encode(values)[0]) != 0))[:1]:
                raise DataError(f"{place(record)}: the pair's other direction differs, but directed=False. Keep one.")
        return Column(name, self.level, values, place, (~pd.Index(self.row).duplicated()).astype(int))


def key_columns(events: "Events", table: Table, level: str) -> list[str]:
    options = events.options
    names = [("actor", options["sender"], "sender")] if level == "actor" else []
    names = names or [(options[role], role, role) for role in ("sender", "receiver")]
    keys = [table.find(*each) for each in names]
    if None in keys:
        wanted = "a column 'actor'" if level == "actor" else "the columns 'sender' and 'receiver'"
        raise DataError(f"{table.source} needs {wanted}, with the labels that the events use. Rename its columns.")
    return list(map(str, keys))


def flags(table: Table, column: str) -> np.ndarray:
    """A column of 0 and 1, or of true and false."""
    codes = encode(table[column], ["0", "False", "1", "True"])[0]
    table.refuse(codes < 0, column, "{value} is neither 0 nor 1. Fill in one of them.")
    return codes >= 2
