"""`./run bench [NAME ...]`. A module here lists `RACES` (see `harness`), `VERBS` (`verbs`), `SIZES` and `GROWTH`
(`scale`), and other `TIMINGS` (functions)."""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import argparse
import fnmatch
import importlib
import json
import sys
from functools import partial
from pathlib import Path

from tests.benchmarks import harness, scale, verbs

modules = [
    importlib.import_module(f"tests.benchmarks.{p.stem}") for p in sorted(Path(__file__).parent.glob("[a-z]*.py"))
]


def listed(table):
    return [item for module in modules for item in getattr(module, table, {}).items()]


races = dict(listed("RACES"))
timings = dict(listed("TIMINGS"))
timings |= {f"verbs_{name}": partial(verbs.time_verbs, name, each) for name, each in listed("VERBS")}
timings |= {f"size_{name}": partial(scale.time_size, name, each) for name, each in listed("SIZES")}
timings |= {f"growth_{name}": partial(scale.time_growth, name, each) for name, each in listed("GROWTH")}

parser = argparse.ArgumentParser(prog="./run bench", description="Race the rivals, and time verbs and large inputs.")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"a pattern, or one of {', '.join([*races, *timings])}")
parser.add_argument("--seeds", type=int, default=3, help="ratios are medians over this many seeds")
parser.add_argument("--ours", type=int, metavar="SEED", help="run only bayesseq, once, and print JSON")
parser.add_argument("--only", nargs="+", metavar="VERB", help="time only these verbs")
parser.add_argument("--here", action="store_true", help="run in this process, without caps on time and memory")
arguments = parser.parse_args()
for pattern in arguments.names or ["*"]:
    for name in fnmatch.filter([*races, *timings], pattern) or parser.error(f"nothing is named {pattern}"):
        only = arguments.only if name.startswith("verbs_") else None
        if name in races and arguments.ours is None:
            harness.run_race(name, races[name], list(range(1, arguments.seeds + 1)))
        elif name in races:
            print(json.dumps(harness.ours(races[name], arguments.ours)))
        elif arguments.here:
            timings[name](*[only] * bool(only))
        else:
            harness.capped(
                [sys.executable, "-m", "tests.benchmarks", name, "--here", *(["--only", *only] if only else [])]
            )
