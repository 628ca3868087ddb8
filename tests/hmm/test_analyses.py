import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayesseq as bs
from bayesseq.hmm.process import Parts
from tests.hmm.support import (
    CASES,
    GOING,
    HAZARD,
    SPLIT,
    logits,
    planted,
    reference_frame,
    reference_model,
    reference_params,
    reference_turns,
)
from tests.support import REFERENCE

EXPECTED = pd.read_csv(REFERENCE / "hmm/expected_turns.csv")
PARTS = ["continuation", "hazard", "split"]


@pytest.fixture(scope="module")
def given():
    return reference_model().at(reference_params())


@pytest.fixture(scope="module")
def labelled():
    return reference_model(ending="label").at(reference_params())


@pytest.fixture(scope="module")
def point():
    return reference_model().fit("map", random_seed=1)


def test_reference_turns(given, labelled):
    ours = bs.hmm.trajectories(given).rename(columns={"p_outcome": "p_local"})
    ours["p_x0"] = bs.hmm.trajectories(given, at={"x": 0})["p_outcome"]
    ours = ours.join(bs.hmm.trajectories(labelled).add_prefix("label_"))
    columns = [name for name in EXPECTED if not name.endswith("_as_printed")]
    np.testing.assert_allclose(ours[columns][: len(EXPECTED)], EXPECTED[columns], atol=1e-8, rtol=0)
    smoothed, filtered = (EXPECTED.filter(regex=f"^{kind}").to_numpy() for kind in ("smoothed", "filtered"))
    np.testing.assert_allclose(
        ours["hindsight"][: len(EXPECTED)], (smoothed * np.log(smoothed / filtered)).sum(1), atol=1e-8
    )


def test_rows_come_in_input_order_and_never_use_later_turns(given):
    frame, columns = reference_frame(), ["p_outcome", "innovation", "filtered_1"]
    shuffled, whole = frame.sample(frac=1, random_state=0), bs.hmm.trajectories(given)
    found = bs.hmm.trajectories(given, data=reference_turns(shuffled))
    np.testing.assert_allclose(found[["id", "turn", *columns]], whole.loc[shuffled.index, ["id", "turn", *columns]])
    early = bs.hmm.trajectories(given, data=reference_turns(frame.query("turn <= 2").assign(outcome="D")))
    np.testing.assert_allclose(early[columns], whole.query("turn <= 2")[columns])


def test_a_horizon_is_a_total_length(labelled):
    table = bs.hmm.trajectories(labelled, at={"x": 0, "group": 0}, horizon=5)
    weights = np.exp(reference_params()["Intercept"])
    going, split = weights[:, :3] / weights[:, :3].sum(1, keepdims=True), weights[:, 4] / weights[:, 3:].sum(1)
    values = np.array([np.linalg.matrix_power(going, max(5 - turn, 0)) @ split for turn in table["turn"]])
    np.testing.assert_allclose(table["p_outcome"], (table.filter(regex="^filtered") * values).sum(axis=1))
    steps = table[["drift", "innovation", "covariate_update"]].sum(axis=1, skipna=False)
    np.testing.assert_allclose(steps, table.groupby("id")["p_outcome"].diff(), atol=1e-12)
    assert "5 turns" in table.attrs["p_outcome"]


def test_innovations_have_mean_zero_and_the_printed_ones_do_not():
    sticky = np.array([[0.95, 0.05], [0.05, 0.95]]), np.array([0.05, 0.6]), np.array([0.1, 0.9])
    model, truth = planted(0, sticky, n=20_000, words=1)
    table = bs.hmm.trajectories(model.at(truth))
    assert abs(table["innovation"].mean()) < 3 * table["innovation"].sem()
    filtered, value = table.filter(regex="^filtered").to_numpy(), Parts(*(each[None] for each in sticky)).value(None)[0]
    printed = pd.Series((filtered - np.roll(filtered, 1, 0) @ sticky[0]) @ value)[table["innovation"].notna()]
    assert abs(printed.mean()) > 20 * printed.sem()


def test_tiny_hazards_are_exact():
    value = Parts(np.full((1, 2, 2), 0.5), np.array([[1e-200, 3e-200]]), np.array([[1.0, 0.0]])).value(None)
    np.testing.assert_allclose(value, 0.25)


