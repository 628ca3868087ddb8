"""What a family supplies. `inference` and `workflow` know a model only through this class."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm

from bayesseq.core import graph
from bayesseq.core.design import TermTable
from bayesseq.core.ops import Likelihood
from bayesseq.core.parameters import Argument, Derived, Parameter, Values
from bayesseq.core.spelling import with_priors
from bayesseq.data.base import SessionData
from bayesseq.errors import DataError

Arguments = Sequence[np.ndarray]  # the Score's arguments at one set of parameter values
Statistic = Callable[[Any], Any]  # from a data set to a number, or to a Series or dict of numbers


@dataclass(frozen=True)
class Units:
    """What is scored. Units come in order of session, and in order of time within it."""

    name: str  # the dimension of the pointwise log-likelihood, such as "turn"
    session: np.ndarray
    row: np.ndarray  # each unit's first row in the data's sorted main table
    scoring: dict[str, Any]  # fits are comparable only if these agree, as do their rows. JSON or arrays

    def __len__(self) -> int:
        return len(self.row)


class Contract(ABC):
    """An immutable description, given wholly by `data`, `options` and `learned`. All else is a cached property.

    `options` holds the constructor's other arguments, by name. `learned` holds, as JSON, whatever was taken from
    the first data set and must stay for later ones: levels, constants of `scale()`, sizes behind default priors.
    """

    kinds: ClassVar[dict[str, type["Contract"]]] = {}
    data_type: ClassVar[type[SessionData]]
    concave: ClassVar[bool] = True  # the log-likelihood is, in the coefficients; that makes separation detectable
    mean_is_typical: ClassVar[bool] = True  # else, as with arbitrary labels, DIC counts parameters by the variance

    data: Any
    options: dict[str, Any]
    learned: dict[str, Any]

    def __init_subclass__(cls) -> None:
        Contract.kinds[cls.__name__] = cls

    # A family defines these.

    @property
    @abstractmethod
    def default_parameters(self) -> list[Parameter]:
        """The parameters under their default priors, each after those that its prior names."""

    @property
    @abstractmethod
    def arguments(self) -> list[Argument]:
        """How the parameters add up to the Score's arguments."""

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    @property
    @abstractmethod
    def units(self) -> Units: ...

    @abstractmethod
    def draw(self, arguments: Arguments, rng: np.random.Generator) -> Any:
        """A simulated data set, of the data's class."""

    @abstractmethod
    def predict(self, draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
        """The family's own columns of `Fit.predict`, a row for each unit.

        Each draw comes with a weight for each unit. A unit's weights sum to one, and many may be zero.
        Where a unit spans several rows of the data, the frame may instead have one for each of them: it then gives
        their positions in a column `row`, and their own `surprise`.
        """

    @abstractmethod
    def null_log_likelihood(self) -> float: ...

    @abstractmethod
    def assumptions(self) -> list[str]:
        """Lines for the printout."""

    # A family may redefine these.

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        """The default statistics of predictive checks, by name."""
        return {}

    @property
    def derived(self) -> list[Derived]:
        return []

    @property
    def groups(self) -> dict[str, list[str]]:
        """For each group that effects are pooled by, every session's level."""
        return {}

    @property
    def log_relabellings(self) -> float:
        """The log of the number of equal modes that `align` folds into one."""
        return 0.0

    @property
    def n_observations(self) -> int:
        """The sample size in BIC and AICC."""
        return len(self.units)

    @property
    def value_dims(self) -> tuple[str, ...]:
        """The dimensions of the observed variable. The first is that of the units."""
        return (self.units.name,)

    def pointwise(self, arguments: Arguments) -> np.ndarray:
        """log p(unit | past, parameters). A family with a latent path filters it out here."""
        return self.likelihood.score.forward(*arguments, self.likelihood.index)[0]

    def align(self, draws: Values, reference: Values | None = None) -> Values:
        """Draws (by chain and draw) whose arbitrary labels agree with each other, and with any `reference`."""
        return draws

    def replicate(self, arguments: Arguments, rng: np.random.Generator) -> Any:
        """The data set that a predictive check compares with, where a free run (`draw`) would die or explode.

        Either may leave a word for what went wrong in the data's `state["flag"]`, whose share a check reports.
        """
        return self.draw(arguments, rng)

    def discrepancies(self, data: Any, arguments: Arguments, rng: np.random.Generator) -> dict[str, Any]:
        """Further default statistics, of the observed data or a replicate, that depend on the parameters too."""
        return {}

    # The rest is shared.

    @classmethod
    def restore(cls, data: Any, options: dict[str, Any], learned: dict[str, Any]) -> Self:
        """A model from its three parts, without the checks of identification."""
        if not isinstance(data, cls.data_type):
            kind = cls.data_type.__name__
            raise DataError(f"{cls.__name__} needs bs.{kind}, not a {type(data).__name__}. Wrap it: bs.{kind}(table).")
        model = cls.__new__(cls)
        model.__dict__.update(data=data, options=options, learned=dict(learned))
        return model

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A model cannot be changed. Make a new one.")

    def __reduce__(self) -> tuple[Any, ...]:
        words = set(re.findall(r"\w+", " ".join(each for each in self.options.values() if isinstance(each, str))))
        tables = TermTable.tables.items()
        registered = {family: {name: t.registered[name] for name in words & set(t.registered)} for family, t in tables}
        return _rebuild, (type(self), self.data, self.options, self.learned, registered)

    @property
    def learn(self) -> Callable[[str, Callable[[], Any]], Any]:
        """`learn(key, compute)` gives what was computed from the first data set.

        It does not refer to the model, so parts that keep it make no cycle, and a replicate's model is freed at once.
        """
        return partial(_learn, self.learned)

    def with_data(self, data: Any) -> Self:
        """The same model for other data, with levels, constants and default priors as they were learned."""
        return self.restore(data, self.options, self.learned)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return with_priors(self.default_parameters, self.options.get("priors"), self.options.get("ridge"))

    @cached_property
    def blueprint(self) -> graph.Blueprint:
        return graph.blueprint(self.parameters, self.arguments)

    @property
    def coords(self) -> dict[str, Sequence[Any]]:
        coords: dict[str, Any] = {
            dim: range(n) for dim, n in zip(self.value_dims, self.likelihood.value.shape, strict=True)
        }
        return coords | {
            dim: labels for each in [*self.parameters, *self.derived] for dim, labels in each.coords.items()
        }

    def arguments_at(self, values: Values) -> list[np.ndarray]:
        return [argument.evaluate(values) for argument in self.arguments]

    def arguments_at_each(self, values: Values, n: int) -> Iterator[Arguments]:
        """For values whose leading dimension has `n` draws."""
        return zip(*(argument.evaluate(values, (n,)) for argument in self.arguments), strict=True)

    def build(self) -> pm.Model:
        """An ordinary PyMC model, with named dimensions and the observed variable `y`."""
        with pm.Model(model=None, coords=self.coords) as model:
            created = graph.add_variables(self.blueprint, {p.name: tuple(p.coords) for p in self.parameters})
            arguments = graph.score_arguments(self.blueprint, created)
            self.likelihood.observe("y", *arguments, dims=self.value_dims)
        return model


def _learn(learned: dict[str, Any], key: str, compute: Callable[[], Any]) -> Any:
    if key not in learned:
        learned[key] = json.loads(json.dumps(compute()))
    return learned[key]


def _rebuild(kind: type[Contract], data: Any, options: Any, learned: Any, registered: dict[str, Any]) -> Contract:
    """The users' terms that a model names travel with it to worker processes."""
    for family, terms in registered.items():
        TermTable.tables[family].registered.update(terms)
    return kind.restore(data, options, learned)
