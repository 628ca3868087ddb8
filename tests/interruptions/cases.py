"""The example in docs/architecture.md, run from the page itself."""

import importlib
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesseq as bs

_page, _folder = Path(__file__).parents[2] / "docs/architecture.md", tempfile.TemporaryDirectory()
Path(_folder.name, "interruptions.py").write_text(re.search(r"```python\n(.*?)```", _page.read_text(), re.DOTALL)[1])
sys.path.append(_folder.name)
Interruptions = importlib.import_module("interruptions").Interruptions


def table(sessions=8, length=60, seed=0):
    """Turns with an intercept of -0.7, a slope of 0.8, a carry of 1.2 and session effects with an sd of 0.7."""
    rng, rows = np.random.default_rng(seed), []
    for session in range(sessions):
        baseline, y = rng.normal(-0.7, 0.7), 0
        for x in rng.normal(size=length):
            y = int(rng.random() < expit(baseline + 0.8 * x + 1.2 * y))
            rows.append((f"s{session:02}", "ABC"[rng.integers(3)], x, y))
    return pd.DataFrame(rows, columns=["session", "speaker", "x", "interrupted"])


CASES = {"the manual's example": lambda: Interruptions(bs.Turns(table()), "x + (1 | session)")}
