"""A fitted model."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq import threads
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, generator, require_count, require_memory
from bayesseq.inference.convergence import Convergence
from bayesseq.workflow import display, prediction, reporting
from bayesseq.workflow.checks import Check, check
from bayesseq.workflow.criteria import Scores, score
from bayesseq.workflow.summary import summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesseq.workflow.model import Model

MOST_STORED_BYTES = 500e6  # of pointwise log-likelihood
DRAWS_A_CALL, SHOWN_ROWS = 10, 40


class Fit:
    """Draws or estimates of a model's parameters.

    Attributes
    ----------
    model
        What was fitted.
    values
        Each parameter's values, uncentred, with leading dimensions chain and draw. A point fit has one of each.
    record
        The method, its diagnostics, and any notes and warnings, as JSON.
    """

    def __init__(
        self, model: "Model", values: Values, record: dict[str, Any], errors: Values, statistics: Values
    ) -> None:
        self.model, self.values, self.record, self.errors, self.statistics = model, values, record, errors, statistics

    @classmethod
    def from_values(
        cls,
        model: "Model",
        values: Values,
        record: dict[str, Any],
        *,
        errors: Values | None = None,
        statistics: Values | None = None,
    ) -> "Fit":
        return cls(model, values, {"notes": {}, "warnings": []} | record, errors or {}, statistics or {})

    @classmethod
    def at_values(cls, model: "Model", values: Values) -> "Fit":
        record = {
            "method": "at",
            "log_likelihood": float(model.pointwise(model.arguments_at(values)).sum()),
            "n_parameters": sum(p.n_free for p in model.parameters if not p.integrated),
        }
        return cls.from_values(model, {name: value[None, None] for name, value in values.items()}, record)

    def aligned(self, reference: Values) -> "Fit":
        """With any arbitrary labels, such as those of hidden states, made to agree with these values."""
        return Fit(self.model, self.model.align(self.values, reference), self.record, self.errors, self.statistics)

    @property
    def method(self) -> str:
        return self.record["method"]

    @property
    def is_point(self) -> bool:
        return self.method in ("mle", "map", "at")

    @property
    def warnings(self) -> list[str]:
        return self.record["warnings"]

    @property
    def convergence(self) -> Convergence | None:
        return Convergence(**self.record["convergence"]) if "convergence" in self.record else None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        first = next(iter(self.values.values()), np.empty((1, 1)))
        return first.shape[0], first.shape[1]

    @property
    def n_draws(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def is_centred(self) -> bool:
        return self.method not in ("mle", "at")

    @cached_property
    def shown(self) -> Values:
        """The values as they are reported: contrasts centred, and derived quantities added."""
        return reporting.reported(self.model, self.values, centred=self.is_centred)

    def draws(self, chosen: Any = None) -> Iterator[Values]:
        """The values of each draw, or of the chosen ones, counting through one chain after another."""
        for number in range(self.n_draws) if chosen is None else chosen:
            yield {name: value[divmod(number, self.shape[1])] for name, value in self.values.items()}

    def spaced(self, most: int) -> np.ndarray:
        """The numbers of at most so many evenly spaced draws."""
        return np.linspace(0, self.n_draws, min(most, self.n_draws), endpoint=False).astype(int)

    def pointwise(self) -> np.ndarray:
        """The log-likelihood: chains by draws by units."""
        return self.log_likelihoods(slice(None), slice(None)).reshape(*self.shape, -1)

    def log_likelihoods(self, draws: slice, units: slice, spare: np.ndarray | None = None) -> np.ndarray:
        """Some draws, counting through one chain after another, by some units.

        `spare` is an earlier result to write over, as fresh memory can cost more than the kernel.
        """
        if "idata" in self.__dict__ and "log_likelihood" in self.idata:
            return self.idata["log_likelihood"]["y"].data.reshape(self.n_draws, -1)[draws, units]
        model, numbers, n = self.model, np.arange(self.n_draws)[draws], len(self.model.units.row[units])
        require_memory(8 * len(numbers) * n, "The pointwise log-likelihood", "fit.criteria() streams it instead.")
        result = spare if spare is not None and spare.shape == (len(numbers), n) else np.empty((len(numbers), n))

        def fill(first: int) -> None:
            chosen = np.divmod(numbers[first : first + DRAWS_A_CALL], self.shape[1])
            values = {name: value[chosen] for name, value in self.values.items()}
            for row, arguments in zip(result[first:], model.arguments_at_each(values, len(chosen[0])), strict=False):
                row[:] = model.pointwise(arguments)[units]

        list(threads.spread(fill, range(0, len(numbers), DRAWS_A_CALL)))
        return result

    @property
    def is_streamed(self) -> bool:
        """Whether the pointwise log-likelihood is too large to keep in `idata`."""
        return 8 * self.n_draws * len(self.model.units) > MOST_STORED_BYTES

    @cached_property
    def idata(self) -> xr.DataTree:
        """A plain DataTree for ArviZ."""
        return self.tree(log_likelihood=not self.is_streamed)

    def tree(self, *, log_likelihood: bool) -> xr.DataTree:
        model = self.model
        groups = {
            "posterior": reporting.dataset(model, self.shown | reporting.parts(model, self.shown)),
            "observed_data": reporting.dataset(model, {"y": model.likelihood.value}, ()),
        }
        if self.statistics:
            groups["sample_stats"] = reporting.dataset(model, self.statistics)
        if log_likelihood:
            groups["log_likelihood"] = self._log_likelihood()
        return xr.DataTree.from_dict(groups)

    def _log_likelihood(self) -> xr.Dataset:
        """`az.loo` fails on a unit that no parameter touches, such as a first event, so those vary by 1e-11."""
        pointwise = self.pointwise()
        if self.n_draws > 1:
            with np.errstate(invalid="ignore"):
                same = np.flatnonzero(np.abs(pointwise[0, 0] - pointwise[-1, -1]) < 1e-12)
            same = same[np.ptp(pointwise[..., same], axis=(0, 1)) < 1e-12]
            pointwise[..., same] += np.linspace(-1e-11, 1e-11, self.n_draws).reshape(*self.shape, 1)
        return reporting.dataset(self.model, {"y": pointwise})

    def attach_log_likelihood(self) -> None:
        """Add the pointwise log-likelihood to `idata`, even though it is over 500 MB."""
        self.idata["log_likelihood"] = xr.DataTree(self._log_likelihood())

    def summary(self, *, all: bool = False, ci_prob: float | None = None) -> pd.DataFrame:
        """A row for each population-level parameter, or with `all` for every one. A `note` marks doubtful rows."""
        return summarise(self, every=all, ci_prob=ci_prob)

    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients, `beta`."""
        labels = next((p.labels for p in self.model.parameters if p.name == "beta"), None)
        if labels is None or self.method == "at":
            raise ModelError("This fit has no estimated coefficients. Fit a model whose formula has terms.")
        matrix = self.errors["covariance"] if self.is_point else np.cov(self.shown["beta"].reshape(self.n_draws, -1).T)
        return pd.DataFrame(np.atleast_2d(matrix), index=labels, columns=labels)

    def criteria(self) -> pd.Series:
        """Deviance, AIC, AICC and BIC for a point fit; LOO, DIC and WAIC for draws."""
        return self.scores.table.copy()

    @cached_property
    def scores(self) -> Scores:
        return score(self)

    def predict(self, data: Any = None, *, random_seed: Any = 0) -> pd.DataFrame:
        """A row for each scored observation of `data` (by default, the fitted data), given only its past.

        Effects that the fit has not seen are integrated out, and learned from the earlier rows of their session.
        """
        with threads.using(None):
            return prediction.predict(self, data, generator(random_seed))

    def simulate(self, n: int | None = None, *, random_seed: Any = None) -> Any:
        """One data set, or a list of `n`, each from one posterior draw and fed by its own simulated past."""
        rng, count = generator(random_seed), 1 if n is None else require_count("n", n)
        draws = self.draws(rng.choice(self.n_draws, count, replace=count > self.n_draws))
        replicates = [self.model.draw(self.model.arguments_at(values), rng) for values in draws]
        return replicates[0] if n is None else replicates

    def check(self, statistics: Any = None, *, n: int = 200, free: bool = False, random_seed: Any = None) -> Check:
        """A posterior predictive check on `n` replicates.

        Parameters
        ----------
        statistics
            By default the model's own. Else names of those, or functions from a data set to a number or a Series:
            one, a list, or a dict by name.
        free
            Where a model's replicates are reined in by default because free runs die or explode, let them run.
        """
        rng = generator(random_seed)
        chosen = rng.choice(self.n_draws, require_count("n", n), replace=n > self.n_draws)
        return check(self.model, list(self.draws(chosen)), statistics, "posterior_predictive", free, rng)

    def plot(self, **options: Any) -> "Figure":
        """The family's main figure."""
        return self.model.plot_fit(self, **options)

    def report(self, path: str | os.PathLike[str], *, random_seed: Any = 0) -> None:
        """Write one HTML page with the data, the model and priors, estimates, diagnostics, checks and figures."""
        from bayesseq.workflow.report import report

        report(self, path, random_seed)

    def save(self, path: str | os.PathLike[str], *, log_likelihood: bool = True) -> None:
        """Write one netCDF file for `bs.load`. Without the log-likelihood it is far smaller, and loads alike."""
        from bayesseq.workflow.saving import save

        save(self, path, log_likelihood=log_likelihood)

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in ("model", "values", "record", "errors", "statistics")}

    def describe(self) -> list[str]:
        model, (chains, draws) = self.model, self.shape
        how = f"{self.method}" if self.is_point else f"{self.method}, {chains} chains of {draws:,} draws"
        lines = [f"{type(model).__name__} fit ({how}): {model.options.get('formula', '')}".removesuffix(": ")]
        lines.append(f"data: {model.data.size()}")
        if self.convergence:
            text = str(self.convergence)  # tempering rejects what NUTS would call a divergence, and counts none
            lines.append(f"diagnostics: {text if self.method == 'nuts' else text.rpartition(',')[0]}")
        if ladder := self.record.get("ladder"):
            rates = f"{min(ladder['swap_rates']):.2f} to {max(ladder['swap_rates']):.2f}"
            lines.append(
                f"ladder: {len(ladder['powers'])} rungs, swap rates {rates}, {sum(ladder['round_trips'])} round trips"
            )
        lines += self.record.get("remarks", [])
        if self.is_streamed:
            lines.append("idata lacks the pointwise log-likelihood (over 500 MB): fit.attach_log_likelihood() adds it")
        return lines + [f"warning: {message}" for message in self.warnings]

    def __repr__(self) -> str:
        table = summarise(self, most=SHOWN_ROWS).to_string(float_format=display.number, max_rows=SHOWN_ROWS)
        return "\n  ".join(self.describe()) + "\n" + table

    def _repr_html_(self) -> str:
        title, *lines = self.describe()
        table = display.table(summarise(self, most=SHOWN_ROWS), SHOWN_ROWS)
        return display.tag("b", title) + display.tag("pre", "\n".join(lines)) + table
