"""Checks, calibration, resampling and two-stage pooling."""

import arviz as az
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import bayesseq as bs
from tests.example.cases import measurements
from tests.example.model import Measured
from tests.recurrence.cases import reference_turns

STATED = {"beta": bs.Prior("Normal", mu=0, sigma=1)}


def meetings(n_turns=150):
    rng = np.random.default_rng(0)
    return bs.Turns(
        pd.DataFrame({"session": np.repeat(range(6), n_turns), "speaker": rng.choice(list("ABCDEF"), 6 * n_turns)})
    )


def recurrence_model(pooled, n_turns=150):
    if not pooled:
        priors = STATED | {"baseline": bs.Prior("Normal", mu=0, sigma=0.7)}
        return bs.RecurrentMultinomial(meetings(n_turns), "lag(1:3)", baseline="session", priors=priors)
    scales = dict.fromkeys(["sd_session", "sd_baseline", "sd_baseline_session"], bs.Prior("HalfNormal", sigma=0.5))
    return bs.RecurrentMultinomial(meetings(n_turns), "lag(1:3) + (lag(1:2) | session)", priors=STATED | scales)


@pytest.fixture(scope="module")
def fits():
    return {
        f: bs.RecurrentMultinomial(reference_turns(), f, baseline="shared").fit("laplace", random_seed=1)
        for f in ("lag(1)", "lag(1:3)")
    }


def test_a_check_catches_a_missing_lag_and_passes_the_true_model(fits):
    bad, good = (fits[formula].check(random_seed=1) for formula in ("lag(1)", "lag(1:3)"))
    assert bad.table.loc["aba_rate", "p"] == 0
    assert bad.by_session.xs("aba_rate", level=1)["extreme"].all()
    assert not good.table["extreme"].any()
    assert good.by_session["extreme"].mean() < 0.15
    good.plot(by_session=True).canvas.draw()
    az.plot_ppc_tstat(good.idata, var_names=["aba_rate"], t_stat="mean")


def test_statistics_by_hand_and_by_session(fits):
    turns = bs.Turns(pd.DataFrame({"session": [1] * 6 + [2] * 3, "speaker": list("ABABCA" + "BBA")}))
    observed = bs.RecurrentMultinomial(turns, "lag(1)").check(n=2, random_seed=1).table["observed"]
    expected = {
        "aba_rate": 2 / 4,
        "concentration": (14 / 36 + 5 / 9) / 2,
        "return_time[2]": 2 / 4,
        "speaker_share[A]": 4 / 9,
    }
    assert observed[list(expected)].to_dict() == pytest.approx(expected)
    own = {
        name: lambda data, function=function: function(data)
        for name, function in fits["lag(1)"].model.statistics.items()
    }
    quick, slow = (fits["lag(1)"].check(each, n=3, random_seed=1).by_session for each in (list(own), own))
    pd.testing.assert_frame_equal(quick, slow)
    with pytest.raises(bs.ModelError, match="Did you mean 'aba_rate'"):
        fits["lag(1)"].check("abarate")


@pytest.mark.parametrize("pooled", [False, True])
def test_small_calibration(pooled):
    result = bs.calibrate(recurrence_model(pooled, 40), 30, random_seed=1)
    assert result.passed, result
    result.plot().canvas.draw()


@pytest.mark.slow
@pytest.mark.parametrize("pooled", [False, True])
def test_calibration(pooled):
    result = bs.calibrate(recurrence_model(pooled), 200, random_seed=1)
    print(result)
    assert result.passed


def test_a_wrong_prior_is_flagged_and_the_right_one_is_not():
    model = Measured(measurements(1, 3), "z", priors=STATED)
    priors = {
        "right": STATED["beta"],
        "shifted": bs.Prior("Normal", mu=1, sigma=1),
        "narrow": bs.Prior("Normal", mu=0, sigma=0.3),
    }
    candidates = {name: model.refitted_to(model.data, priors={"beta": prior}) for name, prior in priors.items()}
    result = bs.calibrate(model, 200, candidates=candidates, method="laplace", draws=25, random_seed=1)
    assert result.table["uniform"].groupby("candidate").all().to_dict() == {
        "right": True,
        "shifted": False,
        "narrow": False,
    }
    assert result.passed is False


