"""`bs.cross_validate`: by whole sessions, and forward in time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayesseq.errors import ModelError, generator, require_choice, require_count, require_kind
from bayesseq.workflow import fitting, held_out, prediction
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.many import Failure, failure_notes, fit_settings, run_many
from bayesseq.workflow.model import Model
from bayesseq.workflow.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Result):
    """`table` has a row for each held-out part: its `fold`, size `n`, log density `elpd` and Monte Carlo error."""

    model: Model
    unit: str  # what a row of the table is
    n_failed: int
    predictions: pd.DataFrame | None  # as from `Fit.predict`, if they were made

    @property
    def elpd(self) -> float:
        """The total. It is NaN if a fold failed, since a sum over the rest would flatter the model."""
        return np.nan if self.n_failed else float(self.table["elpd"].sum())

    @property
    def se(self) -> float:
        """From the spread of the parts' scores, beyond what their sizes explain."""
        n, elpd = self.table["n"], self.table["elpd"]
        return float(np.sqrt(len(n) * (elpd - n * elpd.sum() / n.sum()).var()))

    @property
    def mc_error(self) -> float:
        return float(np.sqrt((self.table["mc_error"] ** 2).sum()))

    def __post_init__(self) -> None:
        self.notes.insert(0, f"elpd {self.elpd:,.1f} (se {self.se:,.1f}, Monte Carlo error {self.mc_error:.2f})")

    def plot(self) -> "Figure":
        from bayesseq.workflow.plots import plot_validation

        return plot_validation(self)


def cross_validate(
    model: Model,
    by: Literal["session", "time"] = "session",
    *,
    folds: int = 5,
    method: str = "nuts",
    predictions: bool = False,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
    **fit_options: Any,
) -> CrossValidation:
    """Score data that the model was not fitted to. Levels, constants and default priors are relearned in each fold.

    Parameters
    ----------
    by
        "session" holds out whole sessions, or whole levels of the outermost group, and integrates their own effects
        out. "time" cuts each session into `folds` + 1 stretches and predicts each from those before it.
    predictions
        Also keep a row for each held-out observation. By time, they are always kept.
    **fit_options
        Such as `draws`, for each fit.
    """
    require_kind("cross_validate", model, Model, "a model, such as fit.model")
    require_choice("by", by, ["session", "time"])
    rng, settings, data = generator(random_seed), fit_settings(method, fit_options), model.data
    if by == "session":
        parts = prediction.clusters(model)
        if len(parts) < 2:
            raise ModelError('There is only one session or outermost group to hold out. Use by="time".')
        shares = np.array_split(rng.permutation(len(parts)), min(require_count("folds", folds, 2), len(parts)))
        splits = [data.split(test=[name for part in share for name in parts[part]]) for share in shares]
        unit = "session" if all(len(part) == 1 for part in parts) else "group of sessions"
    else:
        if model.units.name == "session":
            raise ModelError('This model scores whole sessions, so it cannot be cut in time. Use by="session".')
        lengths, n = np.diff(data.starts), require_count("folds", folds) + 1
        cuts = [data.history + (lengths - data.history) * k // n for k in range(n + 1)]
        splits = [(data.window(cuts[0], cuts[k]), data.window(cuts[k], cuts[k + 1])) for k in range(1, n)]
        unit = "stretch of a session"
    tasks = [(model, train, test, by, predictions, method, settings) for train, test in splits]
    results = run_many(_fold, tasks, rng, what="Folds", n_jobs=n_jobs, progressbar=progressbar)
    notes = failure_notes(results, "folds")
    done = {fold: each for fold, each in enumerate(results, 1) if not isinstance(each, Failure)}
    table = pd.concat([each[0].assign(fold=fold) for fold, each in done.items()])
    order = {name: place for place, name in enumerate(data.session_names)}
    table = table.iloc[np.argsort(table.pop("first").map(order), kind="stable")][["fold", "n", "elpd", "mc_error"]]
    table["surprise"] = -table["elpd"] / table["n"]
    notes += dict.fromkeys(note for each in done.values() for note in each[2])
    rows = [each[1].assign(fold=fold) for fold, each in done.items() if each[1] is not None]
    title = f"Cross-validation by {by}, {len(splits)} folds; each row is a held-out {unit}"
    kept = pd.concat(rows, ignore_index=True) if rows else None
    return CrossValidation(title, table, notes, model, unit, len(results) - len(done), kept)


def _fold(
    model: Model,
    train: Any,
    test: Any,
    by: str,
    keep: bool,
    method: str,
    settings: fitting.Settings,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, pd.DataFrame | None, list[str]]:
    fit = fitting.fit(model.refitted_to(train), method, settings, rng)
    carried = held_out.Carried(fit, fit.model.with_data(test))
    notes = prediction.notes_on(carried) + [f"in some fold: {each}" for each in fit.warnings]
    if by == "session":
        return _whole_parts(fit, carried, rng), fit.predict(test, random_seed=rng) if keep else None, notes
    rows = fit.predict(test, random_seed=rng)
    by_session = rows["surprise"].groupby(prediction.sessions_of(rows, test), sort=False)
    table = pd.DataFrame({"n": by_session.size(), "elpd": -by_session.sum(), "mc_error": np.nan})
    return table.assign(first=table.index), rows, notes


def _whole_parts(fit: Fit, carried: held_out.Carried, rng: np.random.Generator) -> pd.DataFrame:
    model, parts = carried.model, prediction.clusters(carried.model)
    number = {name: place for place, part in enumerate(parts) for name in part}
    part_of = np.array([number.get(name, -1) for name in model.data.session_names])[model.units.session]
    if carried.n_new:
        each = (held_out.Carried(fit, fit.model.with_data(model.data.select(part))) for part in parts)
        elpd, error = np.transpose([held_out.log_marginal(part, rng) for part in each])
    else:
        totals = [np.bincount(part_of, pointwise) for _, pointwise in held_out.known_draws(carried)]
        elpd, error = held_out.log_mean(np.array(totals))
    names = [part[0] if len(part) == 1 else f"{part[0]} and {len(part) - 1} more" for part in parts]
    columns = {"first": [part[0] for part in parts], "n": np.bincount(part_of), "elpd": elpd, "mc_error": error}
    return pd.DataFrame(columns, index=names)
