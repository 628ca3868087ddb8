import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.benchmarks.harness import Race
from tests.benchmarks.scale import Size
from tests.benchmarks.verbs import Workload
from tests.recurrence.samples import meetings
from tests.support import DATA

ROLES = ["", "alternate", "chair", "economist", "governor", "nonvoting_president", "other"]
FIRST_DRAW = f"""
import warnings, pandas as pd, bayesseq as bs
warnings.simplefilter("ignore")
turns = bs.Turns({str(DATA / "fomc/turns.csv")!r})
model = bs.RecurrentMultinomial(turns.select(turns.session_names[:20]), "lag(1:16)", baseline="session", ridge=0.1)
model.fit(draws=1, tune=1, chains=1, progressbar=False)
"""


def first_twenty():
    turns = pd.read_csv(DATA / "fomc/turns.csv")
    return turns[turns.session.isin(sorted(turns.session.unique())[:20])]


def model(formula, frame):
    return bs.RecurrentMultinomial(bs.Turns(frame), formula, baseline="session", ridge=0.1)


def labels(report):
    rows = zip(ROLES, report["g"], strict=False)
    return {f"lag({lag}){role and f':role[{role}]'}": x for role, row in rows for lag, x in enumerate(row, 1)}


def startup():
    """Wall time from a new process until a fit of one draw is over."""
    with tempfile.TemporaryDirectory() as cache:
        for name, target in (("cold", 45), ("warm", 5)):
            start, environment = time.perf_counter(), os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            subprocess.run([sys.executable, "-c", FIRST_DRAW], env=environment, check=True, capture_output=True)
            print(f"startup with a {name} cache: {time.perf_counter() - start:.1f} s; target under {target}")


def race(workload, formula, target):
    rivals = [(workload, engine) for engine in ("pymc", "numpyro", "stan")]
    return Race(first_twenty, partial(model, formula), rivals, target, labels, [(f"{workload}_scatter", "pymc")])


def of_meetings(formula, frames, **options):
    return bs.RecurrentMultinomial(bs.Turns(frames[0], actors=frames[1]), formula, **options)


def all_meetings():
    return pd.read_csv(DATA / "fomc/turns.csv")


def frequent(frame):
    return bs.Turns(frame).group_rare(keep=frame["speaker"].value_counts().index[:19])


def with_gaps():
    frame = all_meetings()
    return frame.assign(speaker=frame["speaker"].mask(np.random.default_rng(0).random(len(frame)) < 0.05))


def growing(n_sessions, n_turns, spread=0.3):
    frames, truth = meetings(n_sessions, n_turns, 12, 40, 8)
    template = of_meetings("lag(1:8) + (lag(2) | session)", frames)
    return template.refitted_to(template.simulate(params=truth | {"sd_session": spread}, random_seed=1))


VERBS = {
    "turns_small": Workload(lambda: meetings(3, 100, 5, 6, 3)[0], partial(of_meetings, "lag(1:3)")),
    "turns_fomc": Workload(
        all_meetings,
        lambda frame: bs.RecurrentMultinomial(bs.Turns(frame), "lag(1:16) * role + (lag(1:2) | session)"),
        brief=("tempering",),
    ),
    "turns_unpooled": Workload(
        with_gaps,
        lambda frame: bs.RecurrentMultinomial(bs.Turns(frame, missing="keep"), "lag(1:8)", baseline="session"),
        {"impute": bs.recurrence.impute},
        brief=("tempering",),
    ),
    "turns_long": Workload(
        lambda: meetings(10, 10_000, 6, 6, 4)[0],
        partial(of_meetings, "lag(1:4)", baseline="shared"),
        brief=("tempering",),
    ),
    "markov": Workload(all_meetings, lambda frame: bs.MarkovChain(frequent(frame)), brief=("tempering",)),
    "markov_of_all": Workload(
        all_meetings, lambda frame: bs.MarkovChain(bs.Turns(frame)), brief=("tempering", "cross_validate", "pm.sample")
    ),
    "mixture": Workload(
        all_meetings, lambda frame: bs.MixtureTransition(frequent(frame), order=4), brief=("tempering",)
    ),
}
SIZES = {
    "turns": Size(partial(meetings, 5_000, 200, 200, 1_000, 64), partial(of_meetings, "lag(1:64)")),
    "turns_many_people": Size(partial(meetings, 5_000, 200, 10, 20_000, 16), partial(of_meetings, "lag(1:16)")),
}
GROWTH = {
    "turns_sessions": lambda factor: growing(20 * factor, 300),
    "turns_sessions_no_spread": lambda factor: growing(20 * factor, 300, spread=0.0),
    "turns_length": lambda factor: growing(20, 300 * factor),
}
RACES = {
    "fomc": race("fomc", "lag(1:16)", 3),
    "fomc_role": race("fomc_role", 'lag(1:16) * C(role, reference="president")', 20),
}
TIMINGS = {"startup": startup}
