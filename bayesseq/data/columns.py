"""A variable at the level where it varies: rows, sessions or actors. It comes from the main table or a side table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesseq.data.table import Table, encode


@dataclass(frozen=True)
class Column:
    """A variable with a value for each member of its level: each "row", "session", "actor" and so on."""

    name: str
    level: str
    values: pd.Series
    place: Callable[[int], str]  # where the user finds the value at a position
    rows_each: np.ndarray | None = None  # how many rows of its own table each member stands for, if not one
    gap: str | None = None  # the place of an empty cell whose member has a value in other rows


def side_column(table: Table, name: str, level: str, rows: np.ndarray, names: Sequence[str]) -> Column:
    """A side table's column, read at `rows`. A member whose row is -1 has a missing value."""

    def place(position: int) -> str:
        if rows[position] < 0:
            return f"{table.source} (no row for '{names[position]}'), column '{name}'"
        return table.place(rows[position], name)

    return Column(name, level, table.at_rows(name, rows), place, (~pd.Index(rows).duplicated()).astype(int))


def main_column(table: Table, name: str, level: str, member_of: np.ndarray, names: Sequence[str]) -> Column | None:
    """A column of the main table, as one of the members that its rows belong to, if it is constant within them."""
    codes, belongs = pd.factorize(table[name])[0], member_of >= 0
    known = np.flatnonzero(belongs & (codes >= 0))
    rows = np.full(len(names), -1)
    rows[member_of[belongs]] = np.flatnonzero(belongs)
    rows[member_of[known]] = known
    if (codes[rows[member_of[known]]] != codes[known]).any():
        return None
    column = side_column(table, name, level, rows, names)
    gaps = np.flatnonzero(belongs & (codes < 0))
    gap = table.place(gaps[0], name) if len(gaps) else None
    return replace(column, rows_each=np.bincount(member_of[belongs], minlength=len(names)), gap=gap)


def reconcile(own: Column, side: Column | None) -> Column:
    """The main table's column, with its gaps filled from a side table that agrees with it."""
    if side is None or not (own.gap or own.values.isna().any()) or not agree(own.values, side.values):
        return own
    gap = own.gap if side.values.isna().any() else None
    return replace(own, values=side.values.where(own.values.isna(), own.values), place=side.place, gap=gap)


def agree(main: pd.Series, side: pd.Series) -> bool:
    """Whether two aligned columns are equal wherever both are filled."""
    codes, levels = encode(main)
    side_codes = encode(side, levels)[0]
    return bool(((codes == side_codes) | (codes == -1) | (side_codes == -1)).all())
