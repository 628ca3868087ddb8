"""`bs.bootstrap` and `bs.permutation_test`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, generator, interval_ends, muted, require_count
from bayesseq.workflow import fitting, prediction, summary
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.many import Failure, failure_notes, require_usable, run_many
from bayesseq.workflow.model import Model
from bayesseq.workflow.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Resampled(Result):
    """`draws` has the estimates of every refit that succeeded."""

    draws: pd.DataFrame
    n_failed: int

    def plot(self) -> "Figure":
        from bayesseq.workflow.plots import plot_resampled

        return plot_resampled(self)


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(Resampled):
    fit: Fit  # `model` on the original data, with each refit's values as a draw
    n_changed_mode: int


def as_point_fit(fit: Fit, verb: str, rng: np.random.Generator) -> Fit:
    """The refits are point fits, so the original must be one too."""
    if not isinstance(fit, Fit) or fit.method == "at":
        raise ModelError(f"{verb}() takes a fit, as from model.fit().")
    if fit.is_point:
        return fit
    with muted():
        return refit(fit.model, "map", next(fit.draws()), rng)


def refit(model: Model, method: str, warm: Values, rng: np.random.Generator) -> Fit:
    fit = fitting.fit(model, method, fitting.Settings(), rng, warm)
    require_usable(fit)
    return fit.aligned(warm)


def bootstrap(
    fit: Fit,
    n: int = 200,
    *,
    ci_prob: float = 0.95,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
) -> Bootstrap:
    """Refit to whole sessions (or levels of the outermost group) drawn with replacement, under new names.

    An `mle` fit is refitted by `mle`, and any other by `map`. The table has percentile intervals.
    """
    rng, (low, high) = generator(random_seed), interval_ends(ci_prob)
    fit = as_point_fit(fit, "bootstrap", rng)
    parts = prediction.clusters(fit.model)
    if len(parts) < 2:
        raise ModelError("The bootstrap resamples whole sessions, and there is only one. Use the fit's own intervals.")
    warm = next(fit.draws())
    tasks = [(fit.model, parts, fit.method, warm)] * require_count("n", n, 2)
    results = run_many(_resampled, tasks, rng, what="Bootstrap", n_jobs=n_jobs, progressbar=progressbar)
    notes, done = failure_notes(results, "refits", tolerated=0.05), [r for r in results if not isinstance(r, Failure)]
    estimate = summary.intervals(fit)["estimate"]
    draws = pd.DataFrame([each[0] for each in done]).reindex(columns=estimate.index).reset_index(drop=True)
    table = pd.DataFrame({"estimate": estimate, "bias": draws.mean() - estimate, "se": draws.std()})
    table = table.assign(lower=draws.quantile(low), upper=draws.quantile(high), n=draws.count())
    if changed := sum(each[2] for each in done):
        notes.append(f"{changed} of {len(done)} refits ended in another mode than the original's")
    # Effects of particular sessions and speakers have no counterpart in a resample, and keep their original values.
    values = {name: np.array([[each[1].get(name, value) for each in done]]) for name, value in warm.items()}
    title = f"Bootstrap of {len(parts)} sessions or groups, {n} refits by {fit.method}, {ci_prob:.0%} intervals"
    as_draws = Fit.from_values(fit.model, values, {"method": "bootstrap"})
    return Bootstrap(title, table, notes, draws, n - len(done), as_draws, changed)


def _resampled(
    model: Model, parts: list[list[str]], method: str, warm: Values, rng: np.random.Generator
) -> tuple[pd.Series, Values, bool]:
    drawn = [
        (name, copy) for copy, part in enumerate(rng.integers(len(parts), size=len(parts))) for name in parts[part]
    ]
    data = model.data.select([name for name, _ in drawn], rename=[f"{name} #{copy}" for name, copy in drawn])
    group = prediction.outermost_group(model)
    if group not in (None, "session") and (column := model.data.session_column(group)):
        copies = np.array([f"#{copy}" for _, copy in drawn])
        data = data.with_rows(data.main.assign({column.name: copies[data.session_of]}))
    other = model.with_data(data)
    coords = {p.name: list(map(list, p.coords.values())) for p in other.parameters}
    shared = [p.name for p in model.parameters if list(map(list, p.coords.values())) == coords[p.name]]
    reference = {name: warm[name] for name in shared}
    fit = refit(other, method, reference, rng)
    values = next(fit.draws())
    changed = other.changed_mode(values, reference)
    return summary.intervals(fit)["estimate"], {name: values[name] for name in shared}, changed


def permutation_test(
    fit: Fit, n: int = 199, *, n_jobs: int | None = None, progressbar: bool = True, random_seed: Any = None
) -> Resampled:
    """Refit to data shuffled within sessions, which keeps every frequency and destroys the order.

    The row `log_likelihood` tests whether order matters at all. The others test, on both sides, whether an estimate
    stands out from what the same frequencies give without any order.
    """
    rng = generator(random_seed)
    fit = as_point_fit(fit, "permutation_test", rng)
    tasks = [(fit.model, fit.method, next(fit.draws()))] * require_count("n", n, 2)
    results = run_many(_permuted, tasks, rng, what="Permutations", n_jobs=n_jobs, progressbar=progressbar)
    notes, observed = failure_notes(results, "refits", tolerated=0.05), _estimates(fit)
    draws = pd.DataFrame([each for each in results if not isinstance(each, Failure)]).reset_index(drop=True)
    above, below = (
        (side.sum() + 1) / (draws.count() + 1) for side in (draws >= observed - 1e-9, draws <= observed + 1e-9)
    )
    p = (2 * np.minimum(above, below)).clip(upper=1.0).where(observed.index != "log_likelihood", above)
    table = pd.DataFrame(
        {"estimate": observed, "null_mean": draws.mean(), "null_sd": draws.std(), "p": p.where(observed.notna())}
    )
    return Resampled(f"Permutation test, {n} refits by {fit.method}", table, notes, draws, n - len(draws))


def _estimates(fit: Fit) -> pd.Series:
    return pd.concat([pd.Series({"log_likelihood": fit.record["log_likelihood"]}), summary.intervals(fit)["estimate"]])


def _permuted(model: Model, method: str, warm: Values, rng: np.random.Generator) -> pd.Series:
    return _estimates(refit(model.with_data(model.permuted(rng)), method, warm, rng))
