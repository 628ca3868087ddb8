"""The count likelihoods, for a user's own PyMC model.

Each adds the scored counts to the enclosing `pm.Model` as an observed variable. The formula has no pooling: `beta`
has a coefficient for each term, or a row of them for each of `counts.session_names`. Further keywords go to PyMC,
such as `dims`; with `observed=None` the variable is free.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt

from bayesseq.core.ops import shaped
from bayesseq.core.pooling import own_coefficients
from bayesseq.counts import guide
from bayesseq.counts.base import CountModel
from bayesseq.counts.discounted import PEWMA, PoissonGamma
from bayesseq.counts.integrated import IntegratedCounts
from bayesseq.counts.par import PAR
from bayesseq.data.counts import Counts
from bayesseq.errors import ModelError


def _coefficients(model: CountModel, beta: Any) -> Any:
    return own_coefficients(beta, model.design, model.data)


def _vector(name: str, value: Any) -> Any:
    return shaped(name, pt.atleast_1d(pt.as_tensor(value)), (1,), "Give one number, which all series share.")


def _observe(name: str, model: CountModel, beta: Any, others: list[Any], kwargs: dict[str, Any]) -> Any:
    likelihood = replace(model.likelihood, shapes=(beta.type.shape, *model.likelihood.shapes[1:]))
    return likelihood.observe(name, beta, *others, **kwargs)


def _discounted(kind: type[PoissonGamma]) -> Callable[..., Any]:
    def add(
        name: str,
        counts: Counts,
        formula: str,
        *,
        omega: Any,
        beta: Any = None,
        condition_on: int | None = None,
        **kwargs: Any,
    ) -> Any:
        model = kind(counts, formula, condition_on=condition_on)
        return _observe(name, model, _coefficients(model, beta), [_vector("omega", omega)], kwargs)

    add.__name__, add.__doc__ = kind.__name__, f"The likelihood of `bs.{kind.__name__}`."
    return add


poisson_gamma, pewma = _discounted(PoissonGamma), _discounted(PEWMA)


def par(
    name: str,
    counts: Counts,
    formula: str,
    *,
    rho: Any,
    beta: Any = None,
    order: int | None = None,
    variance: Any = "poisson",
    condition_on: int | None = None,
    **kwargs: Any,
) -> Any:
    """The likelihood of `bs.PAR`. The prior must keep `rho` from being negative, and its sum below 1."""
    rho = pt.atleast_1d(pt.as_tensor(rho).astype("float64"))
    if rho.ndim > 1 or (order and rho.type.shape[0] not in (None, order)):
        raise ModelError(f"rho has shape {rho.type.shape}. Give a weight for each lag, which all series share.")
    if (order := order or rho.type.shape[0]) is None:
        raise ModelError("The length of rho is not known in advance. Give it as order=.")
    model = PAR(counts, formula, order=order, variance=variance, condition_on=condition_on)
    return _observe(
        name, model, _coefficients(model, beta), [pt.concatenate([rho, 1 - rho.sum(keepdims=True)])], kwargs
    )


def integrated_counts(
    name: str,
    counts: Counts,
    formula: str,
    *,
    beta: Any = None,
    kappa: Any = None,
    sd_walk: Any = None,
    phi: Any = None,
    level_0: Any = None,
    condition_on: int | None = None,
    **kwargs: Any,
) -> Any:
    """The likelihood of `bs.IntegratedCounts`, and its path as the variable `<name>_log_level`.

    `kappa` gives the gamma walk and `sd_walk` the log walk. Without `phi` the counts are Poisson.
    """
    if (kappa is None) == (sd_walk is None):
        raise ModelError("Give either kappa=, for the gamma walk, or sd_walk=, for the log walk.")
    model = IntegratedCounts(
        counts,
        formula,
        family="poisson" if phi is None else "negative_binomial",
        walk="log" if kappa is None else "gamma",
        level_0=level_0,
        condition_on=condition_on,
    )
    scale = _vector("sd_walk", sd_walk) if kappa is None else _vector("kappa", kappa)
    arguments = [_coefficients(model, beta), scale, pt.zeros(0) if phi is None else _vector("phi", phi)]
    path = guide.LAW.variable(f"{name}_log_level", len(model.past_history), arguments, model.guided_series)
    return _observe(name, model, arguments[0], [*arguments[1:], path], kwargs)
