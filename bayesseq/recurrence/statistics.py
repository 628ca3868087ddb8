"""Statistics of a sequence of turns, for predictive checks."""

import numpy as np
import pandas as pd

from bayesseq.core.contract import Statistic
from bayesseq.data.turns import Turns

RETURN_TIMES = {"1": 1, "2": 2, "3": 3, "4": 4, "5-8": 8, "9-16": 16, "17+": np.inf}


def _scored(turns: Turns) -> np.ndarray:
    return turns.scored() & (turns.seat_of >= 0)


def return_times(turns: Turns) -> pd.Series:
    """Among turns whose speaker spoke before, the shares by how many turns ago that was."""
    order = np.argsort(turns.seat_of, kind="stable")
    returns = (np.diff(turns.seat_of[order]) == 0) & _scored(turns)[order[1:]]
    counts = np.bincount(
        np.searchsorted(list(RETURN_TIMES.values()), np.diff(order)[returns]), minlength=len(RETURN_TIMES)
    )
    return pd.Series(counts / (counts.sum() or np.nan), index=list(RETURN_TIMES))


def aba_rate(turns: Turns) -> float:
    """How often, after a change of speaker, the earlier one takes the floor back."""
    rows = np.flatnonzero(_scored(turns) & (turns.position >= 2))
    first, second, third = (turns.seat_of[rows - back] for back in (2, 1, 0))
    chances = (first != second) & (first >= 0) & (second >= 0)
    return float((third == first)[chances].mean()) if chances.any() else np.nan


def _seat_shares(turns: Turns) -> np.ndarray:
    counts = np.bincount(turns.seat_of[_scored(turns)], minlength=turns.n_seats)
    return counts / np.maximum(np.bincount(turns.seat_session, counts), 1)[turns.seat_session]


def speaker_shares(turns: Turns) -> pd.Series:
    """Each speaker's share of all turns."""
    counts = np.bincount(turns.speaker_of[_scored(turns)], minlength=len(turns.speakers))
    return pd.Series(counts / (counts.sum() or np.nan), index=turns.speakers)


def concentration(turns: Turns) -> float:
    """The Herfindahl index, the sum of the speakers' squared shares, averaged over sessions."""
    return float((_seat_shares(turns) ** 2).sum() / turns.n_sessions)


DEFAULTS: dict[str, Statistic] = {
    "aba_rate": aba_rate,
    "concentration": concentration,
    "return_time": return_times,
    "speaker_share": speaker_shares,
}
