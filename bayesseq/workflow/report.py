"""`Fit.report`: one self-contained HTML page."""

import os
from importlib.metadata import version
from typing import Any

from bayesseq.errors import muted
from bayesseq.workflow import display
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.plots import plot_traces
from bayesseq.workflow.saving import replacing
from bayesseq.workflow.summary import summarise

N_REPLICATES, MOST_ROWS = 100, 300
PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{title}<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid #ccc }}
nav a {{ margin-right: 1.2rem; color: #0072B2 }}
pre {{ white-space: pre-wrap; background: #f5f5f5; padding: 1rem; font-size: 14px }}
img {{ max-width: 100%; display: block; margin: 1rem 0 }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; display: block;
  overflow: auto; max-height: 36rem }}
th, td {{ padding: 0.15rem 0.7rem; text-align: right; white-space: nowrap }}
thead th {{ position: sticky; top: 0; background: white }}
tbody th {{ text-align: left; font-weight: normal }}
tbody tr:nth-child(odd) {{ background: #f5f5f5 }}
aside {{ border-left: 4px solid #D55E00; padding: 0.1rem 1rem; background: #fdf3ec }}
footer {{ margin-top: 3rem; color: #555; font-size: 14px }}
</style></head><body>{body}</body></html>
"""


def report(fit: Fit, path: str | os.PathLike[str], random_seed: Any) -> None:
    with replacing(path) as temporary, muted():  # warnings go on the page
        temporary.write_text(_page(fit, random_seed), encoding="utf-8")


def _page(fit: Fit, random_seed: Any) -> str:
    model, title = fit.model, fit.describe()[0]
    check = fit.check(n=N_REPLICATES, random_seed=random_seed)
    extreme = check.table[check.table["extreme"]]
    images = {name: display.image(figure, name) for name, figure in model.report_figures(fit).items()}
    of_data = images.pop("The data", "")
    sections = {
        "Estimates": [*images.values(), display.table(summarise(fit, most=MOST_ROWS), MOST_ROWS)],
        "Data": [display.tag("pre", model.data), of_data],
        "Model and priors": [display.tag("pre", model)],
        "Diagnostics": _diagnostics(fit),
        "Checks": [
            display.paragraphs([f"{check.title}. p is the share of replicates above the data.", *check.notes]),
            display.image(check.plot(), check.title),
            display.tag(
                "p", f"{len(extreme)} of {len(check.table)} statistics lie outside the replicates' central 95%."
            ),
            display.table(extreme.drop(columns="extreme"), MOST_ROWS) if len(extreme) else "",
        ],
    }
    body = [
        display.tag("h1", title),
        "<nav>" + "".join(f'<a href="#{name.split()[0]}">{name}</a>' for name in sections) + "</nav>",
        f"<aside>{display.paragraphs(fit.warnings)}</aside>" if fit.warnings else "",
        *(f'<h2 id="{name.split()[0]}">{name}</h2>{"".join(parts)}' for name, parts in sections.items()),
        display.tag("footer", f"Made by bayesseq {version('bayesseq')}."),
    ]
    return PAGE.format(title=display.tag("title", title), body="\n".join(body))


def _diagnostics(fit: Fit) -> list[str]:
    parts = [display.paragraphs(line for line in fit.describe()[2:] if not line.startswith("warning"))]
    if fit.convergence:
        parts.append(display.image(plot_traces(fit), "Traces of the parameters that mixed least well"))
    if fit.is_point or fit.n_draws >= 100:
        criteria = fit.criteria()
        notes = [str(criteria.name)] if criteria.name else []
        if unreliable := fit.scores.n_unreliable:
            notes.append(f"LOO is unreliable for {unreliable:,} {fit.model.units.name}s, whose Pareto k is too high.")
        parts += [display.table(criteria.to_frame("value")), display.paragraphs(notes)]
    return parts
