"""`Fit.predict`: each observation's probability given only its past."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.core.contract import Arguments, Contract
from bayesseq.data.table import Table
from bayesseq.errors import ModelError
from bayesseq.threads import spread
from bayesseq.workflow import held_out
from bayesseq.workflow.garbage import collect_if_grown
from bayesseq.workflow.held_out import Carried

if TYPE_CHECKING:
    from bayesseq.workflow.fit import Fit


def outermost_group(model: Contract, known: Contract | None = None) -> str | None:
    """The pooled group with the fewest levels. One whose levels `known` has all seen does not count."""
    sizes = {
        name: len(set(levels))
        for name, levels in model.groups.items()
        if not known or set(levels) - set(known.groups[name])
    }
    return min(sizes, key=sizes.__getitem__, default=None)


def sessions_of(predictions: pd.DataFrame, data: Any) -> np.ndarray:
    column = data.options["session"]
    return np.full(len(predictions), data.session_names[0]) if column is None else Table(predictions, "").labels(column)


def clusters(model: Contract, known: Contract | None = None) -> list[list[str]]:
    """The sessions that have something to score, by level of the outermost group."""
    group = outermost_group(model, known)
    outermost = model.data.session_names if group is None else model.groups[group]
    members: dict[str, list[str]] = {}
    for session in np.unique(model.units.session):
        members.setdefault(outermost[session], []).append(model.data.session_names[session])
    return list(members.values())


def notes_on(carried: Carried) -> list[str]:
    return [
        f"new levels of {p.name} are integrated out, "
        + ("as draws from its population" if p.scale else "with the spread learned from the fitted ones")
        for p, _ in carried.new
    ]


def predict(fit: "Fit", data: Any, rng: np.random.Generator) -> pd.DataFrame:
    model = fit.model if data is None else fit.model.with_data(data)
    carried = Carried(fit, model)
    if not carried.n_new:
        return _table(carried, rng).reset_index(drop=True)
    tables, data = [], model.data
    whole = data.with_rows(data.main, history={})  # new effects learn from a session's history too
    number = {name: position for position, name in enumerate(data.session_names)}
    sessions = clusters(model, fit.model)
    parts = (Carried(fit, fit.model.with_data(whole.select(names))) for names in sessions)
    found = spread(lambda pair: _table(*pair), zip(parts, rng.spawn(len(sessions)), strict=True))
    for names, table in zip(sessions, found, strict=True):
        collect_if_grown()
        rows = np.concatenate([np.arange(*data.starts[number[name] : number[name] + 2]) for name in names])[table.index]
        tables.append(table.set_axis(rows)[data.scored()[rows]])
    result = pd.concat(tables).sort_index().reset_index(drop=True)
    result.attrs["notes"] = notes_on(carried)
    return result


def _table(carried: Carried, rng: np.random.Generator) -> pd.DataFrame:
    """Indexed by row of the model's data."""
    model = carried.model
    log_density = np.full(len(model.units), -np.inf)
    draws = held_out.sequential(carried, rng, log_density) if carried.n_new else _equally_weighted(carried, log_density)
    own = model.predict(draws)
    for _ in draws:  # a family may need only some of them
        pass
    rows = own.pop("row").to_numpy() if "row" in own else model.units.row
    surprise = own.pop("surprise").to_numpy() if "surprise" in own else -log_density
    if "probability" in own:
        raise ModelError(f"{type(model).__name__}.predict gives a column 'probability', which is taken. Rename it.")
    own = pd.DataFrame({"probability": np.exp(-surprise), "surprise": surprise}).join(own.reset_index(drop=True))
    given = model.data.main.frame.iloc[rows].reset_index(drop=True)
    given = given.rename(columns={name: f"{name}_input" for name in own})
    return given.join(own).set_axis(rows)


def _equally_weighted(carried: Carried, log_density: np.ndarray) -> Iterator[tuple[Arguments, np.ndarray]]:
    """In an unseen session, earlier units reweight the draws, so that surprises sum to its marginal."""
    model, n_units = carried.model, len(log_density)
    unseen = ~np.isin(model.data.session_names, carried.fit.model.data.session_names)[model.units.session]
    first = np.where(unseen, np.searchsorted(model.units.session, model.units.session), np.arange(n_units))
    weights, top, total = np.full(n_units, 1 / carried.fit.n_draws), np.full(n_units, -1e300), np.zeros(n_units)
    for arguments, joint in held_out.known_draws(carried):
        if unseen.any():
            running = np.cumsum(np.maximum(joint, -1e8))
            joint = np.where(first < np.arange(n_units), running - running[first] + joint[first], joint)
        if (joint > top + 300).any():
            total *= np.exp(top - (top := np.maximum(top, joint)))
        total += np.exp(joint - top)
        yield arguments, weights
    with np.errstate(divide="ignore", invalid="ignore"):
        log_joint = top + np.log(total * weights)
        log_density[:] = np.where(first < np.arange(n_units), np.diff(log_joint, prepend=0.0), log_joint)
