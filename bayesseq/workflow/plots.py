"""Figures that every model shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesseq.data.figures import COLOURS, GREY, entitle, new_figure, plain
from bayesseq.data.table import as_label, sorted_labels
from bayesseq.errors import ModelError, require_kind
from bayesseq.inference.convergence import screens
from bayesseq.workflow.accuracy import calibration_curve, surprise_by_session
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.summary import by_label, intervals, quantities

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bayesseq.workflow.calibration import Calibration
    from bayesseq.workflow.checks import Check
    from bayesseq.workflow.resampling import Resampled
    from bayesseq.workflow.two_stage import Pooled
    from bayesseq.workflow.validation import CrossValidation

MOST_ROWS, MOST_PANELS = 20, 24


def forest(axes: Axes, table: pd.DataFrame, reference: float | None = 0.0) -> None:
    """A row for each `estimate`, with its `lower` and `upper`, from the top down."""
    rows = -np.arange(len(table))
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=0.8)
    (points,) = axes.plot(table["estimate"], rows, "o", markersize=4)
    axes.hlines(rows, table["lower"], table["upper"], color=points.get_color())
    axes.set_yticks(rows, map(plain, table.index))
    axes.set_ylim(-len(table) + 0.4, 0.6)


def plot_estimates(fit: Fit, *, ci_prob: float = 0.89) -> Figure:
    table = intervals(fit, ci_prob)
    figure, (axes,) = new_figure(size=(6.5, 1.0 + 0.24 * len(table)))
    forest(axes, table)
    axes.set_xlabel(f"Estimate, with its {ci_prob:.0%} interval")
    return figure


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3)


def plot_traces(fit: Fit, most: int = 6) -> Figure:
    """The chains of the headline parameters with the least effective sample size."""
    from bayesseq.inference.diagnostics import array_stats

    draws, labels = by_label(quantities(fit), fit.shown, fit.shape)
    suspects = np.argsort(-screens(draws)[1])[: 4 * most]
    sizes = array_stats.ess(draws[..., suspects], chain_axis=0, draw_axis=1, method="bulk")
    chosen = suspects[np.argsort(sizes)[:most]]
    figure, grid = new_figure(len(chosen), size=(3.6, 2.2))
    for axes, position in zip(grid, chosen, strict=True):
        axes.plot(draws[..., position].T, linewidth=0.3, alpha=0.7)
        entitle(axes, labels[position], fontsize=10)
        axes.set(xlabel="Draw", ylabel="Value")
    return figure


def _observed_among(axes: Axes, table: pd.DataFrame) -> None:
    forest(axes, table.rename(columns={"mean": "estimate"}), reference=None)
    axes.plot(table["observed"], -np.arange(len(table)), "x", color=COLOURS[1], label="observed")


def _histogram(axes: Axes, values: pd.Series, mark: float, label: str) -> None:
    finite = values[np.isfinite(values)]
    axes.hist(finite, bins=20 if finite.nunique() > 1 and np.ptp(finite) > 1e-9 * finite.abs().max() else 1, alpha=0.7)
    axes.axvline(mark, color=COLOURS[1], linewidth=2, label=label)


def plot_check(check: Check) -> Figure:
    names = list(check.observed.index.unique(0))[:MOST_PANELS]
    figure, grid = new_figure(len(names), columns=2 if len(names) in (2, 4) else 3, size=(4.4, 3.6))
    for axes, name in zip(grid, names, strict=True):
        rows, title = check.table[check.observed.index.get_level_values(0) == name], name
        if len(rows) == 1:
            _histogram(axes, check.replicated[[name]].iloc[:, 0], rows["observed"].iloc[0], "observed")
            axes.set(xlabel=plain(rows.index[0]), ylabel="Replicates")
            title = f"{name}: p = {rows['p'].iloc[0]:.2f}"
        else:
            rows = rows.set_axis(check.observed[name].index)
            if len(rows) > MOST_ROWS:
                rows, title = rows.nlargest(MOST_ROWS, "observed"), f"{name}: the {MOST_ROWS} greatest"
            _observed_among(axes, rows)
            axes.tick_params(axis="y", labelsize=8)
            axes.set_xlabel("Replicates' mean and 90% interval")
        entitle(axes, title)
    _legend(figure, grid[0])
    figure.suptitle(check.title)
    return figure


def plot_check_by_session(check: Check) -> Figure:
    table = check.by_session
    names = list(table.index.unique(1))
    names = ([name for name in names if (name, "") in check.observed.index] or names)[:6]
    figure, grid = new_figure(len(names), size=(4.6, 1.4 + 0.18 * min(len(table.index.unique(0)), 60)))
    for axes, name in zip(grid, names, strict=True):
        rows, title = table.xs(name, level=1), name
        if len(rows) > 60:
            rows, title = rows.iloc[np.argsort(-abs(rows["p"] - 0.5))[:60]], f"{name}: the 60 most extreme sessions"
        _observed_among(axes, rows)
        axes.tick_params(axis="y", labelsize=8)
        entitle(axes, title)
        axes.set_xlabel("Replicates' mean and 90% interval")
    _legend(figure, grid[0])
    return figure


def plot_compare(table: pd.DataFrame) -> Figure:
    """The table from `bs.compare`: each model's difference from the best, with two standard errors either side."""
    if not {"difference", "chi2"} & set(getattr(table, "columns", ())):
        raise ModelError("plot_compare() takes the table from bs.compare().")
    difference = table.get("difference", table.iloc[:, 0] - table.iloc[0, 0])
    half = 2 * table.get("se_difference", np.nan)
    figure, (axes,) = new_figure(size=(6.5, 1.2 + 0.3 * len(table)))
    forest(axes, pd.DataFrame({"estimate": difference, "lower": difference - half, "upper": difference + half}))
    axes.set_xlabel(f"Difference in {table.columns[0]} from the best, with 2 standard errors")
    return figure


