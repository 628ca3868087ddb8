"""From a formula's terms to labelled coefficients, through a family's table of terms."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesseq.core.covariates import FUNCTIONS, Expansion, Feature
from bayesseq.core.formula import Factor, Term, parse
from bayesseq.errors import ModelError, require_memory, suggestion

MOST_COEFFICIENTS = 10_000


class TermTable:
    """The functions that a family's formulas may name. Each takes a context, then the formula's arguments."""

    tables: ClassVar[dict[str, "TermTable"]] = {}

    def __init__(self, family: str) -> None:
        self.family = family
        self.built_in: dict[str, Callable[..., Any]] = {}
        self.registered: dict[str, Callable[..., Any]] = {}  # by users
        TermTable.tables[family] = self

    def add[F: Callable[..., Any]](self, function: F) -> F:
        self.built_in[function.__name__] = function
        return function

    def register(self, name: str, function: Callable[..., Any]) -> None:
        if not name.isidentifier() or name in self.built_in or name in (*FUNCTIONS, "offset"):
            raise ModelError(f"'{name}' cannot name a term of your own. Use a plain name that is not built in.")
        self.registered[name] = function

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or name in self.registered

    def call(self, factor: Factor, *context: Any) -> Any:
        function = self.built_in.get(factor.name) or self.registered.get(factor.name)
        if function is None:
            known = [*self.built_in, *self.registered, *FUNCTIONS]
            raise ModelError(
                f"'{factor.name}' is not a term. {suggestion(factor.name, known)}"
                f" A term of your own must first be registered with bayesseq.{self.family}.register_term()."
            )
        try:
            inspect.signature(function).bind(*context, *factor.args, **dict(factor.kwargs))
        except TypeError as error:
            takes = ", ".join(list(inspect.signature(function).parameters)[len(context) :])
            raise ModelError(f"{factor}: {error}. Write it as {factor.name}({takes}).") from None
        return function(*context, *factor.args, **dict(factor.kwargs))


@dataclass(frozen=True, eq=False)
class Coefficient:
    features: tuple[Feature, ...]  # none for the intercept
    terms: tuple[str, ...]  # the names under which priors and values can reach it, beside its label
    implied: bool = False  # only a `*` brought it in, so it is left out if it is not identified
    contrast: str | None = None  # names a set of coefficients among which only differences matter

    @property
    def label(self) -> str:
        return ":".join(feature.label for feature in self.features) or "Intercept"

    @property
    def key(self) -> frozenset[str]:
        return frozenset(feature.label for feature in self.features)

    @property
    def spread(self) -> float:
        return math.prod(feature.spread for feature in self.features)

    @property
    def magnitude(self) -> float:
        return math.prod(feature.magnitude for feature in self.features)


@dataclass(frozen=True)
class Design:
    coefficients: list[Coefficient]
    pooled: dict[tuple[str, ...], list[int]]  # for each group, the coefficients that vary across it
    offsets: list[Any]  # what stands inside each `offset()`

    @property
    def labels(self) -> list[str]:
        return [coefficient.label for coefficient in self.coefficients]

    def products(self, n_rows: int, values: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Coefficients by rows, from the values that each feature's payload has at the rows."""
        n = len(self.coefficients)
        require_memory(24 * n * n_rows, f"A design of {n:,} terms", "Use fewer, or pool them.")
        result = np.ones((n, n_rows))
        for row, coefficient in zip(result, self.coefficients, strict=True):
            for feature in coefficient.features:
                row *= values(feature.payload)
        return result

    def matrix(self, n_rows: int) -> np.ndarray:
        """Rows by coefficients, where every feature is a column that was read at the rows."""
        return self.products(n_rows, lambda column: column.array).T.copy()

    @property
    def varying(self) -> list[int]:
        return sorted({position for positions in self.pooled.values() for position in positions})


