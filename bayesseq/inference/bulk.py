"""Curvature where most coordinates, the *bulk*, are too many for a dense Hessian and nearly independent.

The family gives each element's rough information. The few directions in which that is far off, such as those of a
simplex's constraint, are measured from differences of the gradient. The other coordinates get their exact curvature
with the bulk integrated out, by conjugate gradients.
"""

from dataclasses import replace

import numpy as np

from bayesseq import threads
from bayesseq.core.parameters import Values
from bayesseq.errors import require_memory
from bayesseq.inference import geometry, point
from bayesseq.inference.curvature import STEP, Arrow, Layout, Objective, Root
from bayesseq.inference.mode import climb
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.probing import curved
from bayesseq.inference.transport import Transport, whitening

LEAST_INFORMATION = 0.01  # an element on its boundary has none, and is treated as if it had this much
KRYLOV_DEPTH, N_RANDOM, MOST_EXTRA_AXES, NEGLIGIBLE = 6, 6, 24, 0.3
UNSOLVED = 1e-4  # of a coordinate's curvature, which conjugate gradients may leave unexplained


class Bulk:
    """The curvature of the parameters in `information` at one position, with the others held still."""

    def __init__(self, posterior: Posterior, objective: Objective, position: np.ndarray, information: Values) -> None:
        self.objective, self.position, self.unit = objective, position, posterior.unit
        self.gradient, given, rows = objective(position)[1], np.full(posterior.size, np.nan), []
        for p in posterior.model.parameters:
            if p.name in information and p.support == "simplex":
                given[posterior.coordinates[p.name]] = information[p.name][..., :-1].ravel()
                rows += list(posterior.coordinates[p.name].reshape(-1, p.shape[-1] - 1))
            elif p.name in information:
                given[posterior.coordinates[p.name]] = information[p.name].ravel()
        self.mask = ~np.isnan(given)
        self.spread = np.where(self.mask, np.maximum(given, LEAST_INFORMATION) ** -0.5, 0.0)
        self.damping = np.where(self.mask, np.maximum(LEAST_INFORMATION - given, 0.0), 0.0)
        self.axes, self.stretch = self._exceptions(rows)

    def times(self, move: np.ndarray) -> np.ndarray:
        """Minus the Hessian, times a move of the bulk."""
        return curved(self.objective, self.position, self.gradient, move, self.unit) + self.damping * move

    def _exceptions(self, rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The axes along which `spread` is most wrong, by block Lanczos, and how much longer each should be."""
        size, n_known = len(self.position), 2 * len(rows)
        require_memory(48 * size * (n_known + 36), f"The curvature of {size:,} parameters", "Use a smaller model.")
        known = np.zeros((n_known, size))
        for pair, places in zip(known.reshape(-1, 2, size), rows, strict=True):
            pair[:, places] = self.spread[places], 1 / self.spread[places]
        block = np.vstack([known, np.random.default_rng(0).standard_normal((N_RANDOM, size)) * self.mask])
        basis, images = np.zeros((2, 0, size))
        for _ in range(min(KRYLOV_DEPTH, (self.mask.sum() - n_known) // N_RANDOM - 1)):
            for _ in range(2):  # twice is enough to be orthogonal
                block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T * self.mask
            image = self.spread * list(threads.spread(self.times, self.spread * block))
            basis, images, block = np.vstack([basis, block]), np.vstack([images, image]), image[-N_RANDOM:]
        sizes, vectors = np.linalg.eigh((basis @ images.T + images @ basis.T) / 2)
        error = np.abs(np.log(sizes := np.maximum(sizes, 1e-3)))
        kept = np.argsort(-error)[: min(n_known + MOST_EXTRA_AXES, (error > NEGLIGIBLE).sum())]
        return vectors[:, kept].T @ basis, sizes[kept] ** -0.5 - 1

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Roughly, the bulk's covariance times a vector."""
        white = self.spread * gradient
        return self.spread * (white + (self.axes @ white * self.stretch * (2 + self.stretch)) @ self.axes)

    def settle(self) -> np.ndarray:
        """Move to the bulk's own mode. A start can lie on a shoulder so flat that the curvature there is indefinite."""
        units = np.maximum(self.unit, self.spread)
        self.position = climb(self.objective, self.position, self.solve, units, 1e-6, 100)[0]
        self.gradient = self.objective(self.position)[1]
        return self.position

    def _follow(self, coordinate: int) -> tuple[np.ndarray, np.ndarray]:
        """Minus how the bulk's mode moves with another coordinate, and the curvature along that joint move."""
        step = np.zeros(len(self.position))
        step[coordinate] = STEP * self.unit[coordinate]
        column = self.objective(self.position - step)[1] - self.objective(self.position + step)[1]
        column, shift = column / (2 * step[coordinate]), np.zeros(len(step))
        enough, direction = UNSOLVED * abs(column[coordinate]), self.solve(column)
        left = column @ direction
        for _ in range(60):
            if not left > enough or not direction @ (image := self.times(direction)) > 0:
                break
            length = left / (direction @ image)
            shift, column, before = shift + length * direction, column - length * image, left
            left = column @ (steepest := self.solve(column))
            direction = steepest + left / before * direction
        return shift, column

    def root(self, head: np.ndarray, *, whole: bool) -> Root:
        """For the coordinates in `head`, with the bulk integrated out. With `whole`, the bulk is its tail."""
        layout = Layout(np.where(self.mask, np.arange(len(head)), -1), head | (self.mask & whole))
        bulk, n = np.flatnonzero(self.mask), len(layout.head)
        what = f"The curvature of {n:,} coefficients beside {len(bulk):,} other parameters"
        require_memory((24 if whole else 4) * n * len(bulk), what, "Use fewer terms or a smaller vocabulary.")
        reduced, shifts = np.zeros((n, n)), np.empty((n, len(bulk)), float if whole else np.float32)
        for place, (shift, column) in enumerate(threads.spread(self._follow, layout.head.tolist())):
            shifts[place], done = shift[bulk], slice(place + 1)
            # With both coordinates' shifts, what they leave unsolved enters only as a product.
            curvatures = column[layout.head[done]] - shifts[done] @ column[bulk].astype(shifts.dtype)
            reduced[place, done] = reduced[done, place] = curvatures
        alone = Arrow(Layout(np.full(len(head), -1), head), reduced, *_no_tail(n))
        root = alone.damped_root(self.unit)
        if not whole:
            return root
        return replace(root, layout=layout, blocks=self.spread[bulk, None, None], coupling=shifts.T[:, None])


def _no_tail(n: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((0, 0, 0)), np.zeros((0, 0, n))


def _polished(
    posterior: Posterior,
    objective: Objective,
    start: np.ndarray,
    information: Values,
    fixed: np.ndarray,
    *,
    whole: bool,
) -> tuple[np.ndarray, Bulk, Root, bool]:
    """The mode, and the curvature within a twentieth of a nat of it."""
    for _ in range(8):
        bulk = Bulk(posterior, objective, start, information)
        start, root = bulk.settle(), bulk.root(~bulk.mask & ~fixed, whole=whole)

        def solve(gradient: np.ndarray, bulk: Bulk = bulk, root: Root = root) -> np.ndarray:
            return root.solve(gradient) - whole * bulk.spread**2 * gradient + bulk.solve(gradient)

        start, gain, converged = climb(objective, start, solve, np.maximum(posterior.unit, bulk.spread), 1e-5, 300)
        if gain < (0.05 if root.exact else 1e-5):
            break
    return start, bulk, root, converged or gain < 1e-3


def find_transport(posterior: Posterior, start: np.ndarray, information: Values) -> Transport:
    """With pooled effects, the bulk is whitened on its own, as if it were independent of the rest."""
    if posterior.having("scale").any():
        bulk = Bulk(posterior, posterior.full, start, information)
        found = geometry.find_transport(posterior, start, bulk.mask)
        linear = found.whitening._replace(spread=np.where(bulk.mask, bulk.spread, found.whitening.spread))
        return replace(found, whitening=linear.stretched(bulk.axes, bulk.stretch))
    mode, bulk, root, _ = _polished(
        posterior, posterior.full, start, information, np.zeros(len(start), bool), whole=True
    )
    linear = whitening(mode, root, posterior.unit).stretched(bulk.axes, bulk.stretch)
    return Transport(linear, root=root)


def find_point(
    posterior: Posterior, start: np.ndarray, information: Values, density: Objective, *, prior: bool, fixed: np.ndarray
) -> point.Point:
    """The bulk gets no standard errors. With pooled effects, those of the rest take it as known."""
    if posterior.having("group", "latent").any():
        for _ in range(5):
            bulk = Bulk(posterior, density, start, information)
            found = point.find_point(posterior, start, prior=prior, fixed=fixed | bulk.mask, density=density)
            start, gain, _ = climb(density, found.position, bulk.solve, posterior.unit + bulk.spread, 1e-5, 300)
            if gain < 0.01:
                break
        return replace(found, converged=found.converged and gain < 0.01, unmeasured=tuple(information))
    mode, _, root, converged = _polished(posterior, density, start, information, fixed, whole=False)
    scores, nowhere = (density(mode)[0], posterior.log_likelihood(mode)), np.zeros(len(mode), bool)
    return point.Point(mode, *scores, root if root.exact else None, nowhere, converged, unmeasured=tuple(information))
