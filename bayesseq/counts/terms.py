"""From a formula to the columns of a count model, and what a plain Poisson regression says about them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesseq.core.covariates import FUNCTIONS, Expansion, Learn, covariate, numeric
from bayesseq.core.design import Coefficient, Design, make_design
from bayesseq.core.formula import Factor, parse
from bayesseq.data.columns import Column
from bayesseq.data.counts import Counts
from bayesseq.errors import ModelError, suggestion
from bayesseq.inference.identify import LinearLikelihood

if TYPE_CHECKING:
    from bayesseq.counts.base import CountModel


def count_design(
    formula: str, data: Counts, learn: Learn, left_out: Iterable[str], *, intercept: bool, lasting: bool
) -> Design:
    def find(name: str) -> Column:
        column = data.column(name)
        if column.name == data.options["count"]:
            raise ModelError(f"'{name}' is the count, so it cannot predict itself. For its lags, use bs.PAR.")
        return column

    def expand(factor: Factor) -> Expansion:
        if not factor.is_call or factor.name in FUNCTIONS:
            return covariate(factor, find, learn)
        if factor.name != "lasting":
            known = [*FUNCTIONS, "offset", "lasting"]
            raise ModelError(f"'{factor.name}' is not a term of count models. {suggestion(factor.name, known)}")
        if not lasting:
            raise ModelError(f"{factor} needs a level that walks. Use bs.IntegratedCounts, or a plain column.")
        if len(factor.args) != 1 or factor.kwargs:
            raise ModelError(f"{factor} cannot be used. Write lasting(column).")
        inner = covariate(factor.args[0], find, learn)
        return replace(inner, features=[replace(each, label=f"lasting({each.label})") for each in inner.features])

    if not intercept and any(each.intercept and not each.terms for each in parse(formula).pooled):
        raise ModelError("A pooled intercept is not identified: each series has its own level already. Remove it.")
    return make_design(formula, expand, intercept=intercept, offsets=True, left_out=left_out)


def is_lasting(coefficient: Coefficient) -> bool:
    return any(feature.label.startswith("lasting(") for feature in coefficient.features)


def _by_row(values: np.ndarray, level: str, data: Counts) -> np.ndarray:
    return values[data.session_of] if level == "session" else values


def columns(design: Design, data: Counts) -> np.ndarray:
    """Coefficients by rows."""
    return design.products(len(data.main), lambda column: _by_row(column.array, column.level, data))


def offsets(design: Design, data: Counts, learn: Learn) -> np.ndarray:
    total = np.zeros(len(data.main))
    for each in design.offsets:
        column, values = numeric(each, data.column, learn)
        if np.abs(values).max() > 100:
            raise ModelError(
                f"offset({each}) reaches {np.abs(values).max():g} on the log scale. Use offset(log({each}))."
            )
        total += _by_row(values, column.level, data)
    return total


def offset_columns(design: Design) -> list[str]:
    def innermost(factor: Any) -> str:
        return innermost(factor.args[0]) if factor.is_call else factor.name

    return [innermost(each) for each in design.offsets]


class Regression(LinearLikelihood):
    """The Poisson regression that every model becomes when its level stands still.

    It is concave, unlike the models themselves, and has the same collinear and separated terms. A model without an
    intercept has a level for each session, which is profiled out.
    """

    def __init__(self, model: "CountModel") -> None:
        super().__init__(model)
        series, self.has_intercept = model.series, model.has_intercept
        session = model.data.session_of
        first = series.bounds[session, 2 if self.has_intercept else 1]
        rows = np.flatnonzero((series.counts >= 0) & (np.arange(len(session)) >= first))
        design = np.where(series.lasting[:, None], np.cumsum(series.design, axis=1), series.design)[:, rows]
        self.counts, self.offset = series.counts[rows], series.offset[rows]
        _, self.firsts, self.session = np.unique(session[rows], return_index=True, return_inverse=True)
        self.design = design if self.has_intercept else design - design[:, self.firsts][:, self.session]

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        log_mean = self.offset + position @ self.design
        with np.errstate(all="ignore"):
            if not self.has_intercept:
                log_mean -= np.logaddexp.reduceat(log_mean, self.firsts)[self.session]
            mean = np.exp(log_mean) * (
                1 if self.has_intercept else np.bincount(self.session, self.counts)[self.session]
            )
            # Scaled to a count a row, so that the thresholds of identification hold for counts of any size.
            size = max(self.counts.mean(), 1.0)
            return float(self.counts @ log_mean - mean.sum()) / size, self.design @ (self.counts - mean) / size
