"""Curvature that is too large to store, known only by its products with vectors.

Random probes give its diagonal and its log determinant, and conjugate gradients solve with it. The probes are always
the same ones, so every result is a smooth function of the position, and a fit needs no seed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, cg

from bayesseq.threads import spread

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # a position's log density and gradient
MOST_STEPS = 300
LEAST_DIAGONAL = 1e-9  # in units


def curved(
    objective: Objective, position: np.ndarray, gradient: np.ndarray, move: np.ndarray, unit: np.ndarray
) -> np.ndarray:
    """Minus the Hessian times a move, from the `gradient` at the position and one more."""
    step = 1e-5 / max(np.abs(move / unit).max(), 1e-100)
    return (gradient - objective(position + step * move)[1]) / step


@dataclass(frozen=True)
class Probed:
    """Minus the Hessian in the coordinates whose `width` is not zero. That is 1 / sqrt(diagonal), or near it."""

    objective: Objective
    position: np.ndarray
    gradient: np.ndarray
    unit: np.ndarray
    width: np.ndarray

    @classmethod
    def measured(cls, objective: Objective, position: np.ndarray, active: np.ndarray, unit: np.ndarray) -> "Probed":
        """The lengths of the rows give rough widths. At those, no neighbour can drown an element of the diagonal."""
        gradient, width = objective(position)[1], unit * active
        for n in (4, 12):
            probed, lengths, diagonal = cls(objective, position, gradient, unit, width), 0.0, 0.0
            for probe, image in spread(lambda z, probed=probed: (z, probed.times(z)), probed.probes(n)):  # type: ignore[misc]
                lengths, diagonal = lengths + image**2 / n, diagonal + probe * image / n
            size = np.sqrt(lengths) if n == 4 else np.maximum(diagonal, np.sqrt(lengths) / 3)
            width = width / np.sqrt(size + LEAST_DIAGONAL * (width / unit) ** 2 + ~active)
        return cls(objective, position, gradient, unit, width)

    def probes(self, n: int) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(n)
        return ((2.0 * rng.integers(2, size=len(self.width)) - 1) * (self.width > 0) for _ in range(n))

    def times(self, white: np.ndarray) -> np.ndarray:
        """The product with the curvature that the widths have scaled to a diagonal of about one."""
        return self.width * curved(self.objective, self.position, self.gradient, self.width * white, self.unit)

    def solve(self, gradient: np.ndarray, tolerance: float = 1e-4) -> np.ndarray:
        """The covariance times a vector."""
        operator = LinearOperator((len(gradient),) * 2, self.times, dtype=float)
        return self.width * cg(operator, self.width * gradient, rtol=tolerance, maxiter=MOST_STEPS)[0]

    def _lanczos(self, probe: np.ndarray) -> tuple[float, np.ndarray]:
        """For the scaled curvature A: z' log(A) z, and the inverse square root of A times z."""
        length = np.linalg.norm(probe)
        vector, before, basis, diagonal, beside = probe / length, 0.0, [], [], list[float]()
        for _ in range(MOST_STEPS):
            basis.append(vector.astype(np.float32))
            image = self.times(vector) - before
            diagonal.append(image @ vector)
            image -= diagonal[-1] * vector
            sizes, axes = eigh_tridiagonal(diagonal, beside)
            sizes, rest = np.maximum(np.abs(sizes), 1e-12), np.linalg.norm(image)
            if rest * abs(axes[-1] / sizes @ axes[0]) < 1e-3:  # the residual of conjugate gradients
                break
            beside.append(rest)
            vector, before = image / rest, rest * vector
        root = sum(weight * each for weight, each in zip(axes @ (axes[0] / np.sqrt(sizes)), basis, strict=True))
        return length**2 * axes[0] ** 2 @ np.log(sizes), length * root

    @cached_property
    def _probed(self) -> list[tuple[float, np.ndarray]]:
        """Relative to a standard error, a probe's noise is alike at every size, so cheap problems get more."""
        return list(spread(self._lanczos, self.probes(int(np.clip(500_000 // len(self.width), 4, 32)))))

    @property
    def log_det(self) -> float:
        """Of a square root of the covariance."""
        return float(np.log(self.width[self.width > 0]).sum() - np.mean([each for each, _ in self._probed]) / 2)

    @property
    def log_det_error(self) -> float:
        return float(np.std([each for each, _ in self._probed], ddof=1) / np.sqrt(len(self._probed)) / 2)

    def columns(self) -> Iterator[np.ndarray]:
        """Vectors whose outer products add up to the covariance, on average."""
        return (self.width * root / np.sqrt(len(self._probed)) for _, root in self._probed)
