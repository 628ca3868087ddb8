"""A transport that whitens all other parameters jointly, given the current scales.

The ordinary one moves each effect on its own, which fails where effects stand in for each other: with few sessions,
few speakers, or speakers who attend only once. This one factors the whole precision at every step, so it is used
where that is cheap. Rows are kept as a skyline: each from its first element that is not zero, to the diagonal.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayesseq.core.kernel import fingerprint, kernel
from bayesseq.core.priors import Prior
from bayesseq.inference.bending import NO_BENDING, Bending, bend, pull_back, unbend
from bayesseq.inference.curvature import Arrow, Layout, curvature
from bayesseq.inference.native import Density, c_function, evaluate
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport

# Rough costs in nanoseconds. They are counted and not timed, so that a seed always gives the same draws.
ELEMENT, PRODUCT, INDEX_ELEMENT = 12.0, 0.6, 1.2
ALWAYS_AFFORDABLE, TIMES_A_GRADIENT = 25_000.0, 0.5
ON_RETRY = 40  # times as much


class Skyline(NamedTuple):
    """With r a row's scale over that at the centre, the precision is r data r + prior, and the pull r pull + rest."""

    centre: np.ndarray
    scales: np.ndarray  # their coordinates
    scale_root: np.ndarray
    coordinate: np.ndarray  # of each row
    scale_of: np.ndarray  # each row's place among the scales, or -1
    first: np.ndarray
    base: np.ndarray  # element (i, j) is at base[i] + j
    data: np.ndarray
    prior: np.ndarray
    pull: np.ndarray
    rest: np.ndarray


@kernel
def _solve(factor: np.ndarray, s: Skyline, vector: np.ndarray) -> np.ndarray:
    result = np.empty(len(vector))
    for i in range(len(vector)):
        total = vector[i]
        for j in range(s.first[i], i):
            total -= factor[np.uint64(s.base[i] + j)] * result[np.uint64(j)]
        result[i] = total / factor[s.base[i] + i]
    return result


@kernel
def _solve_transposed(factor: np.ndarray, s: Skyline, vector: np.ndarray) -> np.ndarray:
    result = vector.copy()
    for i in range(len(vector) - 1, -1, -1):
        result[i] = own = result[i] / factor[s.base[i] + i]
        for j in range(s.first[i], i):
            result[np.uint64(j)] -= factor[np.uint64(s.base[i] + j)] * own
    return result


