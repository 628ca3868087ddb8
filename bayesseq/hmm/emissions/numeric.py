"""Channels of real numbers: Gaussian points, and likelihoods that the user supplies."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.errors import ModelError, listing
from bayesseq.hmm.emissions.channel import Channel

SD_SHAPE, SD_RATE, MEAN_SD = 2.0, 0.5, 2.5  # of the Gaussian's priors, in units of a column's sd


class Points(Channel):
    @cached_property
    def points(self) -> np.ndarray:
        numbers = self.numbers()
        if not self.spec.shares:
            return numbers
        self.refuse(numbers <= 0, "{value} is not a positive share. Add a small number to every share.")
        return np.log(numbers[:, :-1] / numbers[:, -1:])

    @cached_property
    def moments(self) -> np.ndarray:
        """Each column's mean and sd in the first data set."""
        key = f"moments:{self.name}"
        mean, sd = found = np.array(
            self.learn(key, lambda: [self.points.mean(0).tolist(), self.points.std(0).tolist()])
        )
        if (constant := sd <= 1e-12 * np.abs(mean)).any():
            raise ModelError(f"'{self.columns[np.argmax(constant)]}' never varies. Remove it from Gaussian().")
        return found

    @property
    def parameters(self) -> list[Parameter]:
        mean, sd = (np.tile(each, (len(self.states), 1)) for each in self.moments)
        coords: dict[str, Any] = {"state": self.states}
        coords["feature" + self.name.removeprefix("emission")] = self.columns[: mean.shape[1]]
        spread = Prior("InverseGamma", alpha=SD_SHAPE, beta=SD_RATE * sd)
        return [
            Parameter(
                self.name, coords, False, prior=Prior("Normal", mu=mean, sigma=MEAN_SD * sd), start=mean, unit=sd
            ),
            Parameter(f"{self.name}_sd", coords, False, prior=spread, support="positive", start=sd),
        ]

    @property
    def features(self) -> np.ndarray:
        return (self.points - self.moments[0]) / self.moments[1] / np.sqrt(self.points.shape[1])

    def describe(self) -> str:
        ratios = f", as logs of ratios to {self.columns[-1]}" * self.spec.shares
        return f"independent Gaussians for {listing(self.columns, 3)}{ratios}"

    def draw(
        self, values: Values, states: np.ndarray, rows: np.ndarray, position: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        points = rng.normal(values[self.name][states], values[f"{self.name}_sd"][states])
        if self.spec.shares:
            points = np.maximum(softmax(np.pad(points, ((0, 0), (0, 1))), axis=1), 1e-300)
        return dict(zip(self.columns, points.T, strict=True))


class Supplied(Channel):
    @cached_property
    def _are_logs(self) -> bool:
        given = self.spec.log
        return self.learn(f"logs:{self.name}", lambda: bool(self.numbers(0.0).max() <= 0 if given is None else given))

    @cached_property
    def scores(self) -> np.ndarray:
        """Logs, turns by states."""
        numbers = self.numbers(0.0 if self._are_logs else 1.0)
        if self._are_logs:
            return numbers
        self.refuse(numbers < 0, "{value} is negative. If the scores are logs, pass log=True.")
        self.refuse(numbers.max(axis=1, keepdims=True) == 0, "every state scores zero. Give one a positive score.")
        with np.errstate(divide="ignore"):
            return np.log(numbers)

    @property
    def features(self) -> np.ndarray:
        return softmax(self.scores, axis=1)

    @cached_property
    def _donors(self) -> np.ndarray:
        """Scores have no distribution of their own. Each state's is the observed turns, reweighted to match it."""
        likelihood, weights = self.features, np.full(len(self.states), 1 / len(self.states))
        for _ in range(100):
            belonging = likelihood * weights / (likelihood @ weights)[:, None] + 1e-300
            weights = belonging.mean(axis=0)
        return belonging / belonging.sum(axis=0)

    def describe(self) -> str:
        kind = "log likelihoods" if self._are_logs else "likelihoods"
        empty = int(self.turns.main[self.columns[0]].isna().sum())
        gaps = f"; {empty:,} turns have none, and say nothing about their state" * bool(empty)
        return f"supplied {kind} of {listing(self.columns)}, which replicates resample from the observed turns{gaps}"

    def draw(
        self, values: Values, states: np.ndarray, rows: np.ndarray, position: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        donors = np.empty(len(states), np.int64)
        for state, chances in enumerate(self._donors.T):
            donors[states == state] = rng.choice(len(chances), (states == state).sum(), p=chances)
        return {name: self.turns.main[name].array.take(donors) for name in self.columns}
