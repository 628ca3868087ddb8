import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.core import choice
from tests.recurrence import oracle
from tests.recurrence.samples import ACTORS, as_turns, random_meetings
from tests.support import numerical_gradient

FORMULAS = [
    "lag(1:3)",
    "lag(2, 5) + recent(6:9) + holding(12)",
    "lag(1:2) * role + lag(2):log(size) + age",
    "lag(1:2):holding(4) + lag(2):progress() + holding(3):role + lag(3):z:age",
    "lag(2):mood + role:progress() + speaker:item + (lag(1:2) + age | session)",
    "lag(2):session + lag(1):speaker + (role:item | session)",
]
IN_PYTHON = pytensor.compile.Mode("py", "fast_compile")


def dense(model, arguments, frame, roster, **options):
    turns, labels = model.data, model.design.labels
    rows = np.broadcast_to(arguments[0], (turns.n_sessions, len(labels)))
    beta = {name: dict(zip(labels, row, strict=True)) for name, row in zip(turns.session_names, rows, strict=True)}
    baseline = {name: {} for name in turns.session_names}
    for seat, value in zip(turns.seat_names, arguments[1], strict=True):
        baseline[seat.split(", ")[0]][seat.split(", ")[1]] = value
    return oracle.log_probabilities(frame, roster, beta, baseline, ACTORS, **options)


def random_values(model, size, seed=0):
    rng = np.random.default_rng(seed)
    return {p.name: size * rng.normal(size=p.shape) for p in model.parameters}


@pytest.mark.parametrize("size", [0.5, 30.0, 400.0])
@pytest.mark.parametrize("formula", FORMULAS)
def test_matches_the_oracle_also_at_extreme_coefficients(formula, size):
    frame, roster = random_meetings()
    model = bs.RecurrentMultinomial(as_turns(frame, roster), formula, exogenous=["item"])
    arguments = model.arguments_at(random_values(model, size))
    expected = dense(model, arguments, frame, roster)
    np.testing.assert_allclose(
        model.pointwise(arguments), [each["observed"] for each in expected], rtol=1e-10, atol=1e-9
    )
    predicted = model.predict([(arguments, np.ones(len(expected)))])
    np.testing.assert_allclose(
        predicted["predicted_probability"], [np.exp(max(e.values())) for e in expected], atol=1e-9
    )


@pytest.mark.parametrize("size", [0.5, 30.0, 400.0])
@pytest.mark.parametrize("formula", FORMULAS)
def test_gradient_matches_differences(formula, size):
    model = bs.RecurrentMultinomial(as_turns(*random_meetings()), formula, exogenous=["item"])
    arguments, index = model.arguments_at(random_values(model, size)), model.likelihood.index
    weights = np.random.default_rng(1).normal(size=len(model.units))

    def total(flat):
        return weights @ model.pointwise(
            [flat[: arguments[0].size].reshape(arguments[0].shape), flat[arguments[0].size :]]
        )

    exact = np.concatenate([each.ravel() for each in choice.score.gradients(arguments, index, weights)[1]])
    np.testing.assert_allclose(
        exact, numerical_gradient(total, np.concatenate([a.ravel() for a in arguments])), atol=2e-5, rtol=1e-6
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.integers(0, 4), st.booleans())
def test_options_match_the_oracle(seed, repeats, condition_on, gaps):
    frame, roster = random_meetings(seed, turns=25, repeats=repeats)
    if gaps:
        frame.loc[np.random.default_rng(seed).random(len(frame)) < 0.15, "speaker"] = None
    options = {"repeats": repeats, "condition_on": condition_on}
    model = bs.RecurrentMultinomial(as_turns(frame, roster, missing="keep"), "lag(2:3) + lag(2):z", **options)
    arguments = model.arguments_at(random_values(model, 1.5, seed))
    expected = [each["observed"] for each in dense(model, arguments, frame, roster, **options)]
    np.testing.assert_allclose(model.pointwise(arguments), expected, atol=1e-10)


@pytest.mark.parametrize("formula", FORMULAS[1:5])
def test_simulator_draws_from_the_likelihood(formula):
    """At the true values the score has mean zero, whatever the history. Any mismatch between the two breaks that."""
    model = bs.RecurrentMultinomial(as_turns(*random_meetings()), formula, exogenous=["item"])
    arguments, rng = model.arguments_at(random_values(model, 0.35)), np.random.default_rng(5)
    scores = []
    for _ in range(150):
        index = model.with_data(model.draw(arguments, rng)).likelihood.index
        scores.append(choice.score.gradients(arguments, index, np.ones(len(model.units)))[1][0].sum(axis=0))
    assert np.abs(np.mean(scores, axis=0) / np.std(scores, axis=0) * np.sqrt(150)).max() < 3.8


