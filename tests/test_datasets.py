"""Example data, served from the copies in ../shared/data by a server on this machine."""

import csv
import hashlib
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.datasets import fetching, meetings
from bayesseq.datasets.simulations import families
from tests.serving import serving
from tests.support import real


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The server's files by address, and the requests that it got. A path is read when it is asked for."""
    files, asked = {}, []

    def respond(path, headers, body):
        asked.append(path)
        found = files.get(path)
        return (404, b"") if found is None else (200, found if isinstance(found, bytes) else found.read_bytes())

    with serving(respond) as address:
        for name, value in {"BAYESSEQ_CACHE": tmp_path, "BAYESSEQ_MIRROR": address, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, str(value))
        yield files, asked


@pytest.fixture
def mirror(served):
    with real("sources.csv").open() as file:
        for row in csv.DictReader(file):
            served[0]["/{repository}/{commit}/{path}".format(**row)] = real(row["dataset"]) / row["file"]


@pytest.fixture
def tiny(served, monkeypatch):
    contents = {"one.csv": b"1", "two.csv": b"2"}
    listed = [
        fetching.Source("polio", f"o/r/c/{name}", hashlib.sha256(each).hexdigest()) for name, each in contents.items()
    ]
    monkeypatch.setattr(fetching, "sources", lambda dataset: listed)
    served[0].update({f"/o/r/c/{name}": each for name, each in contents.items()})
    return served


def assert_same(frame, path, *, keys=None, ignore=()):
    expected = pd.read_csv(real(path), keep_default_na=False, na_values="")
    frame = frame.drop(columns=list(ignore)).replace("", np.nan)
    frame, expected = (each.sort_values(keys) if keys else each for each in (frame, expected[frame.columns]))
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False)


def test_files_are_fetched_once_and_again_if_damaged(tiny, capsys):
    for _ in range(2):
        files = fetching.fetch("polio")
        assert "Licence: GPL" in capsys.readouterr().out
    assert len(tiny[1]) == 2
    files["two.csv"].write_bytes(b"damaged")
    assert fetching.fetch("polio")["two.csv"].read_bytes() == b"2"


@pytest.mark.parametrize(("content", "cause"), [(None, "404"), (b"another file", "checksum is wrong")])
def test_a_failed_download_says_what_to_fetch_and_where_to_put_it(tiny, tmp_path, content, cause):
    tiny[0]["/o/r/c/one.csv"] = content
    with pytest.raises(bs.DataError, match=cause) as caught:
        fetching.fetch("polio")
    first, *addresses = str(caught.value).splitlines()
    folder = tmp_path / "datasets" / "polio"
    assert first.endswith(str(folder))
    assert [each.rpartition("/")[2] for each in addresses] == ["one.csv", "two.csv"]
    assert not list(folder.iterdir())
    (folder / "one.csv").write_bytes(b"1")
    assert fetching.fetch("polio")["two.csv"].exists()


def test_addresses_are_pinned_to_commits(monkeypatch):
    monkeypatch.delenv("BAYESSEQ_MIRROR", raising=False)
    for dataset, credit in fetching.CREDITS.items():
        parts = [each.url.split("/") for each in fetching.sources(dataset)]
        assert {(each[2], len(each[5])) for each in parts} == {("raw.githubusercontent.com", 40)}
        assert "Licence: " in credit


def test_a_pattern_reproduces_the_fomc_speakers():
    talk = {path.stem: meetings.clean(path.read_text("utf-8"))[1] for path in sorted(real("fomc/raw").iterdir())}
    found = bs.Turns.from_transcript(talk, pattern=meetings.PATTERN, missing="keep").to_frame()["speaker"]
    assert found.isna().sum() == 37
    assert found.dropna().str.upper().tolist() == pd.read_csv(real("fomc/turns.csv"))["speaker"].str.upper().tolist()


def test_fomc(mirror):
    assert_same(bs.datasets.fomc().to_frame(), "fomc/turns.csv", ignore=["text"])


@pytest.mark.parametrize("name", ["frozen", "films"])
def test_films(mirror, name):
    events = getattr(bs.datasets, name)()
    assert_same(events.to_frame(), f"{name}/events.csv")
    assert_same(events.tables["actors"].frame, f"{name}/actors.csv")
    if name == "films":
        assert_same(events.tables["sessions"].frame, "films/sessions.csv")


def test_persuasion(mirror):
    turns, keys = bs.datasets.persuasion(), ["session", "actor"]
    assert_same(turns.to_frame(), "persuasion_for_good/turns.csv")
    assert_same(turns.tables["sessions"].frame, "persuasion_for_good/sessions.csv")
    assert_same(turns.tables["actors"].frame, "persuasion_for_good/actors.csv", keys=keys)
    assert_same(bs.datasets.persuasion_acts().to_frame(), "persuasion_for_good/sentence_acts.csv")


@pytest.mark.parametrize("name", ["mid_onsets", "van_killed", "polio", "campylobacter", "earthquakes"])
def test_count_series(mirror, name):
    frame = getattr(bs.datasets, name)().to_frame()
    assert ["session", *frame.columns] == list(pd.read_csv(real(f"{name}/series.csv")).columns)
    assert_same(frame, f"{name}/series.csv")


def test_every_family_has_simulated_data_that_needs_no_network(served):
    models = [each for each in vars(bs).values() if isinstance(each, type) and issubclass(each, bs.Model)]
    assert set(families()) == {each.__module__.split(".")[1] for each in models} - {"workflow"}
    for family in families():
        assert isinstance(bs.datasets.simulated(family), tuple(getattr(each, "data_type", ()) for each in models))
    assert not served[1]
    with pytest.raises(bs.DataError, match="recurrence"):
        bs.datasets.simulated("turns")


def test_a_study_downloads_its_data_without_a_folder(mirror, tmp_path, monkeypatch):
    script, folder = str(Path(__file__).parents[1] / "models/relational_events.py"), real("frozen").parent
    monkeypatch.chdir(tmp_path)
    for arguments in (["--output", "fetched"], [str(folder), "--output", "local"]):
        monkeypatch.setattr("sys.argv", [script, *arguments])
        runpy.run_path(script, run_name="__main__")
    fetched, local = (Path(each, "relational_events/differences.txt").read_text() for each in ("fetched", "local"))
    assert fetched == local
