"""Each event among its rivals: ranks, the predicted pair and residuals."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.core.choice import TIE
from bayesseq.core.contract import Arguments
from bayesseq.core.kernel import helper, inlined, kernel
from bayesseq.core.vectormath import add_times, exp, fill
from bayesseq.errors import DataError, ModelError, require_count, require_memory
from bayesseq.relational.board import STEADY, TERM, Board, raw_at
from bayesseq.relational.index import INTERVAL, NESTED, STREAMED, EventIndex, advance, board_for, cost
from bayesseq.relational.process import Process
from bayesseq.relational.sheet import new_sheet, rates, refresh

MOST_DRAWS = 128  # behind each event's ranks
MOST_RANKED = 1e12  # events times pairs: about an hour for one draw
COLUMNS = ("surprise", "residual", "rank", "best_rank", "pair_probability", "predicted_probability", "cell", "rate")
SURPRISE, RESIDUAL, RANK, BEST_RANK, PAIR_PROBABILITY, TOP_PROBABILITY, TOP_CELL, RATE = range(len(COLUMNS))


class Kept(NamedTuple):
    """Where terms change sparsely, each draw's rates are kept from one moment to the next."""

    rates: np.ndarray  # draws by cells
    log_scale: np.ndarray  # by draw, what they were divided by


@helper
def _mark(index: EventIndex, moment: int, board: Board, changed: np.ndarray) -> None:
    """The cells that a moment's changes reach. The last place stands for all of them."""
    for c in range(index.moments[moment, 0], index.moments[moment + 1, 0]):
        f, part, place, m = index.changes[c, 0] >> 2, index.changes[c, 0] & 3, np.int64(index.changes[c, 1]), board.m
        if f == 0 or index.features[f, TERM] >= 0:
            first, count, stride = ((len(changed) - 1, 1, 1), (place * m, m, 1), (place, board.n, m), (place, 1, 1))[
                part
            ]
            for k in range(count):
                changed[first + k * stride] = True


@kernel
def _restate(board: Board, terms: np.ndarray, theta: np.ndarray, cells: np.ndarray, kept: Kept) -> None:
    """Every draw's rates of these cells. `theta` is terms by draws."""
    logit = np.empty(len(kept.log_scale))
    for cell in cells:
        i, j = cell // board.m, cell % board.m
        fill(logit, -np.inf if raw_at(board, 0, i, j) else 0.0)
        for t in range(len(terms)):
            x = raw_at(board, terms[t, 1], i, j)
            if x != 0.0:
                add_times(logit, x, theta[t])
        for d in range(len(logit)):
            logit[d] = exp(logit[d] - kept.log_scale[d])
        for d in range(len(logit)):
            kept.rates[d, cell] = logit[d]


@inlined
def _usable_total(rates: np.ndarray, events: np.ndarray, m: int) -> float:
    """The sum of rates that were kept, or 0 if they have left the range in which they are exact."""
    total = 0.0
    for k in range(len(rates)):
        total += rates[k]
    for e in range(len(events)):
        total *= rates[events[e, 0] * m + events[e, 1]] > 1e-200
    return total if 1e-30 < total < 1e30 else 0.0


@helper
def _rank(mean: np.ndarray, barred: np.ndarray, events: np.ndarray, m: int, out: np.ndarray) -> None:
    top, best = 0.0, 0
    for cell in range(len(mean)):
        if mean[cell] > top * (1 + TIE):
            top, best = mean[cell], cell
    for e in range(len(events)):
        probability, higher, as_high = mean[events[e, 0] * m + events[e, 1]], 0, 0
        for cell in range(len(mean)):
            higher += mean[cell] > probability * (1 + TIE)
            as_high += (mean[cell] >= probability * (1 - TIE)) & (barred[cell] == 0.0)
        out[e, RANK], out[e, BEST_RANK] = (higher + as_high + 1) / 2, higher + 1
        out[e, PAIR_PROBABILITY], out[e, TOP_PROBABILITY], out[e, TOP_CELL] = probability, top, best


@kernel
def _describe(index: EventIndex, s: int, first: int, theta: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill in `COLUMNS` for the events of the units from `first` on. `weights` is units by draws."""
    board, row, steady = board_for(index, s), 0, not index.settings[STREAMED]
    for t in range(len(index.terms)):
        steady &= index.terms[t, 0] == STEADY
    m, size, by_term = board.m, board.n * board.m, theta.T.copy()
    sheet, mean, changed = new_sheet(board, index.terms, size), np.zeros(size), np.ones(size + 1, np.bool_)
    kept, spent = Kept(np.zeros((len(theta), size * steady)), np.zeros(len(theta))), np.zeros(len(theta))
    for moment in range(index.sessions[s, 1], index.sessions[s + 1, 1]):
        events, unit = index.events[advance(index, moment, board, sheet.stale)], index.moments[moment, 2] - first
        if unit >= len(weights) or row == len(out):
            break
        if unit < 0:
            continue
        _mark(index, moment, board, changed)
        cells = np.flatnonzero(changed[: size * steady])
        afresh = not steady or changed[size] or sheet.stale[0] or 2 * len(cells) > size
        changed[:] = False
        if not afresh:
            _restate(board, index.terms, by_term, cells, kept)
        fill(mean, 0.0)
        for d in range(len(theta)):
            own, weight = kept.rates[d], weights[unit, d]
            total = 0.0 if afresh else _usable_total(own, events, m)
            is_new = total == 0.0
            if is_new:
                refresh(board, sheet)
                kept.log_scale[d], total = rates(board, sheet, theta[d], index.settings[NESTED] != 0), 1.0
                for cell in range(len(own)):
                    own[cell] = sheet.share[cell]
            log_total = kept.log_scale[d] + np.log(total)
            spent[d] += cost(index, moment, log_total)[0]
            if weight and len(events):
                add_times(mean, weight / total, sheet.share if is_new else own)
            for e in range(len(events) if weight else 0):
                cell = events[e, 0] * m + events[e, 1]
                log_density = sheet.logit[cell] if is_new else kept.log_scale[d] + np.log(own[cell])
                log_density -= spent[d] / len(events)
                out[row + e, SURPRISE] = -np.logaddexp(-out[row + e, SURPRISE], np.log(weight) + log_density)
                out[row + e, RESIDUAL] -= 2 * weight * log_density
                out[row + e, RATE] += weight * np.exp(log_total) if index.settings[INTERVAL] else 0.0
        if len(events):
            _rank(mean, sheet.barred, events, m, out[row:])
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
    events, index, bounds = process.events, process.recording[0], np.append(0, np.cumsum(process.unit_sizes))
    if (steps := np.diff(process.unit_starts) @ events.sizes.astype(float) ** 2) > MOST_RANKED:
        raise ModelError(
            f"Ranking every pair at every event would take {steps:.0e} steps. "
            "Predict the last events only, as in fit.predict(events.split(after=n)[1])."
        )
    out = np.zeros((len(process.rows), len(COLUMNS)))
    out[:, SURPRISE] = np.inf
    for units, betas, by_draw in _batches(draws):
        theta, weights = np.stack([process.theta(each) for each in betas], axis=1), np.stack(by_draw, axis=1)
        matrices = len(betas) + len(index.terms) + len(index.features)
        require_memory(8.0 * matrices * events.sizes.max() ** 2, "Ranking all pairs", 'Predict from fit("map").')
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
