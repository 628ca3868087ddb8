"""A model's posterior as a function of one unconstrained vector, the *position*."""

import math
from functools import cached_property

import numpy as np

from bayesseq.core import graph
from bayesseq.core.contract import Contract
from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import DISTRIBUTIONS
from bayesseq.errors import ModelError
from bayesseq.inference import compiled
from bayesseq.inference.blocks import session_blocks
from bayesseq.inference.native import Density

_UNTRANSFORMED = DISTRIBUTIONS[:5]


class Posterior:
    def __init__(self, model: Contract) -> None:
        self.model = model
        if not model.parameters:
            raise ModelError("The model has no parameters to fit. Add a term, or score it as it is with .at({}).")
        self.coordinates: Values = {}  # one for each element, unless the parameter is a simplex or the like
        self._parts: list[tuple[Parameter, np.ndarray, tuple[int, ...]]] = []  # the free variables
        bounds, unit, transformed = [0], [], []
        for parameter, variable in zip(model.parameters, model.blueprint.variables, strict=True):
            first = bounds[-1]
            for part, positions in zip(variable.parts, graph.part_positions(variable), strict=True):
                size = math.prod(map(int, compiled.free_shape(part)))
                bounds.append(bounds[-1] + size)
                as_is = part.distribution in _UNTRANSFORMED and not variable.scale
                transformed.append(np.full(size, not as_is))
                self._parts.append((parameter, positions, tuple(map(int, part.shape))))
                unit.append(
                    np.broadcast_to(parameter.unit, parameter.shape).ravel()[positions] if as_is else np.ones(size)
                )
            places = np.arange(first, bounds[-1])
            self.coordinates[parameter.name] = places if variable.order is None else places[variable.order]
        self.bounds, self.size = np.array(bounds), bounds[-1]
        self.unit = np.concatenate(unit).astype(float)
        self.transformed = np.concatenate(transformed)  # whether each coordinate differs from its parameter

    def having(self, *roles: str) -> np.ndarray:
        """Whether each coordinate belongs to a parameter with one of these roles."""
        mask = np.zeros(self.size, bool)
        for parameter in self.model.parameters:
            mask[self.coordinates[parameter.name]] = parameter.role in roles
        return mask

    @cached_property
    def blocks(self) -> np.ndarray:
        """Each coordinate's block of sessions, or -1."""
        elementwise = [p for p in self.model.parameters if len(self.coordinates[p.name]) == p.size]
        block = np.full(self.size, -1)
        if elementwise:
            block[np.concatenate([self.coordinates[p.name] for p in elementwise])] = session_blocks(
                self.model, elementwise
            )
        return block

    def inputs(
        self, *, prior: bool = True, jacobian: float = True, weights: np.ndarray | None = None
    ) -> compiled.Inputs:
        likelihood = self.model.likelihood
        weights = np.ones(len(self.model.units)) if weights is None else weights
        switches = np.array([prior, jacobian], dtype=float)
        score, index = likelihood.score, likelihood.index
        if likelihood.total and (weights == weights[0]).all():
            (score, index), weights = likelihood.total, weights[:1].copy()
        return compiled.Inputs(self.model.blueprint, score, index, self.bounds, weights, switches)

    def density(self, *, prior: bool = True, jacobian: float = True, weights: np.ndarray | None = None) -> Density:
        """The log posterior, with all constants. Effects that are integrated out always keep their distribution."""
        structure, arrays = compiled.split(self.inputs(prior=prior, jacobian=jacobian, weights=weights))
        return Density(compiled.density_function(structure), arrays, self.size)

    @cached_property
    def full(self) -> Density:
        return self.density()

    @cached_property
    def prior(self) -> Density:
        return self.density(weights=np.zeros(len(self.model.units)))

    def log_likelihood(self, position: np.ndarray) -> float:
        """For a model without effects to integrate out."""
        return self.density(prior=False, jacobian=False)(position)[0]

    def constrain(self, positions: np.ndarray) -> Values:
        """The parameters' values, for positions with any leading shape."""
        parameters, leading = self.model.parameters, positions.shape[:-1]
        ends = np.cumsum([1, *(p.size for p in parameters)])
        outputs = self.prior.outputs(positions, ends[-1])
        pieces = zip(parameters, ends, ends[1:], strict=False)
        return {p.name: outputs[:, a:b].reshape((*leading, *p.shape)).copy() for p, a, b in pieces}

    @cached_property
    def _plan(self) -> tuple[graph.Blueprint, list[np.ndarray]]:
        return compiled.split(self.model.blueprint._replace(arguments=()))

    def unconstrain(self, values: Values) -> np.ndarray:
        """The position of one set of values. What is missing, or outside its prior's range, gets zero."""
        pieces = [
            np.broadcast_to(values.get(p.name, np.nan), p.shape).ravel()[positions].reshape(shape).astype(float)
            for p, positions, shape in self._parts
        ]
        if not self.transformed.any():
            position = np.concatenate([piece.ravel() for piece in pieces])
        else:
            with np.errstate(all="ignore"):
                position = compiled.unconstrain_function(self._plan[0])(*self._plan[1], *pieces)
        return np.where(np.isfinite(position), position, 0.0)

    def start(self, values: Values | None = None) -> np.ndarray:
        """The position of these values, with the parameters' own starts for the rest."""
        own = {p.name: np.asarray(p.start) for p in self.model.parameters if p.start is not None}
        return self.unconstrain(own | (values or {}))
