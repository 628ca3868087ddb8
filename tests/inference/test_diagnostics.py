import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

from bayesseq.inference.diagnostics import dataarray_stats


@pytest.mark.parametrize("shape", [(4, 1000), (1, 301), (2, 9), (3, 5000)])
def test_the_compiled_steps_change_nothing_in_arvizs_summary(shape):
    rng = np.random.default_rng(0)
    series = [lfilter([1], [1, -rho], rng.normal(size=shape)) for rho in (-0.9, -0.3, 0, 0.5, 0.95, 0.9999)]
    series += [series[2].round(), series[3] + np.arange(shape[0])[:, None], np.ones(shape), 1e-12 * series[3]]
    draws = xr.Dataset({"x": (("chain", "draw", "row"), np.stack(series, axis=-1))})
    with np.errstate(all="ignore"):
        expected = az.summary(draws, round_to="none")
        with az.rc_context({"stats.module": dataarray_stats}):
            pd.testing.assert_frame_equal(az.summary(draws, round_to="none"), expected, rtol=1e-9, atol=0)
