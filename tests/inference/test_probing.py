"""The route for curvature that is too large to store, held against the exact one on problems that allow both."""

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq import threads
from bayesseq.inference import blocks
from bayesseq.inference.curvature import LOOSE, SHARED, Layout, curvature
from bayesseq.inference.mode import maximise
from bayesseq.inference.posterior import Posterior
from bayesseq.inference.probing import Probed
from tests.recurrence.samples import meetings


@pytest.fixture
def quadratic():
    rng = np.random.default_rng(0)
    links = rng.normal(size=(300, 200)) * (rng.random((300, 200)) < 0.02)
    unit = np.exp(rng.normal(0, 2, 200))
    precision = (links.T @ links + np.diag(np.geomspace(1, 1000, 200))) / np.outer(unit, unit)
    return (lambda x: (-x @ precision @ x / 2, -precision @ x)), precision, unit


def test_solutions_determinant_and_columns(quadratic):
    objective, precision, unit = quadratic
    probed, covariance = Probed.measured(objective, unit, np.ones(200, bool), unit), np.linalg.inv(precision)
    np.testing.assert_allclose(probed.solve(1 / unit, 1e-9), covariance @ (1 / unit), rtol=1e-5)
    assert abs(probed.log_det + np.linalg.slogdet(precision)[1] / 2) < 3 * probed.log_det_error < 1
    assert np.mean(sum(each**2 for each in probed.columns()) / np.diag(covariance)) == pytest.approx(1, abs=0.02)


def test_the_heads_covariance_is_exact(quadratic):
    objective, precision, unit = quadratic
    root = curvature(objective, unit, Layout(np.where(np.arange(200) < 10, SHARED, LOOSE)), unit).root()
    np.testing.assert_allclose(root.variances[:10], np.diag(np.linalg.inv(precision))[:10], rtol=1e-5)


def model(formula="lag(1:4)", columns=None, **options):
    frame, roster = meetings(30, 200, 10, 60, 4)[0]
    roster = roster.assign(**columns or {})
    return bs.RecurrentMultinomial(bs.Turns(frame, actors=roster), formula, **options)


@pytest.fixture
def probe(monkeypatch):
    return lambda: monkeypatch.setattr(blocks, "MOST_ELEMENTS", -1)


@pytest.mark.parametrize(("baseline", "share_of_se"), [("pooled", 0.3), ("session", 1e-3), ("shared", 1e-3)])
def test_map_agrees_with_the_exact_route(probe, baseline, share_of_se):
    exact = model(baseline=baseline).fit("map")
    probe()
    fit = model(baseline=baseline).fit("map")
    assert (Posterior(fit.model).blocks == LOOSE).any()
    ours, theirs = fit.summary(), exact.summary()
    assert ((ours["estimate"] - theirs["estimate"]).abs() < share_of_se * theirs["se"]).all()
    np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.05)
    assert fit.summary(all=True)["se"].count() == len(ours)
    assert fit.record["notes"] == exact.record["notes"]
    error = fit.criteria().get("log_likelihood_error", 1e-3)
    assert abs(fit.criteria()["log_likelihood"] - exact.criteria()["log_likelihood"]) < 3 * error
    assert (
        ("log_likelihood_error" in bs.compare([fit, exact])) == ("an error of" in repr(fit)) == (baseline == "pooled")
    )


def test_nuts_agrees_with_the_exact_route(probe):
    exact = model().fit(random_seed=1, progressbar=False).summary()
    probe()
    table = model().fit(random_seed=1, progressbar=False).summary()
    assert ((table["mean"] - exact["mean"]).abs() < 4 * np.hypot(table["mcse_mean"], exact["mcse_mean"])).all()
    with pytest.raises(bs.ModelError, match="too many parameters"):
        model().fit("laplace")


def test_a_term_that_the_baselines_absorb_is_still_refused(probe):
    probe()
    with pytest.raises(bs.ModelError, match="age: not identified, because it is absorbed"):
        model("lag(1:4) + age", {"age": lambda roster: np.sqrt(roster["actor"])}, baseline="session")


def test_many_speakers_take_this_route_unasked():
    frame, roster = meetings(400, 10, 10, 1500, 1)[0]
    posterior = Posterior(bs.RecurrentMultinomial(bs.Turns(frame, actors=roster), "lag(1)"))
    assert (posterior.blocks == SHARED).sum() == 3


def test_threads_change_no_digit(probe, monkeypatch):
    probe()
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 0.0)
    pd.testing.assert_frame_equal(*(model().fit("map", cores=n).summary() for n in (1, 3)), check_exact=True)


def test_a_search_ends_although_the_value_is_rounded_by_more_than_its_last_steps_gain(quadratic):
    objective, _, unit = quadratic
    rng, calls = np.random.default_rng(0), []

    def rounded(x):
        calls.append(1)
        return objective(x)[0] - 1e6 + rng.normal(0, 3e-6), objective(x)[1]

    mode = maximise(rounded, unit, Layout(np.full(200, LOOSE)), unit, tolerance=1e-14)
    assert np.abs(mode.position / unit).max() < 1e-5
    assert len(calls) < 200
