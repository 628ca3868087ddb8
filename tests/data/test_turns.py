import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesseq as bs
from tests.support import real

FRAME = pd.DataFrame({"session": list("bbbaaab"), "order": [2, 1, 3, 1, 2, 3, 4], "speaker": list("XYXZZYY")})


def test_rows_are_ordered_within_sessions_from_any_frame():
    for table in (FRAME, pl.from_pandas(FRAME), FRAME.set_index(["session", "order"])):
        turns = bs.Turns(table)
        assert turns.session_names == ["b", "a"]
        assert "".join(turns.to_frame()["speaker"]) == "YXXYZZY"
    assert "".join(bs.Turns(FRAME.drop(columns="order")).to_frame()["speaker"]) == "XYXYZZY"


def test_neither_side_can_change_the_other():
    frame = FRAME.copy()
    turns = bs.Turns(frame)
    frame.loc[0, "speaker"] = "Q"
    given = turns.to_frame()
    given.loc[0, "speaker"] = "Q"
    assert "Q" not in set(turns.to_frame()["speaker"])
    with pytest.raises(AttributeError, match="cannot be changed"):
        turns.speakers = []


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (FRAME[:0], {}, "is empty.*at least one row"),
        (FRAME.to_dict(), {}, "is a dict.*frame"),
        ("nowhere.csv", {}, "no file 'nowhere.csv'"),
        (FRAME, {"speaker": "speakr"}, "no column 'speakr'. Did you mean 'speaker'"),
        (FRAME.assign(speaker=[*"XYXZZY", " "]), {}, "row 6, column 'speaker'.*missing=\"keep\""),
        (FRAME.assign(session=[*"bbbaaa", None]), {}, "row 6, column 'session'.*empty"),
        (FRAME.assign(order=1), {}, "'1' occurs twice in one session.*order="),
        (
            FRAME,
            {"actors": FRAME[["session", "speaker"]][:4].drop_duplicates()},
            "row 5.*'Y' is not on that session's roster. Add",
        ),
        (FRAME, {"actors": pd.DataFrame({"actor": list("XYZX")})}, "'X' is listed twice"),
        (FRAME, {"actors": pd.DataFrame({"name": list("XYZ")})}, "no column 'actor'"),
        (FRAME, {"sessions": pd.DataFrame({"session": list("aab")})}, "'a' is listed twice"),
        (FRAME, {"missing": "drop"}, "'error', 'keep'"),
    ],
)
def test_bad_input_names_the_cause_and_the_remedy(table, options, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Turns(table, **options)


def test_doubtful_input_is_pointed_out():
    with pytest.warns(bs.ModelWarning, match="'Ann' and 'ann'"):
        bs.Turns(pd.DataFrame({"speaker": ["Ann", "ann", "Bo"]}))
    with pytest.warns(bs.ModelWarning, match="order='turn'"):
        bs.Turns(FRAME.rename(columns={"order": "turn"}))
    with pytest.warns(bs.ModelWarning, match="session='meeting'"):
        bs.Turns(pd.DataFrame({"speaker": list("AB"), "meeting": [1, 2]}))


def test_the_roster_is_the_actors_table_where_that_lists_sessions_or_there_is_one():
    everyone = pd.DataFrame({"actor": list("WXYZ")})
    assert bs.Turns(FRAME, actors=everyone).seat_names == ["b, X", "b, Y", "a, Y", "a, Z"]
    assert bs.Turns(FRAME[:3], actors=everyone).speakers == list("WXYZ")
    assert bs.Turns(FRAME, actors=everyone.merge(pd.DataFrame({"session": list("abc")}), how="cross")).n_seats == 8


def test_a_column_in_two_tables_is_the_main_tables_unless_they_agree():
    turns = bs.Turns(real("fomc/turns.csv"), actors=real("fomc/actors.csv"), sessions=real("fomc/sessions.csv"))
    assert [turns.column(name).level for name in ("role", "words", "speakers")] == ["actor", "row", "session"]
    assert "'words' differs between the turns and actors.csv" in repr(turns)
    assert "'role' differs" not in repr(turns)
    assert "12,144 turns in 39 sessions" in repr(turns)


def test_split_by_sessions():
    turns = bs.Turns(pd.DataFrame({"session": np.repeat(range(10), 2), "speaker": list("AB") * 10}))
    assert [turns.split(test=test)[1].session_names for test in (2, 0.3, [4, "1"])] == [
        ["8", "9"],
        ["7", "8", "9"],
        ["1", "4"],
    ]
    train, test = turns.split(test=4, random_seed=1)
    assert sorted(train.session_names + test.session_names) == turns.session_names
    assert test.session_names == turns.split(test=4, random_seed=1)[1].session_names != ["6", "7", "8", "9"]
    for options in ({}, {"test": 10}, {"test": ["x"]}, {"after": 2}, {"test": 1, "after": 1}):
        with pytest.raises(bs.DataError):
            turns.split(**options)


def test_split_in_time():
    earlier, later = bs.Turns(FRAME).split(after=3)
    assert (len(earlier), len(later), later.session_names) == (6, 1, ["b"])
    assert later.to_frame().to_numpy().tolist() == [["b", 4, "Y"]]
    assert "after 3 as history" in repr(later)


@pytest.mark.parametrize("roster", [False, True])
def test_rows_that_keep_their_places_give_what_reading_them_anew_gives(roster):
    frame = pd.DataFrame({"session": list("bbaaa"), "order": [2, 1, 1, 3, 2], "speaker": list("ABCAC")})
    actors = pd.DataFrame({"session": list("aaabb"), "actor": list("DCABA"), "age": [1, 2, 3, 4, 5]})
    turns = bs.Turns(frame, actors=actors if roster else actors.iloc[:4, 1:], missing="keep")
    quick = turns.with_rows(turns.main.assign({"speaker": ["A", "A", None, "C", "A"]}))
    anew = quick.restore(quick.tables, quick.options, quick.state)
    assert repr(quick) == repr(anew)
    assert quick.seat_of.tolist() == anew.seat_of.tolist() == [0, 0, -1, 3, 2]
    assert quick.column("age").values.equals(anew.column("age").values)
    assert turns.seat_of.tolist() == [1, 0, 3, 3, 2]
    with pytest.raises(bs.DataError, match="'B' is not on that session's roster"):
        turns.with_rows(turns.main.assign({"speaker": list("ABBCA")}))


@pytest.mark.parametrize(
    ("kind", "columns", "usual"),
    [
        (bs.Turns, {"speaker": [*"abab"]}, "Meeting ID"),
        (bs.Events, {"sender": [*"abab"], "receiver": [*"baba"]}, "conversationId"),
        (bs.Counts, {"count": [1, 2, 3, 4]}, "series_id"),
    ],
)
def test_sessions_under_other_names_are_never_joined_in_silence(kind, columns, usual, tmp_path):
    pd.DataFrame(columns | {"Session ID": ["01", "01", "1", "1"]}).to_csv(tmp_path / "rows.csv", index=False)
    assert kind(tmp_path / "rows.csv").session_names == ["01", "1"]
    with pytest.warns(bs.ModelWarning, match=f"pass session='{usual}'"):
        kind(pd.DataFrame(columns | {usual: [1, 1, 2, 2]}))


@pytest.mark.parametrize(("kind", "keyword"), [(bs.Turns, "order"), (bs.Events, "time")])
def test_dates_that_run_against_the_rows_are_pointed_out(kind, keyword):
    dates = ["2024-01-03", "2024-01-02", "2024-01-01"]
    frame = pd.DataFrame({"speaker": [*"aba"], "sender": [*"aba"], "receiver": [*"bab"], "Date": dates})
    with pytest.warns(bs.ModelWarning, match=f"pass {keyword}='Date'"):
        kind(frame)


def test_a_side_table_may_call_its_sessions_session_id():
    roster = pd.DataFrame({"session_id": [*"1112"], "actor": [*"XYZX"]})
    turns = bs.Turns(pd.DataFrame({"session": [1, 1, 2], "speaker": [*"XYX"]}), actors=roster)
    assert turns.seat_names == ["1, X", "1, Y", "1, Z", "2, X"]


def test_one_name_selects_one_session():
    turns = bs.Turns(pd.DataFrame({"session": [1, 2, 12], "speaker": "X"}))
    assert turns.select("12").session_names == turns.select(12).session_names == ["12"]
    for call in (
        lambda: turns.select([]),
        lambda: turns.select([1], rename=["a", "b"]),
        lambda: turns.merge_repeats("mean"),
        lambda: bs.Turns(turns.to_frame(), session=["session", "speaker"]),
    ):
        with pytest.raises(bs.DataError):
            call()
