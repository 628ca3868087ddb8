"""Long studies: calibration under stated priors, and the real series under every model."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from tests.support import real

pytestmark = pytest.mark.slow

SLOPE = {"x": bs.Prior("Normal", mu=0, sigma=0.3)}
OMEGA = {"omega": bs.Prior("Beta", alpha=16, beta=4)}
PHI = {"phi": bs.Prior("LogNormal", mu=2.5, sigma=0.7)}
KAPPA, SD = {"kappa": bs.Prior("LogNormal", mu=2.5, sigma=0.5)}, {"sd_walk": bs.Prior("HalfNormal", sigma=0.15)}
PAR = {"Intercept": bs.Prior("Normal", mu=2.5, sigma=0.5), "rho": bs.Prior("Dirichlet", a=[2, 2, 4])}
MODELS = {
    "PEWMA": (bs.PEWMA, OMEGA),
    "PoissonGamma": (bs.PoissonGamma, OMEGA),
    "PAR": (partial(bs.PAR, order=2), PAR),
    "PAR, pests": (partial(bs.PAR, order=2, variance="pests"), PAR),
    "NB-I(1), gamma walk": (bs.IntegratedCounts, KAPPA | PHI),
    "P-I(1), gamma walk": (partial(bs.IntegratedCounts, family="poisson"), KAPPA),
    "NB-I(1), log walk": (partial(bs.IntegratedCounts, walk="log"), SD | PHI),
    "P-I(1), log walk": (partial(bs.IntegratedCounts, family="poisson", walk="log"), SD),
}
FORMULAS = {
    "mid_onsets": "log(n_states)",
    "van_killed": "law",
    "polio": "trend + cos12 + sin12 + cos6 + sin6",
    "campylobacter": "1",
    "earthquakes": "1",
}
SHORT = {"draws": 400, "chains": 2, "progressbar": False, "random_seed": 1}


def calibrated(name, **other_priors):
    (kind, priors), rng = MODELS[name], np.random.default_rng(0)
    counts = bs.Counts(pd.DataFrame({"x": rng.standard_normal(60), "count": rng.poisson(25, 60)}))
    return kind(counts, "x", priors=SLOPE | priors | other_priors)


@pytest.mark.parametrize("name", MODELS)
def test_calibration(name):
    result = bs.calibrate(calibrated(name), 200, **SHORT)
    print(f"\n{name}: {result.n_failed} failed, least p {result.table['p'].min():.3f}")
    assert result.passed, result


def test_calibration_flags_a_wrong_prior():
    wrong = calibrated("PoissonGamma", omega=bs.Prior("Beta", alpha=10, beta=10))
    assert not bs.calibrate(calibrated("PoissonGamma"), 200, candidates={"wrong": wrong}, **SHORT).passed


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("series", FORMULAS)
def test_real_series_fit_cleanly_or_name_the_model_to_use(series, name):
    counts = bs.Counts(real(f"{series}/series.csv"), time="t")
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = MODELS[name][0](counts, FORMULAS[series]).fit(progressbar=False, random_seed=1)
    messages = [str(each.message) for each in caught if each.category in (bs.ModelWarning, bs.SamplingWarning)]
    print(f"\n{series}, {name}: {fit.convergence} {messages}")
    if name == "PoissonGamma" or "log walk" in name:
        assert not messages
    assert all("bs.PoissonGamma" in each or "bs.IntegratedCounts" in each for each in messages)
    assert messages or not fit.convergence.problems