def make_design(
    formula: str,
    expand: Callable[[Factor], Expansion],
    *,
    intercept: bool,
    cancels: Callable[[Sequence[Feature]], bool] = lambda features: False,
    offsets: bool = False,
    left_out: Iterable[str] = (),
) -> Design:
    """`intercept` and `offsets` say whether the likelihood can have them.

    `cancels` says whether a product of features drops out of the likelihood. A category multiplied by such a product
    is coded by contrasts, as if the product were in the formula.
    """
    parsed = parse(formula)
    offset_terms = [term for term in parsed.terms if any(f.is_call and f.name == "offset" for f in term.factors)]
    for term in offset_terms:
        if not offsets or len(term.factors) > 1 or len(term.factors[0].args) != 1:
            advice = "Write it alone, like offset(log(exposure))." if offsets else "This model takes no offset."
            raise ModelError(f"{term} cannot be used. {advice}")
    terms = [term for term in parsed.terms if term not in offset_terms]
    terms += [term for pooled in parsed.pooled for term in pooled.terms]
    expansions = {factor: expand(factor) for factor in dict.fromkeys(f for term in terms for f in term.factors)}
    if sum(math.prod(len(expansions[f].features) for f in term.factors) for term in terms) > MOST_COEFFICIENTS:
        raise ModelError(f"The formula has over {MOST_COEFFICIENTS:,} coefficients. Pool them, as in (x | session).")
    has_intercept = intercept and parsed.intercept is not False
    coder = _Coder(expansions, cancels, terms, constant=has_intercept or not intercept)

    found: dict[frozenset[str], Coefficient] = {frozenset(): Coefficient((), ())} if has_intercept else {}
    keys_of: dict[Term, list[frozenset[str]]] = {}
    for term in dict.fromkeys(terms):
        coded = coder.coefficients(term)
        keys_of[term] = [new.key for new in coded]
        for new in coded:
            old = found.get(new.key, new)
            found[new.key] = replace(old, terms=old.terms + new.terms, implied=old.implied and new.implied)
    members: dict[tuple[str, ...], list[frozenset[str]]] = {}
    for pooled in parsed.pooled:
        if pooled.intercept and not intercept and not pooled.terms:
            raise ModelError(
                f"(1 | {':'.join(pooled.group)}) cancels from the likelihood: it shifts every candidate alike. "
                "Remove it, or pool a term instead."
            )
        keys = members.setdefault(pooled.group, [])
        if pooled.intercept if pooled.intercept is not None and intercept else has_intercept:
            keys.append(frozenset())
            found = {frozenset(): Coefficient((), ())} | found
        keys += [key for term in pooled.terms for key in keys_of[term]]

    dropped = set(left_out)
    kept = [coefficient for coefficient in found.values() if coefficient.label not in dropped]
    place = {coefficient.key: position for position, coefficient in enumerate(kept)}
    pools = {group: sorted({place[key] for key in keys if key in place}) for group, keys in members.items()}
    return Design(
        kept,
        {group: positions for group, positions in pools.items() if positions},
        [term.factors[0].args[0] for term in offset_terms],
    )


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number among the distinct rows, in order of appearance, and the first row of each."""
    kind = np.zeros(len(matrix), np.int64)
    for column in matrix.T:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kind = pd.factorize(kind * len(values) + codes)[0]
    return kind, np.flatnonzero(np.diff(np.maximum.accumulate(kind), prepend=-1))


class _Coder:
    """Treatment coding, by R's rule: a category loses its reference level where the rest of its term is present."""

    def __init__(
        self,
        expansions: dict[Factor, Expansion],
        cancels: Callable[[Sequence[Feature]], bool],
        terms: list[Term],
        constant: bool,
    ) -> None:
        self.expansions, self.cancels = expansions, cancels
        self.present = {self.names(slots) for term in terms for slots in self.slots(term)}
        self.constant = constant

    def slots(self, term: Term) -> Iterable[tuple[Any, ...]]:
        """The term once for each combination of its numeric features, with its categories as whole factors."""
        return product(*([f] if self.expansions[f].categorical else self.expansions[f].features for f in term.factors))

    def name(self, slot: Factor | Feature) -> str:
        if isinstance(slot, Feature):
            return slot.label
        return str(slot.args[0]) if slot.name == "C" else str(slot)

    def names(self, slots: Iterable[Any]) -> frozenset[str]:
        return frozenset(map(self.name, slots))

    def coefficients(self, term: Term) -> list[Coefficient]:
        result = []
        for slots in self.slots(term):
            choices, contrast = [], None
            alias = ":".join(map(self.name, slots))
            for slot in slots:
                if isinstance(slot, Feature):
                    choices.append([slot])
                    continue
                expansion, rest = self.expansions[slot], [other for other in slots if other is not slot]
                examples = [s if isinstance(s, Feature) else self.expansions[s].features[0] for s in rest]
                cancelled = self.cancels(examples)
                if cancelled and expansion.symmetric and all(isinstance(other, Feature) for other in rest):
                    reduced, contrast = False, alias
                else:
                    reduced = cancelled or (self.names(rest) in self.present if rest else self.constant)
                    self.constant |= not rest
                choices.append(expansion.features[reduced:])
            if not all(choices) and not term.implied and len(slots) == 1:
                raise ModelError(f"'{term}' has only one level, so it is constant and not identified. Remove it.")
            result += [Coefficient(each, (str(term), alias), term.implied, contrast) for each in product(*choices)]
        return result
