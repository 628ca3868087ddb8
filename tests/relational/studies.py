"""Small random data sets with every complication, as plain tables for the oracle and as `Events`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesseq as bs


@dataclass
class Study:
    events: pd.DataFrame
    actors: pd.DataFrame
    dyads: pd.DataFrame
    end: float
    group: bool
    loops: bool
    directed: bool
    ties: str

    def data(self):
        everyone = self.events["receiver"] == self.events["session"].map(
            self.actors.groupby("session")["actor"].nunique()
        )
        return bs.Events(
            self.events.assign(receiver=self.events["receiver"].mask(everyone, 99)),
            actors=self.actors.assign(**({} if self.directed else {"present": 1})),
            dyads=self.dyads.rename(columns={"open": "present"}),
            sessions=pd.DataFrame({"session": [0, 1], "size": [0.5, -1.0]}),
            start=0,
            end=self.end,
            ties=self.ties,
            self_loops="keep" if self.loops else "error",
            everyone=99 if self.group else None,
            at_risk="present",
            directed=self.directed,
        )


def study(seed, *, group=False, loops=False, directed=True, ties="error", n_steps=22):
    """Actor 0 enters at 6 and actor 1 leaves at 15. Pair 2 to 3 closes at 9. Covariates change at 4 and 11."""
    rng, events, actors, dyads = np.random.default_rng(seed), [], [], []
    for session, n in enumerate((5, 6)):
        for actor in range(n):
            changes = {0: [(0, 0), (6, 1)], 1: [(0, 1), (15, 0)], 2: [(0, 1), (4, 1)]}.get(actor, [(0, 1)])
            for time, present in changes:
                actors.append((session, actor, time, present or not directed, rng.normal(), "ab"[actor % 2]))
        for i, j in np.ndindex(n, n):
            for time in {(2, 3): (0, 9), (3, 4): (0, 11)}.get((i, j), (0,)) if directed or i <= j else ():
                dyads.append((session, i, j, time, int(time != 9), rng.normal()))
        times = np.arange(1, n_steps + 1) + rng.choice([0, 0.3, 0.6], n_steps)
        sizes = rng.choice([1, 1, 2, 3], n_steps) if ties != "error" else np.ones(n_steps, int)
        for step, time in enumerate(times):
            present = [a for a in range(n) if not directed or not ((a == 0 and time < 6) or (a == 1 and time >= 15))]
            pairs = [
                (i, j) for i in present for j in [*present, *[n] * group] if (i != j or loops) and (directed or i <= j)
            ]
            pairs = [pair for pair in pairs if pair != (2, 3) or time < 9]
            busy = rng.normal()
            for pair in rng.choice(pairs, sizes[step]):
                events.append((session, step, time, *pair, rng.uniform(0.5, 2), busy, int(step > 12 and session == 1)))
    frame = pd.DataFrame(events, columns=["session", "step", "time", "sender", "receiver", "size_of", "busy", "late"])
    if ties == "order":
        frame["step"] = frame.groupby("session").cumcount()
    return Study(
        frame.assign(kind=np.where(frame["size_of"] > 1.2, "long", "short"), long=1.0 * (frame["size_of"] > 1.2)),
        pd.DataFrame(actors, columns=["session", "actor", "time", "present", "x", "team"]).astype({"present": int}),
        pd.DataFrame(dyads, columns=["session", "sender", "receiver", "time", "open", "w"]),
        n_steps + 2.0,
        group,
        loops,
        directed,
        ties,
    )
