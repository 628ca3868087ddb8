"""Columns from `bs.measure`, made by toy models of simulated text, give back the moves that were planted."""

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.hmm.analyses.selection import best_mode
from tests.hmm.support import GOING, HAZARD, SPLIT, logits, vocabulary

TOPICS, WORDS = ["greet", "argue", "settle"], vocabulary(3)
MOVES = np.exp(logits(GOING, HAZARD, SPLIT))


def counts(texts):
    return np.array([np.bincount([int(word[1:]) for word in text.split()], minlength=12) for text in texts])


def likelihoods(texts, codebook):
    return np.exp(counts(texts) @ np.log(WORDS).T)


def encoder(texts):
    """The words on each topic, blurred by the word order so that they are not whole numbers."""
    blur = [np.random.default_rng([int(word[1:]) for word in text.split()]).normal(size=3) for text in texts]
    return counts(texts)[:, :9].reshape(-1, 3, 3).sum(axis=2) + 0.5 * np.array(blur)


@pytest.fixture(scope="module")
def turns():
    session = np.arange(1200)
    frame = pd.DataFrame({"session": session, "outcome": session % 2, "text": "w0 " * 12})
    template = bs.AbsorbingHMM(bs.Turns(frame), states=3, emissions=bs.hmm.Tokens("text", [f"w{n}" for n in range(12)]))
    truth = {"Intercept": np.log(MOVES), "initial": [0.8, 0.15, 0.05], "emission": WORDS}
    return template.simulate(params=truth, random_seed=1)


@pytest.mark.parametrize("task", ["code", "score", "embed"])
def test_measured_columns_recover_the_moves(turns, task):
    if task == "code":
        measured, emissions = bs.measure.code(turns, TOPICS, likelihoods), bs.hmm.Codes("code")
    elif task == "score":
        measured, emissions = (
            bs.measure.score(turns, TOPICS, likelihoods),
            bs.hmm.Scores([f"score_{t}" for t in TOPICS]),
        )
    else:
        measured, emissions = bs.measure.embed(turns, encoder), bs.hmm.Gaussian([f"embedding_{n}" for n in (1, 2, 3)])
    model = bs.AbsorbingHMM(measured, states=3, emissions=emissions, starts=8)
    fit = model.at(best_mode(model, np.random.default_rng(1))[0])  # spares compiling two more kinds of model
    found = fit.model.process(next(fit.draws())).smoothed
    order = (likelihoods(turns.main["text"], TOPICS).argmax(axis=1) == np.arange(3)[:, None]).dot(found).argmax(axis=1)
    moves = bs.hmm.transitions(fit)["estimate"].to_numpy().reshape(3, 5)[order][:, [*order, 3, 4]]
    np.testing.assert_allclose(moves, MOVES, atol=0.03)
    assert bs.measure.provenance(fit)[0]["task"] == task
