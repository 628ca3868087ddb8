"""PyTensor Ops over a family's kernels. A log-likelihood is `Score(arguments, Index(value))`."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    numba_funcify,
    register_funcify_default_op_cache_key,
)
from pytensor.raise_op import CheckAndRaise

from bayesseq.core import linking
from bayesseq.core.kernel import fingerprint, overload
from bayesseq.core.vectormath import dot
from bayesseq.errors import DataError, ModelError


class Score(Op):
    """Each unit's log-likelihood, differentiable in the arguments.

    `forward(*arguments, index)` returns `(pointwise, *work)`, and `backward(cotangent, *arguments, index, *work)`
    returns a tuple with a gradient for each argument. Both are kernels from one module. Arguments and work arrays
    are C-contiguous float64 with at least one dimension; `arguments` and `work` give their numbers of dimensions.
    No kernel may change its inputs.
    `index_type` is the class of the index, a named tuple of arrays.
    """

    __props__ = ("key",)

    def __init__(
        self, forward: Any, backward: Any, index_type: Any, arguments: Sequence[int], work: Sequence[int]
    ) -> None:
        if isinstance(index_type, tuple):
            raise ModelError("Score takes the class of the index, and not an instance of it.")
        self.forward, self.backward, self.index_type = forward, backward, index_type
        self.argument_ndims, self.work_ndims = tuple(arguments), tuple(work)
        sources = map(fingerprint, (forward.__module__, __name__, linking.__name__))
        self.key = "-".join([f"{forward.__module__}.{forward.__name__}", *sources])

    def make_node(self, *inputs: Any) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * ndim) for ndim in (1, *self.work_ndims)]
        return Apply(self, [pt.as_tensor(each) for each in inputs], outputs)

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        arrays, n = [np.require(each, requirements=["C", "W"]) for each in inputs], len(self.argument_ndims)
        for output, result in zip(outputs, self.forward(*arrays[:n], self.index_type(*arrays[n:])), strict=True):
            output[0] = result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[place < len(self.argument_ndims)] * len(node.outputs) for place in range(len(node.inputs))]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        if not all(isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            raise NotImplementedError("Only the pointwise log-likelihood can be differentiated, and only once.")
        gradients = ScoreGradient(self)(cotangents[0].astype("float64"), *inputs, *outputs[1:], return_list=True)
        return [*gradients, *(disconnected_type() for _ in self.index_type._fields)]

    def gradients(self, arguments: Sequence[np.ndarray], index: Any, weights: np.ndarray) -> tuple[np.ndarray, Any]:
        """Outside any graph: the pointwise log-likelihood, and the gradients of its weighted sum."""
        pointwise, *work = self.forward(*arguments, index)
        return pointwise, self.backward(weights, *arguments, index, *work)

    def linked_forward(self, index: Sequence[Any]) -> Any:
        """The kernel as `linking.linked` gives it, for an index with these `dtype`s and `ndim`s."""
        return linking.linked(self.forward, self._input_types(index))

    def linked_backward(self, index: Sequence[Any]) -> Any:
        seeds, *work = (linking.array_type("float64", ndim) for ndim in (1, *self.work_ndims))
        return linking.linked(self.backward, (seeds, *self._input_types(index), *work))

    def linked(self, index: Sequence[Any]) -> tuple[Any, Any]:
        return self.linked_forward(index), self.linked_backward(index)

    def _input_types(self, index: Sequence[Any]) -> tuple[Any, ...]:
        kind = linking.tuple_type([linking.array_type(each.dtype, each.ndim) for each in index], self.index_type)
        return *(linking.array_type("float64", ndim) for ndim in self.argument_ndims), kind


class ScoreGradient(Op):
    __props__ = ("key",)

    def __init__(self, score: Score) -> None:
        self.score, self.key = score, score.key
        self.index_from = 1 + len(score.argument_ndims)
        self.work_from = self.index_from + len(score.index_type._fields)

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [each.type() for each in inputs[1 : self.index_from]])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        arrays = [np.require(each, requirements=["C", "W"]) for each in inputs]
        index = self.score.index_type(*arrays[self.index_from : self.work_from])
        results = self.score.backward(*arrays[: self.index_from], index, *arrays[self.work_from :])
        for output, result in zip(outputs, results, strict=True):
            output[0] = result

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes[1 : self.index_from]


class WeightedSum(Op):
    """From weights and a Score's inputs: the weighted sum of its units as a vector of one, and then its gradients.

    If all weights are zero, no kernel runs.
    """

    __props__ = ("key",)

    def __init__(self, score: Score) -> None:
        self.score, self.key, self.index_from = score, score.key, 1 + len(score.argument_ndims)

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.vector(), *(each.type() for each in inputs[1 : self.index_from])])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        raise NotImplementedError("Only the compiled log density holds this Op.")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[0 < place < self.index_from] * len(node.outputs) for place in range(len(node.inputs))]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        gradients = [cotangents[0][0] * each for each in outputs[1:]]
        return [disconnected_type(), *gradients, *(disconnected_type() for _ in inputs[self.index_from :])]


def _zeros_like(arrays: tuple[np.ndarray, ...]) -> Any: ...


@overload(_zeros_like)
def _(arrays: Any) -> Any:
    if not len(arrays):
        return lambda arrays: arrays
    return lambda arrays: (np.zeros(arrays[0].shape),) + _zeros_like(arrays[1:])  # noqa: RUF005 (numba cannot unpack)


@register_funcify_default_op_cache_key(Score)
def _(op: Score, node: Apply, **_: Any) -> Any:
    return _as_outputs(op.linked_forward(node.inputs[len(op.argument_ndims) :]), node)


@register_funcify_default_op_cache_key(ScoreGradient)
def _(op: ScoreGradient, node: Apply, **_: Any) -> Any:
    return _as_outputs(op.score.linked_backward(node.inputs[op.index_from : op.work_from]), node)


def _as_outputs(call: Any, node: Apply) -> Any:
    """PyTensor wants a single output bare. It writes the function's name into source, so neither is a lambda."""

    def several(*inputs: np.ndarray) -> Any:
        return call(inputs)

    def single(*inputs: np.ndarray) -> Any:
        return call(inputs)[0]

    return numba.njit(several if len(node.outputs) > 1 else single)


