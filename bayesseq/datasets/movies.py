"""Who speaks to whom in films."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from bayesseq.data.events import Events
from bayesseq.datasets.fetching import fetch
from bayesseq.errors import DataError, require_choice

FRANCHISES = {"mcu": "mcu", "thg": "hunger_games", "tr0": "tomb_raider"}


def frozen(*, ties: Literal["simultaneous", "order"] = "simultaneous") -> Events:
    """The 634 lines of Frozen (2013) as 661 events among 14 characters, who have a `name` and `female`.

    A line to several listeners is a tie. `ties="order"` counts them one after another, as the R4SNA chapter does.
    """
    require_choice("ties", ties, ["simultaneous", "order"], DataError)
    files = fetch("frozen")
    events, actors = _film("frozen", files["frozenlines.csv"], files["frozenchars.csv"])
    return Events(events, time="line", actors=actors, ties=ties)


def films(*, ties: Literal["simultaneous", "order"] = "simultaneous") -> Events:
    """30 films as sessions, with their `franchise`, laid out as `frozen` is. Actors' numbers are local to a film."""
    require_choice("ties", ties, ["simultaneous", "order"], DataError)
    files = fetch("films")
    names = [name.removesuffix("-eventlist.csv") for name in files if name.endswith("-eventlist.csv")]
    parts = [_film(name, files[f"{name}-eventlist.csv"], files[f"{name}-nodelist.csv"]) for name in names]
    events, actors = (pd.concat(each, ignore_index=True) for each in zip(*parts, strict=True))
    sessions = pd.DataFrame({"session": names, "franchise": [FRANCHISES.get(name[:3], "other") for name in names]})
    return Events(events, time="line", actors=actors, sessions=sessions, ties=ties)


def _film(session: str, lines: Path, characters: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Columns go by position: their headers vary, and Frozen's misnumber the characters."""
    cells = pd.read_csv(lines).to_numpy()
    line, listener = np.nonzero(cells[:, 3:])
    events = {
        "session": session,
        "event": np.arange(len(line)) + 1,
        "line": line + 1,
        "scene": cells[line, 1],
        "sender": cells[line, 2],
        "receiver": listener + 1,
        "n_receivers": np.bincount(line)[line],
    }
    actors = pd.read_csv(characters).iloc[:, :3].set_axis(["actor", "name", "female"], axis=1)
    actors.insert(0, "session", session)
    return pd.DataFrame(events), actors
