"""Who spoke when."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayesseq.data import reshaping
from bayesseq.data.base import SessionData, keyed_alike, warn_of_near_duplicates
from bayesseq.data.columns import Column, agree, main_column, reconcile, side_column
from bayesseq.data.files import read_table
from bayesseq.data.table import WHOLE_NUMBER, Table, fold, sorted_labels
from bayesseq.data.transcripts import read_transcripts
from bayesseq.errors import DataError, listing, require_choice, suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Turns(SessionData):
    """Turns in order within sessions.

    Parameters
    ----------
    table
        A pandas or Polars frame, or the path of a CSV, TSV, gzip, Excel or Parquet file, with a row for each turn.
    speaker, session, order
        Column names. Each defaults to the column of its own name. Without a session column there is one session,
        and without an order column row order holds.
    actors
        A table keyed by `actor` (or the speaker column's name), and by session if it has that column. If it lists
        sessions, or there is only one, it is the roster: those who could have spoken.
    sessions
        A table keyed by session.
    missing
        With "keep", a turn without a speaker keeps its place, is not scored and matches no lag.

    A *seat* is one speaker on one session's roster. `seat_of` gives each turn's seat, or -1 if its speaker is missing.
    """

    noun = "turns"

    speakers: list[str]
    seat_of: np.ndarray
    seat_session: np.ndarray
    seat_speaker: np.ndarray
    seat_starts: np.ndarray  # each session's first seat, and the seat count

    def __init__(
        self,
        table: Any,
        *,
        speaker: str | None = None,
        session: str | None = None,
        order: str | None = None,
        actors: Any = None,
        sessions: Any = None,
        missing: Literal["error", "keep"] = "error",
    ) -> None:
        require_choice("missing", missing, ["error", "keep"], DataError)
        keys = [speaker or "speaker", session, "session_id", "session", "actor"]
        given = {"main": table, "actors": actors, "sessions": sessions}
        tables = {
            role: read_table(source, "turns" if role == "main" else role, [*keys, order], keys)
            for role, source in given.items()
            if source is not None or role == "main"
        }
        main = tables["main"]
        columns = {"speaker": speaker, "session": session, "order": order}
        options = {argument: main.column_for(argument, name) for argument, name in columns.items()}
        self._load(keyed_alike(tables, options["session"]), options | {"missing": missing}, {})
        warn_of_near_duplicates(self.speakers, "speakers")
        if not self.warn_of_sessions():
            self.warn_of_order("order")

    @classmethod
    def from_transcript(
        cls,
        source: Any,
        *,
        format: Literal["text", "vtt", "jsonl"] | None = None,
        pattern: str | re.Pattern[str] | None = None,
        speakers: Iterable[str] | None = None,
        merge: bool | None = None,
        actors: Any = None,
        sessions: Any = None,
        missing: Literal["error", "keep"] = "error",
    ) -> "Turns":
        """Turns with their `text`, `words` and `line`, from "NAME: text" files, WebVTT, or JSON Lines chat logs.

        Parameters
        ----------
        source
            A file, a folder, a list of them, or a dict of each session's text. A file is a session.
        format
            By default, from each file's name.
        pattern
            For other layouts, a regular expression with a group `speaker`. A turn runs from one match to the next,
            unless there is a group `text`. Other named groups become columns.
        speakers
            The only names that can start a turn, where speech has colons too.
        merge
            Whether a speaker's consecutive turns become one. By default they do in WebVTT, whose cues are short.
        """
        frame, notes, kind = read_transcripts(source, format, pattern, speakers, missing)
        turns = cls(frame, actors=actors, sessions=sessions, missing=missing)
        turns = cls.restore(turns.unsorted_tables(), turns.options, {"prepared": notes})
        return turns.merge_repeats() if (kind == "vtt" if merge is None else merge) else turns

    def _order(self, main: Table) -> np.ndarray | None:
        return None if self.options["order"] is None else main.moments(self.options["order"]).to_numpy()

    def _prepare(self) -> None:
        if (order := self._order(self.main)) is not None:
            tied = np.append(False, (order[1:] == order[:-1]) & (np.diff(self.session_of) == 0))
            problem = "{value} occurs twice in one session. Number the turns apart, or drop order= to use row order."
            self.main.refuse(tied, self.options["order"], problem)
        roster = self._roster_table()
        session, codes, labels = self._actor_keys(roster) if roster else (self.session_of, *self._spoken())
        present = (session >= 0) & (codes >= 0)
        listed = np.flatnonzero(np.bincount(codes[present]))
        self.speakers = labels if len(listed) == len(labels) else sorted_labels(labels[each] for each in listed)
        keys = self._seat_key(session[present], self._speaker_codes(labels)[codes[present]])
        self._seats = pd.Index(np.sort(pd.unique(keys)))
        self.seat_session, self.seat_speaker = np.divmod(self._seats.to_numpy(), max(len(self.speakers), 1))
        self.seat_starts = np.searchsorted(self.seat_session, np.arange(self.n_sessions + 1))
        self._seat_rows = {
            role: self._match_seats(self.tables[role]) for role in self.tables.keys() & {"actors", "seats"}
        }
        self._seat_turns()

    def _reread(self, earlier: "Turns") -> None:
        if not self.speakers:
            self._prepare()
            return
        self._seat_rows = self._seat_rows | {"seats": np.arange(self.n_seats)}
        if "seat_names" in vars(earlier):
            self.seat_names = earlier.seat_names
        if not self.main.shares(self.options["speaker"], earlier.main):
            self._seat_turns()

    def _spoken(self) -> tuple[np.ndarray, list[str]]:
        column = self.options["speaker"]
        codes, labels = self.main.codes(column) if column else (np.full(len(self.main), -1), [])
        if column and self.options["missing"] == "error":
            problem = 'the speaker is missing. Fill it in, or pass missing="keep" to leave the turn in place unscored.'
            self.main.refuse(codes < 0, column, problem)
        return codes, labels

    def _seat_turns(self) -> None:
        codes, labels = self._spoken()
        speaker = self._speaker_codes(labels)[codes]
        self.seat_of = np.maximum(self.seats_for(speaker), -1)
        if (roster := self._roster_table()) and self.options["speaker"]:
            problem = (
                f"speaker {{value}} is not on that session's roster. Add them to {roster.source}, or respell them."
            )
            self.main.refuse((codes >= 0) & (self.seat_of < 0), self.options["speaker"], problem)

    def _speaker_codes(self, labels: list[str]) -> np.ndarray:
        """Each label's position in `speakers` or -1, and a last -1 for the code of a gap."""
        found = np.arange(len(labels)) if labels == self.speakers else pd.Index(self.speakers).get_indexer(labels)
        return np.append(found, -1)

    def _seat_key(self, session: np.ndarray, speaker: np.ndarray) -> np.ndarray:
        return session * max(len(self.speakers), 1) + speaker

    def _actor_keys(self, table: Table) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """The session (-1 if it has no turns here) and the actor's code of each row of a side table, and the actors."""
        actor, key = table.find("actor", self.options["speaker"], "speaker"), self.session_key(table)
        if actor is None:
            raise DataError(f"{table.source} has no column 'actor'. Give the column of speakers' names that name.")
        codes, actors = table.keys(actor)
        session, names = table.keys(key) if key else (0 * codes, self.session_names[:1])
        if not (pairs := pd.Index(session * len(actors) + codes)).is_unique:
            problem = "{value} is listed twice. Keep one row for each actor, or one for each session and actor."
            table.refuse(pairs.duplicated(), actor, problem)
        return pd.Index(self.session_names).get_indexer(names)[session], codes, actors

    def _match_seats(self, table: Table) -> np.ndarray:
        """Each seat's row in a side table, or -1."""
        session, codes, actors = self._actor_keys(table)
        speaker, by_session = self._speaker_codes(actors)[codes], self.session_key(table) is not None
        rows = np.flatnonzero((session >= 0) & (speaker >= 0))
        places = self._seats.get_indexer(self._seat_key(session, speaker)[rows]) if by_session else speaker[rows]
        found = np.full((self.n_seats if by_session else len(self.speakers)) + 1, -1)  # the last is for those unseated
        found[places] = rows
        return found[:-1] if by_session else found[self.seat_speaker]

    @property
    def n_seats(self) -> int:
        return len(self.seat_session)

    @property
    def speaker_of(self) -> np.ndarray:
        """Each turn's speaker as a position in `speakers`, or -1 if missing."""
        return np.append(self.seat_speaker, -1)[self.seat_of]

    @property
    def repeated(self) -> np.ndarray:
        """Whether each turn's speaker also took the turn before."""
        return (self.seat_of == np.roll(self.seat_of, 1)) & (self.seat_of >= 0) & (self.position > 0)

    @cached_property
    def speaker_values(self) -> Any:
        """`speakers`, as the speaker column spells them: an array of its own type if that can hold them all."""
        column = self.main[self.options["speaker"]]
        first = np.full(len(self.speakers) + 1, -1)
        first[self.speaker_of[::-1]] = np.arange(len(column))[::-1]
        if (first[:-1] >= 0).all():
            return column.array.take(first[:-1])
        names = pd.Series(self.speakers)
        numbered = column.dtype.kind in "iuf" and names.str.fullmatch(WHOLE_NUMBER).all()
        return (names.astype("int64") if numbered else names).array

    def seat_values(self, name: str) -> Any:
        """The array of a column that is constant within seats."""
        return (
            self._seat_table[name].array if name in self._seat_table.frame else self.column(name, "actor").values.array
        )

    def seats_for(self, speaker_of: np.ndarray) -> np.ndarray:
        """The seats of another sequence of speakers: -1 where missing, and -2 where not on the roster."""
        found = self._seats.get_indexer(self._seat_key(self.session_of, speaker_of))
        found[(found < 0) | (speaker_of < 0) | (speaker_of >= len(self.speakers))] = -2
        found[speaker_of == -1] = -1
        return found

    def require_speakers(self) -> None:
        self.main.column_for("speaker", self.options["speaker"], required=True)
        if not self.speakers:
            raise DataError(f"No turn in {self.main.source} has a speaker. Check the column named by speaker=.")

    @cached_property
    def seat_names(self) -> list[str]:
        """Each seat as "session, speaker"."""
        pairs = zip(self.seat_session.tolist(), self.seat_speaker.tolist(), strict=True)
        return [f"{self.session_names[session]}, {self.speakers[speaker]}" for session, speaker in pairs]

    def actor_column(self, name: str) -> Column | None:
        """A column with a value for each seat: one of `actors`, or one that is constant within session and speaker."""
        if fold(name) in ("speaker", fold(self.options["speaker"])):
            speakers = pd.Series(np.array(self.speakers, dtype=object)[self.seat_speaker])
            return Column("speaker", "actor", speakers, lambda seat: f"session and speaker '{self.seat_names[seat]}'")
        sides = (
            side_column(self.tables[role], found, "actor", self._seat_rows[role], self.seat_names)
            for role in ("seats", "actors")
            if role in self.tables and (found := self.tables[role].find(name))
        )
        side = next(sides, None)
        if (found := self.main.find(name)) is None:
            return side
        own = main_column(self.main, found, "actor", self.seat_of, self.seat_names)
        return own and reconcile(own, side)

    def column(self, name: str, level: str | None = None) -> Column:
        """A variable at the given level, or else at the coarsest one at which it is constant."""
        readers = {"session": self.session_column, "actor": self.actor_column, "row": self.row_column}
        if level is None and fold(name) in ("speaker", fold(self.options["speaker"])):
            level = "actor"
        for reader in [readers[level]] if level else readers.values():
            if column := reader(name):
                return column
        if level and self.main.find(name):
            raise DataError(f"'{name}' was constant for each {level} in the fitted data, but varies here. Correct it.")
        raise DataError(f"There is no column '{name}'. {suggestion(name, self.column_names())}")

    @cached_property
    def _seat_table(self) -> Table:
        """The roster with the speakers' own columns, which a replicate's rows may no longer show."""
        columns = {"actor": pd.array(self.speakers, dtype="str").take(self.seat_speaker)}
        if self.options["session"]:
            columns[self.options["session"]] = pd.array(self.session_names, dtype="str").take(self.seat_session)
        for name in self.main.frame.columns.difference([*columns, self.options["speaker"]]):
            if self.session_column(name) is None and (column := self.actor_column(name)):
                columns[name] = column.values
        return Table(pd.DataFrame(columns), "the roster")

    def _frozen(self) -> tuple[dict[str, Table], dict[str, Any]]:
        if not self.speakers:
            return self.tables, self.state
        return self.tables | {"seats": self._seat_table}, self.state | {"inferred_roster": self.roster_is_inferred}

    def with_options(self, **options: Any) -> "Turns":
        """The same rows, in their sorted order, under another `order` or `missing`."""
        return self.restore(self.tables, self.options | options, self.state)

    def reclock(self, by: str, *, every: float) -> "Turns":
        """The same talk on another clock.

        `by` names a column of lengths, such as "words": each turn becomes a row for every so many of them, and a short
        turn still counts once. With "turns", each block of so many becomes one row, of whoever took most of them.
        """
        return reshaping.reclock(self, by, every)

    def merge_repeats(self, how: Mapping[str, str] | None = None) -> "Turns":
        """A speaker's consecutive turns as one.

        Lengths such as `words` are summed, `text` is joined, `end` is the last, and other columns are the first.
        `how` gives columns a rule of their own: "first", "last", "sum", "mean", "min", "max" or "join".
        """
        return reshaping.merge_repeats(self, how or {})

    def group_rare(self, fewer_than: int = 10, *, label: str = "Other", keep: Iterable[Any] | None = None) -> "Turns":
        """Speakers with fewer turns than this over all sessions, or those not in `keep`, as one speaker.

        Where they differ in an attribute, the group has the label if it is text, and a gap if it is a number.
        """
        return reshaping.group_rare(self, fewer_than, label, keep)

    def _disagreements(self) -> list[str]:
        members = {"actors": (self._seat_rows.get("actors"), self.seat_of)}
        members["sessions"] = (getattr(self, "_session_rows", None), self.session_of)
        keys = {fold(key) for key in (self.options["speaker"], self.options["session"], "actor", "session")}
        return [
            f"'{name}' differs between the turns and {table.source}; the turns' column is meant"
            for role, (rows, member) in members.items()
            if rows is not None and (table := self.tables[role])
            for name in table.frame.columns
            if fold(name) not in keys and (own := self.main.find(name))
            if not agree(self.main[own], side_column(table, name, role, np.append(rows, -1)[member], []).values)
        ]

    def describe(self) -> list[str]:
        lines = []
        if self.speakers:
            sizes = np.diff(self.seat_starts)
            each = f"{sizes.min()} to {sizes.max()}" if sizes.min() < sizes.max() else f"{sizes.min()}"
            silent = self.n_seats - np.count_nonzero(np.bincount(self.seat_of[self.seat_of >= 0]))
            source = "inferred from who speaks in each session, which looks ahead"
            lines += [
                f"speakers: {len(self.speakers):,} ({listing(self.speakers, 6)}), {each} a session",
                f"roster: {source if self.roster_is_inferred else 'from the actors table'}"
                + (f"; {silent:,} places on it are silent" if silent else ""),
            ]
            if gaps := int((self.seat_of < 0).sum()):
                lines.append(f"missing speakers: {gaps:,} turns keep their place and are not scored")
        lines.append(f"order: {self.options['order'] or 'as the rows stand'}")
        lines.append(f"columns: {listing(self.main.frame.columns, 12)}")
        for role in ("actors", "sessions"):
            if role in self.tables:
                lines.append(f"{role} table: {listing(self.tables[role].frame.columns, 12)}")
        return lines + [f"prepared: {step}" for step in self.state.get("prepared", [])] + self._disagreements()

    def plot(self, session: Any = None) -> "Figure":
        """Who spoke at each turn of one session, by default the first. Without speakers, the sessions' lengths."""
        from bayesseq.data.figures import new_figure, plain

        if not self.speakers and session is None:
            figure, (axes,) = new_figure()
            axes.bar(*np.unique(np.diff(self.starts), return_counts=True))
            axes.set(xlabel="Turns", ylabel="Sessions")
            return figure
        self.require_speakers()
        part = self.select([self.session_names[0] if session is None else session])
        spoken = part.seat_of >= 0
        order = np.argsort(np.bincount(part.seat_of[spoken], minlength=part.n_seats), kind="stable")
        figure, (axes,) = new_figure(size=(9, 1.4 + 0.2 * part.n_seats))
        axes.plot(part.position[spoken] + 1, np.argsort(order)[part.seat_of[spoken]], "|", markersize=8)
        axes.set_yticks(range(part.n_seats), [plain(part.speakers[each]) for each in part.seat_speaker[order]])
        axes.set(xlabel="Turn", ylabel="Speaker", title=plain(f"Session {part.session_names[0]}"))
        return figure
