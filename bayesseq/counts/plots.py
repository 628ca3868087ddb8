"""Figures of a count fit."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesseq.counts import analyses
from bayesseq.counts.predictive import CI_PROB, MOST_MIXED
from bayesseq.data.counts import drawable
from bayesseq.data.figures import COLOURS
from bayesseq.errors import ModelError, interval_ends
from bayesseq.workflow.fit import Fit

FAN = (0.95, 0.8, 0.5)


def plot_series(
    fit: Fit,
    *,
    horizon: int | None = None,
    data: Any = None,
    sessions: Any = None,
    ci_prob: float = CI_PROB,
    random_seed: Any = 0,
) -> Figure:
    """The counts and their smoothed mean (for PAR, one-step predictions). With a `horizon`, a fan chart follows."""
    model: Any = fit.model
    counts = model.data
    if horizon is None and data is not None:
        raise ModelError("data= holds the covariates of a forecast. Give its length with horizon=.")
    if model.has_intercept:
        if ci_prob != CI_PROB:
            raise ModelError(f"One-step predictions have {CI_PROB:.0%} intervals. Leave out ci_prob=.")
        rows, weights = model.units.row, np.full(len(model.units), 1 / len(chosen := fit.spaced(MOST_MIXED)))
        table = model.predict((model.arguments_at(values), weights) for values in fit.draws(chosen))
        label = f"prediction one step ahead, {ci_prob:.0%} interval"
    else:
        table = analyses.level_table(fit, ["expected"], ci_prob, 0).filter(like="expected")
        rows, label = np.flatnonzero(counts.scored()), f"smoothed mean, {ci_prob:.0%} interval"
    future = None if horizon is None else analyses.forecast_draws(fit, horizon, data, 4000, random_seed)
    figure, panels = counts.panels(sessions)
    times = drawable(counts.times)
    for name, axes in panels.items():
        own = counts.session_of[rows] == counts.session_names.index(name)
        (mean, lower, upper), x = table.to_numpy(float)[own].T, times.iloc[rows[own]]
        axes.plot(x, mean, color=COLOURS[0], linewidth=1.2, label=label)
        axes.fill_between(x, lower, upper, color=COLOURS[0], alpha=0.22, linewidth=0)
        if future is not None:
            chosen = (future[0]["session"] == name).to_numpy()
            x, paths = drawable(future[0]["time"][chosen]), future[1][:, chosen]
            for share in FAN:
                band = np.quantile(paths, interval_ends(share), axis=0)
                width = 6 if horizon == 1 else 0  # a band over one period has no area
                axes.fill_between(x, *band, color=COLOURS[1], alpha=0.22, linewidth=width)
            shares = ", ".join(f"{share:.0%}" for share in reversed(FAN))
            axes.plot(x, np.median(paths, axis=0), ".-", color=COLOURS[1], markersize=2, label=f"forecast, {shares}")
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])
    figure.legend(
        *next(iter(panels.values())).get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure
