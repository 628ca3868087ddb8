"""The base class of every model: the contract, with the verbs that follow from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesseq.core import pooling
from bayesseq.core.contract import Contract
from bayesseq.core.design import Design
from bayesseq.core.parameters import Derived, Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.core.spelling import given_values
from bayesseq.errors import ModelError, generator, listing, require_count
from bayesseq.inference.geometry import find_transport
from bayesseq.inference.identify import LinearLikelihood, Separation
from bayesseq.inference.point import Point, find_point
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport
from bayesseq.workflow import fitting, prior_draws
from bayesseq.workflow.checks import Check, check
from bayesseq.workflow.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Model(Contract):
    """A family's constructor checks its own options and passes all of them here, by name."""

    def __init__(self, data: Any, **options: Any) -> None:
        options = {name: dict(value) if isinstance(value, Mapping) else value for name, value in options.items()}
        model = self.restore(data, options, vars(self).get("learned", {}))
        vars(self).update(vars(model if "learned" in vars(self) else model.identified()))
        _ = self.parameters, self.likelihood  # so that bad priors and data are refused now

    @classmethod
    def reopened(cls, data: Any, options: dict[str, Any], learned: dict[str, Any]) -> Self:
        """As `restore`, with the constructor's checks, for options that came from a file."""
        model = cls.__new__(cls)
        vars(model)["learned"] = learned
        cls.__init__(model, data, **options)
        return model

    # A family may redefine these, beside those of the contract.

    @cached_property
    def design(self) -> Design:
        """The formula's coefficients, without those in `learned["left_out"]`."""
        return Design([], {}, [])

    @cached_property
    def coefficients(self) -> pooling.Coefficients:
        """The design's parameters, and the argument that they add up to."""
        return pooling.coefficients(self.design, self.data, self.options.get("pooling", "normal"))

    @property
    def derived(self) -> list[Derived]:
        return self.coefficients.derived

    @property
    def groups(self) -> dict[str, list[str]]:
        return self.coefficients.groups

    def identify(self) -> list[str]:
        """Refuse terms that are not identified, and return the labels of the implied ones to leave out."""
        return self._linear.left_out(self.design.coefficients, self.advice) if self.design.coefficients else []

    def advice(self, labels: list[str]) -> str:
        """A remedy for these unidentified coefficients, if the family knows a better one than removing them."""
        return ""

    def alternative(self) -> str:
        """A sentence for the warning of a fit that failed, if the family knows a model that would serve better."""
        return ""

    def starts(self, rng: np.random.Generator, warm: Values | None) -> list[Values]:
        """Where to search for modes, best first. Point fits keep the highest, and chains are spread over all.

        `warm` holds the values of a fit to similar data, such as the original of a bootstrap sample.
        """
        return [{}]

    def search(self, method: str, rng: np.random.Generator, warm: Values | None) -> tuple[list[Values], dict[str, Any]]:
        """The starts, and what the search for them adds to the fit's record.

        That may include `warnings`, `doubts` (warnings about the model), `remarks` for the printout, and the
        `direction` of any separation, as `Separation` holds it.
        """
        return self.starts(rng, warm), {}

    def find_point(self, posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray) -> Point:
        """The mode behind `mle` and `map`. Redefine this and the next where the curvature is no arrow."""
        return find_point(posterior, start, prior=prior, fixed=fixed)

    def find_transport(self, posterior: Posterior, start: np.ndarray) -> Transport:
        """The change of variables behind `nuts`, `laplace`, `tempering` and marginal likelihoods."""
        return find_transport(posterior, start)

    def changed_mode(self, values: Values, reference: Values) -> bool:
        """Whether aligned values from a bootstrap refit lie in another mode than the original's."""
        return False

    def permuted(self, rng: np.random.Generator) -> Any:
        """The data for a permutation test."""
        return self.data.shuffled(rng)

    def plot_fit(self, fit: Fit, **options: Any) -> "Figure":
        """The main figure of a fit."""
        from bayesseq.workflow.plots import plot_estimates

        return plot_estimates(fit, **options)

    def report_figures(self, fit: Fit) -> dict[str, "Figure"]:
        """The figures of `Fit.report`, by description."""
        return {"The estimates": fit.plot(), "The data": self.data.plot()}

    # The rest is shared.

    def identified(self) -> Self:
        left_out = self.identify()
        return self.restore(self.data, self.options, self.learned | {"left_out": left_out}) if left_out else self

    @cached_property
    def _linear(self) -> LinearLikelihood:
        return LinearLikelihood(self)

    @cached_property
    def separation(self) -> Separation:
        return self._linear.separation() if self.concave and self._linear.active.any() else Separation({}, {}, {})

    def refitted_to(self, data: Any, **options: Any) -> Self:
        """A model with the same options (but for those given), which learns levels and constants from `data`."""
        constructor: Any = type(self)
        return constructor(data, **self.options | options)

    def fit(
        self,
        method: str = "nuts",
        *,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        target_accept: float | None = None,
        progressbar: bool = True,
        random_seed: Any = None,
    ) -> Fit:
        """Estimate the parameters.

        Parameters
        ----------
        method
            "nuts" samples the posterior, and "tempering" does so across separate modes. "laplace" draws from a
            Gaussian approximation. "map" gives the posterior mode and "mle" the maximum-likelihood estimate.
        draws, tune, chains
            The draws that each chain keeps, and its warm-up steps, of which whitening leaves few to take.
        cores
            By default, all. The result does not depend on it.
        """
        settings = fitting.Settings(draws, tune, chains, cores, target_accept, progressbar)
        return fitting.fit(self, method, settings, random_seed)

    def at(self, params: Mapping[str, Any]) -> Fit:
        """A fit at given values, keyed by label, term or variable. Baselines and effects that are left out are zero."""
        values = self._given(params)
        for p in self.parameters:
            usual = np.eye(p.shape[0]) if p.support == "correlation" else 0.0 if p.support == "real" else np.nan
            values[p.name] = np.where(np.isnan(values[p.name]), usual, values[p.name])
        return Fit.at_values(self, values)

    def simulate(
        self, n: int | None = None, params: Mapping[str, Any] | None = None, *, random_seed: Any = None
    ) -> Any:
        """One data set, or a list of `n`, from given values or else from the prior.

        Baselines, effects and scales that `params` leaves out are drawn from their priors, anew for each data set.
        """
        rng = generator(random_seed)
        drawn = self.draw_parameters(1 if n is None else require_count("n", n), params, rng)
        replicates = [self.draw(self.arguments_at(values), rng) for values in drawn]
        return replicates[0] if n is None else replicates

    def check(self, statistics: Any = None, *, n: int = 200, free: bool = False, random_seed: Any = None) -> Check:
        """A prior predictive check. The arguments are those of `Fit.check`."""
        rng = generator(random_seed)
        return check(
            self, self.draw_parameters(require_count("n", n), None, rng), statistics, "prior_predictive", free, rng
        )

    def draw_parameters(self, n: int, params: Mapping[str, Any] | None, rng: np.random.Generator) -> list[Values]:
        return prior_draws.draw(self, n, {} if params is None else self._given(params), rng)

    def _given(self, params: Any) -> Values:
        stand_ins = [Parameter(each.name, each.coords, prior=()) for each in self.derived]
        values = given_values([*self.parameters, *stand_ins], params)
        for each in self.derived:
            if not np.isnan(value := values.pop(each.name)).all() and each.invert:
                values |= each.invert(value)
            elif not np.isnan(value).all() and any(
                np.isnan(values[p.name]).all() for p in self.parameters if not p.integrated
            ):
                raise ModelError(f"'{each.name}' follows from other parameters. Give those; print(model) lists them.")
        for p in self.parameters:
            missing = np.isnan(values[p.name]).ravel()
            if p.contrasts is not None:
                if not missing.all() and not p.integrated:  # such as a reference speaker
                    values[p.name][missing & (p.contrasts >= 0)] = 0.0
                missing &= p.contrasts < 0
            if missing.any() and self._needs_value(p):
                labels = [p.labels[position] for position in np.flatnonzero(missing)]
                raise ModelError(
                    f"params gives no value for {listing(labels)}. Add them, or all of '{p.name}' at once."
                )
        return values

    def _needs_value(self, parameter: Parameter) -> bool:
        return not parameter.integrated and any(parameter.name in argument.picks for argument in self.arguments)

    def __repr__(self) -> str:
        lines = [
            f"{type(self).__name__}: {self.options.get('formula', '')}".removesuffix(": "),
            f"data: {self.data.size()}",
        ]
        lines.append(f"scored: {len(self.units):,} {self.units.name.replace('_', ' ')}s")
        if self.design.coefficients:
            lines.append(f"terms ({len(self.design.labels)}): {listing(self.design.labels, 24)}")
        lines += ["priors:", *(f"  {line}" for parameter in self.parameters for line in _prior_lines(parameter))]
        assumed = self.assumptions()
        if left_out := self.learned.get("left_out"):
            assumed.append(f"left out, as they cancel or the baselines absorb them: {listing(left_out, 24)}")
        return "\n  ".join([*lines, "assumptions:", *(f"  {line}" for line in assumed)])


def _prior_lines(parameter: Parameter) -> list[str]:
    if isinstance(parameter.prior, Prior):
        size = f" ({parameter.size:,})" if parameter.size > 1 else ""
        correlated = f", correlated by {parameter.correlation}" if parameter.correlation else ""
        return [f"{parameter.name}{size} ~ {parameter.prior}{correlated}"]
    sharing: dict[str, list[str]] = {}
    for label, prior in zip(parameter.labels, parameter.prior, strict=True):
        sharing.setdefault(repr(prior), []).append(label)
    return [f"{listing(labels, 6)} ~ {prior}" for prior, labels in sharing.items()]
