"""The recurrent multinomial model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bayesseq.core import choice
from bayesseq.core.contract import Arguments
from bayesseq.core.covariates import ColumnValues
from bayesseq.core.design import Design
from bayesseq.core.ops import Likelihood
from bayesseq.core.parameters import Argument, Parameter
from bayesseq.core.priors import Prior
from bayesseq.data.reshaping import LENGTHS
from bayesseq.data.table import fold
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing, muted, require_choice, require_count, warn
from bayesseq.recurrence import baselines, replicates
from bayesseq.recurrence.base import TurnModel
from bayesseq.recurrence.history import History, split_features
from bayesseq.recurrence.terms import recurrence_design
from bayesseq.workflow.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MANY_REPEATS, SCARCE = 10, 20  # repeats are scarce if shuffled turns would have so many, and so many times as many
OF_THE_UTTERANCE = {*LENGTHS, "word", "text"}


class RecurrentMultinomial(TurnModel):
    """Who speaks next, from how long ago each candidate spoke (Schultz's recurrent multinomial model).

    Parameters
    ----------
    turns
        The data.
    formula
        Terms such as `lag(1:16) * role + (lag(1:2) | session)`.
    baseline
        "session" has one for each speaker in each session, "shared" one for each speaker, and "pooled" a speaker's
        effect plus a session's deviation. With one session the three are the same.
    repeats
        If False, the previous speaker is no candidate. By default that holds where nobody in the data ever speaks twice
        running, far beyond chance, and the formula has lags but no `lag(1)` to learn it from.
    pooling
        The distribution of the effects in `(terms | group)`.
    priors, ridge
        Priors by label, term or variable, and a ridge penalty as a number or a dict.
    condition_on
        So many leading turns of each session build history and are not scored.
    exogenous
        Columns of the turns that are set before anyone speaks, such as the agenda item. They may predict their own
        turn's speaker, and they stay in place in simulations.
    """

    def __init__(
        self,
        turns: Turns,
        formula: str,
        *,
        baseline: Literal["pooled", "session", "shared"] | None = "pooled",
        repeats: bool | None = None,
        pooling: Literal["normal", "student_t", "correlated"] = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        condition_on: int = 0,
        exogenous: str | Sequence[str] = (),
    ) -> None:
        require_choice("baseline", baseline, ["pooled", "session", "shared", None])
        require_choice("repeats", repeats, [None, True, False])
        exogenous = [exogenous] if isinstance(exogenous, str) else list(exogenous or ())
        if repeats is None:  # settled here, so that refits to parts of the data keep it
            repeats = self.restore(turns, {"formula": formula, "exogenous": exogenous}, {})._usual_repeats()
        super().__init__(
            turns,
            formula=formula,
            baseline=baseline,
            repeats=repeats,
            pooling=pooling,
            priors=priors,
            ridge=ridge,
            condition_on=require_count("condition_on", condition_on, 0),
            exogenous=exogenous,
        )
        if assumed := self._read_at_own_turn():
            warn(
                f"{listing(assumed)} predicts its own turn's speaker, which is right only if it is set before anyone "
                f"speaks. If so, pass exogenous={assumed}. If not, read it at an earlier turn: lag(1):{assumed[0]}."
            )

    @cached_property
    def design(self) -> Design:
        self.data.require_speakers()
        options, left_out = self.options, self.learned.get("left_out", [])
        return recurrence_design(options["formula"], self.data, options["exogenous"], self.learn, left_out)

    def _usual_repeats(self) -> bool:
        """If repeats are scarce and no coefficient can say so, every other lag makes up for it."""
        turns, sizes = self.data, np.diff(self.data.seat_starts)
        spoken, seen = np.bincount(turns.seat_of[turns.seat_of >= 0], minlength=turns.n_seats), turns.repeated.sum()
        by_chance = (spoken * (spoken - 1) / np.diff(turns.starts)[turns.seat_session])[sizes[turns.seat_session] > 2]
        if by_chance.sum() < max(MANY_REPEATS, SCARCE * seen):
            return True
        with muted():  # the model itself will warn
            split = [split_features(each) for each in self.design.coefficients]
        at_one = [rest for lags, rest in split if set(lags) == {1}]
        by_level = [all(getattr(f.payload, "indicates", None) is not None for f in rest) for rest in at_one]
        if any(by_level) or not any(set(lags) - {0} for lags, _ in split):
            return True
        if allowed := bool(seen or at_one or len(self._alone)):
            warn(
                f"{seen:,} turns repeat their speaker, against {by_chance.sum():,.0f} by chance. Without lag(1), the "
                "other lags make up for that. Add lag(1), or pass repeats=True to fit the formula as it is."
            )
        return allowed

    @property
    def _alone(self) -> np.ndarray:
        """The sessions in which one speaker would have to go on."""
        return np.flatnonzero((np.diff(self.data.seat_starts) < 2) & (np.diff(self.data.starts) > 1))

    def _read_at_own_turn(self, implied: bool = True) -> list[str]:
        """The turns' own columns that predict the speaker of the same turn."""
        split = (split_features(each) for each in self.design.coefficients if implied or not each.implied)
        return sorted({f.payload.name for lags, rest in split if 0 in lags for f in rest if f.payload.level == "row"})

    def identify(self) -> list[str]:
        for name in self._read_at_own_turn(implied=False):
            if OF_THE_UTTERANCE & set(fold(name).split("_")):
                raise ModelError(
                    f"A turn's own '{name}' is known only once its speaker is, so it cannot predict that speaker. "
                    f"Read it at an earlier turn, as in lag(1):{name}."
                )
        return super().identify()

    def advice(self, labels: list[str]) -> str:
        if not self.repeats and any("lag(1)" in label for label in labels):
            return "With repeats=False the previous speaker is no candidate, so start the lags at 2."
        if len(labels) > 1 and any(label.startswith(("recent", "holding")) for label in labels):
            return "A range is the sum of its lags: let recent() or holding() reach past the single lags."
        return ""

    @cached_property
    def scored(self) -> np.ndarray:
        turns, scored = self.data, super().scored
        if not self.repeats:
            problem = "{value} speaks twice running. Use turns.merge_repeats(), or allow it with repeats=True."
            turns.main.refuse(scored & turns.repeated, turns.options["speaker"], problem)
            if len(alone := self._alone):
                raise DataError(f"Session '{turns.session_names[alone[0]]}' has one speaker, so it needs repeats=True.")
        return scored

    @cached_property
    def history(self) -> History:
        return History(self.data, self.design, self.design.varying, self.scored, self.repeats)

    @property
    def _baseline(self) -> str | None:
        return self.learn("baseline", lambda: baselines.suited(self.data, self.options["baseline"]))

    @cached_property
    def _baselines(self) -> tuple[list[Parameter], Argument]:
        return baselines.baselines(self.data, self._baseline, self.scored)

    @cached_property
    def default_parameters(self) -> list[Parameter]:
        return [*self.coefficients.parameters, *self._baselines[0]]

    @cached_property
    def arguments(self) -> list[Argument]:
        return [self.coefficients.argument, self._baselines[1]]

    @property
    def likelihood(self) -> Likelihood:
        return self.history.likelihood

    @cached_property
    def column_rules(self) -> dict[str, str]:
        levels = {
            f.payload.name: f.payload.level
            for c in self.design.coefficients
            for f in c.features
            if isinstance(f.payload, ColumnValues)
        }
        exogenous = [*self.options["exogenous"], *self._read_at_own_turn()]
        return replicates.column_rules(self.data, levels | dict.fromkeys(exogenous, "exogenous"))

    def draw(self, arguments: Arguments, rng: np.random.Generator) -> Turns:
        seats, own_rows = self._simulator.simulate(arguments, rng, resample=True)
        return replicates.replicate(self.data, self.column_rules, seats, own_rows)

    @cached_property
    def _simulator(self) -> History:
        """A column that predicts its own turn must stay in place, also where a lag reads it."""
        if not (assumed := self._read_at_own_turn()):
            return self.history
        options = self.options | {"exogenous": [*self.options["exogenous"], *assumed]}
        return self.restore(self.data, options, self.learned).history

    def add_probabilities(self, arguments: Arguments, weights: np.ndarray, totals: np.ndarray) -> None:
        choice.add_probabilities(*arguments, self.likelihood.index, weights, totals)

    def redraw(
        self, arguments: Arguments, seats: np.ndarray, gaps: np.ndarray, uniforms: np.ndarray, totals: np.ndarray
    ) -> None:
        self.history.redraw(arguments, seats, self.data.scored(self.condition_on), gaps, uniforms, totals)

    def assumptions(self) -> list[str]:
        lines = [f"baselines: {baselines.MEANINGS[self._baseline]}"]
        if any("progress()" in label for label in self.design.labels):
            lines.append("progress() uses each session's final length, which looks ahead")
        return lines + super().assumptions()

    def plot_fit(self, fit: Fit, **options: Any) -> "Figure":
        from bayesseq.recurrence.plots import plot_lags

        return plot_lags(fit, **options)
