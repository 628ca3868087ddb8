"""The probability of the outcome, turn by turn, and the moments worth reading."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr, softmax

from bayesseq.core.design import distinct_rows
from bayesseq.core.parameters import Values
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, require_count, require_memory, require_share
from bayesseq.hmm.analyses.scenarios import script, stated_table
from bayesseq.hmm.analyses.uncertainty import bounds, model_of, plausible, typical
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.hmm.process import Process, checked_horizon, parts_at, values_by_turn
from bayesseq.workflow.fit import Fit

WITH_INTERVALS = ("p_outcome", "innovation")
KINDS_OF_STATE = ("content", "predicted", "filtered", "smoothed")


class Course:
    """The trajectories of a model's turns under one choice of the future."""

    def __init__(self, model: AbsorbingHMM, at: Any = None, horizon: int | None = None, cycle: Any = None) -> None:
        self.model, self.horizon, self.position = model, checked_horizon(model, horizon), model.data.position
        self.profile, index = stated_table(model, at), model.index
        if len(self.profile) > 1:
            raise ModelError('at= is one reference profile here. Give each column one value, as in at={"x": 0}.')
        self.x, self.session, self.rows = [index.x], index.row_session, index.row_of
        steps, self.cycling = script(model, cycle, self.profile.columns)
        if self.profile.shape[1] or self.cycling:
            every = np.arange(len(self.rows))
            x = [model.covariates.at(dict(self.profile.items()) | step.stated, every, step.phase) for step in steps]
            self.rows, first = distinct_rows(np.vstack([*x, session := self.session[self.rows]]).T)
            self.x, self.session = [np.ascontiguousarray(each[:, first]) for each in x], session[first]

    def __str__(self) -> str:
        stated = [f"at {name}={value}" for name, value in self.profile.iloc[0].items()]
        stated += [f"with {name} in a cycle" for name in self.cycling]
        future = ", ".join(stated) or "if the covariates stayed as they are"
        end = {None: "whenever it ends", 1: "if it ended now"}.get(self.horizon, f"at a length of {self.horizon} turns")
        return f"{end}, {future}" if stated or self.model.covariates.sources else end

    def _values(self, process: Process, rows: np.ndarray, position: np.ndarray) -> np.ndarray:
        parts = [parts_at(self.model, process.coefficients, x, self.session) for x in self.x]
        return values_by_turn(parts, rows, position, self.horizon)

    def p_outcome(self, process: Process) -> np.ndarray:
        return np.vecdot(process.filtered, self._values(process, self.rows, self.position))

    def increments(self, process: Process) -> dict[str, np.ndarray]:
        """Also `doubt`: the sd, over the predicted states, of their chances of success."""
        rows, position = np.append(self.rows, np.roll(self.rows, 1)), np.tile(self.position, 2)
        now, unchanged = np.split(self._values(process, rows, position), 2)
        p, seen = np.vecdot(process.filtered, now), np.vecdot(process.filtered, unchanged)
        expected, later = np.vecdot(process.predicted, unchanged), np.where(self.position > 0, 1.0, np.nan)
        return {
            "p_outcome": p,
            "drift": (expected - np.roll(p, 1)) * later,
            "innovation": (seen - expected) * later,
            "covariate_update": (p - seen) * later,
            "doubt": np.sqrt(np.vecdot(process.predicted, (unchanged - expected[:, None]) ** 2)) * later,
        }

    def columns(self, values: Values) -> dict[str, np.ndarray]:
        process, turns = self.model.process(values), self.model.data
        found = self.increments(process)
        del found["doubt"]
        found["p_centred"] = found["p_outcome"] - found["p_outcome"][turns.starts[turns.session_of]]
        found["hindsight"] = np.maximum(rel_entr(process.smoothed, process.filtered + 1e-300).sum(axis=1), 0.0)
        content = softmax(process.log_emit[:, : process.n] + np.log(process.smoothed.mean(axis=0) + 1e-300), axis=1)
        for kind in KINDS_OF_STATE:
            shares = content if kind == "content" else getattr(process, kind)
            found |= {f"{kind}_{state}": column for state, column in zip(self.model.states, shares.T, strict=True)}
        return found


def sorted_trajectories(fit: Fit, course: Course, draws: int, ci_prob: float) -> pd.DataFrame:
    """In the order of the data's sorted rows."""
    model = course.model
    require_memory(12 * require_count("draws", draws, 0) * len(course.rows), "The intervals", "Use fewer draws=.")
    total = course.columns(typical(fit)) if fit.is_point or not draws else None
    mean: dict[str, Any] = {}
    kept: dict[str, list[np.ndarray]] = {name: [] for name in WITH_INTERVALS}
    for number, values in enumerate(plausible(fit, draws) if draws else (), 1):
        found = course.increments(model.process(values)) if total else course.columns(values)
        mean = total or {name: (old := mean.get(name, 0.0)) + (each - old) / number for name, each in found.items()}
        for name, each in kept.items():
            each.append(found[name].astype(np.float32))
    table = pd.DataFrame(total or mean)
    for name, each in kept.items():
        place = list(table).index(name) + 1
        for end, column in zip(("upper", "lower"), bounds(each, ci_prob, (len(table),))[::-1], strict=True):
            table.insert(place, f"{name}_{end}", column.astype(float))
    table["path"] = np.array(model.states)[model.process(typical(fit)).likeliest_path()]
    return table


