"""The films race, maximum likelihood against the recorded times of R packages, and the largest data sets."""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.relational.example import lessons
from models import hierarchical_events
from tests.benchmarks.harness import PEERS, Race, json_from, peak_gigabytes
from tests.benchmarks.peers.relational_workloads import WORKLOADS
from tests.support import DATA

FILM_TERMS = ["RRecSnd", "RSndSnd", "PSAB-BA", "PSAB-BY", "PSAB-XA", "CovSnd(female)", "CovRec(female)"]
A = "RRecSnd + RSndSnd + PSAB-BA + PSAB-BY + CovSnd(x) + CovRec(x)"
MODELS = {"A": A, "B": A + ' + inertia(scaling="prop") + indegree_receiver(scaling="prop") + otp()'}
# The log-likelihood, and the best CPU seconds of remstimate and relevent where a tuned gradient took 220 microseconds.
RECORDED = {
    ("small", "A", "ordinal"): (-1392.743, 0.64),
    ("small", "B", "ordinal"): (-1335.125, 1.04),
    ("medium", "A", "ordinal"): (-26692.640, 23.4),
    ("medium", "A", "interval"): (-25228.482, 18.3),
    ("medium", "B", "ordinal"): (-26691.634, 80.0),
    ("medium", "B", "interval"): (-25227.842, 29.4),
    **{("large", model, timing): (None, None) for model in MODELS for timing in ("ordinal", "interval")},
}
ENRON = {
    "counts": "inertia() + reciprocity() + outdegree_sender() + indegree_receiver() + otp()",
    "shares": 'inertia(scaling="prop") + reciprocity(scaling="prop") + NODSnd + NIDRec + otp()',
}


def films():
    return [pd.read_csv(DATA / f"films/{name}.csv") for name in ("events", "actors")]


def films_model(frames):
    priors = {"beta": bs.Prior("Normal", mu=0, sigma=5**0.5), "sd_session": bs.Prior("HalfNormal", sigma=1)}
    events = bs.Events(frames[0], actors=frames[1])
    return bs.RelationalEvents(events, f"({' + '.join(FILM_TERMS)} | session)", priors=priors)


def film_labels(report):
    names = [*FILM_TERMS, *(f"sd_session[{term}]" for term in FILM_TERMS)]
    return dict(zip(names, [*report["mu"], *report["sigma"]], strict=True))


def timed(fit, repeats=1):
    """The median CPU seconds of a function, after a small fit has loaded the compiled code."""
    bs.RelationalEvents(lessons(1, 5, 50, np.random.default_rng(0)), "RRecSnd").fit("mle")
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = fit()
        result.summary()
        seconds.append(time.process_time() - start)
    likelihood = result.criteria()["log_likelihood"]
    return {"seconds": np.median(seconds), "gigabytes": peak_gigabytes(), "log_likelihood": likelihood}


def one_mle(size, model, timing):
    frame, actors = WORKLOADS[size]()

    def fit():
        return bs.RelationalEvents(bs.Events(frame, actors=actors, start=0), MODELS[model], timing=timing).fit("mle")

    return timed(fit, {"small": 7, "medium": 3, "large": 1}[size])


def one_enron(terms, timing):
    frame, actors = (pd.read_csv(DATA / f"enron/{name}.csv") for name in ("events", "actors"))

    def fit():
        events = bs.Events(frame[frame["valid_time"] == 1], actors=actors, ties="simultaneous", self_loops="drop")
        return bs.RelationalEvents(events, ENRON[terms], timing=timing).fit("mle")

    return timed(fit)


def maximum_likelihood():
    report = json_from(PEERS / "race.py", "fomc", "pymc", "--gradient-only")
    speed = report["gradient_us"] / 220
    print(f"recorded times are scaled by {speed:.2f}")
    for case, (likelihood, seconds) in RECORDED.items():
        own = json_from("-m", "tests.benchmarks.relational", "one_mle", *case)
        line = f"{' '.join(case)}: {own['seconds']:.3f} s, {own['gigabytes']:.2f} GB"
        if seconds:
            agrees = "agrees" if abs(own["log_likelihood"] - likelihood) < 1e-3 else "DISAGREES"
            line += f", {seconds * speed / own['seconds']:.0f} times faster; the log-likelihood {agrees}"
        print(line, flush=True)


def enron():
    for case in (("counts", "ordinal"), ("counts", "interval"), ("shares", "ordinal")):
        own = json_from("-m", "tests.benchmarks.relational", "one_enron", *case)
        print(
            f"enron {' '.join(case)}: {own['seconds']:.1f} s, {own['gigabytes']:.2f} GB; target 60 s and 2 GB",
            flush=True,
        )


def classrooms():
    """650 lessons of 20 actors and 300 timed events, with 10 pooled effects."""
    events = hierarchical_events.classrooms(650)
    print(hierarchical_events.recovery(events).round(3).to_string())
    print(f"peak memory {peak_gigabytes():.2f} GB; targets 600 s on two cores and 4 GB", flush=True)
    print(hierarchical_events.pooling_against_separate_fits(events).round(3).to_string())


RACES = {"films": Race(films, films_model, [("films_pooled", "pymc"), ("films_pooled", "stan")], 10, film_labels)}
TIMINGS = {"relational_mle": maximum_likelihood, "enron": enron, "classrooms": classrooms}

if __name__ == "__main__":  # each case runs in a process of its own, so that its peak memory is its own
    warnings.simplefilter("ignore")
    print(json.dumps({"one_mle": one_mle, "one_enron": one_enron}[sys.argv[1]](*sys.argv[2:])))
