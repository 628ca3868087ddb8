"""A fit carried over to other data. Effects that it has not seen are integrated out by importance sampling."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayesseq.core.contract import Arguments, Contract
from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.errors import ModelError, require_memory
from bayesseq.threads import spread
from bayesseq.workflow.particles import Particles

if TYPE_CHECKING:
    from bayesseq.workflow.fit import Fit

N_PARTICLES, MOST_PARTICLES, WANTED_ERROR = 1000, 16_000, 0.05
N_DESCRIBED = 100  # particles behind ranks and other descriptions
DRAWS_AT_ONCE = 100


def fitted_positions(fitted: Parameter, parameter: Parameter) -> np.ndarray:
    """For each element of a parameter on other data, its flat position in the fitted one, or -1 if it is new."""
    positions, known = np.zeros((), np.int64), np.ones((), bool)
    for old, new in zip(fitted.coords.values(), parameter.coords.values(), strict=True):
        index = np.arange(len(new)) if list(old) == list(new) else pd.Index(old).get_indexer(list(new))
        positions, known = np.add.outer(positions * len(old), index), np.logical_and.outer(known, index >= 0)
    return np.where(known, positions, -1).ravel()


class Carried:
    """The parameters of `model`, the fitted model on other data, as far as the fit knows them."""

    def __init__(self, fit: "Fit", model: Contract) -> None:
        self.fit, self.model = fit, model
        fitted = {p.name: p for p in fit.model.parameters}
        # A latent path is filtered out by `pointwise`, so its new elements need no value.
        self.positions = {p.name: fitted_positions(fitted[p.name], p) for p in model.default_parameters}
        self.parameters = model.default_parameters
        self.new = [(p, np.flatnonzero(self.positions[p.name] < 0)) for p in self.parameters if p.role != "latent"]
        self.new = [(p, places) for p, places in self.new if len(places)]
        self.n_new = sum(len(places) for _, places in self.new)

    def values(self, draws: np.ndarray) -> Values:
        """The values at these draws, with zeros for what is new."""
        result = {}
        for p in self.parameters:
            flat, positions = self.fit.values[p.name].reshape(self.fit.n_draws, -1), self.positions[p.name]
            result[p.name] = (flat[np.ix_(draws, positions)] * (positions >= 0)).reshape(len(draws), *p.shape)
        return result

    def population(self, draws: np.ndarray, values: Values) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each draw, the new elements are `mean + factor @ variates`, whose variates have `dof` (inf if normal)."""
        n, first = len(draws), 0
        require_memory(
            40 * n * self.n_new**2, f"Integrating out {self.n_new:,} new effects", "Hold out smaller groups."
        )
        mean, factor = np.zeros((n, self.n_new)), np.zeros((n, self.n_new, self.n_new))
        dof = np.full(mean.shape, np.inf)
        for p, places in self.new:
            ours = first + np.arange(len(places))
            first += len(places)
            if p.scale is None:
                mean[:, ours], sd = self._learned_spread(p, draws)
            else:
                assert isinstance(p.prior, Prior)
                by_column = values[p.scale].reshape(n, -1)
                sd = by_column[:, places % by_column.shape[1]]
                if "nu" in p.prior.arguments:
                    dof[:, ours] = values[p.prior.arguments["nu"]][:, None]
            if np.isnan(sd).any() or np.isnan(dof).any():
                raise ModelError(f"New levels of '{p.name}' need the spread of its population. Give it in params.")
            if p.correlation is None:
                factor[:, ours, ours] = sd
            for level in ours.reshape(-1, p.shape[-1]) if p.correlation else ():
                factor[:, level[:, None], level] = sd[:, : len(level), None] * values[str(p.correlation)]
        return mean, factor, dof

    def _learned_spread(self, parameter: Parameter, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unpooled elements have no population, so new ones get the mean and the spread of the fitted ones."""
        fitted = next(p for p in self.fit.model.parameters if p.name == parameter.name)
        flat = self.fit.values[fitted.name].reshape(self.fit.n_draws, -1)[draws]
        notes = self.fit.record["notes"] if self.fit.method == "mle" else {}
        finite = np.array([notes.get(label, "reference") == "reference" for label in fitted.labels])
        sets = np.zeros(fitted.size, np.int64) if fitted.contrasts is None else fitted.contrasts
        frame = pd.DataFrame(flat[:, finite].T)
        deviations = (frame - frame.groupby(sets[finite]).transform("mean")).to_numpy()
        variance = (deviations**2).sum(axis=0) / max(finite.sum() - len(np.unique(sets[finite])), 1)
        return flat[:, finite].mean(axis=1, keepdims=True), np.sqrt(variance)[:, None]


def _particles(carried: Carried, rng: np.random.Generator) -> Particles:
    return Particles(carried, np.resize(rng.permutation(carried.fit.n_draws), N_PARTICLES))


def log_marginal(carried: Carried, rng: np.random.Generator, least: int = 0) -> tuple[float, float]:
    """log p(all units | the fitted data), and its Monte Carlo error. Draws are added until that is small."""
    log_weights = np.zeros(0)
    while True:
        if carried.n_new:
            _, log_ratio, pointwise = _particles(carried, rng).sample(len(carried.model.units), rng)
            log_weights = np.append(log_weights, log_ratio + pointwise.sum(axis=1))
        else:
            log_weights = np.array([pointwise.sum() for _, pointwise in known_draws(carried)])
        (estimate, error), n = log_mean(log_weights), len(log_weights)
        if not carried.n_new or (n >= least and (error < WANTED_ERROR or n >= MOST_PARTICLES)):
            return float(estimate), float(error)


def log_mean(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of the mean weight along the first axis, and its Monte Carlo error."""
    n = len(log_weights)
    error = np.sqrt(np.maximum((softmax(log_weights, axis=0) ** 2).sum(axis=0) - 1 / n, 0.0))
    return logsumexp(log_weights, axis=0) - np.log(n), error


def known_draws(carried: Carried) -> Iterator[tuple[Arguments, np.ndarray]]:
    """The arguments and the pointwise log-likelihood at every draw, where nothing is new."""
    fit, model = carried.fit, carried.model
    for first in range(0, fit.n_draws, DRAWS_AT_ONCE):
        draws = np.arange(first, min(first + DRAWS_AT_ONCE, fit.n_draws))
        arguments = list(model.arguments_at_each(carried.values(draws), len(draws)))
        if model is fit.model:  # which may have them already
            yield from zip(arguments, fit.log_likelihoods(slice(first, draws[-1] + 1), slice(None)), strict=True)
        else:
            yield from zip(arguments, spread(model.pointwise, arguments), strict=True)


def sequential(
    carried: Carried, rng: np.random.Generator, log_density: np.ndarray
) -> Iterator[tuple[Arguments, np.ndarray]]:
    """Weighted draws for each unit given only the earlier ones. On the way, fills in each unit's `log_density`.

    Each unit reweights the particles, and they are drawn afresh when half of their effective number is lost.
    """
    particles, seen, n_units = _particles(carried, rng), 0, len(log_density)
    while seen < n_units:
        arguments, log_ratio, pointwise = particles.sample(seen, rng)
        log_weights, first = log_ratio + pointwise[:, :seen].sum(axis=1), seen
        shares, total = _normalised(log_weights)
        grid = (np.arange(N_DESCRIBED) + rng.random()) / N_DESCRIBED
        chosen, most_squares = np.searchsorted(shares.cumsum()[:-1], grid), 2 * shares @ shares
        while seen < n_units and not shares @ shares > most_squares:
            log_weights, before = log_weights + pointwise[:, seen], total
            shares, total = _normalised(log_weights)
            log_density[seen], seen = total - before, seen + 1
        earlier = np.pad(pointwise[chosen, first : seen - 1], ((0, 0), (1, 0)))
        weights = np.zeros((N_DESCRIBED, n_units))
        weights[:, first:seen] = softmax(earlier.cumsum(axis=1), axis=0)
        yield from zip(zip(*(each[chosen] for each in arguments), strict=True), weights, strict=True)


def _normalised(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The shares, and the log of the total. Once for each unit, SciPy's checks would cost more than the sums."""
    weights = np.exp(log_weights - (top := max(log_weights.max(), -1e300)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return weights / weights.sum(), top + np.log(weights.sum())