def _label_sparsely(axes: Axes, labels: Sequence[Any]) -> None:
    places = range(0, len(labels), -(-len(labels) // 45))
    axes.set_xticks(places, [plain(labels[place]) for place in places], rotation=90, fontsize=8)


def plot_validation(result: CrossValidation) -> Figure:
    figure, (axes,) = new_figure(size=(8, 4))
    axes.plot(result.table["surprise"].to_numpy(), "o")
    _label_sparsely(axes, list(result.table.index))
    axes.set(xlabel=f"Held-out {result.unit}", ylabel=f"Mean surprise of a {result.model.units.name}, in nats")
    return figure


def plot_calibration(result: Calibration) -> Figure:
    keys = [key for key in ("candidate", "parameter") if key in result.trials]
    panels = list(result.trials.groupby(keys, sort=False))[:MOST_PANELS]
    figure, grid = new_figure(len(panels), columns=4, size=(3.0, 2.4))
    for axes, (key, trials) in zip(grid, panels, strict=True):
        if result.passed is None:
            _histogram(axes, trials["estimate"] - trials["truth"], 0.0, "no error")
            axes.set_xlabel("Estimate less truth")
        else:
            bins = int(np.clip(len(trials) // 20, 4, 20))
            axes.axhspan(*stats.binom.interval(0.99, len(trials), 1 / bins), color=GREY, alpha=0.25, linewidth=0)
            axes.hist(trials["rank"], bins=bins, range=(0, 1), alpha=0.8)
            axes.set_xlabel("Rank of the truth")
        entitle(axes, ": ".join(map(str, key)), fontsize=10)
        axes.set_ylabel("Trials")
    figure.suptitle(result.title if result.passed is None else f"{result.title.split(',')[0]}, with 99% bands")
    return figure


def plot_resampled(result: Resampled) -> Figure:
    labels = list(result.table.index)[:MOST_PANELS]
    figure, grid = new_figure(len(labels), columns=4, size=(3.0, 2.4))
    for axes, label in zip(grid, labels, strict=True):
        _histogram(axes, result.draws[label], result.table.loc[label, "estimate"], "estimate")
        axes.set(xlabel=plain(label), ylabel="Refits")
    _legend(figure, grid[0])
    return figure


def plot_shrinkage(result: Pooled) -> Figure:
    terms = list(result.table.index)[:MOST_PANELS]
    figure, grid = new_figure(len(terms), size=(3.4, 3.6))
    for axes, term in zip(grid, terms, strict=True):
        effects = result.sessions.loc[term, ["unpooled", "pooled"]].to_numpy()
        axes.plot(effects.T, "o-", color=COLOURS[0], alpha=0.5, markersize=3, linewidth=0.7)
        axes.axhline(result.table.loc[term, "mean"], color=COLOURS[1], label="population mean")
        axes.set_xticks([0, 1], ["unpooled", "pooled"])
        entitle(axes, term)
        axes.set(xlabel="Estimate", ylabel="Effect", xlim=(-0.2, 1.2))
    _legend(figure, grid[0])
    return figure


def plot_surprise(
    fit: Fit, data: Any = None, *, session: Any = None, highlight: Mapping[str, Any] | None = None
) -> Figure:
    """Each session's mean surprise, fitted (filled) and in `data` (open); or each observation's in one `session`.

    `highlight`, such as `{"role": "chair"}`, marks some of a session's observations.
    """
    require_kind("plot_surprise", fit, Fit, "a fit, as from model.fit()")
    figure, (axes,) = new_figure(size=(8, 4))
    if session is None:
        table = surprise_by_session(fit, data)
        names = pd.Index(sorted_labels(table.index))
        for held_out, rows in table.groupby("held_out"):
            style: Any = {"markerfacecolor": "white", "label": "held out"} if held_out else {"label": "fitted"}
            axes.plot(names.get_indexer(rows.index), rows["surprise"], "o", color=COLOURS[0], **style)
        _label_sparsely(axes, list(names))
        axes.set(xlabel="Session", ylabel="Mean surprise, in nats")
    else:
        part = (fit.model.data if data is None else data).select([session])
        rows, model = fit.predict(part), fit.model.with_data(part)
        marked = np.full(len(rows), bool(highlight))
        for column, value in (highlight or {}).items():
            marked &= rows[part.main.column_for("highlight", column)].map(as_label) == as_label(value)
        axes.plot(rows.index[~marked] + 1, rows["surprise"][~marked], "o", markersize=3)
        if highlight:
            label = plain(", ".join(f"{column} = {value}" for column, value in highlight.items()))
            axes.plot(rows.index[marked] + 1, rows["surprise"][marked], "^", markersize=3.5, label=label)
        axes.axhline(-model.null_log_likelihood() / len(rows), color=GREY, linestyle="--", label="null model")
        axes.set(title=plain(f"Session {session}"), xlabel=model.units.name.capitalize(), ylabel="Surprise, in nats")
    _legend(figure, axes)
    return figure


def plot_calibration_curve(predictions: pd.DataFrame, bins: int = 10) -> Figure:
    """How often the most likely candidate came, against the probability that it was given."""
    table = calibration_curve(predictions, bins)
    figure, (axes,) = new_figure(size=(4.5, 4.2))
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    axes.errorbar(table["predicted"], table["observed"], 2 * table["se"], fmt="o", color=COLOURS[0])
    axes.set(xlabel="Probability given to the favourite", ylabel="Share that came true, with 2 standard errors")
    return figure
