"""Climbing to a mode by EM, accelerated by SQUAREM. It only supplies starts, so it approximates any prior by a
Normal or by the default, and leaves pooled effects at zero."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, logit

from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.pooling import COEFFICIENT_SD
from bayesseq.core.priors import Prior
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.emissions.numeric import MEAN_SD, SD_RATE, SD_SHAPE, Points
from bayesseq.hmm.kernels import branches, likelihood
from bayesseq.hmm.kernels.index import Index
from bayesseq.inference.identify import FAINT_RIDGE

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

FAINT_COUNT = 1e-5  # keeps a probability whose estimate is zero off the boundary
SEPARATED_SD = 10.0  # in units
MOST_CYCLES, HOPELESS = 150, 1e-3  # the latter is a cycle's gain, as a share of the way to the best mode


def _prior_numbers(p: Parameter, key: str, default: np.ndarray | float) -> np.ndarray:
    """An argument of each element's prior, where that is a number."""
    if isinstance(p.prior, Prior):
        value = p.prior.arguments.get(key)
        return np.resize(value if isinstance(value, float | list) else default, p.shape)
    found = [prior.arguments.get(key) for prior in p.prior]
    return np.where([isinstance(v, float) for v in found], [v if isinstance(v, float) else 0 for v in found], default)


