"""Write the relational event workloads: `python relational_workloads.py FOLDER`.

Each of FOLDER/small, medium and large gets events.csv (time, sender, receiver) and actors.csv (actor, x).
Actors are numbered from 1. `small` is the dialogue of Frozen: its times give order only and x means female.
The others are simulated in continuous time, starting at 0 and stopping at the last event.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(__file__).resolve().parents[4] / "shared" / "data"
RECEIVED, SENT, SENDER = 2.0, 3.0, 0.5  # coefficients of RRecSnd, RSndSnd and CovSnd(x)
Tables = tuple[pd.DataFrame, pd.DataFrame]  # events, actors


def frozen() -> Tables:
    events, actors = (pd.read_csv(DATA / f"frozen/{name}.csv") for name in ("events", "actors"))
    return (
        events.rename(columns={"event": "time"})[["time", "sender", "receiver"]],
        actors.rename(columns={"female": "x"})[["actor", "x"]],
    )


def simulate(n_actors: int, n_events: int, reply: float, seed: int) -> Tables:
    """log rate(i, j) = -log(number of pairs) + RECEIVED RRecSnd + SENT RSndSnd + SENDER x[i] + reply PSAB-BA."""
    rng, n = np.random.default_rng(seed), n_actors
    x = rng.standard_normal(n).round(4)
    base = np.exp(SENDER * x)[:, None] * (1 - np.eye(n)) / (n * (n - 1))
    inverse = np.append(0, 1 / np.arange(1, n))
    received, sent = np.zeros((2, n, n), int)  # recency ranks; 0 means never
    rate, time, rows = base.copy(), 0.0, []
    previous: list[int] = []
    for _ in range(n_events):
        sending = rate.sum(1)
        time += rng.exponential(1 / sending.sum())
        a = rng.choice(n, p=sending / sending.sum())
        b = rng.choice(n, p=rate[a] / sending[a])
        rows.append((time, a + 1, b + 1))
        for ranks, other in (received[b], a), (sent[a], b):
            ranks[(ranks > 0) & (ranks < (ranks[other] or n))] += 1
            ranks[other] = 1
        stale, previous = [a, b, *previous], [b]
        rate[stale] = base[stale] * np.exp(RECEIVED * inverse[received[stale]] + SENT * inverse[sent[stale]])
        rate[b, a] *= np.exp(reply)
    events = pd.DataFrame(rows, columns=["time", "sender", "receiver"])
    assert (np.diff(events.time) > 0).all(), "tied times"
    return events, pd.DataFrame({"actor": np.arange(1, n + 1), "x": x})


WORKLOADS: dict[str, Callable[[], Tables]] = {
    "small": frozen,
    "medium": partial(simulate, n_actors=50, n_events=5_000, reply=3.5, seed=50),
    "large": partial(simulate, n_actors=200, n_events=20_000, reply=5.5, seed=200),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for name, make in WORKLOADS.items():
        events, actors = make()
        (root / name).mkdir(parents=True, exist_ok=True)
        events.to_csv(root / name / "events.csv", index=False)
        actors.to_csv(root / name / "actors.csv", index=False)


if __name__ == "__main__":
    main()
