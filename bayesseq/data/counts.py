"""How many events occurred in each period."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesseq.data.base import SessionData, keyed_alike
from bayesseq.data.columns import Column, agree, side_column
from bayesseq.data.files import NO_NUMBER, read_table
from bayesseq.data.table import Table, as_label, fold
from bayesseq.errors import DataError, listing, require_count, suggestion, warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_COUNT = 1e12
MOST_PANELS = 12
TIME_LIKE = ("t", "date", "year", "quarter", "month", "week", "day", "period")
ROUNDING = 0.15  # of a step, as in years written 1969.08, 1969.17


class Clock(NamedTuple):
    """Times as numbers in which one period is always as long."""

    ticks: np.ndarray
    step: float
    unit: str  # "months", "weekdays", "seconds" or ""

    def __str__(self) -> str:
        if self.unit == "seconds":
            return str(pd.Timedelta(seconds=self.step)).removesuffix(" 00:00:00").removeprefix("0 days ")
        return f"{self.step:g} {self.unit}".strip()


def _clock(moments: pd.Series, follows: np.ndarray) -> Clock:
    """`follows` says whether each row but the first is in the same session as the one before it."""

    def measured(ticks: np.ndarray, unit: str) -> Clock:
        steps = np.diff(ticks)[follows]
        steps = steps[steps > 0]
        least = steps[steps < steps.min(initial=np.inf) * (1 + 2 * ROUNDING)]
        is_whole = (steps == np.round(steps)).all()
        return Clock(ticks, float(least.min() if is_whole else least.mean()) if len(steps) else 1.0, unit)

    if moments.dtype.kind not in "mM":
        return measured(moments.to_numpy(float), "")
    # Calendar days stay equally long when the clocks change, but hours do so only in absolute time.
    local = moments.dt.tz_localize(None) if moments.dtype.kind == "M" else moments
    absolute, wall = (measured((t - t.min()).dt.total_seconds().to_numpy(), "seconds") for t in (moments, local))
    days = wall.step / 86400
    if moments.dtype.kind == "m" or round(days, 1) < 1:
        return absolute
    steps = np.diff(wall.ticks)[follows]
    months = measured((12 * local.dt.year + local.dt.month).to_numpy(float), "months")
    if days >= 28 and (local.dt.day.nunique() == 1 or local.dt.is_month_end.all() or (steps % wall.step).any()):
        return months
    if days == 1 and (steps > wall.step).any() and (local.dt.day_of_week < 5).all():
        dates = local.to_numpy().astype("datetime64[D]")
        return measured(np.busday_count(dates.min(), dates).astype(float), "weekdays")
    return wall


def _irregular(clock: Clock, follows: np.ndarray) -> np.ndarray:
    is_whole = (clock.ticks == np.round(clock.ticks)).all() and clock.unit != "seconds"
    uneven = np.abs(np.diff(clock.ticks) / clock.step - 1) > (0 if is_whole else ROUNDING)
    return np.append(False, follows & uneven)


class Counts(SessionData):
    """Counts of events in equal periods: one series, or a panel with a session for each series.

    Parameters
    ----------
    table
        A pandas or Polars frame, or the path of a CSV, TSV, gzip, Excel or Parquet file, with a row for each period.
        A period whose count is unknown keeps its row, with the count left empty.
    count, time, session
        Column names. Each defaults to the column of its own name. Times are numbers such as years, pandas periods or
        dates, evenly spaced and without gaps. Without a time column row order holds.
    sessions
        A table keyed by session.

    `counts` holds each row's count as a float, with NaN where it is missing.
    """

    noun = "periods"
    session_like = ("series", "country", "unit", "panel")

    counts: np.ndarray
    clock: Clock

    def __init__(
        self,
        table: Any,
        *,
        count: str | None = None,
        time: str | None = None,
        session: str | None = None,
        sessions: Any = None,
    ) -> None:
        labels = [session, "session_id", "session"]
        keys = [count or "count", time or "time", *labels]
        tables = {"main": read_table(table, "counts", keys, labels)}
        if sessions is not None:
            tables["sessions"] = read_table(sessions, "sessions", keys, labels)
        main = tables["main"]
        options = {
            "count": main.column_for("count", count, required=True),
            "time": main.column_for("time", time),
            "session": main.column_for("session", session),
        }
        self._load(keyed_alike(tables, options["session"]), options, {})
        if np.isnan(self.counts).all():
            raise DataError(f"{main.source} has no value in '{options['count']}'. Name the column with count=.")
        self.warn_of_sessions()
        if options["time"] is None:
            self._warn_of_unused_time()

    def _warn_of_unused_time(self) -> None:
        for name in filter(None, map(self.main.find, TIME_LIKE)):
            with suppress(DataError):
                moments = self.main.moments(name)
                if pd.MultiIndex.from_arrays([self.session_of, moments]).has_duplicates:
                    continue
                if _irregular(_clock(moments, self._follows), self._follows).any():
                    warn(f"Rows count as consecutive periods, but '{name}' has gaps or disorder. Pass time='{name}'.")
                return

    @property
    def _follows(self) -> np.ndarray:
        return np.diff(self.session_of) == 0

    def _order(self, main: Table) -> np.ndarray | None:
        return None if self.options["time"] is None else main.moments(self.options["time"]).rank().to_numpy()

    def _prepare(self) -> None:
        self.counts = self._read_counts()
        self.clock = _clock(self.times, self._follows)
        if (column := self.options["time"]) is not None:
            tied = np.append(False, self._follows & (np.diff(self.clock.ticks) == 0))
            problem = "{value} occurs twice in one series. Add up such rows, or tell the series apart with session=."
            self.main.refuse(tied, column, problem)
            problem = (
                f"there is a gap in time before {{value}}, where the step is {self.clock}. Add a row for each period "
                "in it, with the count 0 if nothing happened, or empty if it is unknown."
            )
            self.main.refuse(_irregular(self.clock, self._follows), column, problem)

    def _reread(self, earlier: "Counts") -> None:
        self.counts = self._read_counts()

    def _read_counts(self) -> np.ndarray:
        main, column = self.main, self.options["count"]
        values = main[column]
        if values.dtype.kind in "mM":
            raise DataError(f"{main.source}, column '{column}' holds times. Name the column of counts with count=.")
        empty = values.isna().to_numpy()
        if values.dtype.kind not in "biuf":
            values = values.astype(str).str.strip()
            empty = empty | values.str.casefold().isin(NO_NUMBER).to_numpy()
            thousands = values.str.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+").fillna(False)
            main.refuse(thousands, column, "{value} may hold a decimal or a thousands mark. Write it like 1234.")
            values = pd.to_numeric(values.mask(empty), errors="coerce")
        counts = values.to_numpy(float, na_value=np.nan, copy=True)
        counts.flags.writeable = False
        problem = "{value} is not a number. Write it like 1234, or leave the cell empty if the count is unknown."
        main.refuse(np.isnan(counts) & ~empty, column, problem)
        main.refuse(counts < 0, column, "{value} is negative. Correct it, or leave the cell empty if it is unknown.")
        main.refuse(counts > MOST_COUNT, column, "{value} is above the largest count, 1e12. Use larger units.")
        problem = "{value} is not a whole number. For a rate, give the count, and offset(log(exposure)) in the formula."
        main.refuse(counts > np.floor(counts), column, problem)
        return counts

    @property
    def times(self) -> pd.Series:
        """Each row's time as a number, a duration or a date; without a time column, its place from 1."""
        column = self.options["time"]
        return pd.Series(self.position + 1) if column is None else self.main.moments(column).reset_index(drop=True)

    def later_times(self, horizon: int) -> pd.Series:
        """The `horizon` times after the end of each session, one session after another."""
        horizon = require_count("horizon", horizon)
        last = self.times.iloc[np.repeat(self.starts[1:] - 1, horizon)].reset_index(drop=True)
        steps = np.tile(np.arange(1, horizon + 1), self.n_sessions) * self.clock.step
        if not self.clock.unit:
            return last + (steps.astype(np.int64) if last.dtype.kind in "iu" else steps)
        if self.clock.unit == "weekdays":
            offset: Any = pd.offsets.BusinessDay
        elif self.clock.unit == "months":
            offset = pd.offsets.MonthEnd if self.times.dt.is_month_end.all() else lambda n: pd.DateOffset(months=n)
        elif self.clock.step >= 86400 and last.dtype.kind == "M":
            offset = lambda n: pd.DateOffset(seconds=n % 86400, days=n // 86400)  # noqa: E731
        else:
            return last + pd.to_timedelta(steps, unit="s")
        return pd.Series([time + offset(int(n)) for time, n in zip(last, steps, strict=True)])

    def with_counts(self, counts: np.ndarray, **state: Any) -> Self:
        """The same periods and covariates, with other counts."""
        values = counts if np.isnan(counts).any() else counts.astype(np.int64)
        return self.with_rows(self.main.assign({self.options["count"]: values}), **state)

    def column(self, name: str) -> Column:
        """A variable of the rows, or else of the sessions."""
        is_key = fold(name) in ("session", fold(self.options["session"] or "session"))
        own, by_session = None if is_key else self.row_column(name), self.session_column(name)
        if found := by_session if own is None or (own.values.isna().any() and self._in_sessions(name)) else own:
            return found
        if own is None:
            raise DataError(f"There is no column '{name}'. {suggestion(name, self.column_names())}")
        return own

    def _in_sessions(self, name: str) -> str | None:
        return self.tables["sessions"].find(name) if "sessions" in self.tables else None

    def describe(self) -> list[str]:
        counts, lines = self.counts[self.scored()], []
        if len(seen := counts[~np.isnan(counts)]):
            lines.append(
                f"counts: {seen.min():,.0f} to {seen.max():,.0f}, mean {seen.mean():,.1f}, "
                f"variance {seen.var():,.1f}, {(seen == 0).sum():,} zeros"
            )
        if gaps := len(counts) - len(seen):
            lines.append(f"missing counts: {gaps:,} periods keep their place in time and are not scored")
        span = f"{as_label(self.times.min())} to {as_label(self.times.max())} in steps of {self.clock}"
        lines.append(f"time: {self.options['time']}, {span}" if self.options["time"] else "time: as the rows stand")
        lines.append(f"columns: {listing(self.main.frame.columns, 12)}")
        if side := self.tables.get("sessions"):
            lines.append(f"sessions table: {listing(side.frame.columns, 12)}")
            lines += [
                f"'{name}' differs between the counts and {side.source}; the counts' column is meant"
                for name in self.main.frame.columns
                if name != self.options["session"] and (found := side.find(name))
                if not agree(
                    self.main[name], side_column(side, found, "row", self._session_rows[self.session_of], []).values
                )
            ]
        return lines

    def panels(self, sessions: Any = None) -> "tuple[Figure, dict[str, Axes]]":
        """A figure of the counts, with a panel for each of these sessions (by default the first 12)."""
        from bayesseq.data.figures import GREY, entitle, new_figure, plain

        chosen = self.session_names[:MOST_PANELS] if sessions is None else np.atleast_1d(np.array(sessions, object))
        names = self.select(list(dict.fromkeys(chosen))).session_names
        figure, grid = new_figure(len(names), size=(8.0, 3.8) if len(names) == 1 else (4.2, 2.7))
        times = self.times
        for axes, name in zip(grid, names, strict=True):
            rows = self.session_of == self.session_names.index(name)
            axes.plot(drawable(times[rows]), self.counts[rows], ".", color=GREY, markersize=4, label="count")
            axes.set(xlabel=plain(self.options["time"] or "Period"), ylabel=plain(self.options["count"]))
            entitle(axes, name if self.n_sessions > 1 else "")
        if sessions is None and self.n_sessions > MOST_PANELS:
            figure.supxlabel(f"The first {MOST_PANELS} of {self.n_sessions:,} series; choose others with sessions=")
        return figure, dict(zip(names, grid, strict=True))

    def plot(self, sessions: Any = None) -> "Figure":
        """The counts over time, for these sessions or the first 12."""
        return self.panels(sessions)[0]


def drawable(times: pd.Series) -> pd.Series:
    """Matplotlib has no axis for durations, so they are drawn in hours."""
    return times / pd.Timedelta(hours=1) if times.dtype.kind == "m" else times
