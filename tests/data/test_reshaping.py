import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from tests.support import real

FRAME = pd.DataFrame(
    {
        "session": [1, 1, 1, 1, 1, 2, 2, 2],
        "turn": [1, 2, 3, 4, 5, 1, 2, 3],
        "speaker": list("ABBCAADA"),
        "role": ["chair", "member", "member", "staff", "chair", "chair", "other", "chair"],
        "words": [250, 0, 100, 7, 101, 3, 5, 9],
        "text": list("abcdefgh"),
    }
)
ACTORS = pd.DataFrame({"session": [1, 1, 1, 1, 2, 2], "actor": list("ABCEAD"), "age": [50, 40, 30, 20, 50, 60]})


@pytest.fixture
def turns():
    return bs.Turns(FRAME, order="turn", actors=ACTORS)


def spoken(turns):
    return "".join(turns.to_frame()["speaker"].fillna("_"))


def test_a_clock_of_words_cuts_long_turns_and_counts_short_ones_once(turns):
    cut = turns.reclock("words", every=100)
    assert spoken(cut) == "AAABBCAAADA"
    assert cut.to_frame()["words"].tolist() == [100, 100, 50, 0, 100, 7, 100, 1, 3, 5, 9]
    assert cut.seat_names == turns.seat_names
    assert "cut at every 100 words" in repr(cut)
    assert len(bs.Turns(pd.DataFrame({"speaker": ["A"], "s": [2.1]})).reclock("s", every=0.7)) == 3


def test_a_block_goes_to_its_most_frequent_speaker_and_then_to_the_first(turns):
    blocks = turns.reclock("turns", every=3)
    assert spoken(blocks) == "BCA"
    assert blocks.to_frame()["words"].tolist() == [100, 7, 12]
    assert "leaving out 3" in repr(blocks)


def test_merging_stays_within_sessions(turns):
    merged = turns.merge_repeats()
    assert spoken(merged) == "ABCAADA"
    assert merged.to_frame().iloc[1].tolist() == [1, 2, "B", "member", 100, "b c"]
    assert turns.merge_repeats({"words": "mean"}).to_frame()["words"][1] == 50


def test_missing_speakers_are_never_merged_or_grouped():
    turns = bs.Turns(pd.DataFrame({"speaker": ["A", None, None, "A", "A", "B"]}), missing="keep")
    assert spoken(turns.merge_repeats()) == "A__AB"
    assert spoken(turns.group_rare(2, label="O")) == "A__AAO"
    assert spoken(turns.reclock("turns", every=3)) == "AA"


def test_rare_speakers_become_one_with_one_role(turns):
    for each in (turns, turns.merge_repeats().merge_repeats()):
        grouped = each.group_rare(3)
        assert grouped.seat_names == ["1, A", "1, Other", "2, A", "2, Other"]
        assert grouped.column("role").values.tolist() == ["chair", "other"] * 2
        np.testing.assert_array_equal(grouped.column("age").values, [50, np.nan] * 2)
        assert not grouped.roster_is_inferred
    assert "4 speakers were grouped as 'Other': B, C, D, E" in repr(grouped)
    assert turns.group_rare(keep=["A", "D", "Z"]).speakers == ["A", "D", "Other"]


@pytest.mark.parametrize("seed", range(10))
def test_words_and_sessions_survive_any_reshaping(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "session": rng.integers(3, size=60),
        "speaker": rng.geometric(0.5, 60),
        "words": rng.integers(400, size=60),
    }
    turns = bs.Turns(pd.DataFrame(columns).assign(order=rng.permutation(60)))
    cut = turns.reclock("words", every=int(rng.integers(1, 200)))
    for each in (cut, turns.merge_repeats(), turns.group_rare(4), cut.group_rare(4).merge_repeats()):
        assert (
            each.to_frame().groupby("session")["words"].sum().equals(turns.to_frame().groupby("session")["words"].sum())
        )
    pd.testing.assert_frame_equal(cut.merge_repeats().to_frame(), turns.merge_repeats().to_frame())
    assert not turns.merge_repeats().repeated.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.reclock("wrods", every=10), "Did you mean 'words'"),
        (lambda t: t.reclock("text", every=10), "row 0, column 'text'.*no length"),
        (lambda t: t.reclock("words", every=0), "positive number"),
        (lambda t: t.reclock("words", every=1e-9), "slower clock"),
        (lambda t: t.reclock("turns", every=2.5), "whole number"),
        (lambda t: t.merge_repeats({"text": "sum"}), "cannot be merged"),
        (lambda t: t.merge_repeats({"words": "median"}), "not an option"),
        (lambda t: t.split(after=2)[0].merge_repeats(), "split afterwards"),
        (lambda t: t.split(after=2)[1].reclock("words", every=9), "split afterwards"),
        (lambda t: t.group_rare(100), "no speaker but the group"),
    ],
)
def test_refusals(turns, change, message):
    with pytest.raises(bs.DataError, match=message):
        change(turns)


def test_fomc():
    turns = bs.Turns(real("fomc/turns.csv"), actors=real("fomc/actors.csv"))
    assert len(turns) - len(turns.merge_repeats()) == 125
    grouped = turns.group_rare()
    assert grouped.column("role").level == "actor"
    assert set(grouped.to_frame().query("speaker == 'Other'")["role"]) == {"other"}
    assert grouped.to_frame()["speaker"].value_counts().min() >= 10


def test_fixed_intervals_are_summed_and_a_sessions_own_length_is_not():
    frame = pd.DataFrame({"session": [*"aaabbb"], "speaker": [*"XXYXYY"], "duration": 5, "length": [60] * 3 + [90] * 3})
    merged = bs.Turns(frame.assign(words=1)).merge_repeats().to_frame()
    assert merged[["duration", "words", "length"]].T.to_numpy().tolist() == [
        [10, 5, 5, 10],
        [2, 1, 1, 2],
        [60, 60, 90, 90],
    ]