@register_funcify_default_op_cache_key(WeightedSum)
def _(op: WeightedSum, node: Apply, **_: Any) -> Any:
    first = op.index_from
    forward, backward = op.score.linked(node.inputs[first:])

    def weighted_sum(*inputs: np.ndarray) -> Any:
        if not inputs[0].any():
            return (np.zeros(1),) + _zeros_like(inputs[1:first])  # noqa: RUF005
        found = forward(inputs[1:])
        return (np.full(1, dot(inputs[0], found[0])),) + backward(inputs + found[1:])  # noqa: RUF005

    return numba.njit(weighted_sum)


def shaped(what: str, value: Any, shape: tuple[Any, ...], advice: str = "") -> Any:
    """A float tensor of this shape. Kernels check no bounds, so a size that is not yet known is checked at run time."""
    tensor, advice = pt.as_tensor(value).astype("float64"), advice or f"It needs {shape}."
    known = [size if isinstance(size, int | np.integer) else None for size in shape]
    pairs = list(zip(tensor.type.shape, known, strict=False))
    if tensor.ndim != len(shape) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ModelError(f"{what} has the wrong shape, {tensor.type.shape}. {advice}")
    if any(None in pair for pair in pairs):
        fits = [pt.eq(size, wanted) for size, wanted in zip(tensor.shape, shape, strict=True)]
        tensor = CheckAndRaise(ModelError, f"{what} has the wrong shape. {advice}")(tensor, *fits)
    return pt.specify_shape(tensor, shape)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The distribution of one data set's scored values."""

    score: Score
    shapes: tuple[tuple[int, ...], ...]  # of the Score's arguments
    value: np.ndarray  # what was observed at the scored units, in the dtype of the PyMC variable
    index: Any  # `index_of(value)`
    index_of: Callable[[np.ndarray], Any]  # must refuse any value that would take a kernel out of bounds
    draw: Callable[[Sequence[np.ndarray], np.random.Generator], np.ndarray]  # another value, not a data set
    total: tuple[Score, Any] | None = None  # a cheaper Score of the same arguments, and its index, for the sum alone

    def index_for(self, value: np.ndarray) -> Any:
        """The index of any value that a user may pass."""
        if value.shape != self.value.shape:
            raise ModelError(f"The value has shape {value.shape}, and this data set needs {self.value.shape}.")
        with np.errstate(invalid="ignore"):
            own = value.astype(self.value.dtype)
        if not np.array_equal(own, value, equal_nan=True):
            raise DataError("The value must hold whole numbers, without gaps. Correct it.")
        return self.index if np.array_equal(own, self.value) else self.index_of(own)

    def logp(self, value: Any, *arguments: Any) -> Any:
        return self.score(*arguments, *Index(self)(value, return_list=True), return_list=True)[0]

    def observe(self, name: str, *arguments: Any, **kwargs: Any) -> Any:
        """Add the variable to the enclosing `pm.Model`. Keywords go to PyMC; `observed` defaults to `value`."""

        def dist(*inputs: Any) -> Any:
            *parameters, size = inputs
            if not rv_size_is_none(size) and size.type.shape != (0,):
                raise ModelError("A sequence likelihood has no batch dimensions. Leave out size= and shape=.")
            return Draw(self)(pm.Uniform.dist(0, 2.0**53), *parameters)

        pairs = zip(arguments, self.shapes, strict=True)
        tensors = [shaped(f"An argument of '{name}'", each, shape) for each, shape in pairs]
        cores = [
            f"({','.join(f'd{a}_{d}' for d in range(len(s)))})" for a, s in enumerate([*self.shapes, self.value.shape])
        ]
        return pm.CustomDist(
            name,
            *tensors,
            logp=self.logp,
            dist=dist,
            support_point=lambda *_: pt.as_tensor(self.value),
            signature=f"{','.join(cores[:-1])}->{cores[-1]}",
            dtype=self.value.dtype.name,
            class_name="Sequences",
            **{"observed": self.value} | kwargs,
        )


