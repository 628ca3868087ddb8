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
from bayesseq.errors import require_memory


def draw(model: Contract, n: int, given: Values, rng: np.random.Generator) -> list[Values]:
    """`given` holds NaN, or nothing, for what is to be drawn."""
    values: Values = {}

    def each_draw() -> list[Values]:
        return [{name: value[number, ...] for name, value in values.items()} for number in range(n)]

    size = sum(p.size for p in model.parameters)
    require_memory(16 * n * size, f"Drawing {size:,} parameters {n:,} times", "Ask for fewer draws.")
    for p, variable in zip(model.parameters, model.blueprint.variables, strict=True):
        known, drawn = np.asarray(given.get(p.name, np.nan)), np.empty((n, p.size))
        if np.isnan(known).any() and isinstance(prior := p.prior, Process):
            for path, earlier in zip(drawn, each_draw(), strict=True):
                path[:] = prior.law.simulate(*(each.evaluate(earlier) for each in prior.inputs), rng, prior.index())
        elif np.isnan(known).any():
            for part, positions in zip(variable.parts, graph.part_positions(variable), strict=True):
                drawn[:, positions] = _draw_part(part, n, variable.correlation, values, rng).reshape(n, -1)
        values[p.name] = np.where(np.isnan(known), drawn.reshape(n, *p.shape), known)
    return each_draw()


def _draw_part(
    part: graph.Part, n: int, correlation: str | None, values: Values, rng: np.random.Generator
) -> np.ndarray:
    shape = (n, *map(int, part.shape))
    arguments = {
        key: np.expand_dims(values[value], tuple(range(1, 1 + len(shape) - values[value].ndim)))
        if isinstance(value, str)
        else value
        for key, value in part.arguments
    }
    if correlation:
        return rng.standard_normal(shape) @ values[correlation].mT * arguments["sigma"]
    if part.distribution == "LKJCorr":
        etas = np.broadcast_to(np.ravel(arguments["eta"]), n)
        return np.array([_lkj_factor(shape[1], eta, rng) for eta in etas])
    size = (math.prod(shape[:-1]), shape[-1])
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
