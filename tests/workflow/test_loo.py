import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from bayesseq.workflow.loo import Tally, tail_length


def tallied(draws, efficiency, batch):
    tally = Tally(draws[0], tail_length(len(draws), efficiency))
    for first in range(0, len(draws), batch):
        tally.add(draws[first : first + batch])
    return tally.results()


@pytest.mark.parametrize(("n_draws", "efficiency", "batch"), [(100, 1.0, 250), (1000, 0.4, 33), (4000, 1.7, 250)])
def test_one_pass_gives_what_arviz_gives(n_draws, efficiency, batch):
    rng = np.random.default_rng(n_draws)
    draws = -((rng.standard_normal((n_draws, 300)) * np.geomspace(1e-3, 3, 300) + rng.normal(size=300)) ** 2) / 2
    draws -= rng.choice([0, 5, 2000], 300)
    log_weights, k = array_stats.psislw(draws.T.copy(), r_eff=efficiency)
    elpd, lppd = logsumexp(log_weights + draws.T, axis=1), logsumexp(draws, axis=0) - np.log(n_draws)
    assert k.min() < 0.2 < 1 < k.max()
    expected = [elpd, k, lppd, draws.var(axis=0, ddof=1), draws.mean(axis=0)]
    np.testing.assert_allclose(tallied(draws, efficiency, batch), expected, rtol=1e-7, atol=1e-7)


def test_a_constant_unit_is_exact_and_one_with_a_single_heavy_draw_is_flagged():
    draws = np.full((400, 2), -1.5)
    draws[7, 1] = -900.0
    elpd, k, *_ = tallied(draws, 1.0, 250)
    np.testing.assert_allclose(elpd, [-1.5, np.log(400) - 900])
    assert k.tolist() == [0, np.inf]