def test_logp_is_a_function_of_the_value_passed_in():
    frame, roster = random_meetings()
    turns = as_turns(frame, roster)
    model = bs.RecurrentMultinomial(turns, "lag(1:2) * role + lag(1):holding(3)", baseline=None)
    arguments = model.arguments_at(random_values(model, 1.0))
    with pm.Model():
        y = bs.distributions.RecurrentMultinomial(
            "y", turns, model.options["formula"], beta=arguments[0][0], observed=None
        )
    value = pt.lvector()
    logp = pytensor.function([value], pm.logp(y, value))
    other = pm.draw(y, random_seed=1)
    assert (other != turns.speaker_of).mean() > 0.3
    expected = dense(model, arguments, frame.assign(speaker=np.array(turns.speakers)[other]), roster)
    np.testing.assert_allclose(logp(other), [each["observed"] for each in expected], atol=1e-10)
    for bad in (5, -1, turns.speakers.index(*set("ABCDE") - set(roster["s1"]))):
        with pytest.raises(bs.DataError, match="not on its session's roster"):
            logp(np.where(np.arange(len(other)) == 50, bad, other))


def test_distribution_in_a_model_of_ones_own():
    model, truth = bs.recurrence.example()
    turns = model.data.select(model.data.session_names[:3])
    with pm.Model(coords={"turn": range(len(turns))}):
        beta = pm.Laplace("beta", 0, 1, shape=(3, 2))
        baseline = pm.ZeroSumNormal("baseline", 1.0, shape=len(turns.speakers))
        bs.distributions.RecurrentMultinomial("y", turns, "lag(1:2)", beta=beta, baseline=baseline, dims="turn")
        idata = pm.sample(200, tune=200, chains=2, random_seed=1, quiet=True)
        pm.compute_log_likelihood(idata, progressbar=False)
        predictive = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False)["posterior_predictive"][
            "y"
        ]
    np.testing.assert_allclose(
        idata["posterior"]["beta"].mean(["chain", "draw", "beta_dim_0"]), [truth["lag(1)"], truth["lag(2)"]], atol=0.6
    )
    assert idata["log_likelihood"]["y"].shape == predictive.shape == (2, 200, 750)
    repeat_rate = (np.diff(predictive.values, axis=-1) == 0).mean()
    assert repeat_rate == pytest.approx((np.diff(turns.speaker_of) == 0).mean(), abs=0.015)


@pytest.mark.parametrize(
    "wrong", [{"beta": np.zeros(3)}, {"beta": np.zeros((2, 2))}, {"beta": np.zeros(2), "baseline": np.zeros(4)}, {}]
)
def test_distribution_refuses_shapes_that_would_leave_the_kernel_out_of_bounds(wrong):
    with pm.Model(), pytest.raises(bs.ModelError, match=r"beta|baseline"):
        bs.distributions.RecurrentMultinomial("y", as_turns(*random_meetings()), "lag(1:2)", **wrong)


def test_a_shape_that_is_known_only_at_run_time_is_checked_then():
    turns, beta = as_turns(*random_meetings()), pt.vector()
    with pm.Model():
        y = bs.distributions.RecurrentMultinomial("y", turns, "lag(1:2)", beta=beta, observed=None)
    gradient = pytensor.function([beta], pt.grad(pm.logp(y, turns.speaker_of).sum(), beta))
    assert gradient(np.zeros(2)).shape == (2,)
    with pytest.raises(bs.ModelError, match=r"beta has the wrong shape. Give \(2,\)"):
        gradient(np.zeros(1))


def test_the_sum_alone_agrees_with_the_turns_also_at_extreme_coefficients():
    frame, roster = random_meetings(repeats=False)
    model = bs.RecurrentMultinomial(as_turns(frame, roster), "lag(2:4) * role", repeats=False)
    likelihood = model.likelihood
    for size in (0.5, 20, 400):
        arguments = model.arguments_at(random_values(model, size))
        each, slopes = likelihood.score.gradients(arguments, likelihood.index, np.full(len(model.units), 0.3))
        total, total_slopes = likelihood.total[0].gradients(arguments, likelihood.total[1], np.array([0.3]))
        np.testing.assert_allclose(total, each.sum(), rtol=1e-12)
        np.testing.assert_allclose(np.append(*total_slopes), np.append(*slopes), atol=1e-9)


def test_an_id_column_as_the_speaker_is_refused_before_any_table_is_made():
    with pytest.raises(bs.ModelError, match=r"choices by candidates needs about 1080\.0 GB.*id column"):
        bs.RecurrentMultinomial(bs.Turns(pd.DataFrame({"speaker": np.arange(300_000)})), "lag(1)")


def test_ranks_are_mid_ranks():
    turns = bs.Turns(pd.DataFrame({"speaker": list("ABCDAB")}))
    predicted = bs.RecurrentMultinomial(turns, "lag(1)", baseline=None).at({"lag(1)": -1}).predict()
    assert list(predicted["rank"]) == [2.5, 2, 2, 2, 2, 2]
    assert list(predicted["predicted_speaker"]) == list("ABAAAB")
