"""Interruptions, and the compile cache under strain. Each runs in processes of its own."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numba
import numpy as np
import psutil
import pytest

import bayesseq as bs
from bayesseq.core.kernel import kernel
from tests.interrupting import ENDLESS, interrupted

FIT = """
import hashlib, bayesseq as bs, numpy as np, pandas as pd
from model import Measured
turns = bs.Turns(pd.DataFrame({"speaker": "A", "z": np.sin(np.arange(999)), "x": np.cos(np.arange(999) ** 2)}))
fit = Measured(turns, "z").fit(random_seed=1, progressbar=False)
print(bs.__file__, hashlib.sha256(fit.values["beta"].tobytes()).hexdigest(), fit.statistics["lp"].max())
"""


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_read_only_install_and_a_cache_that_is_shared_then_stale(tmp_path):
    install, model = tmp_path / "install", tmp_path / "model.py"
    shutil.copytree(Path(bs.__file__).parent, install / "bayesseq", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(__file__).parent / "example/model.py", model)
    for path in install.rglob("*"):
        path.chmod(0o555)
    before = contents(install)
    variables = {"PYTHONPATH": str(install), "PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'cache'}"}

    def run(n):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": os.environ | variables}
        processes = [subprocess.Popen([sys.executable, "-B", "-c", FIT], cwd=tmp_path, **options) for _ in range(n)]
        results = [process.communicate() for process in processes]
        assert not any(process.returncode for process in processes), results
        return [(*out.split(), err.count("compiling")) for out, err in results]

    first, second, warm = *run(2), *run(1)
    assert first[0].startswith(str(install))
    assert first[:3] == second[:3] == warm[:3]
    assert (first[3] or second[3], warm[3]) == (1, 0)
    assert contents(install) == before  # permissions alone would not hold back root

    model.write_text(model.read_text().replace("np.log(2 * np.pi)", "np.log(2 * np.pi) + 2"))
    assert float(run(1)[0][2]) == pytest.approx(float(warm[2]) - 999, abs=0.1)


@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_the_work_and_leaves_nothing_running(call):
    _, busy, children = interrupted(call)
    assert busy < 0.2
    assert not psutil.wait_procs(children, timeout=30)[1]


Pair = namedtuple("Pair", "first second")
send_signal = numba.types.ExternalFunction("raise", numba.int32(numba.int32))


@kernel
def signalling(number):
    send_signal(number)  # 0 sends none
    return np.zeros(2), Pair(np.ones(3), Pair(np.arange(2), 1.0))


@pytest.fixture
def ctrl_c_is_heard():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_inside_a_kernel_is_a_keyboard_interrupt(ctrl_c_is_heard):
    """On the first call and on later ones, for which numba returns the results in different ways."""
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            len(signalling(int(signal.SIGINT)))
        assert signalling(0)[1].second.first.tolist() == [0, 1]


@kernel
def uniform(rng):
    return rng.random()


def test_ctrl_c_while_a_kernel_takes_its_generator_is_a_keyboard_interrupt(ctrl_c_is_heard, monkeypatch):
    """numba asks ctypes, which is Python, where the generator's functions are."""
    cast, interrupts = ctypes.cast, [signal.SIGINT]

    def interrupted_cast(*arguments):
        if interrupts:
            signal.raise_signal(interrupts.pop())
        return cast(*arguments)

    uniform(rng := np.random.default_rng(0))
    monkeypatch.setattr(ctypes, "cast", interrupted_cast)
    with pytest.raises(KeyboardInterrupt):
        str(uniform(rng))
