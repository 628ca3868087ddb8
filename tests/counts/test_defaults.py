"""Ways to be wrong without an error: each is measured on a stand-in, and on the real series where they are at hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesseq as bs
from bayesseq.errors import muted
from tests.counts import oracle
from tests.counts.cases import panel, reference_counts
from tests.support import real

QUIET = {"progressbar": False, "random_seed": 1}
KINDS = {
    "PEWMA": (bs.PEWMA, {}, {"omega": 0.7}),
    "PoissonGamma": (bs.PoissonGamma, {}, {"omega": 0.7}),
    "PAR": (bs.PAR, {"order": 2}, {"rho": [0.3, 0.2], "Intercept": 2.5}),
    "pests": (bs.PAR, {"order": 2, "variance": "pests"}, {"rho": [0.3, 0.2], "Intercept": 2.5}),
    "log walk": (bs.IntegratedCounts, {"walk": "log"}, {"sd_walk": 0.1, "phi": 10}),
    "gamma walk": (bs.IntegratedCounts, {}, {"kappa": 10, "phi": 10}),
}
COMPILED = ["PoissonGamma", "PAR", "log walk"]  # their structures are those of the contract test


def series(name):
    return bs.Counts(real(f"{name}/series.csv"), time="t")


def slow_walk(n_series, length, sd_walk, seed=0):
    rng, n = np.random.default_rng(seed), n_series * length
    x, level = rng.standard_normal(n), rng.normal(0, sd_walk, (n_series, length)).cumsum(axis=1).ravel()
    counts = rng.poisson(9 * np.exp(level + 0.2 * x))
    return bs.Counts(pd.DataFrame({"session": np.repeat(range(n_series), length), "x": x, "count": counts}))


@pytest.mark.parametrize("shape", [(1, 192), (30, 10)], ids=["one series", "many short ones"])
def test_the_scale_of_a_slow_walk_mixes(shape):
    fit = bs.IntegratedCounts(slow_walk(*shape, 0.034), "x", walk="log").fit(**QUIET)
    assert fit.summary().loc["sd_walk", "ess_bulk"] > 1000
    assert np.quantile(fit.values["sd_walk"], 0.005) < 0.034 < np.quantile(fit.values["sd_walk"], 0.995)


def test_a_gamma_walk_that_dies_is_sampled_cleanly_and_exactly():
    y, prior = np.array([7, 9, 5, 6, 2, 3, 0, 1, 0, 0, 0, 0, 2, 1, *[0] * 25]), bs.Prior("LogNormal", mu=0, sigma=1)
    priors = {"kappa": prior, "phi": bs.Prior("LogNormal", mu=np.log(4), sigma=0.001)}
    counts = bs.Counts(pd.DataFrame({"count": y, "x": np.cos(np.arange(len(y)))}))
    fit = bs.IntegratedCounts(counts, "x", level_0=8, priors=priors, ridge=1e6).fit(**QUIET)
    assert not fit.record["retried"]
    assert (fit.values["log_level"][..., -1] < -1e3).mean() > 0.9
    grid = np.linspace(-3, 3.5, 14)
    weights = softmax([oracle.dying_filter(y, np.exp(each), 8, 4).sum() - each**2 / 2 for each in grid])
    drawn, mean = np.log(fit.values["kappa"]), weights @ grid
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, np.sqrt(weights @ (grid - mean) ** 2)), abs=0.035)


def test_the_scale_of_the_walk_mixes_on_van_killed():
    fit = bs.IntegratedCounts(series("van_killed"), "law", walk="log").fit(**QUIET)
    assert fit.summary().loc["sd_walk", "ess_bulk"] > 1000
    assert np.median(fit.values["sd_walk"]) == pytest.approx(0.034, abs=0.006)


@pytest.mark.parametrize("source", ["stand-in", "earthquakes"])
def test_a_walk_wins_nothing_by_having_seen_the_count(source):
    stand_in = source == "stand-in"
    counts, formula = (slow_walk(1, 107, 0.14), "x") if stand_in else (series(source), "1")
    walk = bs.IntegratedCounts(counts, formula, walk="log", family="negative_binomial" if stand_in else "poisson")
    fits = {"walk": walk.fit(**QUIET), "filter": bs.PoissonGamma(counts, formula).fit(**QUIET)}
    with muted():
        assert abs(bs.compare(fits)["difference"]).max() < 3
    seen = [walk.score.forward(*walk.arguments_at(each), walk.series)[0] for each in fits["walk"].draws(range(500))]
    assert (logsumexp(seen, axis=0) - np.log(500)).sum() > fits["walk"].scores.table["elpd_loo"] + 5


@pytest.mark.parametrize("name", KINDS)
def test_later_counts_leave_a_term_as_it_was(name):
    (kind, options, params), frame = KINDS[name], panel(1, 60, missing=[7])
    changed = frame.assign(count=np.where(frame.index >= 30, 3 * frame["count"] + 1, frame["count"]))
    models = [kind(bs.Counts(each), "x", **options) for each in (frame, changed)]
    first, second = (model.at(params | {"x": 0.2}).pointwise()[0, 0] for model in models)
    earlier = models[0].units.row < 30
    np.testing.assert_array_equal(first[earlier], second[earlier])
    assert (first != second)[~earlier].all()


@pytest.mark.parametrize("source", ["stand-in", "mid_onsets", "polio"])
def test_checks_draw_one_step_ahead_and_free_runs_report_their_deaths(source):
    counts = reference_counts("pewma_low.csv") if source == "stand-in" else series(source)
    fit = bs.PoissonGamma(counts, "1").fit(**QUIET)
    check, free = fit.check(n=60, random_seed=1), fit.check(n=60, free=True, random_seed=1)
    assert {"pit[0.1]", "pit[1.0]", "dispersion", "zeros", "autocorrelation[1]"} <= set(check.table.index)
    assert not check.flagged
    assert check.table.loc["zeros", "mean"] < 0.5 < free.table.loc["zeros", "mean"]
    assert free.flagged["died (stuck at zero)"] > 0.7
    assert "died" in repr(free)


@pytest.mark.parametrize("name", KINDS)
def test_the_pit_of_a_model_s_own_counts_is_uniform(name):
    """So each simulator draws from the likelihood that is scored."""
    (kind, options, params), rng = KINDS[name], np.random.default_rng(0)
    model = kind(bs.Counts(panel(150, 25)), "x + offset(log(exposure))", **options)
    with muted():
        own = model.with_data(model.simulate(params=params | {"x": 0.2}, random_seed=1))

    def p_value(given):
        arguments = own.arguments_at(next(own.at(given).draws()))
        pit = own.one_step(arguments, own.series).pit(own.likelihood.value, rng)
        return stats.kstest(pit, "uniform").pvalue

    assert p_value(params | {"x": 0.2}) > 0.01
    assert p_value(params | {"x": -0.3}) < 1e-4


def test_checks_find_overdispersion_and_autocorrelation():
    table = (
        bs.PAR(bs.Counts(panel(1, 300, missing=[])), "x").at({"rho": 0.05, "Intercept": 3, "x": 0}).check(n=60).table
    )
    assert table.loc[["dispersion", "autocorrelation[2]", "pit[0.1]"], "extreme"].all()


@pytest.mark.parametrize("name", COMPILED)
def test_the_units_and_origin_of_a_covariate_change_nothing(name):
    (kind, options, _), frame = KINDS[name], panel(1, 100, missing=[])
    plain, other = (
        kind(bs.Counts(frame.assign(x=x)), "x", **options).fit("map").summary().loc["x", ["estimate", "se"]]
        for x in (frame["x"], 1000 * frame["x"] + 2e5)
    )
    np.testing.assert_allclose(1000 * other.astype(float), plain.astype(float), atol=0.02 * plain["se"])


def test_ridge_is_a_penalty_on_the_coefficients_alone():
    counts, flat = reference_counts("pewma_low.csv"), {"omega": bs.Prior("Beta", alpha=1, beta=1)}
    model = bs.PoissonGamma(counts, "x1", ridge=100, priors=flat)
    best = model.fit("map").summary()["estimate"]

    def penalised(x1):
        return model.at({"omega": best["omega"], "x1": x1}).criteria()["log_likelihood"] - 100 * x1**2

    assert penalised(best["x1"] + 1e-4) - penalised(best["x1"] - 1e-4) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("name", COMPILED)
def test_separation_is_found(name):
    (kind, options, _), frame = KINDS[name], panel(1, 100, missing=[])
    frame = frame.assign(closed=(frame.index % 10 == 5) * 1)
    counts = bs.Counts(frame.assign(count=frame["count"] * (1 - frame["closed"])))
    with pytest.warns(bs.SamplingWarning, match="Separation in closed"):
        table = kind(counts, "x + closed", **options).fit("mle").summary()
    assert np.isnan(table.loc["closed", "estimate"])
    assert table.loc["x", "se"] > 0


def test_estimates_on_a_boundary_are_marked_and_the_rest_keep_their_errors():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.standard_normal(200), "count": np.tile([12, 12, 8, 8, 12, 8, 8, 12], 25)})
    for name, rows in (("PoissonGamma", ["omega"]), ("PAR", ["rho[2]"]), ("log walk", ["phi", "sd_walk"])):
        table = KINDS[name][0](bs.Counts(frame), "x", **KINDS[name][1]).fit("mle").summary()
        assert (table.loc[rows, "note"] == "on the boundary").all()
        assert table.loc["x", "se"] == pytest.approx(2000**-0.5, rel=0.15)


def test_standard_errors_hold_for_counts_of_any_size():
    """With counts this large only phi adds noise, so multiplying them all should change nothing."""
    frame, rng = panel(1, 100, missing=[]), np.random.default_rng(0)
    mean = np.exp(0.3 * frame["x"] + rng.normal(0, 0.05, 100).cumsum()) * rng.gamma(200, 1 / 200, 100)
    models = (
        bs.IntegratedCounts(bs.Counts(frame.assign(count=(n * mean).round())), "x", walk="log") for n in (1e6, 1e10)
    )
    first, second = (model.fit("mle").summary()[["estimate", "se"]].to_numpy() for model in models)
    np.testing.assert_allclose(second, first, rtol=0.01, equal_nan=False)


def test_comparison_names_the_history_that_aligns_the_models():
    counts = bs.Counts(panel(1, 50, missing=[]))

    def fits(**history):
        chosen = {name: KINDS[name] for name in ("PEWMA", "PoissonGamma", "PAR", "gamma walk")}
        return {n: kind(counts, "1", **options, **history).at(params) for n, (kind, options, params) in chosen.items()}

    with pytest.raises(bs.ModelError, match="condition_on=2"):
        bs.compare(fits())
    assert len(bs.compare(fits(condition_on=2))) == 4


def test_marginal_likelihoods_agree_with_quadrature_over_the_one_step_densities():
    """Bridge sampling integrates over the sampled path, so this also holds the filter against the sampler."""
    counts, wide = slow_walk(1, 60, 0.15), {"x": bs.Prior("Normal", mu=0, sigma=1)}
    own = {"sd_walk": bs.Prior("HalfNormal", sigma=0.3), "phi": bs.Prior("LogNormal", mu=4, sigma=0.01)}
    walk = bs.IntegratedCounts(counts, "x", walk="log", priors=wide | own, condition_on=3)
    gamma = bs.PoissonGamma(counts, "x", priors=wide | {"omega": bs.Prior("Beta", alpha=1, beta=1)}, condition_on=3)
    table = bs.compare({"walk": walk.fit(**QUIET), "gamma": gamma.fit(**QUIET)}, "marginal_likelihood", random_seed=1)
    slopes, shares = np.linspace(-0.1, 0.5, 41), (np.arange(60) + 0.5) / 60
    scales = {"walk": (walk, stats.halfnorm.ppf(shares, scale=0.3), [np.exp([4.0])]), "gamma": (gamma, shares, [])}
    for name, (model, values, rest) in scales.items():
        terms = [
            model.pointwise([np.array([[slope]]), np.array([value]), *rest]).sum() + stats.norm.logpdf(slope)
            for slope in slopes
            for value in values
        ]
        assert table.loc[name].iloc[0] == pytest.approx(logsumexp(terms) + np.log(0.015 / 60), abs=0.05)
