"""A simulated series whose true parameters are known."""

import numpy as np
import pandas as pd

from bayesseq.counts.integrated import IntegratedCounts
from bayesseq.data.counts import Counts

FORMULA = "tension + treaty"
TRUTH = {"tension": 0.3, "treaty": -0.4, "sd_walk": 0.08, "phi": 12.0}


def example(random_seed: int = 0) -> tuple[IntegratedCounts, dict[str, float]]:
    """A model of 200 simulated years of disputes, and the values that they were simulated from."""
    rng, years = np.random.default_rng(random_seed), np.arange(1821, 2021)
    columns = {"tension": rng.standard_normal(len(years)).round(2), "treaty": rng.binomial(1, 0.3, len(years))}
    frame = pd.DataFrame({"year": years, "disputes": 20, **columns})
    template = IntegratedCounts(Counts(frame, count="disputes", time="year"), FORMULA, walk="log")
    return template.refitted_to(template.simulate(params=TRUTH, random_seed=rng)), TRUTH
