"""The hidden Markov model with absorbing outcomes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pymc as pm

from bayesseq.core.contract import Arguments, Statistic, Units
from bayesseq.core.design import Design
from bayesseq.core.ops import Likelihood
from bayesseq.core.parameters import Argument, Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, listing, require_choice, require_count
from bayesseq.hmm import identification, indexing, observed, prediction, statistics
from bayesseq.hmm.emissions.binding import bind
from bayesseq.hmm.emissions.channel import Channel
from bayesseq.hmm.emissions.counted import Counted
from bayesseq.hmm.emissions.kinds import Emission, Scores, as_list
from bayesseq.hmm.fitting import estimation, labels
from bayesseq.hmm.kernels.index import Index
from bayesseq.hmm.moves import Moves, Tree, opening_parameters
from bayesseq.hmm.outcomes import Outcomes, read_outcomes
from bayesseq.hmm.process import Process
from bayesseq.hmm.simulation import Simulator
from bayesseq.hmm.terms import Covariates
from bayesseq.inference.point import Point
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_STATES = 64


class AbsorbingHMM(Model):
    """Conversations as paths through hidden states that end in an outcome (Alvero and Choi).

    Parameters
    ----------
    turns
        The data. It needs no speakers.
    formula
        Columns of the turns or sessions, and `lagged(x)`. A turn's own row drives the move out of it.
    states
        How many there are. With `Scores` emissions, the columns name them.
    emissions
        `bs.hmm.Tokens`, `TokenCounts`, `Codes`, `Gaussian` or `Scores`, or a list of them.
    outcome, success
        The column that holds each session's outcome, and the outcome (or several) whose probability is tracked.
        A session without one is unfinished.
    ending
        "absorbing" makes ending a move like any other. "label" takes the lengths as given.
    outcomes, ordered
        The outcomes as a list (from low to high, if `ordered`), or as a dict of nests, each a list.
    initial
        A formula for the first state.
    pooling
        The distribution of the effects in `(terms | group)`.
    priors, ridge
        Priors by term or variable, and a ridge penalty as a number or a dict.
    starts
        From how many places the search for modes sets out.
    """

    data_type = Turns
    data: Turns
    concave = False
    mean_is_typical = False

    def __init__(
        self,
        turns: Turns,
        formula: str = "1",
        *,
        states: int | None = None,
        emissions: Emission | Sequence[Emission],
        outcome: str = "outcome",
        success: Any = None,
        ending: Literal["absorbing", "label"] = "absorbing",
        outcomes: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
        ordered: bool = False,
        initial: str = "1",
        pooling: Literal["normal", "student_t", "correlated"] = "normal",
        priors: Mapping[str, Prior] | None = None,
        ridge: float | Mapping[str, float] | None = None,
        starts: int = 32,
    ) -> None:
        require_choice("ending", ending, ["absorbing", "label"])
        require_choice("ordered", ordered, [False, True])
        if not isinstance(outcome, str) or not isinstance(outcomes, Iterable | None) or isinstance(outcomes, str):
            raise ModelError("Give outcome= as the name of a column, and outcomes= as a list of its values.")
        super().__init__(
            turns,
            formula=formula,
            states=states if states is None else require_count("states", states),
            emissions=as_list(emissions),
            outcome=outcome,
            success=list(success) if isinstance(success, list | tuple | set) else success,
            ending=ending,
            outcomes=outcomes if isinstance(outcomes, Mapping | None) else list(outcomes),
            ordered=ordered,
            initial=initial,
            pooling=pooling,
            priors=priors,
            ridge=ridge,
            starts=require_count("starts", starts),
        )
        _ = self.covariates.alternating  # learned now, so that it holds for other data too
        if (priors or ridge) and len(self.states) > 1 and not self.named_states:
            labels.require_symmetric_priors(self)

    # The parts.

    @cached_property
    def named_states(self) -> list[str]:
        return next((list(each.columns) for each in self.options["emissions"] if isinstance(each, Scores)), [])

    @cached_property
    def states(self) -> list[str]:
        sizes = {len(each.columns) for each in self.options["emissions"] if isinstance(each, Scores)}
        sizes |= {self.options["states"]} - {None}
        if len(sizes) != 1 or max(sizes) > MOST_STATES:
            raise ModelError(f"Give states= as a number up to {MOST_STATES}. Scores need a column for each state.")
        return self.named_states or [str(number + 1) for number in range(sizes.pop())]

    @cached_property
    def channels(self) -> list[Channel]:
        return bind(self.options["emissions"], self.data, self.states, self.learn)

    def channels_of[C](self, kind: Callable[..., C]) -> list[C]:
        return [channel for channel in self.channels if isinstance(channel, kind)]  # type: ignore[arg-type, misc]

    @cached_property
    def emitted(self) -> list[str]:
        """The emissions' columns, as the covariates spell them."""
        speaker = self.data.options["speaker"]
        return ["speaker" if name == speaker else name for channel in self.channels for name in channel.columns]

    @cached_property
    def outcomes(self) -> Outcomes:
        return read_outcomes(self.data, self.options, self.learn)

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.states, self.outcomes, self.options["ending"] == "absorbing")

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates(self.options["formula"], self.data, self.learn, self.learned.get("left_out", []))

    @cached_property
    def opening(self) -> Covariates:
        return Covariates(self.options["initial"], self.data, self.learn)

    @cached_property
    def terms(self) -> Design:
        """The formula's, before each is multiplied by the moves."""
        return replace(self.covariates.design, pooled={}) if "unpooled" in self.learned else self.covariates.design

    @cached_property
    def moves(self) -> Moves:
        return Moves(self.terms, self.tree, self.learn("lost", lambda: identification.lost_terms(self)))

    @cached_property
    def design(self) -> Design:
        return self.moves.design

    @cached_property
    def unpooled(self) -> "AbsorbingHMM":
        """The model without its pooled effects, on which the search for modes runs."""
        if not self.design.pooled:
            return self
        pooled = {key for p in self.coefficients.parameters[1:] for key in (p.name, *p.labels)}
        priors = {key: prior for key, prior in (self.options["priors"] or {}).items() if key not in pooled}
        options = self.options | {"pooling": "normal", "priors": priors}
        plain = self.restore(self.data, options, self.learned | {"unpooled": True})
        plain.__dict__["channels"] = self.channels
        return plain

    @cached_property
    def index(self) -> Index:
        return indexing.build_index(self)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self)

    def process(self, values: Values) -> Process:
        return Process(self, self.arguments_at(values))

    def values_of(self, arguments: Arguments) -> Values:
        """The parameters behind the Score's arguments, but for the coefficients of moves."""
        found, shapes = {}, {p.name: p.shape for p in self.default_parameters}
        for place in (0, 1, 3, 4, 5, 6):
            for name, picks in self.arguments[place].picks.items():
                if name:
                    found[name] = np.empty(shapes[name])
                    found[name].flat[picks[picks >= 0]] = arguments[place][picks >= 0]
        return found

    # The contract.

    def identify(self) -> list[str]:
        return identification.identify(self)

    @cached_property
    def default_parameters(self) -> list[Parameter]:
        found = opening_parameters(self.states, self.opening.design)
        return [*self.coefficients.parameters, *found, *(p for channel in self.channels for p in channel.parameters)]

    @cached_property
    def arguments(self) -> list[Argument]:
        return indexing.build_arguments(self)

    @cached_property
    def likelihood(self) -> Likelihood:
        return observed.likelihood(self)

    @property
    def value_dims(self) -> tuple[str, ...]:
        return ("session", "step")

    @property
    def coords(self) -> dict[str, Sequence[Any]]:
        return super().coords | {"session": self.data.session_names}

    @cached_property
    def units(self) -> Units:
        return Units("session", np.arange(self.data.n_sessions), self.index.first_scored, observed.scoring(self))

    @property
    def n_observations(self) -> int:
        return len(self.data)

    @property
    def log_relabellings(self) -> float:
        return 0.0 if self.named_states else math.lgamma(len(self.states) + 1)

    def build(self) -> pm.Model:
        estimation.require_whole_sessions(self)
        return super().build()

    def draw(self, arguments: Arguments, rng: np.random.Generator) -> Turns:
        return self.simulator.draw(arguments, rng)

    def predict(self, draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
        return prediction.predict(self, draws)

    def null_log_likelihood(self) -> float:
        """One state and no covariates."""
        return observed.null_log_likelihood(self)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return statistics.defaults(self)

    def discrepancies(self, data: Any, arguments: Arguments, rng: np.random.Generator) -> dict[str, Any]:
        return statistics.discrepancies(Process(self if data is self.data else self.with_data(data), arguments))

    def search(self, method: str, rng: np.random.Generator, warm: Values | None) -> tuple[list[Values], dict[str, Any]]:
        return estimation.search(self, method, rng, warm)

    def starts(self, rng: np.random.Generator, warm: Values | None) -> list[Values]:
        return self.search("nuts", rng, warm)[0]

    def find_point(self, posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray) -> Point:
        return estimation.find_point(posterior, start, prior=prior, fixed=fixed)

    def find_transport(self, posterior: Posterior, start: np.ndarray) -> Transport:
        return estimation.find_transport(posterior, start)

    def align(self, draws: Values, reference: Values | None = None) -> Values:
        return draws if self.named_states else labels.align(self, draws, reference)

    def changed_mode(self, values: Values, reference: Values) -> bool:
        """Resampling alone moves the states a little, so this asks for thrice the usual difference."""
        plain = self.unpooled
        smoothed = (plain.process(each).smoothed for each in (values, values | reference))
        return labels.disagreement(*smoothed) > 3 * labels.SAME_MODE

    def permuted(self, rng: np.random.Generator) -> Turns:
        """What the turns emit is shuffled, and everything else stays in place."""
        emitted = {name for channel in self.channels for name in channel.columns}
        return self.data.shuffled(rng, [name for name in self.data.main.frame.columns if name not in emitted])

    def _given(self, params: Any) -> Values:
        """A term's coefficients may also come as a matrix of origins by destinations, against any reference."""
        return super()._given(self.moves.by_label(params) if isinstance(params, Mapping) else params)

    def assumptions(self) -> list[str]:
        outcomes, unfinished = self.outcomes, int((self.outcomes.of < 0).sum())
        ending = "ending is a move like any other" if self.tree.absorbing else "a label, with the lengths as given"
        lines = [
            f"states: {listing(self.states, 12)}; a turn's row drives the move out of it, measured against staying",
            *(f"emits: {channel.describe()}" for channel in self.channels),
            f"outcome ({outcomes.kind}): {listing(outcomes.levels)}; {ending}; success is {outcomes.successes}",
        ]
        lines += [f"{unfinished:,} sessions are unfinished, and count up to their last turn"] * bool(unfinished)
        lines += [
            f"{term} is left out of the {part}, where it is constant or collinear" for term, part in self.moves.lost
        ]
        if self.channels_of(Counted):
            lines.append("in replicates, turns keep their number of words, and other columns stay in place")
        if self.tree.absorbing:
            lines.append("a replicate that outlasts its session repeats those rows, and turn numbers count on")
        return lines

    def report_figures(self, fit: Fit) -> dict[str, "Figure"]:
        from bayesseq.hmm.plots import plot_states, plot_transitions

        return super().report_figures(fit) | {"The states": plot_states(fit), "The moves": plot_transitions(fit)}

    def plot_fit(self, fit: Fit, **options: Any) -> "Figure":
        from bayesseq.hmm.plots import plot_trajectories

        return plot_trajectories(fit, **options)
