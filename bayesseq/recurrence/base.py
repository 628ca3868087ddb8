"""What the models of who speaks next share: the scored turns, predictions, replicates and checks."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.core import choice
from bayesseq.core.contract import Arguments, Statistic, Units
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, require_memory
from bayesseq.recurrence import replicates, statistics
from bayesseq.recurrence.shuffling import shuffle_apart
from bayesseq.workflow.model import Model


class TurnModel(Model):
    """Each scored turn is a choice among the seats of its session, so any two such models can be compared."""

    data_type = Turns
    data: Turns

    @abstractmethod
    def add_probabilities(self, arguments: Arguments, weights: np.ndarray, totals: np.ndarray) -> None:
        """Add each unit's weight times its candidates' probabilities to its row of `totals`."""

    @abstractmethod
    def redraw(
        self, arguments: Arguments, seats: np.ndarray, gaps: np.ndarray, uniforms: np.ndarray, totals: np.ndarray
    ) -> None:
        """One Gibbs sweep: redraw `seats[gaps]` given all other turns, and add their probabilities to `totals`."""

    @property
    def condition_on(self) -> int:
        return self.options["condition_on"]

    @property
    def repeats(self) -> bool:
        return self.options.get("repeats", True)

    @cached_property
    def scored(self) -> np.ndarray:
        self.data.require_speakers()
        scored = self.data.scored(self.condition_on) & (self.data.seat_of >= 0)
        if not scored.any():
            raise ModelError(f"No turn is left to score after the first {self.condition_on}. Lower condition_on.")
        return scored

    @cached_property
    def units(self) -> Units:
        turns, rows = self.data, np.flatnonzero(self.scored)
        scoring = {
            "speakers": np.array(turns.speakers)[turns.speaker_of[rows]],
            "roster": turns.seat_names,
            "repeats": self.repeats,
        }
        return Units("turn", turns.session_of[rows], rows, scoring)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return statistics.DEFAULTS

    @cached_property
    def column_rules(self) -> dict[str, str]:
        """How each column of the turns is treated in replicates."""
        return replicates.column_rules(self.data, {})

    def permuted(self, rng: np.random.Generator) -> Turns:
        """Columns that are set before anyone speaks stay in place, and so does a ban on repeats."""
        turns, stay = self.data, [name for name, rule in self.column_rules.items() if rule == "exogenous"]
        if self.repeats:
            return turns.shuffled(rng, stay)
        firsts = turns.starts[:-1] + np.maximum(turns.history, self.condition_on)
        return turns.reordered(shuffle_apart(turns.seat_of, turns.starts, firsts, rng), stay)

    def predict(self, draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
        turns, units = self.data, self.units
        shape = len(units), np.diff(turns.seat_starts).max()
        require_memory(10 * shape[0] * shape[1], "Ranking every candidate", "Predict fewer sessions at a time.")
        probabilities = np.zeros(shape)
        for arguments, weights in draws:
            self.add_probabilities(arguments, weights, probabilities)
        first = turns.seat_starts[units.session]
        probabilities[np.arange(probabilities.shape[1]) >= np.diff(turns.seat_starts)[units.session, None]] = -1.0
        rank, best = choice.mid_ranks(probabilities, turns.seat_of[units.row] - first)
        return pd.DataFrame(
            {
                "rank": rank,
                "predicted_speaker": turns.speaker_values[turns.seat_speaker[first + best]],
                "predicted_probability": probabilities.max(axis=1),
            }
        )

    def null_log_likelihood(self) -> float:
        """Every candidate is equally likely."""
        return float(self.pointwise([np.zeros(shape) for shape in self.likelihood.shapes]).sum())

    def assumptions(self) -> list[str]:
        lines = [line for line in self.data.describe() if line.startswith(("roster", "missing", "'", "prepared"))]
        lines.append(f"the previous speaker {'may' if self.repeats else 'cannot'} speak again")
        if self.condition_on:
            lines.append(f"the first {self.condition_on} turns of each session are history, and are not scored")
        return lines + replicates.describe(self.column_rules)


def turn_model(fit: Any, analysis: str) -> TurnModel:
    if not isinstance(model := getattr(fit, "model", None), TurnModel):
        raise ModelError(f"{analysis}() needs a fit of RecurrentMultinomial, MarkovChain or MixtureTransition.")
    return model
