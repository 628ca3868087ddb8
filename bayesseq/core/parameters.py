"""Parameters, the one spelling that reaches them, and how they add up to a kernel's arguments."""

import math
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array

from bayesseq.core.priors import SUPPORTS, Learned, Prior
from bayesseq.errors import ModelError, listing, suggestion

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


def _squeezed(text: str) -> str:
    return re.sub(r"\s", "", text).replace("'", '"')


def locate(parameters: Sequence[Parameter], given: Any, argument: str) -> Iterator[tuple[Parameter, np.ndarray, Any]]:
    """For each key (a variable, a term or a label), the parameter, its flat positions and the key's value.

    Wider keys come first, so that the more particular one wins.
    """
    if not hasattr(given, "items"):
        raise ModelError(f'{argument} must be a dict keyed by label, term or variable, like {{"beta": ...}}.')
    names = {p.name: (p, range(p.size)) for p in parameters}
    known: dict[str, tuple[Parameter, Sequence[int]]] = dict(names)
    if any(key not in names for key in dict(given.items())):
        known = {term: (p, positions) for p in parameters for term, positions in p.terms.items()}
        known |= {label: (p, [position]) for p in parameters for position, label in enumerate(p.labels)}
        known |= {f"beta[{label}]": each for label, each in known.items() if each[0].name == "beta"} | names
    squeezed = {_squeezed(name): each for name, each in known.items()}
    found = []
    for key, value in given.items():
        if (match := known.get(key) or squeezed.get(_squeezed(str(key)))) is None:
            raise ModelError(
                f"'{key}' in {argument} matches no parameter. {suggestion(key, known)} print(model) lists them."
            )
        found.append((match[0], np.array(match[1], dtype=int), value))
    return iter(sorted(found, key=lambda each: -len(each[1])))


def given_values(parameters: Sequence[Parameter], params: Any) -> Values:
    """The values in a user's `params`, with NaN for the elements that it leaves out."""
    values = {p.name: np.full(p.shape, np.nan) for p in parameters}
    flat: dict[str, Any] = {}
    for key, value in params.items() if hasattr(params, "items") else ():
        by_label = isinstance(value, Mapping) or (hasattr(value, "iloc") and value.index.dtype.kind == "O")
        flat |= {f"{key}[{label}]": each for label, each in value.items()} if by_label else {key: value}
    for parameter, positions, value in locate(parameters, flat if hasattr(params, "items") else params, "params"):
        whole = len(positions) == parameter.size
        try:
            array = np.asarray(value, dtype=float)
            fits = np.broadcast_to(array, parameter.shape if whole and array.size != len(positions) else array.shape)
            values[parameter.name].flat[positions] = np.broadcast_to(fits.ravel(), len(positions))
        except (TypeError, ValueError):
            needs = f"numbers of shape {parameter.shape}" if whole else f"one number, or {len(positions)}"
            raise ModelError(f"params for '{parameter.labels[positions[0]]}' cannot be used. Give {needs}.") from None
        if not np.isfinite(array).all():
            raise ModelError(f"params for '{parameter.name}' are not all finite. Give finite numbers.")
    for parameter in parameters:
        _require_support(parameter, values[parameter.name])
    return values


def _require_support(parameter: Parameter, value: np.ndarray) -> None:
    rules = {
        "positive": (lambda: value < 0, "must not be negative"),
        "unit": (lambda: (value < 0) | (value > 1), "must lie between 0 and 1"),
        "simplex": (lambda: (value < 0).any() or abs(value.sum(axis=-1) - 1) > 1e-6, "must be shares that sum to 1"),
    }
    if parameter.support in rules and np.any(rules[parameter.support][0]()):
        raise ModelError(f"params for '{parameter.name}' {rules[parameter.support][1]}. Correct them.")


def _ridge_prior(strength: Any) -> Prior:
    if isinstance(strength, bool) or not isinstance(strength, numbers.Real) or not 0 < float(strength) < math.inf:
        raise ModelError(f'ridge={strength!r} cannot be used. Give a positive number; for no penalty, use fit("mle").')
    return Prior("Normal", mu=0, sigma=1 / math.sqrt(2 * float(strength)))


