"""The statistics of history, defined once for the likelihood, the simulator and imputation; and the simulator."""

from typing import NamedTuple

import numpy as np

from bayesseq.core.choice import pick
from bayesseq.core.kernel import helper, kernel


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


@helper
def product_value(products: Products, k: int, seat: int, row: int, own_row: int) -> float:
    columns = products.columns
    return (
        products.by_seat[seat, columns[k, 0]]
        * products.by_position[row, columns[k, 1]]
        * products.by_turn[own_row, columns[k, 2]]
    )


@helper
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


@helper
def set_standing(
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


@helper
def add_history(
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
                set_standing(logit, beta, own, products, effects, first_seat, row)
                add_history(logit, beta, effects, read, seats, starts[s], first_seat, row, repeats)
                seats[row] = first_seat + pick(logit, uniforms[row, 0])
                low, high = donor_ranges[seats[row], 0], donor_ranges[seats[row], 1]
                if high > low:
                    own_rows[row] = donors[low + int(uniforms[row, 1] * (high - low))]
            read_turn(products, seats, starts[s], row, own_rows[row], read[row])
    return seats, own_rows
