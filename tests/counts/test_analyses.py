"""Predictions, forecasts, levels and effects, against what can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesseq as bs
from bayesseq.counts import predictive, smoothing
from tests.counts import oracle
from tests.counts.cases import panel, reference_counts
from tests.counts.test_defaults import KINDS, QUIET

FRAME = panel(1, 40, missing=[7])


def fit_of(name, frame=FRAME, formula="x", **more):
    kind, options, params = KINDS[name]
    return kind(bs.Counts(frame), formula, **options).at(params | ({"x": 0.3} if "x" in formula else {}) | more)


def test_predictions_of_an_autoregression_are_poisson():
    frame = FRAME.fillna(20)
    table, y = fit_of("PAR", frame).predict(), frame["count"]
    mean = (0.3 * y.shift(1) + 0.2 * y.shift(2) + 0.5 * np.exp(2.5 + 0.3 * frame["x"]))[2:].to_numpy()
    np.testing.assert_allclose(table["mean"], mean)
    np.testing.assert_array_equal(table[["lower", "upper"]].T, stats.poisson.interval(0.89, mean))


@pytest.mark.parametrize("size", [0.02, 3.0, 1e4, np.inf])
def test_intervals_and_the_pit_hold_for_counts_of_any_size(size):
    means = np.array([1e-3, 0.7, 30, 470, 520, 900, 1e5, 1e9])
    exact = stats.poisson(means) if size == np.inf else stats.nbinom(size, size / (size + means))
    ahead = predictive.Predictive(np.log(means), np.full(8, size))
    table = predictive.describe([([], np.ones(8))], lambda _: ahead, 8)
    np.testing.assert_allclose(table[["lower", "upper"]].T, exact.interval(0.89), rtol=1e-4)
    counts, rng = np.round(means), np.random.default_rng(0)
    expected = exact.cdf(counts - 1) + rng.random((2, 8))[1] * exact.pmf(counts)
    np.testing.assert_allclose(ahead.pit(counts, np.random.default_rng(0)), expected, atol=1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_a_forecast_of_one_period_is_the_prediction_of_it(name):
    earlier, later = bs.Counts(FRAME).split(after=39)
    fit = fit_of(name, earlier.to_frame())
    (_, ahead), (_, predicted) = (
        next(each.iterrows()) for each in (bs.counts.forecast(fit, 1, data=later, random_seed=1), fit.predict(later))
    )
    assert ahead["time"] == predicted["time"] == 2029
    assert ahead["mean"] == pytest.approx(predicted["mean"], abs=4 * ahead["sd"] / 4000**0.5)
    assert abs(ahead[["lower", "upper"]] - predicted[["lower", "upper"]]).max() <= 1


def test_forecasts_follow_the_dynamics():
    future = pd.DataFrame({"x": np.ones(30)})
    par = bs.counts.forecast(fit_of("PAR"), 30, data=future, random_seed=1)
    assert par["mean"].iloc[-1] == pytest.approx(np.exp(2.8), rel=0.02)
    walk = bs.counts.forecast(fit_of("log walk"), 30, data=future, random_seed=1)
    assert walk["mean"].iloc[-1] / walk["mean"].iloc[0] == pytest.approx(np.exp(29 * 0.1**2 / 2), rel=0.06)
    assert walk["sd"].iloc[-1] > 1.5 * walk["sd"].iloc[0]
    assert walk["time"].tolist() == list(range(2030, 2060))


def test_a_panel_s_future_is_matched_by_series_and_time():
    frame = panel(2, 20, missing=[]).assign(size=lambda frame: np.where(frame["session"] == "s0", 1, 100))
    fit = fit_of("PAR", frame, "x + offset(log(size))", rho=[0, 0], x=1)
    future = pd.DataFrame({"session": ["s1", "s0", "s0", "s1"], "time": [2011, 2011, 2010, 2010], "x": [0, 1, 2, -1]})
    table = bs.counts.forecast(fit, 2, data=future, random_seed=1)
    np.testing.assert_allclose(table["mean"], np.exp(2.5 + np.array([2, 1, -1, 0])) * [1, 1, 100, 100], rtol=0.02)
    fit.plot(horizon=2, data=future).canvas.draw()
    for bad, message in (
        (None, r"future values of x\. Pass data="),
        (future.drop(columns="x"), "lacks future values of x"),
        (future.drop(columns="session"), "no column 'session'"),
        (future.iloc[1:], "1 rows for series 's1'"),
        (future.replace("s1", "s9"), "no series 's9'"),
        (future.assign(time=future["time"] + 3), "gap in time"),
        (future.assign(x=[0, np.nan, 0, 0]), "future table, row 1, column 'x'"),
    ):
        with pytest.raises(bs.DataError, match=message):
            bs.counts.forecast(fit, 2, data=bad)


def test_a_trend_in_time_needs_no_future_table():
    fit = fit_of("PAR", formula="time", rho=[0, 0], Intercept=-17, time=0.01)
    assert bs.counts.forecast(fit, 50, random_seed=1)["mean"].iloc[-1] == pytest.approx(np.exp(3.79), rel=0.02)


@pytest.mark.parametrize("name", ["log walk", "gamma walk"])
def test_a_walk_s_filtered_level_matches_a_fine_grid(name):
    frame = fit_of(name).simulate(random_seed=1).to_frame()
    table, grid = bs.counts.levels(fit_of(name, frame)), np.linspace(-4, 5, 900)
    means = oracle.grid_filter(frame["count"].to_numpy(), 0.3 * frame["x"].to_numpy(), grid, **KINDS[name][2])[1]
    np.testing.assert_allclose(table["filtered"], means, rtol=0.04)
    assert table["smoothed"].iloc[-1] == pytest.approx(table["filtered"].iloc[-1], rel=0.02)
    np.testing.assert_allclose(table["expected"], table["smoothed"] * np.exp(0.3 * frame["x"]))


def test_the_smoother_of_point_fits_agrees_with_the_sampled_path():
    model, rng = bs.IntegratedCounts(bs.Counts(panel(1, 150, missing=[7])), "x", walk="log"), np.random.default_rng(0)
    point, fit = model.fit("mle"), model.fit(**QUIET)
    draws = (model.arguments_at(each) for each in fit.draws(fit.spaced(500)))
    smoothed = np.concatenate([model.smoothed_levels(each, rng, 8, drawn=False) for each in draws])
    sampled = bs.counts.levels(fit)[["smoothed_lower", "smoothed_upper"]]
    np.testing.assert_allclose(np.quantile(smoothed, [0.055, 0.945], axis=0).T, sampled, rtol=0.05)
    errors = point.summary(all=True)["se"].filter(like="log_level")
    np.testing.assert_allclose(errors, fit.values["log_level"].std(axis=(0, 1)), rtol=0.25)


def test_a_sampled_path_s_history_is_smoothed_as_in_the_whole_series():
    model = bs.IntegratedCounts(bs.Counts(panel(3, 20, missing=[0, 21])), "x + (x | session)", condition_on=4)
    arguments = [np.array([[0.1], [0.3], [0.5]]), np.array([5.0]), np.array([9.0]), np.linspace(2, 3, 48)]
    known = np.full(60, np.nan)
    known[model.past_history] = arguments[3]
    whole = smoothing.draws(arguments, model.series, known, np.random.default_rng(0), 4000)
    short = np.log(model.smoothed_levels(arguments, np.random.default_rng(1), 4000, drawn=True))
    np.testing.assert_allclose([short.mean(0), short.std(0)], [whole.mean(0), whole.std(0)], atol=0.02)


def test_the_gamma_level_is_a_discounted_mean():
    y = FRAME["count"].fillna(20)
    table = bs.counts.levels(fit_of("PoissonGamma", FRAME.assign(count=y), "1"))
    filtered = y.ewm(alpha=0.3).mean()
    np.testing.assert_allclose(table["filtered"], filtered, rtol=0.02)
    np.testing.assert_allclose(table["smoothed"], filtered[::-1].ewm(alpha=0.3, adjust=False).mean()[::-1], rtol=0.02)
    with pytest.raises(bs.ModelError, match="no latent level"):
        bs.counts.levels(fit_of("PAR"))


def test_effects():
    long_run = 0.3 * np.exp(2.5 + 0.3 * FRAME["x"].mean())
    row = bs.counts.effects(fit_of("PAR")).loc["x"]
    assert (row["immediate"], row["long_run"]) == pytest.approx((0.5 * long_run, long_run))
    assert bs.counts.effects(fit_of("PEWMA")).loc["x", "rate_ratio"] == pytest.approx(np.exp(0.3))
    model = bs.PAR(reference_counts("parp.csv"), "x1", order=2)
    point, drawn = bs.counts.effects(model.fit("mle")), bs.counts.effects(model.fit(**QUIET))
    np.testing.assert_allclose(point, drawn, rtol=0.1)


def test_a_forecast_uses_future_values_of_a_column_of_sessions():
    frame = pd.DataFrame({"session": np.repeat(["a", "b"], 10), "count": np.repeat([27, 6], 10)})
    sizes, future = pd.DataFrame({"session": ["a", "b"], "size": [9, 2]}), pd.DataFrame({"session": ["a", "b"]})
    fit = bs.PoissonGamma(bs.Counts(frame, sessions=sizes), "offset(log(size))").at({"omega": 0.9})
    for table, expected in ((future, [27, 6]), (future.assign(size=100), [300, 300])):
        np.testing.assert_allclose(bs.counts.forecast(fit, 1, data=table, random_seed=1)["mean"], expected, rtol=0.03)
