"""Each event among its rivals: ranks, the predicted pair and residuals."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bayesseq.core.choice import TIE
from bayesseq.core.contract import Arguments
from bayesseq.core.kernel import kernel
from bayesseq.errors import DataError, require_count
from bayesseq.relational.board import INTERVAL, NESTED, EventIndex, add_times, fill
from bayesseq.relational.dense import advance, board_for, cost, new_sheet, rates, refresh
from bayesseq.relational.process import Process

MOST_DRAWS = 128  # behind each event's ranks
COLUMNS = ("surprise", "residual", "rank", "best_rank", "pair_probability", "predicted_probability", "cell", "rate")


@kernel
def _describe(index: EventIndex, s: int, first: int, theta: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill in `COLUMNS` for the events of the units from `first` on. `weights` is units by draws."""
    board, row = board_for(index, s), 0
    sheet, mean = new_sheet(board, index.terms, board.n * board.m), np.zeros(board.n * board.m)
    spent = np.zeros(len(theta))
    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        events, unit = index.events[advance(index, moment, board, sheet.stale)], index.moments[moment, 2] - first
        if unit >= len(weights) or row == len(out):
            break
        if unit < 0:
            continue
        refresh(board, sheet)
        fill(mean, 0.0)
        for d in range(len(theta)):
            log_total, weight = rates(board, sheet, theta[d], index.settings[NESTED] != 0), weights[unit, d]
            spent[d] += cost(index, moment, log_total)[0]
            add_times(mean, weight, sheet.share)
            for e in range(len(events) if weight else 0):
                own, log_density = out[row + e], sheet.logit[events[e, 0] * board.m + events[e, 1]]
                log_density -= spent[d] / len(events)
                own[0] = -np.logaddexp(-own[0], np.log(weight) + log_density)
                own[1] -= 2 * weight * log_density
                own[7] += weight * np.exp(log_total) if index.settings[INTERVAL] else 0.0
        top, best = 0.0, 0
        for cell in range(len(mean)):
            if mean[cell] > top * (1 + TIE):
                top, best = mean[cell], cell
        for e in range(len(events)):
            probability, higher, as_high = mean[events[e, 0] * board.m + events[e, 1]], 0, 0
            for cell in range(len(mean)):
                higher += mean[cell] > probability * (1 + TIE)
                as_high += (mean[cell] >= probability * (1 - TIE)) & (sheet.barred[cell] == 0.0)
            own = out[row + e]
            own[2], own[3], own[4], own[5], own[6] = (higher + as_high + 1) / 2, higher + 1, probability, top, best
        if len(events):
            row += len(events)
            fill(spent, 0.0)


def _batches(draws: Iterable[tuple[Arguments, np.ndarray]]) -> Iterator[tuple[np.ndarray, list, list]]:
    """Runs of draws that describe the same units, evenly thinned: those units, the coefficients and the weights."""
    runs: list[list] = []
    last = None
    for arguments, weights in draws:
        if weights is not last:
            last, units = weights, np.flatnonzero(weights)
        if not len(units):
            continue
        if not runs or units[0] > runs[-1][0][-1]:
            runs.append([units, [], 0, 1])
        run = runs[-1]
        run[0] = run[0] if units is run[0] else np.arange(min(run[0][0], units[0]), max(run[0][-1], units[-1]) + 1)
        if run[2] % run[3] == 0:
            run[1].append((arguments[0], weights))
        run[2] += 1
        if len(run[1]) > MOST_DRAWS:
            run[1], run[3] = run[1][::2], 2 * run[3]
    for units, kept, _, _ in runs:
        yield units, [each[0] for each in kept], [each[1][units] for each in kept]


def predict(process: Process, draws: Iterable[tuple[Arguments, np.ndarray]]) -> pd.DataFrame:
    events, index, bounds = process.events, process.likelihood.index, np.append(0, np.cumsum(process.unit_sizes))
    out = np.zeros((len(process.rows), len(COLUMNS)))
    out[:, 0] = np.inf
    for units, betas, by_draw in _batches(draws):
        theta, weights = np.stack([process.theta(each) for each in betas], axis=1), np.stack(by_draw, axis=1)
        weights /= weights.sum(axis=1, keepdims=True)
        for s in np.unique(events.session_of[process.unit_rows[units]]):
            first, last = max(units[0], process.unit_starts[s]), min(units[-1] + 1, process.unit_starts[s + 1])
            own = weights[first - units[0] : last - units[0]]
            _describe(index, s, first, theta[s], own, out[bounds[first] : bounds[last]])
    table, session = pd.DataFrame(out, columns=COLUMNS), events.session_of[process.rows]
    cells = table.pop("cell").to_numpy(dtype=int)
    for role, place in zip(
        ("sender", "receiver"), np.divmod(cells, events.sizes[session] + events.has_group), strict=True
    ):
        table[f"predicted_{role}"] = events.spelt(role, session, place)
    rate = table.pop("rate")
    if process.interval:
        table["expected_wait"] = 1 / rate
    if process.unit_sizes.max() > 1:
        table["tied_events"] = np.repeat(process.unit_sizes, process.unit_sizes)
    elif not process.interval or np.isnan(events.end).all():  # a unit is then just its event, and all draws score it
        return table.drop(columns="surprise")
    return table.assign(row=process.rows)


def precision_recall(predictions: pd.DataFrame, k: int | Sequence[int] = (1, 3, 5, 10)) -> pd.DataFrame:
    """For each k, how well the k likeliest pairs match what happened at each time.

    `precision` is the share of those pairs that had an event. `recall` is the share of events that were among them,
    which `bs.precision_at_k` also gives, under the name that it has in the work on hierarchical event models.
    """
    if not isinstance(predictions, pd.DataFrame) or "rank" not in predictions:
        raise DataError("precision_recall() needs the ranks of the events. Pass the frame from fit.predict().")
    n_sets = (1 / predictions["tied_events"]).sum() if "tied_events" in predictions else len(predictions)
    sizes = pd.Index([require_count("k", each) for each in np.atleast_1d(k).tolist()], name="k")
    hits = np.array([(predictions["rank"] <= each).sum() for each in sizes])
    return pd.DataFrame({"precision": hits / (n_sets * sizes.to_numpy()), "recall": hits / len(predictions)}, sizes)
