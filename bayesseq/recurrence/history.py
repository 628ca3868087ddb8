"""A design on one data set: its arrays for the kernels, its choice index for any speakers, and its simulator."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesseq.core import choice
from bayesseq.core.choice_index import ChoiceIndexBuilder
from bayesseq.core.covariates import ColumnValues
from bayesseq.core.design import Coefficient, Design, distinct_rows
from bayesseq.core.ops import Likelihood
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, require_memory
from bayesseq.recurrence import gibbs, kernels, replicates
from bayesseq.recurrence.terms import Holding, Lags

_TABLE_OF_LEVEL = {"session": 0, "actor": 0, "exogenous": 1, "row": 2}


def split_features(coefficient: Coefficient) -> tuple[dict[int, float], list[Any]]:
    """A coefficient's lags and their weights (lag 0 if it has no history), and the features read there."""
    lagged = [f for f in coefficient.features if isinstance(f.payload, Lags)]
    if len(lagged) > 1:
        raise ModelError(f"{coefficient.label} multiplies two lag terms, which has no one earlier turn. Keep one.")
    anchor = next(iter(lagged or [f for f in coefficient.features if isinstance(f.payload, Holding)]), None)
    rest = [f for f in coefficient.features if f is not anchor]
    if anchor is None or isinstance(anchor.payload, Lags):
        return dict(anchor.payload.weights) if anchor else {0: 1.0}, rest
    if any(isinstance(f.payload, Holding) for f in rest):
        raise ModelError(f"{coefficient.label} multiplies two holding terms without a lag. Keep one.")
    return dict.fromkeys(range(1, anchor.payload.window + 1), 1 / anchor.payload.window), rest


