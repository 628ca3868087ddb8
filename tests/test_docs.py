"""The examples in the docs run as they are written."""

import re
from pathlib import Path

import pytest

import bayesseq as bs
from bayesseq.core.design import TermTable

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in (
            "index",
            "api",
            "counts",
            "relational",
            "data",
            "priors",
            "recurrence",
            "workflow",
            "from-r",
            "transcripts",
        )
    ),
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TermTable.tables["recurrence"], "registered", {})
    bs.recurrence.example()[0].data.to_frame().to_csv("turns.csv")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})