def test_recovery_gives_bias_and_coverage():
    model = Measured(measurements(1, 50), "z")
    candidates = {"same": model, "shrunk": lambda data: Measured(data, "z", ridge=25.0)}
    result = bs.calibrate(
        model, 300, params={"Intercept": 0, "z": 1}, candidates=candidates, method="map", random_seed=1
    )
    same, shrunk = result.table.loc[("same", "z")], result.table.loc[("shrunk", "z")]
    se = model.fit("mle").summary().loc["z", "se"]
    assert same["coverage"] == pytest.approx(0.95, abs=0.04)
    assert (same["rmse"], same["width"]) == pytest.approx((se, 3.92 * se), rel=0.12)
    assert shrunk["bias"] == pytest.approx(-50 / (50 + se**-2), abs=0.02)
    assert shrunk["coverage"] < 0.05
    result.plot().canvas.draw()


def test_failed_trials_are_counted_and_never_drawn_again():
    model, seen = Measured(measurements(1, 20), "z"), []

    def fussy(data):
        seen.append(data.to_frame()["x"].mean())
        return Measured(data, "z" if seen[-1] > 0 else "nothing")

    with pytest.warns(bs.SamplingWarning, match="of 40 fits failed.*no column 'nothing'"):
        result = bs.calibrate(model, 40, candidates={"fussy": fussy}, method="laplace", draws=25, random_seed=1)
    assert len(seen) == 40
    assert result.n_failed == sum(mean <= 0 for mean in seen)
    assert not result.passed


def test_the_bootstrap_sees_differences_between_sessions():
    data = measurements(30, 20)
    fit = Measured(data, "1").fit("mle")
    result = bs.bootstrap(fit, 200, random_seed=1)
    assert result.table["se"].item() == pytest.approx(data.to_frame().groupby("session")["x"].mean().sem(), rel=0.15)
    assert result.table["se"].item() > 3 * fit.summary()["se"].item()
    result.plot().canvas.draw()


def test_the_bootstrap_gives_copies_of_a_group_new_names(monkeypatch):
    fit, sizes = Measured(measurements(12), "z + (1 | school / session)").fit("map"), []
    with_data = Measured.with_data
    monkeypatch.setattr(
        Measured,
        "with_data",
        lambda self, data: sizes.append((data.n_sessions, data.main["school"].nunique())) or with_data(self, data),
    )
    bs.bootstrap(fit, 5, random_seed=1)
    assert sizes == [(12, 4)] * 5


def test_permutations_tell_order_from_none(fits):
    ordered = bs.permutation_test(fits["lag(1:3)"], 39, random_seed=1).table["p"]
    assert (ordered["log_likelihood"], ordered["lag(2)"]) == (1 / 40, 2 / 40)
    assert (bs.permutation_test(recurrence_model(False).fit("map"), 39, random_seed=1).table["p"] > 0.05).all()


def test_two_stage_pooling_is_the_full_model_where_that_is_normal():
    data = measurements(10, 8)
    flat = {"beta": bs.Prior("Normal", mu=0, sigma=100)}
    full = Measured(data, "(1 | session)", priors=flat).fit(draws=4000, random_seed=1)
    staged, direct = bs.pool(bs.fit_sessions(Measured(data, "1"))), bs.shrinkage(full)
    expected = full.summary()
    np.testing.assert_allclose(staged.table[["mean", "sd", "lower", "upper"]], expected.iloc[:1, :4], atol=0.02)
    assert staged.table["tau"].item() == pytest.approx(expected["mean"].iloc[1], abs=0.02)
    np.testing.assert_allclose(staged.sessions, direct.sessions, atol=0.02)
    assert direct.sessions["pooled"].std() < direct.sessions["unpooled"].std()
    staged.plot().canvas.draw()


def seeded_trials(**options):
    return bs.calibrate(recurrence_model(True, 30), 4, draws=300, random_seed=1, **options).trials


def test_results_do_not_depend_on_where_the_fits_run():
    serial = seeded_trials(n_jobs=1)
    pd.testing.assert_frame_equal(seeded_trials(n_jobs=2), serial, check_exact=True)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        with joblib.parallel_config(backend="dask"):
            pd.testing.assert_frame_equal(seeded_trials(), serial, check_exact=True)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
