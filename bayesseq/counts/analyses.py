"""Forecasts, levels and effects of a fitted count model."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.counts import terms
from bayesseq.counts.base import CountModel
from bayesseq.data.counts import Counts
from bayesseq.data.files import read_table
from bayesseq.data.table import Table
from bayesseq.errors import (
    DataError,
    ModelError,
    generator,
    interval_ends,
    listing,
    require_count,
    require_memory,
    suggestion,
)
from bayesseq.threads import spread
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.summary import intervals


def _model_of(fit: Fit) -> CountModel:
    if not isinstance(fit, Fit) or not isinstance(fit.model, CountModel):
        raise ModelError("This needs a fitted count model, such as bs.PoissonGamma(counts, formula).fit().")
    return fit.model


def _keys(data: Counts, rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"session": np.array(data.session_names)[data.session_of[rows]], "time": data.times.array[rows]}
    )


def _future_rows(data: Counts, horizon: int, table: Table | None, needed: list[str]) -> Table:
    """`horizon` rows for each session in turn, with the main table's keys and the needed covariates."""
    session, time, count = (data.options[key] for key in ("session", "time", "count"))
    frame = pd.DataFrame({count: np.zeros(data.n_sessions * horizon)})
    if session:
        frame[session] = np.repeat(data.session_names, horizon)
    if time:
        frame[time] = data.later_times(horizon)
    needed = [name for name in needed if name not in frame]
    if table is None:
        if needed:
            raise DataError(
                f"The forecast needs future values of {listing(needed)}. Pass data=, a table with those columns and "
                f"{horizon} rows{' for each series' * (data.n_sessions > 1)}."
            )
        return Table(frame, "the forecast")
    if lacking := [name for name in needed if table.find(name) is None]:
        raise DataError(f"{table.source} lacks future values of {listing(lacking)}. Add those columns to data=.")
    key = table.find(session) if session else None
    if key is None and data.n_sessions > 1:
        raise DataError(f"{table.source} has no column '{session}'. Add it, to say which series each row continues.")
    names = table.labels(key) if key else np.full(len(table), data.session_names[0])
    if key and (unknown := sorted(set(names) - set(data.session_names))):
        raise DataError(
            f"{table.source}: there is no series '{unknown[0]}'. {suggestion(unknown[0], data.session_names)}"
        )
    members, own_time = pd.Series(range(len(table))).groupby(names).indices, table.find(time) if time else None
    moments, rows = table.moments(own_time) if own_time else pd.Series(range(len(table))), []
    for name in data.session_names:
        own = members.get(name, np.zeros(0, np.int64))
        if len(own) < horizon:
            raise DataError(f"{table.source} has {len(own)} rows for series '{name}'. Add more, or lower the horizon.")
        rows.append(own[np.argsort(moments.iloc[own].rank().to_numpy(), kind="stable")][:horizon])
    table, moments = table.take(np.concatenate(rows)), moments.iloc[np.concatenate(rows)]
    if own_time:
        if (moments.dtype.kind in "mM") != (frame[time].dtype.kind in "mM"):
            raise DataError(f"{table.source}, column '{own_time}': write the times as in the fitted data.")
        frame[time] = moments.array  # the extended series is then checked for gaps like any other
    frame = frame.assign(**{name: table[str(table.find(name))].array for name in needed})
    return Table(frame.set_axis(table.frame.index), table.source)


def continued(model: CountModel, horizon: int, given: Any) -> CountModel:
    """The model on `horizon` later periods, whose history is all of its data."""
    data, features = model.data, [f for each in model.design.coefficients for f in each.features]
    used = dict.fromkeys([*(f.payload.name for f in features), *terms.offset_columns(model.design)])
    used |= dict.fromkeys(name for group in model.design.pooled for name in group)
    given, keys = given.to_frame() if isinstance(given, Counts) else given, [*used, *data.options.values()]
    offered = None if given is None else read_table(given, "future", keys, [data.options["session"]])
    # A column that never varies within a series, such as its region, holds for the future too, unless it is restated.
    stated = [name for name in used if offered and offered.find(name)]
    sides = [data.column(name) for name in stated if name != "session" and not data.main.find(name)]
    data = data.with_rows(data.main.assign({each.name: each.values.array.take(data.session_of) for each in sides}))
    in_main = [found for name in used if (found := data.main.find(name)) and found != data.options["session"]]
    fixed = {name: column for name in in_main if data.n_sessions > 1 and (column := data.session_column(name))}
    fixed = {name: column for name, column in fixed.items() if not (offered and offered.find(name))}
    future = _future_rows(data, horizon, offered, [name for name in dict.fromkeys(in_main) if name not in fixed])
    future = future.assign({name: column.values.repeat(horizon).array for name, column in fixed.items()})
    past = data.main.frame[list(future.frame.columns)]
    if time := data.options["time"]:
        past = past.assign(**{time: data.times.array})
    if session := data.options["session"]:
        past = past.assign(**{session: data.main.labels(session)})
    history = dict(zip(data.session_names, np.diff(data.starts).tolist(), strict=True))
    return model.with_data(data.with_rows(Table(pd.concat([past, future.frame]), future.source), history=history))


