"""What one set of parameter values says about the turns, and about where a conversation will end."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesseq.errors import ModelError, require_count
from bayesseq.hmm.kernels import branches, chain, emitting, likelihood

if TYPE_CHECKING:
    from bayesseq.hmm.model import AbsorbingHMM

MOST_HORIZON = 100_000


class Parts(NamedTuple):
    """A transition matrix, taken apart. Each has a first dimension for rows of covariates."""

    continuation: np.ndarray  # the next state, given that there is one
    hazard: np.ndarray  # of ending; zero for labels
    split: np.ndarray  # the chance of success, given an ending

    def value(self, steps: int | None) -> np.ndarray:
        """Each state's chance of success: after so many more moves, or else whenever it is absorbed."""
        if steps is not None:
            return np.matvec(np.linalg.matrix_power(self.continuation, steps), self.split)
        hazard = np.maximum(self.hazard, 1e-290)[..., None]
        ends = np.stack([self.split, 1 - self.split], axis=-1)
        table = np.concatenate([self.continuation * (1 - hazard), ends * hazard], axis=-1)
        # Eliminating one state after another needs no subtraction, so it is exact for tiny hazards too.
        for k in range(table.shape[1]):
            table[:, k, k] = 0.0
            table[:, k] /= table[:, k].sum(axis=-1, keepdims=True)
            table += table[:, :, k, None] * table[:, None, k]
            table[:, :, k] = 0.0
        return table[..., -2]


def parts_at(model: "AbsorbingHMM", coefficients: np.ndarray, x: np.ndarray, session: np.ndarray) -> Parts:
    tree = model.tree
    return take_apart(model, branches.probabilities(coefficients, x, session, tree.bounds, tree.parent)[0])


def take_apart(model: "AbsorbingHMM", log_moves: np.ndarray) -> Parts:
    def shares(logs: np.ndarray) -> np.ndarray:
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    ends = log_moves[:, model.tree.leaves]
    return Parts(
        shares(log_moves[:, : len(log_moves)]).transpose(2, 0, 1),
        np.minimum(np.exp(ends).sum(axis=1).T, 1.0) * model.tree.absorbing,
        shares(ends)[:, model.outcomes.success].sum(axis=1).T,
    )


def checked_horizon(model: "AbsorbingHMM", horizon: int | None) -> int | None:
    """A total length. Without one a label is read now, as at a horizon of 1, and absorption whenever it comes."""
    if horizon is None:
        return None if model.tree.absorbing else 1
    if model.tree.absorbing:
        raise ModelError('horizon= is for ending="label". An absorbing model runs until it ends, so leave it out.')
    if require_count("horizon", horizon) > MOST_HORIZON:
        raise ModelError(f"horizon={horizon} cannot be used. Give a total length of at most {MOST_HORIZON:,} turns.")
    return int(horizon)


def value_in_cycle(cycle: Sequence[Parts], horizon: int | None) -> np.ndarray:
    """Each first state's chance of success, while the moves run through the cycle again and again."""
    if horizon is None:
        going, (ended, won) = np.eye(cycle[0].split.shape[1]), np.zeros((2, *cycle[0].split.shape))
        for step in cycle:
            ended, won = ended + np.matvec(going, step.hazard), won + np.matvec(going, step.hazard * step.split)
            going = going @ (step.continuation * (1 - step.hazard[..., None] + 1e-100))
        once = Parts(going / (going.sum(axis=-1, keepdims=True) + 1e-300), np.minimum(ended, 1), won / (ended + 1e-300))
        return (once if len(cycle) > 1 else cycle[0]).value(None)
    rounds, rest = divmod(horizon - 1, len(cycle))
    value, whole = cycle[rest].split, cycle[0].continuation
    for step in reversed(cycle[:rest]):
        value = np.matvec(step.continuation, value)
    for step in cycle[1:]:
        whole = whole @ step.continuation
    return Parts(whole, cycle[0].hazard, value).value(rounds)


