"""From a design's features to the tables that the kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.covariates import ColumnValues, Feature
from bayesseq.data.events import Events
from bayesseq.data.records import Records
from bayesseq.relational import board as b
from bayesseq.relational import history as h

CHANGEABLE = 0.05  # a context that changes at a greater share of events is not worth logging pair by pair


class Schedule(NamedTuple):
    """A covariate's values, and the times from which they hold."""

    session: np.ndarray
    time: np.ndarray
    place: np.ndarray
    value: np.ndarray


def schedule(records: Records, values: np.ndarray) -> Schedule:
    session, *places = records.places(records.member)
    width = records.events.sizes[session] + records.events.has_group
    return Schedule(session, records.time, places[0] * width + places[1] if places[1:] else places[0], values)


def by_seat(events: Events, chosen: np.ndarray, *, diagonal: bool = False) -> Schedule:
    """1 for the chosen seats, or for their cells on the diagonal."""
    session = events.seat_session[chosen]
    stride = events.sizes[session] + events.has_group + 1 if diagonal else 1
    place = (np.flatnonzero(chosen) - events.seat_starts[session]) * stride
    return Schedule(session, np.full(len(place), -np.inf), place, np.ones(len(place)))


@dataclass(frozen=True)
class Memory:
    half_life: float = np.inf
    newest: float = 0.0  # the ages between which events count
    oldest: float = np.inf
    weight: str | None = None
    weights: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class Statistic:
    """The payload of a feature on the board. Equal ones share their place there."""

    kind: int
    parts: tuple[int, ...]
    variant: int = 0
    scaling: int = h.UNSCALED
    memory: Memory | None = None
    sources: tuple["Statistic", ...] = ()
    by_row: bool = False
    name: str = ""
    data: Any = field(default=None, compare=False)  # a schedule, a column of the events, or a user's function

    @property
    def is_count(self) -> bool:
        """Whether it grows with the number of events."""
        return self.memory is not None and self.kind != h.SHARE and self.scaling == h.UNSCALED

    @property
    def ages(self) -> bool:
        """Whether it changes with time alone."""
        return self.kind == h.LAST or (
            self.memory is not None and (self.memory.newest, self.memory.oldest) != (0, np.inf)
        )

    @property
    def mapped(self) -> bool:
        fades = self.memory is not None and self.memory.half_life < np.inf and self.kind not in (h.SHARE, h.CUSTOM)
        return self.scaling != h.UNSCALED or fades

    @property
    def drifts(self) -> bool:
        """Whether it changes everywhere at nearly every event."""
        if self.kind == h.CONTEXT:
            return bool((np.diff(self.data) != 0).sum() > CHANGEABLE * len(self.data))
        return self.kind == h.LAST or (self.mapped and (self.memory is not None or self.kind == h.RANK))


ONE = Statistic(h.GIVEN, (), name="1")


def of_senders_alone(features: Sequence[Feature]) -> bool:
    return all(isinstance(f.payload, ColumnValues) or set(f.payload.parts) <= {b.SENDER} for f in features)


def _joint_part(statistics: Sequence[Statistic]) -> int:
    """HEAD, SENDER, RECEIVER or CELL, which are bits."""
    return int(np.bitwise_or.reduce([0, *(part for each in statistics for part in each.parts)]))


