"""Formulas, options, refusals, recovery, and the likelihoods in a user's own PyMC model."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest

import bayesseq as bs
from models.overdispersed_counts import PestsSimulator
from tests.counts import oracle
from tests.counts.cases import CASES, panel, reference_counts
from tests.counts.test_defaults import KINDS, QUIET

IN_PYTHON = pytensor.compile.Mode("py", "fast_compile")
FRAME = panel(2, 30, missing=[7]).assign(region=lambda frame: frame["session"], twice=lambda frame: 2 * frame["x"])


@pytest.mark.parametrize(
    ("kind", "formula", "options", "message"),
    [
        (bs.PEWMA, "x + region", {}, r"region\[s1\]: not identified.*level absorbs"),
        (bs.IntegratedCounts, "x + (1 | session)", {}, "own level already"),
        (bs.PoissonGamma, "x + twice", {}, "x, twice: not identified"),
        (bs.PAR, "x + twice", {}, "collinear"),
        (bs.PoissonGamma, "log1p(count)", {}, "cannot predict itself"),
        (bs.PAR, "lasting(z)", {}, "IntegratedCounts"),
        (bs.PAR, "lag(1)", {}, "not a term of count models"),
        (bs.PAR, "offset(time)", {}, r"offset\(log\(time\)\)"),
        (bs.PAR, "x", {"order": 3, "condition_on": 2}, "Use 3 or more"),
        (bs.PAR, "x", {"order": 0}, "order=0"),
        (bs.PAR, "x", {"order": 30}, "No count is left"),
        (bs.PAR, "x", {"priors": {"rho[1]": bs.Prior("Beta", alpha=1, beta=1)}}, "share one prior"),
        (bs.PEWMA, "x", {"priors": {"omega": bs.Prior("Normal")}}, "range"),
        (bs.IntegratedCounts, "x", {"level_0": 0}, "level_0=0"),
        (bs.IntegratedCounts, "x", {"level_0": bs.Prior("Normal")}, "LogNormal"),
        (bs.IntegratedCounts, "x", {"walk": "normal"}, "walk='normal'"),
        (bs.IntegratedCounts, "x", {"priors": {"log_level": bs.Prior("Normal")}}, "follows from the model"),
    ],
)
def test_refusals(kind, formula, options, message):
    with pytest.raises(bs.ModelError, match=message):
        kind(bs.Counts(FRAME), formula, **options)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("PAR", {"rho": [0.6, 0.5]}, "sum to less than 1"),
        ("PAR", {"rho": [-0.1, 0.5]}, "between 0 and 1"),
        ("PEWMA", {"omega": 1.2}, "between 0 and 1"),
        ("PEWMA", {"omega": 0}, "above zero"),
        ("gamma walk", {"phi": 0}, "above zero"),
    ],
)
def test_values_out_of_range_are_refused(name, change, message):
    kind, options, params = KINDS[name]
    with pytest.raises(bs.ModelError, match=message):
        kind(bs.Counts(FRAME), "1", **options).at(params | change)


def test_a_step_and_a_lasting_pulse_are_collinear_and_an_implied_constant_is_left_out():
    counts = bs.Counts(FRAME.assign(step=FRAME["time"] >= 2000, pulse=FRAME["time"] == 2000))
    with pytest.raises(bs.ModelError, match=r"step, lasting\(pulse\): not identified"):
        bs.IntegratedCounts(counts, "step + lasting(pulse)")
    assert "left out" in repr(bs.PoissonGamma(counts, "x * region"))


def test_doubtful_series_are_pointed_to_a_better_model():
    with pytest.warns(bs.ModelWarning, match=r"run of \d+ zeros.*bs.PoissonGamma"):
        bs.PEWMA(reference_counts("sparse.csv"), "x1")
    with pytest.warns(bs.ModelWarning, match=r"no count to score.*: s1\..*IntegratedCounts"):
        bs.PoissonGamma(bs.Counts(FRAME.assign(count=FRAME["count"] * (FRAME["session"] == "s0"))), "x")
    with pytest.raises(bs.DataError, match="Every count"):
        bs.IntegratedCounts(bs.Counts(FRAME.assign(count=0)), "x")
    with pytest.raises(bs.ModelError, match="condition_on=6"):
        bs.PAR(bs.Counts(pd.DataFrame({"count": [2] * 5 + [3, 1, 4]})), "1", variance="pests")
    with pytest.warns(bs.SamplingWarning, match="bs.PoissonGamma"):
        bs.PAR(reference_counts("parp.csv"), "x1", order=2).fit(draws=10, tune=5, **QUIET)


def test_a_beta_prior_serves_one_lag():
    model = bs.PAR(bs.Counts(FRAME), "x", priors={"rho": bs.Prior("Beta", alpha=9000, beta=1000)})
    assert model.fit("map").summary().loc["rho[1]", "estimate"] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("name", ["PEWMA", "PoissonGamma", "PAR", "pests", "log walk"])
def test_recovery_from_the_simulator(name):
    kind, options, params = KINDS[name]
    frame = panel(20, 40).assign(count=lambda frame: 10 * frame["count"])
    lasting = {"lasting(z)": -0.15} if kind is bs.IntegratedCounts else {}
    model = kind(bs.Counts(frame), " + ".join(["x", *lasting, "offset(log(exposure))"]), **options)
    truth = model.at(params | lasting | {"x": 0.25})
    table = model.refitted_to(truth.simulate(random_seed=1)).fit("mle").summary()
    assert (((table["estimate"] - truth.summary()["estimate"]) / table["se"]).abs() < 3.3).all()
    assert table.loc["x", "se"] < 0.03


def test_the_example_is_recovered():
    model, truth = bs.counts.example()
    table = model.fit(**QUIET).summary()
    assert all(abs(table.loc[label, "mean"] - value) < 3 * table.loc[label, "sd"] for label, value in truth.items())


def test_a_permutation_moves_counts_with_their_exposure_and_leaves_covariates():
    model = CASES["PoissonGamma"]()
    before, after = model.data.to_frame(), model.permuted(np.random.default_rng(0)).to_frame()
    pd.testing.assert_frame_equal(after[["session", "time", "x"]], before[["session", "time", "x"]])
    assert not after["count"].equals(before["count"])
    by_exposure = [each.set_index("exposure")["count"].sort_index() for each in (before, after)]
    pd.testing.assert_series_equal(*by_exposure)


def test_the_distributions_score_any_value_as_the_oracle_does():
    frame = panel(1, 20, missing=[])
    counts, y, eta = bs.Counts(frame), frame["count"].to_numpy(copy=True), 0.3 * frame["x"].to_numpy()
    y[2:] = y[2:][::-1]
    with pm.Model():
        shared = {"counts": counts, "formula": "0 + x", "beta": [0.3], "condition_on": 2, "observed": None}
        variables = {
            bs.distributions.PEWMA("a", omega=0.6, **shared): oracle.discounted(y, eta, 0.6, True),
            bs.distributions.PoissonGamma("b", omega=0.6, **shared): oracle.discounted(y, eta, 0.6, False),
            bs.distributions.PAR("c", rho=[0.3, 0.1], **shared): oracle.par(y, eta, np.array([0.3, 0.1])),
        }
        with pytest.raises(bs.ModelError, match="beta has the wrong shape"):
            bs.distributions.PEWMA("d", counts, "x", omega=0.6, beta=[1, 2])
    for variable, expected in variables.items():
        np.testing.assert_allclose(pm.logp(variable, y[2:].astype(int)).eval(mode=IN_PYTHON), expected[2:])
        with pytest.raises(bs.DataError, match="negative"):
            pm.logp(variable, -np.ones(18, int)).eval(mode=IN_PYTHON)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *[(name, {"omega": omega}) for name in ("PEWMA", "PoissonGamma") for omega in (0.0, -0.5, 1.2, np.nan)],
        *[("PAR", {"rho": rho}) for rho in ([-0.1], [0.7, 0.7], [np.nan])],
        ("PoissonGamma", {"omega": 0.5, "beta": [np.nan]}),
        *[("IntegratedCounts", {name: each}) for name in ("kappa", "sd_walk") for each in (-1.0, 0.0, np.nan)],
        *[("IntegratedCounts", {"kappa": 1.0, "phi": phi}) for phi in (-1.0, 0.0, np.nan)],
    ],
    ids=str,
)
def test_parameters_out_of_range_give_no_probability(name, given):
    with pm.Model() as model:
        getattr(bs.distributions, name)("y", bs.Counts(FRAME), "0 + x", **{"beta": [0.1]} | given)
    path = {rv: np.full(58, 2.0) for rv in model.free_RVs}
    terms = [pm.logp(rv, value).sum() for rv, value in path.items()]
    terms.append(pm.logp(model["y"], model.rvs_to_values[model["y"]]).sum())
    assert sum(term.eval(path, mode=IN_PYTHON, on_unused_input="ignore") for term in terms) == -np.inf


def test_wrong_shapes_reach_no_kernel():
    counts = bs.Counts(FRAME)
    with pm.Model() as model:
        for name, given in (
            ("PAR", {"rho": [[0.1], [0.2]], "beta": [1]}),
            ("PAR", {"rho": [0.1], "order": 2, "beta": [1]}),
            ("PAR", {"rho": [], "beta": [1]}),
            ("PAR", {"rho": [0.1], "beta": np.ones((3, 1))}),
            ("PAR", {"rho": [0.1]}),
            ("PEWMA", {"omega": [0.5, 0.5]}),
            ("IntegratedCounts", {"kappa": []}),
            ("IntegratedCounts", {"kappa": 1, "phi": [1, 2]}),
        ):
            with pytest.raises(bs.ModelError):
                getattr(bs.distributions, name)("bad", counts, "1", **given)
        y = bs.distributions.IntegratedCounts("y", counts, "1", kappa=1)
    level = model["y_log_level"]
    value = pytensor.tensor.vector()
    with pytest.raises((bs.ModelError, AssertionError), match=r"wrong length|SpecifyShape"):
        pm.logp(level, value).eval({value: np.zeros(5)}, mode=IN_PYTHON)
    value = pytensor.tensor.lvector()
    with pytest.raises(bs.ModelError, match="value has shape"):
        pm.logp(y, value).eval({value: np.zeros(5, int), level: np.zeros(58)}, mode=IN_PYTHON)


def test_a_series_too_long_is_refused():
    with pytest.raises(bs.ModelError, match="up to 500,000 rows"):
        bs.IntegratedCounts(bs.Counts(pd.DataFrame({"count": np.ones(500_001)})), "1")
    with pytest.raises(bs.ModelError, match="up to 2,000,000 rows"):
        bs.PAR(bs.Counts(pd.DataFrame({"count": np.ones(2_000_001)})), "1")


def test_a_walk_in_a_model_of_one_s_own():
    frame = panel(2, 10, missing=[])
    slopes, path = np.array([[0.1], [0.4]]), np.linspace(2.5, 3.0, 20)
    with pm.Model() as model:
        y = bs.distributions.IntegratedCounts("y", bs.Counts(frame), "x", beta=slopes, kappa=4, phi=9, level_0=12)
    level = model["y_log_level"]
    before = np.where(np.arange(20) % 10, np.roll(path, 1), np.log(12))
    assert pm.logp(level, path).eval(mode=IN_PYTHON) == pytest.approx(oracle.transition(path, before, kappa=4).sum())
    expected = oracle.observation(frame["count"], path + np.repeat(slopes, 10) * frame["x"], 9)
    np.testing.assert_allclose(pm.logp(y, frame["count"].astype(int)).eval({level: path}, mode=IN_PYTHON), expected)
    levels = np.exp(pm.draw(level, 1000, random_seed=1, mode=IN_PYTHON)[:, 9])
    assert (levels.mean(), levels.var()) == pytest.approx((12, 10 * 12 / 4), rel=0.15)  # it is a martingale
    assert np.isfinite(model.initial_point(1)["y_log_level_guided__"]).all()


def test_an_omitted_covariate_narrows_only_pewma():
    """The paper's experiment in small, by maximum likelihood. Covariates are drawn anew, so z confounds nothing."""
    x, z = np.random.default_rng(0).standard_normal((2, 100))
    truth = PestsSimulator(bs.Counts(pd.DataFrame({"count": 10, "x": x, "z": z})), "x + z")
    candidates = {"P-EWMA": partial(bs.PEWMA, formula="x"), "NB": partial(bs.IntegratedCounts, formula="x", walk="log")}
    params = {"omega": 0.6, "x": 0.5, "z": 0.5}
    coverage = bs.calibrate(truth, 60, params=params, candidates=candidates, method="mle", **QUIET).table["coverage"]
    assert coverage["P-EWMA", "x"] < 0.8 < 0.88 <= coverage["NB", "x"]


def test_a_check_leaves_out_the_counts_that_replicates_only_copy():
    counts = np.append([500, 0], np.random.default_rng(0).poisson(20, 60))
    check = bs.PAR(bs.Counts(pd.DataFrame({"count": counts})), "1", order=2).fit("map").check(random_seed=1)
    assert check.table.loc[["maximum", "zeros"], "observed"].tolist() == [counts[2:].max(), 0]
    assert check.replicated["maximum"].nunique() > 1
    assert check.by_session.loc[("1", "maximum"), "observed"] == counts[2:].max()
