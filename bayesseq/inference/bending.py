"""A monotone map of each log scale, which makes its posterior more nearly normal.

Where a spread may be zero, its log has a long left tail and a wall on the right. The map takes ever longer strides to
the left, and shorter ones to the right.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel

LEAST_SLOPE = 0.3  # on the right, where a heavy-tailed prior may put no wall
REACH = 2.5  # in sds: how far to the left the tail is measured
MOST_SKEW = 1.5  # per sd


class Bending(NamedTuple):
    coordinate: np.ndarray
    skew: np.ndarray  # minus the map's second derivative at the mode, where its slope is 1
    lag: np.ndarray  # how far the Jacobian moves that mode

    @classmethod
    def matching(cls, coordinate: np.ndarray, precision: np.ndarray, drops: np.ndarray) -> "Bending":
        """For log densities that have fallen by `drops` at `REACH` conditional sds below their mode."""
        depth = np.sqrt(2 * np.clip(drops, 0.1, REACH**2 / 2))
        skew = np.minimum(1.5 * (REACH - depth) / depth**2, MOST_SKEW) * np.sqrt(np.diag(precision))
        return cls(coordinate, skew, skew / np.diag(precision))


NO_BENDING = Bending(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


@kernel
def _curve(t: float, skew: float) -> tuple[float, float, float]:
    """The map, its slope, and the derivative of that slope's log."""
    w = skew * t / (1 - LEAST_SLOPE)
    angle = np.arcsinh(w)
    slope = LEAST_SLOPE + (1 - LEAST_SLOPE) * np.exp(-angle)
    chord = LEAST_SLOPE + (1 - LEAST_SLOPE) * (np.exp(-angle) + (angle / w if w else 1.0)) / 2
    return t * chord, slope, -skew * np.exp(-angle) / np.cosh(angle) / slope


@kernel
def bend(z: np.ndarray, centre: np.ndarray, b: Bending) -> tuple[float, np.ndarray]:
    """In place. Returns the log of the Jacobian, and the slopes for `pull_back`."""
    slopes, log_jacobian = np.empty((2, len(b.skew))), 0.0
    for k, i in enumerate(b.coordinate):
        shift, slopes[0, k], slopes[1, k] = _curve(z[i] - centre[i] - b.lag[k], b.skew[k])
        z[i], log_jacobian = centre[i] + shift, log_jacobian + np.log(slopes[0, k])
    return log_jacobian, slopes


@kernel
def pull_back(gradient: np.ndarray, slopes: np.ndarray, b: Bending) -> None:
    for k, i in enumerate(b.coordinate):
        gradient[i] = gradient[i] * slopes[0, k] + slopes[1, k]


@kernel
def unbend(shifts: np.ndarray, b: Bending) -> None:
    """In place, for rows of positions less the centre. The map is concave, so Newton's method cannot fail."""
    for row in shifts:
        for k, i in enumerate(b.coordinate):
            t = 0.0
            for _ in range(100):
                shift, slope, _ = _curve(t, b.skew[k])
                t += (row[i] - shift) / slope
                if not abs(row[i] - shift) > 1e-10 * (1 + abs(shift)):
                    break
            row[i] = t + b.lag[k]