class Program:
    """Each coefficient and offset is a product of features. Those of whole sessions become its multiplier."""

    def __init__(
        self, events: Events, products: Sequence[Sequence[Feature]], offsets: Sequence[Feature], nested: bool
    ) -> None:
        self.events, self.nested = events, nested
        every = [*products, *([each] for each in offsets)]
        factors = [tuple(f.payload for f in each if isinstance(f.payload, Statistic)) or (ONE,) for each in every]
        distinct = {each: number for number, each in enumerate(dict.fromkeys(factors))}
        term = np.array([distinct[each] for each in factors], np.int64)
        multiplier = np.ones((events.n_sessions, len(every)))
        for position, features in enumerate(every):
            for f in features:
                multiplier[:, position] *= f.payload.array if isinstance(f.payload, ColumnValues) else 1.0
        self.coefficient_term, self.multiplier = term[: len(products)], multiplier[:, : len(products)].copy()
        self.offset = multiplier[:, len(products) :] @ np.eye(len(distinct))[term[len(products) :]]

        sides = [self._side(each) for each in distinct]
        self.streamed = nested or b.ON_PAIR in sides
        # Whether senders are the inner actors. Their rows change together, but a drifting side is cheaper outside.
        self.flipped = b.ON_SENDER not in sides
        self.place: dict[Statistic, int] = {}
        barred = tuple(part for part, role in enumerate(("sender", "receiver"), 1) if role in events.risk.switches)
        self._add(Statistic(h.GIVEN, (*barred, b.CELL), name="barred"))
        rows = [
            [side, *map(self._add, each if side or self.streamed else [_as_one(each)])]
            for side, each in zip(sides, distinct, strict=True)
        ]
        self.terms = np.full((len(rows), max(map(len, rows), default=2)), -1, np.int64)
        for row, filled in zip(self.terms, rows, strict=True):
            row[: len(filled)] = filled
        self.statistics = list(self.place)
        self._tabulate()

    def _side(self, factors: tuple[Statistic, ...]) -> int:
        if self.nested:
            return b.ON_SENDER if _joint_part(factors) <= b.SENDER else b.ON_PAIR
        return max(_joint_part(factors), b.ON_SENDER) if any(each.drifts for each in factors) else b.STEADY

    def _add(self, statistic: Statistic) -> int:
        for source in statistic.sources:
            self._add(source)
        return self.place.setdefault(statistic, len(self.place))

    def _tabulate(self) -> None:
        memories = list(dict.fromkeys(each.memory for each in self.statistics if each.memory))
        columns: list[np.ndarray] = []
        self.memories = np.zeros((len(memories), 4))
        for row, memory in zip(self.memories, memories, strict=True):
            row[:] = memory.half_life, memory.newest, memory.oldest, len(columns) if memory.weight else -1
            columns += [memory.weights] if memory.weight else []
        self.features: Any = np.zeros((len(self.statistics), b.OTHER + 1), np.int64)
        for row, each in zip(self.features, self.statistics, strict=True):
            row[[b.HEAD, *each.parts]] = 1
            row[[b.MAPPED, b.RECENCY, b.BY_ROW]] = each.mapped, each.kind == h.LAST, each.by_row
            row[b.NO_GROUP] = each.mapped and _joint_part([each]) > b.SENDER
            row[b.TRANSIENT] = each.kind == h.PSHIFT or not each.parts
            row[[b.TERM, b.KIND, b.VARIANT]] = -1, each.kind, len(columns) if each.kind == h.CONTEXT else each.variant
            row[b.SCALING] = each.scaling if each.mapped else -1
            row[b.MEMORY] = memories.index(each.memory) if each.memory else -1
            row[[b.SOURCE, b.OTHER]] = [*(self.place[source] for source in each.sources), -1, -1][:2]
            columns += [each.data] if each.kind == h.CONTEXT else []
        steady = np.flatnonzero(self.terms[:, 0] == b.STEADY)
        self.features[self.terms[steady, 1], b.TERM] = steady
        self.columns = np.column_stack([np.zeros((len(self.events.times), 0)), *columns])

    def given(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """All schedules as one, by session and time: each session's first change, the changes, values and times."""
        sessions = np.arange(self.events.n_sessions)
        always = Schedule(sessions, np.full(len(sessions), -np.inf), 0 * sessions, np.ones(len(sessions)))
        found = _barred(self.events)
        for f, each in enumerate(self.statistics):
            if f and each.kind == h.GIVEN:
                found += [(4 * f + part, each.data or always) for part in each.parts or [b.HEAD]]
        session, time, place, value = (np.concatenate(each) for each in zip(*(s for _, s in found), strict=True))
        code = np.repeat([code for code, _ in found], [len(each.time) for _, each in found])
        order = np.lexsort((time, session))
        order = order[((value != 0) | (time > -np.inf))[order]]
        starts = np.searchsorted(session[order], np.arange(len(sessions) + 1))
        return starts, np.column_stack([code, place])[order], value[order], time[order]


def _as_one(factors: tuple[Statistic, ...]) -> Statistic:
    """A steady term as a single unmapped feature, whose changes are then logged."""
    if len(factors) == 1 and not factors[0].mapped:
        return factors[0]
    sources = factors if len(factors) <= 2 else (_as_one(factors[:-1]), factors[-1])
    return Statistic(h.PRODUCT, tuple(filter(None, [_joint_part(factors)])), sources=sources)


def _barred(events: Events) -> list[tuple[int, Schedule]]:
    """The changes of feature 0, by part."""
    found = []
    for n in np.unique(events.sizes):
        (i, j), sessions = np.nonzero(events.risk.never(n)), np.flatnonzero(events.sizes == n)
        place = np.tile(i * (n + events.has_group) + j, len(sessions))
        never = Schedule(np.repeat(sessions, len(i)), np.full(len(place), -np.inf), place, np.ones(len(place)))
        found.append((b.CELL, never))
    for role, (_, records, on) in events.risk.switches.items():
        part = {"sender": b.SENDER, "receiver": b.RECEIVER, "dyad": b.CELL}[role]
        possible = np.ones(len(on), bool)
        if role == "dyad":
            _, i, j = records.places(records.member)
            possible = (i != j) | (events.options["self_loops"] == "keep")
        late = records.take((records.time > -np.inf) & (records.time == records.first_time()[records.member]))
        found.append((part, schedule(late, np.ones(len(late.time)))._replace(time=np.full(len(late.time), -np.inf))))
        found.append((part, schedule(records.take(possible), 1.0 - on[possible])))
    return found