def with_priors(parameters: Sequence[Parameter], priors: Any, ridge: Any) -> list[Parameter]:
    """The parameters under a user's `ridge` and `priors`. A nested prior adds a parameter of its own."""
    changes: list[tuple[Parameter, np.ndarray, Prior]] = []
    if hasattr(ridge, "items"):
        for parameter, positions, strength in locate(parameters, ridge, "ridge"):
            if parameter.role != "population" or parameter.support != "real":
                raise ModelError(f"ridge does not apply to '{parameter.name}'. Give it a prior with priors=.")
            covered = positions[np.broadcast_to(parameter.ridge, parameter.size)[positions]]
            changes.append((parameter, covered if len(covered) else positions, _ridge_prior(strength)))
    elif ridge is not None:
        prior = _ridge_prior(ridge)
        changes += [(p, np.flatnonzero(np.broadcast_to(p.ridge, p.size)), prior) for p in parameters if np.any(p.ridge)]
    changes += locate(parameters, {} if priors is None else priors, "priors")
    result = {p.name: p for p in parameters}
    learned: list[Parameter] = []
    for original, positions, prior in changes:
        parameter = result[original.name]
        _require_suitable(parameter, positions, prior)
        stem = parameter.name if len(positions) == parameter.size else f"{parameter.name}_{positions[0]}"
        prior = _unnested(prior, stem, learned)
        if len(positions) == parameter.size and (isinstance(original.prior, Prior) or parameter.support == "simplex"):
            result[parameter.name] = replace(parameter, prior=prior)
            continue
        each = list(parameter.prior) if isinstance(parameter.prior, tuple) else [parameter.prior] * parameter.size
        by_element = any(isinstance(value, list) for value in prior.arguments.values())
        for place, position in enumerate(positions):
            each[position] = _element_of(prior, place) if by_element else prior
        result[parameter.name] = replace(parameter, prior=tuple(each))
    return [*learned, *result.values()]


def _element_of(prior: Prior, place: int) -> Prior:
    return Prior(prior.distribution, **{k: np.ravel(v)[place] if np.ndim(v) else v for k, v in prior.arguments.items()})


def _require_suitable(parameter: Parameter, positions: np.ndarray, prior: Any) -> None:
    name = parameter.name if len(positions) == parameter.size else parameter.labels[positions[0]]
    if not isinstance(prior, Prior):
        raise ModelError(f"The prior for '{name}' is {prior!r}. Write it like bs.Prior(\"Normal\", sigma=1).")
    if parameter.integrated:
        instead = f"'{parameter.scale}'" if parameter.scale else "the parameters that govern it"
        raise ModelError(f"The prior of '{name}' follows from the model. Give one for {instead} instead.")
    floor = {"Uniform": 0.0, "TruncatedNormal": -np.inf}.get(prior.distribution)
    outside = floor is not None and parameter.support != "real" and np.min(prior.arguments.get("lower", floor)) < 0
    if floor is not None and parameter.support == "unit":
        outside = outside or np.max(prior.arguments.get("upper", 1.0 if floor == 0 else np.inf)) > 1
    if prior.distribution not in SUPPORTS[parameter.support] or outside:
        raise ModelError(
            f"{prior} does not keep '{name}' in its range ({parameter.support}). "
            f"Use one that does: {listing(SUPPORTS[parameter.support], 20)}."
        )
    if parameter.support in ("simplex", "correlation") and len(positions) < parameter.size:
        raise ModelError(f"'{name}' cannot have a prior of its own. Give one for all of '{parameter.name}'.")
    sizes = {1, len(positions), *(parameter.shape[-1:] if parameter.support == "simplex" else ())}
    if wrong := [key for key, value in prior.arguments.items() if np.size(value) not in sizes]:
        raise ModelError(f"'{wrong[0]}' in the prior for '{name}' needs one number, or {len(positions)}.")


def _unnested(prior: Prior, stem: str, learned: list[Parameter]) -> Prior:
    arguments = dict(prior.arguments)
    for key, value in arguments.items():
        if isinstance(value, Prior):
            name, support = f"{stem}_{key}", "real" if key in ("mu", "lower", "upper") else "positive"
            inner = Parameter(name, prior=_unnested(value, name, learned), role="scale", support=support)
            _require_suitable(inner, np.zeros(1, np.int64), value)
            learned.append(inner)
            arguments[key] = Learned(name)
    return Prior(prior.distribution, **arguments)
