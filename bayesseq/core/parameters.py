"""Parameters, and how they add up to a kernel's arguments."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from bayesseq.core.priors import Learned, Prior

Values = dict[str, np.ndarray]  # by parameter name
Role = Literal["population", "scale", "group", "latent"]


@dataclass(frozen=True, eq=False)
class Labelled:
    """An array with named dimensions, whose elements are spelt `name[label, label]`."""

    name: str
    coords: dict[str, Sequence[str]] = field(default_factory=dict)
    headline: bool = True  # shown by `summary()` without `all=True`

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def labels(self) -> list[str]:
        if self.name == "beta" and len(self.coords) == 1:
            return list(*self.coords.values())
        return [f"{self.name}[{', '.join(each)}]" if each else self.name for each in product(*self.coords.values())]


@dataclass(frozen=True, eq=False, kw_only=True)
class Derived(Labelled):
    """A reported function of the parameters. `compute` must allow any leading dimensions on the values."""

    compute: Callable[[Values], np.ndarray]
    invert: Callable[[np.ndarray], Values] | None = None  # lets `params` give this in place of a parameter


@dataclass(frozen=True, eq=False, kw_only=True)
class Parameter(Labelled):
    """One PyMC variable.

    Group effects and latent paths are integrated out by `mle` and `map`. Their prior's `sigma` should be `Learned`,
    which makes them non-centred in the graph and lets the sampler adapt how far to centre each.
    """

    prior: Prior | tuple[Prior, ...]  # one for all elements, or one for each
    role: Role = "population"
    support: str = "real"  # a key of `priors.SUPPORTS`
    start: float | np.ndarray | None = None  # by default, zero on the unconstrained scale
    unit: float | np.ndarray = 1.0  # a change, on the unconstrained scale, that moves a logit by about one
    terms: Mapping[str, Sequence[int]] = field(default_factory=dict)  # further names for sets of elements
    ridge: bool | np.ndarray = False  # which elements `ridge=` covers
    contrasts: np.ndarray | None = None  # each element's set (or -1): adding a constant to a set changes nothing
    absorber: tuple[int, np.ndarray] | None = None  # an intercept's place, and how often it takes up each set's mean
    references: np.ndarray | None = None  # the element of each set that `mle` fixes at zero; by default the first
    mean: tuple[str, np.ndarray] | None = None  # for deviations: the parameter and elements that they are added to
    correlation: str | None = None  # the Cholesky factor of the correlations along the last dimension

    @property
    def integrated(self) -> bool:
        return self.role in ("group", "latent")

    @property
    def scale(self) -> str | None:
        """For a group effect or latent path, the parameter that holds its sd, along its last dimension."""
        sigma = self.prior.arguments.get("sigma") if isinstance(self.prior, Prior) else None
        return str(sigma) if self.integrated and isinstance(sigma, Learned) else None

    @property
    def n_free(self) -> int:
        """How many parameters it counts as."""
        if self.support == "correlation":
            return math.comb(self.shape[0], 2)
        return self.size - (self.size // self.shape[-1] if self.support == "simplex" else len(self.fixed_by_mle))

    @property
    def fixed_by_mle(self) -> np.ndarray:
        if self.contrasts is None or self.integrated:
            return np.zeros(0, np.int64)
        sets, first = np.unique(self.contrasts, return_index=True)
        return first[sets >= 0] if self.references is None else self.references

    def set_means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each set of contrasts, and a last zero for the elements outside any set."""
        assert self.contrasts is not None
        inside = np.flatnonzero(self.contrasts >= 0)
        sets = self.contrasts[inside]
        averaging = csr_array(
            (1 / np.bincount(sets)[sets], (inside, sets)), shape=(self.size, sets.max(initial=-1) + 2)
        )
        return (values.reshape(-1, self.size) @ averaging).reshape(*values.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Argument:
    """An argument of the Score: a sum of elements picked from parameters."""

    picks: dict[str, np.ndarray]  # for each parameter, flat positions in the argument's shape; -1 adds nothing
    session: np.ndarray | int = -1  # the one session whose likelihood reads each element, or -1 for all

    @classmethod
    def of(cls, parameter: Parameter, session: np.ndarray | int = -1) -> "Argument":
        """A parameter as it is, with at least one dimension."""
        return cls({parameter.name: np.arange(parameter.size).reshape(parameter.shape or 1)}, session)

    @classmethod
    def zeros(cls, *shape: int) -> "Argument":
        return cls({"": np.full(shape, -1)})

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.picks.values())).shape

    def evaluate(self, values: Values, leading: tuple[int, ...] = ()) -> np.ndarray:
        """For values that all have these leading dimensions."""
        total = np.zeros((*leading, *self.shape))
        for name, picks in self.picks.items():
            if name:
                padded = np.concatenate([np.reshape(values[name], (*leading, -1)), np.zeros((*leading, 1))], axis=-1)
                total += padded.take(picks, axis=-1)
        return total

    def matrix(self, name: str, size: int) -> csr_array:
        """The derivatives of the flattened argument by a flattened parameter."""
        picks = self.picks.get(name, np.full(self.shape, -1)).ravel()
        rows = np.flatnonzero(picks >= 0)
        return csr_array((np.ones(len(rows)), (rows, picks[rows])), shape=(len(picks), size))

    def add_gradient(self, gradient: np.ndarray, totals: Values) -> None:
        """Add a gradient by this argument to the gradients by the parameters in `totals`."""
        for name in self.picks.keys() & totals.keys():
            total = totals[name].reshape(-1)
            total += np.bincount(self.picks[name].ravel() + 1, gradient.ravel(), total.size + 1)[1:]