def values_by_turn(cycle: Sequence[Parts], rows: np.ndarray, position: np.ndarray, horizon: int | None) -> np.ndarray:
    """Each state's chance of success at turns with these rows and positions. The cycle starts at position 0."""
    phase, turned = position % len(cycle), [[*cycle[n:], *cycle[:n]] for n in range(len(cycle))]
    result = np.array([value_in_cycle(each, horizon and 1) for each in turned])[phase, rows]
    if horizon is None or not len(early := np.flatnonzero(position < horizon - 1)):
        return result
    early, last = early[np.argsort(position[early], kind="stable")], int(position[early].max())
    edges = np.searchsorted(position[early], np.arange(last + 2))
    value = value_in_cycle(turned[(last + 1) % len(cycle)], horizon - last - 1)
    for t in range(last, -1, -1):
        value, chosen = np.matvec(cycle[t % len(cycle)].continuation, value), early[edges[t] : edges[t + 1]]
        result[chosen] = value[rows[chosen]]
    return result


class Process:
    def __init__(self, model: "AbsorbingHMM", arguments: Sequence[np.ndarray]) -> None:
        self.model, self.index, self.n = model, model.index, len(model.states)
        initial, opening, self.coefficients, *self.emission = arguments
        index = self.index
        self.log_start = likelihood.open_with(initial, opening, index.opening_x)[0][0]
        self.log_moves = branches.probabilities(
            self.coefficients, index.x, index.row_session, index.bounds, index.parent
        )[0]

    @cached_property
    def log_emit(self) -> np.ndarray:
        """Turns by padded states."""
        return emitting.emit(emitting.emitter(*self.emission), self.index)

    def _forward(self, log_emit: np.ndarray) -> tuple[np.ndarray, ...]:
        index = self.index
        return chain.forward(self.log_start, self.log_moves, log_emit, index.starts, index.later, index.row_of)

    @cached_property
    def _with_endings(self) -> np.ndarray:
        likelihood.add_endings(log_emit := self.log_emit.copy(), self.log_moves, self.index)
        return log_emit

    @cached_property
    def _in_hindsight(self) -> tuple[np.ndarray, ...]:
        return self._forward(self._with_endings)

    @property
    def steps(self) -> np.ndarray:
        """Each turn's log density given the earlier ones. A session's last includes its outcome."""
        return self._in_hindsight[0]

    @cached_property
    def _in_real_time(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps, filtered, predicted, moves = self._forward(self.log_emit)
        if not np.isfinite(steps).all():
            place = self.model.data.main.place(int(np.argmin(np.isfinite(steps))), self.model.channels[0].columns[0])
            raise ModelError(f"{place}: these parameters make the turn impossible. Give it some probability.")
        if not moves.size:
            filtered, predicted = np.exp(filtered), np.exp(predicted)
        return steps, filtered[:, : self.n], predicted[:, : self.n] / predicted.sum(axis=1, keepdims=True)

    @property
    def text_steps(self) -> np.ndarray:
        """As `steps`, without the outcomes."""
        return self._in_real_time[0]

    @property
    def filtered(self) -> np.ndarray:
        """P(state | the turns so far)."""
        return self._in_real_time[1]

    @property
    def predicted(self) -> np.ndarray:
        """P(state | the earlier turns, and that there is another)."""
        return self._in_real_time[2]

    @cached_property
    def _expectations(self) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones(len(self.index.ending))
        return likelihood.expectations(weights, *self._in_hindsight[1:], self.log_moves, self.index)

    @property
    def smoothed(self) -> np.ndarray:
        """P(state | all turns and the outcome)."""
        return self._expectations[0][:, : self.n]

    @property
    def moves_made(self) -> np.ndarray:
        """Origins by destination states: the expected number of each move, in hindsight."""
        return self._expectations[1][:, : self.n].sum(axis=2)

    @cached_property
    def parts(self) -> Parts:
        return take_apart(self.model, self.log_moves)

    def likeliest_path(self) -> np.ndarray:
        index = self.index
        return chain.likeliest_path(self.log_start, self.log_moves, self._with_endings, index.starts, index.row_of)

    def outcome_scores(self) -> np.ndarray:
        """log P(outcome | all turns, and that they ended there) for each session; zero if it is unfinished."""
        last = self.index.starts[1:] - 1
        ending = np.vecdot(self.filtered[last], self.parts.hazard[self.index.row_of[last]])
        scores = self.steps[last] - self.text_steps[last] - (np.log(ending) if self.model.tree.absorbing else 0.0)
        return np.where(self.index.ending >= 0, scores, 0.0)
