"""`mle` and `map`. Both integrate pooled effects and latent paths out by Laplace's method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from bayesseq.core.parameters import Values
from bayesseq.inference.curvature import Arrow, Layout, Objective, Root, curvature
from bayesseq.inference.marginal import Marginal, root_with_scales
from bayesseq.inference.mode import maximise
from bayesseq.inference.posterior import Posterior

FLAT = 1e-3  # a log scale with less curvature than this lies on its boundary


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
        return replace(point, log_likelihood=likelihood.mode(point.position)[0])
    mode = maximise(density, start, Layout(posterior.blocks, ~fixed), unit)
    log_likelihood = mode.value if plain else float(posterior.evaluate(mode.position)[1])
    arrow, on_boundary = _held_at_bounds(posterior, mode.arrow)
    root = arrow.damped_root(unit)
    return Point(mode.position, mode.value, log_likelihood, root if root.exact else None, on_boundary, mode.converged)


def _held_at_bounds(posterior: Posterior, arrow: Arrow) -> tuple[Arrow, np.ndarray]:
    """The curvature with no freedom left where a bounded parameter has run to its bound, and which coordinates have."""
    head, bounded = arrow.layout.head, np.zeros(posterior.size, bool)
    for p in posterior.model.parameters:
        bounded[posterior.coordinates[p.name]] = p.support != "real" and p.role == "population"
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
    # Integrating the population out as well comes close, in far fewer steps, and gives a preconditioner.
    rough = Marginal(density, ~scales & ~fixed, blocks, unit).maximise(start, scales, tolerance=1e-2)[1]
    marginal = Marginal(density, integrated, blocks, unit)
    value, mode, converged = marginal.maximise(rough.position, scales, tolerance=1e-8, others=rough.root)

    directions = np.zeros((scales.sum(), posterior.size))
    for direction, coordinate in zip(directions, np.flatnonzero(scales), strict=True):
        direction[coordinate] = 1.0
        direction += rough.root.solve(density(mode.position + 1e-5 * direction)[1] - mode.gradient) / 1e-5
    precision = marginal.scale_precision(directions) if scales.any() else np.zeros((0, 0))
    on_boundary, inside = scales.copy(), np.diag(precision) > FLAT
    on_boundary[scales] = ~inside
    arrow = curvature(density, mode.position, Layout(blocks, ~fixed & ~on_boundary), unit)
    arrow, at_bounds = _held_at_bounds(posterior, arrow)
    try:
        root = root_with_scales(arrow, scales & ~on_boundary, precision[np.ix_(inside, inside)])
    except np.linalg.LinAlgError:
        root = None
    return Point(mode.position, value, value, root, on_boundary | at_bounds, converged)


def standard_errors(posterior: Posterior, point: Point, report: Callable[[Values], Values]) -> Values:
    """By the delta method, for each array that `report` makes of the parameters; and `covariance`, that of `beta`."""
    columns = [] if point.root is None else list(point.root.columns())
    steps = np.array([1e-6 / max(np.abs(column / posterior.unit).max(), 1.0) for column in columns])
    positions = np.array([point.position, *(point.position + h * c for h, c in zip(steps, columns, strict=True))])
    errors = {}
    for name, value in report(posterior.constrain(positions)).items():
        slopes = (value[1:] - value[0]).reshape(len(steps), value[0].size) / steps[:, None]
        known = np.nan if point.root is None or name in point.unmeasured else 1
        errors[name] = np.linalg.norm(slopes, axis=0).reshape(value.shape[1:]) * known
        if name == "beta":
            errors["covariance"] = slopes.T @ slopes * known
    return errors
