"""Ways to be wrong without any error, each of which the defaults must avoid."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import bayesseq as bs
from bayesseq.workflow import fitting
from tests.recurrence.cases import reference_turns
from tests.recurrence.samples import as_turns, fomc, random_meetings, reference_frame

POOLED = "lag(1:2) + (lag(2) | session)"


def model_of(formula, frame=None, **options):
    return bs.RecurrentMultinomial(bs.Turns(reference_frame() if frame is None else frame), formula, **options)


@pytest.mark.parametrize("ridge", [0.5, {"lag(1)": 8.0, "lag(1:2):z": 2.0, "baseline": 0.5}])
def test_ridge_is_the_penalised_estimate(ridge):
    model = model_of("lag(1:2) + lag(1:2):z", baseline="shared", ridge=ridge)
    penalty = np.full(11, 0.5) if ridge == 0.5 else np.array([8, 1 / (2 * 2.5**2), 2, 2, *[0.5] * 7])

    def cost(x):
        return penalty @ x**2 - model.pointwise(model.arguments_at({"beta": x[:4], "baseline": x[4:]})).sum()

    expected = minimize(cost, np.zeros(11), jac="3-point", options={"gtol": 1e-5}).x
    fit = model.fit("map")
    np.testing.assert_allclose(fit.summary(all=True)["estimate"], expected, atol=1e-5)
    assert fit.criteria()["log_likelihood"] == pytest.approx(penalty @ expected**2 - cost(expected), abs=1e-4)


def test_priors_override_ridge_which_leaves_scales_alone():
    text = repr(model_of(POOLED, ridge=2, priors={"lag(2)": bs.Prior("Normal", mu=1, sigma=3)}))
    for line in (
        "lag(1) ~ Normal(mu=0, sigma=0.5)",
        "lag(2) ~ Normal(mu=1, sigma=3)",
        "[lag(2)] ~ HalfNormal(sigma=1)",
    ):
        assert line in text
    for options in ({"priors": {"lag(3)": bs.Prior("Normal")}}, {"ridge": {"lag(3)": 1}}):
        with pytest.raises(bs.ModelError, match=r"'lag\(3\)'.* matches no parameter"):
            model_of(POOLED, **options)


@pytest.mark.parametrize("baseline", ["shared", "session", "pooled"])
def test_renaming_speakers_changes_no_estimate(baseline):
    frame, names = reference_frame(), dict(zip("ABCDEFG", "zcyaxbw", strict=True))
    formula = POOLED if baseline == "pooled" else "lag(1:2) + speaker:progress()"
    first, second = (
        model_of(formula, each, baseline=baseline, ridge=0.5).fit("map").summary(all=True)["estimate"]
        for each in (frame, frame.assign(speaker=frame["speaker"].map(names)))
    )
    renamed = first.index.str.replace(r"\b[A-G]\b", lambda match: names[match[0]], regex=True)
    np.testing.assert_allclose(first, second[renamed], atol=1e-6)


def test_baselines_are_reported_centred_and_count_as_one_fewer():
    model = model_of("lag(1:2)", baseline="shared")
    assert np.abs(model.fit("laplace", random_seed=1).idata["posterior"]["baseline"].sum("speaker")).max() < 1e-12
    assert model.fit("map").criteria()["n_parameters"] == model.fit("mle").criteria()["n_parameters"] == 2 + 6


def test_lag_3_on_fomc_has_no_reference_speaker_in_it():
    turns = fomc()
    renamed = turns.to_frame().replace({"speaker": {"Bernanke": "Aardvark"}})
    first, second = (
        bs.RecurrentMultinomial(each, "lag(1:4)", baseline="session", ridge=0.5).fit("map").summary()["estimate"]
        for each in (turns, bs.Turns(renamed))
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("method", ["map", "mle", "laplace"])
def test_a_covariates_unit_changes_no_conclusion(method):
    frame = reference_frame()
    first, second = (
        model_of("lag(1:2) + (lag(2):z | session)", each).fit(method, random_seed=1).summary().iloc[:, :2]
        for each in (frame, frame.assign(z=1000 * frame["z"]))
    )
    np.testing.assert_allclose(
        first, second.mul(np.where(first.index.str.contains(":z"), 1000, 1), axis=0), rtol=2e-3, atol=1e-4
    )


def test_indicators_and_shares_keep_the_plain_prior_and_default_priors_are_frozen():
    frame = reference_frame().assign(rare=lambda f: (f["z"] > 1.5).astype(int))
    model = model_of("lag(2):rare + holding(5) + lag(1):progress() + lag(1):z", frame)
    sigmas = [prior.arguments["sigma"] for prior in model.parameters[0].prior]
    assert sigmas == [2.5, 2.5, 2.5, pytest.approx(2.5 / frame["z"].std(ddof=0))]
    assert model.with_data(bs.Turns(frame.assign(z=frame["z"] * 9))).parameters[0].prior == model.parameters[0].prior


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("lag(1:3) + recent(1:3)", {}, r"lag\(1\), lag\(2\), lag\(3\), recent\(1:3\).*collinear"),
        ("lag(1) + mood", {}, "mood.*cancels"),
        ("lag(1) + progress()", {}, r"progress\(\).*cancels"),
        ("lag(1) + age", {"baseline": "shared"}, "age.*absorbed by the baselines"),
        ("lag(1) + role", {"baseline": "session"}, r"role\[guest\], role\[member\].*absorbed"),
        ("lag(1:2)", {"repeats": False}, r"lag\(1\).*start the lags at 2"),
        ("lag(1, 45)", {}, r"lag\(45\).*constant"),
        ("lag(1):session + lag(1):mood", {}, "collinear"),
        ("lag(1) + (1 | session)", {}, "cancels"),
    ],
)
def test_unidentified_terms_are_refused_by_name(formula, options, message):
    with pytest.raises(bs.ModelError, match=message):
        bs.RecurrentMultinomial(as_turns(*random_meetings(repeats=False)), formula, **options)


@pytest.mark.parametrize(
    ("baseline", "kept"), [("session", []), ("shared", []), ("pooled", ["role[guest]", "role[member]"])]
)
def test_implied_main_effects_are_left_out_and_the_printout_says_so(baseline, kept):
    model = bs.RecurrentMultinomial(as_turns(*random_meetings()), "lag(1) * role + lag(1) * mood", baseline=baseline)
    assert [label for label in model.design.labels if "lag" not in label] == kept
    assert "left out" in repr(model)
    assert repr(model).endswith("mood")


@pytest.mark.parametrize("method", ["mle", "map", "laplace", "nuts"])
def test_separation_on_fomc_is_flagged_under_every_method(method):
    model = bs.RecurrentMultinomial(fomc(), "lag(1) * role", baseline="shared")
    with pytest.warns(
        bs.SamplingWarning if method == "mle" else bs.ModelWarning, match=r"Separation in lag\(1\):role\[other\]:"
    ):
        table = model.fit(method, random_seed=1).summary()
    assert list(table.index[table["note"] != ""]) == ["lag(1):role[other]"]
    row = table.loc["lag(1):role[other]"]
    assert np.isnan(row["estimate"]) if method == "mle" else "bounded by the prior" in row["note"]


def test_separation_in_a_combination_of_terms_leaves_the_other_estimates_right():
    """The reference level never repeats, so lag(1) falls and every contrast rises without bound."""
    frame, roster = random_meetings(turns=300)
    frame = frame[~((frame["speaker"] == "A") & (frame["speaker"].shift() == "A"))]
    with pytest.warns(bs.SamplingWarning, match="Separation"):
        both, apart = (
            bs.RecurrentMultinomial(as_turns(frame, roster), f"{terms} + lag(2)", baseline="session")
            .fit("mle")
            .summary(all=True)
            for terms in ("lag(1) * role", "lag(1):role")
        )
    silent = f"baseline[s0, {roster['s0'][-1]}]"
    assert set(both.index[both["estimate"].isna()]) == {"lag(1)", "lag(1):role[guest]", "lag(1):role[member]", silent}
    assert set(apart.index[apart["estimate"].isna()]) == {"lag(1):role[chair]", silent}
    assert both["estimate"].abs().max() < 3
    np.testing.assert_allclose(
        *(table.loc["lag(2)", ["estimate", "se"]].astype(float) for table in (both, apart)), atol=1e-5
    )


def test_a_failed_check_retries_once_with_a_longer_warm_up_and_warns(monkeypatch):
    tunes, run_nuts = [], fitting.run_nuts
    monkeypatch.setattr(
        fitting, "run_nuts", lambda *args, **settings: tunes.append(settings["tune"]) or run_nuts(*args, **settings)
    )
    model = model_of("lag(1:2)", baseline="shared")
    assert model.fit(random_seed=1).shape == (4, 1000)
    assert len(tunes) == 1
    with pytest.warns(bs.SamplingWarning, match="effective sample size.*Try more draws"):
        model.fit(draws=20, random_seed=1)
    assert len(tunes) == 3
    assert tunes[2] >= 4 * tunes[1]


def test_many_sessions_of_ten_turns_leave_no_funnel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"session": np.repeat(range(150), 10), "speaker": rng.choice(list("ABCD"), 1500)})
    roster = pd.MultiIndex.from_product([range(150), list("ABCD")], names=["session", "actor"]).to_frame(index=False)
    template = bs.RecurrentMultinomial(bs.Turns(frame, actors=roster), POOLED)
    truth = {"lag(1)": -1, "lag(2)": 1, "sd_session[lag(2)]": 0.3, "sd_baseline": 0.5, "sd_baseline_session": 0.15}
    fit = template.with_data(template.simulate(params=truth, random_seed=1)).fit(random_seed=1)
    table = fit.summary()
    assert not fit.record["retried"]
    assert table["ess_bulk"].min() > 1000
    assert ((table["mean"] - pd.Series(truth)).abs() < 3 * table["sd"]).all()


def test_what_looks_ahead_is_labelled():
    text = repr(model_of("lag(1):progress()"))
    assert "inferred from who speaks in each session, which looks ahead" in text
    assert "progress() uses each session's final length, which looks ahead" in text
    assert "looks ahead" not in repr(bs.RecurrentMultinomial(reference_turns(), "lag(1)"))


def test_an_inferred_roster_is_frozen_in_replicates():
    model = model_of("lag(1)", baseline="shared")
    replicate = model.simulate(params={"lag(1)": 0, "baseline[B]": -50}, random_seed=1)
    assert "B" not in set(replicate.to_frame()["speaker"])
    assert replicate.seat_names == model.data.seat_names
    assert "inferred" in repr(replicate)


@pytest.mark.parametrize("term", ["words", "log(words)", "speaker:words", "role:log(words)"])
def test_a_turns_own_words_cannot_predict_its_speaker(term):
    frame, roster = random_meetings()
    with pytest.raises(bs.ModelError, match=r"own 'words'.*lag\(1\):words"):
        bs.RecurrentMultinomial(as_turns(frame.rename(columns={"size": "words"}), roster), f"lag(1) + {term}")


def test_another_column_at_its_own_turn_must_be_declared_and_then_stays_in_place():
    turns = as_turns(*random_meetings())
    with pytest.warns(bs.ModelWarning, match=r"exogenous=\['item'\]"):
        assumed = bs.RecurrentMultinomial(turns, "speaker:item + lag(1):item")
    for model in (assumed, bs.RecurrentMultinomial(turns, "lag(1):item", exogenous="item")):
        assert model.simulate(random_seed=1).to_frame()["item"].equals(turns.to_frame()["item"])


def test_the_chair_is_bernanke_in_every_replicate():
    turns = fomc(4)
    model = bs.RecurrentMultinomial(turns, "lag(2) * role + lag(2):log1p(words)", baseline="shared")
    assert "follow the simulated speaker: role" in repr(model)
    assert "resampled from that speaker's turns: words" in repr(model)
    own = set(turns.to_frame()[["session", "speaker", "role", "words"]].itertuples(index=False))
    for replicate in model.fit("laplace", random_seed=1).simulate(10, random_seed=1):
        frame = replicate.to_frame()
        assert ((frame["speaker"] == "Bernanke") == (frame["role"] == "chair")).all()
        assert set(frame[["session", "speaker", "role", "words"]].itertuples(index=False)) <= own
        assert frame["turn"].equals(turns.to_frame()["turn"])


def test_changing_later_turns_leaves_a_turns_density_as_it_was():
    frame, roster = random_meetings()
    changed = frame.assign(speaker=frame["speaker"].mask(frame.index % 40 >= 20, "A"))
    model = bs.RecurrentMultinomial(as_turns(frame, roster), "lag(1:3) + lag(1):holding(5) + lag(2):z")
    fit = model.at({"beta": [-1, 1, 0.5, 0.4, 0.3]})
    before, after = fit.predict(), fit.predict(as_turns(changed, roster))
    np.testing.assert_allclose(*(each["surprise"][frame.index % 40 < 20] for each in (before, after)), atol=1e-12)


def test_all_of_fomc_fits_with_clean_diagnostics(tmp_path):
    with pytest.warns(bs.ModelWarning, match=r"Separation in lag\(1\):role\[other\]:"):
        fit = bs.RecurrentMultinomial(fomc(), "lag(1:16) * role + (lag(1:2) | session)").fit(random_seed=1)
    table = fit.summary()
    assert not fit.convergence.problems
    assert table["r_hat"].max() < 1.01
    assert table["ess_bulk"].min() > 1000
    assert table.loc["lag(1)", "mean"] < -2 < 1 < table.loc["lag(2)", "mean"]
    assert len(fit.plot().axes) == 7
    assert (az.loo(fit.idata).pareto_k < 0.7).mean() > 0.999
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").idata.equals(fit.idata)


@pytest.mark.parametrize(
    ("sessions", "turns", "regulars", "guests"), [(2, 300, 3, 0), (3, 1000, 4, 0), (20, 150, 1, 4), (20, 150, 0, 5)]
)
def test_pooled_baselines_mix_with_few_sessions_few_speakers_or_guests(sessions, turns, regulars, guests):
    rng, rows = np.random.default_rng(1), []
    for session in range(sessions):
        names = [*map(str, range(regulars)), *(f"{session}-{k}" for k in range(guests))]
        weights = np.exp(np.linspace(-1, 1, len(names)) + rng.normal(0, 0.3, len(names)))
        rows += [(session, each) for each in rng.choice(names, turns, p=weights / weights.sum())]
    table = model_of("lag(1:2)", pd.DataFrame(rows, columns=["session", "speaker"])).fit(random_seed=1).summary()
    assert table["ess_bulk"].min() > 1000
    assert ("sd_baseline_session" in table.index) == (regulars > 0)
