import pickle

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.core.design import TermTable
from tests.recurrence.samples import as_turns, random_meetings


@pytest.fixture(scope="module")
def turns():
    return as_turns(*random_meetings())


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("lags(1:3)", bs.ModelError, "'lags' is not a term. Did you mean 'lag'"),
        ("lag(1) * rol", bs.DataError, "no column 'rol'. Did you mean 'role'"),
        ("lag", bs.ModelError, "needs brackets"),
        ("lag(0)", bs.ModelError, "from 1 to 1,000"),
        ("lag(1:1000000000)", bs.ModelError, "from 1 to 1,000"),
        ("lag(1.5)", bs.ModelError, "whole numbers"),
        ("holding()", bs.ModelError, r"holding\(window\)"),
        ("lag(1):lag(2)", bs.ModelError, "two lag terms"),
        ("lag(1):log(z)", bs.DataError, r"row \d+, column 'z'.*log\(z\) is undefined"),
        ('lag(1):C(role, reference="boss")', bs.ModelError, "'boss' is not a level.*chair"),
        ("(lag(1) | role)", bs.ModelError, "varies within sessions"),
        ("(lag(1) | sesion)", bs.DataError, "Did you mean 'session'"),
        ("lag(1) + offset(z)", bs.ModelError, "takes no offset"),
    ],
)
def test_mistakes_in_a_formula_name_the_cause_and_the_remedy(turns, formula, error, message):
    with pytest.raises(error, match=message):
        bs.RecurrentMultinomial(turns, formula)


@pytest.mark.parametrize(
    "options",
    [
        {"baseline": "none"},
        {"pooling": "t"},
        {"pooling": "correlated"},
        {"condition_on": -1},
        {"condition_on": 40},
        {"ridge": 0},
        {"repeats": "no"},
    ],
)
def test_bad_options_are_named(turns, options):
    with pytest.raises(bs.ModelError, match=next(iter(options))):
        bs.RecurrentMultinomial(turns, "lag(1)", **options)


def test_a_gap_matters_only_in_a_column_that_the_formula_uses():
    frame, roster = random_meetings()
    frame.loc[17, "z"] = np.nan
    assert bs.RecurrentMultinomial(as_turns(frame, roster), "lag(1)").design.labels == ["lag(1)"]
    with pytest.raises(bs.DataError, match=r"row 17, column 'z'.*missing.*Fill it in"):
        bs.RecurrentMultinomial(as_turns(frame, roster), "lag(1):z")
    with pytest.raises(bs.DataError, match=r"row 17, column 'mood'.*missing"):
        bs.RecurrentMultinomial(
            as_turns(frame.assign(mood=frame["mood"].mask(frame.index == 17)), roster), "lag(1):mood"
        )
    with pytest.raises(bs.DataError, match=r"no row for 's0, B'.*column 'age'"):
        bs.RecurrentMultinomial(bs.Turns(frame, actors=pd.DataFrame({"actor": ["A"], "age": [1]})), "lag(1):age")


def test_a_repeat_is_refused_where_the_model_rules_it_out(turns):
    with pytest.raises(bs.DataError, match=r"row \d+.*twice running.*repeats=True"):
        bs.RecurrentMultinomial(turns, "lag(2)", repeats=False)


def test_without_repeats_no_replicate_has_any():
    model = bs.RecurrentMultinomial(
        as_turns(*random_meetings(repeats=False)), "lag(2:3)", repeats=False, condition_on=2
    )
    for replicate in model.simulate(5, random_seed=1):
        assert (np.diff(replicate.seat_of) != 0).all()
        assert (replicate.seat_of == model.data.seat_of)[replicate.position < 2].all()


def test_missing_speakers_stay_missing_in_replicates():
    frame, roster = random_meetings()
    frame.loc[[3, 50], "speaker"] = None
    replicate = bs.RecurrentMultinomial(as_turns(frame, roster, missing="keep"), "lag(1)").simulate(random_seed=1)
    assert list(np.flatnonzero(replicate.to_frame()["speaker"].isna())) == [3, 50]


def test_with_one_session_the_baselines_are_the_same():
    turns = as_turns(*random_meetings(turns=200)).select(["s1"])
    tables = [
        bs.RecurrentMultinomial(turns, "lag(1)", baseline=kind).fit("map").summary(all=True)
        for kind in ("pooled", "session", "shared")
    ]
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])


def test_recovers_the_values_that_it_simulated_from():
    model, truth = bs.recurrence.example()
    table = model.fit(random_seed=1).summary()
    assert ((table["mean"] - pd.Series(truth)).abs() < 3 * table["sd"]).all()
    assert table["sd"]["lag(2)"] < 0.2


def test_other_data_keep_the_learned_levels_and_scales():
    frame, roster = random_meetings()
    frame["topic"] = np.resize(["rates", "jobs", "banks"], len(frame))
    fit = bs.RecurrentMultinomial(as_turns(frame, roster), "lag(1) * topic + lag(2):scale(z)", baseline=None).at(
        {"beta": [1, 2, -1, 0.5]}
    )
    first = as_turns(frame[:2], roster)
    np.testing.assert_allclose(fit.predict(first)["surprise"], fit.predict()["surprise"][:2])
    np.testing.assert_allclose(fit.predict(as_turns(frame[:9], roster))["surprise"], fit.predict()["surprise"][:9])
    with pytest.raises(bs.DataError, match="'oil' is not among the fitted levels"):
        fit.predict(as_turns(frame.assign(topic="oil"), roster))


def test_the_later_part_of_a_split_keeps_its_history_and_its_effects():
    model, _ = bs.recurrence.example()
    earlier, later = model.data.split(after=200)
    fit = model.refitted_to(earlier, formula="lag(1:2) + lag(2):progress() + (lag(2) | session)").fit("map")
    whole = fit.predict(model.data)
    pd.testing.assert_frame_equal(fit.predict(later), whole[model.data.position >= 200].reset_index(drop=True))
    pd.testing.assert_frame_equal(fit.predict(), whole[model.data.position < 200].reset_index(drop=True))


def test_a_term_of_ones_own_must_be_registered_again_to_load(turns, tmp_path, monkeypatch):
    monkeypatch.setattr(TermTable.tables["recurrence"], "registered", {})
    bs.recurrence.register_term("fading", lambda rate: {lag: rate**lag for lag in (1, 2)})
    fit = bs.RecurrentMultinomial(turns, "fading(0.5)", baseline=None).at({"fading(0.5)": 2})
    same = bs.RecurrentMultinomial(turns, "lag(1:2)", baseline=None).at({"lag(1:2)": [1, 0.5]})
    assert fit.criteria()["deviance"] == pytest.approx(same.criteria()["deviance"])
    assert pickle.loads(pickle.dumps(same)).criteria().equals(same.criteria())
    fit.save(tmp_path / "fit.nc")
    TermTable.tables["recurrence"].registered.clear()
    with pytest.raises(bs.ModelError, match=r"'fading'.*register_term"):
        bs.load(tmp_path / "fit.nc")


def test_lag_curves_add_the_contrast_to_the_reference():
    model, _ = bs.recurrence.example()
    fit, direct = (
        model.refitted_to(model.data, formula=formula, baseline="shared").fit("mle")
        for formula in ("lag(1:2) * role", "lag(1:2):role")
    )
    curves, expected = bs.recurrence.lag_curves(fit), direct.summary(ci_prob=0.89)
    labels = [f"lag({row.lag}):{row.curve}" for row in curves.itertuples()]
    np.testing.assert_allclose(
        curves[["estimate", "lower", "upper"]], expected.loc[labels, ["estimate", "lower", "upper"]], atol=1e-4
    )


def test_users_text_stays_text_in_figures():
    frame, _ = random_meetings()
    frame["topic"] = np.resize([r"$\bad{$", "plain"], len(frame))
    fit = bs.RecurrentMultinomial(
        bs.Turns(frame.replace({"speaker": {"A": r"$\x$"}})), "lag(1) * topic", baseline="shared"
    ).fit("map")
    for figure in (fit.plot(), fit.model.data.plot(), fit.check(n=3).plot()):
        figure.canvas.draw()
    assert r"topic[\$\bad{\$]" in [axes.get_title() for axes in fit.plot().axes]


def test_data_without_repeats_need_no_lag_1_to_get_the_other_lags_right():
    turns = as_turns(*random_meetings(sessions=10))
    merged = turns.merge_repeats()

    def fit(formula, data=merged, **options):
        return bs.RecurrentMultinomial(data, formula, baseline="shared", **options).fit("mle")

    default, allowed = fit("lag(2:3)"), fit("lag(2:3)", repeats=True)
    with pytest.warns(bs.SamplingWarning, match="Separation in lag"):
        right = fit("lag(1:3)").summary()["estimate"][1:]
    np.testing.assert_allclose(default.summary()["estimate"], right, atol=1e-4)
    assert np.abs(allowed.summary()["estimate"] - right).max() > 0.1
    assert "cannot speak again" in repr(default.model)
    with pytest.raises(bs.ModelError, match="differ in repeats"):  # or the lags would get the credit for the ban
        bs.compare({"lags": default, "none": fit("1")}, "lrt")
    assert not default.model.refitted_to(merged.split(after=6)[0]).repeats
    assert fit("lag(2:3)", turns).model.repeats
    assert bs.RecurrentMultinomial(bs.Turns(pd.DataFrame({"speaker": [*"ABCBACAB"]})), "lag(2)").repeats

    frame = merged.to_frame()[["session", "speaker"]]
    assert not fit("lag(2:3)", bs.Turns(pd.concat([frame, frame[-1:].assign(session="brief")]))).model.repeats
    with pytest.warns(bs.ModelWarning, match="1 turns repeat their speaker"):
        assert fit("lag(2:3)", bs.Turns(pd.concat([frame, frame[-1:]]))).model.repeats


@pytest.mark.parametrize(
    "prior",
    [bs.Prior("Uniform", lower=3, upper=4), bs.Prior("Laplace", mu=3, b=1e-4), bs.Prior("Gamma", alpha=1, beta=1e4)],
)
@pytest.mark.filterwarnings("ignore:The search for the mode")
def test_an_estimate_that_its_prior_holds_at_an_edge_gets_no_standard_error(turns, prior):
    model = bs.RecurrentMultinomial(turns, "lag(1:2)", baseline=None, priors={"lag(1)": prior})
    table = model.fit("map").summary()
    assert table["note"].str.startswith("on the boundary").tolist() == table["se"].isna().tolist() == [True, False]
    assert "leaves out priors=" in repr(model.fit("mle"))
