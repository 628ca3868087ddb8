from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

import bayesseq as bs
from tests.support import real

ACTORS = pd.DataFrame({"actor": list("ABC"), "role": ["chair", "member", "member"]})
MODELS = {
    "lags": lambda turns: bs.RecurrentMultinomial(turns, "lag(1:3) * role + lag(1):words", baseline=None),
    "holding": lambda turns: bs.RecurrentMultinomial(turns, "lag(2) + lag(2):holding(3) + role:progress()"),
    "no repeats": lambda turns: bs.RecurrentMultinomial(turns, "lag(2:3)", repeats=False, condition_on=2),
    "markov": lambda turns: bs.MarkovChain(turns, order=2),
    "mtd": lambda turns: bs.MixtureTransition(turns, order=3),
}


def turns_of(text):
    frame = pd.DataFrame({"speaker": [None if each == "_" else each for each in text]})
    return bs.Turns(frame.assign(words=np.sin(frame.index)), actors=ACTORS, missing="keep")


def by_enumeration(model, params, text):
    """The gaps' marginals, from the model's likelihood of every completed sequence."""
    fillings, scores = list(product("ABC", repeat=text.count("_"))), []
    for filling in fillings:
        try:
            other = model.with_data(turns_of(text.replace("_", "{}").format(*filling)))
            scores.append(other.pointwise(other.arguments_at(params)).sum())
        except bs.DataError:  # a repeat
            scores.append(-np.inf)
    return np.tensordot(softmax(scores), np.array(fillings)[..., None] == list("ABC"), 1)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("text", "sweeps", "tolerance"),
    [("ABCABA_BCBACABCACB", 1, 1e-9), ("ABCABACBCBACABCAC_", 1, 1e-9), ("ABCABA__C_ACABCACB", 4000, 0.03)],
)
def test_probabilities_match_enumeration(name, text, sweeps, tolerance):
    model, rng = MODELS[name](turns_of(text)), np.random.default_rng(1)
    params = {
        p.name: rng.dirichlet(np.full(p.shape[-1], 2), p.shape[:-1])
        if p.support == "simplex"
        else rng.normal(size=p.shape)
        for p in model.parameters
    }
    every = bs.recurrence.impute(model.at(params), all=True, sweeps=sweeps)
    table = every.pivot(columns="candidate", values="probability")
    assert list(table.index) == [place for place, each in enumerate(text) if each == "_"]
    np.testing.assert_allclose(table, by_enumeration(model, params, text), atol=tolerance)
    best = bs.recurrence.impute(model.at(params), sweeps=sweeps)
    assert best["predicted_speaker"].tolist() == table.idxmax(axis=1).tolist()


def test_sessions_do_not_inform_each_other():
    frame = pd.DataFrame({"session": [1] * 4 + [2] * 4, "speaker": [*"ABA", None, *"BBAC"]})
    given = bs.RecurrentMultinomial(bs.Turns(frame, missing="keep"), "lag(1)", baseline=None).at({"lag(1)": 1.0})
    table = bs.recurrence.impute(given, all=True)
    assert table["candidate"].tolist() == ["A", "B"]
    np.testing.assert_allclose(table["probability"], softmax([1.0, 0.0]))


def test_it_beats_the_most_frequent_speaker_on_masked_fomc_turns():
    turns = bs.Turns(real("fomc/turns.csv")).split(test=29)[0]
    masked = bs.recurrence.corrupt(turns, "blank", 0.1, random_seed=1)
    table = bs.recurrence.impute(bs.RecurrentMultinomial(masked, "lag(1:8)", baseline="shared").fit("map"), sweeps=30)
    truth = turns.to_frame().loc[table.index, "speaker"]
    right = table["predicted_speaker"] == truth
    guessed = truth == masked.to_frame()["speaker"].mode().item()
    assert binomtest((right & ~guessed).sum(), (right != guessed).sum(), alternative="greater").pvalue < 0.001
    assert abs(table["probability"].mean() - right.mean()) < 0.1


def test_refusals():
    with pytest.raises(bs.DataError, match='missing="keep"'):
        bs.recurrence.impute(bs.MarkovChain(turns_of("ABCAB")).at({"matrix": np.full((3, 3), 1 / 3)}))
    with pytest.raises(bs.ModelError, match="needs a fit"):
        bs.recurrence.impute(turns_of("AB_AB"))
    frame = pd.DataFrame({"session": [1, 1, 1, 2], "speaker": [*"ABA", None]})
    with pytest.raises(bs.DataError, match="session '2'"):
        bs.recurrence.impute(bs.MarkovChain(bs.Turns(frame, missing="keep")).at({"matrix": np.full((2, 2), 0.5)}))
