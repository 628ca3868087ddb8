"""The PyMC variables of a model, from a blueprint whose numbers may be constants or symbolic inputs.

`build()` passes constants. `fit()` passes inputs of unspecified length, so one compiled function serves every data
set and every choice of prior constants that share the blueprint's structure.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesseq.core.parameters import Argument, Parameter
from bayesseq.core.priors import Learned, Prior
from bayesseq.core.process import PathLaw, Process


class Part(NamedTuple):
    """One free variable: a parameter, or those of its elements whose priors share a distribution."""

    name: str
    distribution: str
    arguments: tuple[tuple[str, Any], ...]  # an array, or the name of another parameter
    shape: tuple[Any, ...]


Sources = tuple[tuple[tuple[str, Any, bool], ...], ...]  # for each argument, its parameters, their picks, and any -1


class Path(NamedTuple):
    law: PathLaw
    arguments: Sources
    series: Any  # the index of the law's kernels


class Variable(NamedTuple):
    name: str
    integrated: bool
    scale: str | None
    correlation: str | None
    shape: tuple[Any, ...]
    parts: tuple[Part, ...]
    order: Any  # with several parts, each element's position among them
    path: Path | None = None


class Blueprint(NamedTuple):
    variables: tuple[Variable, ...]
    arguments: Sources


def blueprint(parameters: Sequence[Parameter], arguments: Sequence[Argument]) -> Blueprint:
    return Blueprint(tuple(map(_variable, parameters)), _sources(arguments))


def _sources(arguments: Sequence[Argument]) -> Sources:
    return tuple(tuple((name, p, bool((p < 0).any())) for name, p in each.picks.items()) for each in arguments)


def map_arrays(tree: Any, function: Callable[[np.ndarray], Any]) -> Any:
    """Nested tuples, with the function applied to each array in them."""
    if isinstance(tree, np.ndarray):
        return function(tree)
    if not isinstance(tree, tuple):
        return tree
    items = [map_arrays(item, function) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def _sizes(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    return tuple(np.array(size, dtype=np.int64) for size in shape)


def _variable(p: Parameter) -> Variable:
    if isinstance(p.prior, Prior):
        arguments: dict[str, Any] = {}
        for key, value in p.prior.arguments.items():
            if isinstance(value, Learned):
                arguments[key] = str(value)
            elif np.ndim(value) or p.support == "simplex":
                flat = np.ravel(value)
                arguments[key] = np.array(
                    flat.reshape(p.shape) if flat.size == p.size else np.broadcast_to(flat, p.shape)
                )
            else:
                arguments[key] = np.array(value)
        # The size of a correlation matrix is part of its structure.
        shape = p.shape if p.support == "correlation" else _sizes(p.shape)
        part = Part(p.name, p.prior.distribution, tuple(arguments.items()), shape)
        path = Path(p.prior.law, _sources(p.prior.inputs), p.prior.index()) if isinstance(p.prior, Process) else None
        return Variable(p.name, p.integrated, p.scale, p.correlation, shape, (part,), None, path)
    members: dict[tuple[Any, ...], list[int]] = {}
    for position, prior in enumerate(p.prior):
        keys = tuple(sorted((key, str(v) if isinstance(v, Learned) else "") for key, v in prior.arguments.items()))
        members.setdefault((prior.distribution, keys), []).append(position)
    parts = []
    for number, ((distribution, keys), positions) in enumerate(members.items(), 1):
        name, shape = (p.name, p.shape) if len(members) == 1 else (f"{p.name}_part{number}", (len(positions),))
        stacked = (
            (key, learned or np.reshape([p.prior[each].arguments[key] for each in positions], shape))
            for key, learned in keys
        )
        parts.append(Part(name, distribution, tuple(stacked), _sizes(shape)))
    order = np.argsort(np.concatenate(list(members.values()))) if len(parts) > 1 else None
    return Variable(p.name, p.integrated, None, None, _sizes(p.shape), tuple(parts), order)


def part_positions(variable: Variable) -> list[np.ndarray]:
    """For each part of a variable with constant numbers, the flat positions of its elements."""
    sizes = [int(np.prod(part.shape)) for part in variable.parts]
    positions = np.arange(sum(sizes)) if variable.order is None else np.argsort(variable.order)
    return np.split(positions, np.cumsum(sizes)[:-1])


class NonCentred(Transform):
    """Samplers see an effect divided by its sd, while the variable and its prior stay the effect itself."""

    name = "standardised"

    def __init__(self, correlated: bool) -> None:
        self.ndim_supp = int(correlated)

    def sd(self, inputs: Sequence[Any]) -> Any:
        if self.ndim_supp == 0:
            return inputs[-1]
        return pt.sqrt(pt.diagonal(inputs[-1], axis1=-2, axis2=-1))

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self.sd(inputs)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * self.sd(inputs)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        each = pt.log(self.sd(inputs)) + pt.zeros_like(value)
        return each.sum(axis=-1) if self.ndim_supp else each


def add_variables(plan: Blueprint, dims: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """Add every parameter to the enclosing `pm.Model`. `dims` may be empty."""
    created: dict[str, Any] = {}
    for variable in plan.variables:
        parts = [_add_part(part, variable, created, dims.get(part.name)) for part in variable.parts]
        if len(parts) > 1:
            joined = pt.concatenate(parts)[variable.order].reshape(variable.shape)
            parts = [pm.Deterministic(variable.name, joined, dims=dims.get(variable.name))]
        created[variable.name] = parts[0]
    return created


def _add_part(part: Part, variable: Variable, created: dict[str, Any], dims: tuple[str, ...] | None) -> Any:
    if path := variable.path:
        return path.law.variable(part.name, part.shape[0], score_arguments(path, created), path.series, dims=dims)
    arguments = {key: created[value] if isinstance(value, str) else value for key, value in part.arguments}
    options: dict[str, Any] = {"shape": part.shape, "dims": dims or None}
    if variable.scale:
        options["default_transform"] = NonCentred(variable.correlation is not None)
    if variable.correlation:
        root = arguments["sigma"][:, None] * created[variable.correlation]
        return pm.MvNormal(part.name, mu=pt.zeros_like(arguments["sigma"]), chol=root, **options)
    if part.distribution == "LKJCorr":
        arguments["n"] = part.shape[0]
    return getattr(pm, part.distribution)(part.name, **arguments, **options)


def score_arguments(plan: Blueprint | Path, created: dict[str, Any]) -> list[Any]:
    def picked(name: str, picks: Any, has_gaps: bool) -> Any:
        if not name:
            return pt.zeros(picks.shape)
        flat = pt.concatenate([created[name].ravel(), pt.zeros(1)]) if has_gaps else created[name].ravel()
        return flat[picks]

    return [
        pt.add(*terms) if len(terms) > 1 else terms[0] for terms in ([picked(*s) for s in a] for a in plan.arguments)
    ]
