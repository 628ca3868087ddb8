"""Where a state can lead, as a tree of choices, and the parameters of the moves and of the first state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bayesseq.core.design import MOST_COEFFICIENTS, Coefficient, Design
from bayesseq.core.parameters import Parameter
from bayesseq.core.pooling import COEFFICIENT_SD
from bayesseq.core.priors import Prior
from bayesseq.errors import ModelError, listing
from bayesseq.hmm.outcomes import Outcomes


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

    def by_label(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Matrices of origins by destinations, keyed by term or within `beta`, as coefficients by label."""
        terms, (_, *shape) = self.terms.labels, self.slots.shape
        given, beta = dict(params), params.get("beta", 0)
        if isinstance(beta, Mapping):
            given = {key: value for key, value in given.items() if key != "beta"} | dict(beta)
        elif np.ndim(beta) == 3 and len(np.asarray(beta)) == len(terms):
            given |= dict(zip(terms, given.pop("beta"), strict=True))
        for p, term in enumerate(terms):
            if np.ndim(given.get(term, 0)) == 2:
                if list(np.shape(given[term])) != shape or np.asarray(given[term]).dtype.kind not in "iuf":
                    raise ModelError(
                        f"params for '{term}' need numbers, a row for each state and a column for each of "
                        f"{listing(self.tree.names, 20)}."
                    )
                given |= self._from_matrix(p, np.asarray(given.pop(term)))
        return given

    def _from_matrix(self, term: int, matrix: np.ndarray) -> dict[str, float]:
        """A term's coefficients by label, from a matrix of origins by branches with any references."""
        against = matrix - np.array([row[self.tree.references(k)] for k, row in enumerate(matrix)])
        slots, labels = self.slots[term], self.design.labels
        return {labels[slot]: value for slot, value in zip(slots[slots >= 0], against[slots >= 0], strict=True)}


def opening_parameters(states: list[str], design: Design) -> list[Parameter]:
    """The first state's probabilities, and a coefficient for each state and each term of `initial=`."""
    n, terms = len(states), design.coefficients[1:]
    initial = Parameter("initial", {"state": states}, n > 1, prior=Prior("Dirichlet", a=1), support="simplex")
    if not terms:
        return [initial]
    slopes = Parameter(
        "beta_initial",
        {"initial_term": [f"{term.label}:{state}" for term in terms for state in states]},
        prior=tuple(Prior("Normal", mu=0, sigma=COEFFICIENT_SD / term.spread) for term in terms for _ in states),
        unit=np.repeat([1 / term.magnitude for term in terms], n),
        ridge=True,
        contrasts=np.repeat(np.arange(len(terms)), n),
    )
    return [initial, slopes]
