"""`./run bench [NAME ...]`. Each module here may list `RACES` (see `harness.Race`) and `TIMINGS` (functions)."""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import argparse
import importlib
import json
from pathlib import Path

from tests.benchmarks import harness

modules = [
    importlib.import_module(f"tests.benchmarks.{p.stem}") for p in sorted(Path(__file__).parent.glob("[a-z]*.py"))
]
races = {name: race for module in modules for name, race in getattr(module, "RACES", {}).items()}
timings = {name: timing for module in modules for name, timing in getattr(module, "TIMINGS", {}).items()}

parser = argparse.ArgumentParser(prog="./run bench", description="Race the rivals, and time start-up and large inputs.")
parser.add_argument(
    "names", nargs="*", metavar="NAME", choices=[*races, *timings], help=f"of {', '.join([*races, *timings])}"
)
parser.add_argument("--seeds", type=int, default=3, help="ratios are medians over this many seeds")
parser.add_argument("--ours", type=int, metavar="SEED", help="run only bayesseq, once, and print JSON")
arguments = parser.parse_args()
for name in arguments.names or [*races, *timings]:
    if name in timings:
        timings[name]()
    elif arguments.ours is None:
        harness.run_race(name, races[name], list(range(1, arguments.seeds + 1)))
    else:
        print(json.dumps(harness.ours(races[name], arguments.ours)))
