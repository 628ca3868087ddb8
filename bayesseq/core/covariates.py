"""Columns in formulas: numbers, categories, `log`, `scale` and `C`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.core.formula import Factor
from bayesseq.data.base import Column, warn_of_near_duplicates
from bayesseq.data.table import as_label, encode
from bayesseq.errors import DataError, ModelError, listing, suggestion

FUNCTIONS = ("C", "log", "log1p", "scale")
MOST_LEVELS = 5_000
_LIKE_A_NUMBER = r"[-+($€£ ]*(?:0[.,]|0$|[1-9.])[\d.,' ]*(?:[eE][-+]?\d+)?[-)%$€£ ]*"

Learn = Callable[[str, Callable[[], Any]], Any]  # `Contract.learn`


@dataclass(frozen=True, eq=False)
class Feature:
    """One numeric quantity. A coefficient multiplies a product of these."""

    label: str
    payload: Any  # whatever the family needs to compute it
    spread: float = 1.0  # divides the default prior's sd: 1 for indicators and shares
    magnitude: float = 1.0  # its typical size where it is not zero


@dataclass(frozen=True)
class Expansion:
    """The features that one factor stands for."""

    features: list[Feature]
    categorical: bool = False  # then the features are its levels, the reference first
    symmetric: bool = False  # where only contrasts matter, keep every level and report them centred


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """The payload of a covariate: a number for each member of its column's level."""

    name: str
    level: str
    source: np.ndarray
    indicates: int | None = None  # the source holds category codes, and this is the one that counts

    @property
    def array(self) -> np.ndarray:
        return self.source if self.indicates is None else (self.source == self.indicates).astype(float)


def covariate(factor: Any, find: Callable[[str], Column], learn: Learn) -> Expansion:
    """Expand a column, or a function of one, into features whose payloads are `ColumnValues`."""
    if not isinstance(factor, Factor):
        raise ModelError(f"Expected a column's name in the formula, and found {factor!r}. Write it without quotes.")
    if factor.is_call and factor.name == "C":
        options = dict(factor.kwargs)
        if len(factor.args) != 1 or not isinstance(factor.args[0], Factor) or set(options) - {"reference"}:
            raise ModelError(f'{factor} cannot be used. Write C(column) or C(column, reference="level").')
        return _categories(find(str(factor.args[0])), str(factor.args[0]), options.get("reference"), learn)
    if not factor.is_call and learn(f"categorical:{factor}", lambda: _is_categorical(find(factor.name))):
        return _categories(find(factor.name), factor.name, None, learn)
    column, numbers = numeric(factor, find, learn)
    spread, magnitude = learn(f"size:{factor}", lambda: _sizes(numbers))
    return Expansion([Feature(str(factor), ColumnValues(column.name, column.level, numbers), spread, magnitude)])


def numeric(factor: Any, find: Callable[[str], Column], learn: Learn) -> tuple[Column, np.ndarray]:
    """A numeric column, or a function of one, and its finite values."""
    if isinstance(factor, Factor) and not factor.is_call:
        column = find(factor.name)
        return column, _numbers(column)
    if not isinstance(factor, Factor) or factor.name not in FUNCTIONS[1:] or len(factor.args) != 1 or factor.kwargs:
        raise ModelError(f"{factor} is not a numeric column, nor log(x), log1p(x) or scale(x) of one. Rewrite it.")
    column, inner = numeric(factor.args[0], find, learn)
    if factor.name == "scale":
        mean, sd = learn(f"moments:{factor}", lambda: _moments(column, inner))
        if not sd > 0:
            raise ModelError(f"{factor} is undefined, because '{column.name}' never varies. Remove the term.")
        return column, (inner - mean) / sd
    too_low = inner <= (0 if factor.name == "log" else -1)
    _refuse(column, too_low, f"{factor} is undefined for {{value}}. Correct it, or use log1p() for counts with zeros.")
    return column, np.log(inner) if factor.name == "log" else np.log1p(inner)


