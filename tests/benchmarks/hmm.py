import time

import numpy as np
import pandas as pd

import bayesseq as bs
from tests.benchmarks.harness import Race, peak_gigabytes
from tests.hmm.support import persuasion_frames, persuasion_model


def model(frames):
    """The rival's words and priors. Ours has four more coefficients: the last speaker's, on the outcome."""
    priors = {"beta": bs.Prior("Normal", mu=0, sigma=5**0.5), "emission": bs.Prior("Dirichlet", a=1)}
    return persuasion_model(frames, emissions=bs.hmm.Tokens("text", 1000, pattern="[a-z']+"), priors=priors)


def select_states():
    start = time.process_time()
    print(bs.hmm.select_states(persuasion_model(), range(3, 9), random_seed=1).round(2).to_string())
    print(f"hmm_select: {time.process_time() - start:.0f} CPU seconds; target under 15 minutes on two cores")


def large(n_turns=500_000, n_states=12, n_words=20_000):
    rng, session = np.random.default_rng(0), np.arange(n_turns) // 50
    words = [f"w{number}" for number in range(n_words)]
    frame = pd.DataFrame({"session": session, "outcome": session % 2, "text": "w0 " * 12})
    options = {"states": n_states, "emissions": bs.hmm.Tokens("text", words), "ending": "label"}
    template = bs.AbsorbingHMM(bs.Turns(frame), **options)
    truth = {
        "beta": -2.0,
        "initial": np.full(n_states, 1 / n_states),
        "emission": rng.dirichlet(np.ones(n_words), n_states),
    }
    turns, start = template.simulate(params=truth, random_seed=rng), time.process_time()
    fit = template.refitted_to(turns).fit("map", random_seed=1)
    error = np.abs(fit.values["beta"] + 2).max()
    print(*fit.describe(), sep="\n")
    print(
        f"hmm_large: {time.process_time() - start:.0f} CPU seconds, {peak_gigabytes():.1f} GB, beta within {error:.2f}"
    )


RACES = {"persuasion": Race(persuasion_frames, model, [("persuasion", "pymc")], 15)}
TIMINGS = {"hmm_select": select_states, "hmm_large": large}
