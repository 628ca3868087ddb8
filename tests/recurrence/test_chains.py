"""Markov chains and the mixture transition distribution."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import bayesseq as bs
from tests.recurrence.cases import reference_states, reference_turns
from tests.support import REFERENCE, numerical_gradient, real

CASES = {case["id"]: case for case in json.loads((REFERENCE / "rmm/cases.json").read_text())["cases"]}
KINDS = [bs.MarkovChain, bs.MixtureTransition]


def oracle(model, params, turns=None):
    """Each scored turn's probabilities of its roster, and the place of its speaker there."""
    turns, order, names = turns or model.data, model.options["order"], model.data.speakers
    counts = np.bincount(model.data.speaker_of + 1, minlength=len(names) + 1)[1:] + 1.0
    spoken = [turns.speakers[k] if k >= 0 else None for k in turns.speaker_of]
    mixes = isinstance(model, bs.MixtureTransition)
    table = np.reshape(params["matrix"], (len(names),) * (2 if mixes else order + 1))
    for t in np.flatnonzero(turns.scored(model.condition_on) & (turns.seat_of >= 0)):
        roster = [turns.speakers[k] for k in turns.seat_speaker[turns.seat_session == turns.session_of[t]]]
        total = 0.0
        pasts = [[spoken[t - d]] for d in range(1, order + 1)] if mixes else [spoken[t - order : t]]
        for weight, past in zip(params.get("weights", [1.0]), pasts, strict=True):
            row = table[tuple(map(names.index, past))] if set(past) <= set(names) else counts
            row = np.array([row[names.index(name)] if name in names else row.mean() for name in roster])
            total = total + weight * row / row.sum()
        yield total, roster.index(spoken[t])


def oracle_pointwise(*arguments):
    return np.log([row[chosen] for row, chosen in oracle(*arguments)])


def random_turns(rng, speakers="ABCDE", gaps=0.1):
    rosters = [rng.choice(list(speakers), rng.integers(2, len(speakers) + 1), replace=False) for _ in range(3)]
    rows = [(s, rng.choice(roster)) for s, roster in enumerate(rosters) for _ in range(rng.integers(8, 30))]
    frame = pd.DataFrame(rows, columns=["session", "speaker"])
    actors = pd.DataFrame([(s, name) for s, each in enumerate(rosters) for name in each], columns=["session", "actor"])
    frame["speaker"] = frame["speaker"].mask(rng.random(len(frame)) < gaps)
    return bs.Turns(frame, actors=actors, missing="keep")


def random_params(model, rng):
    return {p.name: rng.dirichlet(np.ones(p.shape[-1]), p.shape[:-1]) for p in model.parameters}


def test_mtd_matches_the_reference():
    case, model = CASES["mtd"], bs.MixtureTransition(reference_states(), order=3)
    (given,) = case["at"]
    at = model.at({"weights": given["params"]["lambda"], "matrix": given["params"]["Q"]})
    assert len(model.units) == case["n_scored"]
    assert at.criteria()["log_likelihood"] == pytest.approx(given["loglik"], abs=1e-6)
    fit = model.fit("mle")
    table, (estimate, se) = fit.summary(all=True), (case["mle"][key] for key in ("estimate", "se"))
    np.testing.assert_allclose(table["estimate"], np.append(estimate["lambda"], estimate["Q"]), atol=1e-4)
    np.testing.assert_allclose(table["se"], np.append(se["lambda"], se["Q"]), rtol=0.01)
    assert fit.criteria()["log_likelihood"] == pytest.approx(case["mle"]["loglik"], abs=1e-6)
    assert fit.criteria()["n_parameters"] == 3 * 2 + 3 - 1


