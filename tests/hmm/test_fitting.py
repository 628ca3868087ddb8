import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.hmm.fitting import estimation, labels
from bayesseq.hmm.fitting.search import Search
from bayesseq.inference.posterior import Posterior
from tests.hmm.support import (
    CASES,
    GOING,
    HAZARD,
    SPLIT,
    WORDS,
    persuasion_model,
    planted,
    reference_frame,
    reference_model,
    reference_params,
    reference_turns,
    vocabulary,
)


@pytest.fixture(scope="module")
def point():
    return reference_model().fit("map", random_seed=1)


def test_reference_maximum_likelihood():
    model, case = reference_model(), CASES["absorbing"]["mle"]
    fit, expected = model.fit("mle", random_seed=1), next(model.at(reference_params(case["estimate"])).draws())
    assert fit.criteria()["log_likelihood"] == pytest.approx(case["loglik"], abs=1e-6)
    for name, value in expected.items():  # the states happen to come in the reference's order
        np.testing.assert_allclose(fit.values[name][0, 0], value, atol=1e-4)
    for name in ("initial", "emission"):
        np.testing.assert_allclose(fit.errors[name], case["se"][name], rtol=0.01)
    covariance = np.pad(fit.covariance().to_numpy(), (0, 1))
    own, first = model.moves.slots[:, :, [0, 1, 2, 4, 3]], model.moves.slots[:, :, :1]
    variances = covariance[own, own] + covariance[first, first] - 2 * covariance[own, first]
    np.testing.assert_allclose(
        np.sqrt(variances), [case["se"][term] for term in ("intercept", "group", "x")], rtol=0.01
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_reference_data_never_warn(point, seed):
    fit = point.model.fit("map", random_seed=seed)
    assert not fit.warnings
    assert bs.hmm.modes(fit)["hits"].iloc[0] >= 16
    np.testing.assert_allclose(fit.values["beta"], point.values["beta"], atol=1e-5)


def test_a_mode_found_once_warns():
    with pytest.warns(bs.SamplingWarning, match="found only once"):
        reference_model(starts=1).fit("map", random_seed=1)


def test_split_and_merge_escapes_a_poor_mode():
    going = np.full((4, 4), 0.1) + 0.6 * np.eye(4)
    model, truth = planted(0, (going, np.full(4, 0.1), np.linspace(0.2, 0.8, 4)), words=30, starts=16)
    found, true = Search(model, "map", np.random.default_rng(0)), model.process(next(model.at(truth).draws())).smoothed
    half = np.arange(len(true)) % 2
    found._guess = lambda _: np.column_stack(
        [true[:, :2].sum(1), true[:, 2], true[:, 3] * half, true[:, 3] * (1 - half)]
    )
    best, *others = found.run().modes
    assert labels.disagreement(best.smoothed, true) < 0.01
    assert any(mode.value < best.value - 1000 and mode.hits >= 16 for mode in others)


def test_permuting_labels_within_draws_changes_no_criterion():
    model, rng = reference_model(starts=8), np.random.default_rng(0)
    fit = model.fit("laplace", draws=100, chains=2, random_seed=1)
    each = [labels.relabel(model, values, rng.permutation(3)) for values in fit.draws()]
    values = {name: np.reshape([one[name] for one in each], old.shape) for name, old in fit.values.items()}
    scrambled = bs.Fit.from_values(model, values, fit.record)
    assert not np.allclose(values["beta"], fit.values["beta"])
    with bs.errors.muted():
        pd.testing.assert_series_equal(scrambled.criteria(), fit.criteria(), rtol=1e-9)
    for name, value in model.align(values, next(fit.draws())).items():
        np.testing.assert_array_equal(value, fit.values[name])


def test_priors_must_be_symmetric_in_the_labels():
    narrow = bs.Prior("Normal", mu=0, sigma=0.01)
    for priors in ({"x:1->2": narrow}, {"initial": bs.Prior("Dirichlet", a=[1, 2, 3])}):
        with pytest.raises(bs.ModelError, match="labels are arbitrary"):
            reference_model(priors=priors)
    estimates = reference_model(priors={"x": narrow}, starts=8).fit("map", random_seed=1).summary()["estimate"]
    assert estimates.filter(regex="^x:").abs().max() < 0.02 < estimates.filter(regex="^group:").abs().max()


def test_the_units_of_a_covariate_change_nothing(point):
    frame = reference_frame()
    fit = reference_model(reference_turns(frame.assign(x=1000 * frame["x"])), starts=8).fit("map", random_seed=2)
    scale = np.where(point.summary().index.str.startswith("x:"), 1000, 1)[:, None]
    np.testing.assert_allclose(fit.summary() * scale, point.summary(), atol=1e-4)


def test_the_bootstrap_aligns_states_and_feeds_the_decomposition(point):
    result = bs.bootstrap(point, 30, random_seed=1)
    assert result.n_changed_mode == result.n_failed == 0
    assert (result.table["se"] / point.summary()["se"]).between(0.6, 1.6).all()
    gap = bs.hmm.decompose(result.fit, by="group", at={"x": 0}).loc["gap"]
    assert gap["lower"] < bs.hmm.decompose(point, by="group", at={"x": 0}).loc["gap", "estimate"] < gap["upper"] < 0
    values = next(point.draws())
    assert point.model.changed_mode(values | {"emission": values["emission"][:, [0, 2, 4, 1, 3, 5]]}, values)


def test_lengths_far_from_geometric_warn():
    model, _ = planted(0, ending="label")
    fixed = model.data.to_frame().groupby("session").head(4).groupby("session").filter(lambda rows: len(rows) == 4)
    absorbing = model.refitted_to(bs.Turns(fixed), ending="absorbing", formula="group", states=1)
    with pytest.warns(bs.ModelWarning, match='ending="label"'):
        fit = absorbing.fit("map", random_seed=1)
    with pytest.warns(bs.ModelWarning, match="Lengths do not fit"):
        bs.hmm.decompose(fit, by="group")
    assert fit.check("length", n=20, random_seed=1).table.loc["length[sd]", "extreme"]


@pytest.mark.parametrize(("method", "warning"), [("mle", bs.SamplingWarning), ("map", bs.ModelWarning)])
def test_a_move_that_never_happens_is_marked(method, warning):
    model, _ = planted(0, second=(GOING, HAZARD, SPLIT * [1, 1e-12, 1]), words=40, starts=8, n=800)
    with pytest.warns(warning, match="Separation"):
        table = model.fit(method, random_seed=1).summary()
    (label,) = table.index[table["note"] != ""]
    assert label.startswith("group:") and label.endswith("outcome[1]")
    assert np.isnan(table.loc[label, "estimate"]) == (method == "mle")


def test_many_emissions_get_the_curvature_of_a_dense_hessian(monkeypatch):
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in range(120)]
    frame = pd.DataFrame(0, range(3000), words).assign(w0=10, session=np.arange(3000) // 10)
    frame = frame.assign(group=frame["session"] % 2, outcome=frame["session"] // 2 % 2)
    template = bs.AbsorbingHMM(bs.Turns(frame), "group", states=3, emissions=bs.hmm.TokenCounts(words), starts=4)
    truth = planted(0)[1] | {"emission": rng.dirichlet(np.full(120, 3.0), 3)}
    model = template.refitted_to(template.simulate(params=truth, random_seed=1))
    with bs.errors.muted():
        sparse, drawn = model.fit("map", random_seed=1), model.fit("laplace", random_seed=1)
        posterior = Posterior(model)
        transport = model.find_transport(posterior, posterior.start(next(sparse.draws())))
        monkeypatch.setattr(estimation, "MOST_DENSE", 1000)
        dense, exact = model.fit("map", random_seed=1), model.fit("laplace", random_seed=1)
    np.testing.assert_allclose(sparse.summary()["estimate"], dense.summary()["estimate"], atol=5e-3)
    np.testing.assert_allclose(sparse.summary()["se"], dense.summary()["se"], rtol=0.01)
    assert np.isnan(sparse.errors["emission"]).all()
    np.testing.assert_allclose(drawn.values["emission"].std((0, 1)), exact.values["emission"].std((0, 1)), rtol=0.12)
    white, density = rng.standard_normal((2, posterior.size)), transport.density(posterior.full)
    np.testing.assert_allclose(transport.whiten(transport.positions(white)), white, atol=1e-3)
    slope = (density(white[0] + 1e-5 * white[1])[0] - density(white[0] - 1e-5 * white[1])[0]) / 2e-5
    assert slope == pytest.approx(density(white[0])[1] @ white[1], rel=1e-4)
    jacobian = transport.positions(np.eye(posterior.size)) - transport.positions(np.zeros(posterior.size))
    assert transport.log_det == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)


def test_comparison_is_refused_across_endings(point):
    with pytest.raises(bs.ModelError, match="ending"):
        bs.compare({"absorbing": point, "label": reference_model(ending="label", starts=4).fit("map", random_seed=1)})
    fewer = reference_model(states=2, starts=4).fit("map", random_seed=1)
    assert list(bs.compare({"two": fewer, "three": point}).index) == ["three", "two"]


def test_the_checks_pass_on_data_from_the_model(point):
    table = point.check(n=40, random_seed=1).table
    assert {"length[sd]", "outcome_rate[group=1]", "time_in_state[2]", "volatility"} <= set(table.index)
    assert not table["extreme"].any()


def test_the_check_finds_sessions_that_close_in_a_state_of_their_own():
    """Each last turn is moved to the state that succeeds most, which no steady chain of moves would do."""
    model, _ = planted(0, ending="label", starts=4)
    frame, rng = model.data.to_frame(), np.random.default_rng(0)
    last = ~frame["session"].duplicated(keep="last")
    frame.loc[last, model.emitted] = rng.multinomial(8, vocabulary(3)[2], last.sum())
    with bs.errors.muted():
        table = model.refitted_to(bs.Turns(frame)).fit("map", random_seed=1).check(n=40, random_seed=1).table
    closing = table.filter(regex="^last_state", axis=0)
    assert closing["extreme"].all() and (closing["observed"] - closing["mean"]).max() > 0.3


def test_replicates_succeed_as_often_as_the_likelihood_says():
    """Turns without words say nothing, so there the trajectories give the exact rate under labels."""
    frame = pd.concat([reference_frame().assign(id=lambda rows, n=n: rows["id"] + 1000 * n) for n in range(20)])
    fit = reference_model(reference_turns(frame.assign(**dict.fromkeys(WORDS, 0))), ending="label").at(
        reference_params()
    )
    expected = bs.hmm.trajectories(fit).groupby("id")["p_outcome"].last()
    won = fit.simulate(random_seed=1).to_frame().groupby("id")["outcome"].last() == "G"
    for half in (expected < expected.median(), expected >= expected.median()):
        assert won[half].mean() == pytest.approx(expected[half].mean(), abs=0.02)


def test_the_search_is_the_same_on_any_number_of_cores(point):
    one, two = (point.model.fit("map", cores=cores, random_seed=3) for cores in (1, 2))
    np.testing.assert_array_equal(one.values["beta"], two.values["beta"])
    assert one.record["modes"] == two.record["modes"]


def test_persuasion_warns_of_its_lengths():
    with pytest.warns(bs.ModelWarning) as caught:
        persuasion_model(ending="absorbing", starts=4).fit("map", random_seed=2)
    assert any("against 20.6 and 1.1 observed" in str(each.message) for each in caught)


@pytest.mark.slow
def test_persuasion_reaches_its_best_mode_from_four_seeds_in_five():
    model = persuasion_model()
    found = np.array([Search(model, "map", np.random.default_rng(seed)).run().modes[0].value for seed in range(5)])
    assert (found > found.max() - 0.5).sum() >= 4


@pytest.mark.filterwarnings("ignore:Separation", "ignore:The groups hardly overlap")
def test_persuasion_from_raw_text_to_the_decomposition():
    fit = persuasion_model(starts=8).fit("map", random_seed=1)
    assert fit.model.data.n_sessions == 1007
    table = bs.hmm.decompose(fit, by="persuadee_sex", levels=["Male", "Female"], horizon=20)
    sessions = fit.model.data.tables["sessions"].frame
    rates = sessions.groupby("persuadee_sex")["donated"].mean()
    assert table.loc["gap", "lower"] < rates["Female"] - rates["Male"] < table.loc["gap", "upper"]
    assert list(table.index) == ["continuation", "split", "gap"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["absorbing", "label"])
def test_calibration(ending):
    priors = {"beta": bs.Prior("Normal", mu=0, sigma=0.7), "initial": bs.Prior("Dirichlet", a=3)}
    model = planted(0, (np.full((2, 2), 0.5), HAZARD[1:], SPLIT[1:]), n=60, ending=ending, priors=priors, starts=4)[0]
    options = {"draws": 2000, "chains": 1, "cores": 1, "random_seed": 1}
    result = bs.calibrate(model, 200, **options)
    print(result)
    assert result.passed
    wrong = model.refitted_to(model.data, priors=priors | {"beta": bs.Prior("Normal", mu=0, sigma=0.15)})
    assert not bs.calibrate(model, 40, candidates={"wrong": wrong}, **options).passed
