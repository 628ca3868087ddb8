from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import bayesseq as bs
from tests.benchmarks.harness import Race
from tests.benchmarks.peers import workloads
from tests.benchmarks.scale import Size
from tests.benchmarks.verbs import Workload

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


TRUTH = {"x": 0.3, "z": -0.2, "season[b]": 0.1}
FORMULA = "x + z + season + offset(log(exposure))"
KINDS = {
    "pewma": bs.PEWMA,
    "poisson_gamma": bs.PoissonGamma,
    "par": partial(bs.PAR, order=4),
    "log_walk": partial(bs.IntegratedCounts, walk="log"),
    "gamma_walk": bs.IntegratedCounts,
}


def simulated(n_series, length, rate=20, wanders=True):
    """Counts round a level that wanders, or else Poisson counts whose mean is an autoregression."""
    rng, n = np.random.default_rng(length), n_series * length
    x, z, season = rng.standard_normal(n), rng.binomial(1, 0.2, n), rng.choice(list("abcd"), n)
    frame = pd.DataFrame({"session": np.arange(n) // length, "time": np.arange(n) % length, "x": x, "z": z})
    frame = frame.assign(season=season, exposure=rng.uniform(1, 2, n))
    mean = rate * frame["exposure"] * np.exp(0.3 * x - 0.2 * z + 0.1 * (season == "b"))
    if not wanders:
        model = KINDS["par"](bs.Counts(frame.assign(count=rng.poisson(mean))), FORMULA)
        params = TRUTH | {"Intercept": np.log(rate), "season[c]": 0, "season[d]": 0, "rho": [0.2, 0.1, 0.1, 0.1]}
        return model.simulate(params=params, random_seed=1).to_frame(), TRUTH
    level = lfilter([1], [1, -0.999], rng.normal(0, 0.03, (n_series, length))).ravel()
    return frame.assign(count=rng.negative_binomial(30, 30 / (30 + mean * np.exp(level)))), TRUTH


def of_frame(kind, frame, formula=FORMULA):
    return KINDS[kind](bs.Counts(frame), formula)


def workload(kind, n_series, length, rate=20, formula=FORMULA):
    future = simulated(n_series, 12)[0].drop(columns="time")
    analyses = {"forecast": lambda fit: bs.counts.forecast(fit, 12, data=future), "effects": bs.counts.effects}
    return Workload(
        lambda: simulated(n_series, length, rate, kind != "par")[0],
        partial(of_frame, kind, formula=formula),
        analyses | ({} if kind == "par" else {"levels": bs.counts.levels}),
        brief=("tempering",) * (n_series * length > 200),
    )


def growing(kind, n_series, length):
    return of_frame(kind, simulated(n_series, length, wanders=kind != "par")[0])


VERBS = {f"counts_{kind}": workload(kind, 1, 150) for kind in KINDS} | {
    "counts_long_walk": workload("log_walk", 1, 2_000),
    "counts_long_filter": workload("poisson_gamma", 1, 5_000),
    "counts_huge_counts": workload("gamma_walk", 1, 300, rate=1e7),
    "counts_panel": workload("gamma_walk", 40, 25, rate=2, formula=f"{FORMULA} + (x | session)"),
    "counts_par_panel": workload("par", 40, 100, formula=f"{FORMULA} + (1 | session)"),
}
SIZES = {
    f"counts_{kind}": Size(
        partial(simulated, 1, 20_000 if "walk" in kind else 100_000, wanders=kind != "par"), partial(of_frame, kind)
    )
    for kind in KINDS
}
GROWTH = {
    f"counts_{kind}_{name}": lambda factor, kind=kind, shape=shape: growing(kind, *shape(factor))
    for kind in ("poisson_gamma", "par", "log_walk", "gamma_walk")
    for name, shape in {"series": lambda f: (4 * f, 50), "length": lambda f: (1, 200 * f)}.items()
}
RACES = {"counts": race("counts", long=False), "counts_long": race("counts_long", long=True)}
