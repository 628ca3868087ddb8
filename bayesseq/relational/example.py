"""Simulated lessons whose true parameters are known."""

from typing import Any

import numpy as np
import pandas as pd

from bayesseq.data.events import Events
from bayesseq.errors import generator
from bayesseq.relational.models import RelationalEvents

FORMULA = "RRecSnd + RSndSnd + PSAB-BA + PSAB-BY + send(teacher) + same(female) + (PSAB-BA | session)"
TRUTH = {
    **{"Intercept": -4.5, "RRecSnd": 1.0, "RSndSnd": 0.6, "PSAB-BA": 2.5, "PSAB-BY": 0.7},
    **{"send(teacher)": 1.2, "same(female)": 0.4, "sd_session[Intercept]": 0.3, "sd_session[PSAB-BA]": 0.4},
}


def lessons(n_sessions: int, n_actors: int, n_events: int, random_seed: Any = None) -> Events:
    """Events at random, as a template to simulate from. Each lesson's first actor is its teacher."""
    rng = generator(random_seed)
    names = [f"lesson {number + 1}" for number in range(n_sessions)]
    actor = np.tile(np.arange(n_actors), n_sessions)
    female = np.concatenate([rng.permutation(n_actors) % 2 for _ in names])
    actors = {"session": np.repeat(names, n_actors), "actor": actor + 1, "teacher": (actor == 0) * 1, "female": female}
    sender = rng.integers(n_actors, size=n_sessions * n_events)
    frame = {
        "session": np.repeat(names, n_events),
        "time": np.tile(np.arange(1.0, n_events + 1), n_sessions),
        "sender": sender + 1,
        "receiver": (sender + rng.integers(1, n_actors, len(sender))) % n_actors + 1,
    }
    return Events(pd.DataFrame(frame), actors=pd.DataFrame(actors), start=0)


def example(random_seed: int = 0) -> tuple[RelationalEvents, dict[str, float]]:
    """A model of 12 simulated lessons of 200 timed events, and the values that they were simulated from."""
    template = RelationalEvents(lessons(12, 10, 200, 0), FORMULA, timing="interval")
    return template.refitted_to(template.simulate(params=TRUTH, random_seed=random_seed)), dict(TRUTH)
