"""`mle` and `map`. Both integrate pooled effects and latent paths out by Laplace's method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np

from bayesseq.core.parameters import Values
from bayesseq.inference.curvature import LOOSE, Arrow, Layout, Objective, Root, curvature
from bayesseq.inference.marginal import Marginal, Scales, root_with_scales
from bayesseq.inference.mode import maximise
from bayesseq.inference.posterior import Posterior

FLAT = 1e-3  # a log scale with less curvature than this lies on its boundary
ELEMENTS_AT_ONCE = 5_000_000


@dataclass(frozen=True)
class Point:
    position: np.ndarray
    objective: float
    log_likelihood: float  # without any prior, and with effects integrated out
    root: Root | None  # of the covariance; None if the curvature is indefinite
    on_boundary: np.ndarray  # for each coordinate
    converged: bool
    notes: dict[str, str] = field(default_factory=dict)  # by label, for elements without a coordinate of their own
    unmeasured: tuple[str, ...] = ()  # parameters that the root leaves out, which get no standard errors
    error: float = 0.0  # of the log-likelihood, where probes estimate it


def find_point(
    posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray, density: Objective | None = None
) -> Point:
    """The mode over the coordinates that are not `fixed`, without the Jacobian. `density` may add a faint penalty."""
    plain = density is None and not prior
    density, unit = density or posterior.density(prior=prior, jacobian=False), posterior.unit
    integrated = posterior.having("group", "latent")
    if integrated.any():
        point = _marginal_point(posterior, density, start, integrated, fixed)
        if plain:
            return point
        likelihood = Marginal(posterior.density(prior=False, jacobian=False), integrated, posterior.blocks, unit)
        return replace(point, log_likelihood=likelihood.integral(point.position).value)
    mode = maximise(density, start, Layout(posterior.blocks, ~fixed), unit)
    log_likelihood = mode.value if plain else posterior.log_likelihood(mode.position)
    arrow, on_boundary = _held_at_bounds(posterior, mode.arrow)
    root = arrow.damped_root(unit)
    measured = root if root.exact else None
    return Point(
        mode.position, mode.value, log_likelihood, measured, on_boundary, mode.converged, {}, _loose(posterior)
    )


def _loose(posterior: Posterior) -> tuple[str, ...]:
    return tuple(name for name, places in posterior.coordinates.items() if (posterior.blocks[places] == LOOSE).any())


def _held_at_bounds(posterior: Posterior, arrow: Arrow) -> tuple[Arrow, np.ndarray]:
    """The curvature with no freedom left where a bounded parameter has run to its bound, and which coordinates have."""
    head, bounded = arrow.layout.head, posterior.transformed & posterior.having("population")
    places = np.flatnonzero(bounded[head])
    sizes, axes = np.linalg.eigh(arrow.head[np.ix_(places, places)])
    flat = np.zeros((len(head), (np.abs(sizes) < FLAT).sum()))
    flat[places] = axes[:, np.abs(sizes) < FLAT]
    on_boundary = np.zeros(posterior.size, bool)
    on_boundary[head] = (flat**2).sum(axis=1) > 0.9
    return replace(arrow, head=arrow.head + 1e8 * flat @ flat.T), on_boundary


def _marginal_point(
    posterior: Posterior, density: Objective, start: np.ndarray, integrated: np.ndarray, fixed: np.ndarray
) -> Point:
    scales, blocks, unit = posterior.having("scale") & ~fixed, posterior.blocks, posterior.unit
    searched = Scales.of(posterior, scales, may_vanish=True)
    # Integrating the population out as well comes close, in far fewer steps, and gives a preconditioner.
    everything = Marginal(density, ~scales & ~fixed, blocks, unit)
    rough = everything.maximise(start, searched, 1e-2)[0]
    marginal = Marginal(density, integrated, blocks, unit)
    found, converged = marginal.maximise(rough.mode.position, searched, 1e-8, rough.covariance)
    value, mode = found.value, found.mode

    directions, others = np.zeros((scales.sum(), posterior.size)), everything.covariance_at(mode.position)
    for direction, coordinate in zip(directions, np.flatnonzero(scales), strict=True):
        direction[coordinate] = 1.0
        direction += others.solve(density(mode.position + 1e-5 * direction)[1] - mode.gradient) / 1e-5
    precision = marginal.scale_precision(directions) if scales.any() else np.zeros((0, 0))
    on_boundary, inside = scales.copy(), np.diag(precision) > FLAT
    on_boundary[scales] = ~inside
    arrow = curvature(density, mode.position, Layout(blocks, ~fixed & ~on_boundary), unit)
    arrow, at_bounds = _held_at_bounds(posterior, arrow)
    try:
        root = root_with_scales(arrow, scales & ~on_boundary, precision[np.ix_(inside, inside)])
    except np.linalg.LinAlgError:
        root = None
    return Point(
        mode.position, value, value, root, on_boundary | at_bounds, converged, {}, _loose(posterior), found.error
    )


def standard_errors(posterior: Posterior, point: Point, report: Callable[[Values], Values]) -> Values:
    """By the delta method, for each array that `report` makes of the parameters; and `covariance`, that of `beta`."""
    at = {name: value[0] for name, value in report(posterior.constrain(point.position[None])).items()}
    squares = {name: np.zeros(value.size) for name, value in at.items()}
    covariance = np.zeros((at["beta"].size,) * 2 if "beta" in at else (0, 0))
    for columns in batched(point.root.columns() if point.root else (), 1 + ELEMENTS_AT_ONCE // posterior.size):
        steps = 1e-6 / np.maximum(np.abs(columns / posterior.unit).max(axis=1, keepdims=True), 1.0)
        for name, value in report(posterior.constrain(point.position + steps * columns)).items():
            slopes = (value - at[name]).reshape(len(steps), -1) / steps
            squares[name] += (slopes**2).sum(axis=0)
            covariance += slopes.T @ slopes if name == "beta" else 0.0
    known = {name: np.nan if point.root is None or name in point.unmeasured else 1 for name in at}
    errors = {name: np.sqrt(squares[name]).reshape(value.shape) * known[name] for name, value in at.items()}
    return errors | ({"covariance": covariance * known["beta"]} if "beta" in at else {})
