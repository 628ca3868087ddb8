"""What a formula's terms may read of the data: columns of actors, dyads and events."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesseq.core.covariates import Expansion, Feature, Learn, covariate, numeric
from bayesseq.core.formula import Factor
from bayesseq.data.base import Column
from bayesseq.data.events import Events
from bayesseq.data.records import Records
from bayesseq.data.table import as_label, encode, fold
from bayesseq.errors import DataError, ModelError, listing, suggestion
from bayesseq.relational.board import CELL, RECEIVER, SENDER
from bayesseq.relational.history import CONTEXT, GIVEN
from bayesseq.relational.program import Memory, Statistic, by_seat, schedule

ROLES = {(SENDER,): "sender", (RECEIVER,): "receiver", (SENDER, RECEIVER): "actor", (CELL,): "dyad"}


def as_factor(column: Any) -> Factor:
    """R users quote their columns."""
    if isinstance(column, numbers.Real):
        raise ModelError(f"{column} is not a column. An interval model has an Intercept already, so remove the term.")
    return Factor(column) if isinstance(column, str) else column


def column_name(factor: Any) -> str:
    return column_name(factor.args[0]) if getattr(factor, "args", None) else str(factor)


@dataclass(frozen=True)
class Scope:
    events: Events
    learn: Learn
    label: str = ""  # of the term being read

    def require_directed(self, instead: str) -> None:
        if not self.events.options["directed"]:
            raise ModelError(f"{self.label} needs a direction, and the events have directed=False. Use {instead}.")

    def records(self, role: str, name: str) -> tuple[Records, Column]:
        """A side table's column, for the members that are ever at risk in this role."""
        events, level = self.events, "dyad" if role == "dyad" else "actor"
        records = events.records.get(level)
        if records is None or (found := records.table.find(name)) is None:
            advice = suggestion(name, records.table.frame.columns) if records else "Pass such a table to bs.Events."
            raise DataError(f"{self.label} needs '{name}' as a column of {level}s=, and there is none. {advice}")
        records = records.covering(events.risk.entry(role))
        return records, records.column(found)

    def side(self, column: Any, parts: tuple[int, ...], role: str = "", *, numbers: bool = False) -> Expansion:
        """A covariate of actors or dyads, as given features with these parts."""
        factor, role = as_factor(column), role or ROLES[parts]
        level = "dyad" if role == "dyad" else "actor"
        if level == "actor" and fold(column_name(factor)) == "actor":
            return self.identities(parts)
        records, found = self.records(role, column_name(factor))
        expansion = covariate(factor, lambda _: found, lambda key, compute: self.learn(f"{role} {key}", compute))
        if numbers and expansion.categorical:
            raise ModelError(f"{self.label} needs numbers, and '{found.name}' holds categories. Use same() or both().")
        name = column_name(factor)
        stem = self.label.replace(f"({factor}", f"({name}", 1)  # a level's label is the same under any reference
        features = [
            replace(
                f,
                label=stem + f.label.removeprefix(name) if expansion.categorical else self.label,
                payload=Statistic(GIVEN, parts, name=f"{role} {f.label}", data=schedule(records, f.payload.array)),
            )
            for f in expansion.features
        ]
        return replace(expansion, features=features)

    def codes(self, column: Any) -> Statistic:
        """A column of actors as positive numbers that are equal where its values are."""
        if (factor := as_factor(column)).is_call and factor.name != "C":
            raise ModelError(f"{self.label} takes a plain column. Write same({column_name(factor)}).")
        records, found = self.records("actor", column_name(factor))
        codes = encode(found.values)[0]
        for gap in np.flatnonzero(codes < 0)[:1]:
            raise DataError(f"{found.place(gap)}: the value is missing, and {self.label} uses it. Fill it in.")
        return Statistic(GIVEN, (SENDER,), name=f"codes {found.name}", data=schedule(records, codes + 1.0))

    def identities(self, parts: tuple[int, ...]) -> Expansion:
        """A fixed effect for each actor who is ever at risk in that role."""
        events, role = self.events, ROLES[parts]
        active = events.risk.entry(role) < np.inf
        present = [events.actors[each] for each in np.unique(events.seat_actor[active])]
        levels = self.learn(f"identities:{role}", lambda: present)
        if unknown := sorted(set(present) - set(levels)):
            raise DataError(f"{self.label} has no effect for {listing(unknown)}, who are new. Use covariates instead.")
        seats = (active & (events.seat_actor == code) for code in events.actor_index.get_indexer(levels))
        statistics = (
            Statistic(GIVEN, parts, name=f"is {level}", data=by_seat(events, chosen))
            for level, chosen in zip(levels, seats, strict=True)
        )
        features = [Feature(f"{self.label}[{level}]", each) for level, each in zip(levels, statistics, strict=True)]
        against_group = events.has_group and RECEIVER in parts  # which is then the reference
        return Expansion(features, categorical=not against_group, symmetric=not against_group)

    def row_column(self, name: str) -> Column:
        if column := self.events.row_column(name):
            return column
        for level, advice in (("actor", f"send({name}), receive({name}) or same({name})"), ("dyad", f"tie({name})")):
            if level in self.events.records and self.events.records[level].table.find(name):
                raise ModelError(f"'{name}' is a column of {level}s, not of events or sessions. Use it as {advice}.")
        raise DataError(f"There is no column '{name}'. {suggestion(name, self.events.column_names())}")

    def context(self, factor: Factor) -> Expansion:
        """A column of sessions, or one of the events, which then holds during the wait for its own event."""
        events, name = self.events, column_name(factor)
        of_sessions = self.learn(f"level:{name}", lambda: events.session_column(name) is not None)
        column = (of_sessions and events.session_column(name)) or self.row_column(name)
        if column.name in (events.options["broadcast"], events.options["sender"], events.options["receiver"]):
            raise ModelError(f"'{name}' is part of the event itself. Use FESnd, FERec or to_everyone() instead.")
        expansion = covariate(factor, lambda _: column, self.learn)
        if column.level == "session":
            return expansion
        values = expansion.features[0].payload.source
        problem = "{value} differs from an event at the same time, so it is no context. Remove the term."
        events.main.refuse(values != values[events.step_starts[events.step_of]], column.name, problem)
        features = [
            replace(f, payload=Statistic(CONTEXT, (), name=f"{column.name}\n{f.label}", data=f.payload.array))
            for f in expansion.features
        ]
        return replace(expansion, features=features)

    def memory(self, half_life: Any = None, window: Any = None, weight: Any = None, equals: Any = None) -> Memory:
        ages = window if isinstance(window, tuple) else (0, np.inf if window is None else window)
        half_life = np.inf if half_life is None else half_life
        plain = all(type(each) in (int, float) for each in (half_life, *ages))
        if not (plain and len(ages) == 2 and half_life > 0 and 0 <= ages[0] < ages[1]):
            raise ModelError(
                f"{self.label} cannot be used. Give half_life a positive number, and window one, or two as in [5, 20]."
            )
        if weight is None and equals is not None:
            raise ModelError(f'{self.label} needs the column too, as in weight=type, equals="{equals}".')
        if weight is None:
            return Memory(half_life, *ages)
        name, main = column_name(as_factor(weight)), self.events.main
        column = self.row_column(name)
        if equals is None:
            weights = numeric(as_factor(weight), self.row_column, self.learn)[1]
            main.refuse(weights < 0, column.name, f"{self.label} gives {{value}} a negative weight. Correct it.")
        else:
            labels, wanted = main.labels(column.name), as_label(equals)
            weights = (labels == wanted).astype(float)
            if not self.learn(f"occurs:{name}={wanted}", lambda: bool(weights.any())):
                raise ModelError(f"No event has {name} '{wanted}'. {suggestion(wanted, set(labels))}")
        return Memory(half_life, ages[0], ages[1], f"{column.name}\n{weight}={equals}", weights)
