"""The baselines that model transitions between speakers: Markov chains and the mixture transition distribution."""

from collections.abc import Mapping
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from bayesseq.core.contract import Arguments
from bayesseq.core.ops import Likelihood
from bayesseq.core.parameters import Argument, Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing, require_count
from bayesseq.inference.curvature import Layout
from bayesseq.inference.mode import maximise
from bayesseq.inference.point import Point
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.transport import Transport, whitening
from bayesseq.recurrence import chain_kernels as kernels
from bayesseq.recurrence import replicates
from bayesseq.recurrence.base import TurnModel
from bayesseq.recurrence.chain_modes import Search, Shares
from bayesseq.recurrence.history import seats_of_value
from bayesseq.recurrence.terms import MOST_LAG
from bayesseq.workflow.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CELLS = 500_000
MOST_MIXED_CELLS = 4_096  # mixing needs a dense Hessian
MOST_WHITENED_DENSELY = 1_000


class TransitionModel(TurnModel):
    """The next speaker comes from rows of `matrix`, renormalised over the session's roster."""

    mixes: ClassVar[bool]  # a row for each lag, and not one for the whole context
    concave = False  # there are no coefficients to separate; empty cells are reported as on the boundary

    def __init__(
        self,
        turns: Turns,
        *,
        order: int = 1,
        priors: Mapping[str, Prior] | None = None,
        ridge: None = None,
        condition_on: int | None = None,
    ) -> None:
        if (order := require_count("order", order)) > MOST_LAG:
            raise ModelError(f"order={order} reaches too far back. Use {MOST_LAG:,} at most.")
        if condition_on is not None and (condition_on := require_count("condition_on", condition_on, 0)) < order:
            raise ModelError(
                f"condition_on={condition_on} is too few for order {order}, which needs as many earlier turns. "
                f"Give every model that you compare condition_on={order}."
            )
        if ridge is not None:
            raise ModelError(
                f"{type(self).__name__} has probabilities, and no coefficients for ridge= to shrink. "
                'Smooth them with priors={"matrix": bs.Prior("Dirichlet", a=2)}.'
            )
        super().__init__(turns, order=order, priors=priors, ridge=ridge, condition_on=condition_on)
        if len(self.parameters) > len(self.default_parameters):
            raise ModelError("A Dirichlet prior cannot hold another prior. Give its a= as numbers.")

    @property
    def condition_on(self) -> int:
        return self.options["condition_on"] or self.options["order"]

    @property
    def _n_components(self) -> int:
        return self.options["order"] if self.mixes else 1

    @property
    def _span(self) -> int:
        return 1 if self.mixes else self.options["order"]

    @cached_property
    def _spoken(self) -> dict[str, int]:
        """The matrix's speakers, with their numbers of turns in the first data set."""
        turns = self.data
        turns.require_speakers()
        counts = np.bincount(turns.speaker_of[turns.seat_of >= 0], minlength=len(turns.speakers))
        return dict(self.learn("speakers", lambda: list(zip(turns.speakers, counts.tolist(), strict=True))))

    @cached_property
    def default_parameters(self) -> list[Parameter]:
        speakers, n = list(self._spoken), self._n_components
        if len(speakers) < 2:
            raise DataError(f"'{speakers[0]}' is the only speaker, so there are no transitions. Check speaker=.")
        if len(speakers) ** (self._span + 1) > (most := MOST_MIXED_CELLS if n > 1 else MOST_CELLS):
            raise ModelError(
                f"With {len(speakers)} speakers, the matrix would have {len(speakers)}^{self._span + 1} cells, and the "
                f"limit is {most:,}. Use turns.group_rare(), {'a lower order, ' * (self._span > 1)}or "
                "bs.RecurrentMultinomial."
            )
        weights = Parameter(
            "weights", {"lag": [str(d + 1) for d in range(n)]}, prior=Prior("Dirichlet", a=1), support="simplex"
        )
        matrix = Parameter(
            "matrix",
            {"earlier": [" > ".join(each) for each in product(speakers, repeat=self._span)], "speaker": speakers},
            headline=False,
            prior=Prior("Dirichlet", a=1 + 1 / len(speakers)),  # the mode adds one turn to a row, so it has no zeros
            support="simplex",
        )
        return [weights, matrix] if n > 1 else [matrix]

    @cached_property
    def arguments(self) -> list[Argument]:
        *weights, matrix = map(Argument.of, self.default_parameters)
        return [weights[0] if weights else Argument.zeros(1), matrix]

    @cached_property
    def _roster(self) -> kernels.Roster:
        turns, counts = self.data, np.array(list(self._spoken.values())) + 1.0
        column = pd.Index(list(self._spoken)).get_indexer(turns.speakers)[turns.seat_speaker]
        return kernels.Roster(turns.seat_starts, column, np.append(counts, counts.mean())[column])

    def _index(self, seats: np.ndarray) -> kernels.ChainIndex:
        units, n_sessions = self.units, self.data.n_sessions
        codes = kernels.contexts(self._roster, seats, units.row, self._n_components, self._span, len(self._spoken))
        pairs, keys = pd.factorize((codes * n_sessions + units.session[:, None]).ravel())
        context, session = np.divmod(keys, n_sessions)
        return kernels.ChainIndex(*self._roster, context, session, pairs.reshape(codes.shape), seats[units.row])

    @cached_property
    def likelihood(self) -> Likelihood:
        """Its value is the speaker of each scored turn, as a position in `turns.speakers`."""
        turns, rows = self.data, self.units.row
        return Likelihood(
            kernels.score,
            tuple(argument.shape for argument in self.arguments),
            turns.speaker_of[rows],
            self._index(turns.seat_of),
            lambda value: self._index(seats_of_value(turns, rows, value)),
            lambda arguments, rng: turns.seat_speaker[self._simulate(arguments, rng)[rows]],
        )

    def _state(self, arguments: Arguments, seats: np.ndarray) -> tuple[Any, ...]:
        return *arguments, self._roster, seats, self._span, self.data.session_of

    def _simulate(self, arguments: Arguments, rng: np.random.Generator) -> np.ndarray:
        rows = self.units.row
        return kernels.simulate(*self._state(arguments, self.data.seat_of), rows, rng.random(len(rows)))

    def draw(self, arguments: Arguments, rng: np.random.Generator) -> Turns:
        seats = self._simulate(arguments, rng)
        own_rows = replicates.borrowed_rows(self._donors, seats, self.scored, rng)
        return replicates.replicate(self.data, self.column_rules, seats, own_rows)

    @cached_property
    def _donors(self) -> tuple[np.ndarray, np.ndarray]:
        return replicates.donors(self.data)

    def add_probabilities(self, arguments: Arguments, weights: np.ndarray, totals: np.ndarray) -> None:
        kernels.add_probabilities(*self._state(arguments, self.data.seat_of), self.units.row, weights, totals)

    def redraw(
        self, arguments: Arguments, seats: np.ndarray, gaps: np.ndarray, uniforms: np.ndarray, totals: np.ndarray
    ) -> None:
        kernels.redraw(*self._state(arguments, seats), self.data.scored(self.condition_on), gaps, uniforms, totals)

    def _search(self, less: float | None) -> Search:
        """With each prior's concentration, less this, as extra counts; with None, of the likelihood alone."""
        extra = {"weights": np.zeros(1)}
        for p in self.parameters:
            assert isinstance(p.prior, Prior)
            given = np.array(p.prior.arguments["a"])
            given = given.reshape(p.shape) if given.size == p.size else np.broadcast_to(given.ravel(), p.shape)
            extra[p.name] = np.zeros(p.shape) if less is None else given - less
            if (extra[p.name] < 0).any():
                raise ModelError(f"With a below 1, the prior of '{p.name}' has no mode. Raise it, or use fit('nuts').")
        return Search(self.likelihood.index, extra["weights"], extra["matrix"])

    def starts(self, rng: np.random.Generator, warm: Values | None) -> list[Values]:
        return [each.values() for each in self._search(0.0).modes()]  # the Jacobian adds one to each count

    def find_point(self, posterior: Posterior, start: np.ndarray, *, prior: bool, fixed: np.ndarray) -> Point:
        if prior not in self._points:  # the search has starts of its own
            labels = [label for p in self.parameters for label in p.labels]
            self._points[prior] = self._search(1.0 if prior else None).point(labels)
        return self._points[prior]

    @cached_property
    def _points(self) -> dict[bool, Point]:
        return {}

    def find_transport(self, posterior: Posterior, start: np.ndarray) -> Transport:
        if self._n_components > 1 and posterior.size <= MOST_WHITENED_DENSELY:
            return super().find_transport(posterior, start)
        if self._n_components > 1:  # each step would spend its time on the dense root
            weights, matrix = self.arguments_at(posterior.constrain(start))
            root = self._search(0.0).rough_root(Shares(weights, matrix))
            return Transport(whitening(start, root, posterior.unit))
        rows = Layout(np.arange(posterior.size) // (len(self._spoken) - 1))  # they are independent
        mode = maximise(posterior.full, start, rows, posterior.unit, tolerance=1e-4)
        return Transport(whitening(mode.position, mode.root, posterior.unit), root=mode.root)

    def assumptions(self) -> list[str]:
        turns, order = self.data, self.options["order"]
        mixed = f"a mixture of the rows of the last {order} speakers"
        lines = [f"order {order}: {mixed if self._n_components > 1 else 'a row for each sequence of that many'}"]
        if turns.n_seats < turns.n_sessions * len(self._spoken):
            lines.append("each row is renormalised over the session's roster")
        if new := [name for name in turns.speakers if name not in self._spoken]:
            lines.append(f"speakers whom the matrix does not know get the average entry of a row: {listing(new)}")
        if new or (turns.seat_of < 0).any():
            lines.append("after a missing or unknown speaker, the speakers' overall shares stand in for the row")
        return lines + super().assumptions()

    def plot_fit(self, fit: Fit, **options: Any) -> "Figure":
        from bayesseq.recurrence.plots import plot_transitions

        return plot_transitions(fit, **options)


class MarkovChain(TransitionModel):
    """Who speaks next, with a row of probabilities for each sequence of `order` earlier speakers.

    Parameters
    ----------
    turns
        The data. Where rosters differ, each row is renormalised over those present.
    order
        With M speakers there are M^order (M - 1) parameters.
    priors
        A Dirichlet prior for `matrix`, whose labels read `matrix[earliest > latest, next]`.
    ridge
        Refused, as there are no coefficients.
    condition_on
        So many leading turns of each session are not scored: by default, and at least, `order`.
    """

    mixes = False


class MixtureTransition(TransitionModel):
    """Raftery's mixture transition distribution: P(b) is the sum over lags d of weights[d] * matrix[speaker at d, b].

    Parameters
    ----------
    turns
        The data. Where rosters differ, each row is renormalised over those present before mixing.
    order
        The number of lags. With M speakers there are M (M - 1) + order - 1 parameters.
    priors
        Dirichlet priors for `weights` and `matrix`.
    ridge
        Refused, as there are no coefficients.
    condition_on
        So many leading turns of each session are not scored: by default, and at least, `order`.
    """

    mixes = True
