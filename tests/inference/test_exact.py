"""In a linear Gaussian model every integral is known, so each method can be held against the exact answer."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp

import bayesseq as bs
from bayesseq.inference.conditional import ConditionalTransport, sharpened
from bayesseq.inference.curvature import Layout, curvature
from bayesseq.inference.marginal import Marginal
from bayesseq.inference.posterior import Posterior
from bayesseq.workflow import held_out
from tests.example.cases import measurements
from tests.example.model import Measured
from tests.recurrence.samples import as_turns, random_meetings
from tests.support import numerical_gradient

STATED = {"beta": bs.Prior("Normal", mu=0, sigma=2), "sd_session": bs.Prior("HalfNormal", sigma=1)}


def marginal(frame, beta, sd, correlation=0.0, beta_sd=0.0, school_sd=0.0):
    """The log density of x, with the session effects (and with `beta_sd`, the population's) integrated out."""
    design = np.column_stack([np.ones(len(frame)), frame["z"]])
    between = np.outer(sd, sd) * [[1, correlation], [correlation, 1]]
    same_session, same_school = (np.equal.outer(*[frame[name].to_numpy()] * 2) for name in ("session", "school"))
    covariance = np.eye(len(frame)) + same_session * (design @ between @ design.T) + beta_sd**2 * design @ design.T
    return stats.multivariate_normal(design @ beta, covariance + same_school * school_sd**2).logpdf(frame["x"])


def grid_posterior(frame):
    """Under `STATED` and `z + (1 | session)`: a grid of sds, and the log joint density of each cell."""
    grid = (np.arange(150) + 0.5) * 0.03
    return grid, np.array(
        [marginal(frame, [0, 0], [s, 0], beta_sd=2) + stats.halfnorm.logpdf(s) + np.log(0.03) for s in grid]
    )


def held_out_score(fit, data):
    return held_out.log_marginal(held_out.Carried(fit, fit.model.with_data(data)), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("formula", "pooling", "exact"),
    [
        ("z + (1 | session)", "normal", lambda f, x: marginal(f, x[:2], [x[2], 0])),
        ("(z | session)", "normal", lambda f, x: marginal(f, x[:2], x[2:4])),
        ("(z | session)", "correlated", lambda f, x: marginal(f, x[:2], x[2:4], x[4])),
        ("z + (1 | school / session)", "normal", lambda f, x: marginal(f, x[:2], [x[3], 0], school_sd=x[2])),
    ],
)
def test_pooled_maximum_likelihood(formula, pooling, exact):
    frame = measurements(18, 6, seed=3).to_frame()
    frame["x"] += 2 * np.random.default_rng(1).normal(size=6)[frame["school"]] * ("school" in formula)
    fit = Measured(bs.Turns(frame), formula, pooling=pooling).fit("mle")
    table = fit.summary()
    best = minimize(
        lambda x: -exact(frame, x),
        table["estimate"] + 0.03,
        method="L-BFGS-B",
        jac="3-point",
        bounds=[(x - 0.1, x + 0.1) for x in table["estimate"]],
        tol=1e-13,
    ).x
    hessian = numerical_gradient(lambda x: numerical_gradient(lambda y: -exact(frame, y), x, 1e-3), best, 1e-3)
    np.testing.assert_allclose(table["estimate"], best, atol=2e-4)
    np.testing.assert_allclose(table["se"], np.sqrt(np.diag(np.linalg.inv(hessian))), rtol=0.02)
    assert fit.criteria()["log_likelihood"] == pytest.approx(exact(frame, best), abs=1e-6)
    assert fit.criteria()["n_parameters"] == len(best)


def test_map_has_the_priors_and_no_jacobian():
    frame = measurements().to_frame()
    fit = Measured(bs.Turns(frame), "z + (1 | session)", priors=STATED).fit("map")
    best = minimize(
        lambda x: x[:2] @ x[:2] / 8 + x[2] ** 2 / 2 - marginal(frame, x[:2], [x[2], 0]), [0, 0, 1], jac="3-point"
    ).x
    np.testing.assert_allclose(fit.summary()["estimate"], best, atol=2e-4)
    assert fit.criteria()["log_likelihood"] == pytest.approx(marginal(frame, best[:2], [best[2], 0]), abs=1e-4)


@pytest.mark.parametrize(("turns", "sd"), [(2, 0.1), (40, 0.05), (40, 1.0)])
def test_nuts_and_bridge_sampling_whether_the_data_are_weak_or_strong(turns, sd):
    data = measurements(8, turns, sd=sd)
    fit = Measured(data, "z + (1 | session)", priors=STATED).fit(random_seed=1)
    grid, joint = grid_posterior(data.to_frame())
    row = fit.summary().loc["sd_session[Intercept]"]
    assert row["mean"] == pytest.approx(np.exp(joint - logsumexp(joint)) @ grid, abs=4 * row["mcse_mean"])
    assert row["ess_bulk"] > 1000
    evidence = bs.compare({"only": fit}, "marginal_likelihood", random_seed=1).loc["only"]
    assert evidence["log_marginal_likelihood"] == pytest.approx(logsumexp(joint), abs=0.05)
    assert 0 < evidence["error"] < 0.05


def test_marginal_likelihoods_of_a_conjugate_case_and_their_warning():
    data = measurements(1, 30)
    fits = {
        sd: Measured(data, "z", priors={"beta": bs.Prior("Normal", mu=0, sigma=sd)}).fit(random_seed=1)
        for sd in (1, 20)
    }
    table = bs.compare(fits, "marginal_likelihood", random_seed=1)
    exact = pd.Series({sd: marginal(data.to_frame(), [0, 0], [0, 0], beta_sd=sd) for sd in fits})
    np.testing.assert_allclose(table["log_marginal_likelihood"], exact[table.index], atol=0.05)
    assert table.loc[20, "bayes_factor"] == pytest.approx(np.exp(exact[20] - exact[1]), rel=0.07)
    with pytest.warns(bs.ModelWarning, match="these are defaults: Intercept, z"):
        bs.compare({"a": Measured(data, "z").fit(random_seed=1)}, "marginal_likelihood")


@pytest.mark.parametrize("pooling", ["normal", "correlated"])
def test_held_out_effects_are_integrated_out(pooling):
    train, test = measurements(6, 25).split(test=1)
    values = {"beta": [1, 0.5], "sd_session": [0.8, 0.5]} | (
        {"corr_session[Intercept, z]": 0.6} if pooling == "correlated" else {}
    )
    fit, frame = Measured(train, "(z | session)", pooling=pooling).at(values), test.to_frame()
    exact = [marginal(frame[:n], [1, 0.5], [0.8, 0.5], 0.6 * (pooling == "correlated")) for n in range(1, 26)]
    estimate, error = held_out_score(fit, test)
    assert estimate == pytest.approx(exact[-1], abs=4 * error)
    np.testing.assert_allclose(fit.predict(test)["surprise"], -np.diff(exact, prepend=0), atol=0.15)


def test_a_held_out_session_averages_over_the_posterior_too():
    data = measurements(6, 10)
    train, test = data.split(test=1)
    fit = Measured(train, "z + (1 | session)", priors=STATED).fit(random_seed=1)
    exact = logsumexp(grid_posterior(data.to_frame())[1]) - logsumexp(grid_posterior(train.to_frame())[1])
    assert held_out_score(fit, test)[0] == pytest.approx(exact, abs=0.15)
    assert -fit.predict(test)["surprise"].sum() == pytest.approx(exact, abs=0.3)


def test_tempering_recovers_the_weights_of_two_modes_where_nuts_fails():
    """The mean's square is 25, so it is 5 or -5. The prior's centre gives those the odds 7 to 3."""
    data = bs.Turns(pd.DataFrame({"speaker": "A", "x": np.full(20, 25.0)}))
    prior = bs.Prior("Normal", mu=np.log(7 / 3) * 16 / 10, sigma=4)

    class FromOneSide(Measured):
        def starts(self, rng, warm):
            return [{"beta": np.array([-4.0])}]

        def identify(self):
            return []

    model = FromOneSide(data, "1", power=2, priors={"beta": prior})
    assert (model.fit(random_seed=1).values["beta"] > 0).mean() in (0, 1)
    fit = model.fit("tempering", draws=10_000, random_seed=1)  # the share then has an error of about 0.01
    assert (fit.values["beta"] > 0).mean() == pytest.approx(0.7, abs=0.04)
    assert np.abs(fit.values["beta"]).std() == pytest.approx(1 / np.sqrt(20 * 100), rel=0.08)
    ladder = fit.record["ladder"]
    assert np.ptp(ladder["swap_rates"]) < 0.3
    assert f"{sum(ladder['round_trips'])} round trips" in repr(fit)
    short = {"draws": 30, "tune": 30, "random_seed": 2}
    with pytest.warns(bs.SamplingWarning):
        np.testing.assert_array_equal(
            *(model.fit("tempering", cores=cores, **short).values["beta"] for cores in (1, 2))
        )


@pytest.fixture(scope="module")
def posterior():
    return Posterior(bs.RecurrentMultinomial(as_turns(*random_meetings(sessions=6)), "lag(1:2) + (lag(2) | session)"))


def test_the_arrow_is_the_dense_hessian(posterior):
    position, layout = (
        np.random.default_rng(0).normal(0, 0.3, posterior.size),
        Layout(posterior.blocks, ~posterior.having("scale")),
    )
    assert layout.n_directions < posterior.size / 2
    active = np.flatnonzero(~posterior.having("scale"))
    dense = -numerical_gradient(lambda x: posterior.full(x)[1], position)[np.ix_(active, active)]
    root = curvature(posterior.full, position, layout, posterior.unit).root()
    covariance = np.array([root.solve(row) for row in np.eye(posterior.size)])[np.ix_(active, active)]
    np.testing.assert_allclose(covariance, np.linalg.inv(dense), atol=1e-7)
    np.testing.assert_allclose(root.variances[active], np.diag(covariance), atol=1e-10)
    assert root.log_det == pytest.approx(-np.linalg.slogdet(dense)[1] / 2)


def test_the_laplace_marginals_gradient(posterior):
    inner = posterior.having("group")
    laplace, position = Marginal(posterior.full, inner, posterior.blocks, posterior.unit), posterior.start()
    differences = numerical_gradient(lambda x: laplace.integral(x).value, position, 1e-3)
    np.testing.assert_allclose(laplace(position)[1][~inner], differences[~inner], atol=1e-4)


@pytest.mark.parametrize("conditional", [False, True])
def test_the_transport_is_an_exact_change_of_variables(posterior, conditional):
    transport = posterior.model.find_transport(posterior, posterior.start())
    assert transport.bending.skew.max() > 0.3
    if conditional:
        transport = sharpened(posterior, transport)
        assert isinstance(transport, ConditionalTransport)
    white, density = np.random.default_rng(0).normal(size=posterior.size), transport.density(posterior.full)
    position = transport.positions(white)
    np.testing.assert_allclose(transport.whiten(position[None])[0], white, atol=1e-8)
    jacobian = np.linalg.slogdet(numerical_gradient(transport.positions, white))[1]
    assert density(white)[0] + transport.log_det == pytest.approx(posterior.full(position)[0] + jacobian, abs=1e-5)
    np.testing.assert_allclose(density(white)[1], numerical_gradient(lambda x: density(x)[0], white), atol=1e-6)


def test_a_spread_of_zero_mixes_as_well_as_a_coefficient():
    """Its log has a long left tail. Unbent, that leaves it under 2,500 effective draws."""
    template = bs.RecurrentMultinomial(as_turns(*random_meetings(sessions=20)), "lag(1:2) + (lag(2) | session)")
    truth = {"lag(1)": -1, "lag(2)": 1, "sd_session": 0, "sd_baseline": 0, "sd_baseline_session": 0}
    fit = template.refitted_to(template.simulate(params=truth, random_seed=1)).fit(random_seed=1, progressbar=False)
    assert fit.summary()["ess_bulk"].min() > 3000
