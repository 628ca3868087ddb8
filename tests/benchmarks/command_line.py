"""Each model through `bayesseq fit`, which also saves the fit and writes a report, and through `bayesseq report`."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import DATA, REFERENCE

LESSONS = "mcfarland/events.csv --actors mcfarland/actors.csv --broadcast to_all --ties simultaneous"
COMMANDS = [
    'recurrent-multinomial fomc/turns.csv "lag(1:16) * role + (lag(1:2) | session)"',
    "markov-chain fomc/turns.csv --method map",
    "mixture-transition frozen/turns.csv --order 4 --method map",
    f'relational-events {LESSONS} "RRecSnd + RSndSnd + PSAB-BA + send(teacher)" --timing interval',
    'relational-events films/events.csv "RRecSnd + RSndSnd + PSAB-BA + (PSAB-BA | session)" --self-loops drop',
    f'actor-oriented {LESSONS} --sender "send(teacher)" --receiver "inertia() + reciprocity()"',
    "pewma van_killed/series.csv law",
    "poisson-gamma van_killed/series.csv law",
    "par van_killed/series.csv law --order 2",
    "integrated-counts van_killed/series.csv law",
    f'absorbing-hmm {REFERENCE}/hmm/turns.csv "group + x" --session id --states 3 --success G '
    '--emissions "TokenCounts([w1, w2, w3, w4, w5, w6])"',
]


def seconds(*words):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "bayesseq", *words], cwd=DATA, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start


def command_line():
    print(f"{seconds('--version'):6.1f} s for --version")
    with tempfile.TemporaryDirectory() as folder:
        stem = str(Path(folder, "fit"))
        for command in COMMANDS:
            fit = seconds("fit", *shlex.split(command), "--seed", "1", "--out", stem, "--force")
            print(
                f"{fit:6.1f} s to fit, {seconds('report', f'{stem}.nc', '--force'):5.1f} to report: {command}",
                flush=True,
            )


TIMINGS = {"command_line": command_line}
