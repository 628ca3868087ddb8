import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import pandas as pd

import bayesseq as bs
from tests.benchmarks.harness import Race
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


RACES = {
    "fomc": race("fomc", "lag(1:16)", 3),
    "fomc_role": race("fomc_role", 'lag(1:16) * C(role, reference="president")', 20),
}
TIMINGS = {"startup": startup}
