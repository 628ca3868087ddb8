"""A change of variables under which the posterior is close to a standard normal. It stands outside the PyMC graph.

First a linear map whitens, and the log scales are bent. Then each standardised effect is shifted and stretched to its
mean and sd given its scale, which removes the funnel whether the data say much about the effect or little.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayesseq import threads
from bayesseq.core.kernel import fingerprint, inlined, kernel
from bayesseq.core.vectormath import add_times, copy_into, dot, exp, log
from bayesseq.inference.bending import NO_BENDING, Bending, bend, pull_back, unbend
from bayesseq.inference.curvature import Root
from bayesseq.inference.native import Density, c_function, evaluate


class Whitening(NamedTuple):
    centre: np.ndarray
    spread: np.ndarray  # for the coordinates outside the head and the tail
    head: np.ndarray
    tail: np.ndarray
    head_root: np.ndarray
    bands: np.ndarray  # the diagonals of the tail's root. Any linear map is valid, so single precision is enough
    coupling: np.ndarray  # head by tail
    axes: np.ndarray = np.zeros((0, 0), np.float32)  # orthonormal rows, along which the white point is first lengthened
    stretch: np.ndarray = np.zeros(0)  # by this share

    def stretched(self, axes: np.ndarray, stretch: np.ndarray) -> "Whitening":
        return self._replace(axes=np.ascontiguousarray(axes, dtype=np.float32), stretch=stretch)


class Rescaling(NamedTuple):
    """For each effect. With r its scale over that at the centre, and q = information r^2, its sd is 1/sqrt(1 + q)."""

    effect: np.ndarray
    scale: np.ndarray  # the coordinate of its log sd
    mean: np.ndarray  # the coordinate that it deviates from
    information: np.ndarray
    pull: np.ndarray  # its mean is r (pull - drag * (the change in `mean`)) / (1 + q)
    drag: np.ndarray


NO_RESCALING = Rescaling(*[np.zeros(0, np.uint32)] * 3, *[np.zeros(0)] * 3)


def whitening(centre: np.ndarray, root: Root | None, spread: np.ndarray) -> Whitening:
    """Coordinates that the root does not cover are only multiplied by `spread`."""
    if root is None:
        nothing, empty = np.zeros(0, np.uint32), np.zeros((0, 0), np.float32)
        return Whitening(centre, spread.astype(float), nothing, nothing, np.zeros((0, 0)), empty, empty)
    layout, width = root.layout, root.blocks.shape[-1]
    bands = np.zeros((width, *layout.slots.shape))
    for offset in range(width):
        bands[offset, :, : width - offset] = np.diagonal(root.blocks, offset, 1, 2)
    return Whitening(
        centre,
        np.where(root.diagonal > 0, 0.0, spread),
        layout.head.astype(np.uint32),
        layout.slots[layout.filled].astype(np.uint32),
        np.ascontiguousarray(root.head),
        np.ascontiguousarray(bands[:, layout.filled], dtype=np.float32),
        np.ascontiguousarray(root.coupling[layout.filled].T, dtype=np.float32),
    )


@inlined
def _add_product(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += a[i] * b[i]


@kernel
def _gather(vector: np.ndarray, places: np.ndarray) -> np.ndarray:
    result = np.empty(len(places))
    for i in range(len(places)):
        result[i] = vector[places[i]]
    return result


@kernel
def _lengthen(vector: np.ndarray, w: Whitening) -> np.ndarray:
    result = vector.copy() if len(w.stretch) else vector
    for i in range(len(w.stretch)):
        add_times(result, w.stretch[i] * dot(vector, w.axes[i]), w.axes[i])
    return result


@kernel
def _colour(white: np.ndarray, w: Whitening) -> np.ndarray:
    result, white = w.centre.copy(), _lengthen(white, w)
    _add_product(result, w.spread, white)
    head, tail, moved = _gather(white, w.head), _gather(white, w.tail), np.zeros(len(w.tail))
    for offset in range(len(w.bands)):
        _add_product(moved[: len(tail) - offset], w.bands[offset], tail[offset:])
    for i in range(len(head)):
        shift = dot(w.head_root[i], head)
        result[w.head[i]] += shift
        add_times(moved, -shift, w.coupling[i])
    for i in range(len(tail)):
        result[w.tail[i]] += moved[i]
    return result


@kernel
def _colour_gradient(gradient: np.ndarray, w: Whitening) -> np.ndarray:
    result = np.zeros(len(gradient))
    _add_product(result, w.spread, gradient)
    tail, d_head, d_tail = _gather(gradient, w.tail), np.zeros(len(w.head)), np.zeros(len(w.tail))
    for offset in range(len(w.bands)):
        _add_product(d_tail[offset:], w.bands[offset], tail)
    for i in range(len(w.head)):
        add_times(d_head, gradient[w.head[i]] - dot(tail, w.coupling[i]), w.head_root[i])
    for i in range(len(w.head)):
        result[w.head[i]] = d_head[i]
    for i in range(len(tail)):
        result[w.tail[i]] = d_tail[i]
    return _lengthen(result, w)


@kernel
def _rescale(z: np.ndarray, centre: np.ndarray, r: Rescaling) -> tuple[np.ndarray, float, np.ndarray]:
    """The position, the log Jacobian, and each effect's derivatives."""
    n = len(r.effect)
    slopes, log_ratio, change = np.empty((4, n)), np.empty(n), np.empty(n)
    for e in range(n):
        log_ratio[e], change[e] = z[r.scale[e]] - centre[r.scale[e]], z[r.mean[e]] - centre[r.mean[e]]
    effect, log_jacobian = _gather(z, r.effect), 0.0
    for e in range(n):
        ratio = exp(log_ratio[e])
        variance = 1.0 / (1.0 + r.information[e] * ratio * ratio)
        sd, mean = np.sqrt(variance), ratio * (r.pull[e] - r.drag[e] * change[e]) * variance
        slopes[0, e] = sd
        slopes[1, e] = mean * (2.0 * variance - 1.0) - effect[e] * sd * (1.0 - variance)
        slopes[2, e] = -ratio * r.drag[e] * variance
        slopes[3, e] = variance - 1.0
        effect[e] = mean + sd * effect[e]
        log_jacobian += 0.5 * log(variance)
    position = z.copy()
    for e in range(n):
        position[r.effect[e]] = effect[e]
    return position, log_jacobian, slopes


