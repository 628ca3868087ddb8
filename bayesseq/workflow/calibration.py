"""`bs.calibrate`: simulate, fit, and compare with the truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, generator, listing, require_count, require_kind, require_share
from bayesseq.workflow import fitting, reporting, summary
from bayesseq.workflow.many import Failure, attempt, failure_notes, fit_settings, require_usable, run_many
from bayesseq.workflow.model import Model
from bayesseq.workflow.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_FAILED = 0.05
LEVEL = 0.01  # of the verdict, over all parameters together
N_RANKED = 100


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """`table` has a row for each parameter, or for each candidate and parameter. `trials` has every single result."""

    trials: pd.DataFrame
    n_failed: int
    passed: bool | None  # uniform ranks, and at most 5% of trials failed. None for fixed `params`

    def plot(self) -> "Figure":
        """Histograms of the ranks, or for fixed `params`, of the estimates."""
        from bayesseq.workflow.plots import plot_calibration

        return plot_calibration(self)


def calibrate(
    model: Model,
    n: int = 200,
    *,
    params: Mapping[str, Any] | None = None,
    candidates: Mapping[str, Any] | None = None,
    method: str = "nuts",
    ci_prob: float = 0.95,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
    **fit_options: Any,
) -> Calibration:
    """Simulate `n` data sets from the model and fit each.

    Parameters
    ----------
    params
        By default the truth is drawn from the prior, and its ranks among the posterior draws should be uniform
        (simulation-based calibration). With fixed values, the table gives bias, RMSE, coverage and width instead.
    candidates
        What to fit in place of the model, by name: other models, or functions from a data set to a model.
    **fit_options
        Such as `draws`, for each fit.
    """
    require_kind("calibrate", model, Model, "a model, such as fit.model")
    if candidates is not None and not (isinstance(candidates, Mapping) and candidates):
        raise ModelError('candidates must name models, as in {"plain": model}, or functions from a data set to one.')
    rng, settings = generator(random_seed), fit_settings(method, fit_options)
    truths = model.draw_parameters(require_count("n", n, 2), params, rng)
    fitted = dict(candidates or {"": model})
    tasks = [(model, fitted, truth, method, settings, require_share("ci_prob", ci_prob)) for truth in truths]
    results = run_many(_trial, tasks, rng, what="Trials", n_jobs=n_jobs, progressbar=progressbar)
    by_name = {name: [each if isinstance(each, Failure) else each[name] for each in results] for name in fitted}
    failed = {name: sum(isinstance(each, Failure) for each in outcomes) for name, outcomes in by_name.items()}
    every = [each for outcomes in by_name.values() for each in outcomes]
    notes = failure_notes(every, "fits", tolerated=MOST_FAILED)
    frames = {
        (name, trial): each
        for name, outcomes in by_name.items()
        for trial, each in enumerate(outcomes)
        if not isinstance(each, Failure)
    }
    trials = pd.concat(frames, names=["candidate", "trial", "parameter"]).reset_index()
    if trials.empty:
        raise ModelError("No candidate shares a parameter's label with the model. Give them a term in common.")
    table = trials.groupby(["candidate", "parameter"], sort=False).apply(_uniformity if params is None else _recovery)
    table["n_failed"] = table.index.get_level_values(0).map(failed)
    passed = None
    if params is None:
        table["uniform"] = table["p"] > LEVEL / len(table)
        uneven = listing(": ".join(filter(None, key)) for key in table.index[~table["uniform"]])
        problems = [f"the ranks of {uneven} are not uniform"] * bool(uneven)
        problems += ["over 5% of trials failed"] * (max(failed.values()) > MOST_FAILED * n)
        passed = not problems
        notes.insert(
            0, "Passed: the ranks are consistent with uniform." if passed else f"Failed: {'; '.join(problems)}."
        )
    if candidates is None:
        table, trials = table.droplevel(0), trials.drop(columns="candidate")
    title = f"{'Simulation-based calibration' if params is None else 'Recovery'}, {n} trials, {ci_prob:.0%} intervals"
    return Calibration(title, table, notes, trials, sum(failed.values()), passed)


def _uniformity(trials: pd.DataFrame) -> pd.Series:
    """Two tests: a biased posterior shifts the ranks, and one of the wrong width their distance from the middle."""
    ranks = trials["rank"].dropna()
    tests = (stats.cramervonmises(each, "uniform").pvalue for each in (ranks, abs(2 * ranks - 1)))
    p = min(1.0, 2 * min(tests)) if len(ranks) > 1 else np.nan
    return pd.Series({"mean_rank": ranks.mean(), "coverage": _coverage(trials), "p": p})


def _coverage(trials: pd.DataFrame) -> float:
    """A trial without an interval does not cover."""
    return trials["truth"].between(trials["lower"], trials["upper"]).mean()


def _recovery(trials: pd.DataFrame) -> pd.Series:
    error = trials["estimate"] - trials["truth"]
    return pd.Series(
        {
            "truth": trials["truth"].mean(),
            "bias": error.mean(),
            "se_bias": error.sem(),
            "rmse": np.sqrt((error**2).mean()),
            "coverage": _coverage(trials),
            "width": (trials["upper"] - trials["lower"]).mean(),
            "z_mean": (error / trials["sd"]).mean(),
            "z_sd": (error / trials["sd"]).std(),
        }
    )


def _trial(
    model: Model,
    candidates: dict[str, Any],
    truth: Values,
    method: str,
    settings: fitting.Settings,
    ci_prob: float,
    rng: np.random.Generator,
) -> dict[str, Any]:
    data = model.draw(model.arguments_at(truth), rng)
    shown = reporting.reported(model, truth)
    known = [each for each in [*model.parameters, *model.derived] if each.name in shown]
    values, labels = summary.by_label(known, shown)

    def judge(candidate: Any, rng: np.random.Generator) -> pd.DataFrame:
        fitted = candidate.with_data(data) if isinstance(candidate, Model) else candidate(data)
        fit = fitting.fit(fitted, method, settings, rng)
        require_usable(fit)
        ours, theirs = ([(p.name, p.shape) for p in each.parameters] for each in (fitted, model))
        alike = type(fitted) is type(model) and ours == theirs
        fit = fit.aligned(truth) if alike else fit
        table = summary.intervals(fit, ci_prob).assign(truth=pd.Series(values, index=labels))
        if fit.is_point:
            ranks = stats.norm.cdf(table["truth"], table["estimate"], table["sd"])
            return table.assign(rank=ranks).dropna(subset="truth")
        chosen = fit.spaced(N_RANKED)
        draws = summary.by_label(summary.quantities(fit), fit.shown, (fit.n_draws,))[0][chosen]
        below = (draws < table["truth"].to_numpy()).sum(axis=0)
        return table.assign(rank=(below + rng.random(len(table))) / (len(chosen) + 1)).dropna(subset="truth")

    streams = rng.spawn(len(candidates))
    return {
        name: attempt(judge, (each,), stream) for (name, each), stream in zip(candidates.items(), streams, strict=True)
    }
