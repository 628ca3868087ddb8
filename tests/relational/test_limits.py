"""What is too costly is refused at once, and no input takes a kernel out of bounds."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesseq as bs
from bayesseq.relational import kernels
from tests.relational.cases import small_lessons


def ring(n_actors, n_events):
    sender = np.arange(n_events) % n_actors
    return bs.Events(pd.DataFrame({"sender": sender, "receiver": (sender + 1) % n_actors}))


@pytest.mark.parametrize(
    ("formula", "message"),
    [("inertia(half_life=5)", "changes everywhere"), ("NODSnd + NIDRec", "both the sender and the receiver")],
)
def test_terms_that_change_everywhere_are_refused_by_cost(formula, message):
    with pytest.raises(bs.ModelError, match=message):
        bs.RelationalEvents(ring(2_000, 60_000), formula)


def test_too_many_actors_or_matrices_are_refused():
    with pytest.raises(bs.DataError, match="the limit is 20,000"):
        ring(20_001, 20_001)
    with pytest.raises(bs.ModelError, match="A session of 20,000 actors needs about"):
        bs.RelationalEvents(ring(20_000, 20_000), " + ".join(f"inertia(window={k})" for k in range(1, 200)))


def test_a_large_session_neither_sweeps_nor_ranks_all_pairs():
    options = {"formula": "PSAB-BA + inertia()", "timing": "ordinal", "condition_on": 0}
    model = bs.RelationalEvents.restore(ring(2_000, 260_000), options, {})
    index = model.likelihood.index
    assert kernels.summed(np.zeros((1, 2)), index)[0] == pytest.approx(-260_000 * np.log(2_000 * 1_999))
    assert np.isnan(kernels.summed(np.array([[0.0, 500.0]]), index)[0])
    with pytest.raises(bs.ModelError, match="Predict the last events only"):
        model.at({"beta": 0}).predict()


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
@pytest.mark.parametrize("formula", ["RRecSnd + PSAB-XA", "RRecSnd + NODSnd", "RRecSnd + otp(half_life=3)"])
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 1e300])
def test_wild_coefficients_give_no_probability_and_no_crash(wild, formula, timing):
    model = bs.RelationalEvents(small_lessons(), formula, timing=timing)
    likelihood, beta = model.likelihood, np.full((1, len(model.design.labels)), wild)
    for score, index in ((likelihood.score, likelihood.index), likelihood.total):
        assert not score.forward(beta, index)[0].sum() > -1e200
    if np.isnan(wild):
        with pytest.raises(bs.ModelError, match="cannot be simulated"):
            likelihood.draw([beta], np.random.default_rng(0))


@pytest.mark.parametrize("shape", [(3,), (3, 2), (4, 1), (1, 4, 2), ()])
def test_coefficients_of_the_wrong_shape_are_refused(shape):
    with pm.Model(), pytest.raises(bs.ModelError, match="beta has the wrong shape"):
        bs.distributions.RelationalEvents("y", small_lessons(), "RRecSnd + PSAB-BA", beta=np.zeros(shape))


@pytest.mark.parametrize("formula", ["RRecSnd + PSAB-BA", "RRecSnd + NODSnd"])
def test_a_session_with_nothing_to_score_adds_nothing(formula):
    frame = small_lessons().to_frame()[["session", "time", "sender", "receiver"]]
    short = (frame["session"] != "lesson 2") | (frame.groupby("session").cumcount() < 3)
    fits = [
        bs.RelationalEvents(bs.Events(frame[rows]), formula, timing="interval", condition_on=5).fit("mle")
        for rows in (short, frame["session"] != "lesson 2")
    ]
    np.testing.assert_allclose(*(each.summary()["estimate"] for each in fits), atol=1e-6)
    np.testing.assert_allclose(*(each.predict()["rank"] for each in fits))
    assert len(fits[0].simulate(random_seed=0)) == short.sum()


@pytest.mark.parametrize("size", [0.3, 5, 300])
def test_strong_effects_draw_the_events_that_a_dense_simulation_does(size, monkeypatch):
    """Counts times such coefficients leave the range of a float, while actors leave and come back."""
    rng, names = np.random.default_rng(0), [*"abcdefg"]
    frame = pd.DataFrame([rng.choice(names[:5], 2, replace=False) for _ in range(400)], columns=["sender", "receiver"])
    spells = [(name, 0, 1) for name in names[:6]] + [("g", 0, 0), ("g", 150, 1), ("f", 100, 0), ("f", 300, 1)]
    actors = pd.DataFrame(spells, columns=["actor", "time", "at_risk"])
    events = bs.Events(frame.assign(time=np.arange(1, 401)), actors=actors)
    model = bs.RelationalEvents(
        events, "inertia() + reciprocity() + outdegree_sender() + indegree_receiver() + PSAB-BA"
    )

    def simulated():
        betas = size * np.random.default_rng(1).normal(size=(12, 1, 5))
        return [model.process.simulate([beta], np.random.default_rng(2), to_end=False).pairs for beta in betas]

    sparse = simulated()
    monkeypatch.setitem(vars(model.process.program), "streamed", True)
    np.testing.assert_array_equal(sparse, simulated())
