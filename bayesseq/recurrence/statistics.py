"""Statistics of a sequence of turns, for predictive checks. With `by_session`, each has a row for every session."""

from typing import Any

import numpy as np
import pandas as pd

from bayesseq.core.contract import Statistic
from bayesseq.data.turns import Turns

RETURN_TIMES = {"1": 1, "2": 2, "3": 3, "4": 4, "5-8": 8, "9-16": 16, "17+": np.inf}


def _scored(turns: Turns) -> np.ndarray:
    return turns.scored() & (turns.seat_of >= 0)


def _shares(turns: Turns, rows: np.ndarray, kinds: np.ndarray, labels: list[str], by_session: bool) -> Any:
    """The share of each kind among these rows."""
    cells = turns.session_of[rows] * len(labels) + kinds
    counts = np.bincount(cells, minlength=turns.n_sessions * len(labels)).reshape(turns.n_sessions, -1)
    if not by_session:
        return pd.Series(counts.sum(axis=0) / (counts.sum() or np.nan), index=labels)
    return pd.DataFrame(counts, turns.session_names, labels).div(counts.sum(axis=1), axis=0)


def return_times(turns: Turns, by_session: bool = False) -> Any:
    """Among turns whose speaker spoke before, the shares by how many turns ago that was."""
    order = np.argsort(turns.seat_of, kind="stable")
    returns = (np.diff(turns.seat_of[order]) == 0) & _scored(turns)[order[1:]]
    kinds = np.searchsorted(list(RETURN_TIMES.values()), np.diff(order)[returns])
    return _shares(turns, order[1:][returns], kinds, list(RETURN_TIMES), by_session)


def aba_rate(turns: Turns, by_session: bool = False) -> Any:
    """How often, after a change of speaker, the earlier one takes the floor back."""
    rows = np.flatnonzero(_scored(turns) & (turns.position >= 2))
    first, second, third = (turns.seat_of[rows - back] for back in (2, 1, 0))
    chances = (first != second) & (first >= 0) & (second >= 0)
    return _shares(turns, rows[chances], (third == first)[chances], ["other", "back"], by_session)["back"]


def speaker_shares(turns: Turns, by_session: bool = False) -> Any:
    """Each speaker's share of the turns."""
    rows = np.flatnonzero(_scored(turns))
    shares = _shares(turns, rows, turns.speaker_of[rows], turns.speakers, by_session)
    if not by_session:
        return shares
    present = np.zeros(shares.shape, bool)
    present[turns.seat_session, turns.seat_speaker] = True
    return shares.where(present)


def concentration(turns: Turns, by_session: bool = False) -> Any:
    """The Herfindahl index, the sum of the speakers' squared shares, averaged over sessions."""
    counts = np.bincount(turns.seat_of[_scored(turns)], minlength=turns.n_seats)
    squares, totals = (np.bincount(turns.seat_session, each, turns.n_sessions) for each in (counts**2, counts))
    index = pd.Series(squares, turns.session_names) / totals**2
    return index if by_session else index.mean()


DEFAULTS: dict[str, Statistic] = {
    "aba_rate": aba_rate,
    "concentration": concentration,
    "return_time": return_times,
    "speaker_share": speaker_shares,
}
