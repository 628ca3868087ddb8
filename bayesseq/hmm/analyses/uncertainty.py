"""Estimates and intervals of any function of the parameters, for every kind of fit."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesseq import threads
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, require_memory, require_share
from bayesseq.hmm.model import AbsorbingHMM
from bayesseq.inference.posterior import Posterior
from bayesseq.workflow.fit import Fit

N_AROUND = 500
_AROUND: WeakKeyDictionary[Fit, Fit] = WeakKeyDictionary()


def model_of(fit: Any) -> AbsorbingHMM:
    if not isinstance(fit, Fit) or not isinstance(fit.model, AbsorbingHMM):
        raise ModelError(
            "This needs a fit of a bs.AbsorbingHMM, as from model.fit(), model.at() or a bootstrap's .fit."
        )
    return fit.model


def typical(fit: Fit) -> Values:
    """The estimate, or the mean of the aligned draws."""
    return {name: value.mean(axis=(0, 1)) for name, value in fit.values.items()}


def _around(fit: Fit) -> Fit:
    """Draws from the Gaussian approximation, moved to the estimate."""
    if fit not in _AROUND:
        posterior = Posterior(fit.model)
        require_memory(40 * N_AROUND * posterior.size, "Intervals round a point fit", "Use a smaller vocabulary.")
        estimate = posterior.start(typical(fit))
        with threads.using(None):
            transport = fit.model.find_transport(posterior, estimate)
        white = np.random.default_rng(0).standard_normal((N_AROUND // 2, posterior.size))
        positions = transport.positions(np.stack([white, -white], axis=1).reshape(1, N_AROUND, -1))
        positions += estimate - transport.positions(np.zeros(posterior.size))
        _AROUND[fit] = Fit.from_values(fit.model, posterior.constrain(positions), {"method": "laplace"})
    return _AROUND[fit]


def plausible(fit: Fit, most: int) -> Iterator[Values]:
    """At most so many draws. Given values have none."""
    if fit.method == "at":
        return iter(())
    source = _around(fit) if fit.is_point else fit
    return source.draws(range(min(most, N_AROUND)) if fit.is_point else source.spaced(most))


def bounds(draws: Any, ci_prob: float, shape: tuple[int, ...]) -> np.ndarray:
    """The lower and the upper end, which are NaN without draws."""
    tail = (1 - require_share("ci_prob", ci_prob)) / 2
    if not len(draws):
        return np.full((2, *shape), np.nan)
    draws = np.asarray(draws)
    found = np.quantile(draws, [tail, 1 - tail], axis=0)
    if (partly := np.isnan(draws).any(axis=0) & ~np.isnan(draws).all(axis=0)).any():  # defined in only some draws
        found[:, partly] = np.nanquantile(draws[:, partly], [tail, 1 - tail], axis=0)
    return found


def with_intervals(fit: Fit, function: Callable[[Values], np.ndarray], most: int, ci_prob: float) -> pd.DataFrame:
    """`estimate`, `lower` and `upper`, with a row for each element of the function's result."""
    require_share("ci_prob", ci_prob)
    draws = [np.ravel(function(values)) for values in plausible(fit, most)]
    estimate = np.ravel(function(typical(fit))) if fit.is_point else np.mean(draws, axis=0)
    lower, upper = bounds(draws, ci_prob, estimate.shape)
    return pd.DataFrame({"estimate": estimate, "lower": lower, "upper": upper})
