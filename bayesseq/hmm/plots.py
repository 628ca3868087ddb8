"""Figures of an HMM fit. Matplotlib loads with the first of them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.data.table import encode
from bayesseq.errors import ModelError, listing
from bayesseq.hmm.analyses import tables
from bayesseq.hmm.analyses.courses import Course, sorted_trajectories
from bayesseq.hmm.analyses.uncertainty import model_of, typical
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.emissions.numeric import Points
from bayesseq.hmm.terms import by_turn
from bayesseq.workflow.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_DRAWS, N_FAINT, LEAST_SESSIONS, MOST_CURVES = 100, 40, 10, 7


def plot_trajectories(
    fit: Fit,
    by: str | None = None,
    *,
    at: Any = None,
    horizon: int | None = None,
    cycle: Any = None,
    sessions: Sequence[Any] = (),
) -> "Figure":
    """The probability of success by turn, beside its change since the first turn.

    The curves are means over the conversations still going, by outcome or by the levels of `by`, with two standard
    errors, and stop where fewer than ten are left. Given `sessions`, they are those conversations, with intervals.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator

    from bayesseq.data.figures import COLOURS, GREY, new_figure, plain

    model = model_of(fit)
    turns, course = model.data, Course(model, at, horizon, cycle)
    if len(sessions):
        table = sorted_trajectories(fit, course, N_DRAWS, 0.89)
    else:  # the bands are over conversations, so the means are enough
        p = np.mean([course.p_outcome(model.process(values)) for values in fit.draws(fit.spaced(N_DRAWS))], axis=0)
        table = pd.DataFrame({"p_outcome": p, "p_centred": p - p[turns.starts[turns.session_of]]})
    table["turn"], name = turns.position + 1, "session" if len(sessions) else by or model.options["outcome"]
    column, place = by_turn(turns, name)
    codes, levels = encode(column.values, turns.select(sessions).session_names if len(sessions) else None)
    if len(levels) > MOST_CURVES and (by or len(sessions)):
        raise ModelError(f"A figure holds {MOST_CURVES} curves, not those of {listing(levels)}. Choose fewer.")
    figure, panels = new_figure(2, size=(5.0, 3.8))
    faint = np.unique(np.linspace(0, turns.n_sessions - 1, 0 if len(sessions) else N_FAINT).astype(int))
    for axes, shown in zip(panels, ("p_outcome", "p_centred"), strict=True):
        for code, level in enumerate(levels):
            rows, colour = table[codes[place] == code], COLOURS[code % len(COLOURS)]
            curve = rows.groupby("turn")[shown].agg(["mean", "sem", "size"])
            curve = curve[curve["size"] >= min(LEAST_SESSIONS, curve["size"].max())]
            band = curve["mean"] - 2 * curve["sem"], curve["mean"] + 2 * curve["sem"]
            if len(sessions) and shown == "p_outcome":
                band = rows["p_outcome_lower"], rows["p_outcome_upper"]
            axes.plot(curve.index, curve["mean"], ".-", color=colour, label=plain(level))
            axes.fill_between(curve.index, *band, color=colour, alpha=0.2, linewidth=0)
        limits = axes.get_xlim()
        paths = np.split(table[["turn", shown]].to_numpy(), turns.starts[1:-1])
        axes.add_collection(LineCollection([paths[s] for s in faint], color=GREY, alpha=0.2, linewidth=0.5, zorder=0))
        axes.autoscale_view()
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Turn", xlim=limits)
    panels[0].set(ylabel="Probability of success", title="Levels")
    panels[1].set(ylabel="Change since the first turn", title="Movement")
    panels[1].axhline(0, color=GREY, linewidth=0.8)
    panels[0].legend(title=plain(name), frameon=False)
    figure.suptitle(plain(f"P({model.outcomes.column.name} is {model.outcomes.successes}), {course}"), wrap=True)
    return figure


def plot_states(fit: Fit, *, words: int = 10) -> "Figure":
    """A panel for each state: its top words or codes, its most unusual means, or else its share of each turn."""
    from bayesseq.data.figures import GREY, entitle, new_figure, plain

    model, values, table = model_of(fit), typical(fit), tables.states(fit, words=words, exemplars=0)
    counted, points = model.channels_of(Counted), model.channels_of(Points)
    figure, panels = new_figure(len(table), columns=4, size=(3.2, 3.2))
    for k, (axes, (state, row)) in enumerate(zip(panels, table.iterrows(), strict=True)):
        if counted:
            chances = tables.shared_table(counted[0], values)
            top = tables.top_symbols(chances, table["occupancy"].to_numpy(), words)[k]
            names, sizes, label = np.array(counted[0].symbols)[top], chances[k, top], "Probability (grey: all states)"
            axes.plot(
                (table["occupancy"].to_numpy() @ chances)[top], -np.arange(len(top)), "o", color=GREY, markersize=3
            )
        elif points:
            standard = (values[points[0].name][k] - points[0].moments[0]) / points[0].moments[1]
            top = np.argsort(-np.abs(standard))[:words]
            names, sizes, label = np.array(points[0].columns)[top], standard[top], "Mean, in sds from all turns'"
        else:
            shares = pd.Series(model.process(values).smoothed[:, k]).groupby(model.data.position + 1).mean()[:words]
            names, sizes, label = np.array([f"turn {t}" for t in shares.index]), shares.to_numpy(), "Share of sessions"
        axes.barh(-np.arange(len(names)), sizes, alpha=0.6)
        axes.set_yticks(-np.arange(len(names)), map(plain, names))
        entitle(axes, f"State {state}\n{row['occupancy']:.0%} of turns, {row['dwell']:.1f} a visit", size=10)
        axes.set_xlabel(label)
    return figure


