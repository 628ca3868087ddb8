"""Redrawing the turns whose speaker is missing."""

import numpy as np

from bayesseq.core.choice import pick
from bayesseq.core.kernel import kernel
from bayesseq.recurrence.kernels import Effects, Products, add_history, read_turn, read_turns, set_standing

LEAST_LOG = -700.0  # for an impossible turn, so that a Gibbs sampler can leave such a state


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
            set_standing(standing[k], beta, own, products, effects, first_seat, row + k)
            blank[k] = standing[k]
            add_history(blank[k], beta, effects, read, seats, first, first_seat, row + k, repeats)
            others[k] = _log_sums_without(blank[k])
        score, logit = np.zeros(len(own)), np.zeros(len(own))
        for o in range(len(own)):
            _seat(products, seats, read, first, row, reread, first_seat + o)
            for k in range(stop - row):
                if modelled[row + k] and seats[row + k] >= 0:
                    logit[o], chosen = standing[k, o], seats[row + k] - first_seat
                    add_history(logit, beta, effects, read, seats, first, first_seat, row + k, repeats)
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
