"""Figures that every model shares."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesseq.data.figures import GREY, new_figure, plain
from bayesseq.workflow.summary import intervals

if TYPE_CHECKING:
    from bayesseq.workflow.fit import Fit


def forest(axes: Axes, table: pd.DataFrame, reference: float | None = 0.0) -> None:
    """A row for each `estimate`, with its `lower` and `upper`, from the top down."""
    rows = -np.arange(len(table))
    if reference is not None:
        axes.axvline(reference, color=GREY, linewidth=0.8)
    (points,) = axes.plot(table["estimate"], rows, "o", markersize=4)
    axes.hlines(rows, table["lower"], table["upper"], color=points.get_color())
    axes.set_yticks(rows, map(plain, table.index))
    axes.set_ylim(-len(table) + 0.4, 0.6)


def plot_estimates(fit: "Fit", *, ci_prob: float = 0.89) -> Figure:
    table = intervals(fit, ci_prob)
    figure, (axes,) = new_figure(size=(6.5, 1.0 + 0.24 * len(table)))
    forest(axes, table)
    axes.set_xlabel(f"Estimate, with its {ci_prob:.0%} interval")
    return figure
