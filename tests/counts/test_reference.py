"""Every case in reference/counts/cases.json, at the tolerances of its source."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.counts import autoregression, discounting, walk
from tests.counts.cases import reference_counts
from tests.support import REFERENCE

CASES = {case["id"]: case for case in json.loads((REFERENCE / "counts/cases.json").read_text())["cases"]}
LABELS = {"rho1": "rho[1]", "rho2": "rho[2]", "intercept": "Intercept"}
PRIORS_OF_2012 = {
    "beta": bs.Prior("Normal", mu=0, sigma=1000**0.5),
    "kappa": bs.Prior("Gamma", alpha=5, beta=5),
    "phi": bs.Prior("Gamma", alpha=10, beta=2),
}


def having(key):
    return pytest.mark.parametrize("case", [pytest.param(c, id=name) for name, c in CASES.items() if key in c])


def ours(params):
    return {LABELS.get(name, name): value for name, value in params.items()}


def model_of(case):
    counts, formula, kind = reference_counts(case["file"]), " + ".join(case["covariates"]) or "1", case["model"]
    if kind.startswith("parp"):
        return bs.PAR(counts, formula, order=case["p"], variance=kind.removeprefix("parp_"), condition_on=4)
    if kind.endswith("i1"):
        family = "poisson" if kind == "p_i1" else "negative_binomial"
        priors = {name: prior for name, prior in PRIORS_OF_2012.items() if name != "phi" or family != "poisson"}
        return bs.IntegratedCounts(counts, formula, family=family, level_0=case["level_0"], priors=priors)
    return (bs.PEWMA if kind == "pewma" else bs.PoissonGamma)(counts, formula)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_scored_rows(case):
    first, last = case["scored_rows"]
    first += 2 * ("startup_terms_loglik" in case)  # two terms that look ahead and hold no parameter
    assert model_of(case).units.row.tolist() == list(range(first - 1, last))


@having("at")
def test_log_likelihood(case):
    for each in case["at"]:
        found = model_of(case).at(ours(each["params"])).criteria()["log_likelihood"]
        assert found == pytest.approx(each["loglik"] - case.get("startup_terms_loglik", 0), abs=1e-6)


@having("filter_at_first_params")
def test_the_filter(case):
    model = model_of(case)
    arguments = model.arguments_at(next(model.at(ours(case["at"][0]["params"])).draws()))
    if isinstance(model, bs.PAR):
        table = autoregression.run(*arguments, model.series, None)[0]
        columns = {"m": table[autoregression.MEAN], "s": table[autoregression.RATE]}
    else:
        table = model.table(arguments)
        columns = dict(zip(["prior_shape", "prior_rate", "a", "b"], np.exp(table.T), strict=False))
        columns["r"] = table[:, discounting.GROWTH]
    for row in case["filter_at_first_params"]:
        if row["t"] - 1 in model.units.row:
            assert {name: each[row["t"] - 1] for name, each in columns.items()} | {"t": row["t"]} == pytest.approx(row)


@having("mle")
def test_maximum_likelihood(case):
    fit, expected = model_of(case).fit("mle"), case["mle"]
    assert fit.summary()["estimate"].to_dict() == pytest.approx(ours(expected["estimate"]), abs=1e-4)
    assert fit.summary()["se"].to_dict() == pytest.approx(ours(expected["se"]), rel=0.01)
    assert fit.criteria()["log_likelihood"] == pytest.approx(
        expected["loglik"] - case.get("startup_terms_loglik", 0), abs=1e-6
    )
    assert fit.criteria()["n_parameters"] == len(expected["estimate"])


@having("density_at_simulated_values")
def test_the_density_of_a_path(case):
    model, expected = model_of(case), case["density_at_simulated_values"]
    path = np.log(pd.read_csv(REFERENCE / "counts" / case["file"])["level"].to_numpy())
    arguments = model.arguments_at(next(model.at(case["simulated_with"] | {"log_level": path}).draws()))
    transition = walk.DENSITY.forward(*arguments, model.series)[0] - path  # of the level, and not of its log
    assert transition.sum() == pytest.approx(expected["transition"], abs=1e-6)
    assert walk.SCORE.forward(*arguments, model.series)[0].sum() == pytest.approx(expected["observation"], abs=1e-6)


@having("posterior")
def test_the_posterior(case):
    import arviz as az

    fit = model_of(case).fit(random_seed=1, progressbar=False)
    levels = np.exp(fit.idata["posterior"]["log_level"].sel(level_period=["1", "40", "80"])).to_dataset(name="level")
    table = pd.concat([fit.summary(), az.summary(levels).rename(lambda label: label.replace("[", "_").strip("]"))])
    for each in case["posterior"]:
        row = table.loc[each["name"]]
        assert abs(row["mean"] - each["mean"]) < 4 * np.hypot(row["mcse_mean"], each["mcse"]), each["name"]
        assert row["sd"] == pytest.approx(each["sd"], rel=0.1), each["name"]