def plot_transitions(fit: Fit, at: Any = None, *, ci_prob: float = 0.89) -> "Figure":
    """The table of `transitions`, as a grid."""
    from bayesseq.data.figures import new_figure, plain

    table = tables.transitions(fit, at, ci_prob=ci_prob)
    origins, destinations = table.index.unique(0), table.index.unique(1)
    figure, (axes,) = new_figure(size=(1.5 + 0.95 * len(destinations), 1.3 + 0.6 * len(origins)))
    axes.imshow(table["estimate"].to_numpy().reshape(len(origins), -1), cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for place, (estimate, lower, upper) in enumerate(table.to_numpy()):
        text, (row, column) = (
            f"{estimate:.2f}" + f"\n{lower:.2f} to {upper:.2f}" * bool(lower == lower),
            divmod(place, len(destinations)),
        )
        axes.text(column, row, text, ha="center", va="center", size=8, color="white" if estimate > 0.6 else "black")
    axes.axvline(len(origins) - 0.5, color="black", linewidth=1)
    axes.set_xticks(range(len(destinations)), map(plain, destinations), rotation=20, ha="right")
    axes.set_yticks(range(len(origins)), map(plain, origins))
    axes.set(xlabel="To", ylabel="From", title=f"Probabilities of moves, with {ci_prob:.0%} intervals")
    return figure


def plot_decomposition(table: pd.DataFrame) -> "Figure":
    """The table of `decompose`."""
    from bayesseq.data.figures import new_figure, plain
    from bayesseq.workflow.plots import forest

    if "overlap" not in getattr(table, "columns", ()):
        raise ModelError("plot_decomposition() takes the table that bs.hmm.decompose() returns.")
    table = table.xs("average") if table.index.nlevels > 1 else table
    figure, (axes,) = new_figure(size=(6.5, 1.4 + 0.35 * len(table)))
    forest(axes, table.set_axis(table.index + np.where(table["overlap"], "", " (extrapolated)")))
    axes.set(
        xlabel="Difference in the probability of success", title=plain(f"{table.index.name}\n{table.columns.name}")
    )
    return figure


def plot_selection(table: pd.DataFrame) -> "Figure":
    """The table of `select_states`."""
    from bayesseq.data.figures import new_figure

    if "best_for_text" not in getattr(table, "columns", ()):
        raise ModelError("plot_selection() takes the table that bs.hmm.select_states() returns.")
    panels = {
        "Held-out text, nats from the best": ["text"],
        "Held-out outcomes, nats over the base rate": ["outcome"],
        "Agreement": ["restarts", "halves"],
        "Doubtful states or pairs": ["nearly_empty", "one_turn", "duplicate"],
        "Least separation, nats a turn": ["separation"],
        "Top words": ["coherence"],
    }
    panels = {title: names for title, names in panels.items() if names[0] in table}
    figure, grid = new_figure(len(panels), size=(3.8, 2.9))
    for axes, (title, names) in zip(grid, panels.items(), strict=True):
        axes.set_title(title, size=10)
        if names == ["coherence"]:
            axes.plot(table["coherence"], table["exclusivity"], "o-", linewidth=0.5)
            for n, row in table.iterrows():
                axes.annotate(str(n), (row["coherence"], row["exclusivity"]), xytext=(4, 4), textcoords="offset points")
            axes.set(xlabel="Coherence", ylabel="Exclusivity")
            continue
        for name, marker in zip(names, "osx", strict=False):
            best = table[table[f"best_for_{name}"]] if f"best_for_{name}" in table else table[:0]
            shift = table[name].max() * (name == "text")
            axes.errorbar(
                table.index, table[name] - shift, table.get(f"{name}_se"), marker=marker, label=name.replace("_", " ")
            )
            axes.plot(best.index, best[name] - shift, "o", color="black", markersize=12, markerfacecolor="none")
        axes.set(xlabel="States", xticks=table.index)
        if "duplicate" in names:
            axes.set_yticks(range(0, (most := int(table[names].max(axis=None))) + 2, 1 + most // 8))
        if len(names) > 1:
            axes.legend(frameon=False)
    return figure
