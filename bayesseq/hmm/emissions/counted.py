"""Channels of counted symbols: words, columns of counts, and codes."""

import re
from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.special import gammaln

from bayesseq.core.covariates import MOST_LEVELS
from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import Prior
from bayesseq.data.table import encode
from bayesseq.errors import ModelError, listing
from bayesseq.hmm.emissions.channel import Channel
from bayesseq.hmm.emissions.kinds import WORD
from bayesseq.hmm.terms import levels_by_turn, spelt_like

CONCENTRATION = 1.1  # just above 1, so that no word is impossible at the posterior mode
MOST_SYMBOLS, MOST_PROBABILITIES, MOST_COUNT = 200_000, 20_000_000, 2**24
SHARE = "state_share"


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
        if (size := len(self.groups[1]) * len(self.states) * len(self.symbols)) > MOST_PROBABILITIES:
            raise ModelError(
                f"by='{self.spec.by}' has {len(self.groups[1]):,} levels, which need {size:,} probabilities, and the "
                f"limit is {MOST_PROBABILITIES:,}. Group the levels, or use fewer {self.noun}s."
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


def _pieces(text: pd.Series) -> tuple[list[str], sparse.csr_array]:
    """What stands between spaces, and how often in each turn. Ordinary words span none, so each piece is read once."""
    split = pc.ascii_split_whitespace(pa.table({"text": text})[0].combine_chunks())
    found = split.flatten().dictionary_encode()
    ones, shape = np.ones(len(found), np.int64), (len(text), len(found.dictionary))
    used = sparse.csr_array((ones, found.indices.to_numpy(), split.offsets.to_numpy()), shape)
    return found.dictionary.to_pylist(), used


class Words(Counted):
    @cached_property
    def _all_words(self) -> tuple[sparse.csr_array, pd.Index]:
        from sklearn.feature_extraction.text import CountVectorizer

        text = self.turns.main[self.columns[0]].astype("string").fillna("").str.replace("\u2019", "'")
        stop = self.spec.stop_words
        stop = [word.lower() for word in stop] if isinstance(stop, tuple) else stop
        pieces, used = (
            _pieces(text) if self.spec.pattern == WORD else (text, sparse.eye_array(len(text), dtype=np.int64))
        )
        try:
            vectoriser = CountVectorizer(token_pattern=self.spec.pattern, stop_words=stop)
            counts = sparse.csr_array(used @ vectoriser.fit_transform(pieces))
            return counts, pd.Index(vectoriser.get_feature_names_out())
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
        edges, words = np.searchsorted(turn, np.arange(n_turns + 1)), pa.array(self.symbols, pa.large_string())
        turns = pa.LargeListArray.from_arrays(edges, words.take(symbol))
        return {self.columns[0]: pd.array(pc.binary_join(turns, pa.scalar(" ", pa.large_string())), dtype="str")}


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
        return self.learn(f"codes:{self.columns[0]}", self._codes)

    def _codes(self) -> list[str]:
        codes = self.turns.main.codes(self.columns[0])[1]
        if len(codes) > min(MOST_LEVELS, max(100, len(self.turns.main) / 3)):
            raise ModelError(
                f"'{self.columns[0]}' has {len(codes):,} different codes, like an id or free text. Group them, or "
                "use bs.hmm.Tokens."
            )
        return codes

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
