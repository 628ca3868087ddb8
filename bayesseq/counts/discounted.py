"""P-EWMA and the Poisson-gamma model: a gamma level whose past is discounted by omega."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bayesseq.core.contract import Arguments
from bayesseq.core.parameters import Parameter
from bayesseq.core.priors import Prior
from bayesseq.counts import discounting, statistics
from bayesseq.counts.base import CountModel, Pooling
from bayesseq.counts.discounting import GROWTH, PRIOR_RATE, PRIOR_SHAPE, RATE, SHAPE
from bayesseq.counts.predictive import Predictive
from bayesseq.counts.series import Series, predictor
from bayesseq.data.counts import Counts
from bayesseq.errors import warn

LONG_ZERO_RUN = 5


class PoissonGamma(CountModel):
    """Poisson counts round a gamma level that forgets its past at the rate omega (Harvey and Fernandes 1989).

    Parameters
    ----------
    counts
        The data.
    formula
        Columns, such as `law + log(price) + offset(log(exposure)) + (law | session)`. There is no intercept.
    pooling
        The distribution of the effects in `(terms | group)`. All series share `omega`.
    priors, ridge
        Priors by label, term or variable, and a ridge penalty as a number or a dict.
    condition_on
        So many leading periods of each series build history and are not scored. Scoring never starts before a
        series' first positive count has passed.
    """

    score = discounting.SCORE
    _opening_rule = "scoring starts after a series' first positive count"
    _if_unscored = 'Lower any condition_on; for series of zeros, use bs.IntegratedCounts(walk="log").'

    def __init__(
        self,
        counts: Counts,
        formula: str,
        *,
        pooling: Pooling = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        condition_on: int | None = None,
    ) -> None:
        super().__init__(
            counts, formula=formula, pooling=pooling, priors=priors, ridge=ridge, condition_on=condition_on
        )

    def _opening(self) -> tuple[np.ndarray, np.ndarray]:
        return self.first_row(self.data.counts >= 0), self.first_row(self.data.counts > 0) + 1

    @property
    def _settings(self) -> list[float]:
        return [0.0]

    @cached_property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("omega", prior=Prior("Beta", alpha=2, beta=2), role=self._role, support="unit", start=0.8)]

    def table(self, arguments: Arguments, series: Series | None = None) -> np.ndarray:
        """The filter's state at each row, with the columns that `discounting` names."""
        return discounting.run(*arguments, series or self.series, None)[0]

    def one_step(self, arguments: Arguments, series: Series) -> Predictive:
        table = self.table(arguments, series)[self.units.row]
        return Predictive(table[:, PRIOR_SHAPE] - table[:, PRIOR_RATE], np.exp(table[:, PRIOR_SHAPE]))

    def free_run(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        return discounting.run(*arguments, self.series, rng)[1][self.units.row]

    def _gammas(self, arguments: Arguments, shares: np.ndarray | float, rng: np.random.Generator, n: int) -> np.ndarray:
        table = self.table(arguments)
        return rng.gamma(shares * np.nan_to_num(np.exp(table[:, SHAPE])), np.exp(-table[:, RATE]), (n, len(table)))

    def filtered_levels(self, arguments: Arguments, rng: np.random.Generator, n: int) -> np.ndarray:
        return self._gammas(arguments, 1.0, rng, n)

    def smoothed_levels(self, arguments: Arguments, rng: np.random.Generator, n: int, *, drawn: bool) -> np.ndarray:
        """Backwards in time, a level is omega times the next one, plus a gamma with the shape that was forgotten."""
        from scipy.signal import lfilter

        omega, is_last = arguments[1][0], np.diff(self.data.session_of, append=-1) != 0
        levels = self._gammas(arguments, np.where(is_last, 1.0, 1 - omega), rng, n)
        for _, first, _, end in self.bounds[self.bounds[:, 1] < self.bounds[:, 3]]:
            levels[:, first:end] = lfilter([1], [1, -omega], levels[:, first:end][:, ::-1])[:, ::-1]
        return levels

    def multipliers(self, arguments: Arguments) -> np.ndarray:
        """What each row's level is multiplied by to give its expected count."""
        return np.exp(np.minimum(predictor(arguments[0], self.series, False) + self.table(arguments)[:, GROWTH], 600))

    def alternative(self) -> str:
        return 'bs.IntegratedCounts(walk="log") may suit these counts better.'


class PEWMA(PoissonGamma):
    """The Poisson exponentially weighted moving average (Brandt, Williams, Fordham and Pollins 2000).

    It is `PoissonGamma` with a correction that keeps the log level from drifting down, and takes the same arguments.
    The correction explodes in a run of zeros, so sparse series need `PoissonGamma`.
    """

    _opening_rule = "the filter starts at a series' first positive count, which is not scored, and skips earlier zeros"

    def identify(self) -> list[str]:
        data, left_out = self.data, super().identify()
        runs = statistics.zero_runs(data.counts, data.session_of)
        if runs.max() >= LONG_ZERO_RUN:
            warn(
                f"{data.main.place(int(runs.argmax()), data.options['count'])} ends a run of {runs.max()} zeros. "
                "P-EWMA's correction explodes in such runs, and it skips leading ones. Use bs.PoissonGamma."
            )
        return left_out

    def _opening(self) -> tuple[np.ndarray, np.ndarray]:
        first = self.first_row(self.data.counts > 0)
        return first, first + 1

    @property
    def _settings(self) -> list[float]:
        return [1.0]

    def alternative(self) -> str:
        return "bs.PoissonGamma is the stabler form of this model."
