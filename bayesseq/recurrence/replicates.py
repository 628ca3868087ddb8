"""What becomes of each column of the turns when their speakers are simulated."""

import numpy as np
import pandas as pd

from bayesseq.data.turns import Turns
from bayesseq.errors import listing

RULES = {
    "actor": "follow the simulated speaker",
    "row": "are resampled from that speaker's turns",
    "exogenous": "stay in place",
}


def column_rules(turns: Turns, levels: dict[str, str]) -> dict[str, str]:
    """A key of `RULES` for each column but the speaker's. `levels` holds those that the model has settled."""
    settled = {turns.main.find(name): level for name, level in levels.items()}
    rules = {}
    for name in turns.main.frame.columns.drop(turns.options["speaker"]):
        level = settled.get(name) or ("exogenous" if _is_clock(turns, name) else turns.column(name).level)
        rules[name] = "exogenous" if level == "session" else level
    return rules


def _is_clock(turns: Turns, name: str) -> bool:
    """Turn numbers, times and scenes never fall within a session, and belong to the place, not to the speaker."""
    values = turns.main[name]
    if name == turns.options["order"] or values.dtype.kind not in "iufmM":
        return name == turns.options["order"]
    ordered = values.to_numpy(dtype=float, na_value=np.nan) if values.dtype.kind in "iuf" else values.to_numpy()
    return bool((ordered[1:] >= ordered[:-1])[np.diff(turns.session_of) == 0].all())


def describe(rules: dict[str, str]) -> list[str]:
    columns = {level: [name for name, rule in rules.items() if rule == level] for level in RULES}
    lines = [f"in replicates, these {RULES[level]}: {listing(names, 30)}" for level, names in columns.items() if names]
    return [*lines, "in replicates, history terms are recomputed and the roster is frozen"]


def donors(turns: Turns) -> tuple[np.ndarray, np.ndarray]:
    """A seat borrows from its own turns, else from its speaker's in other sessions, else from its session's."""
    ranges = np.zeros((turns.n_seats, 2), np.int64)
    pools: list[np.ndarray] = []
    keys = (
        (turns.seat_of, np.arange(turns.n_seats)),
        (turns.speaker_of, turns.seat_speaker),
        (turns.session_of, turns.seat_session),
    )
    for of_row, of_seat in keys:
        order = np.argsort(of_row, kind="stable")
        found = np.column_stack([np.searchsorted(of_row[order], of_seat, side=side) for side in ("left", "right")])
        empty = ranges[:, 0] == ranges[:, 1]
        ranges[empty] = found[empty] + len(pools) * len(order)
        pools.append(order)
    return ranges, np.concatenate(pools)


def borrowed_rows(
    pools: tuple[np.ndarray, np.ndarray], seats: np.ndarray, changed: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each turn the row that gives its own columns: one of its seat's `donors` where it changed."""
    own_rows, (low, high) = np.arange(len(seats)), pools[0][seats[changed]].T
    own_rows[changed] = pools[1][rng.integers(low, high)]
    return own_rows


def replicate(turns: Turns, rules: dict[str, str], seats: np.ndarray, own_rows: np.ndarray) -> Turns:
    """The turns with new speakers. `own_rows` gives the rows that resampled columns come from."""
    frame, changed = turns.main.frame, seats != turns.seat_of
    columns = {name: frame[name].array.take(own_rows) for name, rule in rules.items() if rule == "row"}
    by_seat = {name: turns.seat_values(name) for name, rule in rules.items() if rule == "actor"}
    by_seat[turns.options["speaker"]] = turns.speaker_values[turns.seat_speaker]
    for name, values in by_seat.items():
        if (seats >= 0).all():
            columns[name] = values.take(seats)
        else:  # a turn without a speaker keeps its own value
            both = pd.concat([pd.Series(values), frame[name]]).infer_objects().array
            columns[name] = both.take(np.where(changed, seats, len(values) + np.arange(len(seats))))
    return turns.with_rows(turns.main.assign(columns))