def beside_input(turns: Turns, table: pd.DataFrame) -> pd.DataFrame:
    given = turns.main.frame.reset_index(drop=True)
    return given.rename(columns={name: f"{name}_input" for name in table}).join(table)


def _course(fit: Fit, data: Turns | None, at: Any, horizon: int | None, cycle: Any) -> Course:
    model = model_of(fit)
    if data is not None and model.design.pooled:
        raise ModelError("New sessions' pooled effects are unknown. Use fit.predict(data), which integrates them out.")
    return Course(model if data is None else model.with_data(data), at, horizon, cycle)


def trajectories(
    fit: Fit,
    at: Any = None,
    horizon: int | None = None,
    *,
    cycle: Any = None,
    data: Turns | None = None,
    draws: int = 200,
    ci_prob: float = 0.89,
) -> pd.DataFrame:
    """A row for each turn, in input order, with the input's columns and these.

    - `p_outcome`: the probability of success given the turns so far; `p_centred` is its change since the first turn.
    - `drift`, `innovation`, `covariate_update`: its step, split into what going on implied, what the turn revealed,
      and what the new covariates changed.
    - `hindsight`: the divergence of the smoothed from the filtered states.
    - `content_*`, `predicted_*`, `filtered_*`, `smoothed_*`: each state's probability from the turn alone, from the
      earlier turns, from both, and from the whole session with its outcome. `path` is the likeliest path.

    Parameters
    ----------
    at
        Values for some columns, held fixed from each turn on. The others stay as they are at that turn.
    horizon
        Under `ending="label"`, the total length. Without it, the probability is "if it ended now".
    cycle
        Columns that follow a repeating script from the first turn, such as `{"speaker": ["a", "b"]}`. By default,
        those that alternate in the data go on alternating. With `{}` they too stay as they are.
    data
        Other conversations than the fitted ones.
    draws
        How many are behind the means and intervals. With 0 there are no intervals.
    """
    course = _course(fit, data, at, horizon, cycle)
    turns = course.model.data
    table = beside_input(turns, sorted_trajectories(fit, course, draws, ci_prob))
    order = np.argsort(turns.input_position)
    table = table.iloc[order[turns.scored()[order]]].reset_index(drop=True)
    table.attrs["p_outcome"] = str(course)
    return table


def shapes(model: AbsorbingHMM, p: np.ndarray, near: float) -> pd.DataFrame:
    """A row for each session, from its turns' probabilities."""
    turns, outcomes = model.data, model.outcomes
    first, lengths, later = turns.starts[:-1], np.diff(turns.starts), turns.position > 0
    steps, success = np.where(lengths > 1, lengths - 1, np.nan), np.append(outcomes.success, np.nan)[outcomes.of]
    highest, lowest = np.maximum.reduceat(p, first), np.minimum.reduceat(p, first)
    crossing = np.maximum.reduceat(((p > 0.5) != np.roll(p > 0.5, 1)) * later * (turns.position + 1), first)
    columns = {
        "turns": lengths,
        "success": success,
        "first": p[first],
        "last": p[turns.starts[1:] - 1],
        "highest": highest,
        "lowest": lowest,
        "slope": (p[turns.starts[1:] - 1] - p[first]) / steps,
        "volatility": np.add.reduceat(np.abs(p - np.roll(p, 1)) * later, first) / steps,
        "reversal": np.where(crossing > 0, crossing, np.nan),
        "near_miss": (success == 0) & (highest >= near),
        "comeback": (success == 1) & (lowest <= 1 - near),
    }
    return pd.DataFrame(columns, index=pd.Index(turns.session_names, name="session"))


def conversations(
    fit: Fit, at: Any = None, horizon: int | None = None, *, cycle: Any = None, near: float = 0.7
) -> pd.DataFrame:
    """A row for each session, on the shape of its trajectory. `at`, `horizon` and `cycle` are as for `trajectories`.

    `reversal` is the turn, counting from 1, of the last crossing of one half. A `near_miss` failed after reaching
    `near`, and a `comeback` succeeded after falling to 1 - `near`.
    """
    course = _course(fit, None, at, horizon, cycle)
    p = sorted_trajectories(fit, course, 0 if fit.is_point else 200, 0.89)["p_outcome"].to_numpy()
    return shapes(course.model, p, require_share("near", near))


def surprises(fit: Fit, n: int = 10, *, at: Any = None, horizon: int | None = None, cycle: Any = None) -> pd.DataFrame:
    """The `n` rows of `trajectories`, text included, with the largest innovations in either direction."""
    count, table = require_count("n", n), trajectories(fit, at, horizon, cycle=cycle)
    states = [f"{kind}_{state}" for kind in KINDS_OF_STATE for state in model_of(fit).states]
    return table.loc[table["innovation"].abs().dropna().nlargest(count).index].drop(columns=states)
