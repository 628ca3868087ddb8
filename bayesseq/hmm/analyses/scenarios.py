"""Stated covariates: a reference profile, a distribution to average over, and the two groups to compare."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesseq.core.design import distinct_rows
from bayesseq.core.parameters import Values
from bayesseq.data.files import read_table
from bayesseq.data.table import as_label, encode, fold
from bayesseq.errors import ModelError, listing, require_memory, suggestion
from bayesseq.hmm.kernels import likelihood
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.process import Parts, parts_at
from bayesseq.hmm.terms import by_turn, spelt_like


def _used(model: AbsorbingHMM) -> dict[str, str]:
    """The formulas' columns, by each spelling that a user may give."""
    used = {fold(s.column): s.column for s in [*model.covariates.sources, *model.opening.sources]}
    return used | ({fold(model.data.options["speaker"]): "speaker"} if "speaker" in used else {})


def column_name(model: AbsorbingHMM, name: Any, argument: str) -> str:
    if fold(name) not in (used := _used(model)):
        choices = suggestion(name, used.values()) if used else "It has none."
        raise ModelError(f"'{name}' in {argument} is not a column of the model's formula. {choices}")
    return used[fold(name)]


def stated_table(model: AbsorbingHMM, at: Any, argument: str = "at=") -> pd.DataFrame:
    """From a dict of values or lists, or from a table, which may have further columns. None is one empty row."""
    if at is None or (isinstance(at, Mapping) and not at):
        return pd.DataFrame(index=[0])
    if not isinstance(at, Mapping | pd.Series):
        frame = read_table(at, argument, [], []).frame
        at = {name: frame[name].array for name in [n for n in frame if fold(n) in _used(model)] or frame}
    columns = {column_name(model, name, argument): value for name, value in at.items()}
    sizes = {len(value) for value in columns.values() if np.ndim(value)}
    if len(sizes) > 1 or 0 in sizes or any(np.ndim(value) > 1 for value in columns.values()):
        raise ModelError(f"Give each column of {argument} one value, or lists of one length.")
    return pd.DataFrame({name: list(v) if np.ndim(v) else v for name, v in columns.items()}, range(max(sizes or {1})))


class Step(NamedTuple):
    """One turn of a cycle: the columns that it states, and which turns' values the alternating ones take."""

    stated: dict[str, Any]
    phase: int | None = None


def script(model: AbsorbingHMM, cycle: Any, fixed: Iterable[str]) -> tuple[list[Step], list[str]]:
    """The steps of a cycle, and its columns. Without one, what alternates goes on doing so, unless it is `fixed`."""
    if cycle is None and (names := sorted(set(model.covariates.alternating) - set(fixed))):
        return [Step({}, 0), Step({}, 1)], names
    table = stated_table(model, cycle, "cycle=")
    if any(source.lagged and source.column in table for source in model.covariates.sources):
        raise ModelError("cycle= cannot set a column that the formula lags. Remove it there.")
    return [Step({name: [table[name].iloc[step]] for name in table}) for step in range(len(table))], list(table)


@dataclass(frozen=True)
class Scenario:
    """Distinct rows of covariates, with weights that sum to one."""

    model: AbsorbingHMM
    x: np.ndarray
    opening_x: np.ndarray
    session: np.ndarray
    weight: np.ndarray

    def parts(self, values: Values) -> Parts:
        return parts_at(self.model, self.model.arguments[2].evaluate(values), self.x, self.session)

    def start(self, values: Values) -> np.ndarray:
        initial, opening = (argument.evaluate(values) for argument in self.model.arguments[:2])
        return likelihood.open_with(initial, opening, self.opening_x)[1][0].T

    def n_draws(self, most: int = 1000) -> int:
        """Fewer, where each is costly."""
        return int(np.clip(2e6 / len(self.weight) / len(self.model.states), 200, most))


def scenario(
    model: AbsorbingHMM, table: pd.DataFrame, forced: Mapping[str, Any] | None = None, phase: int | None = None
) -> Scenario:
    """Each row of the table, with the columns that it leaves open as they are over all turns."""
    turns, forced = model.data, dict(forced or {})
    table = table.drop(columns=list(forced), errors="ignore")
    stated, opens = [*table.columns, *forced], turns.starts[turns.session_of]
    session = turns.session_of * bool(model.design.pooled)
    phases = [None] if phase is None else [0, 1]  # so that both have the same rows
    rest = np.vstack(
        [*(model.covariates.rest(stated, each) for each in phases), model.opening.rest(stated)[:, opens], session]
    )
    row_of, rows = distinct_rows(rest.T)
    codes = np.reshape([pd.factorize(table[name])[0] for name in table], (table.shape[1], len(table)))
    profile_of, profiles = distinct_rows(codes.T)
    size = len(rows) * len(profiles) * len(model.states) * len(model.tree.names)
    require_memory(80 * size, "Crossing at= with the other covariates", "State every column of the formula in at=.")
    chosen, crossed = np.repeat(profiles, len(rows)), np.tile(rows, len(profiles))
    values = {name: table[name].array.take(chosen) for name in table} | forced
    weight = np.outer(np.bincount(profile_of), np.bincount(row_of)).ravel()
    x, opening_x = model.covariates.at(values, crossed, phase), model.opening.at(values, opens[crossed])
    return Scenario(model, x, opening_x, session[crossed], weight / weight.sum())


def two_groups(model: AbsorbingHMM, by: str, levels: Any) -> tuple[list[Any], np.ndarray]:
    """The two levels, and each turn's place among them (or -1). Numbers between those seen get the nearest turns."""
    column, place = by_turn(model.data, by)
    known = encode(column.values)[1]
    if levels is None and len(known) == 2:
        levels = list(spelt_like(column.values, known))
    if np.ndim(levels) != 1 or len(levels) != 2 or as_label(levels[0]) == as_label(levels[1]):
        raise ModelError(f"Name two levels of '{by}' to compare, with levels=. It has {listing(known)}.")
    names, values = [as_label(level) for level in levels], column.values
    is_numeric = values.dtype.kind in "biuf" and all(np.asarray(level).dtype.kind in "biuf" for level in levels)
    if is_numeric and (len(known) > 20 or not set(names) <= set(known)):
        nearness = np.abs(values.to_numpy(float)[:, None] - np.array(levels, float)) / abs(float(levels[1]) - levels[0])
        return list(levels), np.where(nearness.min(axis=1) < 0.5, nearness.argmin(axis=1), -1)[place]
    if unknown := [name for name in names if name not in known]:
        raise ModelError(f"'{unknown[0]}' is not a level of '{by}'. {suggestion(unknown[0], known)}")
    return list(levels), np.maximum(encode(values, names)[0], -1)[place]
