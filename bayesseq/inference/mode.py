"""Finding a mode: quasi-Newton steps, preconditioned by the true curvature, which is renewed now and then."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesseq.errors import ModelError
from bayesseq.inference.curvature import Arrow, Layout, Objective, Root, curvature

LONGEST_FIRST_STEP = 4.0  # in units


@dataclass(frozen=True)
class Mode:
    position: np.ndarray
    value: float
    gradient: np.ndarray
    arrow: Arrow  # measured at the position
    root: Root
    converged: bool


def maximise(
    objective: Objective,
    position: np.ndarray,
    layout: Layout,
    unit: np.ndarray,
    *,
    tolerance: float = 1e-10,
    root: Root | None = None,
) -> Mode:
    """Over the layout's coordinates, until Newton's method promises a gain below `tolerance` / 2.

    `root`, from the curvature at a point nearby, saves measuring it at the start.
    """
    if not np.isfinite(value := objective(position)[0]):
        raise ModelError(
            "The model gives the data no probability at its starting values. "
            "Check for priors with too narrow a range, and for covariates of extreme size (use scale())."
        )
    rough, stalls = layout.cheapest(), 0
    steps = 100 if layout.loose else min(8 + layout.n_directions // 2, 40)
    for _ in range(60):
        if root is not None:
            position, gain, _ = climb(objective, position, root.solve, unit, tolerance / 10, steps)
            stalls = stalls + 1 if gain < tolerance + _rounding(value) else 0
        value, gradient = objective(position)
        arrow = curvature(objective, position, rough, unit)
        root = arrow.damped_root(unit)
        decrement = gradient @ root.solve(gradient)
        if decrement < tolerance or stalls > 1:
            break
    if len(rough.head) < len(layout.head):
        root = (arrow := curvature(objective, position, layout, unit)).damped_root(unit)
    assert root is not None
    return Mode(position, value, gradient, arrow, root, bool(decrement < max(tolerance, 1e-5)))


def climb(
    objective: Objective,
    position: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
    unit: np.ndarray,
    tolerance: float,
    steps: int,
    noise: float = 0.0,
) -> tuple[np.ndarray, float, bool]:
    """L-BFGS from the inverse Hessian `solve`. Returns the position, the gain, and whether it met the tolerance.

    SciPy's takes no preconditioner, and stops on the value's rounding long before the gradient's. A step may
    lose as much as `noise`, by which the value and the gradient can disagree.
    """
    value, gradient = objective(position)
    first_value, memory = value, []  # type: (float, list[tuple[np.ndarray, np.ndarray, float]])
    for _ in range(steps):
        direction, weights = gradient.copy(), []
        for move, change, inverse in reversed(memory):
            weights.append(inverse * (move @ direction))
            direction -= weights[-1] * change
        direction = solve(direction)
        for (move, change, inverse), weight in zip(memory, reversed(weights), strict=True):
            direction += (weight - inverse * (change @ direction)) * move
        slope = float(gradient @ direction)
        if not slope > tolerance:
            return position, value - first_value, True
        found = _search(objective, position, value - noise, direction, slope, unit)
        if found is None:
            return position, value - first_value, bool(slope < 1e-4)
        move, change = found[0] - position, gradient - found[2]
        if move @ change > 0:
            memory = [*memory[-19:], (move, change, 1 / (move @ change))]
        position, value, gradient = found
    return position, value - first_value, False


def _rounding(value: float) -> float:
    """A sum of a million terms is rounded by more than the last steps gain. Within that, only the slope can tell."""
    return 1e-11 * (abs(value) + 100)


def _search(
    objective: Objective, position: np.ndarray, value: float, direction: np.ndarray, slope: float, unit: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    length = min(1.0, LONGEST_FIRST_STEP / np.abs(direction / unit).max())
    rounding, best, shrunk = _rounding(value), None, False
    for _ in range(25):
        trial = position + length * direction
        new_value, gradient = objective(trial)
        floor = value + 1e-4 * length * slope if best is None else best[1]
        new_slope = gradient @ direction if np.isfinite(new_value) else np.nan
        if np.isfinite(new_slope) and new_value >= floor - (rounding if new_slope > -slope / 2 else -rounding):
            best = trial, new_value, gradient
            if shrunk or new_slope < 0.35 * slope:
                break
            length *= 2.5
        elif best is None:
            length, shrunk = length / 3, True
        else:
            break
    return best
