"""Statistics of a sequence of events, for predictive checks."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesseq.core.contract import Statistic
from bayesseq.data.events import Events
from bayesseq.errors import DataError
from bayesseq.relational import shifts


def shift_counts(events: Events) -> pd.Series:
    """How many events make each participation shift, or repeat the event before them."""
    if not isinstance(events, Events):
        raise DataError("shift_counts() needs bs.Events. Wrap the table: bs.Events(table).")
    pairs, group = np.column_stack([events.sender_of, events.receiver_of]), events.sizes[events.session_of]
    bits = shifts.observed_shifts(pairs, events.step_starts, events.position == 0, group)[events.scored()]
    known = shifts.DIRECTED if events.options["directed"] else shifts.UNDIRECTED
    names = [name for name in known if events.has_group or "0" not in name]
    return pd.Series({name: np.count_nonzero(bits & known[name]) for name in names}, name="count")


@lru_cache(maxsize=1)  # three statistics read each replicate
def _network(events: Events) -> sparse.csr_array:
    """The counts of events between different seats."""
    rows = events.scored() & (events.receiver_of < events.sizes[events.session_of])
    rows &= events.sender_of != events.receiver_of
    first, n = events.seat_starts[events.session_of[rows]], len(events.seat_session)
    counts = sparse.csr_array(
        (np.ones(len(first)), (first + events.sender_of[rows], first + events.receiver_of[rows])), (n, n)
    )
    return counts if events.options["directed"] else counts + counts.T


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else np.nan


def degrees(events: Events) -> pd.Series:
    """How concentrated sending and receiving are (the Herfindahl index, averaged over sessions), and how widely."""
    counts, result = _network(events), {}
    for name, axis in (("out_concentration", 1), ("in_concentration", 0))[: 1 + events.options["directed"]]:
        degree = counts.sum(axis=axis)
        totals = np.bincount(events.seat_session, degree)
        result[name] = _ratio(
            ((degree / np.maximum(totals, 1)[events.seat_session]) ** 2).sum(), np.count_nonzero(totals)
        )
    return pd.Series(result | {"density": _ratio(counts.nnz, events.sizes @ (events.sizes - 1))})


def reciprocity(events: Events) -> float:
    """The share of events that are matched by one in the other direction."""
    counts = _network(events)
    return _ratio(counts.minimum(counts.T).sum(), counts.sum())


def triads(events: Events) -> pd.Series:
    """Among two-paths of pairs that had any event, the shares closed in the same and in the opposite direction."""
    ties = _network(events).minimum(1)
    paths = ties @ ties
    n = paths.sum() - paths.diagonal().sum()
    return pd.Series({"transitive": _ratio((paths * ties).sum(), n), "cyclic": _ratio((paths * ties.T).sum(), n)})


def _waits(events: Events) -> np.ndarray:
    """Between a session's events."""
    rows = events.step_starts[:-1]
    rows = rows[(events.position[rows] > 0) & events.scored()[rows]]
    return events.times[rows] - events.times[rows - 1]


def duration(events: Events) -> float:
    """From the first event to the last, averaged over sessions."""
    return float(_waits(events).sum() / events.n_sessions)


def waits(events: Events) -> pd.Series:
    """The waits' quantiles and sd, over their mean."""
    gaps, names = _waits(events), ["10%", "50%", "90%", "sd"]
    if not gaps.any():
        return pd.Series(np.nan, names)
    with np.errstate(all="ignore"):
        gaps = gaps / gaps.mean()
        return pd.Series([*np.quantile(gaps, [0.1, 0.5, 0.9]), gaps.std(ddof=1) if len(gaps) > 1 else np.nan], names)


def defaults(directed: bool, timed: bool) -> dict[str, Statistic]:
    chosen: list[Any] = [degrees, *[reciprocity] * directed, triads, *[duration, waits] * timed]
    return {"shifts": shift_counts} | {each.__name__: each for each in chosen}
