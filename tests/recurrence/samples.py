"""Data that the family's tests share."""

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.support import REFERENCE, real

ACTORS = {
    "role": dict(zip("ABCDE", ["chair", "member", "member", "guest", "guest"], strict=True)),
    "age": dict(zip("ABCDE", [6.1, 3.5, 4.2, 2.9, 5.0], strict=True)),
}


def random_meetings(seed=0, sessions=3, turns=40, repeats=True):
    """A frame, and each session's roster, of which the last member is silent in the first session."""
    rng, frames, roster = np.random.default_rng(seed), [], {}
    for number in range(sessions):
        name = f"s{number}"
        roster[name] = ["A", *rng.permutation(list("BCDE"))[: 4 - number % 2]]
        active = roster[name][: -1 if number == 0 else None]
        picks = np.cumsum(rng.integers(0 if repeats else 1, len(active), turns)) % len(active)
        columns = {"z": rng.normal(size=turns), "size": rng.integers(1, 50, turns), "item": rng.normal(size=turns)}
        frames.append(
            pd.DataFrame({"session": name, "speaker": np.array(active)[picks], "mood": rng.normal(), **columns})
        )
    return pd.concat(frames, ignore_index=True), roster


def as_turns(frame, roster, **options):
    rows = [{"session": s, "actor": a, **{k: v[a] for k, v in ACTORS.items()}} for s in roster for a in roster[s]]
    return bs.Turns(frame, actors=pd.DataFrame(rows), **options)


def reference_frame():
    return pd.read_csv(REFERENCE / "rmm/turns.csv").rename(columns={"meeting": "session"})


def fomc(n_sessions=39):
    turns = bs.Turns(real("fomc/turns.csv"))
    return turns.select(turns.session_names[:n_sessions])


def meetings(n_sessions, n_turns, n_speakers, n_people, n_lags):
    """Simulated turns, their rosters, and the true values. Each session draws its speakers from `n_people`."""
    rng, sessions = np.random.default_rng(0), np.arange(n_sessions)
    present = np.array([rng.choice(n_people, n_speakers, replace=False) for _ in sessions])
    roster = pd.DataFrame({"session": sessions.repeat(n_speakers), "actor": present.ravel()})
    frame = pd.DataFrame({"session": sessions.repeat(n_turns), "speaker": present[:, 0].repeat(n_turns)})
    truth = {"lag(1)": -1.0} | {f"lag({lag})": 3 / lag for lag in range(2, n_lags + 1)}
    truth |= {"sd_baseline": 0.6, "sd_baseline_session": 0.4}
    options = bs.RecurrentMultinomial(bs.Turns(frame[:2].assign(speaker=[0, 1])), "1").options
    template = bs.RecurrentMultinomial.restore(
        bs.Turns(frame, actors=roster), options | {"formula": f"lag(1:{n_lags})"}, {}
    )
    return (template.simulate(params=truth, random_seed=1).to_frame(), roster), truth
