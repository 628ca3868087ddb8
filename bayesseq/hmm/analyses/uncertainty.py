"""Estimates and intervals of any function of the parameters, for every kind of fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesseq import threads
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, interval_ends, require_share
from bayesseq.hmm.fitting.em import Climber
from bayesseq.hmm.fitting.search import FINE
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport
from bayesseq.workflow.fit import Fit

N_AROUND, N_AT_ONCE = 500, 10  # draws round a point fit
_APPROXIMATIONS: WeakKeyDictionary[Fit, tuple[Posterior, Transport, np.ndarray]] = WeakKeyDictionary()


def model_of(fit: Any) -> AbsorbingHMM:
    if not isinstance(fit, Fit) or not isinstance(fit.model, AbsorbingHMM):
        raise ModelError(
            "This needs a fit of a bs.AbsorbingHMM, as from model.fit(), model.at() or a bootstrap's .fit."
        )
    return fit.model


def typical(fit: Fit) -> Values:
    """The estimate, or the mean of the aligned draws."""
    return {name: value.mean(axis=(0, 1)) for name, value in fit.values.items()}


def _approximation(fit: Fit) -> tuple[Posterior, Transport, np.ndarray]:
    """The posterior's Gaussian approximation, and the estimate's position."""
    if fit not in _APPROXIMATIONS:
        model, values = model_of(fit), typical(fit)
        posterior = Posterior(model)
        estimate = posterior.start(values)
        with threads.using(None):
            if not model.design.pooled:  # EM reaches the approximation's centre in far fewer gradients
                climber = Climber(model, "draws")
                values = values | climber.values(climber.climb(climber.point(values), FINE)[1])
            transport = model.find_transport(posterior, posterior.start(values))
        _APPROXIMATIONS[fit] = posterior, replace(transport, root=None), estimate
    return _APPROXIMATIONS[fit]


def _around(fit: Fit, n: int) -> Iterator[Values]:
    """Draws in opposite pairs, a few at a time, as a large vocabulary's would not fit in memory."""
    (posterior, transport, estimate), rng = _approximation(fit), np.random.default_rng(0)
    shift = estimate - transport.positions(np.zeros(posterior.size))
    for first in range(0, n, N_AT_ONCE):
        white = rng.standard_normal((N_AT_ONCE // 2, 1, posterior.size)) * [[1], [-1]]
        values = posterior.constrain(transport.positions(white.reshape(N_AT_ONCE, -1)) + shift)
        for number in range(min(N_AT_ONCE, n - first)):
            yield {name: value[number] for name, value in values.items()}


def plausible(fit: Fit, most: int) -> Iterator[Values]:
    """At most so many draws. Given values have none."""
    if fit.method == "at":
        return iter(())
    return _around(fit, min(most, N_AROUND)) if fit.is_point else fit.draws(fit.spaced(most))


def bounds(draws: Any, ci_prob: float, shape: tuple[int, ...]) -> np.ndarray:
    """The lower and the upper end, which are NaN without draws."""
    ends = interval_ends(ci_prob)
    if not len(draws):
        return np.full((2, *shape), np.nan)
    draws = np.asarray(draws)
    found = np.quantile(draws, ends, axis=0)
    if (partly := np.isnan(draws).any(axis=0) & ~np.isnan(draws).all(axis=0)).any():  # defined in only some draws
        found[:, partly] = np.nanquantile(draws[:, partly], ends, axis=0)
    return found


def with_intervals(fit: Fit, function: Callable[[Values], np.ndarray], most: int, ci_prob: float) -> pd.DataFrame:
    """`estimate`, `lower` and `upper`, with a row for each element of the function's result."""
    require_share("ci_prob", ci_prob)
    draws = [np.ravel(function(values)) for values in plausible(fit, most)]
    estimate = np.ravel(function(typical(fit))) if fit.is_point else np.mean(draws, axis=0)
    lower, upper = bounds(draws, ci_prob, estimate.shape)
    return pd.DataFrame({"estimate": estimate, "lower": lower, "upper": upper})
