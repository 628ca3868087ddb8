"""Marginal likelihoods, by bridge sampling (Meng and Wong) in the whitened coordinates."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from bayesseq.core.contract import Contract
from bayesseq.errors import ModelError, SamplingWarning, warn
from bayesseq.inference.conditional import sharpened
from bayesseq.inference.posterior import Posterior
from bayesseq.workflow.fit import Fit

N_REPEATS = 8
MOST_ERROR = 0.5


def default_priors(model: Contract) -> list[str]:
    """The headline parameters whose priors the user did not state."""
    defaults, labels = {p.name: p.prior for p in model.default_parameters}, []
    for p in model.parameters:
        if p.headline and not p.integrated and p.name in defaults:
            own, default = (
                each if isinstance(each, tuple) else (each,) * p.size for each in (p.prior, defaults[p.name])
            )
            labels += [label for label, a, b in zip(p.labels, own, default, strict=True) if a is b]
    return labels


def marginal_likelihood(fit: Fit, rng: np.random.Generator) -> tuple[float, float]:
    """Its logarithm, with all constants, and the error from repeating the estimate on separate draws."""
    if fit.n_draws < 400:
        raise ModelError(f"{fit.n_draws} draws are too few for a marginal likelihood. Fit again with at least 1,000.")
    posterior = Posterior(fit.model)
    positions = np.array([posterior.unconstrain(values) for values in fit.draws()])
    transport = sharpened(posterior, fit.model.find_transport(posterior, positions[0]), retry=True)
    white, density = transport.whiten(positions).reshape(*fit.shape, -1), transport.density(posterior.full)
    # The proposal is fitted to the first third of each chain, and the bridge uses the rest.
    early, late = (part.reshape(-1, posterior.size) for part in np.split(white, [fit.shape[1] // 3], axis=1))
    centre, root = _proposal(early)

    def log_ratios(points: np.ndarray) -> np.ndarray:
        standard = (
            solve_triangular(root, (points - centre).T, lower=True) if root.ndim == 2 else ((points - centre) / root).T
        )
        log_det = np.log(np.diag(root) if root.ndim == 2 else root).sum()
        log_proposal = -(standard**2).sum(axis=0) / 2 - log_det - posterior.size * np.log(2 * np.pi) / 2
        target = np.nan_to_num([density(point)[0] for point in points], nan=-np.inf, neginf=-np.inf)
        return target + transport.log_det - log_proposal

    noise = rng.standard_normal((2 * len(late), posterior.size))
    own, proposed = log_ratios(late), log_ratios(centre + (noise @ root.T if root.ndim == 2 else noise * root))
    repeats = [
        _bridge(*each) for each in zip(np.array_split(own, N_REPEATS), np.array_split(proposed, N_REPEATS), strict=True)
    ]
    error = float(np.std(repeats, ddof=1) / np.sqrt(N_REPEATS))
    if not error < MOST_ERROR:
        warn(
            f"A log marginal likelihood has an error of {error:.2f}. Fit with more draws, or compare by LOO.",
            SamplingWarning,
        )
    # Aligned draws lie round one of the equal modes that relabelling gives.
    return _bridge(own, proposed) + fit.model.log_relabellings, error


def _proposal(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean, and a Cholesky factor or, where there are too few draws to learn one, the sds."""
    n, size = draws.shape
    if 30 * size < n:
        return draws.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(draws.T)))
    return draws.mean(axis=0), draws.std(axis=0)


def _bridge(own: np.ndarray, proposed: np.ndarray) -> float:
    """From log(target / proposal) at the posterior's draws and at the proposal's."""
    first, second = np.log(np.array([len(own), len(proposed)]) / (len(own) + len(proposed)))
    estimate = float(np.median(own))
    for _ in range(1000):
        above = logsumexp(proposed - np.logaddexp(first + proposed, second + estimate)) - second
        below = logsumexp(-np.logaddexp(first + own, second + estimate)) - first
        estimate, previous = (estimate + above - below) / 2, estimate  # half steps, as whole ones can cycle
        if abs(estimate - previous) < 1e-8:
            break
    return estimate
