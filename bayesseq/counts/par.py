"""The Poisson autoregression."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayesseq.core import pooling as pool
from bayesseq.core.contract import Arguments
from bayesseq.core.parameters import Derived, Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.core.spelling import given_values, with_priors
from bayesseq.counts import autoregression
from bayesseq.counts.autoregression import COUNT_VARIANCE, MEAN, RATE
from bayesseq.counts.base import CountModel, Pooling
from bayesseq.counts.predictive import Predictive
from bayesseq.counts.series import Series
from bayesseq.data.counts import Counts
from bayesseq.errors import ModelError, require_choice, require_count
from bayesseq.inference.point import Point
from bayesseq.inference.posterior import Posterior

MOST_ORDER = 200
VANISHING = 1e-6


class PAR(CountModel):
    """Counts whose mean is a weighted average of the last counts and a regression (Brandt and Williams 2001).

    Parameters
    ----------
    counts
        The data.
    formula
        Columns, such as `law + offset(log(exposure)) + (1 | session)`. There is an intercept unless it has `0 +`.
    order
        The number of lags. Their weights `rho` are not negative and sum to less than 1; all series share them.
    variance
        "poisson", or "pests" for the negative binomial of the authors' program, whose rate is a running variance.
    pooling
        The distribution of the effects in `(terms | group)`.
    priors, ridge
        Priors by label, term or variable, and a ridge penalty as a number or a dict. That of `rho` is a Dirichlet
        over the lags and what they leave; for one lag it may be a Beta.
    condition_on
        So many leading periods of each series are not scored: at least `order`, and two more under "pests".
    """

    score = autoregression.SCORE
    has_intercept = True
    _if_unscored = "Lower order or condition_on, or leave such series out."

    def __init__(
        self,
        counts: Counts,
        formula: str,
        *,
        order: int = 1,
        variance: Literal["poisson", "pests"] = "poisson",
        pooling: Pooling = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        condition_on: int | None = None,
    ) -> None:
        require_choice("variance", variance, ["poisson", "pests"])
        if require_count("order", order) > MOST_ORDER:
            raise ModelError(f"order={order} is above {MOST_ORDER}. For so long a memory, use bs.PoissonGamma.")
        super().__init__(
            counts,
            formula=formula,
            order=int(order),
            variance=variance,
            pooling=pooling,
            priors=priors,
            ridge=ridge,
            condition_on=condition_on,
        )

    @property
    def _least_history(self) -> int:
        return self.options["order"] + 2 * (self.options["variance"] == "pests")

    @property
    def _opening_rule(self) -> str:
        return f"scoring starts at period {max(self._least_history, self.options['condition_on'] or 0) + 1} of a series"

    def _opening(self) -> tuple[np.ndarray, np.ndarray]:
        if (given := self.options["condition_on"]) is not None and given < self._least_history:
            raise ModelError(f"condition_on={given} leaves the first lags unknown. Use {self._least_history} or more.")
        return self.data.starts[:-1], self.data.starts[:-1] + self._least_history

    @property
    def _settings(self) -> list[float]:
        return [float(self.options["variance"] == "pests")]

    def identify(self) -> list[str]:
        left_out = super().identify()
        if self.options["variance"] == "pests":
            table = autoregression.run(np.zeros(self.arguments[0].shape), np.ones(1), self.series, None)[0]
            if len(flat := self.units.row[table[COUNT_VARIANCE, self.units.row] == 0]):
                needed = self.data.position[flat].max() + 1
                raise ModelError(f'variance="pests" needs earlier counts that differ. Use condition_on={needed}.')
        return left_out

    @cached_property
    def coefficients(self) -> pool.Coefficients:
        """The intercept's prior is centred on the data's rate, and is wide enough for covariates far from zero."""
        spreads = np.array([each.spread for each in self.design.coefficients])
        sd = pool.COEFFICIENT_SD * np.sqrt(1 + ((self.origins / spreads) ** 2).sum())
        return pool.with_intercept(super().coefficients, Prior("Normal", mu=self.log_rate, sigma=sd))

    @property
    def _lags(self) -> list[str]:
        return [str(lag) for lag in range(1, self.options["order"] + 1)]

    @cached_property
    def own_parameters(self) -> list[Parameter]:
        order, coords = self.options["order"], {"share": [*self._lags, "rest"]}
        start = np.append(np.full(order, 0.4 / order), 0.6)
        return [
            Parameter("rho_shares", dict(coords), False, prior=Prior("Dirichlet", a=1), support="simplex", start=start)
        ]

    @cached_property
    def parameters(self) -> list[Parameter]:
        """`rho` is sampled as shares that sum to 1, and users spell it without the last."""
        priors = self.options["priors"]
        if isinstance(priors, Mapping) and any(str(key).startswith("rho[") for key in priors):
            raise ModelError("The lags' weights share one prior. Give it for 'rho', as a Dirichlet.")
        if isinstance(priors, Mapping) and "rho" in priors:
            prior = priors["rho"]
            is_beta = isinstance(prior, Prior) and prior.distribution == "Beta" and "alpha" in prior.arguments
            if is_beta and self.options["order"] == 1:
                prior = Prior("Dirichlet", a=[prior.arguments["alpha"], prior.arguments.get("beta")])
            priors = {key: each for key, each in priors.items() if key != "rho"} | {"rho_shares": prior}
        return with_priors(self.default_parameters, priors, self.options["ridge"])

    def _given(self, params: Any) -> Values:
        given = dict(params.items()) if hasattr(params, "items") else {}
        if own := {key: given.pop(key) for key in list(given) if str(key).partition("[")[0].strip() == "rho"}:
            lags = Parameter("rho", {"lag": self._lags}, prior=Prior("Uniform"), support="unit")
            rho = given_values([lags], own)["rho"]
            if not rho.sum() < 1:
                raise ModelError("params for 'rho' must cover every lag, and sum to less than 1. Correct them.")
            params = given | {"rho_shares": np.append(rho, 1 - rho.sum())}
        elif given and not any(str(key).startswith("rho_shares") for key in given):
            raise ModelError("params gives no value for 'rho'. Add one for each lag.")
        return super()._given(params)

    @cached_property
    def derived(self) -> list[Derived]:
        """Beside `rho`, each covariate's effect on the mean at once and in the long run, at average covariates."""
        found = [Derived("rho", {"lag": self._lags}, compute=lambda values: values["rho_shares"][..., :-1])]
        slopes = [position for position, each in enumerate(self.design.coefficients) if each.features]
        average, exposure = self._columns.mean(axis=1), np.exp(self.offset).mean()

        def long_run(values: Values) -> np.ndarray:
            return exposure * np.exp(np.minimum(values["beta"] @ average, 600))[..., None] * values["beta"][..., slopes]

        def immediate(values: Values) -> np.ndarray:
            return values["rho_shares"][..., -1:] * long_run(values)

        coords = {"covariate": [self.design.labels[position] for position in slopes]}
        found += [Derived(each.__name__, dict(coords), False, compute=each) for each in (immediate, long_run) if slopes]
        return found + self.coefficients.derived

    def find_point(self, posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray) -> Point:
        """If the weights sum to 1, the regression has nothing left to explain, and there is no proper mode."""
        point = super().find_point(posterior, start, prior=prior, fixed=fixed)
        vanishes = posterior.constrain(point.position)["rho_shares"] < VANISHING
        lags = [lag for lag, is_zero in zip([*self._lags, "rest"], vanishes, strict=True) if is_zero]
        notes = {f"{name}[{lag}]": "on the boundary" for lag in lags for name in ("rho", "rho_shares")}
        return replace(point, notes=notes, converged=point.converged and not vanishes[-1])

    def one_step(self, arguments: Arguments, series: Series) -> Predictive:
        table = autoregression.run(*arguments, series, None)[0][:, self.units.row]
        mean = np.maximum(table[MEAN], 1e-300)
        return Predictive(np.log(mean), mean * table[RATE])

    def free_run(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        return autoregression.run(*arguments, self.series, rng)[1][self.units.row]

    def assumptions(self) -> list[str]:
        lines = ["the series is stationary given its covariates: rho is not negative, and sums to less than 1"]
        if np.isnan(self.data.counts).any():
            lines.append("as a lag, a missing count is replaced by its own expected value")
        return [*lines, f"variance: {self.options['variance']}", *super().assumptions()]

    def alternative(self) -> str:
        return 'If the level wanders, use bs.PoissonGamma or bs.IntegratedCounts(walk="log").'
