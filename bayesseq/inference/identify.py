"""What the data cannot tell: terms that cancel or are collinear, and estimates that run to infinity.

Both are read from the likelihood of the population coefficients and unpooled baselines, straight from the kernels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayesseq.core.contract import Contract
from bayesseq.core.design import Coefficient
from bayesseq.core.parameters import Parameter, Values
from bayesseq.errors import ModelError, listing
from bayesseq.inference.blocks import session_blocks
from bayesseq.inference.curvature import Arrow, Layout, Objective, curvature
from bayesseq.inference.mode import maximise

COLLINEAR = 1e-8  # the share of a term's information that the others leave
FAINT_RIDGE = 1e-6


@dataclass(frozen=True)
class Separation:
    """By parameter name. The estimates are finite stand-ins, far out where a coefficient is separated."""

    estimates: Values
    direction: Values  # +1 or -1 where the likelihood rises for ever, and else 0
    pinned: Values  # the fewest elements that `mle` must hold still to be left with a proper maximum


def faintly_held(objective: Objective, centre: np.ndarray, unit: np.ndarray | float) -> Objective:
    """With a ridge that keeps a separated coordinate finite, and leaves any other where it was."""
    ridge = FAINT_RIDGE / unit**2

    def penalised(position: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), shift = objective(position), position - centre
        return value - (ridge * shift) @ shift / 2, gradient - ridge * shift

    return penalised


class LinearLikelihood:
    """The log-likelihood in the unbounded population parameters, with others at their starts and no effects."""

    def __init__(self, model: Contract, free: Sequence[Parameter] | None = None, values: Values | None = None) -> None:
        """`free` and `values` choose other parameters, and other values to hold the rest at."""
        self.model = model
        every = model.default_parameters
        self.parameters = free or [p for p in every if p.role == "population" and p.support == "real"]
        self.fixed = {p.name: np.broadcast_to(0.0 if p.start is None else p.start, p.shape) for p in every} | (
            values or {}
        )
        self.bounds = np.cumsum([0, *(p.size for p in self.parameters)])
        self.start = self.flat(self.fixed)
        self.unit = self.flat({p.name: np.broadcast_to(p.unit, p.shape) for p in self.parameters})
        self.active = self.flat({p.name: ~np.isin(np.arange(p.size), p.fixed_by_mle) for p in self.parameters}) > 0
        self.layout = Layout(session_blocks(model, self.parameters), self.active)
        likelihood = model.likelihood
        self.score, self.index = likelihood.total or (likelihood.score, likelihood.index)
        self.weights = np.ones(1 if likelihood.total else len(model.units))

    def flat(self, values: Values) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(np.ravel(values[p.name]) for p in self.parameters)])

    def by_name(self, vector: np.ndarray) -> Values:
        pieces = zip(self.parameters, self.bounds, self.bounds[1:], strict=False)
        return {p.name: vector[first:last].reshape(p.shape) for p, first, last in pieces}

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        model, gradient = self.model, np.zeros(len(position))
        arguments, totals = model.arguments_at(self.fixed | self.by_name(position)), self.by_name(gradient)
        pointwise, gradients = self.score.gradients(arguments, self.index, self.weights)
        for argument, each in zip(model.arguments, gradients, strict=True):
            argument.add_gradient(each, totals)
        return float(pointwise.sum()), gradient

    @cached_property
    def information(self) -> Arrow:
        return curvature(self, self.start, self.layout, self.unit)

    def left_out(self, coefficients: Sequence[Coefficient], advice: Callable[[list[str]], str]) -> list[str]:
        """The labels of the implied coefficients that are not identified. Any other such coefficient is refused."""
        if not coefficients:
            return []
        arrow, coordinates = self.information, self.by_name(np.arange(len(self.start)))["beta"]
        checked = [each for each, active in zip(coefficients, self.active[coordinates], strict=True) if active]
        ours = np.isin(self.layout.head, coordinates)
        scale = np.outer(*[self.unit[self.layout.head[ours]]] * 2)
        reduced = arrow.reduced(np.linalg.pinv(arrow.blocks, 1e-11, hermitian=True) @ arrow.border)
        border = reduced[np.ix_(~ours, ours)]
        absorbed = border.T @ np.linalg.pinv(reduced[np.ix_(~ours, ~ours)], 1e-11, hermitian=True) @ border
        alone, given = arrow.head[np.ix_(ours, ours)] * scale, (reduced[np.ix_(ours, ours)] - absorbed) * scale
        dropped = unidentified(checked, alone, given, 1e-10 * len(self.model.units), advice)
        emptied = {c.contrast for c in coefficients} - {c.contrast for c in checked if c.label not in dropped} - {None}
        return [c.label for c in coefficients if c.label in dropped or c.contrast in emptied]

    def separation(self) -> Separation:
        """Under a faint ridge, a separated coefficient moves by about one unit each time the ridge falls by e."""
        ridge, first = FAINT_RIDGE / self.unit**2, self.information.damped_root(self.unit)
        penalised = faintly_held(self, self.start, self.unit)
        mode = maximise(penalised, self.start, self.layout, self.unit, tolerance=1e-8, root=first)
        drift = mode.root.solve(ridge * (mode.position - self.start)) / self.unit
        variance = mode.root.variances
        separated = (np.abs(drift) > 0.02) & (variance > 3 * first.variances)
        pinned = (mode.root.diagonal > 10 * self.unit) & (separated | (variance * ridge > 0.5))
        return Separation(*map(self.by_name, (mode.position, np.sign(drift) * separated, pinned)))


def unidentified(
    coefficients: Sequence[Coefficient],
    alone: np.ndarray,
    given: np.ndarray,
    noise: float,
    advice: Callable[[list[str]], str],
) -> list[str]:
    """The implied coefficients to leave out. Raises if others cancel or are collinear.

    `alone` is the coefficients' information, and `given` what is left of it beside the baselines. A diagonal below
    `noise` counts as zero. `advice` may add a family's remedy for these labels.
    """
    size = np.diag(alone)
    lost = (size < noise) | (np.diag(given) < COLLINEAR * size)
    refused = [j for j in np.flatnonzero(lost).tolist() if not coefficients[j].implied]
    if refused:
        cancels = size[refused[0]] < noise
        labels = [coefficients[j].label for j in refused if (size[j] < noise) == cancels]
        cause = "is constant or cancels from the likelihood" if cancels else "is absorbed by the baselines"
        remedy = advice(labels) or "Remove it, or multiply it by a term that varies."
        raise ModelError(f"{listing(labels)}: not identified, because it {cause}. {remedy}")
    scaling = np.outer(*[np.where(lost, 1.0, size) ** -0.5] * 2)
    alone, given = alone * scaling, given * scaling
    kept: list[int] = []
    factor = np.zeros(given.shape)
    for j in np.flatnonzero(~lost).tolist():
        n = len(kept)
        row = solve_triangular(factor[:n, :n], given[kept, j], lower=True, check_finite=False) if n else np.zeros(0)
        if (rest := given[j, j] - row @ row) > COLLINEAR:
            factor[n, :n], factor[n, n] = row, np.sqrt(rest)
            kept.append(int(j))
            continue
        weights = solve_triangular(factor[:n, :n].T, row)
        involved = [*(k for k, weight in zip(kept, weights, strict=True) if abs(weight) > 1e-3), j]
        through_baselines = np.linalg.eigvalsh(alone[np.ix_(involved, involved)])[0] > COLLINEAR
        if not (through_baselines and all(coefficients[k].implied for k in involved)):
            labels = [coefficients[k].label for k in involved]
            remedy = advice(labels) or "Remove one of them, or use scale() on a covariate that is far from zero."
            beside = " with the baselines" if through_baselines else ""
            raise ModelError(f"{listing(labels, 12)}: not identified, because they are collinear{beside}. {remedy}")
        lost[j] = True
    return [coefficients[j].label for j in np.flatnonzero(lost).tolist()]
