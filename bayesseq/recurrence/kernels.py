"""The statistics of history, defined once for the likelihood, the simulator and imputation; and the last two."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.kernel import kernel
from bayesseq.core.vectormath import exp

step = kernel(_nrt=False)  # runs once a turn and allocates nothing, so it need not count references
LEAST_LOG = -700.0  # for an impossible turn, so that a Gibbs sampler can leave such a state


class Products(NamedTuple):
    """Products of covariates. Product k is column `columns[k, j]` of each of three tables, times its holding shares."""

    by_seat: np.ndarray
    by_position: np.ndarray  # a row for each turn, whoever takes it
    by_turn: np.ndarray  # the turn's own columns, which move with it in a replicate
    columns: np.ndarray
    windows: np.ndarray  # padded with zeros


class Effects(NamedTuple):
    """Each adds `coefficient * weight * product` to the candidate who spoke `lag` turns ago, or at lag 0 to all."""

    lag: np.ndarray
    coefficient: np.ndarray
    product: np.ndarray
    weight: np.ndarray


@step
def product_value(products: Products, k: int, seat: int, row: int, own_row: int) -> float:
    columns = products.columns
    return (
        products.by_seat[seat, columns[k, 0]]
        * products.by_position[row, columns[k, 1]]
        * products.by_turn[own_row, columns[k, 2]]
    )


@step
def read_turn(products: Products, seats: np.ndarray, first: int, row: int, own_row: int, result: np.ndarray) -> None:
    """The first products at a turn, for its speaker, into `result`. `first` is the session's first row."""
    for k in range(len(result)):
        result[k] = product_value(products, k, seats[row], row, own_row) if seats[row] >= 0 else 0.0
        for window in products.windows[k]:
            if window > 0:
                held = 0
                for earlier in range(max(first, row - window + 1), row + 1):
                    held += seats[earlier] == seats[row]
                result[k] *= held / window


@kernel
def read_turns(products: Products, n_lagged: int, seats: np.ndarray, starts: np.ndarray) -> np.ndarray:
    result = np.zeros((len(seats), n_lagged))
    for s in range(len(starts) - 1):
        for row in range(starts[s], starts[s + 1]):
            read_turn(products, seats, starts[s], row, row, result[row])
    return result


