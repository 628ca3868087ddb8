"""One compiled log density for each structure of model. Data, sizes and prior constants are all inputs."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace, rewrite_graph

from bayesseq.core import graph, process
from bayesseq.core.kernel import fingerprint, overload
from bayesseq.core.linking import Slot
from bayesseq.core.notice import say_compiling
from bayesseq.core.ops import Score, WeightedSum
from bayesseq.inference.native import c_function

# Read on import: an upgrade may replace the files under a running process.
_SOURCES = [*map(fingerprint, (__name__, graph.__name__, process.__name__)), pm.__version__, pytensor.__version__]


class Inputs(NamedTuple):
    """All that the log density depends on, beside the position."""

    plan: graph.Blueprint
    score: Score
    index: Any
    bounds: np.ndarray  # where each free variable starts in the position
    weights: np.ndarray  # of each unit's log-likelihood
    switches: np.ndarray  # 1 or 0 for the priors, and for the Jacobians, of all that is not integrated out


def split(inputs: Any) -> tuple[Any, list[np.ndarray]]:
    """The hashable structure, and the arrays."""
    arrays: list[np.ndarray] = []

    def take(array: np.ndarray) -> Slot:
        arrays.append(array)
        return Slot.of(array)

    return graph.map_arrays(inputs, take), arrays


def _symbolic(structure: Any, tensors: list[Any]) -> Any:
    if isinstance(structure, Slot):
        tensors.append(pt.tensor(dtype=structure.dtype, shape=(None,) * structure.ndim))
        return tensors[-1]
    if not isinstance(structure, tuple):
        return structure
    items = [_symbolic(item, tensors) for item in structure]
    return type(structure)(*items) if hasattr(structure, "_fields") else tuple(items)


def free_shape(part: graph.Part) -> tuple[Any, ...]:
    """A free variable's shape on the unconstrained scale."""
    if part.distribution == "LKJCorr":
        return (part.shape[0] * (part.shape[0] - 1) // 2,)
    return (*part.shape[:-1], part.shape[-1] - 1) if part.distribution == "Dirichlet" else part.shape


def density_graph(structure: Inputs) -> tuple[list[Any], list[Any]]:
    """From the position and the arrays to the gradient and to [log density, *parameter values]."""
    tensors: list[Any] = []
    inputs, position = _symbolic(structure, tensors), pt.vector("position")
    with pm.Model(model=None, check_bounds=False) as model:
        created = graph.add_variables(inputs.plan, {})
    parts = [(variable, part) for variable in inputs.plan.variables for part in variable.parts]
    free = [model[part.name] for _, part in parts]
    values = [model.rvs_to_values[rv] for rv in free]
    total = WeightedSum(inputs.score)(inputs.weights, *graph.score_arguments(inputs.plan, created), *inputs.index)[0][0]
    jacobians = [
        transform.log_jac_det(value, *rv.owner.inputs).sum() if (transform := model.rvs_to_transforms[rv]) else 0.0
        for rv, value in zip(free, values, strict=True)
    ]
    named = pt.concatenate([each.ravel() for each in created.values()])
    total, named, *jacobians = model.replace_rvs_by_values([total, named, *map(pt.as_tensor, jacobians)])
    for (variable, _), prior, jacobian in zip(
        parts, model.logp(free, jacobian=False, sum=False), jacobians, strict=True
    ):
        switches = (1.0, 1.0) if variable.integrated else (inputs.switches[0], inputs.switches[1])
        total += switches[0] * prior.sum() + switches[1] * jacobian
    # Shapes that are spelt in two ways would keep a path's guide apart from its Jacobian, and double its gradient.
    total = rewrite_graph(rewrite_pregrad(total), include=("ShapeOpt", "canonicalize"))
    gradient = pt.concatenate([each.ravel() for each in pt.grad(total, values, disconnected_inputs="ignore")])
    outputs = [gradient, pt.concatenate([total[None], named])]
    pieces = {
        value: position[inputs.bounds[k] : inputs.bounds[k + 1]].reshape(free_shape(part))
        for k, (value, (_, part)) in enumerate(zip(values, parts, strict=True))
    }
    outputs = graph_replace(outputs, {old: old.type.filter_variable(new) for old, new in pieces.items()})
    return [position, *tensors], outputs


@cache
def density_function(structure: Inputs) -> Any:
    """The C function for a structure. If it is in the disk cache, no graph is even built."""

    def density(*arrays: np.ndarray) -> None: ...

    @cache
    def jitted() -> Any:
        say_compiling()
        inputs, outputs = density_graph(structure)
        with pm.Model(model=None, check_bounds=False):
            return pm.pytensorf.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn

    @overload(density)
    def _(*arrays: Any) -> Callable[..., Any]:
        function = jitted()
        return lambda *arrays: function(*arrays)

    structure.score.linked(structure.index)
    for path in filter(None, (each.path for each in structure.plan.variables)):
        path.law.density.linked(path.series)
        path.law.guide.linked(path.series)
    slots: list[Any] = []
    _symbolic(structure, slots)
    description = [each.key if isinstance(each, Score) else each for each in structure], _SOURCES
    key = hashlib.sha256(repr(description).encode()).hexdigest()[:32]
    return c_function(density, [np.empty((0,) * each.ndim, each.dtype) for each in slots], key)


@cache
def unconstrain_function(structure: graph.Blueprint) -> Callable[..., Any]:
    """From the blueprint's arrays and each free variable's value to the position. It runs in NumPy."""
    tensors: list[Any] = []
    plan = _symbolic(structure, tensors)
    with pm.Model(model=None) as model:
        graph.add_variables(plan, {})
    given = {rv: rv.type() for rv in model.free_RVs}
    pieces = [
        transform.forward(given[rv], *rv.owner.inputs) if (transform := model.rvs_to_transforms[rv]) else given[rv]
        for rv in model.free_RVs
    ]
    position = graph_replace(pt.concatenate([each.ravel() for each in pieces]), given, strict=False)
    mode = pytensor.compile.Mode("py", "minimum_compile")
    return pytensor.function([*tensors, *given.values()], position, mode=mode, on_unused_input="ignore")
