"""HTML for notebooks and reports. Every piece of text passes through here, and is escaped."""

import base64
import html
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def tag(name: str, text: object) -> str:
    return f"<{name}>{html.escape(str(text))}</{name}>"


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(tag("p", line) for line in lines)


def number(value: float) -> str:
    """Three decimals, unless that would hide a small number or clutter a large one."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def table(frame: pd.DataFrame, max_rows: int | None = None) -> str:
    with pd.option_context("display.html.use_mathjax", False):
        return pd.DataFrame(frame).to_html(float_format=number, max_rows=max_rows, border=0, na_rep="", escape=True)


def image(figure: "Figure", description: str) -> str:
    """The figure, embedded. It is closed, so that a notebook does not show it again."""
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    plt.close(figure)
    figure.set_dpi(110)
    FigureCanvasAgg(figure).print_png(png := io.BytesIO(), pil_kwargs={"compress_level": 3})  # `savefig` draws twice
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{encoded}">'
