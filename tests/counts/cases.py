"""The family's entries in the contract test."""

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.support import REFERENCE


def reference_counts(name, rows=None):
    return bs.Counts(pd.read_csv(REFERENCE / "counts" / name).iloc[:rows], count="y", time="t")


def panel(n_series=6, length=40, seed=0, missing=(7, 50)):
    """Overdispersed counts round levels that wander, with an exposure, and a slope that differs by series."""
    rng, n = np.random.default_rng(seed), n_series * length
    number = np.repeat(np.arange(n_series), length)
    frame = pd.DataFrame({"session": [f"s{each}" for each in number], "time": 1990 + np.arange(n) % length})
    frame = frame.assign(x=rng.standard_normal(n), z=rng.binomial(1, 0.1, n), exposure=rng.uniform(1, 3, n))
    level = np.log(10) + rng.normal(0, 0.1, (n_series, length)).cumsum(axis=1).ravel()
    mean = frame["exposure"] * np.exp(level + np.linspace(0, 0.6, n_series)[number] * frame["x"])
    frame["count"] = rng.poisson(mean * rng.gamma(15, 1 / 15, n)).astype(float)
    frame.loc[list(missing), "count"] = np.nan
    return frame


CASES = {
    "PEWMA": lambda: bs.PEWMA(reference_counts("pewma.csv", 80), "x1 + x2"),
    "PoissonGamma": lambda: bs.PoissonGamma(bs.Counts(panel()), "x + offset(log(exposure)) + (x | session)"),
    "PAR": lambda: bs.PAR(reference_counts("parp.csv", 150), "x1", order=2),
    "IntegratedCounts": lambda: bs.IntegratedCounts(bs.Counts(panel(2, 50)), "x + offset(log(exposure))", walk="log"),
}
