"""The prior of a latent path, such as a random walk, as a PyMC variable over a family's kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_funcify
from pytensor.tensor.random.type import RandomType

from bayesseq.core.kernel import fingerprint
from bayesseq.core.ops import Score, in_python
from bayesseq.core.parameters import Argument
from bayesseq.core.priors import Prior


class PathScore(Score):
    """A `Score` that is part of a prior. Its last argument is the path, or the variates behind it."""


@dataclass(frozen=True, repr=False)
class PathLaw:
    """The kernels of one kind of path. Each takes the arguments, then a vector as long as the path, then the index.

    Samplers see standard variates in place of the path. `guide` turns them into the path, followed by the log of its
    Jacobian. It may use the data, to give the path its approximate posterior at every value of the arguments.
    """

    density: PathScore
    guide: PathScore
    inverse: Callable[..., np.ndarray]  # of the guide
    simulate: Callable[..., np.ndarray]  # takes a generator in place of the vector

    def __repr__(self) -> str:
        """Compiled densities are cached under this."""
        return f"PathLaw({self.density.key}, {self.guide.key}, {fingerprint(__name__)})"

    def variable(self, name: str, size: Any, arguments: Sequence[Any], index: Any, **kwargs: Any) -> Any:
        """Add the path to the enclosing `pm.Model`."""
        n = len(arguments)
        inputs = [pt.zeros((size,)), *map(pt.as_tensor, [*arguments, *index])]
        cores = [f"({','.join(f'd{a}_{d}' for d in range(each.ndim))})" for a, each in enumerate(inputs)]
        guided = _Guided(self, len(inputs) - 1)

        def logp(path: Any, _: Any, *rest: Any) -> Any:
            return self.density(*rest[:n], path, *rest[n:], return_list=True)[0].sum()

        def dist(zeros: Any, *rest: Any) -> Any:
            return _InPython(self, "simulate")(zeros, pm.Uniform.dist(0, 2.0**53), *rest[:-1])

        return pm.CustomDist(
            name,
            *inputs,
            logp=logp,
            dist=dist,
            support_point=lambda rv, size, zeros, *rest: guided.backward(zeros, *rest),
            signature=f"{','.join(cores)}->{cores[0]}",
            class_name="Path",
            default_transform=guided,
            **kwargs,
        )


class Process(Prior):
    """The prior of a parameter whose role is "latent". `index` is called only once it is needed."""

    def __init__(self, text: str, law: PathLaw, inputs: Sequence[Argument], index: Callable[[], Any]) -> None:
        self.distribution, self.arguments = "Process", {}
        self.text, self.law, self.inputs, self.index = text, law, inputs, index

    def __repr__(self) -> str:
        return self.text


class _Guided(Transform):
    name, ndim_supp = "guided", 1

    def __init__(self, law: PathLaw, n_inputs: int) -> None:
        self.law, self.n_inputs = law, n_inputs

    def _own(self, inputs: Sequence[Any]) -> list[Any]:
        return [each for each in inputs if not isinstance(each.type, RandomType)][-self.n_inputs :]

    def _guide(self, variates: Any, inputs: Sequence[Any]) -> Any:
        own, n = self._own(inputs), len(self.law.guide.argument_ndims) - 1
        return self.law.guide(*own[:n], variates, *own[n:], return_list=True)[0]

    def forward(self, value: Any, *inputs: Any) -> Any:
        return _InPython(self.law, "inverse")(value, value, *self._own(inputs))

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.specify_shape(self._guide(value, inputs)[:-1], value.type.shape)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._guide(value, inputs)[-1]


class _InPython(Op):
    """A law's `inverse` of a path, or its `simulate` from a seed. The first input gives only the shape."""

    __props__ = ("law", "verb")

    def __init__(self, law: PathLaw, verb: str) -> None:
        self.law, self.verb = law, verb

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(each) for each in inputs]
        return Apply(self, tensors, [tensors[0].type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        given, *arrays = (np.require(each, requirements=["C", "W"]) for each in inputs[1:])
        guide, n = self.law.guide, len(self.law.guide.argument_ndims) - 1
        vector = np.random.default_rng(int(given.item())) if self.verb == "simulate" else given
        outputs[0][0] = getattr(self.law, self.verb)(*arrays[:n], vector, guide.index_type(*arrays[n:]))

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        return shapes[:1]


numba_funcify.register(_InPython)(in_python)
