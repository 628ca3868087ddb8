"""Pooling separate fits by the normal-normal model, and how far pooling moves each session."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from bayesseq.errors import ModelError, generator, interval_ends, require_kind, suggestion
from bayesseq.inference.identify import LinearLikelihood, faintly_held
from bayesseq.inference.mode import maximise
from bayesseq.workflow import fitting, summary
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.many import Failure, failure_notes, fit_settings, run_many
from bayesseq.workflow.model import Model
from bayesseq.workflow.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_GRID = 400


@dataclass(frozen=True, repr=False, eq=False)
class Pooled(Result):
    """`table` has each term's population mean and spread. `sessions` has each session's effect before and after."""

    sessions: pd.DataFrame  # by term and session: unpooled, unpooled_se, pooled, pooled_sd

    def plot(self) -> "Figure":
        """The shrinkage plot."""
        from bayesseq.workflow.plots import plot_shrinkage

        return plot_shrinkage(self)


def fit_sessions(
    model: Model,
    method: str = "mle",
    *,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
    **fit_options: Any,
) -> dict[str, Fit]:
    """A separate fit to each session, by name, on the same scales. Any that fail are left out, with a warning."""
    require_kind("fit_sessions", model, Model, "a model, such as fit.model")
    if model.design.pooled:
        raise ModelError("A single session has nothing to pool. Write the formula without `|`.")
    settings, names = fit_settings(method, fit_options), model.data.session_names
    tasks = [(model, name, method, settings) for name in names]
    results = run_many(
        _separate, tasks, generator(random_seed), what="Sessions", n_jobs=n_jobs, progressbar=progressbar
    )
    failure_notes(results, "sessions")
    return {name: each for name, each in zip(names, results, strict=True) if not isinstance(each, Failure)}


def _separate(model: Model, session: str, method: str, settings: fitting.Settings, rng: np.random.Generator) -> Fit:
    # What was learned of the columns carries over, so that a coefficient means the same in every session.
    of_columns = {key: value for key, value in model.learned.items() if ":" in key}
    alone = model.restore(model.data.select([session]), model.options, of_columns)
    return fitting.fit(alone.identified(), method, settings, rng)


def pool(fits: Mapping[Any, Fit] | Sequence[Fit], *, sd_prior: float | None = None, ci_prob: float = 0.89) -> Pooled:
    """Two-stage pooling: an estimate is Normal(its true effect, its se), and true effects are Normal(mean, tau).

    The mean has a flat prior, and tau a half-normal one whose scale is `sd_prior`, or by default that of `sd_session`.
    A session without a finite estimate of a term gets the population's, and `n` counts the others.
    """
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits if isinstance(fits, Iterable) else ()))
    if len(named) < 2 or not all(isinstance(each, Fit) for each in named.values()):
        raise ModelError("pool() takes two or more fits by name, as from bs.fit_sessions(model).")
    if sd_prior is not None and not (isinstance(sd_prior, numbers.Real) and 0 < sd_prior < np.inf):
        raise ModelError(f"sd_prior={sd_prior!r} cannot be used. Give the half-normal's scale, a positive number.")
    stacked = pd.concat({name: summary.intervals(fit) for name, fit in named.items()}).swaplevel()
    spread = {c.label: c.spread for fit in named.values() for c in fit.model.design.coefficients}
    rows, sessions = {}, {}
    for term in spread:
        own = stacked.loc[term].reindex(list(named))
        if (usable := (own["sd"] > 0) & own["estimate"].notna()).sum() >= 2:
            y, se = own["estimate"].where(usable, 0.0).to_numpy(), own["sd"].where(usable, np.inf).to_numpy()
            rows[term], pooled, sd = _normal_normal(y, se, sd_prior or 1 / spread[term], ci_prob)
            sessions[term] = pd.DataFrame(
                {"unpooled": own["estimate"], "unpooled_se": own["sd"], "pooled": pooled, "pooled_sd": sd}
            )
    if not rows:
        raise ModelError("No coefficient has an estimate in two of these fits. Fit them with a formula in common.")
    title = f"Two-stage pooling of {len(named)} fits, {ci_prob:.0%} intervals"
    return Pooled(title, pd.DataFrame(rows).T, [], pd.concat(sessions, names=["term", "session"]))


def _normal_normal(
    y: np.ndarray, se: np.ndarray, scale: float, ci_prob: float
) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
    """All else is Gaussian given tau, which is integrated on a grid. The second pass zooms in on its posterior."""
    seen, low, high = np.isfinite(se), 0.0, 6 * scale + 3 * np.ptp(y[np.isfinite(se)])
    for _ in range(2):
        step = (high - low) / N_GRID
        tau = low + step * (np.arange(N_GRID)[:, None] + 0.5)
        precision = 1 / (se**2 + tau**2)
        variance = 1 / precision.sum(axis=1, keepdims=True)
        mean = variance * (precision * y).sum(axis=1, keepdims=True)
        fit = (np.log(precision[:, seen]) - (precision * (y - mean) ** 2)[:, seen]).sum(axis=1)
        weights = softmax((fit + np.log(variance[:, 0]) - (tau[:, 0] / scale) ** 2) / 2)
        inside = tau[weights > 1e-10, 0]
        low, high = max(inside[0] - step, 0.0), inside[-1] + step
    own_share = tau**2 * precision
    effect = mean + own_share * (y - mean)
    effect_variance = tau**2 * (1 - own_share) + (1 - own_share) ** 2 * variance
    centre, pooled = weights @ mean[:, 0], weights @ effect
    sd = np.sqrt(weights @ (variance + (mean - centre) ** 2)[:, 0])
    grid = centre + sd * np.linspace(-8, 8, 1601)
    lower, upper = np.interp(interval_ends(ci_prob), weights @ ndtr((grid - mean) / np.sqrt(variance)), grid)
    row = {"mean": centre, "sd": sd, "lower": lower, "upper": upper, "tau": weights @ tau[:, 0], "n": seen.sum()}
    return row, pooled, np.sqrt(weights @ (effect_variance + (effect - pooled) ** 2))


def shrinkage(fit: Fit, group: str = "session") -> Pooled:
    """A pooled fit's effects in each level of a group, beside unpooled ones.

    An unpooled effect maximises its level's own likelihood, with all that is not pooled held at the fit's estimates.
    """
    require_kind("shrinkage", fit, Fit, "a fit, as from model.fit()")
    model, name = fit.model, f"beta_{group}"
    effect = next((p for p in model.parameters if p.name == name and p.mean), None)
    if effect is None or effect.mean is None:
        hint = suggestion(group, model.groups) if model.groups else "Add a term like (x | session) to the formula."
        raise ModelError(f"Nothing is pooled by '{group}'. {hint}")
    means, terms = {key: value.mean(axis=(0, 1)) for key, value in fit.values.items()}, effect.mean[1]
    population = next(p for p in model.parameters if p.name == effect.mean[0])
    unit = np.broadcast_to(population.unit, population.shape).ravel()[terms]
    likelihood = LinearLikelihood(model, [effect], means)
    objective = faintly_held(likelihood, np.zeros(effect.size), unit.ravel())
    mode = maximise(objective, likelihood.start, likelihood.layout, unit.ravel(), tolerance=1e-7)
    se = np.sqrt(mode.root.variances).reshape(effect.shape)
    totals = fit.values[name] + fit.values[population.name].reshape(*fit.shape, -1)[..., terms]
    columns = {
        "unpooled": np.where(
            se < 30 * unit, means[population.name].ravel()[terms] + mode.position.reshape(effect.shape), np.nan
        ),
        "unpooled_se": np.where(se < 30 * unit, se, np.nan),
        "pooled": totals.mean(axis=(0, 1)),
        "pooled_sd": np.full(effect.shape, np.nan) if fit.is_point else totals.std(axis=(0, 1)),
    }
    levels, labels = effect.coords.values()
    index = pd.MultiIndex.from_product([labels, levels], names=["term", group])
    table = pd.DataFrame(
        {"mean": means[population.name].ravel()[terms[0]], "tau": means[str(effect.scale)]}, index=list(labels)
    )
    return Pooled(
        f"Shrinkage by {group}", table, [], pd.DataFrame({k: v.T.ravel() for k, v in columns.items()}, index=index)
    )
