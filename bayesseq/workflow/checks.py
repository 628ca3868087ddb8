"""Prior and posterior predictive checks."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.core.contract import Arguments, Contract, Statistic
from bayesseq.core.parameters import Values
from bayesseq.errors import ModelError, interval_ends, muted, suggestion
from bayesseq.threads import spread
from bayesseq.workflow.garbage import collect_if_grown
from bayesseq.workflow.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CI_PROB = 0.9
EXTREME = 0.025
Measures = dict[tuple[str, ...], float]  # by statistic and element, the latter "" for a single number


@dataclass(frozen=True, repr=False, eq=False)
class Check(Result):
    """`table` has, for each statistic, its `observed` value, the replicates' mean and 90% interval, and `p`.

    `p` is the share of replicates above the observed value, with ties counting half. Near 0 or 1, it is `extreme`.
    An observed value that varies with the parameters is shown as its mean, and each replicate is shifted with it.
    """

    observed: pd.Series  # by statistic and element
    replicated: pd.DataFrame  # a row for each replicate
    flagged: dict[str, float]  # the shares of replicates that died, exploded or the like
    group: str
    _by_session: Callable[[], pd.DataFrame]

    @cached_property
    def by_session(self) -> pd.DataFrame:
        """The table for each session on its own, from the same replicates."""
        return self._by_session()

    @cached_property
    def idata(self) -> xr.DataTree:
        """A variable for each statistic, for ArviZ's `plot_ppc_tstat`, `plot_ppc_interval` and the like."""
        observed, replicated = {}, {}
        for name in self.observed.index.unique(0):
            coords = {f"{name}_element": np.array(self.observed[name].index, dtype=str)}
            observed[name] = xr.DataArray(self.observed[name].to_numpy(), coords)
            draws = self.replicated[name].to_numpy().reshape(1, len(self.replicated), -1)
            replicated[name] = xr.DataArray(draws, {"chain": [0], "draw": self.replicated.index.to_numpy(), **coords})
        return xr.DataTree.from_dict({"observed_data": xr.Dataset(observed), self.group: xr.Dataset(replicated)})

    def plot(self, *, by_session: bool = False) -> "Figure":
        """A panel for each statistic. With `by_session`, those that are single numbers, across the sessions."""
        from bayesseq.workflow.plots import plot_check, plot_check_by_session

        return plot_check_by_session(self) if by_session else plot_check(self)


def _chosen(model: Contract, statistics: Any) -> dict[str, Statistic]:
    if statistics is None:
        return dict(model.statistics)
    if isinstance(statistics, Mapping):
        pairs = list(statistics.items())
    else:
        items = [statistics] if isinstance(statistics, str) or callable(statistics) else list(statistics)
        pairs = [(each if isinstance(each, str) else getattr(each, "__name__", "statistic"), each) for each in items]
    chosen: dict[str, Statistic] = {}
    for name, each in pairs:
        if not callable(each) and each not in model.statistics:
            raise ModelError(
                f"'{each}' is not one of this model's statistics. {suggestion(each, model.statistics)} "
                "Or pass a function of a data set."
            )
        unique = f"{name}_{len(chosen) + 1}" if name in chosen else str(name)
        chosen[unique] = each if callable(each) else model.statistics[each]
    return chosen


