"""What checks, validations and other studies return."""

from dataclasses import dataclass

import pandas as pd

from bayesseq.workflow import display


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A `table`, under a `title`, with `notes` on how to read it."""

    title: str
    table: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join([self.title, self.table.to_string(float_format=display.number, max_rows=40), *self.notes])

    def _repr_html_(self) -> str:
        return f"<p>{display.tag('b', self.title)}</p>{display.table(self.table, 40)}{display.paragraphs(self.notes)}"
