import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.benchmarks.harness import Race, peak_gigabytes
from tests.benchmarks.scale import Size
from tests.benchmarks.verbs import Workload
from tests.hmm.support import persuasion_frames, persuasion_model, reference_frame, reference_model, reference_turns


def model(frames):
    """The rival's words and priors. Ours has four more coefficients: the last speaker's, on the outcome."""
    priors = {"beta": bs.Prior("Normal", mu=0, sigma=5**0.5), "emission": bs.Prior("Dirichlet", a=1)}
    return persuasion_model(frames, emissions=bs.hmm.Tokens("text", 1000, pattern="[a-z']+"), priors=priors)


def select_states():
    start = time.process_time()
    print(bs.hmm.select_states(persuasion_model(), range(3, 9), random_seed=1).round(2).to_string())
    print(f"hmm_select: {time.process_time() - start:.0f} CPU seconds; target under 15 minutes on two cores")


def chats(n_sessions, length, n_states, n_words):
    """Twelve words a turn, as unevenly used as in real text, and two speakers who alternate.

    State k opens a chat more often than state k + 1, and tends to lead to it, so a fit numbers the states as here.
    """
    rng, (session, turn) = np.random.default_rng(0), np.divmod(np.arange(n_sessions * length), length)
    frame = pd.DataFrame({"session": session, "speaker": np.array(["agent", "client"])[turn % 2], "text": "w0 " * 12})
    frame = frame.assign(group=session % 2, outcome=session // 2 % 2)
    template = of_chats(n_states, n_words, frame)
    weights = rng.gamma(1.0, size=(n_states, n_words)) / (np.arange(n_words) + 10)
    moves = np.zeros((n_states, n_states + 2))
    moves[:, :n_states] = 3.5 * np.eye(n_states) + 2.5 * np.eye(n_states, k=1)
    moves[:, -1] = np.linspace(-1, 1, n_states)
    params = {"Intercept": moves} | {term: rng.normal(0, 0.2, moves.shape) for term in ("speaker[client]", "group")}
    opening = 0.6 ** np.arange(n_states)
    params |= {"initial": opening / opening.sum(), "emission": weights / weights.sum(axis=1, keepdims=True)}
    truth = dict(zip(template.design.labels, template.at(params).values["beta"].ravel(), strict=True))
    return template.simulate(params=params, random_seed=rng).to_frame(), truth


def of_chats(n_states, n_words, frame):
    emissions = bs.hmm.Tokens("text", [f"w{number}" for number in range(n_words)])
    return bs.AbsorbingHMM(bs.Turns(frame), "speaker + group", states=n_states, emissions=emissions, ending="label")


def growing(n_sessions=200, length=20, n_words=200):
    return of_chats(3, n_words, chats(n_sessions, length, 3, n_words)[0])


def analyses(by, **future):
    """Those that do not refit."""
    return {
        "trajectories": partial(bs.hmm.trajectories, **future),
        "conversations": partial(bs.hmm.conversations, **future),
        "surprises": partial(bs.hmm.surprises, **future),
        "decompose": partial(bs.hmm.decompose, by=by, **future),
        "compare_groups": partial(bs.hmm.compare_groups, by=by, **future),
        "states": bs.hmm.states,
        "transitions": bs.hmm.transitions,
        "log_scores": bs.hmm.log_scores,
        "merge_tests": bs.hmm.merge_tests,
        "invariance": partial(bs.hmm.invariance, by=by, random_seed=1),
        "diagnose": partial(bs.hmm.diagnose, random_seed=1),
    }


def verbs_at_size():
    """The verbs that `size_hmm` leaves out, on the same fit."""
    warnings.simplefilter("ignore")
    fit = SIZES["hmm"].model(SIZES["hmm"].simulate()[0]).fit("map", random_seed=1)
    verbs = {"criteria": bs.Fit.criteria, "check": bs.Fit.check, "plot": bs.Fit.plot}
    for name, verb in (verbs | analyses("group", horizon=50)).items():
        start = time.process_time()
        verb(fit)
        print(f"  {name:<16}{time.process_time() - start:7.1f} s, peak {peak_gigabytes():.1f} GB", flush=True)


VERBS = {
    "hmm_reference": Workload(
        reference_frame, lambda frame: reference_model(reference_turns(frame)), analyses("group")
    ),
    "hmm_small": Workload(lambda: chats(60, 10, 2, 30)[0], partial(of_chats, 2, 30), analyses("group", horizon=10)),
    "hmm_persuasion": Workload(
        persuasion_frames,
        persuasion_model,
        analyses("persuadee_sex", horizon=20, cycle={"speaker": ["persuader", "persuadee"]}),
        brief=("tempering", "cross_validate", "pm.sample"),
    ),
}
SIZES = {"hmm": Size(partial(chats, 10_000, 50, 12, 20_000), partial(of_chats, 12, 20_000))}
GROWTH = {
    "hmm_sessions": lambda factor: growing(n_sessions=200 * factor),
    "hmm_length": lambda factor: growing(length=20 * factor),
    "hmm_vocabulary": lambda factor: growing(n_words=200 * factor),
}
RACES = {"persuasion": Race(persuasion_frames, model, [("persuasion", "pymc")], 15)}
TIMINGS = {"hmm_select": select_states, "hmm_verbs_at_size": verbs_at_size}
