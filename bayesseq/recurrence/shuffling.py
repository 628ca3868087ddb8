"""Shuffling turns for a permutation test, where nobody may speak twice running."""

import numpy as np

from bayesseq.core.kernel import kernel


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
