import json
import signal
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesseq as bs
from tests.recurrence.cases import reference_turns


@pytest.fixture(scope="module")
def fit():
    return bs.RecurrentMultinomial(reference_turns(), "lag(1:2)", baseline="shared").fit(
        "laplace", draws=100, random_seed=1
    )


def loaded_or_message(path):
    try:
        return bs.load(path)
    except bs.DataError as error:
        return str(error)


def test_damage_anywhere_is_refused_or_harmless(fit, tmp_path):
    path, rng = tmp_path / "fit.nc", np.random.default_rng(0)
    fit.save(path, log_likelihood=False)
    whole, refusals = path.read_bytes(), 0
    assert bs.load(path).idata.equals(fit.idata)
    flipped = [whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :] for at in rng.integers(len(whole), size=25)]
    for damaged in [b"", b"speaker\nA\n", whole[: len(whole) // 2], *flipped]:
        path.write_bytes(damaged)
        result = loaded_or_message(path)
        refusals += isinstance(result, str)
        assert "fit.nc is damaged" in result if isinstance(result, str) else result.idata.equals(fit.idata)
    assert refusals > 10


def test_other_files_say_what_they_are(fit, tmp_path):
    path = tmp_path / "fit.nc"
    assert "no file" in loaded_or_message(path)
    fit.idata.to_netcdf(path)
    assert "holds no bayesseq model). Restore it from a copy, or fit again" in loaded_or_message(path)
    fit.save(path)
    tree = xr.load_datatree(path)
    tree["bayesseq"].attrs["description"] = json.dumps({"format": 99})
    tree.to_netcdf(path)
    with pytest.raises(bs.DataError, match=r"format 99.*Upgrade"):
        bs.load(path)


def test_a_process_that_dies_or_runs_out_of_room_while_writing_leaves_the_earlier_file_whole(fit, tmp_path):
    """The system refuses every write past a limit on file size. Then the process is killed in the same write."""
    fit.save(path := tmp_path / "fit.nc")
    bs.load(path).save(path)
    before = path.read_bytes()
    script = f"""
import os, resource, signal, bayesseq as bs
fit = bs.load({str(path)!r})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for share in (0.01, 0.5, 0.99):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * {len(before)}), -1))
    try:
        fit.save({str(path)!r})
    except bs.DataError as error:
        print(error, os.listdir({str(tmp_path)!r}), flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
fit.save({str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert done.stdout.count("is writable and has room. ['fit.nc']") == 3
    assert path.read_bytes() == before


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(fit, tmp_path):
    fit.save(path := tmp_path / "fit.nc", log_likelihood=False)
    with h5py.File(path, "a") as file:
        file["posterior"].create_dataset("huge", (10**5, 10**5), float, chunks=(100, 100), compression="gzip")
    assert "fit.nc would unpack to over" in loaded_or_message(path)


def test_what_the_user_added_to_idata_comes_back(fit, tmp_path):
    own = bs.Fit(fit.model, fit.values, fit.record, fit.errors, fit.statistics)
    own.idata["posterior"]["odds"] = np.exp(own.idata["posterior"]["beta"])
    own.save(tmp_path / "fit.nc", log_likelihood=False)
    assert bs.load(tmp_path / "fit.nc").idata.equals(own.idata)


def test_odd_tables_and_derived_data_come_back(tmp_path):
    frame = pd.DataFrame({"session": pd.to_datetime(["2024-01-31"] * 6), "speaker": [7, "Ann", None, 7, "Ann", "Ann"]})
    later = bs.Turns(frame.assign(kind=pd.Categorical(list("ababab"))), missing="keep").split(after=1)[1]
    fit = bs.RecurrentMultinomial(later, "lag(1)", ridge=np.float64(1)).at({"lag(1)": 0.5})
    fit.save(tmp_path / "fit.nc")
    copy = bs.load(tmp_path / "fit.nc")
    assert repr(copy.model) == repr(fit.model)
    assert copy.predict()["surprise"].equals(fit.predict()["surprise"])


def test_a_log_likelihood_too_large_to_keep_is_streamed(fit, monkeypatch):
    expected, whole = fit.criteria(), fit.idata
    monkeypatch.setattr("bayesseq.workflow.fit.MOST_STORED_BYTES", 1e5)
    monkeypatch.setattr("bayesseq.workflow.criteria.CHUNK_BYTES", 1e5)
    large = fit.model.fit("laplace", draws=100, random_seed=1)
    assert "log_likelihood" not in large.idata
    assert "attach_log_likelihood" in repr(large)
    pd.testing.assert_series_equal(large.criteria(), expected)
    large.attach_log_likelihood()
    assert large.idata.equals(whole)
