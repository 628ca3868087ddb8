"""Figures of a recurrence fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesseq.data.figures import COLOURS, GREY, entitle, new_figure, plain
from bayesseq.errors import ModelError, suggestion
from bayesseq.recurrence.curves import lag_curves
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.plots import forest, plot_estimates
from bayesseq.workflow.summary import NO_ESTIMATE, intervals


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
        entitle(axes, name)
        axes.set(xlabel="Turns since speaking", ylabel="Log odds" if is_effect else "Change in log odds")
    figure.suptitle(f"Effect of having spoken on speaking next, with {ci_prob:.0%} intervals")
    return figure


def plot_transitions(fit: Fit, *, ci_prob: float = 0.89, most_rows: int = 64) -> Figure:
    """The transition matrix, or its most used rows, beside the weights of any lags. Cells without data are grey."""
    *weights, parameter = fit.model.parameters
    earlier, speakers = parameter.coords.values()
    unknown = [fit.record["notes"].get(label, "").startswith(NO_ESTIMATE) for label in parameter.labels]
    matrix = np.ma.masked_array(fit.values["matrix"].mean(axis=(0, 1)), unknown)
    index = fit.model.likelihood.index
    used = np.bincount(index.pair_context[index.unit_pairs].ravel() + 1, minlength=len(earlier) + 1)[1:]
    rows = np.sort(np.argsort(-used, kind="stable")[:most_rows])
    size = (3.5 + 0.15 * len(speakers), 2.8 + 0.15 * len(rows))
    figure, grid = new_figure(1 + len(weights), size=size, width_ratios=[size[0], 2.5][: 1 + len(weights)])
    figure.set_figwidth(size[0] + 2.5 * len(weights))
    image = grid[0].imshow(matrix[rows], cmap="Blues", vmin=0, aspect="auto")
    figure.colorbar(image, label="Probability, with everyone present")
    grid[0].set_xticks(range(len(speakers)), map(plain, speakers), rotation=90, fontsize=8)
    grid[0].set_yticks(range(len(rows)), [plain(earlier[row]) for row in rows], fontsize=8)
    title = f"The {len(rows)} most used of {len(earlier):,} rows" if len(rows) < len(earlier) else "Transitions"
    grid[0].set(xlabel="Next speaker", ylabel="Earlier speaker", title=title, facecolor="#CCCCCC")
    if weights:
        forest(grid[1], intervals(fit, ci_prob).set_axis(weights[0].coords["lag"]).clip(0, 1))
        grid[1].set(xlabel=f"Weight ({ci_prob:.0%} interval)", ylabel="Lag")
    return figure


def plot_robustness(table: pd.DataFrame, terms: Sequence[str] | None = None) -> Figure:
    """For each kind of error, the log-likelihoods above and the estimates below. Bands span the refits."""
    if "corrupted" not in getattr(table, "columns", ()):
        raise ModelError("plot_robustness() takes the table from bs.recurrence.robustness().")
    estimated = list(table.columns[5:])
    terms = estimated[:6] if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if unknown := [term for term in terms if term not in estimated]:
        raise ModelError(f"'{unknown[0]}' was not estimated. {suggestion(unknown[0], estimated)}")
    kinds = list(table["kind"].unique())
    rows = {"Log-likelihood of a turn": {"corrupted": "corrupted data", "original": "original data"}}
    rows |= {"Estimate": {term: plain(term) for term in terms}} if terms else {}
    figure, grid = new_figure(len(rows) * len(kinds), columns=len(kinds), size=(3.4, 2.9), sharex=True, sharey="row")
    for row, (quantity, lines) in enumerate(rows.items()):
        panels = grid[row * len(kinds) :][: len(kinds)]
        for axes, kind in zip(panels, kinds, strict=True):
            by_rate = table[table["kind"] == kind].groupby("rate")
            for column, label in lines.items():
                each = by_rate[column].agg(["mean", "min", "max"])
                style = "o--" if column == "original" else "o-"
                (line,) = axes.plot(100 * each.index, each["mean"], style, markersize=3, label=label)
                axes.fill_between(100 * each.index, each["min"], each["max"], color=line.get_color(), alpha=0.2, lw=0)
            axes.set(title="" if row else kind.capitalize(), xlabel="Turns changed (%)" * (row == len(rows) - 1))
        panels[0].set_ylabel(quantity)
        panels[-1].legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