@dataclass(frozen=True)
class Regression:
    """Coefficients of multinomial choices. `design` maps each origin's own ones to its terms and branches."""

    members: np.ndarray
    design: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, slots: np.ndarray, mean: np.ndarray, precision: np.ndarray, unit: np.ndarray) -> "Regression":
        by_origin = slots.transpose(1, 0, 2).reshape(slots.shape[1], -1)
        members = np.array([np.unique(each[each >= 0]) for each in by_origin])
        return cls(members, (by_origin[:, :, None] == members[:, None]).astype(float), mean, precision, unit)

    def covariance(self, information: np.ndarray) -> np.ndarray:
        """Of each origin's coefficients, from the kernels' information."""
        size = self.design.shape[1]
        information = self.design.mT @ information.reshape(-1, size, size) @ self.design
        return np.linalg.inv(information + self.precision[self.members, None] * np.eye(len(information[0])))

    def penalty(self, beta: np.ndarray) -> float:
        return self.precision @ (beta - self.mean) ** 2 / 2

    def step(self, beta: np.ndarray, slopes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Newton's, from the gradient by terms, origins and branches, and shortened where it would leap."""
        gradient = np.vecmat(slopes.transpose(1, 0, 2).reshape(len(self.members), -1), self.design)
        move = np.matvec(covariance, gradient - (self.precision * (beta - self.mean))[self.members])
        move /= np.maximum(np.abs(move / self.unit[self.members]).max(axis=1, keepdims=True) / 1.5, 1.0)
        result = beta.copy()
        result[self.members] += move
        return result


class Step(NamedTuple):
    value: float  # the objective where the step began
    point: np.ndarray  # where it led
    covariance: np.ndarray | None  # of the moves' coefficients, which later steps may borrow


class Climber:
    """A point is a vector: the first state's logits, `beta`, the log table, means, log sds and the share's logit.

    `goal` is "mle", "map", or "draws" for the mode on the samplers' unconstrained scale. With `free_moves` the
    coefficients have no prior, as under "mle".
    """

    def __init__(self, model: "AbsorbingHMM", goal: str, *, free_moves: bool = False) -> None:
        self.model, self.index, self.n = model, model.index, len(model.states)
        self.has_prior, self.jacobian = goal != "mle", goal == "draws"
        named = {p.name: p for p in model.parameters}
        added = {
            p.name: np.maximum((_prior_numbers(p, "a", 1.0) - 1) * self.has_prior + self.jacobian, FAINT_COUNT)
            for p in model.parameters
            if p.support == "simplex"
        }
        self.added_first, self.added = added["initial"], model.arguments[3].evaluate(added)
        self.widths = np.array([len(c.symbols) for c in model.channels_of(Counted) for _ in c.groups[1]], np.int64)
        self.firsts = np.cumsum(self.widths) - self.widths
        self.centre, self.scale = np.hstack([np.zeros((2, 0)), *(c.moments for c in model.channels_of(Points))])[
            ..., None
        ]
        self.mixable = self.index.novel + np.bincount(
            np.repeat(np.arange(len(self.index.novel)), np.diff(self.index.mixed_pointers)),
            self.index.mixed_counts,
            len(self.index.novel),
        )

        def normal(p: Parameter) -> list[np.ndarray]:
            unit = np.broadcast_to(p.unit, p.shape)
            if free_moves or not self.has_prior:
                return [np.zeros(p.size), FAINT_RIDGE / unit**2, unit]
            return [_prior_numbers(p, "mu", 0.0), _prior_numbers(p, "sigma", COEFFICIENT_SD * unit) ** -2, unit]

        self.moves = Regression.of(model.moves.slots, *normal(named["beta"]))
        self.opening, terms = None, len(self.index.opening_x)
        if terms > 1:
            intercepts = np.repeat([[0.0], [COEFFICIENT_SD**-2], [1.0]], self.n, axis=1)
            slots = np.arange(terms * self.n).reshape(terms, 1, self.n)
            self.opening = Regression.of(slots, *np.hstack([intercepts, normal(named["beta_initial"])]))
        self.shapes = [(terms, self.n), named["beta"].shape, *(each.shape for each in model.arguments[3:])]
        edges = np.cumsum([0, *map(np.prod, self.shapes)])
        self.slices = [slice(*edges[place : place + 2]) for place in range(len(self.shapes))]

    def split(self, point: np.ndarray) -> list[np.ndarray]:
        return [point[part].reshape(shape) for part, shape in zip(self.slices, self.shapes, strict=True)]

    def _normalised(self, table: np.ndarray) -> np.ndarray:
        return table / np.repeat(np.add.reduceat(table, self.firsts), self.widths, axis=0) if len(table) else table

    def arguments(self, point: np.ndarray) -> list[np.ndarray]:
        first, beta, log_table, mean, log_sd, share = self.split(point)
        initial, coefficients = np.exp(first[0] - first[0].max()), np.append(beta, 0.0)[self.model.moves.slots][None]
        table = self._normalised(np.exp(log_table))
        return [initial / initial.sum(), first[1:], coefficients, table, mean, np.exp(log_sd), expit(share)]

    def values(self, point: np.ndarray) -> Values:
        return self.model.values_of(self.arguments(point)) | {"beta": self.split(point)[1].copy()}

    def point(self, values: Values) -> np.ndarray:
        initial, opening, _, table, mean, sd, share = self.model.arguments_at(values)
        pieces = [
            np.log(initial + 1e-12),
            opening,
            values["beta"],
            np.log(table + 1e-12),
            mean,
            np.log(sd),
            logit(share),
        ]
        return np.concatenate([each.ravel() for each in pieces])

    def from_guess(self, belonging: np.ndarray) -> np.ndarray:
        """The point that suits these probabilities of each turn's state."""
        point = np.zeros(self.slices[-1].stop)
        *_, mean, log_sd, share = self.split(point)
        mean[:], log_sd[:], share[:] = self.centre, np.log(self.scale), 2.0
        # While the states emit alike, the guess is all that tells them apart.
        guided, moves = self.index._replace(scores=np.log(belonging + 1e-3, order="C")), slice(self.slices[1].stop)
        for _ in range(2):
            point[moves] = self.step(point, index=guided).point[moves]
        return self.step(point, index=guided).point

    def step(self, point: np.ndarray, covariance: np.ndarray | None = None, index: Index | None = None) -> Step:
        """Without the `covariance` of an earlier step, it measures its own."""
        arguments, (first, beta, *_) = self.arguments(point), self.split(point)
        weights = np.ones(len(self.index.ending))
        found = likelihood.sweep(tuple(arguments), index or self.index, weights, covariance is None)
        objective = found.pointwise.sum() - self.moves.penalty(beta)
        if not np.isfinite(objective):
            return Step(-np.inf, point, covariance)
        if covariance is None:
            covariance = self.moves.covariance(found.information)
        first_prior, first = self._opening(found, first, *arguments[:2])
        emission_prior, emission = self._emissions(found, *arguments[3:])
        pieces = [first, self.moves.step(beta, found.gradients[2][0], covariance), *emission]
        objective += first_prior + emission_prior
        return Step(float(objective), np.concatenate([each.ravel() for each in pieces]), covariance)

    def _opening(
        self, found: likelihood.Sweep, logits: np.ndarray, initial: np.ndarray, opening: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The log prior of the first state's logits, and their next value."""
        if self.opening is None:
            total = found.firsts.sum(axis=1) + self.added_first
            return self.added_first @ np.log(initial), np.log(total / total.sum())
        x = self.index.opening_x
        start, information = likelihood.open_with(initial, opening, x)[1], np.zeros((1, *logits.shape, *logits.shape))
        branches.add_information(information, found.firsts[None], start, x, np.array([0, self.n]))
        covariance = self.opening.covariance(information)
        slopes = x @ (found.firsts - start[0]).T
        return -self.opening.penalty(logits.ravel()), self.opening.step(logits.ravel(), slopes[:, None], covariance)

    def _emissions(
        self, found: likelihood.Sweep, table: np.ndarray, mean: np.ndarray, sd: np.ndarray, share: np.ndarray
    ) -> tuple[float, list[np.ndarray]]:
        """The log prior of the emissions, and their next value."""
        d_table, d_mean, d_sd, d_share = found.gradients[3:]
        log_prior, log_table = (
            np.vdot(self.added, np.log(table)),
            np.log(self._normalised(table * d_table + self.added)),
        )
        weight = 1.0 if self.has_prior else FAINT_COUNT
        if len(mean):
            time, pull = found.time, weight / (MEAN_SD * self.scale) ** 2
            shape, rate = weight * (SD_SHAPE + 1 - self.jacobian), weight * SD_RATE * self.scale
            log_prior -= (pull * (mean - self.centre) ** 2 / 2 + shape * np.log(sd) + rate / sd).sum()
            move = (d_mean - pull * (mean - self.centre)) / (time / sd**2 + pull)
            squares = np.maximum(sd**2 * (sd * d_sd + time - 2 * move * d_mean) + time * move**2, 0.0)
            mean, sd = mean + move, (rate + np.sqrt(rate**2 + 4 * (time + shape) * squares)) / (2 * (time + shape))
        if len(share):
            added, tokens = weight * (1 + self.jacobian), self.mixable.sum()
            log_prior += added * np.log(share * (1 - share)).sum()
            share = (share * ((1 - share) * d_share + tokens) + added) / (tokens + 2 * added)
        return log_prior, [log_table, mean, np.log(sd), logit(share)]

    def climb(self, point: np.ndarray, tolerance: float, best: float = -np.inf) -> tuple[float, np.ndarray]:
        """Until a cycle of three steps gains less than `tolerance`, or far too little to reach the `best` value."""
        once, longest = self.step(point), 2.0
        with np.errstate(all="ignore"):  # a leap may overflow, and is then not taken
            for _ in range(MOST_CYCLES):
                twice = self.step(once.point, once.covariance)
                move, bend = once.point - point, twice.point - 2 * once.point + point
                length = min(max(np.sqrt(move @ move / (bend @ bend + 1e-300)), 1.0), longest)
                leap = self.step(point + 2 * length * move + length**2 * bend, once.covariance)
                if leap.value >= twice.value - 1.0 and (after := self.step(leap.point)).value >= twice.value:
                    reached, longest = leap.point, longest * (2 if length == longest else 1)
                else:
                    reached, longest, after = twice.point, max(length / 2, 1.0), self.step(twice.point)
                if not (gain := after.value - once.value) > 0:
                    break
                point, once = reached, after
                if gain < max(tolerance, HOPELESS * (best - once.value)):
                    break
        return once.value, point

    def separated(self, point: np.ndarray) -> np.ndarray:
        """Where `beta` runs off to, at a maximum without a prior on it: +1, -1, or 0."""
        beta, variance = self.split(point)[1], np.zeros(self.shapes[1])
        variance[self.moves.members] = np.diagonal(np.asarray(self.step(point).covariance), axis1=1, axis2=2)
        return np.sign(beta) * (variance > (SEPARATED_SD * self.moves.unit) ** 2) * (np.abs(beta) > self.moves.unit)
