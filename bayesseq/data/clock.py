"""Times of any kind as plain numbers, and back."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.data.table import Table
from bayesseq.errors import DataError, ModelError

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3_600, "days": 86_400}
KINDS = {"M": "dates", "m": "durations"}


@dataclass(frozen=True)
class Clock:
    """Numbers stay as they are. Dates count from 1970 and durations from zero, both in `unit`."""

    kind: str
    unit: str
    zone: Any = None

    @classmethod
    def of(cls, moments: pd.Series, unit: str) -> "Clock":
        kind = KINDS.get(moments.dtype.kind, "numbers")
        return cls(kind, unit, moments.dt.tz if kind == "dates" else None)

    @property
    def tick(self) -> float:
        """The least step that survives being written back."""
        return 0.0 if self.kind == "numbers" else 2e-6 / SECONDS[self.unit]

    def numbers(self, moments: pd.Series) -> np.ndarray:
        if self.kind == "numbers":
            return moments.to_numpy(dtype=float)
        if self.kind == "dates":
            moments = pd.to_datetime(moments, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
        return moments.dt.total_seconds().to_numpy(dtype=float) / SECONDS[self.unit]

    def read(self, table: Table, column: str) -> np.ndarray:
        """Another table's times, which must be of the same kind."""
        moments = table.moments(column)
        if (kind := Clock.of(moments, self.unit).kind) != self.kind:
            raise DataError(
                f"{table.source}, column '{column}' holds {kind}, but the events' times are {self.kind}. "
                "Write both the same way."
            )
        if self.zone is not None and not has_offset(table[column]):  # then they are on the events' own wall clock
            try:
                moments = moments.dt.tz_localize(self.zone)
            except ValueError as error:
                raise DataError(f"{table.source}, column '{column}': {error}. Write it with its offset.") from None
        return self.numbers(moments)

    def written(self, times: np.ndarray) -> Any:
        if self.kind == "numbers":
            return times
        micro = np.round(times * SECONDS[self.unit] * 1e6)
        if not (np.abs(micro) < 2.0**62).all():
            raise ModelError("The simulated waits run past the last date that can be written. Raise the Intercept.")
        if self.kind == "durations":
            return micro.astype("timedelta64[us]")
        dates = pd.DatetimeIndex(micro.astype("datetime64[us]"))
        return dates if self.zone is None else dates.tz_localize("UTC").tz_convert(self.zone)


def has_offset(written: pd.Series) -> bool:
    """Whether times state their zone."""
    return bool(written.astype(str).str.contains(r":\d\d(?:\.\d+)?\s*(?:Z|UTC|[-+]\d\d)").any())


def as_option(argument: str, value: Any) -> float | str | None:
    """A `start` or `end` as JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, np.timedelta64) or hasattr(value, "total_seconds"):
        minutes, seconds = divmod(pd.Timedelta(value).total_seconds(), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:09.6f}"
    if isinstance(value, np.datetime64) or hasattr(value, "isoformat"):
        return str(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
        raise DataError(f"{argument}={value!r} cannot be used. Give a time, or the name of a column of sessions.")
    return float(value)