@kernel
def read_candidates(products: Products, chosen: np.ndarray, seats: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The chosen products for pairs of a candidate and a turn."""
    result = np.empty((len(seats), len(chosen)))
    for i in range(len(seats)):
        for j in range(len(chosen)):
            result[i, j] = product_value(products, chosen[j], seats[i], rows[i], rows[i])
    return result


@step
def _set_standing(
    logit: np.ndarray,
    beta: np.ndarray,
    baseline: np.ndarray,
    products: Products,
    effects: Effects,
    first_seat: int,
    row: int,
) -> None:
    """The logits of a session's seats at a turn, before any history."""
    for o in range(len(logit)):
        logit[o] = baseline[o]
    for e in range(len(effects.lag)):
        if effects.lag[e] == 0:
            size = beta[effects.coefficient[e]] * effects.weight[e]
            for o in range(len(logit)):
                logit[o] += size * product_value(products, effects.product[e], first_seat + o, row, row)


@step
def _add_history(
    logit: np.ndarray,
    beta: np.ndarray,
    effects: Effects,
    read: np.ndarray,
    seats: np.ndarray,
    first: int,
    first_seat: int,
    row: int,
    repeats: bool,
) -> None:
    for e in range(len(effects.lag)):
        earlier = row - effects.lag[e]
        if first <= earlier < row and seats[earlier] >= 0:
            size = beta[effects.coefficient[e]] * effects.weight[e]
            logit[seats[earlier] - first_seat] += size * read[earlier, effects.product[e]]
    if not repeats and row > first and seats[row - 1] >= 0:
        logit[seats[row - 1] - first_seat] = -np.inf


@kernel
def simulate(
    coefficients: np.ndarray,
    baseline: np.ndarray,
    products: Products,
    effects: Effects,
    n_lagged: int,
    observed: np.ndarray,
    scored: np.ndarray,
    starts: np.ndarray,
    seat_starts: np.ndarray,
    repeats: bool,
    donor_ranges: np.ndarray,
    donors: np.ndarray,
    uniforms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """New seats for the scored turns, and for each turn the row that gives its own columns.

    A seat's turns borrow from `donors[donor_ranges[seat, 0]:donor_ranges[seat, 1]]`, or stay in place if that is empty.
    """
    seats, own_rows, read = observed.copy(), np.arange(len(observed)), np.zeros((len(observed), n_lagged))
    for s in range(len(starts) - 1):
        beta, first_seat = coefficients[min(s, len(coefficients) - 1)], seat_starts[s]
        own = baseline[first_seat : seat_starts[s + 1]]
        logit = np.empty(len(own))
        for row in range(starts[s], starts[s + 1]):
            if scored[row]:
                _set_standing(logit, beta, own, products, effects, first_seat, row)
                _add_history(logit, beta, effects, read, seats, starts[s], first_seat, row, repeats)
                seats[row] = first_seat + pick(logit, uniforms[row, 0])
                low, high = donor_ranges[seats[row], 0], donor_ranges[seats[row], 1]
                if high > low:
                    own_rows[row] = donors[low + int(uniforms[row, 1] * (high - low))]
            read_turn(products, seats, starts[s], row, own_rows[row], read[row])
    return seats, own_rows


@step
def pick(logit: np.ndarray, uniform: float) -> int:
    """An option, by the softmax. `logit` is left holding the running totals of the weights."""
    top, total = -np.inf, 0.0
    for value in logit:
        top = max(top, value)
    for o in range(len(logit)):
        logit[o] = exp(logit[o] - top)
    for o in range(len(logit)):
        logit[o] = total = total + logit[o]
    passed = 0
    for o in range(len(logit) - 1):
        passed += logit[o] <= uniform * total
    return passed


@kernel
def draw_and_add(logit: np.ndarray, uniform: float, totals: np.ndarray) -> int:
    """`pick`, which also adds each option's probability to `totals`."""
    chosen = pick(logit, uniform)
    for o in range(len(logit)):
        totals[o] += (logit[o] - (logit[o - 1] if o else 0.0)) / logit[-1]
    return chosen


@kernel
def _log_sums_without(logit: np.ndarray) -> np.ndarray:
    """For each option, the log of the summed weights of all the others."""
    best = logit.argmax()
    weight = np.exp(logit - logit[best])
    weight[best] = 0.0
    others = weight.sum()
    result = np.log(others + 1.0 - weight)
    result[best] = np.log(others)
    return result + logit[best]


@kernel
def redraw(
    coefficients: np.ndarray,
    baseline: np.ndarray,
    products: Products,
    effects: Effects,
    n_lagged: int,
    seats: np.ndarray,
    modelled: np.ndarray,
    starts: np.ndarray,
    seat_starts: np.ndarray,
    repeats: bool,
    gaps: np.ndarray,
    uniforms: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A Gibbs sweep over the gaps.

    Giving a turn to a candidate changes only that candidate's later logits, so the others' are found once, with the
    turn left blank.
    """
    read = read_turns(products, n_lagged, seats, starts)
    held = products.windows.max() if products.windows.size else 1
    reach = held + (effects.lag.max() if len(effects.lag) else 0)
    for g, row in enumerate(gaps):
        s = np.searchsorted(starts, row, side="right") - 1
        beta, first, first_seat = coefficients[min(s, len(coefficients) - 1)], starts[s], seat_starts[s]
        own, stop = baseline[first_seat : seat_starts[s + 1]], min(row + reach + 1, starts[s + 1])
        reread = min(row + held, stop)
        _seat(products, seats, read, first, row, reread, -1)
        standing = np.empty((stop - row, len(own)))
        blank, others = np.empty_like(standing), np.empty_like(standing)
        for k in range(stop - row):
            _set_standing(standing[k], beta, own, products, effects, first_seat, row + k)
            blank[k] = standing[k]
            _add_history(blank[k], beta, effects, read, seats, first, first_seat, row + k, repeats)
            others[k] = _log_sums_without(blank[k])
        score, logit = np.zeros(len(own)), np.zeros(len(own))
        for o in range(len(own)):
            _seat(products, seats, read, first, row, reread, first_seat + o)
            for k in range(stop - row):
                if modelled[row + k] and seats[row + k] >= 0:
                    logit[o], chosen = standing[k, o], seats[row + k] - first_seat
                    _add_history(logit, beta, effects, read, seats, first, first_seat, row + k, repeats)
                    top = logit[o] if chosen == o else blank[k, chosen]
                    score[o] += max(top - np.logaddexp(others[k, o], logit[o]), LEAST_LOG)
        _seat(products, seats, read, first, row, reread, first_seat + draw_and_add(score, uniforms[g], totals[g]))


@kernel
def _seat(products: Products, seats: np.ndarray, read: np.ndarray, first: int, row: int, stop: int, seat: int) -> None:
    """Give a turn to a seat, and read again the turns up to `stop` whose holding shares that changes."""
    before, seats[row] = seats[row], seat
    for later in range(row, stop):
        if seats[later] == seat or seats[later] == before:
            read_turn(products, seats, first, later, later, read[later])


@kernel
def _meet(seats: np.ndarray, rows: np.ndarray, start: int, stop: int, place: int) -> bool:
    """Whether the turn at a place repeats the one before it."""
    return start < place < stop and seats[rows[place]] >= 0 and seats[rows[place]] == seats[rows[place - 1]]


@kernel
def shuffle_apart(seats: np.ndarray, starts: np.ndarray, firsts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows from each session's `firsts` on, in a random order in which nobody speaks twice running.

    Metropolis moves keep all such orders equally likely. Reversals shift a speaker who has every other turn.
    """
    rows = np.arange(len(seats))
    for s, first in enumerate(firsts):
        start, stop = starts[s], starts[s + 1]
        for attempt in range(100 * (stop - first)):
            a = first + int(rng.random() * (stop - first))
            b = a + int(rng.random() * 32) if attempt % 2 else first + int(rng.random() * (stop - first))
            for _ in range(2 if b < stop else 0):  # each move undoes itself
                for k in range((b - a + 1) // 2 if attempt % 2 else 1):
                    rows[a + k], rows[b - k] = rows[b - k], rows[a + k]
                clashes = 0
                for place in (a, a + 1, b, b + 1):
                    clashes += _meet(seats, rows, start, stop, place)
                if not clashes:
                    break
    return rows
