"""Information criteria: AIC, AICC and BIC for point fits, and LOO, DIC and WAIC for draws."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesseq.errors import ModelError, SamplingWarning, warn
from bayesseq.workflow.loo import Tally, tail_length

if TYPE_CHECKING:
    from bayesseq.workflow.fit import Fit

CHUNK_BYTES, DRAWS_AT_ONCE = 1e9, 250


@dataclass(frozen=True)
class Scores:
    table: pd.Series
    pointwise: dict[str, np.ndarray] = field(default_factory=dict)  # by criterion, on its own scale; and "pareto_k"
    n_unreliable: int = 0  # units whose Pareto k is too high


def score(fit: "Fit") -> Scores:
    return _of_point(fit) if fit.is_point else _of_draws(fit)


def _of_point(fit: "Fit") -> Scores:
    log_likelihood, k, n = fit.record["log_likelihood"], fit.record["n_parameters"], fit.model.n_observations
    aic = 2 * (k - log_likelihood)
    table = {
        "log_likelihood": log_likelihood,
        "deviance": -2 * log_likelihood,
        "null_deviance": -2 * fit.model.null_log_likelihood(),
        "n_parameters": k,
        "aic": aic,
        "aicc": aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else np.inf,
        "bic": k * np.log(n) - 2 * log_likelihood,
    }
    if error := fit.record.get("log_likelihood_error"):
        table["log_likelihood_error"] = error
    if any(p.integrated for p in fit.model.parameters):  # a marginal likelihood does not split into units
        return Scores(pd.Series(table, dtype=float))
    deviance = -2 * fit.pointwise()[0, 0]
    return Scores(pd.Series(table, dtype=float), {"aic": deviance, "bic": deviance})


def _efficiency(fit: "Fit") -> float:
    """The mean effective sample size over the number of draws, which sets the length of the Pareto tail."""
    from bayesseq.inference.diagnostics import array_stats

    if fit.shape[0] == 1:
        return 1.0
    flat = [each.reshape(*fit.shape, -1) for each in fit.shown.values()]
    stride = 1 + sum(each.shape[-1] for each in flat) // 200
    draws = np.concatenate([each[..., ::stride] for each in flat], axis=-1)
    with np.errstate(all="ignore"):
        sizes = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="mean")
    return float(np.nanmean(sizes)) / fit.n_draws


def _of_draws(fit: "Fit") -> Scores:
    model, n_units = fit.model, len(fit.model.units)
    if fit.n_draws < 100:
        raise ModelError(f"LOO cannot be estimated from {fit.n_draws} draws. Fit again with at least 100.")
    tail, pieces, totals = tail_length(fit.n_draws, _efficiency(fit)), [], np.zeros(fit.n_draws)
    width = max(1, int(CHUNK_BYTES / 8 / (tail + DRAWS_AT_ONCE)))
    for first in range(0, n_units, width):
        units = slice(first, first + width)
        tally, batch = Tally(fit.log_likelihoods(slice(1), units)[0], tail), None
        for draw in range(0, fit.n_draws, DRAWS_AT_ONCE):
            tally.add(batch := fit.log_likelihoods(draws := slice(draw, draw + DRAWS_AT_ONCE), units, batch))
            totals[draws] += batch.sum(axis=1)
        pieces.append(tally.results())
    elpd, k, lppd, variance, mean = np.hstack(pieces)

    if model.mean_is_typical:
        at_mean = model.pointwise(model.arguments_at({name: v.mean(axis=(0, 1)) for name, v in fit.values.items()}))
        p_dic = 2 * (at_mean - mean)
    else:
        p_dic = np.full(n_units, 2 * totals.var(ddof=1) / n_units)
    by_unit = {"loo": elpd, "waic": lppd - variance, "dic": p_dic - 2 * mean, "pareto_k": k}
    table = {
        "elpd_loo": elpd.sum(),
        "se_loo": np.sqrt(n_units * elpd.var()),
        "p_loo": (lppd - elpd).sum(),
        "dic": by_unit["dic"].sum(),
        "p_dic": p_dic.sum(),
        "elpd_waic": by_unit["waic"].sum(),
        "p_waic": variance.sum(),
        "max_pareto_k": k.max(),
    }
    limit = min(1 - 1 / np.log10(fit.n_draws), 0.7)
    if n_unreliable := int((k > limit).sum()):
        warn(
            f"LOO is unreliable for {n_unreliable:,} of {n_units:,} {model.units.name}s: their Pareto k is above "
            f"{limit:.2f}, up to {k.max():.2f}. If they could sway a comparison, use bs.cross_validate(model).",
            SamplingWarning,
        )
    series = pd.Series(table, dtype=float)
    if any(p.role == "group" for p in model.parameters):
        series = series.rename("DIC conditions on the group effects")
    return Scores(series, by_unit, n_unreliable)