def _refuse(column: Column, bad: Any, problem: str) -> None:
    if len(rows := np.flatnonzero(bad)):
        others = f" (and {len(rows) - 1} more)" if len(rows) > 1 else ""
        value = f"'{as_label(column.values.iloc[rows[0]])}'"
        raise DataError(f"{column.place(rows[0])}{others}: {problem.replace('{value}', value)}")


def _refuse_gaps(column: Column, missing: Any) -> None:
    problem = "the value is missing (NaN), and the formula uses it. Fill it in, or remove the term."
    _refuse(column, missing, problem)
    if column.gap:
        raise DataError(f"{column.gap}: {problem}")


def _is_categorical(column: Column) -> bool:
    values = column.values.infer_objects()
    if values.dtype.kind in "mM":
        raise ModelError(f"'{column.name}' holds times. Turn them into numbers, or write C({column.name}).")
    if values.dtype.kind in "biuf" or pd.api.types.infer_dtype(values) == "boolean":
        return False
    if isinstance(values.dtype, pd.CategoricalDtype) or column.name in ("session", "speaker"):
        return True
    # Text that is mostly numbers is a damaged measurement far more often than a set of categories.
    codes, levels = encode(values)
    looks_numeric = np.append(pd.Series(levels, dtype=str).str.fullmatch(_LIKE_A_NUMBER), False)
    return not looks_numeric[codes].sum() > 0.5 * (codes >= 0).sum()


def _numbers(column: Column) -> np.ndarray:
    _refuse_gaps(column, column.values.isna())
    if column.values.dtype.kind in "mM":
        raise ModelError(f"'{column.name}' holds times. Turn them into numbers first.")
    numbers = np.array(pd.to_numeric(column.values, errors="coerce"), dtype=float)
    advice = f"Write it like 1234.5, or use C({column.name}) if the column holds categories."
    _refuse(column, ~np.isfinite(numbers), f"{{value}} is not a finite number beyond doubt. {advice}")
    if column.values.dtype.kind == "O" and pd.api.types.infer_dtype(column.values) == "string":
        doubtful = column.values.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}")
        if doubtful.sum() == column.values.str.contains(".", regex=False).sum():
            _refuse(column, doubtful, f"{{value}} is text whose point may mark thousands. {advice}")
    return numbers


def _moments(column: Column, numbers: np.ndarray) -> list[float]:
    """The mean and sd over the rows of the column's own table."""
    if column.rows_each is not None:
        numbers = np.repeat(numbers, column.rows_each)
    return [float(numbers.mean()), float(numbers.std(ddof=1)) if len(numbers) > 1 else 0.0]


def _sizes(numbers: np.ndarray) -> list[float]:
    low, high = numbers.min(), numbers.max()
    spread = high - low if ((numbers == low) | (numbers == high)).all() else numbers.std()
    magnitude = np.sqrt(np.mean(numbers[numbers != 0] ** 2)) if numbers.any() else 1.0
    return [float(spread or magnitude), float(magnitude)]


def _levels(column: Column) -> list[str]:
    name, levels = column.name, encode(column.values)[1]
    if len(levels) > MOST_LEVELS or (column.level == "row" and len(levels) > max(100, len(column.values) / 3)):
        raise ModelError(f"'{name}' has {len(levels):,} categories, like an id or free text. Group them, or remove it.")
    warn_of_near_duplicates(levels, f"levels of '{name}'")
    return levels


def _categories(column: Column, name: str, reference: Any, learn: Learn) -> Expansion:
    levels = learn(f"levels:{name}", lambda: _levels(column))
    codes = encode(column.values, levels)[0]
    _refuse_gaps(column, codes == -1)
    _refuse(column, codes == -2, f"{{value}} is not among the fitted levels ({listing(levels)}). Recode it as one.")
    first = levels[0] if reference is None else as_label(reference)
    if first not in levels:
        raise ModelError(f"'{first}' is not a level of '{name}'. {suggestion(first, levels)}")
    order = sorted(range(len(levels)), key=lambda code: levels[code] != first)
    features = [
        Feature(f"{name}[{levels[code]}]", ColumnValues(column.name, column.level, codes, code)) for code in order
    ]
    return Expansion(features, categorical=True)
