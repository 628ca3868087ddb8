"""Simulated events as a data set, and what becomes of each of the events' other columns."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesseq.data.base import main_column
from bayesseq.data.events import Events
from bayesseq.errors import ModelError, listing, warn
from bayesseq.relational.process import EXPLOSION, Simulated

RULES = {"sender": "follow the simulated sender", "receiver": "follow the simulated receiver", "place": "stay in place"}


def _members(events: Events, session: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Seats, with one more in each session for the group."""
    return events.seat_starts[session] + session + place


def _by_member(events: Events, name: str, role: str) -> pd.Series | None:
    members = _members(events, events.session_of, events.sender_of if role == "sender" else events.receiver_of)
    column = main_column(events.main, name, role, members, [""] * (len(events.seat_session) + events.n_sessions))
    return column and column.values


class Rule(NamedTuple):
    kind: str  # a key of `RULES`
    values: Any = None  # by member, of a column that follows an actor


def column_rules(events: Events, used: set[str]) -> dict[str, Rule]:
    """For each column. Those that the model uses are its context or weights, and stay."""
    rules, keys = {}, {events.options[name] for name in ("sender", "receiver", "time", "session")}
    for name in (name for name in events.main.frame.columns if name not in keys):
        stays = name in used or events.session_column(name) is not None
        found = (Rule(role, _by_member(events, name, role)) for role in ("sender", "receiver") if not stays)
        rules[name] = next((rule for rule in found if rule.values is not None), Rule("place"))
    return rules


def describe(rules: dict[str, Rule]) -> list[str]:
    grouped = {text: [name for name in rules if rules[name].kind == rule] for rule, text in RULES.items()}
    lines = [f"in replicates, these {text}: {listing(names, 30)}" for text, names in grouped.items() if names]
    return [*lines, "in replicates, history terms are recomputed, and the roster and the sizes of tied sets are frozen"]


def replicate(events: Events, rules: dict[str, Rule], simulated: Simulated, timed: bool, end: np.ndarray) -> Events:
    rows, session = simulated.rows, events.session_of[simulated.rows]
    if not len(rows):
        raise ModelError("No simulated event came before end=. Raise the Intercept, or narrow its prior.")
    places = dict(zip(("sender", "receiver"), simulated.pairs.T, strict=True))
    columns = {events.options[role]: events.spelt(role, session, place) for role, place in places.items()}
    for name, rule in rules.items():
        if rule.kind != "place":
            columns[name] = rule.values.array.take(_members(events, session, places[rule.kind]))
    if timed:
        columns[events.options["time"]] = events.clock.written(simulated.times)
    flag = None
    if simulated.exploded.any():
        flag = f"exploded, and stopped at {EXPLOSION} times the observed number of events"
    elif len(np.unique(session)) < events.n_sessions:
        flag = "had no event before end=, and is left out"
    if flag:
        warn(f"A simulated session {flag}. Check the coefficients; a half_life= or scaling= keeps counts from growing.")
    end = np.where(simulated.exploded, np.nan, end + events.clock.tick * timed)  # dates are rounded when written
    in_place = np.array_equal(rows, np.arange(len(events.times)))
    return events.ending(end, events.main.take(rows).assign(columns), simulated.pairs if in_place else None, flag=flag)