@kernel
def _conditional(position: np.ndarray, s: Skyline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At this position's scales: each row's r, the Cholesky factor, and the whitened mean."""
    n, ratios = len(s.first), np.ones(len(s.scales) + 1)
    for k, i in enumerate(s.scales):
        ratios[k] = np.exp(position[i] - s.centre[i])
    ratio, factor, inverse, mean = np.empty(n), np.empty(len(s.data)), np.empty(n), np.empty(n)
    for i in range(n):
        ratio[i], row = ratios[s.scale_of[i]], s.base[i]
        mean[i] = ratio[i] * s.pull[i] + s.rest[i]
        for j in range(s.first[i], i + 1):
            at, other = np.uint64(row + j), s.base[j]
            total = ratio[i] * s.data[at] * ratio[j] + s.prior[at]
            for k in range(max(s.first[i], s.first[j]), j):
                total -= factor[np.uint64(row + k)] * factor[np.uint64(other + k)]
            factor[at] = total * inverse[j] if j < i else np.sqrt(total)
        inverse[i] = 1.0 / factor[row + i]
    return ratio, factor, _solve(factor, s, mean)


@kernel
def _forward(white: np.ndarray, s: Skyline, b: Bending) -> tuple[Any, ...]:
    position = s.centre.copy()
    for k in range(len(s.scales)):
        for m in range(len(s.scales)):
            position[s.scales[k]] += s.scale_root[k, m] * white[s.scales[m]]
    log_jacobian, bends = bend(position, s.centre, b)
    ratio, factor, mean = _conditional(position, s)
    moved = mean.copy()
    for i in range(len(moved)):
        moved[i] += white[s.coordinate[i]]
    rows = _solve_transposed(factor, s, moved)
    for i in range(len(rows)):
        position[s.coordinate[i]] = rows[i]
        log_jacobian -= np.log(factor[s.base[i] + i])
    return position, log_jacobian, bends, ratio, factor, mean, rows


@kernel
def _transported(white: np.ndarray, handle: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    s, b = Skyline(*arrays[:11]), Bending(*arrays[11:])
    position, log_jacobian, bends, ratio, factor, mean, rows = _forward(white, s, b)
    value, gradient = evaluate(handle, position)
    n, d_rows = len(rows), np.empty(len(rows))
    for i in range(n):
        d_rows[i] = gradient[s.coordinate[i]]
    d_white = _solve(factor, s, d_rows)
    d_mean = _solve_transposed(factor, s, d_white)
    d_factor, d_log_ratio = np.empty(len(factor)), np.zeros(n)
    for i in range(n):
        for j in range(s.first[i], i + 1):
            d_factor[np.uint64(s.base[i] + j)] = -rows[i] * d_white[np.uint64(j)] - d_mean[i] * mean[np.uint64(j)]
        d_factor[s.base[i] + i] -= 1.0 / factor[s.base[i] + i]
    # The factorisation, in reverse.
    for i in range(n - 1, -1, -1):
        row = s.base[i]
        d_log_ratio[i] += d_mean[i] * ratio[i] * s.pull[i]
        for j in range(i, s.first[i] - 1, -1):
            at, other = np.uint64(row + j), s.base[j]
            d_total = d_factor[at] / factor[other + j] * (1.0 if j < i else 0.5)
            if j < i:
                d_factor[other + j] -= d_total * factor[at]
            for k in range(max(s.first[i], s.first[j]), j):
                d_factor[np.uint64(row + k)] -= d_total * factor[np.uint64(other + k)]
                d_factor[np.uint64(other + k)] -= d_total * factor[np.uint64(row + k)]
            through = d_total * ratio[i] * s.data[at] * ratio[j]
            d_log_ratio[i] += through
            d_log_ratio[j] += through
    result = np.zeros(len(white))
    for i in range(n):
        result[s.coordinate[i]] = d_white[i]
        if s.scale_of[i] >= 0:
            gradient[s.scales[s.scale_of[i]]] += d_log_ratio[i]
    pull_back(gradient, bends, b)
    for k in range(len(s.scales)):
        for m in range(len(s.scales)):
            result[s.scales[m]] += s.scale_root[k, m] * gradient[s.scales[k]]
    return result, np.full(1, value + log_jacobian)


@kernel
def _white(position: np.ndarray, s: Skyline) -> np.ndarray:
    """But for the scales' own coordinates."""
    white, (_, factor, mean) = np.zeros(len(position)), _conditional(position, s)
    for i in range(len(mean)):
        white[s.coordinate[i]] -= mean[i]
        for j in range(s.first[i], i + 1):
            white[s.coordinate[j]] += factor[s.base[i] + j] * position[s.coordinate[i]]
    return white


@cache
def _function() -> Any:
    whole, real = np.zeros(0, np.int64), np.zeros(0)
    example = Skyline(real, whole, np.zeros((0, 0)), whole, whole, whole, whole, real, real, real, real)
    return c_function(_transported, [whole, *example, *NO_BENDING], fingerprint(__name__))


@dataclass(frozen=True, kw_only=True)
class ConditionalTransport(Transport):
    skyline: Skyline

    def density(self, inner: Density) -> Density:
        return Density(_function(), [inner.handle, *self.skyline, *self.bending], inner.size, inner)

    @property
    def log_det(self) -> float:
        return float(np.log(np.diag(self.skyline.scale_root)).sum())

    def move(self, rows: np.ndarray) -> np.ndarray:
        log_jacobians = np.empty(len(rows))
        for i, row in enumerate(rows):
            row[:], log_jacobians[i], *_ = _forward(row, self.skyline, self.bending)
        return log_jacobians

    def whiten(self, positions: np.ndarray) -> np.ndarray:
        s = self.skyline
        white = np.array([_white(np.array(row), s) for row in positions])
        unbend(shifts := positions - s.centre, self.bending)
        white[:, s.scales] = np.linalg.solve(s.scale_root, shifts[:, s.scales].T).T
        return white


def sharpened(posterior: Posterior, transport: Transport, *, retry: bool = False) -> Transport:
    """The conditional transport round the same mode, if the model suits it and can afford it."""
    root, scales = transport.root, posterior.having("scale")
    plain = type(transport) is Transport and posterior.model.concave and not posterior.having("latent").any()
    if not plain or root is None or root.layout.loose or not len(transport.rescaling.effect):
        return transport
    layout = Layout(posterior.blocks, ~scales)
    sizes, head = layout.filled.sum(axis=1).astype(float), len(layout.head)
    elements = (sizes * (sizes + 1) / 2 + sizes * head).sum() + head * (head + 1) / 2
    products = (sizes**3 / 6 + sizes * head * (sizes + head) / 2).sum() + head**3 / 6
    gradient = INDEX_ELEMENT * sum(array.size for array in posterior.model.likelihood.index)
    if ELEMENT * elements + PRODUCT * products > max(ALWAYS_AFFORDABLE, TIMES_A_GRADIENT * gradient) * ON_RETRY**retry:
        return transport
    covariance = np.array([root.solve(1.0 * (np.arange(posterior.size) == k))[scales] for k in np.flatnonzero(scales)])
    skyline = _skyline(posterior, transport, layout, np.linalg.cholesky(covariance))
    return ConditionalTransport(**vars(transport), skyline=skyline)


def _skyline(posterior: Posterior, transport: Transport, layout: Layout, scale_root: np.ndarray) -> Skyline:
    centre = replace(transport, bending=NO_BENDING).positions(np.zeros(posterior.size))
    scales = np.flatnonzero(posterior.having("scale"))
    coordinate = np.concatenate([layout.slots[layout.filled], layout.head])
    (block, place), n = np.nonzero(layout.filled), len(coordinate)
    first = np.concatenate([np.arange(len(place)) - place, np.zeros(len(layout.head), np.int64)])
    lengths = np.arange(n) - first + 1
    base = np.cumsum(lengths) - lengths - first
    i = np.repeat(np.arange(n), lengths)
    j = np.arange(len(i)) - base[i]

    def elements(arrow: Arrow) -> np.ndarray:
        tail, result = len(place), np.empty(len(i))
        inside, border, head = i < tail, (i >= tail) & (j < tail), j >= tail
        result[inside] = arrow.blocks[block[i[inside]], place[i[inside]], place[j[inside]]]
        result[border] = arrow.border[block[j[border]], place[j[border]], i[border] - tail]
        result[head] = arrow.head[i[head] - tail, j[head] - tail]
        return result

    def times_centre(matrix: np.ndarray) -> np.ndarray:
        x = centre[coordinate]
        return np.bincount(i, matrix * x[j], n) + np.bincount(j, matrix * x[i] * (i != j), n)

    both, prior = (
        elements(curvature(each, centre, layout, posterior.unit)) for each in (posterior.full, posterior.prior)
    )
    data, slope = both - prior, posterior.prior(centre)[1][coordinate]
    # Heavy tails bend a prior the wrong way. What holds such an effect is its slope over its size.
    diagonal, heavy = np.flatnonzero(i == j), np.zeros(posterior.size, bool)
    for p in posterior.model.parameters:
        heavy[posterior.coordinates[p.name]] = p.integrated and isinstance(p.prior, Prior) and "nu" in p.prior.arguments
    far = heavy[coordinate] & (np.abs(centre[coordinate]) > 1e-6)
    prior[diagonal[far]] = -slope[far] / centre[coordinate][far]
    prior[diagonal] = np.abs(prior[diagonal])

    scale_of = np.full(posterior.size, -1)
    scale_of[transport.rescaling.effect] = np.searchsorted(scales, transport.rescaling.scale)
    pull, rest = times_centre(data) - slope, times_centre(prior) + slope
    return Skyline(centre, scales, scale_root, coordinate, scale_of[coordinate], first, base, data, prior, pull, rest)
