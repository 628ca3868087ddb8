"""Importance sampling of the effects that a fit has not seen."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse, stats

from bayesseq.core.batches import pointwise_at_each
from bayesseq.core.contract import Arguments, Contract
from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import add_times, dot, fill
from bayesseq.inference.mode import climb
from bayesseq.inference.probing import curved

if TYPE_CHECKING:
    from bayesseq.workflow.held_out import Carried

PROPOSAL_DOF = 10
MOST_COMPONENTS, SHORT_WAY = 200, 0.01  # among 1,000 particles, that way is a third of an sd


@kernel
def _proposed(
    factor: np.ndarray, information: np.ndarray, pull: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each particle, with L L' = I + factor' information factor: L'^-1 (L^-1 factor' pull + noise), and log |L|.

    The factors are nearly diagonal and the matrices small, so NumPy's batched routines take far longer.
    """
    (n, size), variates, log_det = noise.shape, np.zeros(noise.shape), np.zeros(len(noise))
    half, lower = np.empty((size, size)), np.empty((size, size))
    for p in range(n):
        own, x = factor[p], variates[p]
        fill(half.ravel(), 0.0)
        fill(lower.ravel(), 0.0)
        for k in range(size):
            for i in range(k + 1):
                if own[k, i]:
                    add_times(half[i], own[k, i], information[k])
                    x[i] += own[k, i] * pull[p, k]
        for k in range(size):
            for i in range(k + 1):
                for j in range(i + 1 if own[k, i] else 0):
                    lower[i, j] += own[k, i] * half[j, k]
        for i in range(size):
            for j in range(i):
                lower[i, j] = (lower[i, j] - dot(lower[i, :j], lower[j])) / lower[j, j]
            lower[i, i] = np.sqrt(1 + lower[i, i] - dot(lower[i, :i], lower[i]))
            x[i] = (x[i] - dot(lower[i, :i], x)) / lower[i, i]
            log_det[p] += np.log(lower[i, i])
        add_times(x, 1.0, noise[p])
        for i in range(size - 1, -1, -1):
            x[i] /= lower[i, i]
            add_times(x[:i], -x[i], lower[i])
    return variates, log_det


