import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesseq as bs
from bayesseq.inference.posterior import Posterior
from tests.example.cases import measurements
from tests.example.model import Measured

MIXED = {
    "Intercept": bs.Prior("Gamma", alpha=3, beta=2),
    "z": bs.Prior("Normal", mu=1, sigma=bs.Prior("HalfNormal", sigma=0.5)),
}


def test_a_nested_prior_survives_json():
    assert bs.Prior.from_json(MIXED["z"].to_json()) == MIXED["z"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"z": bs.Prior("Normall")}, "Did you mean 'Normal'"),
        (lambda: {"z": bs.Prior("Normal", sd=1)}, "no argument 'sd'.*sigma"),
        (lambda: {"z": bs.Prior("Normal", sigma=-1)}, "positive"),
        (lambda: {"z": bs.Prior("StudentT", sigma=1)}, "nu"),
        (lambda: {"z": bs.Prior("Gamma", alpha=1)}, "Gamma"),
        (lambda: {"z": bs.Prior("Uniform", lower=2, upper=1)}, "lower"),
        (lambda: {"z": pm.Normal.dist()}, "bs.Prior"),
        (lambda: {"beta": bs.Prior("Normal", sigma=[1, 2, 3])}, "one number, or 2"),
        (lambda: {"sd_session": bs.Prior("Normal")}, "range"),
        (lambda: {"beta_session": bs.Prior("Normal")}, "sd_session"),
    ],
)
def test_bad_priors_are_refused(make, message):
    with pytest.raises(bs.ModelError, match=message):
        Measured(measurements(), "z + (1 | session)", priors=make())


def test_priors_of_several_kinds_give_the_right_density_and_draws(tmp_path):
    model = Measured(measurements(), "z", priors=MIXED)
    posterior, values = Posterior(model), {"beta": np.array([0.7, -0.2]), "beta_1_sigma": np.array(0.4)}
    prior = (
        stats.gamma(3, scale=0.5).logpdf(0.7) + stats.norm(1, 0.4).logpdf(-0.2) + stats.halfnorm(scale=0.5).logpdf(0.4)
    )
    expected = prior + model.pointwise(model.arguments_at(values)).sum()
    assert posterior.density(jacobian=False)(posterior.unconstrain(values))[0] == pytest.approx(expected)
    draws = np.array([each["beta"] for each in model.draw_parameters(2000, None, np.random.default_rng(0))])
    assert stats.kstest(draws[:, 0], stats.gamma(3, scale=0.5).cdf).pvalue > 0.01
    assert draws[:, 1].std() == pytest.approx(0.5, rel=0.1)
    fit = model.fit("laplace", random_seed=1)
    assert {rv.name for rv in model.build().free_RVs} <= set(fit.idata["posterior"].data_vars)
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").model.options["priors"] == MIXED
    np.testing.assert_allclose(*(each.fit("mle").summary()["estimate"] for each in (model, Measured(model.data, "z"))))


def test_correlations_are_drawn_from_the_lkj_prior():
    frame = measurements().to_frame().assign(w=lambda f: f["z"] ** 2)
    model = Measured(bs.Turns(frame), "(z + w | session)", pooling="correlated")
    draws = np.array(
        [model.derived[0].compute(each) for each in model.draw_parameters(1000, None, np.random.default_rng(0))]
    )
    assert min(stats.kstest(column, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue for column in draws.T) > 0.005


def test_student_t_pooling_learns_heavy_tails_and_shrinks_outliers_less():
    frame = measurements(40, 40, sd=0.6).to_frame()
    frame["x"] += 12 * frame["session"].isin([3, 17])
    normal, heavy = (
        Measured(bs.Turns(frame), "z + (1 | session)", pooling=p).fit(random_seed=1) for p in ("normal", "student_t")
    )
    assert heavy.summary().loc["nu_session", "mean"] < 4
    assert (
        heavy.summary().loc["sd_session[Intercept]", "mean"] < normal.summary().loc["sd_session[Intercept]", "mean"] / 3
    )


def test_one_spelling_reaches_a_parameter():
    model = Measured(measurements(), "z + (1 | session)")
    by_label = model.at({"Intercept": 1, "z": 2, "beta_session[3, Intercept]": 0.5})
    effects = np.where(np.arange(10) == 3, 0.5, 0)[:, None]
    for params in ({"beta": [1, 2]}, {"beta": {"Intercept": 1, "z": 2}}, {"beta": 2, "Intercept": 1}):
        assert model.at(params | {"beta_session": effects}).criteria().equals(by_label.criteria())
    for params, message in (
        ({"z": 1}, "no value for Intercept"),
        ({"beta": [1, 2, 3]}, r"shape \(2,\)"),
        ({"beta": 1, "sd_session": -1}, "negative"),
    ):
        with pytest.raises(bs.ModelError, match=message):
            model.at(params)
