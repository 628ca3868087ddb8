"""Laplace's method: a density with some coordinates integrated out, and its exact gradient."""

import numpy as np

from bayesseq.inference.curvature import Arrow, Layout, Objective, Root
from bayesseq.inference.mode import Mode, climb, maximise

STEP = 5e-3  # in sds, for second differences of the gradient


class Marginal:
    """A log density of the other coordinates. Each call starts from the best inner mode that it has seen."""

    def __init__(self, joint: Objective, inner: np.ndarray, block: np.ndarray, unit: np.ndarray) -> None:
        self.joint, self.inner, self.unit, self.layout = joint, inner, unit, Layout(block, inner)
        self.best: tuple[float, np.ndarray, Mode] | None = None

    def mode(self, position: np.ndarray) -> tuple[float, Mode]:
        """The log marginal density, and the mode of the inner coordinates."""
        root = None
        if self.best is not None:
            position, root = np.where(self.inner, self.best[2].position, position), self.best[2].root
        mode = maximise(self.joint, position, self.layout, self.unit, tolerance=1e-12, root=root)
        return mode.value + mode.root.log_det + self.inner.sum() * np.log(2 * np.pi) / 2, mode

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        if self.best is not None:
            start = np.where(self.inner, self.best[2].position, position)
            if np.array_equal(start, self.best[2].position):
                return self.best[:2]
            if not np.isfinite(self.joint(start)[0]):
                return -np.inf, np.zeros(len(position))
        value, mode = self.mode(position)
        # The log determinant's gradient is half the sum, over the covariance's columns, of third derivatives.
        bend = np.zeros(len(position))
        for column in mode.root.columns():
            ahead, behind = (self.joint(mode.position + sign * STEP * column)[1] for sign in (1, -1))
            bend += (ahead + behind - 2 * mode.gradient) / (2 * STEP**2)
        # It also acts through the inner mode, which moves with the other coordinates.
        shift = mode.root.solve(bend)
        step = 1e-4 / max(np.sqrt(abs(bend @ shift)), 1e-8)
        ahead, behind = (self.joint(mode.position + sign * step * shift)[1] for sign in (1, -1))
        gradient = np.where(self.inner, 0.0, mode.gradient + bend + (ahead - behind) / (2 * step))
        if self.best is None or value > self.best[0] - 1e-9:
            self.best = value, gradient, mode
        return value, gradient

    def maximise(
        self, position: np.ndarray, scales: np.ndarray, tolerance: float, others: Root | None = None
    ) -> tuple[float, Mode, bool]:
        """Over the scales, and over the outer coordinates in `others`, which gives their rough covariance."""
        variance = scales / (1 + self.inner.sum() / max(scales.sum(), 1) / 4)

        def solve(gradient: np.ndarray) -> np.ndarray:
            return variance * gradient + (0.0 if others is None else np.where(self.inner, 0.0, others.solve(gradient)))

        converged = climb(self, position, solve, np.where(scales, 0.3, self.unit), tolerance, 200)[2]
        assert self.best is not None
        return self.best[0], self.best[2], converged

    def scale_precision(self, directions: np.ndarray) -> np.ndarray:
        """Minus the second derivatives at the best point, along rows that each move one scale by 1."""
        assert self.best is not None
        best, rows = self.best, []
        for direction in directions:
            rows.append(directions @ (best[1] - self(best[2].position + 2e-3 * direction)[1]) / 2e-3)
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
