"""From a posterior's mode and curvature to the transport that whitens it."""

import numpy as np

from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.inference.bending import NO_BENDING, REACH, Bending
from bayesseq.inference.curvature import Layout, curvature
from bayesseq.inference.marginal import Marginal, Scales, root_with_scales
from bayesseq.inference.mode import Mode, maximise
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import NO_RESCALING, Rescaling, Transport, whitening

LEAST_SCALE_PRECISION = 0.25  # of a log scale


def find_transport(posterior: Posterior, start: np.ndarray, held: np.ndarray | None = None) -> Transport:
    """Where the curvature is indefinite, the result has no root, and leaves the work to ordinary adaptation.

    Coordinates that are `held` stay at their start, and outside the root.
    """
    free = np.ones(posterior.size, bool) if held is None else ~held
    scales, unit = posterior.having("scale"), posterior.unit
    try:
        if scales.any() and not scales.all():
            return _around_marginal_mode(posterior, start, scales, free)
        mode = maximise(posterior.full, start, Layout(posterior.blocks, free), unit, tolerance=1e-4)
        if mode.root.exact:
            return Transport(whitening(mode.position, mode.root, unit), root=mode.root)
        return Transport(whitening(mode.position, None, mode.root.diagonal))
    except np.linalg.LinAlgError:
        return Transport(whitening(start, None, 0.1 * unit))


def _around_marginal_mode(posterior: Posterior, start: np.ndarray, scales: np.ndarray, free: np.ndarray) -> Transport:
    """The joint mode of a pooled model is degenerate, so the scales come from their Laplace marginal."""
    marginal = Marginal(posterior.full, free & ~scales, posterior.blocks, posterior.unit)
    mode = marginal.maximise(start, Scales.of(posterior, scales, may_vanish=False), 1e-3)[0].mode
    directions = np.zeros((scales.sum(), posterior.size))
    directions[np.arange(len(directions)), np.flatnonzero(scales)] = 1.0
    sizes, axes = np.linalg.eigh(marginal.scale_precision(directions))
    precision = axes * np.maximum(sizes, LEAST_SCALE_PRECISION) @ axes.T

    rescaling, centre = _rescaling(posterior, mode), mode.position.copy()
    centre[rescaling.effect] = 0.0
    rescaled = Transport(whitening(centre, None, np.ones(posterior.size)), rescaling).density(posterior.full)
    arrow = curvature(rescaled, np.zeros(posterior.size), Layout(posterior.blocks, free), posterior.unit)
    root = root_with_scales(arrow, scales, precision)
    bending = NO_BENDING
    if not marginal.layout.loose:  # probes are too rough to measure a tail
        lower = mode.position - REACH * directions / np.sqrt(np.diag(precision))[:, None]
        bending = Bending.matching(np.flatnonzero(scales), precision, np.array([*map(marginal.drop, lower)]))
    return Transport(whitening(centre, root, posterior.unit), rescaling, root, bending)


def _information(parameter: Parameter, values: Values, effect: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The data's precision over the prior's. A Student-t prior holds an outlier far more loosely than a normal one."""
    assert isinstance(parameter.prior, Prior)
    if "nu" not in parameter.prior.arguments:
        return np.maximum(diagonal - 1, 0.0)
    nu = values[parameter.prior.arguments["nu"]]
    hold = (nu + 1) / (nu + effect**2)
    return np.maximum(diagonal - hold * (nu - effect**2) / (nu + effect**2), 0.0) / hold


def _rescaling(posterior: Posterior, mode: Mode) -> Rescaling:
    values, diagonal, pieces = posterior.constrain(mode.position), mode.arrow.diagonal, []
    for p in posterior.model.parameters:
        if p.scale is None:
            continue
        effect = posterior.coordinates[p.name]
        scale = np.broadcast_to(posterior.coordinates[p.scale].reshape(values[p.scale].shape), p.shape).ravel()
        information = _information(p, values, mode.position[effect], diagonal[effect])
        mean, drag = scale, np.zeros(p.size)
        if p.mean is not None:
            mean = posterior.coordinates[p.mean[0]][p.mean[1].ravel()]
            drag = information / np.broadcast_to(values[p.scale], p.shape).ravel()
        pieces.append((effect, scale, mean, information, mode.position[effect] * (1 + information), drag))
    columns = zip(NO_RESCALING, *pieces, strict=True)
    return Rescaling(*(np.concatenate(column).astype(column[0].dtype) for column in columns))
