import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bayesseq as bs
from bayesseq import cli
from tests.recurrence.cases import reference_turns
from tests.support import REFERENCE

TURNS = [str(REFERENCE / "rmm/turns.csv")]
OPTIONS = ["--session", "meeting", "--actors", str(REFERENCE / "rmm/roster.csv"), "--baseline", "shared"]
FIT = ["fit", "recurrent-multinomial", *TURNS, "lag(1:2)", *OPTIONS]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("family", cli.FAMILIES)
def test_demo_shows_the_truth_and_overwrites_nothing(family, capsys):
    Path("demo.png").write_text("mine")
    assert cli.main(["demo", family]) == 0
    assert "truth" in capsys.readouterr().out
    assert Path("demo.png").read_text() == "mine"
    assert Path("demo-1.png").read_bytes().startswith(b"\x89PNG")


def test_fit_gives_what_python_gives(capsys):
    prior = '{"lag(2)": {"distribution": "Normal", "mu": 1, "sigma": 0.1}}'
    assert cli.main([*FIT, "--method", "map", "--ridge", ".5", "--priors", prior]) == 0
    priors = {"lag(2)": bs.Prior("Normal", mu=1, sigma=0.1)}
    expected = bs.RecurrentMultinomial(reference_turns(), "lag(1:2)", baseline="shared", ridge=0.5, priors=priors).fit(
        "map"
    )
    pd.testing.assert_frame_equal(bs.load("turns-fit.nc").summary(), expected.summary())
    assert f"{expected.summary().loc['lag(2)', 'estimate']:.3f}" in capsys.readouterr().out

    Path("turns-fit.html").write_text("mine")
    for command in (FIT, ["report", "turns-fit.nc"], ["report", "turns-fit.nc", "--out", "turns-fit.nc", "--force"]):
        assert cli.main(command) == 1
        assert "--out" in capsys.readouterr().err
    assert Path("turns-fit.html").read_text() == "mine"
    assert cli.main(["report", "turns-fit.nc", "--force"]) == 0
    assert "lag(2)" in Path("turns-fit.html").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["fit", "recurrent-multinomial", "nowhere.csv", "lag(1)"], "no file"),
        (["fit", "recurrent-multinomial", *TURNS, "lags(1)", *OPTIONS], "Did you mean 'lag'"),
        ([*FIT, "--pooling", "heavy"], "student_t"),
        ([*FIT, "--ridge", "much"], "positive number"),
        ([*FIT, "--seed", "-1"], "random_seed"),
        ([*FIT, "--out", "nowhere/fit"], "no folder"),
        (["report", *TURNS, "--out", "page.html"], "not a saved fit"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(command, message, capsys):
    assert cli.main(command) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("kind", cli.MODELS)
def test_every_model_has_help(kind, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["fit", kind.__name__, "--help"])
    assert "--priors" in capsys.readouterr().out


def test_ctrl_c_ends_a_fit_without_a_traceback_or_a_file():
    script = f"""
import os, signal, sys, threading
from bayesseq import cli
from bayesseq.workflow import fitting
run_nuts = fitting.run_nuts
def interrupted(*args, **kwargs):
    threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
    return run_nuts(*args, **kwargs)
fitting.run_nuts = interrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(cli.main({[*FIT, "--tune", "5000000"]}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 128 + signal.SIGINT
    assert "Traceback" not in done.stderr
    assert not list(Path().iterdir())
