"""The terms of a recurrence formula, and what each column means in one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesseq.core.covariates import FUNCTIONS, ColumnValues, Expansion, Feature, Learn, covariate
from bayesseq.core.design import Design, TermTable, make_design
from bayesseq.core.formula import Factor
from bayesseq.data.base import Column
from bayesseq.data.table import fold
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError

MOST_LAG = 1_000
TERMS = TermTable("recurrence")


@dataclass(frozen=True)
class Lags:
    """A weighted count of the candidate's turns at these distances."""

    weights: Mapping[int, float]


@dataclass(frozen=True)
class Holding:
    """The candidate's share of the last turns. Beside a lag it is read at the earlier turn, which it includes."""

    window: int


def _distances(name: str, given: Sequence[Any]) -> list[int]:
    spans = [each for item in given for each in (item if isinstance(item, tuple) else [item])]
    if not spans or not all(isinstance(each, range) or type(each) is int for each in spans):
        raise ModelError(f"{name}() takes whole numbers or ranges, as in {name}(1:4) or {name}(1, 2, 8).")
    ranges = [each if isinstance(each, range) else range(each, each + 1) for each in spans]
    if any(each.start < 1 or each.stop - 1 > MOST_LAG for each in ranges):
        raise ModelError(f"{name}() reaches from 1 to {MOST_LAG:,} turns back. Use distances in that range.")
    return list(dict.fromkeys(distance for each in ranges for distance in each))


@TERMS.add
def lag(turns: Turns, *distances: Any) -> list[Feature]:
    return [Feature(f"lag({distance})", Lags({distance: 1.0})) for distance in _distances("lag", distances)]


@TERMS.add
def recent(turns: Turns, *distances: Any) -> list[Feature]:
    label = str(Factor("recent", distances, is_call=True))
    return [Feature(label, Lags(dict.fromkeys(_distances("recent", distances), 1.0)))]


@TERMS.add
def holding(turns: Turns, window: Any) -> list[Feature]:
    if type(window) is not int:
        raise ModelError("holding() takes one number of turns, as in holding(10).")
    return [Feature(f"holding({window})", Holding(*_distances("holding", [window])))]


@TERMS.add
def progress(turns: Turns) -> list[Feature]:
    completed = (turns.position + 1) / turns.full_lengths[turns.session_of]
    return [Feature("progress()", ColumnValues("progress()", "exogenous", completed))]


def register_term(name: str, weights: Callable[..., Mapping[int, float]]) -> None:
    """Add a term to recurrence formulas. `weights` takes the term's arguments and returns a weight for each lag.

    >>> register_term("fading", lambda rate: {lag: rate**lag for lag in range(1, 21)})

    Then `fading(0.8)` is a term. A saved fit holds only its name, so register it again before `bs.load`.
    """

    def term(turns: Turns, *args: Any, **kwargs: Any) -> list[Feature]:
        label = str(Factor(name, args, tuple(kwargs.items()), is_call=True))
        try:
            found = {distance: float(weight) for distance, weight in weights(*args, **kwargs).items()}
        except (TypeError, AttributeError) as error:
            raise ModelError(
                f"{label}: {error}. Its function must take these arguments and return {{lag: weight}}."
            ) from error
        if not np.isfinite(list(found.values())).all() or not any(found.values()):
            raise ModelError(f"{label} has weights that are all zero, or not finite. Correct its function.")
        size = max(map(abs, found.values()))
        return [
            Feature(
                label, Lags(dict(zip(_distances(name, [*map(int, found)]), found.values(), strict=True))), size, size
            )
        ]

    TERMS.register(name, term)


def recurrence_design(
    formula: str, turns: Turns, exogenous: Sequence[str], learn: Learn, left_out: Sequence[str]
) -> Design:
    """Covariates get the level "session", "actor", "exogenous" (given before the turn) or "row" (the turn's own)."""
    declared = {fold(name) for name in exogenous}
    for name in exogenous:
        if turns.row_column(name) is None or fold(name) == fold(turns.options["speaker"]):
            turns.column(name)
            raise DataError(f"'{name}' cannot be exogenous. Name columns of the turns, other than the speaker.")

    def find(name: str) -> Column:
        if fold(name) in declared:
            return replace(turns.column(name, "row"), level="exogenous")
        return turns.column(name, learn(f"level:{name}", lambda: turns.column(name).level))

    def expand(factor: Factor) -> Expansion:
        if factor.is_call and factor.name not in FUNCTIONS:
            return Expansion(TERMS.call(factor, turns))
        if not factor.is_call and factor.name in TERMS and fold(factor.name) not in map(fold, turns.column_names()):
            raise ModelError(f"'{factor}' is a term and needs brackets, as in lag(1:4), holding(10) or progress().")
        expansion = covariate(factor, find, learn)
        return replace(expansion, symmetric=not factor.is_call and expansion.features[0].payload.name == "speaker")

    def cancels(features: Sequence[Feature]) -> bool:
        return all(isinstance(f.payload, ColumnValues) and f.payload.level != "actor" for f in features)

    return make_design(formula, expand, intercept=False, cancels=cancels, left_out=left_out)