def forecast_draws(fit: Fit, horizon: int, data: Any, n: int, random_seed: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each future period, and `n` simulated futures."""
    model, rng = _model_of(fit), generator(random_seed)
    require_count("horizon", horizon)
    require_memory(24 * require_count("n", n) * horizon * model.data.n_sessions, "The forecast", "Shorten the horizon.")
    future = continued(model, horizon, data)
    if len(future.units) < horizon * model.data.n_sessions:
        idle = np.flatnonzero(future.bounds[:, 3] - future.bounds[:, 2] < horizon)
        names = listing(model.data.session_names[each] for each in idle)
        raise ModelError(f"These series have too little history to forecast from: {names}. Fit without them.")
    draws = fit.draws(np.resize(fit.spaced(n), n))
    paths = np.array([future.free_run(model.arguments_at(values), rng) for values in draws])
    keys = _keys(future.data, future.units.row).assign(step=np.tile(np.arange(1, horizon + 1), model.data.n_sessions))
    return keys, paths


def forecast(
    fit: Fit, horizon: int, *, data: Any = None, ci_prob: float = 0.89, n: int = 4000, random_seed: Any = None
) -> pd.DataFrame:
    """The counts of the next `horizon` periods of each series, from `n` simulated futures.

    Parameters
    ----------
    data
        The covariates of those periods: a table or `Counts`, with the session column if there are several series.
        Counts in it are not read.

    Returns
    -------
    `session`, `time`, `step`, and the count's `mean`, `sd`, `median`, `lower` and `upper`. A point fit's intervals
    leave out the uncertainty of its parameters.
    """
    shares = [0.5, *interval_ends(ci_prob)]
    keys, paths = forecast_draws(fit, horizon, data, n, random_seed)
    median, lower, upper = np.quantile(paths, shares, axis=0, method="inverted_cdf").astype(np.int64)
    return keys.assign(mean=paths.mean(axis=0), sd=paths.std(axis=0), median=median, lower=lower, upper=upper)


def levels(fit: Fit, *, ci_prob: float = 0.89, random_seed: Any = 0) -> pd.DataFrame:
    """Each period's level, which the covariates' effects multiply, with its interval.

    Returns
    -------
    `session`, `time` and `count`; the level given the counts so far (`filtered`) and given all (`smoothed`); and the
    smoothed level times the covariates' effects (`expected`). Each has a `_lower` and an `_upper`. They are missing
    for the periods before a model's filter starts.
    """
    return level_table(fit, ("filtered", "smoothed", "expected"), ci_prob, random_seed)


def level_table(fit: Fit, names: Sequence[str], ci_prob: float, random_seed: Any) -> pd.DataFrame:
    """Some of the columns of `levels`."""
    model: Any = _model_of(fit)
    data, tails = model.data, interval_ends(ci_prob)
    total = int(np.clip(1e7 / len(data.main), 200, 4000))
    n = total // len(chosen := fit.spaced(total))
    require_memory(32 * len(names) * total * len(data.main), "The levels' intervals", "Select fewer series.")

    def drawn(batch: tuple[np.ndarray, np.random.Generator]) -> list[dict[str, np.ndarray]]:
        (first, second), result = batch[1].spawn(2), []
        for arguments in map(model.arguments_at, fit.draws(batch[0])):
            found = {"filtered": model.filtered_levels(arguments, first, n)} if "filtered" in names else {}
            found["smoothed"] = model.smoothed_levels(arguments, second, n, drawn=not fit.is_point)
            found["expected"] = found["smoothed"] * model.multipliers(arguments)
            result.append({name: found[name] for name in names})
        return result

    batches = np.array_split(chosen, 1 + len(chosen) // 50)
    pieces = list(chain(*spread(drawn, zip(batches, generator(random_seed).spawn(len(batches)), strict=True))))
    table = _keys(data, np.arange(len(data.main))).assign(count=data.counts)
    for name in names:
        by_row = np.concatenate([each.pop(name) for each in pieces]).T.copy()
        table[name] = by_row.mean(axis=1)
        by_row.sort()  # several times quicker than the partitions that `quantile` would need
        table[f"{name}_lower"], table[f"{name}_upper"] = by_row[:, (np.array(tails) * by_row.shape[1]).astype(int)].T
    return table[data.scored()].reset_index(drop=True)


def effects(fit: Fit, *, ci_prob: float = 0.89) -> pd.DataFrame:
    """How the expected count changes for a unit of each covariate, as a derivative.

    Returns
    -------
    A row for each term: its `immediate` effect, and its `long_run` effect if it stays changed. For `PAR` they are
    taken at the average covariates, and differ by the factor 1 - sum(rho). For the other models they are taken at the
    mean count and are equal, and `rate_ratio` is the exact factor. A `lasting()` term's are for a change in one period,
    whose effect stays. Each has a `_lower` and an `_upper`.
    """
    model = _model_of(fit)
    labels = [each.label for each in model.design.coefficients if each.features]
    if not labels:
        raise ModelError("The formula has no covariate, so there are no effects. Add one.")
    table = intervals(fit, ci_prob, every=model.has_intercept)[["estimate", "lower", "upper"]]
    columns: dict[str, np.ndarray] = {}
    if model.has_intercept:
        parts = {name: table.loc[[f"{name}[{label}]" for label in labels]] for name in ("immediate", "long_run")}
    else:
        change = table.loc[labels] * model.data.counts[model.units.row].mean()
        parts = {"immediate": change, "long_run": change, "rate_ratio": np.exp(table.loc[labels])}
    for name, part in parts.items():
        columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), part.to_numpy().T, strict=True))
    return pd.DataFrame(columns, index=pd.Index(labels, name="term"))
