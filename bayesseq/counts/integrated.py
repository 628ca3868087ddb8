"""P-I(1) and NB-I(1): counts round a level that takes a random walk."""

import numbers
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayesseq.core.contract import Arguments
from bayesseq.core.parameters import Argument, Parameter
from bayesseq.core.priors import Prior
from bayesseq.core.process import Process
from bayesseq.counts import guide, smoothing, walk
from bayesseq.counts.base import CountModel, Pooling
from bayesseq.counts.level_filter import MODE, SIGMA, Q
from bayesseq.counts.predictive import Predictive
from bayesseq.counts.series import Series, predictor
from bayesseq.data.counts import Counts
from bayesseq.errors import ModelError, require_choice
from bayesseq.inference import latent
from bayesseq.inference.geometry import find_transport
from bayesseq.inference.point import Point, find_point
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport
from bayesseq.workflow.fit import Fit

VAGUE_SD = 5.0  # of the log of the first expected count
TYPICAL_STEP = 0.1  # in the log level
N_OPENING = 5  # counts, from which simulations take the first level


class IntegratedCounts(CountModel):
    """Counts whose mean is a wandering level times the covariates' effects (Fukumoto, Beger and Moore 2019).

    Parameters
    ----------
    counts
        The data.
    formula
        Columns, such as `x + lasting(shock) + offset(log(exposure)) + (x | session)`. There is no intercept. A plain
        column acts on its own period only; one in `lasting()` moves the level, and so all later periods too.
    family
        "negative_binomial" is NB-I(1), with variance mu + mu^2 / phi. "poisson" is P-I(1).
    walk
        "gamma" is the authors': a level has the one before as its mean, and that over `kappa` as its variance. It
        can die. "log" is a Gaussian walk of the log level with steps of `sd_walk`, which cannot.
    level_0
        The level before the first period, or a LogNormal `Prior` for the first level. By default the first count
        tells the level, and is not scored.
    pooling
        The distribution of the effects in `(terms | group)`. All series share `phi`, and `kappa` or `sd_walk`.
    priors, ridge
        Priors by label, term or variable, and a ridge penalty as a number or a dict.
    condition_on
        So many leading periods of each series build history and are not scored. With 0, even the first count is.
    """

    score = walk.SCORE
    has_lasting_effects = True
    most_rows = 500_000
    mean_is_typical = False  # phi's mean lies far out where the counts could be Poisson

    def __init__(
        self,
        counts: Counts,
        formula: str,
        *,
        family: Literal["negative_binomial", "poisson"] = "negative_binomial",
        walk: Literal["gamma", "log"] = "gamma",
        level_0: float | Prior | None = None,
        pooling: Pooling = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        condition_on: int | None = None,
    ) -> None:
        require_choice("family", family, ["negative_binomial", "poisson"])
        require_choice("walk", walk, ["gamma", "log"])
        _require_level(level_0)
        super().__init__(
            counts,
            formula=formula,
            family=family,
            walk=walk,
            level_0=level_0,
            pooling=pooling,
            priors=priors,
            ridge=ridge,
            condition_on=condition_on,
        )

    @property
    def _is_gamma(self) -> bool:
        return self.options["walk"] == "gamma"

    @property
    def _scores_first(self) -> bool:
        return self.options["level_0"] is not None or self.options["condition_on"] == 0

    @property
    def _is_centred(self) -> bool:
        return self.options["level_0"] is None

    @property
    def _opening_rule(self) -> str:
        level = self.options["level_0"]
        if isinstance(level, numbers.Real):
            return f"the level before a series' first period is {level:g}"
        if level is not None:
            return f"a series' first level is {level}"
        prior = f"a series' first expected count is LogNormal(0, {VAGUE_SD:g})"
        return prior if self._scores_first else f"{prior}, and its first count is not scored"

    def _opening(self) -> tuple[np.ndarray, np.ndarray]:
        first = self.data.starts[:-1] if self.options["level_0"] else self.first_row(self.data.counts >= 0)
        return first, first + (not self._scores_first)

    @property
    def _settings(self) -> list[float]:
        level, n = self.options["level_0"], self.data.n_sessions
        if level is None:
            return [self._is_gamma, VAGUE_SD, *-np.append(self.offset, 0.0)[self.bounds[:, 1]]]
        if isinstance(level, Prior):
            return [self._is_gamma, level.arguments.get("sigma", 1.0), *[level.arguments.get("mu", 0.0)] * n]
        return [self._is_gamma, 0.0, *[np.log(level)] * n]

    @cached_property
    def _dynamics(self) -> list[Parameter]:
        if self._is_gamma:  # kappa is in units of 1 / level
            typical = np.exp(-self.log_rate) / TYPICAL_STEP**2
            name, prior = "kappa", Prior("LogNormal", mu=np.log(typical), sigma=2)
        else:
            name, prior, typical = "sd_walk", Prior("HalfNormal", sigma=0.5), TYPICAL_STEP
        found = [Parameter(name, prior=prior, role=self._role, support="positive", start=typical)]
        if self.options["family"] == "negative_binomial":
            prior = Prior("LogNormal", mu=3, sigma=2)
            found.append(Parameter("phi", prior=prior, role=self._role, support="positive", start=20.0))
        return found

    @cached_property
    def _inputs(self) -> list[Argument]:
        return [self.coefficients.argument, *map(Argument.of, self._dynamics), Argument.zeros(0)][:3]

    @property
    def _path_rows(self) -> np.ndarray:
        return self.past_history

    @cached_property
    def own_parameters(self) -> list[Parameter]:
        data, rows = self.data, self._path_rows
        places = zip(data.session_of[rows].tolist(), (data.position[rows] + 1).tolist(), strict=True)
        labels = [f"{data.session_names[s]}, {t}" if data.n_sessions > 1 else str(t) for s, t in places]
        text = f"{self.options['walk']} walk({self._dynamics[0].name})"
        prior = Process(text, guide.LAW, self._inputs, lambda: self.guided_series)
        return [*self._dynamics, Parameter("log_level", {"level_period": labels}, False, prior=prior, role="latent")]

    @cached_property
    def arguments(self) -> list[Argument]:
        return [*self._inputs, Argument.of(self.own_parameters[-1], self.data.session_of[self._path_rows])]

    @cached_property
    def guided_series(self) -> Series:
        """The series, with the reference that the path's change of variables is linearised at."""
        beta = np.zeros(self._inputs[0].shape)
        sizes = np.array([each.spread for each in self.design.coefficients])
        starts = np.array([each.start for each in self._dynamics])
        return self.series._replace(guide=smoothing.reference(beta, 1 / sizes, starts, self.series))

    @cached_property
    def _filtered(self) -> "_Filtered":
        return _Filtered.restore(self.data, self.options, self.learned)

    def find_point(self, posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray) -> Point:
        model: Any = posterior.model
        small = Posterior(model._filtered)
        point = find_point(small, start[: small.size], prior=prior, fixed=fixed[: small.size])
        beta, scale, phi, _ = arguments = model._filtered.arguments_at(small.constrain(point.position))
        mean, sd = (each[self.past_history] for each in smoothing.moments(arguments, self.series))
        centre, ahead = (
            guide.inverse(beta, scale, phi, path, model.guided_series) for path in (mean, mean + 1e-3 * sd)
        )
        return latent.extended_point(point, centre, (ahead - centre) / 1e-3)

    def find_transport(self, posterior: Posterior, start: np.ndarray) -> Transport:
        small = Posterior(self._filtered)
        return latent.extended_transport(find_transport(small, start[: small.size]), posterior.size)

    def at(self, params: Mapping[str, Any]) -> Fit:
        """A fit at given values, keyed by label, term or variable. A path that is left out is the smoothed one."""
        fit, given = super().at(params), self._given(params)["log_level"]
        smoothed = smoothing.moments(self.arguments_at(next(fit.draws())), self.series)[0][self.past_history]
        fit.values["log_level"][0, 0] = np.where(np.isnan(given), smoothed, given)
        return fit

    def pointwise(self, arguments: Arguments) -> np.ndarray:
        return walk.forward(*arguments[:3], np.zeros(0), self.series)[0]

    def one_step(self, arguments: Arguments, series: Series) -> Predictive:
        table, rows, phi = smoothing.filtered(arguments, series), self.units.row, arguments[2]
        log_mean = predictor(arguments[0], series, False)[rows] + table[rows, MODE]
        return Predictive(
            log_mean, np.full(len(rows), phi[0] if len(phi) else np.inf), table[rows, SIGMA], table[rows, Q]
        )

    def _draw_value(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        """In a PyMC model the path is a variable of its own, and the counts are drawn given it."""
        return walk.simulate_counts(arguments[0], arguments[2], arguments[3], self.series, rng)

    def free_run(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        path = walk.simulate_path(*arguments[:3], rng, self._simulated_start(arguments[0]))
        return self._draw_value([*arguments[:3], path], rng)

    def _simulated_start(self, beta: np.ndarray) -> Series:
        """The vague prior spans 0.0001 to 10,000, so a run without history starts as the data do."""
        series = self.series
        if self.options["level_0"] is not None or (series.bounds[:, 2] > series.bounds[:, 1]).all():
            return series
        seen, session = series.counts >= 0, self.data.session_of
        early = seen & (np.arange(len(seen)) < series.bounds[session, 1] + N_OPENING)
        exposure = np.exp(np.clip(predictor(beta, series, False), -300, 300))
        totals, exposures = (np.bincount(session, each * early) for each in (series.counts, exposure))
        levels = np.log((totals + 0.5) / np.where(exposures > 0, exposures, 1.0))
        return series._replace(settings=np.array([self._is_gamma, TYPICAL_STEP, *levels]))

    def filtered_levels(self, arguments: Arguments, rng: np.random.Generator, n: int) -> np.ndarray:
        return np.exp(np.minimum(smoothing.filtered_draws(arguments, self.series, rng, n), 600))

    def smoothed_levels(self, arguments: Arguments, rng: np.random.Generator, n: int, *, drawn: bool) -> np.ndarray:
        """`drawn` says that the arguments hold a sampled path, which leaves only the history to smooth."""
        levels = np.full((n, len(self.data.main)), np.nan)
        rows, series = self._openings if drawn else (slice(None), self.series)
        if drawn:
            levels[:, self.past_history] = arguments[3]
        levels[:, rows] = smoothing.draws(arguments, series, levels[0, rows], rng, n)
        return np.exp(np.minimum(levels, 600))

    @cached_property
    def _openings(self) -> tuple[Any, Series]:
        return smoothing.openings(self.series)

    def multipliers(self, arguments: Arguments) -> np.ndarray:
        return np.exp(np.minimum(predictor(arguments[0], self.series, False), 600))

    def assumptions(self) -> list[str]:
        family = self.options["family"].replace("_", " ")
        return [
            f"counts: {family}, round a level that takes a {self.options['walk']} walk",
            "pointwise densities, mle and map filter the level out; the sampler draws it",
            *super().assumptions(),
        ]

    def alternative(self) -> str:
        if self._is_gamma:
            return 'The gamma walk suits few scales at once: use bs.IntegratedCounts(walk="log").'
        return "bs.PoissonGamma needs no path to be sampled."


class _Filtered(IntegratedCounts):
    """The model with its path filtered out. It has few parameters, so the engine finds its mode and curvature."""

    @property
    def _path_rows(self) -> np.ndarray:
        return np.zeros(0, np.int64)

    @cached_property
    def guided_series(self) -> Series:
        return self.series


def _require_level(level: Any) -> None:
    if isinstance(level, Prior):
        plain = all(key in ("mu", "sigma") and isinstance(each, float) for key, each in level.arguments.items())
        usable = level.distribution == "LogNormal" and plain
    else:
        usable = level is None or (
            isinstance(level, numbers.Real) and not isinstance(level, bool) and 0 < float(level) < np.inf
        )
    if not usable:
        raise ModelError(
            f'level_0={level!r} cannot be used. Give a positive number, or bs.Prior("LogNormal", mu=2, sigma=1).'
        )