class Particles:
    """Posterior draws, each with its own values of the new effects from a t that is fitted to their posterior."""

    def __init__(self, carried: "Carried", draws: np.ndarray) -> None:
        self.model, self.n = carried.model, len(draws)
        values = carried.values(draws)
        self.base = [argument.evaluate(values, (self.n,)) for argument in self.model.arguments]
        self.mean, self.factor, self.dof = carried.population(draws, values)
        self.maps = [
            sparse.hstack([argument.matrix(p.name, p.size)[:, places] for p, places in carried.new], format="csr")
            for argument in self.model.arguments
        ]
        self.maps = [each.toarray() if np.prod(each.shape) < 20_000 else each for each in self.maps]  # less overhead
        self.effects, self.has_gradient = self.mean.mean(axis=0), type(self.model).pointwise is Contract.pointwise
        self.noise = stats.multivariate_t(np.zeros(carried.n_new), df=PROPOSAL_DOF)
        self.covariance = np.eye(carried.n_new)  # of the variates at the last mode, which guides the next search
        covariance = np.einsum("nij,nkj->ik", self.factor, self.factor, optimize=True) / self.n
        self.prior_root = np.linalg.cholesky(covariance + np.diag(1e-9 * np.diag(covariance) + 1e-30))
        self.average = [each.mean(axis=0, keepdims=True) for each in self.base]

    def _with(self, base: list[np.ndarray], effects: np.ndarray) -> list[np.ndarray]:
        """Arguments with these new effects; with a row of effects for each particle, arguments for each."""
        return [each + (m @ effects.T).T.reshape(each.shape) for each, m in zip(base, self.maps, strict=True)]

    def _gradient(self, base: list[np.ndarray], effects: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """For one particle, the weighted log-likelihood and its gradient by the effects."""

        def at(point: np.ndarray) -> Arguments:
            return [each[0] for each in self._with(base, point)]

        if self.has_gradient:
            likelihood = self.model.likelihood
            pointwise, slopes = likelihood.score.gradients(at(effects), likelihood.index, weights)
            by_argument = [each.ravel() @ m for each, m in zip(slopes, self.maps, strict=True)]
            return weights @ pointwise, np.sum(by_argument, axis=0)
        steps = 1e-4 * np.linalg.norm(self.prior_root, axis=1)
        moves = [np.zeros(len(effects)), *np.diag(steps), *np.diag(-steps)]
        totals = np.array([weights @ self.model.pointwise(at(effects + move)) for move in moves])
        return totals[0], np.subtract(*np.split(totals[1:], 2)) / (2 * steps)

    @cached_property
    def _components(self) -> tuple[list[list[np.ndarray]], np.ndarray]:
        """Bases a short way along each principal axis of the particles' own, and each particle in units of those."""
        flat = np.hstack(
            [(each - mean).reshape(self.n, -1) for each, mean in zip(self.base, self.average, strict=True)]
        )
        sizes = np.abs(flat).max(axis=0)
        left, singular, _ = np.linalg.svd(flat / np.where(sizes > 1e-12, sizes, np.inf), full_matrices=False)
        scores = left[:, singular > 1e-6][:, :MOST_COMPONENTS]
        moves = [
            np.tensordot(SHORT_WAY * scores.T, each - mean, 1)
            for each, mean in zip(self.base, self.average, strict=True)
        ]
        bases = [
            [mean + each[k] for mean, each in zip(self.average, moves, strict=True)] for k in range(scores.shape[1])
        ]
        return bases, scores / SHORT_WAY

    def _gradients(self, weights: np.ndarray) -> np.ndarray:
        """Each particle's at `effects`. They only steer the proposal, so they are taken as linear in the base."""
        bases, scores = self._components
        found = np.array([self._gradient(base, self.effects, weights)[1] for base in [self.average, *bases]])
        return found[0] + scores @ np.nan_to_num(found[1:] - found[0], posinf=0.0, neginf=0.0)

    def _quadratic(self, weights: np.ndarray) -> np.ndarray:
        """Moves `effects` to their mode under the average draw, and returns the log-likelihood's curvature there."""
        centre, root = self.mean.mean(axis=0), self.prior_root

        def objective(variates: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._gradient(self.average, centre + root @ variates, weights)
            return value - variates @ variates / 2, gradient @ root - variates

        identity, inverse = np.eye(len(centre)), np.linalg.inv(root)
        unit, start = np.full(len(centre), 1.0 if self.has_gradient else 100.0), inverse @ (self.effects - centre)
        mode = climb(objective, start, self.covariance.dot, unit, 1e-3, 200)[0]
        gradient = objective(mode)[1]
        curvature = np.nan_to_num([curved(objective, mode, gradient, axis, unit) for axis in identity])
        sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2 - identity)
        sizes = np.maximum(sizes, 0.0)
        self.effects, self.covariance = centre + root @ mode, axes / (1 + sizes) @ axes.T
        return inverse.T @ (axes * sizes @ axes.T) @ inverse

    def sample(self, seen: int, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Given the first `seen` units: the arguments, log(prior / proposal), and the log-likelihood of all units."""
        (n, size), weights = self.mean.shape, (np.arange(len(self.model.units)) < seen).astype(float)
        finite_dof = np.minimum(self.dof, 1e12)
        if seen == 0:
            variates, log_ratio = rng.standard_t(finite_dof), np.zeros(n)
        else:
            information = self._quadratic(weights)
            pull = self._gradients(weights) + (self.effects - self.mean) @ information
            noise = rng.standard_normal((n, size)) / np.sqrt(rng.chisquare(PROPOSAL_DOF, (n, 1)) / PROPOSAL_DOF)
            variates, log_det = _proposed(self.factor, information, pull, noise)
            normal = np.isinf(self.dof).all()
            prior = -(variates**2 + np.log(2 * np.pi)) / 2 if normal else stats.t.logpdf(variates, finite_dof)
            log_ratio = prior.sum(axis=1) - self.noise.logpdf(noise) - log_det
        arguments = self._with(self.base, self.mean + np.matvec(self.factor, variates))
        if self.has_gradient:
            return arguments, log_ratio, pointwise_at_each(self.model.likelihood, arguments, len(weights))
        return arguments, log_ratio, np.array([self.model.pointwise(each) for each in zip(*arguments, strict=True)])
