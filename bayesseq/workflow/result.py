"""What checks, validations and other studies return."""

import html
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A `table`, under a `title`, with `notes` on how to read it."""

    title: str
    table: pd.DataFrame
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join([self.title, self.table.to_string(float_format="{:.3f}".format, max_rows=40), *self.notes])

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.3f}".format, max_rows=40, border=0)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<p><b>{html.escape(self.title)}</b></p>{table}{notes}"
