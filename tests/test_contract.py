"""Every verb, on every model. A family lists small models in `tests/<family>/cases.py`."""

import contextlib
import importlib
import inspect
import pickle
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from matplotlib.figure import Figure
from pytensor.graph import ancestors

import bayesseq as bs
from bayesseq.core.ops import Index, Score
from bayesseq.inference import compiled
from bayesseq.inference.posterior import Posterior

CASES = {
    name: make
    for path in sorted(Path(__file__).parent.glob("*/cases.py"))
    for name, make in importlib.import_module(f"tests.{path.parent.name}.cases").CASES.items()
}
IN_PYTHON = pytensor.compile.Mode("py", "fast_compile")


@pytest.fixture(scope="module", params=CASES)
def model(request):
    return CASES[request.param]()


@pytest.fixture(scope="module")
def fit(model):
    return model.fit(random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def point(model):
    return model.fit("map", random_seed=1)


def one_draw(fit):
    return next(fit.draws([7]))


def test_every_public_model_has_a_case():
    public = {each for each in vars(bs).values() if inspect.isclass(each) and issubclass(each, bs.Model)}
    assert public - {bs.Model} <= {type(make()) for make in CASES.values()}


def test_options_hold_every_argument_of_the_constructor(model):
    assert set(model.options) == set(list(inspect.signature(type(model)).parameters)[1:])
    with pytest.raises(AttributeError, match="cannot be changed"):
        model.data = None


def test_printout_names_the_data_and_every_prior(model):
    text = repr(model)
    assert model.data.size() in text
    assert all(p.name in text or p.labels[0] in text for p in model.parameters)


def test_fit_uses_the_log_density_of_the_built_model(model, fit):
    built, posterior = model.build(), Posterior(model)
    position = posterior.unconstrain(one_draw(fit))
    shapes = [built.initial_point()[value.name].shape for value in built.value_vars]
    pieces = np.split(position, posterior.bounds[1:-1])
    values = {
        value.name: piece.reshape(shape) for value, piece, shape in zip(built.value_vars, pieces, shapes, strict=True)
    }
    logp = pm.pytensorf.rewrite_pregrad(built.logp())  # as dlogp and samplers do; it turns a simplex into a softmax
    both = built.compile_fn([logp, built.dlogp()], inputs=built.value_vars, mode=IN_PYTHON)
    for theirs, ours in zip(both(values), posterior.full(position), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-8, atol=1e-7)
    operations = [type(node.op) for node in both.f.maker.fgraph.apply_nodes]
    assert Index not in operations
    assert operations.count(Score) == 1


def test_the_ops_compile_as_pm_sample_needs_them_and_take_strided_arguments(model, fit):
    likelihood, values = model.likelihood, model.arguments_at(one_draw(fit))
    inputs = [pt.tensor(shape=(None,) * each.ndim) for each in values]
    pointwise = likelihood.score(*inputs, *map(pt.constant, likelihood.index), return_list=True)[0]
    outputs = [pointwise, *pt.grad(pointwise.sum(), inputs)]
    compiled_ops = pytensor.function(inputs, outputs, mode=pytensor.compile.Mode("numba", None))
    found = compiled_ops(*(np.repeat(each, 2, axis=-1)[..., ::2] for each in values))
    expected = likelihood.score.gradients(values, likelihood.index, np.ones(len(found[0])))
    for ours, theirs in zip(found, [expected[0], *expected[1]], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_lp_is_the_log_density_of_each_draw(model, fit):
    posterior = Posterior(model)
    lp = posterior.full(posterior.unconstrain(one_draw(fit)))[0]
    assert fit.statistics["lp"][0, 7] == pytest.approx(lp, rel=1e-6)


def test_index_is_outside_the_compiled_gradient(model):
    structure = compiled.split(Posterior(model).inputs())[0]
    assert not any(
        each.owner and isinstance(each.owner.op, Index) for each in ancestors(compiled.density_graph(structure)[1])
    )


def test_gradient_matches_differences(model, fit):
    posterior = Posterior(model)
    position, rng = posterior.unconstrain(one_draw(fit)), np.random.default_rng(0)
    for direction in rng.standard_normal((5, posterior.size)) * posterior.unit:
        difference = posterior.full(position + 1e-6 * direction)[0] - posterior.full(position - 1e-6 * direction)[0]
        assert difference / 2e-6 == pytest.approx(posterior.full(position)[1] @ direction, rel=1e-5, abs=1e-4)


def test_arviz_takes_the_idata(model, fit):
    assert not fit.convergence.problems
    assert fit.idata["log_likelihood"]["y"].shape == (4, 1000, len(model.units))
    assert {each.name for each in model.build().free_RVs} <= set(fit.idata["posterior"].data_vars)
    assert fit.criteria()["elpd_loo"] == pytest.approx(az.loo(fit.idata).elpd, abs=0.01)
    assert {"mean", "sd", "ess_bulk", "r_hat"} <= set(fit.summary().columns)
    assert set(fit.summary().index) <= set(fit.summary(all=True).index)


@pytest.mark.parametrize("method", ["map", "mle", "laplace"])
def test_other_methods_land_within_the_posterior(model, fit, method):
    table, expected = model.fit(method, random_seed=1).summary(), fit.summary()
    centre = table["mean" if method == "laplace" else "estimate"]
    assert list(table.index) == list(expected.index)
    assert ((centre - expected["mean"]).abs() <= 3 * expected["sd"]).all()


def test_point_criteria(point):
    table = point.criteria()
    assert table["deviance"] == -2 * table["log_likelihood"] < table["null_deviance"]
    assert table["aic"] == pytest.approx(table["deviance"] + 2 * table["n_parameters"])
    assert table["aic"] < table["aicc"]


def test_at_scores_and_predicts_given_values(model, fit):
    given = model.at(one_draw(fit))
    expected = float(fit.idata["log_likelihood"]["y"][0, 7].sum())
    assert given.criteria()["log_likelihood"] == pytest.approx(expected, rel=1e-9)
    predicted = given.predict()
    assert set(model.data.to_frame().columns) <= set(predicted.columns)
    np.testing.assert_allclose(predicted["probability"], np.exp(-predicted["surprise"]))


def test_the_later_part_of_a_split_keeps_its_history(model, point):
    if model.units.name == "session":
        pytest.skip("whole sessions are scored")
    later = model.data.split(after=int(np.diff(model.data.starts).min()) // 2)[1]
    whole, part = point.predict(), point.predict(later)
    assert 0 < len(part) < len(whole)
    np.testing.assert_allclose(part["surprise"].iloc[-5:], whole["surprise"].iloc[-5:], rtol=1e-6)


def test_simulations_are_seeded_data_sets_that_the_model_accepts(model, fit):
    for simulate in (fit.simulate, lambda *n, **seed: model.simulate(*n, params=one_draw(fit), **seed)):
        first, second = simulate(2, random_seed=3)
        assert type(first) is type(model.data)
        assert not first.to_frame().equals(second.to_frame())
        pd.testing.assert_frame_equal(first.to_frame(), simulate(2, random_seed=3)[0].to_frame())
        other = model.with_data(first)
        assert np.isfinite(
            other.at(
                {name: value for name, value in one_draw(fit).items() if name in scalars(model, other)}
            ).criteria()["deviance"]
        )
    assert type(model.simulate(random_seed=1)) is type(model.data)


def scalars(model, other):
    """The parameters that have the same shape on both data sets."""
    return {p.name for p, q in zip(model.parameters, other.parameters, strict=True) if p.shape == q.shape}


def test_a_refit_compiles_nothing(model, fit):
    before = compiled.density_function.cache_info().misses
    model.refitted_to(fit.simulate(random_seed=2)).fit("laplace", draws=10, random_seed=1)
    assert compiled.density_function.cache_info().misses == before


def test_seed_alone_fixes_the_draws(model, fit):
    again = model.fit(random_seed=1, cores=1, progressbar=False)
    for name, draws in fit.values.items():
        np.testing.assert_array_equal(again.values[name], draws)


@pytest.mark.parametrize("bad", [95, 0, "0.9"])
def test_an_interval_that_is_no_share_is_refused(fit, point, bad):
    for each in (fit, point):
        with pytest.raises(bs.ModelError, match="between 0 and 1"):
            each.summary(ci_prob=bad)


def test_plots(model, fit, point):
    for figure in (model.data.plot(), fit.plot(), point.plot()):
        assert isinstance(figure, Figure)
        figure.canvas.draw()
        assert any(axes.get_xlabel() for axes in figure.axes)


@pytest.mark.parametrize("kind", ["fit", "point"])
def test_saved_and_pickled_fits_come_back_whole(request, model, kind, fit, point, tmp_path):
    original = request.getfixturevalue(kind)
    original.save(tmp_path / "fit.nc")
    for copy in (bs.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(original))):
        assert repr(copy.model) == repr(model)
        assert copy.idata.equals(original.idata)
        pd.testing.assert_frame_equal(pd.DataFrame(copy.summary(all=True)), pd.DataFrame(original.summary(all=True)))
        pd.testing.assert_frame_equal(copy.model.data.to_frame(), model.data.to_frame())
        pd.testing.assert_frame_equal(
            copy.simulate(random_seed=1).to_frame(), original.simulate(random_seed=1).to_frame()
        )


def test_pymc_scores_the_observed_variable(model, fit):
    few = fit.idata.isel(chain=[0], draw=[0, 1]).copy()
    del few["log_likelihood"]
    theirs = pm.compute_log_likelihood(few, model=model.build(), progressbar=False, compile_kwargs={"mode": IN_PYTHON})
    likelihood, arguments = model.likelihood, model.arguments_at(next(fit.draws()))
    ours = likelihood.score.forward(*arguments, likelihood.index)[0]
    np.testing.assert_allclose(theirs["log_likelihood"]["y"][0, 0], ours, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("bad", [-7, 10**9, 0.5, np.nan, np.inf])
def test_a_bad_value_is_refused_or_stays_within_bounds(model, bad):
    likelihood = model.likelihood
    arguments = model.arguments_at(model.draw_parameters(1, None, np.random.default_rng(0))[0])
    for place in (0, likelihood.value.size // 2, -1):
        value = likelihood.value.astype(type(bad) if likelihood.value.dtype.kind == "i" else float)
        value.flat[place] = bad
        with contextlib.suppress(bs.DataError, bs.ModelError), np.errstate(all="ignore"):
            pointwise = likelihood.score.gradients(arguments, likelihood.index_for(value), np.ones(len(model.units)))[0]
            assert pointwise.shape == (len(model.units),)


@pytest.mark.parametrize("size", [np.nan, np.inf, -np.inf, 1e300, -1.0, 0.0])
def test_any_arguments_stay_within_bounds(model, size):
    """Samplers try such values. NaN must not become an index."""
    likelihood = model.likelihood
    arguments = [np.full(shape, size) for shape in likelihood.shapes]
    pointwise, gradients = likelihood.score.gradients(arguments, likelihood.index, np.ones(len(model.units)))
    assert [each.shape for each in (pointwise, *gradients)] == [(len(model.units),), *likelihood.shapes]
    if likelihood.total:
        gradients = likelihood.total[0].gradients(arguments, likelihood.total[1], np.ones(1))[1]
        assert tuple(each.shape for each in gradients) == likelihood.shapes


def test_predictive_checks(model, fit):
    for check in (fit.check(n=20, random_seed=1), model.check(n=5, random_seed=1)):
        assert check.table["p"].dropna().between(0, 1).all()
        assert check.table["p"].notna().any()
        check.plot().canvas.draw()
    own = fit.check(lambda data: len(data.to_frame()), n=3, random_seed=1)
    assert own.table["observed"].item() == len(model.data.to_frame())
    assert own.by_session["observed"].sum() == len(model.data.to_frame())


def test_a_checks_replicates_agree_with_its_p(fit):
    check = fit.check(n=30, random_seed=1)
    defined = check.replicated.notna().all().to_numpy()
    above, below = ((side * (check.replicated - check.observed) > 1e-9).mean().to_numpy() for side in (1, -1))
    np.testing.assert_allclose((0.5 + (above - below) / 2)[defined], check.table["p"][defined], atol=1e-9)


def test_a_fit_compares_equal_to_itself(fit, point):
    for each, criterion in ((fit, "loo"), (fit, "dic"), (point, "bic")):
        assert (bs.compare({"a": each, "b": each}, criterion)["difference"] == 0).all()


def test_cross_validation_scores_about_as_loo_does(model, fit):
    by = "session" if model.data.n_sessions > 1 else "time"
    result = bs.cross_validate(model, by, folds=2, method="laplace", draws=100, random_seed=1)
    held_out = result.elpd / result.table["n"].sum()
    assert held_out == pytest.approx(fit.criteria()["elpd_loo"] / len(model.units), rel=0.2)


def test_repeated_fits(model, fit, point):
    recovered = bs.calibrate(model, 3, params=one_draw(fit), method="laplace", draws=50, random_seed=1)
    assert list(recovered.table.index) == list(fit.summary().index)
    assert bs.permutation_test(point, 2, random_seed=1).table.loc["log_likelihood", "p"] in (1 / 3, 2 / 3, 1)
    if model.data.n_sessions > 1:
        assert (bs.bootstrap(point, 3, random_seed=1).table["se"] > 0).any()


@pytest.mark.parametrize("kind", ["fit", "point"])
def test_report(request, kind, fit, point, tmp_path):
    request.getfixturevalue(kind).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<h2") == 5
    # A count fit is drawn over its data, and an HMM adds its states and moves. Then come the check and the traces.
    own = 1 if isinstance(fit.model.data, bs.Counts) else 4 if isinstance(fit.model, bs.AbsorbingHMM) else 2
    assert page.count('src="data:image/png') == own + 1 + (kind == "fit")
    assert "<table" in request.getfixturevalue(kind)._repr_html_()
