"""The look that all figures share."""

import math
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
GREY = "#777777"


def plain(text: Any) -> str:
    """Users' text, shown as written and never read as mathematics."""
    return str(text).replace("$", r"\$")


def entitle(axes: "Axes", text: Any, **style: Any) -> None:
    """A panel's title. Given no height, Matplotlib would measure every tick to find one, each time that it draws."""
    axes.set_title(plain(text), y=1.0, **style)


def new_figure(
    panels: int = 1, *, columns: int = 3, size: tuple[float, float] = (6.5, 4.0), **sharing: Any
) -> tuple["Figure", list["Axes"]]:
    """A figure with that many panels, each of the given size in inches."""
    import matplotlib.pyplot as plt  # late, as it is slow to import

    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of many open figures
        figure, grid = plt.subplots(
            rows, columns, figsize=(size[0] * columns, size[1] * rows), squeeze=False, layout="constrained", **sharing
        )
    for axes in grid.flat[panels:]:
        axes.remove()
    for axes in grid.flat[:panels]:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        if panels > 2:  # small panels are crowded by more ticks, which are also most of the cost of drawing
            axes.locator_params(nbins=4, min_n_ticks=3)
    return figure, list(grid.flat[:panels])
