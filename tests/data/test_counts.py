import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesseq as bs

STARTS = {
    "years": [1990, 1991, 1992, 1993, 1994, 1995, 1996, 1997],
    "elections": [1990, 1994, 1998, 2002, 2006, 2010, 2014, 2018],
    "quarters as numbers": [2000, 2000.25, 2000.5, 2000.75, 2001, 2001.25, 2001.5, 2001.75],
    "months": pd.date_range("2020-01-01", periods=8, freq="MS"),
    "month ends": pd.date_range("2020-01-31", periods=8, freq="ME"),
    "new years": pd.date_range("2015-01-01", periods=8, freq="YS"),
    "four weeks": pd.date_range("2020-01-01", periods=8, freq="28D"),
    "weekdays": pd.date_range("2020-01-01", periods=8, freq="B"),
    "days as the clocks change": pd.date_range("2020-03-26", periods=8, freq="D", tz="Europe/Paris"),
    "hours as the clocks change": pd.date_range("2020-10-25", periods=8, freq="h", tz="Europe/Paris"),
    "durations": pd.timedelta_range("0s", periods=8, freq="10min"),
    "quarters": pd.period_range("2020Q1", periods=8, freq="Q"),
    "weeks": pd.period_range("2020-01-06", periods=8, freq="W"),
    "months as text": [f"2020-{month:02}" for month in range(1, 9)],
}


def series(times):
    return pd.DataFrame({"time": times, "count": range(len(times))})


@pytest.mark.parametrize("times", STARTS.values(), ids=STARTS)
def test_any_even_clock_is_sorted_continued_and_refused_with_a_gap(times):
    frame = series(times)
    whole = bs.Counts(frame.iloc[::-1])
    assert whole.counts.tolist() == list(range(8))
    assert bs.Counts(frame.iloc[:6]).later_times(2).tolist() == whole.times.tolist()[6:]
    whole.plot().canvas.draw()
    with pytest.raises(bs.DataError, match=r"row 5, column 'time'.*gap in time.*empty if it is unknown"):
        bs.Counts(frame.drop(4))


def test_rounded_decimal_years_are_even():
    assert len(bs.Counts(series(np.round(1969 + np.arange(30) / 12, 2)))) == 30


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("-1", "negative"),
        ("2.5", "not a whole number.*offset"),
        ("many", "not a number"),
        ("inf", "above the largest"),
        ('"1,200"', "thousands"),
    ],
)
def test_bad_counts_are_refused_by_file_row_and_column(tmp_path, value, problem):
    (tmp_path / "a.csv").write_text(f"year,n\n1990,3\n1991,{value}\n1992,4\n")
    with pytest.raises(bs.DataError, match=f"a.csv, row 3, column 'n'.*{problem}"):
        bs.Counts(tmp_path / "a.csv", count="n", time="year")


def test_missing_counts_keep_their_place(tmp_path):
    (tmp_path / "a.csv").write_text("time;count\n1;3\n2;\n3;NA\n4;0\n")
    frames = [{"count": [3, None, None, 0]}] * 2
    for table in (tmp_path / "a.csv", pl.DataFrame(frames[0]), pd.DataFrame(frames[1], dtype="Int64")):
        counts = bs.Counts(table)
        np.testing.assert_array_equal(counts.counts, [3, np.nan, np.nan, 0])
        assert "missing counts: 2" in repr(counts)


def test_other_refusals():
    with pytest.raises(bs.DataError, match=r"occurs twice.*session="):
        bs.Counts(series([1, 2, 1, 2]))
    with pytest.raises(bs.DataError, match=r"no column 'count'.*count="):
        bs.Counts(pd.DataFrame({"n": [1, 2]}))
    with pytest.raises(bs.DataError, match="no value in 'count'"):
        bs.Counts(series([1, 2]).assign(count=np.nan))


def test_columns_that_were_probably_meant_are_pointed_out():
    with pytest.warns(bs.ModelWarning, match="time='year'"):
        bs.Counts(pd.DataFrame({"year": [1990, 1991, 1993], "count": 1}))
    with pytest.warns(bs.ModelWarning, match="session='country'"):
        bs.Counts(pd.DataFrame({"country": ["a", "a", "b"], "count": 1}))


def test_a_panel_with_series_of_different_spans():
    frame = pd.DataFrame({"state": list("babab"), "time": [7, 1, 5, 2, 6], "count": [3, 10, 1, 20, 2]})
    counts = bs.Counts(frame, session="state", sessions=pd.DataFrame({"state": ["a", "b"], "area": [1.5, 2.5]}))
    assert counts.counts.tolist() == [1, 2, 3, 10, 20]
    assert counts.column("area").values.tolist() == [2.5, 1.5]
    assert counts.later_times(1).tolist() == [8, 3]
    assert counts.split(after=1)[1].to_frame()["count"].tolist() == [2, 3, 20]
    assert repr(pickle.loads(pickle.dumps(counts))) == repr(counts)
    with pytest.raises(ValueError, match="read-only"):
        counts.counts[0] = 5


def test_labels_stay_text_in_figures():
    frame = pd.DataFrame({"session": ["$\\a$", "b"], "$\\b$": [1, 2]})
    figure = bs.Counts(frame, count="$\\b$").plot()
    figure.canvas.draw()
    assert len(figure.axes) == 2
