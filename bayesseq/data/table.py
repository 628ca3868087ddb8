"""A table that remembers where its rows came from, so that errors can point at them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.errors import DataError, suggestion

WHOLE_NUMBER = r"0|-?[1-9]\d{0,17}"  # that loses nothing as an integer: 7, but not 007
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def fold(name: Any) -> str:
    """A name without the differences in case and spacing that people do not mean."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip()).casefold()


def as_label(value: Any) -> str:
    """One spelling for a label, whether it came as 7, 7.0, "7" or a date at midnight."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).strip()


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """Distinct labels, in numerical order if all are numbers and else in alphabetical order."""
    distinct = sorted(set(labels))
    if all(map(_NUMBER.fullmatch, distinct)):
        distinct.sort(key=float)
    return distinct


def encode(values: pd.Series, levels: Iterable[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """Codes into `levels` (by default the sorted labels), and the levels. Empty is -1, and unknown is -2."""
    raw_codes, distinct = values.array.factorize()
    labels = [str(value).strip() if type(value) in (str, int) else as_label(value) for value in distinct.tolist()]
    names = sorted_labels(filter(None, labels)) if levels is None else list(levels)
    code_of = {name: code for code, name in enumerate(names)} | {"": -1}
    return np.array([*(code_of.get(label, -2) for label in labels), -1])[raw_codes], names


@dataclass(frozen=True)
class Table:
    """A frame whose index holds the row numbers that the user sees in `source`.

    What was read from a column is remembered, and shared with the tables that `assign` makes and that keep it.
    """

    frame: pd.DataFrame
    source: str
    _readings: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.frame, self.source)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, column: str) -> pd.Series:
        return self.frame[column]

    def take(self, rows: np.ndarray) -> "Table":
        rows = np.asarray(rows)
        is_all = len(rows) == len(self) and rows.dtype.kind == "i" and np.array_equal(rows, np.arange(len(self)))
        return self if is_all else Table(self.frame.iloc[rows], self.source)

    def at_rows(self, column: str, rows: np.ndarray) -> pd.Series:
        """A column's values at these positions, with a gap for -1."""
        values = self[column]
        taken = pd.api.extensions.take(values.array, rows, allow_fill=True)
        return pd.Series(taken, name=column, dtype=object if values.dtype == object else None, copy=False)

    def assign(self, columns: dict[str, Any]) -> "Table":
        kept = {name: self._readings.setdefault(name, {}) for name in self.frame.columns if name not in columns}
        frame = self.frame.copy(deep=False)
        for name, values in columns.items():  # as keywords, a column named "self" would fail
            frame[name] = values
        return Table(frame, self.source, kept)

    def shares(self, column: str, other: "Table") -> bool:
        """Whether both tables have this column from one origin, untouched."""
        return self._readings.setdefault(column, {}) is other._readings.setdefault(column, {})

    def _read[T](self, column: str, kind: str, read: Callable[[], T]) -> T:
        readings = self._readings.setdefault(column, {})
        if kind not in readings:
            readings[kind] = read()
        return readings[kind]

    def find(self, *names: str | None) -> str | None:
        """The first of these columns that exists, whatever its case and spacing."""
        for name in filter(None, names):
            if name in self.frame.columns:
                return name
            matches = [column for column in self.frame.columns if fold(column) == fold(name)]
            if len(matches) > 1:
                raise DataError(f"{self.source} has columns {matches}, which could both be '{name}'. Rename one.")
            if matches:
                return matches[0]
        return None

    def column_for(self, argument: str, given: str | None, *, required: bool = False) -> str | None:
        """The column that a keyword names; by default, the column of the keyword's own name."""
        if pd.api.types.is_list_like(given):
            raise DataError(f"{argument}={given!r} cannot be used. Name one column; join several into one first.")
        found = self.find(given) if given else self.find(argument, *["session_id"] * (argument == "session"))
        if found is None and (given is not None or required):
            raise DataError(
                f"{self.source} has no column '{given or argument}'. "
                f"{suggestion(given or argument, self.frame.columns)} Name the column with {argument}=."
            )
        return found

    def place(self, position: int, column: str) -> str:
        return f"{self.source}, row {self.frame.index[position]}, column '{column}'"

    def refuse(self, bad: np.ndarray | pd.Series, column: str, problem: str) -> None:
        """Raise for the first bad row, if any. `{value}` in the problem stands for that row's value."""
        rows = np.flatnonzero(bad)
        if len(rows):
            others = f" (and {len(rows) - 1} more rows)" if len(rows) > 1 else ""
            value = f"'{as_label(self.frame[column].iloc[rows[0]])}'"
            raise DataError(f"{self.place(rows[0], column)}{others}: {problem.replace('{value}', value)}")

    def codes(self, column: str) -> tuple[np.ndarray, list[str]]:
        """A column as `encode` gives it. Neither part may be changed."""
        return self._read(column, "codes", lambda: encode(self[column]))

    def take_codes(self, column: str, origin: "Table", rows: np.ndarray) -> None:
        """Spare reading a column that holds these rows of another table's, with every label among them."""
        codes, labels = origin.codes(column)
        self._read(column, "codes", lambda: (codes[rows], labels))

    def keys(self, column: str) -> tuple[np.ndarray, list[str]]:
        """The codes of a key column, which may have no gaps, and its labels."""
        codes, levels = self.codes(column)
        self.refuse(codes < 0, column, "the cell is empty. Fill it in, or remove the row.")
        return codes, levels

    def labels(self, column: str) -> np.ndarray:
        """A key column as text."""
        codes, levels = self.keys(column)
        return np.array(levels, dtype=object)[codes]

    def rows_with(self, column: str, labels: Iterable[str]) -> list[np.ndarray]:
        """For each of these labels, the rows that have it in a key column."""

        def groups() -> dict[str, np.ndarray]:
            codes, levels = self.keys(column)
            pieces = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
            return dict(zip(levels, pieces, strict=False))

        rows = self._read(column, "groups", groups)
        return [rows.get(label, np.zeros(0, np.int64)) for label in labels]

    def moments(self, column: str) -> pd.Series:
        """A column that orders rows, as numbers, durations or dates and times."""
        return self._read(column, "moments", lambda: self._moments(column))

    def _moments(self, column: str) -> pd.Series:
        values = self[column]
        self.refuse(values.isna(), column, _NO_MOMENT)
        if values.dtype.kind in "iufmM":
            self.refuse(np.isinf(values) if values.dtype.kind == "f" else np.zeros(0), column, "{value} is not finite.")
            return values
        if isinstance(values.dtype, pd.PeriodDtype):
            return values.dt.start_time
        text = values.astype(str).str.strip()
        self.refuse(text == "", column, _NO_MOMENT)
        numbers = pd.to_numeric(text, errors="coerce")
        if numbers.notna().mean() > 0.5:
            self.refuse(numbers.isna(), column, "{value} is not a plain number. Write it like 1234.5.")
            return numbers
        if text.str.fullmatch(r"\d+:\d\d(:\d\d([.,]\d+)?)?").all():
            return pd.to_timedelta(text.where(text.str.count(":") == 2, text + ":00").str.replace(",", "."))
        return self._dates(column, text)

    def _dates(self, column: str, text: pd.Series) -> pd.Series:
        def parse(**how: Any) -> pd.Series:
            return pd.to_datetime(text, errors="coerce", utc=True, **how).dt.tz_localize(None)

        if (iso := parse(format="ISO8601")).notna().all():
            return iso
        self.refuse(~text.str.contains(r"\d{4}|\d+[/.-]\w+[/.-]\d\d"), column, _NO_DATE)
        parts = text.str.extract(r"^(\d{1,2})[/.-](\d{1,2})[/.-]\d{2,4}").astype(float)
        day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
        if day_first == month_first:
            self.refuse(parts[0].notna() & (parts[0] != parts[1]), column, _AMBIGUOUS_DATE)
        dates = iso.fillna(parse(format="mixed", dayfirst=bool(day_first)))
        self.refuse(dates.isna(), column, _NO_DATE)
        return dates


_NO_MOMENT = "the cell is empty, so the row has no place in time. Fill it in, or remove the row."
_NO_DATE = "{value} is neither a number nor a date. Write it like 12.5 or 2024-01-31 14:05."
_AMBIGUOUS_DATE = "{value} could be day/month or month/day. Write the dates like 2024-01-31."
