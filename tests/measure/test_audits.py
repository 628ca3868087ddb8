import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

import bayesseq as bs


def test_markers_swap_both_ways_as_whole_words_in_their_case():
    swap = bs.measure.swap_markers
    assert swap("He told THE WOMAN: she's his mother, there.") == "She told THE MAN: he's her father, there."
    assert swap("From New York to Lagos", {"New York": "Lagos", "York": "Leeds"}) == "From Lagos to New York"
    assert all(swap(word) != word and swap(other) != other for word, other in bs.measure.MARKERS.items())


@pytest.mark.parametrize("seed", range(3))
def test_agreement_matches_other_programs(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(list("aaabc"), 200)
    coded = np.where(rng.random(200) < 0.6, truth, rng.choice(list("abd"), 200))
    found, wilson = (
        bs.measure.agreement(coded, truth),
        binomtest((coded == truth).sum(), 200).proportion_ci(method="wilson"),
    )
    assert found["kappa"] == pytest.approx(cohen_kappa_score(coded, truth))
    assert found[["agreement", "lower", "upper"]].tolist() == pytest.approx([(coded == truth).mean(), *wilson])
    assert found["majority"] == (truth == "a").mean()


def test_intervals_cover_where_errors_come_by_the_session(monkeypatch):
    monkeypatch.setattr("bayesseq.measure.audits.N_RESAMPLES", 200)
    rng, sessions, covered = np.random.default_rng(0), np.repeat(np.arange(40), 15), []
    for _ in range(150):
        truth = rng.integers(2, size=600)
        coded = np.where(rng.random(600) < rng.beta(0.7, 0.3, 40)[sessions], truth, 1 - truth)
        aware, naive = (bs.measure.agreement(coded, truth, sessions=each) for each in (sessions, None))
        covered.append(
            [
                x[f"{k}lower"] < y < x[f"{k}upper"]
                for x, k, y in ((aware, "", 0.7), (aware, "kappa_", 0.4), (naive, "", 0.7))
            ]
        )
    share, kappa, ignoring_sessions = np.mean(covered, axis=0)
    assert min(share, kappa) > 0.89 > 0.7 > ignoring_sessions


def test_perfect_agreement_on_few_turns_is_still_in_doubt_and_gaps_never_agree():
    found = bs.measure.agreement(list("abab"), list("abab"))
    assert found["lower"] < 0.6
    assert found["kappa_lower"] < 0.1 < found["kappa"] == found["kappa_upper"] == 1
    assert bs.measure.agreement(["a", None], ["a", None])["agreement"] == 0.5
    assert bs.measure.agreement(["a", "a"], ["a", "a"])[["kappa", "kappa_lower"]].isna().all()


def test_the_audit_finds_a_planted_bias_and_clears_a_fair_coder():
    texts = ["He gave.", "She gave.", "He refused.", "She refused.", "They gave.", "They refused."]
    frame = pd.DataFrame({"text": texts, "act": ["yes", "Yes", "no", None, "yes", "yes"]})
    coders = {
        "fair": lambda texts, _: ["yes" if "gave" in text else "no" for text in texts],
        "biased": lambda texts, _: ["yes" if "gave" in text and "She" not in text else "no" for text in texts],
    }
    found = bs.measure.audit(frame, ["yes", "no"], coders, human="act")
    assert {key[:2]: tuple(row) for key, row in found.table[["n", "agreement"]].iterrows()} == {
        ("invariance", "fair"): (4, 1.0),
        ("invariance", "biased"): (4, 0.5),
        ("human", "fair"): (5, 0.8),
        ("human", "biased"): (5, 0.6),
        ("between models", "fair"): (6, 5 / 6),
    }
    assert found.labels.loc[0, ["swapped", "biased", "biased, swapped"]].tolist() == ["She gave.", "yes", "no"]
    with pytest.raises(bs.DataError, match=r"row 0, column 'act'.*not in the codebook"):
        bs.measure.audit(frame, ["maybe", "no"], coders, human="act")
    with pytest.warns(bs.ModelWarning, match="invariance was not tested"):
        untested = bs.measure.audit(bs.Turns(frame[4:]), ["yes", "no"], coders["fair"]).table
    assert untested["n"].item() == 0
    assert untested["agreement"].isna().all()
