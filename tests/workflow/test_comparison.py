import arviz as az
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayesseq as bs
from tests.example.cases import measurements
from tests.example.model import Measured
from tests.recurrence.cases import reference_turns
from tests.recurrence.samples import as_turns, random_meetings


def model(formula, turns=None, **options):
    return bs.RecurrentMultinomial(turns or reference_turns(), formula, **{"baseline": "shared"} | options)


@pytest.fixture(scope="module")
def drawn():
    return {formula: model(formula).fit(draws=500, random_seed=1) for formula in ("lag(1)", "lag(1:2)")}


@pytest.fixture(scope="module")
def points():
    return {formula: model(formula).fit("mle") for formula in ("lag(1)", "lag(1:3)", "lag(1:4)")}


def test_loo_agrees_with_arviz(drawn):
    ours, theirs = bs.compare(drawn), az.compare({name: fit.idata for name, fit in drawn.items()}, round_to="none")
    assert list(ours.index) == list(theirs.index) == ["lag(1:2)", "lag(1)"]
    np.testing.assert_allclose(
        ours[["elpd_loo", "difference", "se_difference"]], theirs[["elpd", "elpd_diff", "dse"]], rtol=1e-3
    )
    assert set(ours["unit"]) == {"turn"}
    bs.plot_compare(ours).canvas.draw()


def test_dic_and_waic_follow_their_definitions(drawn):
    fit = drawn["lag(1:2)"]
    pointwise, table = fit.idata["log_likelihood"]["y"].values.reshape(2000, -1), fit.criteria()
    at_mean = fit.model.at(fit.summary(all=True)["mean"]).criteria()["deviance"]
    assert table["dic"] == pytest.approx(-4 * pointwise.sum(axis=1).mean() - at_mean)
    assert table["elpd_waic"] == pytest.approx(
        (logsumexp(pointwise, axis=0, b=1 / 2000) - pointwise.var(axis=0, ddof=1)).sum()
    )
    assert table["p_dic"] == pytest.approx(8, abs=0.6)
    assert [bs.compare(drawn, each).index[0] for each in ("dic", "waic")] == ["lag(1:2)"] * 2


def test_dic_says_that_it_conditions_on_session_effects():
    fit = Measured(measurements(), "z + (1 | session)").fit(random_seed=1)
    assert "conditions on the group effects" in bs.compare({"a": fit}, "dic").loc["a", "note"]


def test_high_pareto_k_warns():
    frame = measurements(1, 20).to_frame()
    frame.loc[0, "z"] = 60
    with pytest.warns(bs.SamplingWarning, match="Pareto k"):
        Measured(bs.Turns(frame), "z").fit(random_seed=1).criteria()


def test_point_fits_default_to_bic(points):
    table = bs.compare(points)
    assert table.index[0] == "lag(1:3)"
    assert table.loc["lag(1)", "bic"] == pytest.approx(points["lag(1)"].criteria()["deviance"] + 7 * np.log(1102))
    assert (table["se_difference"][1:] > 0).all()


def test_likelihood_ratio_tests(points):
    row = bs.compare(points, "lrt").loc["lag(1:4)"]
    chi2 = points["lag(1:3)"].criteria()["deviance"] - points["lag(1:4)"].criteria()["deviance"]
    assert (row["against"], row["df"], row["p"]) == ("lag(1:3)", 1, pytest.approx(stats.chi2(1).sf(chi2)))
    with pytest.raises(bs.ModelError, match=r"not nested.*lacks lag\(1\)"):
        bs.compare({"a": points["lag(1)"], "b": model("lag(2:4)").fit("mle")}, "lrt")


def test_a_variance_is_tested_on_its_boundary():
    data = measurements(sd=0.45)
    row = bs.compare({f: Measured(data, f).fit("mle") for f in ("z", "z + (1 | session)")}, "lrt").iloc[0]
    assert row["p"] / stats.chi2(1).sf(row["chi2"]) == pytest.approx(0.5)


def test_fits_that_score_different_things_are_refused(drawn, points):
    frame, roster = random_meetings(repeats=False)
    base = model("lag(2)", as_turns(frame, roster)).at({"lag(2)": 0})
    others = {
        "condition_on=3": model("lag(2)", as_turns(frame, roster), condition_on=3),
        "roster": model("lag(2)", bs.Turns(frame)),
        "repeats": model("lag(2)", as_turns(frame, roster), repeats=True),
        "same data": model("lag(2)", as_turns(frame[:-1], roster)),
        "speakers": model("lag(2)", base.simulate(random_seed=1)),
    }
    for message, other in others.items():
        with pytest.raises(bs.ModelError, match=message):
            bs.compare({"a": base, "b": other.at({"lag(2)": 0})})
    for fits, criterion in ((points, "loo"), (drawn, "bic"), (drawn | points | {"x": drawn["lag(1)"]}, None)):
        with pytest.raises(bs.ModelError, match="was fitted by"):
            bs.compare(fits, criterion)
