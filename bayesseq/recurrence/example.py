"""Simulated meetings whose true parameters are known."""

import numpy as np
import pandas as pd

from bayesseq.data.turns import Turns
from bayesseq.recurrence.model import RecurrentMultinomial

FORMULA = 'lag(1:4) * C(role, reference="member") + (lag(2) | session)'
ROLES = {"Ada": "chair", **dict.fromkeys(["Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"], "member")}
TRUTH = {
    **{"lag(1)": -1.5, "lag(2)": 1.6, "lag(3)": 0.6, "lag(4)": 0.3, "role[chair]": 0.8},
    **{"lag(1):role[chair]": -0.5, "lag(2):role[chair]": -0.6, "lag(3):role[chair]": 0.3, "lag(4):role[chair]": 0.0},
    **{"sd_session[lag(2)]": 0.3, "sd_baseline": 0.4, "sd_baseline_session": 0.25},
}


def example(random_seed: int = 0) -> tuple[RecurrentMultinomial, dict[str, float]]:
    """A model of 12 simulated meetings of 250 turns, and the values that they were simulated from."""
    rng, n_sessions, n_turns = np.random.default_rng(random_seed), 12, 250
    speakers = rng.choice(list(ROLES), n_sessions * n_turns)
    sessions = np.repeat([f"meeting {number + 1}" for number in range(n_sessions)], n_turns)
    frame = pd.DataFrame({"session": sessions, "speaker": speakers, "role": [ROLES[each] for each in speakers]})
    roster = frame.drop_duplicates().rename(columns={"speaker": "actor"})
    template = RecurrentMultinomial(Turns(frame, actors=roster), FORMULA)
    return template.refitted_to(template.simulate(params=TRUTH, random_seed=rng)), TRUTH
