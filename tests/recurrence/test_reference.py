"""Numbers from R's survival package."""

import json
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.optimize import minimize

import bayesseq as bs
from tests.recurrence.cases import reference_turns
from tests.support import REFERENCE, numerical_gradient

CASES = {case["id"]: case for case in json.loads((REFERENCE / "rmm/cases.json").read_text())["cases"]}
MODELS = {
    "shared_baselines": ("lag(1:3) * z", {}),
    "per_meeting_baselines": ("lag(1:3) * z", {"baseline": "session"}),
    "order_zero": ("1", {}),
    "lag_2_only": ("lag(2)", {}),
    "condition_on_first_3": ("lag(1:3) * z", {"condition_on": 3}),
}


def respelt(values):
    def label(name):
        if name.startswith("base_"):
            return f"baseline[{', '.join(name.split('_')[1:])}]"
        return re.sub(r"lag(\d)", r"lag(\1)", name).replace("_z", ":z")

    return pd.Series({label(name): value for name, value in values.items()})


@pytest.fixture(params=MODELS)
def case(request):
    formula, options = MODELS[request.param]
    return CASES[request.param], bs.RecurrentMultinomial(reference_turns(), formula, **{"baseline": "shared"} | options)


def test_every_case_is_covered():
    assert {name for name, case in CASES.items() if case["model"] == "rmm"} == {*MODELS, "gaussian_prior_map"}


def test_likelihood_at_given_values(case):
    expected, model = case
    assert len(model.units) == expected["n_scored"]
    for each in expected["at"]:
        assert model.at(respelt(each["params"])).criteria()["log_likelihood"] == pytest.approx(each["loglik"], abs=1e-6)


def test_probabilities_of_every_candidate(case):
    expected, model = case
    frame, roster = model.data.to_frame(), REFERENCE / "rmm/roster.csv"
    for each in expected["probabilities_at_first_params"]:
        here = f"meeting == {each['meeting']} and turn == {each['turn']}"
        changed = bs.Turns(
            frame.assign(speaker=frame["speaker"].mask(frame.eval(here), each["speaker"])),
            session="meeting",
            actors=roster,
        )
        predicted = model.at(respelt(expected["at"][0]["params"])).predict(changed)
        assert predicted.query(here)["probability"].item() == pytest.approx(each["p"], abs=1e-6)


def test_maximum_likelihood(case):
    expected, fit = case[0]["mle"], case[1].fit("mle")
    estimate, table = respelt(expected["estimate"]), fit.summary(all=True)
    np.testing.assert_allclose(table["estimate"][estimate.index], estimate, atol=1e-4)
    np.testing.assert_allclose(table["se"][estimate.index], respelt(expected["se"]), rtol=0.01)
    assert fit.criteria()["log_likelihood"] == pytest.approx(expected["loglik"], abs=1e-6)
    assert fit.criteria()["n_parameters"] == len(estimate)
    assert fit.criteria()["null_deviance"] == pytest.approx(-2 * case[0]["at"][1]["loglik"])


def test_gaussian_prior_with_a_reference_speaker():
    expected = CASES["gaussian_prior_map"]["map"]
    with pm.Model() as model:
        free = pm.Normal("free", 0, 0.5, shape=12)
        baseline = pt.concatenate([[0.0], free[6:]])
        bs.distributions.RecurrentMultinomial("y", reference_turns(), "lag(1:3) * z", beta=free[:6], baseline=baseline)
    outputs = [-model.logp(), -model.dlogp(), model.observedlogp]
    function = pytensor.function(model.value_vars, outputs, mode=pytensor.compile.Mode("py", "fast_compile"))
    mode = minimize(lambda x: function(x)[:2], np.zeros(12), jac=True, options={"gtol": 1e-6}).x
    sd = np.sqrt(np.diag(np.linalg.inv(numerical_gradient(lambda x: function(x)[1], mode))))
    np.testing.assert_allclose(mode, list(expected["estimate"].values()), atol=1e-4)
    np.testing.assert_allclose(sd, list(expected["sd"].values()), rtol=0.01)
    assert function(mode)[2] == pytest.approx(expected["loglik"], abs=1e-4)
