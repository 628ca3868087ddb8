"""Ctrl-C, for a test and a benchmark."""

import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

ENDLESS = {
    "nuts": "model.fit(tune=10**7)",
    "tempering": "model.fit('tempering', tune=20_000)",
    "workers": "bs.calibrate(model, 8, tune=10**7, n_jobs=2)",
}
_INTERRUPTED = """
import signal, psutil, time, bayesseq as bs
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
try:
    print("started", flush=True)
    {call}
except KeyboardInterrupt:
    print("stopped", flush=True)
    family = lambda: [psutil.Process(), *psutil.Process().children(recursive=True)]
    used = lambda: sum(each.cpu_times().user for each in family())
    before = used()
    time.sleep(1)
    print(used() - before)
"""
_SMALL = """
from tests.example.cases import Measured, measurements
model = Measured(measurements(), "z")
model.fit("tempering", draws=5, tune=5), model.fit(draws=5, tune=5)
"""


def interrupted(call, setup=_SMALL, after=2.0):
    """Send Ctrl-C to a Python process some seconds into a call.

    Returns the seconds until the call ended, the CPU seconds that it and its children used in the second after that,
    and those children.
    """
    script, root = _INTERRUPTED.format(setup=setup, call=call), Path(__file__).parents[1]
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, cwd=root) as process:
        assert process.stdout.readline() == "started\n"
        time.sleep(after)
        children, start = process.children(recursive=True), time.perf_counter()
        (guard := threading.Timer(120, process.kill)).start()
        process.send_signal(signal.SIGINT)
        answer, seconds = process.stdout.readline(), time.perf_counter() - start
        busy = process.stdout.readline()
        guard.cancel()
    assert answer == "stopped\n"
    return seconds, float(busy), children