def test_reference_decomposition(given):
    case = CASES["decomposition"]
    table = bs.hmm.decompose(given, by="group", at=pd.DataFrame({"x": [-1, 0, 1]}), orderings=True)["estimate"]
    for ordering in [*case["orderings"], case["average"] | {"order": ["average"]}]:
        expected = [*(ordering[part] for part in PARTS), case["gap"]]
        np.testing.assert_allclose(table[", ".join(ordering["order"])][[*PARTS, "gap"]], expected, atol=1e-9)
    scenarios = bs.hmm.analyses.scenarios
    for group in (0, 1):
        where = scenarios.scenario(given.model, pd.DataFrame({"x": [0], "group": [group]}))
        np.testing.assert_allclose(where.parts(next(given.draws())).value(None)[0], case["u_at_x0"][f"group_{group}"])


def test_the_default_distribution_is_that_of_all_turns(given):
    table = bs.hmm.decompose(given, by="group")
    assert list(table.index) == [*PARTS, "gap"]
    assert "descriptive, not causal" in repr(table)
    np.testing.assert_allclose(table["estimate"], bs.hmm.decompose(given, "group", at=reference_frame())["estimate"])
    np.testing.assert_allclose(table["estimate"], -bs.hmm.decompose(given, "group", [1, 0])["estimate"])


@pytest.mark.parametrize("part", ["split", "hazard"])
def test_a_planted_gap_goes_to_its_part(part):
    second = (GOING, HAZARD, SPLIT * 0.6) if part == "split" else (GOING, HAZARD * [1, 4, 0.25], SPLIT)
    model, truth = planted(2, second=second, n=3000, starts=8)
    exact = bs.hmm.decompose(model.at(truth), by="group")["estimate"]
    np.testing.assert_allclose(exact[PARTS], [exact["gap"] * (name == part) for name in PARTS], atol=1e-12)
    table = bs.hmm.decompose(model.fit("map", random_seed=1), by="group", ci_prob=0.99)
    assert table.loc[part, "upper"] < -0.1
    assert exact.between(table["lower"], table["upper"]).all()
    assert table["overlap"].all()


@pytest.mark.parametrize("ending", ["absorbing", "label"])
def test_a_cycle_gives_the_rate_of_simulated_conversations(ending):
    rows = pd.DataFrame(product(range(20_000), range(1, 7)), columns=["id", "turn"])
    frame = rows.assign(group=rows["id"] % 2, x=np.where(rows["turn"] % 2, 2, -2), outcome="G")
    model = reference_model(reference_turns(frame.assign(**{f"w{k}": 1 for k in range(1, 7)})), ending=ending)
    params = reference_params() | {"group": 2 * reference_params()["group"]}
    values = next(model.at(params).draws())
    paths = model.simulator.paths(model.arguments_at(values), np.arange(20_000), np.random.default_rng(0))
    rates = pd.Series(paths.outcome == 0).groupby(np.arange(20_000) % 2).mean()
    found = bs.hmm.analyses.decomposition.swaps(
        model.at(params), "group", None, None, 6 if ending == "label" else None, {"x": [2, -2]}
    )
    assert found.orderings(values)[0, -1] == pytest.approx(rates[1] - rates[0], abs=0.02)


@pytest.mark.parametrize("horizon", [None, 1, 6])
def test_trajectories_follow_a_cycle(given, labelled, horizon):
    params, script = reference_params(), [1.0, -1.0, 0.5]
    table = bs.hmm.trajectories(labelled if horizon else given, {"group": 0}, horizon, cycle={"x": script})
    moves = [softmax(params["Intercept"] + x * params["x"], axis=1) for x in script]

    def value(t):
        going, ends = moves[t % 3][:, :3], moves[t % 3][:, 3:]
        if horizon is None:
            return ends[:, 1] + going @ value(t + 1) if t < 400 else np.zeros(3)
        return ends[:, 1] / ends.sum(axis=1) if t + 1 >= horizon else going @ value(t + 1) / going.sum(axis=1)

    values = np.array([value(t) for t in range(table["turn"].max())])[table["turn"] - 1]
    np.testing.assert_allclose(table["p_outcome"], (table.filter(regex="^filtered") * values).sum(axis=1))


def test_the_other_analyses_take_a_cycle(labelled):
    future = {"horizon": 6, "cycle": {"x": [1, -1]}}
    assert "x in a cycle" in labelled.plot(by="group", **future).get_suptitle()
    assert (bs.hmm.surprises(labelled, **future)["covariate_update"] == 0).all()
    scripted, local = (bs.hmm.compare_groups(labelled, "group", **each) for each in (future, {"horizon": 6}))
    assert (
        scripted.loc[("shape given success", "volatility"), "group=0"]
        != local.loc[("shape given success", "volatility"), "group=0"]
    )