def _flattened(results: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> Measures:
    flat: Measures = {}
    for name, result in results.items():
        try:
            if hasattr(result, "items"):
                pairs = list(result.items())
            else:
                pairs = list(enumerate(result)) if np.ndim(result) else [("", result)]
            flat |= {(*prefix, name, str(key)): float(value) for key, value in pairs}
        except (TypeError, ValueError):
            raise ModelError(
                f"The statistic '{name}' returned a {type(result).__name__}. Return a number, or a Series of numbers."
            ) from None
    return flat


def _session_measures(statistics: dict[str, Statistic], data: Any) -> Measures:
    """A statistic with a keyword `by_session` gives a row for each session at once, which is far quicker."""
    quick = {name: f for name, f in statistics.items() if "by_session" in inspect.signature(f).parameters}
    tables: dict[str, Any] = {name: f(data, by_session=True) for name, f in quick.items()}  # type: ignore[call-arg]
    rows = {name: t.to_dict("index") if t.ndim == 2 else t.to_dict() for name, t in tables.items()}
    flat: Measures = {}
    for session in data.session_names:
        part = data.select([session]) if len(quick) < len(statistics) else None
        flat |= _flattened({n: rows[n][session] if n in quick else f(part) for n, f in statistics.items()}, (session,))
    return flat


def _paired(observed: pd.DataFrame, replicated: pd.DataFrame) -> pd.DataFrame:
    """Replicates that stand to the mean observed value as each does to its own, so that intervals agree with `p`."""
    return replicated + ((observed.mean() - observed) * (observed.max() > observed.min())).fillna(0.0)


def _table(observed: pd.DataFrame, replicated: pd.DataFrame) -> pd.DataFrame:
    """Each has a row for each replicate, as a discrepancy's observed value varies with the parameters."""
    seen, drawn = observed.to_numpy(), replicated.to_numpy()
    tied, defined = np.isclose(drawn, seen, rtol=1e-10, atol=0), ~np.isnan(drawn + seen)
    with warnings.catch_warnings(action="ignore"):  # a statistic may be undefined in every replicate
        p = (((drawn > seen) & ~tied).sum(axis=0) + tied.sum(axis=0) / 2) / defined.sum(axis=0)
        lower, upper = np.nanquantile(_paired(observed, replicated), interval_ends(CI_PROB), axis=0)
        columns = {"observed": np.nanmean(seen, axis=0), "mean": np.nanmean(drawn, axis=0)}
    labels = [(*key[:-2], f"{key[-2]}[{key[-1]}]" if key[-1] else key[-2]) for key in observed.columns]
    index = pd.MultiIndex.from_tuples(labels, names=["session", "statistic"][-len(labels[0]) :])
    columns |= {"lower": lower, "upper": upper, "p": p, "extreme": np.minimum(p, 1 - p) < EXTREME}
    return pd.DataFrame(columns, index=index if index.nlevels > 1 else index.get_level_values(0))


def _frames(observed: list[Measures], replicated: list[Measures]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """An element that the data have and a replicate lacks, or the other way round, is undefined there."""
    keys = list(dict.fromkeys(key for each in observed for key in each))
    if not keys:
        raise ModelError("There is nothing to check. Pass statistics=, a function of a data set.")
    columns = pd.MultiIndex.from_tuples(keys)
    first, second = (
        pd.DataFrame([[each.get(key, np.nan) for key in keys] for each in rows], columns=columns)
        for rows in (observed, replicated)
    )
    return first, second


def check(
    model: Contract, draws: list[Values], statistics: Any, group: str, free: bool, rng: np.random.Generator
) -> Check:
    chosen, seeds = _chosen(model, statistics), rng.integers(2**63, size=len(draws))

    def replicate(number: int) -> tuple[Any, Arguments, np.random.Generator]:
        collect_if_grown()
        arguments, stream = model.arguments_at(draws[number]), np.random.default_rng(seeds[number])
        with muted():  # flags are counted instead
            return (model.draw if free else model.replicate)(arguments, stream), arguments, stream

    def measured(number: int) -> tuple[Measures, Measures, str | None]:
        data, arguments, stream = replicate(number)
        own = [
            model.discrepancies(each, arguments, stream) if statistics is None else {} for each in (model.data, data)
        ]
        drawn = _flattened(own[1] | {name: function(data) for name, function in chosen.items()})
        return _flattened(own[0]) | fixed, drawn, data.state.get("flag")

    def by_session() -> pd.DataFrame:
        replicated = list(each_of(lambda number: _session_measures(chosen, replicate(number)[0]), range(len(draws))))
        return _table(*_frames([_session_measures(chosen, model.data)], replicated)).dropna(subset="observed")

    each_of: Any = spread if statistics is None else map  # a user's function may not be safe in threads
    fixed = _flattened({name: function(model.data) for name, function in chosen.items()})
    observed, replicated, flags = map(list, zip(*each_of(measured, range(len(draws))), strict=True))
    seen, drawn = _frames(observed, replicated)
    flagged = {flag: flags.count(flag) / len(flags) for flag in dict.fromkeys(flags) if flag}
    notes = [f"{share:.0%} of replicates were flagged, and are included: {flag}" for flag, share in flagged.items()]
    title = f"{group.replace('_', ' ').capitalize()} check, {len(draws)} replicates"
    return Check(title, _table(seen, drawn), notes, seen.mean(), _paired(seen, drawn), flagged, group, by_session)
