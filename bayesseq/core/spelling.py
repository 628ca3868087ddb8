"""The one spelling (variable, term or label) by which `params`, `priors` and `ridge` reach the parameters."""

import math
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesseq.core.parameters import Parameter, Values
from bayesseq.core.priors import SUPPORTS, Learned, Prior
from bayesseq.errors import ModelError, listing, suggestion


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