def test_labels_have_no_hazard_and_need_a_horizon(labelled, given):
    table = bs.hmm.decompose(labelled, by="group", horizon=4)
    assert list(table.index) == ["continuation", "split", "gap"]
    assert table["estimate"][:2].sum() == pytest.approx(table.loc["gap", "estimate"])
    assert bs.hmm.decompose(labelled, by="group", horizon=1).loc["continuation", "estimate"] == 0
    for fit, options, message in (
        (labelled, {"by": "group"}, "horizon="),
        (given, {"by": "group", "horizon": 3}, "leave it out"),
        (given, {"by": "grup"}, "Did you mean 'group'"),
        (given, {"by": "x"}, "levels="),
        (given, {"by": "group", "levels": ["a", "b"]}, "not a level"),
        (given, {"by": "group", "at": {"y": 1}}, "not a column"),
        (given, {"by": "group", "merge": [["1", "9"]]}, "merge="),
        (given.model, {"by": "group"}, "needs a fit"),
    ):
        with pytest.raises(bs.ModelError, match=message):
            bs.hmm.decompose(fit, **options)


def test_a_group_effect_on_the_first_state_is_a_part_of_its_own():
    params = reference_params() | {"group": np.zeros((3, 5)), "beta_initial": [0, 2, 0]}
    table = bs.hmm.decompose(reference_model(initial="group").at(params), by="group")["estimate"]
    assert table["initial"] == pytest.approx(table["gap"])
    assert table["gap"] > 0.02


def test_groups_that_do_not_overlap_are_flagged():
    frame = reference_frame()
    fit = reference_model(reference_turns(frame.assign(x=frame["x"] + 8 * frame["group"]))).at(reference_params())
    with pytest.warns(bs.ModelWarning) as caught:
        assert not bs.hmm.decompose(fit, by="group")["overlap"].any()
    assert "extrapolated" in str(caught[0].message)


def test_merging_a_duplicated_state_changes_nothing():
    twice = (
        np.array([[0.6, 0.2, 0.2], [0.3, 0.5, 0.2], [0.3, 0.1, 0.6]]),
        np.array([0.1, 0.2, 0.2]),
        np.array([0.2, 0.8, 0.8]),
    )
    model, truth = planted(0, twice, (twice[0], twice[1] * [2, 1, 1], twice[2] * 0.5))
    tables = [bs.hmm.decompose(model.at(truth), "group", merge=each)["estimate"] for each in (None, [[2, 3]], [[1, 2]])]
    np.testing.assert_allclose(tables[0], tables[1], atol=1e-12)
    assert np.abs(tables[0] - tables[2]).max() > 0.005


def test_the_descriptions_find_a_planted_split():
    model, _ = planted(2, second=(GOING, HAZARD, SPLIT * [1, 1, 0.4]), n=2000, starts=8)
    fit = model.fit("map", random_seed=1)
    table, state = (
        bs.hmm.compare_groups(fit, "group", ci_prob=0.99),
        str(fit.values["emission"][0, 0, :, 6].argmax() + 1),
    )
    differs = (table["lower"] > 0) | (table["upper"] < 0)
    assert differs["split"].to_dict() == {name: name == state for name in model.states}
    assert not differs["occupancy"].any()
    assert table.loc[("split", state), "difference"] == pytest.approx(-0.51, abs=0.08)


def test_transitions_and_states_recover_the_truth():
    model, truth = planted(3, n=2000, starts=8)
    fit = model.fit("laplace", draws=100, random_seed=1)
    fit = bs.Fit.from_values(model, model.align(fit.values, truth | {"emission": truth["emission"]}), fit.record)
    table, expected = bs.hmm.transitions(fit, at={"group": 0}), np.exp(logits(GOING, HAZARD, SPLIT)).ravel()
    np.testing.assert_allclose(table["estimate"], expected, atol=0.025)
    assert ((table["lower"] < expected) & (expected < table["upper"])).mean() > 0.7
    states = bs.hmm.states(fit, words=3)
    np.testing.assert_allclose(states["dwell"], 1 / (1 - np.diag(GOING) * (1 - HAZARD)), rtol=0.05)
    assert [set(words.split(", ")) for words in states["top_words"]] == [
        {f"w{3 * k + j}" for j in range(3)} for k in range(3)
    ]


def test_moments_worth_reading(point):
    table, shapes = bs.hmm.trajectories(point), bs.hmm.conversations(point)
    assert (table["p_outcome"].between(table["p_outcome_lower"], table["p_outcome_upper"])).all()
    by_id = table.groupby("id")
    np.testing.assert_array_equal(
        shapes["near_miss"], (by_id["p_outcome"].max() >= 0.7) & (by_id["outcome"].first() == "D")
    )
    crossed = table[(table["p_outcome"] > 0.5).astype(int).groupby(table["id"]).diff().abs() == 1]
    np.testing.assert_array_equal(shapes["reversal"].dropna(), crossed.groupby("id")["turn"].max())
    assert bs.hmm.surprises(point, 3)["innovation"].abs().tolist() == table["innovation"].abs().nlargest(3).tolist()


