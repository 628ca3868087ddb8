"""Races against the rivals in `peers/`: the least bulk ESS of the population parameters, over CPU seconds."""

import json
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from bayesseq import threads

PEERS = Path(__file__).parent / "peers"
MOST_SECONDS, MOST_GIGABYTES = 3600, 8


@dataclass(frozen=True)
class Race:
    read: Callable  # () -> the data frames, which is not timed
    model: Callable  # the frames -> a model
    rivals: list  # of (workload, engine)
    target: float
    labels: Callable = None  # the rival's `mean` or `sd` report -> {our label: number}
    plain: list = field(default_factory=list)  # textbook programs, reported apart


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def capped(command):
    """Run a command, and stop it at the cap on CPU time or on memory."""
    process = psutil.Popen(command)
    try:
        while process.poll() is None:
            if process.cpu_times().user > MOST_SECONDS or process.memory_info().rss > 1e9 * MOST_GIGABYTES:
                print(f"STOPPED at the cap of {MOST_SECONDS} CPU seconds or {MOST_GIGABYTES} GB", flush=True)
                break
            time.sleep(0.2)
    finally:
        if process.poll() is None:
            process.kill()


def ours(race, seed):
    """From the frames to the finished fit, after a first fit has loaded the compiled code."""
    frames = race.read()
    with warnings.catch_warnings(action="ignore"), threads.using(1):
        _ = race.model(frames).fit(draws=20, chains=1, cores=1, progressbar=False, random_seed=0).idata
        start = time.process_time()
        fit = race.model(frames).fit(cores=1, progressbar=False, random_seed=seed)
        _ = fit.idata
        seconds = time.process_time() - start
    table = fit.summary()
    return {
        "rate": table["ess_bulk"].min() / seconds,
        "seconds": seconds,
        "r_hat": table["r_hat"].max(),
        "gigabytes": peak_gigabytes(),
        "mean": table["mean"].to_dict(),
        "mcse": table["mcse_mean"].to_dict(),
    }


def json_from(*command):
    """The last line that a Python command prints, or None if it fails."""
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        print(f"  {' '.join(map(str, command[1:]))} did not run: {done.stderr.strip().splitlines()[-1]}")
        return None
    return json.loads(done.stdout.splitlines()[-1])


def disagreement(race, own, report):
    """The greatest gap between the means, in Monte Carlo errors."""
    mean, sd = race.labels(report["mean"]), race.labels(report["sd"])
    errors = {label: np.hypot(own["mcse"][label], sd[label] / np.sqrt(report["min_ess_bulk"])) for label in mean}
    return max(abs(own["mean"][label] - mean[label]) / errors[label] for label in mean)


def run_race(name, race, seeds):
    runs = [json_from("-m", "tests.benchmarks", name, "--ours", seed) for seed in seeds]
    rate, r_hat = np.median([run["rate"] for run in runs]), max(run["r_hat"] for run in runs)
    seconds, memory = np.median([run["seconds"] for run in runs]), max(run["gigabytes"] for run in runs)
    print(
        f"{name}: bayesseq {rate:,.0f} effective draws a second ({seconds:.1f} s, R-hat {r_hat:.3f}, {memory:.2f} GB)"
    )
    reports = {
        (workload, engine): [report]
        for workload, engine in race.rivals + race.plain
        if (report := json_from(PEERS / "race.py", workload, engine, "--seed", seeds[0]))
    }
    if not reports:
        return

    def their_rate(rival):
        return np.median([report["min_ess_bulk"] / report["sampling_cpu_s"] for report in reports[rival]])

    # Rivals take minutes, so only those within a seed's luck of the lead get the other seeds.
    for rival in [each for each in reports if 2 * their_rate(each) > max(map(their_rate, reports))]:
        reports[rival] += [json_from(PEERS / "race.py", *rival, "--seed", seed) for seed in seeds[1:]]
    best = max(reports, key=their_rate)
    counts = r_hat < 1.01
    for rival, own in reports.items():
        line = f"  {' in '.join(rival)}: {their_rate(rival):,.2f} a second, from {len(own)} seeds"
        if race.labels:
            gap = max(disagreement(race, *pair) for pair in zip(runs, own, strict=False))
            line, counts = f"{line}; means within {gap:.1f} Monte Carlo errors", counts and gap < 4.5
        print(line)
    verdict = "met" if (ratio := rate / their_rate(best)) >= race.target else "MISSED"
    print(f"  {ratio:.1f} times the best; target {race.target}: {verdict if counts else 'DOES NOT COUNT'}", flush=True)
