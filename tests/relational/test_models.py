"""The models as users meet them: safe defaults, refusals, prediction, simulation and the distributions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesseq as bs
from tests.relational.cases import small_lessons
from tests.relational.studies import study
from tests.support import REFERENCE, real

FOLDER = REFERENCE / "rem"


def sim(name="a", change=lambda frame: frame, **options):
    tables = {role: FOLDER / f"sim_{name}_{role}.csv" for role in ("actors", "dyads")}
    return bs.Events(change(pd.read_csv(FOLDER / f"sim_{name}_events.csv")), **tables | options)


def estimates(events, formula, method="mle", **options):
    return bs.RelationalEvents(events, formula, **options).fit(method).summary()["estimate"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("CovSnd(z) + CovRec(z) + CovInt(z)", r"collinear.*both\(z\)"),
        ("RRecSnd + context", "context: not identified.*cancels"),
        ("RRecSnd + rrank_receive()", "collinear"),
        ("PAAB-BY", "cannot be read|neither a term"),
        ("RRecSend", "Did you mean 'RRecSnd'"),
        ("inertai()", "Did you mean 'inertia'"),
        ("x", r"Use it as send\(x\)"),
        ("send(w)", "column of actors"),
        ("CovSnd(1)", "Intercept"),
        ('pshift("AB-ZZ")', "not a shift"),
        ('otp(scaling="prop")', "scaling"),
        ("inertia(half_life=0)", "positive"),
        ("inertia(window=[5, 2])", "window"),
        ("rrank_send(half_life=3)", "unexpected keyword"),
        ("inertia(weight=context, equals=7)", "No event has"),
        ("to_everyone()", "everyone="),
        ("sp()", "directed=False"),
        ("(1 | session)", "cancels"),
    ],
)
def test_refusals_name_the_cause(formula, message):
    with pytest.raises((bs.ModelError, bs.DataError), match=message):
        bs.RelationalEvents(sim(), formula)


def test_each_part_of_the_actor_oriented_model_takes_its_own_terms():
    with pytest.raises(bs.ModelError, match="Move it to receiver="):
        bs.ActorOriented(sim(), sender="inertia()")
    with pytest.raises(bs.ModelError, match="Move it to sender="):
        bs.ActorOriented(sim(), receiver="send(x)")
    model = bs.ActorOriented(sim(), sender="send(x)", receiver="send(x) * inertia()")
    assert model.design.labels == ["send(x)", "inertia()", "send(x):inertia()"]


def test_a_context_that_only_a_star_brought_in_is_left_out_and_named():
    model = bs.RelationalEvents(sim(), "RRecSnd * context")
    assert model.design.labels == ["RRecSnd", "RRecSnd:context"]
    assert "absorb them: context" in repr(model)


def test_an_offset_is_a_coefficient_of_one():
    given = bs.RelationalEvents(sim(), "RRecSnd + offset(tie(w))").at({"RRecSnd": 1})
    free = bs.RelationalEvents(sim(), "RRecSnd + tie(w)").at({"beta": 1})
    np.testing.assert_allclose(given.pointwise(), free.pointwise())


def test_shuffling_rows_within_ties_changes_nothing():
    formula = 'RRecSnd + RSndSnd + PSAB-BA + PSAB-AY + inertia(scaling="prop") + otp(half_life=9) + recency_continue()'
    fits = [
        bs.RelationalEvents(sim("b", change, ties="simultaneous"), formula).fit("mle")
        for change in (lambda frame: frame, lambda frame: frame.sample(frac=1, random_state=1))
    ]
    np.testing.assert_allclose(fits[0].pointwise(), fits[1].pointwise(), atol=1e-7)
    assert len(fits[0].model.units) == 81
    predicted = fits[0].predict()
    assert (len(predicted), predicted["surprise"].sum()) == (267, pytest.approx(-fits[0].pointwise().sum()))
    assert fits[0].simulate(random_seed=0).step_starts.tolist() == fits[0].model.data.step_starts.tolist()


def test_splitting_a_line_to_many_receivers_makes_up_an_effect():
    tables = {"table": real("films/events.csv"), "actors": real("films/actors.csv")}
    formula = "RRecSnd + RSndSnd + PSAB-BA + PSAB-BY + PSAB-XA + PSAB-AY"
    split = estimates(bs.Events(**tables), formula)["PSAB-AY"]
    together = estimates(bs.Events(**tables, time="line", ties="simultaneous"), formula)["PSAB-AY"]
    assert split > together + 1 > 2


@pytest.mark.parametrize("options", [{}, *({"timing": "interval", "read_at": each} for each in ("start", "end"))])
def test_adding_1e9_to_the_times_changes_nothing(options):
    formula = "PSAB-BA + inertia(half_life=20) + reciprocity(window=7.3) + recency_send_sender()"
    near, far = (
        estimates(sim("a", lambda f, s=shift: f.assign(time=f["time"] + s), start=shift), formula, "map", **options)
        for shift in (0, 1e9)
    )
    np.testing.assert_allclose(near, far, atol=1e-5)


def test_units_of_the_clock_of_weights_and_of_covariates_change_no_conclusion():
    def fitted(k):
        actors = pd.read_csv(FOLDER / "sim_a_actors.csv")
        events = sim(
            "a", lambda f: f.assign(time=k * f["time"], weight=k * f["weight"]), actors=actors.assign(x=k * actors["x"])
        )
        return estimates(events, "PSAB-BA + inertia(weight=weight) + send(x) + difference(x)", "map", timing="interval")

    np.testing.assert_allclose(
        fitted(1000) * [1, 1, 1000, 1000, 1000] + [np.log(1000), 0, 0, 0, 0], fitted(1), atol=1e-5
    )


@pytest.mark.parametrize("formula", ["FESnd + FERec", "FEInt"])
@pytest.mark.parametrize("everyone", [None, 0])
def test_fixed_effects_as_they_are_reported_give_the_fitted_rates(formula, everyone):
    frame = pd.read_csv(FOLDER / "sim_a_events.csv")
    frame.loc[::9, "receiver"] *= everyone is None
    model = bs.RelationalEvents(bs.Events(frame, everyone=everyone), formula, timing="interval", ridge=3)
    fit = model.fit("map")
    np.testing.assert_allclose(model.at(fit.summary()["estimate"].to_dict()).pointwise(), fit.pointwise())


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_renaming_actors_changes_no_estimate(timing):
    def renamed(frame):
        return frame.assign(sender=9 - frame["sender"], receiver=9 - frame["receiver"])

    first, second = (
        estimates(
            bs.Events(change(pd.read_csv(FOLDER / "sim_a_events.csv"))),
            "PSAB-BA + FESnd",
            "map",
            ridge=2,
            timing=timing,
        )
        for change in (lambda frame: frame, renamed)
    )
    np.testing.assert_allclose(first, [*second[:-8], *second[-8:][::-1]], atol=1e-6)


def test_a_fixed_effect_warns_where_one_label_is_several_people():
    events = small_lessons()
    actors = events.tables["actors"].frame.drop(columns="female")
    bs.RelationalEvents(bs.Events(events.to_frame(), actors=actors.assign(name=actors["actor"])), "FESnd")
    strangers = bs.Events(events.to_frame(), actors=actors.assign(name=range(len(actors))))
    bs.RelationalEvents(strangers, "RRecSnd + send(teacher)")
    with pytest.warns(bs.ModelWarning, match="actor '1' has 4 different values of 'name'"):
        bs.RelationalEvents(strangers, "FESnd")


def test_explosive_runs_stop_and_are_flagged_while_checks_keep_the_count():
    model = bs.RelationalEvents(sim(start=0, end=116.2746), "inertia() + reciprocity()", timing="interval")
    fit = model.at({"Intercept": -3.0, "inertia()": 0.4, "reciprocity()": 0.4})
    with pytest.warns(bs.ModelWarning, match="exploded"):
        run = fit.simulate(random_seed=1)
    assert (len(run), np.isnan(run.end[0])) == (4000, True)
    assert list(fit.check(n=3, free=True, random_seed=1).flagged.values()) == [1.0]
    check = fit.check([len, "duration"], n=5, random_seed=1)
    assert check.table.loc["len", "mean"] == 400
    assert check.table.loc["duration", "p"] == 0


def test_columns_follow_their_actors_in_replicates():
    frame = small_lessons().to_frame()
    frame = frame.assign(role=np.where(frame["sender"] == 1, "teacher", "pupil"), scene=np.arange(len(frame)) // 7)
    model = bs.RelationalEvents(bs.Events(frame), "RRecSnd")
    drawn = model.simulate(params={"RRecSnd": 1}, random_seed=0).to_frame()
    assert (drawn["role"] == "teacher").equals(drawn["sender"] == 1)
    assert drawn["scene"].equals(frame["scene"])
    assert "follow the simulated sender: role" in repr(model)


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
@pytest.mark.parametrize("kind", ["tie", "tie, factored", "actor"])
def test_the_simulator_and_the_likelihood_are_one_model(kind, timing):
    """Then the score at the truth has mean zero, whatever the ties, groups, risk sets and covariates."""
    events = study(0, group=True, ties="error" if timing == "interval" else "simultaneous").data()
    parts = "send(x) + NODSnd + psABB", "RRecSnd + PSAB-XA + to_everyone() + tie(w):busy + otp(half_life=4)"
    if kind != "actor":
        formula = " + ".join(parts)
        formula = formula if kind == "tie" else formula.replace("tie(w):busy", "NIDRec").replace("half_life=4", "")
        model = bs.RelationalEvents(events, formula, timing=timing)
    else:
        model = bs.ActorOriented(events, *parts, timing=timing)
    beta = np.array(
        [[-1.5 if kind == "actor" else -3.0, 0.4, 1.0, 0.7, 1.0, -0.5, 0.6, 0.5, -0.3][timing == "ordinal" :]]
    )
    likelihood, rng, scores = model.likelihood, np.random.default_rng(0), []
    for _ in range(400):
        drawn = model.process.simulate([beta], rng, to_end=False)
        index = model.process.record(drawn.pairs, drawn.times, np.full(2, np.nan))[0]
        scores.append(likelihood.score.gradients([beta], index, np.ones(len(model.units)))[1][0][0])
    assert np.abs(np.mean(scores, axis=0) / stats.sem(scores)).max() < 3.5


@pytest.mark.parametrize("to_end", [False, True])
@pytest.mark.parametrize("kind", ["tie", "actor"])
def test_windows_and_recency_read_at_the_start_are_unbiased(kind, to_end):
    """Read at the end of the wait, as remstats does, the same terms are far off."""
    parts = "recency_send_sender() + outdegree_sender(window=0.8)", "reciprocity(window=[0.5, 3]) + recency_continue()"
    beta, scores = np.array([[-1.5 if kind == "actor" else -3.0, 1.0, -0.5, 0.3, 0.8]]), {"start": [], "end": []}
    events, rng = study(0).data(), np.random.default_rng(0)
    models = {
        read_at: bs.ActorOriented(events, *parts, timing="interval", read_at=read_at)
        if kind == "actor"
        else bs.RelationalEvents(events, " + ".join(parts), timing="interval", read_at=read_at)
        for read_at in scores
    }
    for _ in range(100):
        drawn = (models["start"].draw if to_end else models["start"].replicate)([beta], rng)
        for read_at, model in models.items():
            likelihood = model.with_data(drawn).likelihood
            scores[read_at].append(likelihood.score.gradients([beta], likelihood.index, np.ones(len(drawn)))[1][0][0])
    z = {read_at: np.abs(np.mean(each, axis=0) / stats.sem(each)).max() for read_at, each in scores.items()}
    assert z["start"] < 3.5 < 10 < z["end"]


def test_pure_noise_shows_no_effect_of_recency_unless_it_is_read_at_the_end():
    template = bs.RelationalEvents(bs.relational.lessons(1, 10, 2000, random_seed=0), "1", timing="interval")
    noise = template.simulate(params={"Intercept": -4.5}, random_seed=0)
    default, as_in_remstats = (
        bs.RelationalEvents(noise, "recency_send_sender()", timing="interval", **options)
        for options in ({}, {"read_at": "end"})
    )
    assert abs(default.fit("mle").summary()["z"].iloc[1]) < 3 < 10 < as_in_remstats.fit("mle").summary()["z"].iloc[1]
    assert 'differs from remstats, which read_at="end" reproduces' in repr(default)


def test_a_fit_saved_without_read_at_is_still_read_at_the_end(tmp_path):
    fit = bs.RelationalEvents(sim(), "inertia(window=5)", timing="interval", read_at="end").fit("map")
    expected = fit.pointwise()
    del fit.model.options["read_at"]
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(bs.load(tmp_path / "fit.nc").pointwise(), expected)


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_a_replicate_is_what_its_tables_say(timing):
    model = bs.RelationalEvents(study(0, group=True, ties="simultaneous").data(), "RRecSnd + send(x)", timing=timing)
    beta = np.array([[-2.0, 1.0, 0.5][timing == "ordinal" :]])
    drawn = model.replicate([beta], np.random.default_rng(0))
    read = bs.Events.restore(drawn.tables, drawn.options, drawn.state)
    for name in ("sender_of", "receiver_of", "times", "step_starts", "end", "opening"):
        np.testing.assert_array_equal(getattr(drawn, name), getattr(read, name))
    np.testing.assert_array_equal(*(model.with_data(each).pointwise([beta]) for each in (drawn, read)))


def test_simulation_survives_rates_beyond_the_range_of_floats():
    drawn = bs.RelationalEvents(sim(), "PSAB-BA + tie(w)").simulate(params={"beta": [2000, 1]}, random_seed=0)
    assert bs.relational.shift_counts(drawn)["AB-BA"] == 399


def test_a_run_to_the_end_has_a_poisson_count():
    model = bs.RelationalEvents(sim(start=0, end=116.2746), "1", timing="interval")
    counts = [len(each) for each in model.simulate(100, params={"Intercept": -4}, random_seed=0)]
    expected = 56 * 116.2746 * np.exp(-4)
    assert np.mean(counts) == pytest.approx(expected, abs=3.5 * np.sqrt(expected / 100))
    assert np.var(counts) == pytest.approx(expected, rel=0.4)


def test_the_example_recovers_its_truth():
    model, truth = bs.relational.example()
    options = {"method": "laplace", "draws": 100, "n_jobs": 1, "progressbar": False, "random_seed": 0}
    table = bs.calibrate(model, 20, params=truth, **options).table
    assert (table["z_mean"].abs() < 3.5 / np.sqrt(20)).all()
    assert table["coverage"].mean() > 0.9


@pytest.mark.parametrize("read_at", ["start", "end"])
def test_the_parts_of_a_split_add_up_to_the_whole(read_at):
    events, params = sim(start=0, end=116.2746), {"Intercept": -3.5, "RRecSnd": 1.0, "otp(window=9)": 0.1}
    model = bs.RelationalEvents(events, "RRecSnd + otp(window=9)", timing="interval", read_at=read_at)
    parts = [model.with_data(part).at(params).pointwise() for part in events.split(after=150)]
    np.testing.assert_allclose(np.concatenate(parts, axis=-1), model.at(params).pointwise())
    later = model.at(params).predict(events.split(after=150)[1])
    pd.testing.assert_frame_equal(later, model.at(params).predict()[150:].reset_index(drop=True))


def test_ranks_and_precision_follow_from_the_choice_sets():
    model = bs.RelationalEvents(sim("b", ties="simultaneous"), "RRecSnd + PSAB-BA + receive(z)")
    predicted, table = model.at({"beta": [1, 0.7, 0.45]}).predict(), bs.relational.statistics(model)
    logit = (table[model.design.labels] @ [1, 0.7, 0.45]).round(9)
    ranks = logit.groupby(table["event"]).rank(ascending=False)[table["chosen"]].to_numpy()
    np.testing.assert_array_equal(predicted["rank"], ranks)
    best = table.loc[logit.groupby(table["event"]).idxmax(), ["sender", "receiver"]]
    np.testing.assert_array_equal(predicted[["predicted_sender", "predicted_receiver"]], best)
    hits = (ranks <= 5).sum()
    assert bs.relational.precision_recall(predicted, 5).loc[5].tolist() == pytest.approx([hits / (5 * 81), hits / 267])


@pytest.mark.parametrize("beta", [[0.5, 1.0, -0.7, 0.3], [40.0, 90.0, -300.0, 5.0]])
def test_rates_that_predictions_keep_are_those_of_the_choice_sets(beta):
    events = bs.relational.lessons(1, 12, 150, random_seed=0)
    model = bs.RelationalEvents(events, "RRecSnd + PSAB-XA + inertia(window=20) + outdegree_sender()")
    draws, table = [np.array([beta]), np.array([beta]) / 2], bs.relational.statistics(model)
    predicted = model.predict(([each], np.full(150, 0.5)) for each in draws)
    x, chosen = table[model.design.labels].to_numpy().reshape(150, -1, 4), table["chosen"].to_numpy().reshape(150, -1)
    logs = np.array([special.log_softmax(x @ each[0], axis=1) for each in draws])
    np.testing.assert_allclose(predicted["residual"], -2 * logs.mean(axis=0)[chosen], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(predicted["predicted_probability"], np.exp(logs).mean(axis=0).max(axis=1))


def test_a_new_sessions_effects_are_learned_from_its_earlier_events():
    known, new = small_lessons().split(test=1)
    model = bs.RelationalEvents(known, "(0 + PSAB-BA | session)", timing="interval")
    fit = model.at({"Intercept": -3.0, "PSAB-BA": -2.0, "sd_session": 2.0})
    predicted = fit.predict(new)
    replies = predicted[
        predicted["sender"].eq(predicted["receiver"].shift()) & predicted["receiver"].eq(predicted["sender"].shift())
    ]
    assert (
        replies["rank"].iloc[-1]
        == 1
        < fit.model.with_data(new).at({"beta": [-3, -2]}).predict()["rank"][replies.index[-1]]
    )


def test_checks_count_what_they_say():
    frame = pd.DataFrame({"time": [1, 2, 4, 7, 11], "sender": list("abbaa"), "receiver": list("baccb")})
    statistics = bs.RelationalEvents(bs.Events(frame), "1", timing="interval").statistics
    found = {name: statistic(bs.Events(frame)) for name, statistic in statistics.items()}
    assert found["shifts"][found["shifts"] > 0].to_dict() == {"AB-AY": 2, "AB-BA": 1, "AB-XB": 1}
    assert found["degrees"].tolist() == pytest.approx([13 / 25, 9 / 25, 4 / 6])
    assert (found["reciprocity"], found["triads"].tolist()) == (0.4, [1, 0])
    assert (found["duration"], found["waits"]["90%"]) == pytest.approx((10, 3.7 / 2.5))


def test_a_faulty_term_of_ones_own_is_reported():
    bs.relational.register_term("faulty", lambda counts: counts[0])
    with pytest.raises(bs.ModelError, match=r"faulty\(\).*wrong shape"):
        bs.RelationalEvents(sim(), "faulty()")


def test_the_distributions_work_in_a_users_model():
    events, rows = small_lessons(), np.linspace(0, 1, 8).reshape(4, 2)
    with pm.Model() as model:
        bs.distributions.RelationalEvents("y", events, "RRecSnd + PSAB-BA", beta=pm.Flat("beta", shape=(4, 2)))
        bs.distributions.ActorOriented("z", events, "1", "RRecSnd", beta=[-1.0, 0.5], timing="interval")
        with pytest.raises(bs.ModelError, match="beta has the wrong shape"):
            bs.distributions.RelationalEvents("wrong", events, "RRecSnd", beta=np.zeros(3))
    tie = bs.RelationalEvents(events, "(RRecSnd + PSAB-BA | session)").at({"beta": 0, "beta_session": rows})
    actor = bs.ActorOriented(events, "1", "RRecSnd", timing="interval").at({"beta": [-1.0, 0.5]})
    logp = model.compile_logp(mode="FAST_COMPILE")({"beta": rows})
    assert logp == pytest.approx(tie.pointwise().sum() + actor.pointwise().sum())


def test_mcfarland_and_apollo_fit():
    tables = {"table": real("mcfarland/events.csv"), "actors": real("mcfarland/actors.csv"), "ties": "simultaneous"}
    formula = "RRecSnd + PSAB-BA + PSAB-AY + PSA0-XA + to_everyone() * send(teacher)"
    lessons = estimates(bs.Events(**tables, broadcast="to_all"), formula, timing="interval")
    assert lessons["to_everyone():send(teacher)"] > 1
    with pytest.warns(bs.ModelWarning, match="One gap"):
        clocks = [bs.Events(real("apollo13/events.csv"), start=start) for start in (None, 0)]
    own, from_zero = (estimates(each, "PSAB-BA + inertia()", timing="interval")["PSAB-BA"] for each in clocks)
    assert from_zero > own + 0.2 > 5.4  # an empty wait before the first event would inflate the reply effect


@pytest.mark.slow
@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_calibration_of_a_pooled_model(timing):
    priors = {"beta": bs.Prior("Normal", mu=0.5, sigma=0.7), "sd_session": bs.Prior("HalfNormal", sigma=0.5)}
    template = bs.relational.lessons(6, 5, 30, random_seed=0)
    if timing == "interval":  # to a fixed horizon, so that the closing wait counts
        template = bs.Events(template.to_frame(), actors=template.tables["actors"].frame, start=0, end=31)
        priors["Intercept"] = bs.Prior("Normal", mu=-3.5, sigma=0.3)
    formula = "send(teacher) + PSAB-BY + (0 + RRecSnd + PSAB-BA | session)"
    model, wrong = (
        bs.RelationalEvents(template, formula, timing=timing, priors=priors | change)
        for change in ({}, {"RRecSnd": bs.Prior("Normal", mu=-1, sigma=0.2)})
    )
    options = {"draws": 400, "n_jobs": 1, "progressbar": False, "random_seed": 1}
    result = bs.calibrate(model, 200, **options)
    print(result)
    assert result.passed
    assert not bs.calibrate(model, 30, candidates={"wrong": wrong}, **options).table["uniform"].all()
