"""A tiny model outside the package: each turn's `x` is Normal(mean ** power, 1), where the mean follows a formula."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.core.contract import Units
from bayesseq.core.covariates import covariate
from bayesseq.core.design import make_design
from bayesseq.core.kernel import kernel
from bayesseq.core.ops import Likelihood, Score


class Index(NamedTuple):
    value: np.ndarray
    statistics: np.ndarray  # turns by coefficients
    row: np.ndarray  # of the coefficients, for each turn
    power: np.ndarray


@kernel
def forward(beta, index):
    mean = np.zeros(len(index.value))
    for t in range(len(mean)):
        for j in range(beta.shape[1]):
            mean[t] += beta[index.row[t], j] * index.statistics[t, j]
    return -((index.value - mean ** index.power[0]) ** 2 + np.log(2 * np.pi)) / 2, mean


@kernel
def backward(cotangent, beta, index, mean):
    gradient, power = np.zeros(beta.shape), index.power[0]
    for t in range(len(mean)):
        slope = cotangent[t] * (index.value[t] - mean[t] ** power) * power * mean[t] ** (power - 1)
        for j in range(beta.shape[1]):
            gradient[index.row[t], j] += slope * index.statistics[t, j]
    return (gradient,)


SCORE = Score(forward, backward, Index, arguments=[2], work=[1])


class Measured(bs.Model):
    data_type = bs.Turns
    concave = property(lambda self: self.options["power"] == 1)

    def __init__(self, turns, formula, *, power=1, pooling="normal", priors=None, ridge=None):
        super().__init__(turns, formula=formula, power=power, pooling=pooling, priors=priors, ridge=ridge)

    @cached_property
    def design(self):
        def expand(factor):
            return covariate(factor, lambda name: self.data.column(name, "row"), self.learn)

        return make_design(self.options["formula"], expand, intercept=True, left_out=self.learned.get("left_out", []))

    default_parameters = property(lambda self: self.coefficients.parameters)
    arguments = property(lambda self: [self.coefficients.argument])
    statistics = property(lambda self: {"sd": lambda turns: turns.to_frame()["x"].std()})

    @cached_property
    def units(self):
        rows = np.flatnonzero(self.data.scored())
        return Units("turn", self.data.session_of[rows], rows, {"x": self.data.main["x"].to_numpy(float)[rows]})

    @cached_property
    def likelihood(self):
        statistics = self.design.matrix(len(self.data.main))[self.units.row]
        row = self.units.session * bool(self.design.pooled)

        def index_of(value):
            return Index(np.array(value, dtype=float), statistics, row, np.array([self.options["power"]]))

        value = self.units.scoring["x"]
        return Likelihood(SCORE, (self.arguments[0].shape,), value, index_of(value), index_of, self.draw_value)

    def expected(self, arguments):
        return forward(*arguments, self.likelihood.index)[1] ** self.options["power"]

    def draw_value(self, arguments, rng):
        return rng.normal(self.expected(arguments))

    def draw(self, arguments, rng):
        x = np.array(self.data.main["x"], dtype=float)
        x[self.units.row] = self.draw_value(arguments, rng)
        return self.data.with_rows(self.data.main.assign({"x": x}))

    def predict(self, draws):
        return pd.DataFrame({"mean": sum(weights * self.expected(arguments) for arguments, weights in draws)})

    def null_log_likelihood(self):
        return self.pointwise([np.zeros(self.arguments[0].shape)]).sum()

    def assumptions(self):
        return ["the noise has sd 1"]