@kernel
def _forward(
    white: np.ndarray, w: Whitening, r: Rescaling, b: Bending
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    z = _colour(white, w)
    of_bending, bends = bend(z, w.centre, b)
    position, of_rescaling, slopes = _rescale(z, w.centre, r)
    return position, of_bending + of_rescaling, slopes, bends


@kernel
def _transported(white: np.ndarray, handle: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    w, r, b = Whitening(*arrays[:9]), Rescaling(*arrays[9:15]), Bending(*arrays[15:])
    position, log_jacobian, slopes, bends = _forward(white, w, r, b)
    value, gradient = evaluate(handle, position)
    for e in range(len(r.effect)):
        seed = gradient[r.effect[e]]
        gradient[r.effect[e]] = seed * slopes[0, e]
        gradient[r.scale[e]] += seed * slopes[1, e] + slopes[3, e]
        gradient[r.mean[e]] += seed * slopes[2, e]
    pull_back(gradient, bends, b)
    return _colour_gradient(gradient, w), np.full(1, value + log_jacobian)


@kernel
def _move(rows: np.ndarray, w: Whitening, r: Rescaling, b: Bending) -> np.ndarray:
    log_jacobians = np.empty(len(rows))
    for i, row in enumerate(rows):
        position, log_jacobians[i], _, _ = _forward(row, w, r, b)
        copy_into(row, position)
    return log_jacobians


@cache
def _function() -> Any:
    example = whitening(np.zeros(1), None, np.ones(1))
    return c_function(
        _transported, [np.zeros(2, np.int64), *example, *NO_RESCALING, *NO_BENDING], fingerprint(__name__)
    )


@dataclass(frozen=True)
class Transport:
    whitening: Whitening
    rescaling: Rescaling = NO_RESCALING
    root: Root | None = None  # what the whitening was made from, if it is the true curvature
    bending: Bending = NO_BENDING

    def density(self, inner: Density) -> Density:
        """The density of the white coordinates, but for the constant `log_det`."""
        return Density(_function(), [inner.handle, *self.whitening, *self.rescaling, *self.bending], inner.size, inner)

    @property
    def log_det(self) -> float:
        spread = np.append(self.whitening.spread, 1 + self.whitening.stretch)
        return float(np.log(spread[spread > 0]).sum()) + (self.root.log_det if self.root else 0.0)

    def move(self, rows: np.ndarray) -> np.ndarray:
        """Turn white points into positions, in place. Returns what `density` adds to the log density at each."""
        return _move(rows, self.whitening, self.rescaling, self.bending)

    def moved(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `move`, for any leading shape, with the positions as a new array."""
        rows = np.array(white, dtype=float, order="C").reshape(-1, white.shape[-1])
        log_jacobians = np.concatenate(list(threads.spread(self.move, np.array_split(rows, 1 + len(rows) // 50))))
        return rows.reshape(white.shape), log_jacobians.reshape(white.shape[:-1])

    def positions(self, white: np.ndarray) -> np.ndarray:
        return self.moved(white)[0]

    def whiten(self, positions: np.ndarray) -> np.ndarray:
        """The inverse of `positions`, for a matrix with a position in each row."""
        w, r = self.whitening, self.rescaling
        z = positions - w.centre
        ratio = np.exp(z[:, r.scale])
        precision = 1 + r.information * ratio**2
        mean = ratio * (r.pull - r.drag * z[:, r.mean]) / precision
        z[:, r.effect] = (positions[:, r.effect] - mean) * np.sqrt(precision) - w.centre[r.effect]
        unbend(z, self.bending)
        white = z / np.where(w.spread > 0, w.spread, 1.0)
        if self.root is not None:
            from scipy.linalg import solve_banded, solve_triangular

            white[:, w.head] = solve_triangular(w.head_root, z[:, w.head].T).T
            if len(w.tail):
                upper = np.array([np.roll(band, offset) for offset, band in enumerate(w.bands)][::-1], dtype=float)
                white[:, w.tail] = solve_banded(
                    (0, len(upper) - 1), upper, (z[:, w.tail] + z[:, w.head] @ w.coupling).T
                ).T
        if len(w.stretch):
            white -= (white @ w.axes.T * w.stretch / (1 + w.stretch)) @ w.axes
        return white
