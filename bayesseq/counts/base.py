"""What the count models share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from bayesseq.core import pooling
from bayesseq.core.contract import Arguments, Statistic, Units
from bayesseq.core.design import Design
from bayesseq.core.ops import Likelihood, Score
from bayesseq.core.parameters import Argument, Parameter, Role, Values
from bayesseq.counts import predictive, statistics, terms
from bayesseq.counts.predictive import Predictive
from bayesseq.counts.series import Series
from bayesseq.data.counts import MOST_COUNT, Counts
from bayesseq.errors import DataError, ModelError, listing, require_count, warn
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Pooling = Literal["normal", "student_t", "correlated"]
DEAD_RUN = 10  # a free run has died if it ends in this many zeros, and in twice as many as the data ever have


class CountModel(Model):
    """Each count's distribution given its past has a log-linear part, and a part that the model's dynamics supply."""

    data_type = Counts
    data: Counts
    score: ClassVar[Score]
    has_intercept: ClassVar[bool] = False  # else each series has a level, which absorbs any constant
    has_lasting_effects: ClassVar[bool] = False
    most_rows: ClassVar[int] = 2_000_000

    def __init__(self, counts: Counts, *, condition_on: int | None, **options: Any) -> None:
        given = None if condition_on is None else require_count("condition_on", condition_on, 0)
        super().__init__(counts, condition_on=given, **options)
        idle = np.setdiff1d(np.arange(counts.n_sessions), self.units.session)
        if len(idle):
            names = listing(counts.session_names[each] for each in idle)
            warn(f"These series have no count to score, as {self._opening_rule}: {names}. {self._if_unscored}")

    # A model defines these.

    _if_unscored = "Lower condition_on, or leave such series out."

    @property
    @abstractmethod
    def _opening_rule(self) -> str:
        """Which leading counts are not scored, in words."""

    @abstractmethod
    def _opening(self) -> tuple[np.ndarray, np.ndarray]:
        """For each session, the first row that the model reads, and the first that it could score."""

    @property
    @abstractmethod
    def _settings(self) -> list[float]: ...

    @property
    @abstractmethod
    def own_parameters(self) -> list[Parameter]: ...

    @abstractmethod
    def one_step(self, arguments: Arguments, series: Series) -> Predictive: ...

    @abstractmethod
    def free_run(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        """A count for each unit, each fed by those drawn before it."""

    def filtered_levels(self, arguments: Arguments, rng: np.random.Generator, n: int) -> np.ndarray:
        """`n` draws of each row's level, given the counts so far."""
        raise ModelError(f"{type(self).__name__} has no latent level. fit.predict() gives its expected counts.")

    # The data.

    @cached_property
    def design(self) -> Design:
        if len(self.data.main) > self.most_rows:
            raise ModelError(f"This model takes up to {self.most_rows:,} rows. Use longer periods, or fewer series.")
        return terms.count_design(
            self.options["formula"],
            self.data,
            self.learn,
            self.learned.get("left_out", []),
            intercept=self.has_intercept,
            lasting=self.has_lasting_effects,
        )

    def first_row(self, wanted: np.ndarray) -> np.ndarray:
        """Each session's first row among those wanted, or else its end."""
        rows = np.append(np.flatnonzero(wanted), len(wanted))
        return np.minimum(rows[np.searchsorted(rows, self.data.starts[:-1])], self.data.starts[1:])

    @cached_property
    def bounds(self) -> np.ndarray:
        data, (first, earliest) = self.data, self._opening()
        start, end = data.starts[:-1], data.starts[1:]
        begin = np.maximum(earliest, start + np.maximum(data.history, self.options["condition_on"] or 0))
        return np.column_stack([start, first, np.minimum(begin, end), end]).astype(np.int64)

    @cached_property
    def past_history(self) -> np.ndarray:
        """The rows that are scored if their count is known."""
        return np.flatnonzero(np.arange(len(self.data.main)) >= self.bounds[self.data.session_of, 2])

    @cached_property
    def units(self) -> Units:
        data = self.data
        rows = self.past_history[~np.isnan(data.counts[self.past_history])]
        if not len(rows):
            raise ModelError(f"No count is left to score, as {self._opening_rule}. {self._if_unscored}")
        return Units("period", data.session_of[rows], rows, {"counts": data.counts[rows]})

    @cached_property
    def _columns(self) -> np.ndarray:
        return terms.columns(self.design, self.data)

    @property
    def origins(self) -> np.ndarray:
        """The mean of each column whose range excludes zero, and else zero. Levels are measured there."""

        def find() -> dict[str, float]:
            pairs = zip(self.design.coefficients, self._columns, strict=True)
            far = [(c, x) for c, x in pairs if c.features and x.min() * x.max() > 0 and not terms.is_lasting(c)]
            return {c.label: x.mean() for c, x in far}

        known = self.learn("origins", find)
        return np.array([known.get(label, 0.0) for label in self.design.labels])

    @property
    def _is_centred(self) -> bool:
        return not self.has_intercept

    @cached_property
    def offset(self) -> np.ndarray:
        return terms.offsets(self.design, self.data, self.learn)

    @cached_property
    def series(self) -> Series:
        rows = self.units.row
        blank = Series(
            np.nan_to_num(self.data.counts, nan=-1.0),
            self._columns - self._is_centred * self.origins[:, None],
            self.offset,
            np.array([terms.is_lasting(each) for each in self.design.coefficients], dtype=bool),
            self.bounds,
            np.array([rows, np.searchsorted(self.past_history, rows), rows], dtype=np.uint32),
            np.zeros((3, 0)),
            np.array(self._settings, dtype=float),
            np.zeros((3, 0)),
        )
        return _with_counts(blank, self.data.counts[rows])

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(
            self.score,
            tuple(argument.shape for argument in self.arguments),
            self.data.counts[self.units.row].astype(np.int64),
            self.series,
            lambda value: _with_counts(self.series, value),
            self._draw_value,
        )

    def _draw_value(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        return self.free_run(arguments, rng)

    @property
    def log_rate(self) -> float:
        """The log of the mean count for a unit of exposure, in the data that the model was made for."""
        seen = ~np.isnan(self.data.counts)
        total, exposure = self.data.counts[seen].sum(), np.exp(self.offset[seen]).sum()
        return self.learn("log_rate", lambda: np.log(max(total, 0.5) / exposure))

    # The parameters.

    @cached_property
    def coefficients(self) -> pooling.Coefficients:
        found = super().coefficients
        if not found.parameters:
            return found
        # The regression measures from the origins, so a covariate's size is its distance from there.
        sizes = [
            c.spread if origin else c.magnitude
            for c, origin in zip(self.design.coefficients, self.origins, strict=True)
        ]
        beta = found.parameters[0]
        return replace(
            found,
            parameters=[replace(beta, unit=1 / np.array(sizes)) if self._is_centred else beta, *found.parameters[1:]],
        )

    @property
    def _role(self) -> Role:
        """Of omega, kappa, phi and sd_walk. Beside group effects they are found from their marginal, as scales are."""
        return "scale" if self.design.pooled else "population"

    @cached_property
    def default_parameters(self) -> list[Parameter]:
        return [*self.coefficients.parameters, *self.own_parameters]

    @cached_property
    def arguments(self) -> list[Argument]:
        return [self.coefficients.argument, *map(Argument.of, self.own_parameters)]

    @cached_property
    def _linear(self) -> terms.Regression:
        return terms.Regression(self)

    def identify(self) -> list[str]:
        if not (self.data.counts > 0).any():
            raise DataError(
                f"Every count in {self.data.main.source} is zero, so there is nothing to model. Check count=."
            )
        return super().identify()

    def advice(self, labels: list[str]) -> str:
        if self.has_intercept or len(labels) > 1:
            return ""
        return "Each series' level absorbs what is constant within it. Remove the term, or use bs.PAR."

    def _given(self, params: Any) -> Values:
        values = super()._given(params)
        for p in self.own_parameters:
            if p.support in ("positive", "unit") and (values[p.name] == 0).any():
                raise ModelError(f"params for '{p.name}' must be above zero. Give a small positive number.")
        return values

    # Simulation, prediction and checks.

    def _with_units(self, counts: np.ndarray, **state: Any) -> Counts:
        every = self.data.counts.copy()
        every[self.units.row] = counts
        return self.data.with_counts(every, **state)

    def draw(self, arguments: Arguments, rng: np.random.Generator) -> Counts:
        """Unscored counts stay as they are."""
        data, counts = self.data, self.free_run(arguments, rng)
        ends = np.append(np.diff(self.units.session) > 0, True)
        dead = max(DEAD_RUN, 2 * statistics.zero_runs(data.counts, data.session_of).max())
        died = (statistics.zero_runs(counts, self.units.session)[ends] >= dead).any()
        flag = "exploded" if counts.max() >= MOST_COUNT else "died (stuck at zero)" if died else None
        return self._with_units(counts, flag=flag, one_step=False)

    def replicate(self, arguments: Arguments, rng: np.random.Generator) -> Counts:
        """Each count given the observed past, since free runs of these models die or wander off."""
        return self._with_units(self._ahead(arguments).sample(rng), flag=None, one_step=True)

    def discrepancies(self, data: Any, arguments: Arguments, rng: np.random.Generator) -> dict[str, Any]:
        counts = data.counts[self.units.row]
        own_past = not (data is self.data or data.state.get("one_step"))
        ahead = self.one_step(arguments, _with_counts(self.series, counts)) if own_past else self._ahead(arguments)
        return statistics.of_pit(ahead.pit(counts, rng), self.units.row, data.session_of)

    def _ahead(self, arguments: Arguments) -> Predictive:
        """Given the observed past. A check asks three times for each draw, so the last answer is kept."""
        key, last = [each.tobytes() for each in arguments], vars(self).get("_last_ahead")
        if last is None or last[0] != key:
            vars(self)["_last_ahead"] = last = key, self.one_step(arguments, self.series)
        return last[1]

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        leading = self.bounds[:, 2] - self.bounds[:, 0]
        return statistics.defaults(dict(zip(self.data.session_names, leading.tolist(), strict=True)))

    def permuted(self, rng: np.random.Generator) -> Counts:
        """The scored counts, with their exposures, in random order. The other covariates keep their place."""
        main, order, units = self.data.main, np.arange(len(self.data.main)), self.units
        order[units.row] = units.row[np.lexsort((rng.random(len(units)), units.session))]
        moving = {self.data.options["count"], *map(main.find, terms.offset_columns(self.design))}
        return self.data.reordered(order, [name for name in main.frame.columns if name not in moving])

    def predict(self, draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
        return predictive.describe(draws, lambda arguments: self.one_step(arguments, self.series), len(self.units))

    def null_log_likelihood(self) -> float:
        """Poisson counts at one rate."""
        counts, exposure = self.data.counts[self.units.row], np.exp(self.offset[self.units.row])
        means = exposure * counts.sum() / exposure.sum()
        return float((xlogy(counts, means) - means - gammaln(counts + 1)).sum())

    def assumptions(self) -> list[str]:
        lines = [self._opening_rule]
        if leading := self.options["condition_on"]:
            lines.append(f"the first {leading} periods of each series are history, and are not scored")
        if not self.has_intercept:
            lines.append("there is no intercept, as each series has a level")
        far = [f"{label} = {x:.4g}" for label, x in zip(self.design.labels, self.origins, strict=True) if x]
        if far and self._is_centred:
            lines.append(f"the level is measured at {listing(far)}, as zero lies outside the data")
        lines += [line for line in self.data.describe() if line.startswith(("missing", "time", "'"))]
        return [*lines, "replicates keep the covariates and the unscored counts; checks draw one step ahead"]

    def report_figures(self, fit: Fit) -> dict[str, "Figure"]:
        """The figure of the data would repeat these panels."""
        return {"The counts and their estimated mean": fit.plot()}

    def plot_fit(self, fit: Fit, **options: Any) -> "Figure":
        from bayesseq.counts.plots import plot_series

        return plot_series(fit, **options)


def _with_counts(series: Series, value: np.ndarray) -> Series:
    """The series with other counts for its units."""
    if not ((value >= 0) & (value <= MOST_COUNT) & (value % 1 == 0)).all():
        raise DataError("The value holds a count that is negative, fractional or above 1e12. Give whole numbers.")
    counts, units = series.counts.copy(), series.units.copy()
    distinct, units[2] = np.unique(np.asarray(value, dtype=float), return_inverse=True)
    counts[units[0]] = value
    distinct = np.array([distinct, gammaln(distinct + 1), np.log(np.maximum(distinct, 1))])
    return series._replace(counts=counts, units=units, distinct=distinct)
