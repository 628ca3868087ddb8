"""Parameter values from their priors, given those that are known."""

from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from bayesseq.core import graph
from bayesseq.core.contract import Contract
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError


def draw(model: Contract, n: int, given: Values, rng: np.random.Generator) -> list[Values]:
    """`given` holds NaN, or nothing, for what is to be drawn."""
    return [_draw_one(model, given, rng) for _ in range(n)]


def _draw_one(model: Contract, given: Values, rng: np.random.Generator) -> Values:
    values: Values = {}
    for p, variable in zip(model.parameters, model.blueprint.variables, strict=True):
        value = np.array(given.get(p.name, np.full(p.shape, np.nan)))
        if np.isnan(value).any():
            drawn = np.empty(p.size)
            for part, positions in zip(variable.parts, graph.part_positions(variable), strict=True):
                drawn[positions] = _draw_part(part, variable.correlation, values, rng).ravel()
            value = np.where(np.isnan(value), drawn.reshape(p.shape), value)
        values[p.name] = value
    return values


def _draw_part(part: graph.Part, correlation: str | None, values: Values, rng: np.random.Generator) -> np.ndarray:
    shape = tuple(map(int, part.shape))
    arguments = {key: values[value] if isinstance(value, str) else value for key, value in part.arguments}
    if correlation:
        return rng.standard_normal(shape) @ values[correlation].T * arguments["sigma"]
    if part.distribution == "LKJCorr":
        return _sampler("LKJCorr", ("eta",), shape[0])(rng, arguments["eta"])
    full = [np.broadcast_to(value, shape).reshape(-1, shape[-1] if shape else 1) for value in arguments.values()]
    size = np.array(np.empty(shape).reshape(-1, shape[-1] if shape else 1).shape)
    return _sampler(part.distribution, tuple(arguments), 0)(rng, size, *full)


@cache
def _sampler(distribution: str, names: tuple[str, ...], n_correlated: int) -> Any:
    """PyMC's own generator for a distribution, run in NumPy so that nothing is compiled."""
    tensor = pytensor.tensor
    if n_correlated:
        inputs = [tensor.scalar()]
        variable = pm.LKJCorr.dist(n=n_correlated, eta=inputs[0])
    else:
        inputs = [tensor.lvector(), *(tensor.matrix() for _ in names)]
        try:
            arguments = dict(zip(names, inputs[1:], strict=True))
            variable = getattr(pm, distribution).dist(**arguments, shape=(inputs[0][0], inputs[0][1]))
        except (TypeError, ValueError) as error:
            raise ModelError(f"The {distribution} prior cannot be used: {error}") from error
    function = pm.pytensorf.compile(inputs, variable, mode="FAST_COMPILE", on_unused_input="ignore")
    generators = function.get_shared()

    def sample(rng: np.random.Generator, *arguments: np.ndarray) -> np.ndarray:
        for generator in generators:
            generator.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        return function(*arguments)

    return sample
