import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesseq as bs
from tests.support import REFERENCE, real

FRAME = pd.DataFrame({"time": [1.0, 2, 3, 4, 5, 6], "sender": list("abcabc"), "receiver": list("baacab")})
ACTORS = pd.DataFrame({"actor": list("abcd"), "x": [1.0, 2, 3, 4]})


def changed(column, row, value):
    frame = FRAME.astype({column: object})
    frame.loc[row, column] = value
    return frame.infer_objects()


def rivals(events, event):
    table = bs.relational.statistics(bs.RelationalEvents(events, "1"), events=[event])
    return set(table["sender"] + table["receiver"])


def test_frames_and_files_give_the_same_events(tmp_path):
    FRAME[::-1].to_csv(tmp_path / "e.csv", index=False, sep=";")
    FRAME.to_excel(tmp_path / "e.xlsx", index=False)
    for source in (pl.from_pandas(FRAME), tmp_path / "e.csv", tmp_path / "e.xlsx", FRAME.drop(columns="time")):
        events = bs.Events(source)
        assert (events.sender_of.tolist(), events.times.tolist()) == ([0, 1, 2, 0, 1, 2], [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed("time", 2, 2.0), {}, r"row 2, column 'time'.*ties="),
        (changed("time", 2, None), {}, r"row 2, column 'time'.*empty"),
        (changed("receiver", 3, "a"), {}, r"row 3, column 'receiver'.*self_loops="),
        (changed("receiver", 3, None), {}, r"row 3, column 'receiver'.*everyone="),
        (changed("sender", 4, "all"), {"everyone": "all"}, "row 4.*never sends"),
        (changed("sender", 4, "e"), {"actors": ACTORS}, "row 4.*not on that session's roster"),
        (FRAME.rename(columns={"sender": "from"}), {}, "sender="),
        (FRAME.assign(receiver=[["b", "c"]] * 6), {}, "row 0.*is a list"),
        (FRAME, {"start": 2}, "row 0.*before start="),
        (FRAME, {"end": 5}, "row 5.*after end="),
        (FRAME, {"end": "closing"}, "no column"),
        (FRAME, {"start": "2024-01-01"}, "holds dates"),
        (FRAME.drop(columns="time"), {"ties": "simultaneous"}, "needs times"),
        (FRAME, {"directed": False, "everyone": "a"}, "direction"),
        (FRAME, {"actors": pd.concat([ACTORS, ACTORS[:1]])}, "listed twice"),
        (FRAME, {"actors": ACTORS, "at_risk": "here"}, "at_risk='here'"),
        (FRAME, {"actors": ACTORS.assign(at_risk=[1, 1, 0, 1])}, "row 2.*'c' is not at risk"),
        (FRAME, {"actors": ACTORS.assign(at_risk=[1, 1, 1, None])}, "row 3.*neither 0 nor 1"),
        (FRAME, {"dyads": FRAME[["sender", "receiver"]][:2].assign(at_risk=1)}, "no row for 'a' to 'c'"),
    ],
)
def test_bad_input_is_refused_with_its_place_and_remedy(frame, options, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Events(frame, **options)


@pytest.mark.parametrize("dtype", ["int64", "float64", "category", "object", "str"])
def test_predicted_actors_are_spelt_as_the_columns_spell_them(dtype):
    frame = pd.DataFrame({"sender": [1, 2, 1], "receiver": [2, 1, 2]}).astype(dtype)
    predicted = bs.RelationalEvents(bs.Events(frame), "PSAB-BA").at({"beta": 1}).predict()
    assert (predicted["sender"] == predicted["predicted_sender"]).all()


def test_self_loops_are_dropped_aloud_or_put_at_risk():
    frame = changed("receiver", 3, "a")
    dropped, kept = (bs.Events(frame, self_loops=rule) for rule in ("drop", "keep"))
    assert (len(dropped), len(kept)) == (5, 6)
    assert "1 rows of the original table were dropped" in repr(dropped)
    assert rivals(kept, 0) - rivals(dropped, 0) == {"aa", "bb", "cc"}


def test_a_broadcasts_rows_become_one_event_to_everyone():
    frame = pd.DataFrame({"time": [1, 1, 2], "sender": [1, 1, 2], "receiver": [2, 3, 1], "to_all": [1, 1, 0]})
    events = bs.Events(frame, broadcast="to_all", actors=pd.DataFrame({"actor": [1, 2, 3]}))
    assert events.to_frame()["receiver"].tolist() == ["everyone", "1"]
    assert bs.RelationalEvents(events, "1").at({}).predict()["probability"].tolist() == pytest.approx([1 / 9] * 2)


def test_those_who_only_hear_a_broadcast_stay_on_an_inferred_roster():
    frame = pd.DataFrame({"time": [1, 1, 2], "sender": [1, 1, 2], "receiver": [2, 3, 1], "to_all": [1, 1, 0]})
    events = bs.Events(frame, broadcast="to_all")
    assert (events.actors, events.roster_is_inferred) == (["1", "2", "3"], True)


def test_several_receivers_in_one_cell_are_pointed_out():
    with pytest.warns(bs.ModelWarning, match="'b; c' counts as one actor"):
        bs.Events(changed("receiver", 0, "b; c"))


def test_actors_enter_and_leave():
    rows = [("a", 0, 1), ("b", 0, 1), ("c", 3, 1), ("d", 0, 1), ("d", 2.5, 0)]
    events = bs.Events(FRAME, actors=pd.DataFrame(rows, columns=["actor", "time", "here"]), at_risk="here")
    assert rivals(events, 1) == {"ab", "ba", "ad", "da", "bd", "db"}
    assert rivals(events, 2) == {"ab", "ba", "ac", "ca", "bc", "cb"}


def test_two_mode_risk_sets_need_covariates_only_where_they_apply():
    frame = pd.DataFrame({"sender": list("abab"), "receiver": list("cdcc")})
    actors = ACTORS.assign(person=[1, 1, 0, 0], thing=[0, 0, 1, 1], name=list("abcd"), x=[1.0, 2.0, None, None])
    events = bs.Events(frame, actors=actors, at_risk=("person", "thing"))
    pairs = pd.MultiIndex.from_product([list("abcd")] * 2, names=["sender", "receiver"]).to_frame(index=False)
    by_dyad = bs.Events(frame, dyads=pairs.assign(at_risk=(pairs["sender"] < "c") & (pairs["receiver"] > "b")))
    assert rivals(events, 0) == rivals(by_dyad, 0) == {"ac", "ad", "bc", "bd"}
    assert bs.RelationalEvents(events, 'send(C(name, reference="b")) + receive(name)').design.labels == [
        "send(name)[a]",
        "receive(name)[d]",
    ]
    assert bs.RelationalEvents(events, "send(x)").design.labels == ["send(x)"]
    with pytest.raises(bs.DataError, match=r"row 2, column 'x'.*missing"):
        bs.RelationalEvents(events, "receive(x)")


def test_undirected_pairs_have_no_order():
    assert rivals(bs.Events(FRAME, directed=False), 0) == {"ab", "ac", "bc"}
    dyads = pd.DataFrame({"sender": list("abac"), "receiver": list("bacb"), "w": [1, 2, 3, 4]})
    with pytest.raises(bs.DataError, match="other direction differs"):
        bs.RelationalEvents(bs.Events(FRAME, dyads=dyads, directed=False), "tie(w)")


@pytest.mark.parametrize("spell", [lambda t: t, lambda t: t.astype(str), lambda t: t.dt.tz_localize("Asia/Tokyo")])
def test_dates_count_in_the_chosen_unit(spell):
    dates = spell(pd.Timestamp("2024-03-01") + pd.to_timedelta(FRAME["time"], unit="h"))
    sessions = pd.DataFrame({"closing": ["2024-03-01 08:00"]})
    events = bs.Events(
        FRAME.assign(time=dates), sessions=sessions, start="2024-03-01", end="closing", time_unit="hours"
    )
    np.testing.assert_allclose(np.append(events.times, events.end) - events.start, [1, 2, 3, 4, 5, 6, 8])
    simulated = bs.RelationalEvents(events, "1", timing="interval").simulate(params={"Intercept": 0}, random_seed=0)
    assert simulated.to_frame()["time"].dtype.kind == "M"
    assert events.start[0] < simulated.times[0] < simulated.times[-1] < events.end[0]


def test_a_split_never_cuts_a_simultaneous_set_and_closes_only_the_later_part():
    first, later = bs.Events(changed("time", 2, 2.0), ties="simultaneous", start=0, end=9).split(after=2)
    assert (len(first), len(later)) == (3, 3)
    assert np.isnan(first.end[0])
    assert (later.end[0], later.actors) == (9, ["a", "b", "c"])


def test_one_long_gap_is_pointed_out():
    frame = pd.read_csv(REFERENCE / "rem/sim_a_events.csv")
    bs.Events(frame, start=0)
    with pytest.warns(bs.ModelWarning, match=r"row 0, column 'time', is 26%"):
        bs.Events(frame, start=-40)


def test_the_impossible_dates_of_enron_and_the_clock_of_apollo_are_pointed_out():
    with pytest.warns(bs.ModelWarning, match="One gap"):
        bs.Events(real("enron/events.csv"), ties="simultaneous", self_loops="drop")
    with pytest.warns(bs.ModelWarning, match="One gap"):
        bs.Events(real("apollo13/events.csv"), start=0)


def test_plots_show_labels_as_text():
    actors = ACTORS.assign(name=[r"$\nope$", "B", "C", "D"])
    figure = bs.Events(changed("receiver", 1, "all"), actors=actors, everyone="all").plot(label="name")
    figure.canvas.draw()
    assert {text.get_text() for text in figure.axes[1].get_yticklabels()} == {r"\$\nope\$", "B", "C", "D", "everyone"}


def test_times_that_could_be_local_or_utc_are_refused(tmp_path):
    times = pd.date_range("2024-03-05 09:00", periods=4, freq="h")
    frame = pd.DataFrame({"sender": [*"abab"], "receiver": [*"baba"], "time": times})
    local = frame.assign(time=times.tz_localize("America/New_York"))
    actors = pd.DataFrame({"actor": [*"aba"], "time": times[[0, 0, 2]], "x": [1, 2, 3]})
    for table in (local, local.convert_dtypes(dtype_backend="pyarrow")):
        events = bs.Events(table, actors=actors)
        assert set(events.records["actor"].time) == set(events.times[[0, 2]])
    local.to_csv(tmp_path / "local.csv")
    for table, options in (
        (tmp_path / "local.csv", {"actors": actors}),
        (tmp_path / "local.csv", {"start": "2024-03-05 08:00"}),
        (frame, {"end": "2024-03-05 12:00-05:00"}),
    ):
        with pytest.raises(bs.DataError, match="only one states its offset"):
            bs.Events(table, **options)


def test_a_model_refuses_events_on_another_clock():
    frame = pd.DataFrame({"sender": [*"ababca"], "receiver": [*"babaab"], "time": pd.to_timedelta(range(6), "min")})
    events = bs.Events(frame, time_unit="minutes")
    for other in (bs.Events(frame), bs.Events(frame.drop(columns="time"))):
        assert len(bs.RelationalEvents(events, "inertia()").with_data(other).units) == 6
        with pytest.raises(bs.DataError, match="counts time in minutes"):
            bs.RelationalEvents(events, "inertia(half_life=2)").with_data(other)
    with pytest.raises(bs.DataError, match="directed=True"):
        bs.RelationalEvents(events, "inertia()").with_data(bs.Events(frame, directed=False))
