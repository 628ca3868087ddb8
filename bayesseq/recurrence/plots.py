"""Figures of a recurrence fit."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesseq.data.figures import COLOURS, GREY, new_figure, plain
from bayesseq.recurrence.curves import lag_curves
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.plots import plot_estimates


def plot_lags(fit: Fit, *, ci_prob: float = 0.89, contrasts: bool = False) -> Figure:
    """A panel for each lag curve. Without single lags in the formula, the estimates instead."""
    curves = lag_curves(fit, ci_prob=ci_prob, contrasts=contrasts)
    if curves.empty:
        return plot_estimates(fit, ci_prob=ci_prob)
    panels: list[tuple[Any, pd.DataFrame]] = list(curves.groupby("curve", sort=False))
    size = (6.5, 4.0) if len(panels) == 1 else (3.4, 2.7)
    figure, grid = new_figure(len(panels), columns=4 if len(panels) > 6 else 3, size=size)
    totals = curves[curves["kind"] == "effect"]
    for axes, (name, curve) in zip(grid, panels, strict=True):
        is_effect = curve["kind"].iloc[0] == "effect"
        colour, prior_bound = COLOURS[not is_effect], curve["separated"]
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.vlines(curve["lag"], curve["lower"], curve["upper"], color=colour)
        axes.plot(curve["lag"], curve["estimate"], "o-", color=colour, markersize=4, linewidth=0.8)
        if prior_bound.any():
            marked = curve[prior_bound]
            axes.plot(marked["lag"], marked["estimate"], "o", color=colour, markerfacecolor="white", label="separated")
            axes.legend(frameon=False, loc="lower right")
        if is_effect:  # the same range for all, so that they can be compared
            axes.update_datalim(
                [(1, totals[["lower", "estimate"]].min(axis=None)), (1, totals[["upper", "estimate"]].max(axis=None))]
            )
            axes.autoscale_view()
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(
            title=plain(name), xlabel="Turns since speaking", ylabel="Log odds" if is_effect else "Change in log odds"
        )
    figure.suptitle(f"Effect of having spoken on speaking next, with {ci_prob:.0%} intervals")
    return figure
