"""`Fit.summary`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from bayesseq.core.parameters import Labelled, Values
from bayesseq.errors import interval_ends, require_share

if TYPE_CHECKING:
    from bayesseq.workflow.fit import Fit

NO_ESTIMATE = ("separated: tends", "no information")


def quantities(fit: "Fit", every: bool = False) -> list[Labelled]:
    """What the summary shows, the headline quantities first. If there are none, everything."""
    found: list[Labelled] = [p for p in fit.model.parameters if p.support != "correlation"]
    found += fit.model.derived
    headline = sorted((each for each in found if each.headline), key=lambda each: each.name != "beta")
    return headline + [each for each in found if not each.headline and (every or not headline)]


def by_label(chosen: list[Labelled], arrays: Values, leading: tuple[int, ...] = ()) -> tuple[np.ndarray, list[str]]:
    """The arrays side by side along a last dimension, and its labels."""
    columns = [np.reshape(arrays[each.name], (*leading, each.size)) for each in chosen]
    labels = [label for each in chosen for label in each.labels]
    return np.concatenate([np.zeros((*leading, 0)), *columns], axis=-1), labels


def summarise(
    fit: "Fit", *, every: bool = False, ci_prob: float | None = None, most: int | None = None
) -> pd.DataFrame:
    """Diagnostics take a millisecond a row. With `most`, draws get only enough rows for a display of so many."""
    chosen, ci_prob = quantities(fit, every), None if ci_prob is None else require_share("ci_prob", ci_prob)
    table = _estimates(fit, chosen, ci_prob) if fit.is_point else _posterior(fit, chosen, ci_prob, most)
    notes = [fit.record["notes"].get(label, "") for label in table.index]
    if any(notes):
        table["note"] = notes
    return table


def _posterior(fit: "Fit", chosen: list[Labelled], ci_prob: float | None, most: int | None) -> pd.DataFrame:
    import arviz as az

    from bayesseq.inference.diagnostics import dataarray_stats

    draws, labels = by_label(chosen, fit.shown, fit.shape)
    if most and len(labels) > most + 2:
        ends = np.r_[: most // 2 + 1, -(most // 2) - 1 : 0]
        draws, labels = draws[..., ends], [labels[each] for each in ends]
    # A constant row has no diagnostics.
    with np.errstate(all="ignore"), az.rc_context({"stats.module": dataarray_stats}):
        table = az.summary(xr.Dataset({"value": (("chain", "draw", "row"), draws)}), ci_prob=ci_prob)
    table.index = pd.Index(labels)
    return table


def _estimates(fit: "Fit", chosen: list[Labelled], ci_prob: float | None) -> pd.DataFrame:
    estimate, labels = by_label(chosen, fit.shown)
    if not fit.errors:
        return pd.DataFrame({"estimate": estimate}, index=labels)
    notes = [fit.record["notes"].get(label, "") for label in labels]
    estimate = np.where([note.startswith(NO_ESTIMATE) for note in notes], np.nan, estimate)
    undefined = [note.startswith((*NO_ESTIMATE, "reference", "on the boundary")) for note in notes]
    se = np.where(undefined, np.nan, by_label(chosen, fit.errors)[0])
    columns = {"estimate": estimate, "se": se}
    if fit.method == "mle":
        # Zero is no null value for a scale or a share.
        signed = [getattr(each, "support", "real") == "real" for each in chosen for _ in range(each.size)]
        z = np.where(signed, estimate / np.where(se > 0, se, np.nan), np.nan)
        columns |= {"z": z, "p": 2 * ndtr(-np.abs(z))}
    if ci_prob is not None:
        half = ndtri(interval_ends(ci_prob)[1]) * se
        columns |= {"lower": estimate - half, "upper": estimate + half}
    return pd.DataFrame(columns, index=labels)


def intervals(fit: "Fit", ci_prob: float = 0.89, every: bool = False) -> pd.DataFrame:
    """`estimate`, `sd`, `lower` and `upper` for any kind of fit, without the cost of diagnostics."""
    chosen = quantities(fit, every)
    if fit.is_point:
        table = _estimates(fit, chosen, ci_prob).rename(columns={"se": "sd"})
        return table.reindex(columns=["estimate", "sd", "lower", "upper"])
    draws, labels = by_label(chosen, fit.shown, (fit.n_draws,))
    lower, upper = np.quantile(draws, interval_ends(ci_prob), axis=0)
    return pd.DataFrame({"estimate": draws.mean(0), "sd": draws.std(0), "lower": lower, "upper": upper}, index=labels)