def test_outcome_scores_stand_apart_from_the_text(given, labelled):
    scores = bs.hmm.log_scores(given)["total"]
    assert scores["text"] + scores["outcome"] == pytest.approx(CASES["absorbing"]["loglik"])
    assert scores["gain"] > 50
    last = bs.hmm.trajectories(labelled).groupby("id").last()
    expected = np.log(np.where(last["outcome"] == "G", last["p_outcome"], 1 - last["p_outcome"])).sum()
    assert bs.hmm.log_scores(labelled).loc["outcome", "total"] == pytest.approx(expected)


def test_figures(point):
    figures = [point.plot(by="group"), point.plot(sessions=[1, 2]), bs.hmm.plot_states(point)]
    figures += [
        bs.hmm.plot_transitions(point),
        bs.hmm.plot_decomposition(bs.hmm.decompose(point, "group", at={"x": 0})),
    ]
    for figure in figures:
        figure.canvas.draw()
        assert figure.axes[0].get_xlabel()
    levels, centred = (axes.lines[0].get_ydata() for axes in figures[0].axes)
    assert levels[0] == pytest.approx(bs.hmm.trajectories(point).query("turn == 1 and group == 0")["p_outcome"].mean())
    assert centred[0] == 0


@pytest.mark.parametrize(("ending", "horizon"), [("absorbing", None), ("label", 6)])
def test_a_column_that_alternates_goes_on_alternating_by_default(ending, horizon):
    def given(openers):
        rows = pd.DataFrame(product(range(40), range(1, 7)), columns=["id", "turn"])
        x = np.resize(openers, 40)[rows["id"]] * np.where(rows["turn"] % 2, 1, -1)
        frame = rows.assign(group=rows["id"] // 2 % 2, x=x, outcome="G", **{f"w{k}": 1 for k in range(1, 7)})
        return reference_model(reference_turns(frame), ending=ending).at(reference_params())

    def p(fit, **options):
        return bs.hmm.trajectories(fit, horizon=horizon, **options)["p_outcome"].to_numpy()

    def gap(fit, **options):
        with warnings.catch_warnings(action="ignore"):  # of lengths and overlap
            return bs.hmm.decompose(fit, "group", horizon=horizon, **options)["estimate"].to_numpy()

    fit, scripts = given([2, -2]), [{"x": [2, -2]}, {"x": [-2, 2]}]
    first, second = (p(fit, cycle=each) for each in scripts)
    np.testing.assert_allclose(p(fit), np.where(np.arange(240) // 6 % 2, second, first))
    np.testing.assert_allclose(gap(fit), np.mean([gap(fit, cycle=each) for each in scripts], axis=0))
    np.testing.assert_allclose(p(fit, data=fit.model.data.select([0])), first[:6])
    np.testing.assert_allclose(p(fit, data=fit.model.data.split(after=1)[0]), p(fit)[::6])
    assert np.abs(p(fit) - p(fit, cycle={})).max() > 0.01
    np.testing.assert_allclose(fit.predict()["p_outcome"], bs.hmm.trajectories(fit)["p_outcome"])
    np.testing.assert_allclose(p(fit, at={"x": 2}), p(fit, at={"x": 2}, cycle={}))


def test_the_true_model_passes_its_check_of_volatility(given):
    """Its covariate changes at random, and a replicate that outlasts its session can only repeat those values."""
    assert not given.check(random_seed=1).table.loc["volatility", "extreme"]


def test_the_lag_of_an_alternating_column_alternates_from_the_start():
    frame = pd.DataFrame(product(range(10), range(6)), columns=["session", "turn"])
    frame = frame.eval("odd = turn % 2").eval("before = (1 - odd) * (turn > 0)").eval("outcome = session % 2")
    turns, moves = bs.Turns(frame.eval("act = (turn + session) % 3")), np.random.default_rng(0).normal(size=(2, 2, 4))
    params = {"beta": moves, "initial": [0.6, 0.4], "emission": [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]}
    lagged, by_hand = (
        bs.AbsorbingHMM(turns, term, states=2, emissions=bs.hmm.Codes("act")).at(params)
        for term in ("lagged(odd)", "before")
    )
    expected = bs.hmm.trajectories(by_hand, cycle={"before": [1, 0]})["p_outcome"]
    np.testing.assert_allclose(bs.hmm.trajectories(lagged)["p_outcome"], expected)
