"""What is refused, merged, dropped or warned of when a table of events is first read."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.data.base import warn_of_near_duplicates
from bayesseq.data.clock import has_offset
from bayesseq.data.records import flags, key_columns
from bayesseq.data.table import Table, as_label, encode, sorted_labels
from bayesseq.errors import DataError, listing, warn

if TYPE_CHECKING:
    from bayesseq.data.events import Events

ONE_RECEIVER = 'Give each receiver a row at the same time, and pass ties="simultaneous".'


def require_consistent(options: dict[str, Any], main: Table) -> None:
    if options["sender"] == options["receiver"]:
        raise DataError(f"sender= and receiver= both name '{options['sender']}'. Name two columns.")
    receivers = main[options["receiver"]]
    if receivers.dtype == object:
        listed = receivers.map(pd.api.types.is_list_like)
        main.refuse(listed, options["receiver"], f"{{value}} is a list. {ONE_RECEIVER}")
    if not options["directed"] and options["everyone"] is not None:
        raise DataError("An event to everyone has a direction. Drop directed=False, or everyone= and broadcast=.")
    timed = [name for name in ("start", "end", "broadcast") if options[name] is not None]
    timed += ['ties="simultaneous"'] * (options["ties"] == "simultaneous")
    if timed and options["time"] is None:
        raise DataError(f"{timed[0]} needs times, and {main.source} has no column 'time'. Name one with time=.")


def appearing(main: Table, options: dict[str, Any]) -> Table:
    roles = [main[options[role]].map(as_label, na_action="ignore") for role in ("sender", "receiver")]
    sessions = {options["session"]: np.tile(main.labels(options["session"]), 2)} if options["session"] else {}
    seats = pd.DataFrame({"actor": np.concatenate(roles), **sessions}).dropna().drop_duplicates()
    return Table(seats[seats["actor"] != ""], "the roster")


def one_row_an_event(main: Table, options: dict[str, Any]) -> tuple[Table, dict[str, Any]]:
    """Merge each broadcast's rows and drop self-loops, as asked. Returns what to tell the user too."""
    state: dict[str, Any] = {}
    sender, receiver = options["sender"], options["receiver"]
    if options["broadcast"]:
        marked = flags(main, options["broadcast"])
        keys = [main.labels(key) for key in (sender, options["session"]) if key]
        repeated = pd.DataFrame(dict(enumerate([*keys, main.moments(options["time"]).array, marked]))).duplicated()
        main = main.assign({receiver: main[receiver].astype(object).mask(marked, options["everyone"])})
        main = main.assign({receiver: main.labels(receiver)}).take(np.flatnonzero(~(marked & repeated)))
        state["broadcasts"] = [int(marked.sum()), int((marked & ~repeated).sum())]
    if options["self_loops"] == "drop":
        loops = main.labels(sender) == main.labels(receiver)
        if loops.all():
            raise DataError(f'Every row of {main.source} is a self-loop. Check the columns, or use self_loops="keep".')
        main, state["dropped_loops"] = main.take(np.flatnonzero(~loops)), int(loops.sum())
    return main, state


def require_like_zones(events: "Events") -> None:
    """A time without an offset, beside times with one, could be local or UTC."""
    options, others = events.options, {}
    if events.clock.kind != "dates" or events.clock.zone is not None:
        return
    for table in filter(None, map(events.tables.get, ("actors", "dyads"))):
        if column := table.find(options["time"], "time"):
            others[f"{table.source}, column '{column}'"] = table[column]
    for name in filter(options.get, ("start", "end")):
        given = events.session_column(options[name])
        others[f"{name}="] = given.values if given else pd.Series([options[name]])
    for place, times in others.items():
        if has_offset(times) != has_offset(events.main[options["time"]]):
            raise DataError(
                f"Of {place} and the events' times, only one states its offset from UTC, so they may be hours apart. "
                "Write both with an offset, or both without."
            )


def warn_of_doubts(events: "Events") -> None:
    options = events.options
    warn_of_near_duplicates(events.actors, "actors")
    if not events.warn_of_sessions():
        events.warn_of_order("time")
    roster = set(events.actors)
    if joined := [a for a in events.actors if a not in (parts := re.split(r"\s*[,;|]\s*", a)) and roster >= set(parts)]:
        warn(f"'{joined[0]}' counts as one actor, but looks like a list of several. {ONE_RECEIVER}")
    if events.has_group and not (events.receiver_of == events.sizes[events.session_of]).any():
        warn(f"No event goes to '{options['everyone']}', yet the group is at risk. Check everyone= or broadcast=.")
    if dyads := events.tables.get("dyads"):
        known = {*events.actors, options["everyone"]}
        if actors := events.tables.get("actors"):
            known |= set(actors.labels(key_columns(events, actors, "actor")[0]))
        named = {label for key in key_columns(events, dyads, "dyad") for label in encode(dyads[key])[1]}
        if named - known:
            warn(
                f"{dyads.source} names {listing(sorted_labels(named - known))}, who are on no roster, so those "
                "rows are not used. List them in actors=, or remove the rows."
            )
    if options["time"]:
        _warn_of_a_long_gap(events)


def _warn_of_a_long_gap(events: "Events") -> None:
    for session in range(events.n_sessions):
        first, last = events.starts[session : session + 2]
        times = np.unique(np.r_[events.start[session], events.times[first:last], events.end[session]])
        gaps = np.diff(times[~np.isnan(times)])
        # Among few events, a gap of a fifth comes by chance.
        if len(gaps) > 1 and gaps.max() > gaps.sum() * max(0.2, 1 - (1e-4 / len(gaps)) ** (1 / (len(gaps) - 1))):
            row = min(first + np.searchsorted(events.times[first:last], times[gaps.argmax() + 1]), last - 1)
            place = events.main.place(row, events.options["time"])
            warn(
                f"One gap, next to {place}, is {gaps.max() / gaps.sum():.0%} of "
                "its session. Check for impossible times and check start= and end=, or split the session there."
            )
            break
