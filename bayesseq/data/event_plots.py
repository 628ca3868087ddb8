"""The network and the timeline of one session's events."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bayesseq.data.events import Events
from bayesseq.data.figures import COLOURS, GREY, new_figure, plain
from bayesseq.errors import DataError

MOST_NAMES, MOST_ARROWS = 40, 300


def plot_events(events: Events, kind: str, label: str | None) -> Figure:
    names = np.array(events.roster(0), dtype=object)
    if label is not None:
        records = events.records.get("actor")
        if records is None or (found := records.table.find(label)) is None:
            raise DataError(f"label='{label}' is not a column of the actors table. Name one, or leave it out.")
        names[records.member] = records.column(found).values.to_numpy(dtype=object)
    labels = [*map(plain, names), *["everyone"] * events.has_group]
    activity = np.bincount(np.append(events.sender_of, events.receiver_of), minlength=len(labels))
    panels = [draw for name, draw in (("network", _network), ("timeline", _timeline)) if kind in (name, "both")]
    figure, grid = new_figure(len(panels), size=(6.5, 6.0))
    for axes, draw in zip(grid, panels, strict=True):
        draw(axes, events, labels, activity)
    figure.suptitle(plain(f"Session {events.session_names[0]}"))
    return figure


def _network(axes: Axes, events: Events, labels: list[str], activity: np.ndarray) -> None:
    """Actors on a circle, with the group at its centre."""
    n = int(events.sizes[0])
    angle = np.pi / 2 - 2 * np.pi * np.arange(n) / n
    at = np.vstack([np.column_stack([np.cos(angle), np.sin(angle)]), np.zeros((int(events.has_group), 2))])
    pairs, counts = np.unique(np.column_stack([events.sender_of, events.receiver_of]), axis=0, return_counts=True)
    widths = 0.3 + 3.5 * np.sqrt(counts / counts.max())
    if len(pairs) > MOST_ARROWS:
        axes.add_collection(LineCollection(list(at[pairs]), linewidths=widths / 2, colors=GREY, alpha=0.25))
    style = {"arrowstyle": "-|>" if events.options["directed"] else "-", "connectionstyle": "arc3,rad=0.12"}
    for (sender, receiver), width in zip(pairs, widths, strict=True) if len(pairs) <= MOST_ARROWS else ():
        arrow = style | {"linewidth": width, "color": GREY, "alpha": 0.55, "shrinkA": 9, "shrinkB": 11}
        axes.annotate("", at[receiver], at[sender], arrowprops=arrow, zorder=1)
    axes.scatter(at[:, 0], at[:, 1], s=12 + 330 * activity / activity.max(), color=COLOURS[0], zorder=2)
    named: list[int] = []
    for place in np.argsort(-activity, kind="stable"):  # the busiest first, and others where there is room
        if (np.linalg.norm(at[named] - at[place], axis=1) < 6 / MOST_NAMES).any():
            continue
        named.append(place)
        x, y = 1.13 * at[place] if place < n else (0.0, -0.13)
        axes.text(x, y, labels[place], ha=("right", "center", "left")[1 + int(x > 0.1) - int(x < -0.1)], va="center")
    axes.set(xlim=(-1.5, 1.5), ylim=(-1.25, 1.25), aspect="equal", xticks=[], yticks=[])
    axes.set_xlabel("Sizes and widths grow with the number of events")
    axes.spines[:].set_visible(False)


def _timeline(axes: Axes, events: Events, labels: list[str], activity: np.ndarray) -> None:
    order = np.argsort(activity, kind="stable")
    height, clock = np.argsort(order), events.clock
    times = pd.Index(clock.written(events.times)) if clock.kind == "dates" else events.times
    roles = ("sends", "receives") if events.options["directed"] else ("takes part", None)
    for role, places, colour, offset in zip(
        roles, (events.sender_of, events.receiver_of), COLOURS, (0.17, -0.17), strict=False
    ):
        size = min(7, 130 / len(labels) + 0.5)
        axes.plot(
            times, height[places] + offset, "|", color=colour if role else COLOURS[0], markersize=size, label=role
        )
    shown = np.arange(len(labels))[:: -(-len(labels) // MOST_NAMES)]
    axes.set_yticks(shown, [labels[each] for each in order[shown]])
    unit = f" ({clock.unit})" * (clock.kind == "durations")
    axes.set(xlabel=plain(events.options["time"] or "Event") + unit, ylabel="Actor")
    axes.tick_params(axis="x", labelrotation=30 * (clock.kind == "dates"))
    axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1.0), markerscale=7 / size)
