"""How a fit holds up when the turns are recorded with errors."""

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesseq.core.parameters import Values
from bayesseq.data.turns import Turns
from bayesseq.errors import ModelError, generator, require_choice, require_count, require_kind
from bayesseq.recurrence import replicates
from bayesseq.recurrence.base import TurnModel, turn_model
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.many import Failure, failure_notes, run_many
from bayesseq.workflow.resampling import as_point_fit, refit
from bayesseq.workflow.summary import intervals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("insert", "remove", "replace", "blank")


def robustness(
    fit: Fit,
    *,
    kinds: str | Sequence[str] = KINDS,
    rates: float | Sequence[float] = (0.05, 0.1, 0.2, 0.4, 0.6, 0.9),
    n: int = 10,
    n_jobs: int | None = None,
    progressbar: bool = True,
    random_seed: Any = None,
) -> pd.DataFrame:
    """Corrupt the turns `n` times for each kind and rate, and refit: by `mle` for such a fit, and else by `map`.

    Each row is a refit, with its `kind`, `rate` and `replicate`; its mean log-likelihood of a turn in the `corrupted`
    and in the `original` data; and its estimates. Rate 0 is the original fit. A refit that failed has gaps.
    `plot_robustness` draws the table.
    """
    model, rng = turn_model(fit, "robustness"), generator(random_seed)
    kinds, rates, n = np.atleast_1d(kinds).tolist(), np.atleast_1d(rates).tolist(), require_count("n", n)
    if not kinds or not rates:
        raise ModelError("robustness() needs at least one kind and one rate.")
    for kind in kinds:
        for rate in rates:
            _require_errors(kind, rate)
    fit = as_point_fit(fit, "robustness", rng)
    keys = [
        (kind, rate, copy + 1)
        for kind in dict.fromkeys(kinds)
        for rate in sorted(set(rates) - {0})
        for copy in range(n)
    ]
    tasks = [(model, fit.method, next(fit.draws()), kind, rate) for kind, rate, _ in keys]
    results = run_many(_trial, tasks, rng, what="Robustness", n_jobs=n_jobs, progressbar=progressbar)
    rows = {(kind, 0.0, 1): _row(fit, model) for kind in kinds}
    rows |= {key: {} if isinstance(each, Failure) else each for key, each in zip(keys, results, strict=True)}
    table = pd.DataFrame(
        [dict(zip(("kind", "rate", "replicate"), key, strict=True)) | row for key, row in rows.items()]
    )
    table = table.iloc[np.argsort(table["kind"].map(kinds.index), kind="stable")].reset_index(drop=True)
    table.attrs["notes"] = failure_notes(results, "refits")
    return table


def _trial(
    model: TurnModel, method: str, warm: Values, kind: str, rate: float, rng: np.random.Generator
) -> dict[str, float]:
    turns = _corrupted(model.data, model.column_rules, kind, rate, rng)
    if not model.repeats:  # errors put some speakers after themselves, which such a transcript would not record
        turns = _taken(turns, np.flatnonzero(~(turns.repeated & turns.scored())))
    return _row(refit(model.with_data(turns), method, warm, rng), model)


def _row(fit: Fit, original: TurnModel) -> dict[str, float]:
    values, models = next(fit.draws()), {"corrupted": fit.model, "original": original}
    scores = {name: float(model.pointwise(model.arguments_at(values)).mean()) for name, model in models.items()}
    return scores | intervals(fit)["estimate"].to_dict()


def corrupt(turns: Turns, kind: str, rate: float, *, random_seed: Any = None) -> Turns:
    """The turns with errors at that share of them.

    "insert" adds a turn after each by anyone on the roster, "remove" deletes it, "replace" gives it to someone else,
    and "blank" makes its speaker missing. A new speaker's columns follow the rules of simulation.
    """
    require_kind("corrupt", turns, Turns, "bs.Turns")
    _require_errors(kind, rate)
    turns.require_speakers()
    return _corrupted(turns, replicates.column_rules(turns, {}), kind, rate, generator(random_seed))


def _require_errors(kind: Any, rate: Any) -> None:
    require_choice("kind", kind, KINDS)
    if not isinstance(rate, numbers.Real) or not 0 <= float(rate) < 1:
        raise ModelError(f"A rate of {rate!r} cannot be used. Give a share from 0 to below 1, such as 0.1.")


def _corrupted(turns: Turns, rules: dict[str, str], kind: str, rate: float, rng: np.random.Generator) -> Turns:
    sizes, known = np.diff(turns.seat_starts)[turns.session_of], turns.scored() & (turns.seat_of >= 0)
    # A session keeps a turn, so that its effects still exist, and a lone speaker has no replacement.
    possible = known & {"remove": np.roll(known, 1) & (turns.position > 0), "replace": sizes > 1}.get(kind, True)
    hit = np.zeros(len(known), bool)
    hit[rng.permutation(np.flatnonzero(possible))[: round(rate * known.sum())]] = True
    if kind == "remove":
        return _taken(turns, np.flatnonzero(~hit))
    if kind == "blank":
        speaker = turns.options["speaker"]
        blanked = turns.main.assign({speaker: turns.main[speaker].mask(hit).array})
        return turns.with_options(missing="keep").with_rows(blanked)
    if kind == "insert":
        rows = np.repeat(np.arange(len(hit)), 1 + hit)
        turns, hit, sizes = _taken(turns, rows), np.diff(rows, prepend=-1) == 0, sizes[rows]
    seats, first = turns.seat_of.copy(), turns.seat_starts[turns.session_of[hit]]
    seats[hit] = first + (seats[hit] - first + rng.integers(int(kind == "replace"), sizes[hit])) % sizes[hit]
    return replicates.replicate(
        turns, rules, seats, replicates.borrowed_rows(replicates.donors(turns), seats, hit, rng)
    )


def _taken(turns: Turns, rows: np.ndarray) -> Turns:
    """These rows, which are in order and may repeat."""
    change = np.bincount(turns.session_of[rows], minlength=turns.n_sessions) - np.diff(turns.starts)
    lengths = dict(zip(turns.session_names, (turns.full_lengths + change).tolist(), strict=True))
    return turns.with_options(order=None).with_rows(turns.main.take(rows), lengths=lengths)


def plot_robustness(table: pd.DataFrame, *, terms: Sequence[str] | None = None) -> "Figure":
    """A table from `robustness`: the log-likelihoods, and the estimates of `terms` (by default, the first six)."""
    from bayesseq.recurrence import plots

    return plots.plot_robustness(table, terms)
