"""Where a state can lead, as a tree of choices, and a coefficient for each term and move."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bayesseq.core.covariates import Learn
from bayesseq.core.design import MOST_COEFFICIENTS, Coefficient, Design
from bayesseq.data.base import Column
from bayesseq.data.table import as_label, encode
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing, suggestion

MOST_OUTCOMES = 50
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True, eq=False)
class Outcomes:
    column: Column
    levels: list[str]
    nests: dict[str, list[str]]
    ordered: bool
    success: np.ndarray  # whether each level counts as one
    of: np.ndarray  # each session's level, or -1 if it is unfinished

    def label(self, level: str) -> str:
        return f"{self.column.name}[{level}]"


def read_outcomes(turns: Turns, options: Mapping[str, Any], learn: Learn) -> Outcomes:
    name, given = options["outcome"], options["outcomes"]
    if (column := turns.session_column(name)) is None:
        if turns.main.find(name) is None:
            raise DataError(f"There is no outcome column '{name}'. {suggestion(name, turns.column_names())}")
        codes = encode(turns.main[str(turns.main.find(name))])[0]
        highest = np.maximum.reduceat(codes, turns.starts[:-1])[turns.session_of]
        problem = "the outcome {value} differs from another in its session. Give each session one, or none."
        turns.main.refuse((codes >= 0) & (codes != highest), str(turns.main.find(name)), problem)
        raise DataError(f"'{name}' is spelt in several ways within a session. Give each session one outcome.")
    nests = {str(k): list(map(as_label, np.ravel(v))) for k, v in given.items()} if isinstance(given, Mapping) else {}
    listed = [level for nest in nests.values() for level in nest] or [as_label(level) for level in given or ()]
    levels = learn("outcomes", lambda: listed or encode(column.values)[1])
    if not 2 <= len(levels) <= MOST_OUTCOMES or len(set(levels)) < len(levels) or not all(nests.values()):
        raise DataError(
            f"The outcomes of '{name}' are {listing(levels) or 'all missing'}, and the model needs from 2 to "
            f"{MOST_OUTCOMES} different ones. Group them, or list them with outcomes=."
        )
    if options["ordered"] and nests:
        raise ModelError("Outcomes cannot be both ordered and nested. Give outcomes= as a list, from low to high.")
    if options["ordered"] and not listed and not all(level.lstrip("-").replace(".", "").isdigit() for level in levels):
        raise ModelError(f"The order of {listing(levels)} is unknown. List them from low to high with outcomes=.")
    of = encode(column.values, levels)[0]
    if (of == -2).any():
        raise DataError(f"{column.place(int(np.argmin(of)))}: the outcome is none of {listing(levels)}. Recode it.")
    of = np.where(turns.full_lengths > np.diff(turns.starts), -1, of)  # a split has cut off the ending
    return Outcomes(column, levels, nests, options["ordered"], _success(options, levels, nests), of)


def _success(options: Mapping[str, Any], levels: list[str], nests: dict[str, list[str]]) -> np.ndarray:
    given, plain = options["success"], [_TRUTH.get(level.lower(), level) for level in levels]
    if given is None and sorted(plain) != ["0", "1"] and not options["ordered"]:
        raise ModelError(f"Say which outcome's probability to track, with success=. They are {listing(levels)}.")
    if given is None:
        given = levels[-1] if options["ordered"] else "1"
    chosen = []
    for name in map(as_label, given if isinstance(given, list) else [given]):
        for level in [name] if name in levels else nests.get(name, [name]):
            if _TRUTH.get(level.lower(), level) not in plain:
                raise ModelError(f"success='{level}' is not an outcome. {suggestion(level, [*levels, *nests])}")
            chosen.append(levels.index(level) if level in levels else plain.index(_TRUTH.get(level.lower(), level)))
    if len(set(chosen)) in (0, len(levels)):
        raise ModelError("success= must name some of the outcomes, and not all. Change it.")
    return np.isin(np.arange(len(levels)), chosen)


@dataclass(frozen=True, eq=False)
class Move(Coefficient):
    name: str = ""

    @property
    def label(self) -> str:
        return self.name


class Tree:
    """The states come first among the branches. Each further choice has its first branch as the reference."""

    def __init__(self, states: list[str], outcomes: Outcomes, absorbing: bool) -> None:
        self.states, self.absorbing = states, absorbing
        self.names, self._bounds, self._parent = list(states), [0], [-1]
        self.shared: dict[int, str] = {}  # the steps of an ordered outcome share their slopes, under this name
        levels, label, column = outcomes.levels, outcomes.label, outcomes.column.name
        if outcomes.ordered:
            above = self._add(["end"]) if absorbing else -1
            for low, high in pairwise(levels):
                further = label(high) if high == levels[-1] else f"{column}[above {low}]"
                above = self._add([label(low), further], after=above) + 1
                self.shared[above] = f"{column}[higher]"
        else:
            nests = outcomes.nests or {
                level: [level] for level in np.array(levels)[np.argsort(outcomes.success, stable=True)]
            }
            names = [label(nest[0]) if len(nest) == 1 else f"{column}[any {name}]" for name, nest in nests.items()]
            first = self._add(names, after=None if absorbing else -1)
            for place, nest in enumerate(nests.values()):
                if len(nest) > 1:
                    self._add(list(map(label, nest)), after=first + place)
        self.bounds, self.parent = np.array([*self._bounds, len(self.names)]), np.array(self._parent)
        self.leaves = np.array([self.names.index(label(level)) for level in levels])

    def _add(self, names: Sequence[str], after: int | None = None) -> int:
        """Extend the last choice, or open a new one `after` a branch. Returns the first new branch."""
        if after is not None:
            self._bounds.append(len(self.names))
            self._parent.append(after)
        self.names += names
        return len(self.names) - len(names)

    def references(self, origin: int) -> np.ndarray:
        """For each branch, the one in its choice that it is measured against."""
        return np.repeat([origin, *self.bounds[1:-1]], np.diff(self.bounds))


@dataclass(frozen=True, eq=False)
class Moves:
    """`lost` holds the (term, part) pairs that the data cannot show, the parts being "continuation" and "split"."""

    terms: Design
    tree: Tree
    lost: Sequence[Sequence[str]]

    @cached_property
    def _laid_out(self) -> tuple[list[Coefficient], np.ndarray]:
        tree, n, lost = self.tree, len(self.tree.states), set(map(tuple, self.lost))
        if len(self.terms.labels) * n * len(tree.names) > MOST_COEFFICIENTS:
            raise ModelError(f"The moves need over {MOST_COEFFICIENTS:,} coefficients. Use fewer terms or states.")
        slots, found = np.full((len(self.terms.labels), n, len(tree.names)), -1), {}  # type: (Any, dict[str, Any])
        for p, term in enumerate(self.terms.coefficients):
            for k, origin in enumerate(tree.states):
                for b in np.flatnonzero(tree.references(k) != np.arange(len(tree.names))).tolist():
                    if (term.label, "continuation" if b < n else "split") not in lost:
                        name = (
                            f"{term.label}:{origin}->{(tree.shared.get(b) if term.features else '') or tree.names[b]}"
                        )
                        move = Move(term.features, (*term.terms, term.label), name=name)
                        slots[p, k, b] = found.setdefault(name, (len(found), move))[0]
        return [move for _, move in found.values()], slots

    @property
    def slots(self) -> np.ndarray:
        """Terms by origins by branches: each one's place in `beta`, or -1."""
        return self._laid_out[1]

    @cached_property
    def design(self) -> Design:
        pooled = {group: np.setdiff1d(self.slots[terms], [-1]).tolist() for group, terms in self.terms.pooled.items()}
        return Design(self._laid_out[0], pooled, [])

    def relabelled(self, order: np.ndarray) -> np.ndarray:
        """The places in `beta` to read when the new state k is the old state `order[k]`."""
        slots, places = self.slots, np.arange(len(self.design.coefficients))
        old = slots[:, order][:, :, np.append(order, np.arange(len(order), slots.shape[2]))]
        places[slots[slots >= 0]] = old[slots >= 0]
        return places

    def from_matrix(self, term: int, matrix: np.ndarray) -> dict[str, float]:
        """A term's coefficients by label, from a matrix of origins by branches with any references."""
        against = matrix - np.array([row[self.tree.references(k)] for k, row in enumerate(matrix)])
        slots, labels = self.slots[term], self.design.labels
        return {labels[slot]: value for slot, value in zip(slots[slots >= 0], against[slots >= 0], strict=True)}
