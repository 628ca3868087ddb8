"""An emission bound to data: its numbers, its parameters, and how to simulate it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesseq.core.covariates import Learn, numeric
from bayesseq.core.formula import Factor
from bayesseq.core.parameters import Parameter, Values
from bayesseq.data.base import Column
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError
from bayesseq.hmm.terms import by_turn


@dataclass(frozen=True, eq=False)
class Channel(ABC):
    spec: Any
    name: str  # of its main parameter
    turns: Turns
    states: list[str]
    learn: Learn

    @cached_property
    def columns(self) -> list[str]:
        """As the turns spell them."""
        names = getattr(self.spec, "columns", None) or [self.spec.column]
        found = [self.turns.main.find(self.turns.options["speaker"] if n == "speaker" else n) for n in names]
        if None in found:
            missing = names[found.index(None)]
            by_turn(self.turns, missing)
            raise DataError(f"'{missing}' is in a side table, so no state can emit it. Put it among the turns.")
        return list(map(str, found))

    def numbers(self, blank: float | None = None) -> np.ndarray:
        """Turns by columns. Given a `blank`, it fills the turns that have no value at all."""
        frame = self.turns.main.frame[self.columns]
        if (
            all(kind.kind in "iuf" for kind in frame.dtypes)
            and np.isfinite(plain := frame.to_numpy(float, na_value=np.nan)).all()
        ):
            return plain
        missing = frame.isna().to_numpy()
        empty = missing.all(axis=1) & (blank is not None)
        self.refuse(missing & ~empty[:, None], "the value is missing, and is emitted. Fill it in, or remove the turn.")

        def find(name: str) -> Column:
            column = self.turns.column(name, "row")
            return replace(column, values=column.values.mask(empty, blank)) if empty.any() else column

        return np.column_stack([numeric(Factor(name), find, self.learn)[1] for name in self.columns])

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        for place in np.flatnonzero(bad.any(axis=0)):
            self.turns.main.refuse(bad[:, place], self.columns[place], problem)

    @property
    def parameters(self) -> list[Parameter]:
        return []

    @property
    @abstractmethod
    def features(self) -> Any:
        """Turns by columns, dense or sparse, in which similar turns lie close together."""

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def draw(
        self, values: Values, states: np.ndarray, rows: np.ndarray, position: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        """The columns of turns in these states, which stand in for these observed `rows`."""
