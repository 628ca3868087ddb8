"""The films race, maximum likelihood against the recorded times of R packages, and the largest data sets."""

import json
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.relational.example import lessons
from models import hierarchical_events
from tests.benchmarks.harness import PEERS, Race, json_from, peak_gigabytes
from tests.benchmarks.peers.relational_workloads import WORKLOADS
from tests.benchmarks.scale import Size
from tests.benchmarks.verbs import Workload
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
    frames = enron_frames()
    return timed(lambda: bs.RelationalEvents(enron_events(frames), ENRON[terms], timing=timing).fit("mle"))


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


def firm_truth(n_actors):
    """50 coefficients. The windows are in events, and the longest holds about 100 for each actor."""
    size, windows = np.log(n_actors), [f"window={n_actors * share:.0f}" for share in (0.02, 1, 10, 100)]
    truth = {
        "PSAB-BA": size + 0.5,
        "PSAB-BY": size - 3,
        "PSAB-AY": size - 2.5,
        "PSAB-XA": size - 4,
        "PSAB-XB": size - 4,
    }
    truth |= {"RRecSnd": 1.0, "RSndSnd": 1.5, "same(team)": size, "same(floor)": 1.0}
    truth |= {f"inertia({each})": value for each, value in zip(windows, (-0.5, -0.2, -0.05, -0.02), strict=True)}
    truth |= {f"reciprocity({each})": value for each, value in zip(windows, (-0.6, 0.1, 0.02, 0.01), strict=True)}
    truth |= {f"otp({windows[1]})": 0.3, f"itp({windows[1]})": -0.3}
    truth |= {"both(manager)": 0.4, "send(manager)": 0.3, "receive(manager)": 0.2}
    for sign, role in ((1, "send"), (-1, "receive")):
        truth |= {f"{role}(x{k})": sign * 0.03 * k for k in range(1, 8)}
        truth |= {f"{role}(unit)[{unit}]": sign * 0.05 * k for k, unit in enumerate("bcdefgh", 1)}
    return truth


def firm_formula(n_actors):
    return " + ".join(dict.fromkeys(label.partition("[")[0] for label in firm_truth(n_actors)))


def firm(n_actors, n_events):
    """One long simulated session of messages, its actors, and the true values."""
    rng, actor, truth = np.random.default_rng(0), np.arange(n_actors), firm_truth(n_actors)
    actors = {"actor": actor, "team": actor // 10, "floor": rng.permutation(actor) // 25, "manager": actor % 10 == 0}
    actors |= {"unit": rng.choice(list("abcdefgh"), n_actors)} | {
        f"x{k}": rng.normal(size=n_actors) for k in range(1, 8)
    }
    actors = pd.DataFrame(actors).astype({"manager": int})
    sender = np.arange(n_events) % n_actors
    frame = pd.DataFrame({"sender": sender, "receiver": (sender + 1) % n_actors})
    options = {"formula": firm_formula(n_actors), "timing": "ordinal", "condition_on": 0}
    template = bs.RelationalEvents.restore(bs.Events(frame, actors=actors), options, {})
    # simulate() would first log the template's own events, to scale priors that are not needed here.
    return (template.draw([np.array([list(truth.values())])], rng).to_frame(), actors), truth


def firm_model(frames):
    return bs.RelationalEvents(bs.Events(frames[0], actors=frames[1]), firm_formula(len(frames[1])))


def growing(n_sessions, n_events):
    formula, truth = bs.relational.example()[0].options["formula"], bs.relational.example()[1]
    template = bs.RelationalEvents(lessons(n_sessions, 10, n_events, 0), formula, timing="interval")
    return bs.RelationalEvents(template.simulate(params=truth, random_seed=1), formula)


def enron_frames():
    return [pd.read_csv(DATA / f"enron/{name}.csv") for name in ("events", "actors")]


def enron_events(frames):
    valid = frames[0][frames[0]["valid_time"] == 1]
    return bs.Events(valid, actors=frames[1], ties="simultaneous", self_loops="drop")


def mcfarland_model(frames):
    events = bs.Events(frames[0], actors=frames[1], broadcast="to_all", ties="simultaneous")
    return bs.RelationalEvents(events, hierarchical_events.LESSON_MODELS["and shifts"], timing="interval")


def choosing_model(frames):
    parts = "send(x) + NODSnd + psABB", "RRecSnd + RSndSnd + inertia(half_life=200)"
    return bs.ActorOriented(bs.Events(frames[0], actors=frames[1]), *parts, timing="interval")


SLOW = ("tempering", "cross_validate", "pm.sample")
ANALYSES = {"choice sets": lambda fit: bs.relational.statistics(fit, events=slice(50, 250))}
VERBS = {
    "events_small": Workload(
        WORKLOADS["small"], lambda frames: bs.RelationalEvents(bs.Events(frames[0], actors=frames[1]), A), ANALYSES
    ),
    "events_lessons": Workload(
        lambda: [pd.read_csv(DATA / f"mcfarland/{name}.csv") for name in ("events", "actors")],
        mcfarland_model,
        brief=("tempering",),
    ),
    "events_films": Workload(films, films_model, ANALYSES, brief=SLOW),
    "events_enron": Workload(
        enron_frames, lambda frames: bs.RelationalEvents(enron_events(frames), ENRON["counts"]), brief=SLOW
    ),
    "events_actor_oriented": Workload(WORKLOADS["medium"], choosing_model, ANALYSES, brief=SLOW),
}
SIZES = {
    "events": Size(partial(firm, 2_500, 2_000_000), firm_model),
    "events_tenth": Size(partial(firm, 250, 200_000), firm_model),
}
GROWTH = {
    "events_sessions": lambda factor: growing(20 * factor, 200),
    "events_length": lambda factor: growing(20, 200 * factor),
}
RACES = {"films": Race(films, films_model, [("films_pooled", "pymc"), ("films_pooled", "stan")], 10, film_labels)}
TIMINGS = {"relational_mle": maximum_likelihood, "enron": enron, "classrooms": classrooms}

if __name__ == "__main__":  # each case runs in a process of its own, so that its peak memory is its own
    warnings.simplefilter("ignore")
    print(json.dumps({"one_mle": one_mle, "one_enron": one_enron}[sys.argv[1]](*sys.argv[2:])))