class Index(Op):
    """All that the kernels need to know of a value and the covariates. It folds away when the value is constant."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, value: Any) -> Apply:
        outputs = [pt.tensor(dtype=each.dtype.name, shape=(None,) * each.ndim) for each in self.likelihood.index]
        return Apply(self, [pt.as_tensor(value)], outputs)

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        for output, result in zip(outputs, self.likelihood.index_for(inputs[0]), strict=True):
            output[0] = result.copy()

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] * len(node.outputs)]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [disconnected_type()]


class Draw(Op):
    """A simulated value, as a function of a seed and the arguments."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, *inputs: Any) -> Apply:
        value = self.likelihood.value
        return Apply(
            self, [pt.as_tensor(each) for each in inputs], [pt.tensor(dtype=value.dtype.name, shape=value.shape)]
        )

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        arguments = [np.require(each, requirements=["C", "W"]) for each in inputs[1:]]
        drawn = self.likelihood.draw(arguments, np.random.default_rng(int(inputs[0])))
        outputs[0][0] = drawn.astype(self.likelihood.value.dtype)

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return [self.likelihood.value.shape]


@numba_funcify.register(Index)
@numba_funcify.register(Draw)
def in_python(op: Op, node: Apply, **kwargs: Any) -> Any:
    # These call Python on purpose, once for a whole data set, and their loops are kernels.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node, **kwargs)