@pytest.mark.parametrize("order", [1, 2, 3])
def test_markov_chain_matches_the_reference(order):
    case = CASES[f"markov_{order}"]
    fit = bs.MarkovChain(reference_states(), order=order, condition_on=3).fit("mle")
    assert len(fit.model.units) == case["n_scored"]
    assert fit.criteria()["log_likelihood"] == pytest.approx(case["mle"]["loglik"], abs=1e-6)
    assert fit.criteria()["n_parameters"] == 3**order * 2
    if order == 1:
        np.testing.assert_allclose(fit.summary()["estimate"], np.ravel(case["mle"]["P"]), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_likelihood_gradient_and_predictions_match_the_oracle(kind, seed):
    """With rosters that differ, missing speakers, and new data whose speakers the matrix does not all know."""
    rng = np.random.default_rng(seed)
    model = kind(random_turns(rng), order=seed % 3 + 1)
    params = random_params(model, rng)
    for turns in (model.data, random_turns(rng, "ABCDEFG")):
        other = model.with_data(turns)
        arguments, seed_weights = other.arguments_at(params), rng.normal(size=len(other.units))
        pointwise, gradients = other.likelihood.score.gradients(arguments, other.likelihood.index, seed_weights)
        np.testing.assert_allclose(pointwise, oracle_pointwise(model, params, turns), rtol=1e-10)
        for place, name in enumerate(["weights", "matrix"]):

            def total(flat, other=other, name=name, weights=seed_weights):
                return weights @ other.pointwise(other.arguments_at(params | {name: flat}))

            if name in params:
                expected = numerical_gradient(total, params[name].ravel(), 1e-7)
                np.testing.assert_allclose(gradients[place].ravel(), expected, rtol=1e-4, atol=1e-5)
        predicted = model.at(params).predict(turns)
        np.testing.assert_allclose(predicted["surprise"], -pointwise, atol=1e-9)
        np.testing.assert_allclose(
            predicted["predicted_probability"], [p.max() for p, _ in oracle(model, params, turns)]
        )


@pytest.mark.parametrize("kind", KINDS)
def test_simulations_recover_their_parameters(kind):
    rng = np.random.default_rng(3)
    model = kind(reference_turns().group_rare(keep=["A", "B", "C"]), order=2)
    truth = {p.name: rng.dirichlet(np.full(p.shape[-1], 5.0), p.shape[:-1]) for p in model.parameters}
    if kind is bs.MixtureTransition:
        truth = {"weights": np.array([0.3, 0.7]), "matrix": 0.5 * truth["matrix"] + 0.5 * np.eye(4)}
    tables = [model.with_data(each).fit("mle").summary(all=True) for each in model.simulate(30, truth, random_seed=4)]
    z = pd.concat([(each["estimate"] - np.concatenate([*truth.values()], None)) / each["se"] for each in tables])
    assert z.notna().mean() > 0.8
    assert abs(z.median()) < 0.15
    assert 0.88 < (z.dropna().abs() < 1.96).mean() < 0.98


def test_simulation_keeps_rosters_gaps_and_the_speakers_own_columns():
    turns = random_turns(np.random.default_rng(0))
    frame = turns.to_frame().assign(role=lambda f: f["speaker"].str.lower(), words=lambda f: f.index[::-1])
    turns = bs.Turns(frame, missing="keep")
    drawn = bs.MixtureTransition(turns, order=2).simulate(random_seed=1).to_frame()
    known = drawn["speaker"].notna()
    assert known.equals(frame["speaker"].notna())
    assert not drawn["speaker"].equals(frame["speaker"])
    assert (drawn["role"] == drawn["speaker"].str.lower())[known].all()
    assert (drawn["words"].map(frame.set_index("words")["speaker"]) == drawn["speaker"])[known].all()


def test_empty_cells_lie_on_the_boundary_and_unseen_rows_have_no_estimate():
    turns = bs.Turns(pd.DataFrame({"speaker": list("ABABACABACABAD")}))
    fit = bs.MarkovChain(turns).fit("mle")
    table = fit.summary()
    assert table.loc["matrix[A, A]", ["estimate", "note"]].tolist() == [0.0, "on the boundary"]
    assert table.loc["matrix[B, A]", ["estimate", "note"]].tolist() == [1.0, "on the boundary"]
    assert table.loc["matrix[A, B]", "estimate"] == pytest.approx(4 / 7)
    assert table.loc["matrix[A, B]", "se"] == pytest.approx(np.sqrt(4 / 7 * 3 / 7 / 7), rel=1e-4)
    assert table.filter(like="[D,", axis=0)["estimate"].isna().all()
    assert table.loc[table["note"] != "", "se"].isna().all()
    assert fit.criteria()["log_likelihood"] == pytest.approx(np.log([4 / 7, 2 / 7, 1 / 7]) @ [4, 2, 1])
    smoothed = bs.MarkovChain(turns).fit("map")
    assert smoothed.summary().loc["matrix[A, A]", "estimate"] == pytest.approx(0.25 / 8)
    assert np.isfinite(smoothed.predict(bs.Turns(pd.DataFrame({"speaker": list("AADZB")})))["surprise"]).all()


def test_rosters_can_push_a_seen_cell_to_zero_or_leave_it_open():
    def row_of_a(*sessions):
        frame = pd.DataFrame([(s, each) for s, text in enumerate(sessions) for each in text])
        return bs.MarkovChain(bs.Turns(frame, session="0", speaker="1")).fit("mle").summary().iloc[:3]

    table = row_of_a("ABABAB", "BACACAC")  # B follows A only where C is absent
    assert table["note"].tolist() == ["on the boundary"] * 3
    np.testing.assert_allclose(table["estimate"], [0, 0, 1], atol=1e-3)
    assert row_of_a("ABABAB", "ACACAC")["note"].tolist() == ["on the boundary", "no information", "no information"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", ["mle", "map"])
def test_no_general_optimiser_beats_the_mode(seed, method):
    rng = np.random.default_rng(seed)
    model = bs.MixtureTransition(random_turns(rng, "ABC"), order=3)
    size, extra = len(model.data.speakers), (method == "map") / len(model.data.speakers)

    def objective(weights, matrix):
        return model.pointwise([weights, matrix]).sum() + (extra and extra * np.log(matrix).sum())

    def loss(x):
        return -objective(softmax(x[:3]), softmax(x[3:].reshape(size, size), axis=1))

    rival = -min(minimize(loss, rng.normal(size=3 + size**2), method="L-BFGS-B").fun for _ in range(3))
    assert objective(*model.arguments_at(next(model.fit(method).draws()))) > rival - 1e-3


def test_nuts_gives_the_conjugate_posterior():
    turns = bs.Turns(pd.DataFrame({"speaker": list("ABABACABACABBA")}))
    model = bs.MarkovChain(turns, priors={"matrix": bs.Prior("Dirichlet", a=[1, 2, 3])})
    exact = np.array([[0, 4, 2], [4, 1, 0], [2, 0, 0]]) + np.array([1, 2, 3])
    table = model.fit(random_seed=1, progressbar=False).summary()
    np.testing.assert_allclose(table["mean"], (exact / exact.sum(axis=1, keepdims=True)).ravel(), atol=0.012)


def test_whitening_by_blocks_samples_the_same_posterior(monkeypatch):
    model = bs.MixtureTransition(reference_states(), order=3)
    dense = model.fit(random_seed=1, progressbar=False).summary(all=True)
    monkeypatch.setattr("bayesseq.recurrence.chains.MOST_WHITENED_DENSELY", 0)
    blocks = model.fit(random_seed=1, progressbar=False).summary(all=True)
    assert ((blocks["mean"] - dense["mean"]).abs() < 4 * np.hypot(blocks["mcse_mean"], dense["mcse_mean"])).all()
    np.testing.assert_allclose(blocks["sd"], dense["sd"], rtol=0.1)


def test_the_three_models_are_compared_on_the_same_rows():
    turns = reference_turns()
    fits = {
        "recurrence": bs.RecurrentMultinomial(turns, "lag(1:3)", baseline="shared", condition_on=3).fit("mle"),
        "markov": bs.MarkovChain(turns, condition_on=3).fit("mle"),
        "mtd": bs.MixtureTransition(turns, order=3).fit("mle"),
    }
    assert bs.compare(fits).index[0] == "recurrence"  # it generated the data
    assert len({round(fit.criteria()["null_deviance"], 6) for fit in fits.values()}) == 1
    with pytest.raises(bs.ModelError, match="condition_on=3"):
        bs.compare(fits | {"short": bs.MarkovChain(turns).fit("mle")})


def test_fomc_with_rare_speakers_grouped():
    turns = bs.Turns(real("fomc/turns.csv")).group_rare()
    first = bs.MarkovChain(turns, condition_on=2).fit("mle")
    mixed = bs.MixtureTransition(turns, order=2).fit("mle")
    assert mixed.criteria()["log_likelihood"] > first.criteria()["log_likelihood"]  # it nests the chain
    assert mixed.summary().loc["weights[2]", "estimate"] > 0.5  # speakers take the floor back
    mixed.plot().canvas.draw()


def test_distributions_score_any_value_in_a_users_model():
    turns, rng = reference_turns(), np.random.default_rng(0)
    for kind in KINDS:
        model = kind(turns, order=2)
        params = random_params(model, rng)
        other = model.simulate(params=params, random_seed=1)
        with pm.Model():
            y = getattr(bs.distributions, kind.__name__)("y", turns, order=2, observed=None, **params)
        mode = pytensor.compile.Mode("py", "fast_compile")
        logp = pm.logp(y, other.speaker_of[model.units.row]).eval(mode=mode)
        np.testing.assert_allclose(logp, oracle_pointwise(model, params, other))
        with pytest.raises(bs.DataError, match="not on its session's roster"):
            model.likelihood.index_of(np.full(len(model.units), 99))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 0}, "whole number"),
        ({"order": 3, "condition_on": 2}, "too few for order 3"),
        ({"order": 12}, "group_rare"),
        ({"ridge": 1.0}, "Dirichlet"),
        ({"condition_on": 10_000}, "No turn is left"),
        ({"priors": {"matrix": bs.Prior("Normal")}}, "does not keep"),
        ({"priors": {"matrix": bs.Prior("Dirichlet", a=bs.Prior("HalfNormal"))}}, "cannot hold another"),
        ({"priors": {"matrix": bs.Prior("Dirichlet", a=0.5)}}, "has no mode"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(bs.ModelError, match=message):
        bs.MarkovChain(reference_turns(), **options).fit("map")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_calibration(kind):
    model = kind(reference_states().split(after=40)[0], order=2)
    result = bs.calibrate(model, 200, draws=250, random_seed=1)
    assert result.n_failed <= 10
    assert result.table["p"].min() > 0.01 / len(result.table)
