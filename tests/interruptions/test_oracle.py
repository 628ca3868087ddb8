import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import bernoulli

import bayesseq as bs
from tests.interruptions.cases import Interruptions, table

TRUTH = {"Intercept": -0.7, "x": 0.8, "carry": 1.2}


def test_likelihood_matches_the_oracle():
    frame, effects = table(), np.linspace(-1, 1, 8)
    x, y = (frame[name].to_numpy().reshape(8, 60) for name in ("x", "interrupted"))
    p = expit(-0.7 + effects[:, None] + 0.8 * x + 1.2 * np.pad(y[:, :-1], ((0, 0), (1, 0))))
    expected = bernoulli.logpmf(y, p)

    params = TRUTH | {"sd_session": [0.7], "beta_session": effects[:, None]}
    model = Interruptions(bs.Turns(frame), "x + (1 | session)")
    np.testing.assert_allclose(model.at(params).pointwise().ravel(), expected.ravel(), rtol=1e-12)
    np.testing.assert_allclose(model.at(params).predict()["p_interrupted"], p.ravel(), rtol=1e-12)

    later = model.with_data(model.data.split(after=40)[1])  # the first scored turn follows one of the history
    np.testing.assert_allclose(later.at(params).pointwise().ravel(), expected[:, 40:].ravel(), rtol=1e-12)


def test_mle_recovers_what_was_simulated():
    # A simulator that fed on the observed past would leave no carry to find.
    model = Interruptions(bs.Turns(table(sessions=40, length=250)), "x + (1 | session)")
    truth = TRUTH | {"sd_session[Intercept]": 0.5}
    summary = model.with_data(model.simulate(params=truth, random_seed=1)).fit("mle").summary()
    for label, tolerance in {"Intercept": 0.25, "x": 0.08, "carry": 0.15, "sd_session[Intercept]": 0.2}.items():
        assert summary.loc[label, "estimate"] == pytest.approx(truth[label], abs=tolerance)


@pytest.mark.parametrize("bad", [2, -1, 0.5, np.nan, "yes"])
def test_other_values_are_refused(bad):
    frame = table()
    frame["interrupted"] = [bad, *frame["interrupted"][1:]]
    with pytest.raises(bs.DataError, match="interrupted"):
        Interruptions(bs.Turns(frame), "x")
