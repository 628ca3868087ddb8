import numpy as np
import pandas as pd

import bayesseq as bs
from tests.example.model import Measured


def measurements(sessions=10, turns=12, seed=0, sd=0.8):
    rng, session = np.random.default_rng(seed), np.repeat(np.arange(sessions), turns)
    z = rng.normal(size=len(session))
    x = 1 + sd * rng.normal(size=sessions)[session] + (0.5 + sd * rng.normal(size=sessions)[session]) * z
    frame = pd.DataFrame({"session": session, "school": session // 3, "speaker": "A", "z": z})
    return bs.Turns(frame.assign(x=rng.normal(x)))


CASES = {"a model outside the package": lambda: Measured(measurements(turns=40), "(z | session)")}
