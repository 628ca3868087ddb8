"""An emission bound to data: its numbers, its parameters, and how to simulate it."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln, softmax

from bayesseq.core.covariates import Learn, numeric
from bayesseq.core.formula import Factor
from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.data.base import Column
from bayesseq.data.table import encode
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing
from bayesseq.hmm import emissions
from bayesseq.hmm.terms import by_turn, levels_by_turn

CONCENTRATION = 1.1  # just above 1, so that no word is impossible at the posterior mode
SD_SHAPE, SD_RATE, MEAN_SD = 2.0, 0.5, 2.5  # of the Gaussian's priors, in units of a column's sd
MOST_SYMBOLS, MOST_COUNT = 200_000, 2**24
SHARE = "state_share"


@dataclass(frozen=True, eq=False)
class Channel(ABC):
    spec: Any
    name: str  # of its main parameter
    turns: Turns
    states: list[str]
    learn: Learn

    @cached_property
    def columns(self) -> list[str]:
        """As the turns spell them."""
        names = getattr(self.spec, "columns", None) or [self.spec.column]
        found = [self.turns.main.find(self.turns.options["speaker"] if n == "speaker" else n) for n in names]
        if None in found:
            missing = names[found.index(None)]
            by_turn(self.turns, missing)
            raise DataError(f"'{missing}' is in a side table, so no state can emit it. Put it among the turns.")
        return list(map(str, found))

    def numbers(self, blank: float | None = None) -> np.ndarray:
        """Turns by columns. Given a `blank`, it fills the turns that have no value at all."""
        missing = self.turns.main.frame[self.columns].isna().to_numpy()
        empty = missing.all(axis=1) & (blank is not None)
        self.refuse(missing & ~empty[:, None], "the value is missing, and is emitted. Fill it in, or remove the turn.")

        def find(name: str) -> Column:
            column = self.turns.column(name, "row")
            return replace(column, values=column.values.mask(empty, blank)) if empty.any() else column

        return np.column_stack([numeric(Factor(name), find, self.learn)[1] for name in self.columns])

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        for place in np.flatnonzero(bad.any(axis=0)):
            self.turns.main.refuse(bad[:, place], self.columns[place], problem)

    @property
    def parameters(self) -> list[Parameter]:
        return []

    @property
    @abstractmethod
    def features(self) -> Any:
        """Turns by columns, dense or sparse, in which similar turns lie close together."""

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def draw(
        self, values: Values, states: np.ndarray, rows: np.ndarray, position: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        """The columns of turns in these states, which stand in for these observed `rows`."""


class Counted(Channel):
    """Multinomial counts of symbols, given each turn's total."""

    noun = "word"

    @property
    @abstractmethod
    def symbols(self) -> list[str]: ...

    @property
    @abstractmethod
    def counts(self) -> sparse.csr_array:
        """Turns by symbols."""

    @abstractmethod
    def written(self, turn: np.ndarray, symbol: np.ndarray, n_turns: int) -> dict[str, Any]:
        """The columns that hold these tokens, which come in order of turn."""

    @property
    def has_background(self) -> bool:
        return bool(getattr(self.spec, "background", False))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.asarray(self.counts.sum(axis=1)).astype(np.int64)

    @cached_property
    def groups(self) -> tuple[np.ndarray, list[str]]:
        """Each turn's level of `by`, and the levels."""
        if self.spec.by is None:
            return np.zeros(len(self.sizes), np.int64), [""]
        return levels_by_turn(self.turns, self.spec.by, self.learn)

    @property
    def parameters(self) -> list[Parameter]:
        if not 2 <= len(self.symbols) <= MOST_SYMBOLS:
            raise ModelError(
                f"'{self.columns[0]}' has {len(self.symbols):,} different {self.noun}s, and an emission needs from 2 "
                f"to {MOST_SYMBOLS:,}. Check the column, or change the vocabulary."
            )
        suffix = self.name.removeprefix("emission")
        coords: dict[str, Any] = {f"emission_group{suffix}": self.groups[1]} if self.spec.by else {}
        coords |= {"state": self.states, self.noun + suffix: self.symbols}
        found = [Parameter(self.name, coords, False, prior=Prior("Dirichlet", a=CONCENTRATION), support="simplex")]
        if self.has_background:
            found.append(Parameter(SHARE, prior=Prior("Beta", alpha=2, beta=2), support="unit", start=0.8))
        return found

    @cached_property
    def constant(self) -> np.ndarray:
        """The log of each turn's multinomial coefficient."""
        factorials = self.counts.astype(float)
        factorials.data = gammaln(factorials.data + 1)
        return gammaln(self.sizes + 1) - factorials.sum(axis=1)

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each count: its turn, its column among those of all groups, itself, and its background probability.

        The background is NaN where there is none.
        """
        found = self.counts.tocoo()
        turn, background = found.row.astype(np.int64), np.full(found.nnz, np.nan)
        if self.has_background:
            session = self.turns.session_of
            used = pd.Series(found.data).groupby(session[turn] * len(self.symbols) + found.col).cumsum() - found.data
            earlier = pd.Series(self.sizes).groupby(session).cumsum().to_numpy() - self.sizes
            background = used.to_numpy() / np.where(earlier > 0, earlier, np.nan)[turn]
        return turn, self.groups[0][turn] * len(self.symbols) + found.col, found.data, background

    @property
    def features(self) -> Any:
        counts = self.counts.astype(float)
        rarity = np.log1p(len(self.sizes) / (1 + np.bincount(counts.indices, minlength=counts.shape[1])))
        counts.data = np.sqrt(counts.data) * rarity[counts.indices]
        return sparse.diags_array(1 / np.sqrt((counts**2).sum(axis=1) + 1e-12)) @ counts

    def describe(self) -> str:
        parts = [f"{len(self.symbols):,} {self.noun}s of {listing(self.columns, 3)}"]
        parts += [f"for each level of {self.spec.by}"] * bool(self.spec.by)
        parts += ["mixed with the session's earlier words"] * self.has_background
        empty = int((self.sizes == 0).sum())
        return ", ".join(parts) + f"; {empty:,} turns have none, and say nothing about their state" * bool(empty)

    def draw(
        self, values: Values, states: np.ndarray, rows: np.ndarray, position: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        sizes, width = self.sizes[rows], len(self.symbols)
        turn = np.repeat(np.arange(len(rows)), sizes)
        table = values[self.name].reshape(-1, width).cumsum(axis=1)
        source = (self.groups[0][rows] * len(self.states) + states)[turn]
        edges = (table / table[:, -1:] + np.arange(len(table))[:, None]).ravel()
        symbol = np.minimum(np.searchsorted(edges, source + rng.random(len(turn)), "right") - source * width, width - 1)
        if self.has_background:
            first = np.cumsum(sizes) - sizes
            opening = first[np.arange(len(rows)) - position][turn]
            copies = (first[turn] > opening) & (rng.random(len(turn)) > values[SHARE])
            origin = np.arange(len(turn))
            origin[copies] = rng.integers(opening[copies], first[turn][copies])
            while copies[origin].any():  # a copy of a copy
                origin = origin[origin]
            symbol = symbol[origin]
        return self.written(turn, symbol, len(rows))


class Words(Counted):
    @cached_property
    def _all_words(self) -> tuple[sparse.csr_array, pd.Index]:
        from sklearn.feature_extraction.text import CountVectorizer

        text = self.turns.main[self.columns[0]].astype("string").fillna("").str.replace("\u2019", "'")
        stop = self.spec.stop_words
        stop = [word.lower() for word in stop] if isinstance(stop, tuple) else stop
        try:
            vectoriser = CountVectorizer(token_pattern=self.spec.pattern, stop_words=stop)
            return sparse.csr_array(vectoriser.fit_transform(text)), pd.Index(vectoriser.get_feature_names_out())
        except (ValueError, re.error) as error:
            if "empty vocabulary" in str(error):
                return sparse.csr_array((len(text), 0), dtype=np.int64), pd.Index([], dtype=str)
            raise ModelError(f"Tokens cannot use pattern={self.spec.pattern!r}: {error} Correct it.") from None

    def _vocabulary(self) -> list[str]:
        (counts, words), given = self._all_words, self.spec.vocabulary
        if not isinstance(given, tuple):
            return list(words[np.argsort(-counts.sum(axis=0), kind="stable")[:given]])
        if odd := [word for word in given if word != word.lower() or not re.fullmatch(self.spec.pattern, word)]:
            raise ModelError(f"The vocabulary holds {listing(map(repr, odd))}. List single words in lower case.")
        return list(given)

    @cached_property
    def symbols(self) -> list[str]:
        return self.learn(f"vocabulary:{self.columns[0]}", self._vocabulary)

    @cached_property
    def counts(self) -> sparse.csr_array:
        counts, words = self._all_words
        places = words.get_indexer(self.symbols)
        known = np.flatnonzero(places >= 0)
        choose = sparse.csr_array((np.ones(len(known), np.int64), (places[known], known)), (len(words), len(places)))
        return (counts @ choose).sorted_indices()

    def describe(self) -> str:
        beyond = 1 - self.sizes.sum() / max(self._all_words[0].sum(), 1)
        stopped = ", as are stop words" * bool(self.spec.stop_words)
        return f"{super().describe()}; the {beyond:.1%} of words beyond the vocabulary are left out{stopped}"

    def written(self, turn: np.ndarray, symbol: np.ndarray, n_turns: int) -> dict[str, Any]:
        words = np.array(self.symbols, dtype=object)[symbol].tolist()
        edges = np.searchsorted(turn, np.arange(n_turns + 1)).tolist()
        return {self.columns[0]: [" ".join(words[edges[t] : edges[t + 1]]) for t in range(n_turns)]}


class WordCounts(Counted):
    @property
    def symbols(self) -> list[str]:
        return list(self.spec.columns)

    @cached_property
    def counts(self) -> sparse.csr_array:
        counts = self.numbers()
        problem = f"{{value}} is not a count. Give whole numbers from 0 to {MOST_COUNT:,}, or use Gaussian emissions."
        self.refuse((counts < 0) | (counts > MOST_COUNT) | (counts != np.round(counts)), problem)
        return sparse.csr_array(counts.astype(np.int64))

    def written(self, turn: np.ndarray, symbol: np.ndarray, n_turns: int) -> dict[str, Any]:
        counts = np.bincount(symbol * n_turns + turn, minlength=len(self.columns) * n_turns)
        return dict(zip(self.columns, counts.reshape(-1, n_turns), strict=True))


class Categories(Counted):
    noun = "code"

    @cached_property
    def symbols(self) -> list[str]:
        return self.learn(f"codes:{self.columns[0]}", lambda: encode(self.turns.main[self.columns[0]])[1])

    @cached_property
    def counts(self) -> sparse.csr_array:
        codes = encode(self.turns.main[self.columns[0]], self.symbols)[0]
        problem = f"{{value}} is not among the fitted codes ({listing(self.symbols)}). Recode it, or leave it empty."
        self.refuse(codes[:, None] == -2, problem)
        coded = np.flatnonzero(codes >= 0)
        return sparse.csr_array((np.ones(len(coded), np.int64), (coded, codes[coded])), (len(codes), len(self.symbols)))

    def written(self, turn: np.ndarray, symbol: np.ndarray, n_turns: int) -> dict[str, Any]:
        codes = np.full(n_turns, -1)
        codes[turn] = symbol
        return {
            self.columns[0]: spelt_like(self.turns.main[self.columns[0]], self.symbols).take(codes, allow_fill=True)
        }


def spelt_like(column: pd.Series, labels: list[str]) -> Any:
    """The labels as an array of the column's own type, if it holds them all."""
    codes, first = np.unique(encode(column, labels)[0], return_index=True)
    return column.array.take(first[codes >= 0]) if (codes >= 0).sum() == len(labels) else pd.array(labels, dtype="str")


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


KINDS: dict[type, Any] = {
    emissions.Tokens: Words,
    emissions.TokenCounts: WordCounts,
    emissions.Codes: Categories,
    emissions.Gaussian: Points,
    emissions.Scores: Supplied,
}


def bind(specs: list[emissions.Emission], turns: Turns, states: list[str], learn: Learn) -> list[Channel]:
    """The first emission's parameter is `emission`, and each later one's `emission_<its first column>`."""
    channels: list[Channel] = []
    for spec in specs:
        column = re.sub(r"\W", "_", spec.column if hasattr(spec, "column") else spec.columns[0])
        name = f"emission_{column}" if any(each.parameters for each in channels) else "emission"
        channels.append(KINDS[type(spec)](spec, name, turns, states, learn))
    emitted = pd.Index([name for channel in channels for name in channel.columns])
    if emitted.has_duplicates:
        raise ModelError(f"'{emitted[emitted.duplicated()][0]}' is emitted twice, which counts it twice. Keep one.")
    return channels
