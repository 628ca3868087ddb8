"""The reference data, and small simulated corpora with something planted in them."""

import json
from functools import cache

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.support import REFERENCE, real

CASES = {case["id"]: case for case in json.loads((REFERENCE / "hmm/cases.json").read_text())["cases"]}
WORDS = [f"w{number}" for number in range(1, 7)]


def reference_frame():
    return pd.read_csv(REFERENCE / "hmm/turns.csv")


def reference_turns(frame=None):
    return bs.Turns(reference_frame() if frame is None else frame, session="id", order="turn")


def reference_model(turns=None, formula="group + x", **options):
    usual = {"states": 3, "emissions": bs.hmm.TokenCounts(WORDS), "success": "G", "outcomes": ["G", "D"]}
    return bs.AbsorbingHMM(reference_turns() if turns is None else turns, formula, **usual | options)


def reference_params(given=CASES["absorbing"]["params"]):
    """Our destinations list the failure before the success."""
    terms = {"Intercept": "intercept", "group": "group", "x": "x"}
    matrices = {term: np.array(given[key])[:, [0, 1, 2, 4, 3]] for term, key in terms.items()}
    return {"initial": given["initial"], "emission": given["emission"], **matrices}


@cache
def persuasion_frames():
    sessions = pd.read_csv(real("persuasion_for_good/sessions.csv"))
    sessions = sessions[sessions["persuadee_sex"].str.lower().isin(["male", "female"])]
    turns = pd.read_csv(real("persuasion_for_good/turns.csv"), keep_default_na=False)
    return turns[turns["session"].isin(sessions["session"])], sessions


def persuasion_model(frames=None, **options):
    turns, sessions = frames or persuasion_frames()
    usual = {"states": 4, "emissions": bs.hmm.Tokens("text"), "outcome": "donated", "ending": "label"}
    return bs.AbsorbingHMM(
        bs.Turns(turns, sessions=sessions, order="turn"), "speaker + persuadee_sex", **usual | options
    )


GOING = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]])
HAZARD, SPLIT = np.array([0.05, 0.1, 0.2]), np.array([0.5, 0.15, 0.85])


def logits(going, hazard, split):
    """States by (states, failure, success)."""
    return np.log(np.column_stack([going * (1 - hazard[:, None]), hazard * (1 - split), hazard * split]))


def vocabulary(n_states, strength=6.0, n_words=12):
    weights = np.where(np.arange(n_words) // 3 == np.arange(n_states)[:, None], strength, 1.0)
    return weights / weights.sum(axis=1, keepdims=True)


def planted(seed, first=(GOING, HAZARD, SPLIT), second=None, *, n=400, words=8, emission=None, **options):
    """A model of conversations whose two groups have these continuations, hazards and splits."""
    states, session = len(first[0]), np.repeat(np.arange(n), 10)
    columns = {f"w{number}": words * (number == 0) for number in range(12)}
    frame = pd.DataFrame({"session": session, "group": session % 2, "outcome": session // 2 % 2} | columns)
    emissions = bs.hmm.TokenCounts(list(columns), by="group" if np.ndim(emission) == 3 else None)
    template = bs.AbsorbingHMM(bs.Turns(frame), "group", states=states, emissions=emissions)
    truth = {"Intercept": logits(*first), "group": logits(*second or first) - logits(*first)}
    truth |= {"initial": np.full(states, 1 / states), "emission": vocabulary(states) if emission is None else emission}
    data = template.simulate(params=truth, random_seed=seed)
    return template.refitted_to(data, emissions=bs.hmm.TokenCounts(list(columns)), **options), truth
