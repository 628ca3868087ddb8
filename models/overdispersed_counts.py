"""Fukumoto, Beger and Moore (2019): count models on real series, and what an omitted covariate does to coverage.

python models/overdispersed_counts.py [DATA_FOLDER] [--trials 200] [--omitted 0.5 0] [--only series | experiment]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import digamma

import bayesseq as bs

DATA = Path("../shared/data")  # without a folder of data, bs.datasets downloads them
FORMULAS = {
    "mid_onsets": "log(n_states)",
    "van_killed": "law",
    "polio": "trend + cos12 + sin12 + cos6 + sin6",
    "campylobacter": "1",
    "earthquakes": "1",
}
MODELS = {
    "P-EWMA": bs.PEWMA,
    "P-I(1)": partial(bs.IntegratedCounts, family="poisson"),
    "NB-I(1)": bs.IntegratedCounts,
    "Poisson-gamma": bs.PoissonGamma,
    "PAR(2)": partial(bs.PAR, order=2),
    "NB, log walk": partial(bs.IntegratedCounts, walk="log"),
}


class PestsSimulator(bs.PEWMA):
    """The paper's data come from `pewmadgp`, which draws plain Poisson counts round P-EWMA's mean."""

    def draw(self, arguments, rng):
        (beta,), (omega,) = arguments
        x, z = rng.standard_normal((2, len(self.data)))  # drawn anew, or their chance correlation would confound
        eta, counts = beta @ [x, z], np.zeros(len(x))
        a, exponents = 2.5, np.zeros(len(counts))  # a_0 = 2.5 and b_0 = 0.25, as in the paper
        for t in range(len(counts)):
            exponents[t] = eta[t] + digamma(a) - digamma(omega * a)
            past, exposure = lfilter([0, 1], [1, -omega], [counts, np.exp(exponents)])[:, t]
            counts[t] = rng.poisson(min(np.exp(exponents[t]) * (past / exposure if t else 10), 1e9))
            a = omega * a + counts[t]
        return bs.Counts(pd.DataFrame({"count": counts, "x": x, "z": z}))


def real_series(folder: Path | None, output: Path) -> None:
    tables = {}
    for name, formula in FORMULAS.items():
        table = folder / name / "series.csv" if folder else getattr(bs.datasets, name)().to_frame()
        counts = bs.Counts(table, time="year" if name in ("mid_onsets", "earthquakes") else "t")
        models = {label: kind(counts, formula, condition_on=2) for label, kind in MODELS.items()}
        fits = {label: model.fit(random_seed=1, progressbar=False) for label, model in models.items()}
        tables[name] = bs.compare(fits)["elpd_loo"]
        if name == "mid_onsets":  # the paper's application, on the revised series
            fit, future = fits["NB-I(1)"], pd.DataFrame({"n_states": [counts.to_frame()["n_states"].iloc[-1]] * 20})
            fit.summary().to_csv(output / "counts_mid_onsets.csv")
            fit.plot(horizon=20, data=future).savefig(output / "counts_forecast.png")
            fit.check(random_seed=1).plot().savefig(output / "counts_check.png")
            evidence = bs.compare(fits, "marginal_likelihood", random_seed=1)
            evidence.to_csv(output / "counts_marginal_likelihood.csv")
            print(fit, evidence.round(2), sep="\n\n")
    table = pd.DataFrame(tables).loc[list(MODELS)]
    table.to_csv(output / "counts_loo.csv")
    print(table.round(1))


def experiment(trials: int, effects: list[float], output: Path) -> None:
    """x has an effect of 0.5. z is independent of it, and every candidate leaves z out."""
    x, z = np.random.default_rng(0).standard_normal((2, 100))
    counts, tables = bs.Counts(pd.DataFrame({"count": 10, "x": x, "z": z})), {}
    candidates = {label: partial(MODELS[label], formula="x") for label in ("P-EWMA", "P-I(1)", "NB-I(1)")}
    for effect in effects:
        params = {"omega": 0.6, "x": 0.5, "z": effect}
        result = bs.calibrate(
            PestsSimulator(counts, "x + z"),
            trials,
            params=params,
            candidates=candidates,
            draws=500,
            chains=2,
            random_seed=1,
        )
        result.plot().savefig(output / f"counts_experiment_{effect}.png")
        tables[effect] = result.table
        print(f"The omitted effect is {effect}.", result, sep="\n")
    pd.concat(tables, names=["omitted_effect"]).to_csv(output / "counts_experiment.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, default=DATA if DATA.is_dir() else None)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--omitted", type=float, nargs="+", default=[0.5, 0.0], help="the effects of z to try")
    parser.add_argument("--only", choices=["series", "experiment"])
    arguments, output = parser.parse_args(), Path("output")
    output.mkdir(exist_ok=True)
    if arguments.only != "experiment":
        real_series(arguments.data, output)
    if arguments.only != "series":
        experiment(arguments.trials, arguments.omitted, output)
