import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import bayesseq as bs
from bayesseq.workflow import held_out
from tests.example.cases import measurements
from tests.example.model import Measured
from tests.recurrence.cases import reference_turns
from tests.recurrence.samples import fomc

QUICK = {"method": "laplace", "draws": 250, "random_seed": 1}


@pytest.mark.parametrize(
    ("formula", "baseline"),
    [("lag(1:4) + (lag(1:2) | session)", "pooled"), ("lag(1:4)", "session"), ("lag(1:4)", "shared")],
)
def test_held_out_fomc_meetings_are_within_three_tenths_of_a_long_run(formula, baseline):
    train, test = fomc(14).split(test=2)
    assert set(test.speakers) - set(train.speakers)
    fit, rng = bs.RecurrentMultinomial(train, formula, baseline=baseline).fit(**QUICK), np.random.default_rng(0)
    surprises = fit.predict(test)
    assert ("spread learned" in surprises.attrs["notes"][0]) == (baseline != "pooled")
    for name in test.session_names:
        carried = held_out.Carried(fit, fit.model.with_data(test.select([name])))
        (estimate, error), (long_run, _) = (
            held_out.log_marginal(carried, rng),
            held_out.log_marginal(carried, rng, least=30_000),
        )
        assert estimate == pytest.approx(long_run, abs=0.3)
        assert 0 < error < 0.15
        assert -surprises.query("session == @name")["surprise"].sum() == pytest.approx(long_run, abs=1.0)


def test_new_baselines_match_brute_force_and_learn_from_earlier_turns_only():
    train, test = reference_turns().split(test=1)
    test = test.split(after=25)[0]
    values = {"lag(1)": -2, "lag(2)": 1.4, "sd_baseline": 0.5, "sd_baseline_session": 0.7}
    fit = bs.RecurrentMultinomial(train, "lag(1:2)").at(values)
    model, rng = fit.model.with_data(test), np.random.default_rng(0)
    brute = logsumexp(
        [model.pointwise([np.array([[-2, 1.4]]), each]).sum() for each in rng.normal(0, 0.7, (40_000, 5))], b=1 / 40_000
    )
    predicted = fit.predict(test)
    assert -predicted["surprise"].sum() == pytest.approx(brute, abs=0.2)
    earlier, later = test.split(after=15)
    pd.testing.assert_frame_equal(fit.predict(earlier), predicted[:15])
    pd.testing.assert_frame_equal(fit.predict(later), predicted[15:].reset_index(drop=True))


@pytest.mark.parametrize("by", ["session", "time"])
def test_validation_prefers_the_true_model(by):
    turns = reference_turns()
    results = {
        f: bs.cross_validate(
            bs.RecurrentMultinomial(turns, f, baseline="shared"), by, folds=3, predictions=True, **QUICK
        )
        for f in ("lag(1)", "lag(1:3)")
    }
    table, best = bs.compare(results), results["lag(1:3)"]
    assert table.index[0] == "lag(1:3)"
    assert table["difference"].iloc[1] < -4 * table["se_difference"].iloc[1]
    assert (
        best.table["n"].sum()
        == len(best.predictions)
        == (1102 if by == "session" else 1102 - (np.diff(turns.starts) // 4).sum())
    )
    assert best.elpd == pytest.approx(-best.predictions["surprise"].sum(), abs=1e-6)
    best.plot().canvas.draw()


def test_folds_follow_the_outermost_group():
    result = bs.cross_validate(Measured(measurements(12), "z + (1 | school / session)"), folds=2, **QUICK)
    assert list(result.table["n"]) == [36] * 4
    assert "group of sessions" in result.title


def test_a_failed_fold_is_counted_and_gives_no_total():
    frame = measurements(4).to_frame()
    frame["kind"] = np.where(frame["session"] == 3, "rare", np.resize(["a", "b"], len(frame)))
    with pytest.warns(bs.SamplingWarning, match="1 of 4 folds failed.*'rare'"):
        result = bs.cross_validate(Measured(bs.Turns(frame), "kind"), folds=4, **QUICK)
    assert (result.n_failed, len(result.table)) == (1, 3)
    assert np.isnan(result.elpd)


def test_accuracy_of_predictions():
    model, _ = bs.recurrence.example()
    train, test = model.data.split(test=1)
    fit = model.refitted_to(train).fit(**QUICK)
    rows = fit.predict()
    assert bs.precision_at_k(rows, 1) == (rows["speaker"] == rows["predicted_speaker"]).mean()
    assert bs.precision_at_k(rows, [2, 8])[8] == 1
    curve = bs.calibration_curve(rows)
    assert ((curve["observed"] - curve["predicted"]).abs() < 3 * curve["se"]).all()
    by_session = bs.surprise_by_session(fit, test)
    assert list(by_session["held_out"]) == [False] * 11 + [True]
    assert by_session["surprise"].iloc[0] == pytest.approx(rows["surprise"][:250].mean())
    by_turn = bs.plot_surprise(fit, session="meeting 1", highlight={"role": "chair"})
    assert by_turn.axes[0].lines[-1].get_ydata()[0] == pytest.approx(np.log(8))
    for figure in (by_turn, bs.plot_surprise(fit, test), bs.plot_calibration_curve(rows)):
        figure.canvas.draw()