def seats_of_value(turns: Turns, rows: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Each turn's seat, with other speakers at these rows. Kernels check no bounds, so this does."""
    speakers = turns.speaker_of
    speakers[rows] = value
    seats = turns.seats_for(speakers)
    if (bad := (seats[rows] < 0) | (speakers[rows] != value)).any():
        raise DataError(
            f"Element {bad.argmax()} of the value ({value[bad.argmax()]}) is not on its session's roster. "
            "Give positions in turns.speakers."
        )
    return seats


class History:
    """`varying` lists the coefficients that are read from their session's row, and not from the first."""

    def __init__(self, turns: Turns, design: Design, varying: Sequence[int], scored: np.ndarray, repeats: bool) -> None:
        self.turns, self.scored, self.repeats = turns, scored, repeats
        self.rows, self.n_coefficients = np.flatnonzero(scored), len(design.coefficients)
        self.varying = np.isin(np.arange(self.n_coefficients), varying)
        split = [split_features(coefficient) for coefficient in design.coefficients]
        keys = [(0 in lags, frozenset(f.label for f in features)) for lags, features in split]
        factors = dict(sorted(zip(keys, (features for _, features in split), strict=True), key=lambda pair: pair[0][0]))
        self.n_lagged = sum(not at_candidate for at_candidate, _ in factors)
        self.products = self._products(list(factors.values()))
        number = {key: k for k, key in enumerate(factors)}
        effects = [(d, j, number[keys[j]], w) for j, (lags, _) in enumerate(split) for d, w in lags.items()]
        columns = np.array(effects, dtype=float).reshape(-1, 4).T
        lag, coefficient, product = columns[:3].astype(np.int64, order="C")
        self.effects = kernels.Effects(lag, coefficient, product, columns[3].copy())

    def _products(self, products: list[list[Any]]) -> kernels.Products:
        turns = self.turns
        lengths = (turns.n_seats, len(turns.main), len(turns.main))
        tables: list[dict[frozenset[str], list[ColumnValues]]] = [{frozenset(): []} for _ in lengths]
        columns, windows = np.zeros((len(products), 3), np.int64), []
        for k, features in enumerate(products):
            windows.append([f.payload.window for f in features if isinstance(f.payload, Holding)])
            for j, table in enumerate(tables):
                own = [
                    f for f in features if isinstance(f.payload, ColumnValues) and _TABLE_OF_LEVEL[f.payload.level] == j
                ]
                table.setdefault(key := frozenset(f.label for f in own), [f.payload for f in own])
                columns[k, j] = list(table).index(key)
        size = sum(n * len(table) for n, table in zip(lengths, tables, strict=True)) + 3 * lengths[1] * self.n_lagged
        require_memory(8 * size, f"Multiplying by {len(products):,} covariates and categories", "Use fewer categories.")
        matrices = [np.ones((n, len(table))) for n, table in zip(lengths, tables, strict=True)]
        for matrix, table in zip(matrices, tables, strict=True):
            for column, factors in zip(matrix.T, table.values(), strict=True):
                for values in factors:
                    column *= values.array[turns.seat_session] if values.level == "session" else values.array
        width = max(map(len, windows), default=0)
        padded = np.array([each + [0] * (width - len(each)) for each in windows], np.int64).reshape(len(windows), width)
        return kernels.Products(matrices[0], matrices[1], matrices[2], columns, padded)

    @cached_property
    def likelihood(self) -> Likelihood:
        """Its value is the speaker of each scored turn, as a position in `turns.speakers`."""
        turns = self.turns
        shapes = (turns.n_sessions if self.varying.any() else 1, self.n_coefficients), (turns.n_seats,)
        value, index = turns.speaker_of[self.rows], self.index(turns.seat_of)
        total = choice.total_score, index
        return Likelihood(choice.score, shapes, value, index, self._index_of, self._draw_value, total)

    def _index_of(self, value: np.ndarray) -> choice.ChoiceIndex:
        return self.index(seats_of_value(self.turns, self.rows, value))

    def _draw_value(self, arguments: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        return self.turns.seat_speaker[self.simulate(arguments, rng, resample=False)[0][self.rows]]

    def index(self, seats: np.ndarray) -> choice.ChoiceIndex:
        turns, rows = self.turns, self.rows
        builder = ChoiceIndexBuilder(turns.seat_starts, turns.session_of[rows])
        read = kernels.read_turns(self.products, self.n_lagged, seats, turns.starts)
        position, kinds = turns.position[rows], {}
        # Distant lags come first, so that patterns share their roots whatever is pooled at the near ones.
        for lag in sorted({*self.effects.lag.tolist(), 0 if self.repeats else 1} - {0}, reverse=True):
            at = np.flatnonzero(self.effects.lag == lag)
            used, by_session = self.effects.product[at], bool(self.varying[self.effects.coefficient[at]].any())
            if (key := (used.tobytes(), by_session)) not in kinds:
                kinds[key] = distinct_rows(np.column_stack([read[:, used], turns.session_of * by_session]))
            kind, example = kinds[key]
            offset = -np.inf if lag == 1 and not self.repeats else 0.0
            values = read[example][:, used] * self.effects.weight[at]
            atoms = builder.add_atoms(values, self._flat(at, turns.session_of[example]), offset)
            units = np.flatnonzero((position >= lag) & (seats[np.maximum(rows - lag, 0)] >= 0))
            builder.add_entries(units, seats[rows[units] - lag], atoms[kind[rows[units] - lag]])

        at_candidate = np.flatnonzero(self.effects.lag == 0)
        changing = self.products.columns[self.effects.product[at_candidate], 1:].any(axis=1)
        every_seat = np.arange(turns.n_seats)
        fixed = self._candidate_atoms(builder, at_candidate[~changing], every_seat, turns.starts[turns.seat_session])
        option_node = builder.extend(np.zeros(turns.n_seats, np.int64), fixed)
        if changing.any():
            size = len(builder.table) * int(changing.sum())
            require_memory(80 * size, "A term that changes for every candidate", "Remove it.")
            units, options = builder.pairs_at(np.arange(len(builder.table)))
            atoms = self._candidate_atoms(builder, at_candidate[changing], options, rows[units])
            builder.add_entries(units, options, atoms)
        return builder.finish(option_node, seats[rows])

    def _flat(self, effects: np.ndarray, session: np.ndarray) -> np.ndarray:
        coefficient = self.effects.coefficient[effects]
        return coefficient + np.outer(session, self.varying[coefficient]) * self.n_coefficients

    def _candidate_atoms(
        self, builder: ChoiceIndexBuilder, effects: np.ndarray, seats: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        values = kernels.read_candidates(self.products, self.effects.product[effects], seats, rows)
        session = self.turns.seat_session[seats] * self.varying[self.effects.coefficient[effects]].any()
        kind, example = distinct_rows(np.column_stack([values, session]))
        return builder.add_atoms(values[example], self._flat(effects, session[example]))[kind]

    @cached_property
    def _donors(self) -> tuple[np.ndarray, np.ndarray]:
        return replicates.donors(self.turns)

    def simulate(
        self, arguments: Sequence[np.ndarray], rng: np.random.Generator, *, resample: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each turn's seat, and the row that gives its own columns."""
        turns, (ranges, donors) = self.turns, self._donors
        return kernels.simulate(
            *self._state(arguments),
            turns.seat_of,
            self.scored,
            turns.starts,
            turns.seat_starts,
            self.repeats,
            ranges * resample,
            donors,
            rng.random((len(turns.main), 2)),
        )

    def redraw(
        self,
        arguments: Sequence[np.ndarray],
        seats: np.ndarray,
        modelled: np.ndarray,
        gaps: np.ndarray,
        uniforms: np.ndarray,
        totals: np.ndarray,
    ) -> None:
        """A Gibbs sweep over the gaps, under the likelihood of the `modelled` turns."""
        turns = self.turns
        gibbs.redraw(
            *self._state(arguments),
            seats,
            modelled,
            turns.starts,
            turns.seat_starts,
            self.repeats,
            gaps,
            uniforms,
            totals,
        )

    def _state(self, arguments: Sequence[np.ndarray]) -> tuple[Any, ...]:
        coefficients = np.where(self.varying, arguments[0], arguments[0][:1])
        return coefficients, arguments[1], self.products, self.effects, self.n_lagged
