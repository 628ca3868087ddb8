"""Priors as plain data."""

import inspect
import json
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np
import pymc as pm

from bayesseq.errors import ModelError, listing, suggestion

DISTRIBUTIONS = (
    *("Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "TruncatedNormal", "Uniform", "Beta"),
    *("HalfNormal", "HalfStudentT", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal", "Weibull"),
    *("Dirichlet", "LKJCorr"),
)
SUPPORTS = {
    "real": DISTRIBUTIONS[:16],
    "positive": DISTRIBUTIONS[5:16],
    "unit": DISTRIBUTIONS[5:8],
    "simplex": ("Dirichlet",),
    "correlation": ("LKJCorr",),
}
_KNOWN_COMPLETE = [("Normal", {"mu", "sigma"}), ("HalfNormal", {"sigma"}), ("Dirichlet", {"a"}), ("LKJCorr", {"eta"})]
_UNBOUNDED_ARGUMENTS = {"mu", "lower", "upper"}


class Prior:
    """A PyMC distribution's name and arguments, as in `Prior("Normal", sigma=1)`.

    An argument is a number, a list with a number for each element, or another `Prior`, which is then learned too.
    """

    def __init__(self, distribution: str, **arguments: Any) -> None:
        if distribution not in DISTRIBUTIONS:
            raise ModelError(
                f"'{distribution}' is not a distribution for priors. {suggestion(distribution, DISTRIBUTIONS)}"
            )
        takes = [name for name in inspect.signature(getattr(pm, distribution).dist).parameters if "args" not in name]
        if unknown := set(arguments) - set(takes):
            raise ModelError(f"{distribution} has no argument '{min(unknown)}'. It takes {listing(takes)}.")
        self.distribution = distribution
        self.arguments: Mapping[str, Any] = MappingProxyType(
            {name: self._checked(name, value) for name, value in arguments.items()}
        )
        _require_complete(distribution, tuple(sorted(arguments)))
        low, high = (self.arguments.get(*each) for each in (("lower", 0.0), ("upper", 1.0)))
        bounded = distribution == "Uniform" or {"lower", "upper"} <= set(arguments)
        if (
            bounded
            and all(isinstance(each, float | list) for each in (low, high))
            and np.any(np.greater_equal(low, high))
        ):
            raise ModelError(f"{self} has no room between lower and upper. Give lower the smaller number.")

    def _checked(self, name: str, value: Any) -> Any:
        if isinstance(value, Prior | Learned):
            return value
        array = np.asarray(value)
        signed = name in _UNBOUNDED_ARGUMENTS or (self.distribution, name) == ("Cauchy", "alpha")
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all() or not (signed or (array > 0).all()):
            kind = "finite" if signed else "positive"
            raise ModelError(
                f"{name}={value!r} cannot be used in {self.distribution}. Give a {kind} number or a Prior."
            )
        return array.astype(float).tolist()

    def to_dict(self) -> dict[str, Any]:
        arguments = {name: v.to_dict() if isinstance(v, Prior) else v for name, v in self.arguments.items()}
        return {"distribution": self.distribution, **arguments}

    @classmethod
    def from_dict(cls, description: Mapping[str, Any]) -> "Prior":
        fields: Any = {name: cls.from_dict(v) if isinstance(v, Mapping) else v for name, v in description.items()}
        return cls(**fields)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str) -> "Prior":
        return cls.from_dict(json.loads(text))

    def __reduce__(self) -> tuple[Any, ...]:
        return Prior.from_dict, (self.to_dict(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(str(self.distribution))

    def __repr__(self) -> str:
        def spell(value: Any) -> str:
            if isinstance(value, list):
                return f"[{listing(map(spell, value), 4)}]"
            return f"{value:.3g}" if isinstance(value, float) else str(value)

        return f"{self.distribution}({', '.join(f'{name}={spell(v)}' for name, v in self.arguments.items())})"


@cache
def _require_complete(distribution: str, names: tuple[str, ...]) -> None:
    """PyMC alone knows which sets of arguments define each distribution."""
    if (distribution, set(names)) in _KNOWN_COMPLETE:
        return
    try:
        getattr(pm, distribution).dist(**dict.fromkeys(names, 0.4))
    except (TypeError, ValueError) as error:
        raise ModelError(f"The arguments ({listing(names)}) do not define a {distribution} prior: {error}") from None


class Learned(str):
    """Inside a model, a prior's argument that is the parameter of this name."""
