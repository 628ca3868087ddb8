"""Parameter values from their priors, given those that are known."""

import math
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesseq.core import graph
from bayesseq.core.contract import Contract
from bayesseq.core.parameters import Values
from bayesseq.core.process import Process


def draw(model: Contract, n: int, given: Values, rng: np.random.Generator) -> list[Values]:
    """`given` holds NaN, or nothing, for what is to be drawn."""
    return [_draw_one(model, given, rng) for _ in range(n)]


def _draw_one(model: Contract, given: Values, rng: np.random.Generator) -> Values:
    values: Values = {}
    for p, variable in zip(model.parameters, model.blueprint.variables, strict=True):
        value = np.array(given.get(p.name, np.full(p.shape, np.nan)))
        if np.isnan(value).any() and isinstance(p.prior, Process):
            path = p.prior.law.simulate(*(each.evaluate(values) for each in p.prior.inputs), rng, p.prior.index())
            value = np.where(np.isnan(value), path, value)
        elif np.isnan(value).any():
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
        return _lkj_factor(shape[0], float(arguments["eta"]), rng)
    size = (math.prod(shape[:-1]), math.prod(shape[-1:]))
    matrices = [np.broadcast_to(value, shape).reshape(size) for value in arguments.values()]
    return _sampler(part.distribution, tuple(arguments))(rng, np.array(size), *matrices)


def _lkj_factor(n: int, eta: float, rng: np.random.Generator) -> np.ndarray:
    """Bartlett's factor of a Wishart matrix, with its rows scaled to length one. PyMC's generator would compile C."""
    factor = np.tril(rng.standard_normal((n, n)), -1) + np.diag(np.sqrt(rng.chisquare(2 * eta + n - 1 - np.arange(n))))
    return factor / np.linalg.norm(factor, axis=1, keepdims=True)


@cache
def _sampler(distribution: str, names: tuple[str, ...]) -> Any:
    """PyMC's own generator for a matrix from a distribution, run in NumPy so that nothing is compiled."""
    inputs = [pt.lvector(), *(pt.matrix() for _ in names)]
    arguments = dict(zip(names, inputs[1:], strict=True))
    variable = getattr(pm, distribution).dist(**arguments, shape=(inputs[0][0], inputs[0][1]))
    function = pm.pytensorf.compile(inputs, variable, mode="FAST_COMPILE", on_unused_input="ignore")
    generators = function.get_shared()

    def sample(rng: np.random.Generator, *arguments: np.ndarray) -> np.ndarray:
        for generator in generators:
            generator.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        return function(*arguments)

    return sample
