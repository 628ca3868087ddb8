import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.benchmarks.harness import Race, peak_gigabytes
from tests.benchmarks.peers import workloads

RIVALS_PRIORS = {
    "x": bs.Prior("Normal", mu=0, sigma=5**0.5),
    "sd_walk": bs.Prior("HalfNormal", sigma=0.5),
    "phi": bs.Prior("InverseGamma", alpha=0.5, beta=0.5),  # 1 / sqrt(phi) is HalfNormal(1)
}


def frame(long):
    return pd.DataFrame(workloads.counts(long).data).rename(columns={"y": "count"})


def model(frame):
    return bs.IntegratedCounts(bs.Counts(frame), "x", walk="log", condition_on=0, priors=RIVALS_PRIORS)


def labels(report):
    """Under this prior phi has no mean to agree on. Its effective sample size still counts."""
    return {"x": report["beta"], "sd_walk": report["s"]}


def race(workload, long):
    rivals = [(name, engine) for name in (workload, f"{workload}_centred") for engine in ("pymc", "numpyro", "stan")]
    return Race(partial(frame, long), model, rivals, 10, labels)


def simulated(n):
    rng = np.random.default_rng(n)
    x, level = rng.standard_normal(n), np.sin(np.arange(n) / 300) + rng.normal(0, 0.005, n).cumsum()
    return bs.Counts(pd.DataFrame({"x": x, "count": rng.negative_binomial(8, 8 / (8 + 20 * np.exp(level + 0.3 * x)))}))


def sizes():
    """CPU seconds for `map` at the sizes that must work, once the code is compiled."""
    walk = partial(bs.IntegratedCounts, walk="log")
    kinds = {"PEWMA": bs.PEWMA, "PoissonGamma": bs.PoissonGamma, "PAR": bs.PAR, "log walk": walk}
    for name, kind in (kinds | {"gamma walk": bs.IntegratedCounts}).items():
        with warnings.catch_warnings(action="ignore"):
            kind(simulated(100), "x").fit("map")
        counts, start = simulated(20_000 if "walk" in name else 100_000), time.process_time()
        estimate = kind(counts, "x").fit("map").summary().loc["x", "estimate"]
        seconds = time.process_time() - start
        print(f"{name}, {len(counts):,} rows: {seconds:.1f} s, x = {estimate:.3f}, peak {peak_gigabytes():.2f} GB")


RACES = {"counts": race("counts", long=False), "counts_long": race("counts_long", long=True)}
TIMINGS = {"counts_sizes": sizes}
