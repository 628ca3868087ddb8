"""Laplace's method: a density with some coordinates integrated out, and its gradient."""

from typing import NamedTuple

import numpy as np

from bayesseq.inference.curvature import Arrow, Layout, Objective, Root, curvature
from bayesseq.inference.mode import Mode, climb, maximise
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.probing import Probed
from bayesseq.threads import spread

STEP = 5e-3  # in sds, for second differences of the gradient


class Accuracy(NamedTuple):
    """What a kind of curvature allows. All but the step are in nats."""

    inner: float  # the tolerance of the inner mode
    outer: float  # the least of the search over the other coordinates
    noise: float  # probes estimate the value and the gradient with different errors
    step: float  # for differences along a log scale


EXACT, PROBED = Accuracy(1e-12, 0.0, 0.0, 2e-3), Accuracy(1e-8, 3e-3, 2.0, 2e-2)


class Scales(NamedTuple):
    """What the search needs to know of each coordinate."""

    free: np.ndarray  # whether it is a scale to search over
    n_effects: np.ndarray  # that inform it
    usual_sd: np.ndarray  # if not zero, the sd is searched in place of its log, with either sign

    @classmethod
    def of(cls, posterior: Posterior, free: np.ndarray, *, may_vanish: bool) -> "Scales":
        """Without a Jacobian, sds `may_vanish`. Zero is a smooth peak of the sd, but an endless slope of its log."""
        n_effects = np.full(posterior.size, posterior.having("group", "latent").sum() / max(free.sum(), 1))
        usual_sd = np.zeros(posterior.size)
        for p in posterior.model.parameters:
            if p.scale:
                places = posterior.coordinates[p.scale]
                n_effects[places] = p.size / len(places)
                usual_sd[places] = np.exp(posterior.start()[places]) if may_vanish else 0.0
        return cls(free, n_effects, usual_sd * free)


class Integral(NamedTuple):
    value: float  # the log marginal density
    mode: Mode  # of the inner coordinates
    covariance: Root | Probed  # theirs

    @property
    def error(self) -> float:
        return self.covariance.log_det_error if isinstance(self.covariance, Probed) else 0.0


class Marginal:
    """A log density of the other coordinates. Each call starts from the best inner mode that it has seen."""

    def __init__(self, joint: Objective, inner: np.ndarray, block: np.ndarray, unit: np.ndarray) -> None:
        self.joint, self.inner, self.unit, self.layout = joint, inner, unit, Layout(block, inner).cheapest()
        self.accuracy = PROBED if self.layout.loose else EXACT
        self.best: tuple[Integral, np.ndarray] | None = None  # and its gradient

    def _warm(self, position: np.ndarray) -> np.ndarray:
        return position if self.best is None else np.where(self.inner, self.best[0].mode.position, position)

    def _is_impossible(self, position: np.ndarray) -> bool:
        return not np.isfinite(self.joint(self._warm(position))[0])

    def integral(self, position: np.ndarray) -> Integral:
        root = None if self.best is None else self.best[0].mode.root
        mode = maximise(
            self.joint, self._warm(position), self.layout, self.unit, tolerance=self.accuracy.inner, root=root
        )
        covariance: Root | Probed = mode.root
        if self.layout.loose:
            covariance = Probed(self.joint, mode.position, mode.gradient, self.unit, mode.root.diagonal)
        return Integral(mode.value + covariance.log_det + self.inner.sum() * np.log(2 * np.pi) / 2, mode, covariance)

    def covariance_at(self, position: np.ndarray) -> Root | Probed:
        """Of the inner coordinates, whether or not they are at their mode."""
        if self.layout.loose:
            return Probed.measured(self.joint, position, self.inner, self.unit)
        return curvature(self.joint, position, self.layout, self.unit).damped_root(self.unit)

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        if self.best is not None:
            if np.array_equal(self._warm(position), self.best[0].mode.position):
                return self.best[0].value, self.best[1]
            if self._is_impossible(position):
                return -np.inf, np.zeros(len(position))
        value, mode, covariance = found = self.integral(position)

        def beside(move: np.ndarray) -> list[np.ndarray]:
            return [self.joint(mode.position + sign * move)[1] for sign in (1, -1)]

        # The log determinant's gradient is half the sum, over the covariance's columns, of third derivatives.
        bend = np.zeros(len(position))
        for ahead, behind in spread(beside, (STEP * column for column in covariance.columns())):
            bend += (ahead + behind - 2 * mode.gradient) / (2 * STEP**2)
        # It also acts through the inner mode, which moves with the other coordinates.
        shift = covariance.solve(bend)
        step = 1e-4 / max(np.sqrt(abs(bend @ shift)), 1e-8)
        ahead, behind = beside(step * shift)
        gradient = np.where(self.inner, 0.0, mode.gradient + bend + (ahead - behind) / (2 * step))
        if self.best is None or value > self.best[0].value - 1e-9 - self.accuracy.noise:
            self.best = found, gradient
        return value, gradient

    def maximise(
        self, position: np.ndarray, scales: Scales, tolerance: float, others: Root | Probed | None = None
    ) -> tuple[Integral, bool]:
        """Over the scales, and over the outer coordinates in `others`, which gives their rough covariance."""
        signed, variance = scales.usual_sd > 0, scales.free / (1 + scales.n_effects / 4)
        size = np.maximum(np.exp(position[signed]), scales.usual_sd[signed])

        def own(point: np.ndarray) -> np.ndarray:
            result = point.copy()
            result[signed] = np.log(np.abs(point[signed]) * size + 1e-100)
            return result

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self(own(point))
            return value, gradient / np.where(signed & (point != 0), point, 1.0)

        def solve(gradient: np.ndarray) -> np.ndarray:
            return variance * gradient + (0.0 if others is None else np.where(self.inner, 0.0, others.solve(gradient)))

        unit = np.where(signed, 0.1, np.where(scales.free, 0.3, self.unit))
        tolerance, noise = max(tolerance, self.accuracy.outer), self.accuracy.noise
        point = position.copy()
        point[signed] = np.maximum(np.exp(position[signed]) / size, 0.03)  # zero may be a trough, and has no slope
        point, _, converged = climb(objective, point, solve, unit, tolerance, 200, noise)
        if noise:  # the last step counts, and not the highest value
            objective(point)
        assert self.best is not None
        return self.best[0], converged

    def drop(self, position: np.ndarray) -> float:
        """How far the log marginal density lies below that at the best point."""
        assert self.best is not None
        return np.inf if self._is_impossible(position) else self.best[0].value - self.integral(position).value

    def scale_precision(self, directions: np.ndarray) -> np.ndarray:
        """Minus the second derivatives at the best point, along rows that each move one scale by 1."""
        assert self.best is not None
        best, rows, step = self.best, [], self.accuracy.step
        for direction in directions:
            rows.append(directions @ (best[1] - self(best[0].mode.position + step * direction)[1]) / step)
            self.best = best
        return (np.array(rows) + np.transpose(rows)) / 2


def root_with_scales(arrow: Arrow, scales: np.ndarray, precision: np.ndarray) -> Root:
    """A Gaussian's root, whose scales have this marginal precision, and which given them is as `arrow` says."""
    at, rest = np.flatnonzero(scales[arrow.layout.head]), np.flatnonzero(~scales[arrow.layout.head])

    def adjust(reduced: np.ndarray) -> np.ndarray:
        border = reduced[np.ix_(rest, at)]
        reduced[np.ix_(at, at)] = precision + border.T @ np.linalg.solve(reduced[np.ix_(rest, rest)], border)
        return reduced

    return arrow.root(adjust)
