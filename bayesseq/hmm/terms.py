"""The covariates of a formula: on the observed turns, on simulated ones, and at stated values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.core.covariates import FUNCTIONS, Expansion, Learn, covariate
from bayesseq.core.design import Design, make_design
from bayesseq.core.formula import Factor
from bayesseq.data.base import Column
from bayesseq.data.table import encode
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing, suggestion

LEAST_TURNS, MOSTLY = 20, 0.75  # for a column to count as alternating


def by_turn(turns: Turns, name: str) -> tuple[Column, np.ndarray]:
    """A column of any table, and each turn's place in it."""
    column = turns.column(name)
    if column.level == "session":
        return column, turns.session_of
    if column.name == "speaker":
        turns.require_speakers()
    if column.level == "actor" and (turns.seat_of >= 0).all():
        return column, turns.seat_of
    own = turns.row_column(turns.options["speaker"] if column.name == "speaker" else name)
    if own is None:
        problem = f"the speaker is missing, so '{name}' is unknown. Fill it in, or remove the term."
        turns.main.refuse(turns.seat_of < 0, turns.options["speaker"], problem)
    assert own is not None
    return own, np.arange(len(turns.main))


def levels_by_turn(turns: Turns, name: str, learn: Learn = lambda _, find: find()) -> tuple[np.ndarray, list[str]]:
    """Each turn's level of a grouping column, and the levels."""
    column, place = by_turn(turns, name)
    levels = learn(f"groups:{name}", lambda: encode(column.values)[1])
    codes = encode(column.values, levels)[0]
    if len(bad := place[codes[place] < 0]):
        raise DataError(f"{column.place(bad[0])}: the group is missing or unknown. Use one of {listing(levels)}.")
    return codes[place], levels


def spelt_like(column: pd.Series, labels: list[str]) -> Any:
    """The labels as an array of the column's own type, if it holds them all."""
    codes, first = np.unique(encode(column, labels)[0], return_index=True)
    return column.array.take(first[codes >= 0]) if (codes >= 0).sum() == len(labels) else pd.array(labels, dtype="str")


@dataclass(frozen=True, eq=False)
class Source:
    """Where a feature comes from."""

    factor: Factor  # without `lagged`
    number: int  # among the factor's features
    column: str  # as `Covariates.frame` spells it
    level: str
    lagged: bool
    observed: np.ndarray  # at each turn, before any lag


@dataclass(frozen=True, eq=False)
class Covariates:
    formula: str
    turns: Turns
    learn: Learn
    left_out: Sequence[str] = ()

    @cached_property
    def design(self) -> Design:
        return make_design(self.formula, self._expand, intercept=True, left_out=self.left_out)

    def _expand(self, factor: Factor) -> Expansion:
        lagged = factor.is_call and factor.name == "lagged"
        if lagged and (len(factor.args) != 1 or factor.kwargs or not isinstance(factor.args[0], Factor)):
            raise ModelError(f"{factor} cannot be used. Write lagged(column), which reads the turn before.")
        inner = factor.args[0] if lagged else factor
        if inner.is_call and inner.name not in FUNCTIONS:
            known = FUNCTIONS if lagged else ("lagged", *FUNCTIONS)
            raise ModelError(f"'{inner.name}' is not a term here. {suggestion(inner.name, known)}")
        found: list[tuple[Column, np.ndarray]] = []

        def find(name: str) -> Column:
            if name.startswith("lagged("):
                raise ModelError(f"{factor} cannot be used. Put lagged() outermost, as in lagged(C(x)).")
            found.append(by_turn(self.turns, name))
            return found[-1][0]

        expansion, features = covariate(inner, find, self.learn), []
        column, place = found[-1]
        for number, feature in enumerate(expansion.features):
            name = column.name if column.name == "speaker" or column.level != "row" else self.spelling(column.name)
            source = Source(inner, number, name, column.level, lagged, feature.payload.array[place])
            features.append(
                replace(feature, label=f"lagged({feature.label})" if lagged else feature.label, payload=source)
            )
        return replace(expansion, features=features)

    def spelling(self, name: str) -> str:
        """One name for a column, whatever its case and whichever column holds the speakers."""
        found = self.turns.main.find(name) or self.turns.column(name).name
        return "speaker" if found == self.turns.options["speaker"] else found

    @cached_property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(f.payload for each in self.design.coefficients for f in each.features))

    def matrix(self, value: Callable[[Source], np.ndarray], n: int) -> np.ndarray:
        """Terms by rows, from each source's values."""
        return self.design.products(n, {source: value(source) for source in self.sources}.__getitem__)

    def evaluate(self, source: Source, values: Any, origin: str = "at=") -> np.ndarray:
        """A feature at other values of its column, with levels and constants as they were learned."""
        column = Column(source.column, "session", pd.Series(values), lambda _: f"{origin}, column '{source.column}'")
        return covariate(source.factor, lambda _: column, self.learn).features[source.number].payload.array

    @cached_property
    def alternating(self) -> dict[str, list[float | None]]:
        """The columns that went back and forth in the first data set, as a dialogue's speaker does.

        Each has, for each of its sources, what two turns in a row add up to, if that is nearly always the same.
        """
        return self.learn("alternating", self._find_alternating)

    def _find_alternating(self) -> dict[str, list[float | None]]:
        found, rows = {}, np.flatnonzero(self.turns.position > 1)
        for name in dict.fromkeys(source.column for source in self.sources) if len(rows) >= LEAST_TURNS else ():
            values = np.column_stack([source.observed for source in self.sources if source.column == name])
            stays, returns = ((values[rows] == values[rows - lag]).all(axis=1).mean() for lag in (1, 2))
            if returns > max(MOSTLY, stays + 1 - MOSTLY):
                sums = (values[rows] + values[rows - 1]).T
                found[name] = [usual if (each == (usual := np.median(each))).mean() > MOSTLY else None for each in sums]
        return found

    def _observed(self, source: Source, phase: int | None = None) -> np.ndarray:
        """With a `phase`, an alternating column has the value of the even (0) or odd (1) turns round each."""
        turns, position, own = self.turns, self.turns.position, source.observed
        if phase is None or source.column not in self.alternating:
            return np.roll(own, 1) * (position > 0) if source.lagged else own
        total = self.alternating[source.column][[s for s in self.sources if s.column == source.column].index(source)]
        has_second = (np.diff(turns.starts) > 1)[turns.session_of]
        second = np.where(has_second, np.roll(own, -1), own) if total is None else total - own
        other = np.where(position > 0, np.roll(own, 1), second)
        return np.where((position + source.lagged) % 2 == phase, own, other)

    @cached_property
    def x(self) -> np.ndarray:
        """Terms by turns."""
        return self.matrix(self._observed, len(self.turns.main))

    def at(self, stated: Mapping[str, Any], rows: np.ndarray, phase: int | None = None) -> np.ndarray:
        """Terms by these turns, with some columns (and their lags) at stated values: one, or one for each row."""

        def value(source: Source) -> np.ndarray:
            if source.column not in stated:
                return self._observed(source, phase)[rows]
            return np.broadcast_to(self.evaluate(source, stated[source.column]), len(rows))

        return self.matrix(value, len(rows))

    def rest(self, stated: Sequence[str], phase: int | None = None) -> np.ndarray:
        """Features by turns, of the columns that are not stated."""
        others = [self._observed(source, phase) for source in self.sources if source.column not in stated]
        return np.reshape(others, (len(others), len(self.turns.main)))
